"""An `each` of three-step children: how its time grows, what its memory follows, and what more workers give it."""

import argparse
import asyncio
import multiprocessing
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier, Event
from time import perf_counter, process_time
from typing import NamedTuple

from benchmarks.stores import run_reports
from spectre import Agent, AsyncRuntime, Skill
from tests.support.building import call
from tests.trees.building import gives, run_each, skill, work

SLOTS = 5
"""Few enough slots that they limit four workers, and the processor does not."""

agent = Agent("trees")


class Shape(NamedTuple):
    children: int
    concurrency: int = 100
    result_bytes: int = 1

    def __str__(self) -> str:
        return f"{self.children:,} children, {self.concurrency:,} at a time, {self.result_bytes:,}-byte results"


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    """Of the worker's process, and so without PostgreSQL's."""
    mib: float
    """How far the tree raised the peak of the process's memory. It holds the parent and the children under way."""


@agent.operation(side_effect="idempotent")
async def instant(size: int) -> str:
    return "x" * size


@agent.operation(side_effect="idempotent")
async def remote(size: int) -> str:
    await asyncio.sleep(0.05)
    return "x" * size


def tree(operation: str, shape: Shape) -> Skill:
    steps = [call(id, operation, next, input="input") for id, next in [("a", "b"), ("b", "c"), ("c", "done")]]
    main = work("main", run_each("all", "child", max_items=shape.children, concurrency=shape.concurrency), gives())
    return skill(main, work("child", *steps, gives()))


async def run_tree(runtime: AsyncRuntime, operation: str, shape: Shape) -> float:
    began = perf_counter()
    view = await runtime.instance().run(tree(operation, shape), [shape.result_bytes] * shape.children, work_id="main")
    assert (view.status, view.children) == ("completed", {"completed": shape.children}), view.error
    assert view.output == ["x" * shape.result_bytes] * shape.children
    return perf_counter() - began


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 2**20


def measure(store: str, shape: Shape) -> Cost:
    async def main() -> Cost:
        async with AsyncRuntime(agent, store) as runtime:
            await run_tree(runtime, "instant", Shape(10))
            processor, memory = process_time(), peak_mib()
            return Cost(await run_tree(runtime, "instant", shape), process_time() - processor, peak_mib() - memory)

    return asyncio.run(main())


def serve(store: str, ready: Barrier, done: Event) -> None:
    async def main() -> None:
        async with AsyncRuntime(agent, store, concurrency=SLOTS):
            await asyncio.to_thread(ready.wait)
            await asyncio.to_thread(done.wait)

    asyncio.run(main())


async def share(store: str, workers: int, size: int) -> float:
    """Children a second."""
    context = multiprocessing.get_context("spawn")
    ready, done = context.Barrier(workers + 1), context.Event()
    async with AsyncRuntime(agent, store, drive="none") as runtime:
        processes = [context.Process(target=serve, args=(store, ready, done)) for _ in range(workers)]
        for process in processes:
            process.start()
        try:
            await asyncio.to_thread(ready.wait, 60)
            return size / await run_tree(runtime, "remote", Shape(size))
        finally:
            done.set()
            for process in processes:
                process.join()


def report_cost(name: str, store: str, shape: Shape) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        seconds, processor_seconds, mib = cost = fresh_process.submit(measure, store, shape).result()
    print(f"{name}, {shape}: {seconds:.2f} s, {processor_seconds:.2f} s of processor, {mib:.1f} MiB more", flush=True)
    return cost


def report_growth(name: str, stores: Iterator[str], options: argparse.Namespace) -> None:
    """The medians of three rounds, since the machine's speed drifts."""
    size = options.size
    rounds = [[report_cost(name, next(stores), Shape(children)) for children in (size // 10, size)] for _ in range(3)]
    small, large = (sorted(costs)[1] for costs in zip(*rounds, strict=True))
    time, processor = large.seconds / small.seconds, large.processor_seconds / small.processor_seconds
    print(f"{name}: ten times the children take {time:.1f} times as long, and {processor:.1f} times the processor")


def report_memory(name: str, stores: Iterator[str], options: argparse.Namespace) -> None:
    """The smaller tree again, with more children at a time and then with larger results."""
    size = options.size
    for shape in (Shape(size // 10, concurrency=1_000), Shape(size // 10, result_bytes=10_000)):
        report_cost(name, next(stores), shape)


def report_sharing(name: str, stores: Iterator[str], options: argparse.Namespace) -> None:
    size = options.size
    one, four = (asyncio.run(share(next(stores), workers, size // 50 * workers)) for workers in (1, 4))
    print(f"{name}: one worker runs {one:.1f} children a second and four {four:.1f}, {four / one:.2f} times as many")


REPORTS = {"growth": report_growth, "memory": report_memory, "sharing": report_sharing}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trees", description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="the children of the largest tree")
    run_reports(parser, REPORTS)


if __name__ == "__main__":
    main()
