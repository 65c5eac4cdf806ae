"""Rewrites a name for a part of a variable, through which that part is changed, as the path to it.

    entry = totals.setdefault(key, {})        totals.setdefault(k := key, {})
    entry["n"] = 1                            totals[k]["n"] = 1

    for row in rows:                          for k in range(len(rows)):
        row["done"] = True                        rows[k]["done"] = True

The two mean the same as long as nothing can put another value at that path. What is not rewritten is left to `sharing`.
"""

import ast
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple, TypeGuard

from spectre.scripts.module import Function, Module
from spectre.scripts.names import Comprehension, bound_in
from spectre.scripts.vocabulary import CHANGING_METHODS
from spectre.values.meter import charge, charged

_NODE_COST = 4_000
_BUILTINS_USED = ("at_most", "enumerate", "range", "len", "list", "dict", "sorted")


class _Scope(NamedTuple):
    """A statement that gives a name its value, and the code that can only see that value or a later one."""

    name: str
    binder: ast.stmt | ast.expr
    code: Sequence[ast.AST]


def rewrite_aliases(module: Module, refused_lines: set[int]) -> None:
    """Only those that lead to a change on one of these lines, since a path costs more than a variable."""
    for function in module.functions.values():
        own = {*function.parameters, *bound_in(function.syntax)}
        defined = own, module.functions, module.constants, module.aliases
        has_builtins = not any(name in names for names in defined for name in _BUILTINS_USED)
        scopes = list(_scopes(function.syntax))
        for scope in _leading_to(refused_lines, scopes):
            if not _is_read_only_in(scope, scopes, function):
                continue
            if isinstance(scope.binder, ast.Assign):
                _rewrite_assignment(scope.binder, scope.name, scope.code, own)
            elif isinstance(scope.binder, ast.For) and has_builtins:
                _rewrite_loop(scope.binder, scope.name, own, function)


def _leading_to(refused_lines: set[int], scopes: list[_Scope]) -> list[_Scope]:
    """In the order of the text, so that a name for a whole is rewritten before one for its part."""
    found: list[_Scope] = []
    sources = set[ast.AST]()
    for scope in sorted(scopes, key=lambda scope: (scope.binder.lineno, scope.binder.col_offset), reverse=True):
        nodes = list(_nodes(scope.code))
        changed = {_path(node.value)[0] for node in nodes if _is_changing(node) and node.lineno in refused_lines}
        if scope.name in changed or not sources.isdisjoint(_reads(scope.code, scope.name)):
            found.append(scope)
            sources.update(_nodes([getattr(scope.binder, "iter", None) or scope.binder]))
    return found[::-1]


def _nodes(code: Sequence[ast.AST]) -> Iterator[ast.AST]:
    for node in (node for each in code for node in ast.walk(each)):
        charge(_NODE_COST)
        yield node


def _reads(code: Sequence[ast.AST], name: str) -> set[ast.AST]:
    return {node for node in _nodes(code) if isinstance(node, ast.Name) and node.id == name and _is_read(node)}


def _is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", ast.Load()), ast.Load)


def _path(node: ast.AST) -> tuple[str, list[ast.expr]]:
    """The variable that it begins with, if any, and its steps from the first."""
    match node:
        case ast.Name(name):
            return name, []
        case ast.Subscript(_, ast.Slice()):
            return "", []
        case ast.Subscript(owner) | ast.Attribute(owner) | ast.Call(ast.Attribute(owner, "setdefault"), [_, _], []):
            root, steps = _path(owner)
            return root, [*steps, node]
    return "", []


def _is_changing(node: ast.AST) -> TypeGuard[ast.Subscript | ast.Attribute]:
    is_step = isinstance(node, ast.Subscript | ast.Attribute)
    return is_step and (not _is_read(node) or getattr(node, "attr", "") in CHANGING_METHODS)


def _scopes(function: ast.AST) -> Iterator[_Scope]:
    for node in _nodes([function]):
        for block in (getattr(node, field, None) for field in ("body", "orelse")):
            statements = block if isinstance(block, list) else []
            for at, statement in enumerate(statements):
                match statement:
                    case ast.Assign([ast.Name(name)], value) if _path(value)[1]:
                        charge(len(statements) * _NODE_COST // 40)
                        yield _Scope(name, statement, statements[at + 1 :])
        if isinstance(node, ast.For):
            yield from (_Scope(name, node, node.body) for name in bound_in(node.target))
        elif isinstance(node, Comprehension):
            yield from (_Scope(name, node, [node]) for each in node.generators for name in bound_in(each.target))
        elif isinstance(node, ast.Lambda):
            yield from (_Scope(each.arg, node, [node.body]) for each in node.args.args)


def _is_read_only_in(scope: _Scope, scopes: list[_Scope], function: Function) -> bool:
    """Whether every read outside the scope is sure to see another binding."""
    name = scope.name
    reads = _reads(function.body, name) - _reads(scope.code, name)
    for other in charged(scopes, _NODE_COST // 10):
        if reads and other.name == name and other is not scope and scope.binder not in _nodes(other.code):
            firsts = [each.iter for each in getattr(other.binder, "generators", [])[:1]]
            reads -= _reads(other.code, name) - _reads(firsts, name)
    unbound = {each.id for each in _nodes(function.body) if type(each) is ast.Name and type(each.ctx) is ast.Del}
    augmented = [each.target for each in _nodes(function.body) if isinstance(each, ast.AugAssign)]
    return not reads and name not in unbound and all(getattr(each, "id", "") != name for each in augmented)


def _stays(code: Sequence[ast.AST], name: str, root: str, depth: int) -> bool:
    """Whether the code binds neither name, and touches nothing of the root above the alias."""
    nodes = list(_nodes(code))
    methods = {node.func for node in nodes if isinstance(node, ast.Call)}
    steps = [node for node in nodes if node not in methods and _path(node)[0] == root]
    inner = {_owner(node) for node in steps}
    for node in nodes:
        bound = getattr(node, "name", None) or getattr(node, "arg", None) if type(node) is not ast.keyword else None
        if (node.id if isinstance(node, ast.Name) and not _is_read(node) else bound) in (name, root):
            return False
    ends = [node for node in steps if node not in inner]
    return root != name and all(len(_path(node)[1]) >= depth + (not _is_read(node)) for node in ends)


def _owner(step: ast.AST) -> ast.AST | None:
    return getattr(step.func if isinstance(step, ast.Call) else step, "value", None)


def _rewrite_assignment(binder: ast.Assign, name: str, code: Sequence[ast.AST], own: set[str]) -> None:
    root, steps = _path(binder.value)
    last = max(at for at, statement in enumerate(code) if _reads([statement], name) or not at)
    keys = [step.args[0] if isinstance(step, ast.Call) else getattr(step, "slice", None) for step in steps]
    if not (root in own and steps and _stays(code[: last + 1], name, root, len(steps))):
        return
    given = [part for step in steps for part in getattr(step, "args", [])] + [key for key in keys if key]
    if any(isinstance(node, ast.NamedExpr | ast.Starred) for node in _nodes(given)):
        return
    path: ast.expr = ast.Name(root, ast.Load())
    for at, (step, key) in enumerate(zip(steps, keys, strict=True)):
        if isinstance(step, ast.Attribute):
            path = ast.Attribute(path, step.attr, ast.Load())
        elif key:
            kept = _key_name(name, at)
            saving = ast.copy_location(ast.NamedExpr(ast.Name(kept, ast.Store()), key), key)
            if isinstance(step, ast.Call):
                step.args[0] = saving
            elif isinstance(step, ast.Subscript):
                step.slice = saving
            path = ast.Subscript(path, ast.Name(kept, ast.Load()), ast.Load())
    binder.targets = [ast.Name(_key_name(name, len(steps)), ast.Store())]  # nothing reads it
    ast.fix_missing_locations(binder)
    _replace(code, name, path)


def _rewrite_loop(loop: ast.For, name: str, own: set[str], function: Function) -> None:
    """Of a loop over a path, or over its `values()`, `items()`, sorted `items()`, first items or `enumerate`."""
    key = _key_name(name, 0)
    source, bounded = loop.iter, []
    start: ast.expr | None = None
    match source:
        case ast.Call(ast.Name("enumerate") as counting, [inner, ast.Constant(int()) as start], []) | ast.Call(
            ast.Name("enumerate") as counting, [inner], [ast.keyword("start", ast.Constant(int()) as start)]
        ):
            source = ast.Call(counting, [inner], [])
    whole = source
    match loop.target, source:
        case ast.Tuple([ast.Name(first), ast.Name(item)]), ast.Call(ast.Name("enumerate"), [inner], []) if item == name:
            source, named = inner, [first]
        case ast.Tuple([ast.Name(first), ast.Name(item)]), _ if item == name:
            named = [first]
        case ast.Name(), _:
            named = []
        case _:
            return
    is_pair, outer = bool(named) and source is whole, source
    match source:
        case ast.Call(ast.Name("at_most"), [_, inner], []):
            source, bounded = inner, [source]
        case ast.Subscript(inner, ast.Slice(None, _, None)):
            source, bounded = inner, [source]
    match source:
        case ast.Call(ast.Name("sorted" | "list"), [ast.Call(ast.Attribute(owner, "items"), [], [])]) if is_pair:
            keys: ast.expr = _called("list", _called("dict", source))
        case ast.Call(ast.Attribute(owner, method), [], []) if method == ("items" if is_pair else "values"):
            if (named and not is_pair) or isinstance(outer, ast.Subscript):
                return
            keys = _called("list", owner)
        case _ if not is_pair:
            owner, keys = source, _called("range", _called("len", source))
        case _:
            return
    root, steps = _path(owner)
    fixed = [getattr(step, "slice", None) for step in steps if not isinstance(step, ast.Attribute)]
    is_static = all(isinstance(each, ast.Constant) or getattr(each, "id", "a").startswith("(") for each in fixed)
    if not (root in own and is_static and name not in named and _stays(loop.body, name, root, len(steps) + 1)):
        return
    _replace(loop.body, name, ast.Subscript(owner, ast.Name(key, ast.Load()), ast.Load()))
    if owner is source:
        function.indexed[loop] = owner
    match bounded:
        case [ast.Call(at_most, [most, _])]:
            keys = ast.Call(at_most, [most, keys], [])
        case [ast.Subscript(_, first_items)]:
            keys = ast.Subscript(keys, first_items, ast.Load())
    loop.target, loop.iter = ast.Name(key, ast.Store()), ast.copy_location(keys, loop.iter)
    position: ast.expr = ast.Name(key, ast.Load())
    position = ast.BinOp(position, ast.Add(), start) if start else position
    loop.body[:0] = [ast.Assign([ast.Name(each, ast.Store())], position) for each in named]
    ast.fix_missing_locations(loop)


def _called(function: str, argument: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), [argument], [])


def _key_name(name: str, position: int) -> str:
    """It is no identifier, which makes it a temporary. Its marks tell it from the other keys of that name."""
    return f"(key of {name})" + "'" * position


def _replace(code: Sequence[ast.AST], name: str, path: ast.expr) -> None:
    class Replacer(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id != name or not _is_read(node):
                return node
            for part in _nodes([copied := deepcopy(path)]):
                ast.copy_location(part, node)
            return copied

    for each in code:
        Replacer().visit(each)
