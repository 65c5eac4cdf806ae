"""Following the journals of a tree as they grow.

Each loop's entries come in order. A child's come after its parent's entry of its start, and before that of its end.
"""

import asyncio
from collections.abc import AsyncIterator, Container, Iterator
from contextlib import suppress
from functools import partial
from math import inf

from msgspec.structs import asdict

from spectre.engine.events import Event
from spectre.engine.state import FINISHED, Loop
from spectre.program.program import Program
from spectre.runtime.backend import Backend
from spectre.runtime.journals import Journal
from spectre.runtime.reading import check_timeout
from spectre.store.damage import CORRUPT, Corrupt
from spectre.store.records import Key
from spectre.values.portable import MIB
from spectre.views.cursors import Place, WatchedEntry, foreign_cursor, read_cursor, write_cursor
from spectre.views.history import HistoryEntry, detached, entries

_ROOM = 32 * MIB
"""For the states that a watcher keeps between looks. Others are loaded again when their loops move."""
_ENDS_OF_A_CHILD = ("child_completed", "child_failed", "child_stopped")


async def watch(backend: Backend, key: Key, after: str | None, timeout: float | None) -> AsyncIterator[WatchedEntry]:
    clock = asyncio.get_running_loop().time
    deadline = inf if timeout is None else clock() + check_timeout(timeout)
    top = _Reader(backend, key[1], key, Place() if after is None else read_cursor(key[1], after))
    moved: set[Key] | None = None
    while True:
        async for id, entry in top.catch_up(moved, _ROOM):
            yield WatchedEntry(**asdict(entry), loop=id, cursor=write_cursor(key[1], top.place))
            await asyncio.sleep(0)  # a long journal must not hold up the worker
        if top.has_ended or (seconds := deadline - clock()) <= 0:
            return
        moved = await backend.lookout.moved(dict(top.revisions()), None if seconds == inf else seconds)


def _own_entries(program: Program, before: Loop, event: Event, after: Loop) -> Iterator[HistoryEntry]:
    return map(detached, entries(program, before, event, after))


class _Reader:
    """Reads one loop's journal, and has a reader for each open child. Its `place` is always past what it has given."""

    def __init__(self, backend: Backend, watched: str, key: Key, place: Place) -> None:
        self._backend, self._watched, self._key, self.place = backend, watched, key, place
        self._children: dict[str, _Reader] = {}
        self._loop: Loop | None = None
        self._memory = 0
        self._has_begun = self.has_ended = False

    def revisions(self) -> Iterator[tuple[Key, int]]:
        if not self.has_ended:
            yield self._key, self.place.revision
        for child in self._children.values():
            yield from child.revisions()

    async def catch_up(self, moved: Container[Key] | None, room: int) -> AsyncIterator[tuple[str, HistoryEntry]]:
        """What is new in this subtree. Loops that are known not to have `moved` are not read."""
        if not self.has_ended and (moved is None or self._key in moved or not self._has_begun):
            async for found in self._read_on(room):
                yield found
        if self._memory > room:
            self._loop = None
        for child in self._children.values():
            async for found in child.catch_up(moved, max(room - self._memory, room // 2) // len(self._children)):
                yield found

    async def _read_on(self, room: int) -> AsyncIterator[tuple[str, HistoryEntry]]:
        journal, place = await Journal.of(self._backend, self._key), self.place
        if place.revision + bool(place.told) > journal.row.revision:
            raise foreign_cursor(self._watched)
        if self._loop is None and place.revision:
            self._loop = await journal.state_at(place.revision)
        told = partial(_own_entries, journal.program)
        if not self._has_begun:
            self._reopen((await journal.next_page(self._loop, place.revision, told))[1][0] if place.told else [])
        while place.revision < journal.row.revision:
            self._loop, commits = await journal.next_page(self._loop, place.revision, told)
            for commit in commits:
                for entry in commit[place.told :]:
                    if entry.child and entry.kind in _ENDS_OF_A_CHILD:
                        with suppress(*[Corrupt] if entry.code == CORRUPT else []):  # then this entry tells of the gap
                            async for found in self._children[entry.child].catch_up(None, room):
                                yield found
                    self._pass(entry)
                    place.told += 1
                    yield self._key[1], entry
                place.revision, place.told = place.revision + 1, 0
        self._memory, self.has_ended = journal.row.memory, journal.row.status in FINISHED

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
        elif entry.child and entry.kind in _ENDS_OF_A_CHILD:
            del self.place.children[list(self._children).index(entry.child)], self._children[entry.child]

    def _open(self, id: str) -> None:
        self._children[id] = reader = _Reader(self._backend, self._watched, (self._key[0], id), Place())
        self.place.children.append(reader.place)
