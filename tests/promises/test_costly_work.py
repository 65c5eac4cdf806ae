"""An author's work is metered, done once, and never done inside a transaction or at length on the event loop."""

import asyncio
import threading
from itertools import pairwise

import pytest

from spectre import Agent, AsyncRuntime, Authority, Conflict, Invalid, Runtime
from spectre.store import records
from spectre.store.locations import database_at
from spectre.values.meter import SLICE, charge
from spectre.values.types import Type
from spectre.worker.sidelane import Account, Sidelane
from tests.store.support import sql
from tests.support.building import call, eventually, program, reaches

TEXT = {"type": "string", "pattern": "^[a-z]*$"}
STATE = {"type": "object", "additionalProperties": TEXT}


def ask(id="ask", next="done", **fields):
    return {"id": id, "kind": "wait", "signal": "go", "next": next, **fields}


def repeat(id, body, next, most, **fields):
    return {"id": id, "kind": "repeat", "body": body, "next": next, "max_iterations": most, **fields}


@pytest.fixture
def agent():
    agent = Agent("shop", builtins=True)
    agent.operation("pay", side_effect="non_idempotent")(lambda value: value)
    return agent


@pytest.fixture
def watched(store, monkeypatch):
    """A database, and for each run of a schema whether its thread had a transaction open."""
    database, local, runs = database_at(store), threading.local(), []
    run = database.run

    def noting(work):
        def inside(tx):
            local.inside = True
            try:
                return work(tx)
            finally:
                local.inside = False

        return inside

    def watching(method):
        def check(kind, *arguments):
            if type(kind.spec) is dict:
                runs.append(getattr(local, "inside", False))
            return method(kind, *arguments)

        return check

    database.run = lambda work, **options: run(noting(work), **options)
    for name in ("accepts", "check", "check_write", "check_entry"):
        monkeypatch.setattr(Type, name, watching(getattr(Type, name)))
    return database, runs


def test_loading_runs_no_schema_and_finds_the_same_verdicts(agent, watched):
    database, runs = watched
    work = program(
        call("good", "core.value", "bad", input={"fixed": "abc"}, save_as="a"),
        call("bad", "core.value", input={"fixed": "ABC"}, save_as="b", on_error="ask"),
        ask(payload=TEXT, save_as="c"),
        input=STATE,
        state=STATE,
    )
    with Runtime(agent, database) as runtime:
        instance = runtime.instance()
        waiting = instance.run(work, id="it")
        assert (waiting.node, waiting.state, bool(runs)) == ("ask", {"a": "abc"}, True)
        runs.clear()
        assert instance.loop("it") == waiting
        assert [entry.node for entry in instance.history("it") if entry.kind == "arrived"] == ["good", "bad", "ask"]
        assert instance.stop_loop("it").status == "stopped"
        assert runs == []


def test_no_control_runs_a_schema_inside_a_transaction(agent, watched):
    database, runs = watched
    work = program(
        ask(next="pay", payload=TEXT, save_as="a"),
        call("pay", "pay", "again", input={"fixed": "ABC"}, save_as="b"),
        ask("again", payload=TEXT),
        state=STATE,
        update=STATE,
        mutable_paths=["note"],
    )
    with Runtime(agent, database) as runtime:
        instance = runtime.instance()
        instance.run(work, id="it")
        instance.update_and_resume_loop("it", {"note": "fine"})
        with pytest.raises(Invalid):
            instance.signal_loop("it", "go", "NO")
        instance.signal_loop("it", "go", "yes")
        assert reaches(instance, "it", "blocked").error.code == "invalid_result"
        instance.signal_loop("it", "go", "early")
        instance.resolve_loop("it", result="abc")
        assert reaches(instance, "it", "completed").output == {"note": "fine", "a": "yes", "b": "abc"}
    assert len(runs) > 8 and not any(runs)


def test_a_busy_loop_can_be_signalled_and_stopped_from_another_runtime(agent, store):
    budget = {"steps": 100_000, "attempts": 100_000}
    body = call("pay", "pay", "again", input="input.text", save_as="copy")
    work = program(repeat("again", "pay", "ask", 99_000), body, ask(payload=TEXT), budget=budget, initial={})
    with Runtime(agent, store) as worker, Runtime(agent, store, drive="none") as web:
        worker.instance().start(work, {"text": "x" * 100_000}, id="it")
        eventually(lambda: web.instance().loops()[0].usage.steps > 5)
        web.instance().signal_loop("it", "go", "early")
        web.instance().stop_loop("it")
        assert reaches(web.instance(), "it", "stopped").usage.steps < 99_000


def chain_without_steps(length):
    """Each repeat saves the whole input again."""
    ids = [*map(str, range(length)), "done"]
    return [repeat(id, after, after, 1, items=["input"], save_as="copy") for id, after in pairwise(ids)]


def test_a_chain_of_nodes_without_steps_fails_as_too_costly_and_stays_so(agent, store, monkeypatch):
    monkeypatch.setattr("spectre.worker.dispatch.STEP_ALLOWANCE", 100 * SLICE)
    work = program(*chain_without_steps(100), {"id": "done", "kind": "complete", "output": 1}, initial={})
    with Runtime(agent, store) as runtime:
        instance = runtime.instance()
        assert instance.run(work, [{}] * 100).status == "completed"
        failed = instance.run(work, [{}] * 20_000, id="it")
        assert (failed.status, failed.error.code) == ("failed", "too_costly")
    monkeypatch.undo()
    sql(store, "DELETE FROM spectre.snapshots")
    with Runtime(None, store) as reader:
        assert reader.instance().loop("it") == failed


def test_costly_work_is_followed_by_a_snapshot_even_if_little_was_journaled(agent, store, monkeypatch):
    monkeypatch.setattr(records, "SNAPSHOT_AFTER_UNITS", SLICE)
    work = program(*chain_without_steps(100), {"id": "done", "kind": "complete", "output": 1}, initial={})
    with Runtime(agent, store) as runtime:
        view = runtime.instance().run(work, [{}] * 1_000)
    assert sql(store, "SELECT revision FROM spectre.snapshots") == [(view.revision,)]


def test_the_authority_lowers_the_limit_on_values(agent, store):
    small = Authority(max_value_bytes=1_000)
    twice = call("twice", "core.value", input=["input", "input"])
    with Runtime(agent, store) as runtime:
        instance = runtime.instance()
        with pytest.raises(Invalid, match="input: is larger than the limit of 1,000 bytes"):
            instance.start(program(twice), {"text": "x" * 1_000}, authority=small)
        failed = instance.run(program(twice), {"text": "x" * 600}, authority=small)
        assert failed.error.code == "too_large"
        assert instance.run(program(twice), {"text": "x" * 600}).status == "completed"

        saves = program(
            *(call(a, "core.value", b, input="input", save_as=a) for a, b in ["ab", ("b", "done")]), initial={}
        )
        failed = instance.run(saves, "x" * 600, authority=small)
        assert (failed.node, failed.error.code) == ("b", "invalid_result") and "1,000 bytes" in failed.error.message
        assert instance.loop(failed.id) == failed

        instance.run(program(ask()), authority=small, id="asking")
        with pytest.raises(Invalid, match="1,000 bytes"):
            instance.signal_loop("asking", "go", "x" * 1_000)
    with pytest.raises(Invalid, match="max_value_bytes"):
        Authority(max_value_bytes=2**25)


def test_the_authority_limits_what_a_loop_stores_also_across_snapshots(agent, store):
    small = Authority(max_journal_bytes=100_000)
    pay = call("pay", "pay", "nap", input="input", on_error="done")
    nap = {"id": "nap", "kind": "wait", "timeout_ms": 1, "next": "again"}
    with Runtime(agent, store) as runtime:
        instance = runtime.instance()
        instance.start(
            program(repeat("again", "pay", "done", 50), pay, nap, initial={}), "x" * 9_000, authority=small, id="it"
        )
        assert reaches(instance, "it", "failed", "completed").error.code == "journal_too_large"
        commits = [body for (body,) in sql(store, "SELECT body FROM spectre.journals ORDER BY revision")]
        last_call = max(at for at, body in enumerate(commits) if b'"intent"' in body)
        assert sum(map(len, commits[:last_call])) <= 100_000 < sum(map(len, commits[:-1]))

        instance.run(program(repeat("again", "ask", "done", 50), ask(next="again")), authority=small, id="asking")
        with pytest.raises(Conflict, match="100,000 bytes"):
            for _ in range(13):
                instance.signal_loop("asking", "go", "x" * 9_000)


def test_large_work_leaves_the_event_loop_and_instances_take_turns_at_it():
    order, done = [], threading.Event()

    def endless():
        while not done.is_set():
            charge(SLICE + 1)
            order.append(threading.current_thread().name)

    def brief():
        charge(SLICE + 1)
        done.set()

    async def main():
        lane = Sidelane()
        noisy = [asyncio.create_task(lane.run(Account("noisy", 2**62), endless)) for _ in range(20)]
        while not order:
            await asyncio.sleep(0.001)
        await lane.run(Account("quiet"), brief)
        await asyncio.gather(*noisy)
        lane.close()

    asyncio.run(main())
    assert set(order) == {"spectre-sidelane"}


def test_steps_that_end_at_once_let_other_loops_run(agent):
    nothing = call("none", "core.value", "again", kind="each", items=[], max_items=1)
    long = program(repeat("again", "none", "done", 20_000), nothing, budget={"steps": 20_000})

    async def main():
        async with AsyncRuntime(agent, ":memory:") as runtime:
            await runtime.instance("noisy").start(long, id="long")
            await runtime.instance("quiet").run(program(call("one", "core.value")))
            return (await runtime.instance("noisy").loops())[0], await runtime.instance("noisy").wait_loop("long")

    meanwhile, ended = asyncio.run(main())
    assert (meanwhile.status, ended.status, ended.usage.steps) == ("running", "completed", 20_000)
