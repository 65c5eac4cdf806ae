"""Calls of `def`s that only compute, where one must be part of a formula: in a comprehension, or as a `key=`."""

import ast
from collections import ChainMap

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.tree import Node
from spectre.scripts.graph import REFUSED
from spectre.scripts.lowering import calls
from spectre.scripts.lowering.builder import Builder, Frame, ready
from spectre.scripts.module import Function
from spectre.scripts.names import given_in


def _body(build: Builder, function: Function) -> Node:
    """A tree in which the parameters are a comprehension's variables."""
    bodies, expression = build.script.bodies, build.script.names.computing[function.name]
    if function.name not in bodies:
        nothing = ast.copy_location(ast.Constant(None), expression)
        with build.inside(Frame(None, ChainMap())):
            whole = build.formula(given_in(expression, list(function.parameters), nothing))
        match whole:
            case tree.Index(tree.Comprehension(element=body)) if not isinstance(body, tree.Pair):
                bodies[function.name] = body
            case _:
                bodies[function.name] = REFUSED
    return bodies[function.name]


def expanded(build: Builder, expression: ast.expr) -> ast.expr:
    """What stands for such a call, or for such a `key=`. Any other expression stands for itself."""
    names = build.script.names
    callee = names.callees.get(expression.func if isinstance(expression, ast.Call) else expression)
    if callee is None or callee.kind != "def":
        return expression
    if callee.name not in names.computing:
        message = (
            f"{quote(callee.name)} does more than compute a value with `if` and `return`, so it cannot be a key=; "
            "put each item's key beside it first, in a loop"
        )
        return ready(build.refuse(expression, message), expression)
    if isinstance(expression, ast.Call):
        return _call(build, expression, build.script.module.functions[callee.name])
    item = ast.copy_location(ast.Name("item", ast.Load()), expression)
    parameters = ast.arguments([], [ast.arg("item")], None, [], [], None, [])
    body = ast.copy_location(ast.Call(expression, [item], []), expression)
    return ast.copy_location(ast.Lambda(parameters, body), expression)


def _call(build: Builder, call: ast.Call, function: Function) -> ast.expr:
    if (given := calls.given_to(build, call, function)) is None:
        return ready(REFUSED, call)
    for name, (_, default) in function.parameters.items():
        if default and name not in given:
            given[name] = ready(calls.constant(build, default), call)
    values = list(given.values())
    source = values[0] if len(values) == 1 else ast.copy_location(ast.Tuple(values, ast.Load()), call)
    return given_in(ready(_body(build, function), call), list(given), source)
