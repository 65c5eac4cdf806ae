"""Following a core schema through the maps and lists of a value."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from spectre.agent.losses import BASE64_ADVICE, encoder_of
from spectre.analysis.core_schemas import (
    CoreSchema,
    body_of,
    choices_of,
    definitions_of,
    fields_of,
    is_record,
    renames_of,
    tags_of,
)
from spectre.errors import Invalid, join
from spectre.values.portable import Value

_TRANSPARENT = {
    "definitions": "schema",
    "default": "schema",
    "nullable": "schema",
    "function-after": "schema",
    "model": "schema",
    "lax-or-strict": "strict_schema",
    "json-or-python": "json_schema",
}
_UNKNOWN = {"any", "function-before", "function-wrap", "function-plain"}
"""These take their input as it is, whatever its keys."""


class _Record(NamedTuple):
    renames: dict[str, str]
    always_written: set[str]
    may_be_written: set[str] | None
    """None if it writes keys that it does not list."""
    schemas: dict[str, CoreSchema]
    """By each key that it reads, and by each name."""
    tags: dict[str, list[Any]]
    """The values that each of its Literal fields can have, by written key."""

    def wrote(self, value: dict[str, Any]) -> bool:
        keys = value.keys()
        if any(key in value and value[key] not in expected for key, expected in self.tags.items()):
            return False
        return keys >= self.always_written and (self.may_be_written is None or keys <= self.may_be_written)


class Walker:
    def __init__(self, root: CoreSchema) -> None:
        self._root, self._definitions = root, definitions_of(root)
        self._records: dict[int, _Record] = {}

    def with_read_keys(self, value: Value) -> Value:
        """Where a map is as its record writes it, with keys that the record does not read, put those that it does."""
        return self._renamed(value, [self._root])

    def check_encoded(self, result: Any, at: str) -> None:
        """A result is validated, and that decodes base64 while skipping whatever is not base64."""
        self._check_encoded(result, [self._root], at)

    def _renamed(self, value: Value, schemas: list[CoreSchema]) -> Value:
        if type(value) not in (dict, list) or not (options := list(self._options(schemas))):
            return value
        if any(option["type"] in _UNKNOWN for option in options):
            return value
        if type(value) is list:
            return [self._renamed(item, self._inside(options, index)) for index, item in enumerate(value)]
        records = [self._record(option) for option in options if is_record(option)]
        writers = [record for record in records if record.wrote(value)]
        is_free_map = any(option["type"] == "dict" for option in options)
        if writers and not is_free_map and all(writer.renames == writers[0].renames for writer in writers):
            renames = writers[0].renames
            if value.keys().isdisjoint(set(renames.values()) - renames.keys()):
                value = {renames.get(key, key): item for key, item in value.items()}
        return {key: self._renamed(item, self._inside(options, key)) for key, item in value.items()}

    def _check_encoded(self, result: Any, schemas: list[CoreSchema], at: str) -> None:
        options = list(self._options(schemas))
        if isinstance(result, bytes) and options and all(map(encoder_of, options)):
            if not result.isascii() or not b"".join(result.split()).decode().isprintable():
                raise Invalid.at(at, "not_portable", f"is read as encoded text, and is raw bytes; {BASE64_ADVICE}")
        elif options and isinstance(result, dict | list | tuple):
            for key, item in result.items() if isinstance(result, dict) else enumerate(result):
                self._check_encoded(item, self._inside(options, key), join(at, key))

    def _options(self, schemas: Iterable[CoreSchema]) -> Iterator[CoreSchema]:
        """The alternatives, with references, unions and wrappers opened."""
        pending, seen = list(schemas), set()
        while pending:
            schema = pending.pop()
            kind = schema["type"]
            if id(schema) in seen:
                continue
            seen.add(id(schema))
            if kind == "definition-ref":
                pending.append(self._definitions[schema["schema_ref"]])
            elif "choices" in schema:
                pending += choices_of(schema)
            elif kind in _TRANSPARENT and not is_record(schema) and not encoder_of(schema):
                pending.append(schema[_TRANSPARENT[kind]])
            else:
                yield schema

    def _inside(self, options: list[CoreSchema], key: Any) -> list[CoreSchema]:
        found = []
        for option in options:
            if is_record(option):
                found.append(self._record(option).schemas.get(key))
            elif isinstance(key, str) or option["type"] == "dict":
                found.append(option.get("values_schema"))
            elif isinstance(items := option.get("items_schema"), dict):
                found.append(items)
            elif listed := items or [field["schema"] for field in option.get("fields", ())]:
                found.append(listed[min(key, len(listed) - 1)])
        return [schema for schema in found if schema]

    def _record(self, schema: CoreSchema) -> _Record:
        if id(schema) not in self._records:
            fields, body = fields_of(schema), body_of(schema)
            computed = {each.get("alias", each["property_name"]) for each in body.get("computed_fields", ())}
            written = computed | {field.written_key for field in fields if field.written_key}
            is_open = "allow" in (body.get("extra_behavior"), schema.get("config", {}).get("extra_fields_behavior"))
            prepares_its_input = schema.get("custom_init") or schema.get("schema", body) is not body
            readable = [] if prepares_its_input else fields
            self._records[id(schema)] = _Record(
                renames_of(schema),
                {field.written_key for field in fields if field.written_key and field.is_always_written},
                None if is_open else written,
                {key: field.schema["schema"] for field in readable for key in (field.name, *field.read_keys)},
                {field.written_key: tags for field in fields if field.written_key and (tags := tags_of(field))},
            )
        return self._records[id(schema)]
