import asyncio
import sqlite3
import threading
from contextlib import ExitStack, closing

import psycopg
import pytest
from pydantic import PositiveInt

from spectre import Agent, Authority, Invalid, OperationError, Quota, Runtime, Skill, Throttle, digest, rehearse
from spectre.store.records import LoopRow
from spectre.testing import Clock
from spectre.worker.pilot import Pilot
from tests.rules.provider import LOOK, SEND, Provider, each_of, queued
from tests.support.building import eventually, reaches

A_MINUTE = Throttle("psp", calls=5, per_ms=60_000)
ONE_AN_HOUR = Throttle("psp", calls=1, per_ms=3_600_000)


def test_three_workers_and_a_restart_keep_to_five_calls_a_minute_and_retries_count(store):
    provider, clock = Provider(A_MINUTE), Clock()

    def workers(stack):
        return [stack.enter_context(Runtime(provider.agent, store, clock=clock, lease_ms=10**7)) for _ in range(3)]

    with ExitStack() as stack:
        runtimes = workers(stack)
        for number in range(20):
            runtimes[number % 3].instance().start(SEND, "busy")
        queued(runtimes[0])
        assert len(provider.calls) == 5
    with ExitStack() as stack:
        runtime = workers(stack)[0]
        clock.advance(seconds=30)
        assert runtime.instance().run(LOOK, 1).output == 1 and len(provider.calls) == 5
        for minute in range(2, 9):
            clock.advance(seconds=61)
            eventually(lambda minute=minute: len(provider.calls) >= 5 * minute)
            queued(runtime)
            assert len(provider.calls) == 5 * minute
        done = runtime.loops(work="work", status="completed")
        assert len(done) == 21 and sum(each.usage.attempts for each in done) == 41
        assert max(each.usage.duration_ms for each in done) < 60_000


@pytest.mark.parametrize("drive", ["all", "own"])
def test_an_each_keeps_to_the_concurrency_and_an_instance_gets_its_turn_beside_it(store, drive):
    provider = Provider(Throttle("psp", concurrency=2))
    with Runtime(provider.agent, store, drive=drive) as runtime:
        for id in "abc":
            runtime.instance("noisy").start(each_of("send", 10), ["hang"] + [1] * 20, id=id)
        eventually(lambda: provider.in_flight == 2 and provider.calls[-1][2] == "hang")
        runtime.instance("quiet").start(SEND, 2, id="it")
        eventually(lambda: runtime.instance("quiet").loop("it").queued)
        before, provider.gate_is_open = len(provider.calls), True
        assert [runtime.instance("noisy").wait_loop(id).status for id in "abc"] == ["completed"] * 3
    assert provider.most_in_flight == 2 and len(provider.calls) == 64
    assert provider.calls.index(("quiet", "it", 2)) < before + 4


def test_a_thread_that_outlives_its_timeout_keeps_its_permit_until_it_ends(store):
    agent, gate, calls = Agent("shop"), threading.Event(), []

    @agent.operation(side_effect="none", timeout_ms=50, throttle=Throttle("psp", concurrency=1))
    def send(value):
        calls.append((value, gate.is_set()))
        gate.wait()

    with Runtime(agent, store, lease_ms=1_500) as runtime:
        runtime.instance("a").start(SEND, 1)
        eventually(lambda: calls)
        runtime.instance("b").start(SEND, 2, id="it")
        status = runtime.instance("b").wait_loop("it", timeout=2.5).status  # past the timeout and a lease
        gate.set()
        runtime.instance("b").wait_loop("it")
    assert (status, calls) == ("running", [(1, False), (2, True)])


def test_a_runtime_that_drives_its_own_loops_passes_those_that_another_left_in_line(store, monkeypatch):
    monkeypatch.setattr("spectre.engine.lines.LATE_MS", 10**9)  # the line would wait for ever for the first
    provider, clock = Provider(ONE_AN_HOUR), Clock()
    with Runtime(provider.agent, store, drive="own", clock=clock) as runtime:
        for _ in range(4):
            runtime.instance().start(SEND, 1)
        queued(runtime, 3)
    with Runtime(provider.agent, store, drive="own", clock=clock) as runtime:
        for id in "ab":
            runtime.instance().start(SEND, 2, id=id)
        queued(runtime, 5)
        clock.advance(minutes=61)
        eventually(lambda: clock.advance(seconds=1) or len(provider.calls) > 1, seconds=20)
        assert runtime.instance().wait_loop("a").status == "completed"
        eventually(lambda: runtime.instance().loop("b").queued)  # it may have asked as well, and been refused
        assert provider.calls[1:] == [("default", "a", 2)]


def test_a_reconciler_waits_for_no_permit_and_no_quota(store):
    agent = Agent("shop", quota=Quota(cost=1, per_ms=10**10))

    @agent.operation(side_effect="reconcilable", cost=1, throttle=ONE_AN_HOUR)
    def send(value):
        raise ConnectionError

    send.reconciler(lambda value: value)
    with Runtime(agent, store) as runtime:
        assert runtime.instance().run(SEND, 1, timeout=20).status == "completed"
        runtime.instance().start(SEND, 2)
        assert queued(runtime, 1)


def test_each_instance_may_have_its_own(store):
    provider = Provider(Throttle("psp", calls=1, per_ms=60_000, scope="instance"))
    with Runtime(provider.agent, store) as runtime:
        for name in "aabb":
            runtime.instance(name).start(SEND, 1)
        waiting = queued(runtime, 2)
    assert sorted(name for name, *_ in provider.calls) == ["a", "b"]
    assert {(each.instance, each.queued.reason, each.queued.name) for each in waiting} == {
        ("a", "throttle", "psp"),
        ("b", "throttle", "psp"),
    }


def test_a_refusal_undoes_nothing_that_came_before_it_and_controls_reach_a_loop_in_line(store):
    provider, looked = Provider(ONE_AN_HOUR), []
    provider.agent.operation("peek", side_effect="none")(looked.append)
    script = Skill.from_script("def it():\n    send(1)\n    peek(1)\n    peek(2)\n    send(2)\n", id="it")
    with Runtime(provider.agent, store) as runtime:
        shop = runtime.instance()
        shop.start(script, id="it")
        (waiting,) = queued(runtime, 1)
        assert looked == [1, 2] and waiting.usage.attempts == 3
        assert shop.pause_loop("it").queued is None
        shop.resume_loop("it")
        queued(runtime, 1)
        assert shop.stop_loop("it").status == "stopped" and len(provider.calls) == 1


def test_a_parent_in_line_hears_of_its_child(store):
    provider = Provider(ONE_AN_HOUR)
    text = "def _quick():\n    wait('go', int)\n\ndef it():\n    send(1)\n    return first(_quick(), send(2))[0]\n"
    with Runtime(provider.agent, store) as runtime:
        shop = runtime.instance()
        shop.start(Skill.from_script(text, id="it"), id="it")
        eventually(lambda: shop.loop("it").queued and shop.loops(awaiting_signal=True))
        shop.signal_loop("it", "go", 1)
        assert reaches(shop, "it", "completed").output == 0 and len(provider.calls) == 1


def test_a_parent_whose_child_wins_just_as_it_joins_the_line_goes_on(store, monkeypatch):
    provider, line_to_join = Provider(ONE_AN_HOUR), Pilot.line_to_join
    text = "def _quick():\n    wait('go', int)\n\ndef it():\n    send(1)\n    first(_quick(), send(2))\n    look(3)\n"

    def let_the_child_win():
        eventually(lambda: shop.loops(awaiting_signal=True))
        shop.signal_loop("it", "go", 1, signal_id="kept by the root")
        eventually(lambda: shop.loops(parent="it", status="completed"))

    async def overtaken(pilot, now):
        if joining := await line_to_join(pilot, now):
            monkeypatch.undo()
            await asyncio.to_thread(let_the_child_win)
        return joining

    monkeypatch.setattr(Pilot, "line_to_join", overtaken)
    with Runtime(provider.agent, store) as runtime:
        shop = runtime.instance()
        shop.start(Skill.from_script(text, id="it"), id="it")
        assert shop.wait_loop("it", timeout=20).status == "completed" and len(provider.calls) == 1


@pytest.mark.parametrize(
    ("branches", "winner"),
    [
        ("send(2), look(3)", 1),
        ("send(2), send(3), _child(4)", 2),
        ("send(2), broken(3), strict(number), look(5)", 3),
        ("send(2), ruled(3)", 1),
        ("send(2), broken(3), _broken_child(4)", 0),
    ],
)
def test_a_branch_that_waits_for_a_permit_holds_up_no_other_of_its_race(store, branches, winner):
    provider, clock = Provider(ONE_AN_HOUR), Clock()

    @provider.agent.operation(side_effect="none")
    def broken(value):
        raise OperationError("broken")

    provider.agent.operation("strict", side_effect="none", input=PositiveInt)(lambda value: value)
    provider.agent.operation("ruled", side_effect="none")(lambda value: value)
    helpers = "def _child(n: int):\n    return look(n)\n\ndef _broken_child(n: int):\n    return broken(n)\n"
    race = Skill.from_script(f"def it(number: int):\n    return first({branches})[0]\n\n{helpers}", id="it")
    with Runtime(provider.agent, store, clock=clock) as runtime:
        shop = runtime.instance()
        shop.run(SEND, 1)
        shop.start(race, {"number": 0}, id="it", authority=Authority(require_approval={"ruled": True}))
        if "ruled" in branches:
            shop.approve_loop(reaches(shop, "it", "waiting").id)
        if not winner:
            eventually(lambda: (view := shop.loop("it")).queued and view.children == {"failed": 1})
            clock.advance(minutes=61)
        view = shop.wait_loop("it", timeout=20)
        assert (view.output, len(provider.calls)) == (winner, 1 if winner else 2)
        assert rehearse(race, {"number": 0}, shop.recordings("it")).outcome_digest == digest(winner)
        assert runtime.replay().same == 2
        with Runtime(provider.agent, ":memory:") as other:
            other.restore(shop.checkpoint())
            assert other.instance().loop("it").output == winner


def test_a_branch_that_waits_for_a_permit_holds_up_no_other_of_a_join(store):
    provider, clock = Provider(ONE_AN_HOUR), Clock()
    text = "def it():\n    return parallel(send(2), look(3), _child(4))\n\ndef _child(n: int):\n    return look(n)\n"
    join = Skill.from_script(text, id="it")
    with Runtime(provider.agent, store, clock=clock) as runtime:
        shop = runtime.instance()
        shop.run(SEND, 1)
        shop.start(join, id="it")
        eventually(lambda: (view := shop.loop("it")).queued and view.usage.attempts == 2)
        clock.advance(minutes=61)
        assert shop.wait_loop("it").output == [2, 3, 4]
        assert rehearse(join, {}, shop.recordings("it")).outcome_digest == digest([2, 3, 4])
        assert runtime.replay().same == 2


def test_retry_after_is_the_least_back_off_up_to_a_cap_and_holds_the_throttle(store):
    provider, clock = Provider(Throttle("psp", calls=1_000)), Clock()
    with Runtime(provider.agent, store, clock=clock) as runtime:
        shop = runtime.instance()
        shop.start(SEND, "later", id="first")
        eventually(lambda: any(entry.code == "rate_limited" for entry in shop.history("first")))
        shop.start(SEND, 1, id="second")
        assert eventually(lambda: shop.loop("second").queued).until is not None
        clock.advance(minutes=9)
        assert shop.run(LOOK, 1).output == 1 and len(provider.calls) == 1
        clock.advance(minutes=1)
        assert [shop.wait_loop(id).status for id in ("first", "second")] == ["completed"] * 2
        assert shop.loop("first").usage.duration_ms < 60_000


@pytest.mark.parametrize("asked", [float("nan"), -1, "soon"])
def test_a_retry_after_that_is_no_time_is_no_wait(asked):
    agent = Agent("shop")

    @agent.operation(side_effect="idempotent")
    def send(value, ctx):
        if ctx.attempt == 1:
            raise OperationError("busy", retry_after_ms=asked)

    with Runtime(agent, ":memory:") as runtime:
        assert runtime.instance().run(SEND, 1).status == "completed"


def test_loops_in_line_go_on_once_a_deploy_has_removed_the_throttle(store):
    clock = Clock()
    with Runtime(Provider(ONE_AN_HOUR).agent, store, clock=clock) as runtime:
        for _ in range(4):
            runtime.instance().start(SEND, 1)
        queued(runtime, 3)
    clock.advance(minutes=1)
    with Runtime(Provider().agent, store, clock=clock) as runtime:
        runtime.wait_idle()
        assert len(runtime.loops(status="completed")) == 4


def copy_the_loop_in_line(runtime, times):
    """As many rows as real loops would have. They have no journals, so a worker that took one would fail."""
    changed = {"id": "'copy-' || number", "created_us": "created_us + number"}
    columns = ", ".join(changed.get(name, name) for name in LoopRow.__struct_fields__)
    query = f"""WITH RECURSIVE copies(number) AS (
                    SELECT 1 UNION ALL SELECT number + 1 FROM copies WHERE number < {times})
                INSERT INTO spectre.loops SELECT {columns} FROM spectre.loops, copies WHERE id = 'waiter'"""
    runtime._portal.call(runtime._inner._backend.write(lambda tx: tx.rows(query), long=True))


def rows_read(store):
    """From the loops and their indexes. The server has a connection's counts once it has ended."""
    url, _, schema = store.partition("?schema=")
    others = "SELECT 1 FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND query LIKE %s"
    counts = """SELECT SUM(idx_tup_read) + MAX(seq_tup_read) FROM pg_stat_user_indexes JOIN pg_stat_user_tables
                USING (relid, schemaname, relname) WHERE schemaname = %s AND relname = 'loops'"""
    with psycopg.connect(url, autocommit=True) as connection:
        eventually(lambda: not connection.execute(others, [f"%{schema}%"]).fetchall())
        return eventually(lambda: connection.execute(counts, [schema]).fetchone()[0])


@pytest.mark.new_store
def test_a_loop_that_needs_no_permit_passes_100_000_that_wait_for_one(store, monkeypatch):
    provider, instructions = Provider(ONE_AN_HOUR), []
    with Runtime(provider.agent, store) as runtime:
        shop = runtime.instance()
        shop.run(SEND, 1)
        shop.start(SEND, 1, id="waiter")
        queued(runtime, 1)
    with Runtime(provider.agent, store, drive="none") as runtime:
        copy_the_loop_in_line(runtime, 100_000)
        runtime.instance().start(LOOK, 1, id="free")

    def counting(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: instructions.append(1_000), 1_000)
        return connection

    monkeypatch.setattr(sqlite3, "connect", counting)
    with Runtime(provider.agent, store) as runtime:
        assert runtime.instance().wait_loop("free").status == "completed"
        assert sum(instructions) < 100_000  # fewer than one for each loop in line
        assert not runtime.loops(status="blocked") and len(provider.calls) == 1
    if store.startswith("postgresql"):
        assert rows_read(store) < 10_000


def test_a_damaged_line_is_begun_anew(sqlite_store):
    provider, clock = Provider(ONE_AN_HOUR), Clock()
    with Runtime(provider.agent, sqlite_store, clock=clock) as runtime:
        shop = runtime.instance()
        shop.run(SEND, 1)
        shop.start(SEND, 2, id="it")
        queued(runtime, 1)
        with closing(sqlite3.connect(sqlite_store)) as connection, connection:
            connection.execute("UPDATE spectre_lines SET body = x'00'")
        clock.advance(hours=2)
        assert shop.wait_loop("it").status == "completed"


@pytest.mark.parametrize(
    ("limits", "place"),
    [({}, "calls"), ({"calls": 0}, "calls"), ({"concurrency": 10**6}, "concurrency"), ({"scope": "loop"}, "scope")],
)
def test_a_throttle_that_makes_no_sense_is_refused(limits, place):
    with pytest.raises(Invalid, match=place):
        Throttle("psp", **limits)


def test_operations_that_name_one_throttle_must_agree_on_it():
    agent = Provider(A_MINUTE).agent
    with pytest.raises(Invalid, match="other limits"):
        agent.operation("other", side_effect="none", throttle=ONE_AN_HOUR)(lambda value: value)
