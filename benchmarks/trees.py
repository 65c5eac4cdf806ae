"""How a tree's time and memory grow, and what more workers give it. Run: python -m benchmarks.trees [--size N]"""

import argparse
import asyncio
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier, Event
from time import perf_counter, process_time

from spectre import Agent, AsyncRuntime, Skill
from tests.support.building import call
from tests.support.postgres import Postgres
from tests.trees.building import gives, run_each, skill, work

LANES = 100
"""The `each`'s concurrency."""
SLOTS, CHILDREN_PER_WORKER = 5, 200
"""Few enough slots that they limit four workers, and the processor does not."""

agent = Agent("trees")


@agent.operation(side_effect="idempotent")
async def instant(input: int) -> int:
    return input


@agent.operation(side_effect="idempotent")
async def remote(input: int) -> int:
    await asyncio.sleep(0.05)
    return input


def tree(operation: str, size: int) -> Skill:
    steps = [call(id, operation, next, input="input") for id, next in [("a", "b"), ("b", "c"), ("c", "done")]]
    main = work("main", run_each("all", "child", max_items=size, concurrency=LANES), gives())
    return skill(main, work("child", *steps, gives()))


async def run_tree(runtime: AsyncRuntime, operation: str, size: int) -> float:
    items, began = list(range(size)), perf_counter()
    view = await runtime.instance().run(tree(operation, size), items, work_id="main")
    assert (view.output, view.children) == (items, {"completed": size}), view.error
    return perf_counter() - began


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 2**20


def grow(store: str, size: int) -> tuple[float, float, float]:
    """In a fresh process: seconds, processor seconds, and how far the tree raised the peak of memory, in MiB."""

    async def measure() -> tuple[float, float, float]:
        async with AsyncRuntime(agent, store) as runtime:
            await run_tree(runtime, "instant", 10)
            processor, memory = process_time(), peak_mib()
            return await run_tree(runtime, "instant", size), process_time() - processor, peak_mib() - memory

    return asyncio.run(measure())


def serve(store: str, ready: Barrier, done: Event) -> None:
    async def main() -> None:
        async with AsyncRuntime(agent, store, concurrency=SLOTS):
            await asyncio.to_thread(ready.wait)
            await asyncio.to_thread(done.wait)

    asyncio.run(main())


async def share(store: str, workers: int) -> float:
    """Children a second."""
    context = multiprocessing.get_context("spawn")
    ready, done = context.Barrier(workers + 1), context.Event()
    async with AsyncRuntime(agent, store, drive="none") as runtime:
        processes = [context.Process(target=serve, args=(store, ready, done)) for _ in range(workers)]
        for process in processes:
            process.start()
        try:
            await asyncio.to_thread(ready.wait, 60)
            size = CHILDREN_PER_WORKER * workers
            return size / await run_tree(runtime, "remote", size)
        finally:
            done.set()
            for process in processes:
                process.join()


def report_growth(name: str, stores: list[str], size: int) -> None:
    times = []
    for store, children in zip(stores, (size // 10, size), strict=True):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            seconds, processor, mib = fresh_process.submit(grow, store, children).result()
        print(f"{name}, {children:,} children: {seconds:.2f} s, {processor:.2f} s of processor, {mib:.1f} MiB more")
        times.append(seconds)
    print(f"{name}: ten times the children take {times[1] / times[0]:.1f} times as long", flush=True)


def report_sharing(name: str, stores: list[str]) -> None:
    one, four = (asyncio.run(share(store, workers)) for store, workers in zip(stores, (1, 4), strict=True))
    print(f"{name}: one worker runs {one:.1f} children a second and four {four:.1f}, {four / one:.2f} times as many")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trees", description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="the children of the larger tree")
    parser.add_argument("--only", choices=["growth", "sharing"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        for name, place in [("SQLite", f"{folder}/{{}}.db"), ("PostgreSQL", f"{postgres.url}?schema={{}}")]:
            if options.only != "sharing":
                report_growth(name, [place.format("small"), place.format("large")], options.size)
            if options.only != "growth":
                report_sharing(name, [place.format("one"), place.format("four")])


if __name__ == "__main__":
    main()
