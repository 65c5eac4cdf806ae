"""Nodes as they are written in a document, and back."""

from collections.abc import Collection
from typing import Any, get_args

from msgspec import to_builtins

from spectre.errors import Problems, join, quote
from spectre.program.expressions import (
    ITEM_SOURCES,
    NULL,
    SOURCES,
    Expression,
    Source,
    expression_to_data,
    read_expression,
)
from spectre.program.nodes import LEVELS, PRIVACIES, TIERS, Constraints, Each, Fail, Infer, Node, Repeat, Wait
from spectre.values.canonical import in_key_order
from spectre.values.fields import Fields, Reader, a_boolean, a_map, a_name, an_integer, one_of
from spectre.values.paths import parse_path
from spectre.values.portable import Value
from spectre.values.types import Type

KINDS: dict[str, type[Node]] = {kind.kind: kind for kind in get_args(Node)}
DEFAULT_CONCURRENCY, MAX_CONCURRENCY = 8, 1_000
MAX_TIMEOUT_MS = 100 * 365 * 86_400_000
ANY = Type("any")

_REQUIRED: dict[str, tuple[Reader[Any], Value]] = {
    **dict.fromkeys(["operation_ref", "prompt_ref", "reason", "next", "body", "on_true", "on_false"], (a_name, "")),
    **dict.fromkeys(["max_items", "max_iterations"], (an_integer(), 1)),
}
_OPTIONAL: dict[str, tuple[Reader[Any], Value]] = {
    **dict.fromkeys(["on_error", "on_timeout", "default", "signal"], (a_name, None)),
    **dict.fromkeys(["save_as", "save_error_as"], (parse_path, None)),
    "concurrency": (an_integer(1, MAX_CONCURRENCY), DEFAULT_CONCURRENCY),
    "timeout_ms": (an_integer(1, MAX_TIMEOUT_MS), None),
    "payload": (Type, ANY),
}
_CONSTRAINTS: dict[str, Reader[Any]] = {
    **dict.fromkeys(["minimum_level", "preferred_level"], one_of(LEVELS)),
    **dict.fromkeys(["risk", "maximum_cost_tier"], one_of(TIERS)),
    **dict.fromkeys(["context_tokens", "maximum_latency_ms", "maximum_output_tokens", "max_attempts"], an_integer()),
    "privacy": one_of(PRIVACIES),
    "structured_output": a_boolean,
    "profile_ref": a_name,
}
# A field that means nothing without another.
_NEEDS: dict[type[Node], list[tuple[str, str]]] = {
    Repeat: [("save_as", "items")],
    Wait: [("on_timeout", "timeout_ms"), ("on_timeout", "signal"), ("save_as", "signal")],
}


def written_name(kind: str, field: str) -> str:
    return "predicate_ref" if (kind, field) == ("decide", "operation_ref") else field


def without_aliases(data: Value, at: str, known: Collection[str], problems: Problems) -> Value:
    """`operation`, `predicate` and `prompt` stand for their `_ref` fields."""
    if type(data) is not dict:
        return data
    for name in data:
        if f"{name}_ref" in known and f"{name}_ref" in data:
            problems.add(join(at, name), "duplicate_key", f"{name!r} is an alias of '{name}_ref'; give only one")
    return {f"{name}_ref" if f"{name}_ref" in known else name: value for name, value in data.items()}


def read_node(node_id: str, data: dict[str, Value], at: str, problems: Problems) -> Node | None:
    """A node, with placeholders for its faulty fields. None if not even its kind is known."""
    name = Fields(data, at, problems, data).required("kind", one_of(KINDS), None)
    if name is None:
        return None
    kind = KINDS[name]
    known = ["kind", *(written_name(name, field) for field in kind.__struct_fields__)]
    fields = Fields(without_aliases(data, at, known, problems), at, problems, known)
    for field, other in _NEEDS.get(kind, [("save_error_as", "on_error")]):
        if field in known and data.get(field) is not None and data.get(other) is None:
            fields.fault(field, "missing_field", f"{field!r} needs {other!r}")
    if kind is Wait and data.get("signal") is None and data.get("timeout_ms") is None:
        fields.fault("signal", "missing_field", "a wait needs a 'signal', a 'timeout_ms' or both")
    return kind(id=node_id, **{field: _read_field(kind, field, fields) for field in kind.__struct_fields__[1:]})


def _read_field(kind: type[Node], name: str, fields: Fields) -> Any:
    if name in _REQUIRED:
        return fields.required(written_name(kind.kind, name), *_REQUIRED[name])
    if name in _OPTIONAL:
        return fields.optional(name, *_OPTIONAL[name])
    at = join(fields.at, name)
    if name == "cases":
        cases = fields.required(name, a_map, {"": None})
        if not cases:
            fields.fault(name, "missing_field", "a switch needs at least one case")
        elif fields.data.get(name) is not cases:
            return {"": ""}
        return {value: fields.read(cases[value], join(at, value), a_name, "") for value in in_key_order(cases)}
    if name == "constraints":
        given = Fields(fields.optional(name, a_map, {}), at, fields.problems, _CONSTRAINTS)
        return Constraints(**{field: given.optional(field, reader, None) for field, reader in _CONSTRAINTS.items()})
    return _read_expression(kind, name, fields)


def _read_expression(kind: type[Node], name: str, fields: Fields) -> Expression | None:
    per_item = kind is Each and name == "input"
    if kind is Repeat and fields.data.get(name) is None:
        return None
    if name in fields.data:
        sources = ITEM_SOURCES if per_item else SOURCES
        return read_expression(fields.data[name], join(fields.at, name), fields.problems, sources)
    if name in ("items", "value"):
        fields.fault(name, "missing_field", f"{quote(name)} is required")
        return NULL
    return NULL if kind in (Infer, Fail) else Source("item" if per_item else "state")


def node_to_data(node: Node) -> dict[str, Value]:
    data: dict[str, Value] = {"id": node.id, "kind": node.kind}
    for name in node.__struct_fields__[1:]:
        value = getattr(node, name)
        if isinstance(value, Expression):
            value = expression_to_data(value)
        elif isinstance(value, Type):
            value = value.spec
        elif isinstance(value, Constraints):
            value = to_builtins(value)
        if value is not None:
            data[written_name(node.kind, name)] = list(value) if type(value) is tuple else value
    return data
