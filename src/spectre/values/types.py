"""Authored types: a name such as `map`, or a JSON Schema that is safe to run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from spectre.errors import Invalid, Problem, join, nearest, quote
from spectre.values.admission import admission
from spectre.values.caching import cached_property
from spectre.values.canonical import normalize
from spectre.values.meter import LONGEST_PIECE, TooCostly, charge, charge_once, charged, meter_in_use, pace
from spectre.values.paths import Path, Tree
from spectre.values.portable import MIB, Value, encode, json_of, kind_of, parts_in
from spectre.values.schemas.compiled import compile_schema
from spectre.values.schemas.costs import KEYWORDS, Reading, Subschema
from spectre.values.schemas.expansion import Expansion
from spectre.values.schemas.patterns import MAX_DOCUMENT_PATTERN_BYTES, MAX_PATTERN_BYTES
from spectre.values.schemas.validation import explain, find_faults, list_problems

FEW_ALTERNATIVES = 16
MAX_COMPARISONS = 5_000_000
_REFUSED_EXPANSION, _INDEX_PART, _HOST_PART, _OPTION = 5_000_000, 1_000, 20, 1_000  # units of work

NAMED: dict[str, tuple[str, tuple[type, ...]]] = {
    "any": ("", (object,)),
    "map": ("object", (dict,)),
    "list": ("array", (list,)),
    "string": ("string", (str,)),
    "integer": ("integer", (int,)),
    "number": ("number", (int, float)),
    "boolean": ("boolean", (bool,)),
}
# Under these keywords alone, a write to one key cannot make another key wrong.
_PER_KEY = {"type", "properties", "required", "additionalProperties", "title", "description", "default", "examples"}
# Under these, a member that is written or added can only be wrong by itself, by its key, or by being one too many.
_PER_MEMBER = {
    *("type", "properties", "required", "additionalProperties", "propertyNames", "minProperties", "maxProperties"),
    *("items", "prefixItems", "minItems", "maxItems"),
}
_ANYTHING = Reading().read(True)

_whatever_the_cost = ContextVar("whatever_the_cost", default=False)


@contextmanager
def whatever_the_cost() -> Iterator[None]:
    """For replaying a journal that holds no verdicts: each check ends as it did with no meter, in the same words."""
    token = _whatever_the_cost.set(True)
    try:
        yield
    finally:
        _whatever_the_cost.reset(token)


class Type:
    """`spec` is what the author wrote, normalized. A stored one is neither expanded nor compiled until it is used."""

    def __init__(self, spec: Value, at: str = "") -> None:
        self.spec, self.at = "string" if spec == "binary" else normalize(spec), at
        self._prepared: tuple[Subschema, int] | None = None
        if type(spec) in (dict, bool):
            self._admit()
        elif type(spec) is not str or self.spec not in NAMED:
            hint = nearest(spec, NAMED) if type(spec) is str else ""
            raise Invalid.at(at, "invalid_type", f"must be a JSON Schema or one of {', '.join(NAMED)}{hint}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and encode(self.spec) == encode(other.spec)

    @cached_property
    def schema(self) -> Value:
        """The same as a JSON Schema, which is a map and has no `$ref`."""
        if type(self.spec) is str:
            return {"type": NAMED[self.spec][0]} if self.spec != "any" else {}
        schema = self._expansion.schema
        return {} if schema is True else {"not": {}} if schema is False else schema

    @cached_property
    def _expansion(self) -> Expansion:
        return Expansion(self.spec, self.at)

    def _admit(self) -> None:
        document = admission()
        if document.stored:
            return
        try:
            if objection := self._expansion.objection:
                raise objection
        except Invalid:
            charge(_REFUSED_EXPANSION + parts_in(json_of(self.spec)) * _INDEX_PART)
            raise
        root = self._root()
        added = {each.text: each.size for each in root.all_patterns if each.text not in document.pattern_sizes}
        for text, size in sorted(added.items()):
            if size > MAX_PATTERN_BYTES:
                message = f"the pattern {quote(text)} compiles to more than the limit of {MAX_PATTERN_BYTES // MIB} MiB"
                raise Invalid.at(self.at, "unsafe_schema", f"{message}; limit a text's length with `maxLength`")
        if document.pattern_bytes + sum(added.values()) > MAX_DOCUMENT_PATTERN_BYTES:
            message = (
                f"the document's patterns compile to more than the limit of {MAX_DOCUMENT_PATTERN_BYTES // MIB} MiB"
            )
            raise Invalid.at(self.at, "unsafe_schema", f"{message}; limit a text's length with `maxLength`")
        if root.compile_units > 5 * LONGEST_PIECE:
            raise Invalid.at(self.at, "unsafe_schema", "with each $ref written out, it takes too long to compile")
        document.pattern_sizes |= added
        document.pattern_bytes += sum(added.values())
        root.validator(self.at)

    def _root(self) -> Subschema:
        """The schema with its costs. Each Meter is charged once for making it, and only the first one waits."""
        if self._prepared is None:
            units = parts_in(encode(self.spec)) * _INDEX_PART
            pace(units)
            reading = Reading()
            self._prepared = (reading.read(self._expansion.schema), units + reading.units)
        root, units = self._prepared
        charge_once(root, units)
        return root

    def accepts(self, value: Value) -> bool:
        """Raises `TooCostly` where it cannot tell."""
        if type(self.spec) is str:
            return self.spec == "any" or type(value) in NAMED[self.spec][1]
        root = self._root()
        if excess := _too_many_comparisons(root, value):
            raise TooCostly.at("", "too_costly", f"the value {excess}")
        return self._is_valid(root, value)

    def check(self, value: Value, at: str) -> None:
        if type(self.spec) is not str:
            self._check_part(self._root(), value, at)
        elif not self.accepts(value):
            raise Invalid.at(at, "wrong_type", f"must be of type {self.spec}, and is {kind_of(value)}")

    def check_write(self, state: Tree, path: Path) -> None:
        """Check a state that was valid before `path` was written, reading as little of it as the schema allows."""
        if type(self.spec) is str:
            if not path:
                self.check(state.value, "state")
            return
        schema, taken = self._root(), 0
        while taken < len(path) and schema.keywords.get("type") == "object" and schema.keywords.keys() <= _PER_KEY:
            others = schema.inner.get("additionalProperties", {}).get(None)
            if (inner := schema.inner.get("properties", {}).get(path[taken], others)) is None:
                return
            if inner.schema is False:
                break
            schema, taken = inner, taken + 1
        if schema.schema is not True and schema.schema != {}:
            self._check_part(schema, state.read(path[:taken]), join("state", *path[:taken]))

    def check_entry(self, state: Tree, path: Path) -> None:
        """As `check_write`, and it also goes into lists and past limits on their size, so that adding to one is cheap.

        A journal that holds no verdicts is replayed with `check_write`, whose refusals have other words.
        """
        if type(self.spec) is str:
            self.check_write(state, path)
            return
        schema, taken = self._root(), 0
        while taken < len(path) and (inner := self._of_member(schema, state, path[:taken], path[taken])):
            schema, taken = inner, taken + 1
        if not schema.keywords.keys().isdisjoint(KEYWORDS) or schema.schema is False:
            self._check_part(schema, state.read(path[:taken]), join("state", *path[:taken]))

    def _of_member(self, schema: Subschema, state: Tree, path: Path, key: str) -> Subschema | None:
        """The schema of one member of the map or list at `path`, or None if only a check of the whole can tell."""
        kind, count = state.holder(path)
        if schema.keywords.keys() & KEYWORDS == {"anyOf"}:  # such as a list or null
            options = schema.inner["anyOf"].values()
            fitting = [option for option in charged(options, _OPTION) if _may_be(option, kind)]
            if len(fitting) != 1:
                return None
            schema = fitting[0]
        keywords, inner = schema.keywords, schema.inner
        if not keywords.keys() & KEYWORDS <= _PER_MEMBER:
            return None
        if count > keywords.get("maxItems" if kind is list else "maxProperties", count):
            return None
        if kind is list:
            found = inner.get("prefixItems", {}).get(int(key), inner.get("items", {}).get(None))
        elif "propertyNames" in inner and not self._is_valid(inner["propertyNames"][None], key):
            return None
        else:
            found = inner.get("properties", {}).get(key, inner.get("additionalProperties", {}).get(None))
        return _ANYTHING if found is None else None if found.schema is False else found

    def _check_part(self, schema: Subschema, value: Value, at: str) -> None:
        if excess := _too_many_comparisons(schema, value):
            raise Invalid.at(at, "too_large", excess)
        if problems := self._problems(schema, value, at):
            raise Invalid(str(problems[0]), code="wrong_type", problems=problems)

    def _is_valid(self, schema: Subschema, value: Value) -> bool:
        return not find_faults(schema, [value]) if meter_in_use() else bool(schema.validator().is_valid(value))

    def _problems(self, schema: Subschema, value: Value, at: str) -> list[Problem]:
        if meter_in_use() and not _whatever_the_cost.get():
            faults = find_faults(schema, [value])
            return explain(faults[0], at) if faults else []
        with suppress(TooCostly):
            if meter_in_use() and not find_faults(schema, [value]):  # most checks pass, and this way can pause
                return []
        validator = schema.validator()
        return [] if validator.is_valid(value) else list_problems(validator, value, at)


class HostType(Type):
    """A type that the host wrote. Its patterns are trusted, so only the size of a value is charged for."""

    @cached_property
    def _expansion(self) -> Expansion:
        return Expansion(self.spec, self.at, by_draft=True)

    def _admit(self) -> None:
        self._validator: Any = compile_schema(self._expansion.schema, self.at)

    def _is_valid(self, schema: Subschema, value: Value) -> bool:
        charge(parts_in(json_of(value)) * _HOST_PART)
        return bool(self._validator.is_valid(value))

    def _problems(self, schema: Subschema, value: Value, at: str) -> list[Problem]:
        return [] if self._is_valid(schema, value) else list_problems(self._validator, value, at)


def _may_be(schema: Subschema, kind: type) -> bool:
    name = "array" if kind is list else "object"
    names = schema.keywords.get("type", name)
    return schema.schema is not False and name in ([names] if type(names) is str else names)


def _too_many_comparisons(schema: Subschema, value: Value) -> str | None:
    alternatives = schema.alternatives
    if alternatives <= FEW_ALTERNATIVES or alternatives * json_of(value).count(b",") <= MAX_COMPARISONS:
        return None
    return (
        f"has too many items for a type that tries {alternatives:,} alternatives on each; "
        f"the limit is {MAX_COMPARISONS:,} comparisons"
    )
