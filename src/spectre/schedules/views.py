"""A schedule as hosts read it."""

from datetime import datetime
from itertools import islice
from typing import Literal

from spectre.schedules.rules import Outcome, Overlap, Plan, Standing, resumed
from spectre.values.portable import Record, Value

_TIMES_SHOWN = 5


class MissedTicks(Record, frozen=True):
    """Ticks in a row that started no loop, for one reason."""

    first_at: datetime
    last_at: datetime
    count: int | None
    """None if a cron line missed more than a thousand at once."""
    outcome: Outcome
    code: str
    message: str


class ScheduleView(Record, frozen=True, kw_only=True):
    """Its times are in its own zone."""

    id: str
    instance: str
    status: Literal["active", "paused", "damaged"]
    error: str | None = None
    """What is damaged. Only the fields above and `last_loop` are then known."""
    work: str = ""
    input: Value = None
    cron: str | None = None
    every_ms: int | None = None
    timezone: str = "UTC"
    overlap: Overlap = "skip"
    catch_up: bool = True
    authority: dict[str, Value] | None = None
    context: dict[str, Value] | None = None
    labels: dict[str, str] = {}
    next_times: list[datetime] = []
    """The next five ticks or, while it is paused, those that would come if it were resumed now."""
    started: int = 0
    """How many loops it has started."""
    last_loop: str | None = None
    missed: list[MissedTicks] = []
    """The latest twenty entries, oldest first."""


def view_of(key: tuple[str, str], plan: Plan, standing: Standing, last_loop: str | None, now: int) -> ScheduleView:
    timing, next_at = plan.timing, resumed(plan, standing, now).next_at
    return ScheduleView(
        instance=key[0],
        id=key[1],
        status="paused" if standing.paused else "active",
        work=plan.work,
        input=plan.input,
        cron=timing.cron,
        every_ms=timing.every_ms,
        timezone=timing.timezone,
        overlap=plan.overlap,
        catch_up=plan.catch_up,
        authority=plan.authority,
        context=plan.context,
        labels=plan.labels,
        next_times=[timing.local(tick) for tick in (next_at, *islice(timing.after(next_at), _TIMES_SHOWN - 1))],
        started=standing.started,
        last_loop=last_loop,
        missed=[
            MissedTicks(
                timing.local(miss.first_at),
                timing.local(miss.last_at),
                miss.count,
                miss.outcome,
                miss.code,
                miss.message,
            )
            for miss in standing.misses
        ],
    )
