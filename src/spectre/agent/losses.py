"""What a Python type may lose on its way through JSON, as far as the type alone can tell."""

from collections.abc import Iterator
from itertools import combinations
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from spectre.analysis.core_schemas import (
    VALIDATORS,
    CoreSchema,
    Field,
    all_parts,
    body_of,
    choices_of,
    definitions_of,
    fields_of,
    function_of,
    is_pydantics_own,
    is_record,
    parts_of,
    paths_of,
    renames_of,
    tags_of,
    type_key,
)
from spectre.contracts.operations import Caveat
from spectre.errors import join, quote

BASE64_ADVICE = 'give its model ser_json_bytes="base64" and val_json_bytes="base64", or return base64 text'
_EXACT = {
    *("none", "bool", "int", "float", "str", "decimal", "uuid", "date", "time", "datetime", "timedelta"),
    *("literal", "enum", "list", "tuple", "set", "frozenset", "dict", "nullable", "default", "tagged-union"),
    *("model", "model-fields", "model-field", "typed-dict", "typed-dict-field"),
    *("dataclass", "dataclass-args", "dataclass-field", "definitions", "definition-ref"),
}
"""Kinds of schema that read back what they wrote."""
_MISTAKEN_FOR = {
    "str": {
        "decimal",
        "uuid",
        "date",
        "time",
        "datetime",
        "timedelta",
        "bytes",
        "enum",
        "lax-or-strict",
        "function-wrap",
    },
    "list": {"tuple", "named-tuple", "set", "frozenset", "deque"},
    "dict": {"model", "dataclass"},
}
"""The kinds whose JSON a plainer choice of the same union may take. Paths are lax-or-strict, and URLs function-wrap."""


class _Place(NamedTuple):
    path: str
    owner: type | None
    """The nearest model or dataclass."""
    field: str
    """The field of the owner that this lies in, if any."""
    key: str
    """Of the nearest type that another operation could declare."""
    config: dict[str, Any]


class Losses:
    def __init__(self, annotation: Any, root: CoreSchema) -> None:
        self.caveats: list[Caveat] = []
        self.classes = {each["cls"] for each in all_parts(root) if each["type"] in ("model", "dataclass")}
        self.other_keys = {type_key(each) for each in _annotated_in(annotation)} | {type_key(annotation)}
        """Of the types in it that are not models or dataclasses."""
        self.other_keys -= set(map(type_key, self.classes))
        self.serialized: set[tuple[type | None, str]] = set()
        """The fields that a serializer of the host's writes. An empty name stands for all of a class."""
        self.is_exact = True
        """Every value comes back equal, so none needs to be tried."""
        self.has_secrets = self.has_renames = self.has_encoded = self.reads_only_by_path = False
        self._definitions, self._seen = definitions_of(root), set[str]()
        self._visit(root, _Place("", None, "", type_key(annotation), {}))

    @property
    def keys(self) -> frozenset[str]:
        return frozenset({*map(type_key, self.classes), *self.other_keys})

    def _visit(self, schema: CoreSchema, place: _Place) -> None:
        kind = schema["type"]
        if kind == "definition-ref" and schema["schema_ref"] not in self._seen:
            self._seen.add(schema["schema_ref"])
            self._visit(self._definitions[schema["schema_ref"]], place)
        if kind in ("model", "dataclass"):
            place = _Place(place.path, schema["cls"], "", type_key(schema["cls"]), schema.get("config", {}))
        elif kind == "typed-dict" and schema.get("cls"):
            self.other_keys.add(type_key(schema["cls"]))
            place = place._replace(key=type_key(schema["cls"]), config=schema.get("config", place.config))
        if not self._is_exact(schema, place):
            self.is_exact = False
        if _is_secret(schema):
            self._secret(schema, place)
            return
        if encoder_of(schema):
            self.has_encoded = True
            return
        if _has_hosts_serializer(schema):
            self.serialized.add((place.owner, place.field))
            self._note(place, "is written by a serializer, so the next step gets only what that keeps")
            if kind == "bytes":
                return
        if is_record(schema):
            self._record(schema, place)
            return
        if kind == "bytes":
            self._bytes(place)
        elif kind == "union":
            self._union([self._resolved(choice) for choice in choices_of(schema)], place)
        for part in parts_of(schema):
            self._visit(part, place)

    def _is_exact(self, schema: CoreSchema, place: _Place) -> bool:
        if schema["type"] == "union":
            kinds = {choice["type"] for choice in choices_of(schema)}
            return kinds <= {"none", "bool", "int", "float", "str", "literal"} and "serialization" not in schema
        if schema["type"] in ("list", "set", "frozenset") and "items_schema" not in schema:
            return False
        if schema["type"] == "enum" and not all(type(each.value) in (str, int) for each in schema["members"]):
            return False
        return (
            schema["type"] in _EXACT
            and not any(map(schema.get, ("serialization", "post_init", "custom_init")))
            and not any(option.startswith(("ser_json", "val_")) for option in place.config)
            and place.config.get("extra_fields_behavior") != "allow"
        )

    def _record(self, record: CoreSchema, place: _Place) -> None:
        renames, inner = renames_of(record), record.get("schema", record)
        self.has_renames |= bool(renames)
        self.is_exact &= inner["type"] not in VALIDATORS
        for name in getattr(record.get("cls"), "__private_attributes__", ()):
            self._note(place._replace(path=join(place.path, name)), "is private, so the next step does not get it")
        for field in fields_of(record):
            name = place.field if record["type"] == "typed-dict" else field.name
            inside = place._replace(path=join(place.path, field.name), field=name)
            if (paths := paths_of(field.schema)) and all(len(path) > 1 for path in paths):
                self.reads_only_by_path = True
            if loss := _loss_of(field, renames):
                self._note(inside, loss)
            self.is_exact &= not (loss or field.is_renamed)
            if field.written_key is not None:
                self._visit(field.schema["schema"], inside)
        if extras := body_of(record).get("extras_schema"):
            self._visit(extras, place)

    def _secret(self, schema: CoreSchema, place: _Place) -> None:
        self.has_secrets = True
        if not _has_hosts_serializer(schema) and (place.owner, "") not in self.serialized:
            message = "is a secret, so later steps get asterisks; pass a name by which they can look it up"
            self.caveats.append(Caveat(place.path, message, "reader"))

    def _bytes(self, place: _Place) -> None:
        written, read = (place.config.get(option, "utf8") for option in ("ser_json_bytes", "val_json_bytes"))
        if written != read:
            self._note(place, f"is written as {written} and read as {read}; make val_json_bytes match ser_json_bytes")
        elif written == "utf8":
            message = f"travels as UTF-8 text, and other bytes are refused after the call; {BASE64_ADVICE}"
            self.caveats.append(Caveat(place.path, message, "always"))

    def _union(self, choices: list[CoreSchema], place: _Place) -> None:
        kinds = [choice["type"] for choice in choices]
        records = [fields_of(choice) for choice in choices if is_record(choice)]
        if plain := next((kind for kind in kinds if not _MISTAKEN_FOR.get(kind, set()).isdisjoint(kinds)), None):
            self._note(place, f"may be a {plain}, so the next step may get another of its types as one")
        elif any(_look_alike(*pair) for pair in combinations(records, 2)):
            self._note(place, "has types with the same keys, which JSON may not tell apart; give each a Literal field")

    def _resolved(self, schema: CoreSchema) -> CoreSchema:
        return self._definitions[schema["schema_ref"]] if schema["type"] == "definition-ref" else schema

    def _note(self, place: _Place, message: str) -> None:
        self.caveats.append(Caveat(place.path, message, "same_type", place.key))


def _loss_of(field: Field, renames: dict[str, str]) -> str | None:
    if field.written_key is None or field.schema.get("serialization_exclude_if"):
        return "is excluded from JSON, so a value other than its default cannot reach the next step"
    if field.schema.get("init") is False:
        return "has init=False, so the next step does not read it"
    if field.is_renamed and field.written_key not in renames:
        return f"is written as {quote(field.written_key)} and read as {quote(field.read_keys[0])}; give it one alias"
    return None


def _look_alike(first: list[Field], second: list[Field]) -> bool:
    def outline(fields: list[Field]) -> dict[str | None, Any]:
        return {field.written_key: tags_of(field) for field in fields}

    return outline(first) == outline(second)


def _is_secret(schema: CoreSchema) -> bool:
    """Pydantic's secrets have no kind of schema of their own, so they are known by how they are made."""
    maker = function_of(schema.get("strict_schema", schema).get("json_schema", {}))
    if isinstance(maker, type):
        return hasattr(maker, "get_secret_value")
    return is_pydantics_own(maker) and getattr(maker, "__qualname__", "").startswith("Secret.")


def _has_hosts_serializer(schema: CoreSchema) -> bool:
    function = function_of(schema.get("serialization", {}))
    return function is not None and not is_pydantics_own(function)


def encoder_of(schema: CoreSchema) -> Any:
    """The encoder of a `Base64Bytes`, or of another `EncodedBytes` or `EncodedStr`."""
    owner = getattr(function_of(schema), "__self__", None)
    return getattr(owner, "encoder", None) if is_pydantics_own(type(owner)) else None


def _annotated_in(annotation: Any) -> Iterator[Any]:
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated:
        yield annotation
        arguments = arguments[:1]
    for argument in arguments:
        yield from _annotated_in(argument)
