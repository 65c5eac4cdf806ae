"""The functions and methods of times that would otherwise read the machine's clock, zone or files."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from spectre.formulas.failures import Refusal
from spectre.formulas.surroundings import Surroundings
from spectre.values.meter import charge

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_800  # of the years 1 to 9999
_ZONE_NAME = re.compile(r"[A-Z][\w+-]*(/[\w+-]+){0,2}", re.ASCII)
_MAX_ZONE_NAME = 100


def now(surroundings: Surroundings, /, tz: Any = None) -> datetime:
    return astimezone(_EPOCH + timedelta(milliseconds=surroundings.clock()), tz)


def utcnow(surroundings: Surroundings, /) -> datetime:
    return now(surroundings).replace(tzinfo=None)


def today(surroundings: Surroundings, /) -> date:
    return now(surroundings).date()


def _aware(moment: datetime) -> datetime:
    """Where Python would take the machine's zone, formulas take UTC."""
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment


def astimezone(moment: datetime, /, tz: Any = None) -> datetime:
    return _aware(moment).astimezone(UTC if tz is None else tz)


def timestamp(moment: datetime, /) -> float:
    return _aware(moment).timestamp()


def fromtimestamp(timestamp: Any, tz: Any = None) -> datetime:
    if type(timestamp) not in (int, float, bool):
        raise TypeError("a timestamp must be an integer or a float")
    if abs(timestamp) > 1e16:
        raise Refusal("a timestamp is in seconds, and this one is far out of range")
    if not _FIRST_SECOND <= timestamp < _LAST_SECOND:
        raise ValueError("the year is out of range; a timestamp is in seconds")
    return astimezone(_EPOCH + timedelta(seconds=timestamp), tz)


def from_text(read: Callable[[str], Any]) -> Callable[[Any], Any]:
    def call(text: Any, /) -> Any:
        charge(len(text) * 20 if type(text) is str else 0)
        return read(text)

    return call


def fixed_zone(*arguments: Any, **options: Any) -> timezone:
    if any(type(name) is str and len(name) > _MAX_ZONE_NAME for name in (*arguments, *options.values())):
        raise Refusal(f"a zone's name may have at most {_MAX_ZONE_NAME} characters")
    return timezone(*arguments, **options)


def named_zone(key: Any) -> ZoneInfo:
    if type(key) is not str:
        raise TypeError("a zone's name must be a string")
    if len(key) > _MAX_ZONE_NAME or not _ZONE_NAME.fullmatch(key):
        raise Refusal("a zone's name looks like Europe/Berlin")
    if key not in zone_names():
        raise ZoneInfoNotFoundError
    return _load_zone(key)


@cache
def zone_names() -> set[str]:
    return available_timezones()


@cache
def _load_zone(key: str) -> ZoneInfo:
    """There are about 600 and each is read once, so reading them is not charged for."""
    return ZoneInfo(key)
