"""A real loop's journal, as recordings."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, starmap
from typing import Any

from msgspec.structs import replace

from spectre.contracts.authority import Limits
from spectre.engine.computing import Identity, first_surroundings, surroundings_of
from spectre.engine.events import (
    REDECLARED,
    TOO_COSTLY,
    Amended,
    Asked,
    Computed,
    Decided,
    Event,
    Held,
    Intent,
    Outcome,
    Refused,
    Reported,
    Requested,
    Resolved,
    Spawned,
    Started,
    Stopped,
    TimedOut,
)
from spectre.engine.proposals import input_of
from spectre.engine.state import Loop
from spectre.engine.transitions import Transition, walk
from spectre.engine.visits import target_of
from spectre.engine.waits import open_ids
from spectre.program.nodes import Wait
from spectre.program.program import Program
from spectre.rehearsal.approvals import PastAnswer
from spectre.rehearsal.recordings import (
    DISCARDED,
    Amendment,
    Call,
    CallSource,
    Computation,
    Decision,
    EarlySignal,
    RecordedChild,
    RecordedError,
    RecordedSignal,
    RecordedUsage,
    Recording,
    Refusal,
    Request,
    Resolution,
    Start,
    Stop,
    Timeout,
    recording_to_data,
)
from spectre.rehearsal.tape import Owner, Place, Question, item_of, name_of
from spectre.values.canonical import digest_of
from spectre.values.moments import moment
from spectre.values.portable import Value

HOST_REFUSALS = (REDECLARED, "authority_denied", "no_profile", "journal_too_large")
"""The refusals that do not follow from the Program and its values."""
_SOURCES: dict[str, CallSource] = {"flying": "attempt", "asking": "reconciler"}


def export(program: Program, journal: Iterable[Event], within: Owner = None) -> list[dict[str, Value]]:
    """One loop's. A tree's are its root's, and each descendant's `within` its id."""
    return [recording_to_data(recording) for recording in Recorder(program, within).record(walk(program, journal))]


class Recorder:
    def __init__(self, program: Program, within: Owner) -> None:
        self._program, self._within = program, within
        self._arrivals: Counter[str] = Counter()
        self._occurrences: Counter[tuple[str, str]] = Counter()
        self._began: dict[int, int] = {}
        self._children: dict[int, RecordedChild] = {}
        """Those that have not reported."""
        self._identity: Identity | None = None
        self.times: list[int] = []
        """What the clock read at each moment."""
        self.begun: set[tuple[Place, int]] = set()
        """The branches of races that were started."""

    def record(self, transitions: Iterable[Transition]) -> Iterator[Recording]:
        recordings = chain(chain.from_iterable(starmap(self._of_transition, transitions)), self._unreported())
        return (replace(each, within=self._within) for each in recordings) if self._within else recordings

    def _unreported(self) -> Iterator[Recording]:
        yield from self._children.values()

    def _of_transition(self, before: Loop, event: Event, after: Loop) -> Iterator[Recording]:
        if isinstance(event, Intent | Spawned) and before.fan and before.fan.is_race:
            self.begun.add((Place.of(before, self._arrivals), event.item))
        if isinstance(event, Intent | Asked):
            self._began[event.item] = self._next_moment(event)
        elif isinstance(event, Spawned):
            self._children[event.item] = self._child(before, event)
        elif recording := self._of_event(before, event):
            yield replace(recording, moment=self._next_moment(event))
        if _is_too_costly_at_a_wait(self._program, before, after):
            yield from self._early_signals(before, event, after)
        else:  # a signal counts from when a wait took it, which may be long after it came
            for signal in after.signals[len(before.signals) :]:
                yield RecordedSignal(name=signal.name, payload=signal.payload, moment=self._next_moment(event))
        yield from self._arrive(event, after.trail)

    def _early_signals(self, before: Loop, event: Event, after: Loop) -> Iterator[EarlySignal]:
        """All that the loop held, since those that did not fit were paid for too."""
        node, taken = after.trail[0], {signal.wait_id for signal in after.signals[len(before.signals) :]}
        for signal in before.inbox:
            if signal.wait_id in (None, *taken, *open_ids(before, signal.name)):
                arrival, moment = self._arrivals[node] + 1, self._next_moment(event)
                yield EarlySignal(node=node, arrival=arrival, name=signal.name, payload=signal.payload, moment=moment)

    def _child(self, loop: Loop, event: Spawned) -> RecordedChild:
        node, arrival, _ = Place.of(loop, self._arrivals)
        work, fields = self._asked(loop, event.item)
        return RecordedChild(
            id=event.id, work=work, **fields, node=node, arrival=arrival, began=self._next_moment(event)
        )

    def _next_moment(self, event: Event) -> int:
        self.times.append(event.at)
        return len(self.times) - 1

    def _arrive(self, event: Event, trail: tuple[str, ...]) -> list[Recording]:
        self._arrivals.update(trail)
        return []

    def _of_event(self, loop: Loop, event: Event) -> Recording | None:
        match event:
            case Started():
                start = self._start(event)
                return None if start == Start() else start
            case Computed():
                return self._computation(loop, event)
            case Outcome():
                return self._call(loop, event)
            case Reported():
                return replace(self._children.pop(event.item), dismissed=loop.is_winding_down)
            case Held(item=int(item)):
                return self._call(loop, Outcome(0, "unknown", item, code=DISCARDED))
            case Resolved():
                error = RecordedError(event.code, event.message, details=event.details) if event.code else None
                visit = self._visit(loop, event.item)
                return Resolution(**visit, status=event.status, value=event.value, error=error)
            case TimedOut() if loop.waiting and loop.waiting.signal:
                names = list(loop.waiting.numbers)
                return Timeout(name=names if len(names) > 1 else names[0])
            case Refused():
                error = RecordedError(event.code, event.message, details=event.details)
                return Refusal(**self._place(loop), item=event.item, error=error, fatal=event.fatal)
            case Requested():
                return Request(**self._place(loop), items=[call.item for call in event.calls])
            case Decided():
                return Decision(approved=event.approved, by=event.by, reason=event.reason)
            case Amended():
                changes = {".".join(path): value for path, value in event.changes}
                return Amendment(**self._place(loop), changes=changes)
            case Stopped():
                return Stop(**self._place(loop))
            case _:
                return None

    def _start(self, event: Started) -> Start:
        used = self._used_at_start(event)
        if any(isinstance(node, Wait) and node.until is not None for node in self._program.nodes.values()):
            used = used | {"now": event.at}  # such a wait fails if its deadline is too far ahead
        limits = event.limits if event.parent or self._must_be_recorded(event.limits) else None
        is_child, value_limit = event.parent is not None, event.max_value_bytes
        return Start(
            origin=event.origin, limits=limits, is_child=is_child, max_value_bytes=value_limit, **self._setting(used)
        )

    def _computation(self, loop: Loop, event: Computed) -> Computation | None:
        setting, error = self._setting(self._used(loop, event)), event.error
        refusal = RecordedError(error.code, error.message) if error and error.code in HOST_REFUSALS else None
        if not (setting or refusal):
            return None
        node, arrival, _ = Place.of(loop, self._arrivals)
        return Computation(node=node, arrival=arrival, item=event.item, error=refusal, **setting)

    def _used_at_start(self, event: Started) -> dict[str, Value]:
        return event.used

    def _used(self, loop: Loop, event: Computed) -> dict[str, Value]:
        return event.used

    def _setting(self, used: dict[str, Value]) -> dict[str, Any]:
        """`loop` is recorded only when it is first read, or has changed."""
        setting = {"seed": used["seed"]} if "seed" in used else {}
        if "now" in used:
            setting["now"] = moment(used["now"])
        if used.get("loop", self._identity) != self._identity:
            setting["loop"] = self._identity = used["loop"]
        return setting

    def _must_be_recorded(self, limits: Limits) -> bool:
        """Whether a rehearsal under the default limits could go differently.

        A lower cost or count of attempts need not be recorded, because reaching it leaves a Refusal.
        """
        usual = Limits().overridden_by(self._program.budget)
        return (limits.steps, limits.duration_ms) != (usual.steps, usual.duration_ms) or limits.within(usual) != limits

    def _call(self, loop: Loop, outcome: Outcome) -> Call:
        visit = loop.visits[outcome.item]
        error = RecordedError(outcome.code, outcome.message, outcome.retryable, outcome.details)
        return Call(
            **self._visit(loop, outcome.item),
            status=outcome.status,
            value=outcome.value,
            error=error if outcome.code else None,
            receipt=outcome.receipt,
            usage=RecordedUsage(outcome.cost, outcome.elapsed_ms, outcome.jitter),
            terms=visit.terms,
            source=_SOURCES.get(visit.phase, "late"),
            began=self._began.pop(outcome.item, None),
        )

    def _visit(self, loop: Loop, item: int) -> dict[str, Any]:
        operation, fields = self._asked(loop, item)
        return {"operation_ref": operation, **fields}

    def _asked(self, loop: Loop, item: int) -> tuple[str, dict[str, Any]]:
        """The operation or Work of an item, and the fields by which its recording is found."""
        name = name_of(target_of(self._program, loop, item))
        input_digest = digest_of(input_of(self._program, loop, item))
        self._occurrences[name, input_digest] += 1
        return name, {
            "input_digest": input_digest,
            "occurrence": self._occurrences[name, input_digest],
            "item": item_of(self._program, loop, item),
        }

    def _place(self, loop: Loop) -> dict[str, Any]:
        place = Place.of(loop, self._arrivals)._asdict()
        if (fan := loop.fan) and fan.inputs and fan.inputs.length < len(fan.items):
            place["before_item"] = fan.inputs.length
        return place


def _is_too_costly_at_a_wait(program: Program, before: Loop, after: Loop) -> bool:
    has_failed = after.error is not None and after.error.code == TOO_COSTLY
    return has_failed and bool(before.inbox and after.trail) and isinstance(program.nodes[after.node], Wait)


class FullRecorder(Recorder):
    """For replay: it also records what the formulas of a changed Program could read, and the old ones did not."""

    def __init__(self, program: Program, changed: Program, named: Identity, within: Owner) -> None:
        super().__init__(program, within)
        self._changed, self._named = changed, named
        self.answers: dict[tuple[Place, Question], PastAnswer] = {}
        """Where a call was asked about again, as after a restore, only the last answer counts."""

    def _of_transition(self, before: Loop, event: Event, after: Loop) -> Iterator[Recording]:
        for recording in super()._of_transition(before, event, after):
            if isinstance(recording, Decision):
                place, decision = Place.of(before, self._arrivals), replace(recording, within=self._within)
                for call in before.held_calls:
                    input_digest = digest_of(input_of(self._program, before, call.item))
                    question = Question(call.operation, input_digest, item_of(self._program, before, call.item))
                    self.answers[place, question] = PastAnswer(question, decision)
            yield recording

    def _used_at_start(self, event: Started) -> dict[str, Value]:
        return {
            "now": event.at,
            "seed": first_surroundings(event.nonce, event.at).seed,
            "loop": self._named,
        } | event.used

    def _used(self, loop: Loop, event: Computed) -> dict[str, Value]:
        return {"now": event.at, "seed": surroundings_of(loop, event.at).seed} | event.used

    def _arrive(self, event: Event, trail: tuple[str, ...]) -> list[Recording]:
        """A node that has gained a formula reads the time at which the past loop arrived there."""
        found: list[Recording] = []
        for node in trail:
            self._arrivals[node] += 1
            if node in self._changed.formulas and node not in self._program.formulas:
                found.append(Computation(node=node, arrival=self._arrivals[node], now=moment(event.at)))
        return found
