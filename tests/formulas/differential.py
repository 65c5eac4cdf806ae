"""Gives random formulas to our evaluator and to Python's own `eval`: `python -m tests.formulas.differential 1000000`.

Python is given only the stated departures: `a.b` reads a map's key, a set keeps first-seen order, and now is in UTC.
"""

import ast
import datetime
import decimal
import itertools
import json
import math
import statistics
import sys
import uuid
import warnings
import zoneinfo
from collections import Counter
from itertools import chain
from random import Random

from pydantic_core import to_jsonable_python

from spectre.errors import Invalid
from spectre.formulas import tree
from spectre.formulas.evaluation import FormulaFailed, Surroundings, evaluate
from spectre.formulas.formula import Formula
from spectre.formulas.parsing import parse
from spectre.values.canonical import normalize
from spectre.values.meter import TooCostly
from spectre.values.paths import Tree
from tests.formulas import generator

NOW = datetime.datetime(2024, 3, 31, 0, 59, 1, 5000, datetime.UTC)
NOW_MS = round(NOW.timestamp() * 1000)
NAMES = {
    **{name: value for name, value in vars(decimal).items() if name == "Decimal" or name.startswith("ROUND_")},
    **{name: vars(datetime)[name] for name in ["datetime", "date", "time", "timedelta", "timezone", "UTC"]},
    "math": math,
    "json": json,
    "itertools": itertools,
    "statistics": statistics,
    "ZoneInfo": zoneinfo.ZoneInfo,
}
CLOCK = {
    "datetime.now": lambda tz=None: NOW.astimezone(datetime.UTC if tz is None else tz),
    "datetime.today": lambda: NOW,
    "datetime.utcnow": lambda: NOW.replace(tzinfo=None),
    "date.today": NOW.date,
    "datetime.fromtimestamp": lambda at, tz: datetime.datetime.fromtimestamp(at, datetime.UTC if tz is None else tz),
}


class Ordered(set):
    """Python's set, which says what its members are, listed in the order in which they were first seen."""

    def __init__(self, items=()):
        super().__init__()
        self.order = []
        for item in items:
            size = len(self)
            self.add(item)
            if len(self) > size:
                self.order.append(item)

    def __iter__(self):
        return iter(self.order)

    def __repr__(self):
        return "{" + repr(self.order)[1:-1] + "}" if self else "set()"


def in_order(result, *sources):
    if type(result) is not set:
        return result
    return Ordered(item for item in chain(*sources) if item.__hash__ and item in result)


def call_method(method, /, *arguments, **keywords):
    owner = getattr(method, "__self__", None)
    if isinstance(owner, datetime.datetime) and method.__name__ in ("astimezone", "timestamp"):
        method = getattr(owner.replace(tzinfo=owner.tzinfo or datetime.UTC), method.__name__)
        if method.__name__ == "astimezone" and arguments in ((), (None,)):
            arguments = (datetime.UTC,)
    result = method(*arguments, **keywords)
    if type(result) is set and method.__name__ in ("intersection", "difference"):
        return in_order(result, owner)
    return in_order(result, owner, *arguments)


def expression(text, **parts):
    class Fill(ast.NodeTransformer):
        def visit_Name(self, node):
            return parts.get(node.id, node)

    return Fill().visit(ast.parse(text, mode="eval").body)


class Departures(ast.NodeTransformer):
    def visit_Attribute(self, node):
        return expression(f"read(owner, {node.attr!r})", owner=self.visit(node.value))

    def visit_Call(self, node):
        function, node.func = node.func, ast.Constant(None)
        self.generic_visit(node)
        name = ast.unparse(function) if isinstance(getattr(function, "value", function), ast.Name) else None
        if name in CLOCK or name == "set":
            node.func = expression("Ordered" if name == "set" else f"CLOCK[{name!r}]")
        elif isinstance(function, ast.Attribute):
            function.value = self.visit(function.value)
            node.func, node.args = expression("call_method"), [function, *node.args]
        else:
            node.func = function
        for keyword in node.keywords:
            if keyword.arg == "key" and ast.unparse(keyword.value).endswith(", 'get')"):
                keyword.value = ast.Attribute(keyword.value.args[0], "get", ast.Load())
        return node

    def visit_Set(self, node):
        return expression("Ordered(items)", items=ast.List(self.generic_visit(node).elts, ast.Load()))

    def visit_SetComp(self, node):
        self.generic_visit(node)
        return expression("Ordered(items)", items=ast.GeneratorExp(node.elt, node.generators))

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if not isinstance(node.op, ast.BitOr | ast.BitAnd | ast.BitXor | ast.Sub):
            return node
        operation = ast.BinOp(expression("a"), node.op, expression("b"))
        return expression(
            "(lambda a, b: in_order(x, a, b))(left, right)", x=operation, left=node.left, right=node.right
        )


def in_python(text, scope):
    ids = Surroundings(0, "seed")
    names = NAMES | scope | {"CLOCK": CLOCK, "Ordered": Ordered, "in_order": in_order, "call_method": call_method}
    names["read"] = lambda owner, name: owner[name] if type(owner) is dict else getattr(owner, name)
    names["uuid4"] = lambda: uuid.UUID(ids.next_id())
    with warnings.catch_warnings(action="ignore"):
        code = compile(ast.fix_missing_locations(Departures().visit(ast.parse(text, mode="eval"))), "", "eval")
        return eval(code, names)


def as_json(value):
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if hasattr(value, "__iter__") and not isinstance(value, str):
        return [as_json(item) for item in value]
    return to_jsonable_python(value)


def as_repr(node):
    return Formula(tree.FString((tree.Formatted(node, "r", tree.FString(())),)))


def check_packing(formula, scope, written):
    try:
        packed = evaluate(Formula(tree.Pack(formula.tree)), scope, Surroundings(NOW_MS, "seed"))
    except FormulaFailed:
        assert "dict_" in written
        return
    kept = {"state": json.loads(json.dumps(packed))}
    assert evaluate(as_repr(tree.Unpack(tree.Root("state"))), kept, Surroundings(0, "")) == written


def compare(text, scope):
    """How a formula went, and the formula if it gave a value. Raises AssertionError if Python does otherwise."""
    try:
        formula = parse(text, generator.NAMES, "")
    except Invalid as error:
        return f"refused: {error.problems[0].message.rpartition(': ')[2]}", None
    assert Formula.from_data(normalize(formula.to_data()), generator.NAMES, "") == formula
    assert parse(str(formula), generator.NAMES, "") == formula, str(formula)
    before, state = repr(scope), scope["state"]
    layered = scope | {
        "state": Tree(state | {"order": state["order"] | {"cents": None}}).write(
            ("order", "cents"), state["order"]["cents"]
        )
    }
    try:
        ours = evaluate(as_repr(formula.tree), layered, Surroundings(NOW_MS, "seed"))
    except TooCostly:
        return "refused: too costly", None
    except FormulaFailed as error:
        if error.details["error"] is None:
            return f"refused: {error.message.partition(' is refused: ')[2]}", None
        ours = error
    assert repr(scope) == before
    try:
        value = in_python(text, scope)
    except Exception as error:
        name = "KeyError" if isinstance(error, KeyError) else type(error).__name__
        assert isinstance(ours, FormulaFailed) and ours.details["error"] == name, f"{ours} in place of {error!r}"
        return f"raised: {name}", None
    assert ours == repr(value), f"{ours} in place of {value!r}"
    check_packing(formula, layered, ours)
    try:
        left = evaluate(formula, layered, Surroundings(NOW_MS, "seed"))
    except FormulaFailed as error:
        assert error.details["error"] is None and error.message.startswith("the formula's value is refused")
        return "equal: but not portable", formula
    assert repr(left) == repr(as_json(value)), f"{left!r} left in place of {as_json(value)!r}"
    return "equal: and portable", formula


def run(seeds):
    """Yields each outcome and formula."""
    for seed in seeds:
        random = Random(seed)
        text = generator.formula(random)
        try:
            yield compare(text, generator.scope(random))
        except Exception as error:
            error.add_note(f"seed {seed}: {text}")
            raise


if __name__ == "__main__":
    for outcome, count in sorted(Counter(outcome for outcome, _ in run(range(int(sys.argv[1])))).items()):
        print(f"{count:>9,}  {outcome}")
