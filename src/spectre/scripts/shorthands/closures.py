"""Lifts an inner `def`, or a lambda in a variable, to the top. Each call passes it the variables that it reads."""

import ast

from spectre.scripts.module import Function
from spectre.scripts.names import Comprehension, bound_in
from spectre.scripts.shorthands.scope import Scope
from spectre.scripts.syntax import binding, nodes_of, written


def lift_closures(scope: Scope) -> list[Function]:
    """Of those that stand directly in the `def`, since those are sure to be defined when they are called."""
    assert isinstance(scope.root, ast.FunctionDef | ast.AsyncFunctionDef)
    lifted = [_lift(statement, inner, scope) for statement in list(scope.root.body) if (inner := _as_def(statement))]
    return [function for function in lifted if function]


def _as_def(statement: ast.stmt) -> ast.FunctionDef | None:
    match statement:
        case ast.FunctionDef(decorator_list=[]):
            return statement
        case ast.Assign([ast.Name(name)], ast.Lambda(parameters, body)):
            function = ast.parse("def f(): return").body[0]
            assert isinstance(function, ast.FunctionDef)
            function.name, function.args, function.body = name, parameters, [ast.copy_location(ast.Return(body), body)]
            return ast.copy_location(function, statement)
    return None


def _lift(statement: ast.stmt, inner: ast.FunctionDef, scope: Scope) -> Function | None:
    given, uses, parents = inner.args, scope.reads.get(inner.name, []), scope.parents()
    nodes, end = nodes_of(inner), (statement.end_lineno or 0, statement.end_col_offset or 0)
    defaults = [node for default in [*given.defaults, *given.kw_defaults] if default for node in nodes_of(default)]
    if (
        scope.bindings[inner.name] > 1
        or given.vararg
        or given.kwarg
        or any(getattr(node, "id", "") in scope.bindings for node in defaults)
        or any((use.lineno, use.col_offset) < end for use in uses)
    ):
        return None
    outer = _variables(scope.root) - _variables(inner)
    captured = sorted({node.id for node in nodes if isinstance(node, ast.Name)} & outer)
    if any(_hides(use, captured, parents, scope.root) for use in uses):
        return None
    name = f"_{inner.name}"
    if scope.is_defined(name) or name in scope.reads:
        name = scope.fresh(name)
    replacements: dict[ast.AST, ast.AST | list[ast.stmt]] = {statement: ast.copy_location(ast.Pass(), statement)}
    for use in uses:
        use.id = name
        passed = [ast.copy_location(ast.keyword(each, written("V", use, V=each)), use) for each in captured]
        if isinstance(call := parents[use], ast.Call) and call.func is use:
            call.keywords += passed
        elif passed:
            item = scope.fresh("item")
            call = ast.copy_location(ast.Call(written("F", use, F=name), [written("V", use, V=item)], passed), use)
            replacements[use] = written("lambda ITEM: CALL", use, ITEM=item, CALL=call)
    given.kwonlyargs += [ast.copy_location(ast.arg(each), inner) for each in captured]
    given.kw_defaults += [None] * len(captured)
    inner.name = name
    scope.module.functions[name] = Function(inner)
    scope.replace(replacements)
    return scope.module.functions[name]


def _variables(function: ast.AST) -> set[str]:
    """Its own, and not those of the functions and comprehensions inside it."""
    found, pending = set[str](), list(ast.iter_child_nodes(function))
    while pending:
        found.update(filter(None, [binding(node := pending.pop())]))
        if isinstance(node, Comprehension):
            found.update(bound_in(node))
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return found


def _hides(use: ast.AST, names: list[str], parents: dict[ast.AST, ast.AST], root: ast.AST) -> bool:
    """Whether one of the names means something else where the function is used."""
    while (use := parents[use]) is not root:
        binders: list[ast.AST] = [use] if isinstance(use, ast.Lambda | ast.FunctionDef) else []
        if isinstance(use, Comprehension):  # a := in it gives a value to the outer variable
            binders += [clause.target for clause in use.generators]
        if not set(map(binding, nodes_of(*binders))).isdisjoint(names):
            return True
    return False
