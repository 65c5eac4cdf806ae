"""What a loop looks like from outside."""

from datetime import datetime
from decimal import Decimal
from math import inf
from typing import Literal

from msgspec.structs import replace

from spectre.contracts.rates import Quota
from spectre.engine.commands import is_blocked
from spectre.engine.controls import open_attempts
from spectre.engine.fans import item_outcomes
from spectre.engine.state import FINISHED, Failure, Loop, Status
from spectre.engine.visits import call_node
from spectre.program.program import Program
from spectre.values.moments import moment
from spectre.values.portable import Record, Value

CHILD_BLOCKED = "child_blocked"
_BYTES_AROUND_A_CALL = 40


class Usage(Record, frozen=True):
    steps: int
    attempts: int
    retries: int
    cost: Decimal
    duration_ms: int


class WaitingCall(Record, frozen=True):
    """A call that waits for an approval. `input` is as the operation will receive it."""

    operation: str
    input: Value
    item: int | None


class WaitingFor(Record, frozen=True, omit_defaults=True):
    """`signal` is None for a timer or an approval, and `deadline` for a wait with no timeout."""

    signal: str | None
    wait_id: str
    deadline: datetime | None
    signals: dict[str, str] = {}
    """For a wait with several signals, the `wait_id` of each. `signal` and `wait_id` are then the first's."""
    calls: list[WaitingCall] = []
    """Those that the Authority holds for an approval."""
    more_calls: int = 0
    """How many a list of loops has left out for their size. The loop's own view has them all."""

    @property
    def is_approval(self) -> bool:
        return bool(self.calls or self.more_calls)

    @property
    def wait_ids(self) -> dict[str, str]:
        """By signal, however many there are."""
        return self.signals or ({self.signal: self.wait_id} if self.signal else {})


class Queued(Record, frozen=True):
    """What a running loop waits for: a permit of the throttle `name`, or room in its Instance's quota."""

    reason: Literal["throttle", "cost", "running"]
    name: str | None = None
    until: datetime | None = None
    """It goes on no sooner, unless the limit is changed."""


class Spending(Record, frozen=True):
    """What an Instance has and has spent. Cost is counted only under a quota that limits it."""

    quota: Quota | None
    running: int
    unfinished: int
    cost: Decimal
    window_ends_at: datetime | None


class LoopSummary(Record, frozen=True, kw_only=True, omit_defaults=True):
    """A loop without its three values."""

    id: str
    instance: str
    work: str
    status: Status
    node: str
    error: Failure | None
    waiting: WaitingFor | None
    usage: Usage
    stopping: bool
    """A stop was asked for, and a visit is not yet settled."""
    revision: int
    definition_ref: str
    created_at: datetime
    updated_at: datetime
    line: int | None = None
    """In a script, the line at which it stands, or at which it failed."""
    rerun_of: str | None = None
    parent: str | None = None
    children: dict[str, int] = {}
    """How many it has had, by their present status."""
    attention: list[str] = []
    """The ids of some of its descendants that need a person: those blocked, then those awaiting an answer."""
    labels: dict[str, str] = {}
    queued: Queued | None = None

    @property
    def finished(self) -> bool:
        return self.status in FINISHED


class LoopView(LoopSummary, frozen=True, kw_only=True):
    input: Value
    state: Value
    output: Value
    variables: dict[str, Value] | None = None
    """For a script, the state as the script knows it."""
    reruns: list[str] = []
    """The ids of its own, oldest first."""


def usage_of(loop: Loop) -> Usage:
    return Usage(loop.steps, loop.attempts, loop.retries, loop.cost, loop.duration_ms)


def waiting_of(loop: Loop, most_bytes: float = inf) -> WaitingFor | None:
    """`most_bytes` is for the calls that wait for an approval."""
    if held := loop.held_calls:
        calls = []
        for call in held:
            if (most_bytes := most_bytes - call.size - len(call.operation) - _BYTES_AROUND_A_CALL) < 0:
                break
            calls.append(WaitingCall(call.operation, call.input, call.item if loop.fan else None))
        return WaitingFor(None, loop.approval_id, None, calls=calls, more_calls=len(held) - len(calls))
    if (waiting := loop.waiting) is None:
        return None
    ids = {name: loop.wait_id(name, number) for name, number in waiting.numbers.items()}
    deadline = None if waiting.deadline is None else moment(waiting.deadline)
    return WaitingFor(waiting.signal, ids[waiting.signal or ""], deadline, ids if len(ids) > 1 else {})


def error_of(program: Program, loop: Loop) -> Failure | None:
    """Why the loop failed, or why it is blocked and which attempts a resolution may name."""
    if loop.end or not is_blocked(loop):
        return loop.error
    blocked = {item: visit for item, visit in sorted(loop.visits.items()) if visit.phase == "blocked"}
    if not blocked:
        return loop.hold and replace(loop.hold, node=loop.node)
    first = next(iter(blocked.values()))
    assert first.error is not None
    details: dict[str, Value] = {
        "operation": call_node(program, loop, min(blocked)).operation_ref,
        "side_effect": first.terms.side_effect,
        "attempt_ids": [loop.attempt_id(item, n) for item, visit in blocked.items() for n in open_attempts(visit)],
        "visits": [
            {
                "attempt_id": loop.attempt_id(item, visit.attempt),
                "item": item if loop.fan else None,
                "idempotency_key": loop.idempotency_key(item),
            }
            for item, visit in blocked.items()
        ],
    }
    if loop.fan:
        details["items"] = item_outcomes(loop.fan, blocked)
    return replace(first.error, details=details)
