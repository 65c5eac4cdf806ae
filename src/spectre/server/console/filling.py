"""A value from a form that `forms.py` made. The Runtime checks it against its schema."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from math import isfinite
from zoneinfo import ZoneInfo

from spectre.errors import Invalid, Problems, join
from spectre.values.documents import parse
from spectre.values.portable import Value

ZONE = "zone"
"""The control that names the reader's time zone."""
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_LONGEST_NUMBER, _DEEPEST = 100, 5


def value_of(form: Mapping[str, str], at: str) -> Value:
    """Controls left empty are left out. Raises `Invalid` with a problem for each that cannot be read."""
    readers = _readers(form.get(ZONE, ""))
    root: dict[str, Value] = {}
    problems = Problems()
    for name, text in sorted(form.items(), key=lambda control: control[0].startswith("blank:")):
        reading, _, written = name.partition(":")
        if reading not in readers or not text.strip():
            continue
        place = [at, *_place_in(written)[: -1 if reading == "pick" else None]]
        try:
            _put(root, place, reading, readers[reading](text))
        except ValueError as error:
            problems.add(join(*place), "invalid_form", str(error))
    problems.refuse("the form")
    return root.get(at)


def _place_in(written: str) -> list[str]:
    """From the part of a control's name that follows its colon."""
    try:
        place = json.loads(written)
    except (ValueError, RecursionError):
        place = False
    keys = place if isinstance(place, list) else [] if place is None else [place]
    if len(keys) > _DEEPEST or any(type(key) not in (str, int) for key in keys):
        raise Invalid.at("body", "invalid_form", "a control's name must hold a key, a list of keys, or null")
    return list(map(str, keys))


def _put(holder: Value, place: list[str], reading: str, value: Value) -> None:
    for key in place[:-1]:
        if not isinstance(holder := holder.setdefault(key, {}), dict):
            raise ValueError("is inside something that is not a map")
    if reading == "blank":
        holder.setdefault(place[-1], value)
    elif reading == "pick" and isinstance(picked := holder.setdefault(place[-1], []), list):
        picked.append(value)
    else:
        holder[place[-1]] = value


def _readers(zone: str) -> dict[str, Callable[[str], Value]]:
    return {
        "text": lambda text: text,
        "number": _number,
        "decimal": _decimal,
        "date": lambda text: read_date(text).isoformat(),
        "time": lambda text: _read(time.fromisoformat, text, "a time, such as 09:30").isoformat(),
        "datetime": lambda text: _instant(text, zone).isoformat(),
        "lines": _lines,
        "numbers": lambda text: list(map(_number, _lines(text))),
        "decimals": lambda text: list(map(_decimal, _lines(text))),
        **dict.fromkeys(("json", "pick", "blank"), _json),
    }


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def read_date(text: str) -> date:
    day: date = _read(date.fromisoformat, text, "a date, such as 2030-01-31")
    return day


def _instant(text: str, zone: str) -> datetime:
    moment: datetime = _read(datetime.fromisoformat, text, "a date and time, such as 2030-01-31T09:30")
    return moment if moment.tzinfo else moment.replace(tzinfo=read_zone(zone))


def read_zone(name: str) -> ZoneInfo:
    """The reader's, or UTC if the page did not name one."""
    try:
        return ZoneInfo(name or "UTC")
    except (KeyError, ValueError, OSError):
        raise ValueError("is in a time zone that the server does not know") from None


def _read(read: Callable[[str], Value], text: str, kind: str) -> Value:
    try:
        return read(text.strip())
    except ValueError:
        raise ValueError(f"must be {kind}") from None


def _digits(text: str) -> str:
    if len(text) > _LONGEST_NUMBER or not _NUMBER.fullmatch(text.strip()):
        raise ValueError("must be a number, such as 12 or 0.5")
    return text.strip()


def _decimal(text: str) -> str:
    return f"{Decimal(_digits(text)):f}"


def _number(text: str) -> int | float:
    digits = _digits(text)
    if not isfinite(float(digits)):
        raise ValueError("is too large")
    return int(digits) if digits.lstrip("+-").isdecimal() else float(digits)


def _json(text: str) -> Value:
    try:
        return parse(text, yaml=False).data
    except Invalid as error:
        raise ValueError(error.problems[0].message) from None
