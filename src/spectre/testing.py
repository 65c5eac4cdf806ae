"""For testing your own operations and Programs, with no live calls and no waiting."""

import time
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from spectre.agent.agent import Agent
from spectre.agent.context import Context, Report
from spectre.engine.state import Signal
from spectre.errors import Invalid
from spectre.values.paths import MISSING
from spectre.values.portable import Value

__all__ = ["Clock", "Signal", "context", "replaced", "reported"]

Deps = TypeVar("Deps")


class Clock:
    """Pass it as `Runtime(clock=)`. It runs as time does, and `advance` jumps it ahead."""

    def __init__(self) -> None:
        self._ahead = 0.0

    def __call__(self) -> float:
        return time.time() + self._ahead

    def advance(
        self, *, days: float = 0, hours: float = 0, minutes: float = 0, seconds: float = 0, ms: float = 0
    ) -> None:
        """Timers and back-offs that fall due fire by the next `wait_loop`. An operation's timeout keeps real time."""
        jump = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds, milliseconds=ms).total_seconds()
        if jump < 0:
            raise Invalid("a clock only goes forward", code="invalid_number")
        self._ahead += jump


def replaced(
    agent: Agent,
    operations: Mapping[str, Callable[..., Any]],
    *,
    reconcilers: Mapping[str, Callable[..., Any]] | None = None,
) -> Agent:
    """A copy of an Agent with other functions behind some operations, whose contracts stay as they are.

    A replaced operation loses its reconciler, which would call the real service, unless it is given another.
    """
    for name, function in [*operations.items(), *(reconcilers or {}).items()]:
        if not callable(function):
            raise Invalid.at(name, "wrong_type", "must be a function; for a fixed result, write `lambda _: result`")
    return agent.with_functions(operations, reconcilers or {})


def context(
    deps: Deps = None,  # type: ignore[assignment]
    *,
    idempotency_key: str = "test-key",
    fencing_token: int = 1,
    attempt: int = 1,
    loop_id: str = "test-loop",
    instance_id: str = "test",
    signals: Iterable[Signal] = (),
    skill_state: Value = MISSING,
    cancelled: bool = False,
) -> Context[Deps]:
    """A Context for calling an operation directly."""
    report = Report(cancelled, access=None if skill_state is MISSING else "write", seen_state=skill_state)
    identity = (idempotency_key, fencing_token, attempt, loop_id, instance_id)
    return Context(deps, *identity, tuple(signals), lambda signal: f"test-wait-{signal}", report)


class Reported(NamedTuple):
    cost: Decimal | None
    receipt: Value


def reported(ctx: Context[Any]) -> Reported:
    """What an operation passed to `ctx.report`."""
    return Reported(ctx._report.cost, ctx._report.receipt)
