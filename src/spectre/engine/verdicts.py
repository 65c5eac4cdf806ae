"""Verdicts: what an author's schemas, the limits and the meter said during a transition.

A transition's costly parts each run in a `with loop.judge as checks:` block. When an event is first applied, the
blocks check everything, and each refusal goes into the event with the block's position. When it is applied again from
the journal, the same blocks are refused in the same words, and the others check nothing. Blocks never nest.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec import Struct

from spectre.errors import Invalid
from spectre.values.meter import Postponed
from spectre.values.types import Type

_schemas_allowed = ContextVar("schemas_allowed", default=True)


class Verdict(Struct, frozen=True, array_like=True):
    position: int
    code: str
    message: str


class Judge:
    """For an event that is applied for the first time."""

    refusals: tuple[Verdict, ...] = ()
    _position = 0

    def __enter__(self) -> bool:
        """Whether the block must run its checks."""
        self._position += 1
        return True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Invalid):
            self.refusals += (Verdict(self._position, error.code, error.message),)


class Precedent(Judge):
    """For an event from the journal."""

    def __init__(self, given: tuple[Verdict, ...], checks: bool) -> None:
        self._given, self._checks = given, checks

    def __enter__(self) -> bool:
        self._position += 1
        for verdict in self._given:
            if verdict.position == self._position:
                raise Invalid(verdict.message, code=verdict.code)
        return self._checks


@contextmanager
def without_schemas() -> Iterator[None]:
    """For work inside a transaction: it raises `Postponed` in place of running an author's schema."""
    token = _schemas_allowed.set(False)
    try:
        yield
    finally:
        _schemas_allowed.reset(token)


def authored(kind: Type) -> Type:
    """The type, which is about to check a value."""
    if type(kind.spec) is not str and not _schemas_allowed.get():
        raise Postponed
    return kind
