"""Expressions. What calls, waits or assigns becomes instructions, in Python's order, and the rest is left as a tree."""

import ast
from collections.abc import Sequence
from copy import copy
from typing import Any, TypeVar

from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Node
from spectre.scripts.graph import REFUSED, Instruction, Read, call, compare
from spectre.scripts.lowering import calls, comprehensions, targets
from spectre.scripts.lowering.builder import Builder, Ready, ready
from spectre.scripts.names import dotted
from spectre.scripts.syntax import nodes_of

Syntax = TypeVar("Syntax", bound=ast.AST)


def value(build: Builder, expression: ast.expr) -> Node:
    """The tree is to be computed next, before any other instruction."""
    return build.formula(remainder(build, expression))


def values(build: Builder, expressions: Sequence[ast.expr]) -> list[Node]:
    """The trees are to be computed next, in order."""
    return [build.formula(expression) for expression in remainders(build, expressions)]


def test(build: Builder, expression: ast.expr, yes: Instruction, no: Instruction) -> None:
    with build.at(expression):
        match expression:
            case ast.UnaryOp(ast.Not(), inner):
                test(build, inner, no, yes)
            case ast.BoolOp(operator, [*leading, last]) if expression in build.script.names.acting:
                for operand in leading:
                    undecided = build.label()
                    test(build, operand, *((undecided, no) if isinstance(operator, ast.And) else (yes, undecided)))
                    build.resume(undecided)
                test(build, last, yes, no)
            case ast.Name(name) if holder := build.keeper_of_errors(name):
                build.decide(compare(build.read(holder.variable), "is not", NONE), yes, no)
            case _:
                build.decide(truth(value(build, expression)), yes, no)


def truth(node: Node) -> Node:
    is_boolean = isinstance(node, Constant | tree.Compare | tree.IsInstance)
    return node if is_boolean else call("bool", node)


def remainder(build: Builder, expression: ast.expr) -> ast.expr:
    """Add the instructions for all that an expression does, and give what is left to compute."""
    if expression not in build.script.names.acting:
        return expression
    with build.at(expression):
        match expression:
            case ast.Call():
                return _call(build, expression)
            case ast.NamedExpr(target, inner):
                targets.assign(build, target, value(build, inner))
                return ast.copy_location(ast.Name(target.id, ast.Load()), target)
            case ast.BoolOp():
                return ready(_logical(build, expression), expression)
            case ast.IfExp():
                return ready(_conditional(build, expression), expression)
            case ast.Compare(_, [_, _, *_]):
                return ready(_chain(build, expression), expression)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return comprehensions.lower(build, expression)
            case ast.Lambda():
                message = "this lambda cannot make calls or changes; get the values first, with a loop or each()"
                return ready(build.refuse(expression, message), expression)
            case ast.Starred(ast.GeneratorExp() as items):
                return replacing(expression, {items: ready(comprehensions.collected(build, items), items)})
            case ast.Dict():
                return _dict(build, expression)
        return _with_operands(build, expression)


def remainders(build: Builder, expressions: Sequence[ast.expr]) -> list[ast.expr]:
    """Of operands that Python computes in order. Those before the last that acts are computed now, and kept."""
    names = build.script.names
    last = max((at for at, each in enumerate(expressions) if each in names.acting), default=0)
    last_change = max((at for at, each in enumerate(expressions) if _assigns(build, each)), default=0)
    left = []
    for position, expression in enumerate(expressions):
        rest = remainder(build, expression)
        left.append(_kept(build, rest, position < last_change) if position < last else rest)
    return left


def _assigns(build: Builder, expression: ast.expr) -> bool:
    is_changing = expression in build.script.names.changing
    return is_changing and any(isinstance(part, ast.NamedExpr) for part in nodes_of(expression))


def _kept(build: Builder, expression: ast.expr, may_be_assigned: bool) -> ast.expr:
    match expression:
        case ast.Constant() | ast.Lambda():
            return expression
        case ast.Starred(inner):
            items = build.saved(build.formula(ast.copy_location(ast.List([expression], ast.Load()), expression)))
            return ast.copy_location(ast.Starred(ready(items, inner), ast.Load()), expression)
        case ast.FormattedValue():
            text = build.saved(build.formula(ast.copy_location(ast.JoinedStr([expression]), expression)))
            return ast.copy_location(ast.FormattedValue(ready(text, expression), -1, None), expression)
    node = build.formula(expression)
    return ready(build.saved(node) if may_be_assigned and isinstance(node, Read) else build.settled(node), expression)


def _with_operands(build: Builder, expression: ast.expr) -> ast.expr:
    """For the kinds of expression that compute all their parts, in the order of their fields."""
    if isinstance(expression, ast.Subscript) and isinstance(bounds := expression.slice, ast.Slice):
        parts = [expression.value, *filter(None, [bounds.lower, bounds.upper, bounds.step])]
        left = dict(zip(parts, remainders(build, parts), strict=True))
        return replacing(expression, left | {bounds: replacing(bounds, left)})
    parts = [part for part in ast.iter_child_nodes(expression) if isinstance(part, ast.expr)]
    return replacing(expression, dict(zip(parts, remainders(build, parts), strict=True)))


def replacing(node: Syntax, parts: dict[Any, Any]) -> Syntax:
    other = copy(node)
    for name, held in ast.iter_fields(node):
        if isinstance(held, list):
            setattr(other, name, [parts.get(item, item) for item in held])
        elif isinstance(held, ast.AST):
            setattr(other, name, parts.get(held, held))
    return other


def _dict(build: Builder, expression: ast.Dict) -> ast.expr:
    parts: list[ast.expr] = []
    for key, entry in zip(expression.keys, expression.values, strict=True):
        parts += [key, entry] if key else [_spread(build, entry)]
    left = iter(remainders(build, parts))
    pairs = [(next(left) if key else None, next(left)) for key in expression.keys]
    return ast.copy_location(ast.Dict([key for key, _ in pairs], [entry for _, entry in pairs]), expression)


def _spread(build: Builder, entries: ast.expr) -> ast.expr:
    """`{**entries}`, since Python takes the entries out before it goes on."""
    if entries in build.script.names.acting:
        return entries
    return ast.copy_location(ast.Dict([None], [entries]), entries)


def arguments(build: Builder, expression: ast.Call) -> ast.Call:
    """The call of a function or a method, with what is left of its arguments."""
    # A function that is given as `key=` is no value, and cannot be kept.
    keywords = [each for each in expression.keywords if each.arg != "key" or each.value in build.script.names.acting]
    parts = [*expression.args, *(keyword.value for keyword in keywords)]
    left: dict[Any, Any] = dict(zip(parts, remainders(build, parts), strict=True))
    return replacing(expression, left | {keyword: replacing(keyword, left) for keyword in keywords})


def _call(build: Builder, expression: ast.Call) -> ast.expr:
    names, function = build.script.names, expression.func
    if function in names.callees:
        return ready(calls.lower(build, expression, names.callees[function]), expression)
    root = (dotted(function) or "").partition(".")[0]
    is_method = not root or root in build.frame.names or root in build.script.constants or root == "loop"
    if isinstance(function, ast.Attribute) and is_method:
        owner = remainder(build, function.value)
        if isinstance(owner, Ready) and owner.node is REFUSED:
            return owner
        given = [*expression.args, *(keyword.value for keyword in expression.keywords)]
        if not names.acting.isdisjoint(given):
            owner = _kept(build, owner, any(_assigns(build, each) for each in given))
            build.probe(call("$has", build.formula(owner), Constant(function.attr)))
        expression = replacing(expression, {function: replacing(function, {function.value: owner})})
    if (consumed := comprehensions.consumed(build, expression)) is not None:
        return consumed
    if dotted(function) == "isinstance" and expression.args:
        return replacing(expression, {expression.args[0]: remainder(build, expression.args[0])})
    return arguments(build, expression)


def _logical(build: Builder, expression: ast.BoolOp) -> Node:
    is_and = isinstance(expression.op, ast.And)
    result, end = build.temporary("(... and ...)" if is_and else "(... or ...)"), build.label()
    for operand in expression.values[:-1]:
        build.assign(result, value(build, operand))
        undecided = build.label()
        build.decide(truth(build.read(result)), *((undecided, end) if is_and else (end, undecided)))
        build.resume(undecided)
    build.assign(result, value(build, expression.values[-1]))
    build.resume(end)
    return build.read(result)


def _conditional(build: Builder, expression: ast.IfExp) -> Node:
    result, yes, no, end = build.temporary("(... if ... else ...)"), build.label(), build.label(), build.label()
    test(build, expression.test, yes, no)
    for label, branch in ((yes, expression.body), (no, expression.orelse)):
        build.resume(label)
        build.assign(result, value(build, branch))
        build.jump(end)
    build.resume(end)
    return build.read(result)


def _chain(build: Builder, expression: ast.Compare) -> Node:
    """`a < b < c` computes `b` once, and `c` only if it must."""
    result, end = build.temporary("(... < ... < ...)"), build.label()
    may_be_assigned = _assigns(build, expression)
    left = _kept(build, remainder(build, expression.left), may_be_assigned)
    for operator, operand in zip(expression.ops, expression.comparators, strict=True):
        right = _kept(build, remainder(build, operand), may_be_assigned)
        build.assign(result, build.formula(ast.copy_location(ast.Compare(left, [operator], [right]), expression)))
        if operand is not expression.comparators[-1]:
            holds = build.label()
            build.decide(build.read(result), holds, end)
            build.resume(holds)
        left = right
    build.resume(end)
    return build.read(result)
