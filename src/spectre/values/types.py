"""Authored types: a name such as `map`, or a JSON Schema that is safe to run."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from spectre.errors import Invalid, Problem, join, nearest, quote
from spectre.values.canonical import normalize
from spectre.values.paths import MISSING, Path, Tree, read
from spectre.values.portable import MAX_DEPTH, MIB, Value, encode, kind_of

MAX_SUBSCHEMAS = 2_000
MAX_SCHEMA_BYTES = 4 * MIB
FEW_ALTERNATIVES = 16
MAX_COMPARISONS = 5_000_000

NAMED: dict[str, tuple[str, tuple[type, ...]]] = {
    "any": ("", (object,)),
    "map": ("object", (dict,)),
    "list": ("array", (list,)),
    "string": ("string", (str,)),
    "integer": ("integer", (int,)),
    "number": ("number", (int, float)),
    "boolean": ("boolean", (bool,)),
}
_ONE = {"items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else", "contentSchema"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_FOR_EACH = {"items", "contains", "additionalProperties", "propertyNames", "patternProperties"}
_MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_DROPPED = {"$defs", "definitions", "$schema", "$id", "$anchor", "$dynamicAnchor", "$ref"}
_REFUSED = {"unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef"}
# Under these keywords alone, a write to one key cannot make another key wrong.
_PER_KEY = {"type", "properties", "required", "additionalProperties", "title", "description", "default", "examples"}


class Type:
    """`spec` is what the author wrote, normalized; `schema` is the same as a JSON Schema with no `$ref`."""

    def __init__(self, spec: Value, at: str = "") -> None:
        self._validators: dict[Path, _Validator] = {}
        self.spec = "string" if spec == "binary" else normalize(spec)
        self.schema: Value
        if type(spec) is dict:
            self.schema = _Expansion(self.spec, at).expand(self.spec, 0)
            self._validators[()] = _Validator(self.schema, at)
        elif type(spec) is str and self.spec in NAMED:
            self.schema = {"type": NAMED[self.spec][0]} if spec != "any" else {}
        else:
            hint = nearest(spec, NAMED) if type(spec) is str else ""
            raise Invalid.at(at, "invalid_type", f"must be a JSON Schema or one of {', '.join(NAMED)}{hint}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and self.spec == other.spec

    def accepts(self, value: Value) -> bool:
        if type(self.spec) is str:
            return self.spec == "any" or type(value) in NAMED[self.spec][1]
        return self._validators[()].accepts(value)

    def check(self, value: Value, at: str) -> None:
        if type(self.spec) is not str:
            self._validators[()].check(value, at)
        elif not self.accepts(value):
            raise Invalid.at(at, "wrong_type", f"must be of type {self.spec}, and is {kind_of(value)}")

    def check_write(self, state: Tree, path: Path) -> None:
        """Check a state that was valid before `path` was written, reading as little of it as the schema allows."""
        if type(self.spec) is str:
            if not path:
                self.check(state.value, "state")
            return
        schema, taken = self.schema, 0
        while taken < len(path) and type(schema) is dict and schema.keys() <= _PER_KEY:
            inner = schema.get("properties", {}).get(path[taken], schema.get("additionalProperties", True))
            if inner is False or schema.get("type") != "object":
                break
            schema, taken = inner, taken + 1
        if schema is not True and schema != {}:
            part = path[:taken]
            if part not in self._validators:
                self._validators[part] = _Validator(schema, "state")
            self._validators[part].check(state.read(part), join("state", *part))


class _Validator:
    """A compiled schema. It holds the interpreter while it works, so it refuses a job that would take too long."""

    def __init__(self, schema: Value, at: str) -> None:
        import jsonschema_rs  # only a Program with a schema pays for the import

        try:
            self._compiled = jsonschema_rs.Draft202012Validator(
                schema, offline=True, mask="the value", pattern_options=jsonschema_rs.RegexOptions()
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            reason = str(getattr(error, "message", error))[:300]
            if "regex" in reason:
                reason += " (patterns run in linear time, so they have no lookaround or back-references)"
            raise Invalid.at(join(at, *getattr(error, "instance_path", ())), "invalid_schema", reason) from None
        self._alternatives = _alternatives(schema, repeated=False)

    def accepts(self, value: Value) -> bool:
        return self._can_afford(value) and self._compiled.is_valid(value)

    def check(self, value: Value, at: str) -> None:
        if self.accepts(value):
            return
        if not self._can_afford(value):
            message = (
                f"has too many items for a type that tries {self._alternatives:,} alternatives on each; "
                f"the limit is {MAX_COMPARISONS:,} comparisons"
            )
            raise Invalid.at(at, "too_large", message)
        errors: list[Any] = []
        try:
            if len(encode(value)) < 16_384:  # listing every error is worth its memory only for a small value
                errors = list(self._compiled.iter_errors(value))
            else:
                self._compiled.validate(value)
        except ValueError as first:
            errors = [first]
        problems = [Problem("wrong_type", join(at, *each.instance_path), each.message[:300]) for each in errors[:100]]
        raise Invalid(str(problems[0]), code="wrong_type", problems=problems)

    def _can_afford(self, value: Value) -> bool:
        return (
            self._alternatives <= FEW_ALTERNATIVES or self._alternatives * encode(value).count(b",") <= MAX_COMPARISONS
        )


def _alternatives(schema: Value, repeated: bool) -> int:
    """The most subschemas and `enum` members that one item of a list or map may be tried against."""
    if type(schema) is not dict:
        return 0
    members = schema.get("enum", ())
    total = len(members) if repeated and set(map(type, members)) not in ({str}, {int}) else 0  # those are hashed
    for key in schema.keys() & (_ONE | _LISTS | _MAPS):
        inner = [schema[key]] if key in _ONE else schema[key] if key in _LISTS else schema[key].values()
        counts = [_alternatives(each, repeated or key in _FOR_EACH) for each in inner]
        if key in ("properties", "prefixItems"):  # each is for another part of the value
            total += max(counts, default=0)
        else:
            total += sum(counts) + len(counts) * (repeated or key in _FOR_EACH)
    return total


class _Expansion:
    """Inlines references, which bounds the work of validation by the size of the result."""

    def __init__(self, root: Value, at: str) -> None:
        self.root, self.at = root, at
        self.subschemas = self.bytes = 0
        self.following: list[str] = []

    def refusal(self, message: str) -> Invalid:
        return Invalid.at(self.at, "unsafe_schema", message)

    def expand(self, schema: Value, depth: int) -> Value:
        self.subschemas += 1
        if self.subschemas > MAX_SUBSCHEMAS or self.bytes > MAX_SCHEMA_BYTES or depth > MAX_DEPTH // 2:
            limits = f"{MAX_SUBSCHEMAS:,} subschemas, {MAX_SCHEMA_BYTES // MIB} MiB or {MAX_DEPTH // 2} levels"
            raise self.refusal(f"with each $ref written out, this schema passes the limit of {limits}")
        if type(schema) is not dict:
            return schema
        if refused := schema.keys() & _REFUSED:
            raise self.refusal(f"{min(refused)} is not allowed, because it can take exponential time")
        result = {
            key: self._keyword(key, value, lambda inner: self.expand(inner, depth + 1))
            for key, value in schema.items()
            if key not in _DROPPED
        }
        if "$ref" not in schema:
            return result
        target = self._follow(schema["$ref"], depth)
        return {"allOf": [target, result]} if result else target

    def _keyword(self, key: str, value: Value, expand: Callable[[Value], Value]) -> Value:
        if key in _ONE:
            return expand(value)
        if key in _LISTS and type(value) is list:
            return [expand(item) for item in value]
        if key in _MAPS and type(value) is dict:
            return {name: expand(item) for name, item in value.items()}
        self.bytes += len(encode(value))
        return value

    def _follow(self, ref: Value, depth: int) -> Value:
        if type(ref) is not str or not (ref == "#" or ref.startswith("#/")):
            raise self.refusal(f"$ref {quote(ref)} must point inside this schema, as '#/$defs/name' does")
        if ref in self.following:
            raise self.refusal(f"$ref {quote(ref)} is recursive, which can take exponential time")
        keys = tuple(unquote(key).replace("~1", "/").replace("~0", "~") for key in ref.split("/")[1:])
        if (target := read(self.root, keys)) is MISSING:
            raise Invalid.at(self.at, "invalid_schema", f"$ref {quote(ref)} points at nothing")
        self.following.append(ref)
        expanded = self.expand(target, depth + 1)
        self.following.pop()
        return expanded
