"""Running the engine over a stored journal: in the side lane, with no transaction open, and a page at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import dropwhile, takewhile
from typing import Self, TypeVar

from msgspec.structs import replace

from spectre.engine.events import ENGINE, Event, Started
from spectre.engine.snapshots import from_snapshot
from spectre.engine.state import Loop
from spectre.engine.transitions import Transition, advance, begin, newer_engine, walk
from spectre.errors import SpectreError
from spectre.runtime.backend import Backend
from spectre.skills.definitions import Definition
from spectre.store import journals, loops
from spectre.store.damage import corrupt
from spectre.store.records import Key, LoopRow, decode_events
from spectre.values.meter import pace
from spectre.values.portable import MIB
from spectre.views.timelines import Passage, Position
from spectre.worker.sidelane import UNLIMITED, Account, wait_for

T = TypeVar("T")
_DECODE_BYTE, _EVENT = 20, 20_000  # units of work
_PASSAGES_BYTES = 16 * MIB


class Journal:
    """A loop's journal up to the revision of its `row`. Its last entries may have been read already, as `tail`."""

    def __init__(self, backend: Backend, row: LoopRow, definition: Definition, tail: Sequence[bytes] = ()) -> None:
        self._backend, self.row, self.definition = backend, row, definition
        self._tail, self._before_tail = list(tail), row.revision - len(tail)
        self.program = definition.skills[row.skill_id].programs[row.work]

    @property
    def end(self) -> Position:
        return Position(self.row.revision + 1, 0)

    @classmethod
    async def of(cls, backend: Backend, loop: LoopRow | Key, tail: Sequence[bytes] = ()) -> Self:
        row = loop if isinstance(loop, LoopRow) else await backend.read(partial(loops.row_of, key=loop))
        if row.engine > ENGINE:
            raise newer_engine(row.engine)
        return cls(backend, row, await backend.loader.definition_of(row), tail)

    async def through(self, work: Callable[[Iterator[Event]], T], after: int = 0, until: int | None = None) -> T:
        """Give `work` the events between two revisions. It may be begun twice."""
        until = self.row.revision if until is None else until
        first_page = await self._page(after, until)
        return await self._run(lambda: work(self._events(first_page, after, until)))

    async def last(self, most: int, told: Callable[[Loop, Event, Loop], Iterator[T]], until: int) -> list[T]:
        """The last so many things that are `told` of the transitions up to a revision.

        It goes back from one snapshot to the one before, so its cost follows what is asked for.
        """
        found: deque[T] = deque()
        while until and len(found) < most:
            after, loop = await self._state_before(until)
            stretch = await self.through(partial(self._last_of, loop, most - len(found), told), after, until)
            found.extendleft(reversed(stretch))
            until = after
        return list(found)

    async def state_at(self, revision: int) -> Loop | None:
        after, loop = await self._state_before(revision + 1)
        states = await self.through(partial(self._last_of, loop, 1, lambda *change: iter(change[2:])), after, revision)
        return states[0] if states else loop

    async def next_page(
        self, loop: Loop | None, after: int, told: Callable[[Loop, Event, Loop], Iterator[T]]
    ) -> tuple[Loop | None, list[list[T]]]:
        """From the state at a revision: that after some more, and what is `told` of each of them."""
        page = await self._page(after, self.row.revision)

        def work() -> tuple[Loop | None, list[list[T]]]:
            state, found = loop, list[list[T]]()
            for body in page:
                found.append([])
                for before, event, later in self._transitions(state, self._events([body], 0, 1)):
                    found[-1] += told(before, event, state := later)
            return state, found

        return await self._run(work)

    def _last_of(
        self, loop: Loop | None, most: int, told: Callable[[Loop, Event, Loop], Iterator[T]], events: Iterator[Event]
    ) -> deque[T]:
        return deque((each for transition in self._transitions(loop, events) for each in told(*transition)), most)

    def _transitions(self, loop: Loop | None, events: Iterator[Event]) -> Iterator[Transition]:
        return self._onward(loop, events) if loop else walk(self.program, events)

    def _onward(self, loop: Loop, events: Iterator[Event]) -> Iterator[Transition]:
        for event in events:
            before, loop = loop, advance(self.program, loop, event)
            yield before, event, loop

    async def passages_before(self, end: Position, most: int) -> list[Passage]:
        """The last so many transitions before a position. It stops early once it has read a lot."""
        found: deque[Passage] = deque()
        until, room = min(end.revision if end.number else end.revision - 1, self.row.revision), _PASSAGES_BYTES
        while until > 0 and len(found) < most and room > 0:
            after, loop = await self._state_before(until)

            def keep_last(passages: Iterator[tuple[Passage, int]]) -> deque[tuple[Passage, int]]:
                return deque(takewhile(lambda each: each[0].position < end, passages), most - len(found))

            stretch = await self._passages(keep_last, loop, after, until)
            found.extendleft(passage for passage, _ in reversed(stretch))
            until, room = after, room - sum(size for _, size in stretch)
        return list(found)

    async def passages_after(self, start: Position, most: int) -> list[Passage]:
        """The first so many transitions after a position."""

        def keep_first(passages: Iterator[tuple[Passage, int]]) -> list[Passage]:
            found, room = [], _PASSAGES_BYTES
            for passage, size in dropwhile(lambda each: each[0].position <= start, passages):
                found.append(passage)
                if (room := room - size) <= 0 or len(found) == most:
                    break
            return found

        after, loop = await self._state_before(min(start.revision, self.row.revision))
        return await self._passages(keep_first, loop, after, self.row.revision)

    async def _passages(
        self, work: Callable[[Iterator[tuple[Passage, int]]], T], known: Loop | None, after: int, until: int
    ) -> T:
        """Give `work` each transition with its share of its commit's bytes."""
        first_page = await self._page(after, until)

        def passages() -> Iterator[tuple[Passage, int]]:
            loop = known
            for revision, body in enumerate(self._bodies(first_page, after, until), after + 1):
                for number, event in enumerate(events := decode_events(body)):
                    pace(_EVENT)
                    if loop is None:
                        assert isinstance(event, Started)
                        before = loop = begin(self.program, event)
                    else:
                        before, loop = loop, advance(self.program, loop, event)
                    yield Passage(Position(revision, number), before, event, loop), len(body) // len(events)

        return await self._run(lambda: work(passages()))

    async def _state_before(self, revision: int) -> tuple[int, Loop | None]:
        """The nearest earlier state that is stored, with its revision; or 0, for the start."""
        while self._before_tail:
            look = partial(journals.snapshot_before, key=self.row.key, revision=revision)
            revision, snapshot = await self._backend.read(look)
            if not revision:
                break
            if loop := await self.through(partial(_restored, snapshot), 0, 1):
                return revision, loop
        return 0, None

    async def _page(self, after: int, until: int) -> list[bytes]:
        if self._tail and after >= self._before_tail:
            return self._tail[after - self._before_tail : until - self._before_tail]
        return await self._backend.read(lambda tx: journals.page(tx, self.row.key, after, until))

    def _events(self, page: list[bytes], after: int, until: int) -> Iterator[Event]:
        for body in self._bodies(page, after, until):
            for event in decode_events(body):
                pace(_EVENT)
                yield event

    def _bodies(self, page: list[bytes], after: int, until: int) -> Iterator[bytes]:
        while True:
            for body in page:
                pace(len(body) * _DECODE_BYTE)
                yield body
            after += len(page)
            if after >= until:
                return
            page = wait_for(partial(self._page, after, until))

    async def _run(self, work: Callable[[], T]) -> T:
        def guarded() -> T:
            try:
                return work()
            except (SpectreError, MemoryError):
                raise
            except Exception as error:  # the engine trusts its journal, so a damaged one can break it in any way
                raise corrupt("the journal of", self.row.id, error) from None

        return await self._backend.sidelane.run(Account(self.row.instance, UNLIMITED), guarded)


def _restored(snapshot: bytes, first_events: Iterator[Event]) -> Loop | None:
    started = next(first_events)
    assert isinstance(started, Started)
    pace(len(snapshot) * _DECODE_BYTE)
    loop = from_snapshot(snapshot)
    return replace(loop, input=started.input) if loop else None
