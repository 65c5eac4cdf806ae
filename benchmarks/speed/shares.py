"""Where a step's time goes. Run: python -m benchmarks.speed.shares [WORKLOAD...]

A timer interrupts the event loop each millisecond, and the time since the last look goes to the code that it finds.
"""

import asyncio
import linecache
import signal
import sys
from collections import Counter
from time import perf_counter
from types import FrameType

from benchmarks.speed.contenders import Stores
from benchmarks.speed.sample import Wave
from benchmarks.speed.systems.spectre import asynchronous
from benchmarks.speed.tables import table
from benchmarks.speed.workloads import WORKLOADS, Workload
from spectre.store.turns import in_turn_of

STEPS = 20_000
LOOK_SECONDS = 0.001
PROFILED = ("chain", "chain-pg", "many", "children", "free")
WAITING, LOOP = "Waiting for the commit", "asyncio"
AREAS = {
    "Queries, and the database's client": ("spectre/store/",),
    "Making, starting and showing loops": ("runtime/starting.py", "worker/births.py", "worker/children.py"),
    "Formulas": ("spectre/formulas/",),
    "The engine and contracts": ("spectre/engine/", "spectre/agent/", "spectre/contracts/"),
    "Drivers and attempts": ("spectre/worker/",),
    "The rest of Spectre": ("spectre/runtime/", "spectre/skills/", "spectre/values/", "spectre/views/"),
}


def area_of(frame: FrameType | None) -> str:
    if frame:
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)
        if 'execute("COMMIT")' in line or frame.f_code.co_name == "select":
            return WAITING
    places = []
    while frame:
        if frame.f_code is not in_turn_of.__code__:  # it belongs to the store, but lies under every call of the host
            places.append(frame.f_code.co_filename)
        frame = frame.f_back
    return next((area for area, parts in AREAS.items() if any(p in each for p in parts for each in places)), LOOP)


async def microseconds(workload: Workload, store: str) -> Counter[str]:
    spent: Counter[str] = Counter()
    loops = STEPS // workload.steps_in_all

    def look(_: int, frame: FrameType | None) -> None:
        nonlocal last
        elapsed = perf_counter() - last
        spent[area_of(frame)] += elapsed * 1e6 / (loops * workload.steps_in_all)
        last = perf_counter()
        # A repeating timer would interrupt a slow look with another, without end.
        signal.setitimer(signal.ITIMER_REAL, LOOK_SECONDS)

    async with asynchronous(workload, store) as run:
        wave, last = Wave(workload._replace(loops=loops), seed=0), perf_counter()
        signal.signal(signal.SIGALRM, look)
        signal.setitimer(signal.ITIMER_REAL, LOOK_SECONDS)
        try:
            await asyncio.gather(*[wave.async_lane(run) for _ in range(workload.at_once)])
        finally:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
    return spent


def main() -> None:
    workloads, columns = [WORKLOADS[name] for name in sys.argv[1:] or PROFILED], []
    with Stores() as stores:
        for workload in workloads:
            with stores.empty(workload) as store:
                columns.append(asyncio.run(microseconds(workload, store)))
    areas = [area for area in (WAITING, *AREAS, LOOP) if any(round(spent[area]) for spent in columns)]
    rows = [[area, *(f"{spent[area]:.0f}" for spent in columns)] for area in areas]
    rows.append(["In all", *(f"{spent.total():.0f}" for spent in columns)])
    print(table(["Microseconds a step", *(workload.title for workload in workloads)], rows))


if __name__ == "__main__":
    main()
