"""The store: transactions that outlast a short outage, and commits that concurrent loops share."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from spectre.errors import Denied, Invalid, StoreUnavailable, missing_extra
from spectre.store import commits, leases, schema
from spectre.store.database import Database, Transaction, is_outage
from spectre.store.records import Commit, Key, LoopRow
from spectre.store.sqlite import SQLite

T = TypeVar("T")
_PATIENCE_SECONDS = 10
_WRITES_KEPT_MS = 3_600_000
_WORTH_A_ROUND_TRIP = 24
_Queued = tuple[Commit, asyncio.Future[Any]]


def database_at(location: str | os.PathLike[str] | Database) -> Database:
    if isinstance(location, Database):
        return location
    if not isinstance(location, str | os.PathLike) or not (location := os.fspath(location)) or "\0" in location:
        raise Invalid("a store is a file's path, a postgresql:// URL or ':memory:'", code="not_a_store")
    if location.startswith(("postgresql://", "postgres://")):
        try:
            from spectre.store.postgres import PostgreSQL
        except ImportError:
            raise missing_extra("postgres") from None
        return PostgreSQL(location)
    if "://" in location:  # the rest may hold a password
        message = f"{location.partition('://')[0]!r} is no kind of store; give a file's path or a postgresql:// URL"
        raise Invalid(message, code="not_a_store")
    return SQLite(location)


async def patiently(action: Callable[[], Awaitable[T]]) -> T:
    """Try again through a short outage. The action must be safe to repeat."""
    clock, delay = asyncio.get_running_loop().time, 0.02
    deadline = clock() + _PATIENCE_SECONDS
    while True:
        try:
            return await action()
        except StoreUnavailable as error:
            if not is_outage(error) or clock() > deadline:
                raise
        await asyncio.sleep(delay)
        delay = min(delay * 2, 1)


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.now = database.now
        self._queue: list[_Queued] = []
        self._flusher: asyncio.Task[None] | None = None
        self._many_rows = asyncio.Lock()
        self._swept_at = 0

    async def open(self) -> None:
        await self.database.open()
        try:
            if not await self.read(schema.is_current):
                await patiently(lambda: self.database.run(schema.upgrade, write=True))
        except BaseException:
            await self.database.close()
            raise

    async def close(self) -> None:
        if self._flusher:
            await asyncio.wait([self._flusher])
        await self.database.close()

    async def read(self, work: Callable[[Transaction], T], *, long: bool = False) -> T:
        await asyncio.sleep(0)  # a quick transaction never yields, and a caller that polls must not starve the worker
        return await patiently(lambda: self.database.run(work, write=False, long=long))

    async def write(self, work: Callable[[Transaction], T], *, long: bool = False) -> T:
        """Make one of the host's writes exactly once: a token in its transaction shows whether it was committed."""
        await asyncio.sleep(0)
        token, results = (self.now(), secrets.token_hex(8)), []

        def once(tx: Transaction) -> T:
            if tx.rows("INSERT INTO spectre.writes VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING at", *token):
                results.append(work(tx))
                if tx.now > self._swept_at + _WRITES_KEPT_MS // 60:
                    self._swept_at = tx.now
                    tx.rows("DELETE FROM spectre.writes WHERE at < ?", tx.now - _WRITES_KEPT_MS)
            return results[-1]

        return await patiently(lambda: self.database.run(once, write=True, long=long))

    def start(self, first: Commit) -> "asyncio.Future[LoopRow | Denied]":
        """Commit a loop's first revision, and answer as `commits.start` does."""
        return self._enqueue(first)

    def commit(self, commit: Commit) -> "asyncio.Future[int | None]":
        """Answer with the time of the commit, or None if its epoch or revision was stale."""
        return self._enqueue(commit)

    async def commit_alone(self, commit: Commit) -> int | None:
        """The same, without the wait for other loops that might share it."""
        (at,) = await self._write([commit])
        return cast(int | None, at)

    async def renew(self, held: Sequence[LoopRow], lease_ms: int) -> dict[Key, int]:
        async with self._many_rows:  # beside a shared commit, which locks the same rows, it could deadlock
            return await self.database.run(lambda tx: leases.renew(tx, held, lease_ms), write=True)

    def _enqueue(self, commit: Commit) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._queue.append((commit, future))
        if self._flusher is None:
            self._flusher = asyncio.create_task(self._flush())
        return future

    async def _flush(self) -> None:
        try:
            queued: list[_Queued] = []
            while self._queue:
                # Of a crowd of loops, a server commits one half while this process runs the other.
                half = max((len(self._queue) + len(queued) + 1) // 2, _WORTH_A_ROUND_TRIP)
                size = half if self.database.is_remote else len(self._queue)
                queued, self._queue = self._queue[:size], self._queue[size:]
                await self._share(queued)
        finally:
            self._flusher = None

    async def _share(self, queued: list[_Queued]) -> None:
        try:
            answers = await self._write([commit for commit, _ in queued])
        except Exception as error:
            for entry in queued:
                if len(queued) > 1 and not is_outage(error):
                    await self._share([entry])  # so that one bad write fails alone
                elif not entry[1].done():
                    entry[1].set_exception(error)
        else:
            for (_, future), answer in zip(queued, answers, strict=True):
                if not future.done():
                    future.set_result(answer)

    async def _write(self, shared: list[Commit]) -> Sequence[object]:
        async with self._many_rows:
            if all(each.before.revision and not each.has_follow_up for each in shared):
                first, *others = commits.fenced(shared, now := self.now())
                if not others:
                    accepted = set(await self.database.write_batch(*first))
                    return [now if each.before.key in accepted else None for each in shared]
            return await self.database.run(partial(_write_all, shared=shared), write=True)


def _write_all(tx: Transaction, shared: list[Commit]) -> list[object]:
    starts = [each for each in shared if not each.before.revision]
    rows = iter(commits.start(tx, starts) if starts else ())
    accepted = commits.commit(tx, [each for each in shared if each.before.revision])
    return [
        next(rows) if not each.before.revision else tx.now if each.before.key in accepted else None for each in shared
    ]
