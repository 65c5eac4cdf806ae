"""A run in which the host's schedules start the loops, while it pauses, resumes and sets them again."""

import asyncio
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from unittest.mock import patch

from spectre import AsyncRuntime, Conflict, NotFound, StoreUnavailable
from spectre.schedules import rules
from spectre.store import loops, schedules
from tests.simulation.checks import LOOP_CHECKS, Breach, Case, experiences
from tests.simulation.ledger import instance_of
from tests.simulation.schedule import INSTANCES, STORM_SECONDS, Schedule, prepared, seeded
from tests.simulation.workload import WORKS, agent

_RECOVERY_SECONDS, _LATE_MS = 5, 1_000
_UNANSWERED = (Conflict, NotFound, StoreUnavailable)
_WATCH = """
    CREATE TEMP TABLE in_a_pause (id);
    CREATE TEMP TRIGGER watch_pauses AFTER INSERT ON spectre_loops BEGIN
        INSERT INTO in_a_pause SELECT NEW.id FROM spectre_schedules
        WHERE NEW.id LIKE id || '~tick-%' AND json_extract(CAST(standing AS TEXT), '$.paused');
    END"""


def run_ticking(seed):
    store = prepared(_WATCH)
    with seeded(seed) as random, patch.object(rules, "MISSES_KEPT", 1_000):
        return Ticking(random, *store).play(seed)


class Ticking(Schedule):
    async def _main(self):
        random, link = self.random, self._link(None)
        host, self._plans, self._first_ticks = AsyncRuntime(agent, link, drive="none"), {}, {}
        for number in range(random.randint(1, 3)):
            id, overlap = f"{random.choice(INSTANCES)}-{number}", random.choice(("skip", "skip", "allow"))
            self._plans[id] = {
                "every_ms": random.choice((150, 400) if overlap == "skip" else (700,)),
                "overlap": overlap,
            }
            self._first_ticks[id] = round((await self._set(host, id)).next_times[0].timestamp() * 1000)
        for _ in range(random.randint(2, 3)):
            self._boot("all")
        for id in self._plans:
            for _ in range(random.randint(0, 8)):
                self.scheduler.call_later(random.random() * STORM_SECONDS, self._request, self._meddle, id)
        for _ in range(random.randint(0, 4) if self.faults.rate else 0):
            self.scheduler.call_later(random.random() * STORM_SECONDS, self._strike)
        await asyncio.sleep(STORM_SECONDS)
        self.faults.rate = 0
        await asyncio.sleep(_RECOVERY_SECONDS)
        breaches = []
        for id in self._plans:
            view = await host.instance(instance_of(id)).schedule(id)
            if view.next_times[0].timestamp() * 1000 < link.now() - _LATE_MS:
                breaches.append(Breach("no_tick_forgotten", id, f"it is still due at {view.next_times[0]}"))
            await host.instance(instance_of(id)).pause_schedule(id)
        await self._settle(host)
        self.facts = self.ledger.facts()[:]
        _, (found, tally) = self.server.begin(link, self._examine)
        self.server.rollback()
        failed = [repr(task.exception()) for task in self.requests if task.done() and task.exception()]
        errors = [Breach("no_unexpected_error", "", error) for error in self.server.errors + failed]
        return breaches + found + errors, tally

    async def _set(self, runtime, id):
        work = f"trial/work{self.random.randrange(WORKS)}"
        return await runtime.instance(instance_of(id)).set_schedule(id, work, {"note": id}, **self._plans[id])

    async def _meddle(self, runtime, id):
        instance = runtime.instance(instance_of(id))
        with suppress(*_UNANSWERED):
            match self.random.choice(("pause", "set", "activate", "help", "stop")):
                case "pause":
                    await instance.pause_schedule(id)
                    await asyncio.sleep(self.random.random() * 0.4)
                    await instance.resume_schedule(id)
                case "set":
                    await self._set(runtime, id)
                case "activate":
                    await self.host.activate(runtime, id)
                case request if last := (await instance.schedule(id)).last_loop:
                    await getattr(self.host, request)(runtime, last)

    def _examine(self, tx):
        what = "it started while its schedule was paused"
        breaches = [Breach("no_tick_in_a_pause", id, what) for (id,) in tx.rows("SELECT id FROM in_a_pause")]
        tally = Counter()
        for id, plan in self._plans.items():
            standing = schedules.find(tx, (instance_of(id), id)).read_standing()
            keys = tx.rows("SELECT instance, id FROM spectre.loops WHERE id LIKE ? ORDER BY created_us", f"{id}~%")
            cases = [Case(tx, loops.find(tx, key), [f for f in self.facts if f.loop == key[1]]) for key in keys]
            found = one_loop_for_each_tick(self._first_ticks[id], plan["every_ms"], standing, cases)
            breaches += [Breach("one_loop_for_each_tick", id, what) for what in found]
            if plan["overlap"] == "skip":
                breaches += [Breach("no_overlap", id, what) for what in no_overlap(cases, self.facts)]
            for case in cases:
                breaches += [Breach(check.__name__, case.row.id, what) for check in LOOP_CHECKS for what in check(case)]
                tally.update(experiences(case))
            for miss in standing.misses:
                tally[f"ticks {miss.outcome} ({miss.code})"] += miss.count
        return breaches, tally


def one_loop_for_each_tick(first, period, standing, cases):
    """Each tick has a loop or is on record as having none, and never both."""
    starts = [case.entries[0].event for case in cases]
    dealt_with = Counter(start.scheduled_at for start in starts)
    for miss in standing.misses:
        dealt_with.update(range(miss.first_at, miss.last_at + 1, period))
    ticks = Counter(range(first, standing.next_at, period))
    yield from (f"the tick at {tick} has no loop and is not on record" for tick in ticks - dealt_with)
    yield from (f"the tick at {tick} was dealt with once too often" for tick in dealt_with - ticks)
    yield from (f"the tick at {start.scheduled_at} came early" for start in starts if start.at < start.scheduled_at)
    if standing.started != len(cases):
        yield f"it counts {standing.started} loops, and there are {len(cases)}"


def no_overlap(cases, facts):
    commits = [fact.loop for fact in facts if fact.kind == "committed"]
    for earlier, later in pairwise(cases):
        if earlier.row.id in commits[commits.index(later.row.id) :]:
            yield f"{later.row.id} began before {earlier.row.id} had ended"
