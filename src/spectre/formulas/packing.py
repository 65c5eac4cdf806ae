"""The form in which a script's variables are kept, so that they are JSON and lose nothing.

JSON stays as it is, but for keys that begin with the mark `$py:`.

- A value of another kind is a map with one marked key: `{"$py:decimal": "1.50"}`, `{"$py:tuple": [1, 2]}`.
- A key that is not a string is `$py:=` and the JSON of its packed form: `{"$py:=1": "one"}`.
- A key of the data's own that begins with the mark has `$py::` put before it, so no data can imitate the other two.

A list stays a list and a map a map, so either can be read or added to at a path.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import partial
from math import isfinite
from typing import Any
from zoneinfo import ZoneInfo

from spectre.formulas import json_text, times
from spectre.formulas.costs import CHARACTER, gather
from spectre.formulas.failures import RAISED, Refusal
from spectre.formulas.functions import FUNCTIONS
from spectre.formulas.kinds import MAX_VALUE_DEPTH, TOO_DEEP, Id, Key, OrderedSet, bounded, to_key
from spectre.formulas.operators import members_of
from spectre.values.meter import charge, charged
from spectre.values.paths import MISSING
from spectre.values.portable import Value

MARK = "$py:"
_ESCAPED, _OTHER_KEY = f"{MARK}:", f"{MARK}="
_PLAIN = frozenset([str, int, bool, type(None)])
_CONTAINER, _ITEM, _ENTRY, _TAGGED = 900, 200, 350, 5_000


def _clock_fields(value: datetime | time) -> list[Any]:
    return [value.replace(tzinfo=None).isoformat(), value.fold, value.tzinfo]


def _with_clock(read: Callable[[str], Any]) -> Callable[[Any], Any]:
    return lambda fields: times.from_text(read)(fields[0]).replace(fold=fields[1], tzinfo=fields[2])


def _id(digits: str) -> Id:
    if type(digits) is not str or len(digits) != 32 or digits.strip("0123456789abcdef"):
        raise ValueError
    return Id(digits)


def _fixed_zone_fields(zone: timezone) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if repr(zone) == repr(timezone(offset)) else [offset, name]


# Each kind's tag, its contents, and how it is made from them again. Packed data may come from an author, so it goes
# through the same checks as in a formula.
_KINDS: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: ("tuple", gather, lambda items: tuple(gather(items))),
    OrderedSet: ("set", gather, lambda items: OrderedSet(members_of(items))),
    range: ("range", lambda value: [value.start, value.stop, value.step], lambda fields: range(*fields[:4])),
    float: ("float", repr, FUNCTIONS["float"].run),
    Decimal: ("decimal", str, FUNCTIONS["Decimal"].run),
    date: ("date", str, times.from_text(date.fromisoformat)),
    datetime: ("datetime", _clock_fields, _with_clock(datetime.fromisoformat)),
    time: ("time", _clock_fields, _with_clock(time.fromisoformat)),
    timedelta: ("timedelta", lambda span: [span.days, span.seconds, span.microseconds], lambda f: timedelta(*f[:3])),
    timezone: ("timezone", _fixed_zone_fields, lambda fields: times.fixed_zone(*fields[:3])),
    ZoneInfo: ("zone", lambda zone: zone.key, times.named_zone),
    Id: ("uuid", lambda value: value.hex, _id),
}
_MAKERS = {MARK + tag: make for tag, _, make in _KINDS.values()}


def pack(value: Any, depth: int = MAX_VALUE_DEPTH) -> Value:
    kind = type(value)
    if kind in _PLAIN or (kind is float and isfinite(value)):
        return value
    if depth <= 0:
        raise Refusal(TOO_DEEP)
    charge(_CONTAINER)
    if kind is list:
        return [item if type(item) in _PLAIN else pack(item, depth - 1) for item in charged(value, _ITEM)]
    if kind is dict:
        return {pack_key(key, depth): pack(item, depth - 1) for key, item in charged(value.items(), _ENTRY)}
    if kind not in _KINDS:
        raise Refusal("a variable cannot keep a map's keys(), values() or items(); put list(...) around it")
    charge(_TAGGED)
    tag, contents, _ = _KINDS[kind]
    return {MARK + tag: pack(contents(value), depth - 1)}


def pack_key(key: str | Key, depth: int = MAX_VALUE_DEPTH) -> str:
    if isinstance(key, Key):
        charge(len(key) * CHARACTER + 2_000)
        if type(key.value) is int:
            return f"{_OTHER_KEY}{key.value}"
        return _OTHER_KEY + json_text.dumps(pack(key.value, depth - 1), separators=(",", ":"))
    if not key.startswith(MARK):
        return key
    charge(_ENTRY + len(key) * CHARACTER)
    return _ESCAPED + key


def unpack(packed: Value, depth: int = MAX_VALUE_DEPTH) -> Any:
    kind = type(packed)
    if kind is not list and kind is not dict:
        return packed
    if depth <= 0:
        raise Refusal(TOO_DEEP)
    charge(_CONTAINER)
    if kind is list:
        return [item if type(item) in _PLAIN else unpack(item, depth - 1) for item in charged(packed, _ITEM)]
    if len(packed) == 1 and (tag := next(iter(packed))) in _MAKERS:
        charge(_TAGGED)
        contents = unpack(packed[tag], depth - 1)
        try:
            return bounded(_MAKERS[tag](contents))
        except RAISED:
            raise _damaged() from None
    return {_unpack_key(key, depth): unpack(item, depth - 1) for key, item in charged(packed.items(), _ENTRY)}


def _unpack_key(key: Any, depth: int) -> Any:
    if type(key) is str and not key.startswith(MARK):
        return key
    charge(_ENTRY + len(key) * CHARACTER)
    if type(key) is str and key.startswith(_ESCAPED):
        return key.removeprefix(_ESCAPED)
    if type(key) is not str or not key.startswith(_OTHER_KEY):
        raise _damaged()
    text = key.removeprefix(_OTHER_KEY)
    try:
        if len(text) < 20 and text.isdecimal():
            return to_key(int(text))
        return to_key(unpack(json_text.loads(text), depth - 1))
    except RAISED:
        raise _damaged() from None


def untagged(packed: Value) -> Value:
    """The value as plain JSON, for people to read. What JSON lacks is text or a list."""
    if type(packed) is list:
        return [untagged(item) for item in packed]
    if type(packed) is not dict:
        return packed
    if len(packed) == 1 and (tag := next(iter(packed))) in _MAKERS:
        if tag in (f"{MARK}tuple", f"{MARK}set"):
            return untagged(packed[tag])
        return _shown(lambda: unpack(packed))
    return {
        key if is_plain_key(key) else _shown(partial(_unpack_key, key, MAX_VALUE_DEPTH)): untagged(item)
        for key, item in packed.items()
    }


def _shown(read: Callable[[], Any]) -> str:
    try:
        value = read()
    except Refusal:
        return "(damaged)"
    value = value.value if type(value) is Key else value
    return value.isoformat() if type(value) is datetime else str(value)


def _damaged() -> Refusal:
    return Refusal("it is not in the form in which a script keeps its variables")


def is_plain_key(key: object) -> bool:
    return type(key) is str and not key.startswith(MARK)


def peek(packed: Value, key: Any) -> Value:
    """The packed form of a list's item or a map's entry. MISSING if only unpacking the whole can tell."""
    if type(packed) is dict and is_plain_key(key):
        return packed.get(to_key(key), MISSING)
    if type(packed) is list and type(key) is int and -len(packed) <= key < len(packed):
        return packed[key]
    return MISSING
