"""A real loop's journal, as recordings."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from spectre.engine.events import Amended, Event, Held, Outcome, Refused, Resolved, Started, Stopped, TimedOut
from spectre.engine.history import walk
from spectre.engine.state import Loop
from spectre.engine.transitions import input_of
from spectre.engine.visits import call_node
from spectre.program.program import Program
from spectre.rehearsal.recordings import (
    Amendment,
    Answer,
    Call,
    RecordedError,
    RecordedUsage,
    Recording,
    Refusal,
    Rerun,
    Resolution,
    Stop,
    Timeout,
    recording_to_data,
)
from spectre.values.canonical import digest_of
from spectre.values.portable import Value

DISCARDED = "result_discarded"
"""The code of an attempt whose result could not be committed, and that ran again."""


def export(program: Program, journal: Iterable[Event]) -> list[dict[str, Value]]:
    return [recording_to_data(recording) for recording in recordings_of(program, walk(program, journal))]


def recordings_of(program: Program, transitions: Iterable[tuple[Loop, Event, Loop]]) -> Iterator[Recording]:
    seen: Counter[tuple[str, str]] = Counter()

    def identity(loop: Loop, item: int) -> dict[str, Any]:
        key = call_node(program, loop).operation_ref, digest_of(input_of(program, loop, item))
        seen[key] += 1
        return {
            "operation_ref": key[0],
            "input_digest": key[1],
            "occurrence": seen[key],
            "item": item if loop.fan else None,
        }

    for before, event, after in transitions:
        match event:
            case Started(origin=origin) if origin:
                yield Rerun(origin=origin)
            case Outcome():
                visit = before.visits[event.item]
                yield Call(
                    **identity(before, event.item),
                    status=event.status,
                    value=event.value,
                    error=RecordedError(event.code, event.message, event.retryable) if event.code else None,
                    receipt=event.receipt,
                    usage=RecordedUsage(event.cost, event.elapsed_ms, event.jitter),
                    terms=visit.terms,
                    source="attempt"
                    if visit.phase == "flying"
                    else "reconciler"
                    if visit.phase == "asking"
                    else "late",
                )
            case Held(item=int(item)):
                terms = before.visits[item].terms
                yield Call(
                    **identity(before, item),
                    status="unknown",
                    error=RecordedError(DISCARDED),
                    terms=terms,
                    source="attempt",
                )
            case Resolved():
                error = RecordedError(event.code, event.message) if event.code else None
                yield Resolution(**identity(before, event.item), status=event.status, value=event.value, error=error)
            case Refused():
                yield Refusal(
                    step=before.visit,
                    item=event.item,
                    error=RecordedError(event.code, event.message),
                    fatal=event.fatal,
                )
            case TimedOut() if before.waiting and before.waiting.signal:
                yield Timeout(name=before.waiting.signal)
            case Amended():
                yield Amendment(step=before.visit, arrived=before.arrived, changes=list(event.changes))
            case Stopped():
                yield Stop(step=before.visit, arrived=before.arrived)
        for signal in after.signals[len(before.signals) :]:
            yield Answer(name=signal.name, payload=signal.payload)
