"""A schedule in which Instances want more slots than the workers have, and each must still make progress."""

import asyncio
from collections import Counter
from functools import cache

from spectre import AsyncRuntime
from spectre.store import loops
from spectre.store.definition_cache import DefinitionCache
from tests.simulation.checks import LOOP_CHECKS, Breach, Case, experiences
from tests.simulation.faults import LEASE_MS
from tests.simulation.schedule import STORM_SECONDS, Schedule, prepared, seeded
from tests.simulation.workload import agent
from tests.support.building import call, program

_RECOVERY_SECONDS = 5
_WATCHED_SECONDS = 8
_PATIENCE_SECONDS = 5
"""The longest that an Instance with a loop due may go without a commit. Its rivals' loops take far longer."""
_STANDING = """SELECT instance, SUM(revision), SUM(due_at IS NOT NULL AND worker IS NULL AND due_at <= ?)
               FROM spectre_loops GROUP BY instance"""


def run_crowd(seed):
    store = prepared()
    with seeded(seed) as random:
        return Crowd(random, *store).play(seed)


@cache
def _programs():
    budget = {"attempts": 10_000, "retries": 10_000, "cost": 1_000}

    def again(body):
        repeat = {"id": "again", "kind": "repeat", "body": "body", "next": "done", "max_iterations": 400}
        return program(repeat, body | {"id": "body", "next": "again"}, budget=budget)

    def put(operation, **fields):
        return call("put", operation, input="state.note", **fields)

    fan = put("put", kind="each", items={"fixed": [0] * 900}, max_items=900, concurrency=3)
    long = [again(put("put")), again(put("look")), again(put("pay")), program(fan, budget=budget)]
    short = [program(put("pay"), budget=budget), again({"kind": "wait", "timeout_ms": 1_500})]
    return long, short


class Crowd(Schedule):
    async def _main(self):
        random, is_calm = self.random, self.random.random() < 0.6
        self.outside.pace, self.outside.mishaps = 0.25, random.choice((0, 0, 0.02))
        self.faults.rate = 0 if is_calm else self.faults.rate
        self._concurrency = random.choice((1, 1, 2, 3))
        self._boot("all" if not is_calm else random.choice(("all", "all", "own")))
        if not is_calm and random.random() < 0.5:
            self._boot("all")
        long, short = _programs()
        for number in range(random.randint(4, 7)):
            is_noisy = number == 0 or random.random() < 0.8
            for id in (f"tenant{number}-{n}" for n in range(random.randint(1, 3) if is_noisy else 1)):
                self.host.works[id] = random.choice(long if is_noisy else short)
                at = random.random() * (STORM_SECONDS - 0.1) if number else 0
                self.scheduler.call_later(at, self._request, self.host.start, id)
        for _ in range(0 if is_calm else random.randint(0, 3)):
            self.scheduler.call_later(random.random() * STORM_SECONDS, self._strike)
        link = self._link(None)
        if not is_calm:
            await asyncio.sleep(STORM_SECONDS)
            self.faults.rate = 0
            await asyncio.sleep(_RECOVERY_SECONDS)
        breaches = await self._watch(link)
        runtime = AsyncRuntime(agent, link, drive="none")
        for summary in await runtime.loops(status=["running", "waiting", "blocked"]):
            await self.host.stop(runtime, summary.id)
        async with AsyncRuntime(agent, self._link(None), deps=self.outside, lease_ms=LEASE_MS):
            await self._settle(runtime)
        self.facts = self.ledger.facts()[:]
        _, (found, tally) = self.server.begin(link, self._examine)
        self.server.rollback()
        errors = self.server.errors + [
            str(fact) for fact in self.facts if (fact.kind, fact.name) == ("denied", "start")
        ]
        if is_calm and tally["attempts lost with a worker"]:
            errors.append("a loop was given back with an attempt out")
        return breaches + found + [Breach("no_unexpected_error", "", error) for error in errors], tally

    async def _watch(self, link):
        """Look at the store ten times a second, for Instances that have a loop due and do not move."""
        revisions, still_since, starved = {}, {}, set()
        for _ in range(_WATCHED_SECONDS * 10):
            await asyncio.sleep(0.1)
            now = self.scheduler.time()
            for instance, revision, due in self.server.connection.execute(_STANDING, [link.now()]).fetchall():
                if not due or revisions.get(instance) != revision:
                    revisions[instance], still_since[instance] = revision, now
                elif now - still_since[instance] > _PATIENCE_SECONDS:
                    starved.add(instance)
        what = f"it had a loop due, and made no commit for {_PATIENCE_SECONDS} s"
        return [Breach("every_instance_makes_progress", instance, what) for instance in sorted(starved)]

    def _examine(self, tx):
        breaches, tally = [], Counter()
        for id in self.host.works:
            if row := loops.find(tx, (id.partition("-")[0], id)):
                case = Case(tx, row, [fact for fact in self.facts if fact.loop == id])
                breaches += [Breach(check.__name__, id, what) for check in LOOP_CHECKS for what in check(case)]
                tally.update(experiences(case))
                tally["changes of lease in a crowd"] += row.epoch - 1
        return breaches, tally

    def _options(self):
        return super()._options() | {"concurrency": self._concurrency}

    def _link(self, process):
        link = super()._link(process)
        link.definitions = DefinitionCache()  # the shared one must be the same for every schedule
        return link
