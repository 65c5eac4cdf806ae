"""Portable values: what they are, how large they may be, and their lossless encoding."""

import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from math import isfinite
from typing import Any, TypeAlias, TypeVar

import msgspec

from spectre.errors import Invalid, join, quote
from spectre.values.meter import BATCH, Meter, charge, charged, meter_in_use

Value: TypeAlias = Any
"""Null, a boolean, a string, a 64-bit integer, a finite float, or a list or string-keyed map of them."""

MIB = 1024 * 1024
MAX_VALUE_BYTES = 16 * MIB
MAX_DEPTH = 128
MAX_NAME_LENGTH = 200
MIN_INT, MAX_INT = -(2**63), 2**64 - 1
_SHORT = 10**18

ONE_PIECE_BYTES = 384 * 1024
"""JSON up to this size is decoded or sorted in one call. A larger value is walked, so that the walk can pause."""

# Units of work. A member is an item of a list, or an entry of a map.
_ENCODE_BYTE, _TEXT_BYTE, _DECODE_PART = 6, 2, 200
_WALK_CONTAINER, _WALK_MEMBER = 500, 130
_COPY_CONTAINER, _COPY_MEMBER = 800, 60
_SCALARS = frozenset({str, int, float, bool, type(None)})
_ALL_BUT_OPENERS = bytes(range(256)).translate(None, b",[{")

encode = msgspec.json.Encoder().encode
_encode_record = msgspec.json.Encoder(decimal_format="number").encode
_HUGE_FLOAT = re.compile(rb'e(?:2[89]|30)[0-9](?![0-9a-f"])')  # hex digits in a string are not one
T = TypeVar("T")


def decoder(
    kind: type[T], dec_hook: Callable[[type, Any], Any] | None = None
) -> Callable[[bytes | memoryview | str], T]:
    """For JSON that holds an author's values. msgspec reads a float near 1e300 thirty times as slowly as Python."""
    usual = msgspec.json.Decoder(kind, dec_hook=dec_hook).decode
    for_huge_floats = msgspec.json.Decoder(kind, dec_hook=dec_hook, float_hook=float).decode
    return lambda text: (usual if isinstance(text, str) or not _HUGE_FLOAT.search(text) else for_huge_floats)(text)


decode: Callable[[bytes | memoryview | str], Value] = decoder(Value)


_value_limit = ContextVar("value_limit", default=MAX_VALUE_BYTES)
value_limit = _value_limit.get


class ValueLimit:
    """Inside its `with` block, no value may be larger than so many bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __enter__(self) -> None:
        self._token = _value_limit.set(min(self._limit, value_limit()))

    def __exit__(self, *exception: object) -> None:
        _value_limit.reset(self._token)


def json_of(value: Value) -> bytes:
    """The JSON of a value that has been measured before. Only encoding tells its size, so the charge comes after."""
    text = encode(value)
    charge(len(text) * _ENCODE_BYTE)
    return text


def size_of(value: Value) -> int:
    """What `measure` gave for this value, found many times as quickly."""
    return len(json_of(value))


def parts_in(text: bytes) -> int:
    """At least as many as the values in a JSON text."""
    if len(text) < 256:
        return len(text) // 2 + 1
    return len(text.translate(None, _ALL_BUT_OPENERS)) + 1


def openers_in(text: bytes) -> tuple[int, int, int]:
    """The commas, lists and maps in a JSON text, with those characters in its strings."""
    marks = text.translate(None, _ALL_BUT_OPENERS)
    return marks.count(b","), marks.count(b"["), marks.count(b"{")


def copy(value: Value) -> Value:
    if not isinstance(value, (dict, list)):
        return value
    text = json_of(value)
    if len(text) > ONE_PIECE_BYTES:
        return _copy_in_pieces(value)
    charge(parts_in(text) * _DECODE_PART)
    return decode(text)


def _copy_in_pieces(value: Value) -> Value:
    charge(_COPY_CONTAINER)
    if type(value) is list:
        return [item if type(item) in _SCALARS else _copy_in_pieces(item) for item in charged(value, _COPY_MEMBER)]
    if type(value) is dict:
        entries = charged(value.items(), 3 * _COPY_MEMBER)
        return {key: item if type(item) in _SCALARS else _copy_in_pieces(item) for key, item in entries}
    return decode(encode(value))


def to_data(record: object) -> Value:
    """One of Spectre's own records as a portable value."""
    return decode(_encode_record(record))


class Record(msgspec.Struct, frozen=True):
    """A result that callers read, and may want as JSON."""

    def to_data(self) -> dict[str, Value]:
        data: dict[str, Value] = to_data(self)
        return data


def kind_of(value: Value) -> str:
    """A value's kind, for messages that must not quote it."""
    kinds = {dict: "a map", list: "a list", str: "a string", bool: "a boolean", int: "an integer", float: "a number"}
    return "null" if value is None else kinds.get(type(value), f"a Python {type(value).__name__}")


def is_name(text: object) -> bool:
    """Names become keys in the store and words on a terminal."""
    return isinstance(text, str) and 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable()


NAME_RULE = f"must be a string of 1 to {MAX_NAME_LENGTH} printable characters"


def check_name(text: str, what: str) -> str:
    if not is_name(text):
        raise Invalid.at(what, "invalid_name", NAME_RULE)
    return text


def check_integer(number: int, what: str, least: int = 1) -> int:
    if type(number) is not int or not least <= number < 2**53:
        raise Invalid.at(what, "invalid_number", f"must be an integer of at least {least}, not {quote(number)}")
    return number


class _Fault(Exception):
    def __init__(self, code: str, message: str = "") -> None:
        self.code, self.message = code, message
        self.keys: list[str | int] = []


def measure(value: Value, at: str = "", *, limit: int | None = None, depth: int = MAX_DEPTH) -> int:
    """The size of a value as compact JSON. Refuses one that is not portable or is past a limit."""
    limit = value_limit() if limit is None else limit
    if type(value) is int and -_SHORT < value < _SHORT and limit > 20:
        return len(str(value))
    meter = meter_in_use()
    try:
        least = limit - _walk(value, limit, depth, {}, meter)
    except _Fault as fault:
        if fault.code == "too_large":
            raise too_large(at, limit) from None
        if fault.code == "too_deep":
            raise Invalid.at(at, fault.code, f"is nested deeper than the limit of {MAX_DEPTH}") from None
        raise Invalid.at(join(at, *reversed(fault.keys)), fault.code, fault.message) from None
    if meter:
        meter.charge(least * _TEXT_BYTE)
    size = len(encode(value))
    if meter:
        meter.charge((size - least) * _ENCODE_BYTE)  # escapes and digits
    if size > limit:
        raise too_large(at, limit, size)
    return size


def too_large(at: str, limit: int, size: int | None = None) -> Invalid:
    amount = "is larger than" if size is None else f"is {size:,} bytes, more than"
    most = f"{limit / MIB:g} MiB" if limit >= MIB else f"{limit:,} bytes"
    return Invalid.at(at, "too_large", f"{amount} the limit of {most}")


_Seen: TypeAlias = dict[tuple[int, int], tuple[int, int]]
"""The bytes and the units of the containers already walked, by their identity and depth."""


def _walk(value: Value, room: int, depth: int, seen: _Seen, meter: Meter | None) -> int:
    """Return the room left. It counts no more than the encoding takes, and stops before anything is built."""
    kind = type(value)
    if kind is str:
        room -= len(value) + 2
        if room >= 0 and not value.isascii():
            _check_text(value)
    elif kind is dict or kind is list:
        room = _walk_container(value, room, depth, seen, meter)
    elif kind is int:
        if not MIN_INT <= value <= MAX_INT:
            raise _Fault("not_portable", "an integer must fit 64 bits")
        room -= 1
    elif kind is float:
        if not isfinite(value):
            raise _Fault("not_portable", f"{value} is not a finite number")
        room -= 3
    elif value is None or kind is bool:
        room -= 4
    else:
        raise _Fault("not_portable", f"{kind_of(value)} is not a portable value")
    if room < 0:
        raise _Fault("too_large")
    return room


def _walk_container(value: Value, room: int, depth: int, seen: _Seen, meter: Meter | None) -> int:
    if depth <= 0:
        raise _Fault("too_deep")
    # Aliases and expressions share their parts. A shared part is walked once, but charged for every time, since
    # the same value shares nothing once it has been stored and loaded.
    if seen and (known := seen.get((id(value), depth))):
        if meter and known[0] <= room:
            meter.charge(known[1])
        return room - known[0]
    before, count, spent = room, len(value), meter.spent if meter else 0
    is_map = type(value) is dict
    room -= count * (4 if is_map else 1) + 1  # brackets, commas, and each key's quotes and colon
    if room < count:
        return -1
    items: Iterable[Value] = value.values() if is_map else value
    if count > BATCH:
        items = charged(value.values() if is_map else value, _WALK_MEMBER)
    elif meter:
        meter.charge(_WALK_CONTAINER + count * _WALK_MEMBER)
    if is_map:
        for key in charged(value, _WALK_MEMBER) if count > BATCH else value:
            if type(key) is not str or not key.isascii():
                _check_key(key)
            room -= len(key)
    for item in items:
        # The commonest values take no call.
        kind = type(item)
        if kind is str and item.isascii():
            room -= len(item) + 2
        elif kind is int and MIN_INT <= item <= MAX_INT:
            room -= 1
        elif kind is float and isfinite(item):
            room -= 3
        elif kind is bool or item is None:
            room -= 4
        elif (is_container := kind is dict or kind is list) and not item and depth > 1:
            room -= 2
        else:
            try:
                room = (_walk_container if is_container else _walk)(item, room, depth - 1, seen, meter)
            except _Fault as fault:
                fault.keys.append(_key_of(item, value))
                raise
            if room < 0:
                break
    if before - room > 256:
        seen[id(value), depth] = (before - room, meter.spent - spent if meter else 0)
    return room


def _key_of(item: Value, container: Value) -> str | int:
    members = container.items() if type(container) is dict else enumerate(container)
    found: str | int = next(key for key, each in members if each is item)
    return found


def _check_key(key: object) -> None:
    if type(key) is not str:
        raise _Fault("not_portable", f"a map's keys must be strings, and one is {kind_of(key)}")
    _check_text(key)


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _Fault("not_portable", "a string must be Unicode, with no lone surrogate") from None
