"""Paths into values, and a value that can be written to without being copied or measured again."""

import re
from enum import Enum
from typing import Final, TypeAlias

from spectre.errors import Invalid, join, quote
from spectre.values.meter import charge, pace
from spectre.values.portable import (
    MAX_DEPTH,
    Value,
    encode,
    kind_of,
    measure,
    size_of,
    too_large,
    value_limit,
)

Path: TypeAlias = tuple[str, ...]


class Missing(Enum):
    MISSING = "missing"


MISSING: Final = Missing.MISSING
_NEGATIVE = re.compile(r"-[0-9]+")
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
# Units of work.
_READ_KEY, _WRITE_KEY, _COPY_MEMBER, _ENCODE_BYTE = 1_000, 2_500, 30, 6
_FEW_WRITES = 64


def parse_path(raw: object, at: str) -> Path:
    """A path from a dotted string or a list of keys."""
    if isinstance(raw, str):
        keys = raw.split(".")
        if "" in keys:
            raise Invalid.at(at, "invalid_path", f"{quote(raw)} has an empty key")
    elif isinstance(raw, list | tuple) and all(type(key) in (str, int) for key in raw):
        keys = [str(key) for key in raw]
    else:
        raise Invalid.at(at, "invalid_path", "must be a dotted string or a list of keys")
    charge(len(keys) * _READ_KEY)
    if len(keys) > MAX_DEPTH:
        raise Invalid.at(at, "too_deep", f"is longer than the limit of {MAX_DEPTH} keys")
    if any(_NEGATIVE.fullmatch(key) for key in keys):
        raise Invalid.at(at, "negative_index", "an index may not be negative")
    return tuple(keys)


def child(value: Value, key: str) -> Value:
    if type(value) is dict:
        return value.get(key, MISSING)
    if type(value) is list and _INDEX.fullmatch(key) and int(key) < len(value):
        return value[int(key)]
    return MISSING


def read(value: Value, path: Path) -> Value:
    """What is at a path, or MISSING."""
    for key in path:
        value = child(value, key)
    return value


class Tree:
    """An immutable value with its size. Writes lie over the original, so one costs only what it writes.

    How the writes lie depends on when the loop was last loaded. So the work that follows from it is paced and never
    charged: it is at most a copy or an encoding of what was charged for when it was written.
    """

    __slots__ = ("_base", "_whole", "_written", "size")

    def __init__(self, base: Value, size: int | None = None, written: "dict[str, Tree] | None" = None) -> None:
        self._base = base
        self._written = written or {}
        self._whole = MISSING if written else base
        self.size = size_of(base) if size is None else size
        """Zero for an inner Tree that has not been measured."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.size == other.size and encode(self.value) == encode(other.value)

    @property
    def value(self) -> Value:
        if self._whole is MISSING:
            pace((len(self._base) + 10 * len(self._written)) * _COPY_MEMBER)
            whole = self._base.copy()
            for key, tree in self._written.items():
                if type(whole) is dict:
                    whole[key] = tree.value
                else:
                    whole[int(key) : int(key) + 1] = [tree.value]  # appended items come in order
            self._whole = whole
        return self._whole

    def read(self, path: Path) -> Value:
        tree = self
        for index, key in enumerate(path):
            if key not in tree._written:
                return read(tree._base, path[index:])
            tree = tree._written[key]
        return tree.value

    def holder(self, path: Path) -> tuple[type, int]:
        """The type of the map or list at a path, and how many members it has, without putting it together."""
        tree = self._at(path)
        return type(tree._base), tree._count()

    def _at(self, path: Path) -> "Tree":
        tree = self
        for index, key in enumerate(path):
            if key not in tree._written:
                return Tree(read(tree._base, path[index:]), 0)
            tree = tree._written[key]
        return tree

    def _count(self) -> int:
        if type(self._base) is dict:
            return len(self._base) + sum(key not in self._base for key in self._written)
        return max(len(self._base), 1 + max(map(int, self._written), default=-1))

    def require_writable(self, path: Path) -> None:
        if len(path) > 1 or type(self._base) is not dict:
            self.existing(path)

    def existing(self, path: Path) -> int:
        """How many keys of a path exist. Refuses a path that cannot be written."""
        written, base = self._written, self._base
        for index, key in enumerate(path):
            if key in written:
                written, base = written[key]._written, written[key]._base
            elif (inner := child(base, key)) is not MISSING:
                written, base = {}, inner
            elif type(base) is dict:
                return index
            else:
                message = f"cannot be written, because {quote(join('state', *path[:index]))} is {kind_of(base)}"
                raise Invalid.at(join("state", *path), "unwritable_path", message)
        return len(path)

    def length(self, path: Path) -> int | None:
        """That of the list at a path, or None if nothing is there. Refuses any other value."""
        tree = self._at(path)
        if tree._base is MISSING:
            return None
        if type(tree._base) is not list:
            raise Invalid.at(join("state", *path), "wrong_type", f"must be a list, and is {kind_of(tree._base)}")
        return tree._count()

    def write(self, path: Path, value: Value, *, checks: bool = True, appends: bool = False) -> "Tree":
        """A new Tree with `value` at `path`. Missing maps are created. Without `checks`, it is known to fit.

        With `appends`, the path ends in the `length` of the list that it adds to.
        """
        charge((1 + len(path)) * _WRITE_KEY)
        if not appends:
            self.require_writable(path)
        size = measure(value, ".".join(("state", *path)), depth=MAX_DEPTH - len(path)) if checks else size_of(value)
        tree = self._put(path, Tree(value, size))[0] if path else Tree(value, size)
        if checks and tree.size > value_limit():
            raise too_large("state", value_limit(), tree.size)
        return tree

    def _put(self, path: Path, leaf: "Tree") -> "tuple[Tree, int]":
        """The new Tree, and by how many bytes it is larger."""
        key, growth = path[0], 0
        old = self._written.get(key)
        if old is None and (inner := child(self._base, key)) is not MISSING:
            old = Tree(inner, 0)
        elif old is None:
            old, growth = Tree({}, 2), len("{}")
            if type(self._base) is dict:
                growth += len(encode(key)) + len(":")
            if self._base or self._written:
                growth += len(",")
        if len(path) > 1:
            new, inside = old._put(path[1:], leaf)
        else:
            new, inside = leaf, leaf.size - (old.size or old._measured())
        growth += inside
        size = self.size + growth if self.size else 0
        # Each write copies the table of writes, so a long table is folded into the original.
        if len(self._written) > _FEW_WRITES and len(self._written) ** 2 > len(self._base):
            return Tree(self.value, size, {key: new}), growth
        return Tree(self._base, size, {**self._written, key: new}), growth

    def _measured(self) -> int:
        self.size = len(encode(self.value))
        pace(self.size * _ENCODE_BYTE)
        return self.size
