"""Closed expressions: they read a value, hold a literal or a formula, or build a map or list, and nothing else."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import TypeAlias

from msgspec import Struct

from spectre.errors import Invalid, Problems, join, nearest, quote
from spectre.formulas.formula import Formula
from spectre.formulas.parsing import parse
from spectre.program.templates import expression_meant_by, formula_meant_by
from spectre.values.canonical import in_key_order, normalize
from spectre.values.fields import PATH_BYTE, Fields, a_list, a_map, one_of
from spectre.values.meter import TooCostly, charge, charged
from spectre.values.paths import MISSING, Path, Tree, parse_path, read
from spectre.values.portable import MAX_DEPTH, Value, json_of, measure, size_of, value_limit

MAX_NESTING = 48
LOOP = "loop"
"""A name that only formulas have."""
SOURCES = ("input", "state", "last_result", LOOP)
ITEM_SOURCES = (*SOURCES, "item", "index")
_READ_PART, _BUILD_PART, _FOLLOW_KEY = 6_000, 600, 400  # units of work
_FEW_LEAVES, _SHORT_BYTES = 32, 8_192
_FORMS = {
    "source": ("kind", "source", "path", "default"),
    "fixed": ("kind", "value"),
    "object": ("kind", "fields"),
    "list": ("kind", "items"),
    "formula": ("kind", "tree"),
}


class Source(Struct, frozen=True):
    source: str
    path: Path = ()
    default: Value = MISSING

    def __str__(self) -> str:
        return join(self.source, *self.path)


class Fixed(Struct, frozen=True):
    value: Value


class Object(Struct, frozen=True):
    fields: "dict[str, Expression]"


class List(Struct, frozen=True):
    items: "tuple[Expression, ...]"


Expression: TypeAlias = Source | Fixed | Object | List | Formula
NULL = Fixed(None)


def read_expression(raw: Value, at: str, problems: Problems, sources: Collection[str], depth: int = 1) -> Expression:
    """Normalize an authored expression. A faulty part is noted and stands as null."""
    charge(_READ_PART + len(at) * PATH_BYTE)
    try:
        if depth > MAX_NESTING:
            raise Invalid.at(at, "too_deep", f"an expression is nested deeper than the limit of {MAX_NESTING}")
        return _read(raw, at, problems, sources, depth)
    except TooCostly:
        raise
    except Invalid as error:
        charge(10 * _READ_PART)
        problems.extend(error.problems)
        return NULL


def _read(raw: Value, at: str, problems: Problems, sources: Collection[str], depth: int) -> Expression:
    if type(raw) is str:
        return parse(raw[1:], sources, at) if raw.startswith("=") else _read_path(raw, at, sources)
    if type(raw) is dict and type(raw.get("kind")) is str and raw["kind"] in _FORMS:
        form = Fields(raw, at, problems, _FORMS[raw["kind"]])
        match raw["kind"]:
            case "source":
                source = form.required("source", one_of(paths_among(sources)), "input")
                return Source(source, form.optional("path", parse_path, ()), normalize(raw.get("default", MISSING)))
            case "fixed":
                if "value" not in raw:
                    form.fault("value", "missing_field", "'value' is required")
                return Fixed(normalize(raw.get("value")))
            case "formula":
                return Formula.from_data(raw.get("tree"), sources, join(at, "tree"))
            case "object":
                raw, at = form.required("fields", a_map, {}), join(at, "fields")
            case _:
                raw, at = form.required("items", a_list, []), join(at, "items")
    elif type(raw) is dict and raw.keys() == {"fixed"}:
        return Fixed(normalize(raw["fixed"]))

    def inner(key: Value) -> Expression:
        return read_expression(raw[key], join(at, key), problems, sources, depth + 1)

    if type(raw) is dict:
        return Object({key: inner(key) for key in in_key_order(raw)})
    if type(raw) is list:
        return List(tuple(inner(index) for index in range(len(raw))))
    return Fixed(normalize(raw))


def paths_among(sources: Collection[str]) -> list[str]:
    """Those from which a plain path may begin."""
    return [source for source in sources if source != LOOP]


def _read_path(text: str, at: str, names: Collection[str]) -> Source:
    sources = paths_among(names)
    source, dot, rest = text.removesuffix("?").partition(".")
    if source not in sources:
        if meant := expression_meant_by(text):
            raise Invalid.at(
                at, "invalid_expression", f"{quote(text)} is a template, and is not filled in; write {meant}"
            )
        if source == LOOP:
            raise Invalid.at(at, "invalid_expression", f"only a formula reads `loop`; write {quote(f'= {text}')}")
        if meant := formula_meant_by(text, names):
            raise Invalid.at(at, "invalid_expression", f"{quote(text)} is not a path; as a formula, write {meant}")
        message = f"{quote(text)} is not a path from {', '.join(sources)}; for text, write {{fixed: {quote(text)}}}"
        raise Invalid.at(at, "invalid_expression", message + (nearest(source, sources) if dot else ""))
    return Source(source, parse_path(rest, at) if dot else (), None if text.endswith("?") else MISSING)


def expression_to_data(expression: Expression) -> dict[str, Value]:
    match expression:
        case Source(source, path, default):
            data = {"kind": "source", "source": source, "path": list(path)}
            return data if default is MISSING else data | {"default": default}
        case Fixed(value):
            return {"kind": "fixed", "value": value}
        case Object(fields):
            return {"kind": "object", "fields": {key: expression_to_data(inner) for key, inner in fields.items()}}
        case List(items):
            return {"kind": "list", "items": [expression_to_data(inner) for inner in items]}
        case Formula():
            return {"kind": "formula", "tree": expression.to_data()}


def leaves_of(expression: Expression) -> Iterator[Source | Fixed | Formula]:
    if isinstance(expression, Object | List):
        for inner in expression.fields.values() if isinstance(expression, Object) else expression.items:
            yield from leaves_of(inner)
    else:
        yield expression


def formulas_in(expression: Expression) -> Iterator[Formula]:
    return (leaf for leaf in leaves_of(expression) if isinstance(leaf, Formula))


def sources_in(expression: Expression) -> Iterator[Source]:
    """What it reads. Of a formula's paths, only as much is given as is known beforehand."""
    for leaf in leaves_of(expression):
        if isinstance(leaf, Source):
            yield leaf
        elif isinstance(leaf, Formula):
            yield from (Source(root, path) for root, path in leaf.reads)


def evaluate(
    expression: Expression, scope: Mapping[str, Value], computed: Iterable[Value] = (), *, checks: bool = True
) -> Value:
    """The value of an expression, which shares its parts with the scope. Refuses a missing path or a passed limit.

    `computed` has the values of its formulas, in order.
    """
    if type(expression) is Source:
        return _follow(expression, scope)
    leaves: list[Value] = []
    value = _build(expression, scope, iter(computed), leaves)
    if checks and isinstance(expression, (Object, List)) and not _surely_fits(value, leaves):
        measure(value, "expression")
    return value


def _surely_fits(value: Value, leaves: list[Value]) -> bool:
    """Its leaves are portable, so a short text shows that it is within the limits, and spares the walk."""
    if len(leaves) > _FEW_LEAVES or any(size > _SHORT_BYTES for size in accumulate(map(size_of, leaves))):
        return False
    text = json_of(value)
    return len(text) <= value_limit() and text.count(b"[") + text.count(b"{") <= MAX_DEPTH


def _follow(source: Source, scope: Mapping[str, Value]) -> Value:
    charge(len(source.path) * _FOLLOW_KEY)
    root = scope[source.source]
    value = root.read(source.path) if type(root) is Tree else read(root, source.path)
    if value is MISSING and (value := source.default) is MISSING:
        raise Invalid.at(str(source), "path_missing", "nothing is at this path")
    return value


def _build(expression: Expression, scope: Mapping[str, Value], computed: Iterator[Value], leaves: list[Value]) -> Value:
    """It adds to `leaves` the values that it did not build itself."""
    if isinstance(expression, Source):
        value = _follow(expression, scope)
    elif isinstance(expression, Fixed):
        value = expression.value
    elif isinstance(expression, Formula):
        if (value := next(computed, MISSING)) is MISSING:
            raise LookupError("a formula has no value")
    elif isinstance(expression, Object):
        fields = charged(expression.fields.items(), _BUILD_PART)
        return {key: _build(inner, scope, computed, leaves) for key, inner in fields}
    else:
        return [_build(inner, scope, computed, leaves) for inner in charged(expression.items, _BUILD_PART)]
    leaves.append(value)
    return value
