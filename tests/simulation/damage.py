"""Schedules in which a row is damaged. Only the loops that need it may stop, and once it is mended they go on."""

import asyncio
import re

from tests.simulation.checks import Breach
from tests.simulation.host import Host, is_at_rest
from tests.simulation.ledger import instance_of
from tests.simulation.schedule import Schedule, prepared, seeded

_PATIENCE_SECONDS = 40
_CHANGES = {
    "truncated": lambda body: body[: len(body) // 2],
    "emptied": lambda body: b"[{}]",
    "stripped of its terms": lambda body: re.sub(rb',"terms":\[[^]]*\]', b"", body),
    "deleted": lambda body: None,
}


def run_damaged_schedule(seed):
    store = prepared()
    with seeded(seed) as random:
        return DamagedSchedule(random, *store).play(seed)


def _is_victim(id):
    return id.endswith("-0")


def _is_corrupt(summary):
    return summary.error is not None and summary.error.code == "corrupt"


class _Host(Host):
    """It neither stops the victim nor starts it twice: the checks could not find those answers in its journal."""

    async def stop(self, runtime, id):
        if not _is_victim(id):
            await super().stop(runtime, id)

    async def start(self, runtime, id):
        if not (_is_victim(id) and id in self.works):
            await super().start(runtime, id)


class DamagedSchedule(Schedule):
    def __init__(self, random, connection, candidates, definitions):
        super().__init__(random, connection, candidates, definitions)
        self.host = _Host(self.ledger, random, candidates)
        self.faults.rate = self.faults.rate or 0.01
        self._repair, self._may_stop, self._breaches = None, lambda id: False, []

    async def _main(self):
        self.scheduler.call_later(self.random.random() * 0.7, self._damage)
        breaches, tally = await super()._main()
        unexpected = [each for each in breaches if not each.what.endswith("cannot be loaded: corrupt")]
        return unexpected + self._breaches, tally

    def _damage(self):
        execute = self.server.connection.execute
        if self.random.random() < 0.7:
            table, rows = "journals", execute("SELECT * FROM spectre_journals WHERE loop_id LIKE '%-0'").fetchall()
            where, change = "instance = ? AND loop_id = ? AND revision = ?", self.random.choice(list(_CHANGES))
        else:
            table, rows = "skill_states", execute("SELECT * FROM spectre_skill_states").fetchall()
            where, change = "instance = ? AND skill_id = ? AND branch_id = ?", "truncated"
        if not rows:
            return
        row = self.random.choice(rows)

        def put(body):
            execute(f"DELETE FROM spectre_{table} WHERE {where}", row[:3])
            if body is not None:
                execute(f"INSERT INTO spectre_{table} VALUES ({', '.join('?' * len(row))})", (*row[:-1], body))

        put(_CHANGES[change](row[-1]))
        self._repair = lambda: put(row[-1])
        self._may_stop = _is_victim if table == "journals" else lambda id: instance_of(id) == row[0]

    async def _settle(self, runtime):
        """Every other loop must come to rest while the row is still damaged."""
        while restless := [each for each in await self._views(runtime) if not (is_at_rest(each) or _is_corrupt(each))]:
            if self.scheduler.time() > _PATIENCE_SECONDS:
                self._breaches += [
                    Breach("damage_stays_local", each.id, f"it stayed {each.status}") for each in restless
                ]
                break
            for summary in restless:
                if summary.status != "running":
                    await self.host.help(runtime, summary.id)
            await asyncio.sleep(0.4)
        for summary in filter(_is_corrupt, await self._views(runtime)):
            self.faults.tally[f"{summary.status} loops that were corrupt"] += 1
            if not self._may_stop(summary.id):
                self._breaches.append(Breach("damage_stays_local", summary.id, summary.error.message))
        if self._repair:
            self._repair()
        resuming = asyncio.create_task(self._resume_the_corrupt(runtime))
        await super()._settle(runtime)
        resuming.cancel()

    async def _views(self, runtime):
        return [await runtime.instance(each.instance).loop(each.id) for each in await runtime.loops()]

    async def _resume_the_corrupt(self, runtime):
        while True:
            for summary in filter(_is_corrupt, await runtime.loops()):
                await self.host.resume(runtime, summary.id)
            await asyncio.sleep(0.4)
