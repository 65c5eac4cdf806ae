"""What the host says about an operation."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Literal, Protocol, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

from spectre.contracts.authority import SIDE_EFFECTS, Authority, SideEffect
from spectre.contracts.inference import Profile
from spectre.contracts.rates import Quota
from spectre.program.nodes import CallNode, Infer
from spectre.values.cost import ZERO
from spectre.values.portable import Value, check_integer

SkillStateAccess: TypeAlias = Literal["read", "write"]
SKILL_STATE_ACCESS: tuple[SkillStateAccess, ...] = get_args(SkillStateAccess)
DEFAULT_TIMEOUT_MS = 300_000


class Retry(Struct, frozen=True):
    """Up to `max_attempts` attempts. The delay doubles from its base to its maximum, with jitter down to half."""

    max_attempts: int = 3
    base_delay_ms: int = 100
    max_delay_ms: int = 30_000

    def __post_init__(self) -> None:
        check_integer(self.max_attempts, "max_attempts")
        check_integer(self.base_delay_ms, "base_delay_ms", least=0)
        check_integer(self.max_delay_ms, "max_delay_ms", least=0)


class NotApplied:
    """A reconciler's answer that no earlier attempt took effect, or still can."""


class Terms(Struct, frozen=True, array_like=True):
    """How a visit is paid for and recovered. They are journaled with it, and a redeploy can only tighten them."""

    side_effect: SideEffect = "none"
    cost: Decimal = ZERO
    timeout_ms: int = DEFAULT_TIMEOUT_MS
    max_attempts: int = 1
    base_delay_ms: int = 0
    max_delay_ms: int = 0
    writes_skill_state: bool = False

    @property
    def has_effect(self) -> bool:
        return self.side_effect != "none"

    def tightened_by(self, declared: "Terms") -> "Terms":
        """These terms, with the stricter of the two effect classes."""
        side_effect = max(self.side_effect, declared.side_effect, key=SIDE_EFFECTS.index)
        writes = self.writes_skill_state or declared.writes_skill_state
        return replace(self, side_effect=side_effect, writes_skill_state=writes)

    def longest_delay_ms(self, failures: int) -> int:
        """The back-off after so many failed attempts, before jitter."""
        return min(self.max_delay_ms, self.base_delay_ms << min(max(failures - 1, 0), 60))


class Caveat(Struct, frozen=True):
    """A field of an operation's result that may not survive JSON."""

    field: str
    message: str
    matters: Literal["always", "reader", "same_type"]
    """Whether it needs a later step that reads the result, or one that also takes the type with `type_key`."""
    type_key: str = ""


class Contract(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    side_effect: SideEffect
    cost: Decimal
    timeout_ms: int
    retry: Retry
    input_schema: Value
    """A JSON Schema, which may hold `$ref`s to its own `$defs`. Empty where anything goes."""
    output_schema: Value
    cognitive: bool = False
    skill_state: SkillStateAccess | None = None
    input_types: frozenset[str] = frozenset()
    """Keys of the Python types in its input."""
    inexact_output_types: frozenset[str] = frozenset()
    """The same for its output, unless every result comes back equal from JSON."""
    caveats: tuple[Caveat, ...] = ()

    def terms(self, node: CallNode | None = None) -> Terms:
        """The terms of a visit at a node, whose constraints can only lower them."""
        attempts, timeout = self.retry.max_attempts, self.timeout_ms
        if isinstance(node, Infer):
            attempts = min(attempts, node.constraints.max_attempts or attempts)
        base, longest = self.retry.base_delay_ms, self.retry.max_delay_ms
        return Terms(self.side_effect, self.cost, timeout, attempts, base, longest, self.skill_state == "write")


class Registry(Protocol):
    """An Agent as the pure core sees it: declarations and checks, with no way to call an operation."""

    @property
    def name(self) -> str: ...

    @property
    def authority(self) -> Authority: ...

    @property
    def quota(self) -> Quota: ...

    @property
    def contracts(self) -> Mapping[str, Contract]: ...

    @property
    def profiles(self) -> tuple[Profile, ...]: ...

    def has_reconciler(self, operation: str) -> bool: ...

    def check_input(self, operation: str, value: Value) -> None:
        """Raise `Invalid` unless the operation takes this value."""

    def received_schema(self, operation: str) -> Value:
        """That of the input as the operation receives it, which is what the host's rules read."""

    def received(self, operation: str, value: Value) -> Value:
        """An input as the operation would receive it. Raises `Invalid` unless the operation takes it."""

    def check_output(self, operation: str, value: Value) -> Value:
        """The value as the operation would have returned it. Raises `Invalid` if it could not have."""
