"""What a test proves of the values that it names. What is untyped stays so."""

from collections.abc import Callable

from msgspec.structs import replace

from spectre.analysis.formulas.crossing import Crossing
from spectre.analysis.formulas.faults import Point
from spectre.analysis.formulas.places import Place, Variable, member_tested, place_of
from spectre.analysis.formulas.python_types import EVERY_TYPE, ZONES, only
from spectre.analysis.shapes import ABSENT, ANY, Shape, Shapes
from spectre.formulas import tree
from spectre.formulas.tree import Constant, Part
from spectre.values.paths import Path

Filter = Callable[[Shape], Shape]
_NOT_NONE = EVERY_TYPE - {"None"}
_MAY_BE_FALSE = EVERY_TYPE - ZONES - {"datetime", "date", "time", "UUID"}
_SUBCLASSES = {"int": ["int", "bool"], "date": ["date", "datetime"]}


def truthy(shape: Shape) -> Shape:
    return only(shape, _NOT_NONE)


def falsy(shapes: Shapes, shape: Shape) -> Shape:
    entries = shape.map.listed().values() if shape.map else ()
    shapes.spend(len(entries) // 2)
    has_entry = any(entry.kinds.isdisjoint(ABSENT) for entry in entries)
    return only(shape, _MAY_BE_FALSE - {"dict"} if has_entry else _MAY_BE_FALSE)


def shape_of_variable(point: Point, crossing: Crossing, variable: Variable) -> Shape:
    if variable in point.variables:
        return point.variables[variable]
    packed = point.variables[Variable("root", variable.name)]
    for key in variable.path:
        packed = point.shapes.child(packed, key)
    return crossing.unpacked(packed.present) if packed.can_exist else ANY


class Narrowing:
    def __init__(self, crossing: Crossing) -> None:
        self._crossing = crossing

    def after(self, point: Point, test: Part, outcome: bool) -> Point | None:
        """The point at which a test has had this outcome, or None if it cannot."""
        found = self._assuming(point, test, outcome)
        return found and replace(found, always=False, tested=found.tested | point.findings.names_in(test))

    def _assuming(self, point: Point, test: Part, outcome: bool) -> Point | None:
        point.shapes.spend(1)
        match test:
            case Constant(value):
                return point if bool(value) is outcome else None
            case tree.Unary("not", inner):
                return self._assuming(point, inner, not outcome)
            case tree.Call("bool", [inner], ()):
                return self._assuming(point, inner, outcome)
            case tree.Logical(operator, operands) if (operator == "and") is outcome:
                found: Point | None = point
                for operand in operands:
                    found = found and self._assuming(found, operand, outcome)
                return found
            case tree.Compare(["is" | "==" | "is not" | "!=" as symbol], [subject, Constant(None)]):
                if (symbol in ("is", "==")) is outcome:
                    return self._keeping(point, subject, lambda shape: only(shape, ["None"]), with_none=True)
                return self._keeping(point, subject, truthy)
            case tree.Compare([symbol]) if place := member_tested(test):
                return self._filtered(point, place, _present if (symbol == "in") is outcome else _absent)
            case tree.IsInstance(subject, classes):
                keep = _instances(point.shapes, classes, outcome)
                return self._keeping(point, subject, keep, with_none=not outcome)
        if outcome:
            return self._keeping(point, test, truthy)
        return self._keeping(point, test, lambda shape: falsy(point.shapes, shape), with_none=True)

    def _keeping(self, point: Point, subject: Part, keep: Filter, with_none: bool = False) -> Point | None:
        """`with_none` says that None passes the filter, as does a missing key that `get` reads."""
        if (place := place_of(subject)) is None:
            return point

        def kept(shape: Shape) -> Shape:
            if not (shape.can_exist or place.by_get):
                return shape  # the test itself is at fault, and what follows it is still worth checking
            found = keep(shape.present)
            return point.shapes.union(found, _absent(shape)) if place.by_get and with_none else found

        return self._filtered(point, place, kept)

    def _filtered(self, point: Point, place: Place, keep: Filter) -> Point | None:
        before = shape_of_variable(point, self._crossing, place.variable)
        point.shapes.spend(2 * len(place.path))
        after = _refined(before, place.path, keep)
        if not after.can_exist:
            return None
        return point if after is before else point.having({place.variable: after})


def _present(shape: Shape) -> Shape:
    return shape.present


def _absent(shape: Shape) -> Shape:
    """An untyped entry stays possible, so that a test for it changes no verdict."""
    return Shape(shape.kinds & (ABSENT | ANY.kinds)) if shape.kinds & ABSENT else Shape(shape.kinds & ANY.kinds)


def _instances(shapes: Shapes, classes: tuple[str, ...], outcome: bool) -> Filter:
    matching = {name for own in classes for name in _SUBCLASSES.get(own, [own])}

    def keep(shape: Shape) -> Shape:
        found = only(shape, matching if outcome else EVERY_TYPE - matching)
        # JSON Schema counts 1.0 as an integer, so an integer may go where floats do.
        loses_float = "integer" in shape.kinds - found.kinds and ("float" in matching) is outcome
        return shapes.union(found, ANY) if loses_float else found

    return keep


def _refined(shape: Shape, path: Path, keep: Filter) -> Shape:
    if not path:
        return keep(shape)
    shape = truthy(shape.present)  # it was read from, so it is there and is not None
    if shape.map is None:
        return shape
    before = shape.map[path[0]]
    if (after := _refined(before, path[1:], keep)) is before:
        return shape
    return replace(shape, map=shape.map.put(path[0], after) if after.kinds or after.can_exist else None)
