"""A form from a JSON Schema, and a value from that form once it is filled in.

A control's name says how to read its text and under which key it goes, as in `text:"note"` or `json:"amount"`.
With the key `null`, the control holds the whole value.
"""

import json
from collections.abc import Mapping
from typing import Literal, NamedTuple

from spectre.errors import Invalid, join
from spectre.values.documents import parse
from spectre.values.portable import Value


class Field(NamedTuple):
    key: str | None
    control: Literal["text", "integer", "number", "choice", "json"]
    label: str
    hint: str
    required: bool
    choices: list[Value]

    @property
    def name(self) -> str:
        return f"{'text' if self.control == 'text' else 'json'}:{json.dumps(self.key)}"


class Form(NamedTuple):
    fields: list[Field]
    is_map: bool
    verdict: Field | None
    """The required boolean field, if there is exactly one. It is shown as two buttons."""


def form_for(schema: Value) -> Form:
    is_map = isinstance(schema, dict) and bool(schema.get("properties"))
    if is_map:
        required = set(schema.get("required", ()))
        fields = [_field(key, inner, key in required) for key, inner in schema["properties"].items()]
        fields += [_field(key, {}, True) for key in sorted(required - schema["properties"].keys())]
    else:
        fields = [_field(None, schema, schema != {})]
    questions = [field for field in fields if field.required and json.dumps(field.choices) == "[true, false]"]
    return Form(
        sorted(fields, key=lambda field: not field.required), is_map, questions[0] if len(questions) == 1 else None
    )


def _field(key: str | None, schema: Value, required: bool) -> Field:
    schema = schema if isinstance(schema, dict) else {}
    kind = schema.get("type")
    choices = [schema["const"]] if "const" in schema else schema.get("enum", [True, False] if kind == "boolean" else [])
    control = "choice" if choices else "text" if kind == "string" else kind if kind in ("integer", "number") else "json"
    label = schema.get("title") or (key or "value").replace("_", " ").capitalize()
    return Field(key, control, label, schema.get("description", ""), required, choices)  # type: ignore[arg-type]


def value_of(form: Mapping[str, str], at: str) -> Value:
    """Controls left empty are left out. The Runtime checks the value against its schema."""
    given = {}
    for name, text in form.items():
        reading, _, written = name.partition(":")
        if reading in ("text", "json") and text.strip():
            key = _json(written, at)
            if not isinstance(key, str | None):
                raise Invalid.at(at, "invalid_form", "a control's name must hold a key, or null")
            given[key] = text if reading == "text" else _json(text, join(at, key or ""))
    whole = given.pop(None, None)
    return given or whole


def _json(text: str, at: str) -> Value:
    try:
        return parse(text, yaml=False).data
    except Invalid as error:
        raise Invalid.at(at, error.code, error.problems[0].message) from None
