"""Following the journals of a tree as they grow.

Each loop's entries come in order. A child's come after its parent's entry of its start, and before that of its end.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Collection, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from math import inf
from typing import TypeAlias

from msgspec.structs import asdict

from spectre.engine.events import Event
from spectre.engine.state import FINISHED, Loop
from spectre.program.program import Program
from spectre.runtime.backend import Backend
from spectre.runtime.journals import Journal
from spectre.runtime.reading import check_timeout
from spectre.store import journals, loops
from spectre.store.damage import CORRUPT, Corrupt
from spectre.store.journals import Glimpse
from spectre.store.records import Key
from spectre.store.turns import in_turn_of
from spectre.values.portable import MIB
from spectre.views.cursors import Place, WatchedEntry, foreign_cursor, read_cursor, write_cursor
from spectre.views.history import HistoryEntry, detached, entries, late_entries

_ROOM = 32 * MIB
"""For the states that a watcher keeps between looks. Others are loaded again when their loops move."""
_LOOPS_AT_A_TIME = 100
_News: TypeAlias = AsyncIterator[tuple[str, HistoryEntry]]
"""Entries, each with the id of its loop."""


async def watch(backend: Backend, key: Key, after: str | None, timeout: float | None) -> AsyncIterator[WatchedEntry]:
    clock = asyncio.get_running_loop().time
    deadline = inf if timeout is None else clock() + check_timeout(timeout)
    top = _Reader(backend, key[1], key, Place() if after is None else read_cursor(key[1], after))
    moved: set[Key] | None = None
    while True:
        news = _catch_up(backend, [top], moved, _ROOM)
        while found := await in_turn_of(key[0], anext(news, None)):
            id, entry = found
            yield WatchedEntry(**asdict(entry), loop=id, cursor=write_cursor(key[1], top.place))
            await asyncio.sleep(0)  # a long journal must not hold up the worker
        if top.has_ended or (seconds := deadline - clock()) <= 0:
            return
        moved = await backend.lookout.moved(dict(top.lengths()), None if seconds == inf else seconds)


async def _catch_up(backend: Backend, readers: Collection["_Reader"], moved: Container[Key] | None, room: int) -> _News:
    """What is new in these subtrees. Loops that are known not to have `moved` are not read."""
    wanted = {each.key: each.needs_after for each in readers if each.may_have_news(moved)}
    glimpses = _glimpses(backend, wanted)
    for reader in readers:
        glimpse = await anext(glimpses) if reader.key in wanted else None
        async for found in reader.catch_up(glimpse, moved, room // len(readers)):
            yield found


async def _glimpses(backend: Backend, after: Mapping[Key, int]) -> AsyncIterator[Glimpse]:
    """In the order given. They are fetched many at a time, since most children's journals are short."""
    pending = iter(after.items())
    while some := dict(islice(pending, _LOOPS_AT_A_TIME)):
        found = await backend.read(partial(journals.glimpses, after=some), long=len(some) > 1)
        for key in some:
            yield found.pop(key)


def _own_entries(program: Program, before: Loop, event: Event, after: Loop) -> Iterator[HistoryEntry]:
    return map(detached, entries(program, before, event, after))


def _ended_child(entry: HistoryEntry) -> str | None:
    return entry.child if entry.kind in ("child_completed", "child_failed", "child_stopped") else None


class _Reader:
    """Reads one loop's journal, and has a reader for each open child. Its `place` is always past what it has given."""

    def __init__(self, backend: Backend, watched: str, key: Key, place: Place) -> None:
        self._backend, self._watched, self.key, self.place = backend, watched, key, place
        self._children: dict[str, _Reader] = {}
        self._loop: Loop | None = None
        self._memory = 0
        self._has_begun = self.has_ended = False

    @property
    def needs_after(self) -> int:
        """The revision of the state that it has."""
        return self.place.revision if self._loop else 0

    def may_have_news(self, moved: Container[Key] | None) -> bool:
        return not self.has_ended and (moved is None or self.key in moved or not self._has_begun)

    def lengths(self) -> Iterator[tuple[Key, int]]:
        if not self.has_ended:
            yield self.key, self.place.revision + self.place.late
        for child in self._children.values():
            yield from child.lengths()

    async def catch_up(self, glimpse: Glimpse | None, moved: Container[Key] | None, room: int) -> _News:
        if glimpse:
            async for found in self._read_on(glimpse, room):
                yield found
        if self._memory > room:
            self._loop = None
        if children := self._children.values():
            async for found in _catch_up(self._backend, children, moved, max(room - self._memory, room // 2)):
                yield found

    async def _read_on(self, glimpse: Glimpse, room: int) -> _News:
        journal, place = await Journal.of(self._backend, glimpse.row, glimpse.tail), self.place
        if place.revision + bool(place.told) > journal.row.revision or place.late > glimpse.late_count:
            raise foreign_cursor(self._watched)
        if self._loop is None and place.revision:
            self._loop = await journal.state_at(place.revision)
        told, late = partial(_own_entries, journal.program), await self._late_outcomes(journal, glimpse.late_count)
        if not self._has_begun:
            self._reopen((await journal.next_page(self._loop, place.revision, told))[1][0] if place.told else [])
        while place.revision < journal.row.revision:
            self._loop, commits = await journal.next_page(self._loop, place.revision, told)
            ended = self._glimpses_of_ended(islice(chain.from_iterable(commits), place.told, None))
            for commit in commits:
                for entry in commit[place.told :]:
                    while late and (late[0].at < entry.at or entry.kind in FINISHED):
                        place.late += 1
                        yield self.key[1], late.popleft()
                    if child := _ended_child(entry):
                        with suppress(*[Corrupt] if entry.code == CORRUPT else []):  # then this entry tells of the gap
                            async for found in self._children[child].catch_up(await anext(ended), None, room):
                                yield found
                    self._pass(entry)
                    place.told += 1
                    yield self.key[1], entry
                place.revision, place.told = place.revision + 1, 0
        for entry in late:
            place.late += 1
            yield self.key[1], entry
        self._memory, self.has_ended = journal.row.memory, journal.row.status in FINISHED

    async def _late_outcomes(self, journal: Journal, count: int) -> deque[HistoryEntry]:
        """Those that came after the glimpse are left for later, since their intents may have too."""
        if not (unseen := count - self.place.late):
            return deque()
        found = await self._backend.read(partial(loops.evidence, row=journal.row, first=self.place.late + 1), long=True)
        return deque(late_entries(journal.program, found[:unseen]))

    def _glimpses_of_ended(self, coming: Iterable[HistoryEntry]) -> AsyncIterator[Glimpse]:
        ids, known = filter(None, map(_ended_child, coming)), self._children
        return _glimpses(self._backend, {(self.key[0], id): known[id].needs_after if id in known else 0 for id in ids})

    def _reopen(self, commit: list[HistoryEntry]) -> None:
        """Give the places that came with a cursor to their children. `commit` is the one that it stopped in."""
        places, self.place.children = self.place.children, []
        for _, child in sorted(self._loop.children.items()) if self._loop else ():
            self._open(child.id)
        for entry in commit[: self.place.told]:
            self._pass(entry)
        if len(places) != len(self._children) or self.place.told > len(commit):
            raise foreign_cursor(self._watched)
        for reader, place in zip(self._children.values(), places, strict=True):
            reader.place = place
        self.place.children, self._has_begun = places, True

    def _pass(self, entry: HistoryEntry) -> None:
        if entry.child and entry.kind == "child_started":
            self._open(entry.child)
        elif child := _ended_child(entry):
            del self.place.children[list(self._children).index(child)], self._children[child]

    def _open(self, id: str) -> None:
        self._children[id] = reader = _Reader(self._backend, self._watched, (self.key[0], id), Place())
        self.place.children.append(reader.place)
