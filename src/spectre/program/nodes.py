"""The kinds of node, and the other parts of a Program."""

from decimal import Decimal
from typing import ClassVar, Literal, TypeAlias, get_args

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


class _Node(Struct, frozen=True, kw_only=True):
    kind: ClassVar[str]
    id: str


class _Call(_Node, frozen=True, kw_only=True):
    operation_ref: str
    input: Expression
    on_error: str | None
    save_error_as: Path | None


class Step(_Call, frozen=True, kw_only=True):
    kind = "step"
    save_as: Path | None
    next: str


class Decide(_Call, frozen=True, kw_only=True):
    """Its `operation_ref` is written `predicate_ref` in documents."""

    kind = "decide"
    on_true: str
    on_false: str


class Infer(_Call, frozen=True, kw_only=True):
    kind = "infer"
    prompt_ref: str
    constraints: Constraints
    save_as: Path | None
    next: str


class Each(_Call, frozen=True, kw_only=True):
    kind = "each"
    items: Expression
    max_items: int
    concurrency: int
    save_as: Path | None
    next: str


class Repeat(_Node, frozen=True, kw_only=True):
    kind = "repeat"
    body: str
    next: str
    max_iterations: int
    items: Expression | None
    save_as: Path | None


class Switch(_Node, frozen=True, kw_only=True):
    kind = "switch"
    value: Expression
    cases: dict[str, str]
    default: str | None


class Wait(_Node, frozen=True, kw_only=True):
    kind = "wait"
    signal: str | None
    payload: Type
    timeout_ms: int | None
    save_as: Path | None
    next: str
    on_timeout: str | None


class Complete(_Node, frozen=True, kw_only=True):
    kind = "complete"
    output: Expression


class Fail(_Node, frozen=True, kw_only=True):
    kind = "fail"
    reason: str
    details: Expression


CallNode: TypeAlias = Step | Decide | Infer | Each
Node: TypeAlias = CallNode | Repeat | Switch | Wait | Complete | Fail
_EDGES = ("body", "next", "on_true", "on_false", "default", "on_timeout", "on_error")


def edges(node: Node) -> dict[str, str]:
    """Where a node can lead, by the field that says so (`cases.<value>` for a switch's cases)."""
    cases = {f"cases.{value}": target for value, target in node.cases.items()} if isinstance(node, Switch) else {}
    return cases | {name: target for name in _EDGES if (target := getattr(node, name, None)) is not None}


def counts_as_step(node: Node) -> bool:
    return isinstance(node, CallNode | Wait)
