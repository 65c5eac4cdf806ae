"""What waiting loops cost a worker, and how an `each` grows with its items. Run: python -m benchmarks.waiting"""

import argparse
import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from statistics import median
from time import perf_counter, process_time
from typing import Any

from benchmarks.growth import Row, add_one, agent_with, check, compared, counting, peak_mb
from benchmarks.stores import run_reports
from spectre import AsyncRuntime, Program

WAITING, FEW_ITEMS, MANY_ITEMS, BACKLOG = 100_000, 1_000, 10_000, 200
LANES, ROUNDS, WEEK_MS = 100, 5, 7 * 86_400_000
Measure = Callable[[], Awaitable[float]]


def only(node: dict[str, Any], steps: int = 1) -> Program:
    nodes = {"only": node | {"next": "done"}, "done": {"kind": "complete"}}
    budget = {"steps": steps, "attempts": steps}
    return Program.from_data({"id": node["kind"], "version": 1, "entry": "only", "nodes": nodes, "budget": budget})


AGENT, FIVE_STEPS = agent_with(add_one), counting(5)
APPROVAL = only({"kind": "wait", "signal": "go", "timeout_ms": WEEK_MS})
TIMER = only({"kind": "wait", "timeout_ms": WEEK_MS})
FAN_OUT = only(
    {"kind": "each", "operation": "add_one", "items": "input.items", "max_items": MANY_ITEMS, "save_as": "results"},
    steps=MANY_ITEMS,
)


async def in_turns(small: Measure, large: Measure, rounds: int = ROUNDS) -> tuple[float, float]:
    """The two medians. The sides alternate, so that whatever else the machine does falls on both."""
    samples = [(await small(), await large()) for _ in range(rounds)]
    return median(pair[0] for pair in samples), median(pair[1] for pair in samples)


async def park(store: str, loops: int) -> list[Row]:
    """One worker runs every loop up to its wait, and is looked at after a tenth of them and after all."""
    each_lane, tasks, peaks = max(1, loops // (10 * LANES)), [], []
    async with AsyncRuntime(AGENT, store) as worker:

        async def lane(number: int) -> None:
            instance, program = worker.instance(f"tenant-{number}"), APPROVAL if number % 2 else TIMER
            for _ in range(each_lane):
                check(await instance.run(program, {"n": 0}), 0, "waiting")

        for _ in range(10):
            await asyncio.gather(*map(lane, range(LANES)))
            await asyncio.sleep(0.1)  # for the last commits' tasks to end
            tasks.append(len(asyncio.all_tasks()))
            peaks.append(peak_mb())
    few, many = LANES * each_lane, 10 * LANES * each_lane
    sizes, each = f"{few:,} and {many:,} waiting", (peaks[-1] - peaks[0]) * 2**20 / (many - few)
    return [
        (f"A worker's tasks, with {sizes}", str(tasks[0]), str(tasks[-1]), f"{tasks[-1] - tasks[0]:+}"),
        (f"Its peak memory, with {sizes}", f"{peaks[0]:.1f} MB", f"{peaks[-1]:.1f} MB", f"{each:.0f} bytes a loop"),
    ]


async def one_loop_ms(store: str) -> float:
    times = []
    async with AsyncRuntime(AGENT, store) as worker:
        for _ in range(30):
            began = perf_counter()
            check(await worker.instance().run(FIVE_STEPS, {"n": 0}), 5)
            times.append(perf_counter() - began)
    return 1000 * median(times)


async def backlog_ms(store: str) -> float:
    """Loops that another Runtime recorded, so that the worker must find them among those that wait."""
    async with AsyncRuntime(AGENT, store, drive="none") as desk:
        loops = await asyncio.gather(*[desk.instance().start(FIVE_STEPS, {"n": 0}) for _ in range(BACKLOG)])
    began = perf_counter()
    async with AsyncRuntime(AGENT, store) as worker:
        for loop in loops:
            check(await worker.instance().wait_loop(loop.id), 5)
        return 1000 * (perf_counter() - began)


async def idle_cpu_ms(store: str) -> float:
    async with AsyncRuntime(AGENT, store):
        await asyncio.sleep(0.1)
        began = process_time()
        await asyncio.sleep(0.5)
        return 2000 * (process_time() - began)


async def each_seconds(store: str, count: int) -> float:
    async with AsyncRuntime(AGENT, store) as worker:
        began = perf_counter()
        view = await worker.instance().run(FAN_OUT, {"items": list(range(count))})
        seconds = perf_counter() - began
    if view.state.get("results") != list(range(1, count + 1)):
        raise RuntimeError(f"an each is {view.status} without its results in order: {view.error}")
    return seconds


def show(*rows: Row) -> None:
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


async def measure(empty: str, full: str, scale: float) -> None:
    show(*await park(full, round(WAITING * scale)))
    for title, timed in {
        "One loop of five steps, beside none waiting and all": one_loop_ms,
        f"Picking up and finishing {BACKLOG} such loops, likewise": backlog_ms,
        "An idle worker's CPU time each second, likewise": idle_cpu_ms,
    }.items():
        show(compared(title, *await in_turns(partial(timed, empty), partial(timed, full)), "ms"))
    few, many = round(FEW_ITEMS * scale), round(MANY_ITEMS * scale)
    seconds = await in_turns(partial(each_seconds, empty, few), partial(each_seconds, empty, many), rounds=3)
    show(compared(f"An `each` of {few:,} and {many:,} items", *seconds, "s"))


def report(kind: str, stores: Iterator[str], options: argparse.Namespace) -> None:
    print(f"| {kind} | Small | Large | Change |\n| --- | --- | --- | --- |")
    asyncio.run(measure(next(stores), next(stores), options.scale))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.waiting", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="up to 1; 0.1 runs a tenth of the loops and items")
    run_reports(parser, {"waiting": report})


if __name__ == "__main__":
    main()
