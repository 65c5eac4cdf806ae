"""The SQLite dialect: WAL mode and `synchronous=FULL`, safe for several processes on one machine."""

import asyncio
import os
import random
import re
import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, compress
from math import inf
from operator import itemgetter
from typing import TypeVar

from spectre.agent.interpreter import quick_switching
from spectre.agent.threads import Threads
from spectre.errors import Invalid, SpectreError, StoreUnavailable
from spectre.store.database import BATCH, Database, Row, Transaction, batch_columns
from spectre.store.sqlite_connection import Connection
from spectre.store.turns import Gates, whose_turn
from spectre.values.portable import MIB

T = TypeVar("T")
OLDEST_VERSION = (3, 35)
"""The first with RETURNING."""
_LOCK_WAIT_SECONDS = 30
_QUICK_COMMIT_SECONDS = 0.01
_QUICK_COMMIT_BYTES = MIB
_TRIES_ON_THE_LOOP, _TRY_SECONDS = 5, 0.001
"""Another process seldom holds the file for longer. Beside a busy event loop, a thread runs a batch very slowly."""
_KEPT_LOG_BYTES = 4 * MIB
_KEYS = "RETURNING instance, id"
_RETURNING_KEYS = (_KEYS, "RETURNING loops.instance, loops.id")
_COLUMN = re.compile(r"batch\.(\w+)")
_POSTGRES_ONLY = re.compile(r'FOR (UPDATE|SHARE)( OF \w+)?( SKIP LOCKED)?|COLLATE "C"')


@lru_cache(maxsize=512)
def _translate(query: str) -> str:
    return (
        _POSTGRES_ONLY.sub("", query)
        .replace("spectre.spectre_", "spectre_")
        .replace("spectre.", "spectre_")
        .replace("BYTEA", "BLOB")
    )


@lru_cache(maxsize=64)
def _row_by_row(*queries: str) -> list[tuple[str, Callable[[Row], Row]]]:
    """Each batch query as a statement for one row, which costs nothing in process, and how to pick its parameters."""
    match = BATCH.search(queries[0])
    assert match is not None
    names = [name for name, _ in batch_columns(match)]
    statements: list[tuple[str, Callable[[Row], Row]]] = []
    for query in queries:
        query = re.sub(r"RETURNING .*", lambda clause: clause[0].replace("loops.", ""), BATCH.sub("", query))
        query = query.removesuffix(_KEYS)
        positions = [names.index(name) for name in _COLUMN.findall(query)]
        statements.append((_translate(_COLUMN.sub("?", query)), itemgetter(*positions)))
    return statements


class _NeedsThread(Exception):
    """A transaction on the event loop was about to write more than a quick commit can."""


class _Transaction(Transaction):
    def __init__(self, database: Database, connection: sqlite3.Connection, most_bytes: float = inf) -> None:
        super().__init__(database)
        self._connection, self._bytes_left = connection, most_bytes

    def _count_bytes(self, rows: Sequence[Row]) -> None:
        self._bytes_left -= sum(map(len, filter(bytes.__instancecheck__, chain.from_iterable(rows))))
        if self._bytes_left < 0:
            raise _NeedsThread

    def rows(self, query: str, *parameters: object) -> list[Row]:
        self._count_bytes([parameters])
        return self._connection.execute(_translate(query), parameters).fetchall()

    def batch(self, query: str, rows: Sequence[Row], then: Sequence[str] = ()) -> list[Row]:
        if not rows:
            return []
        self._count_bytes(rows)
        (first, pick), *others = _row_by_row(query, *then)
        execute = self._connection.cursor().execute
        if query.endswith(_RETURNING_KEYS):  # counting the changed rows is several times as quick as returning them
            answers = [[row[:2]] if execute(first, pick(row)).rowcount else [] for row in rows]
        else:
            answers = [execute(first, pick(row)).fetchall() for row in rows]
        for statement, pick in others:
            self._connection.executemany(statement, map(pick, compress(rows, answers)))
        return [found for answer in answers for found in answer]

    def has_schema(self) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = 'spectre_format'"))

    def lock_schema(self) -> None:
        """A write already has the file to itself."""

    def announce(self) -> None:
        """Other processes poll."""


@dataclass
class _Lane:
    """A connection, and the queue for it."""

    connection: Connection
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    hosts_turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """The host's transactions queue here first, so at most one of them is ever ahead of a worker's."""
    instances_turns: Gates = field(default_factory=lambda: Gates(1))
    """Each Instance has at most one transaction in that queue."""

    async def acquire(self, urgent: bool) -> None:
        if not urgent:
            async with self.instances_turns.of(whose_turn.get()):
                await self.hosts_turn.acquire()
        try:
            await self.turn.acquire()
        except BaseException:
            if not urgent:
                self.hosts_turn.release()
            raise

    def release(self, urgent: bool) -> None:
        self.turn.release()
        if not urgent:
            self.hosts_turn.release()


class SQLite(Database):
    poll_ms = 100

    def __init__(self, path: str, place: str | None = None) -> None:
        super().__init__()
        self._path, self.place = path, place or repr(path)
        self._lanes: list[_Lane] = []
        self._threads = Threads("spectre-store")
        self._commit_seconds = 0.0

    def time(self) -> int:
        return time.time_ns() // 1_000_000

    async def open(self) -> None:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            needed = ".".join(map(str, OLDEST_VERSION))
            message = f"Spectre needs SQLite {needed} or later, and this Python has {sqlite3.sqlite_version}"
            raise Invalid(f"{message}; use a newer build of Python, or PostgreSQL", code="unsupported_store")
        if self._path != ":memory:":
            self._path = os.path.abspath(self._path)  # a connection may be opened again after a change of folder
        try:
            self._writer = await self._open_lane()
            self._reader = await self._open_lane()
            self._long_reader = await self._open_lane()
            self._urgent_long_reader = await self._open_lane()
        except BaseException:
            await self.close()
            raise

    async def _open_lane(self) -> _Lane:
        if self._path != ":memory:" or not self._lanes:  # a database in memory has only one connection
            connection = Connection(self._connect, on_file=self._path != ":memory:")
            self._lanes.append(_Lane(connection))
            await self._threads.run(self._patiently, connection.open)
        return self._lanes[-1]

    async def close(self) -> None:
        for lane in reversed(self._lanes):
            async with lane.hosts_turn, lane.turn:
                lane.connection.close()
        self._threads.close()

    async def listen(self, wake: Callable[[], None]) -> None:
        """There are no announcements."""

    async def run(
        self, work: Callable[[Transaction], T], *, write: bool, long: bool = False, urgent: bool = False
    ) -> T:
        if write:
            lane = self._writer
        elif long:
            lane = self._urgent_long_reader if urgent else self._long_reader
        else:
            lane = self._reader
        await lane.acquire(urgent)
        handed_over = False
        try:
            # A trip to a thread costs more than a quick commit, so only waits, large writes and slow disks take one.
            is_quick = not long and (not write or self._commit_seconds < _QUICK_COMMIT_SECONDS)
            for _ in range(_TRIES_ON_THE_LOOP if is_quick else 0):
                try:
                    return self._transact(lane.connection, work, write, _QUICK_COMMIT_BYTES)
                except _NeedsThread:
                    break
                except sqlite3.Error as error:
                    if not _is_busy(error):
                        raise self._explain(error) from None
                await asyncio.sleep(_TRY_SECONDS)
            ending = self._threads.attempt(self._patiently, lambda: self._transact(lane.connection, work, write))
            ending.add_done_callback(lambda _: lane.release(urgent))  # not before, even if the caller is cancelled
            handed_over = True
            with quick_switching:
                return Threads.result(await asyncio.shield(ending))  # type: ignore[no-any-return]
        finally:
            if not handed_over:
                lane.release(urgent)

    def _connect(self) -> sqlite3.Connection:
        if not (self.may_create or os.path.exists(self._path)):
            raise self.absent()
        connection = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            if not (self.may_create or _Transaction(self, connection).has_schema()):
                raise self.absent()  # here, since WAL mode would stay with another program's file
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA wal_autocheckpoint = 500")  # a sync is quicker once the log has stopped growing
            connection.execute(f"PRAGMA journal_size_limit = {_KEPT_LOG_BYTES}")
            connection.execute("PRAGMA fullfsync = ON")  # macOS only: without it, fsync stops at the drive's cache
        except BaseException:
            connection.close()
            raise
        return connection

    def _transact(
        self, shared: Connection, work: Callable[[Transaction], T], write: bool, most_bytes: float = inf
    ) -> T:
        with shared as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                result = work(_Transaction(self, connection, most_bytes))
                began = time.perf_counter()
                connection.execute("COMMIT")
            except BaseException:
                connection.rollback()
                raise
        if write:
            self._commit_seconds += (time.perf_counter() - began - self._commit_seconds) / 8
        return result

    def _patiently(self, action: Callable[[], T]) -> T:
        """SQLite's own wait backs off so far that a busy neighbour can keep the lock; short, even tries are fairer."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                return action()
            except sqlite3.Error as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise self._explain(error) from None
            time.sleep(random.uniform(0.0002, 0.003))

    def _explain(self, error: sqlite3.Error) -> SpectreError:
        place = f"the store {self.place}"
        match _code(error):
            case sqlite3.SQLITE_NOTADB:
                return Invalid(f"{place} is not a database; name another file", code="not_a_store")
            case sqlite3.SQLITE_CANTOPEN:
                cause = "it is a folder" if os.path.isdir(self._path) else "its folder must exist and be writable"
                return Invalid(f"cannot open {place}: {cause}", code="not_a_store")
            case sqlite3.SQLITE_FULL:
                return StoreUnavailable(f"the disk that holds {place} is full; free some space", code="store_full")
            case sqlite3.SQLITE_IOERR:
                return StoreUnavailable(f"cannot write {place} ({error}); is its disk full?", code="store_failed")
            case sqlite3.SQLITE_BUSY:
                return StoreUnavailable(f"{place} has been locked by another process for {_LOCK_WAIT_SECONDS} s")
            case _:
                return StoreUnavailable(f"cannot use {place}: {error}", code="store_failed")


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_busy(error: sqlite3.Error) -> bool:
    return _code(error) == sqlite3.SQLITE_BUSY
