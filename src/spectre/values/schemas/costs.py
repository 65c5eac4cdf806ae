"""The worst that jsonschema-rs can take to compile a schema, to judge a value by it, and to list the errors.

The figures are units of work, taken from its slowest cases. Its numbers are exact fractions, so comparing two of them
takes from nanoseconds to tens of microseconds.
"""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, NamedTuple

from spectre.values.caching import cached_property
from spectre.values.meter import LONGEST_PIECE, pace
from spectre.values.portable import Value, encode, parts_in
from spectre.values.schemas.compiled import MATCHING_BYTES, cached_validator
from spectre.values.schemas.expansion import LISTS, MAPS, ONE, subschemas_of
from spectre.values.schemas.patterns import COMPILE_BYTE, MATCH_TEXT, READ_CHARACTER, Pattern

_VISIT, _LOOK_UP, _HUGE_BOUND = 30, 30, 1_000
_INTEGER_COMPARISON, _FRACTION_COMPARISON, _EXTREME_COMPARISON = 400, 2_000, 50_000
_ERROR, _ERROR_BYTE = 4_000, 70
_COMPILE_SUBSCHEMA, _COMPILE_BYTE, _COMPILE_NESTED_BYTE = 8_000, 40, 10
_READ_SUBSCHEMA, _READ_PLACE, _READ_BYTE = 40_000, 5_000, 150
_LEAST_CACHED_BYTES = 64 * 1024
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_FOR_ONE_MEMBER = {"properties", "additionalProperties", "prefixItems", "items"}
_FOR_EACH_MEMBER = {"items", "contains", "additionalProperties", "propertyNames", "patternProperties"}
_APART = ONE | LISTS | MAPS | {"pattern", "uniqueItems", "minContains", "maxContains"}
_ASSERTIONS = {
    *("type", "enum", "const", "multipleOf", "required", "dependentRequired", *_BOUNDS),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
KEYWORDS = _APART | _ASSERTIONS
"""All that can make a value invalid."""
_EXPONENT = re.compile(rb"e-?[0-9]{2,3}(?:[,\]}]|$)")
_NUMBER = re.compile(rb"(?:^|[:,\[])-?[0-9]")


class Rates(NamedTuple):
    """The most that a schema asks for any one part of a value, one map in it, or one byte."""

    part: int = 0
    map: int = 0
    byte: int = 0
    comparisons: int = 0
    float_comparisons: int = 0
    """Those that are slow only where there are floats."""
    bounds: int = 0
    """Comparisons with a small integer, which are slow only for a huge float."""
    uniqueness: int = 0
    """How many `uniqueItems` apply. Large integers collide in its hashes, so each may compare all pairs."""
    errors: int = 0
    quoted_bytes: int = 0
    """Of the schema, in those errors."""

    @property
    def compares_numbers(self) -> bool:
        return bool(self.comparisons or self.float_comparisons or self.bounds)


def _sum(rates: Iterable[Rates]) -> Rates:
    return Rates(*map(sum, zip(*rates, strict=True)))


def _max(rates: Iterable[Rates]) -> Rates:
    return Rates(*map(max, zip(*rates, strict=True)))


def _slowest_comparison(text: bytes) -> int:
    if _EXPONENT.search(text):
        return _EXTREME_COMPARISON
    return _FRACTION_COMPARISON if b"." in text or b"e-" in text else _INTEGER_COMPARISON


def _is_small_integer(value: Value) -> bool:
    return type(value) is int and abs(value) < 2**53


class Reading:
    """Makes the Subschemas of one schema, each shared part and each pattern once, and counts that work."""

    def __init__(self) -> None:
        self.units = 0
        self._subschemas: dict[int, Subschema] = {}
        self._patterns: dict[str, Pattern] = {}

    def read(self, schema: Value) -> "Subschema":
        if id(schema) not in self._subschemas:
            self._subschemas[id(schema)] = Subschema(schema, self)
        return self._subschemas[id(schema)]

    def pattern(self, text: str) -> Pattern:
        if text not in self._patterns:
            self.count(_READ_SUBSCHEMA + min(len(text) * READ_CHARACTER, LONGEST_PIECE) + len(text) * _READ_BYTE)
            self._patterns[text] = Pattern(text)
        return self._patterns[text]

    def count(self, units: int) -> None:
        self.units += units
        pace(units)


class Subschema:
    """A schema with no `$ref`, with its costs. It is made before compiling, so it bears with a malformed one."""

    def __init__(self, schema: Value, reading: "Reading") -> None:
        self.schema = schema
        self.keywords: dict[str, Value] = schema if type(schema) is dict else {}
        self.inner: dict[str, dict[Any, Subschema]] = {}
        """By keyword, and then by name or index, or by None for a keyword that holds one schema."""
        for path, inner in subschemas_of(schema):
            if path[0] == "dependencies" and type(inner) is list:
                inner = {"required": inner}
            self.inner.setdefault(str(path[0]), {})[path[1] if path[1:] else None] = reading.read(inner)
        texts = [self.keywords.get("pattern"), *self.inner.get("patternProperties", ())]
        self.patterns = {text: reading.pattern(text) for text in texts if type(text) is str}
        self._add_up(reading)

    def _add_up(self, reading: "Reading") -> None:
        placed = [(key, name, inner) for key, named in self.inner.items() for name, inner in named.items()]
        own_text = encode({key: self.keywords[key] for key in self.keywords if key not in self.inner} or None)
        reading.count(_READ_SUBSCHEMA + len(own_text) * _READ_BYTE + len(placed) * _READ_PLACE)
        own_rates, self.comparison = self._own_rates()
        self.subschemas: int = 1 + sum(inner.subschemas for _, _, inner in placed)
        self.bytes: int = len(own_text) + sum(len(str(name)) + inner.bytes for _, name, inner in placed)
        self.all_patterns: frozenset[Pattern] = frozenset(self.patterns.values()).union(
            *(inner.all_patterns for _, _, inner in placed)
        )
        # Each subschema keeps its own path, and some keep a copy of all that is inside them.
        self._structure_units: int = (
            _COMPILE_SUBSCHEMA
            + len(own_text) * _COMPILE_BYTE
            + sum(
                inner._structure_units + inner.bytes * _COMPILE_NESTED_BYTE + len(str(name)) * inner.subschemas
                for _, name, inner in placed
            )
        )
        self.comparison = max([self.comparison, *(inner.comparison for _, _, inner in placed)])
        member = _max(inner.rates for key, _, inner in placed if key in _FOR_ONE_MEMBER)
        self.rates: Rates = _sum(
            [own_rates, member, *(inner.rates for key, _, inner in placed if key not in _FOR_ONE_MEMBER)]
        )

    def _own_rates(self) -> tuple[Rates, int]:
        """With the slowest comparison that its own numbers make."""
        keywords = self.keywords
        numbers = [keywords[key] for key in (*_BOUNDS, "multipleOf") if key in keywords]
        members = keywords["enum"] if type(keywords.get("enum")) is list else []
        listed = encode(members)
        bounds = sum(_is_small_integer(keywords.get(key)) for key in _BOUNDS)
        integers = sum(type(each) is int for each in numbers + members) - bounds
        if all(type(each) is str for each in members) or all(map(_is_small_integer, members)):
            members = []  # the library hashes them
        compared = encode([*members, *([keywords["const"]] if "const" in keywords else [])])
        names = encode([keywords.get("required"), keywords.get("dependentRequired")])
        dependents = len(self.inner.get("dependentSchemas", ())) + len(self.inner.get("dependencies", ()))
        patterns = list(self.patterns.values()) * (2 if "additionalProperties" in keywords else 1)
        rates = Rates(
            part=_VISIT + (parts_in(compared) - 2) * _LOOK_UP + len(compared) // 8 + len(patterns) * MATCH_TEXT,
            map=(names.count(b'"') // 2 + dependents) * _LOOK_UP,
            byte=1 + sum(pattern.units_per_byte() for pattern in patterns),
            comparisons=len(_NUMBER.findall(compared)) + sum(type(each) is float for each in numbers),
            float_comparisons=integers,
            bounds=bounds,
            uniqueness=1 if keywords.get("uniqueItems") else 0,
            errors=max(len(keywords.keys() & KEYWORDS), 1) + names.count(b'"') // 2,
            quoted_bytes=len(listed) + len(compared) + sum(inner.bytes for inner in self.inner.get("not", {}).values()),
        )
        return rates, _slowest_comparison(compared + encode(numbers))

    @cached_property
    def assertions(self) -> "Subschema":
        """Just the keywords that need no subschema, pattern or comparison of items."""
        if self.keywords.keys().isdisjoint(_APART):
            return self
        return Subschema({key: value for key, value in self.keywords.items() if key in _ASSERTIONS}, Reading())

    @cached_property
    def alternatives(self) -> int:
        return _alternatives(self.schema, repeated=False)

    @cached_property
    def compile_units(self) -> int:
        return self._structure_units + sum(pattern.size for pattern in self.all_patterns) * COMPILE_BYTE

    @cached_property
    def compiled_bytes(self) -> int:
        patterns = sum(pattern.size + MATCHING_BYTES for pattern in self.all_patterns)
        return max(self._structure_units + patterns, _LEAST_CACHED_BYTES)

    @cached_property
    def _key(self) -> bytes:
        return sha256(encode(self.schema)).digest()

    def validator(self, at: str = "") -> Any:
        return cached_validator(self._key, self.schema, self.compile_units, self.compiled_bytes, at)

    def comparing_units(self, text: bytes) -> int:
        """For one part of the values whose JSON this is."""
        rates = self.rates
        if not rates.compares_numbers:
            return 0
        slowest = max(self.comparison, _slowest_comparison(text))
        comparisons = rates.comparisons + (rates.float_comparisons if slowest > _INTEGER_COMPARISON else 0)
        return comparisons * slowest + rates.bounds * (_HUGE_BOUND if slowest == _EXTREME_COMPARISON else _LOOK_UP)

    def judging_units(self, text: bytes, parts: int) -> int:
        """To tell whether the values whose JSON this is are valid."""
        rates = self.rates
        units = parts * (rates.part + self.comparing_units(text)) + len(text) * rates.byte
        if rates.map:
            units += text.count(b"{") * rates.map
        if rates.uniqueness:
            units += rates.uniqueness * parts * (parts * _slowest_comparison(text) + len(text)) // 2
        return units

    def listing_units(self, text: bytes, parts: int) -> int:
        """To list a value's errors. Each holds a copy of its part, and each combinator judges its branches again."""
        rates = self.rates
        errors = parts * (rates.errors * _ERROR + rates.quoted_bytes * _ERROR_BYTE)
        return errors + rates.errors * (len(text) * _ERROR_BYTE + self.judging_units(text, parts))


def _alternatives(schema: Value, repeated: bool) -> int:
    """The most subschemas and `enum` members that one item of a list or map may be tried against."""
    if type(schema) is not dict:
        return 0
    members = schema.get("enum", ())
    total = len(members) if repeated and set(map(type, members)) not in ({str}, {int}) else 0  # those are hashed
    for key in schema.keys() & (ONE | LISTS | MAPS):
        inner = [schema[key]] if key in ONE else schema[key] if key in LISTS else schema[key].values()
        for_each = repeated or key in _FOR_EACH_MEMBER
        counts = [_alternatives(each, for_each) for each in inner]
        if key in ("properties", "prefixItems"):  # each is for another part of the value
            total += max(counts, default=0)
        else:
            total += sum(counts) + (len(counts) if for_each else 0)
    return total
