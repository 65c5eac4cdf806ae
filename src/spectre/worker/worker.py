"""The worker: it claims loops, gives each a driver, and keeps their leases."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from spectre.errors import Denied, SpectreError
from spectre.store import loops
from spectre.store.database import Transaction
from spectre.store.loops import Fetched
from spectre.store.records import Commit, Key, LoopRow, StoredLoop
from spectre.store.retries import patiently
from spectre.worker.admission import Admission
from spectre.worker.claims import Claims, OwnClaims
from spectre.worker.driver import Driver
from spectre.worker.leases import renew_forever
from spectre.worker.observers import announce_start, log, logger
from spectre.worker.resources import Resources

_LAST_COMMIT_SECONDS = 5


class Worker:
    def __init__(self, resources: Resources, *, own_only: bool, concurrency: int) -> None:
        self.resources, self.store, self.concurrency = resources, resources.store, concurrency
        self.drivers: dict[Key, Driver] = {}
        self.admission = Admission(self.drivers)
        self.claims = (OwnClaims if own_only else Claims)(resources, self.admission, self.wake)
        self._reserved = 0
        self._backlog = False
        self._woken = asyncio.Event()
        resources.spawn(self._claim_until_closed())
        services = renew_forever(resources, self.drivers), self.store.database.listen(self.wake)
        self._services = [asyncio.create_task(each) for each in services]

    async def close(self, grace_ms: int) -> None:
        """Let operations in flight finish, for a while, and give every lease back."""
        self.resources.closing = True
        self.wake()
        for driver in self.drivers.values():
            driver.wake()
        try:
            await self._finish(grace_ms / 1000)
            for driver in self.drivers.values():
                driver.give_up()
            await self._finish(_LAST_COMMIT_SECONDS)
        finally:
            self.resources.closed = True
            for task in (left := [*self.resources.tasks, *self._services]):
                task.cancel()
            await asyncio.wait(left)
            self.resources.threads.close()

    def wake(self) -> None:
        self._woken.set()

    def notice(self, row: LoopRow) -> None:
        """This Runtime started or controlled a loop that it may not be driving."""
        self.claims.adopt(row.key)
        if driver := self.drivers.get(row.key):
            driver.refresh()
        elif row.due_at is not None:
            self.wake()

    def has_room_for(self, stored: StoredLoop) -> bool:
        """Whether to lease a new loop in its first commit. It does not pass loops that are already queued."""
        fit = stored.row.agent == self.resources.agent.name and not self.resources.lacking(stored.program)
        return fit and self._room() > 0 and not (self._backlog or self.resources.closing)

    def start(self, first: Commit) -> "asyncio.Future[LoopRow | Denied]":
        """Commit a new loop under this worker's lease and drive it, even if the caller stops waiting."""
        row = replace(
            first.after.row, worker=self.resources.id, epoch=1, due_at=self.store.now() + self.resources.lease_ms
        )
        answer: asyncio.Future[LoopRow | Denied] = asyncio.get_running_loop().create_future()
        self.admission.starting[row.key] += 1
        self.resources.spawn(self._start(replace(first, after=replace(first.after, row=row), release=False), answer))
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
            self.admission.starting[new.key] -= 1
            if not self.admission.starting[new.key]:
                del self.admission.starting[new.key]
        if not answer.done():
            answer.set_result(row)
        # After a lost acknowledgement the row is found, not made; and a control may have come since.
        if isinstance(row, LoopRow) and (row.worker, row.epoch, row.created_us) == (
            self.resources.id,
            1,
            new.created_us,
        ):
            announce_start(self.resources.observers, first.after)
            await self._drive(self._enrol(replace(first.after, row=replace(new, branch_id=row.branch_id)), False))

    def _room(self) -> int:
        return self.concurrency - len(self.drivers) - len(self.admission.starting) - self._reserved

    async def _finish(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.resources.tasks:
                    await asyncio.wait(self.resources.tasks)

    def _enrol(self, stored: StoredLoop, orphaned: bool) -> Driver:
        driver = self.drivers[stored.row.key] = Driver(self.resources, self.admission, stored, orphaned)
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
            self.resources.waiters.answer(row.key, None)
            if not driver.stored.loop.end:
                self.claims.adopt(row.key)
            if self._backlog or row.due_at is not None or driver.is_stale:
                self.wake()

    async def _claim_until_closed(self) -> None:
        while not self.resources.closing:
            self._woken.clear()
            try:
                pause_ms = await self.resources.persist(self._claim_or_wait)
            except Exception:
                logger.exception("claiming loops failed")
                pause_ms = self.store.database.poll_ms
            if pause_ms:
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_ms / 1000):
                        await self._woken.wait()

    async def _claim_or_wait(self) -> int:
        """Claim what is due, and say how many milliseconds to wait before looking again."""
        if self.resources.closing:
            return 0
        poll_ms, due_at = self.store.database.poll_ms, await self.claims.next_due()
        ahead_ms = poll_ms if due_at is None else due_at - self.store.now()
        self._backlog = ahead_ms <= 0
        if not self._backlog:
            return min(poll_ms, ahead_ms)
        return 0 if await self._claim() else poll_ms

    async def _claim(self) -> bool:
        if (room := self.resources.health.allowed(self._room())) <= 0 or self.resources.closing:
            return False
        self._reserved = room
        try:
            rows = await self.claims.take(room)
            fetched = await self.resources.transact(partial(_fetch, rows), write=False) if rows else []
        finally:
            self._reserved = 0
        for row, found in zip(rows, fetched, strict=True):
            if found and (found.row.worker, found.row.epoch) == (self.resources.id, row.epoch + 1):
                self.resources.loading[row.key] = found.row
                self.admission.starting[row.key] += 1
                self.resources.spawn(self._resume(found, orphaned=row.worker is not None))
        self._backlog = len(rows) == room
        return bool(rows)

    async def _resume(self, fetched: Fetched, orphaned: bool) -> None:
        row = fetched.row
        try:
            stored = await self.resources.loader.rebuild(fetched)
        except SpectreError as error:
            log(logging.ERROR, row, None, "cannot be loaded: %s", error.code)
            return
        finally:
            del self.resources.loading[row.key]
            self.admission.starting -= Counter([row.key])
        if stored.row.epoch == row.epoch and stored.row.worker:
            await self._drive(self._enrol(stored, orphaned))


def _fetch(rows: list[LoopRow], tx: Transaction) -> list[Fetched | None]:
    found: list[Fetched | None] = []
    for row in rows:
        try:
            found.append(loops.fetch(tx, loops.row_of(tx, row.key)))
        except SpectreError as error:
            log(logging.ERROR, row, None, "cannot be loaded: %s", error.code)
            found.append(None)
    return found
