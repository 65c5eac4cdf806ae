"""Driving one leased loop: feed the engine what happened, commit, then do what it commands.

The driver runs ahead of the store, in memory. Whenever a commit is refused it reads the loop again,
drops what it had only planned, and tells the engine once more of the attempts that really ended.
"""

import asyncio
import logging
import random
from functools import partial
from typing import assert_never

from msgspec.structs import replace

from spectre.engine.events import Asked, Event, Held, Intent, Proceeded, TimedOut
from spectre.engine.transitions import Command, advance, commands, recovery
from spectre.engine.visits import CRASHES_BEFORE_ISOLATION, checked_for_room
from spectre.errors import Invalid, NotFound
from spectre.store import loops
from spectre.store.database import Transaction
from spectre.store.records import StoredLoop, commit_of
from spectre.store.side_writes import Refusal
from spectre.worker.admission import Admission
from spectre.worker.alarm import Alarm
from spectre.worker.attempts import Attempt, Ending
from spectre.worker.dispatch import Dispatcher
from spectre.worker.observers import announce, log
from spectre.worker.resources import Resources

BATCH_MS = 45
"""How long free results may wait for a commit. It leaves room, under 50 ms, for the commit itself."""
HOLD_MS = 1_000
"""Through a back-off longer than this, the loop is given back."""
_TURN_MS = 20


class Driver:
    def __init__(self, resources: Resources, admission: Admission, stored: StoredLoop, orphaned: bool) -> None:
        self.resources, self.admission = resources, admission
        self.stored, self.program = stored, stored.program
        self.holds_lease = True
        self._dispatcher = Dispatcher(resources.agent, stored)
        self.is_stale = self.is_committing = False
        self._woken: asyncio.Future[None] | None = None
        self._alarm = Alarm(self._ring)

        self._running: dict[Attempt, None] = {}
        self._intended: list[Attempt] = []
        """Attempts that start once a commit that holds their intent is known to have landed."""
        self._endings: list[Ending] = []
        self._applied: list[Ending] = []
        """Endings that are in `_events`, and so not yet safe."""
        self._hold: tuple[Attempt, Refusal] | None = None
        """An attempt whose side write was refused for good, until the loop has that on record."""
        self._rewind()
        self._account_for_the_missing(orphaned)

    @property
    def is_running(self) -> bool:
        """Whether the loop is running here, so that this driver will tell its waiters when that ends."""
        return self.holds_lease and not self.is_stale and self.stored.row.status == "running"

    @property
    def has_suspect(self) -> bool:
        visits = (*self.stored.loop.visits.values(), *self._loop.visits.values())
        return self.holds_lease and any(v.crashes >= CRASHES_BEFORE_ISOLATION and v.phase != "blocked" for v in visits)

    @property
    def is_busy(self) -> bool:
        """Whether a crash now would be counted against one of its visits."""
        return bool(self._intended or self._endings or self._applied) or any(
            not each.timed_out for each in self._running
        )

    def wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def refresh(self) -> None:
        """Someone else may have changed the loop."""
        self.is_stale = True
        self.wake()

    def give_up(self) -> None:
        """The grace period is over: whatever is still in flight is left to be recovered."""
        for attempt in list(self._running):
            self._abandon(attempt).cancel()
        self._intended.clear()
        self._alarm.clear()
        self._urgent = True
        self.wake()

    def retire(self) -> None:
        self.holds_lease = False
        self.give_up()
        del self._alarm  # it refers back to this driver, whose memory would wait for the collector

    async def run(self) -> None:
        while self.holds_lease:
            if self.is_stale:
                await self._reload()
                continue
            if self._endings:
                self._absorb()
            now = self.resources.store.now()
            wake_at = self._obey(now)
            resting = wake_at is None or wake_at > now + HOLD_MS or self._loop.waiting or self.resources.closing
            if resting and not self._has_work_in_flight():
                await self._commit(now, release=True)
            elif self._urgent or self._intended or (self._events and now >= self._commit_by):
                await self._commit(now, release=False)
            else:
                if self._events and (wake_at is None or self._commit_by < wake_at):
                    wake_at = self._commit_by
                await self._sleep(wake_at and wake_at - now)
        await self._leave()

    def _has_work_in_flight(self) -> bool:
        for attempt in self._running:
            if attempt.is_current(self._loop):
                return True
        return bool(self._intended)

    def _rewind(self) -> None:
        self._loop = self.stored.loop
        self._events: list[Event] = []
        self._urgent = False
        self._commit_by = 0
        self._endings[:0], self._applied = self._applied, []

    def _apply(self, event: Event, urgent: bool = True) -> None:
        if not self._events:
            self._commit_by = self.resources.store.now() + BATCH_MS
        self._loop = advance(self.program, self._loop, event)
        self._events.append(event)
        self._urgent |= urgent or self._loop.waiting is not None

    def _absorb(self) -> None:
        endings, self._endings = self._endings, []
        for ending in endings:
            attempt, outcome = ending.attempt, ending.outcome
            if ending.late:
                usable = outcome.status in ("ok", "invalid") and attempt.is_current(self._loop)
                usable = usable and not self._loop.visits[attempt.item].is_out
            else:
                usable = attempt.is_awaited(self._loop)
            if usable:
                if self._loop.fan or attempt.report.access:
                    outcome = checked_for_room(self.program, self._loop, outcome)
                self._applied.append(replace(ending, outcome=outcome))
                self._apply(outcome, urgent=not (attempt.is_free and outcome.status == "ok" and not outcome.cost))
            elif ending.late:
                attempt.keep_evidence(ending)

    def _obey(self, now: int) -> int | None:
        """Carry out the commands that are due, and say when to look at the others."""
        while not self.resources.closing:
            later = []
            for command in commands(self.program, self._loop):
                if command.ready_at > now:
                    later.append(command.ready_at)
                elif wait_ms := self._wait_ms(command):
                    later.append(now + wait_ms)
                else:
                    self._carry_out(command, now)
                    break
            else:
                return min(later) if later else None
        return None

    def _wait_ms(self, command: Command) -> int:
        """How long to put off a command that is due. Any attempt's end wakes the driver sooner."""
        if command.kind not in ("call", "reconcile"):
            return 0
        visit = self._loop.visits.get(command.item)
        if visit and any(each.item == command.item and each.is_current(self._loop) for each in self._running):
            return _TURN_MS  # its earlier attempt is past its timeout, but alive
        out = len(self._running) + len(self._intended)
        if self._loop.fan:
            if (lanes := self._dispatcher.check_inputs(self._loop)) is None:
                return 1
            if out >= lanes:
                return _TURN_MS
        suspect = visit is not None and visit.crashes >= CRASHES_BEFORE_ISOLATION
        return 0 if self.admission.admits(self, suspect, first=not out, planned=len(self._intended)) else _TURN_MS

    def _carry_out(self, command: Command, now: int) -> None:
        if command.kind == "proceed":
            self._apply(Proceeded(now), urgent=False)
        elif command.kind == "time_out":
            self._apply(TimedOut(now))
        elif command.kind == "reconcile":
            self._apply(Asked(now, command.item))
            self._intended.append(self._attempt(command.item, None))
        else:
            event, argument = self._dispatcher.propose(self._loop, command.item, now)
            self._apply(event, urgent=not isinstance(event, Intent))
            if isinstance(event, Intent):
                attempt = self._attempt(command.item, argument)
                if attempt.is_free and not self._urgent and now < self._commit_by:
                    self._launch(attempt)
                else:
                    self._intended.append(attempt)

    def _attempt(self, item: int, argument: object) -> Attempt:
        operation = self._dispatcher.operation(self._loop)
        attempt = Attempt(
            self.resources, self.admission, self.stored.row, self._loop, item, operation, argument, self._receive
        )
        attempt.traceparent = self.stored.started.traceparent
        return attempt

    def _launch(self, attempt: Attempt) -> None:
        self._running[attempt] = None
        attempt.report.cancelled = self._loop.stopping
        if attempt.asking:
            try:
                attempt.argument = self._dispatcher.argument(attempt.loop, attempt.item)
            except Invalid:  # a redeploy changed the contract, so there is no reconciler for this input
                attempt.callee = None
        attempt.launch(self._alarm)

    def _receive(self, attempt: Attempt, ending: Ending | None) -> None:
        if ending:
            self._endings.append(ending)
        else:
            del self._running[attempt]
        self.wake()

    def _abandon(self, attempt: Attempt) -> Attempt:
        del self._running[attempt]
        attempt.deliver = Attempt.keep_evidence
        return attempt

    def _ring(self) -> None:
        for attempt in list(self._running):
            attempt.check_timeout()
        self.wake()

    def _sleep(self, ms: int | None) -> asyncio.Future[None]:
        if ms is not None:
            self._alarm.set(self._alarm.time() + max(ms, 1) / 1000)
        self._woken = asyncio.Future(loop=self._alarm.events)
        return self._woken

    async def _commit(self, now: int, release: bool) -> None:
        writes = [
            write for each in self._applied if each.outcome.status == "ok" for write in each.attempt.side_writes()
        ]
        commit = commit_of(self.stored, self._events, self._loop, now, release=release, side_writes=writes)
        self.is_committing = True
        # A commit in doubt may land at any time, so it is sent again unchanged until the store answers. The fence
        # lets it in once, and after a refusal the loop is read again to see whether that was the reason.
        alone = len(self.admission.occupants) == 1 and not self.admission.starting
        at = await self.resources.persist(partial(self.resources.store.committer.commit, commit, alone=alone))
        if isinstance(at, Refusal):
            await self._remedy(at)
        self.is_committing = False
        if not isinstance(at, int):
            self.is_stale = True
            return
        before, events = self.stored, self._events
        self.stored = commit.after if at == now else replace(commit.after, row=replace(commit.after.row, updated_at=at))
        self.holds_lease, self._applied = not release, []
        self._rewind()
        intended, self._intended = self._intended, []
        for attempt in intended:
            if attempt.is_awaited(self._loop):
                self._launch(attempt)
        self._publish(before, events)

    async def _remedy(self, refusal: Refusal) -> None:
        ending = next(each for each in reversed(self._applied) if each.attempt.item == refusal.item)
        attempt = ending.attempt
        match refusal.remedy:
            case "wait":
                await asyncio.sleep(self.resources.store.database.poll_ms / 1000)
            case "repeat":
                self._applied.remove(ending)
                self._rewind()
                rivals = min(self.admission.attempts + len(self.admission.occupants), 100)
                await asyncio.sleep(random.uniform(0, rivals / 500))
                if attempt.is_awaited(self._loop):
                    argument = self._dispatcher.argument(self._loop, attempt.item)
                    self._intended.append(self._attempt(attempt.item, argument))
            case "hold":
                self._applied.remove(ending)
                self._hold = (attempt, refusal)
            case _:
                assert_never(refusal.remedy)

    async def _reload(self) -> None:
        self.is_stale, row = False, self.stored.row

        def read(tx: Transaction) -> StoredLoop:
            return loops.load(tx, loops.row_of(tx, row.key))

        try:
            stored = await self.resources.transact(read, write=False)
        except NotFound:  # finished and pruned in the meantime
            self.holds_lease = False
            return
        self.holds_lease = (stored.row.epoch, stored.row.worker) == (row.epoch, row.worker)
        before, self.stored = self.stored, stored
        self._dispatcher.rewind(before.loop)
        self._rewind()
        if not self.holds_lease:
            return
        for attempt in list(self._running):
            attempt.report.cancelled |= self._loop.stopping
            if attempt.is_free and not attempt.is_current(self._loop):
                self._abandon(attempt).cancel()
        self._intended = [attempt for attempt in self._intended if attempt.is_awaited(self._loop)]
        if self._hold and self._hold[0].is_awaited(self._loop):
            self._apply(Held(self.resources.store.now(), self._hold[1].code, self._hold[1].message, self._hold[0].item))
        self._account_for_the_missing(False)
        self._publish(before, [])

    def _account_for_the_missing(self, orphaned: bool) -> None:
        """An attempt that is on record as out, and is not this driver's, died with its worker."""
        own = [*self._running, *self._intended, *(ending.attempt for ending in self._endings)]
        accounted = {attempt.item for attempt in own if attempt.is_awaited(self._loop)}
        lost = [item for item, visit in self._loop.visits.items() if visit.is_out and item not in accounted]
        if lost or orphaned:
            log(logging.INFO, self.stored.row, self._loop.node, "is being recovered")
            for event in recovery(lost, self.stored.row.updated_at):
                self._apply(event)

    def _publish(self, before: StoredLoop, events: list[Event]) -> None:
        announce(self.resources.observers, before, events, self.stored)
        if self.stored.row.status != "running":
            self.resources.waiters.answer(self.stored.row.key, self.stored)

    async def _leave(self) -> None:
        """Without the lease, results are only evidence. This worker takes the loop again only once they are in."""
        for attempt in list(self._running):
            attempt.report.cancelled = True
            if not attempt.is_current(self._loop) and self.stored.row.epoch == attempt.row.epoch:
                self._abandon(attempt)
        self.resources.waiters.answer(self.stored.row.key, None)
        while True:
            for ending in self._applied + self._endings:
                if ending.late or ending.attempt.row.epoch != self.stored.row.epoch:
                    ending.attempt.keep_evidence(ending)
            self._applied, self._endings = [], []
            if not self._running:
                return
            await self._sleep(None)
