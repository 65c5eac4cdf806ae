"""The real engine, with a tape of recordings where the worker would be. Nothing here can call a host's operation."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from heapq import heappop, heappush

from msgspec import Struct
from msgspec.structs import replace

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Registry, Terms
from spectre.engine import controls
from spectre.engine.events import (
    Amended,
    Asked,
    Event,
    Held,
    Outcome,
    Paused,
    Proceeded,
    Refused,
    Resolved,
    Resumed,
    Started,
    Stopped,
    TimedOut,
)
from spectre.engine.state import Loop, Signal
from spectre.engine.transitions import Command, advance, begin, commands, input_of, propose
from spectre.engine.visits import call_node
from spectre.errors import Conflict, Invalid, OperationError, join, quote
from spectre.program.program import Program
from spectre.rehearsal.export import DISCARDED
from spectre.rehearsal.recordings import Amendment, Answer, Call, RecordedError, Refusal, Rerun, Resolution, Tape
from spectre.values.canonical import digest_of
from spectre.values.portable import Value, measure

Step = tuple[Loop, Event, Loop]


class Need(Struct, frozen=True):
    """What the loop asked for, and the tape does not have."""

    node: str
    operation: str | None = None
    input_digest: str | None = None
    signal: str | None = None

    def __str__(self) -> str:
        if self.operation is None:
            return f"the signal {quote(self.signal)} at {quote(self.node)}"
        return f"{quote(self.operation)} at {quote(self.node)}, with the input digest {self.input_digest}"


class Player:
    """With `computed` operations it replays a Program that may have changed, and so holds recordings more loosely.

    An `each` starts every item that it may as early as it may, and ends them in the order of their recordings.
    So the items that start before a failure are those that started in the real loop.
    """

    def __init__(
        self,
        program: Program,
        input: Value,
        limits: Limits,
        tape: Tape,
        registry: Registry | None,
        computed: Mapping[str, Callable[[Value], Value]] | None = None,
    ) -> None:
        self.program, self.tape, self.registry, self.computed = program, tape, registry, computed
        position = tape.peek("origin")
        rerun = None if position is None else tape.take(position)
        self.loop = begin(
            program,
            Started(0, 1, "rehearsal", limits, input, origin=rerun.origin if isinstance(rerun, Rerun) else None),
        )
        self.need: Need | None = None
        self._flying: list[tuple[int, int, Call]] = []
        self._digests: dict[tuple[int, int], str] = {}

    def play(self) -> Iterator[Step]:
        """Go as far as the tape allows. If that is short of where the loop could go, `need` says why."""
        while not self.loop.end and (events := self._next()):
            for event in events:
                if (
                    isinstance(event, Outcome | Refused | TimedOut)
                    and self.tape.peek("control", self.loop.visit, False) is not None
                ):
                    # A control came between this node and the next, so the loop must halt there as it did then.
                    halted = advance(self.program, advance(self.program, self.loop, Paused(0)), event)
                    after = (
                        replace(advance(self.program, halted, Resumed(0)), hold=halted.hold)
                        if not halted.end
                        else halted
                    )
                else:
                    after = advance(self.program, self.loop, event)
                before, self.loop = self.loop, after
                yield before, event, after

    def _next(self) -> list[Event]:
        self.need = None
        control = self.tape.peek("control", self.loop.visit, self.loop.arrived)
        recording = None if control is None else self.tape.recordings[control]
        if control is not None and isinstance(recording, Amendment):
            self.tape.take(control)
            if events := self._amend(recording):
                return events
            return self._next()
        asked = commands(self.program, self.loop)
        if self.loop.waiting or not self.loop.arrived:
            return self._stop(control) or (self._answer() if self.loop.waiting else [Proceeded(0)])
        refused: list[Event] = []
        for command in asked:
            events = self._dispatch(command, stopping_at=control)
            if events and not isinstance(events[0], Refused):
                return events
            refused = refused or events
        return self._earliest(control, refused)

    def _earliest(self, stop: int | None, refused: list[Event]) -> list[Event]:
        """Of all that could happen now, what was recorded first."""
        choices: list[tuple[int, Callable[[int], list[Event]]]] = []
        if self._flying:
            choices.append((self._flying[0][0], self._land))
        for item, visit in self.loop.visits.items():
            found = None if visit.is_out else self._peek(item)
            if found and (visit.phase == "blocked" if isinstance(found[1], Resolution) else found[1].source == "late"):
                choices.append((found[0], partial(self._settle, item)))
        if stop is not None:
            choices.append((stop, self._stop))
        if (refusal := self.tape.peek("refusal", self.loop.visit)) is not None:
            choices.append((refusal, self._refuse))
        if choices:
            position, act = min(choices, key=lambda choice: choice[0])
            return act(position)
        return refused

    def _dispatch(self, command: Command, stopping_at: int | None) -> list[Event]:
        node, item = call_node(self.program, self.loop), command.item
        compute = (self.computed or {}).get(node.operation_ref)
        found = None if compute else self._peek(item)
        recording = found[1] if found else None
        if recording and not self._is_attempt(recording):
            return []
        if command.kind == "reconcile":
            event: Event = Asked(0, item)
        else:
            contract = self.registry.contracts.get(node.operation_ref) if self.registry else None
            terms = (isinstance(recording, Call) and recording.terms) or (contract.terms(node) if contract else Terms())
            check = (
                partial(self.registry.check_input, node.operation_ref) if self.registry and contract else lambda _: None
            )
            event, _ = propose(self.program, self.loop, item, 0, terms=terms, limits=self.loop.limits, prepare=check)
            if isinstance(event, Refused):
                return [event]
        if compute and stopping_at is None:
            return [event, _computed(compute, input_of(self.program, self.loop, item), item)]
        if found is None or not isinstance(recording, Call):
            self.need = self.need or Need(node.id, node.operation_ref, self._digest(item))
            return []
        self.tape.take(found[0])
        heappush(self._flying, (found[0], item, recording))
        return [event]

    def _land(self, _: int) -> list[Event]:
        position, item, recording = heappop(self._flying)
        if recording.error and recording.error.code == DISCARDED:
            return [Held(0, DISCARDED, "", item), Resumed(0)]
        return [self._outcome(position, item, recording)]

    def _settle(self, item: int, position: int) -> list[Event]:
        recording = self.tape.take(position)
        if isinstance(recording, Call):
            return [self._outcome(position, item, recording)]
        assert isinstance(recording, Resolution)
        error = recording.error or RecordedError("")
        return [Resolved(0, recording.status, item, recording.value, error.code, error.message)]

    def _outcome(self, position: int, item: int, recording: Call) -> Outcome:
        error, usage, status = recording.error or RecordedError(recording.status), recording.usage, recording.status
        asking = self.loop.visits[item].phase == "asking"
        if asking and error.code == "not_applied":
            status = "not_applied"
        elif status == "not_applied" and not asking:
            raise Invalid.at(
                join("recordings", position), "malformed_recording", "only a reconciler answers not_applied"
            )
        outcome = Outcome(
            0,
            status,
            item,
            recording.value,
            elapsed_ms=usage.duration_ms,
            cost=usage.cost,
            receipt=recording.receipt,
            jitter=usage.jitter,
        )
        if status != "ok":
            return replace(outcome, code=error.code, message=error.message or error.code, retryable=error.retryable)
        # What a real loop recorded has passed its contract; what a person wrote has not.
        if recording.source is None and self.registry and recording.operation_ref in self.registry.contracts:
            try:
                return replace(outcome, value=self.registry.check_output(recording.operation_ref, recording.value))
            except Invalid as fault:
                return replace(outcome, status="invalid", value=None, code=fault.code, message=fault.message)
        return outcome

    def _answer(self) -> list[Event]:
        waiting = self.loop.waiting
        assert waiting is not None
        if waiting.signal is None:
            return [TimedOut(0)]
        self.need = Need(self.loop.node, signal=waiting.signal)
        if (position := self.tape.peek("wait", waiting.signal)) is None:
            return []
        events: list[Event] = [TimedOut(0)]
        try:
            if isinstance(recording := self.tape.recordings[position], Answer):
                events = controls.signal(self.program, self.loop, 0, Signal(waiting.signal, recording.payload))
            elif waiting.deadline is None:
                raise Invalid("this wait has no timeout")
        except Invalid as error:
            if self.computed is None:
                raise Invalid.at(join("recordings", position), "malformed_recording", error.message) from None
            return []
        self.tape.take(position)
        return events

    def _amend(self, recording: Amendment) -> list[Event]:
        try:
            controls.require_amendable(self.program, self.loop, recording.changes)
            advance(self.program, self.loop, event := Amended(0, tuple(recording.changes)))
        except (Invalid, Conflict) as error:
            if self.computed is None:
                raise Invalid.at("recordings", "malformed_recording", f"an amendment is refused: {error}") from None
            return []  # the changed Program would have refused it
        return [event]

    def _stop(self, position: int | None) -> list[Event]:
        return [] if position is None or not self.tape.take(position) else [Stopped(0)]

    def _refuse(self, position: int) -> list[Event]:
        recording, fan = self.tape.take(position), self.loop.fan
        assert isinstance(recording, Refusal)
        if recording.item >= (len(fan.items) if fan else 1):
            raise Invalid.at(join("recordings", position), "malformed_recording", "its visit has no such item")
        return [Refused(0, recording.error.code, recording.error.message, recording.item, recording.fatal)]

    def _peek(self, item: int) -> tuple[int, Call | Resolution] | None:
        try:
            input_digest = self._digest(item)
        except Invalid:  # the engine refuses this visit itself
            return None
        operation = call_node(self.program, self.loop).operation_ref
        position = self.tape.peek_visit(
            operation, input_digest, item if self.loop.fan else None, self.computed is not None
        )
        recording = None if position is None else self.tape.recordings[position]
        return (position, recording) if position is not None and isinstance(recording, Call | Resolution) else None

    def _digest(self, item: int) -> str:
        if item not in self.loop.visits or (self.loop.visit, item) not in self._digests:
            self._digests[self.loop.visit, item] = digest_of(input_of(self.program, self.loop, item))
        return self._digests[self.loop.visit, item]

    @staticmethod
    def _is_attempt(recording: Call | Resolution) -> bool:
        return isinstance(recording, Call) and recording.source != "late"


def _computed(compute: Callable[[Value], Value], input: Value, item: int) -> Outcome:
    try:
        measure(value := compute(input), "result")
    except OperationError as error:
        return Outcome(0, "error", item, code=error.code, message=error.message)
    except Invalid as error:
        return Outcome(0, "invalid", item, code=error.code, message=error.message)
    return Outcome(0, "ok", item, value)
