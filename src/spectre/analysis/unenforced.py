"""Keywords in a Program's schemas that look like rules, and are never enforced."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import astuple

from spectre.errors import Problems, join, quote
from spectre.program.nodes import Wait
from spectre.program.program import Program
from spectre.values.meter import charge
from spectre.values.portable import Value
from spectre.values.schemas.costs import KEYWORDS
from spectre.values.schemas.expansion import subschemas_of
from spectre.values.types import Type

_ADVICE = {
    "format": "only describes a string, and any string passes; to refuse others, add a `pattern`",
    **dict.fromkeys(["contentEncoding", "contentMediaType", "contentSchema"], "only describes a string"),
    "additionalItems": "is not in draft 2020-12; write `prefixItems` for the first items and `items` for the rest",
    "nullable": 'is not in draft 2020-12; add "null" to `type`',
}
_NEEDS = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
_KNOWN = KEYWORDS | {
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "definitions",
}
_MOST_WARNINGS = 20
_KEYWORD, _PATH_BYTE = 3_000, 10  # units of work


def check_unenforced(program: Program, warnings: Problems) -> None:
    """Each keyword is named once, at its first place."""
    named: set[str] = set()

    def visit(schema: Value, at: str) -> None:
        charge(_KEYWORD + len(at) * _PATH_BYTE)
        for key in schema if type(schema) is dict else ():
            charge(_KEYWORD)
            if key not in named and len(named) < _MOST_WARNINGS and (fault := _fault(key, schema, warnings)):
                named.add(key)
                warnings.add(join(at, key), "unenforced_keyword", f"{quote(key)} {fault}")
        for path, inner in subschemas_of(schema):
            visit(inner, join(at, *path))

    types = [part for part in vars(program).copy().values() if isinstance(part, Type)]
    types += [found for node in program.nodes.values() if isinstance(node, Wait) for found in _types_in(node)]
    for found in types:
        visit(found.spec, found.at)


def _types_in(holder: object) -> Iterator[Type]:
    if isinstance(holder, Type):
        yield holder
    elif isinstance(holder, Struct | dict):
        for part in astuple(holder) if isinstance(holder, Struct) else holder.values():
            yield from _types_in(part)


def _fault(key: str, schema: dict[str, Value], warnings: Problems) -> str | None:
    if key in _ADVICE:
        return _ADVICE[key]
    if key in _NEEDS and _NEEDS[key] not in schema:
        return f"does nothing without {_NEEDS[key]!r}"
    if key in _KNOWN or key.startswith(("$", "x-")):
        return None
    return f"is no keyword of JSON Schema, so it is ignored{warnings.nearest(key, sorted(_KNOWN))}"
