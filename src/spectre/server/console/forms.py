"""A form from a JSON Schema. `filling.py` reads it once it is filled in.

A control's name says how to read its text and where in the value that goes, as in `text:"note"` or
`number:["address", "floor"]`. With `null` there, the control holds the whole value.
"""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from spectre.values.meter import charged
from spectre.values.portable import Value
from spectre.views.decisions import APPROVAL_KEYS, is_approval
from spectre.views.text import amount, clipped, count

Control: TypeAlias = Literal[
    "text", "number", "decimal", "date", "time", "datetime", "lines", "numbers", "decimals", "choice", "picks", "json"
]
Place: TypeAlias = tuple[str, ...]
_FORMATS: dict[str, Control] = {"date": "date", "time": "time", "date-time": "datetime"}
_BY_LINES: dict[Control, Control] = {"text": "lines", "number": "numbers", "decimal": "decimals"}
_DEEPEST, _LEAST_FIELDS, _MOST_FIELDS, _MOST_CHOICES, _MOST_REFERENCES = 3, 5, 100, 300, 10
_MOST_CHARACTERS, _CHOICE_CHARACTERS = 200_000, 40
_OPTION = 200  # units of work
_LIMITS = {
    "minimum": "at least",
    "exclusiveMinimum": "more than",
    "maximum": "at most",
    "exclusiveMaximum": "less than",
}
_SIZES = {
    "minLength": ("at least", "character"),
    "maxLength": ("at most", "character"),
    "minItems": ("at least", "item"),
    "maxItems": ("at most", "item"),
}


def name_of(reading: str, place: tuple[str | int, ...]) -> str:
    return f"{reading}:{json.dumps(list(place) if len(place) > 1 else next(iter(place), None))}"


class Field(NamedTuple):
    place: Place
    control: Control
    label: str
    hint: str
    required: bool
    choices: list[Value]
    default: Value
    attributes: dict[str, Value]
    """Its limits, for the browser to check."""

    @property
    def name(self) -> str:
        return name_of("json" if self.control == "choice" else self.control, self.place)

    def name_of_pick(self, number: int) -> str:
        return name_of("pick", (*self.place, number))

    @property
    def has_lines(self) -> bool:
        return self.control in _BY_LINES.values()

    @property
    def text(self) -> str:
        """What it holds at first."""
        if self.default is None:
            return ""
        if self.has_lines and isinstance(self.default, list):
            return "\n".join(map(str, self.default))
        is_plain = isinstance(self.default, str) and self.control not in ("choice", "json")
        return self.default if is_plain else json.dumps(self.default, ensure_ascii=False)


class Form(NamedTuple):
    fields: list[Field]
    blanks: dict[str, str]
    """Hidden controls, with what stands where a control is left empty."""
    verdict: Field | None
    """The required boolean field, if there is exactly one. It is shown as two buttons."""

    def buttons(self, signal: str | None) -> tuple[str, str]:
        assert self.verdict is not None
        place, label = self.verdict.place, self.verdict.label
        if place in [(key,) for key in APPROVAL_KEYS] or (not place and is_approval(signal)):
            return "Approve", "Reject"
        return (f"{label}: yes", f"{label}: no") if place else ("Yes", "No")


def form_for(schema: Value, among: int = 1) -> Form:
    """References let a small schema ask for much, so a card's forms share one room. The rest is typed as JSON."""
    builder = _Builder(schema, max(_LEAST_FIELDS, _MOST_FIELDS // among), _MOST_CHARACTERS // among)
    fields = list(builder.fields(schema, (), "", schema != {}))
    questions = [field for field in fields if field.required and json.dumps(field.choices) == "[true, false]"]
    return Form(fields, builder.blanks, questions[0] if len(questions) == 1 else None)


class _Builder:
    def __init__(self, root: Value, fields: int, characters: int) -> None:
        self._root, self._room, self._characters = root, fields, characters
        self.blanks: dict[str, str] = {}

    def fields(self, written: Value, place: Place, outer_label: str, required: bool) -> Iterator[Field]:
        """`required` is whether a value must be there, given that its map is."""
        schema, takes_null = self._plain(written)
        title = written.get("title") if isinstance(written, dict) and place else None
        label = clipped(title or (place[-1] if place else "value").replace("_", " ").capitalize(), 80, "…")
        label = f"{outer_label} / {label}" if outer_label else label
        members = schema.get("properties") or {}
        has_room = len(members) + len(schema.get("required", ())) <= 2 * self._room
        is_spread = has_room and len(place) < _DEEPEST and (members or schema.get("additionalProperties") is False)
        control = None if is_spread else self._control(schema)
        empty = "{}" if is_spread else "[]" if control in ("picks", *_BY_LINES.values()) else None
        if schema.get("type") == "null" or (required and (takes_null or (empty and not schema.get("minItems")))):
            self.blanks[name_of("blank", place)] = empty if empty and not takes_null else "null"
            required = not takes_null and bool(is_spread)
        if control is None:
            yield from self._members(schema, place, label if place else "", required)
        elif schema.get("type") != "null":
            yield self._field(schema, place, control, label, required)

    def _members(self, schema: dict[str, Value], place: Place, label: str, required: bool) -> Iterator[Field]:
        """A host's type keeps the order of its fields. A document keeps only that of its `required` list."""
        members, needed = schema.get("properties", {}), list(schema.get("required", ()))
        keys = [*needed, *members] if list(members) == sorted(members) else [*members, *needed]
        self._room -= len(members)
        for key in dict.fromkeys(keys):
            yield from self.fields(members.get(key, {}), (*place, key), label, required and key in needed)

    def _plain(self, schema: Value) -> tuple[dict[str, Value], bool]:
        """The schema with its references followed and without its `null`, and whether it had one."""
        takes_null = False
        for _ in range(_MOST_REFERENCES):
            if not isinstance(schema, dict):
                return {}, takes_null
            rest = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf")}
            options = [option for option in charged(schema.get("anyOf", []), _OPTION) if option != {"type": "null"}]
            takes_null |= len(options) < len(schema.get("anyOf", ()))
            kinds = [str(option.get("type")) if isinstance(option, dict) else "" for option in options]
            if "$ref" in schema:
                named = self._root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
                schema = (named if isinstance(named, dict) else {}) | rest
            elif len(options) == 1 and isinstance(options[0], dict):
                schema = options[0] | rest
            elif sorted(kinds) == ["number", "string"]:
                schema = options[kinds.index("number")] | rest | {"x-decimal": True}
            else:
                break
        types = schema.get("type")
        if isinstance(types, list) and len(others := [kind for kind in types if kind != "null"]) == 1:
            return schema | {"type": others[0]}, takes_null or "null" in types
        return schema, takes_null

    def _control(self, schema: dict[str, Value]) -> Control:
        kind = schema.get("type")
        if _choices(schema):
            return "choice"
        if schema.get("x-decimal"):
            return "decimal"
        if kind == "string":
            return _FORMATS.get(schema.get("format", ""), "text")
        if kind == "array" and "prefixItems" not in schema:
            items, _ = self._plain(schema.get("items"))
            each = "json" if items.get("type") == "array" else self._control(items)
            return "picks" if each == "choice" else _BY_LINES.get(each, "json")
        return "number" if kind in ("integer", "number") else "json"

    def _field(self, schema: dict[str, Value], place: Place, control: Control, label: str, required: bool) -> Field:
        choices = _choices(self._plain(schema.get("items"))[0] if control == "picks" else schema)
        limits = [f"{words} {amount(schema[key])}" for key, words in _LIMITS.items() if key in schema]
        limits += [f"{words} {count(int(schema[key]), noun)}" for key, (words, noun) in _SIZES.items() if key in schema]
        limits += ["one on each line"] if control in _BY_LINES.values() else []
        description = clipped(schema.get("description", ""), 500, "…")
        hint = f"{description} {', '.join(limits).capitalize()}".strip()
        attributes = {}
        if control == "number":
            attributes = {"min": schema.get("minimum"), "max": schema.get("maximum"), "step": "any"}
            attributes |= {"step": 1} if schema["type"] == "integer" and type(attributes["min"]) is not float else {}
        default = schema.get("default") if self._has_room_for([schema.get("default")]) else None
        if choices and not self._has_room_for(choices):
            control, choices = "json", []
        return Field(place, control, label, hint, required, choices, default, attributes)

    def _has_room_for(self, values: list[Value]) -> bool:
        if self._characters > 0:
            self._characters -= len(json.dumps(values)) + _CHOICE_CHARACTERS * len(values)
        return self._characters > 0


def _choices(schema: dict[str, Value]) -> list[Value]:
    if "const" in schema:
        return [schema["const"]]
    choices: list[Value] = schema.get("enum", [True, False] if schema.get("type") == "boolean" else [])
    return choices if len(choices) <= _MOST_CHOICES else []
