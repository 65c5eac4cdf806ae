"""The worker: it claims loops, gives each a driver, and keeps their leases."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from spectre.agent.agent import Agent
from spectre.agent.threads import Threads
from spectre.errors import Denied, SpectreError, StoreUnavailable
from spectre.program.program import Program
from spectre.runtime.attempts import Attempt, Ending
from spectre.runtime.claims import Claims, OwnClaims
from spectre.runtime.driver import Driver
from spectre.runtime.observers import Observer, log, logger
from spectre.runtime.waiters import Waiters
from spectre.store import commits, loops
from spectre.store.database import Transaction
from spectre.store.records import Commit, Key, LoopRow, StoredLoop
from spectre.store.store import Store, patiently

T = TypeVar("T")
MAX_ATTEMPTS_IN_FLIGHT = 1_000
"""Past this, an `each` gets one attempt at a time."""
_LAST_COMMIT_SECONDS = 5


class Worker:
    def __init__(
        self,
        agent: Agent,
        store: Store,
        waiters: Waiters,
        *,
        own_only: bool,
        lease_ms: int,
        concurrency: int,
        deps: Any,
        observers: Sequence[Observer],
    ) -> None:
        self.id = secrets.token_hex(8)
        self.agent, self.store, self.waiters, self.deps, self.observers = agent, store, waiters, deps, observers
        self.lease_ms, self.concurrency = lease_ms, concurrency
        self.threads = Threads("spectre-operation")
        self.drivers: dict[Key, Driver] = {}
        self.starting: Counter[Key] = Counter()
        self.attempts = self.outages = 0
        self.closing = False
        self.claims = (OwnClaims if own_only else Claims)(self)
        self._reserved = 0
        self._backlog = False
        self._alone: Driver | None = None
        self._woken = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawn(self._claim_until_closed())
        self._services = [
            asyncio.create_task(each) for each in (self._renew_forever(), store.database.listen(self.wake))
        ]

    async def close(self, grace_ms: int) -> None:
        """Let operations in flight finish, for a while, and give every lease back."""
        self.closing = True
        self.wake()
        for driver in self.drivers.values():
            driver.wake()
        try:
            await self._finish(grace_ms / 1000)
            for driver in self.drivers.values():
                driver.give_up()
            await self._finish(_LAST_COMMIT_SECONDS)
        finally:
            for task in (left := [*self._tasks, *self._services]):
                task.cancel()
            await asyncio.wait(left)
            self.threads.close()

    def wake(self) -> None:
        self._woken.set()

    def lacking(self, program: Program) -> list[str]:
        return sorted(program.operations.difference(self.agent.contracts))

    def notice(self, row: LoopRow) -> None:
        """This Runtime started or controlled a loop that it may not be driving."""
        self.claims.adopt(row.key)
        if driver := self.drivers.get(row.key):
            driver.refresh()
        elif row.due_at is not None:
            self.wake()

    def has_room_for(self, stored: StoredLoop) -> bool:
        """Whether to lease a new loop in its first commit. It does not pass loops that are already queued."""
        fit = stored.row.agent == self.agent.name and not self.lacking(stored.program)
        return fit and self._room() > 0 and not (self._backlog or self.closing)

    def start(self, first: Commit) -> "asyncio.Future[LoopRow | Denied]":
        """Commit a new loop under this worker's lease and drive it, even if the caller stops waiting."""
        row = replace(first.after.row, owner=self.id, epoch=1, due_at=self.store.now() + self.lease_ms)
        answer: asyncio.Future[LoopRow | Denied] = asyncio.get_running_loop().create_future()
        self.starting[row.key] += 1
        self._spawn(self._start(replace(first, after=replace(first.after, row=row), release=False), answer))
        return answer

    async def _start(self, first: Commit, answer: "asyncio.Future[LoopRow | Denied]") -> None:
        new = first.after.row
        try:
            row = await patiently(lambda: self.store.committer.start(first))
        except Exception as error:
            if not answer.done():
                answer.set_exception(error)
            return
        finally:
            self.starting[new.key] -= 1
            if not self.starting[new.key]:
                del self.starting[new.key]
        if not answer.done():
            answer.set_result(row)
        # After a lost acknowledgement the row is found, not made; and a control may have come since.
        if isinstance(row, LoopRow) and (row.owner, row.epoch, row.created_us) == (self.id, 1, new.created_us):
            await self._drive(self._enrol(replace(first.after, row=replace(new, branch_id=row.branch_id)), False))

    def commit(self, commit: Commit) -> Awaitable[int | None]:
        is_alone = len(self.drivers) == 1 and not self.starting
        return self.store.committer.commit_alone(commit) if is_alone else self.store.committer.commit(commit)

    def admits(self, driver: Driver, suspect: bool, first: bool, planned: int) -> bool:
        """Whether an attempt may get its intent now. One suspected of killing workers runs alone."""
        if self._alone and not self._alone.has_suspect:
            self._alone = None
        if suspect and self._alone in (None, driver):
            self._alone = driver
            return not any(each.is_busy for each in self.drivers.values())
        return self._alone is None and (first or self.attempts + planned < MAX_ATTEMPTS_IN_FLIGHT)

    def keep_evidence(self, attempt: Attempt, ending: Ending | None) -> None:
        """Keep a result that could not be committed, if it speaks of an effect or a cost."""
        if (
            ending
            and not attempt.is_free
            and ending.outcome.status in ("ok", "error", "invalid")
            and not self._services[0].done()
        ):
            self._spawn(
                self.persist(
                    lambda tx: commits.keep_evidence(tx, attempt.row.key, attempt.evidence(ending.outcome)), write=True
                )
            )

    async def persist(self, work: Callable[[Transaction], T], *, write: bool) -> T:
        """Run a transaction that is safe to repeat, for as long as the store is out."""
        while True:
            try:
                return await self.store.database.run(work, write=write, urgent=True)
            except StoreUnavailable as error:
                await self.endure(error)

    async def endure(self, error: StoreUnavailable) -> None:
        if not self.outages:
            logger.warning("%s; loops will go on when it is back", error.message)
        self.outages += 1
        await asyncio.sleep(min(0.02 * self.outages, 1))

    def _room(self) -> int:
        return self.concurrency - len(self.drivers) - len(self.starting) - self._reserved

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _finish(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._tasks:
                    await asyncio.wait(self._tasks)

    def _enrol(self, stored: StoredLoop, orphaned: bool) -> Driver:
        driver = self.drivers[stored.row.key] = Driver(self, stored, orphaned)
        return driver

    async def _drive(self, driver: Driver) -> None:
        try:
            await driver.run()
        except Exception as error:  # its lease runs out, and it is recovered like any other
            log(logging.ERROR, driver.stored.row, None, "could not be driven: %s", type(error).__name__)
            logger.debug("the driver raised", exc_info=True)
        finally:
            driver.retire()
            row = driver.stored.row
            del self.drivers[row.key]
            self.waiters.answer(row.key, None)
            if not driver.stored.loop.end:
                self.claims.adopt(row.key)
            if self._backlog or row.due_at is not None or driver.is_stale:
                self.wake()

    async def _claim_until_closed(self) -> None:
        while not self.closing:
            self._woken.clear()
            pause_ms = self.store.database.poll_ms
            try:
                due_at = await self.claims.next_due()
                ahead_ms = pause_ms if due_at is None else due_at - self.store.now()
                self._backlog = ahead_ms <= 0
                if not self._backlog:
                    pause_ms = min(pause_ms, ahead_ms)
                elif await self._claim():
                    continue
            except StoreUnavailable as error:
                await self.endure(error)
            except Exception:
                logger.exception("claiming loops failed")
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_ms / 1000):
                    await self._woken.wait()

    async def _claim(self) -> bool:
        if (room := self._room()) <= 0 or self.closing:
            return False
        self._reserved = room
        try:
            rows = await self.claims.take(room)
            loaded = await self.persist(lambda tx: [self._load(tx, row) for row in rows], write=False) if rows else []
        finally:
            self._reserved = 0
        for row, stored in zip(rows, loaded, strict=True):
            if stored and (stored.row.owner, stored.row.epoch) == (self.id, row.epoch + 1):
                self._spawn(self._drive(self._enrol(stored, orphaned=row.owner is not None)))
        self._backlog = len(rows) == room
        return bool(rows)

    def _load(self, tx: Transaction, row: LoopRow) -> StoredLoop | None:
        try:
            return loops.load(tx, loops.row_of(tx, row.key))
        except SpectreError as error:
            log(logging.ERROR, row, None, "cannot be loaded: %s", error.code)
            return None

    async def _renew_forever(self) -> None:
        """Renewal also shows which loops were changed by a control in another process."""
        while True:
            await asyncio.sleep(min(self.lease_ms / 4, 1_000) / 1000)
            while held := [(driver, driver.stored.row) for driver in self.drivers.values() if driver.holds_lease]:
                try:
                    revisions = await self.store.committer.renew([row for _, row in held], self.lease_ms)
                except StoreUnavailable as error:
                    await self.endure(error)
                    continue
                for driver, row in held:
                    if revisions.get(row.key) != row.revision and driver.stored.row is row and not driver.is_committing:
                        driver.refresh()
                break
