"""One sample, in this process, which suits a profiler or strace.

Run: python -m benchmarks.speed.sample SYSTEM SETUP WORKLOAD STORE
"""

import asyncio
import gc
import json
import os
import resource
import sqlite3
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, closing
from importlib import import_module
from itertools import takewhile
from time import perf_counter
from typing import Any

from benchmarks.speed.workloads import WORKLOADS, Workload

Figures = dict[str, float]
SHORT_WARM_UP_SECONDS, LONG_WARM_UP_SECONDS = 0.5, 1.0
FULL_LOG_BYTES = 1_000 * 4_096
"""SQLite folds its log into the file at 1,000 pages, and then writes it again from the start."""
RSS_UNITS_IN_MB = 2**20 if sys.platform == "darwin" else 2**10


class Wave:
    """Loops that lanes take in turn, each timed and checked."""

    def __init__(self, workload: Workload, seed: int) -> None:
        self.workload, self.records = workload, workload.records(seed)
        self.ids: Iterator[str] = iter([f"loop-{seed}-{at}" for at in range(workload.loops)])
        self.latencies: list[float] = []

    def note(self, began: float, counter: object) -> None:
        self.latencies.append(perf_counter() - began)
        if counter != self.workload.steps_in_all:
            raise RuntimeError(f"a loop counted to {counter!r}, not to {self.workload.steps_in_all}")

    def lane(self, run: Callable[..., Any]) -> None:
        for id in self.ids:
            self.note(perf_counter(), run(id, self.records))

    async def async_lane(self, run: Callable[..., Any]) -> None:
        for id in self.ids:
            self.note(perf_counter(), await run(id, self.records))


def warm_up(workload: Workload, store: str) -> Wave:
    """A slow system ends it early. It gets longer while SQLite's log still grows."""

    def is_needed(_: str) -> bool:
        if not wave.latencies:
            return True
        grows = not workload.postgres and os.path.getsize(f"{store}-wal") < FULL_LOG_BYTES
        return perf_counter() - began < (LONG_WARM_UP_SECONDS if grows else SHORT_WARM_UP_SECONDS)

    wave, began = Wave(workload.warm_up(), seed=0), perf_counter()
    wave.ids = takewhile(is_needed, wave.ids)
    return wave


def waves(workload: Workload, store: str, report: Callable[[Figures], None]) -> Iterator[Wave]:
    """The warm-up, and then the wave that is timed."""
    yield warm_up(workload, store)
    if workload.cold:
        report({})
        return
    wave, stored = Wave(workload, seed=1), stored_bytes(workload, store)
    gc.collect()
    began = perf_counter()
    yield wave
    seconds, latencies = perf_counter() - began, sorted(wave.latencies)
    report(
        {
            "rate": len(latencies) * workload.steps_in_all / seconds,
            "median_ms": 1000 * latencies[(len(latencies) - 1) // 2],
            "p99_ms": 1000 * latencies[(len(latencies) - 1) * 99 // 100],
            "stored_kb": (stored_bytes(workload, store) - stored) / 1024,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_IN_MB,
        }
    )


def stored_bytes(workload: Workload, store: str) -> float:
    """The size that an SQLite file has once its log is folded in."""
    if workload.postgres:
        return float("nan")
    with closing(sqlite3.connect(store)) as connection:
        (pages,), (size,) = (connection.execute(f"PRAGMA {name}").fetchone() for name in ("page_count", "page_size"))
    return pages * size


def setups_of(system: str, workload: Workload) -> dict[str, Callable[..., Any]]:
    return import_module(f"benchmarks.speed.systems.{system}").setups(workload)


def take(system: str, setup: str, workload: Workload, store: str) -> None:
    """Print the sample's figures as one line of JSON."""
    opening, lanes = setups_of(system, workload)[setup](workload, store), range(workload.at_once)
    planned = waves(workload, store, lambda figures: print(json.dumps(figures), flush=True))

    async def in_tasks() -> None:
        async with opening as run:
            for wave in planned:
                await asyncio.gather(*[wave.async_lane(run) for _ in lanes])

    if isinstance(opening, AbstractAsyncContextManager):
        asyncio.run(in_tasks())
        return
    with opening as run, ThreadPoolExecutor(len(lanes)) as threads:
        for wave in planned:
            for lane in [threads.submit(wave.lane, run) for _ in lanes]:
                lane.result()


if __name__ == "__main__":
    system, setup, name, store = sys.argv[1:]
    take(system, setup, WORKLOADS[name], store)
