"""What each name and each call in a script means, and which expressions do more than compute."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from spectre.errors import quote
from spectre.program.graph import components
from spectre.scripts.module import Function, Module, read_import
from spectre.scripts.source import Source
from spectre.scripts.syntax import nodes_of, parts_of
from spectre.scripts.vocabulary import BUILTIN_ROOTS, CHANGING_METHODS, ERROR_CLASSES, FORMS, INSTEAD
from spectre.values.meter import charge

_DEF_COST, _NODE_COST = 80_000, 6_500
_MOST_COMPUTED_LEVELS = 10
"""Of the `def`s that are computed inside a formula. Each call, `if`, assignment and `for` nests it a level deeper."""
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Callee(NamedTuple):
    kind: Literal["operation", "def", "form", "change", "refused"]
    name: str
    """For one that is refused, the message, unless that was given where it is defined."""


@dataclass
class Names:
    callees: dict[ast.expr, Callee] = field(default_factory=dict)
    """By a call's function, and by the first argument of `each`, `first` and `infer`. What only computes has none."""
    acting: set[ast.AST] = field(default_factory=set)
    """The expressions that no one formula can stand for, since they call, wait or assign."""
    changing: set[ast.AST] = field(default_factory=set)
    """Those of them that may change a variable."""
    children: set[ast.expr] = field(default_factory=set)
    """The functions that `each`, `parallel` and `first` call. A `def` among them runs as a child."""
    computing: dict[str, ast.expr] = field(default_factory=dict)
    """The `def`s that only compute, each as one expression."""
    called_in_formulas: set[str] = field(default_factory=set)
    """The `def`s that are called in a comprehension or a lambda."""
    recursive: set[str] = field(default_factory=set)
    order: list[str] = field(default_factory=list)
    """The `def`s, each after those that it uses."""


def dotted(expression: ast.expr) -> str | None:
    match expression:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name) if before := dotted(owner):
            return f"{before}.{name}"
    return None


def is_race_over_items(call: ast.Call) -> bool:
    """Whether a call of `first` is `first(f, items)`."""
    return len(call.args) == 2 and not isinstance(call.args[0], ast.Call | ast.Starred)


def bound_in(node: ast.AST) -> Iterator[str]:
    """The names that are given a value under a node. A comprehension keeps its own to itself."""
    pending = [node]
    while pending:
        match inner := pending.pop():
            case ast.Name(name, ast.Store() | ast.Del()):
                yield name
            case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)) | ast.MatchMapping(rest=str(name)):
                yield name
            case ast.comprehension(_, source, conditions):
                pending += [source, *conditions]
                continue
        pending += parts_of(inner)


def resolve_names(module: Module, source: Source) -> Names:
    names, functions = Names(), module.functions
    nodes = {name: nodes_of(*function.body) for name, function in functions.items()}
    charge(len(nodes) * _DEF_COST + sum(map(len, nodes.values())) * _NODE_COST)
    for name, function in functions.items():
        function.bindings = Counter([*function.parameters, *bound_in(function.syntax)])
        function.kept_errors = _kept_errors(nodes[name], function.bindings)
        for node in nodes[name]:
            if isinstance(node, ast.Import | ast.ImportFrom):
                read_import(node, module, source)
                if node.names[0].name == "*":
                    source.refuse(node, "`import *` cannot stand in a `def`; move it to the top", "syntax")
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                module.refused.add(node.name)
    _resolve_calls(module, names)
    _refuse_recursion(module, source, names)
    levels: dict[str, int] = {}
    for name in names.order:
        function = functions[name]
        callees = [names.callees[node] for node in nodes[name] if isinstance(node, ast.expr) and node in names.callees]
        function.changed = set(_changed_in(nodes[name], names))
        function.operations = sum(callee.kind == "operation" for callee in callees)
        level = _levels_of(nodes[name], callees, levels)
        if level is not None and (expression := _as_expression(function)):
            names.computing[name], levels[name] = expression, level
    if names.called_in_formulas & names.computing.keys():  # those calls do not act after all
        names.acting, names.changing = set(), set()
        _resolve_calls(module, names)
    return names


def _kept_errors(nodes: list[ast.AST], bindings: dict[str, int]) -> set[str]:
    caught = {node.name for node in nodes if isinstance(node, ast.ExceptHandler)}
    errors, nones = Counter[str](), Counter[str]()
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], ast.Name(given)) if given in caught and given not in bindings:
                errors[name] += 1
            case ast.Assign([ast.Name(name)], ast.Constant(None)):
                nones[name] += 1
    return {name for name in errors.keys() - caught if errors[name] + nones[name] == bindings[name]}


def _resolve_calls(module: Module, names: Names) -> None:
    at_the_top = list(module.constants.values())
    for function in module.functions.values():
        function.calls = []
        _Resolver(module, names, function.calls).shadow(list(function.bindings), function.body)
        at_the_top += [default for _, default in function.parameters.values() if default]
    for expression in at_the_top:
        _Resolver(module, names, []).visit(expression)


def given_in(body: ast.expr, names: list[str], value: ast.expr) -> ast.expr:
    """`[body for names in [value]][0]`, which is how a formula gives a value a name."""
    targets: list[ast.expr] = [ast.copy_location(ast.Name(name, ast.Store()), value) for name in names]
    target = targets[0] if len(targets) == 1 else ast.copy_location(ast.Tuple(targets, ast.Store()), value)
    clause = ast.comprehension(target, ast.copy_location(ast.List([value], ast.Load()), value), [], 0)
    items, first = ast.copy_location(ast.ListComp(body, [clause]), value), ast.copy_location(ast.Constant(0), value)
    return ast.copy_location(ast.Subscript(items, first, ast.Load()), value)


def _levels_of(nodes: list[ast.AST], callees: list[Callee], computing: dict[str, int]) -> int | None:
    """None unless a `def` with these nodes is small, and calls only those that are `computing`."""
    if any(callee.kind != "def" or callee.name not in computing for callee in callees):
        return None
    if any(isinstance(node, ast.NamedExpr) for node in nodes):
        return None
    own = sum(isinstance(node, ast.If | ast.Assign | ast.comprehension) for node in nodes)
    levels = 1 + own + max((computing[callee.name] for callee in callees), default=0)
    return levels if levels <= _MOST_COMPUTED_LEVELS else None


def _as_expression(function: Function) -> ast.expr | None:
    """If it is made of assignments, `if`s and `return`s."""

    def returned(statements: list[ast.stmt], unassigned: set[str]) -> ast.expr | None:
        match statements:
            case [ast.Return(ast.expr() as value), *_] if is_ready(value, unassigned):
                return value
            case [ast.Assign([ast.Name(name)], value), *rest] if is_ready(value, unassigned):
                return (after := returned(rest, unassigned - {name})) and given_in(after, [name], value)
            case [ast.If(test, body, otherwise), *rest] if is_ready(test, unassigned):
                yes = returned(body, unassigned)
                no = yes and returned(otherwise + rest, unassigned)
                return yes and no and ast.copy_location(ast.IfExp(test, yes, no), test)
        return None

    def is_ready(value: ast.expr, unassigned: set[str]) -> bool:
        return not unassigned or unassigned.isdisjoint(getattr(node, "id", "") for node in nodes_of(value))

    return returned(function.body, function.bindings.keys() - function.parameters.keys())


def _changed_in(nodes: list[ast.AST], names: Names) -> Iterator[str]:
    for node in nodes:
        owners: list[ast.expr] = []
        match node:
            case ast.Call(callee, given, keywords) if callee in names.callees and names.callees[callee].kind == "def":
                owners = [*given, *(keyword.value for keyword in keywords)]
            case ast.Attribute(owner, method) if method in CHANGING_METHODS or not isinstance(node.ctx, ast.Load):
                owners = [owner]
            case ast.Subscript(owner, _, ast.Store() | ast.Del()):
                owners = [owner]
        for owner in owners:
            while isinstance(owner, ast.NamedExpr):
                owner = owner.target
            if isinstance(owner, ast.Name):
                yield owner.id


def _refuse_recursion(module: Module, source: Source, names: Names) -> None:
    links = {name: [callee for callee, _ in function.calls] for name, function in module.functions.items()}
    for members in map(dict.fromkeys, reversed(components(links))):
        names.order += members
        for name in members:
            for callee, place in module.functions[name].calls:
                if callee in members:
                    names.recursive.add(name)
                    message = (
                        f"{quote(callee)} would call itself, and a script has no recursion; write a loop, "
                        f"or call({quote(callee)}, ...) for an operation of that name"
                    )
                    source.refuse(place, message, "recursion")


class _Resolver:
    def __init__(self, module: Module, names: Names, calls: list[tuple[str, ast.expr]]) -> None:
        self._module, self._names, self._calls = module, names, calls
        self._locals: Counter[str] = Counter()
        self._open_formulas = 0
        """How many comprehensions and lambdas are around what is visited."""

    def shadow(self, local_names: list[str], nodes: Iterable[ast.AST]) -> None:
        for name in local_names:
            self._locals[name] += 1
        for node in nodes:
            self.visit(node)
        for name in local_names:
            self._locals[name] -= 1

    def visit(self, node: ast.AST) -> None:
        if not (children := parts_of(node)):
            return
        names = self._names
        own: list[str] = []
        match node:
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                first = node.generators[0]
                self.visit(first.iter)  # Python reads this one outside the comprehension
                own = [name for clause in node.generators for name in bound_in(clause.target)]
                rest = [child for child in children if child is not first] + [first.target, *first.ifs]
                self._visit_formula(own, rest)
                self._inherit(node, [first.iter, *rest])
                return
            case ast.Lambda(parameters, body):
                self._visit_formula([parameter.arg for parameter in parameters.args], [body])
                self._inherit(node, [body])
                return
            case ast.ExceptHandler(_, str(name)):
                own = [name]
            case ast.NamedExpr():
                names.acting.add(node)
                names.changing.add(node)
            case ast.Call():
                self._call(node)
        self.shadow(own, children)
        self._inherit(node, children)

    def _visit_formula(self, local_names: list[str], nodes: Iterable[ast.AST]) -> None:
        self._open_formulas += 1
        self.shadow(local_names, nodes)
        self._open_formulas -= 1

    def _inherit(self, node: ast.AST, children: list[ast.AST]) -> None:
        for found in (self._names.acting, self._names.changing):
            if not found.isdisjoint(children):
                found.add(node)

    def _call(self, call: ast.Call) -> None:
        callee = self._callee(call.func)
        for keyword in call.keywords if callee is None or callee.kind == "change" else ():
            if keyword.arg == "key" and isinstance(key := keyword.value, ast.Name) and key.id in self._module.functions:
                self._callee(key)
        if callee is None:
            return
        if self._open_formulas and callee.kind == "def" and call.func not in self._names.children:
            self._names.called_in_formulas.add(callee.name)
            if callee.name in self._names.computing:
                return
        self._names.acting.add(call)
        if callee.kind in ("def", "change"):
            self._names.changing.add(call)
        is_over_items = callee == ("form", "each") or (callee == ("form", "first") and is_race_over_items(call))
        if (is_over_items or callee == ("form", "infer")) and call.args and dotted(call.args[0]):
            self._callee(call.args[0])
        if callee.kind == "form" and callee.name in ("each", "parallel", "first"):
            for argument in call.args[:1] if is_over_items else call.args:
                inner = argument.body if isinstance(argument, ast.Lambda) else argument
                self._names.children.add(inner.func if isinstance(inner, ast.Call) else inner)

    def _callee(self, function: ast.expr) -> Callee | None:
        callee = self._meaning(function)
        if callee:
            self._names.callees[function] = callee
            if callee.kind == "def":
                self._calls.append((callee.name, function))
        return callee

    def _meaning(self, function: ast.expr) -> Callee | None:
        name, module = dotted(function) or "", self._module
        root, dot, rest = name.partition(".")
        if not name or self._locals[root] or root in module.constants or (dot and root == "loop"):
            if isinstance(function, ast.Attribute):
                return Callee("change", function.attr) if function.attr in CHANGING_METHODS else None
            advice = f"rename it, or write call({quote(name)}, ...) for the operation" if name else "call a `def`"
            return Callee("refused", f"{quote(name) if name else 'this'} is a value, not a function; {advice}")
        if name in module.functions:
            return Callee("def", name)
        if root in module.refused:
            return Callee("refused", "")
        name = module.aliases.get(root, root) + dot + rest
        root = name.partition(".")[0]
        if name in FORMS:
            return Callee("form", name)
        if name in ERROR_CLASSES:
            return Callee("refused", f"an error can only be raised; write `raise {name}(...)`")
        if name == "time.sleep" or (root in INSTEAD and root not in BUILTIN_ROOTS):
            message = f"scripts have no {quote(name)}; {INSTEAD.get(name) or INSTEAD[root]}"
            return Callee("refused", f"{message} (an operation of that name is call({quote(name)}, ...))")
        return None if root in BUILTIN_ROOTS or root.startswith("$") else Callee("operation", name)
