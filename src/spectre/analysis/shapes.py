"""Shapes: what is known of a value before it exists. A shape allows at least every value that can really occur."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, TypeAlias
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from spectre.values.meter import charge
from spectre.values.paths import Path
from spectre.values.portable import Value

MAX_DEPTH = 24
MAX_LISTED = 64
"""How many of a list's items, or of a string's possible values, are told apart."""
ABSENT = frozenset({"missing", "unsaid"})
PLAIN = frozenset({"plain"})
_LEVELS = 3
_STEP, _KEY, _ENTRY = 4_000, 2_000, 1_000  # units of work
_SCALARS = {type(None): "null", bool: "boolean", int: "integer", float: "fraction"}

Trie: TypeAlias = dict[Any, Any]
"""Shapes by key, under three levels of hash digits, so that a write or a union copies little of a large state."""
_EMPTY: Trie = {}


class Shape(Struct, frozen=True, eq=False):
    """The alternatives for a value: `kinds`, and a map or a list if it has their parts.

    Besides the scalars, a kind is `any` (untyped), `missing` (there may be no value) or `unsaid` (likewise, but no
    type says so, so it is not worth a warning). A `float` comes from a formula, and may be whole or a `fraction`.
    Shapes are compared by identity.
    """

    kinds: frozenset[str] = frozenset()
    strings: frozenset[str] | None = None
    """If the strings that it can be are known."""
    map: "Parts | None" = None
    list: "Parts | None" = None
    formats: frozenset[str] = PLAIN
    """What its strings may be marked as, such as `decimal` or `date`."""

    @property
    def depth(self) -> int:
        return max(self.map.depth if self.map else 0, self.list.depth if self.list else 0)

    @property
    def can_exist(self) -> bool:
        return self.map is not None or self.list is not None or not self.kinds <= ABSENT

    @property
    def present(self) -> "Shape":
        return self if self.kinds.isdisjoint(ABSENT) else replace(self, kinds=self.kinds - ABSENT)

    def __str__(self) -> str:
        names = {"null": "null", "boolean": "a boolean", "fraction": "a number", "string": "a string", "any": "untyped"}
        if "fraction" not in self.kinds:
            names |= {"float": "a number"} if "float" in self.kinds else {"integer": "an integer"}
        found = [name for kind, name in names.items() if kind in self.kinds]
        found += [name for name, inside in [("a map", self.map), ("a list", self.list)] if inside]
        return " or ".join(found) or "nothing"


class Parts(Struct, frozen=True, eq=False):
    """What a map holds by key, or a list by index. `rest` stands for every key that is not listed."""

    rest: Shape
    depth: int
    trie: Trie
    types: frozenset[str] = PLAIN
    """Inside a formula, the Python types that the list may have, or the map's keys."""

    def __getitem__(self, key: str) -> Shape:
        level = self.trie
        for digit in _digits(key):
            level = level.get(digit, _EMPTY)
        shape: Shape = level.get(key, self.rest)
        return shape

    def listed(self) -> dict[str, Shape]:
        return dict(sorted(_entries(self.trie, _LEVELS)))

    def put(self, key: str, shape: Shape) -> "Parts":
        charge(_KEY)
        trie = _put(self.trie, (*_digits(key), key), shape)
        return Parts(self.rest, max(self.depth, shape.depth + 1), trie, self.types)


def _digits(key: str) -> tuple[int, int, int]:
    charge(_KEY + len(key))
    code = crc32(key.encode())
    return code & 15, code >> 4 & 15, code >> 8 & 15


def _put(level: Trie, keys: tuple[Any, ...], shape: Shape) -> Trie:
    return {**level, keys[0]: _put(level.get(keys[0], _EMPTY), keys[1:], shape) if keys[1:] else shape}


def _entries(level: Trie, levels: int) -> Iterator[tuple[str, Shape]]:
    if levels:
        for inner in level.values():
            yield from _entries(inner, levels - 1)
    else:
        charge(len(level) * _ENTRY)
        yield from level.items()


def of(*kinds: str) -> Shape:
    return Shape(frozenset(kinds))


def parts(listed: Iterable[tuple[str, Shape]], rest: Shape) -> Parts:
    trie: Trie = {}
    depth = rest.depth
    for key, shape in listed:
        reduce(lambda level, digit: level.setdefault(digit, {}), _digits(key), trie)[key] = shape
        depth = max(depth, shape.depth)
    return Parts(rest, depth + 1, trie or _EMPTY)


NEVER, ANY, MISSING, UNSAID, UNKNOWN = of(), of("any"), of("missing"), of("unsaid"), of("any", "unsaid")
NULL, BOOLEAN, INTEGER, STRING = of("null"), of("boolean"), of("integer"), of("string")
ANY_MAP, ANY_LIST = Shape(map=parts((), UNKNOWN)), Shape(list=parts((), UNKNOWN))
NO_PARTS = parts((), MISSING)


def record(**fields: Shape) -> Shape:
    return Shape(map=parts(fields.items(), MISSING))


def is_index(key: str) -> bool:
    return key.isascii() and key.isdigit()


class TooIntricate(Exception):
    pass


class Shapes:
    """Operations on shapes, which share their results. Past `allowance` steps, the data flow is left unchecked."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._unions: dict[tuple[Shape, Shape], Shape] = {}
        self._entries: dict[Parts, Shape] = {}
        self._merges: dict[tuple[Shape, Shape], dict[tuple[int, int], tuple[Trie, Trie, Trie]]] = {}

    def spend(self, work: int) -> None:
        charge(work * _STEP)
        self._allowance -= work
        if self._allowance < 0:
            raise TooIntricate

    def literal(self, value: Value, depth: int = 0) -> Shape:
        charge(_STEP)
        if type(value) is str:
            return Shape(STRING.kinds, frozenset([value]))
        if type(value) in _SCALARS:
            return INTEGER if type(value) is float and value.is_integer() else of(_SCALARS[type(value)])
        if depth == MAX_DEPTH // 2:
            return ANY
        if type(value) is dict:
            return Shape(map=parts(((key, self.literal(item, depth + 1)) for key, item in value.items()), MISSING))
        first = [self.literal(item, depth + 1) for item in value[:MAX_LISTED]]
        return self.sequence(first, UNKNOWN if len(value) > MAX_LISTED else MISSING)

    def sequence(self, first: Iterable[Shape], rest: Shape) -> Shape:
        return Shape(list=parts(((str(index), shape) for index, shape in enumerate(first)), rest))

    def list_of(self, item: Shape, filled: bool) -> Shape:
        return self.sequence([item] if filled else [], self.union(item, MISSING))

    def item(self, shape: Shape) -> Shape:
        """Any one item of a list."""
        return self.union(self.entry(shape.list) if shape.list else NEVER, ANY if "any" in shape.kinds else NEVER)

    def entry(self, inside: Parts) -> Shape:
        """Any one value that a map or a list holds."""
        if inside not in self._entries:
            found = [inside.rest, *inside.listed().values()]
            self.spend(len(found))
            self._entries[inside] = self.union(*found).present
        return self._entries[inside]

    def child(self, shape: Shape, key: str) -> Shape:
        """What reading one key gives."""
        if shape.map and not (shape.kinds or shape.list):
            return shape.map[key]
        found = [shape.map[key]] if shape.map else []
        if shape.list:
            found.append(shape.list[key] if is_index(key) else MISSING)
        if shape.kinds:
            found.append(UNKNOWN if "any" in shape.kinds else NEVER)
            found.append(MISSING if shape.kinds - UNKNOWN.kinds else UNSAID if "unsaid" in shape.kinds else NEVER)
        return self.union(*found)

    def write(self, shape: Shape, path: Path, value: Shape) -> Shape:
        """After a write that succeeded: NEVER if none can."""
        if len(path) + value.depth > MAX_DEPTH:
            path, value = path[:MAX_DEPTH], ANY
        if not path:
            return value
        key, found = path[0], []
        maps = [shape.map, ANY_MAP.map if "any" in shape.kinds else None]
        for before in [*maps, NO_PARTS if shape.kinds & ABSENT else None]:
            if before and (inner := self.write(before[key], path[1:], value)) is not NEVER:
                found.append(Shape(map=before.put(key, inner)))
        if is_index(key) and "any" in shape.kinds:
            return ANY
        if is_index(key) and shape.list and shape.list[key].can_exist:
            inner = self.write(shape.list[key].present, path[1:], value)
            found.append(NEVER if inner is NEVER else Shape(list=shape.list.put(key, inner)))
        return self.union(*found)

    def union(self, *shapes: Shape) -> Shape:
        """It is the first shape itself if the others add nothing, which is how a loop is seen to have settled."""
        return reduce(self._union, shapes, NEVER)

    def _union(self, a: Shape, b: Shape) -> Shape:
        if a is b or b is NEVER:
            return a
        if a is NEVER:
            return b
        if (known := self._unions.get((a, b))) is not None:
            return known
        self.spend(1)
        charge(sum(len(shape.strings or ()) for shape in (a, b)) * _ENTRY // 10)
        sets = [shape.strings for shape in (a, b) if "string" in shape.kinds]
        strings = None if None in sets or not sets else frozenset().union(*filter(None, sets))
        if strings and len(strings) > MAX_LISTED and strings != a.strings:
            strings = None
        formats = a.formats | b.formats if len(sets) == 2 else a.formats if "string" in a.kinds else b.formats
        after = (a.kinds | b.kinds, strings, self._parts(a.map, b.map), self._parts(a.list, b.list), formats)
        self._unions[a, b] = a if after == (a.kinds, a.strings, a.map, a.list, a.formats) else Shape(*after)
        return self._unions[a, b]

    def _parts(self, a: Parts | None, b: Parts | None) -> Parts | None:
        if a is None or b is None or a is b:
            return a or b
        rest, trie = self._union(a.rest, b.rest), self._merge(a.trie, b.trie, a.rest, b.rest, _LEVELS)
        if rest is a.rest and trie is a.trie and b.types <= a.types:
            return a
        return Parts(rest, max(a.depth, b.depth), trie, a.types | b.types)

    def _merge(self, a: Trie, b: Trie, a_rest: Shape, b_rest: Shape, levels: int) -> Trie:
        changes: Trie = {}
        if levels:
            known = self._merges.setdefault((a_rest, b_rest), {})
            for digit in a | b:
                before, other = a.get(digit, _EMPTY), b.get(digit, _EMPTY)
                if before is not other:
                    if (memo := known.get(pair := (id(before), id(other)))) is None:
                        after = self._merge(before, other, a_rest, b_rest, levels - 1)
                        memo = known[pair] = (after, before, other)  # held, so that their ids stay theirs
                    if memo[0] is not before:
                        changes[digit] = memo[0]
        else:
            for key in a | b:
                if (shape := self._union(a.get(key, a_rest), b.get(key, b_rest))) is not a.get(key):
                    changes[key] = shape
        self.spend(1 + (len(a) + len(b)) // 8)
        return a | changes if changes else a
