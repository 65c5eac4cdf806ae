"""A Python type, through pydantic. Nothing is coerced, except as JSON needs: a datetime travels as a string."""

from asyncio import CancelledError
from collections import deque
from collections.abc import Iterator
from math import isfinite
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, PydanticSerializationError

from spectre.agent.arguments import as_shown, as_value
from spectre.agent.differences import MASK, Difference, differences, masked_secrets
from spectre.agent.exits import is_ctrl_c
from spectre.agent.hints import Declared, Mode, is_portable
from spectre.agent.losses import BASE64_ADVICE, Losses
from spectre.agent.rechecking import Recheck
from spectre.agent.walking import Walker
from spectre.analysis.core_schemas import type_key
from spectre.analysis.declared import LENIENT
from spectre.analysis.hinted import AnswerSchema, FaithfulSchema, ReceivedSchema
from spectre.contracts.rules import Reader
from spectre.errors import Invalid, Problem, join
from spectre.values.caching import cached_property
from spectre.values.meter import TooCostly, charge
from spectre.values.portable import Value, decode, encode, measure, openers_in

# The dearest bytes are small maps, each of which becomes a model. Text is far cheaper, and may fill a value.
_UNITS_FOR_A_BYTE = 20
_UNITS_FOR_AN_ITEM = 300
_UNITS_FOR_A_LIST = 1_000
_UNITS_FOR_A_MAP = 4_000
_UNITS_FOR_A_FAULT = 3_000
_IN_PYTHON = 4
"""How many times dearer it is to walk a value in Python than in pydantic."""
_HOSTS_ERRORS = (Exception, SystemExit, KeyboardInterrupt, GeneratorExit, CancelledError)
"""What a validator or serializer may raise."""
_MASK = MASK.encode()
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)


class Hint(Declared):
    runs_hosts_code = True

    def __init__(self, annotation: Any, at: str) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            self._adapter.rebuild(_parent_namespace_depth=0)
            self.schema("validation")
        except NameError as error:
            advice = "define it above this operation, and if it is inside a function, call model_rebuild() there"
            message = f"{_name_of(annotation)} names {error.name!r}, which is not defined yet; {advice}"
            raise Invalid.at(at, "invalid_type", message) from None
        except PydanticUserError as error:
            reason = str(error).splitlines()[0]
            raise Invalid.at(at, "invalid_type", f"{annotation!r} cannot travel as JSON: {reason}") from None
        root = self._adapter.core_schema
        self._losses = losses = Losses(annotation, root)
        self._walker = Walker(root)
        self._recheck = Recheck(root) if losses.classes else None
        # Pydantic writes a field whose alias is a path under its name, and shows that name in its schemas.
        self._by_name = True if losses.reads_only_by_path else None
        self.type_keys, self.is_exact, self.caveats = losses.keys, losses.is_exact, tuple(losses.caveats)

    def schema(self, mode: Mode) -> Value:
        if mode == "answer":
            return decode(encode(self._adapter.json_schema(schema_generator=AnswerSchema)))
        if mode == "received":
            return decode(encode(self._adapter.json_schema(by_alias=False, schema_generator=ReceivedSchema)))
        return decode(encode(self._adapter.json_schema(mode=mode, schema_generator=FaithfulSchema)))

    def load(self, value: Value, at: str = "input") -> Any:
        text = encode(value)
        try:
            loaded = self._read(value, text)
        except TooCostly:
            raise
        except _HOSTS_ERRORS as error:
            raise _invalid(error, at) from None
        if self._losses.has_secrets and _MASK in text:
            charge(_IN_PYTHON * _units(text))
            for path in masked_secrets(loaded):
                message = "is the asterisks that stand for a secret in JSON; pass a name to look the secret up by"
                raise Invalid.at(join(at, *path), "wrong_type", message)
        return loaded

    def load_as_shown(self, value: Value, shown: Value) -> Any:
        return as_shown(self.load(value), shown, self.received(self.load(value), "person"))

    def received(self, argument: Any, reader: Reader) -> Value:
        try:
            value = as_value(argument, reader)
        except Invalid:
            raise
        except _HOSTS_ERRORS as error:
            raise _invalid(error, "input") from None
        measure(value, "input")
        return value

    def _read(self, value: Value, text: bytes) -> Any:
        charge(units := _units(text))
        if self._losses.has_renames:
            charge(_IN_PYTHON * units)
            text = encode(value := self._walker.with_read_keys(value))
        try:
            return self._adapter.validator.validate_json(text, strict=True, by_name=self._by_name)
        except ValidationError:
            # After a host's before-validator, strict mode wants a Decimal itself. The schema then says what is strict.
            if self._lenient_schema is None:
                raise
            charge(2 * units)
            if not self._lenient_schema.is_valid(value):
                raise
        return self._adapter.validator.validate_json(text, strict=False, by_name=self._by_name)

    @cached_property
    def _lenient_schema(self) -> Any:
        import jsonschema_rs

        schema = self.schema("validation")
        return jsonschema_rs.Draft202012Validator(schema, offline=True) if encode(LENIENT) in encode(schema) else None

    def dump(self, result: Any, at: str = "result", passed_on: frozenset[str] = frozenset()) -> Value:
        try:
            typed = self._typed(result, at)
            text = self._written(typed, at)
            charge(units := _units(text))
            if self._recheck and (faults := self._recheck.faults(typed)):
                raise _refusal(faults, at)
            if b"null" in text:  # which is what pydantic makes of NaN and infinity
                _require_finite(self._adapter.dump_python(typed, by_alias=True), at)
            value = decode(text)
            measure(value, at)
            if passed_on:
                charge(_IN_PYTHON * units)
                self._require_equal(typed, value, text, passed_on, at)
        except Invalid:
            raise
        except _HOSTS_ERRORS as error:
            raise _invalid(error, at) from None
        return value

    def _typed(self, result: Any, at: str) -> Any:
        if type(result) in (list, dict):
            _charge_for(result, at)
        if self._losses.has_encoded:
            self._walker.check_encoded(result, at)
        if self._losses.has_renames and is_portable(result):
            result = self._walker.with_read_keys(result)
        try:
            return self._adapter.validator.validate_python(result, strict=True, by_name=self._by_name)
        except ValidationError:
            if not is_portable(result):
                raise
        return self._read(result, encode(result))  # a result may come as the JSON of its type

    def _written(self, typed: Any, at: str) -> bytes:
        try:
            return self._adapter.serializer.to_json(typed, by_alias=True, warnings="error")
        except PydanticSerializationError:  # it names no field, so look for one
            if self._recheck and (faults := self._recheck.faults(typed)):
                raise _refusal(faults, at) from None
            for path, part in _leaves(self._adapter.dump_python(typed, by_alias=True, warnings=False), bytes):
                if part.decode(errors="ignore").encode() != part:
                    message = f"is bytes that are not UTF-8; {BASE64_ADVICE}"
                    raise Invalid.at(join(at, *path), "not_portable", message) from None
            raise

    def _require_equal(self, typed: Any, value: Value, text: bytes, passed_on: frozenset[str], at: str) -> None:
        try:
            arrived = self._read(value, text)
        except TooCostly:
            raise
        except _HOSTS_ERRORS:
            return  # the step that takes it says so itself, before it runs
        losses = self._losses
        found = [each for each in differences(typed, arrived, losses.classes) if self._is_taken(each, passed_on)]
        if not found:
            return
        if losses.serialized:  # a serializer may round as the host asks, provided that a second journey changes nothing
            again = self._adapter.serializer.to_json(arrived, by_alias=True, warnings=False)
            drifting = {each.path for each in differences(arrived, self._read(decode(again), again), losses.classes)}
            found = [each for each in found if each.path in drifting or not self._is_serialized(each)]
        # What differs on every reading, such as a time stamp or a fresh lock, was not carried by the value.
        unsteady = {each.path for each in differences(arrived, self._read(value, text), losses.classes)}
        for each in found:
            if each.path not in unsteady:
                message = (
                    "would reach a later step as another value, since its type does not read back what it writes; "
                    "look for exclude=True, two aliases, a validator that converts, or a union of types that look alike"
                )
                raise Invalid.at(join(at, *each.path), "not_portable", message)

    def _is_taken(self, difference: Difference, passed_on: frozenset[str]) -> bool:
        if any(type_key(owner) in passed_on for owner, _ in difference.owners):
            return True
        return not difference.owners and not passed_on.isdisjoint(self._losses.other_keys)

    def _is_serialized(self, difference: Difference) -> bool:
        owners = difference.owners
        places = {(None, ""), *owners, *((owner, "") for owner, _ in owners)}
        return not places.isdisjoint(self._losses.serialized)


def _units(text: bytes) -> int:
    items, lists, maps = openers_in(text)
    return (
        _UNITS_FOR_A_BYTE * len(text) + _UNITS_FOR_AN_ITEM * items + _UNITS_FOR_A_LIST * lists + _UNITS_FOR_A_MAP * maps
    )


def _charge_for(result: object, at: str) -> None:
    """Parts may be shared, so a result that takes little memory can still be too large to write out."""
    try:
        size = measure(result, at)
    except Invalid as error:
        if error.code in ("too_large", "too_costly"):
            raise
    else:
        charge(_UNITS_FOR_AN_ITEM // 2 * size)


def _name_of(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else repr(annotation)


def _invalid(error: BaseException, at: str) -> Invalid:
    if is_ctrl_c(error):
        raise error
    if not isinstance(error, ValidationError):
        return Invalid.at(at, "wrong_type", f"does not fit its declared type ({type(error).__name__})")
    charge(_UNITS_FOR_A_FAULT * error.error_count())
    return _refusal(error.errors(include_input=False, include_url=False, include_context=False), at)


def _refusal(faults: list[ErrorDetails], at: str) -> Invalid:
    """Pydantic's own report quotes the value, so only its places and reasons are kept."""
    problems = [Problem("wrong_type", join(at, *fault["loc"]), fault["msg"]) for fault in faults[:100]]
    return Invalid("; ".join(map(str, problems[:5])), code="wrong_type", problems=problems)


def _require_finite(plain: Any, at: str) -> None:
    for path, part in _leaves(plain, float):
        if not isfinite(part):
            raise Invalid.at(join(at, *path), "not_portable", f"{part} is not a finite number")


def _leaves(plain: Any, kind: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The parts of one kind in a value of Python's own containers, each with its path."""
    if isinstance(plain, kind):
        yield path, plain
    elif isinstance(plain, _CONTAINERS):
        for key, item in plain.items() if isinstance(plain, dict) else enumerate(plain):
            if isinstance(item, (kind, _CONTAINERS)):
                yield from _leaves(item, kind, (*path, key))
