"""Carrying out the engine's commands for one loop, as far as admission, permits and other writers allow."""

from functools import partial
from typing import Any, assert_never

from spectre.agent.operation import Operation
from spectre.engine.commands import FIRST_CALL, Command, commands, later_branches
from spectre.engine.events import Asked, Dismissed, Intent, Proceeded, Refused, TimedOut
from spectre.engine.visits import CRASHES_BEFORE_ISOLATION
from spectre.errors import Invalid
from spectre.store import input_types
from spectre.store.permits import Limits, UseLine
from spectre.worker import trees
from spectre.worker.admission import UNITS_PER_BYTE, Admission, NoRoom, Seat
from spectre.worker.attempts import Attempt
from spectre.worker.dispatch import Dispatcher
from spectre.worker.draft import Draft
from spectre.worker.flights import Flights
from spectre.worker.needs import Needs, version_of
from spectre.worker.permits import Permits
from spectre.worker.resources import Resources
from spectre.worker.writers import WriterTurn

HOLD_MS = 1_000
"""Through a back-off longer than this, the loop is given back."""
_TURN_MS, _LONG_TURN_MS = 20, 250
"""When to ask admission again."""
_ATTEMPTS = ("call", "reconcile")
_DISPATCHES = (*_ATTEMPTS, "spawn")


class Pilot:
    def __init__(
        self,
        resources: Resources,
        admission: Admission,
        seat: Seat,
        dispatcher: Dispatcher,
        draft: Draft,
        flights: Flights,
    ) -> None:
        self._resources, self._admission, self._seat = resources, admission, seat
        self._dispatcher, self._draft, self._flights = dispatcher, draft, flights
        self.permits = Permits(resources.quotas, draft.stored.row)
        self.writer_turn: WriterTurn | None = None
        self.has_reports = bool(draft.loop.children)
        self._limits: Limits = {}
        """The throttle and the quota on the call that is about to be made."""

    async def obey(self) -> int | None:
        """Carry out the commands that are due, and say when to look at the others."""
        draft = self._draft
        while not (self._resources.closing or draft.is_stale or self.permits.asking):
            now, later = self._resources.store.now(), []
            for command in self._commands():
                if command is FIRST_CALL and self._is_unhindered():
                    wait_ms = 0
                elif command.ready_at > now:
                    wait_ms = command.ready_at - now
                elif command.kind not in _ATTEMPTS and draft.events and now >= draft.commit_by:
                    return now  # steps that make no call must also be committed now and then
                elif command.kind == "dismiss" and draft.events:
                    draft.is_urgent = True  # the winner is on disk before any loser is stopped
                    return now
                else:
                    wait_ms = await self._wait_ms(command)
                if wait_ms := wait_ms or await self._carry_out(command, now):
                    later.append(now + wait_ms)
                elif command is FIRST_CALL and draft.loop.visits:
                    return None  # nothing is due before that attempt ends
                else:
                    break
            else:
                return min(later) if later else None
        return None

    async def line_to_join(self, now: int) -> UseLine | None:
        """Where the loop waits for its turn without a lease, if it has nothing to do but calls that were refused."""
        loop, pending = self._draft.loop, self._commands()
        if not (any(each.ready_at <= now for each in pending) and all(each.kind == "call" for each in pending)):
            return None
        operations = {self._dispatcher.operation(loop, each.item) for each in pending}
        return self.permits.line_to_join([await self.permits.limits_on(each) for each in operations])

    async def repeat(self, attempt: Attempt) -> None:
        """Make an attempt again, under the intent that it has."""
        argument = await self._dispatcher.argument(self._draft.loop, attempt.item)
        self._flights.intended.append(self._attempt(attempt.item, attempt.operation, argument))

    def end_writer_turn(self) -> None:
        if self.writer_turn:
            self.writer_turn.end()
        self.writer_turn = None

    def _commands(self) -> list[Command]:
        """A branch that was refused a permit lets the others go first."""
        program, loop, permits = self._draft.program, self._draft.loop, self.permits
        if permits.closed_until and (others := later_branches(program, loop)):
            return sorted(commands(program, loop) + others, key=lambda command: command.item in permits.refused_items)
        return commands(program, loop)

    def _is_unhindered(self) -> bool:
        """A quick way to know that `_wait_ms` would not put off a lone call."""
        self._limits = {}
        binding = self._dispatcher.binding(self._draft.loop, 0)
        return not binding.takes_turns and self._admission.waves_through(self._seat)

    async def _wait_ms(self, command: Command) -> int:
        """How long to put off a command that is due. Any attempt's end wakes the driver sooner."""
        loop, flights = self._draft.loop, self._flights
        visit = loop.visits.get(command.item)
        if visit and any(each.item == command.item and each.is_current(loop) for each in flights.running):
            return HOLD_MS  # its earlier attempt is past its timeout, but alive
        if command.kind == "proceed" and not loop.steps:  # reaching the first step is not yet a turn
            return 0
        is_idle = not flights.has_work(loop)
        if not self._admission.may_step(self._seat, is_idle):
            return _LONG_TURN_MS
        if command.kind not in _DISPATCHES:
            return 0
        if loop.fan:
            if (lanes := await self._dispatcher.check_inputs(loop)) is None:
                return 1
            if len(flights.running) + len(flights.intended) + len(self._draft.side_writes) >= lanes:
                return _TURN_MS
        if command.kind == "spawn":
            return 0
        operation = self._dispatcher.operation(loop, command.item)
        is_limited = command.kind == "call" and (operation.throttle or operation.is_paid)
        self._limits = await self.permits.limits_on(operation) if is_limited else {}
        if self._limits and (wait_ms := self._wait_for_permit_ms()):
            return wait_ms
        is_suspect = visit is not None and visit.crashes >= CRASHES_BEFORE_ISOLATION
        if not self._admission.may_attempt(self._seat, operation.name, is_suspect, is_idle, len(flights.intended)):
            return _TURN_MS
        if operation.contract.skill_state != "write":
            return 0
        self.writer_turn = self.writer_turn or WriterTurn(self._resources.writers, self._draft.stored.row, flights.wake)
        return self.writer_turn.wait_ms(operation.contract.timeout_ms)

    def _wait_for_permit_ms(self) -> int:
        wait_ms = self.permits.wait_ms(self._limits, self._resources.store.now())
        if not wait_ms and (self._draft.events or self._flights.intended):  # what came before is committed first
            self._draft.is_urgent, wait_ms = True, 1
        return wait_ms

    def _require_room(self) -> None:
        self._admission.require_room(self._seat, is_idle=not self._flights.has_work(self._draft.loop))

    async def _carry_out(self, command: Command, now: int) -> int:
        """Say how long to put it off instead, if its work is large and memory is short."""
        try:
            match command.kind:
                case "call":
                    await self._call(command.item, now)
                case "proceed":
                    await self._draft.apply(Proceeded(now), urgent=False)
                case "compute" | "compute_item":
                    await self._compute(command.item if command.kind == "compute_item" else None, now)
                case "time_out":
                    await self._draft.apply(TimedOut(now))
                case "reconcile":
                    await self._reconcile(command.item, now)
                case "spawn":
                    await self._spawn(command.item, now)
                case "dismiss":
                    await self._dismiss(now)
                case _:
                    assert_never(command.kind)
        except NoRoom:
            return _LONG_TURN_MS
        return 0

    async def _call(self, item: int, now: int) -> None:
        draft, dispatcher = self._draft, self._dispatcher
        binding, account = dispatcher.binding(draft.loop, item), dispatcher.account(self._require_room)
        event, argument = await dispatcher.propose(binding, draft.loop, item, now, draft.stored.journal_bytes, account)
        if event is None:
            return
        if self._limits and isinstance(event, Intent):
            event = await self.permits.objection(self._limits, draft.loop, event) or event
        if not isinstance(event, Intent):
            misfit = event if isinstance(event, Refused) and event.code == "invalid_input" else None
            if not (misfit and await self._leave_to_another_version(misfit.item)):
                await draft.apply(event)
        elif not self._resources.closing:
            draft.note(event, urgent=False)
            attempt = self._attempt(item, binding.operation, argument)
            attempt.size = self._admission.plan(self._seat, binding.operation.name, account.spent)
            if self._limits:
                draft.side_writes.append(self.permits.ask(self._limits, attempt))
            if attempt.is_free and not draft.is_urgent and now < draft.commit_by:
                self._flights.launch(attempt, draft.stored.loop)
            else:
                self._flights.intended.append(attempt)

    async def _compute(self, item: int | None, now: int) -> None:
        draft, account = self._draft, self._dispatcher.account(self._require_room)
        account.spent = draft.account.spent
        event = await self._dispatcher.compute(draft.loop, item, now, draft.stored.journal_bytes, account)
        self._admission.grow(self._seat, (account.spent - draft.account.spent) // UNITS_PER_BYTE)
        draft.account.spent = account.spent
        # Another worker would read another time, so this one is committed before any operation sees it.
        await draft.apply(event, urgent="now" in event.used)

    async def _reconcile(self, item: int, now: int) -> None:
        try:
            argument, fits = await self._dispatcher.argument(self._draft.loop, item), True
        except Invalid:  # a redeploy changed the contract, so there is no reconciler for this input
            if await self._leave_to_another_version(item):
                return
            argument, fits = None, False
        if not self._resources.closing:
            self._draft.note(Asked(now, item))
            attempt = self._attempt(item, self._dispatcher.operation(self._draft.loop, item), argument)
            self._flights.intended.append(attempt)
            if not fits:
                attempt.callee = None

    async def _spawn(self, item: int, now: int) -> None:
        draft, account = self._draft, self._dispatcher.account(self._require_room)
        event, write = await self._dispatcher.spawn(draft.loop, item, now, draft.stored.journal_bytes, account)
        self._admission.grow(self._seat, account.spent // UNITS_PER_BYTE)
        await draft.apply(event)
        if write:
            draft.side_writes.append(write)

    async def _dismiss(self, now: int) -> None:
        stop_children = partial(trees.pass_down, self._resources.controls, self._draft.stored.row.key, trees.stop)
        await self._resources.persist(stop_children)
        self._draft.note(Dismissed(now))
        self.has_reports = self._flights.was_woken = True

    async def _leave_to_another_version(self, item: int) -> bool:
        """Give the loop back, if the input that this worker refuses was meant for another version of the operation."""
        loop, row = self._draft.loop, self._draft.stored.row
        others = await self._resources.transact(partial(input_types.meant_for, row=row), write=False)
        if is_leaving := await self._dispatcher.fits_only_another(loop, item, others):
            version = version_of(self._dispatcher.operation(loop, item).contract)
            self._seat.leaving = Needs(refusals=self._seat.refusals | {version})
        return is_leaving

    def _attempt(self, item: int, operation: Operation[..., Any], argument: object) -> Attempt:
        draft = self._draft
        return Attempt(
            self._flights.base, draft.stored, draft.loop, item, operation, argument, self._dispatcher.account()
        )
