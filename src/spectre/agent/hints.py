"""An operation's declared types: how a value becomes its argument, and its result a value."""

from collections.abc import Iterable
from functools import cached_property
from math import isfinite
from typing import Any, Literal

from spectre.analysis.declared import LENIENT
from spectre.errors import Invalid, Problem, join
from spectre.values.canonical import canonical
from spectre.values.portable import Value, copy, decode, encode, measure
from spectre.values.types import Type

_SCALARS: dict[type, str] = {int: "integer", str: "string", bool: "boolean"}


class Shape:
    """A type name or a JSON Schema: values pass as they are."""

    def __init__(self, spec: Value, at: str) -> None:
        self._type = Type(spec, at)

    def schema(self, mode: Literal["validation", "serialization"]) -> Value:
        return self._type.schema

    def load(self, value: Value) -> Any:
        self._type.check(value, "input")
        return copy(value)

    def dump(self, result: Any, at: str = "result") -> Value:
        measure(result, at)
        self._type.check(result, at)
        return copy(result)


class Hint:
    """A Python type, through pydantic. Nothing is coerced, except as JSON needs: a datetime travels as a string."""

    def __init__(self, annotation: Any, at: str) -> None:
        import pydantic  # only an Agent whose type hints need it pays for the import

        self._refusal = pydantic.ValidationError
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
            self.schema("validation")
        except (pydantic.PydanticUserError, NameError) as error:
            reason = str(error).splitlines()[0]
            raise Invalid.at(at, "invalid_type", f"{annotation!r} cannot travel as JSON: {reason}") from None

    def schema(self, mode: Literal["validation", "serialization"]) -> Value:
        from spectre.analysis.hinted import FaithfulSchema  # it imports pydantic

        return decode(encode(self._adapter.json_schema(mode=mode, schema_generator=FaithfulSchema)))

    def load(self, value: Value, at: str = "input") -> Any:
        try:
            try:
                return self._adapter.validator.validate_json(encode(value), strict=True)
            except self._refusal:
                if not self._is_own_json(value):
                    raise
                return self._adapter.validator.validate_json(encode(value), strict=False)
        except Exception as error:  # a host's validator may raise anything
            raise self._invalid(error, at) from None

    def _is_own_json(self, value: Value) -> bool:
        """After a host's before-validator, strict mode wants a Decimal itself. The schema then says what is strict."""
        return self._lenient_schema is not None and bool(self._lenient_schema.is_valid(value))

    @cached_property
    def _lenient_schema(self) -> Any:
        import jsonschema_rs

        schema = self.schema("validation")
        return jsonschema_rs.Draft202012Validator(schema, offline=True) if encode(LENIENT) in encode(schema) else None

    def dump(self, result: Any, at: str = "result") -> Value:
        try:
            if type(result) in (list, dict):
                _require_small(result, at)
            try:
                typed = self._adapter.validator.validate_python(result, strict=True)
            except self._refusal as error:
                if not _is_portable(result):
                    raise error
                typed = self.load(result, at)  # a result may come as the JSON of its type
            text = self._adapter.serializer.to_json(typed, by_alias=True, warnings="error")
            if b"null" in text:  # which is what pydantic makes of NaN and infinity
                _require_finite(self._adapter.dump_python(typed, by_alias=True), at)
            value = decode(text)
        except Invalid:
            raise
        except Exception as error:
            raise self._invalid(error, at) from None
        measure(value, at)
        return value

    def _invalid(self, error: Exception, at: str) -> Invalid:
        """Pydantic's messages quote the value, so only their places and reasons are kept."""
        if not isinstance(error, self._refusal):
            return Invalid.at(at, "wrong_type", f"does not fit its declared type ({type(error).__name__})")
        faults = error.errors(include_input=False, include_url=False)[:100]
        problems = [Problem("wrong_type", join(at, *fault["loc"]), fault["msg"]) for fault in faults]
        return Invalid("; ".join(map(str, problems[:5])), code="wrong_type", problems=problems)


class Scalar:
    """`int`, `str` or `bool`, which travel as they are. Only a value of another type needs pydantic's verdict."""

    def __init__(self, kind: type, at: str) -> None:
        self._kind, self._at = kind, at

    def schema(self, mode: Literal["validation", "serialization"]) -> Value:
        return {"type": _SCALARS[self._kind]}

    def load(self, value: Value) -> Any:
        return value if type(value) is self._kind else self._hint.load(value)

    def dump(self, result: Any, at: str = "result") -> Value:
        if type(result) is not self._kind:
            return self._hint.dump(result, at)
        measure(result, at)
        return result

    @cached_property
    def _hint(self) -> Hint:
        return Hint(self._kind, self._at)


def shape_of(declared: Any, at: str) -> Shape | Scalar | Hint:
    if declared is Any or declared is object:
        return Shape("any", at)
    if type(declared) is type and declared in _SCALARS:
        return Scalar(declared, at)
    return Shape(declared, at) if isinstance(declared, str | dict) else Hint(declared, at)


def to_portable(thing: object, at: str) -> Value:
    """A value, or a model, dataclass or the like as one."""
    return copy(thing) if _is_portable(thing) else Hint(Any, at).dump(thing, at)


class Domain:
    """The only results that an operation may give."""

    def __init__(self, values: Iterable[object]) -> None:
        self.values = [to_portable(value, "domain") for value in values]
        self._forms = set(map(canonical, self.values))

    def check(self, value: Value) -> None:
        if canonical(value) not in self._forms:
            raise Invalid.at("result", "wrong_type", "is not in the operation's domain")


def _is_portable(thing: object) -> bool:
    try:
        measure(thing)
    except Invalid:
        return False
    return True


def _require_small(result: object, at: str) -> None:
    """Parts may be shared, so a result that takes little memory can still be too large to write out."""
    try:
        measure(result, at)
    except Invalid as error:
        if error.code == "too_large":
            raise


def _require_finite(plain: Any, at: str) -> None:
    if isinstance(plain, float) and not isfinite(plain):
        raise Invalid.at(at, "not_portable", f"{plain} is not a finite number")
    if isinstance(plain, dict | list | tuple | set | frozenset):
        for key, item in plain.items() if isinstance(plain, dict) else enumerate(plain):
            _require_finite(item, join(at, key))
