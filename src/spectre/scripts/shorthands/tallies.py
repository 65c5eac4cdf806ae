"""A `defaultdict` or a `Counter`, as a plain dict whose every use is in sight."""

import ast
from typing import NamedTuple

from spectre.scripts.shorthands.scope import Scope
from spectre.scripts.source import Source
from spectre.scripts.syntax import binding, copied, nodes_of, written
from spectre.scripts.vocabulary import BUILTIN_ROOTS, ERROR_CLASSES, FORMS, INSTEAD
from spectre.values.meter import charge

_VALUE_COST = 100
_EMPTY = {"int": "0", "float": "0.0", "str": "''", "list": "[]", "dict": "{}", "set": "set()", "Decimal": "Decimal()"}
_READERS = {"len", "bool", "dict", "list", "set", "tuple", "sorted", "min", "max", "enumerate", "json.dumps"}
_METHODS = {"items", "keys", "values", "get", "pop", "clear", "setdefault"}
_NO_OPERATIONS = {"", *BUILTIN_ROOTS, *ERROR_CLASSES, *FORMS, *INSTEAD}
Replacements = dict[ast.AST, ast.AST | list[ast.stmt]]


class _Tally(NamedTuple):
    plain: ast.expr
    default: ast.expr | None
    """None for a Counter, which a read does not change."""


def rewrite_tallies(scope: Scope, source: Source, used: set[str]) -> None:
    """`used` has the names of the `def`s that another may call."""
    tallies = {call: tally for call in scope.calls if (tally := _tally(call, scope))}
    if not tallies:
        return
    parents, replacements = scope.parents(), Replacements()
    own_name = getattr(scope.root, "name", "")
    is_last = not own_name.startswith("_") and own_name not in used
    # These are found first, since rewriting one use changes the tree around the others.
    uses = {
        call: [use for use in _uses_of(call, parents, scope) if not _reads_a_known_key(use, parents, scope)]
        for call in tallies
    }
    for call, tally in tallies.items():
        replacements[call] = tally.plain
        for use in uses[call]:
            if found := _rewritten(use, tally, parents, scope):
                replacements |= found
            elif not (_is_plain_use(use, parents[use], scope) or _leaves(use, parents, scope, is_last)):
                message = (
                    "a defaultdict or a Counter stays in one variable, which is assigned once; "
                    "use it by its keys, as in counts[key] += 1, or put dict(...) around it"
                )
                source.refuse(use, message)
    scope.replace(replacements)


def _uses_of(call: ast.Call, parents: dict[ast.AST, ast.AST], scope: Scope) -> list[ast.expr]:
    if isinstance(target := _target_of(call, parents), ast.Name) and scope.bindings[target.id] == 1:
        return [*scope.reads.get(target.id, [])]
    return [call]


def _target_of(value: ast.expr, parents: dict[ast.AST, ast.AST]) -> ast.expr | None:
    """What it is assigned to, alone or as in `a, b = x, y`."""
    match parents[value], parents.get(parents[value]):
        case ast.Assign([target]) | ast.AnnAssign(target), _:
            return target
        case ast.Tuple(values), ast.Assign([ast.Tuple(targets) | ast.List(targets)]) if len(values) == len(targets):
            charge(len(values) * _VALUE_COST)
            return None if ast.Starred in map(type, values) else targets[values.index(value)]
    return None


def _tally(call: ast.Call, scope: Scope) -> _Tally | None:
    match scope.builtin(call.func), call.args, call.keywords:
        case "Counter", [], []:
            return _Tally(written("{}", call), None)
        case "Counter", [items], []:
            return _Tally(written("F(ITEMS)", call, F="$counted", ITEMS=items), None)
        case "defaultdict", [ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)], []:
            names = [node for node in nodes_of(body) if isinstance(node, ast.Name)]
            if all(scope.builtin(name) in _EMPTY for name in names):  # it is computed at every use
                return _Tally(written("{}", call), body)
        case "defaultdict", [factory], [] if (name := scope.builtin(factory).removeprefix("decimal.")) in _EMPTY:
            return _Tally(written("{}", call), written(_EMPTY[name], factory))
    return None


def _removes(use: ast.AST) -> bool:
    return getattr(use, "attr", "") in ("pop", "clear") or isinstance(getattr(use, "ctx", None), ast.Del)


def _reads_a_known_key(use: ast.expr, parents: dict[ast.AST, ast.AST], scope: Scope) -> bool:
    """As in `for key in sorted(totals): totals[key]`, where a read adds nothing."""
    match parents[use]:
        case ast.Subscript(ast.Name(name) as owner, ast.Name(key)) if owner is use:
            inner: ast.AST = use
        case _:
            return False
    while (outer := parents.get(inner)) is not None:
        match outer:
            case ast.For(ast.Name(given), keys, body) if given == key and inner in body:
                break
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp() if binding(
                outer.generators[0].target
            ) == key and use not in nodes_of(keys := outer.generators[0].iter):
                break
            case ast.Call(function, [keys]) if scope.builtin(function) in ("sorted", "min", "max") and (
                isinstance(inner, ast.keyword)
                and isinstance(inner.value, ast.Lambda)
                and [each.arg for each in inner.value.args.args] == [key]
            ):
                break
        inner = outer
    else:
        return False
    inside = set(nodes_of(outer)) - set(nodes_of(keys))
    may_shrink = any(_removes(parents[node]) for node in inside if getattr(node, "id", "") == name)
    return not may_shrink and _lists_keys(keys, name, scope) and sum(binding(node) == key for node in inside) == 1


def _lists_keys(keys: ast.expr, name: str, scope: Scope) -> bool:
    match keys:
        case ast.Call(ast.Attribute(inner, "keys"), []) | ast.Subscript(inner, ast.Slice()):
            return _lists_keys(inner, name, scope)
        case ast.Call(function, [*_, inner]) if scope.builtin(function) in ("sorted", "list", "at_most"):
            return _lists_keys(inner, name, scope)
    return isinstance(keys, ast.Name) and keys.id == name


def _rewritten(use: ast.expr, tally: _Tally, parents: dict[ast.AST, ast.AST], scope: Scope) -> Replacements:
    parent = parents[use]
    around = parents.get(parent)
    if isinstance(parent, ast.Attribute) and isinstance(around, ast.Call) and around.func is parent:
        return {around: new} if not tally.default and (new := _of_a_counter(use, parent.attr, around, scope)) else {}
    if not isinstance(parent, ast.Subscript) or parent.value is not use or isinstance(parent.slice, ast.Slice):
        return {}

    def read(key: ast.expr) -> ast.expr:
        if tally.default:
            return written("D.setdefault(KEY, NEW)", parent, D=use, KEY=key, NEW=copied(tally.default))
        return written("D.get(KEY, 0)", parent, D=use, KEY=key)

    if isinstance(parent.ctx, ast.Load):
        return {parent: read(parent.slice)}
    if isinstance(around, ast.AugAssign) and isinstance(use, ast.Name):
        name = scope.fresh("key")
        entry = read(written("(NAME := KEY)", parent, NAME=name, KEY=parent.slice))
        parent.value, parent.slice = copied(use), written("NAME", parent, NAME=name)
        if tally.default:
            return {around: [ast.copy_location(ast.Expr(entry), around), around]}
        total = ast.copy_location(ast.BinOp(entry, around.op, around.value), around)
        return {around: ast.copy_location(ast.Assign([parent], total), around)}
    return {parent: parent} if tally.default or isinstance(parent.ctx, ast.Store) else {}


def _of_a_counter(counter: ast.expr, method: str, call: ast.Call, scope: Scope) -> ast.expr | None:
    ranked = "sorted(C.items(), key=lambda pair: pair[1], reverse=True)"
    match method, call.args, call.keywords:
        case "total", [], [] if not scope.is_defined("sum"):
            return written("sum(C.values())", call, C=counter)
        case "most_common", [], [] if not scope.is_defined("sorted"):
            return written(ranked, call, C=counter)
        case "most_common", [ast.Constant() as most], [] if not scope.is_defined("sorted"):
            return written(f"{ranked}[:N]", call, C=counter, N=most)
        case "most_common", [ast.Name(most)], [] if not scope.is_defined("sorted"):
            return written(f"{ranked}[: N if N is None or N > 0 else 0]", call, C=counter, N=most)
    return None


def _is_plain_use(use: ast.expr, parent: ast.AST, scope: Scope) -> bool:
    """Whether a dict would do the same there."""
    match parent:
        case ast.Attribute(_, method):
            return method in _METHODS
        case ast.Call(function, [first, *others]) if first is use:
            return scope.builtin(function) in _READERS and not (others and scope.builtin(function) in ("min", "max"))
        case ast.Call(function, [_, _]):
            return scope.builtin(function) == "at_most"
        case ast.Compare(_, [ast.In() | ast.NotIn()], [inner]) | ast.For(iter=inner) | ast.comprehension(iter=inner):
            return inner is use
        case ast.If(inner) | ast.IfExp(inner) | ast.While(inner) | ast.UnaryOp(ast.Not(), inner):
            return inner is use
    return False


def _leaves(use: ast.AST, parents: dict[ast.AST, ast.AST], scope: Scope, is_last: bool) -> bool:
    """Whether it becomes JSON there, as an operation's input or as the run's output."""
    while isinstance(use := parents[use], ast.Dict | ast.List | ast.Tuple | ast.keyword):
        pass
    if isinstance(use, ast.Call):
        return scope.builtin(use.func).partition(".")[0] not in _NO_OPERATIONS
    return is_last and isinstance(use, ast.Return)
