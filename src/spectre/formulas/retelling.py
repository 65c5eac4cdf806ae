"""A part of a compiled script's formula, as the script has it."""

from collections.abc import Callable, Collection
from typing import Any

from spectre.formulas import tree
from spectre.formulas.tree import Constant, Local, Part, rewritten


def as_written(part: Part, name_of: Callable[[str], str], items: Collection[str], last_call: str) -> Part:
    """`name_of` names the variable at a key of the state. Those among `items` lie beside their index."""

    def inner(held: Any) -> Any:
        return rewritten(held, replace)

    def whole(held: Part) -> Part:
        found: Part = inner(held)
        return found

    def replace(part: Part) -> Part | None:
        match part:
            case tree.Root("last_result"):
                return Local(last_call)
            case tree.Attribute(owner, "item") if (key := _state_key(owner)) is not None and key in items:
                return Local(name_of(key))
            case _ if (key := _state_key(part)) is not None:
                return Local(name_of(key))
            case tree.Pack(value) | tree.Unpack(value) | tree.Call("$timeout" | "$instant" | "$duration", [value]):
                return whole(value)
            case tree.Call("$operand", [_, _, value, _]):
                return whole(value)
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
        case tree.Attribute(tree.Root("state"), key) | tree.Index(tree.Root("state"), Constant(str(key))):
            return key
    return None
