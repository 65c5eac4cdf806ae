"""An operation's argument as a value, for the host's rules and for whoever approves the call.

Pydantic's own dump will not do. It renames, excludes and converts, so a rule would not see what the operation sees.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from copy import copy
from enum import Enum
from functools import partial
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter
from pydantic_core import to_jsonable_python

from spectre.agent.differences import as_key, attributes_of, is_record
from spectre.contracts.rules import Reader
from spectre.errors import Invalid
from spectre.values.meter import charge
from spectre.values.portable import Value, encode

_UNITS_FOR_A_PART = 1_500
_SCALARS = (str, int, float, bool, type(None))


def as_value(argument: Any, reader: Reader) -> Value:
    charge(_UNITS_FOR_A_PART)
    if type(argument) in _SCALARS:
        return argument
    if reader == "rule" and hasattr(type(argument), "get_secret_value"):
        return as_value(argument.get_secret_value(), reader)
    if isinstance(argument, Iterator):
        raise Invalid.at("input", "wrong_type", "a rule would use up an Iterable before the operation; declare a list")
    if isinstance(argument, RootModel):
        return as_value(argument.root, reader)
    if is_record(argument):
        argument = attributes_of(argument)
    if isinstance(argument, Mapping):
        return {key if type(key) is str else as_key(key): as_value(part, reader) for key, part in argument.items()}
    if isinstance(argument, list | tuple | deque):
        return [as_value(part, reader) for part in argument]
    if isinstance(argument, set | frozenset):  # its order differs between processes
        return sorted((as_value(part, reader) for part in argument), key=repr)
    if isinstance(argument, Enum):
        return as_value(argument.value, reader)
    if isinstance(argument, bytes):
        return argument.decode(errors="backslashreplace")
    return to_jsonable_python(argument, fallback=_written)


def _written(thing: object) -> str:
    """A class with no text of its own gives its address, which differs on every load."""
    return type(thing).__name__ if f"{id(thing):x}" in (text := str(thing)).lower() else text


def as_shown(argument: Any, shown: Value, other: Value, is_default: bool = False) -> Any:
    """The argument, with the parts that were made anew put back as they were shown, as far as that can be done.

    Those are the parts from a `default_factory`, and those that differ in `other`, a second loading of the same input.
    Nothing is changed in place, since a default may be shared.
    """
    charge(_UNITS_FOR_A_PART)
    if isinstance(argument, RootModel):
        return _with(argument, {"root": as_shown(argument.root, shown, other, is_default)})
    if (is_record(argument) or isinstance(argument, dict)) and type(shown) is dict and type(other) is dict:
        parts, made = (attributes_of(argument), _made_by_factories(argument)) if is_record(argument) else (argument, ())
        changes = {
            key: as_shown(part, shown[name], other[name], is_default or key in made)
            for key, part in parts.items()
            if (name := key if type(key) is str else as_key(key)) in shown and name in other
        }
        return _with(argument, {key: part for key, part in changes.items() if part is not parts[key]})
    if type(argument) in (list, tuple) and all(type(it) is list and len(it) == len(argument) for it in (shown, other)):
        return type(argument)(map(partial(as_shown, is_default=is_default), argument, shown, other))
    present = as_value(argument, "person")
    if present == shown or type(present) in (list, dict) or (present == other and not is_default):
        return argument
    try:
        return TypeAdapter(type(argument)).validate_json(encode(shown))
    except (PydanticUserError, ValueError):
        return argument


def _with(whole: Any, changes: dict[Any, Any]) -> Any:
    whole = copy(whole) if changes else whole
    for key, part in changes.items():
        if isinstance(whole, dict):
            whole[key] = part
        elif isinstance(whole, BaseModel) and key not in type(whole).model_fields:
            (whole.model_extra or {})[key] = part
        else:
            object.__setattr__(whole, key, part)  # it may be frozen
    return whole


def _made_by_factories(record: Any) -> set[str]:
    if isinstance(record, BaseModel):
        made = {name for name, field in type(record).model_fields.items() if field.default_factory}
        return made - record.model_fields_set
    declared = getattr(record, "__pydantic_fields__", {})
    return {name for name, field in declared.items() if field.default_factory} | {
        field.name for field in dataclasses.fields(record) if field.default_factory is not dataclasses.MISSING
    }
