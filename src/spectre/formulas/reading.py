"""Formulas that only read a part of a value, as `order.lines[0]` does.

Where that part is there, it is the formula's value on any version of anything. So it needs no entry in the journal.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from spectre.formulas import tree
from spectre.formulas.packing import is_plain_key
from spectre.formulas.tree import Constant, Part
from spectre.values.paths import MISSING, Path, Tree, read

_ROOTS = ("input", "state", "last_result")
_SCALARS = (str, int, float, bool, type(None))


class PlainRead(NamedTuple):
    root: str
    path: Path
    keys: tuple[str | int, ...]
    """Those from the first index on."""
    types: tuple[type, ...] = ()
    """What the part must be, if the formula would otherwise convert it."""

    def value(self, scope: Mapping[str, Any]) -> Any:
        """MISSING if the formula must be evaluated after all."""
        root = scope[self.root]
        value = root.read(self.path) if type(root) is Tree else read(root, self.path)
        for key in self.keys:
            if type(key) is str and type(value) is dict:
                value = value.get(key, MISSING)
            elif type(key) is int and type(value) is list and key < len(value):
                value = value[key]
            else:
                return MISSING
        return value if not self.types or type(value) in self.types else MISSING


def plain_read(part: Part) -> PlainRead | None:
    is_packed = isinstance(part, tree.Pack)
    part = part.value if isinstance(part, tree.Pack) else part
    match part:
        case tree.Call("list", [inner], ()):
            part, is_listed = inner, True
        case _:
            is_listed = False
    keys: list[str | int] = []
    is_unpacked = False
    while not isinstance(part, tree.Root):
        match part:
            case tree.Attribute(inner, key) | tree.Index(inner, Constant(str(key))) if (
                is_plain_key(key) and not key.isdigit()
            ):
                keys.insert(0, key)
            case tree.Index(inner, Constant(int(index))) if type(index) is int and index >= 0:
                keys.insert(0, index)
            case tree.Unpack(inner) if not is_unpacked:
                is_unpacked = True
            case _:
                return None
        part = inner
    if part.name not in _ROOTS or (is_listed and is_packed != is_unpacked):
        return None
    first_index = next((at for at, key in enumerate(keys) if type(key) is int), len(keys))
    types = (list,) if is_listed else () if is_packed == is_unpacked else _SCALARS
    return PlainRead(part.name, tuple(map(str, keys[:first_index])), tuple(keys[first_index:]), types)
