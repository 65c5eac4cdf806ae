"""A quick look at how large a Python object is, which runs none of the host's code and consumes no iterator."""

import gc
from collections import deque
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from itertools import chain
from typing import Any, Literal

_SCALARS = {int, float, bool, type(None)}
_SIZED = {str, bytes, list, dict, tuple, set, frozenset, deque}
_BUILT_IN = _SCALARS | _SIZED
_CHARACTERS_IN_A_PART = 32


def count_parts(thing: object, most: int) -> int | None:
    """Roughly how many parts it has, with shared ones counted each time. None if that is over `most`, or unknown."""
    parts = 0
    level: list[Any] = [thing]
    while level:
        parts += len(level)
        if parts > most:
            return None
        kinds = set(map(type, level))
        if kinds <= _SCALARS:
            break
        if not kinds <= _BUILT_IN:
            shapes = dict(zip(kinds, map(_shape_of, kinds), strict=True))
            if "unknown" in shapes.values():
                return None
            level = [part for part in level if shapes[type(part)] != "leaf"]
        length = sum([len(part) for part in level if type(part) in _SIZED])
        if dict in kinds and length <= most * _CHARACTERS_IN_A_PART:
            keys = chain.from_iterable([part for part in level if type(part) is dict])
            length += sum([len(key) for key in keys if type(key) is str])
        parts += length // _CHARACTERS_IN_A_PART
        if parts > most:
            return None
        level = gc.get_referents(*level)  # the members of containers, and the fields and class of a record
    return parts


@lru_cache(maxsize=1_024)
def _shape_of(kind: type) -> Literal["holder", "leaf", "unknown"]:
    if issubclass(kind, type | Enum):
        return "leaf"
    is_record = hasattr(kind, "__pydantic_fields__") or hasattr(kind, "__dataclass_fields__")
    if kind in _BUILT_IN or is_record or hasattr(kind, "_fields"):
        return "holder"
    return "unknown" if issubclass(kind, Iterable) else "leaf"
