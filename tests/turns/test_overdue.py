"""Calls that outlast their timeout, or their worker."""

import asyncio
import threading
from collections import Counter

import pytest

from spectre import AsyncRuntime
from spectre.worker import in_flight
from tests.store.support import sql, until
from tests.support.building import call, program
from tests.turns.support import QUICK, Gates, admission_of, start, steps

HANGS = program(call("a", "plain", input=True), budget={"duration_ms": 20})
ANSWERS = program(call("a", "plain", input=False))


@pytest.fixture
def gates():
    gates = Gates()
    gates.threads, gates.thaw = Counter(), threading.Event()
    lock = threading.Lock()

    def plain(hangs, ctx):
        if hangs:
            with lock:
                gates.threads[ctx.instance_id] += 1
            gates.thaw.wait()

    gates.register = lambda **terms: gates.agent.operation("plain", **terms)(plain)
    yield gates
    gates.thaw.set()


def leased(store, instance):
    query = "SELECT COUNT(*) FROM spectre.loops WHERE instance = ? AND worker IS NOT NULL"
    return asyncio.to_thread(lambda: sql(store, query, instance)[0][0])


def test_a_hundred_hung_threads_keep_their_leases_and_free_their_slots(store, gates):
    gates.register(side_effect="non_idempotent")

    async def main():
        async with gates.runtime(store) as runtime:
            noisy, slots = runtime.instance("noisy"), admission_of(runtime).slots
            await start(runtime, "noisy", HANGS, 100)
            await until(lambda: gates.threads["noisy"] == 100 and not slots.used)
            for number in range(50):
                await noisy.stop_loop(f"noisy-{number}")
            await noisy.start(ANSWERS, id="waits")
            assert (await noisy.run(QUICK)).status == "completed"
            assert (await runtime.instance("quiet").run(ANSWERS)).status == "completed"
            await start(runtime, "quiet", steps(1), 100)
            await until(lambda: gates.flying["quiet"] == 100)
            assert (await leased(store, "noisy"), (await noisy.loop("waits")).usage.attempts) == (100, 0)
            gates.end()
            gates.thaw.set()
            assert (await noisy.wait_loop("waits")).status == "completed"
            while await leased(store, "noisy"):
                await asyncio.sleep(0.01)
            assert Counter(loop.status for loop in await noisy.loops(limit=200)) == {"stopped": 50, "completed": 52}

    asyncio.run(main())


def test_threads_that_their_loops_have_left_behind_are_capped_too(sqlite_store, gates, monkeypatch):
    monkeypatch.setattr(in_flight, "MAX_OVERDUE_OF_INSTANCE", 3)
    monkeypatch.setattr(in_flight, "MAX_OVERDUE_OF_OTHERS", 5)
    gates.register(side_effect="none", timeout_ms=200)
    repeat = {"id": "again", "kind": "repeat", "body": "a", "next": "done", "max_iterations": 10}
    goes_on = program(repeat, call("a", "plain", "again", input=True, on_error="again"))

    async def main():
        async with gates.runtime(sqlite_store) as runtime:
            for instance, threads in {"a": 3, "b": 3, "c": 2, "d": 0}.items():
                await start(runtime, instance, goes_on, 1)
                await until(lambda: not admission_of(runtime).seats)
                assert gates.threads[instance] == threads
            gates.thaw.set()
            await runtime.wait_idle()
            assert [loop.status for loop in await runtime.loops()] == ["completed"] * 4

    asyncio.run(main())


def slow_payments():
    gates = Gates()
    gates.slow = []

    @gates.agent.operation(side_effect="idempotent")
    async def slow(_, ctx):
        gates.slow.append(ctx.loop_id)
        while not gates.is_open:
            await asyncio.sleep(0.01)

    return gates


def test_a_call_that_outlives_many_deploys_is_no_suspect(store):
    async def main():
        gates = slow_payments()
        for deploy in range(1, 5):
            async with AsyncRuntime(gates.agent, store, grace_ms=0) as runtime:
                await start(runtime, "slow", steps(1, "slow"), 2)
                await until(lambda deploy=deploy: len(gates.slow) == 2 * deploy)  # suspects would not run together
                assert (await runtime.instance("quiet").run(QUICK)).status == "completed"
        gates.is_open = True
        async with gates.runtime(store) as runtime:
            instance = runtime.instance("slow")
            view = await instance.wait_loop("slow-0")
            assert (view.status, view.usage.attempts, view.usage.retries) == ("completed", 5, 0)
            codes = [entry.code for entry in await instance.history("slow-0") if entry.kind == "unknown"]
            assert codes == ["worker_closed"] * 4
            report = await runtime.replay(steps(1, "slow"), instance="slow", status="completed")
            assert report.total == report.same > 0

    asyncio.run(main())


def test_others_go_on_while_a_suspect_runs_or_waits_but_two_suspects_never_meet(sqlite_store):
    async def main():
        gates = slow_payments()
        for crash in (1, 2):
            async with AsyncRuntime(gates.agent, sqlite_store, grace_ms=0) as runtime:
                await start(runtime, "slow", steps(1, "slow"), 2)
                await until(lambda crash=crash: len(gates.slow) == 2 * crash)
            await asyncio.to_thread(sql, sqlite_store, "UPDATE spectre.loops SET worker = 'dead'")
        async with AsyncRuntime(gates.agent, sqlite_store, drive="none") as web:
            for number in range(2):
                await web.instance("slow").pause_loop(f"slow-{number}")
        async with gates.runtime(sqlite_store) as runtime:
            await start(runtime, "other", steps(1), 1)
            await until(lambda: gates.out)
            for number in range(2):
                await runtime.instance("slow").resume_loop(f"slow-{number}")
            await until(lambda: len(gates.slow) == 5)
            assert (await runtime.instance("quiet").run(QUICK)).status == "completed"
            assert (len(gates.slow), len(gates.out)) == (5, 1)
            gates.is_open = True
            gates.end()
            await runtime.wait_idle()
            assert {loop.status for loop in await runtime.loops()} == {"completed"}

    asyncio.run(main())
