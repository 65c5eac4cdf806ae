"""Comparing the value that a step returned with the one that the next step would get."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

MASK = "*" * 10
"""What pydantic writes for a secret."""
_SEQUENCES = (list, tuple, deque)
_JSON = (str, int, float, bool, list, dict, type(None))
_ABSENT = object()


class Difference(NamedTuple):
    path: tuple[Any, ...]
    owners: tuple[tuple[type, str], ...]
    """The models and dataclasses that it lies in, each with its field."""


def differences(
    sent: Any, arrived: Any, declared: set[type], path: tuple[Any, ...] = (), owners: tuple[tuple[type, str], ...] = ()
) -> Iterator[Difference]:
    """A subclass that the type does not name arrives as its base, and what is untyped arrives as its JSON."""
    if type(sent) in _JSON and type(sent) is type(arrived) and type(sent) not in (list, dict):
        if sent != arrived:
            yield Difference(path, owners)
    elif type(arrived) in declared:
        if type(sent) is not type(arrived) and (type(sent) in declared or not isinstance(sent, type(arrived))):
            yield Difference(path, (*owners, (type(sent), "")))
            return
        before, after = attributes_of(sent), attributes_of(arrived)
        for name in before | after if type(sent) is type(arrived) else after:
            inside = (*owners, (type(arrived), name))
            yield from differences(before.get(name), after.get(name), declared, (*path, name), inside)
    elif isinstance(sent, Mapping) and isinstance(arrived, Mapping):
        for key, item in sent.items():
            found = arrived[key] if key in arrived else arrived.get(as_key(key), _ABSENT)
            yield from differences(item, found, declared, (*path, key), owners)
    elif isinstance(sent, _SEQUENCES) and isinstance(arrived, _SEQUENCES) and len(sent) == len(arrived):
        for index, (item, found) in enumerate(zip(sent, arrived, strict=True)):
            yield from differences(item, found, declared, (*path, index), owners)
    elif not _is_same(sent, arrived):
        yield Difference(path, owners)


def masked_secrets(loaded: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    if _is_masked(loaded):
        yield path
    elif isinstance(loaded, (*_SEQUENCES, set, frozenset)):
        for index, item in enumerate(loaded):
            yield from masked_secrets(item, (*path, index))
    elif isinstance(loaded, Mapping) or is_record(loaded):
        for key, item in (loaded if isinstance(loaded, Mapping) else attributes_of(loaded)).items():
            yield from masked_secrets(item, (*path, key))


def _is_masked(thing: Any) -> bool:
    return hasattr(type(thing), "get_secret_value") and thing.get_secret_value() in (MASK, MASK.encode())


def is_record(thing: Any) -> bool:
    return isinstance(thing, BaseModel) or dataclasses.is_dataclass(type(thing))


def attributes_of(instance: Any) -> dict[str, Any]:
    if isinstance(instance, BaseModel):
        own = {name: value for name, value in vars(instance).items() if name in type(instance).model_fields}
        computed = {each.alias or name for name, each in type(instance).model_computed_fields.items()}
        return {name: value for name, value in (instance.model_extra or {}).items() if name not in computed} | own
    return {field.name: getattr(instance, field.name, None) for field in dataclasses.fields(instance)}


def as_key(key: object) -> object:
    try:
        return next(iter(to_jsonable_python({key: None})))
    except (TypeError, ValueError):
        return key


def _is_same(sent: Any, arrived: Any) -> bool:
    if _is_masked(arrived):
        return True  # the step that takes it refuses it, and the step that gave it need not block
    if isinstance(sent, datetime) and isinstance(arrived, datetime) and sent.tzinfo and arrived.tzinfo:
        return not sent - arrived  # == is false across zones in the hour that a change of the clock repeats
    try:
        if sent == arrived:
            return True
        is_untyped = type(arrived) in _JSON and not hasattr(sent, "get_secret_value")
        return is_untyped and to_jsonable_python(sent, by_alias=True) == arrived
    except Exception:  # a type of the host's may have no plain equality
        return type(sent) is type(arrived)
