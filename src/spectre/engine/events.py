"""What can happen to a loop. The journal is a list of these; time and chance arrive in them as data."""

from decimal import Decimal
from typing import Literal, TypeAlias

from msgspec import Struct

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Terms
from spectre.engine.state import Counter, Failure, HeldCall, Kept, Share, Signal
from spectre.engine.verdicts import Verdict
from spectre.values.paths import Path
from spectre.values.portable import Value

ENGINE = 2
"""The version of the rules that new loops get. Engine 1 journals have no verdicts, so their checks run again."""
CRASHED, TIMEOUT, BUDGET_EXHAUSTED = "worker_crashed", "timeout", "budget_exhausted"
REVOKED, TOO_COSTLY, FORMULA_FAILED = "definition_revoked", "too_costly", "formula_failed"
CORRUPT, APPROVAL_DENIED = "corrupt", "approval_denied"
CLOSED = "worker_closed"
"""The attempt outlasted its worker's grace period. It is recovered as after a crash, but is not counted as one."""
REDECLARED = "effect_redeclared"
OutcomeStatus: TypeAlias = Literal["ok", "error", "unknown", "invalid", "not_applied"]


class Supplied(Struct, frozen=True):
    """A step's result, as a person gave it."""

    value: Value
    operations: tuple[str, ...]
    """Those whose calls it stands for."""


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where a rerun begins: another loop, as it stood before one of its steps or, if that is `supplied`, after it."""

    loop_id: str
    step: int
    node: str
    state: Value
    last_result: Value
    counters: dict[str, Counter]
    signals: tuple[Signal, ...]
    kept: Kept | None = None
    supplied: Supplied | None = None


class Parentage(Struct, frozen=True):
    """What a child knows of its parent."""

    id: str
    item: int
    journal_bytes: int
    """The most that it and its descendants may store."""
    signals: tuple[Signal, ...] = ()
    """Those that its ancestors had consumed."""
    span: tuple[str, str] | None = None
    """The ids of the trace and the span under which its own spans hang. Only observers read it."""


class _Judged(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="event", gc=False):
    verdicts: tuple[Verdict, ...] = ()
    """What was refused when the event was first applied."""


class _Event(_Judged, frozen=True):
    at: int
    """Milliseconds since 1970, by the store's clock."""


class Started(_Event, frozen=True, tag="started"):
    engine: int
    """The version of the rules by which this journal is read."""
    nonce: str
    limits: Limits
    input: Value
    seal: Value = None
    """The rest of the Materialization, which the engine does not read."""
    origin: Origin | None = None
    max_value_bytes: int | None = None
    computed: list[Value] = []
    """The values of the formulas in `initial`. They and `used` are as in `Computed`."""
    used: dict[str, Value] = {}
    parent: Parentage | None = None
    traceparent: str | None = None
    """The span that started the loop, as W3C Trace Context writes it. Only observers read it."""
    labels: dict[str, str] = {}
    scheduled_at: int | None = None
    """The tick for which a schedule started it, its root, or the loop that it reruns."""
    by: str | None = None


class Proceeded(_Event, frozen=True, tag="proceeded"):
    """A worker took the loop on from between two nodes."""


class Computed(_Event, frozen=True, tag="computed"):
    """A worker evaluated the formulas of the node that comes next or, with an `item`, those of that item's input."""

    values: dict[str, list[Value]] = {}
    """By field, in order."""
    item: int | None = None
    error: Failure | None = None
    used: dict[str, Value] = {}
    """What they read beyond the loop's values: `now`, the `seed` of their ids, and `loop`."""


class Intent(_Event, frozen=True, tag="intent"):
    timeout_ms: int
    item: int = 0
    terms: Terms | None = None
    """Given with a visit's first intent, and again if a redeploy has made them stricter."""


class Refused(_Event, frozen=True, tag="refused"):
    """A dispatch that was not made. Unless it is `fatal`, `on_error` may follow."""

    code: str
    message: str
    item: int = 0
    fatal: bool = True
    details: Value = None


class Requested(_Event, frozen=True, tag="requested"):
    """The host's rules hold these calls for a person's approval."""

    calls: tuple[HeldCall, ...]


class Decided(_Event, frozen=True, tag="decided"):
    """Someone approved or rejected all the calls that were held."""

    approved: bool
    by: str | None = None
    reason: str | None = None


class Asked(_Event, frozen=True, tag="asked"):
    """The reconciler was asked."""

    item: int = 0


class Outcome(_Event, frozen=True, tag="outcome"):
    """The end of an attempt, the reconciler's answer, or the late result of an attempt that had timed out.

    `error` means that it did not happen, `unknown` that it may have, and `invalid` that its result broke the contract.
    """

    status: OutcomeStatus
    item: int = 0
    value: Value = None
    code: str = ""
    message: str = ""
    retryable: bool = False
    elapsed_ms: int = 0
    cost: Decimal | None = None
    receipt: Value = None
    jitter: int = 0
    """The percentage to take off the back-off that follows."""
    details: Value = None
    noticed_at: int | None = None
    """When a lost attempt was found. `at` is then its worker's last commit, from which its timeout is counted."""
    retry_after_ms: int = 0
    """The least back-off. What it adds is a wait for the provider, which spends no budget."""


class Spawned(_Event, frozen=True, tag="spawned"):
    """A child was made, in the same commit."""

    item: int
    id: str
    share: Share


class Unfunded(_Event, frozen=True, tag="unfunded"):
    """The next child or attempt cannot be paid for while the live children keep their shares."""


class Reported(_Event, frozen=True, tag="reported"):
    """A child has ended. `used` and `effects` cover its own descendants."""

    item: int
    id: str
    status: Literal["completed", "failed", "stopped"]
    used: Share
    duration_ms: int = 0
    value: Value = None
    error: Failure | None = None
    fatal: bool = False
    effects: tuple[str, ...] = ()


class Dismissed(_Event, frozen=True, tag="dismissed"):
    """Every live child has been told to stop."""


class Forwarded(_Event, frozen=True, tag="forwarded"):
    """A signal went to a descendant, in the same transaction. One that came early is taken from the `inbox`."""

    signal: Signal
    """Without its payload."""
    to: str
    inbox: int | None = None


class Recovered(_Event, frozen=True, tag="recovered"):
    """A worker took over from one that did not give the loop back."""


class TimedOut(_Event, frozen=True, tag="timedout"):
    """A wait's deadline passed."""


class Held(_Event, frozen=True, tag="held"):
    """The loop may record no more intents. With an `item`, that visit's result could not be committed."""

    code: str
    message: str
    item: int | None = None


class Paused(_Event, frozen=True, tag="paused"):
    restored: bool = False
    by: str | None = None


class Resumed(_Event, frozen=True, tag="resumed"):
    by: str | None = None


class Stopped(_Event, frozen=True, tag="stopped"):
    """A stop was asked for. The loop ends once its visits are settled."""

    by: str | None = None


class Amended(_Event, frozen=True, tag="amended"):
    changes: tuple[tuple[Path, Value], ...]
    by: str | None = None


class Resolved(_Event, frozen=True, tag="resolved"):
    """Someone settled a blocked visit with a result or an error, or ordered another attempt."""

    status: Literal["ok", "error", "retry"]
    item: int = 0
    value: Value = None
    code: str = ""
    message: str = ""
    by: str | None = None
    details: Value = None


class Signalled(_Event, frozen=True, tag="signalled"):
    signal: Signal


Event: TypeAlias = (
    Started
    | Proceeded
    | Computed
    | Intent
    | Refused
    | Requested
    | Decided
    | Asked
    | Outcome
    | Spawned
    | Unfunded
    | Reported
    | Dismissed
    | Forwarded
    | Recovered
    | TimedOut
    | Held
    | Paused
    | Resumed
    | Stopped
    | Amended
    | Resolved
    | Signalled
)
