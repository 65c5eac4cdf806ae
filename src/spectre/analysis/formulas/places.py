"""The parts of a formula that name a value: a variable, and keys under it."""

from collections.abc import Iterator
from typing import NamedTuple

from spectre.formulas import tree
from spectre.formulas.tree import Constant, Part
from spectre.values.meter import charge
from spectre.values.paths import Path

_PART = 3_000  # units of work


class Variable(NamedTuple):
    """A root such as `state`, a comprehension's own variable, or a script's, which is packed at `path` in a root."""

    kind: str
    name: str
    path: Path = ()


class Place(NamedTuple):
    variable: Variable
    path: Path
    by_get: bool = False
    """The last key is read with `get`, so a missing one gives None."""


def place_of(part: Part) -> Place | None:
    keys: list[str] = []
    by_get = isinstance(part, tree.MethodCall)
    while True:
        match part:
            case tree.Attribute(inner, key) | tree.Index(inner, Constant(str(key))):
                pass
            case tree.MethodCall(inner, "get", [Constant(str(key))], ()):
                pass
            case _:
                variable = variable_of(part)
                return variable and Place(variable, tuple(reversed(keys)), by_get)
        keys.append(key)
        part = inner


def variable_of(part: Part) -> Variable | None:
    match part:
        case tree.Root(name):
            return Variable("root", name)
        case tree.Local(name):
            return Variable("local", name)
        case tree.Unpack(packed) if found := tree.static_path(packed):
            return Variable("packed", *found)
    return None


def member_tested(part: Part) -> Place | None:
    """The entry that `"key" in owner` asks for."""
    match part:
        case tree.Compare(["in" | "not in"], [Constant(str(key)), owner]) if place := place_of(owner):
            return Place(place.variable, (*place.path, key))
    return None


def places_in(part: Part) -> Iterator[Place]:
    pending = [part]
    while pending:
        charge(_PART)
        if place := place_of(part := pending.pop()) or member_tested(part):
            yield place
        else:
            pending += tree.children(part)


def size_of(part: Part) -> int:
    return 1 + sum(map(size_of, tree.children(part)))


def roots_read(part: Part) -> Iterator[tuple[str, Path]]:
    """Each root that it reads, with as much of the path as is plain from the text."""
    for variable, path, _ in places_in(part):
        if variable.kind != "local":
            yield variable.name, (*variable.path, *path)
