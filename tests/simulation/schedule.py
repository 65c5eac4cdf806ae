"""One schedule: a few workers and loops, faults and requests at random moments, then calm, then the checks."""

import asyncio
import gc
import hashlib
import logging
import random as shared_random
from collections import Counter
from contextlib import contextmanager
from functools import cache
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from spectre import AsyncRuntime, SpectreError
from spectre.values.meter import Meter
from spectre.worker import sidelane
from tests.simulation.checks import Breach, examine
from tests.simulation.database import Link, Server, connect
from tests.simulation.faults import LEASE_MS, Faults
from tests.simulation.host import Host, is_at_rest, prepare
from tests.simulation.ledger import Fact, Ledger
from tests.simulation.scheduler import Scheduler, Stuck
from tests.simulation.workload import Outside, agent

INSTANCES = ("acme", "zenith")
STORM_SECONDS = 2
_CALM_SECONDS = 60


class Result(NamedTuple):
    seed: int
    breaches: list[Breach]
    tally: Counter
    facts: list

    @property
    def fingerprint(self):
        return hashlib.sha256(repr(self).encode()).hexdigest()


def run_schedule(seed, only=None):
    """`only` names the one fault that strikes commits, and often, so that what needs it shows in fewer schedules."""
    store = prepared()
    with seeded(seed) as random:
        schedule = Schedule(random, *store)
        if only:
            schedule.faults.kinds, schedule.faults.rate = [only], 0.25
        return schedule.play(seed)


@contextmanager
def seeded(seed):
    """Seed the two sources of chance that Spectre uses, and hold off the third, which is the garbage collector."""
    random, state = Random(seed), shared_random.getstate()
    shared_random.seed(random.random())
    gc.collect(1)  # what the last schedule left
    gc.disable()
    try:
        with patch("secrets.token_hex", lambda size: random.randbytes(size).hex()), _without_threads(random):
            yield random
    finally:
        gc.enable()
        shared_random.setstate(state)


def _without_threads(random):
    """Now and then a piece of work is taken for large, so that anything can happen while it is in the side lane."""

    async def run(_, account, work):
        if random.random() < 0.05:
            await asyncio.sleep(random.random() * 0.01)
        return sidelane.charging(account, Meter(), work)

    return patch.multiple(sidelane.Sidelane, run=run, run_aside=run)


@cache
def prepared(watch=""):
    """A store with the Skill published and active, from which every schedule begins, and its Definitions parsed."""
    image, candidates, definitions = _filled()
    return connect(image, watch), candidates, definitions


@cache
def _filled():
    async def fill():
        async with AsyncRuntime(agent, link, drive="none") as runtime:
            candidates = await prepare(runtime, INSTANCES)
            for candidate in candidates:  # or the first schedules would differ, by reading them
                await runtime._backend.loader.definition(candidate.definition_ref)
            return candidates

    with seeded(0) as random:
        server = Server(Ledger(), connect())
        link = Link(server, Faults(random, 0))
        candidates = Scheduler(random).play(fill())
    server.connection.commit()
    return server.connection.serialize(), candidates, link.definitions


class _Errors(logging.Handler):
    def __init__(self, errors):
        super().__init__(logging.ERROR)
        self.emit = lambda record: errors.append(self.format(record))


class Schedule:
    most_loops, most_requests = 4, 4
    agent = agent

    def __init__(self, random, connection, candidates, definitions):
        self.random, self.definitions = random, definitions
        self.scheduler, self.ledger = Scheduler(random), Ledger()
        self.server = Server(self.ledger, connection)
        self.faults = Faults(random, random.choice((0, 0.03, 0.03, 0.1, 0.1, 0.25)))
        self.faults.on_crash = self._replace
        self.outside = Outside(self.ledger, random, random.choice((0, 0.1, 0.3)))
        self.host = Host(self.ledger, random, candidates)
        self.workers = {}
        self.requests, self.facts = {}, []

    def play(self, seed):
        errors, logger = self.server.errors, logging.getLogger("spectre")
        self.scheduler.set_exception_handler(lambda _, about: errors.append(repr(about.get("exception") or about)))
        with patch.object(logger, "handlers", [_Errors(errors)]), patch.object(logger, "propagate", False):
            try:
                breaches, tally = self.scheduler.play(self._main_and_sweep())
            except (SpectreError, Stuck) as error:
                breaches, tally = [Breach("no_unexpected_error", "", repr(error))], Counter()
            finally:
                self.server.close()
        return Result(seed, breaches, tally + self.faults.tally, self.facts)

    async def _main_and_sweep(self):
        """A failure that nobody awaited is reported only when its future is collected."""
        breaches, tally = await self._main()
        seen = len(self.server.errors)
        gc.collect(0)
        return breaches + [Breach("no_unexpected_error", "", error) for error in self.server.errors[seen:]], tally

    async def _main(self):
        random, is_calm = self.random, not self.faults.rate
        for drive in ("all", random.choice(("all", "all", "own")), *random.choice(((), ("all",), ("none",)))):
            self._boot(drive)
        spread = random.choice((0.05, 0.6))
        starts = {
            f"{random.choices(INSTANCES, (4, 1))[0]}-{n}": random.random() * spread
            for n in range(random.randint(2, self.most_loops))
        }
        for id, at in starts.items():
            self.scheduler.call_later(at, self._request, self.host.start, id)
            for _ in range(random.randint(0, self.most_requests)):
                self.scheduler.call_later(
                    at + random.expovariate(random.choice((1, 8))), self._request, self.host.meddle, id
                )
        for _ in range(0 if is_calm else random.randint(0, 4)):
            self.scheduler.call_later(random.expovariate(2), self._strike)
        await asyncio.sleep(STORM_SECONDS)
        self.faults.rate = 0
        link = self._link(None)
        await self._settle(AsyncRuntime(agent, link, drive="none"))
        self.facts = self.ledger.facts()[:]
        _, (breaches, tally) = self.server.begin(link, lambda tx: examine(tx, self.facts))
        self.server.rollback()
        errors = self.server.errors + [
            repr(task.exception()) for task in self.requests if task.done() and task.exception()
        ]
        if is_calm and tally["attempts lost with a worker"]:
            errors.append("an attempt was lost though nothing failed")
        return breaches + [Breach("no_unexpected_error", "", error) for error in errors], tally

    async def _settle(self, runtime):
        """Help every loop to its end, and wait for requests to be answered and frozen workers to thaw."""
        while self.scheduler.time() < STORM_SECONDS + _CALM_SECONDS:
            asking = any(not (task.done() or process.dead) for task, process in self.requests.items())
            restless = [summary for summary in await runtime.loops() if not is_at_rest(summary)]
            if not (asking or restless or self.faults.frozen):
                return
            for summary in restless:
                if summary.status != "running":
                    await self.host.help(runtime, summary.id)
            await asyncio.sleep(0.4)

    def _link(self, process):
        link = Link(self.server, self.faults, process)
        link.definitions = self.definitions
        return link

    def _options(self):
        return {"concurrency": self.random.choice((1, 3, 100)), "grace_ms": self.random.choice((0, 500))}

    def _boot(self, drive):
        process = self.scheduler.process(drive)
        options = self._options()
        runtime = AsyncRuntime(
            self.agent, self._link(process), drive=drive, lease_ms=LEASE_MS, deps=self.outside, **options
        )
        self.workers[process] = runtime
        process.spawn(runtime.__aenter__())

    def _replace(self, process):
        if self.workers.pop(process, None):
            self._boot(process.name)

    def _request(self, request, id):
        if self.scheduler.time() < STORM_SECONDS:
            process, runtime = self.random.choice(list(self.workers.items()))
            self.requests[process.spawn(request(runtime, id))] = process

    def _strike(self):
        """A fault between commits."""
        process = self.random.choice(list(self.workers))
        self.faults.tally[fault := self.random.choice(("crash", "freeze", "partition", "outage", "deploy"))] += 1
        match fault:
            case "crash":
                self.faults.crash(process)
            case "freeze":
                self.faults.freeze(process)
            case "partition" | "outage":
                self.faults.cut_off([process] if fault == "partition" else self.workers)
            case "deploy":
                for id in dict.fromkeys(fact.loop for fact in self.ledger.facts()):
                    self.ledger.note(Fact("deploy", id))
                self.requests[process.spawn(self.workers[process].close())] = process
                self._replace(process)
