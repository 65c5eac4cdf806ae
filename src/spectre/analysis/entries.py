"""What a `set` makes of the list or map that it adds an entry to."""

from functools import reduce

from spectre.analysis.shapes import (
    ABSENT,
    ANY,
    NEVER,
    NO_PARTS,
    STRING,
    UNSAID,
    Parts,
    Shape,
    Shapes,
    parts,
)
from spectre.program.nodes import Set


def target_of(shapes: Shapes, node: Set, state: Shape) -> Shape:
    """What is at its `save_as` before it runs."""
    return reduce(shapes.child, node.save_as, state)


def after_set(shapes: Shapes, node: Set, state: Shape, key: Shape | None, value: Shape) -> Shape:
    """What is at its `save_as` afterwards: NEVER if it cannot succeed."""

    def changed(before: Shape) -> Shape:
        if not node.append:
            return value
        if not (before.list or before.kinds & (ABSENT | ANY.kinds)):
            return NEVER
        return shapes.list_of(shapes.union(shapes.item(before), value), filled=True)

    def perhaps_changed(inside: Parts, grows: bool) -> Parts:
        def either(before: Shape) -> Shape:
            return shapes.union(before, changed(before)) if grows or before.can_exist else before

        listed = inside.listed()
        shapes.spend(1 + len(listed))
        rest = either(inside.rest if inside.rest.can_exist or not grows else UNSAID)
        return parts(((name, either(before)) for name, before in listed.items()), rest)

    if key is None:
        return changed(target_of(shapes, node, state)) if node.append else value
    target = target_of(shapes, node, state)
    if "any" in target.kinds:
        return ANY
    found = [Shape(list=perhaps_changed(target.list, grows=False))] if target.list else []
    is_one_string = key.kinds == STRING.kinds and len(key.strings or ()) == 1
    for entries in filter(None, [target.map, NO_PARTS if target.kinds & ABSENT else None]):
        if not (key.strings and is_one_string):
            found.append(Shape(map=perhaps_changed(entries, grows=True)))
        elif (entry := changed(entries[name := min(key.strings)])).can_exist:
            found.append(Shape(map=entries.put(name, entry)))
    return shapes.union(*found)
