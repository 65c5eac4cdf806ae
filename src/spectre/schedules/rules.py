"""What a schedule is to do, how far it has come, and what becomes of the ticks that fall due."""

import re
from typing import Annotated, Literal, Self, TypeAlias, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from spectre.contracts.authority import Authority
from spectre.errors import Invalid, SpectreError
from spectre.schedules.timing import Timing
from spectre.values.fields import a_boolean, a_map, a_string, one_of
from spectre.values.labels import check_labels
from spectre.values.moments import moment
from spectre.values.portable import Value, check_name, measure
from spectre.views.text import clipped

Overlap: TypeAlias = Literal["skip", "allow"]
Outcome: TypeAlias = Literal["skipped", "refused"]
MAX_ID_LENGTH, MAX_VALUES_BYTES = 150, 256 * 1024
MISSES_KEPT = 20
ON_TIME_MS = 60_000
"""How late a tick may be started without `catch_up`."""
TICK_ID = re.compile(r".*~tick-[0-9]{8}T[0-9]{6}(\.[0-9]{3})?Z")
"""No host's loop may have such an id."""
_MESSAGE_LENGTH = 300
_REASONS = {
    "missed": "no worker came to it in time",
    "paused": "the schedule was paused",
    "overlap": "the loop of an earlier tick had not finished",
}


class Plan(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What the host set."""

    work: str
    input: Value
    timing: Timing
    overlap: Overlap = "skip"
    catch_up: bool = True
    authority: dict[str, Value] | None = None
    context: dict[str, Value] | None = None
    labels: dict[str, str] = {}

    def checked(self) -> Self:
        a_string(self.work, "work")
        one_of(get_args(Overlap))(self.overlap, "overlap")
        a_boolean(self.catch_up, "catch_up")
        measure(self.input, "input", limit=MAX_VALUES_BYTES)
        if self.context is not None:
            measure(a_map(self.context, "context"), "context", limit=MAX_VALUES_BYTES)
        check_labels(self.labels)
        if self.authority:
            Authority.from_data(self.authority)
        self.timing.checked()
        return self


class Miss(Struct, frozen=True, forbid_unknown_fields=True):
    """Ticks in a row that started no loop, for one reason."""

    first_at: int
    last_at: int
    count: int | None
    outcome: Outcome
    code: str
    message: str


class Standing(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    next_at: Annotated[int, Meta(gt=0)]
    """The first tick that has not been dealt with."""
    paused: bool = False
    started: Annotated[int, Meta(ge=0, lt=2**53)] = 0
    last_started_at: int = 0
    misses: list[Miss] = []


def check_id(id: str) -> str:
    if len(check_name(id, "id")) > MAX_ID_LENGTH:
        raise Invalid.at("id", "invalid_name", f"a schedule's id has at most {MAX_ID_LENGTH} characters")
    return id


def loop_id(schedule_id: str, tick: int) -> str:
    fraction = f".{tick % 1_000:03}" if tick % 1_000 else ""
    return f"{schedule_id}~tick-{moment(tick):%Y%m%dT%H%M%S}{fraction}Z"


def planned(plan: Plan, before: Plan | None, standing: Standing | None, now: int) -> Standing:
    """After the host has set a schedule. With the same timing as before, it keeps its next tick."""
    if standing and before and before.timing == plan.timing:
        return standing
    next_at = next(plan.timing.after(now))
    return replace(standing, next_at=next_at) if standing else Standing(next_at)


def resumed(plan: Plan, standing: Standing, now: int) -> Standing:
    if standing.paused and standing.next_at <= now:
        standing = _skipped(plan.timing, standing, plan.timing.latest(standing.next_at, now), "paused")
    return replace(standing, paused=False)


def due(plan: Plan, standing: Standing, now: int, is_running: bool) -> tuple[Standing, int | None]:
    """The schedule past all that is due, and the one tick that is to start a loop, if any.

    `is_running` says whether its last loop is unfinished.
    """
    timing = plan.timing
    if standing.paused or standing.next_at > now:
        return standing, None
    latest = timing.latest(standing.next_at, now)
    if not plan.catch_up and now - latest > ON_TIME_MS:
        return _skipped(timing, standing, latest, "missed"), None
    if latest > standing.next_at:
        standing = _skipped(timing, standing, timing.latest(standing.next_at, latest - 1), "missed")
    if is_running and plan.overlap == "skip":
        return _skipped(timing, standing, latest, "overlap"), None
    return replace(standing, next_at=next(timing.after(latest))), latest


def started(standing: Standing, tick: int) -> Standing:
    return replace(standing, started=standing.started + 1, last_started_at=tick)


def refused(standing: Standing, tick: int, error: SpectreError) -> Standing:
    message = clipped(" ".join(error.message[: 2 * _MESSAGE_LENGTH].split()), _MESSAGE_LENGTH)
    return _with_miss(standing, Miss(tick, tick, 1, "refused", error.code, message))


def _skipped(timing: Timing, standing: Standing, last: int, code: str) -> Standing:
    miss = Miss(standing.next_at, last, timing.number(standing.next_at, last), "skipped", code, _REASONS[code])
    return replace(_with_miss(standing, miss), next_at=next(timing.after(last)))


def _with_miss(standing: Standing, miss: Miss) -> Standing:
    earlier = standing.misses
    if earlier and (last := earlier[-1]).code == miss.code and last.last_at > standing.last_started_at:
        count = None if last.count is None or miss.count is None else last.count + miss.count
        earlier, miss = earlier[:-1], replace(miss, first_at=last.first_at, count=count)
    return replace(standing, misses=[*earlier, miss][-MISSES_KEPT:])
