"""The host's requests of a loop. Each gives the events to journal, none if it changes nothing, or refuses."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from spectre.contracts.operations import Registry
from spectre.engine.commands import is_blocked
from spectre.engine.events import (
    REVOKED,
    Amended,
    Decided,
    Event,
    Forwarded,
    Paused,
    Resolved,
    Resumed,
    Signalled,
    Stopped,
    TimedOut,
)
from spectre.engine.state import Loop, Signal, Visit
from spectre.engine.transitions import judge
from spectre.engine.verdicts import authored
from spectre.engine.waits import open_ids
from spectre.errors import Conflict, Denied, Invalid, Problems, join, nearest, quote
from spectre.program.nodes import Wait
from spectre.program.program import Program
from spectre.values.paths import Path, parse_path
from spectre.values.portable import MAX_VALUE_BYTES, MIB, Value, copy, encode, measure

MAX_EARLY_SIGNALS = 100


def _require_open(loop: Loop) -> None:
    if loop.end:
        raise Conflict(f"the loop has already ended as {loop.end}", code="loop_finished")
    if loop.stopping:
        raise Conflict("the loop is stopping, and ends once its visits are settled", code="loop_stopping")


def journal_full(limit: int) -> tuple[str, str]:
    """The code and message for a loop that may store no more."""
    return "journal_too_large", f"the loop has stored more than the limit of {limit:,} bytes"


def pause(loop: Loop, now: int) -> list[Event]:
    _require_open(loop)
    return [] if loop.paused else [Paused(now)]


def resume(
    loop: Loop, now: int, ahead: Callable[[], set[str]], registry: Registry | None, repeat_effects: bool
) -> list[Event]:
    _require_open(loop)
    if loop.hold and loop.hold.code == REVOKED:
        raise Denied("the loop's Definition is revoked, so it can only be stopped", code=REVOKED)
    if not (loop.paused or loop.hold):
        if is_blocked(loop):
            raise Conflict("the loop is blocked, not paused; resolve it", code="loop_blocked")
        return []
    if not repeat_effects:
        require_safe_to_continue(loop, ahead, registry)
    return [Resumed(now)]


def require_safe_to_continue(loop: Loop, ahead: Callable[[], set[str]], registry: Registry | None) -> None:
    """Refuse to carry on from a restored loop with an operation ahead that is not known to be safe to repeat."""
    if not loop.restored:
        return
    contracts = registry.contracts if registry else {}
    if risky := sorted(
        name for name in ahead() if name not in contracts or contracts[name].side_effect == "non_idempotent"
    ):
        raise Conflict(
            f"this loop was restored, and its original may have gone on to call {', '.join(map(quote, risky))}; "
            "pass repeat_effects once you know that it did not",
            code="would_repeat_effects",
            details={"operations": risky},
        )


def stop(loop: Loop, now: int) -> list[Event]:
    if loop.stopping:
        return []
    _require_open(loop)
    return [Stopped(now)]


def amend(program: Program, loop: Loop, now: int, changes: Mapping[str, Value]) -> list[Event]:
    _require_open(loop)
    if not isinstance(changes, Mapping):
        raise Invalid.at("changes", "wrong_type", "must be a map from paths to values")
    measure(dict(changes), "changes")
    authored(program.update).check(dict(changes), "changes")
    parsed = [(parse_path(written, "changes"), copy(value)) for written, value in changes.items()]
    require_amendable(program, loop, parsed)
    return [Amended(now, tuple(parsed))] if parsed else []


def require_amendable(program: Program, loop: Loop, changes: list[tuple[Path, Value]]) -> None:
    problems = Problems()
    for path, _ in changes:
        if not any(path[: len(mutable)] == mutable for mutable in program.mutable_paths):
            allowed = ", ".join(quote(join(*mutable)) for mutable in program.mutable_paths) or "none"
            problems.add(join(*path), "immutable_path", f"is not at or below a mutable path (here: {allowed})")
    problems.refuse("the amendment")
    if loop.visits or loop.kept or (loop.fan and (loop.fan.has_begun or loop.fan.kept)):
        raise Conflict(f"a visit to {quote(loop.node)} is unsettled, and its input is fixed", code="visit_unsettled")


def open_attempts(visit: Visit) -> list[int]:
    """The attempts by which a blocked visit may be named. One that was already overruled no longer counts."""
    return [attempt for attempt in visit.doubts if attempt > visit.overruled] or [visit.attempt]


def blocked_attempts(loop: Loop) -> dict[str, int]:
    """By each id that a resolution may name, its item."""
    return {
        loop.attempt_id(item, attempt): item
        for item, visit in sorted(loop.visits.items())
        if visit.phase == "blocked"
        for attempt in {*open_attempts(visit), visit.attempt}
    }


def blocked_item(loop: Loop, attempt_id: str | None, retry: bool) -> int:
    """The item that a resolution is for."""
    if loop.end or retry:
        _require_open(loop)
    if not (blocked := blocked_attempts(loop)):
        raise Conflict("no visit of this loop is blocked, so there is nothing to resolve", code="not_blocked")
    choices = f"the blocked attempts are {', '.join(blocked)}"
    if attempt_id is not None:
        if attempt_id not in blocked:
            raise Conflict(f"attempt {quote(attempt_id)} is not blocked; {choices}", code="stale_attempt")
        return blocked[attempt_id]
    item, *others = set(blocked.values())
    # An order to retry that is sent twice must not buy two attempts.
    if others or (retry and loop.visits[item].overruled):
        raise Conflict(f"name the attempt to resolve; {choices}", code="attempt_required")
    return item


def resolve(loop: Loop, resolution: Resolved) -> list[Event]:
    if resolution.status == "retry" and loop.attempts >= loop.limits.attempts:
        raise Conflict("the loop's attempts are used up; resolve it with a result or an error", code="budget_exhausted")
    return [resolution]


def decide(loop: Loop, decision: Decided, wait_id: str | None) -> list[Event]:
    _require_open(loop)
    if wait_id is not None and not (loop.held_calls and wait_id == loop.approval_id):
        raise Conflict(f"the request {quote(wait_id)} is over, or is not this loop's", code="wait_over")
    if not loop.held_calls:
        raise Conflict("no call of this loop waits for an approval", code="no_approval_needed")
    return [decision]


class Addressees(NamedTuple):
    """The waits of a loop's descendants, by a name of their own: all of them, and those that it can still reach."""

    everywhere: Mapping[str, Wait] = {}
    ahead: Mapping[str, Wait] = {}


_NO_OTHERS = Addressees()


def is_repeated(loop: Loop, signal: Signal) -> bool:
    id = signal.signal_id
    return id is not None and (id in loop.forwarded or any(seen.signal_id == id for seen in loop.signals + loop.inbox))


def forward(loop: Loop, now: int, signal: Signal, to: str) -> list[Event]:
    """A root's record of a signal that goes straight to a descendant."""
    if is_repeated(loop, signal):
        return []
    _require_open(loop)
    return [Forwarded(now, replace(signal, payload=None), to)]


def signal(
    program: Program,
    loop: Loop,
    now: int,
    signal: Signal,
    fits: dict[str, bool] | None = None,
    below: Addressees = _NO_OTHERS,
) -> list[Event]:
    """`fits` keeps, by wait, whether its type takes the payload, for a caller who may have to ask again."""
    fits = {} if fits is None else fits
    if is_repeated(loop, signal):
        return []
    _require_open(loop)
    waiting = loop.waiting
    if not (waiting and signal.name in waiting.numbers and waiting.deadline is not None and waiting.deadline <= now):
        return [_signalled(program, loop, now, signal, fits, below)]
    # The deadline decides, however late a worker is. The signal can only be for a later wait.
    timed_out, after = judge(program, loop, TimedOut(now))
    if after.end:
        raise Conflict(f"the wait for {quote(signal.name)} has passed its deadline", code="wait_over")
    return [timed_out, _signalled(program, after, now, signal, fits, below)]


def _signalled(
    program: Program, loop: Loop, now: int, signal: Signal, fits: dict[str, bool], below: Addressees
) -> Signalled:
    size = measure(signal.payload, "payload", limit=loop.max_value_bytes)
    names = {
        name
        for node in (*program.nodes.values(), *below.everywhere.values())
        if isinstance(node, Wait)
        for name in node.answers
    }
    if signal.name not in names:
        hint = nearest(signal.name, names) or f"; it waits for {', '.join(map(quote, sorted(names))) or 'none'}"
        raise Invalid.at("name", "unknown_signal", f"this Program has no signal {quote(signal.name)}{hint}")
    answers_now = loop.waiting is not None and signal.name in loop.waiting.numbers
    own = [program.nodes[loop.node]] if answers_now else program.graph.reachable_from(loop.node)
    ahead = {node.id: node for node in own} | ({} if answers_now else dict(below.ahead))
    types = {
        name: node.answers[signal.name].payload
        for name, node in ahead.items()
        if isinstance(node, Wait) and signal.name in node.answers
    }
    if not types:
        raise Conflict(f"the loop is past its last wait for {quote(signal.name)}", code="wait_over")
    for name, payload in types.items():
        if name not in fits:
            fits[name] = authored(payload).accepts(signal.payload)
        if fits[name]:
            break
    else:
        authored(next(iter(types.values()))).check(signal.payload, "payload")
    if signal.wait_id is not None:
        ids = open_ids(loop, signal.name)
        taken = not answers_now and any(
            early.name == signal.name and early.wait_id in (None, *ids) for early in loop.inbox
        )
        if signal.wait_id not in ids or taken:
            raise Conflict(f"wait {quote(signal.wait_id)} is over, or is not this loop's", code="wait_over")
    if not answers_now and (len(loop.inbox) >= MAX_EARLY_SIGNALS or len(encode(loop.inbox)) + size > MAX_VALUE_BYTES):
        limit = f"{MAX_EARLY_SIGNALS} early signals, or {MAX_VALUE_BYTES // MIB} MiB of them"
        raise Conflict(f"a loop keeps at most {limit}; send it once the loop waits", code="too_many_signals")
    return Signalled(now, signal)
