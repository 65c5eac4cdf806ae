"""Limits that hold across loops and workers: an operation's throttle, and an Instance's quota."""

from decimal import Decimal
from typing import Literal

from msgspec.structs import force_setattr

from spectre.errors import Invalid
from spectre.values.cost import to_cost
from spectre.values.fields import one_of
from spectre.values.portable import Record, check_integer, check_name

MAX_CONCURRENCY = 10_000
MAX_PERIOD_MS = 366 * 86_400_000
MAX_RETRY_AFTER_MS = 600_000
QUOTA_EXCEEDED = "quota_exceeded"


class Throttle(Record, frozen=True):
    """At most `calls` attempts begin in any `per_ms`, and at most `concurrency` are in flight.

    Operations that name one throttle share it. With `scope="instance"` each Instance has its own.
    """

    name: str
    calls: int | None = None
    per_ms: int = 1_000
    concurrency: int | None = None
    scope: Literal["agent", "instance"] = "agent"

    def __post_init__(self) -> None:
        check_name(self.name, "name")
        one_of(("agent", "instance"))(self.scope, "scope")
        _check_at_most(MAX_PERIOD_MS, self.per_ms, "per_ms")
        if self.calls is None and self.concurrency is None:
            raise Invalid.at("calls", "missing_field", "a throttle needs `calls`, `concurrency` or both")
        if self.calls is not None:
            check_integer(self.calls, "calls")
        if self.concurrency is not None:
            _check_at_most(MAX_CONCURRENCY, self.concurrency, "concurrency")


class Quota(Record, frozen=True):
    """What an Instance may have and spend across its loops. What is left out is not limited."""

    running: int | None = None
    """Loops that workers hold at once. The others queue."""
    unfinished: int | None = None
    """Roots that have not ended. A further start is refused."""
    cost: Decimal | None = None
    """For each window of `per_ms`, counted from 1970. Calls that would pass it wait for the next window."""
    per_ms: int = 86_400_000

    def __post_init__(self) -> None:
        _check_at_most(MAX_PERIOD_MS, self.per_ms, "per_ms")
        if self.running is not None:
            check_integer(self.running, "running")
        if self.unfinished is not None:
            check_integer(self.unfinished, "unfinished", least=0)
        if self.cost is not None:
            force_setattr(self, "cost", to_cost(self.cost))

    @property
    def counts_loops(self) -> bool:
        return self.running is not None or self.unfinished is not None


def check_quota(quota: Quota | None) -> Quota | None:
    if not isinstance(quota, Quota | None):
        raise Invalid.at("quota", "wrong_type", "must be a Quota, such as Quota(running=10)")
    return quota


def _check_at_most(most: int, number: int, what: str) -> None:
    if check_integer(number, what) > most:
        raise Invalid.at(what, "invalid_number", f"must be at most {most:,}")


NO_QUOTA = Quota()
