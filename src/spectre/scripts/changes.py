"""Turns each change in place into a `set` that saves as little as it can."""

import re

from spectre.formulas import tree
from spectre.formulas.functions import LAZY
from spectre.formulas.packing import MARK, is_plain_key
from spectre.formulas.scripting import CHANGES, THROUGH
from spectre.formulas.tree import NONE, Constant, Node
from spectre.scripts.graph import Instruction, Read, call, can_raise, compare, steps_of, unwrapped
from spectre.scripts.kinds import fact_of

_NUMBER = re.compile(r"-?\d+")
_TYPES: dict[object, str] = {"list": "list", "dict": "dict", "set": "set"}


def expand_changes(instructions: list[Instruction]) -> None:
    for instruction in instructions:
        value = instruction.reads.get("value")
        if instruction.kind == "probe" and value:
            _probe(instruction, value)
        elif instruction.kind == "change" and isinstance(value, tree.MethodCall):
            _change(instruction, value)
        elif instruction.augments and isinstance(value, tree.Binary):
            _augment(instruction, value)


def _probe(instruction: Instruction, value: Node) -> None:
    following = instruction.edges.pop("next")
    match value:
        case tree.Call("$has", [Read() as owner, Constant(str(method))]):
            is_needed = method not in CHANGES.get(_TYPES.get(owner.variable.kind, ""), ())
        case _:
            is_needed = can_raise(value)
            value = compare(tree.Items("list", (value,)), "is not", NONE)
    if is_needed:
        instruction.kind, instruction.reads = "decide", {"when": value}
        instruction.edges = {"on_true": following, "on_false": following} | instruction.edges
    else:
        instruction.kind, instruction.reads, instruction.writes = "label", {}, {}
        instruction.edges = {"next": following}


def _in_place(instruction: Instruction, value: tree.Binary) -> Node:
    """`a += b` takes more sorts of `b` than `a + b` does, and must not change what is shared."""
    left, right = fact_of(value.left), fact_of(value.right)
    if value.operator not in ("+", "-", "*", "|", "&", "^") or left.kind in ("text", "scalar"):
        return value
    if right == ("scalar", 0) and (value.operator != "*" or not instruction.is_shared):
        return value
    if not instruction.is_shared and (value.operator not in ("+", "|") or left.kind == right.kind != "unknown"):
        return value
    operand = call("$operand", value.left, Constant(value.operator), value.right, Constant(instruction.is_shared))
    return tree.Binary(value.operator, value.left, operand)


def _augment(instruction: Instruction, value: tree.Binary) -> None:
    match value:
        case tree.Binary("+", Read(variable=variable), tree.Items("list", [item])) if (
            variable.kind == "list" and variable is instruction.writes["next"] and not isinstance(item, tree.Star)
        ):
            instruction.reads["value"], instruction.fields["append"] = item, True
        case _:
            instruction.reads["value"] = _in_place(instruction, value)


def _is_static(key: Node) -> bool:
    """Whether it can be part of a path."""
    return isinstance(key, Constant) and is_plain_key(key.value) and not _NUMBER.fullmatch(str(key.value))


def _change(instruction: Instruction, change: tree.MethodCall) -> None:
    root, keys = steps_of(change.value)
    assert isinstance(root, Read)
    owners = [change.value]
    while isinstance(inner := owners[0], tree.Attribute | tree.Index):
        owners.insert(0, inner.value)
    static = next((at for at, key in enumerate(keys) if not _is_static(key)), len(keys))
    instruction.kind, instruction.writes["next"] = "set", root.variable
    instruction.path = tuple(str(key.value) for key in keys[:static] if isinstance(key, Constant))
    given, rest = change.arguments, keys[static:]
    if instruction.augments and isinstance(given[-1], tree.Binary):
        given = (*given[:-1], _in_place(instruction, given[-1]))
    is_simple = not change.keywords and not any(isinstance(argument, tree.Star) for argument in given)

    def key_for(owner: Node, key: Node, is_through: bool) -> Node:
        return call("$key", owner, key, Constant(root.variable.is_tagged), Constant(is_through))

    if change.method == "__setitem__" and not rest:
        key, instruction.reads = unwrapped(given[0]), {"value": unwrapped(given[1])}
        if isinstance(key, Constant) and _is_static(key) and not keys and root.variable.kind == "dict":
            instruction.path = (str(key.value),)
        else:
            instruction.reads["key"] = key_for(change.value, key, False)
        return
    if is_simple and len(given) == 1 and change.method == "add" and not rest:
        _add(instruction, change.value, unwrapped(given[0]))
        return
    value: Node
    if is_simple and len(given) == 1 and change.method == "append" and len(rest) <= 1:
        value, instruction.fields["append"] = unwrapped(given[0]), True
    elif change.method == "sort":
        value = tree.Call("sorted", (change.value,), change.keywords)
    else:
        value = tree.Call("$changed", (change.value, Constant(change.method), *map(_listed, given)), change.keywords)
    for position in reversed(range(static + 1, len(keys))):
        value = call("$changed", owners[position], Constant(THROUGH), keys[position], value)
    instruction.reads = {"value": value} | ({"key": key_for(owners[static], rest[0], True)} if rest else {})


def _listed(argument: Node | tree.Star) -> Node | tree.Star:
    """A generator, or the like, may only be given to a function that loops over it."""
    match argument:
        case tree.Comprehension("generator"):
            return call("list", argument)
        case tree.Call(function) if function in LAZY:
            return call("list", argument)
        case tree.Conditional(test, then, otherwise):
            return tree.Conditional(test, unwrapped(_listed(then)), unwrapped(_listed(otherwise)))
    return argument


def _add(instruction: Instruction, members: Node, member: Node) -> None:
    """A set is kept as a list, so a member that it lacks is appended."""
    edges, writes, following = instruction.edges, instruction.writes, instruction.edges["next"]
    path = (*instruction.path, f"{MARK}set")
    appending = Instruction("set", instruction.place, {"value": member}, dict(edges), dict(writes), {"append": True})
    appending.path = path
    del edges["next"], writes["next"]
    instruction.kind, instruction.path = "decide", ()
    instruction.reads = {"when": call("$lacks", members, member)}
    instruction.edges = {"on_true": appending, "on_false": following} | edges
