import asyncio
import json
import threading

import pytest

from spectre import Conflict, Invalid, NotFound, Runtime, digest
from spectre.runtime import rerunning
from spectre.store import commits, records
from tests.store.support import sql, transact
from tests.support.building import call, eventually, program, reaches
from tests.trees.building import gives, run, run_each, skill, wait, work

MARK = "zq-marker"
LABELS = {"customer": MARK}
LEAF = work("leaf", call("look", "look", "ask", input="input"), wait("ask", save_as="got"), gives())
MIDDLE = work("middle", run("a", "leaf"), gives())
TREE = skill(work("main", run_each("a", "middle", input="item"), gives()), MIDDLE, LEAF)
FAILS = program(call("look", "look", "ship", save_as="seen"), call("ship", "ship", input=2))


def tables_with(store, *texts):
    """It asks the database which tables there are, so that a new one cannot be forgotten."""
    if store.startswith("postgres"):
        query = "SELECT table_name FROM information_schema.tables WHERE table_schema = ?"
        names = sql(store, query, store.rpartition("=")[2])
    else:
        names = sql(store, "SELECT substr(name, length('spectre_') + 1) FROM sqlite_master WHERE type = 'table'")
    dumps = transact(store, lambda tx: {name: repr(tx.rows(f"SELECT * FROM spectre.{name}")) for (name,) in names})
    return {name for name, dump in dumps.items() if any(text in dump for text in texts)}


def kept(report):
    return [(each.id, each.code) for each in report.kept]


def test_a_marker_is_in_no_table_and_no_checkpoint_and_the_ids_start_nothing(agent, store, monkeypatch):
    monkeypatch.setattr(records, "SNAPSHOT_AFTER_BYTES", 0)
    long = program(*(call(f"n{n}", "pay", f"n{n + 1}") for n in range(40)), wait("n40"), id="long")
    with Runtime(agent, store) as runtime:
        shop = runtime.instance("acme")
        shop.activate(runtime.publish(TREE))
        shop.run("main", [MARK] * 3, id="tree", labels=LABELS)
        first, second, _ = shop.loops(awaiting_signal=True)
        shop.signal_loop(first.id, "go", MARK, signal_id=MARK, by=MARK)
        shop.run(long, {"name": MARK}, id="long", labels=LABELS)
        shop.run(FAILS, {"name": MARK}, id="failed", labels=LABELS)
        shop.wait_loop(shop.rerun_loop("failed", new_id="again").id)
        shop.set_schedule("nightly", "leaf", MARK, cron="0 3 * * *", labels=LABELS)
        shop.run("leaf", "other", id="other", labels={"customer": "other"})
        runtime.wait_idle()
    late = {"attempt_id": "1.1", "kind": "late_result", "at": "2030-01-01T00:00:00Z", "node": "n0", "value": MARK}
    transact(store, lambda tx: commits.keep_evidence(tx, ("acme", "long"), late))
    with Runtime(None, store) as operator:  # it has no worker, and no Agent
        shop = operator.instance("acme")
        shop.stop_loop(second.id)
        everywhere = {"loops", "journals", "snapshots", "waypoints", "evidence", "labels", "schedules"}
        assert tables_with(store, MARK) >= everywhere and "reports" in tables_with(store, second.id)
        before, foreseen = shop.checkpoint(), shop.erase_loops(labels=LABELS, dry_run=True)
        assert shop.checkpoint() == before
        report = shop.erase_loops(labels=LABELS, by="dpo")
        assert (report.erased, report.schedules, report.kept) == (["tree", "long", "failed", "again"], ["nightly"], [])
        assert report.to_data() == foreseen.to_data() | {"dry_run": False}
        assert tables_with(store, MARK, digest({"name": MARK}), "~child-") == set()
        assert tables_with(store, *(repr(id) for id in ("long", "failed", "again"))) <= {"loops", "definitions"}
        document = shop.checkpoint()
        assert MARK not in json.dumps(document)
        assert [loop.id for loop in shop.loops()] == ["other"] and shop.erase_loops(labels=LABELS).erased == []
    with Runtime(agent, store) as runtime, Runtime(agent, ":memory:") as elsewhere:
        for instance in (runtime.instance("acme"), elsewhere.restore(document)):
            with pytest.raises(Conflict, match="was pruned"):
                instance.start("main", [MARK] * 3, id="tree")
            with pytest.raises(NotFound):
                instance.rerun_loop("failed")
    assert tables_with(store, MARK) == set()


def test_trees_are_erased_while_a_worker_drives_them(shop, store, runtime):
    for number in range(4):
        shop.start(TREE, [MARK] * 10, work_id="main", id=str(number), labels=LABELS)
    report = shop.erase_loops(labels=LABELS, timeout=60)
    assert (len(report.erased), report.kept) == (4, [])
    assert shop.run(TREE, [], work_id="main").output == []
    runtime.wait_idle()
    assert tables_with(store, MARK, "~child-") == set()


def test_a_loop_in_doubt_is_stopped_and_kept_until_it_is_resolved(shop, store):
    paying = work("pays", call("pay", "pay", input={"fixed": "lost"}), gives())
    shop.run(skill(work("main", run("a", "pays"), gives()), paying), MARK, work_id="main", id="it")
    for dry_run in (True, False):
        report = shop.erase_loops(id="it", dry_run=dry_run, by="dpo")
        assert (report.erased, kept(report), shop.loop("it").stopping) == ([], [("it", "in_doubt")], not dry_run)
    assert [entry.by for entry in shop.history("it") if entry.kind == "stop_requested"] == ["dpo"]
    shop.resolve_loop("it", error="never_sent")
    assert shop.erase_loops(id="it").erased == ["it"] and tables_with(store, MARK) == set()


def test_it_waits_for_an_attempt_in_flight_or_says_that_one_is(agent, shop, store):
    entered, gate = threading.Event(), threading.Event()
    agent.operation("slow", side_effect="non_idempotent")(lambda value: entered.set() or (gate.wait(60) and value))
    shop.start(program(call("slow", "slow")), {"name": MARK}, id="it")
    assert entered.wait(60)
    assert kept(shop.erase_loops(id="it", timeout=0)) == [("it", "in_flight")]
    threading.Timer(0.2, gate.set).start()
    assert shop.erase_loops(id="it", timeout=60).erased == ["it"] and tables_with(store, MARK) == set()


def test_it_follows_reruns_past_a_tombstone_and_names_an_origin_that_it_leaves(shop, store):
    shop.run(FAILS, {"name": MARK}, id="first")
    for origin, id in [("first", "second"), ("second", "third"), ("third", "fourth")]:
        shop.wait_loop(shop.rerun_loop(origin, new_id=id).id)
    report = shop.erase_loops(id="fourth")
    assert (report.erased, kept(report)) == (["fourth"], [("third", "is_origin")])
    shop.prune_loops(id="first")
    assert shop.erase_loops(id="first").erased == ["second", "third"]
    assert tables_with(store, MARK, digest({"name": MARK})) == set()


def test_a_rerun_that_is_being_prepared_does_not_bring_back_what_was_erased(shop, store, monkeypatch):
    shop.run(FAILS, {"name": MARK}, id="it")
    start = rerunning._start

    async def after_an_erasure(*arguments):
        await asyncio.to_thread(shop.erase_loops, id="it")
        return await start(*arguments)

    monkeypatch.setattr(rerunning, "_start", after_an_erasure)
    with pytest.raises(NotFound, match="pruned"):
        shop.rerun_loop("it")
    assert tables_with(store, MARK) == set()


def test_it_names_a_child_and_a_schedule_that_it_was_not_asked_to_take(shop, runtime, clock):
    leaf = LEAF | {"labels": {"customer": "input"}}
    shop.activate(runtime.publish(skill(work("main", run_each("a", "leaf", input="item"), gives()), leaf)))
    shop.run("main", [MARK, "other"], id="batch")
    (child,) = shop.loops(parent="batch", labels=LABELS)
    shop.set_schedule("hourly", "leaf", MARK, every_ms=3_600_000)
    clock.advance(hours=1)
    (tick,) = eventually(lambda: shop.loops(labels=LABELS))
    report = shop.erase_loops(labels=LABELS)
    assert (report.erased, kept(report)) == ([tick.id], [(child.id, "is_child"), ("hourly", "is_schedule")])
    assert shop.loop("batch").status == "waiting"
    with pytest.raises(Conflict, match="erase its root, 'batch'"):
        shop.erase_loops(id=child.id)
    with Runtime(runtime.agent, ":memory:") as elsewhere:
        assert elsewhere.restore(shop.checkpoint()).schedules()[0].last_loop == tick.id


def test_a_damaged_tree_can_be_erased(shop, store):
    shop.run(TREE, [MARK] * 2, work_id="main", id="it")
    reaches(shop, "it", "waiting")
    broken = shop.loops(parent="it")[0].id
    sql(store, "UPDATE spectre.journals SET body = ? WHERE loop_id = ? AND revision = 1", MARK.encode(), broken)
    assert shop.erase_loops(id="it").erased == ["it"] and tables_with(store, MARK) == set()


@pytest.mark.parametrize("options", [{}, {"labels": {}}, {"id": ""}, {"id": "it", "labels": LABELS}, {"labels": "x"}])
def test_an_empty_or_unclear_filter_erases_nothing(agent, options):
    with Runtime(agent, ":memory:") as runtime:
        runtime.instance().run(FAILS, id="it", labels=LABELS)
        with pytest.raises(Invalid):
            runtime.instance().erase_loops(**options)
        with pytest.raises(NotFound):
            runtime.instance("other").erase_loops(id="it")
        assert runtime.instance("other").erase_loops(labels=LABELS).erased == [] and len(runtime.loops()) == 1
