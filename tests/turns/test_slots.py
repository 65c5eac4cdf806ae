import asyncio
from collections import Counter
from cProfile import Profile
from random import Random
from statistics import median

import pytest

from spectre import AsyncRuntime
from spectre.worker import admission, in_flight
from spectre.worker.slots import Slots
from tests.store.support import sql, until
from tests.support.building import call, program
from tests.turns.support import QUICK, Gates, admission_of, each, start, steps


async def fill_the_reserve(runtime, gates, size):
    for number in range(size):
        await start(runtime, f"other{number}", steps(1), 1)
    await until(lambda: len(gates.flying) == 1 + size)


@pytest.mark.parametrize("started_by", ["all", "own", "another process"])
def test_an_instance_with_no_slot_runs_at_once_beside_a_hundred_long_loops(store, started_by):
    async def main():
        gates = Gates()
        async with gates.runtime(store, drive="own" if started_by == "own" else "all") as runtime:
            await start(runtime, "noisy", steps(30), 300)
            await until(lambda: gates.flying["noisy"] == 100)
            async with AsyncRuntime(gates.agent, store, drive="none") as web:
                starter = web if started_by == "another process" else runtime
                assert (await starter.instance("quiet").run(QUICK)).status == "completed"
            assert Counter(instance for instance, _ in gates.calls) == {"noisy": 100, "quiet": 1}

    asyncio.run(main())


@pytest.mark.parametrize("drive", ["all", "own"])
@pytest.mark.parametrize("due_by", ["start", "timer"])
def test_with_the_reserve_full_it_runs_when_the_next_step_ends(store, due_by, drive):
    async def main():
        gates, now = Gates(), [1_800_000_000]
        async with gates.runtime(store, drive=drive, clock=lambda: now[0], lease_ms=3_600_000) as runtime:
            if due_by == "timer":
                sleeps = program({"id": "nap", "kind": "wait", "timeout_ms": 60_000, "next": "a"}, call("a", "quick"))
                await runtime.instance("quiet").run(sleeps, id="quiet-0")
            await start(runtime, "noisy", steps(30), 150)
            await until(lambda: gates.flying["noisy"] == 100)
            await fill_the_reserve(runtime, gates, 10)
            if due_by == "timer":
                now[0] += 61
            else:
                await start(runtime, "quiet", QUICK, 1)
            await until(lambda: "quiet" in admission_of(runtime).slots.waiting)
            assert len(gates.calls) == 110
            gates.end("noisy", 1)
            await until(lambda: len(gates.calls) > 110)
            assert gates.calls[110:] == [("quiet", "quiet-0")]

    asyncio.run(main())


def test_a_quiet_instance_runs_a_few_loops_at_once_and_leaves_half_the_reserve(sqlite_store):
    async def main():
        gates = Gates()
        async with gates.runtime(sqlite_store) as runtime:
            await start(runtime, "noisy", steps(1), 100)
            await start(runtime, "quiet", steps(1), 20)
            await until(lambda: admission_of(runtime).slots.waiting == {"quiet": 15} and len(gates.out) == 105)
            for number in range(5):
                await start(runtime, f"other{number}", steps(1), 2)
            await until(lambda: len(gates.out) == 110)
            assert sorted(gates.flying.values()) == [1, 1, 1, 1, 1, 5, 100]

    asyncio.run(main())


def test_two_busy_instances_come_to_share_evenly_and_then_keep_their_loops(store):
    def claims():
        return sql(store, "SELECT SUM(epoch) FROM spectre.loops")

    async def main():
        gates = Gates()
        async with gates.runtime(store, concurrency=20) as runtime:
            await start(runtime, "first", steps(30), 40)
            await until(lambda: gates.flying["first"] == 20)
            await start(runtime, "second", steps(30), 40)
            await until(lambda: gates.flying["second"] and admission_of(runtime).slots.waiting.get("second") == 39)
            gates.end("first")
            await until(lambda: gates.flying == {"first": 10, "second": 10})
            before = await asyncio.to_thread(claims)
            for _ in range(3):
                gates.end()
                await until(lambda: gates.flying == {"first": 10, "second": 10})
            assert await asyncio.to_thread(claims) == before

    asyncio.run(main())


def test_more_instances_than_slots_all_take_a_step_before_any_finishes(sqlite_store, monkeypatch):
    monkeypatch.setattr(admission, "TURN_SECONDS", 0)

    async def main():
        gates = Gates()
        async with gates.runtime(sqlite_store, concurrency=2) as runtime:
            for number in range(9):
                await start(runtime, f"tenant{number}", steps(30), 1)
            slots = admission_of(runtime).slots
            for _ in range(9):
                await until(lambda: len(gates.out) == 3 and len(slots.waiting) == 6)
                gates.end(number=1)
            assert len({instance for instance, _ in gates.calls[:9]}) == 9

    asyncio.run(main())


def test_an_each_gives_up_its_slot_between_items_and_never_with_one_out(store):
    async def main():
        gates = Gates()
        async with gates.runtime(store, concurrency=2) as runtime:
            await start(runtime, "noisy", each(concurrency=2), 1)
            await until(lambda: gates.flying["noisy"] == 2)
            await runtime.instance("noisy").start(steps(1), id="second")
            await fill_the_reserve(runtime, gates, 1)
            await start(runtime, "quiet", QUICK, 1)
            await until(lambda: "quiet" in admission_of(runtime).slots.waiting)
            gates.end("noisy", 1)
            noisy = runtime.instance("noisy")
            while "result" not in [entry.kind for entry in await noisy.history("noisy-0")]:
                await asyncio.sleep(0.01)
            assert len(gates.calls) == 4
            gates.end("noisy", 1)
            await until(lambda: len(gates.calls) > 4)
            assert gates.calls[4] == ("quiet", "quiet-0")
            gates.is_open = True
            gates.end()
            view = await noisy.wait_loop("noisy-0")
            assert (view.status, view.usage.attempts) == ("completed", 50)

    asyncio.run(main())


def test_loops_that_make_no_call_take_turns_too(sqlite_store):
    repeat = {"id": "again", "kind": "repeat", "body": "add", "next": "done", "max_iterations": 100_000}
    add = {"id": "add", "kind": "set", "value": "= state.n + 1", "save_as": "n", "next": "again"}

    async def main():
        gates = Gates()
        async with gates.runtime(sqlite_store, concurrency=2) as runtime:
            await start(runtime, "noisy", program(repeat, add, budget={"steps": 100_000}), 2, {"n": 0})
            await start(runtime, "other", steps(1), 1)
            await runtime.instance("quiet").run(QUICK)
            assert [loop.status for loop in await runtime.instance("noisy").loops()] == ["running"] * 2

    asyncio.run(main())


def test_the_attempts_in_flight_come_to_be_shared_evenly(sqlite_store, monkeypatch):
    monkeypatch.setattr(in_flight, "MAX_ATTEMPTS_IN_FLIGHT", 40)

    async def main():
        gates = Gates()
        async with gates.runtime(sqlite_store) as runtime:
            await start(runtime, "noisy", each(concurrency=1_000, items=1_000), 1)
            await until(lambda: gates.flying["noisy"] == 40)
            await start(runtime, "quiet", each(concurrency=1_000, items=1_000), 1)
            for ended in range(21):
                await until(lambda ended=ended: gates.flying["quiet"] == min(4 + ended, 20))
                assert gates.flying["noisy"] == 40 - ended
                gates.end("noisy", 1)
            await until(lambda: gates.flying == {"noisy": 20, "quiet": 20})

    asyncio.run(main())


def test_an_item_takes_as_many_function_calls_among_a_thousand_in_flight_as_among_fifty():
    async def calls_made(concurrency):
        gates, counts = Gates(), []
        async with gates.runtime(":memory:") as runtime:
            await start(runtime, "wide", each(concurrency=concurrency, items=concurrency + 20), 1)
            await until(lambda: len(gates.out) == concurrency)
            for _ in range(20):
                with Profile() as profile:
                    gates.end(number=1)
                    await gates.next_call()
                counts.append(sum(each.callcount for each in profile.getstats()))
            await runtime.instance("wide").stop_loop("wide-0")
        return median(counts)

    assert asyncio.run(calls_made(1_000)) < 1.3 * asyncio.run(calls_made(50))


@pytest.mark.parametrize("seed", range(5))
def test_free_slots_go_to_the_poorest_and_only_the_poor_get_the_reserve(seed):
    random = Random(seed)
    for _ in range(300):
        slots = Slots(concurrency := random.randint(1, 120))
        for _ in range(random.randint(0, concurrency)):
            slots.take(random.choice("abc"))
        due = {name: random.choice((1, 2, 50)) for name in random.sample("abcdefgh", random.randint(0, 8))}
        before = slots.held.copy()
        slots.expect(dict(due))
        shares = slots.take_shares()
        unserved = [name for name in due if shares[name] < due[name]]
        assert all(shares[name] <= due[name] for name in shares)
        assert slots.used <= concurrency + (concurrency + 9) // 10
        assert not unserved or slots.used >= concurrency
        half = (concurrency + 9) // 10 // 2
        assert slots.used <= concurrency or all(slots.held[name] <= max(1, half) for name in shares)
        assert slots.used <= concurrency + half or all((before[name], shares[name]) == (0, 1) for name in shares)
        assert all(slots.held[given] <= slots.held[name] + 1 for given in shares for name in unserved)
