"""Driving one leased loop: feed the engine what happened, do what it commands, and commit.

The driver runs ahead of the store, in memory. Whenever a commit is refused it reads the loop again,
drops what it had only planned, and tells the engine once more of the attempts that really ended.
"""

import asyncio
import logging
import random
from functools import partial
from typing import assert_never

from msgspec.structs import replace

from spectre.engine.events import Held
from spectre.engine.state import Fan
from spectre.engine.transitions import recovery
from spectre.engine.visits import CRASHES_BEFORE_ISOLATION, checked_for_room
from spectre.errors import NotFound
from spectre.store import reports
from spectre.store.damage import Corrupt
from spectre.store.records import StoredLoop
from spectre.store.side_writes import Refusal, SideWrite
from spectre.values.cost import EXACT
from spectre.worker.admission import Admission, Seat
from spectre.worker.attempts import Attempt, Ending
from spectre.worker.dispatch import Dispatcher
from spectre.worker.draft import Draft
from spectre.worker.flights import Flights
from spectre.worker.needs import Needs
from spectre.worker.observers import announce, log
from spectre.worker.pilot import HOLD_MS, Pilot
from spectre.worker.reports import read_report
from spectre.worker.resources import Resources


class Driver:
    def __init__(
        self, resources: Resources, admission: Admission, seat: Seat, stored: StoredLoop, orphaned: bool
    ) -> None:
        self.resources, self.admission, self.seat = resources, admission, seat
        self.holds_lease, self.is_committing = True, False
        self._dispatcher = Dispatcher(resources.agent, resources.store, resources.sidelane, stored, resources.observers)
        self._draft = Draft(resources, admission, seat, stored, self._dispatcher.account(is_settling=True))
        self._flights = Flights(resources, admission, seat)
        self._pilot = Pilot(resources, admission, seat, self._dispatcher, self._draft, self._flights)
        self._joining: list[SideWrite] = []
        """Its place in a line, once it is leaving to stand in one."""
        self._hold: tuple[Attempt, Refusal] | None = None
        """An attempt whose side write was refused for good, until the loop has that on record."""
        if orphaned or stored.loop.visits:
            self._account_for_the_missing(orphaned, closed=not orphaned)

    @property
    def stored(self) -> StoredLoop:
        return self._draft.stored

    @property
    def is_stale(self) -> bool:
        return self._draft.is_stale

    @property
    def is_running(self) -> bool:
        """Whether the loop is running here, so that this driver will tell its waiters when that ends."""
        return self.holds_lease and not self.is_stale and self.stored.row.status == "running"

    @property
    def has_suspect(self) -> bool:
        visits = (*self.stored.loop.visits.values(), *self._draft.loop.visits.values())
        return self.holds_lease and any(v.crashes >= CRASHES_BEFORE_ISOLATION and v.phase != "blocked" for v in visits)

    @property
    def is_busy(self) -> bool:
        return self._flights.is_busy

    def wake(self) -> None:
        self._flights.wake()

    def refresh(self) -> None:
        """Someone else may have changed the loop."""
        self._draft.is_stale = True
        self.wake()

    def hear(self) -> None:
        """A child of the loop has reported."""
        self._pilot.has_reports = True
        self.wake()

    def give_up(self) -> None:
        """The grace period is over: whatever is still in flight is left to be recovered."""
        self._draft.is_urgent = True
        self._flights.give_up()

    def retire(self) -> None:
        self.holds_lease = False
        self.give_up()
        self._pilot.end_writer_turn()
        self._flights.retire()

    async def run(self) -> None:
        draft, flights, pilot = self._draft, self._flights, self._pilot
        while self.holds_lease:
            if draft.is_stale:
                await self._reload()
                continue
            flights.was_woken = False
            if flights.endings:
                await self._absorb()
            if pilot.has_reports:
                await self._take_reports()
            wake_at = await pilot.obey()
            now = self.resources.store.now()
            if pilot.writer_turn and pilot.writer_turn.is_in_use:
                pilot.writer_turn.settle(flights.is_writing())
            if draft.is_stale:  # it was changed while the driver waited for the side lane
                continue
            if not flights.has_work(draft.loop) and await self._may_rest(wake_at, now):
                await self._commit(now, release=True)
            elif draft.is_urgent or flights.intended or (draft.events and now >= draft.commit_by):
                has_more = wake_at is not None or pilot.permits.asking or pilot.writer_turn or pilot.has_reports
                await self._commit(now, release=False)
                if flights.running and not (has_more or draft.is_stale or self.resources.closing):
                    await self._sleep(None, now)  # nothing can be due before an attempt ends
            else:
                await self._sleep(wake_at, now)
        await self._leave()

    async def _sleep(self, until: int | None, now: int) -> None:
        draft, flights = self._draft, self._flights
        if flights.has_quick_one and not flights.was_woken:
            flights.has_quick_one = False
            await asyncio.sleep(0)  # the driver then runs right behind it, in the same pass of the event loop
        if not flights.was_woken:
            if draft.events and (until is None or draft.commit_by < until):
                until = draft.commit_by
            await flights.sleep(until and until - now)

    async def _may_rest(self, wake_at: int | None, now: int) -> bool:
        """Whether to give back a loop that has nothing in flight."""
        if self.resources.closing or self.seat.leaving is not None:
            return True
        if self._pilot.permits.closed_until and (joining := await self._pilot.line_to_join(now)):
            self.seat.leaving, self._joining = Needs(line=joining.place.tag), [joining]
            return True
        return wake_at is None or wake_at > now + HOLD_MS or self._draft.loop.waiting is not None

    async def _absorb(self) -> None:
        draft, flights = self._draft, self._flights
        endings, flights.endings = flights.endings, []
        for ending in endings:
            attempt, outcome = ending.attempt, ending.outcome
            if ending.late:
                usable = outcome.status in ("ok", "invalid") and attempt.is_current(draft.loop)
                usable = usable and not draft.loop.visits[attempt.item].is_out
            else:
                usable = attempt.is_awaited(draft.loop)
            if usable and ending.holds:
                flights.applied.append(ending)
                draft.note(Held(outcome.at, outcome.code, outcome.message, attempt.item))
            elif usable:
                await self._conclude(ending)
            elif ending.late:
                attempt.keep_evidence(ending)

    async def _conclude(self, ending: Ending) -> None:
        draft, attempt, outcome = self._draft, ending.attempt, ending.outcome
        if attempt.report.access or isinstance(draft.loop.activity, Fan):
            check = partial(checked_for_room, draft.program, draft.loop, outcome)
            outcome = await self.resources.sidelane.run(self._dispatcher.account(is_settling=True), check)
            ending = replace(ending, outcome=outcome)
        self._flights.applied.append(ending)
        units, cost = draft.units, draft.loop.cost
        await draft.apply(outcome, urgent=not (attempt.is_free and outcome.status == "ok" and not outcome.cost))
        self.admission.note_result(self.seat, attempt.operation.name, draft.units - units)
        if outcome.cost is not None or attempt.operation.throttle:
            surcharge = EXACT.subtract(draft.loop.cost, cost)
            draft.side_writes += await self._pilot.permits.settlement(attempt, outcome, surcharge)

    async def _take_reports(self) -> None:
        draft, self._pilot.has_reports = self._draft, False
        instance, id = draft.stored.row.key
        bodies, has_more = await self.resources.transact(lambda tx: reports.endings(tx, instance, id), write=False)
        self._pilot.has_reports |= has_more
        for sender, body in bodies:
            read = partial(read_report, draft.stored, draft.loop, self.resources.agent.contracts, sender, body)
            try:
                heard = await self.resources.sidelane.run(self._dispatcher.account(), read)
            except Corrupt as error:
                await self.resources.block(draft.stored.row, error.message)
                draft.is_stale = True
                return
            if heard:
                await draft.apply(replace(heard, at=self.resources.store.now()))

    async def _commit(self, now: int, release: bool) -> None:
        draft, permits = self._draft, self._pilot.permits
        writes = self._flights.side_writes() + draft.side_writes + self._joining
        commit = await draft.to_commit(now, release, writes)
        self.is_committing = True
        at = await self.resources.commit(commit, alone=len(self.admission.seats) == 1)
        if isinstance(at, Refusal):
            await self._remedy(at)
        self.is_committing = False
        if writes and any(write.has_readied for write in writes):
            self.admission.wake()
        if not isinstance(at, int):
            draft.is_stale |= at is None or at.remedy != "queue"
            return
        if permits.asking:
            permits.granted()
        stored = commit.after if at == now else replace(commit.after, row=replace(commit.after.row, updated_at=at))
        self.holds_lease, transitions = not release, draft.transitions
        draft.begin(stored)
        self._flights.committed(stored.loop)
        announce(self.resources.observers, commit.before, transitions, stored)
        for write in commit.side_writes:
            if new := write.new_loop:
                self.resources.started(new)
        self._answer_waiters(stored)

    async def _remedy(self, refusal: Refusal) -> None:
        match refusal.remedy:
            case "queue":
                self._pilot.permits.refused(self.resources.store.now())
                self._flights.intended.clear()
                self._rewind(self.stored)
            case "wait":
                await asyncio.sleep(self.resources.store.database.poll_ms / 1000)
            case "repeat":
                attempt = self._flights.withdraw(refusal.item)
                self._rewind(self.stored)
                rivals = min(self.admission.in_flight.total + len(self.admission.seats), 100)
                await asyncio.sleep(random.uniform(0, rivals / 500))
                if attempt.is_awaited(self._draft.loop):
                    await self._pilot.repeat(attempt)
            case "hold":
                self._hold = (self._flights.withdraw(refusal.item), refusal)
            case _:
                assert_never(refusal.remedy)

    def _rewind(self, stored: StoredLoop) -> None:
        self._draft.begin(stored)
        self._flights.rewind()
        self._pilot.permits.asking = None

    async def _reload(self) -> None:
        self._draft.is_stale, row = False, self.stored.row
        try:
            stored = await self.resources.loader.loop(row.key, self.stored)
        except Corrupt:  # it is blocked or stopped, under a new epoch
            self.holds_lease = False
            self._draft.stored = replace(self.stored, row=replace(row, epoch=row.epoch + 1))
            return
        except NotFound:  # finished and pruned in the meantime
            self.holds_lease = False
            return
        self.holds_lease = (stored.row.epoch, stored.row.worker) == (row.epoch, row.worker)
        if self._joining:  # it may now have more to do than the call that was refused
            self.seat.leaving, self._joining = None, []
        self._dispatcher.rewind()
        self._pilot.has_reports = bool(stored.loop.children)
        self._rewind(stored)
        if not self.holds_lease:
            return
        self._flights.follow(stored.loop)
        if self._hold and self._hold[0].is_awaited(stored.loop):
            attempt, refusal = self._hold
            self._draft.note(Held(self.resources.store.now(), refusal.code, refusal.message, attempt.item))
        self._account_for_the_missing(orphaned=False, closed=self.resources.closing)
        self._answer_waiters(stored)

    def _account_for_the_missing(self, orphaned: bool, closed: bool) -> None:
        """An attempt that is on record as out, and is not this driver's, was lost when its worker died or closed."""
        row, loop = self.stored.row, self._draft.loop
        if (lost := self._flights.missing(loop)) or orphaned:
            log(logging.INFO, row, loop.node, "is being recovered")
            for event in recovery(lost, row.updated_at, self.resources.store.now(), closed=closed):
                self._draft.note(event)

    def _answer_waiters(self, stored: StoredLoop) -> None:
        row = stored.row
        if row.status != "running":
            self.resources.waiters.answer(row.key, None if row.lineage else stored)  # a tree's view takes a read

    async def _leave(self) -> None:
        """This worker takes the loop again only once its attempts have ended."""
        self._pilot.end_writer_turn()
        self.resources.waiters.answer(self.stored.row.key, None)
        await self._flights.see_out(self._draft.loop, self.stored.row.epoch)
