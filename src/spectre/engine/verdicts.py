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
    __slots__ = ("_checks", "_given", "_position", "refusals")

    def __init__(self, given: tuple[Verdict, ...] = (), checks: bool = True) -> None:
        self._given, self._checks, self._position = given, checks, 0
        self.refusals: tuple[Verdict, ...] = ()

    def __enter__(self) -> bool:
        """Whether the block must run its checks."""
        self._position += 1
        for verdict in self._given:
            if verdict.position == self._position:
                raise Invalid(verdict.message, code=verdict.code)
        return self._checks

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Invalid):
            self.refusals += (Verdict(self._position, error.code, error.message),)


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
