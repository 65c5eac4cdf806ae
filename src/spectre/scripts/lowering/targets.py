"""Assignments, and changes in place."""

import ast

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.conversion import OPERATORS
from spectre.formulas.tree import NONE, Constant, Local, Node
from spectre.scripts.graph import REFUSED, Instruction, Read, Variable, call, can_raise, compare, record, steps_of, walk
from spectre.scripts.lowering import comprehensions, expressions, loops
from spectre.scripts.lowering.builder import Builder
from spectre.scripts.names import bound_in, dotted

SET_ITEM, DELETE_ITEM = "__setitem__", "__delitem__"
_STAND_INS = {"sort": "sorted", "extend": "list", "update": "dict"}
"""The function whose rules on generators and on `key=` hold for each method's arguments."""


def variable_for(build: Builder, name: ast.Name) -> Variable:
    found = build.frame.names.get(name.id)
    if isinstance(found, Variable):
        return found
    build.refuse(name, f"{quote(name.id)} cannot be assigned here; use another name")
    return build.temporary(name.id)


def assign(build: Builder, target: ast.expr, value: Node) -> None:
    match target:
        case ast.Name(name):
            variable, function = variable_for(build, target), build.frame.function
            if function and function.bindings.get(name) == 1:
                if (number := loops.integer(build, value)) is not None:
                    build.numbers[variable] = number
                if name not in function.changed and (length := loops.length_of(build, value)):
                    build.lengths[variable] = length[1]
            build.assign(variable, value)
        case ast.Tuple(parts) | ast.List(parts):
            _unpack(build, parts, value)
        case ast.Subscript() | ast.Attribute():
            if target in build.script.names.acting:
                value = build.saved(value)
            elif can_raise(value) and not isinstance(target.value, ast.Name):
                value = build.settled(value)
            owner, key = _entry(build, target, is_kept=False)
            change(build, owner, SET_ITEM, key, value)
        case _:
            build.refuse(target, "this cannot be assigned to; write a name, or names with commas between them")
            assign_refused(build, target)


def assign_refused(build: Builder, refused: ast.stmt | ast.expr | ast.pattern) -> None:
    """What it would have assigned has some value, so that reading that is no second fault."""
    for name in bound_in(refused):
        if isinstance(variable := build.frame.names.get(name), Variable):
            build.assign(variable, REFUSED)


def _unpack(build: Builder, parts: list[ast.expr], value: Node) -> None:
    inner = [part.value if isinstance(part, ast.Starred) else part for part in parts]
    stars = sum(isinstance(part, ast.Starred) for part in parts)
    if stars > 1:
        build.refuse(parts[0], "only one of these names may have a star; take the others out")
        for part in inner:
            assign(build, part, REFUSED)
        return
    items = value.items if isinstance(value, tree.Items) and value.kind != "set" and not stars else ()
    if len(given := [item for item in items if not isinstance(item, tree.Star)]) == len(items) == len(parts) > 0:
        is_direct = not build.attempts and _are_independent(build, parts, given)
        taken = [item if is_direct or _is_fixed(item) else build.saved(item) for item in given]
    else:
        names = [part.id if isinstance(part, ast.Name) else "_" for part in inner]
        if len(set(names)) < len(names):
            names = [f"_{position}" for position in range(len(names))]
        pattern = tree.Targets(
            tuple(
                tree.Star(Local(name)) if isinstance(part, ast.Starred) else Local(name)
                for name, part in zip(names, parts, strict=True)
            )
        )
        clause = tree.Clause(pattern, tree.Items("list", (value,)), ())
        unpacked = tree.Comprehension("list", (clause,), record(**{name: Local(name) for name in names}))
        whole = build.temporary(f"({', '.join(names)})")
        build.assign(whole, tree.Index(unpacked, Constant(0)))
        taken = [tree.Attribute(build.read(whole), name) for name in names]
    for part, item in zip(inner, taken, strict=True):
        assign(build, part, item)


def _are_independent(build: Builder, parts: list[ast.expr], values: list[Node]) -> bool:
    """Whether the parts are plain names that none of the values reads."""
    variables = [build.frame.names.get(part.id) if isinstance(part, ast.Name) else None for part in parts]
    read = {part.variable for value in values for part in walk(value) if isinstance(part, Read)}
    return all(isinstance(variable, Variable) and variable not in read for variable in variables)


def _is_fixed(value: Node) -> bool:
    return isinstance(value, Constant) or (isinstance(value, Read) and value.variable.is_temporary)


def _entry(build: Builder, target: ast.Subscript | ast.Attribute, is_kept: bool) -> tuple[Node, Node]:
    """The owner and the key of `owner[key]` or `owner.key`."""
    if isinstance(target, ast.Attribute):
        return _owner(build, target.value, is_kept, is_probed=False), Constant(target.attr)
    if isinstance(target.slice, ast.Slice):
        message = "a slice cannot be changed; build the new list, as in items = items[:i] + more + items[j:]"
        return build.saved(build.refuse(target, message)), REFUSED
    acts = target.slice in build.script.names.acting
    owner = _owner(build, target.value, is_kept or target.slice in build.script.names.changing, is_probed=acts)
    return owner, _key(build, expressions.value(build, target.slice), is_kept)


def _owner(build: Builder, expression: ast.expr, is_kept: bool, is_probed: bool) -> Node:
    """What is changed, as a path under a variable.

    With `is_kept`, variables may change before it does, so its keys are computed now.
    """
    owner = expressions.value(build, expression)
    if not isinstance(steps_of(owner)[0], Read):
        return build.saved(owner, dotted(expression) or "")
    owner = _with_keys(build, owner, is_kept)
    if is_probed:
        build.probe(owner)
    return owner


def _with_keys(build: Builder, path: Node, is_kept: bool) -> Node:
    match path:
        case tree.Attribute(inner, name):
            return tree.Attribute(_with_keys(build, inner, is_kept), name)
        case tree.Index(inner, key):
            inner = _with_keys(build, inner, is_kept)
            if is_kept and can_raise(key):
                build.probe(inner)
            return tree.Index(inner, _key(build, key, is_kept))
    return path


def _key(build: Builder, key: Node, is_kept: bool) -> Node:
    return build.saved(key) if is_kept and not _is_fixed(key) else build.repeatable(key)


def change(build: Builder, owner: Node, method: str, *given: Node) -> Instruction:
    return _change(build, tree.MethodCall(owner, method, given))


def _change(build: Builder, method_call: tree.MethodCall) -> Instruction:
    return build.guard(build.add("change", reads={"value": method_call}))


def delete(build: Builder, target: ast.expr) -> None:
    match target:
        case ast.Name():
            variable = variable_for(build, target)
            build.probe(build.read(variable))
            build.add("unbind", writes={"next": variable})
        case ast.Subscript() | ast.Attribute():
            owner, key = _entry(build, target, is_kept=False)
            change(build, owner, DELETE_ITEM, key)
        case _:
            build.refuse(target, "delete one name or entry at a time, as in `del entries[key]`")


def augment(build: Builder, statement: ast.AugAssign) -> None:
    target, names = statement.target, build.script.names
    if (operator := OPERATORS.get(type(statement.op))) is None:
        build.refuse(statement, "scripts have no <<, >> or @; multiply or divide by a power of 2")
        return
    is_kept = statement.value in names.changing
    if isinstance(target, ast.Name):
        variable = variable_for(build, target)
        left, right = expressions.values(build, [ast.copy_location(ast.Name(target.id), target), statement.value])
        build.assign(variable, tree.Binary(operator, left, right)).augments = True
    elif isinstance(target, ast.Subscript | ast.Attribute):
        owner, key = _entry(build, target, is_kept)
        left = tree.Attribute(owner, target.attr) if isinstance(target, ast.Attribute) else tree.Index(owner, key)
        if is_kept:
            left = build.saved(left)
        elif statement.value in names.acting:
            build.probe(left)
        right = expressions.value(build, statement.value)
        change(build, owner, SET_ITEM, key, tree.Binary(operator, left, right)).augments = True


def changing_call(build: Builder, expression: ast.Call, method: str) -> Node:
    assert isinstance(expression.func, ast.Attribute)
    given = [*expression.args, *(keyword.value for keyword in expression.keywords)]
    is_kept = not build.script.names.changing.isdisjoint(given)
    owner = _owner(build, expression.func.value, is_kept, is_probed=False)
    build.probe(call("$has", owner, Constant(method)))
    if method == "extend" and comprehensions.extends_by_item(build, expression):
        comprehensions.for_each(build, expression.args[0], lambda item: change(build, owner, "append", item))
        return NONE
    if method == "sort" and expression.args:
        return build.refuse(expression, "sort() takes only key= and reverse=; name them")
    lowered = build.arguments(expressions.arguments(build, expression), _STAND_INS.get(method, "range"))
    if method not in ("pop", "setdefault"):
        _change(build, tree.MethodCall(owner, method, lowered.arguments, lowered.keywords))
        return NONE
    plain = [argument for argument in lowered.arguments if not isinstance(argument, tree.Star)]
    if lowered.keywords or len(plain) != len(lowered.arguments) or len(plain) > 2 or (method != "pop" and not plain):
        return build.refuse(expression, f"{method}() takes a key and perhaps a default, with no names or stars")
    plain = [build.settled(argument) if can_raise(argument) and len(plain) > 1 else argument for argument in plain]
    plain = [build.repeatable(argument) for argument in plain]
    return _pop(build, owner, plain) if method == "pop" else _set_default(build, owner, plain)


def _pop(build: Builder, owner: Node, given: list[Node]) -> Node:
    taken = build.saved(call("$taken", owner, *given))
    change(build, owner, "pop", *given)
    return taken


def _set_default(build: Builder, owner: Node, given: list[Node]) -> Node:
    key, default = given if len(given) == 2 else (given[0], NONE)
    if can_raise(key):
        key = build.saved(key)  # it may read the map, which is about to change
    absent, present = build.label(), build.label()
    build.decide(compare(key, "in", owner), present, absent)
    build.resume(absent)
    change(build, owner, SET_ITEM, key, default)
    build.resume(present)
    return tree.Index(owner, key)
