"""Seeded journals from the pure engine, in which any control, result or crash may land between any two events.

A real Runtime leaves some of these gaps open for microseconds, so random loops on one meet them only by luck.
"""

from contextlib import suppress
from decimal import Decimal
from functools import partial

from msgspec.structs import replace

from spectre import Denied, SpectreError
from spectre.engine import controls
from spectre.engine.commands import commands, later_branches
from spectre.engine.computing import compute, compute_initial, first_surroundings, identity, surroundings_of
from spectre.engine.events import REVOKED, TIMEOUT, Asked, Computed, Held, Outcome, Proceeded, Resolved, TimedOut
from spectre.engine.proposals import propose
from spectre.engine.state import Failure, Signal
from spectre.engine.transitions import begin, judge, judge_all, recovery
from spectre.engine.visits import call_node
from spectre.program.nodes import Decide
from spectre.values.portable import MAX_VALUE_BYTES, ValueLimit
from tests.rehearsal.varied import SIGNALS, VALUES, random_changes

NAMED = identity("acme", "it")


def random_journal(program, started, agent, rng):
    """The journal of a finished loop, and its state after each event as it was first judged."""
    if program.has_initial_formulas and not started.origin:
        computed, used = compute_initial(program, started.input, first_surroundings(started.nonce, started.at), NAMED)
        started = replace(started, computed=computed, used=used)
    loop, now = begin(program, started), started.at
    journal, states = [started], [loop]
    meddling = rng.choice([0.05, 0.3, 0.6])
    while not loop.end:
        now += rng.choice([0, 0, 1, 20, 200])
        moves, refusals = list(_work(program, loop, now, agent, rng)), ()
        if not moves or rng.random() < meddling:
            moves, refusals = list(_controls(program, loop, now, rng)), (SpectreError,)
        # A control may be refused; a worker's event may not.
        with suppress(*refusals), ValueLimit(started.max_value_bytes or MAX_VALUE_BYTES):
            events = rng.choice(moves)()
            judge_all(program, loop, events)  # if one is refused, none is journaled
            for event in events:
                event, loop = judge(program, loop, event)
                journal.append(event)
                states.append(loop)
    return journal, states


def _work(program, loop, now, agent, rng):
    for command in commands(program, loop) + later_branches(program, loop):
        if command.kind == "call":
            yield partial(_dispatch, program, loop, now, agent, rng, command.item)
        elif command.kind in ("compute", "compute_item"):
            yield partial(_compute, program, loop, now, rng, command.item if loop.fan else None)
        elif command.kind not in ("spawn", "dismiss"):
            events = {"proceed": Proceeded(now), "time_out": TimedOut(now), "reconcile": Asked(now, command.item)}
            yield partial(list, [events[command.kind]])
    for item, visit in loop.visits.items():
        if visit.is_out or (visit.error and visit.error.code == TIMEOUT and rng.random() < 0.3):
            yield partial(_end, program, loop, now, rng, item)
        if visit.phase == "flying" and rng.random() < 0.03:
            yield partial(list, [Held(now, "branch_dormant", "its result was discarded", item)])
    if (out := [item for item, visit in loop.visits.items() if visit.is_out]) and rng.random() < 0.1:
        yield partial(recovery, out, now, now)


def _compute(program, loop, now, rng, item):
    if rng.random() < 0.02:
        code = rng.choice(["authority_denied", "journal_too_large"])
        return [Computed(now, item=item, error=Failure(code, "the worker would not", loop.node))]
    return [compute(program, loop, item, surroundings_of(loop, now), NAMED)]


def _dispatch(program, loop, now, agent, rng, item):
    node = call_node(program, loop, item)
    terms, prepare = agent.contracts[node.operation_ref].terms(node), partial(agent.check_input, node.operation_ref)
    prepare = _deny if rng.random() < 0.02 else prepare
    return [propose(program, loop, item, now, terms=terms, limits=loop.limits, prepare=prepare)[0]]


def _deny(input):
    raise Denied("a redeploy narrowed the Authority", code="authority_denied")


def _end(program, loop, now, rng, item):
    visit = loop.visits[item]
    failures = {"flying": ["error", "unknown"], "asking": ["not_applied", "unknown"]}.get(visit.phase, [])
    status = rng.choice(["ok"] * 6 + ["invalid"] + failures * 2)
    usage = {"elapsed_ms": rng.choice([0, 5, 260]), "cost": rng.choice([None, None, Decimal(0), Decimal(2)])}
    if status == "ok":
        return [Outcome(now, status, item, _result(program, loop, rng), **usage)]
    code = TIMEOUT if status == "unknown" else status
    usage["details"] = {"short": 5} if status == "error" and rng.random() < 0.5 else None
    return [Outcome(now, status, item, None, code, "no luck", rng.random() < 0.7, jitter=rng.randrange(51), **usage)]


def _result(program, loop, rng):
    return rng.random() < 0.7 if isinstance(program.nodes[loop.node], Decide) else rng.choice(VALUES)


def _controls(program, loop, now, rng):
    yield partial(controls.amend, program, loop, now, random_changes(rng))
    yield partial(controls.signal, program, loop, now, Signal(rng.choice(SIGNALS), rng.choice(VALUES)))
    if loop.paused or loop.hold:
        yield partial(controls.resume, loop, now, set, None, False)
    else:
        yield partial(controls.pause, loop, now)
    if rng.random() < (0.5 if loop.hold else 0.05):
        yield partial(controls.stop, loop, now)
    if rng.random() < 0.02:
        yield partial(list, [Held(now, REVOKED, "its Definition was revoked")])
    for item, visit in loop.visits.items():
        if visit.phase == "blocked":
            yield partial(_resolve, program, loop, now, rng, loop.attempt_id(item, visit.attempt))


def _resolve(program, loop, now, rng, attempt_id):
    status = rng.choice(["ok", "error", "retry"])
    item = controls.blocked_item(loop, attempt_id, status == "retry")
    details = {"ok": {"value": _result(program, loop, rng)}, "error": {"code": "no", "message": "it never happened"}}
    details["error"]["details"] = rng.choice([None, {"asked": "the bank"}])
    return controls.resolve(loop, Resolved(now, status, item, **details.get(status, {})))
