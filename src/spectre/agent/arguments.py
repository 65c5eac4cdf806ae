"""An operation's argument as a value, for the host's rules and for whoever approves the call.

Pydantic's own dump will not do. It renames, excludes and converts, so a rule would not see what the operation sees.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from spectre.agent.differences import as_key, attributes_of
from spectre.contracts.rules import Reader
from spectre.errors import Invalid
from spectre.values.meter import charge
from spectre.values.portable import Value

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
    if isinstance(argument, BaseModel) or dataclasses.is_dataclass(type(argument)):
        fresh = _made_by_factories(argument) if reader == "fingerprint" else ()
        argument = {name: part for name, part in attributes_of(argument).items() if name not in fresh}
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
    """A class with no text of its own would give its address, which differs on every load."""
    kind = type(thing)
    return kind.__name__ if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__ else str(thing)


def _made_by_factories(record: Any) -> set[str]:
    if isinstance(record, BaseModel):
        return {name for name, field in type(record).model_fields.items() if field.default_factory}
    declared = getattr(record, "__pydantic_fields__", {})
    return {name for name, field in declared.items() if field.default_factory} | {
        field.name for field in dataclasses.fields(record) if field.default_factory is not dataclasses.MISSING
    }
