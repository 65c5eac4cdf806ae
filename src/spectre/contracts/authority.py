"""What the host allows. Narrowing is the only way to combine two Authorities, so data can never widen one."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import asdict, astuple

from spectre.contracts.rules import CallRules, WrittenRules, added, read_rules, rules_to_data
from spectre.errors import Invalid, Problems, quote
from spectre.program.nodes import PRIVACIES, Budget, Privacy
from spectre.program.outline import budget_to_data, read_budget
from spectre.values.fields import Reader, a_boolean, a_name, an_integer, one_of
from spectre.values.portable import MAX_VALUE_BYTES, MIB, Value, check_integer

SideEffect: TypeAlias = Literal["none", "idempotent", "reconcilable", "non_idempotent"]
Trust: TypeAlias = Literal["untrusted", "trusted"]
Priority: TypeAlias = Literal["low", "normal", "high"]
SIDE_EFFECTS: tuple[SideEffect, ...] = get_args(SideEffect)
TRUSTS: tuple[Trust, ...] = get_args(Trust)
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
MAX_JOURNAL_BYTES = 4_096 * MIB
NO_FORMULAS = "the Authority does not allow formulas, or a `decide` with `when`; use a registered operation"
T = TypeVar("T")


class Limits(Struct, frozen=True, array_like=True):
    """A budget with every limit filled in."""

    steps: int = 100_000
    attempts: int = 200_000
    retries: int = 100_000
    cost: Decimal = Decimal(1_000)
    duration_ms: int = 86_400_000

    def overridden_by(self, budget: Budget) -> "Limits":
        return Limits(
            *[own if given is None else given for own, given in zip(astuple(self), astuple(budget), strict=True)]
        )

    def within(self, other: "Limits") -> "Limits":
        return Limits(*map(min, astuple(self), astuple(other)))


class Authority:
    """Limits on what Programs may do. What is left out is not narrowed; on an Agent it takes its default."""

    def __init__(
        self,
        *,
        operations: Iterable[str] | None = None,
        side_effects: Iterable[SideEffect] | None = None,
        budget: Mapping[str, int | float | str | Decimal] | None = None,
        privacy: Privacy | None = None,
        max_calls: Mapping[str, int] | None = None,
        require_sufficient_budget: bool = False,
        max_trust: Trust | None = None,
        max_priority: Priority | None = None,
        max_value_bytes: int | None = None,
        max_journal_bytes: int | None = None,
        formulas: bool = True,
        require_approval: WrittenRules | None = None,
        allow_if: WrittenRules | None = None,
    ) -> None:
        problems = Problems()
        self.budget = read_budget(_map(budget, "budget"), "budget", problems, whole=False)
        problems.refuse("the Authority")
        self.operations = _set(operations, "operations", a_name)
        self.side_effects = _set(side_effects, "side_effects", one_of(SIDE_EFFECTS))
        self.privacy = None if privacy is None else one_of(PRIVACIES)(privacy, "privacy")
        self.max_calls = {
            a_name(name, "max_calls"): check_integer(most, f"max_calls.{name}", least=0)
            for name, most in sorted(_map(max_calls, "max_calls").items(), key=str)
        }
        self.require_sufficient_budget = bool(require_sufficient_budget)
        self.max_trust = None if max_trust is None else one_of(TRUSTS)(max_trust, "max_trust")
        self.max_priority = None if max_priority is None else one_of(PRIORITIES)(max_priority, "max_priority")
        self.max_value_bytes = _lowered(max_value_bytes, "max_value_bytes", MAX_VALUE_BYTES)
        self.max_journal_bytes = _lowered(max_journal_bytes, "max_journal_bytes", MAX_JOURNAL_BYTES)
        self.formulas = a_boolean(formulas, "formulas")
        self.require_approval = read_rules(require_approval, "require_approval", idle=False)
        self.allow_if = read_rules(allow_if, "allow_if", idle=True)
        self.limits = Limits().overridden_by(self.budget)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Authority) and self.to_data() == other.to_data()

    def __hash__(self) -> int:
        return hash((self.operations, self.side_effects, self.budget))

    def __repr__(self) -> str:
        return f"Authority({', '.join(f'{name}={value!r}' for name, value in self.to_data().items())})"

    def narrowed_by(self, other: "Authority | None") -> "Authority":
        """This Authority with its defaults filled in, less whatever `other` does not allow."""
        other = check_authority(other) or Authority()
        trust, priority = self.max_trust or "untrusted", self.max_priority or "normal"
        return Authority(
            operations=_both(frozenset.intersection, self.operations, other.operations),
            side_effects=_both(frozenset.intersection, self.side_effects, other.side_effects),
            budget=asdict(self.limits.within(self.limits.overridden_by(other.budget))),
            privacy=max(self.privacy or PRIVACIES[0], other.privacy or PRIVACIES[0], key=PRIVACIES.index),
            max_calls=other.max_calls
            | {name: min(most, other.max_calls.get(name, most)) for name, most in self.max_calls.items()},
            require_sufficient_budget=self.require_sufficient_budget or other.require_sufficient_budget,
            max_trust=min(trust, other.max_trust or trust, key=TRUSTS.index),
            max_priority=min(priority, other.max_priority or priority, key=PRIORITIES.index),
            max_value_bytes=_both(min, self.max_value_bytes, other.max_value_bytes),
            max_journal_bytes=_both(min, self.max_journal_bytes, other.max_journal_bytes),
            formulas=self.formulas and other.formulas,
            require_approval=added(self.require_approval, other.require_approval),
            allow_if=added(self.allow_if, other.allow_if),
        )

    def objection(self, operation: str, side_effect: SideEffect) -> str | None:
        """Why an operation may not be called, if it may not."""
        if self.operations is not None and operation not in self.operations:
            return f"the Authority does not allow the operation {quote(operation)}"
        if self.side_effects is not None and side_effect not in self.side_effects:
            return f"the Authority does not allow {side_effect} operations such as {quote(operation)}"
        return None

    def rules_on(self, operation: str) -> CallRules | None:
        if operation not in self.allow_if and operation not in self.require_approval:
            return None
        return CallRules(operation, self.allow_if.get(operation, ()), self.require_approval.get(operation, ()))

    def to_data(self) -> dict[str, Value]:
        """The keyword arguments that make this Authority."""
        data = {
            "operations": None if self.operations is None else sorted(self.operations),
            "side_effects": None if self.side_effects is None else sorted(self.side_effects),
            "budget": budget_to_data(self.budget) or None,
            "privacy": self.privacy,
            "max_calls": dict(self.max_calls) or None,
            "require_sufficient_budget": self.require_sufficient_budget or None,
            "max_trust": self.max_trust,
            "max_priority": self.max_priority,
            "max_value_bytes": self.max_value_bytes,
            "max_journal_bytes": self.max_journal_bytes,
            "formulas": None if self.formulas else False,
            "require_approval": rules_to_data(self.require_approval),
            "allow_if": rules_to_data(self.allow_if),
        }
        return {name: value for name, value in data.items() if value is not None}

    @classmethod
    def from_data(cls, data: Value) -> "Authority":
        try:
            return cls(**data)
        except (TypeError, ValueError, AttributeError) as error:
            raise Invalid.at("authority", "invalid_authority", f"is not an Authority: {error}") from None


def check_authority(authority: Authority | None) -> Authority | None:
    if not isinstance(authority, Authority | None):
        raise Invalid.at("authority", "wrong_type", "must be an Authority, such as Authority(budget={'cost': 10})")
    return authority


def _lowered(limit: int | None, at: str, most: int) -> int | None:
    return None if limit is None else an_integer(1, most)(limit, at)


def _map(entries: Mapping[str, T] | None, at: str) -> dict[str, T]:
    if not isinstance(entries, Mapping | None):
        raise Invalid.at(at, "wrong_type", "must be a map")
    return dict(entries or {})


def _set(items: Iterable[Any] | None, at: str, reader: Reader[T]) -> frozenset[T] | None:
    if isinstance(items, str):
        raise Invalid.at(at, "wrong_type", f"must be a list; did you mean [{quote(items)}]?")
    if not isinstance(items, Iterable | None):
        raise Invalid.at(at, "wrong_type", "must be a list")
    return None if items is None else frozenset(reader(item, at) for item in items)


def _both(combine: Callable[[T, T], T], first: T | None, second: T | None) -> T | None:
    if first is None or second is None:
        return second if first is None else first
    return combine(first, second)
