"""A visit's life, from its first intent until it is settled.

    flying --ok--------------------------------------------> settled
    flying --error--> due, if it may be retried, else failed (blocked, while an earlier attempt is in doubt)
    flying --unknown--> none, idempotent: due      reconcilable: doubtful      non_idempotent: blocked
    doubtful --> asking --> settled, due (not applied), doubtful (no answer) or blocked
    blocked --resolution--> settled, failed or due

An attempt with an effect that ends unknown leaves a doubt, and a visit in doubt never just fails.
"""

from msgspec.structs import replace

from spectre.engine import fans
from spectre.engine.events import (
    BUDGET_EXHAUSTED,
    CLOSED,
    CRASHED,
    TIMEOUT,
    TOO_COSTLY,
    Intent,
    Outcome,
    Refused,
    Resolved,
)
from spectre.engine.moving import fail_node, keep, leave, written
from spectre.engine.state import Failure, Fan, Loop, Visit
from spectre.engine.verdicts import Judge
from spectre.engine.wide import with_visit
from spectre.errors import Invalid, quote
from spectre.program.nodes import CallNode, Decide, EachWork, Parallel, StepWork
from spectre.program.program import Program
from spectre.values.cost import EXACT, ZERO
from spectre.values.portable import Value, kind_of

CRASHES_BEFORE_ISOLATION, CRASHES_BEFORE_BLOCKING = 2, 3
MOST_QUESTIONS = 3


def target_of(program: Program, loop: Loop, item: int) -> CallNode | StepWork | EachWork:
    """The node, or the branch of a `parallel`, that an item runs."""
    node = program.nodes[loop.node]
    return program.branch_steps[node.id][item] if type(node) is Parallel else node  # type: ignore[return-value]


def call_node(program: Program, loop: Loop, item: int) -> CallNode:
    """The same, for an item that is a visit."""
    return target_of(program, loop, item)  # type: ignore[return-value]


def put(loop: Loop, item: int, visit: Visit) -> None:
    loop.visits = with_visit(loop.visits, item, visit) if loop.visits else {item: visit}


def dispatch(loop: Loop, intent: Intent) -> None:
    loop.attempts += 1
    if (visit := loop.visits.get(intent.item)) is None:
        assert intent.terms is not None
        visit = flying = Visit(intent.terms, attempt=1, duration_ms=loop.duration_ms, timeout_ms=intent.timeout_ms)
        if isinstance(fan := loop.activity, Fan):
            loop.activity = fan.past(intent.item)
    else:
        loop.retries += visit.retrying
        flying = replace(
            visit,
            terms=intent.terms or visit.terms,
            phase="flying",
            attempt=visit.attempt + 1,
            retrying=False,
            questions=0,
            duration_ms=loop.duration_ms,
            timeout_ms=intent.timeout_ms,
            surcharge=ZERO,
        )
    if visit.terms.cost:
        loop.cost = EXACT.add(loop.cost, visit.terms.cost)
    put(loop, intent.item, flying)


def refuse(program: Program, loop: Loop, event: Refused) -> None:
    if (fan := loop.fan) and fan.is_unstarted(event.item) and (fan.is_race or (fan.collects and not event.fatal)):
        loop.activity = fan.past(event.item)
    _give_up(program, loop, event.item, Failure(event.code, event.message, loop.node, event.details), event.fatal)


def conclude(program: Program, loop: Loop, outcome: Outcome) -> None:
    item = outcome.item
    visit = _charge(loop, loop.visits[item], outcome)
    if outcome.status == "ok":
        try:
            _succeed(program, loop, item, outcome.value)
        except Invalid as error:
            _break(program, loop, item, error.code, error.message)
    elif outcome.status == "invalid":
        _break(program, loop, item, outcome.code, outcome.message)
    elif visit.phase == "asking":
        _hear(program, loop, visit, outcome)
    elif outcome.status == "error":
        failure = Failure(outcome.code, outcome.message, loop.node, outcome.details)
        visit = replace(visit, failures=visit.failures + 1, error=failure)
        _try_again(program, loop, visit, outcome, may=outcome.retryable and not visit.overruled)
    else:
        _doubt(program, loop, visit, outcome)


def checked_for_room(program: Program, loop: Loop, outcome: Outcome) -> Outcome:
    """The outcome or, if the loop has no place for its result, one that says so and need not carry it."""
    loop = replace(loop, judge=Judge())
    try:
        if outcome.status == "ok" and loop.fan:
            fans.size_with(loop, loop.fan, fans.as_result(loop.fan, outcome.value))
        elif outcome.status == "ok":
            written(program, loop, program.save_paths[loop.node], outcome.value)
    except Invalid as error:
        return replace(outcome, status="invalid", value=None, code=error.code, message=error.message)
    return outcome


def resolve(program: Program, loop: Loop, event: Resolved) -> None:
    visit = loop.visits[event.item]
    if event.status == "ok":
        _succeed(program, loop, event.item, event.value)
    elif event.status == "error":
        _fail(program, loop, event.item, Failure(event.code, event.message, loop.node, event.details), fatal=False)
    else:
        put(loop, event.item, replace(visit, phase="due", ready_at=0, overruled=visit.attempt, retrying=False))


def wind_down(loop: Loop) -> None:
    """Under a stop: end once no visit or child is left to settle."""
    _drop_idle(loop, "the loop was stopped")
    if not (loop.visits or loop.children):
        leave(loop, loop.node)
        loop.end = "stopped"


def drop_losers(program: Program, loop: Loop, race: Fan) -> None:
    loop.held_calls = ()
    _drop_idle(loop, "another branch ended the race")
    fans.settle_item(program, loop, race, None)


def _drop_idle(loop: Loop, reason: str) -> None:
    """Drop the visits that only wait for another attempt. One in doubt blocks."""
    for item, visit in loop.visits.items():
        if visit.phase == "due" and visit.doubts:
            _block(loop, item, visit, reason)
    loop.visits = {item: visit for item, visit in loop.visits.items() if visit.is_out or visit.doubts}


def _charge(loop: Loop, visit: Visit, outcome: Outcome) -> Visit:
    flying = visit.phase == "flying"
    if flying and outcome.elapsed_ms:
        loop.duration_ms = max(loop.duration_ms, visit.duration_ms + min(outcome.elapsed_ms, visit.timeout_ms))
    if outcome.cost is not None:
        difference = EXACT.subtract(outcome.cost, EXACT.add(visit.terms.cost, visit.surcharge))
        if difference > 0 or (flying and outcome.status != "unknown"):
            loop.cost = EXACT.add(loop.cost, difference)
            put(loop, outcome.item, visit := replace(visit, surcharge=EXACT.add(visit.surcharge, difference)))
    return visit


def _doubt(program: Program, loop: Loop, visit: Visit, outcome: Outcome) -> None:
    crashed, terms = outcome.code == CRASHED, visit.terms
    is_lost = crashed or outcome.code == CLOSED
    if crashed:
        visit = replace(visit, crashes=visit.crashes + 1)
    elif not is_lost:
        visit = replace(visit, failures=visit.failures + 1)
    visit = replace(
        visit,
        doubts=(*visit.doubts, visit.attempt) if terms.has_effect else (),
        error=Failure(outcome.code, outcome.message, loop.node),
    )
    if terms.side_effect == "non_idempotent":
        _block(loop, outcome.item, visit, outcome.message)
    elif crashed and visit.crashes >= CRASHES_BEFORE_BLOCKING:
        _block(loop, outcome.item, visit, f"it was in flight through {visit.crashes} crashes", "repeated_crashes")
    elif terms.side_effect == "reconcilable":
        # What a dead worker sent may still be on its way until the attempt's timeout.
        ready_at = outcome.at + visit.timeout_ms if is_lost else outcome.at
        put(loop, outcome.item, replace(visit, phase="doubtful", ready_at=ready_at))
    else:
        _try_again(program, loop, visit, outcome, may=True)


def _hear(program: Program, loop: Loop, visit: Visit, answer: Outcome) -> None:
    if answer.status == "not_applied":
        _try_again(program, loop, replace(visit, doubts=()), answer, may=True)
    elif (questions := visit.questions + 1) >= MOST_QUESTIONS:
        _block(loop, answer.item, visit, f"its reconciler gave no answer ({answer.message})")
    else:
        ready_at = answer.at + visit.terms.longest_delay_ms(questions)
        put(loop, answer.item, replace(visit, phase="doubtful", questions=questions, ready_at=ready_at))


def _try_again(program: Program, loop: Loop, visit: Visit, outcome: Outcome, may: bool) -> None:
    item, error = outcome.item, visit.error
    assert error is not None
    if error.code in (CRASHED, CLOSED) and outcome.status != "error":
        put(loop, item, replace(visit, phase="due", ready_at=0))
        return
    put(loop, item, visit)
    again = may and visit.failures < visit.terms.max_attempts
    delay = visit.terms.longest_delay_ms(visit.failures) * (100 - outcome.jitter) // 100 if again else 0
    resumes = visit.duration_ms + min(outcome.elapsed_ms, visit.timeout_ms) + delay
    if resumes >= loop.limits.duration_ms and (again or error.code == TIMEOUT):
        message = f"the budget of {loop.limits.duration_ms} ms is used up ({error.message})"
        _give_up(program, loop, item, Failure(BUDGET_EXHAUSTED, message, loop.node), fatal=True)
    elif again:
        loop.duration_ms = max(loop.duration_ms, resumes)
        ready_at = outcome.at + max(delay, outcome.retry_after_ms)
        put(loop, item, replace(visit, phase="due", ready_at=ready_at, retrying=True))
    else:
        _give_up(program, loop, item, error, fatal=False)


def _give_up(program: Program, loop: Loop, item: int, error: Failure, fatal: bool) -> None:
    if (visit := loop.visits.get(item)) and visit.doubts:
        _block(loop, item, visit, f"{error.code}: {error.message}")
    else:
        _fail(program, loop, item, error, fatal)


def _break(program: Program, loop: Loop, item: int, code: str, fault: str) -> None:
    visit, name = loop.visits[item], quote(call_node(program, loop, item).operation_ref)
    if visit.terms.has_effect:
        _note_effect(loop, call_node(program, loop, item).operation_ref)
        error = Failure("invalid_result", f"the effect of {name} happened, but its result is not usable: {fault}")
        doubts = tuple(sorted({*visit.doubts, visit.attempt}))
        put(loop, item, replace(visit, phase="blocked", doubts=doubts, error=replace(error, node=loop.node)))
    elif code == TOO_COSTLY:
        _fail(program, loop, item, Failure(code, f"at {name}, {fault}", loop.node), fatal=True)
    else:
        error = Failure("invalid_result", f"the result of {name} is not usable: {fault}", loop.node)
        _fail(program, loop, item, error, fatal=False)


def _block(loop: Loop, item: int, visit: Visit, reason: str, code: str = "outcome_unknown") -> None:
    doubt = "may or may not have taken effect" if visit.doubts else "is not run again"
    error = Failure(code, f"{quote(loop.node)} {doubt}: {reason}", loop.node)
    put(loop, item, replace(visit, phase="blocked", error=error))


def _succeed(program: Program, loop: Loop, item: int, value: Value) -> None:
    """Settle a visit with a result. Raises `Invalid`, having changed nothing, if the result cannot be used."""
    node, terms = call_node(program, loop, item), loop.visits[item].terms
    if isinstance(node, Decide):
        if type(value) is not bool:
            raise Invalid.at("result", "wrong_type", f"a predicate returns a boolean, not {kind_of(value)}")
        leave(loop, node.on_true if value else node.on_false)
    elif isinstance(fan := loop.activity, Fan):
        fans.succeed_item(program, loop, fan, item, value)
    else:
        keep(program, loop, node.save_as, value, node.next)
    loop.commit_intent_first = False
    if loop.is_child and (terms.has_effect or terms.writes_skill_state):
        _note_effect(loop, node.operation_ref)


def _note_effect(loop: Loop, operation: str) -> None:
    if loop.is_child and operation not in loop.effects:
        loop.effects = tuple(sorted((*loop.effects, operation)))


def _fail(program: Program, loop: Loop, item: int, error: Failure, fatal: bool) -> None:
    loop.commit_intent_first = False
    if fan := loop.fan:
        fans.fail_item(program, loop, fan, item, error, fatal)
    else:
        fail_node(program, loop, error, fatal)
