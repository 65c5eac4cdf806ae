"""Attributes, indexes, slices and unpacking."""

from collections.abc import Collection

from spectre.analysis.formulas.faults import Operand, Point, Words, is_or_may_be
from spectre.analysis.formulas.lengths import whole_number
from spectre.analysis.formulas.marked import conversion_hint
from spectre.analysis.formulas.places import Variable
from spectre.analysis.formulas.python_types import (
    HASHABLE,
    INTEGERS,
    ITERABLES,
    ORDERED,
    SCALAR,
    collection,
    described,
    exact_items,
    items_of,
    key_types,
    only,
    only_string,
    types_of,
)
from spectre.analysis.formulas.signatures import ATTRIBUTES, METHODS
from spectre.analysis.shapes import ANY, MAX_LISTED, NEVER, STRING, Parts, Shape
from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.tree import Part


def require(point: Point, operand: Operand, allowed: Collection[str], need: str) -> Shape:
    """Report the alternatives whose types are not allowed, and give the others. `need` ends the message."""
    types = types_of(operand.shape)
    if not (wrong := types.difference(allowed, ["any"])):
        return operand.shape
    certain = wrong == types

    def message(words: Words) -> str:
        hint = conversion_hint(words, operand) if "str" in wrong else ""
        return f"{words.show(operand.part)} {is_or_may_be(certain)} {described(wrong)}, {need}{hint}"

    point.report("wrong_type", message, certain, operand.part)
    return ANY if certain else only(operand.shape, allowed)


def iterable(point: Point, operand: Operand) -> Shape:
    return require(point, operand, ITERABLES, "which cannot be looped over")


def require_member(point: Point, owner: Operand, name: str, having: Collection[str], what: str) -> None:
    """Report the types of an owner that are not among those `having` a method or an attribute."""
    types = types_of(owner.shape)
    if not (wrong := types.difference(having, ["any"])):
        return
    certain = wrong == types

    def message(words: Words) -> str:
        methods = [method for own in sorted(wrong) for method in METHODS.get(own, ())]
        attributes = [attribute for own in sorted(wrong) for attribute in ATTRIBUTES.get(own, ())]
        if name in methods:
            hint = f"; call it, as in {name}()"
        elif name in attributes:
            hint = "; leave out the brackets"
        elif name in ("length", "size") and wrong <= ITERABLES:
            hint = "; use len()"
        else:
            hint = conversion_hint(words, owner) if "str" in wrong else ""
        hint = hint or words.nearest(name, methods + attributes)
        found = f"{is_or_may_be(certain)} {described(wrong)}"
        return f"{words.show(owner.part)} {found}, which has no {what} {quote(name)}{hint}"

    point.report("wrong_type" if what == "method" else "path_missing", message, certain, owner.part)


def attribute(point: Point, node: tree.Attribute, owner: Operand) -> Shape:
    types = types_of(owner.shape)
    having = [name for name in sorted(types) if node.name in ATTRIBUTES.get(name, ())]
    require_member(point, owner, node.name, ["dict", *having], "field")
    others = [ATTRIBUTES[name][node.name] for name in having] + ([ANY] if "any" in types else [])
    found = _entry(point, node, owner, node.name, bool(others)) if owner.shape.map else NEVER
    return point.shapes.union(found, *others)


def _entry(point: Point, node: Part, owner: Operand, key: str, has_others: bool) -> Shape:
    """`has_others` says that the owner may be something besides a map, of which the read succeeds."""
    entries = owner.shape.map
    assert entries is not None
    found = entries[key]
    if "missing" in found.kinds or not found.can_exist:
        certain = not (found.can_exist or has_others)

        def message(words: Words) -> str:
            if found.can_exist and found is not entries.rest:
                hint = f"; test for it with `in`, or read it with get({quote(key)})"
            else:
                hint = key_hint(words, key, entries)
            return f"{words.show(owner.part)} {'has' if certain else 'may have'} no {quote(key)}{hint}"

        point.report("path_missing", message, certain, node)
    return found.present


def key_hint(words: Words, key: str, entries: Parts) -> str:
    known = [name for name, shape in entries.listed().items() if shape.can_exist]
    if key in METHODS["dict"]:
        return f"; to call the method, write {key}()"
    return words.nearest(key, known) or f"; it has {', '.join(map(quote, known[:12])) or 'none'}"


def index(point: Point, node: tree.Index, owner: Operand, key: Operand) -> Shape:
    shapes = point.shapes
    shape = require(point, owner, ORDERED | {"str", "dict"}, "which cannot be indexed")
    types, found = types_of(shape), [ANY] if "any" in shape.kinds else []
    if "any" not in types and "dict" not in types:
        require(point, key, INTEGERS, f"and the index of {described(types)} must be an int")
    elif types == {"dict"} and shape.map and key_types(shape.map) == {"str"}:
        require(point, key, ["str"], "and the keys of this dict are strings")
    else:
        require(point, key, HASHABLE, "which cannot be a key")
    if shape.map and (text := only_string(key.shape)) is not None:
        found.append(_entry(point, node, Operand(owner.part, shape), text, "any" in types))
    elif shape.map:
        found.append(shapes.entry(shape.map))
    if not types_of(key.shape).isdisjoint(INTEGERS | {"any"}):
        found.append(STRING if "str" in types else NEVER)
        found.append(_item(point, node, Operand(owner.part, shape)) if shape.list else NEVER)
    return shapes.union(*found)


def _item(point: Point, node: tree.Index, owner: Operand) -> Shape:
    items, position = owner.shape.list, whole_number(node.index)
    assert items is not None
    if position is None:
        return point.shapes.item(Shape(list=items))
    # There is an item -n just when there is an item n - 1.
    found = items[str(position if position >= 0 else -position - 1)]
    if "missing" in found.kinds or not found.can_exist:
        certain = not found.can_exist and types_of(owner.shape) <= ORDERED
        verb = "has" if certain else "may have"
        point.report("path_missing", lambda words: f"{words.show(owner.part)} {verb} no item {position}", certain, node)
    if position >= 0 or not found.can_exist:
        return found.present
    exact = exact_items(point.shapes, Shape(list=items))
    return exact[position] if exact else point.shapes.item(Shape(list=items))


def sliced(point: Point, owner: Operand, bounds: list[Operand]) -> Shape:
    shapes = point.shapes
    shape = require(point, owner, ORDERED | {"str"}, "which cannot be sliced")
    for bound in bounds:
        require(point, bound, INTEGERS | {"None"}, "and the bound of a slice must be an int")
    found = [ANY if "any" in shape.kinds else NEVER, SCALAR["str"] if "string" in shape.kinds else NEVER]
    if shape.list:
        sequence = Shape(list=shape.list)
        found.append(collection(shapes, types_of(sequence), shapes.item(sequence)))
    return shapes.union(*found)


def bound_by(point: Point, target: Part, item: Operand) -> dict[Variable, Shape]:
    """The variables of a `for`, given one of its items. The item's part is the target, since it has no other name."""
    shapes = point.shapes
    shapes.spend(1)
    if not isinstance(target, tree.Targets):
        return {Variable("local", tree.variables(target)[0]): item.shape}
    shape = require(point, item, ITERABLES, "which cannot be unpacked")
    exact, targets = exact_items(shapes, shape), target.targets
    has_star = any(isinstance(inner, tree.Star) for inner in targets)
    if exact is not None and not has_star and len(exact) != len(targets):
        text = f"takes {len(targets)} values, and each item has {len(exact)}"
        point.report("wrong_type", lambda words: f"{words.show(target)} {text}", True)
    by_position = not (has_star or shape.kinds or shape.map) and len(targets) <= MAX_LISTED
    any_item = items_of(shapes, shape)
    variables: dict[Variable, Shape] = {}
    for position, inner in enumerate(targets):
        if isinstance(inner, tree.Star):
            found = collection(shapes, ["list"], any_item)
        else:
            found = shape.list[str(position)].present if shape.list and by_position else any_item
        variables |= bound_by(point, inner, Operand(inner, found if found.can_exist else ANY))
    return variables
