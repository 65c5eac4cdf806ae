"""A server's schema as a type that is safe to run.

It may be recursive, of an older draft, or too large for the limits of an author's type. What does not fit is left
unchecked, so the type takes every value that the schema does. The server has the last word on the rest.
"""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from spectre.agent.hints import Foreign, is_portable
from spectre.errors import Invalid
from spectre.values.admission import new_document
from spectre.values.paths import read
from spectre.values.portable import Value
from spectre.values.schemas.expansion import LISTS, MAX_SUBSCHEMAS
from spectre.values.types import Type

_DEPTHS = (24, 12, 8, 6, 4, 3, 2, 1, 0)
_KINDS = ("null", "boolean", "integer", "number", "string", "array", "object")
_ONE = ("items", "additionalProperties", "propertyNames")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_NOTES = ("title", "description", "format", "default", "examples")
_SAY_NOTHING = {*_NOTES, "$schema", "$id", "$defs", "definitions", "$comment", "$anchor", "deprecated", "nullable"}


def type_of(schema: Value, at: str) -> Foreign:
    """The schema, down to the deepest level at which it is within the limits."""
    for depth in _DEPTHS:
        with suppress(Invalid, _TooLarge), new_document(0):
            return Foreign(_Widening(schema).of(schema, depth), at)
    return Foreign("any", at)


def _is_pattern(text: Value) -> bool:
    try:
        Type({"pattern": text})
    except Invalid:
        return False
    return True


def _are_names(names: Value) -> bool:
    return type(names) is list and all(type(name) is str for name in names) and len(set(names)) == len(names)


_IS_WELL_FORMED: dict[str, Callable[[Value], bool]] = {
    "type": lambda kinds: kinds in _KINDS or (_are_names(kinds) and bool(kinds) and set(kinds) <= set(_KINDS)),
    "required": _are_names,
    "pattern": _is_pattern,
    "multipleOf": lambda number: type(number) is int and number > 0,
    "uniqueItems": lambda flag: type(flag) is bool,
    **dict.fromkeys(("const", "default"), lambda _: True),
    **dict.fromkeys(("enum", "examples"), lambda values: type(values) is list),
    **dict.fromkeys(("title", "description", "format"), lambda text: type(text) is str),
    **dict.fromkeys(_BOUNDS, lambda number: type(number) in (int, float)),
    **dict.fromkeys(_SIZES, lambda size: type(size) is int and size >= 0),
}


class _TooLarge(Exception):
    pass


class _Widening:
    """Writes out each `$ref`, and keeps only the keywords that it knows."""

    def __init__(self, root: Value) -> None:
        self._root = root
        self._following = {id(root)}
        self._subschemas = 0
        self._omissions = 0

    def of(self, schema: Value, depth: int) -> Value:
        self._subschemas += 1
        if self._subschemas > MAX_SUBSCHEMAS:
            raise _TooLarge
        if type(schema) is bool:
            return schema
        if type(schema) is not dict or depth < 0:
            return self._anything()
        kept: dict[str, Value] = {}
        for keyword in schema:
            kept |= self._keyword(keyword, schema, depth - 1)
        if "$ref" in schema:
            target = self._follow(schema["$ref"], depth - 1)
            is_annotation = type(target) is dict and kept.keys() <= set(_NOTES)
            kept = target | kept if is_annotation else kept | {"allOf": [target, *kept.get("allOf", ())]}
        if schema.get("nullable") is True:  # OpenAPI's word, which servers made from such a document keep
            self._omissions += 1
            return {"anyOf": [kept, {"type": "null"}]}
        return kept

    def _keyword(self, keyword: str, schema: dict[str, Value], depth: int) -> dict[str, Value]:
        value = schema[keyword]
        if keyword in _IS_WELL_FORMED and is_portable(value) and _IS_WELL_FORMED[keyword](value):
            return {keyword: value}
        if keyword in _SAY_NOTHING or keyword == "$ref":
            return {}
        if keyword == "additionalProperties" and "patternProperties" in schema:
            return self._anything()  # it speaks only of the keys that those patterns leave
        if keyword in _ONE:
            return {keyword: self.of(value, depth)}
        if keyword == "properties" and type(value) is dict:
            return {keyword: {name: self.of(inner, depth) for name, inner in value.items()}}
        omissions = self._omissions
        if keyword == "not":
            inner = self.of(value, depth)
            return {keyword: inner} if self._omissions == omissions else {}
        if keyword in LISTS and type(value) is list and value:
            options = [self.of(inner, depth) for inner in value]
            if keyword != "oneOf" or self._omissions == omissions:
                return {keyword: options}
            return {} if "anyOf" in schema else {"anyOf": options}  # a value may now fit several
        return self._anything()

    def _follow(self, ref: Value, depth: int) -> Value:
        if type(ref) is not str or not (ref == "#" or ref.startswith("#/")):
            return self._anything()
        keys = tuple(key.replace("~1", "/").replace("~0", "~") for key in unquote(ref).split("/")[1:])
        target = read(self._root, keys)
        if id(target) in self._following:
            return self._anything()
        self._following.add(id(target))
        widened = self.of(target, depth)
        self._following.remove(id(target))
        return widened

    def _anything(self) -> dict[str, Value]:
        self._omissions += 1
        return {}
