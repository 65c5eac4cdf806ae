"""The kinds of node, and the other parts of a Program."""

from decimal import Decimal
from typing import ClassVar, Literal, TypeAlias, TypeVar, get_args

from msgspec import Struct

from spectre.program.expressions import Expression
from spectre.values.paths import Path
from spectre.values.types import Type

Level: TypeAlias = Literal["fast", "balanced", "deep"]
Privacy: TypeAlias = Literal["cloud_allowed", "private_cloud_only", "local_only"]
Tier: TypeAlias = Literal["low", "medium", "high"]
LEVELS: tuple[Level, ...] = get_args(Level)
PRIVACIES: tuple[Privacy, ...] = get_args(Privacy)
TIERS: tuple[Tier, ...] = get_args(Tier)
MAX_TIMEOUT_MS = 100 * 365 * 86_400_000


class Constraints(Struct, frozen=True, omit_defaults=True):
    """What an `infer` node asks of a model. Constraints narrow the host's choice and grant nothing."""

    minimum_level: Level | None = None
    preferred_level: Level | None = None
    privacy: Privacy | None = None
    risk: Tier | None = None
    maximum_cost_tier: Tier | None = None
    structured_output: bool | None = None
    context_tokens: int | None = None
    maximum_latency_ms: int | None = None
    maximum_output_tokens: int | None = None
    max_attempts: int | None = None
    profile_ref: str | None = None


class Budget(Struct, frozen=True):
    """Limits on a loop. One that is None falls back to the Authority."""

    steps: int | None = None
    attempts: int | None = None
    retries: int | None = None
    cost: Decimal | None = None
    duration_ms: int | None = None


class DeclaredMigration(Struct, frozen=True):
    source: int | str
    target: int | str
    operation_ref: str


Kind: TypeAlias = Literal[
    "step", "decide", "infer", "each", "parallel", "set", "repeat", "switch", "wait", "complete", "fail"
]
T = TypeVar("T")


def _given(**fields: T | None) -> dict[str, T]:
    return {name: value for name, value in fields.items() if value is not None}


class _Node(Struct, frozen=True, kw_only=True):
    """Each kind declares these, by the field that holds them. None has a default, so mypy finds one that is left out.

    is_step    whether an arrival counts toward the budget's `steps`
    edges()    the nodes that it can lead to
    reads()    its expressions
    writes()   the paths in the state that it can write
    calls()    the operations that it can call
    works()    the Works that it can run as children
    """

    kind: ClassVar[Kind]
    id: str
    description: str | None = None


class _Call(_Node, frozen=True, kw_only=True):
    is_step: ClassVar[bool] = True
    operation_ref: str
    input: Expression
    on_error: str | None
    save_error_as: Path | None

    def reads(self) -> dict[str, Expression]:
        return {"input": self.input}

    def calls(self) -> dict[str, str]:
        return {"operation_ref": self.operation_ref}

    def works(self) -> dict[str, str]:
        return {}


class Step(_Call, frozen=True, kw_only=True):
    kind = "step"
    save_as: Path | None
    next: str

    def edges(self) -> dict[str, str]:
        return _given(next=self.next, on_error=self.on_error)

    def writes(self) -> dict[str, Path]:
        return _given(save_as=self.save_as, save_error_as=self.save_error_as)


class Decide(_Call, frozen=True, kw_only=True):
    """Its `operation_ref` is written `predicate_ref` in documents."""

    kind = "decide"
    on_true: str
    on_false: str

    def edges(self) -> dict[str, str]:
        return _given(on_true=self.on_true, on_false=self.on_false, on_error=self.on_error)

    def writes(self) -> dict[str, Path]:
        return _given(save_error_as=self.save_error_as)

    def calls(self) -> dict[str, str]:
        return {"predicate_ref": self.operation_ref}


class Infer(_Call, frozen=True, kw_only=True):
    kind = "infer"
    prompt_ref: str
    constraints: Constraints
    save_as: Path | None
    next: str

    def edges(self) -> dict[str, str]:
        return _given(next=self.next, on_error=self.on_error)

    def writes(self) -> dict[str, Path]:
        return _given(save_as=self.save_as, save_error_as=self.save_error_as)


class Each(_Call, frozen=True, kw_only=True):
    kind = "each"
    items: Expression
    max_items: int
    concurrency: int
    save_as: Path | None
    next: str
    on_item_error: Literal["collect"] | None = None

    def edges(self) -> dict[str, str]:
        return _given(next=self.next, on_error=self.on_error)

    def writes(self) -> dict[str, Path]:
        return _given(save_as=self.save_as, save_error_as=self.save_error_as)

    def reads(self) -> dict[str, Expression]:
        return {"input": self.input, "items": self.items}


class _Gathering(_Node, frozen=True, kw_only=True):
    """A node that has children or branches, and saves what they come to."""

    is_step: ClassVar[bool] = True
    save_as: Path | None
    next: str
    on_error: str | None
    save_error_as: Path | None

    def edges(self) -> dict[str, str]:
        return _given(next=self.next, on_error=self.on_error)

    def writes(self) -> dict[str, Path]:
        return _given(save_as=self.save_as, save_error_as=self.save_error_as)


class _OneWork(_Gathering, frozen=True, kw_only=True):
    work: str
    input: Expression

    def calls(self) -> dict[str, str]:
        return {}

    def works(self) -> dict[str, str]:
        return {"work": self.work}


class StepWork(_OneWork, frozen=True, kw_only=True):
    """A `step` that runs a Work as a child."""

    kind = "step"

    def reads(self) -> dict[str, Expression]:
        return {"input": self.input}


class EachWork(_OneWork, frozen=True, kw_only=True):
    """An `each` that runs a child for every item."""

    kind = "each"
    items: Expression
    max_items: int
    concurrency: int
    on_item_error: Literal["collect"] | None = None

    def reads(self) -> dict[str, Expression]:
        return {"input": self.input, "items": self.items}


class Branch(Struct, frozen=True):
    """It has an `operation_ref` or a `work`."""

    operation_ref: str | None
    work: str | None
    input: Expression


class Parallel(_Gathering, frozen=True, kw_only=True):
    kind = "parallel"
    branches: dict[str, Branch]
    join: Literal["all", "first"]

    def reads(self) -> dict[str, Expression]:
        return {f"branches.{name}.input": branch.input for name, branch in self.branches.items()}

    def calls(self) -> dict[str, str]:
        return _given(**{f"branches.{name}.operation_ref": each.operation_ref for name, each in self.branches.items()})

    def works(self) -> dict[str, str]:
        return _given(**{f"branches.{name}.work": branch.work for name, branch in self.branches.items()})


class _NoCall(_Node, frozen=True, kw_only=True):
    def calls(self) -> dict[str, str]:
        return {}

    def works(self) -> dict[str, str]:
        return {}


class Set(_NoCall, frozen=True, kw_only=True):
    kind = "set"
    is_step: ClassVar[bool] = True
    value: Expression
    save_as: Path
    key: Expression | None
    append: bool
    next: str
    on_error: str | None
    save_error_as: Path | None

    def edges(self) -> dict[str, str]:
        return _given(next=self.next, on_error=self.on_error)

    def reads(self) -> dict[str, Expression]:
        return _given(value=self.value, key=self.key)

    def writes(self) -> dict[str, Path]:
        return _given(save_as=self.save_as, save_error_as=self.save_error_as)


class When(_NoCall, frozen=True, kw_only=True):
    """A `decide` that has an expression in place of a predicate."""

    kind = "decide"
    is_step: ClassVar[bool] = True
    when: Expression
    on_true: str
    on_false: str
    on_error: str | None
    save_error_as: Path | None

    def edges(self) -> dict[str, str]:
        return _given(on_true=self.on_true, on_false=self.on_false, on_error=self.on_error)

    def reads(self) -> dict[str, Expression]:
        return {"when": self.when}

    def writes(self) -> dict[str, Path]:
        return _given(save_error_as=self.save_error_as)


class Repeat(_NoCall, frozen=True, kw_only=True):
    kind = "repeat"
    is_step: ClassVar[bool] = False
    body: str
    next: str
    max_iterations: int
    items: Expression | None
    save_as: Path | None

    def edges(self) -> dict[str, str]:
        return {"body": self.body, "next": self.next}

    def reads(self) -> dict[str, Expression]:
        return _given(items=self.items)

    def writes(self) -> dict[str, Path]:
        return _given(save_as=self.save_as)


class Switch(_NoCall, frozen=True, kw_only=True):
    kind = "switch"
    is_step: ClassVar[bool] = False
    value: Expression
    cases: dict[str, str]
    default: str | None

    def edges(self) -> dict[str, str]:
        return {f"cases.{value}": target for value, target in self.cases.items()} | _given(default=self.default)

    def reads(self) -> dict[str, Expression]:
        return {"value": self.value}

    def writes(self) -> dict[str, Path]:
        return {}


class Answer(Struct, frozen=True):
    """What a wait does with one signal."""

    payload: Type
    save_as: Path | None
    next: str


class Wait(_NoCall, frozen=True, kw_only=True):
    """With `signals`, it has no `signal`, `payload`, `save_as` or `next` of its own."""

    kind = "wait"
    is_step: ClassVar[bool] = True
    signal: str | None = None
    payload: Type | None = None
    timeout_ms: int | Expression | None = None
    save_as: Path | None = None
    next: str | None = None
    on_timeout: str | None = None
    signals: dict[str, Answer] | None = None
    until: Expression | None = None
    continues: bool = False

    @property
    def answers(self) -> dict[str, Answer]:
        """By signal, in either form. A timer has none."""
        if self.signal is None or self.payload is None or self.next is None:
            return self.signals or {}
        return {self.signal: Answer(self.payload, self.save_as, self.next)}

    def edges(self) -> dict[str, str]:
        own = {f"signals.{name}.next": answer.next for name, answer in (self.signals or {}).items()}
        return own | _given(next=self.next, on_timeout=self.on_timeout)

    def reads(self) -> dict[str, Expression]:
        return _given(timeout_ms=None if isinstance(self.timeout_ms, int) else self.timeout_ms, until=self.until)

    def writes(self) -> dict[str, Path]:
        own = {f"signals.{name}.save_as": answer.save_as for name, answer in (self.signals or {}).items()}
        return _given(**own, save_as=self.save_as)


class _End(_NoCall, frozen=True, kw_only=True):
    is_step: ClassVar[bool] = False

    def edges(self) -> dict[str, str]:
        return {}

    def writes(self) -> dict[str, Path]:
        return {}


class Complete(_End, frozen=True, kw_only=True):
    kind = "complete"
    output: Expression

    def reads(self) -> dict[str, Expression]:
        return {"output": self.output}


class Fail(_End, frozen=True, kw_only=True):
    kind = "fail"
    reason: str | None
    details: Expression
    code: Expression | None = None
    message: Expression | None = None

    def reads(self) -> dict[str, Expression]:
        return _given(details=self.details, code=self.code, message=self.message)


CallNode: TypeAlias = Step | Decide | Infer | Each
Node: TypeAlias = CallNode | StepWork | EachWork | Parallel | Set | When | Repeat | Switch | Wait | Complete | Fail
