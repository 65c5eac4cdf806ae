"""Shapes that cross the edge of a formula: a value as it leaves, and a script's variable as it is packed or unpacked.

A packed value has the shape of its JSON, so that paths, appends and repeats treat it like any other. Only an infinity
or a NaN is counted as the float that it stands for, since every float would otherwise seem to be a map as well.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from spectre.analysis.formulas.python_types import (
    SCALAR,
    ZONES,
    collection,
    key_types,
    retyped,
    types_of,
)
from spectre.analysis.shapes import (
    ABSENT,
    ANY,
    ANY_LIST,
    INTEGER,
    PLAIN,
    STRING,
    UNKNOWN,
    Parts,
    Shape,
    Shapes,
    parts,
    record,
)
from spectre.formulas.packing import MARK

_FORMATS = {"Decimal": "decimal", "datetime": "date-time", "date": "date", "time": "time", "UUID": "plain"}
_UNPORTABLE = ZONES | {"timedelta"}
_SCALAR_TAGS = {
    **{name: MARK + name.lower() for name in ("Decimal", "datetime", "date", "time", "timedelta", "timezone", "UUID")},
    "ZoneInfo": f"{MARK}zone",
}
_TAGGED = {tag: name for name, tag in _SCALAR_TAGS.items()}
_TAGGED |= {MARK + name: name for name in ("tuple", "set", "range", "float")}
OTHER_KEYS = "other keys"


class Left(NamedTuple):
    shape: Shape
    lost: frozenset[str]
    """The types in it that cannot leave, and OTHER_KEYS for keys that are not strings."""


class Crossing:
    """Shapes share their parts, so each part is converted once."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self.left, self.packed, self.unpacked = cache(self._left), cache(self._packed), cache(self._unpacked)

    def _converted(self, inside: Parts, convert: Callable[[Shape], Shape]) -> Parts:
        """With plain types. It is the same object if nothing changes."""
        before = inside.listed()
        self._shapes.spend(1 + len(before))
        after, rest = {key: convert(shape) for key, shape in before.items()}, convert(inside.rest)
        if after == before and rest is inside.rest:
            return inside if inside.types == PLAIN else replace(inside, types=PLAIN)
        return parts(after.items(), rest)

    def _rebuilt(self, shape: Shape, scalars: frozenset[str], *others: Shape, **inside: Parts | None) -> Shape:
        """Without some of its scalars, with new parts, and with other alternatives."""
        self._shapes.spend(1)
        kinds = shape.kinds - scalars
        if (kinds, inside["map"], inside["list"]) != (shape.kinds, shape.map, shape.list):
            shape = replace(shape, kinds=kinds, **inside)
        return self._shapes.union(shape, *others)

    def _left(self, shape: Shape) -> Left:
        lost = set(shape.kinds & _UNPORTABLE)
        if shape.map and key_types(shape.map) - {"str", "any"}:
            lost.add(OTHER_KEYS)

        def leave(inside: Parts | None) -> Parts | None:
            emptied = []

            def convert(inner: Shape) -> Shape:
                found = self.left(inner)
                lost.update(found.lost)
                if inner.can_exist and not (found.shape.kinds or found.shape.can_exist):
                    emptied.append(inner)
                return found.shape

            converted = inside and self._converted(inside, convert)
            return None if emptied else converted

        texts = [
            Shape(STRING.kinds, formats=frozenset([_FORMATS[kind]])) for kind in sorted(shape.kinds & _FORMATS.keys())
        ]
        found = self._rebuilt(shape, _UNPORTABLE.union(_FORMATS), *texts, map=leave(shape.map), list=leave(shape.list))
        return Left(found, frozenset(lost))

    def _packed(self, shape: Shape) -> Shape:
        tagged = [record(**{_SCALAR_TAGS[kind]: ANY}) for kind in sorted(shape.kinds & _SCALAR_TAGS.keys())]
        items = entries = None
        if shape.list:
            items, types = self._converted(shape.list, self.packed), types_of(Shape(list=shape.list))
            tagged += [record(**{MARK + name: Shape(list=items)}) for name in sorted(types & {"tuple", "set"})]
            tagged += [record(**{f"{MARK}range": ANY_LIST})] if "range" in types else []
            tagged += [] if types & {"list", "tuple", "set", "range"} else [ANY]
            items = items if "list" in types else None
        if shape.map:
            entries = self._converted(shape.map, self.packed)
            if any(key.startswith(MARK) for key in entries.listed()):
                entries = parts((), UNKNOWN)
        return self._rebuilt(shape, frozenset(_SCALAR_TAGS), *tagged, map=entries, list=items)

    def _unpacked(self, shape: Shape) -> Shape:
        items = shape.list and self._converted(shape.list, self.unpacked)
        if shape.map is None:
            return self._rebuilt(shape, frozenset(), map=None, list=items)
        listed = shape.map.listed()
        self._shapes.spend(len(listed))
        marked = {key: inner for key, inner in listed.items() if key.startswith(MARK) and inner.can_exist}
        plain = {key: inner for key, inner in listed.items() if not key.startswith(MARK)}
        required = {key for key, inner in listed.items() if inner.kinds.isdisjoint(ABSENT)}
        is_open = shape.map.rest.can_exist
        if not marked.keys() <= _TAGGED.keys():
            return self._rebuilt(shape, frozenset(), ANY, map=None, list=items)
        others = [self._untagged(_TAGGED[tag], inner.present) for tag, inner in marked.items()]
        entries = None
        if required.isdisjoint(marked) and (plain or is_open or not marked):
            entries = self._converted(parts(plain.items(), shape.map.rest) if marked else shape.map, self.unpacked)
        # Keys that are not listed may be marked ones, and a union of tags cannot be told from one with an empty map.
        if entries and is_open:
            entries = replace(entries, types=frozenset(["any"]))
        if not required and (is_open or not entries):
            others.append(ANY)
        return self._rebuilt(shape, frozenset(), *others, map=entries, list=items)

    def _untagged(self, name: str, contents: Shape) -> Shape:
        if name in SCALAR:
            return SCALAR[name]
        if name == "range":
            return collection(self._shapes, [name], INTEGER)
        items = self.unpacked(contents)
        if items.list is None or types_of(items) != {"list"}:
            return collection(self._shapes, [name], ANY)
        if name == "set":
            return collection(self._shapes, [name], self._shapes.item(items))
        return retyped(items.list, [name])
