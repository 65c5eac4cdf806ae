"""What primitives are charged, and the walks that find out how large a value is.

A unit is about a nanosecond of worst-case time. Memory is charged at two units a byte or more.
"""

from collections.abc import Iterable, Iterator, Sequence, Sized
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import chain
from math import frexp
from typing import Any
from zoneinfo import ZoneInfo

from spectre.formulas.failures import Refusal
from spectre.formulas.kinds import (
    MAX_VALUE_DEPTH,
    TOO_DEEP,
    Id,
    ItemsView,
    Key,
    KeysView,
    OrderedSet,
    ValuesView,
    from_keys,
)
from spectre.values.meter import charge

CHARACTER = 8
"""To build one character of a string, which may take four bytes."""
COPY = 50
"""To copy one item of a list or a tuple."""
ENTRY = 400
"""To put one entry in a map or a set."""
STEP = 400
"""To take one item from an iterator, which may make it."""
_VISIT = 200
_COMPARING = {  # one item, where that is more than the least
    **dict.fromkeys([Decimal, date, timedelta, timezone, ZoneInfo, range, dict], 100),
    **dict.fromkeys([datetime, time], 500),
    **dict.fromkeys([OrderedSet, KeysView, ItemsView, Id], 1_000),
}
FLOAT_TO_DECIMAL = 20_000
"""To compare the two, Python writes out the float's digits, of which there may be 750."""


class Survey:
    """The size of some values, with shared parts counted every time. The walk charges for itself as it goes."""

    __slots__ = ("characters", "depth", "kinds", "parts")

    def __init__(self, *values: Any) -> None:
        level: Sequence[Any] = values
        parts, characters, depth = len(values), 0, 0
        kinds: dict[type, int] = {}  # how many there are of each, but for strings, integers and lists
        while True:
            holders: list[Any] = []
            for item in level:
                kind = type(item)
                if kind is str:
                    characters += len(item)
                elif kind is list:
                    holders.append(item)
                elif kind is not int:
                    kinds[kind] = kinds.get(kind, 0) + 1
                    if kind is dict:
                        holders += item, item.values()
                    elif kind is tuple or kind is ValuesView:
                        holders.append(item)
                    elif kind is Key:
                        characters += len(item)
                        holders.append((item.value,))
                    elif kind is OrderedSet or kind is KeysView:
                        holders.append(item.members)
                    elif kind is ItemsView:
                        holders += item.members, item.members.values()
            count = sum(map(len, holders))
            charge(2_200 + len(holders) * _VISIT + count * _VISIT)
            if not count:
                break
            parts, depth = parts + count, depth + 1
            if depth > MAX_VALUE_DEPTH:
                raise Refusal(TOO_DEEP)
            level = list(chain.from_iterable(holders))
        self.parts, self.characters, self.depth, self.kinds = parts, characters, depth, kinds

    def comparing(self) -> int:
        """The cost of testing the values for equality, each with one other."""
        units = self.parts * 40 + self.characters * 2
        for kind, count in self.kinds.items():
            units += count * _COMPARING.get(kind, 0)
        if float in self.kinds and Decimal in self.kinds:
            units += self.kinds[float] * FLOAT_TO_DECIMAL
        return units

    def writing(self) -> int:
        """The cost of writing the values as text. One character may take twelve, and each level copies those below."""
        rich = sum(count for kind, count in self.kinds.items() if kind not in (dict, tuple, bool, type(None)))
        return (
            self.parts * (300 + 30 * self.depth)
            + rich * (4_000 + 100 * self.depth)
            + self.characters * (100 + 10 * self.depth)
        )


def digits_cost(number: float) -> int:
    """To round or to print a float, Python works with all its decimal digits."""
    return 1_000 + 60 * abs(frexp(number)[1])


def charge_search(text: str, part: object) -> None:
    """In the worst case all of the part is compared at every position."""
    length = len(part) if type(part) is str else 0
    charge(900 + 2 * len(text) + max(len(text) - length + 1, 0) * length * 2)


def iterate(value: Any) -> Iterator[Any]:
    """A value's items, for a caller that charges for each."""
    return from_keys(value) if type(value) is dict else iter(value)


def metered(value: Any) -> Iterator[Any]:
    """A value's items, each charged for as it is taken."""
    return _charging(iterate(value))


def _charging(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        charge(STEP)
        yield item


def gather(value: Any) -> list[Any]:
    """All of a value's items, in a new list."""
    if type(value) is list or type(value) is tuple:
        charge(len(value) * COPY)
        return list(value)
    if isinstance(value, Sized):
        charge(len(value) * (2 * STEP if type(value) is ItemsView else STEP))
        return list(iterate(value))
    return list(metered(value))
