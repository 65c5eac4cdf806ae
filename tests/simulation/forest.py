"""A schedule whose loops are trees, and a host who controls and signals them at any depth."""

import asyncio
from contextlib import suppress
from itertools import starmap

from spectre import Conflict, NotFound, StoreUnavailable
from spectre.store.records import COLUMNS, LoopRow, progress_of
from tests.simulation.host import Host
from tests.simulation.ledger import Fact, instance_of
from tests.simulation.schedule import Schedule, prepared, seeded
from tests.simulation.tree_programs import TREES

_UNREADABLE = (Conflict, NotFound, StoreUnavailable)
"""The Runtime was closed, the loop has not been started, or the store is out."""
_BELOW = """SELECT below.id, below.revision FROM spectre.loops AS loops, spectre.loops AS below
            WHERE loops.instance = ? AND loops.id = ? AND below.instance = loops.instance
              AND below.lineage > loops.lineage AND below.lineage < loops.lineage || 'g'
              AND below.root = COALESCE(loops.root, loops.id)"""
_PASSED_BY = f"""SELECT {COLUMNS} FROM spectre_loops AS loops
                 WHERE EXISTS (SELECT 1 FROM spectre_loops AS below
                               WHERE below.root = loops.id AND below.status = 'waiting' AND below.signal IS NOT NULL
                                 AND below.due_at IS NULL)
                   AND NOT EXISTS (SELECT 1 FROM spectre_reports WHERE addressee = loops.id)"""


def run_forest(seed, only=None):
    """`only` names the one request that the host makes unbidden, so that a fault in it shows in fewer schedules."""
    store = prepared()
    with seeded(seed) as random:
        forest = Forest(random, *store)
        if only:
            forest.host.meddle = getattr(forest.host, only)
        return forest.play(seed)


class TreeHost(Host):
    """`query` reads the store by a way that no fault touches, or gives None. `share` of the loops are trees."""

    def __init__(self, ledger, random, candidates, query, share=1):
        super().__init__(ledger, random, candidates)
        self._query, self._share = query, share

    async def start(self, runtime, id):
        if "~" not in id and id not in self.works and self._random.random() < self._share:
            self.works[id] = f"trial/tree{self._random.randrange(TREES)}"
        return "~" in id or await super().start(runtime, id)

    async def meddle(self, runtime, id):
        with suppress(*_UNREADABLE):
            if self._random.random() < 0.25:
                id = self._random.choice([id, *(each.id for each in await self._live_below(runtime, id))])
            await super().meddle(runtime, id)

    async def help(self, runtime, id):
        """Nothing under a stop is signalled or resumed, so that only the stop can end it."""
        with suppress(*_UNREADABLE):
            loop = await runtime.instance(instance_of(id)).loop(id)
            if loop.children or loop.parent:
                await self._help_tree(runtime, id, loop, is_stopping=False)
            else:
                await super().help(runtime, id)

    async def _help_tree(self, runtime, top, loop, is_stopping):
        children, is_stopping = await self._live_children(runtime, loop.id), is_stopping or loop.stopping
        code = loop.error and loop.error.code
        if loop.status == "paused" and not is_stopping:
            await self.resume(runtime, loop.id)
        elif code == "definition_superseded":
            await self.stop(runtime, loop.id)
        elif loop.status == "blocked" and code != "child_blocked":
            details = (await runtime.instance(loop.instance).loop(loop.id)).error
            if details and details.details and "visits" in details.details:
                await self._resolve(runtime, self._random.choice((top, loop.id)), details.details)
        elif loop.waiting and not (loop.waiting.deadline or children or is_stopping):
            id, wait_id = self._random.choice(((top, None), (top, loop.waiting.wait_id), (loop.id, None)))
            await self._ask(runtime, id, "signal", lambda it, token: it.signal_loop(id, "go", token, wait_id=wait_id))
        for child in children:
            await self._help_tree(runtime, top, child, is_stopping)

    async def _live_children(self, runtime, id):
        return [each for each in await runtime.instance(instance_of(id)).loops(parent=id) if not each.finished]

    async def _live_below(self, runtime, id):
        found = await self._live_children(runtime, id)
        for each in found:
            found += await self._live_children(runtime, each.id)
        return found

    def _answered(self, id, name, token):
        reaches_down = name in ("pause", "stop") and "tree" in self.works.get(id.partition("~")[0], "")
        if reaches_down and (rows := self._query(_BELOW, instance_of(id), id)) is not None:
            self._ledger.note(Fact("reached", id, name, token, value=dict(rows)))


class Forest(Schedule):
    most_loops, most_requests = 2, 8

    def __init__(self, random, connection, candidates, definitions):
        super().__init__(random, connection, candidates, definitions)
        self.host = TreeHost(self.ledger, random, candidates, self._query)

    def _query(self, query, *values):
        return self.server.connection.execute(query.replace("spectre.", "spectre_"), values).fetchall()

    async def _settle(self, runtime):
        watching = asyncio.create_task(self._watch_early_signals())
        await super()._settle(runtime)
        watching.cancel()

    async def _watch_early_signals(self):
        """The host's help would hide an early signal that is not handed down, by sending another."""
        while True:
            for root in starmap(LoopRow, self._query(_PASSED_BY)):
                if progress_of(root).early and not progress_of(root).stopping:
                    self.ledger.note(Fact("passed by", root.id))
            await asyncio.sleep(0.2)
