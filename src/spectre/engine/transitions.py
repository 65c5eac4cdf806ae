"""The engine: `begin` and `advance` turn events into state.

A new event is applied with `judge`, which runs the checks and adds their verdicts to it for the journal.
"""

from collections.abc import Iterable, Iterator
from typing import TypeAlias, assert_never

from msgspec.structs import replace

from spectre.engine import approvals, children, fans, flow, visits, waits
from spectre.engine.events import (
    CLOSED,
    CRASHED,
    ENGINE,
    REVOKED,
    Amended,
    Asked,
    Computed,
    Decided,
    Dismissed,
    Event,
    Forwarded,
    Held,
    Intent,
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
from spectre.engine.moving import leave
from spectre.engine.state import IDLE_JUDGE, Failure, Joining, Loop
from spectre.engine.verdicts import Judge, Precedent, authored
from spectre.errors import Invalid
from spectre.program.expressions import evaluate
from spectre.program.program import Program
from spectre.values.meter import pace
from spectre.values.paths import Tree
from spectre.values.portable import Value, ValueLimit
from spectre.values.types import whatever_the_cost

Transition: TypeAlias = tuple[Loop, Event, Loop]
"""An event, between the states before and after it."""
_EVENT_UNITS = 10_000


def begin(program: Program, started: Started) -> Loop:
    """A loop before its first node. Its input has been checked by `check_start`."""
    if not 1 <= started.engine <= ENGINE:
        raise newer_engine(started.engine)
    origin, input = started.origin, started.input
    loop = Loop(
        engine=started.engine,
        nonce=started.nonce,
        limits=started.limits,
        input=input,
        max_value_bytes=started.max_value_bytes,
        node=origin.node if origin else program.entry,
        state=Tree(
            origin.state if origin else evaluate(program.initial, {"input": input}, started.computed, checks=False)
        ),
    )
    if origin:
        loop.last_result, loop.counters, loop.signals = origin.last_result, origin.counters, origin.signals
        loop.kept = origin.kept
    if started.parent:
        loop.is_child, loop.signals = True, started.parent.signals
    return loop


def newer_engine(engine: int) -> Invalid:
    message = f"the loop has engine version {engine}, and this Spectre knows only up to {ENGINE}; upgrade Spectre"
    return Invalid(message, code="newer_engine")


def check_start(program: Program, input: Value, computed: list[Value] | None = None) -> None:
    """Refuse an input that the Program cannot start from. A first state with formulas is checked given their values."""
    if computed is None:
        program.input.check(input, "input")
    if computed is not None or not program.has_initial_formulas:
        program.state.check(evaluate(program.initial, {"input": input}, computed or ()), "the initial state")


def advance(program: Program, before: Loop, event: Event) -> Loop:
    """Apply an event from the journal."""
    if before.engine > 1:
        return _transition(program, before, event, Precedent(event.verdicts, checks=False))
    with whatever_the_cost():
        return _transition(program, before, event, Precedent(event.verdicts, checks=True))


def judge(program: Program, before: Loop, event: Event) -> tuple[Event, Loop]:
    """Apply a new event, and give it as it must be journaled. Raises `Invalid` for a control that does not fit."""
    judging = Judge()
    if before.max_value_bytes is None:
        loop = _transition(program, before, event, judging)
    else:
        with ValueLimit(before.max_value_bytes):
            loop = _transition(program, before, event, judging)
    return replace(event, verdicts=judging.refusals) if judging.refusals or event.verdicts else event, loop


def judge_all(program: Program, loop: Loop, events: Iterable[Event]) -> list[Transition]:
    transitions = []
    for event in events:
        judged, after = judge(program, loop, event)
        transitions.append((loop, judged, after))
        loop = after
    return transitions


def _transition(program: Program, before: Loop, event: Event, judging: Judge) -> Loop:
    loop = replace(before, trail=(), judge=judging)
    onward = False  # only a worker's events go on to the next node; a control just records
    error = None
    match event:
        case Intent():
            visits.dispatch(loop, event)
        case Outcome():
            visits.conclude(program, loop, event)
            onward = True
        case Proceeded():
            onward = True
        case Computed():
            loop.computations += 1
            if event.item is None:
                loop.computed, error = event.values, event.error
            else:
                fans.take_input(program, loop, event.item, event)
            onward = True
        case Refused():
            visits.refuse(program, loop, event)
            onward = True
        case Requested():
            approvals.hold(loop, event)
        case Decided():
            approvals.decide(loop, event)
        case Spawned():
            children.spawn(loop, event)
        case Reported():
            children.take_report(program, loop, event)
            onward = True
        case Unfunded():
            loop.activity = loop.fan and replace(loop.fan, is_short=True)
        case Dismissed():
            loop.activity = loop.fan and replace(loop.fan, is_dismissed=True)
        case Forwarded():
            _forward(loop, event)
        case Asked():
            visits.put(loop, event.item, replace(loop.visits[event.item], phase="asking"))
        case TimedOut():
            waits.time_out(program, loop)
            onward = True
        case Recovered():
            loop.commit_intent_first = True
        case Held():
            if not (loop.hold and loop.hold.code == REVOKED):  # a revocation is for good
                loop.hold = Failure(event.code, event.message)
            if event.item is not None:
                visits.put(loop, event.item, replace(loop.visits[event.item], phase="due", ready_at=0))
        case Paused():
            loop.paused, loop.restored = True, loop.restored or event.restored
            if event.restored:  # the original may have used them
                loop.approved = {}
        case Resumed():
            loop.paused, loop.restored, loop.hold = False, False, None
        case Stopped():
            loop.paused, loop.stopping, loop.held_calls = False, True, ()
        case Amended():
            _amend(program, loop, event)
        case Resolved():
            approvals.ask_again(loop, event.item)
            visits.resolve(program, loop, event)
        case Signalled():
            loop.inbox += (event.signal,)
            loop.received += 1
            waits.take_signal(program, loop, event.signal)
        case Started():
            raise Invalid("a loop starts only once", code="corrupt")
        case _:
            assert_never(event)
    if type(race := loop.activity) is Joining and race.is_over:
        visits.drop_losers(program, loop, race)
    if loop.stopping and not loop.end:
        visits.wind_down(loop)
    elif onward and not loop.paused and not (before.activity is not None and flow.begins_a_transition(program, loop)):
        flow.flow(program, loop, event.at, error)
    loop.judge = IDLE_JUDGE
    return loop


def advance_all(program: Program, loop: Loop, events: Iterable[Event]) -> Loop:
    for event in events:
        pace(_EVENT_UNITS)
        loop = advance(program, loop, event)
    return loop


def walk(program: Program, journal: Iterable[Event]) -> Iterator[Transition]:
    """Each event of a whole journal, between the states before and after it."""
    events = iter(journal)
    started = next(events)
    assert isinstance(started, Started)
    loop = begin(program, started)
    yield loop, started, loop
    for event in events:
        pace(_EVENT_UNITS)
        before, loop = loop, advance(program, loop, event)
        yield before, event, loop


def _forward(loop: Loop, event: Forwarded) -> None:
    if event.inbox is not None:
        loop.inbox = loop.inbox[: event.inbox] + loop.inbox[event.inbox + 1 :]
    if event.signal.signal_id is not None:
        loop.forwarded += (event.signal.signal_id,)


def _amend(program: Program, loop: Loop, event: Amended) -> None:
    with loop.judge as checks:
        for path, value in event.changes:
            loop.state = loop.state.write(path, value, checks=checks)
        if checks:
            authored(program.state).check(loop.state.value, "state")
    loop.held_calls = ()  # their inputs may have changed
    # No visit has begun, so the loop arrives again and reads its items or computes its formulas anew.
    if loop.fan or loop.computed:
        loop.steps -= len(loop.fan.items) if loop.fan else 1
        leave(loop, loop.node)


def recovery(lost: Iterable[int], last_commit: int, now: int, *, closed: bool = False) -> list[Event]:
    """The events that account for a worker's end with these items out. None began after its last commit."""
    code, message = CRASHED, "its worker died or lost its lease while the attempt was in flight"
    if closed:
        code, message = CLOSED, "its worker was closed while the attempt was in flight"
    return [
        Recovered(now),
        *(Outcome(last_commit, "unknown", item, code=code, message=message, noticed_at=now) for item in lost),
    ]
