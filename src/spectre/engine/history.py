"""A journal, told as what happened."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias

from spectre.engine.events import (
    Amended,
    Asked,
    Event,
    Held,
    Intent,
    Origin,
    Outcome,
    Refused,
    Resolved,
    Signalled,
    Started,
    Stopped,
    TimedOut,
)
from spectre.engine.state import Loop
from spectre.engine.transitions import advance, begin, is_blocked
from spectre.engine.views import error_of, moment
from spectre.engine.visits import call_node
from spectre.errors import join
from spectre.program.nodes import counts_as_step
from spectre.program.program import Program
from spectre.values.portable import Record, Value

Transition: TypeAlias = tuple[Loop, Event, Loop]
"""An event, between the states before and after it."""

_OUTCOMES = {"ok": "result", "invalid": "invalid_result"}
_KINDS: dict[type, str] = {Stopped: "stop_requested", TimedOut: "timed_out", Asked: "reconciling"}
_SILENT = "proceeded"


class HistoryEntry(Record, frozen=True, omit_defaults=True):
    """One thing that happened. docs/reference.md lists the kinds."""

    kind: str
    at: datetime
    node: str
    step: int | None = None
    """The number of the visit's node among those that count as steps, as `rerun_loop` takes it."""
    operation: str | None = None
    item: int | None = None
    attempt_id: str | None = None
    value: Value = None
    code: str | None = None
    message: str | None = None
    by: str | None = None
    duration_ms: int | None = None
    cost: Decimal | None = None
    receipt: Value = None


def walk(program: Program, journal: Iterable[Event]) -> Iterator[Transition]:
    events = iter(journal)
    started = next(events)
    assert isinstance(started, Started)
    loop = begin(program, started)
    yield loop, started, loop
    for event in events:
        before, loop = loop, advance(program, loop, event)
        yield before, event, loop


def history(program: Program, journal: Iterable[Event]) -> Iterator[HistoryEntry]:
    for before, event, after in walk(program, journal):
        yield from entries(program, before, event, after)


def entries(program: Program, before: Loop, event: Event, after: Loop) -> Iterator[HistoryEntry]:
    """What one transition adds to a loop's history."""
    at = moment(event.at)
    kind = _KINDS.get(type(event), type(event).__name__.lower())
    fields: dict[str, Any] = {"kind": kind, **_particulars(program, before, event, after)}
    if fields["kind"] != _SILENT:
        yield HistoryEntry(at=at, node=before.node, **fields)
    step = before.visit
    for node in after.trail:
        counted = counts_as_step(program.nodes[node]) and step < after.visit
        step += counted
        yield HistoryEntry("arrived", at, node, step if counted else None)
    if after.end or (is_blocked(after) and not is_blocked(before)):
        error = error_of(program, after)
        code, message = (error.code, error.message) if error else (None, None)
        yield HistoryEntry(after.end or "blocked", at, after.node, code=code, message=message)


def _particulars(program: Program, before: Loop, event: Event, after: Loop) -> dict[str, Any]:
    match event:
        case Started(origin=Origin(loop_id=loop_id, step=step)):
            return {"value": {"rerun_of": loop_id, "from_step": step}}
        case Amended():
            return {"value": {join(*path): value for path, value in event.changes}}
        case Signalled(signal=signal):
            return {"code": signal.name, "value": signal.payload, "by": signal.by}
        case Held():
            return {"code": event.code, "message": event.message}
        case Intent() | Refused() | Asked() | Outcome() | Resolved():
            return _of_visit(program, after if isinstance(event, Intent) else before, event)
        case _:
            return {}


def _of_visit(program: Program, loop: Loop, event: Intent | Refused | Asked | Outcome | Resolved) -> dict[str, Any]:
    visit = loop.visits.get(event.item)
    fields = {
        "step": loop.visit,
        "operation": call_node(program, loop).operation_ref,
        "item": event.item if loop.fan else None,
        "attempt_id": visit and loop.attempt_id(event.item, visit.attempt),
        **{name: getattr(event, name, None) or None for name in ("code", "message", "by")},
        **{name: getattr(event, name, None) for name in ("value", "cost", "receipt")},
    }
    if isinstance(event, Resolved) and event.status == "retry":
        fields["kind"] = "retry_ordered"
    elif isinstance(event, Outcome) and visit:
        fields["kind"] = _OUTCOMES.get(event.status, event.status)
        fields["by"] = {"flying": None, "asking": "reconciler"}.get(visit.phase, "late attempt")
        fields["duration_ms"] = event.elapsed_ms
    return fields
