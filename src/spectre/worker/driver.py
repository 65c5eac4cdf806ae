"""Driving one leased loop: feed the engine what happened, commit, then do what it commands.

The driver runs ahead of the store, in memory. Whenever a commit is refused it reads the loop again,
drops what it had only planned, and tells the engine once more of the attempts that really ended.
"""

import asyncio
import logging
import random
from functools import partial
from operator import attrgetter
from typing import assert_never

from msgspec.structs import replace

from spectre.engine.events import Asked, Dismissed, Event, Held, Intent, Proceeded, Refused, Requested, TimedOut
from spectre.engine.state import Loop, Waiting
from spectre.engine.transitions import Command, Transition, commands, judge, recovery
from spectre.engine.visits import CRASHES_BEFORE_ISOLATION, checked_for_room
from spectre.errors import Invalid, NotFound
from spectre.store import input_types, reports
from spectre.store.damage import Corrupt
from spectre.store.permits import Limits
from spectre.store.records import StoredLoop, commit_of
from spectre.store.side_writes import Refusal, SideWrite
from spectre.values.cost import EXACT
from spectre.values.meter import SLICE
from spectre.worker import trees
from spectre.worker.admission import UNITS_PER_BYTE, Admission, NoRoom, Seat
from spectre.worker.alarm import Alarm
from spectre.worker.attempts import Attempt, Ending
from spectre.worker.dispatch import Dispatcher
from spectre.worker.needs import Needs, version_of
from spectre.worker.observers import announce, log
from spectre.worker.permits import Permits
from spectre.worker.reports import read_report
from spectre.worker.resources import Resources
from spectre.worker.sidelane import UNLIMITED, Account
from spectre.worker.writers import WriterTurn

BATCH_MS = 45
"""How long free results may wait for a commit. It leaves room, under 50 ms, for the commit itself."""
HOLD_MS = 1_000
"""Through a back-off longer than this, the loop is given back."""
_TURN_MS, _LONG_TURN_MS = 20, 250
"""When to ask admission again."""
_UNITS_FOR_A_HELD_BYTE = 50
_ATTEMPTS = ("call", "reconcile")
_TIMED_OUT = attrgetter("timed_out")
_DISPATCHES = (*_ATTEMPTS, "spawn")


class Driver:
    def __init__(
        self, resources: Resources, admission: Admission, seat: Seat, stored: StoredLoop, orphaned: bool
    ) -> None:
        self.resources, self.admission, self.seat = resources, admission, seat
        self.stored, self.program = stored, stored.program
        self.holds_lease = True
        self._dispatcher = Dispatcher(resources.agent, resources.store, resources.sidelane, stored, resources.observers)
        self._account = self._dispatcher.account(is_settling=True)
        """What the loop has spent since its last step."""
        self.is_stale = self.is_committing = self._was_woken = False
        self._woken: asyncio.Future[None] | None = None
        self._alarm = Alarm(self._ring)
        self._writer_turn: WriterTurn | None = None
        self._permits = Permits(resources.quotas, stored.row)
        self._limits: Limits = {}
        """The throttle and the quota on the call that is about to be made."""
        self._joining: list[SideWrite] = []

        self._running: dict[Attempt, None] = {}
        self._intended: list[Attempt] = []
        """Attempts that start once a commit that holds their intent is known to have landed."""
        self._endings: list[Ending] = []
        self._applied: list[Ending] = []
        """Endings that are in `_events`, and so not yet safe."""
        self._hold: tuple[Attempt, Refusal] | None = None
        """An attempt whose side write was refused for good, until the loop has that on record."""
        self._has_reports = bool(stored.loop.children)
        self._rewind()
        self._account_for_the_missing(orphaned, closed=not orphaned)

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
        return not all(map(_TIMED_OUT, self._running)) or bool(self._intended or self._endings or self._applied)

    def wake(self) -> None:
        self._was_woken = True
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def refresh(self) -> None:
        """Someone else may have changed the loop."""
        self.is_stale = True
        self.wake()

    def hear(self) -> None:
        """A child of the loop has reported."""
        self._has_reports = True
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
        self._end_writer_turn()
        del self._alarm  # it refers back to this driver, whose memory would wait for the collector

    async def run(self) -> None:
        while self.holds_lease:
            if self.is_stale:
                await self._reload()
                continue
            self._was_woken = False
            if self._endings:
                await self._absorb()
            if self._has_reports:
                await self._take_reports()
            wake_at = await self._obey()
            now = self.resources.store.now()
            if self._writer_turn and self._writer_turn.is_in_use:
                self._writer_turn.settle(self._is_writing())
            if self.is_stale:  # it was changed while the driver waited for the side lane
                continue
            if self._permits.closed_until and self.seat.leaving is None and not self._has_work_in_flight():
                await self._stand_in_line(now)
            if not self._has_work_in_flight() and self._may_rest(wake_at, now):
                await self._commit(now, release=True)
            elif self._urgent or self._intended or (self._events and now >= self._commit_by):
                has_more = wake_at is not None or self._permits.asking or self._writer_turn or self._has_reports
                await self._commit(now, release=False)
                if self._running and not (has_more or self._was_woken or self.is_stale or self.resources.closing):
                    await self._sleep(None)  # nothing can be due before an attempt ends
            elif not self._was_woken:
                if self._events and (wake_at is None or self._commit_by < wake_at):
                    wake_at = self._commit_by
                await self._sleep(wake_at and wake_at - now)
        await self._leave()

    async def _stand_in_line(self, now: int) -> None:
        """Give the loop back to wait for its turn, if it has nothing to do but calls that were refused."""
        pending = commands(self.program, self._loop)
        if any(each.ready_at <= now for each in pending) and all(each.kind == "call" for each in pending):
            operations = {self._dispatcher.operation(self._loop, each.item) for each in pending}
            if joining := self._permits.line_to_join([await self._permits.limits_on(each) for each in operations]):
                self.seat.leaving, self._joining = Needs(line=joining.place.tag), [joining]

    def _may_rest(self, wake_at: int | None, now: int) -> bool:
        is_leaving = self.resources.closing or self.seat.leaving is not None
        return is_leaving or wake_at is None or wake_at > now + HOLD_MS or self._loop.waiting is not None

    def _has_work_in_flight(self) -> bool:
        if self._intended or self._endings:
            return True
        return bool(self._running) and any(attempt.is_current(self._loop) for attempt in self._running)

    def _is_writing(self) -> bool:
        """Whether an attempt may write Skill state, or has a write that is not yet committed."""
        running = [attempt for attempt in self._running if not attempt.timed_out]
        ended = [ending.attempt for ending in self._endings + self._applied]
        return any(attempt.report.access == "write" for attempt in running + self._intended + ended)

    def _end_writer_turn(self) -> None:
        if self._writer_turn:
            self._writer_turn.end()
        self._writer_turn = None

    def _rewind(self) -> None:
        self._loop = self.stored.loop
        self._events: list[Event] = []
        self._transitions: list[Transition] = []
        self._side_writes: list[SideWrite] = []
        self._permits.asking = None
        self._urgent = False
        self._commit_by = self._units = 0
        self.admission.weigh(self.seat, self.stored.row.memory)
        self._endings[:0], self._applied = self._applied, []

    async def _apply(self, event: Event, urgent: bool = True) -> None:
        """Apply an event that may save a value or go on to other nodes, which is an author's work."""
        before, account = self._loop, self._account
        spent = account.spent
        event, after = await self.resources.sidelane.run(account, partial(judge, self.program, before, event))
        units = account.spent - spent
        if isinstance(event, Requested):
            units += sum(call.size for call in event.calls) * _UNITS_FOR_A_HELD_BYTE
        self._units += units
        self.admission.grow(self.seat, units // UNITS_PER_BYTE)
        if after.activity or after.steps != before.steps:
            account.spent = 0
        self._record(event, after, urgent)

    def _note(self, event: Event, urgent: bool = True) -> None:
        """Apply an event that only changes a visit's phase."""
        self._record(*judge(self.program, self._loop, event), urgent)

    def _record(self, event: Event, after: Loop, urgent: bool) -> None:
        if not self._events:
            self._commit_by = self.resources.store.now() + BATCH_MS
        if self.resources.observers:
            self._transitions.append((self._loop, event, after))
        self._loop = after
        self._events.append(event)
        if urgent or type(after.activity) is Waiting:
            self._urgent = True

    async def _absorb(self) -> None:
        endings, self._endings = self._endings, []
        for ending in endings:
            attempt, outcome = ending.attempt, ending.outcome
            if ending.late:
                usable = outcome.status in ("ok", "invalid") and attempt.is_current(self._loop)
                usable = usable and not self._loop.visits[attempt.item].is_out
            else:
                usable = attempt.is_awaited(self._loop)
            if usable and ending.holds:
                self._applied.append(ending)
                self._note(Held(outcome.at, outcome.code, outcome.message, attempt.item))
            elif usable:
                units = self._units
                if self._loop.fan or attempt.report.access:
                    check = partial(checked_for_room, self.program, self._loop, outcome)
                    outcome = await self.resources.sidelane.run(self._dispatcher.account(is_settling=True), check)
                self._applied.append(replace(ending, outcome=outcome))
                cost = self._loop.cost
                await self._apply(outcome, urgent=not (attempt.is_free and outcome.status == "ok" and not outcome.cost))
                self.admission.note_result(self.seat, attempt.operation.name, self._units - units)
                if outcome.cost is not None or attempt.operation.throttle:
                    surcharge = EXACT.subtract(self._loop.cost, cost)
                    self._side_writes += await self._permits.settlement(attempt, outcome, surcharge)
            elif ending.late:
                attempt.keep_evidence(ending)

    async def _take_reports(self) -> None:
        self._has_reports = False
        instance, id = self.stored.row.key
        bodies, has_more = await self.resources.transact(lambda tx: reports.endings(tx, instance, id), write=False)
        self._has_reports |= has_more
        for sender, body in bodies:
            read = partial(read_report, self.stored, self._loop, self.resources.agent.contracts, sender, body)
            try:
                heard = await self.resources.sidelane.run(self._dispatcher.account(), read)
            except Corrupt as error:
                await self.resources.block(self.stored.row, error.message)
                self.is_stale = True
                return
            if heard:
                await self._apply(replace(heard, at=self.resources.store.now()))

    async def _obey(self) -> int | None:
        """Carry out the commands that are due, and say when to look at the others."""
        while not (self.resources.closing or self.is_stale or self._permits.asking):
            now, later = self.resources.store.now(), []
            for command in commands(self.program, self._loop):
                if command.ready_at > now:
                    later.append(command.ready_at)
                elif command.kind not in _ATTEMPTS and self._events and now >= self._commit_by:
                    return now  # steps that make no call must also be committed now and then
                elif command.kind == "dismiss" and self._events:
                    self._urgent = True  # the winner is on disk before any loser is stopped
                    return now
                elif wait_ms := await self._wait_ms(command) or await self._carry_out(command, now):
                    later.append(now + wait_ms)
                else:
                    break
            else:
                return min(later) if later else None
        return None

    async def _wait_ms(self, command: Command) -> int:
        """How long to put off a command that is due. Any attempt's end wakes the driver sooner."""
        visit = self._loop.visits.get(command.item)
        if visit and any(each.item == command.item and each.is_current(self._loop) for each in self._running):
            return HOLD_MS  # its earlier attempt is past its timeout, but alive
        if command.kind == "proceed" and not self._loop.steps:  # reaching the first step is not yet a turn
            return 0
        is_idle = not self._has_work_in_flight()
        if not self.admission.may_step(self.seat, is_idle):
            return _LONG_TURN_MS
        if command.kind not in _DISPATCHES:
            return 0
        if self._loop.fan:
            if (lanes := await self._dispatcher.check_inputs(self._loop)) is None:
                return 1
            if len(self._running) + len(self._intended) + len(self._side_writes) >= lanes:
                return _TURN_MS
        if command.kind == "spawn":
            return 0
        suspect = visit is not None and visit.crashes >= CRASHES_BEFORE_ISOLATION
        operation = self._dispatcher.operation(self._loop, command.item)
        contract = operation.contract
        is_limited = command.kind == "call" and (operation.throttle or operation.is_paid)
        self._limits = await self._permits.limits_on(operation) if is_limited else {}
        if self._limits and (wait_ms := self._wait_for_permit_ms()):
            return wait_ms
        if not self.admission.may_attempt(self.seat, contract.name, suspect, is_idle, len(self._intended)):
            return _TURN_MS
        if contract.skill_state != "write":
            return 0
        self._writer_turn = self._writer_turn or WriterTurn(self.resources.writers, self.stored.row, self.wake)
        return self._writer_turn.wait_ms(contract.timeout_ms)

    def _wait_for_permit_ms(self) -> int:
        wait_ms = self._permits.wait_ms(self._limits, self.resources.store.now())
        if not wait_ms and (self._events or self._intended):  # what came before is committed first
            self._urgent, wait_ms = True, 1
        return wait_ms

    def _require_room(self) -> None:
        self.admission.require_room(self.seat, is_idle=not self._has_work_in_flight())

    async def _carry_out(self, command: Command, now: int) -> int:
        """Say how long to put it off instead, if its work is large and memory is short."""
        try:
            match command.kind:
                case "call":
                    await self._call(command.item, now)
                case "proceed":
                    await self._apply(Proceeded(now), urgent=False)
                case "compute" | "compute_item":
                    await self._compute(command.item if command.kind == "compute_item" else None, now)
                case "time_out":
                    await self._apply(TimedOut(now))
                case "reconcile":
                    await self._reconcile(command.item, now)
                case "spawn":
                    await self._spawn(command.item, now)
                case "dismiss":
                    await self.resources.persist(
                        partial(trees.pass_down, self.resources.controls, self.stored.row.key, trees.stop)
                    )
                    self._note(Dismissed(now))
                    self._has_reports = self._was_woken = True
                case _:
                    assert_never(command.kind)
        except NoRoom:
            return _LONG_TURN_MS
        return 0

    async def _spawn(self, item: int, now: int) -> None:
        account = self._dispatcher.account(self._require_room)
        event, write = await self._dispatcher.spawn(self._loop, item, now, self.stored.journal_bytes, account)
        self.admission.grow(self.seat, account.spent // UNITS_PER_BYTE)
        await self._apply(event)
        if write:
            self._side_writes.append(write)

    async def _compute(self, item: int | None, now: int) -> None:
        account = self._dispatcher.account(self._require_room)
        account.spent = self._account.spent
        event = await self._dispatcher.compute(self._loop, item, now, self.stored.journal_bytes, account)
        self.admission.grow(self.seat, (account.spent - self._account.spent) // UNITS_PER_BYTE)
        self._account.spent = account.spent
        # Another worker would read another time, so this one is committed before any operation sees it.
        await self._apply(event, urgent="now" in event.used)

    async def _call(self, item: int, now: int) -> None:
        account = self._dispatcher.account(self._require_room)
        event, argument = await self._dispatcher.propose(self._loop, item, now, self.stored.journal_bytes, account)
        if event is None:
            return
        if self._limits and isinstance(event, Intent):
            event = await self._permits.objection(self._limits, self._loop, event) or event
        if not isinstance(event, Intent):
            if (
                isinstance(event, Refused)
                and event.code == "invalid_input"
                and await self._leave_to_another_version(event.item)
            ):
                return
            await self._apply(event)
        elif not self.resources.closing:
            self._note(event, urgent=False)
            attempt = self._attempt(item, argument)
            attempt.size = self.admission.plan(self.seat, attempt.operation.name, account.spent)
            if self._limits:
                self._side_writes.append(self._permits.ask(self._limits, attempt))
            if attempt.is_free and not self._urgent and now < self._commit_by:
                self._launch(attempt)
            else:
                self._intended.append(attempt)

    async def _reconcile(self, item: int, now: int) -> None:
        try:
            argument, fits = await self._dispatcher.argument(self._loop, item), True
        except Invalid:  # a redeploy changed the contract, so there is no reconciler for this input
            if await self._leave_to_another_version(item):
                return
            argument, fits = None, False
        if not self.resources.closing:
            self._note(Asked(now, item))
            self._intended.append(attempt := self._attempt(item, argument))
            if not fits:
                attempt.callee = None

    async def _leave_to_another_version(self, item: int) -> bool:
        """Give the loop back, if the input that this worker refuses was meant for another version of the operation."""
        others = await self.resources.transact(partial(input_types.meant_for, row=self.stored.row), write=False)
        if is_leaving := await self._dispatcher.fits_only_another(self._loop, item, others):
            version = version_of(self._dispatcher.operation(self._loop, item).contract)
            self.seat.leaving = Needs(refusals=self.seat.refusals | {version})
        return is_leaving

    def _attempt(self, item: int, argument: object) -> Attempt:
        operation = self._dispatcher.operation(self._loop, item)
        attempt = Attempt(
            self.resources,
            self.admission,
            self.seat,
            self.stored.row,
            self._loop,
            item,
            operation,
            argument,
            self._receive,
        )
        attempt.started, attempt.account = self.stored.started, self._dispatcher.account()
        return attempt

    def _launch(self, attempt: Attempt) -> None:
        self._running[attempt] = None
        attempt.report.cancelled = self.stored.loop.is_winding_down
        attempt.launch(self._alarm)

    def _receive(self, attempt: Attempt, ending: Ending | None) -> None:
        if ending:
            self._endings.append(ending)
            if attempt.account.spent:
                self.admission.grow(self.seat, attempt.account.spent // UNITS_PER_BYTE)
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
        if self._running and not self.is_busy:  # all are past their timeouts, and may never end
            self.admission.free_slot(self.seat)
        if ms is not None:
            self._alarm.set(self._alarm.time() + max(ms, 1) / 1000)
        self._woken = asyncio.Future(loop=self._alarm.events)
        return self._woken

    async def _commit(self, now: int, release: bool) -> None:
        writes = self._side_writes + self._joining
        for ending in self._applied:
            if ending.attempt.report.access and ending.outcome.status == "ok":
                writes[:0] = ending.attempt.side_writes()
        build = partial(
            commit_of,
            self.stored,
            self._events,
            self._loop,
            now,
            release=release,
            side_writes=writes,
            units=self._units,
            needs=self.seat.leaving.to_text() if self.seat.leaving else "",
        )
        if self._units > SLICE:  # its values are large, so encoding them takes a while
            commit = await self.resources.sidelane.run_aside(
                Account(self.stored.row.instance, UNLIMITED, is_settling=True), build
            )
        else:
            commit = build()
        self.is_committing = True
        at = await self.resources.commit(commit, alone=len(self.admission.seats) == 1)
        if isinstance(at, Refusal):
            await self._remedy(at)
        self.is_committing = False
        if writes and any(write.has_readied for write in writes):
            self.admission.wake()
        if not isinstance(at, int):
            self.is_stale |= at is None or at.remedy != "queue"
            return
        if self._permits.asking:
            self._permits.granted()
        before, transitions = self.stored.row, self._transitions
        self.stored = commit.after if at == now else replace(commit.after, row=replace(commit.after.row, updated_at=at))
        self.holds_lease, self._applied = not release, []
        self._rewind()
        if self._running and self._loop.is_winding_down:
            for attempt in self._running:
                attempt.report.cancelled = True
        intended, self._intended = self._intended, []
        for attempt in intended:
            if attempt.is_awaited(self._loop):
                self._launch(attempt)
        announce(self.resources.observers, before, transitions, self.stored)
        for write in commit.side_writes:
            if new := write.new_loop:
                self.resources.started(new)
        self._answer_waiters()

    async def _remedy(self, refusal: Refusal) -> None:
        if refusal.remedy == "queue":
            self._permits.refused(self.resources.store.now())
            self._intended.clear()
            self._rewind()
            return
        ending = next(each for each in reversed(self._applied) if each.attempt.item == refusal.item)
        attempt = ending.attempt
        match refusal.remedy:
            case "wait":
                await asyncio.sleep(self.resources.store.database.poll_ms / 1000)
            case "repeat":
                self._applied.remove(ending)
                self._rewind()
                rivals = min(self.admission.in_flight.total + len(self.admission.seats), 100)
                await asyncio.sleep(random.uniform(0, rivals / 500))
                if attempt.is_awaited(self._loop):
                    argument = await self._dispatcher.argument(self._loop, attempt.item)
                    self._intended.append(self._attempt(attempt.item, argument))
            case "hold":
                self._applied.remove(ending)
                self._hold = (attempt, refusal)
            case _:
                assert_never(refusal.remedy)

    async def _reload(self) -> None:
        self.is_stale, row = False, self.stored.row
        try:
            stored = await self.resources.loader.loop(row.key, self.stored)
        except Corrupt:  # it is blocked or stopped, under a new epoch
            self.holds_lease, self.stored = False, replace(self.stored, row=replace(row, epoch=row.epoch + 1))
            return
        except NotFound:  # finished and pruned in the meantime
            self.holds_lease = False
            return
        self.holds_lease = (stored.row.epoch, stored.row.worker) == (row.epoch, row.worker)
        self.stored = stored
        if self._joining:  # it may now have more to do than the call that was refused
            self.seat.leaving, self._joining = None, []
        self._dispatcher.rewind()
        self._has_reports = bool(stored.loop.children)
        self._rewind()
        if not self.holds_lease:
            return
        for attempt in list(self._running):
            attempt.report.cancelled |= self._loop.is_winding_down
            if attempt.is_free and not attempt.is_current(self._loop):
                self._abandon(attempt).cancel()
        self._intended = [attempt for attempt in self._intended if attempt.is_awaited(self._loop)]
        if self._hold and self._hold[0].is_awaited(self._loop):
            self._note(Held(self.resources.store.now(), self._hold[1].code, self._hold[1].message, self._hold[0].item))
        self._account_for_the_missing(orphaned=False, closed=self.resources.closing)
        self._answer_waiters()

    def _account_for_the_missing(self, orphaned: bool, closed: bool) -> None:
        """An attempt that is on record as out, and is not this driver's, was lost when its worker died or closed."""
        own = [*self._running, *self._intended, *(ending.attempt for ending in self._endings)]
        accounted = {attempt.item for attempt in own if attempt.is_awaited(self._loop)}
        lost = [item for item, visit in self._loop.visits.items() if visit.is_out and item not in accounted]
        if lost or orphaned:
            log(logging.INFO, self.stored.row, self._loop.node, "is being recovered")
            for event in recovery(lost, self.stored.row.updated_at, self.resources.store.now(), closed=closed):
                self._note(event)

    def _answer_waiters(self) -> None:
        row = self.stored.row
        if row.status != "running":
            self.resources.waiters.answer(row.key, None if row.lineage else self.stored)  # a tree's view takes a read

    async def _leave(self) -> None:
        """Without the lease, results are only evidence. This worker takes the loop again only once they are in."""
        self._end_writer_turn()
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
