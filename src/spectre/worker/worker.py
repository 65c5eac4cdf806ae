"""The worker: it claims loops, gives each a driver, and keeps their leases."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from spectre.agent.interpreter import put_off_collections
from spectre.errors import Denied, SpectreError
from spectre.store import loops, trees
from spectre.store.database import Transaction
from spectre.store.loops import Fetched
from spectre.store.records import Commit, Key, LoopRow, StoredLoop
from spectre.store.retries import patiently
from spectre.worker.admission import Admission, Seat
from spectre.worker.claims import Claims, lacking
from spectre.worker.driver import Driver
from spectre.worker.leases import renew_forever
from spectre.worker.mail import Mail
from spectre.worker.needs import needs_of
from spectre.worker.observers import announce_start, log, logger
from spectre.worker.own_claims import OwnClaims
from spectre.worker.resources import Resources
from spectre.worker.ticker import Ticker

_LAST_COMMIT_SECONDS = 5


class Worker:
    def __init__(self, resources: Resources, *, own_only: bool, concurrency: int, memory: int) -> None:
        self.resources, self.store = resources, resources.store
        self.drivers: dict[Key, Driver] = {}
        self.admission = Admission(self.drivers, concurrency, memory, self.wake)
        self.claims = (OwnClaims if own_only else Claims)(resources, self.admission, self.wake)
        self._woken = asyncio.Event()
        resources.rely_on(resources.spawn(self._claim_until_closed()))
        self._mail, self._own_only = Mail(resources, self.drivers, self.wake), own_only
        self._ticker = Ticker(resources, self.wake)
        listening = self.store.database.listen(self._hear_announcement)
        services = (
            renew_forever(resources, self.drivers),
            self._mail.watch_forever(),
            self._ticker.tick_forever(),
            listening,
            put_off_collections(self.admission.bulk),
        )
        self._services = [asyncio.create_task(each) for each in services]
        resources.rely_on(*self._services)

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
        self._tell_ancestors(row)
        if self._own_only and row.lineage and row.revision > 1:
            self.resources.spawn(self._adopt_descendants(row))

    def _hear_announcement(self) -> None:
        self.wake()
        self._mail.wake()

    def _tell_ancestors(self, row: LoopRow) -> None:
        """A loop that comes to rest may have sent a report, and changes what its root is shown as."""
        if row.parent and row.root and row.status != "running":
            self.claims.adopt((row.instance, row.parent))
            self._mail.wake()
            if row.status != "completed":  # otherwise its parent goes on
                self.resources.waiters.answer((row.instance, row.root), None)

    async def _adopt_descendants(self, row: LoopRow) -> None:
        for each in await self.resources.transact(partial(trees.descendants, row=row), write=False):
            self.claims.adopt(each.key)
        self.wake()

    def has_room_for(self, stored: StoredLoop) -> bool:
        """Whether to lease a new loop in its first commit. It does not pass loops that are already queued."""
        fit = stored.row.agent == self.resources.agent.name and not self.resources.lacking(
            stored.definition, stored.row
        )
        return fit and not self.resources.closing and self.admission.has_room_for(stored.row, stored.definition.memory)

    def start(self, first: Commit) -> "asyncio.Future[LoopRow | Denied]":
        """Commit a new loop under this worker's lease and drive it, even if the caller stops waiting."""
        row = replace(
            first.after.row, worker=self.resources.id, epoch=1, due_at=self.store.now() + self.resources.lease_ms
        )
        answer: asyncio.Future[LoopRow | Denied] = asyncio.get_running_loop().create_future()
        seat = self.admission.enter(row, first.after.definition.memory)
        first = replace(first, after=replace(first.after, row=row), release=False)
        self.resources.spawn(self._start(seat, first, answer))
        return answer

    async def _start(self, seat: Seat, first: Commit, answer: "asyncio.Future[LoopRow | Denied]") -> None:
        new = first.after.row
        try:
            row = await patiently(lambda: self.store.committer.start(first))
        except Exception as error:
            self.admission.leave(seat)
            if not answer.done():
                answer.set_exception(error)
            return
        if not answer.done():
            answer.set_result(row)
        # After a lost acknowledgement the row is found, not made; and a control may have come since.
        ours = (self.resources.id, 1, new.created_us)
        if isinstance(row, LoopRow) and (row.worker, row.epoch, row.created_us) == ours:
            announce_start(self.resources.observers, first.after)
            pinned = replace(new, branch_id=row.branch_id, generation=row.generation)
            await self._drive(self._enrol(seat, replace(first.after, row=pinned), False))
        else:
            self.admission.leave(seat)

    async def _finish(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.resources.tasks:
                    await asyncio.wait(self.resources.tasks)

    def _enrol(self, seat: Seat, stored: StoredLoop, orphaned: bool) -> Driver:
        driver = self.drivers[stored.row.key] = Driver(self.resources, self.admission, seat, stored, orphaned)
        return driver

    async def _drive(self, driver: Driver) -> None:
        try:
            await driver.run()
        except Exception as error:
            self.resources.driver_raised(driver.stored.row, error)
        finally:
            driver.retire()
            row = driver.stored.row
            del self.drivers[row.key]
            self.admission.leave(driver.seat)
            self.resources.waiters.answer(row.key, None)
            self._tell_ancestors(row)
            if driver.stored.loop.children:
                self.resources.loader.keep(driver.stored)
                self._mail.wake()
            if not driver.stored.loop.end:
                self.claims.adopt(row.key)
            if row.due_at is not None or driver.is_stale or row.instance in self.claims.held_back:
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
            else:
                await asyncio.sleep(0)  # a quick transaction never yields

    async def _claim_or_wait(self) -> int:
        """Claim what is due, and say how many milliseconds to wait before looking again."""
        if self.resources.closing:
            return 0
        poll_ms, due_at = self.store.database.poll_ms, await self.claims.survey()
        if (tick := self.claims.next_tick) is not None:
            if (wait_ms := tick - self.store.now()) > 0:
                poll_ms = min(poll_ms, wait_ms)
            else:
                self._ticker.wake()
        if not self.resources.closing and await self._claim():
            return 0
        return poll_ms if due_at is None else min(poll_ms, max(0, due_at - self.store.now()))

    async def _claim(self) -> bool:
        """Whether the queues moved. It does not wait for loading, so a large loop holds up no later claim."""
        claims, has_moved = await self.claims.take()
        small = []
        for before, definition_size in claims:
            seat = self.admission.enter(before, definition_size)
            seat.refusals = needs_of(before.needs).refusals
            self.resources.loading[before.key] = replace(before, epoch=before.epoch + 1, worker=self.resources.id)
            if before.memory > self.admission.memory.room.small:
                self.resources.spawn(self._fetch([(seat, before)], long=True))
            else:
                small.append((seat, before))
        if small:
            self.resources.spawn(self._fetch(small, long=False))
        return has_moved

    async def _fetch(self, claimed: list[tuple[Seat, LoopRow]], long: bool) -> None:
        read = partial(_fetch, [(before, self.resources.loader.take(before.key)) for _, before in claimed])
        try:
            fetched = await self.resources.persist(
                partial(self.store.database.run, read, write=False, long=long, urgent=True)
            )
        except Exception:  # their leases run out
            logger.exception("loading loops failed")
            fetched = [None] * len(claimed)
        for (seat, before), found in zip(claimed, fetched, strict=True):
            self.resources.spawn(self._resume(seat, before, [found] if found else []))

    async def _resume(self, seat: Seat, before: LoopRow, fetched: list[Fetched]) -> None:
        """It empties `fetched`, so that the bytes are not held for as long as the loop runs."""
        driver = None
        try:
            if fetched and (stored := await self._load(before, fetched.pop())):
                driver = self._enrol(seat, stored, orphaned=before.worker is not None)
                del stored
        except SpectreError as error:
            log(logging.ERROR, before, None, "cannot be loaded: %s", error.code)
        except Exception as error:
            self.resources.driver_raised(self.resources.loading[before.key], error)
        finally:
            del self.resources.loading[before.key]
            if driver is None:
                self.admission.leave(seat)
                self.claims.adopt(before.key)
        if driver:
            await self._drive(driver)

    async def _load(self, before: LoopRow, fetched: Fetched) -> StoredLoop | None:
        """None if the loop is not this worker's to drive after all."""
        ours = (self.resources.id, before.epoch + 1)
        if (fetched.row.worker, fetched.row.epoch) != ours:
            return None
        definition = await self.resources.loader.definition_of(fetched.row)
        if missing := lacking(self.resources, definition, before):
            await self.claims.give_back(before, missing)
            self.wake()
            return None
        stored = await self.resources.loader.rebuild(fetched)
        return stored if (stored.row.worker, stored.row.epoch) == ours else None


def _fetch(rows: list[tuple[LoopRow, StoredLoop | None]], tx: Transaction) -> list[Fetched | None]:
    found: list[Fetched | None] = []
    for row, known in rows:
        try:
            found.append(loops.fetch(tx, loops.row_of(tx, row.key), known))
        except SpectreError as error:
            log(logging.ERROR, row, None, "cannot be loaded: %s", error.code)
            found.append(None)
    return found
