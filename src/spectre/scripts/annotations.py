"""Annotations, as the JSON Schema of what arrives and the formula that turns it into what the script holds."""

import ast
from collections.abc import Callable
from typing import NamedTuple

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Local, Node
from spectre.scripts.graph import call, compare, record
from spectre.scripts.names import dotted
from spectre.scripts.source import Source
from spectre.values.meter import charge, charged
from spectre.values.portable import Value

_PART_COST = 5_000
_DECIMAL = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_PLAIN = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "UUID": "string"}
_PLAIN |= {"dict": "object", "Dict": "object", "Mapping": "object", "list": "array", "List": "array"}
_SEQUENCES = {"list": "list", "List": "list", "Sequence": "list", "Iterable": "list"}
_SEQUENCES |= {"set": "set", "Set": "set", "tuple": "tuple", "Tuple": "tuple"}
_TIMES = {"datetime": "date-time", "date": "date", "time": "time"}


class Annotation(NamedTuple):
    schema: dict[str, Value]
    convert: Callable[[Node], Node] | None = None

    def converted(self, value: Node) -> Node:
        return self.convert(value) if self.convert else value


_ANY, _NULL = Annotation({}), Annotation({"type": "null"})


def read_annotation(syntax: ast.expr | None, source: Source, *, is_result: bool = False) -> Annotation:
    """Nothing is converted in a result, so more can be said of one."""
    return _Reader(source, is_result).read(syntax) if syntax else _ANY


def or_none(annotation: Annotation) -> Annotation:
    if not annotation.schema or annotation.schema == _NULL.schema:
        return annotation
    options = annotation.schema.get("anyOf", [annotation.schema])
    schema = {"anyOf": options if _NULL.schema in options else [*options, _NULL.schema]}
    if (convert := annotation.convert) is None:
        return Annotation(schema)
    return Annotation(schema, lambda value: tree.Conditional(compare(value, "is", NONE), NONE, convert(value)))


class _Reader:
    def __init__(self, source: Source, is_result: bool) -> None:
        self._source, self._is_result = source, is_result

    def _refuse(self, syntax: ast.expr, message: str) -> Annotation:
        self._source.refuse(syntax, message, "invalid_type")
        return _ANY

    def read(self, syntax: ast.expr) -> Annotation:
        charge(_PART_COST)
        match syntax:
            case ast.Constant(None):
                return _NULL
            case ast.BinOp(_, ast.BitOr()):
                return self._union(syntax, _alternatives(syntax))
            case ast.Dict(keys, types) if keys and len(names := _field_names(keys)) == len(keys):
                return _record(dict(zip(names, map(self.read, types), strict=True)))
            case ast.Name() | ast.Attribute() if name := dotted(syntax):
                return self._named(syntax, name.rpartition(".")[2])
            case ast.Subscript(owner, inner) if name := dotted(owner):
                return self._generic(
                    syntax, name.rpartition(".")[2], inner.elts if type(inner) is ast.Tuple else [inner]
                )
        advice = 'write one such as str, list[int], {"by": str} or Decimal | None, unquoted'
        return self._refuse(syntax, f"this is not a type; {advice}")

    def _named(self, syntax: ast.expr, name: str) -> Annotation:
        if name in _PLAIN:
            return Annotation({"type": _PLAIN[name]})
        if name in _SEQUENCES:
            return self._sequence(_SEQUENCES[name], _ANY)
        if name in _TIMES:
            schema: dict[str, Value] = {"type": "string", "format": _TIMES[name]}
            return Annotation(schema, lambda value: call(f"{name}.fromisoformat", value))
        if name == "Decimal":
            schema = {"anyOf": [{"type": "string", "pattern": _DECIMAL}, {"type": "number"}]}
            return Annotation(schema, lambda value: call("Decimal", call("str", value)))
        if name == "timedelta":
            return self._refuse(syntax, "JSON has no timedelta; use a number of seconds or days")
        if name not in ("Any", "object"):
            message = f"the script does not define {quote(name)}, so any value passes; write dict or list to check it"
            self._source.warn(syntax, message, "unchecked_type")
        return _ANY

    def _generic(self, syntax: ast.expr, name: str, arguments: list[ast.expr]) -> Annotation:
        match name, arguments:
            case "Optional", [inner]:
                return or_none(self.read(inner))
            case "Union", [_, *_]:
                return self._union(syntax, arguments)
            case "Annotated", [inner, *_]:
                return self.read(inner)
            case "Literal", [_, *_] if all(map(_is_choice, charged(arguments, _PART_COST))):
                return Annotation({"enum": [each.value for each in arguments if isinstance(each, ast.Constant)]})
            case (("tuple" | "Tuple"), [inner, ast.Constant(value)]) if value is Ellipsis:
                return self._sequence("tuple", self.read(inner))
            case (("tuple" | "Tuple"), [_, *_]):
                return _tuple([self.read(argument) for argument in arguments])
            case _, [inner] if name in _SEQUENCES:
                return self._sequence(_SEQUENCES[name], self.read(inner))
            case (("dict" | "Dict" | "Mapping"), [key, inner]):
                if self.read(key).schema not in ({}, {"type": "string"}):
                    self._refuse(key, "the keys of a map that arrives or leaves are strings; write dict[str, ...]")
                return _map(self.read(inner))
        return self._refuse(syntax, "scripts do not know this type; use list[...], dict[str, ...], Literal[...] or |")

    def _sequence(self, kind: str, item: Annotation) -> Annotation:
        schema: dict[str, Value] = {"type": "array"} | ({"items": item.schema} if item.schema else {})
        if kind == "list" and not item.convert:
            return Annotation(schema)

        def convert(value: Node) -> Node:
            items = tree.Comprehension("list", (tree.Clause(Local("x"), value, ()),), item.converted(Local("x")))
            return items if kind == "list" else call(kind, items)

        return Annotation(schema, convert)

    def _union(self, syntax: ast.expr, alternatives: list[ast.expr]) -> Annotation:
        options = [self.read(alternative) for alternative in alternatives]
        others = [option for option in options if option is not _NULL]
        if len(others) == 1:
            return or_none(others[0]) if len(options) > 1 else others[0]
        if not self._is_result and any(option.convert for option in others):
            return self._refuse(syntax, "JSON cannot tell these types apart; give one, with | None if it may be null")
        return _ANY if _ANY in options else Annotation({"anyOf": [option.schema for option in options]})


def _alternatives(syntax: ast.expr) -> list[ast.expr]:
    if isinstance(syntax, ast.BinOp) and isinstance(syntax.op, ast.BitOr):
        return _alternatives(syntax.left) + _alternatives(syntax.right)
    return [syntax]


def _is_choice(syntax: ast.expr) -> bool:
    match syntax:
        case ast.Constant(None):
            return True
        case ast.Constant(str(text)):
            return text.isprintable()
        case ast.Constant(int(number)):
            return number < 2**63
    return False


def _tuple(items: list[Annotation]) -> Annotation:
    count = len(items)
    schema = {"type": "array", "prefixItems": [item.schema for item in items], "minItems": count, "maxItems": count}

    def convert(value: Node) -> Node:
        return tree.Items(
            "tuple", tuple(item.converted(tree.Index(value, Constant(at))) for at, item in enumerate(items))
        )

    return Annotation(schema, convert)


def _field_names(keys: list[ast.expr | None]) -> list[str]:
    return [key.value for key in keys if isinstance(key, ast.Constant) and type(key.value) is str and _is_choice(key)]


def _record(fields: dict[str, Annotation]) -> Annotation:
    properties = {name: field.schema for name, field in fields.items()}
    converting = {name: field for name, field in fields.items() if field.convert}

    def convert(value: Node) -> Node:
        entries = {name: field.converted(tree.Index(Local("x"), Constant(name))) for name, field in converting.items()}
        whole = tree.Map((tree.Spread(Local("x")), *record(**entries).entries))
        clause = tree.Clause(Local("x"), tree.Items("list", (value,)), ())
        return tree.Index(tree.Comprehension("list", (clause,), whole), Constant(0))

    schema = {"type": "object", "properties": properties, "required": list(fields)}
    return Annotation(schema, convert if converting else None)


def _map(entry: Annotation) -> Annotation:
    schema: dict[str, Value] = {"type": "object"} | ({"additionalProperties": entry.schema} if entry.schema else {})

    def convert(value: Node) -> Node:
        clause = tree.Clause(tree.Targets((Local("key"), Local("x"))), tree.MethodCall(value, "items"), ())
        return tree.Comprehension("dict", (clause,), tree.Pair(Local("key"), entry.converted(Local("x"))))

    return Annotation(schema, convert if entry.convert else None)
