"""The meter: whatever an author can make large is charged for before it is done.

A unit is about a nanosecond of a piece's worst time. Charges follow from the data alone, never from a clock, so the
same work gets the same verdict on every machine. With no Meter in use, charges are ignored.
"""

import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import Self, TypeVar

from spectre.errors import Invalid

STEP_ALLOWANCE = 10_000_000_000
"""For all that a loop does between one step and the next. A start, a route and a control each get as much."""
SLICE = 2_000_000
"""A Meter calls its `pause` each time that so many more units are charged."""
LONGEST_PIECE = 100_000_000
"""The most to charge at once, since no other thread runs until that piece is done."""
REFUSED_PIECE = 120_000_000
"""Work that cannot be taken apart is `TooCostly` past this."""
BATCH = 2_048
"""How many members of a large list or map make one piece."""

_MOST_HELD_BYTES = 96 * 1024 * 1024

T = TypeVar("T")


class TooCostly(Invalid):
    default_code = "too_costly"


class Postponed(BaseException):
    """Work that is too large for the place where it was begun. It passes through every handler of errors."""


class Meter:
    """Counts the charges made inside its `with` block. It may be entered again, and goes on counting."""

    __slots__ = ("_held", "_next_stop", "_paid", "_pause", "_token", "allowance", "spent")

    def __init__(self, allowance: int = STEP_ALLOWANCE, pause: Callable[[], None] | None = None) -> None:
        self.allowance = allowance
        self.spent = self._held = 0
        self._pause = pause
        self._next_stop = min(SLICE, allowance)
        self._paid: set[Hashable] = set()

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    def afresh(self, work: Callable[[], T], allowance: int, first_slice: int) -> T:
        """Do work as a new Meter would in its `with` block. Every step does this twice, and a new one costs more."""
        self.allowance, self.spent = allowance, 0
        self._next_stop = first_slice if first_slice < allowance else allowance
        if self._paid:
            self._paid, self._held = set(), 0
        token = _current.set(self)
        try:
            return work()
        finally:
            _current.reset(token)

    def charge(self, units: int) -> None:
        """Raises `TooCostly`, and counts nothing, if the units would pass the allowance."""
        spent = self.spent + units
        if spent > self._next_stop:
            if spent > self.allowance:
                raise TooCostly.at("", "too_costly", "this takes more work than is allowed; use smaller values")
            if self._pause:
                self._pause()
            self._next_stop = min(self.allowance, spent + SLICE)
        self.spent = spent

    def charge_once(self, key: Hashable, units: int, size: int = 0) -> None:
        """Charge for making something that a cache may hold already. It never pauses: whoever makes it calls `pace`.

        `size` is its bytes in that cache. What the cache cannot have kept is charged for again.
        """
        if key in self._paid:
            return
        self._next_stop = min(self.allowance, self._next_stop + units)
        self.charge(units)
        if self._held + size > _MOST_HELD_BYTES:
            self._paid, self._held = set(), 0
        self._paid.add(key)
        self._held += size

    def pace(self, units: int) -> None:
        """Bring the next pause nearer, and count nothing. It is for work that a warm cache would have saved."""
        self._next_stop -= units
        self.charge(0)

    def limit_to(self, allowance: int) -> None:
        self.allowance, self._next_stop = allowance, min(self._next_stop, allowance)


_current: ContextVar[Meter | None] = ContextVar("meter", default=None)


meter_in_use = _current.get


def charge(units: int) -> None:
    """Charge the Meter that is in use."""
    if meter := meter_in_use():
        if (spent := meter.spent + units) > meter._next_stop:
            meter.charge(units)
        else:
            meter.spent = spent


def charge_once(key: Hashable, units: int, size: int = 0) -> None:
    if meter := _current.get():
        meter.charge_once(key, units, size)


def pace(units: int) -> None:
    if meter := _current.get():
        meter.pace(units)


def charge_search(text_length: int, part_length: int) -> None:
    """For `str.find` and `in`, which are linear on long text and may be quadratic on short."""
    charge(4 * text_length + min(text_length, 30_000) * min(part_length, 2_500) // 2)


def charged(items: Collection[T], units: int) -> Iterable[T]:
    """The items, charged for at so many units each, one batch ahead of their use."""
    if len(items) > BATCH:
        return chain.from_iterable(batches(items, units))
    charge(len(items) * units)
    return items


def batches(items: Iterable[T], units: int, size: int = BATCH) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        charge(len(batch) * units)
        yield batch


def separate_meter(allowance: int) -> Meter:
    """One whose charges do not count toward the Meter in use. It pauses in the same way."""
    return Meter(allowance, meter._pause if (meter := _current.get()) else None)


@contextmanager
def uncounted() -> Iterator[None]:
    """For work that was paid for when it was first done. It counts toward no allowance, and still pauses."""
    if (meter := _current.get()) is None:
        yield
        return
    with Meter(sys.maxsize, meter._pause):
        yield


@contextmanager
def at_most(units: int) -> Iterator[Meter]:
    """Allow a block only so many units. They also count toward the Meter that is in use, if there is one."""
    if (meter := _current.get()) is None:
        with Meter(units) as meter:
            yield meter
        return
    allowance = meter.allowance
    meter.limit_to(min(allowance, meter.spent + units))
    try:
        yield meter
    finally:
        meter.limit_to(allowance)
