"""Arithmetic and comparisons. Which types an operator takes is found by trying the evaluator's own on samples."""

import decimal
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from itertools import product
from typing import Any

from spectre.analysis.formulas.faults import Operand, Point, Words
from spectre.analysis.formulas.lengths import whole_number
from spectre.analysis.formulas.marked import require_converted
from spectre.analysis.formulas.python_types import (
    EVERY_TYPE,
    HASHABLE,
    ITERABLES,
    NUMBERS,
    SCALAR,
    SEQUENCES,
    Types,
    as_map,
    collection,
    described,
    exact_items,
    is_filled,
    items_of,
    merged,
    only,
    only_string,
    types_of,
    written_out,
)
from spectre.analysis.formulas.reading import require
from spectre.analysis.shapes import ANY, Shape, Shapes
from spectre.errors import quote
from spectre.formulas import operators, tree
from spectre.formulas.failures import Refusal
from spectre.formulas.kinds import Id, ItemsView, KeysView, OrderedSet
from spectre.formulas.tree import Part
from spectre.values.cost import DECIMAL_TEXT
from spectre.values.meter import uncounted

# With these values, an operator fails only if it does for all values of their types.
_SAMPLES: dict[str, Any] = {
    "None": None,
    "bool": True,
    "int": 2,
    "float": 2.5,
    "Decimal": decimal.Decimal(2),
    "str": "a",
    "datetime": datetime(2000, 1, 2),
    "date": date(2000, 1, 2),
    "time": time(),
    "timedelta": timedelta(1),
    "timezone": UTC,
    "ZoneInfo": UTC,
    "UUID": Id(""),
    "list": [],
    "tuple": (),
    "range": range(0),
    "dict": {},
    "set": OrderedSet({}),
    "dict_keys": KeysView({}),
    "dict_values": {}.values(),
    "dict_items": ItemsView({}),
    "iterator": iter(()),
}
_NAMES = {type(sample): name for name, sample in _SAMPLES.items()}
_SYMBOLS = operators.BINARY | operators.COMPARISONS
_SCALAR_GROUPS = {**dict.fromkeys(NUMBERS, "number"), "str": "str", "date": "date", "datetime": "datetime"}


@cache
def _gives(symbol: str, left: str, right: str) -> Types:
    """The types of the result, or none if the operator does not take such operands."""
    if "any" in (left, right):
        pairs = product(*(EVERY_TYPE if name == "any" else [name] for name in (left, right)))
        found = frozenset().union(*(_gives(symbol, *pair) for pair in pairs))
        return found if len(found) < 2 else frozenset(["any"])
    try:
        with uncounted(), decimal.localcontext(decimal.Context(28, traps=[])):
            name = _NAMES[type(_SYMBOLS[symbol](_SAMPLES[left], _SAMPLES[right]))]
    except (TypeError, Refusal):
        return frozenset()
    return frozenset(["int", "float"] if symbol == "**" and name == "int" else [name])


def result_types(shapes: Shapes, symbol: str, left: Types, right: Types) -> Types:
    shapes.spend(1 + len(left) * len(right) // 8)
    return frozenset().union(*(_gives(symbol, *pair) for pair in product(left, right)))


def misfit(shapes: Shapes, symbol: str, left: Types, right: Types) -> tuple[str, str] | None:
    """Two types that an operator does not take together."""
    shapes.spend(1 + len(left) * len(right) // 8)
    return next((pair for pair in product(sorted(left), sorted(right)) if not _gives(symbol, *pair)), None)


def require_operands(point: Point, node: Part, symbol: str, left: Operand, right: Operand) -> Types:
    lefts, rights = types_of(left.shape), types_of(right.shape)
    results = result_types(point.shapes, symbol, lefts, rights)
    if pair := misfit(point.shapes, symbol, lefts, rights):

        def message(words: Words) -> str:
            facts = [
                f"{words.show(operand.part)} {'is' if len(types) == 1 else 'may be'} {described([name])}"
                for operand, types, name in zip((left, right), (lefts, rights), pair, strict=True)
                if name != "any"
            ]
            verdict = "may fail" if results else "fails"
            return f"{words.show(node)} {verdict}: {' and '.join(facts)}{_advice(symbol, *pair)}"

        doubted = [operand.part for operand, types in [(left, lefts), (right, rights)] if len(types) > 1]
        point.report("wrong_type", message, not results, *doubted)
    return results


def _advice(symbol: str, left: str, right: str) -> str:
    types = {left, right}
    if "None" in types:
        return "; test it with `is None` first"
    if symbol == "%" and left == "str":
        return "; to format text, write an f-string"
    if types == {"Decimal", "float"}:
        return '; make both Decimals, as in Decimal("0.8") or Decimal(str(x))'
    if types == {"date", "datetime"}:
        return "; take the datetime's date()"
    if "str" in types and types & NUMBERS:
        return "; convert the text with int() or Decimal()" + (", or join them in an f-string" if symbol == "+" else "")
    if "str" in types and (times := types & {"date", "datetime", "time"}):
        return f"; convert the text with {min(times)}.fromisoformat()"
    if types & {"date", "datetime", "timedelta"} and types & NUMBERS and symbol in ("+", "-", "<", "<=", ">", ">="):
        return "; a length of time is written as in timedelta(days=1)"
    return ""


def sign(point: Point, operand: Operand) -> Shape:
    if require_converted(point, operand, "arithmetic"):
        return ANY
    return signed(point.shapes, require(point, operand, NUMBERS | {"timedelta"}, "which has no sign"))


def signed(shapes: Shapes, number: Shape) -> Shape:
    """What a sign or `abs` gives."""
    return shapes.union(*(SCALAR.get("int" if name == "bool" else name, ANY) for name in sorted(types_of(number))))


def binary(point: Point, node: tree.Binary, left: Operand, right: Operand) -> Shape:
    shapes, symbol = point.shapes, node.operator
    if not (symbol == "+" and _is_prose(node)):
        marked = [require_converted(point, operand, "arithmetic") for operand in (left, right)]
        if any(marked):
            return ANY
    results = require_operands(point, node, symbol, left, right)
    if symbol == "**" and results == {"int", "float"} and (whole_number(node.right) or -1) > 0:
        results = result_types(shapes, "*", types_of(left.shape), frozenset(["int"])) & results
    return shapes.union(*(_result(shapes, symbol, name, left.shape, right.shape) for name in sorted(results)))


def _is_prose(part: Part) -> bool:
    """Whether a sum plainly joins texts, as `"Total: " + total` does."""
    match part:
        case tree.Binary("+", left, right):
            return _is_prose(right) or _is_prose(left)
        case tree.Constant(str(text)):
            return not DECIMAL_TEXT.fullmatch(text)
    return isinstance(part, tree.FString)


def _result(shapes: Shapes, symbol: str, name: str, left: Shape, right: Shape) -> Shape:
    if name == "dict":
        return Shape(map=merged(shapes, as_map(shapes, left), as_map(shapes, right)))
    if name not in SEQUENCES:
        return SCALAR.get(name, ANY)
    if name != "set":
        left, right = only(left, [name]), only(right, [name])
    if symbol == "+":
        first, second = exact_items(shapes, left), exact_items(shapes, right)
        if first is not None and second is not None:
            return written_out(shapes, [name], first + second)
    sources = [left] if symbol == "-" else [left, right]
    item = shapes.union(*(items_of(shapes, source) for source in sources))
    return collection(shapes, [name], item, filled=symbol == "+" and (is_filled(left) or is_filled(right)))


def compare(point: Point, node: Part, symbol: str, left: Operand, right: Operand) -> None:
    if symbol in ("in", "not in"):
        _membership(point, left, right)
    elif symbol in ("==", "!="):
        if types_of(left.shape) != {"None"} != types_of(right.shape) and not _has_marked(point, left, right):
            _warn_if_never_equal(point, left, right)
    elif symbol not in ("is", "is not") and not _has_marked(point, left, right):
        require_operands(point, node, symbol, left, right)


def _has_marked(point: Point, *operands: Operand) -> bool:
    marked = [require_converted(point, operand, "a comparison", inside=True) for operand in operands]
    return any(marked)


def _membership(point: Point, wanted: Operand, items: Operand) -> None:
    types = types_of(require(point, items, ITERABLES, "which `in` cannot search"))
    if types == {"str"}:
        require(point, wanted, ["str"], "and only a str can be in a str")
        return
    if types_of(wanted.shape) != {"None"}:
        _has_marked(point, wanted, Operand(items.part, Shape(list=items.shape.list)))
    if types <= {"dict", "set", "dict_keys"}:
        require(point, wanted, HASHABLE | {"set"}, "which cannot be a key")


def _warn_if_never_equal(point: Point, left: Operand, right: Operand) -> None:
    lefts, rights = (types_of(operand.shape) - {"None"} for operand in (left, right))
    if not (lefts and rights and (lefts | rights) <= _SCALAR_GROUPS.keys()):
        return
    if {_SCALAR_GROUPS[name] for name in lefts}.isdisjoint(_SCALAR_GROUPS[name] for name in rights):

        def message(words: Words) -> str:
            first, second = f"{words.show(left.part)} is {described(lefts)}", described(rights)
            return f"{first} and {words.show(right.part)} is {second}, so they never have the same value"

        point.report("wrong_type", message, False)
        return
    choices, text = left.shape.strings or (), only_string(right.shape)
    if isinstance(right.part, tree.Constant) and text is not None and len(choices) > 1 and text not in choices:

        def unknown(words: Words) -> str:
            return f"{words.show(left.part)} is never {quote(text)}{words.nearest(text, choices)}"

        point.report("unknown_value", unknown, False)
