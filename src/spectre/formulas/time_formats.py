"""`strftime` and `strptime`, in English. Python's own depend on the locale, the platform and the machine's zone."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from typing import Any

from spectre.formulas.failures import Refusal
from spectre.values.meter import charge

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_DIRECTIVE = re.compile(r"%(-?.?)", re.DOTALL)
_MAX_PATTERN = 200


def _year(year: int) -> str:
    if year < 1000:
        raise Refusal("platforms write a year before 1000 in different ways; use isoformat()")
    return str(year)


def _week(moment: datetime, weekday: int) -> str:
    return f"{(moment.timetuple().tm_yday + 6 - weekday) // 7:02}"


_NUMBERS: dict[str, Callable[[datetime], int]] = {
    "m": lambda moment: moment.month,
    "d": lambda moment: moment.day,
    "H": lambda moment: moment.hour,
    "I": lambda moment: moment.hour % 12 or 12,
    "M": lambda moment: moment.minute,
    "S": lambda moment: moment.second,
    "y": lambda moment: moment.year % 100,
    "V": lambda moment: moment.isocalendar().week,
}
_TEXTS: dict[str, Callable[[datetime], str]] = {
    "Y": lambda moment: _year(moment.year),
    "G": lambda moment: _year(moment.isocalendar().year),
    "B": lambda moment: _MONTHS[moment.month - 1],
    "b": lambda moment: _MONTHS[moment.month - 1][:3],
    "A": lambda moment: _DAYS[moment.weekday()],
    "a": lambda moment: _DAYS[moment.weekday()][:3],
    "p": lambda moment: "AM" if moment.hour < 12 else "PM",
    "e": lambda moment: f"{moment.day:2}",
    "f": lambda moment: f"{moment.microsecond:06}",
    "j": lambda moment: f"{moment.timetuple().tm_yday:03}",
    "u": lambda moment: str(moment.isoweekday()),
    "w": lambda moment: str(moment.isoweekday() % 7),
    "U": lambda moment: _week(moment, moment.isoweekday() % 7),
    "W": lambda moment: _week(moment, moment.weekday()),
    "F": lambda moment: f"{_year(moment.year)}-{moment.month:02}-{moment.day:02}",
    "T": lambda moment: moment.time().isoformat("seconds"),
    "R": lambda moment: moment.time().isoformat("minutes"),
    "%": lambda moment: "%",
}


def strftime(value: Any, /, format: Any) -> str:
    if type(format) is not str:
        raise TypeError("strftime() takes a string")
    charge(3_000 + len(format) * 40)
    charge(format.count("%") * 6_000)
    if "\0" in format:
        raise Refusal("a format may have no null character")
    moment = value
    if type(value) is not datetime:
        moment = datetime.combine(value, time()) if type(value) is date else datetime.combine(date(1900, 1, 1), value)

    def write(found: re.Match[str]) -> str:
        letter = found[1]
        if letter in _TEXTS:
            return _TEXTS[letter](moment)
        if number := _NUMBERS.get(letter.removeprefix("-")):
            return str(number(moment)).zfill(1 if letter.startswith("-") else 2)
        if letter == "z":
            return "" if type(value) is date else _offset_text(value.utcoffset())
        if letter == "Z":
            return "" if type(value) is date else value.tzname() or ""
        raise Refusal(f"a format's directives are %{' %'.join([*_NUMBERS, 'z', 'Z', *_TEXTS])}")

    return _DIRECTIVE.sub(write, format)


def _offset_text(offset: timedelta | None) -> str:
    return "" if offset is None else time(tzinfo=timezone(offset)).isoformat()[8:].replace(":", "")


def _choices(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE | re.ASCII) for pattern in patterns]


_OFFSET = r"[+-]\d\d:?[0-5]\d"
_READERS = {  # the ways to read each directive, in the order in which they are tried
    "Y": _choices(r"\d{4}"),
    "y": _choices(r"\d\d"),
    "m": _choices("1[0-2]|0[1-9]", "[1-9]"),
    "d": _choices(r"3[01]|[12]\d|0[1-9]", " ?[1-9]"),
    "H": _choices(r"2[0-3]|[01]\d", r"\d"),
    "I": _choices("1[0-2]|0[1-9]", "[1-9]"),
    "M": _choices(r"[0-5]\d", r"\d"),
    "S": _choices(r"6[01]|[0-5]\d", r"\d"),
    "f": _choices(*[rf"\d{{{count}}}" for count in range(6, 0, -1)]),
    "B": _choices("|".join(_MONTHS)),
    "b": _choices("|".join(name[:3] for name in _MONTHS)),
    "A": _choices("|".join(_DAYS)),
    "a": _choices("|".join(name[:3] for name in _DAYS)),
    "p": _choices("[ap]m"),
    "z": _choices(rf"{_OFFSET}:?[0-5]\d", f"{_OFFSET}|(?-i:Z)"),
}
_FRACTIONAL_OFFSET = re.compile(rf"{_OFFSET}:?[0-5]\d\.\d")
_STEP = re.compile(r"%.?|\s+|.", re.DOTALL)
_SPACE = re.compile(r"\s+")


def strptime(text: Any, pattern: Any, /) -> datetime:
    if type(text) is not str or type(pattern) is not str:
        raise TypeError("strptime() takes two strings")
    if max(len(text), len(pattern)) > _MAX_PATTERN:
        raise Refusal(f"strptime() takes texts of at most {_MAX_PATTERN} characters")
    charge(6_000 + (len(text) + len(pattern)) * 300)
    steps = _STEP.findall(pattern)
    letters = [step[1:] for step in steps if step[0] == "%" and step != "%%"]
    if len(set(letters)) < len(letters) or not set(letters) <= _READERS.keys():
        raise Refusal(f"strptime() reads each of %{' %'.join(_READERS)} at most once, and nothing else")
    if any(letter.isdigit() and not letter.isascii() for letter in text):
        raise Refusal("strptime() reads only the digits 0 to 9")
    if "z" in letters and _FRACTIONAL_OFFSET.search(text):
        raise Refusal("strptime() reads no offset with a fraction of a second")
    pending: list[tuple[int, int, dict[str, str]]] = [(0, 0, {})]
    while pending:
        charge(3_500)
        done, position, fields = pending.pop()
        if done == len(steps):
            if position < len(text):
                break
            return _assemble(fields)
        step = steps[done]
        if step[0] == "%" and step != "%%":
            matches = [reader.match(text, position) for reader in reversed(_READERS[step[1]])]
            pending += [(done + 1, found.end(), fields | {step[1]: found[0]}) for found in matches if found]
        elif step.isspace():
            if found := _SPACE.match(text, position):
                pending.append((done + 1, found.end(), fields))
        elif text[position : position + 1].lower() == step[0].lower():
            pending.append((done + 1, position + 1, fields))
    raise ValueError("the text does not match the format")


def _assemble(fields: dict[str, str]) -> datetime:
    year, month, hour, zone = 1900, 1, 0, None
    for letter, text in fields.items():  # where two give the same thing, the later one holds
        match letter:
            case "Y":
                year = int(text)
            case "y":
                year = int(text) + (2000 if int(text) <= 68 else 1900)
            case "m":
                month = int(text)
            case "B" | "b":
                month = [name[:3] for name in _MONTHS].index(text[:3].title()) + 1
            case "H":
                hour = int(text)
            case "I":
                hour = int(text) % 12 + (12 if fields.get("p", "").lower() == "pm" else 0)
            case "z":
                if len(text) == 8:
                    raise ValueError("the offset has a colon in only one of two places")
                digits = text[1:].replace(":", "").ljust(6, "0")
                offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:4]), seconds=int(digits[4:]))
                zone = timezone(-offset if text[0] == "-" else offset)
    day, minute, second = int(fields.get("d", 1)), int(fields.get("M", 0)), int(fields.get("S", 0))
    return datetime(year, month, day, hour, minute, second, int(fields.get("f", "").ljust(6, "0")), zone)
