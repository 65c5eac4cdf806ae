"""The RFC 8785 form of a value, and its digest."""

import re
from decimal import Decimal
from hashlib import sha256

import msgspec

from spectre.values.portable import MAX_DEPTH, MAX_INT, MIB, MIN_INT, Value, encode, measure

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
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
    # msgspec's sorted form differs from RFC 8785 only in floats, and in the order of keys beyond U+FFFF.
    text = _encode_sorted(value)
    if _has_float(text) or (not text.isascii() and _ASTRAL.search(text)):
        return encode(_rewrite(value, as_text=True))
    return text


def _found_float(_: str) -> float:
    raise ValueError


_decode_without_floats = msgspec.json.Decoder(float_hook=_found_float).decode


def _has_float(text: bytes) -> bool:
    """Decoding is several times as quick as a pattern or a walk."""
    try:
        _decode_without_floats(text)
    except (ValueError, msgspec.ValidationError):
        return True
    return False


def normalize(value: Value) -> Value:
    """The one value that stands for all those with this digest: keys in order, and 1 for 1.0."""
    return _rewrite(value, as_text=False)


def _rewrite(value: Value, as_text: bool) -> Value:
    kind = type(value)
    if kind is dict:
        return {key: _rewrite(value[key], as_text) for key in in_key_order(value)}
    if kind is list:
        return [_rewrite(item, as_text) for item in value]
    if kind is not float:
        return value
    text = _number(value)
    if as_text:
        return msgspec.Raw(text)
    return int(text) if text.lstrip("-").isdigit() and MIN_INT <= int(text) <= MAX_INT else value


def in_key_order(keys: Value) -> list[str]:
    return sorted(keys, key=lambda key: key.encode("utf-16-be"))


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
