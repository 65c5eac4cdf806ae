"""Plays a loop from a tape of recordings. Nothing here calls an operation.

At each turn the player lists the moves that the loop allows, and makes the one that happened first. Exported
recordings have a `moment`, so they keep the journal's order. Those written by hand get a default order: controls,
then every dispatch that may start, then results, then failures. A move that has no recording comes last.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec import Struct

from spectre.contracts.authority import Limits
from spectre.engine import controls
from spectre.engine.commands import Command, commands, later_branches, status_of
from spectre.engine.computing import compute
from spectre.engine.events import (
    Asked,
    Computed,
    Decided,
    Event,
    Held,
    Intent,
    Proceeded,
    Refused,
    Requested,
    Resolved,
    Resumed,
    Signalled,
    TimedOut,
)
from spectre.engine.proposals import input_of, stops_all
from spectre.engine.state import Failure, HeldCall, Signal, Status, Waiting
from spectre.engine.transitions import Transition
from spectre.engine.visits import target_of
from spectre.errors import Conflict, Invalid, quote
from spectre.program.nodes import CallNode
from spectre.program.program import Program
from spectre.rehearsal.approvals import Host
from spectre.rehearsal.calls import outcome_of, result_of
from spectre.rehearsal.recordings import (
    DISCARDED,
    Amendment,
    Call,
    Computation,
    Decision,
    EarlySignal,
    Intervention,
    RecordedError,
    RecordedSignal,
    Recording,
    Refusal,
    Request,
    Resolution,
    Stop,
    Timeout,
)
from spectre.rehearsal.stand_in import Role, StandIn
from spectre.rehearsal.tape import Tape, describe_signals
from spectre.values.meter import pace
from spectre.values.portable import Value

CONTROL, DISPATCH, RESULT, FAILURE, LAST = -4, -3, -2, -1, inf
_MOVE_UNITS = 30_000
_BEFORE_ANY_DEADLINE = -1
"""When a recorded signal is sent. It may have come early, so it also answers a wait that is due at once."""


class Move(NamedTuple):
    order: float
    """Of the possible moves, the one with the lowest is made."""
    recording: Recording | None
    make: Callable[[], list[Event]]
    child: "Player | None" = None
    """It is played first."""


class Need(Struct, frozen=True):
    """What the loop asked for, and the tape does not have."""

    what: str
    input_digest: str | None = None


class Player(StandIn):
    """Plays a loop that starts no children."""

    def __init__(
        self,
        program: Program,
        input: Value,
        limits: Limits,
        max_value_bytes: int | None,
        tape: Tape,
        host: Host,
        role: Role,
    ) -> None:
        super().__init__(program, input, limits, max_value_bytes, tape, host, role)
        self.need: Need | None = None
        self._in_flight: dict[int, Call] = {}
        """By item, the recording that will end each attempt in flight."""

    def play(self) -> Iterator[tuple["Player", Transition]]:
        """Go as far as the tape allows, with any descendants. If the loop could go further, `need` says what for."""
        while not (self.loop.end or self.need) and (moves := list(self._moves())):
            pace(len(moves) * _MOVE_UNITS)
            move = min(moves, key=lambda move: move.order)
            if move.child:
                yield from move.child.play()
            try:
                for event in self._allowance.apart(move.make):
                    yield self, self._apply(event)
            except (Invalid, Conflict) as error:
                if move.recording is None:
                    raise
                self._reject(move.recording, error.message)

    @property
    def status(self) -> Status:
        """Once it has been played, children that it still waits for are blocked."""
        return "blocked" if self.loop.children else status_of(self.loop)

    def _reject(self, recording: Recording, reason: str) -> None:
        raise self.tape.fault(recording, reason)

    def _refusal_of(self, computation: Computation) -> RecordedError | None:
        return computation.error

    def _use(self, recording: Recording) -> None:
        self.tape.use(recording)

    # What could happen next.

    def _moves(self) -> Iterator[Move]:
        loop, asked = self.loop, commands(self.program, self.loop)
        uncomputed = asked[0].item if asked and asked[0].kind == "compute_item" else None
        intervention = self.tape.intervention(self.owner, self.place)
        if intervention and uncomputed in (None, intervention.before_item):
            yield self._recorded_move(intervention, CONTROL, partial(self._intervene, intervention))
        if loop.waiting:
            yield self._wait_move(loop.waiting)
        else:
            yield from map(self._command_move, asked)
            yield from self._moves_out_of_turn()
            yield from filter(None, map(self._visit_move, loop.visits))
        if loop.held_calls:
            yield self._decision_move() or Move(LAST, None, partial(self._note_need_of_approval, loop.held_calls[0]))

    def _moves_out_of_turn(self) -> Iterator[Move]:
        """Only an export can say that a branch passed one that waited for a permit."""
        if self.owner in self.tape.exported:
            moves = map(self._command_move, later_branches(self.program, self.loop))
            yield from (move for move in moves if move.recording and 0 <= move.order < LAST)

    def _decision_move(self) -> Move | None:
        if (decision := self.tape.decision(self._owners)) is None:
            return None
        return self._recorded_move(decision, RESULT, partial(self._decide, decision))

    def _wait_move(self, waiting: Waiting) -> Move:
        if waiting.signal is None:
            return Move(LAST, None, self._time_out)
        if ending := self.tape.end_of_wait(self._owners, waiting.numbers):
            return self._recorded_move(ending, RESULT, partial(self._end_wait, ending))
        return Move(LAST, None, partial(self._note_need, describe_signals(waiting.numbers)))

    def _command_move(self, command: Command) -> Move:
        if command.kind == "proceed":
            return Move(LAST, None, lambda: [Proceeded(self.setting.now)])
        if command.kind in ("compute", "compute_item"):
            return Move(LAST, None, partial(self._compute, command.item if self.loop.fan else None))
        if call := _call_answering(command, self._answers(command.item)):
            return Move(DISPATCH if call.began is None else call.began, call, partial(self._dispatch, command, call))
        return Move(self._order_of_unrecorded(command), None, partial(self._obey_unrecorded, command))

    def _order_of_unrecorded(self, command: Command) -> float:
        return LAST

    def _visit_move(self, item: int) -> Move | None:
        if call := self._in_flight.get(item):
            return self._recorded_move(
                call, RESULT if call.status == "ok" else FAILURE, partial(self._end_attempt, item, call)
            )
        match next(self._answers(item), None):
            case Call(source="late") as late:
                return self._recorded_move(late, RESULT, partial(self._end_attempt, item, late))
            case Resolution() as resolution if self.loop.visits[item].phase == "blocked":
                return self._recorded_move(resolution, FAILURE, partial(self._resolve, item, resolution))
            case _:
                return None

    def _recorded_move(self, recording: Recording, default_order: int, events: Callable[[], list[Event]]) -> Move:
        def make() -> list[Event]:
            self._use(recording)
            return events()

        return Move(default_order if recording.moment is None else recording.moment, recording, make)

    # The events of each move.

    def _compute(self, item: int | None) -> list[Event]:
        loop, setting, seed = self.loop, self.setting, None
        node, arrival, _ = self.place
        if recording := self.tape.computation(self.owner, node, arrival, item):
            self.tape.use(recording)
            setting.take(recording)
            if error := self._refusal_of(recording):
                return [Computed(setting.now, item=item, error=Failure(error.code, error.text, node, error.details))]
            seed = recording.seed
        surroundings = setting.of_computation(node, arrival, item, seed)
        return [self._allowance.within_step(partial(compute, self.program, loop, item, surroundings, setting.identity))]

    def _dispatch(self, command: Command, call: Call) -> list[Event]:
        event = self._propose(command)
        if isinstance(event, Intent | Asked):
            self.tape.use(call)
            self._in_flight[command.item] = call
        return [event]

    def _obey_unrecorded(self, command: Command) -> list[Event]:
        """Handle a command that has no recording. It needs one, unless the engine refuses the dispatch."""
        if not isinstance(event := self._propose(command), Intent | Asked):
            return [event]
        operation, input_digest, _ = self._question(command.item)
        callee = f"the reconciler of {quote(operation)}" if command.kind == "reconcile" else quote(operation)
        return self._note_need(callee, input_digest)

    def _note_need(self, what: str, input_digest: str | None = None) -> list[Event]:
        of_work = f" of {quote(self.program.id)}" if self.loop.is_child else ""
        self.need = Need(f"{what} at {quote(self.loop.node)}{of_work}", input_digest)
        return []

    def _note_need_of_approval(self, call: HeldCall) -> list[Event]:
        return self._note_need(f"an approval of {quote(call.operation)}")

    def _decide(self, decision: Decision) -> list[Event]:
        return controls.decide(self.loop, Decided(0, decision.approved, decision.by, decision.reason), None)

    def _end_attempt(self, item: int, call: Call) -> list[Event]:
        self._in_flight.pop(item, None)
        if call.error and call.error.code == DISCARDED:
            return [Held(0, DISCARDED, "", item), Resumed(0)]
        return [outcome_of(call, item, self.loop.visits[item].phase == "asking", self.registry)]

    def _resolve(self, item: int, resolution: Resolution) -> list[Event]:
        value, error = result_of(resolution, self.registry), resolution.error or RecordedError("")
        resolved = Resolved(0, resolution.status, item, value, error.code, error.text, details=error.details)
        return controls.resolve(self.loop, resolved)

    def _end_wait(self, ending: RecordedSignal | Timeout) -> list[Event]:
        if isinstance(ending, RecordedSignal):
            return controls.signal(self.program, self.loop, _BEFORE_ANY_DEADLINE, Signal(ending.name, ending.payload))
        return self._time_out()

    def _time_out(self) -> list[Event]:
        if not (asked := commands(self.program, self.loop)):
            raise Invalid("this wait has no timeout")
        self.setting.pass_until(asked[0].ready_at)
        return [TimedOut(0)]

    def _intervene(self, intervention: Intervention) -> list[Event]:
        match intervention:
            case Amendment():
                return controls.amend(self.program, self.loop, 0, intervention.changes)
            case Stop():
                return controls.stop(self.loop, 0)
            case EarlySignal():
                return [Signalled(0, Signal(intervention.name, intervention.payload))]
            case Refusal():
                return self._refuse(intervention)
            case Request():
                return self._request(intervention)

    def _request(self, request: Request) -> list[Event]:
        """An export says which calls were held, so it needs no rules."""
        loop, calls = self.loop, []
        for item in request.items:
            exists = item < (len(loop.fan.items) if loop.fan else 1) and loop.arrived and not loop.waiting
            if not (exists and isinstance(node := target_of(self.program, loop, item), CallNode)):
                raise Invalid("there is no such call to hold")
            input = self._allowance.apart(partial(input_of, self.program, loop, item))
            calls.append(HeldCall(node.operation_ref, input, 0, "", item))
        return [Requested(0, tuple(calls))]

    def _refuse(self, refusal: Refusal) -> list[Event]:
        fan, error = self.loop.fan, refusal.error
        refused = Refused(0, error.code, error.text, refusal.item, refusal.fatal, error.details)
        # An `each` checks every item's input before it starts one, so until then any item may be refused.
        unchecked = fan and not fan.has_begun and refusal.item < len(fan.items) and stops_all(fan, refused)
        if not (unchecked or self._call_command(refusal.item)):
            raise Invalid("there is no such dispatch to refuse")
        return [refused]


def _call_answering(command: Command, answers: Iterator[Call | Resolution]) -> Call | None:
    """The first of a visit's answers, if it is an answer to this command."""
    answer, source = next(answers, None), "reconciler" if command.kind == "reconcile" else "attempt"
    return answer if isinstance(answer, Call) and answer.source in (None, source) else None
