"""Writing out a schema's references, which bounds the work of validation by the size of the result."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from spectre.errors import Invalid, quote
from spectre.values.paths import MISSING, child, read
from spectre.values.portable import MAX_DEPTH, MIB, Value, encode

MAX_SUBSCHEMAS = 2_000
MAX_SCHEMA_BYTES = 4 * MIB

ONE = {"items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else", "contentSchema"}
LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
"""The keywords that hold one schema, a list of schemas, and a map of them."""
_DEFINITIONS = {"$defs", "definitions"}
_DROPPED = _DEFINITIONS | {"$schema", "$id", "$anchor", "$dynamicAnchor", "$ref"}
_REFUSED = {"unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef"}


def subschemas_of(schema: Value) -> Iterator[tuple[tuple[str | int, ...], Value]]:
    """The schemas directly inside one, each with its path."""
    for key, value in schema.items() if type(schema) is dict else ():
        if key in ONE:
            yield (key,), value
        elif key in LISTS and type(value) is list:
            yield from (((key, index), item) for index, item in enumerate(value))
        elif (key in MAPS or key in _DEFINITIONS) and type(value) is dict:
            yield from (((key, name), item) for name, item in value.items())


class _Expanded(NamedTuple):
    schema: Value
    subschemas: int
    bytes: int


class Expansion:
    """`schema` has no `$ref`. The places that referred to one definition share it.

    A stored schema keeps the meaning that it was admitted with, in which a pointer starts at the root even under a
    nested `$id`. `objection` says why a new one would be refused for that. With `by_draft`, the draft's meaning wins.
    """

    def __init__(self, root: Value, at: str, by_draft: bool = False) -> None:
        self._root, self._at, self._by_draft = root, at, by_draft
        self._subschemas = self._bytes = 0
        self._following: set[int] = set()
        self._followed: dict[tuple[int, int], _Expanded] = {}
        self._resources: dict[int, Value] = {}
        """For each subschema by its identity, the nearest around it that has an `$id`, or else the root."""
        self._anchors: dict[tuple[int, str], list[Value]] = {}
        self._index(root, root)
        self.objection: Invalid | None = None
        self.schema: Value = self._expand(root, root, 0)

    def _index(self, schema: Value, resource: Value) -> None:
        if type(schema) is not dict:
            return
        if type(name := schema.get("$id")) is str and name.partition("#")[0]:
            resource = schema
        self._resources[id(schema)] = resource
        for anchor in {name for key in ("$anchor", "$dynamicAnchor") if type(name := schema.get(key)) is str}:
            self._anchors.setdefault((id(resource), anchor), []).append(schema)
        for _, inner in subschemas_of(schema):
            self._index(inner, resource)

    def _refusal(self, message: str) -> Invalid:
        return Invalid.at(self._at, "unsafe_schema", message)

    def _require_room(self, depth: int) -> None:
        if self._subschemas > MAX_SUBSCHEMAS or self._bytes > MAX_SCHEMA_BYTES or depth > MAX_DEPTH // 2:
            limits = f"{MAX_SUBSCHEMAS:,} subschemas, {MAX_SCHEMA_BYTES // MIB} MiB or {MAX_DEPTH // 2} levels"
            raise self._refusal(f"with each $ref written out, this schema passes the limit of {limits}")

    def _expand(self, schema: Value, resource: Value, depth: int) -> Value:
        self._subschemas += 1
        self._require_room(depth)
        if type(schema) is not dict:
            return schema
        if refused := schema.keys() & _REFUSED:
            raise self._refusal(f"{min(refused)} is not allowed, because it can take exponential time")
        resource = self._resources.get(id(schema), resource)
        result = {key: self._keyword(key, schema[key], resource, depth + 1) for key in schema if key not in _DROPPED}
        if "$ref" not in schema:
            return result
        target = self._follow(schema["$ref"], resource, depth + 1)
        return {"allOf": [target, result]} if result else target

    def _keyword(self, key: str, value: Value, resource: Value, depth: int) -> Value:
        if key in ONE:
            return self._expand(value, resource, depth)
        if key in LISTS and type(value) is list:
            return [self._expand(item, resource, depth) for item in value]
        if key in MAPS and type(value) is dict:
            return {name: self._expand(item, resource, depth) for name, item in value.items()}
        self._bytes += len(encode(value))
        return value

    def _follow(self, ref: Value, resource: Value, depth: int) -> Value:
        if type(ref) is not str or not ref.startswith("#"):
            raise self._refusal(f"$ref {quote(ref)} must point inside this schema, as '#/$defs/name' does")
        target, resource = self._resolve(ref, resource)
        if id(target) in self._following:
            raise self._refusal(f"$ref {quote(ref)} is recursive, which can take exponential time")
        if known := self._followed.get((id(target), depth)):
            self._subschemas += known.subschemas
            self._require_room(depth)
            self._bytes += known.bytes
            return known.schema
        subschemas, size = self._subschemas, self._bytes
        self._following.add(id(target))
        expanded = self._expand(target, resource, depth)
        self._following.remove(id(target))
        self._followed[id(target), depth] = _Expanded(expanded, self._subschemas - subschemas, self._bytes - size)
        return expanded

    def _resolve(self, ref: str, resource: Value) -> tuple[Value, Value]:
        """The target, and the resource that it lies in."""
        fragment = unquote(ref[1:])
        if fragment and not fragment.startswith("/"):
            found = self._anchors.get((id(resource), fragment), [])
            if len(found) != 1:
                fault = "an `$anchor` that appears twice" if found else "no `$anchor` under the same `$id`"
                raise Invalid.at(self._at, "invalid_schema", f"$ref {quote(ref)} names {fault}")
            return found[0], resource
        target = resource
        for key in fragment.split("/")[1:]:
            target = child(target, _unescaped(key))
            resource = self._resources.get(id(target), resource)
        from_root = MISSING
        if ref == "#" or ref.startswith("#/"):
            from_root = read(self._root, tuple(_unescaped(unquote(key)) for key in ref.split("/")[1:]))
        if from_root is not MISSING and from_root is not target and (target is MISSING or not self._by_draft):
            target = from_root
            self._object(ref, "is read from the nearest `$id`, and '%2F' in it as '/'; remove that `$id` or write '~1'")
        if target is MISSING:
            raise Invalid.at(self._at, "invalid_schema", f"$ref {quote(ref)} points at nothing")
        if type(target) not in (dict, bool):
            self._object(ref, "points at what is not a schema")
        return target, resource

    def _object(self, ref: str, fault: str) -> None:
        self.objection = self.objection or Invalid.at(self._at, "invalid_schema", f"$ref {quote(ref)} {fault}")


def _unescaped(key: str) -> str:
    return key.replace("~1", "/").replace("~0", "~")
