"""Validation under the meter.

jsonschema-rs holds the interpreter until it has a verdict, so it gets only jobs whose worst case is short. Any other
job is taken apart here, keyword by keyword, for a batch of values at a time.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from spectre.errors import Problem, join
from spectre.values.canonical import comparable
from spectre.values.meter import LONGEST_PIECE, REFUSED_PIECE, TooCostly, batches, charge, charged
from spectre.values.portable import MIB, Value, encode, json_of, parts_in
from spectre.values.schemas.costs import Subschema

_ALL_ERRORS_BYTES = 16_384
"""Listing every error is worth its memory only for a value smaller than this."""
_MOST_COMPILED_BYTES = 48 * MIB
# Units of work.
_SMALL_JOB, _TAKE_APART, _VALUE, _MEMBER, _FAULT, _UNIQUE_ITEM = 500_000, 15_000, 120, 300, 1_500, 600


class Fault(NamedTuple):
    """`value`, at `path`, breaks `keyword` of `schema`. With no keyword, the schema has not been taken apart."""

    path: tuple[str | int, ...]
    schema: Subschema
    value: Value
    keyword: str = ""


Faults: TypeAlias = dict[int, Fault]
"""One fault for each invalid value of a batch, by its index."""
_Member: TypeAlias = tuple[int, Any, Value]
"""The index of a list or map in its batch, and one of its keys with what is there."""


def list_problems(validator: Any, value: Value, at: str) -> list[Problem]:
    errors: list[Any] = []
    try:
        if len(encode(value)) < _ALL_ERRORS_BYTES:
            errors = list(validator.iter_errors(value))
        else:
            validator.validate(value)
    except ValueError as first:
        errors = [first]
    return [Problem("wrong_type", join(at, *each.instance_path), each.message[:300]) for each in errors[:100]]


def explain(fault: Fault, at: str) -> list[Problem]:
    """The library's own errors, for the largest part around the fault that it can list them for quickly."""
    schema, place, text = fault.schema, join(at, *fault.path), json_of(fault.value)
    if _can_compile(schema) and (units := schema.listing_units(text, parts_in(text))) <= LONGEST_PIECE:
        validator = schema.validator()
        charge(units)
        return list_problems(validator, fault.value, place)
    if fault.keyword:
        return [Problem("wrong_type", place, f"the value does not meet its type's {fault.keyword}")]
    return explain(_Batch(schema, [fault.value]).judge()[0], place)


def find_faults(schema: Subschema, values: list[Value]) -> Faults:
    if not values or schema.schema is True:
        return {}
    if (schema.inner or len(values) == 1) and _can_compile(schema):
        text = json_of(values)
        parts = parts_in(text)
        units = schema.judging_units(text, parts)
        if units <= _SMALL_JOB or units <= min(parts * _MEMBER + 8 * len(text), LONGEST_PIECE):
            validator = schema.validator()
            charge(units + len(values) * _VALUE)
            return _faults(schema, values, [at for at, value in enumerate(values) if not validator.is_valid(value)])
    return _Batch(schema, values).judge()


def _can_compile(schema: Subschema) -> bool:
    return schema.compile_units <= LONGEST_PIECE and schema.compiled_bytes <= _MOST_COMPILED_BYTES


def _faults(schema: Subschema, values: list[Value], invalid: list[int], keyword: str = "") -> Faults:
    charge(len(invalid) * _FAULT)
    return {index: Fault((), schema, values[index], keyword) for index in invalid}


class _Batch:
    """Values under one schema that is being taken apart."""

    def __init__(self, schema: Subschema, values: list[Value]) -> None:
        self.schema, self.values, self.inner = schema, values, schema.inner
        self.faults: Faults = {}

    def judge(self) -> Faults:
        charge(_TAKE_APART + len(self.values) * _VALUE * 2)
        self._assertions()
        if type(pattern := self.schema.keywords.get("pattern")) is str and (texts := self._of_kind(str)):
            verdicts = self.schema.patterns[pattern].matches([text for _, text in texts])
            self._refuse("`pattern`", (index for (index, _), ok in zip(texts, verdicts, strict=True) if not ok))
        self._lists()
        if self.inner:
            self._combinators()
            self._maps()
        return self.faults

    def _of_kind(self, kind: type) -> list[tuple[int, Value]]:
        return [(at, value) for at, value in enumerate(self.values) if type(value) is kind and at not in self.faults]

    def _refuse(self, keyword: str, invalid: Iterable[int]) -> None:
        self.faults = _faults(self.schema, self.values, list(invalid), keyword) | self.faults

    def _judged(self, schema: Subschema, indexes: Iterable[int]) -> Faults:
        """The faults of some of the values under another schema."""
        chosen = list(indexes)
        charge(_TAKE_APART // 5 + len(self.values) * _VALUE)
        faults = find_faults(schema, [self.values[index] for index in chosen])
        return {chosen[position]: fault for position, fault in faults.items()}

    def _require(self, schema: Subschema, indexes: Iterable[int]) -> None:
        for index, fault in self._judged(schema, (index for index in indexes if index not in self.faults)).items():
            self.faults[index] = fault

    def _assertions(self) -> None:
        own = self.schema.assertions
        if own.schema == {}:
            return
        rates, values = own.rates, self.values
        kinds = (int, float, list, dict) if "enum" in own.keywords or "const" in own.keywords else (int, float)
        compares = rates.compares_numbers
        compared = [index for index, value in enumerate(values) if type(value) in kinds] if compares else []
        others = [index for index, value in enumerate(values) if not compares or type(value) not in kinds]
        plain = _VALUE + rates.part + rates.map
        comparing = own.comparing_units(json_of([values[index] for index in compared])) if compared else 0
        # A schema that is neither a map nor a boolean is text, which the library would read with no limit.
        if max(plain + comparing, own.compile_units) > REFUSED_PIECE or type(own.schema) not in (dict, bool):
            raise TooCostly.at("", "too_costly", "comparing a value with this type could take too long")
        validator, invalid = own.validator(), []
        charge(2 * sum(len(value) for value in values if type(value) is str))
        for indexes, units in [(others, plain), (compared, plain + comparing)]:
            for batch in batches(indexes, units, size=max(LONGEST_PIECE // 10 // units, 1)):
                invalid += [index for index in batch if not validator.is_valid(values[index])]
        self.faults = _faults(own, self.values, invalid, " or ".join(f"`{key}`" for key in own.keywords) or "schema")

    def _combinators(self) -> None:
        inner, every = self.inner, range(len(self.values))
        for schema in inner.get("allOf", {}).values():
            self._require(schema, every)
        if "anyOf" in inner:
            unmet: Iterable[int] = every
            for schema in inner["anyOf"].values():
                unmet = self._judged(schema, unmet)
            self._refuse("`anyOf`", unmet)
        if "oneOf" in inner:
            met = [len(inner["oneOf"])] * len(self.values)
            for schema in inner["oneOf"].values():
                for index in self._judged(schema, every):
                    met[index] -= 1
            self._refuse("`oneOf`", (index for index in every if met[index] != 1))
        if "not" in inner:
            unmet = self._judged(inner["not"][None], every)
            self._refuse("`not`", (index for index in every if index not in unmet))
        if "if" in inner:
            otherwise = self._judged(inner["if"][None], every)
            for schema in inner.get("then", {}).values():
                self._require(schema, (index for index in every if index not in otherwise))
            for schema in inner.get("else", {}).values():
                self._require(schema, otherwise)

    def _maps(self) -> None:
        inner, maps = self.inner, self._of_kind(dict)
        if not maps:
            return
        for keyword in ("dependentSchemas", "dependencies"):
            for name, schema in inner.get(keyword, {}).items():
                self._require(schema, (index for index, value in maps if name in value))
        named = inner.get("properties", {})
        for name, schema in named.items():
            charge(_TAKE_APART // 5 + len(maps) * _VALUE // 3)
            self._require_of_members(schema, ((index, name, value[name]) for index, value in maps if name in value))
        if inner.keys().isdisjoint(("patternProperties", "additionalProperties", "propertyNames")):
            return
        for batch in batches(((index, key, item) for index, value in maps for key, item in value.items()), _MEMBER):
            others = {position for position, (_, key, _) in enumerate(batch) if key not in named}
            for text, schema in inner.get("patternProperties", {}).items():
                verdicts = self.schema.patterns[text].matches([key for _, key, _ in batch])
                matched = [position for position, verdict in enumerate(verdicts) if verdict]
                others.difference_update(matched)
                self._require_of_members(schema, map(batch.__getitem__, matched))
            for schema in inner.get("additionalProperties", {}).values():
                self._require_of_members(schema, map(batch.__getitem__, sorted(others)))
            for schema in inner.get("propertyNames", {}).values():
                unmet = find_faults(schema, [key for _, key, _ in batch])
                self._refuse("`propertyNames`", (batch[position][0] for position in unmet))
            if len(self.faults) == len(self.values):
                return

    def _lists(self) -> None:
        inner, keywords, lists = self.inner, self.schema.keywords, self._of_kind(list)
        if not lists:
            return
        first = inner.get("prefixItems", {})
        for position, schema in first.items():
            charge(_TAKE_APART // 5 + len(lists) * _VALUE // 3)
            members = ((index, position, items[position]) for index, items in lists if position < len(items))
            self._require_of_members(schema, members)
        for schema in inner.get("items", {}).values():
            self._require_of_members(schema, _items(lists, len(first)))
        for schema in inner.get("contains", {}).values():
            met = {index: len(items) for index, items in lists}
            for batch in batches(_items(lists, 0), _MEMBER):
                for position in find_faults(schema, [item for _, _, item in batch]):
                    met[batch[position][0]] -= 1
            least, most = keywords.get("minContains", 1), keywords.get("maxContains", float("inf"))
            self._refuse("`contains`", (index for index, count in met.items() if not least <= count <= most))
        if keywords.get("uniqueItems"):
            self._refuse("`uniqueItems`", (index for index, items in lists if _has_repeats(items)))

    def _require_of_members(self, schema: Subschema, members: Iterable[_Member]) -> None:
        for batch in batches(members, _MEMBER):
            for position, fault in sorted(find_faults(schema, [value for _, _, value in batch]).items()):
                index, key, _ = batch[position]
                if index not in self.faults:
                    self.faults[index] = fault._replace(path=(key, *fault.path))
            if len(self.faults) == len(self.values):
                return


def _items(lists: list[tuple[int, Value]], start: int) -> Iterator[_Member]:
    return ((index, position, items[position]) for index, items in lists for position in range(start, len(items)))


def _has_repeats(items: list[Value]) -> bool:
    charge(_UNIQUE_ITEM + _MEMBER)
    forms: dict[type, Callable[[Value], object]] = {str: str, int: encode}
    seen = set()
    for item in charged(items, _UNIQUE_ITEM):
        if (form := forms.get(type(item), comparable)(item)) in seen:
            return True
        seen.add(form)
    return False
