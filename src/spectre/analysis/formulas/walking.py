"""Follows shapes through a formula's tree, in the order in which the evaluator takes it."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, assert_never

from spectre.analysis.formulas import calls, operators, reading
from spectre.analysis.formulas.crossing import OTHER_KEYS, Crossing
from spectre.analysis.formulas.faults import Fault, Findings, Operand, Point, Words
from spectre.analysis.formulas.marked import require_testable
from spectre.analysis.formulas.narrowing import Narrowing, falsy, shape_of_variable, truthy
from spectre.analysis.formulas.places import Variable, variable_of
from spectre.analysis.formulas.python_types import (
    EVERY_TYPE,
    HASHABLE,
    SCALAR,
    as_map,
    collection,
    is_filled,
    items_of,
    mapping,
    merged,
    only,
    only_string,
    written_out,
)
from spectre.analysis.shapes import ANY, BOOLEAN, INTEGER, MAX_DEPTH, NEVER, NO_PARTS, STRING, Shape, Shapes
from spectre.formulas import tree
from spectre.formulas.formula import Formula
from spectre.formulas.functions import CONSTANTS
from spectre.formulas.tree import Node, Part

_FORMATTABLE = ("str", "int", "bool", "float", "Decimal", "date", "datetime", "time")
_CANNOT_LEAVE = {
    "timedelta": "a timedelta, which can only leave a formula as a timeout; use its total_seconds() or days",
    "timezone": "a zone, which cannot leave a formula; put str() around it",
    "ZoneInfo": "a zone, which cannot leave a formula; put str() around it",
    OTHER_KEYS: "a dict whose keys are not strings, which cannot leave a formula; put str() around each key",
}


class Followed(NamedTuple):
    shape: Shape
    """Of the value as it leaves the formula."""
    faults: list[Fault]


class Formulas:
    """Follows the formulas of one Program. `roots` has the shapes of `input`, `state` and the like."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes, self._crossing = shapes, Crossing(shapes)
        self._narrowing = Narrowing(self._crossing)

    def follow(self, formula: Formula, roots: Mapping[str, Shape], as_timeout: bool) -> Followed:
        point = self._start(roots)
        shape = self._value(formula.tree, point)
        if as_timeout and "timedelta" in shape.kinds:
            shape = self._shapes.union(only(shape, EVERY_TYPE - {"timedelta"}), INTEGER)
        if tree.static_path(formula.tree) is None:
            shape = self._leaving(point, formula.tree, shape)
        return Followed(shape, point.findings.certain + point.findings.possible)

    def assuming(self, test: Formula, roots: Mapping[str, Shape], outcome: bool) -> dict[str, Shape] | None:
        """The roots once a test has had this outcome, or None if it cannot."""
        if (point := self._narrowing.after(self._start(roots), test.tree, outcome)) is None:
            return None
        found = {name: point.variables[Variable("root", name)] for name in roots}
        for variable, shape in point.variables.items():
            if variable.kind == "packed":
                written = self._shapes.write(found[variable.name], variable.path, self._crossing.packed(shape))
                found[variable.name] = written if written.can_exist else found[variable.name]
        return found

    def _start(self, roots: Mapping[str, Shape]) -> Point:
        self._shapes.spend(3)
        variables = {Variable("root", name): shape for name, shape in roots.items()}
        return Point(self._shapes, Findings(self._shapes), variables)

    def _leaving(self, point: Point, root: Part, shape: Shape) -> Shape:
        left, lost = self._crossing.left(shape)
        for name in [] if point.findings.certain else sorted(lost):

            def message(words: Words, name: str = name) -> str:
                return f"{words.show(root)} {'may give' if left.can_exist else 'gives'} {_CANNOT_LEAVE[name]}"

            point.report("wrong_type", message, not left.can_exist)
        return left if left.can_exist else ANY

    def _value(self, node: Node, point: Point) -> Shape:
        """A part that must fail counts as untyped, so that one fault does not cause more."""
        self._shapes.spend(1)
        shape = self._follow(node, point)
        return shape if shape.can_exist and shape.depth <= MAX_DEPTH else ANY

    def _operand(self, node: Node, point: Point) -> Operand:
        return Operand(node, self._value(node, point))

    def _follow(self, node: Node, point: Point) -> Shape:
        match node:
            case tree.Constant(value):
                return SCALAR["float"] if type(value) is float else self._shapes.literal(value)
            case tree.Root() | tree.Local():
                return point.variables[Variable("root" if isinstance(node, tree.Root) else "local", node.name)]
            case tree.Named(name):
                return SCALAR[type(CONSTANTS[name]).__name__]
            case tree.Attribute():
                return reading.attribute(point, node, self._operand(node.value, point))
            case tree.Index():
                return reading.index(point, node, self._operand(node.value, point), self._operand(node.index, point))
            case tree.Slice():
                owner, *bounds = (self._operand(each, point) for each in (node.value, node.start, node.stop, node.step))
                return reading.sliced(point, owner, bounds)
            case tree.Unary("not"):
                self._test(node.operand, point)
                return BOOLEAN
            case tree.Unary():
                return operators.sign(point, self._operand(node.operand, point))
            case tree.Binary():
                return operators.binary(point, node, self._operand(node.left, point), self._operand(node.right, point))
            case tree.Logical():
                return self._logical(node, point, is_test=False)
            case tree.Compare():
                self._compare(node, point)
                return BOOLEAN
            case tree.Conditional():
                return self._conditional(node, point)
            case tree.Items():
                return self._items(node, point)
            case tree.Map():
                return self._map(node, point)
            case tree.Comprehension():
                return self._comprehension(node, point)
            case tree.FString():
                self._fstring(node, point)
                return STRING
            case tree.Call():
                return calls.call(point, node, self._arguments(node, point))
            case tree.MethodCall():
                return calls.method_call(point, node, self._operand(node.value, point), self._arguments(node, point))
            case tree.IsInstance():
                self._value(node.value, point)
                return BOOLEAN
            case tree.Pack():
                return self._crossing.packed(self._value(node.value, point))
            case tree.Unpack():
                packed = self._value(node.value, point)
                if variable := variable_of(node):
                    return shape_of_variable(point, self._crossing, variable)
                return self._crossing.unpacked(packed)
            case _:
                assert_never(node)

    def _test(self, node: Node, point: Point) -> Shape:
        if isinstance(node, tree.Logical):
            return self._logical(node, point, is_test=True)
        require_testable(point, operand := self._operand(node, point))
        return operand.shape

    def _logical(self, node: tree.Logical, point: Point, is_test: bool) -> Shape:
        *leading, last = node.operands
        found = []
        for operand in leading:
            shape = self._test(operand, point)
            found.append(truthy(shape) if node.operator == "or" else falsy(self._shapes, shape))
            if (onward := self._narrowing.after(point, operand, node.operator == "and")) is None:
                break
            point = onward
        else:
            found.append(self._test(last, point) if is_test else self._value(last, point))
        return self._shapes.union(*found)

    def _conditional(self, node: tree.Conditional, point: Point) -> Shape:
        self._test(node.test, point)
        found = []
        for outcome, branch in [(True, node.then), (False, node.otherwise)]:
            if within := self._narrowing.after(point, node.test, outcome):
                found.append(self._value(branch, within))
        return self._shapes.union(*found)

    def _compare(self, node: tree.Compare, point: Point) -> None:
        left = self._operand(node.operands[0], point)
        for symbol, operand in zip(node.operators, node.operands[1:], strict=True):
            operators.compare(point, node, symbol, left, right := self._operand(operand, point))
            left, point = right, point.sometimes()

    def _key(self, node: Node, point: Point) -> Shape:
        return reading.require(point, self._operand(node, point), HASHABLE, "which cannot be a key or in a set")

    def _items(self, node: tree.Items, point: Point) -> Shape:
        shapes, own, unpacked = self._shapes, [], []
        for item in node.items:
            if isinstance(item, tree.Star):
                unpacked.append(items_of(shapes, reading.iterable(point, self._operand(item.value, point))))
            else:
                own.append(self._key(item, point) if node.kind == "set" else self._value(item, point))
        if unpacked or node.kind == "set":
            return collection(shapes, [node.kind], shapes.union(*own, *unpacked), filled=bool(own))
        return written_out(shapes, [node.kind], own)

    def _spread(self, spread: tree.Spread, point: Point) -> Shape:
        return reading.require(point, self._operand(spread.value, point), ["dict"], "and ** takes a dict")

    def _map(self, node: tree.Map, point: Point) -> Shape:
        shapes, entries = self._shapes, NO_PARTS
        for entry in node.entries:
            if isinstance(entry, tree.Spread):
                entries = merged(shapes, entries, as_map(shapes, self._spread(entry, point)))
                continue
            key, value = self._key(entry.key, point), self._value(entry.value, point)
            if (text := only_string(key)) is not None:
                entries = entries.put(text, value)
            else:
                entries = merged(shapes, entries, mapping(shapes, key, value))
        return Shape(map=entries)

    def _comprehension(self, node: tree.Comprehension, point: Point) -> Shape:
        shapes, kind = self._shapes, "iterator" if node.kind == "generator" else node.kind
        within, filled = self._clauses(node, point)
        if isinstance(node.element, tree.Pair):
            key = self._key(node.element.key, within) if within else NEVER
            return Shape(map=mapping(shapes, key, self._value(node.element.value, within) if within else NEVER))
        if within is None:
            return collection(shapes, [kind], NEVER)
        item = self._key(node.element, within) if kind == "set" else self._value(node.element, within)
        return collection(shapes, [kind], item, filled)

    def _clauses(self, node: tree.Comprehension, point: Point) -> tuple[Point | None, bool]:
        """The point at which the element is computed, if it ever is, and whether it is certain to be."""
        counts = Counter(name for clause in node.clauses for name in tree.variables(clause.target))
        filled = True
        for clause in node.clauses:
            source = reading.iterable(point, self._operand(clause.source, point))
            if not (item := items_of(self._shapes, source)).can_exist:
                return None, False
            filled = filled and is_filled(source) and not clause.conditions
            if node.kind == "generator" or not is_filled(source):
                point = point.sometimes()
            variables = reading.bound_by(point, clause.target, Operand(clause.target, item))
            # A name that two clauses bind may hold a value of either.
            point = point.having({own: ANY if counts[own.name] > 1 else shape for own, shape in variables.items()})
            for condition in clause.conditions:
                self._test(condition, point)
                if (passed := self._narrowing.after(point, condition, True)) is None:
                    return None, False
                point = passed
        return point, filled

    def _fstring(self, node: tree.FString, point: Point) -> None:
        for piece in node.pieces:
            if isinstance(piece, tree.Formatted):
                operand = self._operand(piece.value, point)
                self._fstring(piece.spec, point)
                spec = "".join(str(each.value) for each in piece.spec.pieces if isinstance(each, tree.Constant))
                if spec and not piece.conversion:
                    is_numeric = piece.spec.pieces[-1] == tree.Constant(spec) and spec[-1] in "deEfFgG%,_"
                    allowed = _FORMATTABLE[1:] if is_numeric else _FORMATTABLE
                    reading.require(point, operand, allowed, "which does not take this format")

    def _arguments(self, node: tree.Call | tree.MethodCall, point: Point) -> calls.Arguments:
        positional, keywords, are_known = [], {}, True
        rank: Callable[[Shape], Operand] | None = None
        for argument in node.arguments:
            if isinstance(argument, tree.Star):
                reading.iterable(point, self._operand(argument.value, point))
                are_known = False
            else:
                positional.append(self._operand(argument, point))
        for keyword in node.keywords:
            if isinstance(keyword, tree.Spread):
                self._spread(keyword, point)
                are_known = False
            elif isinstance(keyword.value, tree.Lambda):
                keywords[keyword.name], rank = Operand(keyword.value, ANY), partial(self._rank, keyword.value, point)
            else:
                keywords[keyword.name] = self._operand(keyword.value, point)
        return calls.Arguments(positional, keywords, are_known, rank)

    def _rank(self, function: tree.Lambda, point: Point, item: Shape) -> Operand:
        return self._operand(function.body, point.having({Variable("local", function.parameter): item}).sometimes())
