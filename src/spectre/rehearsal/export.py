"""A real loop's journal, as recordings."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from msgspec.structs import replace

from spectre.contracts.authority import Limits
from spectre.engine.events import (
    Amended,
    Asked,
    Event,
    Held,
    Intent,
    Outcome,
    Refused,
    Resolved,
    Started,
    Stopped,
    TimedOut,
)
from spectre.engine.state import Loop
from spectre.engine.transitions import Transition, input_of, walk
from spectre.engine.visits import call_node
from spectre.program.program import Program
from spectre.rehearsal.recordings import (
    DISCARDED,
    Amendment,
    Call,
    CallSource,
    RecordedError,
    RecordedSignal,
    RecordedUsage,
    Recording,
    Refusal,
    Resolution,
    Start,
    Stop,
    Timeout,
    recording_to_data,
)
from spectre.rehearsal.tape import Place
from spectre.values.canonical import digest_of
from spectre.values.portable import Value

_SOURCES: dict[str, CallSource] = {"flying": "attempt", "asking": "reconciler"}


def export(program: Program, journal: Iterable[Event]) -> list[dict[str, Value]]:
    return [recording_to_data(recording) for recording in Recorder(program).record(walk(program, journal))]


class Recorder:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._arrivals: Counter[str] = Counter()
        self._occurrences: Counter[tuple[str, str]] = Counter()
        self._began: dict[int, int] = {}

    def record(self, transitions: Iterable[Transition]) -> Iterator[Recording]:
        moments = count()
        for before, event, after in transitions:
            if isinstance(event, Intent | Asked):
                self._began[event.item] = next(moments)
            elif recording := self._of_event(before, event):
                yield replace(recording, moment=next(moments))
            # A signal counts from when a wait took it, which may be long after it came.
            for signal in after.signals[len(before.signals) :]:
                yield RecordedSignal(name=signal.name, payload=signal.payload, moment=next(moments))
            self._arrivals.update(after.trail)

    def _of_event(self, loop: Loop, event: Event) -> Recording | None:
        match event:
            case Started():
                limits = event.limits if self._must_be_recorded(event.limits) else None
                return Start(origin=event.origin, limits=limits) if event.origin or limits else None
            case Outcome():
                return self._call(loop, event)
            case Held(item=int(item)):
                return self._call(loop, Outcome(0, "unknown", item, code=DISCARDED))
            case Resolved():
                error = RecordedError(event.code, event.message) if event.code else None
                visit = self._visit(loop, event.item)
                return Resolution(**visit, status=event.status, value=event.value, error=error)
            case TimedOut() if loop.waiting and loop.waiting.signal:
                return Timeout(name=loop.waiting.signal)
            case Refused():
                error = RecordedError(event.code, event.message)
                return Refusal(**self._place(loop), item=event.item, error=error, fatal=event.fatal)
            case Amended():
                changes = {".".join(path): value for path, value in event.changes}
                return Amendment(**self._place(loop), changes=changes)
            case Stopped():
                return Stop(**self._place(loop))
            case _:
                return None

    def _must_be_recorded(self, limits: Limits) -> bool:
        """Whether a rehearsal under the default limits could go differently.

        A lower cost or count need not be recorded, because reaching it leaves a Refusal.
        """
        usual = Limits().overridden_by(self._program.budget)
        return limits.duration_ms != usual.duration_ms or limits.within(usual) != limits

    def _call(self, loop: Loop, outcome: Outcome) -> Call:
        visit = loop.visits[outcome.item]
        return Call(
            **self._visit(loop, outcome.item),
            status=outcome.status,
            value=outcome.value,
            error=RecordedError(outcome.code, outcome.message, outcome.retryable) if outcome.code else None,
            receipt=outcome.receipt,
            usage=RecordedUsage(outcome.cost, outcome.elapsed_ms, outcome.jitter),
            terms=visit.terms,
            source=_SOURCES.get(visit.phase, "late"),
            began=self._began.pop(outcome.item, None),
        )

    def _visit(self, loop: Loop, item: int) -> dict[str, Any]:
        operation = call_node(self._program, loop).operation_ref
        input_digest = digest_of(input_of(self._program, loop, item))
        self._occurrences[operation, input_digest] += 1
        return {
            "operation_ref": operation,
            "input_digest": input_digest,
            "occurrence": self._occurrences[operation, input_digest],
            "item": item if loop.fan else None,
        }

    def _place(self, loop: Loop) -> dict[str, Any]:
        return Place.of(loop, self._arrivals)._asdict()
