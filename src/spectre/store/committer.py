"""Commits that concurrent loops share. Each still has its own answer, and fails alone."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias, cast
from weakref import WeakValueDictionary

from spectre.errors import Denied
from spectre.generations.instances import InstanceRecord
from spectre.store import commits
from spectre.store.commits import Answer
from spectre.store.database import Database, Transaction, is_outage
from spectre.store.records import Commit, LoopRow

_WORTH_A_ROUND_TRIP = 24
_INSTANCES_REMEMBERED = 1_000
_LONGEST_REST_SECONDS = 0.5
_SMALL_BYTES, _MOST_SHARED_BYTES = 32 * 1024, 4 * 1024 * 1024
"""Commits that are not small share a batch only up to this much, since the small ones wait for all of it."""
_Queued: TypeAlias = tuple[Commit, asyncio.Future[Any]]
_Answers: TypeAlias = Sequence[Answer | LoopRow | Denied]


class Committer:
    """On a server, most commits share one statement, which never waits for an Instance's lock.

    Those that need a transaction go beside them, not among them.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._shared = _Queue(self._write_shared, database.is_remote)
        self._locked_starts = _Queue(self._write_locked, database.is_remote)
        self._locked_steps = _Queue(self._write_locked, database.is_remote)
        self._one_trip = asyncio.Lock()
        self._apart: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._large_turn, self._large_due_at = asyncio.Lock(), 0.0
        self._seen: dict[str, InstanceRecord] = {}

    async def drain(self) -> None:
        await self._shared.drain()
        await self._locked_starts.drain()
        await self._locked_steps.drain()

    async def start(self, first: Commit) -> LoopRow | Denied:
        """Commit a loop's first revision, and answer as `commits.start` does."""
        if first.is_large:
            return cast(LoopRow | Denied, await self.commit_apart(first))
        is_apart = self.database.is_remote and (first.needs_transaction or commits.is_counted(first, self._seen))
        answer: LoopRow | Denied | None = None if is_apart else await self._shared.add(first)
        if answer is None:
            return cast(LoopRow | Denied, await self._locked_starts.add(first))
        return answer

    def commit(self, commit: Commit, *, alone: bool = False) -> Awaitable[Answer]:
        """With `alone`, it does not wait for other loops that might share it."""
        if commit.size > _SMALL_BYTES and (commit.is_large or self._shared.waiting_bytes > _MOST_SHARED_BYTES):
            return self.commit_apart(commit)
        if self.database.is_remote:
            if commit.goes_alone:
                return self.commit_apart(commit)
            if commit.side_writes:
                return self._locked_steps.add(commit)
            if commit.has_follow_up:
                return _only(self._write_locked([commit]))
        return _only(self._write_shared([commit])) if alone else self._shared.add(commit)

    async def commit_apart(self, commit: Commit) -> Answer:
        """For a commit that is large, or may wait or fail. An Instance's go one at a time, on one connection."""
        async with self._apart.setdefault(commit.before.instance, asyncio.Lock()):
            if self.database.is_remote or commit.size <= _SMALL_BYTES:
                return await _only(self._write_locked([commit]))
            return await self._write_in_turn(commit)

    async def _write_in_turn(self, large: Commit) -> Answer:
        """A file has one writer at a time, so large commits leave it free for as long as they have held it."""
        async with self._large_turn:
            clock = asyncio.get_running_loop().time
            await asyncio.sleep(self._large_due_at - clock())
            began = clock()
            answer = await _only(self._write_locked([large]))
            self._large_due_at = clock() + min(clock() - began, _LONGEST_REST_SECONDS)
            return answer

    async def _write_shared(self, shared: list[Commit]) -> _Answers:
        async with self._one_trip:
            if any(map(attrgetter("needs_transaction"), shared)):
                return await self._write_locked(shared)
            try:
                return await self._write_in_one_trip(shared)
            except Exception:
                self._seen = {}  # a start in doubt may have been made, so its next try must look for it
                raise

    async def _write_in_one_trip(self, shared: list[Commit]) -> _Answers:
        """A start's answer is None if it must be made under locks: its id was taken, or its Instance is in use."""
        starts, steps = _split(shared)
        unlocked = commits.start_without_locks(starts, self._seen)
        if unlocked is None and not self.database.is_remote:
            return await self._write_locked(shared)
        (insertion, rows), now = unlocked or ([], []), self.database.now()
        batches = insertion + commits.fenced(steps, now)
        answers = await self.database.write_batches(batches) if batches else []
        made = set(answers[0]) if insertion else set()
        accepted = {key for keys in answers[len(insertion) :] for key in keys}
        started = [row if row.key in made else None for row in rows] or [None] * len(starts)
        return _merged(shared, started, [now if each.before.key in accepted else None for each in steps])

    async def _write_locked(self, shared: list[Commit]) -> _Answers:
        try:
            return await self.database.run(partial(self._transact, shared), write=True, urgent=True)
        except Exception:
            self._seen = {}
            raise

    def _transact(self, shared: list[Commit], tx: Transaction) -> _Answers:
        if len(self._seen) > _INSTANCES_REMEMBERED:
            self._seen = {}
        starts, steps = _split(shared)
        return _merged(shared, commits.start(tx, starts, self._seen), commits.commit(tx, steps))


class _Queue:
    """Gathers the commits that arrive while earlier ones are being written."""

    def __init__(self, write: Callable[[list[Commit]], Awaitable[_Answers]], is_remote: bool) -> None:
        self._write, self._is_remote = write, is_remote
        self._waiting: list[_Queued] = []
        self.waiting_bytes = 0
        """Of the commits that have come since the last batch was sent."""
        self._flusher: asyncio.Task[None] | None = None

    def add(self, commit: Commit) -> asyncio.Future[Any]:
        future: asyncio.Future[Any] = asyncio.Future()
        self._waiting.append((commit, future))
        self.waiting_bytes += commit.size
        if self._flusher is None:
            self._flusher = asyncio.create_task(self._flush())
        return future

    async def drain(self) -> None:
        if self._flusher:
            await asyncio.wait([self._flusher])

    async def _flush(self) -> None:
        try:
            sent: list[_Queued] = []
            while self._waiting:
                # Send half the queue, so Python runs while PostgreSQL commits.
                half = max((len(self._waiting) + len(sent) + 1) // 2, _WORTH_A_ROUND_TRIP)
                size = half if self._is_remote else len(self._waiting)
                sent, self._waiting = self._waiting[:size], self._waiting[size:]
                self.waiting_bytes = 0
                await self._send(sent)
        finally:
            self._flusher = None

    async def _send(self, queued: list[_Queued]) -> None:
        try:
            answers = await self._write([commit for commit, _ in queued])
        except Exception as error:
            for entry in queued:
                if len(queued) > 1 and not is_outage(error):
                    await self._send([entry])  # so that one bad write fails alone
                elif not entry[1].done():
                    entry[1].set_exception(error)
        else:
            for (_, future), answer in zip(queued, answers, strict=True):
                if not future.done():
                    future.set_result(answer)


async def _only(answers: Awaitable[_Answers]) -> Answer:
    return cast(Answer, (await answers)[0])


def _split(shared: list[Commit]) -> tuple[list[Commit], list[Commit]]:
    """The starts, and the commits of loops that exist."""
    return [each for each in shared if not each.before.revision], [each for each in shared if each.before.revision]


def _merged(shared: list[Commit], started: _Answers, committed: _Answers) -> _Answers:
    starts, steps = iter(started), iter(committed)
    return [next(steps if each.before.revision else starts) for each in shared]
