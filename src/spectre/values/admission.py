"""The limits on a new document as a whole. What is stored loads without them, since it was admitted once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from spectre.values.meter import TooCostly, at_most, meter_in_use, uncounted

LEAST_ALLOWANCE, ALLOWANCE_PER_BYTE, MOST_ALLOWANCE = 1_500_000_000, 15_000, 30_000_000_000
"""Units of work for reading and checking one document."""


@dataclass
class Admission:
    stored: bool = False
    pattern_sizes: dict[str, int] = field(default_factory=dict)
    pattern_bytes: int = 0
    """The sum of those sizes."""
    began_at: int = 0
    ceiling: int = sys.maxsize
    """What the Meter had counted before it, and the most that the Meter allowed."""


_current: ContextVar[Admission | None] = ContextVar("admission", default=None)


def admission() -> Admission:
    """That of the document being read."""
    return _current.get() or Admission()


@contextmanager
def new_document(size: int) -> Iterator[None]:
    """Read or check a document of so many bytes. Inside another document, it is a part of that one."""
    if _current.get():
        yield
        return
    outer = meter_in_use()
    own = Admission(began_at=outer.spent, ceiling=outer.allowance) if outer else Admission()
    try:
        with _using(own), at_most(_allowance(size)):
            yield
    except TooCostly:
        message = "takes more work to check than its size allows; simplify its types, aliases or routes, or split it"
        raise TooCostly.at("document", "too_costly", message) from None


def _allowance(size: int) -> int:
    return min(max(size * ALLOWANCE_PER_BYTE, LEAST_ALLOWANCE), MOST_ALLOWANCE)


def allow_for(size: int) -> None:
    """The document being read stands for one of so many bytes, as a script does for its Programs."""
    if (meter := meter_in_use()) and (own := _current.get()):
        meter.limit_to(max(meter.allowance, min(own.began_at + _allowance(size), own.ceiling)))


@contextmanager
def stored_document() -> Iterator[None]:
    with _using(Admission(stored=True)), uncounted():
        yield


@contextmanager
def _using(admission: Admission) -> Iterator[None]:
    token = _current.set(admission)
    try:
        yield
    finally:
        _current.reset(token)
