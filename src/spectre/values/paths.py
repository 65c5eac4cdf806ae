"""Paths into values, and a value that can be written to without being copied or measured again."""

import re
from enum import Enum
from typing import Final, TypeAlias

from spectre.errors import Invalid, join, quote
from spectre.values.portable import MAX_DEPTH, MAX_VALUE_BYTES, Value, encode, kind_of, measure, too_large

Path: TypeAlias = tuple[str, ...]


class Missing(Enum):
    MISSING = "missing"


MISSING: Final = Missing.MISSING
_NEGATIVE = re.compile(r"-[0-9]+")
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")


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
    """An immutable value with its size. Writes lie over the original, so one costs only what it writes."""

    __slots__ = ("_base", "_whole", "_written", "size")

    def __init__(self, base: Value, size: int | None = None, written: "dict[str, Tree] | None" = None) -> None:
        self._base = base
        self._written = written or {}
        self._whole = MISSING if written else base
        self.size = len(encode(base)) if size is None else size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.size == other.size and encode(self.value) == encode(other.value)

    @property
    def value(self) -> Value:
        if self._whole is MISSING:
            whole = self._base.copy()
            for key, tree in self._written.items():
                whole[key if type(whole) is dict else int(key)] = tree.value
            self._whole = whole
        return self._whole

    def read(self, path: Path) -> Value:
        tree = self
        for index, key in enumerate(path):
            if key not in tree._written:
                return read(tree._base, path[index:])
            tree = tree._written[key]
        return tree.value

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

    def write(self, path: Path, value: Value) -> "Tree":
        """A new Tree with `value` at `path`. Missing maps are created."""
        self.existing(path)
        tree = self._put(path, Tree(value, measure(value, ".".join(("state", *path)), depth=MAX_DEPTH - len(path))))
        if tree.size > MAX_VALUE_BYTES:
            raise too_large("state", MAX_VALUE_BYTES, tree.size)
        return tree

    def _put(self, path: Path, leaf: "Tree") -> "Tree":
        if not path:
            return leaf
        key = path[0]
        old = self._written.get(key)
        if old is None and (inner := child(self._base, key)) is not MISSING:
            old = Tree(inner)
        new = (old or Tree({}, 2))._put(path[1:], leaf)
        freed = old.size if old else -(len(encode(key)) + 1 + (self.size > 2))  # a new key, its colon and comma
        return Tree(self._base, self.size - freed + new.size, {**self._written, key: new})
