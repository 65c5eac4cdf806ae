"""Checking a model or dataclass as it is now. Pydantic trusts an instance, which may have changed since it was made."""

from typing import Any

from pydantic_core import ErrorDetails, SchemaValidator, ValidationError, core_schema

from spectre.analysis.core_schemas import CoreSchema, all_parts, body_of, choices_of, fields_of, is_record

_LEAVES = {"none", "bool", "int", "float", "decimal", "str", "bytes", "literal", "enum", "uuid"}
_TIMES = {"date", "time", "datetime", "timedelta"}
_COLLECTIONS = {"list", "set", "frozenset", "tuple", "dict", "nullable"}
_LEFT_OUT = {"strict", "serialization", "metadata", "ref", "now_op", "missing"}
_OPTIONS = ("str_min_length", "str_max_length", "regex_engine", "allow_inf_nan")
_DEFAULT = "(default)"
_ANY = core_schema.any_schema()


class Recheck:
    """It runs the declared types and constraints, and none of the host's validators: those may convert or count."""

    def __init__(self, root: CoreSchema) -> None:
        definitions = [_constraints(each) | {"ref": each["ref"]} for each in root.get("definitions", ())]
        schema = _constraints(root["schema"] if definitions else root)
        engines = {each.get("config", {}).get("regex_engine") for each in all_parts(root)}
        config: Any = {"regex_engine": "python-re"} if "python-re" in engines else None
        self._validator = SchemaValidator(core_schema.definitions_schema(schema, definitions), config)

    def faults(self, typed: object) -> list[ErrorDetails]:
        try:
            self._validator.validate_python(typed)
        except ValidationError as error:
            faults = [fault for fault in error.errors(include_input=False) if _DEFAULT not in fault["loc"]]
            # In a union, the choice that got furthest is the one that was meant.
            return sorted(faults, key=lambda fault: -sum(1 for key in fault["loc"] if key != ""))
        return []


def _constraints(schema: CoreSchema) -> CoreSchema:
    kind = schema["type"]
    kept = {key: value for key, value in schema.items() if key not in _LEFT_OUT}
    if schema.get("to_lower") or schema.get("to_upper"):
        kept.pop("pattern", None)  # it was matched before the case changed
    if kind in _LEAVES | _TIMES | {"definition-ref"}:
        return _ANY if schema.get("missing") else kept
    if is_record(schema):
        return _record(schema)
    if kind == "model":
        return core_schema.no_info_before_validator_function(_root_of, _constraints(schema["schema"]))
    if kind == "default":
        return _with_default(schema)
    if kind in ("union", "tagged-union"):
        return core_schema.union_schema([(_constraints(each), "") for each in choices_of(schema)], mode="left_to_right")
    if kind == "function-after" and schema["schema"]["type"] in ("model", "dataclass", "function-after"):
        return _constraints(schema["schema"]) if _is_of_a_class(schema) else _ANY
    if kind not in _COLLECTIONS:
        return _ANY
    for key in kept.keys() & {"schema", "items_schema", "keys_schema", "values_schema"}:
        kept[key] = list(map(_constraints, kept[key])) if isinstance(kept[key], list) else _constraints(kept[key])
    return kept


def _is_of_a_class(schema: CoreSchema) -> bool:
    """A model's own after-validators wrap it, take over its name, and give back the same class."""
    return "ref" in schema


def _record(schema: CoreSchema) -> CoreSchema:
    config: Any = {option: value for option, value in schema.get("config", {}).items() if option in _OPTIONS}
    types = {field.name: _constraints(field.schema["schema"]) for field in fields_of(schema) if field.written_key}
    fields = {name: core_schema.typed_dict_field(each, required=False) for name, each in types.items()}
    checked = core_schema.typed_dict_schema(fields, config=config, extra_behavior="ignore")
    if schema is body_of(schema):
        return checked
    declared, is_model = schema["cls"], schema["type"] == "model"

    def attributes(instance: object) -> object:
        if not isinstance(instance, declared):
            return instance
        return instance.__dict__ if is_model else {name: getattr(instance, name) for name in types}

    return core_schema.no_info_before_validator_function(attributes, checked)


def _with_default(schema: CoreSchema) -> CoreSchema:
    """Pydantic does not validate a default, so one that breaks its field's type is let through."""

    def require_default(value: object) -> None:
        if "default" in schema:
            default = schema["default"]
        else:
            default = value if schema.get("default_factory_takes_data") else schema["default_factory"]()
        if value is not default and value != default:
            raise ValueError

    is_default = core_schema.no_info_plain_validator_function(require_default)
    return core_schema.union_schema(
        [(_constraints(schema["schema"]), ""), (is_default, _DEFAULT)], mode="left_to_right"
    )


def _root_of(model: object) -> object:
    return getattr(model, "root", model)
