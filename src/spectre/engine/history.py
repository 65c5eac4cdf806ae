"""A journal, told as what happened; and the point in it from which a rerun begins."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias

from msgspec.structs import replace

from spectre.engine.events import (
    Amended,
    Asked,
    Event,
    Held,
    Intent,
    Origin,
    Outcome,
    Proceeded,
    Refused,
    Resolved,
    Signalled,
    Started,
    Stopped,
    TimedOut,
)
from spectre.engine.state import Loop
from spectre.engine.transitions import advance, begin, is_blocked, replay
from spectre.engine.views import error_of, moment
from spectre.engine.visits import call_node
from spectre.errors import Conflict, Invalid, join, nearest, quote
from spectre.program.nodes import Fail, counts_as_step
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


def rerun_origin(
    program: Program, loop_id: str, journal: Iterable[Event], from_step: int | str | None
) -> tuple[Origin, list[Value]]:
    """Where a rerun begins, and the effects and Skill-state writes from there on that it would repeat."""
    steps: dict[str, int] = {}  # each node's last
    latest = asked = failed = None  # only these steps' states are kept: all of them could fill the memory
    effects: dict[tuple[int, int], Value] = {}
    for before, event, loop in walk(program, journal):
        if _fails_its_step(before, event, loop):
            failed = latest
        for stood in (*_waits_passed(program, before, event, loop), loop):
            if stood.arrived and not (stood.visits or (stood.fan and stood.fan.started)):
                latest, steps[stood.node] = stood, stood.visit
                asked = stood if from_step in (stood.visit, stood.node) else asked
        if isinstance(event, Outcome | Resolved) and _took_effect(before, event):
            effects[before.visit, event.item] = {
                "step": before.visit,
                "node": before.node,
                "operation": call_node(program, before).operation_ref,
                "item": event.item if before.fan else None,
            }
    if not loop.end:
        raise Conflict("only a finished loop can be rerun", code="loop_unfinished")
    between_nodes = loop.trail or not before.arrived or before.node != loop.node
    if between_nodes and (loop.end == "stopped" or counts_as_step(program.nodes[loop.node])):
        latest = replace(loop, visit=loop.visit + 1)  # it ended before this step could begin
        steps[latest.node] = latest.visit
        asked = latest if from_step in (latest.visit, latest.node) else asked
    if from_step is None and loop.end != "completed":
        asked = failed if failed and isinstance(program.nodes[loop.node], Fail) else latest
    if asked is None or not (from_step is None or type(from_step) in (int, str)):
        raise _no_such_step(steps, from_step)
    then, step = asked, asked.visit
    origin = Origin(loop_id, step, then.node, then.state.value, then.last_result, then.counters, then.signals)
    return origin, [effect for (visit, _), effect in sorted(effects.items()) if visit >= step]


def _waits_passed(program: Program, before: Loop, event: Event, after: Loop) -> Iterator[Loop]:
    """The loop as it would have stood at each wait that an early signal let it go straight through."""
    if (early := after.signals[len(before.signals) :]) and not isinstance(event, Signalled):
        loop = advance(program, replace(before, inbox=()), event)
        for signal in early:
            yield loop
            loop = replay(program, loop, [Signalled(event.at, signal), Proceeded(event.at)])


def _took_effect(loop: Loop, ending: Outcome | Resolved) -> bool:
    terms = loop.visits[ending.item].terms
    if ending.status == "ok":
        return terms.has_effect or terms.writes_skill_state
    return ending.status == "invalid" and terms.has_effect


def _fails_its_step(before: Loop, event: Event, after: Loop) -> bool:
    if not isinstance(event, Outcome | Resolved | Refused) or (after.arrived and after.visit == before.visit):
        return False
    return isinstance(event, Refused) or event.status != "ok" or bool(before.fan and before.fan.failures)


def _no_such_step(steps: dict[str, int], from_step: int | str | None) -> Invalid:
    known = ", ".join(f"{step} ({quote(node)})" for node, step in list(steps.items())[:20]) or "none"
    fault = "say which step to rerun from" if from_step is None else f"the loop has no step {quote(from_step)}"
    hint = nearest(from_step, steps) if type(from_step) is str else ""
    return Invalid.at("from_step", "unknown_step", fault + (hint or f"; its steps include {known}"))
