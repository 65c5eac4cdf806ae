"""What the console reads beyond the public methods. Nothing here costs more for a long loop than for a short one."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import msgspec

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
from spectre.store import loops, trees
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.records import LoopRow, StoredLoop, damaged_view
from spectre.values.meter import TooCostly
from spectre.values.moments import microseconds
from spectre.values.portable import Value
from spectre.views.decisions import Call, Ending, blocked_inputs, calls_ahead, ending_of
from spectre.views.history import HistoryEntry
from spectre.views.summaries import LoopSummary, LoopView
from spectre.views.timelines import Position, Timeline, timeline
from spectre.worker.sidelane import UNLIMITED, Account

P = ParamSpec("P")
T = TypeVar("T")
EVENTS_AT_A_TIME = 400


class Particulars(NamedTuple):
    """What a loop's view does not say."""

    skill: Skill
    program: Program
    limits: Limits
    has_children: bool
    is_restored: bool
    inputs: dict[str, Value]
    """Of its blocked visits, by attempt."""
    ahead: list[Call]
    """What it may call once its wait is answered."""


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
        backend, key = self._backend, key_of(instance, id)

        def read(tx: Transaction) -> tuple[loops.Fetched, loops.Notes]:
            row = loops.row_of(tx, key)
            return loops.fetch(tx, row), loops.notes_on(tx, row)

        fetched, notes = await backend.read(read)
        try:
            stored = await backend.loader.rebuild(fetched)
        except Corrupt as error:
            return damaged_view(fetched.row, error.message), None
        loop, program = stored.loop, stored.program
        inputs = await backend.sidelane.run(Account(instance, UNLIMITED), partial(blocked_inputs, program, loop))
        skill = stored.definition.skills[stored.row.skill_id]
        ahead = await self._ahead(stored)
        particulars = Particulars(skill, program, loop.limits, bool(loop.children), loop.restored, inputs, ahead)
        return await reading.annotated_view(backend, stored, notes), particulars

    async def _ahead(self, stored: StoredLoop) -> list[Call]:
        if not (stored.loop.waiting and stored.loop.waiting.signal):
            return []
        contracts = self._backend.registered.contracts if self._backend.registered else {}
        harmless = {name for name, contract in contracts.items() if contract.side_effect == "none"}
        look = partial(calls_ahead, stored.program, stored.loop, identity(*stored.row.key), harmless)
        try:
            return await self._backend.sidelane.run(Account(stored.row.instance), look)
        except TooCostly:
            return []

    @_inside
    async def timeline(
        self,
        instance: str,
        id: str,
        *,
        before: Position | None = None,
        after: Position | None = None,
        most: int = EVENTS_AT_A_TIME,
    ) -> Timeline:
        """By default, its last stretch."""
        backend, key = self._backend, key_of(instance, id)
        row, evidence = await backend.read(lambda tx: (row := loops.row_of(tx, key), loops.evidence(tx, row)))
        journal, end = await Journal.of(backend, row), Position(row.revision + 1, 0)
        if after is not None:
            passages = await journal.passages_after(after, most + 1)
        else:
            passages = await journal.passages_before(before or end, most)
        # A stretch that reaches the end is shown as the last one, which follows the loop as it goes on.
        reaches_end = not passages or (passages[-1].position.revision == row.revision and len(passages) <= most)
        if (after is not None and reaches_end) or not passages:
            passages, before, after = await journal.passages_before(end, most), None, None
        late = msgspec.convert(evidence, list[HistoryEntry])
        is_last = after is None and (before is None or before >= end)
        tell = partial(timeline, journal.program, passages[:most], late, is_last)
        return await backend.sidelane.run(Account(instance, UNLIMITED), tell)

    @_inside
    async def ending(self, instance: str, id: str, decision: str, open_at: int | None) -> Ending | None:
        """How a wait or a blocked attempt ended. `open_at` is a revision at which it had not."""
        journal = await Journal.of(self._backend, key_of(instance, id))
        last = await journal.passages_before(Position(journal.row.revision + 1, 0), EVENTS_AT_A_TIME)
        if (found := ending_of(journal.program, last, decision)) or not open_at:
            return found
        return ending_of(
            journal.program, await journal.passages_after(Position(open_at, 0), EVENTS_AT_A_TIME), decision
        )

    @_inside
    async def needing_a_person(self, instance: str, id: str, most: int) -> list[str]:
        """The ids of some descendants that are blocked or wait for a signal."""

        def read(tx: Transaction) -> list[LoopRow]:
            row = loops.row_of(tx, key_of(instance, id))
            return trees.descendants(tx, row, ["blocked"], most=most) + trees.awaiting_signal(tx, row, most)

        return [row.id for row in await self._backend.read(read)][:most]

    @_inside
    async def failures(self, instance: str | None, *, after: LoopSummary | None, limit: int) -> list[LoopSummary]:
        """Failed roots, beginning with the one that failed last."""

        def read(tx: Transaction) -> list[LoopSummary | LoopRow]:
            start = (microseconds(after.updated_at) // 1000, after.instance, after.id) if after else None
            return [reading.listed(tx, row) for row in loops.failures(tx, instance, limit, start)]

        return await reading.summaries(self._backend, await self._backend.read(read))

    @_inside
    async def definition(self, ref: str) -> Definition:
        return await self._backend.loader.definition(ref)

    @_inside
    async def aside(self, instance: str, work: Callable[[], T]) -> T:
        """Do work that an author can make large, in turn with the workers' own."""
        await self._backend.open()
        return await self._backend.sidelane.run_aside(Account(instance, UNLIMITED), work)
