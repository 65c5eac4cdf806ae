"""A loop's state. A transition changes a shallow copy, and never anything that the copy holds."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from hashlib import sha256
from typing import Literal, Self, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Terms
from spectre.engine.verdicts import Judge
from spectre.values.cost import EXACT, ZERO
from spectre.values.paths import Tree
from spectre.values.portable import Record, Value

Status: TypeAlias = Literal["running", "waiting", "paused", "blocked", "completed", "failed", "stopped"]
STATUSES: tuple[Status, ...] = get_args(Status)
MARK, WAIT_MARK = 16, 8
FINISHED: tuple[Status, ...] = ("completed", "failed", "stopped")
UNFINISHED: tuple[Status, ...] = ("running", "waiting", "paused", "blocked")


class _Part(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """A part of the state, which holds no cycles. A snapshot with a field that it does not have is not used."""


class Failure(Record, frozen=True):
    """Why a loop failed, or is blocked."""

    code: str
    message: str
    node: str | None = None
    details: Value = None


class Signal(Record, frozen=True):
    name: str
    payload: Value = None
    by: str | None = None
    signal_id: str | None = None
    wait_id: str | None = None


class Visit(_Part, frozen=True):
    """An unsettled visit.

    Its phase is `flying` (an attempt is out), `due` (another may start at `ready_at`), `doubtful` (the reconciler
    may be asked at `ready_at`), `asking` (it has been) or `blocked` (only a result or a resolution moves it on).
    """

    terms: Terms
    phase: Literal["flying", "due", "doubtful", "asking", "blocked"] = "flying"
    attempt: int = 0
    failures: int = 0
    crashes: int = 0
    questions: int = 0
    doubts: tuple[int, ...] = ()
    """The attempts that may have taken effect."""
    overruled: int = 0
    """The last attempt after which someone ordered a retry."""
    retrying: bool = False
    ready_at: int = 0
    duration_ms: int = 0
    """The loop's duration when this attempt began. Parallel attempts overlap instead of adding up."""
    timeout_ms: int = 0
    surcharge: Decimal = ZERO
    """What this attempt has been charged beyond its reservation. It may report a cost at its timeout, and again."""
    error: Failure | None = None

    @property
    def is_out(self) -> bool:
        return self.phase == "flying" or self.phase == "asking"


class Chain:
    """An immutable sequence that is appended to in constant time, by sharing one list with its forerunners."""

    __slots__ = ("_items", "length")

    def __init__(self, items: Iterable[Value] = ()) -> None:
        self._items = list(items)
        self.length = len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Chain) and self.items() == other.items()

    def __getitem__(self, index: int) -> Value:
        return self._items[index]

    def items(self) -> list[Value]:
        return self._items[: self.length]

    def plus(self, item: Value) -> "Chain":
        longer = Chain()
        longer._items = self._items if len(self._items) == self.length else self.items()
        longer._items.append(item)
        longer.length = self.length + 1
        return longer


class Calling(_Part, frozen=True, tag="calling"):
    """The loop is at a node that makes one visit."""


class Kept(_Part, frozen=True):
    """What a rerun takes over from an `each` or a `parallel` of which only a part succeeded."""

    items: list[Value]
    """All of them, since a formula could give others the second time."""
    results: tuple[tuple[int, Value], ...]
    effects: tuple[tuple[int, str], ...] = ()
    """The item and the operation of each effect that those results stand for."""


class Fan(_Part, frozen=True, tag="fanning_out"):
    """An `each` under way. Its items are visits or children."""

    items: list[Value]
    results: Chain
    """Pairs of index and result, in the order they came."""
    started: int = 0
    """The next item to start."""
    size: int = 1
    failures: dict[int, Failure] = {}
    fatal: int | None = None
    """The first item whose failure may not follow `on_error`."""
    collects: bool = False
    """A definite failure is then a result like any other."""
    inputs: Chain | None = None
    """If the input has formulas: for each item so far, a list of their values or the error as a map."""
    inputs_size: int = 0
    is_short: bool = False
    """Nothing more can be paid for until a child returns what it has left."""
    is_dismissed: bool = False
    """Its children have all been told to stop."""
    kept: frozenset[int] = frozenset()
    """The items whose results a rerun took over. They are never started."""
    first: int = 0
    """The first item that is not kept."""
    ahead: frozenset[int] = frozenset()
    """The branches that were started while an earlier one waited for a permit."""

    @property
    def has_begun(self) -> bool:
        return self.started > self.first or bool(self.ahead)

    def is_unstarted(self, item: int) -> bool:
        return item >= self.started and item not in self.kept and item not in self.ahead

    def past(self, item: int) -> Self:
        if item != self.started:
            return replace(self, ahead=self.ahead | {item})
        following = item + 1
        while not self.is_unstarted(following):
            following += 1
        return replace(self, started=following)

    @property
    def is_race(self) -> bool:
        return False

    @property
    def is_decided(self) -> bool:
        """Whether it only waits for the losers of a race to settle."""
        return False


class Joining(Fan, frozen=True, tag="joining"):
    """A `parallel`, whose items are its branches' names, or a `step` with one child."""

    takes_first: bool = False
    is_over: bool = False

    @property
    def is_race(self) -> bool:
        return self.takes_first

    @property
    def is_decided(self) -> bool:
        return self.is_over


class Share(_Part, frozen=True, array_like=True):
    """An amount of budget, and of room in the store."""

    steps: int = 0
    attempts: int = 0
    retries: int = 0
    cost: Decimal = ZERO
    journal_bytes: int = 0

    def plus(self, other: "Share", times: int = 1) -> "Share":
        return Share(
            self.steps + other.steps * times,
            self.attempts + other.attempts * times,
            self.retries + other.retries * times,
            EXACT.fma(other.cost, times, self.cost) if other.cost else self.cost,
            self.journal_bytes + other.journal_bytes * times,
        )


class Child(_Part, frozen=True):
    """A child that has not yet reported."""

    id: str
    share: Share
    duration_ms: int
    """The loop's duration when it began."""


class Counter(_Part, frozen=True):
    passes: int = 0
    items: list[Value] | None = None
    size: int = 0


class Waiting(_Part, frozen=True, tag="waiting"):
    numbers: dict[str, int]
    """By signal, the number of the wait whose id this one has. A timer has one, with no name."""
    deadline: int | None

    @property
    def signal(self) -> str | None:
        """The first of them."""
        return next(iter(self.numbers)) or None


class Lapse(_Part, frozen=True):
    """A wait timed out, and the next for its signal may keep its id."""

    number: int
    is_certain: bool


class HeldCall(_Part, frozen=True):
    """A call that needs a person's approval."""

    operation: str
    input: Value
    """As the operation will receive it."""
    size: int
    fingerprint: str
    """An approval holds only while the call still has this."""
    item: int = 0


Activity: TypeAlias = Calling | Fan | Joining | Waiting
CALLING, NOTHING = Calling(), Share()
IDLE_JUDGE = Judge()


class Loop(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    engine: int
    nonce: str
    limits: Limits
    node: str
    state: Tree
    input: Value = None
    max_value_bytes: int | None = None
    is_child: bool = False
    activity: Activity | None = None
    """What it is doing at `node`. None between nodes, where an amendment still changes what `node` will read."""
    last_result: Value = None
    counters: dict[str, Counter] = {}
    kept: Kept | None = None
    """For a rerun, until it arrives at its first node."""
    visit: int = 0
    """How many nodes that count as steps have been reached."""
    visits: Mapping[int, Visit] = {}
    """By item; a node other than `each` has only item 0."""
    children: dict[int, Child] = {}
    reserved: Share = NOTHING
    """The sum of its children's shares."""
    children_bytes: int = 0
    """The size of its finished descendants' journals."""
    computed: dict[str, list[Value]] | None = None
    """The values of the node's formulas, by field, for as long as they are needed."""
    computations: int = 0
    waits: dict[str, int] = {}
    """How many there have been for each signal."""
    lapses: dict[str, Lapse] = {}
    inbox: tuple[Signal, ...] = ()
    signals: tuple[Signal, ...] = ()
    received: int = 0
    """How many signals it has been sent."""
    forwarded: tuple[str, ...] = ()
    """The `signal_id`s of the signals that it passed on to descendants."""
    held_calls: tuple[HeldCall, ...] = ()
    """While there are any, the loop waits for a person and starts nothing."""
    requests: int = 0
    """How many times it has asked for an approval."""
    approved: dict[int, HeldCall] = {}
    """At this node: by item, the call that was approved."""
    rejected: dict[int, str] = {}
    """At this node: by item, the words of the rejection."""

    steps: int = 0
    attempts: int = 0
    retries: int = 0
    cost: Decimal = ZERO
    duration_ms: int = 0

    paused: bool = False
    stopping: bool = False
    restored: bool = False
    commit_intent_first: bool = False
    """After a crash, until a visit settles, even a free dispatch waits for its intent to be on disk."""
    hold: Failure | None = None
    """Why no intent may be recorded."""

    end: Status | None = None
    output: Value = None
    error: Failure | None = None
    is_fatal: bool = False
    """Its failure is one that no ancestor's `on_error` may follow."""
    effects: tuple[str, ...] = ()
    """For a child: the operations by which it or its descendants have had an effect, or written Skill state."""
    trail: tuple[str, ...] = ()
    """The nodes that the last transition arrived at."""
    judge: Judge = IDLE_JUDGE
    """Of the transition under way."""

    @property
    def arrived(self) -> bool:
        return self.activity is not None

    @property
    def fan(self) -> Fan | None:
        return self.activity if isinstance(self.activity, Fan) else None

    @property
    def waiting(self) -> Waiting | None:
        return self.activity if type(self.activity) is Waiting else None

    @property
    def is_winding_down(self) -> bool:
        """Whether it is stopping, or at a race that is decided, so that it has no use for what is under way."""
        return self.stopping or (type(self.activity) is Joining and self.activity.is_over)

    def idempotency_key(self, item: int) -> str:
        return derive(self.nonce, f"visit {self.visit} {item}")

    def wait_id(self, signal: str, number: int) -> str:
        return self._answerable(f"wait {number} {signal}")

    @property
    def approval_id(self) -> str:
        """The `wait_id` of its latest request. No wait for a signal has it."""
        return self._answerable(f"approval {self.requests}")

    def _answerable(self, purpose: str) -> str:
        """A child's id begins as its `mark` does, so that an answer sent to the root can find it."""
        derived = derive(self.nonce, purpose)
        return mark(self.nonce)[:WAIT_MARK] + derived[WAIT_MARK:] if self.is_child else derived

    def child_nonce(self, item: int) -> str:
        """It follows from the parent's, so a restored parent's children have the same idempotency keys."""
        return derive(self.nonce, f"child {self.visit} {item}")

    def next_wait_id(self, signal: str) -> str:
        """A wait that keeps an earlier id also answers to its own, so that one is safe to give where it is unsure."""
        lapse = self.lapses.get(signal)
        return self.wait_id(signal, lapse.number if lapse and lapse.is_certain else self.waits.get(signal, 0))

    def attempt_id(self, item: int, attempt: int) -> str:
        """A child's begins as its `mark` does, so that a resolution sent twice to the root cannot fit a sibling."""
        own = f"{self.visit}.{item}.{attempt}" if self.fan else f"{self.visit}.{attempt}"
        return f"{mark(self.nonce)[:WAIT_MARK]}.{own}" if self.is_child else own


def derive(nonce: str, purpose: str) -> str:
    return sha256(f"{nonce} {purpose}".encode()).hexdigest()[:32]


def mark(nonce: str) -> str:
    """The hex digits that stand for a loop in its tree."""
    return derive(nonce, "mark")[:MARK]
