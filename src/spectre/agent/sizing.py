"""A quick look at how large a Python object is, which runs none of the host's code and consumes no iterator."""

import gc
from collections import deque
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import Any, Literal

_SCALARS = {int, float, bool, type(None)}
_COLLECTIONS = {list, tuple, set, frozenset, deque}
_CHARACTERS_IN_A_PART = 32


def count_parts(thing: object, most: int) -> int | None:
    """Roughly how many parts it has, with shared ones counted each time. None if that is over `most`, or unknown."""
    if type(thing) in _SCALARS:
        return 1
    parts: list[Any] = [thing]
    room = most
    for part in parts:  # the list grows as this goes
        kind: type = type(part)
        if kind is str or kind is bytes:
            room -= len(part) // _CHARACTERS_IN_A_PART
        elif kind in _SCALARS:
            pass
        elif kind is dict or kind in _COLLECTIONS:
            if len(parts) + len(part) > room:
                return None
            parts += part
            if kind is dict:
                parts += part.values()
        elif (shape := _shape_of(kind)) == "record":
            parts += gc.get_referents(part)  # its fields, however it keeps them, and its class
            if len(parts) > room:
                return None
        elif shape == "unknown":
            return None
    return len(parts) + most - room if len(parts) <= room else None


@lru_cache(maxsize=1_024)
def _shape_of(kind: type) -> Literal["record", "leaf", "unknown"]:
    if issubclass(kind, type | Enum):
        return "leaf"
    if any(hasattr(kind, mark) for mark in ("__pydantic_fields__", "__dataclass_fields__", "_fields")):
        return "record"
    return "unknown" if issubclass(kind, Iterable) else "leaf"
