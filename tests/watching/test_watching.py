"""Watching a tree: every entry once, in order, from any cursor and any process."""

import asyncio
import threading
import zlib
from base64 import urlsafe_b64encode
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise

import pytest
from msgspec import msgpack

from spectre import AsyncRuntime, Conflict, HistoryEntry, Invalid, NotFound, Runtime, SpectreError
from spectre.runtime import watching
from spectre.runtime.backend import Backend
from spectre.store import journals
from spectre.views.cursors import Place, write_cursor
from tests.store.support import sql
from tests.support.building import call, program, reaches
from tests.support.forks import Forked
from tests.trees.building import gives, parallel, run, run_each, skill, wait, work
from tests.trees.doomed import make_agent

PAY = work("pay", call("look", "look", "pay", input="input"), call("pay", "pay", input="input"), gives())
ASK = work("ask", wait("ask"), gives())
ASKING = skill(work("main", run_each("a", "ask", concurrency=100), gives()), ASK)


def require_whole(instance, watched, id="root"):
    """They are each loop's history, and a child's lie between its parent's two entries of it."""
    by_loop, open_loops = defaultdict(list), {id}
    for entry in watched:
        assert entry.loop in open_loops
        by_loop[entry.loop].append(HistoryEntry(*(getattr(entry, name) for name in HistoryEntry.__struct_fields__)))
        if entry.kind.startswith("child_"):
            open_loops ^= {entry.child}
    tree = [id]
    for each in tree:
        tree += [child.id for child in instance.loops(parent=each, limit=1_000)]
    assert by_loop == {each: instance.history(each) for each in tree}


def test_every_cursor_of_a_finished_tree_gives_just_the_rest(shop):
    race = parallel("a", join="first", ask={"work": "ask"}, pay={"work": "pay", "input": "input"})
    main = work("main", run_each("a", "race", concurrency=2), gives())
    shop.run(skill(main, work("race", race, gives()), ASK, PAY), [1, 2], work_id="main", id="root")
    whole = list(shop.watch("root"))
    require_whole(shop, whole)
    assert {"child_stopped", "child_completed"} <= {entry.kind for entry in whole}
    for index, entry in enumerate(whole, 1):
        assert list(islice(shop.watch("root", after=entry.cursor), 4)) == whole[index : index + 4]
    child = next(entry.child for entry in whole if entry.child)
    require_whole(shop, shop.watch(child), child)


@pytest.mark.parametrize("stride", [3, 10_000])
def test_a_watcher_that_reconnects_in_the_middle_of_a_fan_out_has_no_gap_and_no_repeat(store, tmp_path, stride):
    """Another process drives the tree. The first child waits, so the tree cannot end before it is watched."""
    put = work("put", *(call(a, "put", b, input="input") for a, b in [("a", "b"), ("b", "done")]), gives())
    gate = {"id": "gate", "kind": "decide", "when": "= input == 0", "on_true": "ask", "on_false": "a"}
    middle = work("middle", gate, wait("ask", next="a"), run("a", "put"), gives())
    tree = skill(work("main", run_each("a", "middle", concurrency=4), gives()), middle, put)
    with (
        Runtime(make_agent(tmp_path / "ledger"), store, drive="none") as desk,
        Forked("tests.trees.doomed", store, tmp_path / "ledger"),
    ):
        shop, seen = desk.instance(), []
        shop.start(tree, list(range(6)), work_id="main", id="root")
        while not seen or (seen[-1].loop, seen[-1].kind) != ("root", "completed"):
            for entry in islice(shop.watch("root", after=seen[-1].cursor if seen else None), stride):
                seen.append(entry)
                if (entry.loop, entry.kind, entry.item) == ("root", "child_completed", 5):
                    shop.signal_loop("root", "go")
        require_whole(shop, seen)


def test_a_watcher_with_no_room_for_states_loads_them_again(shop, monkeypatch):
    monkeypatch.setattr(watching, "_ROOM", 0)
    shop.run(ASKING, [1, 2, 3], work_id="main", id="root")
    seen = list(shop.watch("root", timeout=0))
    entries = shop.watch("root", after=seen[-1].cursor)
    for child in shop.loops(parent="root"):
        shop.signal_loop(child.id, "go")
        while seen[-1].child != child.id:
            seen.append(next(entries))
    require_whole(shop, [*seen, *entries])


def test_a_long_journal_is_taken_up_from_the_middle(shop, store, monkeypatch):
    monkeypatch.setattr(journals, "_PAGE_ENTRIES", 50)
    again = {"id": "again", "kind": "repeat", "body": "pay", "next": "done", "max_iterations": 300}
    shop.run(program(again, call("pay", "pay", "again", input="input"), initial={}), "x" * 2_000, id="root")
    whole = list(shop.watch("root"))
    require_whole(shop, whole)
    assert sql(store, "SELECT revision FROM spectre.waypoints WHERE revision < 290")
    assert list(shop.watch("root", after=whole[-10].cursor)) == whole[-9:]


def test_children_are_read_many_at_a_time(shop, runtime, monkeypatch):
    """Live or finished, and from the start or from a cursor."""
    reads, read = [], runtime._inner._backend.store.read
    shop.run(ASKING, list(range(60)), work_id="main", id="root")

    def watched(after=None):
        reads.clear()
        seen = list(shop.watch("root", after=after, timeout=0))
        assert 0 < len(reads) < 10
        return seen

    monkeypatch.setattr(watching, "_LOOPS_AT_A_TIME", 25)
    monkeypatch.setattr(Backend, "read", lambda _, work, **how: reads.append(work) or read(work, **how))
    require_whole(shop, live := watched())
    assert watched(live[-1].cursor) == []
    shop.stop_loop("root")
    reaches(shop, "root", "stopped")
    require_whole(shop, live + watched(live[-1].cursor))
    require_whole(shop, watched())


def test_late_results_are_given_once_each_whatever_their_order(agent, store):
    """Each call outlasts its timeout and is settled by hand. They then answer, the last of them first."""
    gates = [threading.Event() for _ in range(3)]
    agent.operation("slow", side_effect="non_idempotent", timeout_ms=50)(lambda n: gates[n].wait(60) and n)
    calls = [call(name, "slow", next, input=n) for n, (name, next) in enumerate(pairwise(["a", "b", "c", "ask"]))]
    tree = skill(work("main", run("a", "slow"), gives()), work("slow", *calls, wait("ask"), gives()))
    with Runtime(agent, store) as runtime:
        shop = runtime.instance()
        shop.run(tree, work_id="main", id="root")
        (child,) = shop.loops(parent="root")
        for _ in gates:
            shop.resolve_loop(child.id, result=None)
            shop.wait_loop(child.id)
        seen = list(shop.watch("root", timeout=0))
        following = shop.watch("root", after=seen[-1].cursor)
        for gate in reversed(gates):
            gate.set()
            seen.append(next(following))
            assert list(shop.watch("root", after=seen[-2].cursor, timeout=0)) == seen[-1:]
        assert [(entry.kind, entry.value) for entry in seen[-3:]] == [("late_result", n) for n in (2, 1, 0)]
        shop.signal_loop("root", "go")
        require_whole(shop, [*seen, *following])
        require_whole(shop, shop.watch("root"))


def test_a_cursor_stays_short_and_outlives_a_restore(agent):
    with Runtime(agent, ":memory:") as runtime, Runtime(agent, ":memory:") as other:
        shop = runtime.instance()
        shop.run(ASKING, list(range(100)), work_id="main", id="root")
        seen = list(shop.watch("root", timeout=0))
        assert max(len(entry.cursor) for entry in seen) < 100
        restored = other.restore(shop.checkpoint())
        restored.stop_loop("root")
        require_whole(restored, [*seen, *restored.watch("root", after=seen[-1].cursor)])


def packed(data):
    return urlsafe_b64encode(zlib.compress(data)).decode()


def test_a_cursor_that_this_tree_never_gave_is_refused(shop):
    for id in ("root", "other"):
        shop.run(ASKING, [1], work_id="main", id=id)
    *_, own = shop.watch("root", timeout=0)
    places = [Place(99), Place(0, 99), Place(1, 0, [Place()]), Place(2, 0, [Place(99)]), Place(-1), Place(late=1)]
    bad = ["", "é", "?", 7, own.cursor[:-3], next(shop.watch("other")).cursor, packed(b"\0" * 10**8)]
    bad.append(packed(b"\x92" + msgpack.encode(zlib.crc32(b"root")) + b"\x93\x00\x00\x91" * 50_000))
    for cursor in [*bad, *(write_cursor("root", place) for place in places)]:
        with pytest.raises(Invalid) as refusal:
            list(shop.watch("root", after=cursor, timeout=0))
        assert refusal.value.code == "invalid_cursor"
    with pytest.raises(NotFound):
        next(shop.watch("nothing"))


def test_a_watch_ends_with_its_timeout_or_its_runtime(shop, runtime):
    shop.run(skill(ASK), id="root")
    *_, last = shop.watch("root", timeout=0.01)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(list, shop.watch("root", after=last.cursor))
        assert shop.loop("root").status == "waiting" and not waiting.done()
        runtime.close()
        with pytest.raises(Conflict) as refusal:
            waiting.result()
    assert refusal.value.code == "runtime_closed"


def test_a_watch_ends_with_a_loop_that_was_stopped_without_its_journal(shop, store):
    shop.run(skill(ASK), id="root")
    entries = shop.watch("root")
    next(entries)
    sql(store, "UPDATE spectre.journals SET body = ?", b"[")
    assert shop.stop_loop("root").error.code == "corrupt"
    assert [entry.kind for entry in entries] == ["arrived"]


def test_a_corrupt_child_refuses_a_watch_only_until_it_is_stopped(shop, store):
    (child,) = shop.run(ASKING, [1], work_id="main", id="root").attention
    sql(store, "UPDATE spectre.journals SET body = ? WHERE loop_id = ?", b"[", child)
    with pytest.raises(SpectreError) as refusal:
        list(shop.watch("root"))
    assert refusal.value.code == shop.stop_loop(child).error.code == "corrupt"
    shop.wait_loop("root")
    assert [(entry.kind, entry.code) for entry in shop.watch("root")][-2:] == [
        ("child_failed", "corrupt"),
        ("failed", "corrupt"),
    ]


def test_idle_watchers_share_one_query_and_hold_no_lease(agent, store, monkeypatch):
    looks, look = [], journals.lengths
    monkeypatch.setattr(journals, "lengths", lambda tx, keys: looks.append(len(keys)) or look(tx, keys))

    async def follow(shop, id):
        return [entry.kind async for entry in shop.watch(id)][-1]

    async def main():
        async with AsyncRuntime(agent, store) as runtime, asyncio.timeout(60):
            shop = runtime.instance()
            ids = [(await shop.run(skill(ASK))).id for _ in range(10)]
            watchers = asyncio.gather(*(follow(shop, id) for id in ids * 3))
            while looks[-2:] != [10, 10]:
                await asyncio.sleep(0.01)
            assert await asyncio.to_thread(sql, store, "SELECT id FROM spectre.loops WHERE worker IS NOT NULL") == []
            for id in ids:
                await shop.signal_loop(id, "go")
            assert await watchers == ["completed"] * 30

    asyncio.run(main())


def test_history_can_add_what_each_call_and_child_was_given(shop, calls):
    items = call("b", "look", "c", "each", items="input", max_items=2, input="= item * 2", concurrency=1)
    both = parallel("c", one={"operation": "look", "input": "state"}, two={"work": "ask", "input": "= input[1]"})
    main = work("main", call("a", "look", "b", input={"n": "input.0"}, save_as="first"), items, both, gives())
    shop.start(skill(main, ASK), [1, 2], work_id="main", id="root")
    reaches(shop, "root", "waiting")
    told = shop.history("root", inputs=True)
    assert [entry.input for entry in told if entry.kind == "intent"] == [given for _, given in calls]
    assert [entry.input for entry in told if entry.input] == [{"n": 1}, 2, 4, {"first": {"n": 1}}, 2]
    assert shop.history("root", last=5, inputs=True) == told[-5:]
    assert not any(entry.input for entry in shop.history("root"))


def test_inputs_that_are_too_large_together_are_refused(agent):
    agent.operation("drop", side_effect="none")(lambda text: None)
    with Runtime(agent, ":memory:") as runtime:
        shop = runtime.instance()
        many = call("a", "drop", kind="each", items="= range(70)", max_items=70, input="input")
        shop.run(program(many, initial={}), "x" * 1_000_000, id="root")
        for last in (None, 1_000):
            with pytest.raises(Invalid, match="ask for fewer with `last`"):
                shop.history("root", last=last, inputs=True)
        assert {len(entry.input) for entry in shop.history("root", last=30, inputs=True) if entry.input} == {10**6}
