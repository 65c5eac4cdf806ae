import asyncio
import gc
import sys
import tracemalloc

import pytest

from spectre import AsyncRuntime, Invalid
from spectre.agent import interpreter
from spectre.store import loops
from spectre.values.footprint import footprint
from spectre.values.portable import MIB, decode, encode
from spectre.worker import admission
from tests.store.support import sql, until
from tests.support.building import call, program
from tests.turns.support import QUICK, Gates, admission_of, each, start, steps

MAPS = {"s": [{}] * 1_000}


def doubling(times):
    repeat = {"id": "again", "kind": "repeat", "body": "double", "next": "last", "max_iterations": times}
    double = call("double", "core.value", "again", input=["state.s", "state.s"], save_as="s")
    return program(repeat, double, call("last", "held", input=0), {"id": "done", "kind": "complete", "output": 0})


def nested(wrap):
    value = 0
    for _ in range(50):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "item",
    [
        *({}, [], 1_000, 0.5, "ab", "é" * 30, "a" * 300 + "\U0001f600", "text " * 100),
        *(nested(lambda inner: [inner]), nested(lambda inner: {"": inner}), {"id": 1_000, "tags": ["new"]}),
    ],
    ids=lambda item: repr(item)[:12],
)
def test_the_footprint_is_no_less_than_what_decoding_takes_and_not_far_more(item):
    text = encode([item] * 2_000)
    tracemalloc.start()
    value = decode(text)
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(value) == 2_000
    assert taken <= footprint(text) <= 4 * taken


async def at_rest(runtime, gates):
    """Wait until every loop that the worker holds is in its slow step, and the others wait for memory."""
    held = admission_of(runtime)

    def is_still():
        return 0 < len(gates.out) == len(held.seats) and held.memory.room.waiting and not held.slots.waiting

    await until(is_still)


def test_loops_that_double_their_state_stay_under_the_cap_while_small_ones_go_on(sqlite_store):
    async def main():
        gates = Gates()
        async with gates.runtime(sqlite_store, memory_mb=10) as runtime:
            await runtime.instance("quiet").run(QUICK)
            tracemalloc.start()
            try:
                await start(runtime, "noisy", doubling(4), 12, MAPS)  # 1.2 MB each
                await at_rest(runtime, gates)
                assert tracemalloc.get_traced_memory()[1] < 10 * MIB
            finally:
                tracemalloc.stop()
            assert len(gates.out) < 6
            assert (await runtime.instance("noisy").run(QUICK)).status == "completed"
            await start(runtime, "quiet", steps(1), 1, {"s": [{}] * 8_000})
            await until(lambda: gates.flying["quiet"])
            gates.is_open = True
            gates.end()
            await runtime.wait_idle()
            assert {loop.status for loop in await runtime.loops()} == {"completed"}
            await until(lambda: not admission_of(runtime).seats)
            assert admission_of(runtime).memory.room.total == 0

    asyncio.run(main())


def test_a_loop_larger_than_the_cap_runs_alone_and_the_others_are_not_even_loaded(store, monkeypatch):
    fetched, fetch = [], loops.fetch
    monkeypatch.setattr(admission, "TURN_SECONDS", 0)

    async def main():
        gates = Gates()
        async with AsyncRuntime(gates.agent, store, drive="none") as web:
            await start(web, "a", steps(3), 3, {"s": [{}] * 20_000})
            await start(web, "b", steps(1), 1, {"s": [{}] * 20_000})
        monkeypatch.setattr(loops, "fetch", lambda tx, row, *more: fetched.append(row.id) or fetch(tx, row, *more))
        async with gates.runtime(store, memory_mb=1) as runtime:
            for calls in range(1, 4):
                await until(lambda calls=calls: len(gates.calls) == calls)
                await at_rest(runtime, gates)
                assert (len(gates.out), len(fetched)) == (1, calls)
                gates.end()
            assert [instance for instance, _ in gates.calls] == ["a", "b", "a"]

    asyncio.run(main())


def test_an_each_has_only_so_many_large_inputs_out(sqlite_store):
    async def main():
        gates = Gates()
        async with gates.runtime(sqlite_store, memory_mb=8) as runtime:
            await start(runtime, "noisy", each(concurrency=100, items=100, input="state.s"), 1, {"s": [{}] * 3_000})
            most, waiting = 0, asyncio.ensure_future(runtime.instance("noisy").wait_loop("noisy-0"))
            while not waiting.done():
                await asyncio.sleep(0.05)
                most = max(most, len(gates.out))
                gates.end()
            assert (waiting.result().status, len(gates.calls)) == ("completed", 100)
            assert 1 < most * 3_000 * 72 < 8 * MIB

    asyncio.run(main())


def test_an_operation_that_has_returned_large_results_is_expected_to_again(sqlite_store):
    async def main():
        gates, flying, most = Gates(), set(), []

        @gates.agent.operation(side_effect="none")
        async def fetch(_, ctx):
            flying.add(ctx.loop_id)
            most.append(len(flying))
            await asyncio.sleep(0.05)
            flying.remove(ctx.loop_id)
            return [[n] for n in range(10_000)]

        work = program(call("a", "fetch", save_as="s"), {"id": "done", "kind": "complete", "output": 0})
        async with gates.runtime(sqlite_store, memory_mb=8) as runtime:
            await runtime.instance("noisy").run(work)
            await start(runtime, "noisy", work, 15)
            await runtime.wait_idle()
            assert (len(most), max(most) * MIB < 8 * MIB) == (16, True)

    asyncio.run(main())


def test_large_definitions_count_and_few_are_cached(sqlite_store):
    async def main():
        gates = Gates()
        async with gates.runtime(sqlite_store, memory_mb=8) as runtime:
            refs = []
            for number in range(8):
                work = program(call("a", "held", "b", input=number), call("b", "quick", input={"fixed": [[]] * 10_000}))
                refs.append((await runtime.instance("noisy").start(work)).definition_ref)
            await at_rest(runtime, gates)
            assert len(gates.out) <= 3
            assert sum(runtime._backend.store.database.definitions.get(ref) is not None for ref in refs) == 1
            gates.is_open = True
            gates.end()
            await runtime.wait_idle()
            assert len(gates.calls) == 16

    asyncio.run(main())


def test_the_size_of_a_loop_is_on_its_row_while_it_is_leased(store):
    """Otherwise the worker that takes over after a crash would load all the large loops at once."""

    async def main():
        gates = Gates()
        async with gates.runtime(store) as runtime:
            await start(runtime, "noisy", doubling(4), 1, MAPS)
            await until(lambda: gates.out)
            ((size,),) = await asyncio.to_thread(sql, store, "SELECT memory FROM spectre.loops")
            assert size >= 16_000 * 72

    asyncio.run(main())


def test_the_cap_must_be_a_positive_integer():
    with pytest.raises(Invalid, match="memory_mb"):
        AsyncRuntime(Gates().agent, ":memory:", memory_mb=0)


def test_full_collections_are_put_off_only_while_large_values_are_held(monkeypatch):
    monkeypatch.setattr(interpreter, "LARGE_BYTES", MIB)
    monkeypatch.setattr(interpreter, "LOOK_SECONDS", 0.01)
    usual, interval = gc.get_threshold(), sys.getswitchinterval()

    async def main():
        first, second = Gates(), Gates()
        async with first.runtime(":memory:") as one, second.runtime(":memory:") as other:
            for runtime in (one, other):
                await start(runtime, "noisy", steps(1), 1, {"s": [{}] * 20_000})
            await until(lambda: first.out and second.out and interpreter.no_full_collections.users == 2)
            first.end()
            await until(lambda: interpreter.no_full_collections.users == 1)
            assert gc.get_threshold()[:2] == usual[:2]
            assert gc.get_threshold()[2] > 1_000_000
        assert (gc.get_threshold(), sys.getswitchinterval()) == (usual, interval)

    asyncio.run(main())
