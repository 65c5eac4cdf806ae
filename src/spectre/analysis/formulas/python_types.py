"""Shapes as a formula sees them: each alternative has a Python type, which is known here by its name.

Inside a formula, `kinds` may also name a type that JSON lacks, the `types` of a list's parts say which kinds of
sequence it may be, and those of a map's parts give the types of its keys.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache

from msgspec.structs import replace

from spectre.analysis.shapes import (
    ABSENT,
    ANY,
    MAX_LISTED,
    MISSING,
    NEVER,
    PLAIN,
    STRING,
    UNKNOWN,
    UNSAID,
    Parts,
    Shape,
    Shapes,
    of,
    parts,
)

Types = frozenset[str]

_TYPE_OF_KIND = {
    "null": "None",
    "boolean": "bool",
    "integer": "int",
    "fraction": "float",
    "float": "float",
    "string": "str",
}
_KIND_OF_TYPE = {name: kind for kind, name in _TYPE_OF_KIND.items()}
INTEGERS = frozenset(["int", "bool"])
NUMBERS = INTEGERS | {"float", "Decimal"}
ORDERED = frozenset(["list", "tuple", "range"])
SEQUENCES = ORDERED | {"set", "dict_keys", "dict_values", "dict_items", "iterator"}
ITERABLES = SEQUENCES | {"str", "dict"}
ZONES = frozenset(["timezone", "ZoneInfo"])
_SCALARS = NUMBERS | ZONES | {"None", "str", "datetime", "date", "time", "timedelta", "UUID"}
EVERY_TYPE = _SCALARS | ITERABLES
HASHABLE = _SCALARS | {"tuple", "range"}
SCALAR = {name: of(_KIND_OF_TYPE.get(name, name)) for name in _SCALARS}
_ANY_MAP = replace(parts((), UNKNOWN), types=frozenset(["any"]))


def _named(types: Types, plain: str) -> Types:
    return frozenset(plain if name in PLAIN else name for name in types)


def _stored(types: Iterable[str], plain: str) -> Types:
    return frozenset("plain" if name == plain else name for name in types)


def types_of(shape: Shape) -> Types:
    """With `any` among them if it may be untyped."""
    return _types(shape.kinds, shape.map is not None, shape.list.types if shape.list else frozenset())


@lru_cache(1_024)
def _types(kinds: frozenset[str], has_map: bool, sequences: Types) -> Types:
    scalars = [_TYPE_OF_KIND.get(kind, kind) for kind in kinds - ABSENT]
    return _named(sequences, "list").union(scalars, ["dict"] * has_map)


def described(types: Iterable[str]) -> str:
    names = sorted(set(types) - {"any"}, key=lambda name: (name == "None", name.lower()))
    return " or ".join(name if name == "None" else f"{'an' if name[0] == 'i' else 'a'} {name}" for name in names)


def only(shape: Shape, types: Collection[str]) -> Shape:
    """The alternatives that have one of these types. What is untyped stays so."""
    kinds = frozenset(kind for kind in shape.kinds if kind == "any" or _TYPE_OF_KIND.get(kind, kind) in types)
    sequences = _named(shape.list.types, "list").intersection(types) if shape.list else None
    kept_list = retyped(shape.list, sequences).list if shape.list and sequences else None
    kept_map = shape.map if "dict" in types else None
    if (kinds, kept_map, kept_list) == (shape.kinds, shape.map, shape.list):
        return shape
    if "string" not in kinds:
        return Shape(kinds, map=kept_map, list=kept_list)
    return replace(shape, kinds=kinds, map=kept_map, list=kept_list)


def retyped(items: Parts, types: Iterable[str]) -> Shape:
    """The same items in another kind of sequence."""
    stored = _stored(types, "list")
    return Shape(list=items if stored == items.types else replace(items, types=stored))


def written_out(shapes: Shapes, types: Iterable[str], items: list[Shape]) -> Shape:
    """A sequence of just these items."""
    shapes.spend(min(len(items), MAX_LISTED))
    rest = shapes.union(*items[MAX_LISTED:], UNSAID) if items[MAX_LISTED:] else MISSING
    return retyped(parts(((str(index), item) for index, item in enumerate(items[:MAX_LISTED])), rest), types)


def collection(shapes: Shapes, types: Iterable[str], item: Shape, filled: bool = False) -> Shape:
    """A sequence whose length no type gives, so that reading an index of it draws no warning."""
    rest = shapes.union(item, UNSAID) if item.can_exist else MISSING
    return retyped(parts([("0", item)] if filled and item.can_exist else [], rest), types)


def mapping(shapes: Shapes, key: Shape, value: Shape) -> Parts:
    """A map whose keys are computed."""
    if not (key.can_exist and value.can_exist):
        return parts((), MISSING)
    return replace(parts((), shapes.union(value, UNSAID)), types=_stored(types_of(key), "str"))


def as_map(shapes: Shapes, shape: Shape) -> Parts:
    """What it holds, if it is a map."""
    if shape.map is None:
        return _ANY_MAP
    if "any" not in shape.kinds:
        return shape.map
    return shapes.union(Shape(map=shape.map), Shape(map=_ANY_MAP)).map or _ANY_MAP


def key_types(entries: Parts) -> Types:
    return _named(entries.types, "str")


def keys_of(shapes: Shapes, entries: Parts) -> Shape:
    return shapes.union(*(SCALAR.get(name, ANY) for name in sorted(key_types(entries))))


def items_of(shapes: Shapes, shape: Shape) -> Shape:
    """Any one item that a loop over it gives."""
    keys = keys_of(shapes, shape.map) if shape.map else NEVER
    return shapes.union(shapes.item(shape), keys, STRING if "string" in shape.kinds else NEVER)


def is_filled(shape: Shape) -> bool:
    """Whether a loop over it is certain to have an item."""
    return bool(shape.list and not (shape.kinds or shape.map) and shape.list["0"].kinds.isdisjoint(ABSENT))


def exact_items(shapes: Shapes, shape: Shape) -> list[Shape] | None:
    """Its items in order, if it is a sequence whose length is known."""
    if shape.kinds or shape.map or not shape.list or shape.list.rest.can_exist:
        return None
    listed = shape.list.listed()
    shapes.spend(1 + len(listed) // 2)
    items = [listed.get(str(index), MISSING) for index in range(len(listed))]
    return items if all(item.kinds.isdisjoint(ABSENT) for item in items) else None


def merged(shapes: Shapes, first: Parts, second: Parts) -> Parts:
    """What `first | second` holds."""

    def entry(old: Shape, new: Shape) -> Shape:
        if new.kinds.isdisjoint(ABSENT):
            return new
        if not new.can_exist:
            return old
        if old.can_exist:
            return shapes.union(new.present, old)
        return new

    keys = second.listed().keys() | (first.listed().keys() if second.rest.can_exist else ())
    shapes.spend(1 + 2 * len(keys))
    rest = entry(first.rest, second.rest)
    result = Parts(rest, max(first.depth, second.depth), first.trie, first.types | second.types)
    for key in sorted(keys):
        result = result.put(key, entry(first[key], second[key]))
    return result


def only_string(shape: Shape) -> str | None:
    """Its value, if it is certain to be one string."""
    if shape.kinds == STRING.kinds and shape.strings and len(shape.strings) == 1 and not (shape.map or shape.list):
        return next(iter(shape.strings))
    return None
