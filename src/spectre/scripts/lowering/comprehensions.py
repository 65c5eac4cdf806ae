"""Comprehensions that make calls, which become loops."""

import ast
from collections.abc import Callable
from contextlib import ExitStack

from spectre.formulas import tree
from spectre.formulas.tree import Constant, Node
from spectre.scripts.graph import Variable, call
from spectre.scripts.lowering import expressions, loops, targets
from spectre.scripts.lowering.builder import Builder, ready
from spectre.scripts.names import Comprehension, bound_in, dotted

_TAKE_ALL_FIRST = ("list", "tuple", "sorted", "$counted")
_EMPTY_LIST = tree.Items("list", ())


def lower(build: Builder, expression: Comprehension) -> ast.expr:
    if not _acts_in_passes(build, expression):
        return _with_source(build, expression)
    if isinstance(expression, ast.GeneratorExp):
        message = "a generator or a map() that makes calls cannot stand here; put list(...) around it"
        return ready(build.refuse(expression, message), expression)
    return ready(collected(build, expression), expression)


def _acts_in_passes(build: Builder, expression: Comprehension) -> bool:
    first = expression.generators[0]
    parts = [part for part in ast.iter_child_nodes(expression) if part is not first]
    return not build.script.names.acting.isdisjoint([*parts, first.target, *first.ifs])


def _with_source(build: Builder, expression: Comprehension) -> ast.expr:
    """One whose first source alone acts is still a formula, and needs no bound."""
    first = expression.generators[0]
    clause = expressions.replacing(first, {first.iter: expressions.remainder(build, first.iter)})
    return expressions.replacing(expression, {first: clause})


def collected(build: Builder, expression: Comprehension, kind: type[ast.expr] | None = None) -> Node:
    kind = kind or type(expression)
    if kind is ast.DictComp:
        result = build.saved(tree.Map(()), "{... for ...}")
        _passes(build, expression, lambda pair: _put(build, result, pair))
    elif kind is ast.SetComp:
        result = build.saved(call("set"), "{... for ...}")
        for_each(build, expression, lambda item: targets.change(build, result, "add", item))
    else:
        result = build.saved(_EMPTY_LIST, "[... for ...]")
        for_each(build, expression, lambda item: targets.change(build, result, "append", item))
    return result


def _put(build: Builder, result: Node, pair: list[Node]) -> None:
    key, entry = pair
    targets.change(build, result, targets.SET_ITEM, build.settled(key), entry)


def for_each(build: Builder, expression: ast.expr, take: Callable[[Node], object]) -> None:
    assert isinstance(expression, Comprehension)
    _passes(build, expression, lambda parts: take(parts[0]))


def _passes(build: Builder, expression: Comprehension, take: Callable[[list[Node]], object]) -> None:
    own = [name for clause in expression.generators for name in bound_in(clause.target)]
    items, end = loops.items_of(build, expression.generators[0].iter), build.label()
    done = end
    with build.scope({name: Variable(name, "") for name in own}), ExitStack() as open_loops:
        for position, clause in enumerate(expression.generators):
            if clause.is_async:
                build.refuse(expression, "a script has no `async`; take it out")
            items = loops.items_of(build, clause.iter) if position else items
            open_loops.enter_context(build.at(clause.iter))
            done = open_loops.enter_context(loops.over(build, clause.target, items, clause.iter, done))
            for condition in clause.ifs:
                holds = build.label()
                expressions.test(build, condition, holds, done)
                build.resume(holds)
        parts = [expression.key, expression.value] if isinstance(expression, ast.DictComp) else [expression.elt]
        take(expressions.values(build, parts))
    build.resume(end)


def extends_by_item(build: Builder, expression: ast.Call) -> bool:
    """Whether it could be seen that `extend` adds a generator's items one at a time."""
    match expression:
        case ast.Call(_, [ast.GeneratorExp() as items], []):
            return _acts_in_passes(build, items) or build.catcher((), True) is not None
    return False


def consumed(build: Builder, expression: ast.Call) -> ast.expr | None:
    """A function over a generator that makes calls. It stops where Python's would, at an answer or at an error."""
    items = expression.args[0] if expression.args else None
    if not isinstance(items, ast.GeneratorExp) or not _acts_in_passes(build, items):
        return None
    others = [*expression.args[1:], *(keyword.value for keyword in expression.keywords)]
    if not build.script.names.acting.isdisjoint(others):
        return None
    name, is_alone = dotted(expression.func), not others

    def on(argument: Node) -> ast.Call:
        return expressions.replacing(expression, {items: ready(argument, items)})

    if name in _TAKE_ALL_FIRST or (isinstance(expression.func, ast.Attribute) and expression.func.attr == "join"):
        return on(collected(build, items))
    if name == "set" and is_alone:
        return ready(collected(build, items, ast.SetComp), expression)
    if name in ("any", "all") and is_alone:
        return ready(_search(build, items, name == "any"), expression)
    if name == "next" and len(expression.args) == 2 and not expression.keywords:
        return ready(_first(build, items, expression.args[1]), expression)
    if name == "sum":
        total = build.saved(build.formula(on(_EMPTY_LIST)) if others else Constant(0), "sum(...)")
        for_each(build, items, lambda item: build.assign(total.variable, tree.Binary("+", total, item)))
        return ready(total, expression)
    if name in ("min", "max") and len(expression.args) == 1:
        best = build.saved(_EMPTY_LIST, "...")

        def keep_best(item: Node) -> None:
            winner = build.formula(on(tree.Items("list", (tree.Star(best), item))))
            build.assign(best.variable, tree.Items("list", (winner,)))

        for_each(build, items, keep_best)
        return on(best)
    return None


def _first(build: Builder, items: ast.GeneratorExp, default: ast.expr) -> Node:
    result, end = build.temporary("next(...)"), build.label()
    build.assign(result, build.formula(default))

    def take(item: Node) -> None:
        build.assign(result, item)
        build.jump(end)

    for_each(build, items, take)
    build.resume(end)
    return build.read(result)


def _search(build: Builder, items: ast.GeneratorExp, wanted: bool) -> Node:
    result, found, end = build.temporary("any(...)" if wanted else "all(...)"), build.label(), build.label()

    def look_at(item: Node) -> None:
        onward = build.label()
        build.decide(expressions.truth(item), *((found, onward) if wanted else (onward, found)))
        build.resume(onward)

    for_each(build, items, look_at)
    build.assign(result, Constant(not wanted))
    build.jump(end)
    build.resume(found)
    build.assign(result, Constant(wanted))
    build.resume(end)
    return build.read(result)
