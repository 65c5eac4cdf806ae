"""The closures that a compiled formula is made of.

Each takes the frame: a list with the scope, the surroundings, the Meter's `charge`, and a slot for each variable.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from spectre.formulas import operators, tree
from spectre.formulas.costs import gather, iterate
from spectre.formulas.failures import RAISED, FormulaFailed, Refusal
from spectre.formulas.methods import attribute_of
from spectre.formulas.packing import peek
from spectre.formulas.printing import excerpt
from spectre.formulas.tree import Part
from spectre.values.meter import charge, charged
from spectre.values.paths import MISSING, Path, Tree, read

Frame = list[Any]
Run = Callable[[Frame], Any]
Bind = Callable[[Frame, Any], None]
SCOPE, SURROUNDINGS, CHARGE, FIRST_SLOT = range(4)
_CHARGING = 200  # what a charge itself costs


def failed(part: Part, error: Exception) -> FormulaFailed:
    failure = FormulaFailed.of(excerpt(part), error)
    failure.part = part
    return failure


def guarded(part: Part, body: Run) -> Run:
    """Blames a part for what its own work raises. The commonest nodes do this themselves, to save a call."""

    def run(frame: Frame) -> Any:
        try:
            return body(frame)
        except RAISED as error:
            raise failed(part, error) from None

    return run


def root(node: tree.Root) -> Run:
    def run(frame: Frame) -> Any:
        value = frame[SCOPE].get(node.name, MISSING)
        if value is MISSING:
            raise failed(node, Refusal("it has no value here"))
        return value.value if type(value) is Tree else value

    return run


def _read(frame: Frame, name: str, path: Path) -> Any:
    value = frame[SCOPE].get(name, MISSING)
    return value.read(path) if type(value) is Tree else read(value, path)


def static(name: str, path: Path, step_by_step: Run) -> Run:
    def run(frame: Frame) -> Any:
        value = _read(frame, name, path)
        return step_by_step(frame) if value is MISSING else value

    return run


def binary(part: Part, apply: operators.Operation, left: Run, right: Run) -> Run:
    def run(frame: Frame) -> Any:
        try:
            return apply(left(frame), right(frame))
        except RAISED as error:
            raise failed(part, error) from None

    return run


def logical(node: tree.Logical, operands: list[Run]) -> Run:
    *leading, last = operands
    decisive = node.operator == "or"

    def run(frame: Frame) -> Any:
        for operand in leading:
            if bool(value := operand(frame)) is decisive:
                return value
        return last(frame)

    return run


def compare(node: tree.Compare, operands: list[Run]) -> Run:
    tests = [operators.COMPARISONS[operator] for operator in node.operators]
    if len(tests) == 1:
        return binary(node, tests[0], *operands)
    first, links = operands[0], list(zip(tests, operands[1:], strict=True))

    def run(frame: Frame) -> bool:
        left = first(frame)
        for test, operand in links:
            if not test(left, right := operand(frame)):
                return False
            left = right
        return True

    return guarded(node, run)


def spread(value: Any) -> dict[Any, Any]:
    if type(value) is not dict:
        raise TypeError(f"** takes a map, not a {type(value).__name__}")
    return operators.members_of(value)


def attribute(node: tree.Attribute, owner: Run, slot: int | None) -> Run:
    """`slot` is the owner's, if it is a variable."""
    name = node.name

    def run(frame: Frame) -> Any:
        value = frame[slot] if slot else owner(frame)
        try:
            if type(value) is dict:
                return value[name]
            charge(500)
            return attribute_of(value, name)
        except RAISED as error:
            raise failed(node, error) from None

    return run


def remembered(slot: int, compute: Run) -> Run:
    def run(frame: Frame) -> Any:
        if frame[slot] is MISSING:
            frame[slot] = compute(frame)
        return frame[slot]

    return run


def peeking(name: str, path: Path, keys: list[Run]) -> Run:
    """Gives the packed form of what lies under a variable, or MISSING."""

    def run(frame: Frame) -> Any:
        packed = _read(frame, name, path)
        for key in keys:
            if type(packed) not in (list, dict):
                return MISSING
            packed = peek(packed, key(frame))
        return packed

    return run


class Loop(Struct, frozen=True):
    """One `for` clause. `inner` gives the element in the last clause, and in any other the items of the next."""

    clause: tree.Clause
    bind: int | Bind
    conditions: list[Run]
    inner: Run
    cost: int
    inner_cost: int
    is_last: bool
    may_stop_early: bool

    def over(self, source: Run) -> Run:
        def start(frame: Frame) -> Iterator[Any]:
            items = source(frame)
            if type(items) is list and not self.may_stop_early:
                return self._run(frame, charged(items, self.cost), 0)
            return self._run(frame, iterate(items), self.cost + _CHARGING)

        return start

    def _run(self, frame: Frame, items: Iterable[Any], cost: int) -> Iterator[Any]:
        spend, conditions, inner, is_last = frame[CHARGE], self.conditions, self.inner, self.is_last
        slot, unpack = (self.bind, None) if isinstance(self.bind, int) else (0, self.bind)
        inner_cost = self.inner_cost + _CHARGING
        try:
            for item in items:
                if cost:
                    spend(cost)
                if unpack:
                    unpack(frame, item)
                else:
                    frame[slot] = item
                for condition in conditions:
                    if not condition(frame):
                        break
                else:
                    spend(inner_cost)
                    if is_last:
                        yield inner(frame)
                    else:
                        yield from inner(frame)
        except RAISED as error:
            raise failed(self.clause, error) from None


def unpacking(binds: list[int | Bind], star: int | None) -> Bind:
    count = len(binds)

    def unpack(frame: Frame, value: Any) -> None:
        if star is None:
            values = value if type(value) is tuple else list(islice(iterate(value), count + 1))
        elif len(values := gather(value)) >= count - 1:
            end = len(values) - (count - 1 - star)
            values[star:end] = [gather(values[star:end])]
        if len(values) != count:
            raise ValueError(f"an item has too {'many' if len(values) > count else 'few'} values to unpack")
        for bind, item in zip(binds, values, strict=True):
            if isinstance(bind, int):
                frame[bind] = item
            else:
                bind(frame, item)

    return unpack
