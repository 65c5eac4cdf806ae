"""What an operation knows of its attempt, and what it can say back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from spectre.agent.hints import to_portable
from spectre.contracts.operations import SkillStateAccess
from spectre.engine.state import Signal
from spectre.errors import Denied, NotFound
from spectre.values.cost import to_cost
from spectre.values.paths import MISSING
from spectre.values.portable import Value, copy, measure

Deps = TypeVar("Deps", covariant=True)


class Report(Struct):
    """What passes between an attempt and its worker while it runs."""

    cancelled: bool = False
    cost: Decimal | None = None
    receipt: Value = None
    access: SkillStateAccess | None = None
    seen_state: Value = MISSING
    new_state: Value = MISSING


@dataclass(frozen=True, slots=True)
class Context(Generic[Deps]):
    deps: Deps = field(repr=False)
    """What the Agent's lifespan yielded, or what the Runtime was given."""
    idempotency_key: str
    """The same on every attempt of this visit, and different anywhere else."""
    fencing_token: int
    """The loop's lease epoch. A receiver can refuse one lower than it has seen."""
    attempt: int
    loop_id: str
    instance_id: str
    _signals: tuple[Signal, ...] = field(repr=False)
    _next_wait_id: Callable[[str], str] = field(repr=False)
    _report: Report = field(repr=False)

    @property
    def cancelled(self) -> bool:
        """True once the attempt timed out, its loop is stopping, or its worker lost the loop or is shutting down."""
        return self._report.cancelled

    @property
    def signals(self) -> list[Signal]:
        """The signals that the loop has consumed, oldest first. No Program can forge or delete one."""
        return [replace(signal, payload=copy(signal.payload)) for signal in self._signals]

    def next_wait_id(self, signal: str) -> str:
        """The id that the loop's next wait for this signal will have."""
        return self._next_wait_id(signal)

    def report(self, *, cost: Decimal | float | str | None = None, receipt: object = None) -> None:
        """Record what this attempt really cost, in place of the declared cost, and evidence of what it did."""
        if cost is not None:
            self._report.cost = to_cost(cost)
        if receipt is not None:
            self._report.receipt = to_portable(receipt, "receipt")

    @property
    def skill_state(self) -> Value:
        """The Skill's state on the branch that the loop pinned, or None if the Skill had none."""
        report = self._report
        if report.access is None:
            raise Denied('register the operation with skill_state="read" or "write"', code="skill_state_undeclared")
        return next((copy(state) for state in (report.new_state, report.seen_state) if state is not MISSING), None)

    def set_skill_state(self, value: Value) -> None:
        """Replace the Skill's state, in the same commit as this operation's result."""
        if self._report.access != "write":
            raise Denied('register the operation with skill_state="write"', code="skill_state_undeclared")
        if self._report.seen_state is MISSING:
            raise NotFound("this Skill was activated without state; give it some with Init", code="no_skill_state")
        measure(value, "skill_state")
        self._report.new_state = copy(value)
