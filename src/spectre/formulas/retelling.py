"""A part of a compiled script's formula, as the script has it."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from spectre.formulas import tree
from spectre.formulas.tree import Constant, Local, Part, rewritten

_STATE = tree.Root("state")


def as_written(part: Part, name_of: Callable[[str], str], items: Collection[str], roots: Mapping[str, str]) -> Part:
    """`name_of` names the variable at a key of the state. Those among `items` lie beside their index.

    `roots` has what the script calls `last_result` and the like.
    """

    def inner(held: Any) -> Any:
        return rewritten(held, replace)

    def whole(held: Part) -> Part:
        found: Part = inner(held)
        return found

    def replace(part: Part) -> Part | None:
        match part:
            case tree.Root(name) if name in roots:
                return Local(roots[name])
            case tree.Attribute(owner, "item") if (key := _state_key(owner)) is not None and key in items:
                return Local(name_of(key))
            case _ if (key := _state_key(part)) is not None:
                return Local(name_of(key))
            case tree.Pack(value) | tree.Unpack(value) | tree.Call("$timeout" | "$instant" | "$duration", [value]):
                return whole(value)
            case tree.Call("$operand", [_, _, value, _]) | tree.Call("$constant" | "$json" | "$listed", [value]):
                return whole(value)
            case tree.Call("$keywords", (), keywords):
                return tree.Call("dict", (), inner(keywords))
            case tree.Call("$counted", [counted]):
                return tree.Call("Counter", (inner(counted),), ())
            case tree.Call("$week", [day]):
                return tree.MethodCall(inner(day), "isocalendar", ())
            case tree.Call("$has", [owner, Constant(str(method))]):
                return tree.Attribute(inner(owner), method)
            case tree.Call("$key", [owner, index, *_]):
                return tree.Index(inner(owner), inner(index))
            case tree.Call("$changed", [owner, Constant("__setitem__" | "__delitem__" | "through"), index, *_]):
                return tree.Index(inner(owner), inner(index))
            case tree.Call("$changed", [owner, Constant(str(method)), *given], keywords):
                return tree.MethodCall(inner(owner), method, inner(tuple(given)), inner(keywords))
            case tree.Call("$taken" | "$lacks" as name, [owner, *given]):
                return tree.MethodCall(inner(owner), "pop" if name == "$taken" else "add", inner(tuple(given)))
        return None

    return whole(part)


def _state_key(part: Part) -> str | None:
    match part:
        case tree.Attribute(owner, key) | tree.Index(owner, Constant(str(key))) if owner == _STATE:
            return key
    return None
