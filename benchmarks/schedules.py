"""What idle schedules cost a worker, and how soon many due ones start. Run: python -m benchmarks.schedules"""

import argparse
import asyncio
from collections.abc import Iterator
from functools import partial
from time import perf_counter, process_time, time

from benchmarks.growth import compared, counting
from benchmarks.stores import run_reports
from benchmarks.waiting import AGENT, backlog_ms, idle_cpu_ms, in_turns, one_loop_ms, show
from spectre import AsyncInstance, AsyncRuntime

SCHEDULES, INSTANCES, DAY_MS = 10_000, 10, 86_400_000


async def set_schedules(store: str, count: int, now: float) -> None:
    """They all tick a day after `now`, in the same millisecond."""

    async def fill(instance: AsyncInstance) -> None:
        await instance.install(counting(1))
        for number in range(count // INSTANCES):
            await instance.set_schedule(f"job-{number}", "count", {"n": 0}, every_ms=DAY_MS)

    async with AsyncRuntime(AGENT, store, drive="none", clock=lambda: now) as host:
        await asyncio.gather(*[fill(host.instance(f"tenant-{number}")) for number in range(INSTANCES)])


async def tick_all(store: str, count: int, due_at: float) -> None:
    """One worker, whose clock is put forward to a second before the tick."""
    ahead = due_at - 1 - time()
    async with AsyncRuntime(AGENT, store, clock=lambda: time() + ahead) as worker:
        await asyncio.sleep(due_at - ahead - time())
        began, cpu_began = perf_counter(), process_time()
        await worker.wait_idle()
        seconds, cpu_seconds, delays = perf_counter() - began, process_time() - cpu_began, []
        for number in range(INSTANCES):
            instance = worker.instance(f"tenant-{number}")
            loops, views = await instance.loops(status="completed", limit=count), await instance.schedules(limit=count)
            if sorted(loop.id for loop in loops) != sorted(view.last_loop or "" for view in views):
                raise RuntimeError(f"{instance.id} has {len(loops)} completed loops for {len(views)} schedules")
            delays += [loop.created_at.timestamp() - due_at for loop in loops]
    print(
        f"{len(delays):,} of {count:,} schedules due at once started, the first after {min(delays):.2f} s and the last "
        f"after {max(delays):.1f} s. All had finished after {seconds:.1f} s, with {cpu_seconds:.1f} s of CPU time."
    )


async def measure(empty: str, full: str, count: int) -> None:
    await set_schedules(full, count, now := int(time()))
    for title, timed in {
        f"An idle worker's CPU time each second, with no schedule and {count:,}": idle_cpu_ms,
        "One loop of five steps, likewise": one_loop_ms,
        "Picking up and finishing a backlog, likewise": backlog_ms,
    }.items():
        show(compared(title, *await in_turns(partial(timed, empty), partial(timed, full)), "ms"))
    await tick_all(full, count, now + DAY_MS / 1000)


def report(kind: str, stores: Iterator[str], options: argparse.Namespace) -> None:
    print(f"| {kind} | None | Many | Change |\n| --- | --- | --- | --- |")
    asyncio.run(measure(next(stores), next(stores), round(SCHEDULES * options.scale)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.schedules", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="0.1 sets a tenth of the schedules")
    run_reports(parser, {"schedules": report})


if __name__ == "__main__":
    main()
