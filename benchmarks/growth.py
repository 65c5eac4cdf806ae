"""Whether time and memory grow with a loop's history, its state or a worker's age. Run: python -m benchmarks.growth"""

import argparse
import asyncio
import multiprocessing
import resource
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.speed.sample import RSS_UNITS_IN_MB
from spectre import Agent, AsyncRuntime, LoopView, Program

Row = tuple[str, str, str, str]
IN_FLIGHT, IN_FLIGHT_MB, STEP_RATIO = 1_000, 150, 1.3
SHORT, LONG, WIDE, LOOPS = 2_000, 20_000, 100_000, 100_000


def counting(steps: int, then: str = "done") -> Program:
    nodes: dict[str, Any] = {
        "again": {"kind": "repeat", "body": "add", "next": then, "max_iterations": steps},
        "add": {"kind": "step", "operation_ref": "add_one", "input": "state.n", "save_as": "n", "next": "again"},
        "done": {"kind": "complete", "output": "state.n"},
    }
    if then == "wait":
        nodes["wait"] = {"kind": "wait", "signal": "go", "next": "done"}
    budget = {"steps": steps + 1, "attempts": steps}
    return Program.from_data({"id": "count", "version": 1, "entry": "again", "nodes": nodes, "budget": budget})


def agent_with(operation: Callable[[int], Awaitable[int]]) -> Agent:
    agent = Agent("benchmark")
    agent.operation("add_one", side_effect="idempotent")(operation)
    return agent


async def add_one(n: int) -> int:
    return n + 1


def check(view: LoopView, count: int, status: str = "completed") -> None:
    if (view.status, view.state["n"]) != (status, count):
        raise RuntimeError(f"a loop is {view.status} at {view.state['n']}, not {status} at {count}: {view.error}")


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_IN_MB


async def step_ms(store: str, steps: int, keys: int = 0) -> float:
    """The mean from the first step to the last, snapshots included. It leaves the loop waiting for a signal."""
    moments = []

    async def timed(n: int) -> int:
        moments.append(perf_counter())
        return n + 1

    state = {f"key{at}": at for at in range(keys)} | {"n": 0}
    async with AsyncRuntime(agent_with(timed), store) as runtime:
        check(await runtime.instance().run(counting(steps, then="wait"), state, id="loop"), steps, "waiting")
    return 1000 * (moments[-1] - moments[0]) / (steps - 1)


async def show_and_recover_ms(store: str, steps: int) -> tuple[float, float]:
    """Each in a new Runtime, which has only the store to go by."""
    copy = shutil.copy(store, f"{store}.copy")
    async with AsyncRuntime(None, copy) as runtime:
        began = perf_counter()
        check(await runtime.instance().loop("loop"), steps, "waiting")
        show = perf_counter() - began
    async with AsyncRuntime(agent_with(add_one), copy) as runtime:
        began = perf_counter()
        await runtime.instance().signal_loop("loop", "go", None)
        check(await runtime.instance().wait_loop("loop"), steps)
        return 1000 * show, 1000 * (perf_counter() - began)


def compared(title: str, small: float, large: float, unit: str, most: float | None = None) -> Row:
    verdict = f" (at most {most}x: {'met' if large / small <= most else '**missed**'})" if most else ""
    return title, f"{small:.3g} {unit}", f"{large:.3g} {unit}", f"{large / small:.2f}x{verdict}"


async def history(folder: str, scale: float) -> list[Row]:
    short, long, keys = (round(size * scale) for size in (SHORT, LONG, WIDE))
    cases = [(short, 0), (long, 0), (short, keys)]
    rounds = [[await step_ms(f"{folder}/{at}-{n}-{wide}.db", n, wide) for n, wide in cases] for at in range(3)]
    brief, lengthy, broad = map(median, zip(*rounds, strict=True))
    rounds = [
        [ms for n in (short, long) for ms in await show_and_recover_ms(f"{folder}/0-{n}-0.db", n)] for _ in range(9)
    ]
    show_short, recover_short, show_long, recover_long = map(median, zip(*rounds, strict=True))
    lengths = f"{short:,} and {long:,} steps"
    return [
        compared(f"Time per step, in loops of {lengths}", brief, lengthy, "ms", STEP_RATIO),
        compared(f"Time per step, beside no keys and {keys:,}", brief, broad, "ms"),
        compared(f"Showing a loop after {lengths}", show_short, show_long, "ms"),
        compared(f"Recovering and finishing a loop after {lengths}", recover_short, recover_long, "ms"),
    ]


async def age(folder: str, scale: float) -> list[Row]:
    program, each_lane, peaks = counting(1), max(1, round(LOOPS * scale / 500)), []
    async with AsyncRuntime(agent_with(add_one), f"{folder}/age.db") as runtime:

        async def lane() -> None:
            for _ in range(each_lane):
                check(await runtime.instance().run(program, {"n": 0}), 1)

        for _ in range(10):
            await asyncio.gather(*[lane() for _ in range(50)])
            peaks.append(peak_mb())
    title = f"A worker's peak memory after {50 * each_lane:,} and {500 * each_lane:,} loops"
    return [compared(title, peaks[0], peaks[-1], "MB")]


async def crowd(folder: str, scale: float) -> list[Row]:
    everyone = asyncio.Barrier(IN_FLIGHT)

    async def together(n: int) -> int:
        await everyone.wait()
        return n + 1

    program = counting(5)
    async with AsyncRuntime(agent_with(together), f"{folder}/crowd.db", concurrency=IN_FLIGHT) as runtime:
        idle = peak_mb()
        for view in await asyncio.gather(*[runtime.instance().run(program, {"n": 0}) for _ in range(IN_FLIGHT)]):
            check(view, 5)
    verdict = f"under {IN_FLIGHT_MB} MB: {'met' if peak_mb() < IN_FLIGHT_MB else '**missed**'}"
    return [(f"Peak memory, idle and with {IN_FLIGHT:,} in flight", f"{idle:.0f} MB", f"{peak_mb():.0f} MB", verdict)]


PARTS = {"history": history, "age": age, "crowd": crowd}


def measure(part: str, scale: float) -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="spectre-growth-") as folder:
        return asyncio.run(PARTS[part](folder, scale))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="0.1 runs a tenth of the steps, keys and loops")
    arguments = parser.parse_args()
    print("| Growth | Small | Large | Change |\n| --- | --- | --- | --- |", flush=True)
    for part in arguments.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:  # each has a peak of its own
            for row in child.submit(measure, part, arguments.scale).result():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
