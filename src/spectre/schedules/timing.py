"""The times of a schedule's ticks, in milliseconds since 1970."""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime, tzinfo
from itertools import count, islice, takewhile
from typing import Self

from msgspec import Struct

from spectre.errors import Invalid, nearest, quote
from spectre.formulas.times import named_zone, zone_names
from spectre.values.fields import an_integer
from spectre.values.meter import pace
from spectre.values.moments import microseconds, moment
from spectre.values.portable import check_integer, check_name

_DAY_MS = 86_400_000
LEAST_PERIOD_MS, MOST_PERIOD_MS = 100, 3_660 * _DAY_MS
MOST_COUNTED = 1_000
"""A cron line's ticks are counted one by one."""
_TICK_UNITS, _DAY_UNITS = 50_000, 2_000
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FIELDS = "five fields (minute, hour, day of month, month, day of week), as in '30 2 * * MON-FRI'"


class Timing(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    cron: str | None = None
    every_ms: int | None = None
    timezone: str = "UTC"

    def checked(self) -> Self:
        if (self.cron is None) == (self.every_ms is None):
            raise Invalid.at("cron", "missing_field", "give exactly one of cron and every_ms")
        if check_name(self.timezone, "timezone") not in zone_names():
            hint = nearest(self.timezone, zone_names()) or "; a zone's name looks like Europe/Berlin"
            raise Invalid.at("timezone", "unknown_timezone", f"no zone is called {quote(self.timezone)}{hint}")
        if self.every_ms is not None:
            an_integer(most=MOST_PERIOD_MS)(check_integer(self.every_ms, "every_ms", LEAST_PERIOD_MS), "every_ms")
        elif len(self._line.split()) != 5:
            raise self._bad_line(f"it needs {_FIELDS}; for seconds, use every_ms")
        return self

    def after(self, time: int) -> Iterator[int]:
        """The ticks that follow a time. A period is counted from that time, so it is a tick or the beginning."""
        return count(time + self.every_ms, self.every_ms) if self.every_ms else self._matches(time)

    def latest(self, tick: int, now: int) -> int:
        """The last tick that is not after `now`, given one that is not either."""
        if self.every_ms:
            return now - (now - tick) % self.every_ms
        if next(self._matches(tick)) > now:
            return tick
        # It is the first second whose next tick lies ahead. Going backwards, cronsim would miss some changes of clock.
        seconds = range(tick, now + 1, 1_000)
        return seconds[bisect_right(seconds, now, key=lambda time: next(self._matches(time)))]

    def number(self, first: int, last: int) -> int | None:
        """How many ticks there are from one to another, with both. None if they are too many to count."""
        if self.every_ms:
            return (last - first) // self.every_ms + 1
        later = list(islice(takewhile(lambda tick: tick <= last, self._matches(first)), MOST_COUNTED))
        return len(later) + 1 if len(later) < MOST_COUNTED else None

    def local(self, time: int) -> datetime:
        return moment(time).astimezone(self._zone)

    @property
    def _zone(self) -> tzinfo:
        return named_zone(self.timezone)

    @property
    def _line(self) -> str:
        line = self.cron.strip().replace("\t", " ") if isinstance(self.cron, str) else self.cron
        return _SHORTHANDS.get(check_name(line or "", "cron"), line or "")

    def _matches(self, time: int) -> Iterator[int]:
        from cronsim import CronSim, CronSimError

        try:
            matches = CronSim(self._line, self.local(time))
        except CronSimError as error:
            raise self._bad_line(f"{str(error).lower()}; it needs {_FIELDS}") from None
        for match in matches:
            tick = microseconds(match) // 1_000
            pace(_TICK_UNITS + abs(tick - time) // _DAY_MS * _DAY_UNITS)
            # Around a change of the clock, cronsim may give a time twice, or one that has passed.
            if tick > time:
                yield (time := tick)
        raise self._bad_line("no time in the next fifty years matches it")

    def _bad_line(self, fault: str) -> Invalid:
        return Invalid.at("cron", "invalid_cron", f"{quote(self.cron)} cannot be used: {fault}")
