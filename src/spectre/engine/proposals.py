"""Answering a `call` command: with an intent and the operation's argument, or with the reason for none."""

from collections.abc import Callable
from itertools import filterfalse
from typing import Any

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Terms
from spectre.engine import approvals, children, visits
from spectre.engine.approvals import Unapproved
from spectre.engine.computing import scope_of
from spectre.engine.events import (
    APPROVAL_DENIED,
    BUDGET_EXHAUSTED,
    FORMULA_FAILED,
    REDECLARED,
    Intent,
    Refused,
    Requested,
    Unfunded,
)
from spectre.engine.state import Fan, Loop
from spectre.errors import Denied, Invalid
from spectre.program.expressions import evaluate
from spectre.program.nodes import Parallel
from spectre.program.program import Program
from spectre.values.cost import EXACT
from spectre.values.meter import TooCostly
from spectre.values.portable import Value


def input_of(program: Program, loop: Loop, item: int) -> Value:
    """A visit's input. Nothing can change the state while a visit is unsettled, so it is the same for each attempt."""
    target, fan = visits.target_of(program, loop, item), loop.fan
    computed: Value = ()
    if fan and fan.inputs:
        if type(computed := fan.inputs[item]) is dict:
            raise Invalid(computed["message"], code=computed["code"], details=computed["details"])
    elif loop.computed:
        is_branch = fan and type(program.nodes[loop.node]) is Parallel
        computed = loop.computed.get(f"branches.{fan.items[item]}.input" if fan and is_branch else "input", ())
    return evaluate(target.input, scope_of(loop, item), computed)


def propose(
    program: Program,
    loop: Loop,
    item: int,
    now: int,
    terms: Terms,
    limits: Limits,
    prepare: Callable[[Value], Any],
    checked: int = 0,
) -> tuple[Intent | Refused | Requested | Unfunded, Any]:
    """`prepare` turns an input into the argument, and raises `Invalid` for a broken contract or `Denied`.

    It gives `Unapproved` for a call that needs an approval.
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
    if type(fan := loop.activity) is Fan and not fan.has_begun:
        for index in filterfalse(fan.kept.__contains__, range(checked, len(fan.items))):
            if isinstance(early := argument_for(program, loop, index, now, prepare), Refused) and stops_all(fan, early):
                return early, None
    if type(argument := argument_for(program, loop, item, now, prepare)) is Refused:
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
            loop.state.require_writable(path)  # no effect is made for a result that cannot be saved
        value = input_of(program, loop, item)
        fatal = False
        argument = prepare(value)
        return approvals.let_through(loop, item, value, argument) if type(argument) is Unapproved else argument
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
