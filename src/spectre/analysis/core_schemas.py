"""Reading pydantic's core schemas, which say exactly how a type is read from JSON and written to it."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

CoreSchema: TypeAlias = Any

RECORDS = ("model", "dataclass", "typed-dict")
VALIDATORS = ("function-before", "function-after", "function-wrap", "function-plain")
_ONE = ("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "strict_schema", "json_schema")


class Field(NamedTuple):
    name: str
    schema: CoreSchema
    """The field's own entry. Its type is under "schema"."""
    read_keys: tuple[str, ...]
    written_key: str | None
    """None if it is never written."""

    @property
    def is_renamed(self) -> bool:
        """Pydantic writes it under a key that it does not read."""
        return self.written_key is not None and self.written_key not in self.read_keys

    @property
    def is_always_written(self) -> bool:
        is_optional = self.schema["type"] == "typed-dict-field" and not self.schema.get("required", True)
        return self.written_key is not None and not is_optional and not self.schema.get("serialization_exclude_if")


def body_of(record: CoreSchema) -> CoreSchema:
    """The part of a record that lists its fields, inside any validators of the whole record."""
    while "fields" not in record or record["type"] == "dataclass":
        record = record["schema"]
    return record


def is_record(schema: CoreSchema) -> bool:
    return schema["type"] in RECORDS and not schema.get("root_model")


def fields_of(record: CoreSchema) -> list[Field]:
    entries, config = body_of(record)["fields"], record.get("config", {})
    found = []
    for name, entry in entries.items() if isinstance(entries, dict) else ((each["name"], each) for each in entries):
        keys = [path[0] for path in paths_of(entry) if len(path) == 1] if config.get("validate_by_alias", True) else []
        if not keys or config.get("validate_by_name"):
            keys.append(name)
        is_written = not (entry.get("serialization_exclude") or entry.get("init_only"))
        found.append(Field(name, entry, tuple(keys), entry.get("serialization_alias", name) if is_written else None))
    return found


def paths_of(entry: CoreSchema) -> list[list[Any]]:
    """The places that a field's validation alias names."""
    alias = entry.get("validation_alias")
    if alias is None:
        return []
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]


def renames_of(record: CoreSchema) -> dict[str, str]:
    """For each key that is written and not read, the key to read it as.

    A record that prepares its own input may look for the written key itself, so it has none.
    """
    inner = record if record["type"] == "typed-dict" else record["schema"]
    if record.get("custom_init") or inner["type"] in VALIDATORS:
        return {}
    fields = fields_of(record)
    read = {key for field in fields for key in field.read_keys}
    return {
        field.written_key: field.read_keys[0] for field in fields if field.written_key and field.written_key not in read
    }


def tags_of(field: Field) -> list[Any]:
    """The values of a field that is a Literal. They tell the records of a union apart."""
    schema = field.schema["schema"]
    schema = schema["schema"] if schema["type"] == "default" else schema
    is_tag = schema["type"] == "literal" and "serialization" not in schema
    return [getattr(each, "value", each) for each in schema["expected"]] if is_tag else []


def choices_of(union: CoreSchema) -> list[CoreSchema]:
    choices = union["choices"].values() if union["type"] == "tagged-union" else union["choices"]
    return [choice[0] if isinstance(choice, tuple) else choice for choice in choices]


def parts_of(schema: CoreSchema) -> Iterator[CoreSchema]:
    """The schemas directly inside one. References are not followed."""
    for key in _ONE:
        inner = schema.get(key, ())
        yield from [inner] if isinstance(inner, dict) else inner
    if "choices" in schema:
        yield from choices_of(schema)
    if schema["type"] != "dataclass":
        fields = schema.get("fields", ())
        yield from fields.values() if isinstance(fields, dict) else fields
    yield from schema.get("steps", ())


def definitions_of(root: CoreSchema) -> dict[str, CoreSchema]:
    return {each["ref"]: each for each in root.get("definitions", ())}


def all_parts(root: CoreSchema) -> Iterator[CoreSchema]:
    pending = [root, *root.get("definitions", ())]
    while pending:
        yield (schema := pending.pop())
        pending += parts_of(schema)


def function_of(schema: CoreSchema) -> Any:
    """A validator's or a serializer's function."""
    function = schema.get("function")
    return function["function"] if isinstance(function, dict) else function


def is_pydantics_own(function: object) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] in ("pydantic", "pydantic_core")


def type_key(declared: object) -> str:
    """Tells types apart within one process."""
    return f"{declared.__qualname__}:{id(declared)}" if isinstance(declared, type) else repr(declared)
