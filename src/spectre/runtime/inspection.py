"""What the console reads beyond the public methods. Nothing here costs more for a long loop than for a short one."""

import asyncio
from collections.abc import Callable, Coroutine
from datetime import datetime
from functools import partial, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from spectre.contracts.authority import Limits
from spectre.engine.computing import identity
from spectre.program.program import Program
from spectre.runtime import reading
from spectre.runtime.backend import key_of
from spectre.runtime.blocking import Runtime
from spectre.runtime.journals import Journal
from spectre.runtime.runtime import AsyncRuntime
from spectre.skills.definitions import Definition
from spectre.skills.skill import Skill
from spectre.store import loops, quotas, search
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow, StoredLoop
from spectre.values.meter import TooCostly
from spectre.values.moments import microseconds, moment
from spectre.views.decisions import Call, Ending, call_in_doubt, calls_ahead, ending_of, open_decisions
from spectre.views.history import late_entries
from spectre.views.summaries import LoopSummary, LoopView, Spending
from spectre.views.timelines import Position, Timeline, timeline
from spectre.worker.sidelane import UNLIMITED, Account

P = ParamSpec("P")
T = TypeVar("T")
_EVENTS_AT_A_TIME = 200


class Particulars(NamedTuple):
    """What a loop's view does not say."""

    definition: Definition
    skill: Skill
    program: Program
    limits: Limits
    is_restored: bool
    decisions: set[str]
    """The ids of its own open waits and blocked attempts. A parent's view may show a descendant's."""
    calls: list[Call]
    """The one in doubt, or those that it may make once its wait is answered."""
    items: tuple[int, int] | None
    """In an `each` or a `parallel`: how many are done, and how many there are."""
    retry_at: datetime | None
    """The first moment at which a call that failed may be tried again."""


def _inside(
    method: Callable[Concatenate["Inspector", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Inspector", P], Coroutine[Any, Any, T]]:
    """Run it on the Runtime's own event loop."""

    @wraps(method)
    async def call(self: "Inspector", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (portal := self._portal) is None:
            return await method(self, *args, **kwargs)
        return await asyncio.to_thread(lambda: portal.call(method(self, *args, **kwargs)))

    return call


class Inspector:
    def __init__(self, runtime: AsyncRuntime | Runtime) -> None:
        self._portal = runtime._portal if isinstance(runtime, Runtime) else None
        self._backend = (runtime._inner if isinstance(runtime, Runtime) else runtime)._backend

    @_inside
    async def loop(self, instance: str, id: str) -> tuple[LoopView, Particulars | None]:
        """Both are of one revision. A damaged loop has no particulars."""
        view, stored = await reading.view_with_state(self._backend, key_of(instance, id))
        if stored is None:
            return view, None
        loop = stored.loop
        retries = [visit.ready_at for visit in loop.visits.values() if visit.phase == "due" and visit.retrying]
        particulars = Particulars(
            stored.definition,
            stored.definition.skills[stored.row.skill_id],
            stored.program,
            loop.limits,
            loop.restored,
            open_decisions(loop),
            await self._calls(stored),
            (loop.fan.results.length, len(loop.fan.items)) if loop.fan and not loop.end else None,
            moment(min(retries)) if retries else None,
        )
        return view, particulars

    async def _calls(self, stored: StoredLoop) -> list[Call]:
        program, loop, run = stored.program, stored.loop, self._backend.sidelane.run
        if not (loop.waiting and loop.waiting.signal):
            return await run(Account(stored.row.instance, UNLIMITED), partial(call_in_doubt, program, loop))
        contracts = self._backend.registered.contracts if self._backend.registered else {}
        harmless = {name for name, contract in contracts.items() if contract.side_effect == "none"}
        try:
            named = identity(*stored.row.key)
            return await run(Account(stored.row.instance), partial(calls_ahead, program, loop, named, harmless))
        except TooCostly:
            return []

    @_inside
    async def timeline(
        self, instance: str, id: str, *, before: Position | None = None, after: Position | None = None
    ) -> Timeline:
        """A stretch of it: by default the last, which is also given for any that would reach the end."""
        backend, key, most = self._backend, key_of(instance, id), _EVENTS_AT_A_TIME
        row, evidence = await backend.read(lambda tx: (row := loops.row_of(tx, key), loops.evidence(tx, row)))
        journal, passages = await Journal.of(backend, row), []
        if after is not None:
            passages = await journal.passages_after(after, most + 1)
            if len(passages) <= most and passages and passages[-1].position.revision == row.revision:
                passages = []
        elif before is not None and before < journal.end:
            passages = await journal.passages_before(before, most)
        if is_last := not passages:
            passages = await journal.passages_before(journal.end, most)
        late = late_entries(journal.program, evidence)
        tell = partial(timeline, journal.program, passages[:most], late, is_last)
        return await backend.sidelane.run(Account(instance, UNLIMITED), tell)

    @_inside
    async def ending(self, instance: str, id: str, decision: str, open_at: int) -> Ending | None:
        """How a wait or a blocked attempt ended. `open_at` is a revision at which it had not."""
        journal = await Journal.of(self._backend, key_of(instance, id))
        last = await journal.passages_before(journal.end, _EVENTS_AT_A_TIME)
        if found := ending_of(journal.program, last, decision):
            return found
        following = await journal.passages_after(Position(open_at, 0), _EVENTS_AT_A_TIME)
        return ending_of(journal.program, following, decision)

    @_inside
    async def failures(
        self, instance: str | None, *, after: LoopSummary | None, limit: int, newest_first: bool
    ) -> list[LoopSummary]:
        """Failed roots, in the order they failed."""

        def read(tx: Transaction) -> list[LoopSummary | LoopRow]:
            start = (microseconds(after.updated_at) // 1000, after.instance, after.id) if after else None
            return [reading.listed(tx, row) for row in search.failures(tx, instance, limit, start, newest_first)]

        return await reading.summaries(self._backend, await self._backend.read(read))

    @_inside
    async def reruns(self, keys: list[Key]) -> list[list[str]]:
        """The ids of each loop's, without loading it."""
        return await self._backend.read(lambda tx: [[row.id for row in loops.reruns(tx, key)] for key in keys])

    @_inside
    async def error_codes(self, keys: list[Key]) -> dict[Key, str]:
        rows = await self._backend.read(lambda tx: [loops.find(tx, key) for key in keys], long=True)
        return {row.key: row.error_code for row in rows if row and row.error_code}

    @_inside
    async def labels_with(self, instance: str | None, text: str) -> list[str]:
        return await self._backend.read(lambda tx: search.labels_with(tx, instance, text))

    @_inside
    async def spending(self, instance: str, most: int) -> Spending:
        default = self._backend.default_quota
        return await self._backend.read(lambda tx: quotas.spending(tx, instance, default, most), long=True)

    @_inside
    async def definition(self, ref: str) -> Definition:
        return await self._backend.loader.definition(ref)

    @_inside
    async def aside(self, instance: str, work: Callable[[], T]) -> T:
        """Do work that an author can make large, in turn with the workers' own. It may be begun twice."""
        await self._backend.open()
        return await self._backend.sidelane.run(Account(instance, UNLIMITED), work)
