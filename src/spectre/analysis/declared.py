"""The shape of a JSON Schema. Keywords that are not read here only narrow a schema, so the shape stays wide enough."""

from msgspec.structs import replace

from spectre.analysis.shapes import (
    ANY,
    MAX_DEPTH,
    MAX_LISTED,
    MISSING,
    NEVER,
    STRING,
    UNKNOWN,
    UNSAID,
    Shape,
    Shapes,
    of,
    parts,
)
from spectre.values.meter import charge
from spectre.values.portable import Value

LENIENT = "x-lenient"
"""Marks a schema whose type takes more than it says, such as a field with a validator that converts."""
DECIMAL = "x-decimal"
"""Marks the text that a Python type makes of a Decimal."""
_FORMATS = ("decimal", "date-time", "date", "time", "duration")
_MAY_DECLARE_MORE = {"allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"}
_SUBSCHEMA, _MEMBER = 8_000, 300  # units of work


def shape_of(schema: Value, shapes: Shapes) -> Shape:
    return _Reader(schema, shapes).read(schema, 0)


def without_marks(schema: Value) -> Value:
    """Without DECIMAL, which says nothing new of a contract and so must not change its digest."""
    if type(schema) is list:
        return [without_marks(inner) for inner in schema]
    if type(schema) is not dict:
        return schema
    return {key: without_marks(inner) for key, inner in schema.items() if key != DECIMAL}


class _Reader:
    def __init__(self, root: Value, shapes: Shapes) -> None:
        self.shapes = shapes
        named = root.get("$defs", {}) if type(root) is dict else {}
        charge(len(named) * _MEMBER)
        self.definitions = {f"#/$defs/{name}": inner for name, inner in named.items()}
        self.followed: dict[tuple[str, int], Shape] = {}

    def read(self, schema: Value, depth: int) -> Shape:
        charge(_SUBSCHEMA)
        if schema is False:
            return NEVER
        if type(schema) is not dict or depth > MAX_DEPTH or schema.get(LENIENT):
            return ANY
        if "const" in schema or "enum" in schema:
            values = [schema["const"]] if "const" in schema else schema["enum"]
            charge(len(values) * _MEMBER)
            strings = frozenset(value for value in values if type(value) is str)
            others = (self.shapes.literal(value) for value in values if type(value) is not str)
            return self.shapes.union(Shape(STRING.kinds, strings) if strings else NEVER, *others)
        if "$ref" in schema:
            key = (schema["$ref"], depth)
            if key not in self.followed:
                self.followed[key] = self.read(self.definitions.get(schema["$ref"]), depth + 1)
            return self.followed[key]
        if names := schema.get("type"):
            names = [names] if type(names) is str else names
            return self.shapes.union(*(self._typed(name, schema, depth + 2) for name in names))
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return self.shapes.union(*(self.read(option, depth + 1) for option in options))
        typed = [shape for inner in schema.get("allOf", ()) if (shape := self.read(inner, depth + 1)) is not ANY]
        return typed[0] if len(typed) == 1 and schema.keys().isdisjoint(("properties", "required")) else ANY

    def _typed(self, name: str, schema: Value, depth: int) -> Shape:
        if name == "object":
            return self._map(schema, depth)
        if name == "array":
            return self._list(schema, depth)
        if name == "string" and (mark := "decimal" if schema.get(DECIMAL) else schema.get("format")) in _FORMATS:
            return Shape(STRING.kinds, formats=frozenset([mark]))
        return of("integer", "fraction") if name == "number" else of(name)

    def _map(self, schema: Value, depth: int) -> Shape:
        declared, required = schema.get("properties", {}), set(schema.get("required", ()))
        if "patternProperties" in schema:
            rest = UNKNOWN
        elif (other := self.read(schema.get("additionalProperties"), depth)) is NEVER:
            rest = MISSING
        else:
            # Where a schema lists its keys and says nothing of others, reading another is probably a slip.
            lists_keys = declared and "additionalProperties" not in schema and _MAY_DECLARE_MORE.isdisjoint(schema)
            rest = self.shapes.union(other, MISSING if lists_keys else UNSAID)
        listed = dict.fromkeys(required, rest.present) | {key: self.read(declared[key], depth) for key in declared}
        absent = MISSING if _MAY_DECLARE_MORE.isdisjoint(schema) else UNSAID
        optional = {key: replace(shape, kinds=shape.kinds | absent.kinds) for key, shape in listed.items()}
        return Shape(map=parts(((key, (listed if key in required else optional)[key]) for key in listed), rest))

    def _list(self, schema: Value, depth: int) -> Shape:
        first = [self.read(inner, depth) for inner in schema.get("prefixItems", ())]
        item, least = self.read(schema.get("items"), depth), int(schema.get("minItems", 0))
        # A set drops its repeats before it counts them.
        most = MAX_LISTED if schema.get("uniqueItems") else int(schema.get("maxItems", MAX_LISTED))
        bounded = most < MAX_LISTED
        absent = UNSAID if item is ANY and not first else MISSING
        length = most if bounded else max(len(first), min(least, MAX_LISTED))
        listed = (first + [item] * length)[:length]
        self.shapes.spend(length)
        return self.shapes.sequence(
            (shape if index < least else self.shapes.union(shape, absent) for index, shape in enumerate(listed)),
            MISSING if bounded else self.shapes.union(item, absent),
        )
