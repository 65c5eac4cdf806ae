"""Portable values: what they are, how large they may be, and their lossless encoding."""

from itertools import repeat
from math import isfinite
from typing import Any, TypeAlias

import msgspec

from spectre.errors import Invalid, join, quote

Value: TypeAlias = Any
"""Null, a boolean, a string, a 64-bit integer, a finite float, or a list or string-keyed map of them."""

MIB = 1024 * 1024
MAX_VALUE_BYTES = 16 * MIB
MAX_DEPTH = 128
MAX_NAME_LENGTH = 200
MIN_INT, MAX_INT = -(2**63), 2**64 - 1

_MANY = 1_000
_LEAST_BYTES = {int: 1, str: 2, list: 2, dict: 2, float: 3, bool: 4, type(None): 4}

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
_encode_record = msgspec.json.Encoder(decimal_format="number").encode


def copy(value: Value) -> Value:
    return decode(encode(value)) if isinstance(value, dict | list) else value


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


def measure(value: Value, at: str = "", *, limit: int = MAX_VALUE_BYTES, depth: int = MAX_DEPTH) -> int:
    """The size of a value as compact JSON. Refuses one that is not portable or is past a limit."""
    try:
        _walk(value, limit, depth)
    except _Fault as fault:
        if fault.code == "too_large":
            raise too_large(at, limit) from None
        if fault.code == "too_deep":
            raise Invalid.at(at, fault.code, f"is nested deeper than the limit of {MAX_DEPTH}") from None
        raise Invalid.at(join(at, *reversed(fault.keys)), fault.code, fault.message) from None
    size = len(encode(value))
    if size > limit:
        raise too_large(at, limit, size)
    return size


def too_large(at: str, limit: int, size: int | None = None) -> Invalid:
    amount = "is larger than" if size is None else f"is {size:,} bytes, more than"
    return Invalid.at(at, "too_large", f"{amount} the limit of {limit / MIB:g} MiB")


def _walk(value: Value, room: int, depth: int, seen: dict[tuple[int, int], int] | None = None) -> int:
    """Return the room left. It counts no more than the encoding takes, and stops before anything is built."""
    kind = type(value)
    if kind is str:
        room -= len(value) + 2
        if room >= 0 and not value.isascii():
            _check_text(value)
    elif kind is dict or kind is list:
        room = _walk_container(value, room, depth, {} if seen is None else seen)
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


def _walk_container(value: Value, room: int, depth: int, seen: dict[tuple[int, int], int]) -> int:
    if depth <= 0:
        raise _Fault("too_deep")
    # Aliases and expressions share their parts, and a shared part is walked once.
    if (known := seen.get((id(value), depth))) is not None:
        return room - known
    before, is_map = room, type(value) is dict
    room -= len(value) * (4 if is_map else 1) + 1  # brackets, commas, and each key's quotes and colon
    if len(value) > _MANY and room < sum(
        map(_LEAST_BYTES.get, map(type, value.values() if is_map else value), repeat(0))
    ):
        return -1
    for key, item in value.items() if is_map else enumerate(value):
        if is_map:
            if type(key) is not str:
                raise _Fault("not_portable", f"a map's keys must be strings, and one is {kind_of(key)}")
            if not key.isascii():
                _check_text(key)
            room -= len(key)
        if type(item) is str and item.isascii():  # the commonest values, without a call
            room -= len(item) + 2
            continue
        if type(item) is int and MIN_INT <= item <= MAX_INT:
            room -= 1
            continue
        try:
            room = _walk(item, room, depth - 1, seen)
        except _Fault as fault:
            fault.keys.append(key)
            raise
    if before - room > 256:
        seen[id(value), depth] = before - room
    return room


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _Fault("not_portable", "a string must be Unicode, with no lone surrogate") from None
