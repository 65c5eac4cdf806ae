"""What is known at one point in a formula, and the faults that are found there."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from spectre.analysis.formulas.places import Variable, places_in
from spectre.analysis.shapes import Shape, Shapes
from spectre.formulas.tree import Part

_MOST_FAULTS = 10
"""Of those that are certain, and as many of the others."""


class Words(NamedTuple):
    """What a message is made with."""

    show: Callable[[Part], str]
    nearest: Callable[[str, Collection[str]], str]


Message = Callable[[Words], str]
"""A formula in a cycle is followed several times, so a message is only written out once it is reported."""


class Fault(NamedTuple):
    code: str
    message: Message
    fails: bool = False
    """The formula fails whenever it is evaluated."""
    breaks_rule: bool = False
    """It is refused even where it may never be evaluated."""
    doubted: tuple[Part, ...] = ()
    """The parts that are wrong for only some values. An earlier test of one of them may have ruled those out."""


class Operand(NamedTuple):
    part: Part
    shape: Shape


class Findings:
    """The faults of one formula, and a bit for each name that it reads."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.certain: list[Fault] = []
        self.possible: list[Fault] = []
        self._bits: dict[tuple[str, ...], int] = {}

    def add(self, fault: Fault) -> None:
        self.shapes.spend(1)
        faults = self.certain if fault.fails or fault.breaks_rule else self.possible
        if len(faults) < _MOST_FAULTS:
            faults.append(fault)

    def names_in(self, part: Part) -> int:
        """The names are a formula's own variables and the first keys of the input and the state."""
        found = 0
        for variable, path, _ in places_in(part):
            self.shapes.spend(1)
            has_keys = variable.kind != "local" and variable.name in ("input", "state")
            name = (variable.name, *(variable.path + path)[:1]) if has_keys else (variable.name,)
            found |= 1 << self._bits.setdefault(name, len(self._bits))
        return found


class Point(Struct, frozen=True):
    shapes: Shapes
    findings: Findings
    variables: dict[Variable, Shape]
    always: bool = True
    """Whether every evaluation that gets so far comes here."""
    tested: int = 0
    """The names that the tests on the way here looked at."""

    def having(self, variables: dict[Variable, Shape]) -> "Point":
        self.shapes.spend(1 + len(self.variables) // 100)
        return replace(self, variables=self.variables | variables)

    def sometimes(self) -> "Point":
        return replace(self, always=False)

    def report(self, code: str, message: Message, certain: bool, *parts: Part) -> None:
        """`certain` says that this part fails whenever it is evaluated."""
        if certain:
            self.findings.add(Fault(code, message, fails=self.always))
        elif not (self.tested and any(self.tested & self.findings.names_in(part) for part in parts)):
            self.findings.add(Fault(code, message, doubted=parts))


def is_or_may_be(certain: bool) -> str:
    return "is" if certain else "may be"
