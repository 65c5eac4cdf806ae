"""The RFC 8785 form of a value, and its digest."""

import re
from collections.abc import Callable, Collection
from decimal import Decimal
from hashlib import sha256
from heapq import merge

import msgspec

from spectre.values.meter import batches, charge, charged
from spectre.values.portable import (
    MAX_DEPTH,
    MAX_INT,
    MIB,
    MIN_INT,
    ONE_PIECE_BYTES,
    Value,
    json_of,
    measure,
    parts_in,
)

# Units of work.
_SORTED_BYTE, _SORTED_PART = 10, 250
_REWRITE_CONTAINER, _REWRITE_MEMBER, _REWRITE_FLOAT, _SORT_KEY = 1_000, 120, 1_500, 500
_KEEP_CONTAINER = 2_000
"""A normalized value is kept, so each run of the garbage collector goes through it."""
_KEYS_SORTED_AT_ONCE = 50_000
_REWRITTEN = frozenset({dict, list, float})

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_POINT_ZERO, _NEGATIVE_ZERO, _EXPONENT = (
    re.compile(number + rb"(?=[,\]}]|$)") for number in (rb"\.0", rb"-0\.0", rb"e[-+]?[0-9]+")
)
_ASTRAL = re.compile(rb"[\xf0-\xf4]")


def digest(value: Value) -> str:
    """The hex SHA-256 of a portable value's RFC 8785 form. Integers beyond 2^53 keep their digits."""
    measure(value, limit=4096 * MIB, depth=2 * MAX_DEPTH)
    return digest_of(value)


def digest_of(value: Value) -> str:
    """The digest of a value that is known to be portable."""
    return sha256(canonical(value)).hexdigest()


def sealed(fields: dict[str, Value]) -> dict[str, Value]:
    """A map with the digest of its other fields under `digest`. One that is intact equals its own sealed form."""
    body = {name: value for name, value in fields.items() if name != "digest"}
    return body | {"digest": digest_of(body)}


def canonical(value: Value) -> bytes:
    text = json_of(value)
    if len(text) <= ONE_PIECE_BYTES:
        charge(len(text) * _SORTED_BYTE + parts_in(text) * _SORTED_PART)
        # msgspec's sorted form differs from RFC 8785 only in floats, and in the order of keys beyond U+FFFF.
        if (text.isascii() or not _ASTRAL.search(text)) and (quick := _with_plain_floats(_encode_sorted(value))):
            return quick
    return json_of(_rewrite(value, lambda number: msgspec.Raw(_number(number))))


def _with_plain_floats(text: bytes) -> bytes | None:
    """The text with 1 for each 1.0, or None if a float needs more than that."""
    if not (_POINT_ZERO.search(text) or _EXPONENT.search(text)):
        return text
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    if _EXPONENT.search(outside_strings) or _NEGATIVE_ZERO.search(outside_strings):
        return None
    if not (whole := len(_POINT_ZERO.findall(outside_strings))):
        return text
    text, replaced = _POINT_ZERO.subn(b"", text)
    return text if replaced == whole else None  # otherwise a string has the same characters


def normalize(value: Value) -> Value:
    """The one value that stands for all those with this digest: keys in order, and 1 for 1.0."""
    if type(value) in (dict, list):
        text = json_of(value)
        charge((text.count(b"[") + text.count(b"{")) * _KEEP_CONTAINER)
    return _rewrite(value, _normal_number)


def _normal_number(number: float) -> int | float:
    text = _number(number)
    return int(text) if text.lstrip("-").isdigit() and MIN_INT <= int(text) <= MAX_INT else number


def comparable(value: Value) -> bytes:
    """Equal for just those values that JSON Schema calls equal. Unlike `canonical`, it never rounds a large float."""
    return json_of(
        _rewrite(value, lambda number: int(number) if number.is_integer() and abs(number) < 1e20 else number)
    )


def _rewrite(value: Value, of_float: Callable[[float], Value]) -> Value:
    """A copy with its keys in order and its floats replaced."""
    kind = type(value)
    if kind is dict:
        charge(_REWRITE_CONTAINER)
        return {
            key: _rewrite(item, of_float) if type(item := value[key]) in _REWRITTEN else item
            for key in charged(in_key_order(value), 2 * _REWRITE_MEMBER)
        }
    if kind is list:
        charge(_REWRITE_CONTAINER)
        items = charged(value, _REWRITE_MEMBER)
        return [_rewrite(item, of_float) if type(item) in _REWRITTEN else item for item in items]
    if kind is float:
        if 1e-4 <= abs(value) < 1e15 and not value.is_integer():  # every form writes these alike
            charge(_REWRITE_MEMBER)
            return value
        charge(_REWRITE_FLOAT)
        return of_float(value)
    return value


def in_key_order(keys: Collection[str]) -> list[str]:
    if len(keys) <= _KEYS_SORTED_AT_ONCE:
        charge(len(keys) * _SORT_KEY if len(keys) > 8 else 0)
        return sorted(keys, key=None if all(map(str.isascii, keys)) else _as_utf16)
    runs = [in_key_order(run) for run in batches(keys, _SORT_KEY, _KEYS_SORTED_AT_ONCE)]
    merged = merge(*runs, key=None if all(map(str.isascii, keys)) else _as_utf16)
    return [key for batch in batches(merged, 2 * _SORT_KEY) for key in batch]


def _as_utf16(key: str) -> bytes:
    return key.encode("utf-16-be")


def _number(number: float) -> str:
    """A float as ECMAScript prints it."""
    if number == 0:
        return "0"
    text = repr(number)
    if "e" not in text:
        return text.removesuffix(".0")
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(text), "f")
    mantissa, exponent = text.split("e")
    return f"{mantissa}e{int(exponent):+d}"
