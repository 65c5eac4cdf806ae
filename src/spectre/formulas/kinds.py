"""The kinds of value that a formula has in place of Python's own, and the bounds on numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import isinf
from typing import Any

from spectre.formulas.failures import Refusal
from spectre.values.meter import charge
from spectre.values.portable import MAX_DEPTH, MAX_INT, MIN_INT

MAX_DECIMAL_DIGITS = 100
MAX_DECIMAL_EXPONENT = 200
"""Within these, every operation on a Decimal is quick."""
MAX_VALUE_DEPTH = MAX_DEPTH + 16
TOO_DEEP = f"a value is nested deeper than the limit of {MAX_DEPTH}"
TOO_LARGE_AN_INTEGER = "an integer must fit 64 bits; use a float or a Decimal"


def bounded(value: Any) -> Any:
    """A result, unless it is a number that formulas do not hold."""
    kind = type(value)
    if kind is int and not MIN_INT <= value <= MAX_INT:
        raise Refusal(TOO_LARGE_AN_INTEGER)
    if kind is Decimal and abs(value.adjusted()) > MAX_DECIMAL_EXPONENT:
        raise Refusal(f"a Decimal's exponent must be within {MAX_DECIMAL_EXPONENT} of zero")
    return value


@dataclass(frozen=True, order=True, slots=True)
class Id:
    """What `uuid4()` gives."""

    hex: str

    def __str__(self) -> str:
        text = self.hex
        return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"

    def __repr__(self) -> str:
        return f"UUID('{self}')"


class Key(bytes):
    """Stands in a map or a set for a key that is not a string. Equal keys have the same bytes.

    Python's hashes of numbers and tuples are predictable, so an author could make them collide and every look-up slow.
    Those of strings and bytes are not.
    """

    value: Any

    def __repr__(self) -> str:
        return repr(self.value)


def to_key(value: Any) -> str | Key:
    if type(value) is str:
        if len(value) > 32:
            charge(len(value) * 4)
        return value
    charge(2_200)
    key = Key(_identity(value, MAX_VALUE_DEPTH))
    key.value = value
    return key


def from_keys(keys: Iterable[str | Key]) -> Iterator[Any]:
    return (key.value if type(key) is Key else key for key in keys)


def _identity(value: Any, depth: int) -> bytes:
    kind = type(value)
    if kind is int or kind is bool:
        return b"%x" % value
    if kind is str:
        charge(len(value) * (20 + 4 * (MAX_VALUE_DEPTH - depth)))  # each tuple around it copies it
        return b"'" + str.encode(value, errors="surrogatepass")
    if kind is tuple:
        if not depth:
            raise Refusal(TOO_DEEP)
        charge(1_000 + len(value) * (700 + 10 * (MAX_VALUE_DEPTH - depth)))
        parts = [_identity(item, depth - 1) for item in value]
        return b"(" + b"".join([b"%d:%b" % (len(part), part) for part in parts])
    if value is None:
        return b"null"
    charge(8_000 if kind is datetime or kind is time else 3_000)
    if kind is float or kind is Decimal:
        return _number_identity(value)
    if kind is datetime or kind is time:
        offset = value.utcoffset()
        if offset != value.replace(fold=1 - value.fold).utcoffset():
            raise Refusal("a time in the hour when the clock changes cannot be a key; convert it to UTC")
        moment = value if kind is datetime else datetime.combine(date.min, value)
        elapsed = moment.replace(tzinfo=None) - datetime.min - (offset or timedelta())
        return f"={kind.__name__} {offset is None} {elapsed}".encode()
    if kind is date or kind is timedelta or kind is Id:
        return f"={kind.__name__} {value}".encode()
    if kind.__hash__ is None:
        raise TypeError(f"unhashable type: '{kind.__name__}'")
    raise Refusal(f"a {kind.__name__} cannot be a key or a member of a set; use its text")


def _number_identity(number: float | Decimal) -> bytes:
    if number != number:
        raise Refusal("NaN cannot be a key or a member of a set")
    if number.is_infinite() if isinstance(number, Decimal) else isinf(number):
        return b"+infinity" if number > 0 else b"-infinity"
    numerator, denominator = number.as_integer_ratio()
    charge((numerator.bit_length() + denominator.bit_length()) * 40)
    return b"%x" % numerator if denominator == 1 else b"%x/%x" % (numerator, denominator)


class OrderedSet:
    """A set that keeps first-seen order. Its members are the keys of a map that is never changed."""

    __slots__ = ("members",)

    def __init__(self, members: dict[Any, Any]) -> None:
        self.members = members

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Any]:
        return from_keys(self.members)

    def __eq__(self, other: object) -> bool:
        return self.members.keys() == other.members.keys() if isinstance(other, OrderedSet) else NotImplemented

    def __le__(self, other: object) -> bool:
        return self.members.keys() <= other.members.keys() if isinstance(other, OrderedSet) else NotImplemented

    def __lt__(self, other: object) -> bool:
        return self.members.keys() < other.members.keys() if isinstance(other, OrderedSet) else NotImplemented

    def __repr__(self) -> str:
        return "{" + repr(list(self.members))[1:-1] + "}" if self.members else "set()"


class KeysView(OrderedSet):
    """What a map's `keys()` gives."""

    __slots__ = ()

    def __reversed__(self) -> Iterator[Any]:
        return from_keys(reversed(self.members))

    def __repr__(self) -> str:
        return f"dict_keys({list(self.members)})"


class ItemsView:
    """What a map's `items()` gives."""

    __slots__ = ("members",)

    def __init__(self, members: dict[Any, Any]) -> None:
        self.members = members

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Any]:
        return zip(from_keys(self.members), self.members.values(), strict=True)

    def __reversed__(self) -> Iterator[Any]:
        return zip(from_keys(reversed(self.members)), reversed(self.members.values()), strict=True)

    def refuse_as_set(self, other: object) -> bool:
        if isinstance(other, OrderedSet | ItemsView):
            raise Refusal("items() cannot be compared as a set; compare the maps, or use a comprehension")
        return NotImplemented  # type: ignore[no-any-return]

    __eq__ = __le__ = __lt__ = __ge__ = __gt__ = refuse_as_set

    def __repr__(self) -> str:
        return f"dict_items({list(self.members.items())})"


ValuesView: type = type({}.values())
