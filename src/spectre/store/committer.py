"""Commits that concurrent loops share. Each still has its own answer, and fails alone."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

from spectre.errors import Denied
from spectre.generations.instances import InstanceRecord
from spectre.store import commits, leases
from spectre.store.database import Database, Transaction, is_outage
from spectre.store.records import Commit, Key, LoopRow

_WORTH_A_ROUND_TRIP = 24
_INSTANCES_REMEMBERED = 1_000
_Queued: TypeAlias = tuple[Commit, asyncio.Future[Any]]


class _Written(NamedTuple):
    started: Sequence[LoopRow | Denied]
    accepted: set[Key]
    at: int


class Committer:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._queue: list[_Queued] = []
        self._flusher: asyncio.Task[None] | None = None
        self._many_rows = asyncio.Lock()
        self._seen: dict[str, InstanceRecord] = {}

    async def drain(self) -> None:
        if self._flusher:
            await asyncio.wait([self._flusher])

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
            return await self.database.run(lambda tx: leases.renew(tx, held, lease_ms), write=True, urgent=True)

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
            self._seen = {}  # a start in doubt may have been made, so its next try must look
            for entry in queued:
                if len(queued) > 1 and not is_outage(error):
                    await self._share([entry])  # so that one bad write fails alone
                elif not entry[1].done():
                    entry[1].set_exception(error)
        else:
            for (_, future), answer in zip(queued, answers, strict=True):
                if not future.done():
                    future.set_result(answer)

    async def _write(self, shared: list[Commit]) -> list[object]:
        starts = [each for each in shared if not each.before.revision]
        steps = [each for each in shared if each.before.revision]
        async with self._many_rows:
            if any(each.has_follow_up for each in shared) or not (written := await self._in_one_trip(starts, steps)):
                written = await self.database.run(partial(self._under_locks, starts, steps), write=True, urgent=True)
        started, accepted, at = iter(written.started), written.accepted, written.at
        return [
            (at if each.before.key in accepted else None) if each.before.revision else next(started) for each in shared
        ]

    async def _in_one_trip(self, starts: list[Commit], steps: list[Commit]) -> _Written | None:
        if (presumed := commits.presumed(starts, self._seen)) is None:
            return None
        (insertion, rows), now = presumed, self.database.now()
        answers = await self.database.write_batches(insertion + commits.fenced(steps, now))
        accepted = {key for keys in answers[len(insertion) :] for key in keys}
        if starts and len(answers[0]) < len(starts):  # an id was taken or an Instance changed; those made are found
            again = await self.database.run(partial(self._under_locks, starts, []), write=True, urgent=True)
            return _Written(again.started, accepted, now)
        return _Written(rows, accepted, now)

    def _under_locks(self, starts: list[Commit], steps: list[Commit], tx: Transaction) -> _Written:
        if len(self._seen) > _INSTANCES_REMEMBERED:
            self._seen = {}
        return _Written(commits.start(tx, starts, self._seen), commits.commit(tx, steps), tx.now)
