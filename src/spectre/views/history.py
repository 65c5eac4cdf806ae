"""A journal, told as what happened."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, assert_never

from msgspec import convert
from msgspec.structs import replace

from spectre.engine.commands import is_blocked
from spectre.engine.events import (
    Amended,
    Asked,
    Computed,
    Decided,
    Dismissed,
    Event,
    Forwarded,
    Held,
    Intent,
    Origin,
    Outcome,
    Paused,
    Proceeded,
    Recovered,
    Refused,
    Reported,
    Requested,
    Resolved,
    Resumed,
    Signalled,
    Spawned,
    Started,
    Stopped,
    TimedOut,
    Unfunded,
)
from spectre.engine.proposals import input_of
from spectre.engine.state import Loop
from spectre.engine.transitions import walk
from spectre.engine.visits import target_of
from spectre.errors import Invalid, join
from spectre.program.nodes import CallNode, StepWork
from spectre.program.program import Program
from spectre.values.moments import moment
from spectre.values.portable import MIB, Record, Value, copy, size_of
from spectre.views.summaries import error_of

_MOST_INPUT_BYTES = 64 * MIB
_OUTCOMES = {"ok": "result", "invalid": "invalid_result"}
_ANSWERED_BY = {"flying": None, "asking": "reconciler"}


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
    work: str | None = None
    child: str | None = None
    """The id of a child, whose Work is `work`."""
    line: int | None = None
    """The node's line, in a script."""
    input: Value = None
    """If it was asked for: what an attempt or a child was given."""


def history(program: Program, journal: Iterable[Event], inputs: bool = False) -> Iterator[HistoryEntry]:
    for before, event, after in walk(program, journal):
        yield from entries(program, before, event, after, inputs)


def late_entries(program: Program, evidence: Sequence[Value]) -> list[HistoryEntry]:
    return [replace(entry, line=program.lines.get(entry.node)) for entry in convert(evidence, list[HistoryEntry])]


def detached(entry: HistoryEntry) -> HistoryEntry:
    """With values of its own, so that whoever changes them changes no state and no Program."""
    if entry.value is None and entry.input is None:
        return entry
    return replace(entry, value=copy(entry.value), input=copy(entry.input))


def with_bounded_inputs(told: Iterable[HistoryEntry]) -> Iterator[HistoryEntry]:
    """A journal does not repeat an input, so a small one can stand for very many bytes of them."""
    size = 0
    for entry in told:
        if entry.input is not None and (size := size + size_of(entry.input)) > _MOST_INPUT_BYTES:
            message = f"together they pass the limit of {_MOST_INPUT_BYTES // MIB} MiB; ask for fewer with `last`"
            raise Invalid.at("inputs", "too_large", message)
        yield entry


def entries(program: Program, before: Loop, event: Event, after: Loop, inputs: bool = False) -> Iterator[HistoryEntry]:
    """What one transition adds to a loop's history."""
    at = moment(event.noticed_at if isinstance(event, Outcome) and event.noticed_at else event.at)
    line_of = program.lines.get
    if fields := _told(program, before, event, after):
        if inputs and isinstance(event, Intent | Spawned):
            fields["input"] = input_of(program, before, event.item)
        yield HistoryEntry(at=at, node=before.node, line=line_of(before.node), **fields)
    step = before.visit
    for node in after.trail:
        counted = program.nodes[node].is_step and step < after.visit
        if counted:
            step += 1
        yield HistoryEntry("arrived", at, node, step if counted else None, line=line_of(node))
    if after.end or (is_blocked(after) and not is_blocked(before)):
        error = error_of(program, after)
        code, message = (error.code, error.message) if error else (None, None)
        yield HistoryEntry(after.end or "blocked", at, after.node, code=code, message=message, line=line_of(after.node))


def _told(program: Program, before: Loop, event: Event, after: Loop) -> dict[str, Any] | None:
    """The kind and the particulars of an event's own entry, if it has one."""
    match event:
        case Started(origin=origin):
            return {"kind": "started", "value": origin and _of_origin(origin), "by": event.by}
        case Proceeded():
            return None
        case Computed(error=error):
            if error:
                return {"kind": "formula_failed", "item": event.item, "code": error.code, "message": error.message}
            return {"kind": "computed", "item": event.item, "value": event.values}
        case Intent():
            return {"kind": "intent", **_of_visit(program, after, event.item)}
        case Requested():
            calls = [
                {"operation": call.operation, "input": call.input, "item": call.item if after.fan else None}
                for call in event.calls
            ]
            return {"kind": "approval_requested", "step": before.visit, "value": calls}
        case Decided():
            kind = "approved" if event.approved else "rejected"
            return {"kind": kind, "step": before.visit, "by": event.by, "message": event.reason}
        case Asked():
            return {"kind": "reconciling", **_of_visit(program, before, event.item)}
        case Refused():
            return {"kind": "refused", **_of_visit(program, before, event.item), **_cause(event)}
        case Outcome():
            return {
                "kind": _OUTCOMES.get(event.status, event.status),
                **_of_visit(program, before, event.item),
                **_cause(event),
                "value": event.value if event.status == "ok" else event.details,
                "by": _ANSWERED_BY.get(before.visits[event.item].phase, "late attempt"),
                "duration_ms": event.elapsed_ms,
                "cost": event.cost,
                "receipt": event.receipt,
            }
        case Resolved():
            kind = "retry_ordered" if event.status == "retry" else "resolved"
            visit = _of_visit(program, before, event.item)
            return {"kind": kind, **visit, **_cause(event), "value": event.value, "by": event.by}
        case Amended():
            return {"kind": "amended", "value": {join(*path): value for path, value in event.changes}, "by": event.by}
        case Signalled(signal=signal):
            return {"kind": "signalled", "code": signal.name, "value": signal.payload, "by": signal.by}
        case Held():
            return {"kind": "held", "code": event.code, "message": event.message}
        case Spawned():
            return {"kind": "child_started", **_of_child(program, before, event.item, event.id)}
        case Reported(error=error):
            return {
                "kind": f"child_{event.status}",
                **_of_child(program, before, event.item, event.id),
                "value": event.value,
                "code": error and error.code,
                "message": error and error.message,
                "duration_ms": event.duration_ms,
                "cost": event.used.cost or None,
            }
        case Forwarded(signal=signal):
            return {"kind": "forwarded", "code": signal.name, "child": event.to, "by": signal.by}
        case Unfunded() | Dismissed():
            return None
        case TimedOut():
            return {"kind": "timed_out"}
        case Recovered():
            return {"kind": "recovered"}
        case Paused():
            return {"kind": "paused", "by": event.by}
        case Resumed():
            return {"kind": "resumed", "by": event.by}
        case Stopped():
            return {"kind": "stop_requested", "by": event.by}
        case _:
            assert_never(event)


def _of_origin(origin: Origin) -> dict[str, Value]:
    told = {"rerun_of": origin.loop_id, "from_step": origin.step}
    if origin.kept:
        told["kept"] = sorted(item for item, _ in origin.kept.results)
    return told | {"result": origin.supplied.value} if origin.supplied else told


def _of_visit(program: Program, loop: Loop, item: int) -> dict[str, Any]:
    visit = loop.visits.get(item)
    if not isinstance(node := target_of(program, loop, item), CallNode):  # a child was refused
        return _of_child(program, loop, item, None)
    return {
        "step": loop.visit,
        "operation": node.operation_ref,
        "item": item if loop.fan else None,
        "attempt_id": visit and loop.attempt_id(item, visit.attempt),
    }


def _of_child(program: Program, loop: Loop, item: int, id: str | None) -> dict[str, Any]:
    (work,) = target_of(program, loop, item).works().values()
    is_alone = isinstance(program.nodes[loop.node], StepWork)
    return {"step": loop.visit, "work": work, "item": None if is_alone else item, "child": id}


def _cause(event: Refused | Outcome | Resolved) -> dict[str, Any]:
    return {"code": event.code or None, "message": event.message or None}
