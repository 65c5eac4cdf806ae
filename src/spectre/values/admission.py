"""The limits on a new document as a whole. What is stored loads without them, since it was admitted once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from spectre.errors import Problem
from spectre.values.meter import TooCostly, at_most, meter_in_use, uncounted

LEAST_ALLOWANCE, ALLOWANCE_PER_BYTE, MOST_ALLOWANCE = 1_500_000_000, 15_000, 30_000_000_000
"""Units of work for reading and checking one document."""
LEAST_FOR_SCRIPTS, ALLOWANCE_PER_CHARACTER = 1_650_000_000, 16_500
"""For one with scripts, which are compiled first."""
_TOO_COSTLY = Problem(
    "too_costly",
    "document",
    "takes more work to check than its size allows; simplify its types, aliases or routes, or split it",
)


@dataclass
class Admission:
    stored: bool = False
    pattern_sizes: dict[str, int] = field(default_factory=dict)
    pattern_bytes: int = 0
    """The sum of those sizes."""
    began_at: int = 0
    ceiling: int = sys.maxsize
    """What the Meter had counted before it, and the most that the Meter allowed."""
    script_characters: int = 0
    too_costly: Problem = _TOO_COSTLY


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
        raise TooCostly(str(own.too_costly), problems=[own.too_costly]) from None


def _allowance(size: int) -> int:
    return min(max(size * ALLOWANCE_PER_BYTE, LEAST_ALLOWANCE), MOST_ALLOWANCE)


def allow_for_script(characters: int, too_costly: Problem) -> None:
    """The document being read has a script. If it runs out of its allowance, that is the script's problem."""
    if (meter := meter_in_use()) and (own := _current.get()):
        own.script_characters += characters
        own.too_costly = too_costly
        allowance = min(max(own.script_characters * ALLOWANCE_PER_CHARACTER, LEAST_FOR_SCRIPTS), MOST_ALLOWANCE)
        meter.limit_to(max(meter.allowance, min(own.began_at + allowance, own.ceiling)))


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
