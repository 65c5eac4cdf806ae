"""The limits on a new document as a whole. What is stored loads without them, since it was admitted once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from spectre.values.meter import TooCostly, at_most, uncounted

LEAST_ALLOWANCE, ALLOWANCE_PER_BYTE, MOST_ALLOWANCE = 1_500_000_000, 15_000, 30_000_000_000
"""Units of work for reading and checking one document."""


@dataclass
class Admission:
    stored: bool = False
    pattern_sizes: dict[str, int] = field(default_factory=dict)
    pattern_bytes: int = 0
    """The sum of those sizes."""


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
    try:
        with _using(Admission()), at_most(min(max(size * ALLOWANCE_PER_BYTE, LEAST_ALLOWANCE), MOST_ALLOWANCE)):
            yield
    except TooCostly:
        message = "takes more work to check than its size allows; simplify its types, aliases or routes, or split it"
        raise TooCostly.at("document", "too_costly", message) from None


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
