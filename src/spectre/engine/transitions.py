"""The engine: `begin` and `advance` turn events into state, and `commands` says what that state asks for.

A new event is applied with `judge`, which runs the checks and adds their verdicts to it for the journal.

Commands follow from the state alone, so a recovered loop asks for just what an unbroken one would.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse
from typing import Any, Literal, TypeAlias, assert_never

from msgspec import Struct
from msgspec.structs import replace

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Terms
from spectre.engine import approvals, children, fans, flow, visits, waits
from spectre.engine.approvals import Unapproved
from spectre.engine.computing import scope_of
from spectre.engine.events import (
    APPROVAL_DENIED,
    BUDGET_EXHAUSTED,
    CLOSED,
    CRASHED,
    ENGINE,
    FORMULA_FAILED,
    REDECLARED,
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
from spectre.engine.state import IDLE_JUDGE, Calling, Failure, Fan, Joining, Loop, Status, Waiting
from spectre.engine.verdicts import Judge, authored
from spectre.engine.wide import landed
from spectre.errors import Denied, Invalid
from spectre.program.expressions import evaluate
from spectre.program.nodes import Each, EachWork, Parallel, StepWork
from spectre.program.program import Program
from spectre.values.cost import EXACT
from spectre.values.meter import TooCostly, pace
from spectre.values.paths import Tree
from spectre.values.portable import Value, ValueLimit
from spectre.values.types import whatever_the_cost


class Command(Struct, frozen=True):
    """Something to do, once the clock reads `ready_at`."""

    kind: Literal["proceed", "compute", "compute_item", "call", "spawn", "dismiss", "reconcile", "time_out"]
    item: int = 0
    ready_at: int = 0


Transition: TypeAlias = tuple[Loop, Event, Loop]
"""An event, between the states before and after it."""
_EVENT_UNITS = 10_000
_PROCEED, _COMPUTE, _CALL = Command("proceed"), Command("compute"), Command("call")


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
        return _transition(program, before, event, Judge(event.verdicts, checks=False))
    with whatever_the_cost():
        return _transition(program, before, event, Judge(event.verdicts))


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
    if isinstance(race := loop.activity, Fan) and race.is_decided:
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


def commands(program: Program, loop: Loop) -> list[Command]:
    """Of an `each`'s unstarted items only the next is named; ask again once it has its intent."""
    if loop.end or loop.paused:
        return []
    match activity := loop.activity:
        case None:
            return [_COMPUTE if flow.needs_values(program, loop) else _PROCEED]
        case Calling():
            if loop.visits:
                return _for_visits(loop)
            return [_CALL] if _may_call(loop) else []
        case Fan():
            if activity.inputs and activity.inputs.length < len(activity.items) and _may_call(loop):
                return [Command("compute_item", activity.inputs.length)]
            if loop.children and loop.is_winding_down and not activity.is_dismissed:
                return [Command("dismiss")]
            return _for_visits(loop) + _for_next_item(program, loop, activity)
        case Waiting():
            return [] if activity.deadline is None else [Command("time_out", 0, activity.deadline)]
        case _:
            assert_never(activity)


def _may_call(loop: Loop) -> bool:
    return not (loop.hold or loop.stopping or loop.held_calls or (loop.children and loop.fan and loop.fan.is_short))


def _for_visits(loop: Loop) -> list[Command]:
    found = []
    for item, visit in landed(loop.visits).items():
        if visit.phase == "doubtful":
            found.append(Command("reconcile", item, visit.ready_at))
        elif visit.phase == "due" and _may_call(loop):
            found.append(Command("call", item, visit.ready_at))
    return found


def _for_next_item(program: Program, loop: Loop, fan: Fan) -> list[Command]:
    if fan.started == len(fan.items) or fan.is_decided or not _may_call(loop):
        return []
    node = program.nodes[loop.node]
    if isinstance(node, Each | EachWork) and len(loop.visits) + len(loop.children) >= node.concurrency:
        return []
    if not fan.is_race and (fan.failures or any(visit.phase == "blocked" for visit in landed(loop.visits).values())):
        return []
    return [_to_start(program, loop, fan.started)]


def later_branches(program: Program, loop: Loop) -> list[Command]:
    """Those that may start before the next branch, which `commands` names, if that must wait for a permit."""
    if not isinstance(fan := loop.activity, Joining):
        return []
    if not any(each.kind in ("call", "spawn") and each.item == fan.started for each in commands(program, loop)):
        return []
    return [_to_start(program, loop, item) for item in filter(fan.is_unstarted, range(fan.started + 1, len(fan.items)))]


def _to_start(program: Program, loop: Loop, item: int) -> Command:
    is_child = isinstance(visits.target_of(program, loop, item), StepWork | EachWork)
    return Command("spawn" if is_child else "call", item)


def wake_at(program: Program, loop: Loop) -> int | None:
    """When the loop next needs a worker: 0 for now, None for only after a control."""
    if any(visit.is_out for visit in loop.visits.values()):
        return 0
    return min((command.ready_at for command in commands(program, loop)), default=None)


def status_of(loop: Loop) -> Status:
    if loop.end:
        return loop.end
    if is_blocked(loop):
        return "blocked"
    return "paused" if loop.paused else "waiting" if type(loop.activity) is Waiting or loop.held_calls else "running"


def is_joining(program: Program, loop: Loop) -> bool:
    """Whether a running loop has nothing to do but hear from its children. Its status is then theirs."""
    if not loop.children or any(visit.phase != "due" for visit in loop.visits.values()):
        return False
    return status_of(loop) == "running" and not commands(program, loop)  # a due visit then waits for budget


def is_blocked(loop: Loop) -> bool:
    # A stop answers a hold, so a stopping parent only waits for its children to settle.
    if loop.hold and loop.arrived and not loop.waiting and not (loop.stopping and loop.children):
        return all(visit.phase in ("blocked", "due") for visit in loop.visits.values())
    for visit in loop.visits.values():
        if visit.phase != "blocked":
            return False
    return bool(loop.visits)


def input_of(program: Program, loop: Loop, item: int) -> Value:
    """A visit's input. Nothing can change the state while a visit is unsettled, so it is the same for each attempt."""
    node, fan = program.nodes[loop.node], loop.fan
    field = f"branches.{fan.items[item]}.input" if fan and type(node) is Parallel else "input"
    computed = fan.inputs[item] if fan and fan.inputs else (loop.computed or {}).get(field, ())
    if type(computed) is dict:
        raise Invalid(computed["message"], code=computed["code"], details=computed["details"])
    return evaluate(visits.target_of(program, loop, item).input, scope_of(loop, item), computed)


def propose(
    program: Program,
    loop: Loop,
    item: int,
    now: int,
    *,
    terms: Terms,
    limits: Limits,
    prepare: Callable[[Value], Any],
    checked: int = 0,
) -> tuple[Intent | Refused | Requested | Unfunded, Any]:
    """Answer a `call` command with an intent and the operation's argument, or with the reason for none.

    `prepare` turns an input into that argument, and raises `Invalid` for a broken contract or `Denied`. It gives
    `Unapproved` for a call that needs an approval.
    An `each` checks every item's input before it dispatches its first, but for those already `checked`.
    """
    visit = loop.visits.get(item)
    paid, retrying = visit.terms if visit else terms, bool(visit and visit.retrying)
    if shortfall := _shortfall(loop, paid, retrying, children.unreserved(loop, limits) if loop.children else limits):
        if loop.fan and not (loop.fan.is_race or _shortfall(loop, paid, retrying, limits)):
            return Unfunded(now), None
        return Refused(now, BUDGET_EXHAUSTED, f"the budget of {shortfall} is used up", item), None
    if visit:
        terms = visit.terms.tightened_by(terms)
        is_in_doubt = any(attempt > visit.overruled for attempt in visit.doubts)
        if is_in_doubt and terms.side_effect != visit.terms.side_effect:
            message = f"an attempt's outcome is unknown, and the operation is now declared {terms.side_effect}"
            return Refused(now, REDECLARED, message, item), None
    if (fan := loop.fan) and not fan.has_begun and type(fan) is Fan:
        for index in filterfalse(fan.kept.__contains__, range(checked, len(fan.items))):
            if isinstance(early := argument_for(program, loop, index, now, prepare), Refused) and stops_all(fan, early):
                return early, None
    if isinstance(argument := argument_for(program, loop, item, now, prepare), Refused):
        return argument, None
    if type(argument) is Unapproved:
        return Requested(now, (argument.call,)), None
    timeout_ms = min(terms.timeout_ms, limits.duration_ms - loop.duration_ms)
    return Intent(now, timeout_ms, item, None if visit and terms == visit.terms else terms), argument


def argument_for(program: Program, loop: Loop, item: int, now: int, prepare: Callable[[Value], Any]) -> Any:
    """What `prepare` makes of a visit's input, or else a `Refused`."""
    if item in loop.rejected:
        return Refused(now, APPROVAL_DENIED, loop.rejected[item], item, fatal=False)
    fatal = True
    try:
        if path := program.save_paths[loop.node]:
            loop.state.existing(path)  # no effect is made for a result that cannot be saved
        value = input_of(program, loop, item)
        fatal = False
        argument = prepare(value)
        if type(argument) is not Unapproved:
            return argument
        call = replace(argument.call, item=item)
        return argument.argument if approvals.is_approved(loop, call) else Unapproved(argument.argument, call)
    except (Denied, TooCostly) as error:
        return Refused(now, error.code, error.message, item)
    except Invalid as error:
        if error.code == FORMULA_FAILED:
            return Refused(now, error.code, error.message, item, fatal=False, details=error.details)
        return Refused(now, error.code if fatal else "invalid_input", error.message, item, fatal)


def stops_all(fan: Fan, refusal: Refused) -> bool:
    """Whether one item's refusal keeps the others from starting."""
    return refusal.fatal or not (fan.collects or fan.is_race)


def _shortfall(loop: Loop, terms: Terms, retrying: bool, limits: Limits) -> str | None:
    if loop.attempts >= limits.attempts:
        return f"{limits.attempts} attempts"
    if loop.steps > limits.steps:
        return f"{limits.steps} steps"
    if retrying and loop.retries >= limits.retries:
        return f"{limits.retries} retries"
    if (EXACT.add(loop.cost, terms.cost) if terms.cost else loop.cost) > limits.cost:
        return f"{limits.cost} in cost"
    return f"{limits.duration_ms} ms" if loop.duration_ms >= limits.duration_ms else None


def recovery(lost: Iterable[int], last_commit: int, now: int, *, closed: bool = False) -> list[Event]:
    """The events that account for a worker's end with these items out. None began after its last commit."""
    code, message = CRASHED, "its worker died or lost its lease while the attempt was in flight"
    if closed:
        code, message = CLOSED, "its worker was closed while the attempt was in flight"
    return [
        Recovered(now),
        *(Outcome(last_commit, "unknown", item, code=code, message=message, noticed_at=now) for item in lost),
    ]
