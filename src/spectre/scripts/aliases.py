"""Rewrites a name for a part of a variable, through which that part is changed, as the path to it.

    entry = totals.setdefault(key, {})        totals.setdefault(k := key, {})
    entry["n"] = 1                            totals[k]["n"] = 1

    for row in rows:                          for k in range(len(rows)):
        row["done"] = True                        rows[k]["done"] = True

The two mean the same as long as nothing can put another value at that path. What is not rewritten is left to `sharing`.
"""

import ast
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeGuard

from spectre.scripts.module import Function, Module
from spectre.scripts.names import Comprehension, bound_in
from spectre.scripts.syntax import copied, nodes_of, parts_of, substituted
from spectre.scripts.vocabulary import CHANGING_METHODS
from spectre.values.meter import charge, charged

_NODE_COST, _READ_COST = 2_500, 300
_BUILTINS_USED = ("at_most", "enumerate", "range", "len", "list", "dict", "sorted")


class _Scope(NamedTuple):
    """A statement that gives a name its value, and the code that can only see that value or a later one."""

    name: str
    binder: ast.stmt | ast.expr
    block: Sequence[ast.AST]
    start: int = 0
    """The code is the block from here on."""


class _Uses:
    """Where a `def` uses each name. Nodes are numbered in preorder, so those of any piece of code are one range."""

    def __init__(self, function: Function) -> None:
        self.reads: dict[str, list[int]] = {}
        self.changes: dict[str, list[int]] = {}
        self.rebound = set[str]()
        """By `del` or by `+=`."""
        self.nodes: list[ast.AST] = []
        self._spans: dict[ast.AST, range] = {}
        self._number(function.syntax)

    def _number(self, node: ast.AST) -> None:
        charge(_NODE_COST)
        number = len(self.nodes)
        self.nodes.append(node)
        if isinstance(node, ast.Name):
            if _is_read(node):
                self.reads.setdefault(node.id, []).append(number)
            elif isinstance(node.ctx, ast.Del):
                self.rebound.add(node.id)
        elif isinstance(node, ast.AugAssign):
            self.rebound.add(getattr(node.target, "id", ""))
        elif _is_changing(node):
            self.changes.setdefault(_path(node.value)[0], []).append(number)
        for part in parts_of(node):
            self._number(part)
        self._spans[node] = range(number, len(self.nodes))

    def span(self, first: ast.AST, last: ast.AST | None = None) -> range:
        return range(self._spans[first].start, self._spans[last or first].stop)

    def code(self, scope: _Scope) -> range:
        return self.span(scope.block[scope.start], scope.block[-1]) if scope.start < len(scope.block) else range(0)

    def read_by(self, part: ast.AST) -> dict[str, int]:
        nodes = [(self.nodes[at], at) for at in charged(self.span(part), _READ_COST)]
        return {node.id: at for node, at in nodes if isinstance(node, ast.Name) and _is_read(node)}

    def reading(self, scope: _Scope) -> Sequence[ast.AST]:
        """The scope's code, as far as its last read of the name."""
        last = max(_within(self.code(scope), self.reads.get(scope.name, [])), default=0)
        end = bisect_right(scope.block, last, key=lambda statement: self._spans[statement].start)
        return scope.block[scope.start : end]


def rewrite_aliases(module: Module, refused_lines: Collection[int] = ()) -> bool:
    """Whether any was rewritten.

    A path costs more than a variable, so it is only those that need it: where the whole is read after the change, or
    the change is on one of these lines.
    """
    rewritten = []
    for function in module.functions.values():
        uses = _Uses(function)
        scopes = list(_scopes(uses.nodes)) if uses.changes else []
        if not (needed := _needing_a_path(scopes, uses, refused_lines)):
            continue
        own, aliases = {*function.parameters, *bound_in(function.syntax)}, {each.name for each in needed}
        seen = _binders_seen([each for each in scopes if each.name in aliases], uses)
        defined = own, module.functions, module.constants, module.aliases
        has_builtins = not any(name in names for names in defined for name in _BUILTINS_USED)
        for scope, code in [(each, uses.reading(each)) for each in needed if _is_read_only_in(each, seen, uses)]:
            if isinstance(scope.binder, ast.Assign):
                rewritten.append(_rewrite_assignment(scope.binder, scope.name, code, own))
            elif isinstance(scope.binder, ast.For) and has_builtins:
                rewritten.append(_rewrite_loop(scope.binder, scope.name, own, function))
        function.made_up |= {name for name in bound_in(function.syntax) if not name.isidentifier()}
    return any(rewritten)


def _needing_a_path(scopes: list[_Scope], uses: _Uses, refused_lines: Collection[int]) -> list[_Scope]:
    """In the order of the text, so that a name for a whole is rewritten before one for its part."""
    found: list[_Scope] = []
    of_parts: dict[str, list[int]] = {}  # the reads by which those that were found get their values
    for scope in sorted(scopes, key=lambda scope: uses.span(scope.binder).start, reverse=True):
        if not (scope.name in uses.changes or scope.name in of_parts) or not (whole := _whole_of(scope.binder)):
            continue
        code, sources = uses.code(scope), uses.read_by(getattr(scope.binder, "iter", scope.binder))
        changes = _within(code, uses.changes.get(scope.name, []))
        if (
            _within(code, of_parts.get(scope.name, []))
            or any(getattr(uses.nodes[at], "lineno", 0) in refused_lines for at in changes)
            or (changes and uses.reads.get(whole, [0])[-1] > changes[0])
        ):
            found.append(scope)
            for name, at in sources.items():
                insort(of_parts.setdefault(name, []), at)
    return found[::-1]


def _whole_of(binder: ast.AST) -> str:
    """The variable of which it names a part, if any."""
    if not isinstance(binder, ast.For):
        root, steps = _path(binder.value) if isinstance(binder, ast.Assign) else ("", [])
        return root if steps else ""
    source = binder.iter
    while not (root := _path(source)[0]):
        match source:
            case ast.Call(ast.Attribute(inner)) | ast.Subscript(inner) | ast.Call(ast.Name("at_most"), [_, inner]):
                source = inner
            case ast.Call(_, [inner, *_]):
                source = inner
            case _:
                break
    return root


def _within(span: range, numbers: list[int]) -> list[int]:
    found = numbers[bisect_left(numbers, span.start) : bisect_left(numbers, span.stop)]
    charge(_NODE_COST + len(found) * _READ_COST)
    return found


def _nodes(code: Sequence[ast.AST]) -> list[ast.AST]:
    nodes = nodes_of(*code)
    charge(len(nodes) * _NODE_COST)
    return nodes


def _is_read(node: ast.AST) -> bool:
    return not isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))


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
    is_step = isinstance(node, (ast.Subscript, ast.Attribute))
    return is_step and (not _is_read(node) or getattr(node, "attr", "") in CHANGING_METHODS)


def _scopes(nodes: list[ast.AST]) -> Iterator[_Scope]:
    for node in nodes:
        for block in (getattr(node, field, None) for field in ("body", "orelse")):
            statements = block if isinstance(block, list) else []
            for at, statement in enumerate(statements):
                match statement:
                    case ast.Assign([ast.Name(name)]):
                        yield _Scope(name, statement, statements, at + 1)
        if isinstance(node, ast.For):
            yield from (_Scope(name, node, node.body) for name in bound_in(node.target))
        elif isinstance(node, Comprehension):
            yield from (_Scope(name, node, [node]) for each in node.generators for name in bound_in(each.target))
        elif isinstance(node, ast.Lambda):
            yield from (_Scope(each.arg, node, [node.body]) for each in node.args.args)


def _binders_seen(scopes: list[_Scope], uses: _Uses) -> dict[int, range]:
    """For each read, the narrowest code around it that is a scope of its name."""
    seen: dict[int, range] = {}
    for scope in sorted(scopes, key=lambda scope: len(uses.code(scope)), reverse=True):
        code, firsts = uses.code(scope), getattr(scope.binder, "generators", [])[:1]
        outside = uses.span(firsts[0].iter) if firsts else range(0)
        seen |= {at: code for at in _within(code, uses.reads.get(scope.name, [])) if at not in outside}
    return seen


def _is_read_only_in(scope: _Scope, seen: dict[int, range], uses: _Uses) -> bool:
    """Whether every read outside the scope is sure to see another binding."""
    code, binder = uses.code(scope), uses.span(scope.binder).start
    reads = charged(uses.reads.get(scope.name, []), _READ_COST)
    return scope.name not in uses.rebound and all(at in code or (at in seen and binder not in seen[at]) for at in reads)


def _stays(code: Sequence[ast.AST], name: str, root: str, depth: int) -> bool:
    """Whether the code binds neither name, and touches nothing of the root above the alias."""
    nodes = _nodes(code)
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


def _rewrite_assignment(binder: ast.Assign, name: str, code: Sequence[ast.AST], own: Collection[str]) -> bool:
    root, steps = _path(binder.value)
    keys = [step.args[0] if isinstance(step, ast.Call) else getattr(step, "slice", None) for step in steps]
    if not (root in own and steps and _stays(code, name, root, len(steps))):
        return False
    given = [part for step in steps for part in getattr(step, "args", [])] + [key for key in keys if key]
    if any(isinstance(node, ast.NamedExpr | ast.Starred) for node in _nodes(given)):
        return False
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
    return True


def _rewrite_loop(loop: ast.For, name: str, own: Collection[str], function: Function) -> bool:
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
            return False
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
                return False
            keys = _called("list", owner)
        case _ if not is_pair:
            owner, keys = source, _called("range", _called("len", source))
        case _:
            return False
    root, steps = _path(owner)
    fixed = [getattr(step, "slice", None) for step in steps if not isinstance(step, ast.Attribute)]
    is_static = all(isinstance(each, ast.Constant) or getattr(each, "id", "a").startswith("(") for each in fixed)
    if not (root in own and is_static and name not in named and _stays(loop.body, name, root, len(steps) + 1)):
        return False
    calls = [_path(node) for node in _nodes(loop.body) if isinstance(node, ast.Call)]
    if (root, len(steps) + 1) in [(whole, len(path)) for whole, path in calls]:
        return False  # a `setdefault` may add a key, which Python refuses while it goes through the dict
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
    for part in [loop.target, loop.iter, *loop.body[: len(named)]]:
        ast.fix_missing_locations(ast.copy_location(part, loop) if part is not loop.iter else part)
    return True


def _called(function: str, argument: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), [argument], [])


def _key_name(name: str, position: int) -> str:
    """It is no identifier, so no author has it. Its marks tell it from the other keys of that name."""
    return f"(key of {name})" + "'" * position


def _replace(code: Sequence[ast.AST], name: str, path: ast.expr) -> None:
    for statement in code:
        reads = [node for node in _nodes([statement]) if isinstance(node, ast.Name) and node.id == name]
        paths: dict[ast.AST, ast.AST] = {node: copied(path) for node in reads if _is_read(node)}
        for node, new in paths.items():
            for part in nodes_of(new):
                ast.copy_location(part, node)
        substituted(statement, paths)
