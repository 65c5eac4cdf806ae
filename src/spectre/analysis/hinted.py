"""JSON Schemas of type hints, amended to say what pydantic really takes and gives: refusals rest on them."""

from collections.abc import Iterable
from enum import Flag
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import PydanticOmit

from spectre.analysis.core_schemas import is_record, renames_of
from spectre.analysis.declared import DECIMAL, LENIENT


class FaithfulSchema(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        try:
            return super().generate_inner(schema)
        except PydanticOmit:
            if schema["type"].endswith("-field"):  # hidden from the schema, and there all the same
                return {}
            raise

    def ser_schema(self, schema: Any) -> JsonSchemaValue | None:
        """A serializer with no return type may give anything."""
        found = super().ser_schema(schema)
        return {} if found is None and schema["type"] in ("function-plain", "function-wrap", "any") else found

    def field_is_required(self, field: Any, total: bool) -> bool:
        if self.mode == "serialization" and field["type"] != "typed-dict-field":
            return field.get("serialization_exclude_if") is None  # a default is written out too
        return super().field_is_required(field, total)

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().decimal_schema(schema)
        return found | {DECIMAL: True} if self.mode == "serialization" else found

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        return self._lenient(super().function_before_schema(schema))

    def function_wrap_schema(self, schema: Any) -> JsonSchemaValue:
        return self._lenient(super().function_wrap_schema(schema))

    def enum_schema(self, schema: Any) -> JsonSchemaValue:
        forgiving = schema["cls"]._missing_.__module__ != "enum" or issubclass(schema["cls"], Flag)
        return self._lenient(
            super().enum_schema(schema), forgiving or _has_bit(each.value for each in schema["members"])
        )

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        return self._lenient(super().literal_schema(schema), _has_bit(schema["expected"]))

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().model_schema(schema)
        if self.mode == "serialization" and schema["cls"].model_config.get("polymorphic_serialization"):
            return found  # a subclass adds its own fields
        return self._record(found, schema, schema["schema"])

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return self._record(super().dataclass_schema(schema), schema, schema["schema"])

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return self._record(super().typed_dict_schema(schema), schema, schema)

    def _record(self, found: JsonSchemaValue, schema: Any, inner: Any) -> JsonSchemaValue:
        if self.mode == "serialization":
            return _closed(found)
        fields = inner.get("fields", ())
        aliases = [field.get("validation_alias") for field in (fields.values() if type(fields) is dict else fields)]
        by_name = schema.get("config", {}).get("validate_by_name")
        other_names = any(alias and (by_name or type(alias) is not str) for alias in aliases)
        if other_names or schema.get("custom_init"):
            return self._lenient(found)
        return _with_written_keys(found, renames_of(schema)) if is_record(schema) and "properties" in found else found

    def _lenient(self, found: JsonSchemaValue, when: bool = True) -> JsonSchemaValue:
        return found | {LENIENT: True} if when and self.mode == "validation" else found


class AnswerSchema(GenerateJsonSchema):
    """What a model is asked for: the keys that validate its answer, each of them required, and no others."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return field["type"] != "typed-dict-field" or super().field_is_required(field, total)

    def field_is_present(self, field: Any) -> bool:
        """An excluded field that has a default is the host's own business."""
        return not (field.get("serialization_exclude") and field["schema"]["type"] == "default")

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """As text, since a JSON number would pass through a float."""
        options: list[JsonSchemaValue] = super().decimal_schema(schema)["anyOf"]
        return next(option for option in options if option["type"] == "string")

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _closed(super().typed_dict_schema(schema))


class ReceivedSchema(FaithfulSchema):
    """An argument as a value: every field is there, under its own name, and a decimal is text."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return field["type"] != "typed-dict-field" or super().field_is_required(field, total)

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string", DECIMAL: True}

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def function_wrap_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def json_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"]) if "schema" in schema else {}

    def _record(self, found: JsonSchemaValue, schema: Any, inner: Any) -> JsonSchemaValue:
        return _closed(found)

    def _lenient(self, found: JsonSchemaValue, when: bool = True) -> JsonSchemaValue:
        return found


def _closed(found: JsonSchemaValue) -> JsonSchemaValue:
    return {"additionalProperties": False} | found if "properties" in found else found


def _with_written_keys(found: JsonSchemaValue, renames: dict[str, str]) -> JsonSchemaValue:
    """An input may use the keys that its type writes. They are listed where the schema would refuse them otherwise."""
    properties, required = found["properties"], found.get("required", [])
    is_closed = found.get("additionalProperties") is False
    listed = {
        written: read for written, read in renames.items() if read in required or (is_closed and read in properties)
    }
    if not listed:
        return found
    return found | {
        "properties": properties | {written: properties.get(read, {}) for written, read in listed.items()},
        "required": [key for key in required if key not in listed.values()],
    }


def _has_bit(values: Iterable[object]) -> bool:
    """In Python true is 1, so pydantic takes either for the other."""
    return any(value in (0, 1) for value in values)
