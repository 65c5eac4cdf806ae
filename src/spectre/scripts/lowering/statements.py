"""Statements."""

import ast

from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Node
from spectre.scripts.graph import REFUSED, Instruction, call, compare
from spectre.scripts.lowering import exceptions, expressions, loops, targets
from spectre.scripts.lowering.builder import Builder

_REFUSED: dict[type[ast.stmt], str] = {
    ast.FunctionDef: "this inner `def` is in a block, calls itself, is used before its end, "
    "or has a name or a default that may vary; move it to the top, and pass it what it needs",
    ast.ClassDef: "a script has no classes; use a dict for a record",
    ast.AsyncFunctionDef: "a script has no `async`; move this to the top, as a plain `def`",
    ast.TryStar: "a script has no `except*`; write `except`",
    ast.AsyncFor: "a script has no `async`; take it out",
}


def block(build: Builder, statements: list[ast.stmt]) -> None:
    for statement in statements:
        with build.at(statement):
            _statement(build, statement)


def _statement(build: Builder, statement: ast.stmt) -> None:
    match statement:
        case ast.Pass() | ast.Import() | ast.ImportFrom() | ast.AnnAssign(value=None) | ast.Expr(ast.Constant()):
            pass
        case ast.Expr(expression):
            result = expressions.value(build, expression)
            if not isinstance(expression, ast.Call) or expression.func not in build.script.names.callees:
                build.probe(result)
        case ast.Assign([ast.Name(name)], expression) if holder := build.keeper_of_errors(name):
            exceptions.keep(build, holder, expression)
        case ast.Assign([ast.Tuple() | ast.List() as target], ast.GeneratorExp() as expression):
            targets.assign(build, target, _unpacked_items(build, expression, target.elts))
        case ast.Assign([target], expression) | ast.AnnAssign(target, _, ast.expr() as expression):
            targets.assign(build, target, expressions.value(build, expression))
        case ast.Assign(several, expression):
            result = expressions.value(build, expression)
            result = result if isinstance(result, Constant) else build.saved(result)
            for target in several:
                targets.assign(build, target, result)
        case ast.AugAssign():
            targets.augment(build, statement)
        case ast.Delete(several):
            for target in several:
                targets.delete(build, target)
        case ast.If():
            _if(build, statement)
        case ast.Match():
            _match(build, statement)
        case ast.For() | ast.While():
            _loop(build, statement)
        case ast.Break() | ast.Continue() if build.frame.loops:
            again, end = build.frame.loops[-1]
            build.jump(end if isinstance(statement, ast.Break) else again)
        case ast.Break() | ast.Continue():
            build.refuse(statement, "this is not in a loop; write `return`")
        case ast.Return(expression):
            give_back(build, expressions.value(build, expression) if expression else NONE)
        case ast.Raise():
            exceptions.lower_raise(build, statement)
        case ast.Assert():
            exceptions.lower_assert(build, statement)
        case ast.Try():
            exceptions.lower_try(build, statement)
        case ast.With(items, body) | ast.AsyncWith(items, body):
            build.refuse(statement, "a script has no `with`; call the operations one after the other")
            for target in filter(None, (item.optional_vars for item in items)):
                targets.assign_refused(build, target)
            block(build, body)
        case ast.Global(names) | ast.Nonlocal(names):
            build.refuse(statement, "a `def` has only its own variables; pass the value, and return the new one")
            for name in names:
                targets.assign_refused(build, ast.Name(name, ast.Store()))
        case _:
            build.refuse(statement, _REFUSED.get(type(statement), "a script has no such statement; take it out"))
            targets.assign_refused(build, statement)


def give_back(build: Builder, result: Node) -> None:
    frame = build.frame
    if frame.result and frame.end:
        build.assign(frame.result, result)
        build.jump(frame.end)
    else:
        result = build.unfailing(result)
        build.add("complete", goes_on=False, reads={"output": tree.Pack(result) if build.is_child else result})


def _unpacked_items(build: Builder, generator: ast.GeneratorExp, parts: list[ast.expr]) -> Node:
    """Python stops at the first item too many, which decides the error that a `try` sees."""
    if isinstance(rest := expressions.remainder(build, generator), ast.GeneratorExp):
        rest = ast.copy_location(ast.ListComp(rest.elt, rest.generators), rest)
    items = build.formula(rest)
    if not isinstance(items, tree.Comprehension) or not build.attempts or ast.Starred in map(type, parts):
        return items
    lazily = tree.Comprehension("generator", items.clauses, items.element)
    return call("list", call("itertools.islice", lazily, Constant(len(parts) + 1)))


def _if(build: Builder, statement: ast.If) -> None:
    end, rest = build.label(), list[ast.stmt]([statement])
    while len(rest) == 1 and isinstance(branch := rest[0], ast.If):
        yes, no = build.label(), build.label()
        expressions.test(build, branch.test, yes, no)
        build.resume(yes)
        block(build, branch.body)
        build.jump(end)
        build.resume(no)
        rest = branch.orelse
    block(build, rest)
    build.resume(end)


def _loop(build: Builder, statement: ast.For | ast.While) -> None:
    done, end = build.label(), build.label()
    if isinstance(statement, ast.For):
        if build.frame.function and (listed := build.frame.function.indexed.get(statement)):
            build.probe(call("$listed", expressions.value(build, listed)))
        passes = loops.over(build, statement.target, loops.items_of(build, statement.iter), statement, done)
    else:
        passes = loops.as_long_as(build, statement, done)
    with passes as again:
        build.frame.loops.append((again, end))
        block(build, statement.body)
        build.frame.loops.pop()
    build.resume(done)
    block(build, statement.orelse)
    build.resume(end)


def _match(build: Builder, statement: ast.Match) -> None:
    subject, end = expressions.value(build, statement.subject), build.label()
    may_change = any(case.guard in build.script.names.changing or _captures(case.pattern) for case in statement.cases)
    subject = build.saved(subject) if may_change else build.settled(subject)
    for case in statement.cases:
        no = build.label()
        with build.at(case.pattern):
            _pattern(build, case.pattern, subject, no)
        if case.guard:
            yes = build.label()
            expressions.test(build, case.guard, yes, no)
            build.resume(yes)
        block(build, case.body)
        build.jump(end)
        build.resume(no)
    build.resume(end)


def _captures(pattern: ast.pattern) -> bool:
    return isinstance(pattern, ast.MatchAs) and pattern.name is not None


def _pattern(build: Builder, pattern: ast.pattern, subject: Node, no: Instruction) -> None:
    inner = pattern.pattern if isinstance(pattern, ast.MatchAs) else pattern
    if inner is not None:
        yes = build.label()
        build.decide(_matches(build, inner, subject), yes, no)
        build.resume(yes)
        targets.assign_refused(build, inner)
    if isinstance(pattern, ast.MatchAs) and pattern.name:
        build.assign(targets.variable_for(build, ast.copy_location(ast.Name(pattern.name), pattern)), subject)


def _matches(build: Builder, pattern: ast.pattern, subject: Node) -> Node:
    match pattern:
        case ast.MatchValue(literal):
            return compare(subject, "==", build.formula(literal))
        case ast.MatchSingleton(singleton):
            return compare(subject, "is", Constant(singleton))
        case ast.MatchOr(options):
            return tree.Logical("or", tuple(_matches(build, option, subject) for option in options))
    build.refuse(pattern, 'a `case` takes literals, as in `case "a" | "b":`, a name or _; test anything else with `if`')
    return expressions.truth(REFUSED)
