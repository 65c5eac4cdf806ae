"""One trial: a worker process under a load, and quiet loops beside it."""

import asyncio
import logging
import multiprocessing
import os
import resource
import sys
from itertools import cycle
from math import ceil
from multiprocessing.connection import Connection
from time import monotonic
from typing import NamedTuple

from benchmarks.costly.programs import program
from benchmarks.neighbours.loads import agent, call, loads
from benchmarks.speed.sample import RSS_UNITS_IN_MB
from spectre import AsyncRuntime, Program, Skill
from spectre.store import loops

MOST_SECONDS, MEMORY_MB, LEASE_SECONDS = 1, 1_024, 15
INTERVAL_SECONDS = 0.1
PATIENCE_SECONDS = 10
"""A quiet loop that takes longer is counted as this long."""
PAYMENT = Program.from_data(program({"pay": call("pay", "input.seconds")}))
LOOKUP = Skill.from_script("def look(seconds: float):\n    return lookup(False)\n", id="quiet")
WORKS: tuple[Program | str, ...] = (PAYMENT, "quiet/look")
"""One is started by name, which takes a read of the store."""


class Trial(NamedTuple):
    latencies: list[float]
    lease_gap: float
    """The longest that the quiet Instance's lease went without renewal."""
    is_lease_kept: bool
    peak_mb: float

    def percentile(self, share: float) -> float:
        return sorted(self.latencies)[ceil(share * len(self.latencies)) - 1]

    @property
    def is_met(self) -> bool:
        return self.percentile(0.99) <= MOST_SECONDS and self.is_lease_kept and self.peak_mb <= MEMORY_MB


async def quiet_loops(runtime: AsyncRuntime, instance: str, seconds: float) -> list[float]:
    """Each is timed from when it was due to start, so a stall counts against every loop that it delays."""
    began = monotonic()

    async def one(due: float, work: Program | str) -> float:
        view = await runtime.instance(instance).run(work, {"seconds": 0}, timeout=PATIENCE_SECONDS)
        return monotonic() - due if view.status == "completed" else PATIENCE_SECONDS

    tasks = []
    for number, work in zip(range(round(seconds / INTERVAL_SECONDS)), cycle(WORKS), strict=False):
        await asyncio.sleep((due := began + number * INTERVAL_SECONDS) - monotonic())
        tasks.append(asyncio.create_task(one(due, work)))
    return await asyncio.gather(*tasks)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_IN_MB


def work(name: str, store: str, seconds: float, pipe: Connection) -> None:
    async def main() -> None:
        logging.getLogger("spectre").setLevel(logging.ERROR)  # the noisy loops block by the hundred
        load = loads()[name]
        async with AsyncRuntime(agent, store) as runtime:
            for instance in ("inside", "outside"):
                await runtime.instance(instance).install(LOOKUP)
            for each in WORKS:
                await runtime.instance("inside").run(each, {"seconds": 0})
            await runtime.instance("payer").start(PAYMENT, {"seconds": seconds}, id="long")
            idle_mb, noise = peak_mb(), asyncio.ensure_future(load(runtime.instance("noisy")))
            pipe.send(None)
            latencies = await quiet_loops(runtime, "inside", seconds)
            if noise.done():
                noise.result()
            pipe.send((latencies, peak_mb() - idle_mb))
            await asyncio.Event().wait()

    try:
        asyncio.run(main())
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


async def watch_lease(web: AsyncRuntime) -> tuple[float, bool]:
    """Follow a payment that lasts the whole trial. Its lease is lost if it ever runs out, though nobody takes it."""
    gap, backend = 0.0, web._backend
    while (row := await backend.read(lambda tx: loops.row_of(tx, ("payer", "long")))).worker:
        gap = max(gap, LEASE_SECONDS - ((row.due_at or 0) - backend.store.now()) / 1000)
        if gap >= LEASE_SECONDS:
            return gap, False
        await asyncio.sleep(0.1)
    return gap, (row.status, row.epoch) == ("completed", 1)


async def trial(name: str, store: str, seconds: float) -> Trial:
    """Half of the quiet loops are started in the worker's process, and half in this one."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    worker = context.Process(target=work, args=(name, store, seconds, theirs))
    worker.start()
    theirs.close()
    try:
        await asyncio.to_thread(ours.recv)
        async with AsyncRuntime(agent, store, drive="none") as web:
            outside, lease = await asyncio.gather(quiet_loops(web, "outside", seconds), watch_lease(web))
        inside, peak = await asyncio.to_thread(ours.recv)
        return Trial(inside + outside, *lease, peak)
    finally:
        worker.kill()
        worker.join()
