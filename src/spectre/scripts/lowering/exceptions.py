"""`try`, `raise` and `assert`.

An error is the map that a node saves for its `on_error`. Its code says which class it has in the script: one of
Python's, named in its details, or `TimeoutError`, or else `OperationError`.
"""

import ast

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Node
from spectre.scripts.graph import Variable, call, compare, record
from spectre.scripts.lowering import calls, expressions, statements
from spectre.scripts.lowering.builder import Attempt, Builder, Caught, Clause, details_of
from spectre.scripts.names import dotted
from spectre.scripts.vocabulary import ERROR_CLASSES, OPERATION_ERROR, PYTHON_ERRORS, TIMEOUT_ERROR
from spectre.values.meter import charged
from spectre.values.portable import NAME_RULE, is_name

FORMULA_FAILED, RAISED, WAIT_TIMEOUT = "formula_failed", "exception_raised", "wait_timeout"
_NO_FINALLY = (
    "`finally` could not run after a stop, a limit or an unknown outcome; "
    "write `except Exception:` with the clean-up and `raise`, and the clean-up again after the `try`"
)


def lower_try(build: Builder, statement: ast.Try) -> None:
    if statement.finalbody:
        build.refuse(statement.finalbody[0], _NO_FINALLY)
    clauses = [Clause(_classes(build, handler.type), build.label()) for handler in statement.handlers]
    name = next((handler.name for handler in statement.handlers if handler.name), "the error")
    attempt, end = Attempt(clauses, build.temporary(name), build.label()), build.label()
    build.attempts.append(attempt)
    statements.block(build, statement.body)
    build.attempts.pop()
    statements.block(build, statement.orelse)
    build.jump(end)
    build.resume(attempt.dispatch)
    for clause in clauses:
        unmatched = build.label()
        test = _is_among(build.read(attempt.error), clause.classes)
        build.add("decide", goes_on=False, reads={"when": test}, edges={"on_true": clause.label, "on_false": unmatched})
        build.resume(unmatched)
    _raise_again(build, attempt.error)
    for clause, handler in zip(clauses, statement.handlers, strict=True):
        build.resume(clause.label)
        _handle(build, handler, attempt.error)
        build.jump(end)
    build.resume(end)
    statements.block(build, statement.finalbody)


def _class_named(build: Builder, expression: ast.expr) -> str | None:
    name = (dotted(expression) or "").rpartition(".")[2]
    name = build.script.module.aliases.get(name, name)
    if name in ERROR_CLASSES and dotted(expression) not in build.frame.names:
        return name
    if name in build.script.module.refused:
        return None
    hint = build.source.hints.nearest(name, ERROR_CLASSES)
    advice = hint or "; an operation's failure is an OperationError, told apart by its `code`"
    build.refuse(expression, f"scripts have no error {quote(name) if name else 'like this'}{advice}", "unknown_name")
    return None


def _classes(build: Builder, expression: ast.expr | None) -> tuple[str, ...] | None:
    if expression is None or dotted(expression) == "BaseException":
        return None
    given = expression.elts if isinstance(expression, ast.Tuple) and expression.elts else [expression]
    names = tuple(_class_named(build, each) or "Exception" for each in given)
    return None if "Exception" in names else names


def _among(value: Node, *texts: str) -> Node:
    if len(texts) == 1:
        return compare(value, "==", Constant(texts[0]))
    return compare(value, "in", tree.Items("tuple", tuple(map(Constant, texts))))


def _is_among(error: Node, classes: tuple[str, ...] | None) -> Node:
    code, pythons = tree.Attribute(error, "code"), tree.MethodCall(details_of(error), "get", (Constant("error"),))
    if classes is None:  # what a formula refuses has no class, and Python would not have raised it
        return tree.Logical("or", (compare(code, "!=", Constant(FORMULA_FAILED)), compare(pythons, "is not", NONE)))
    tests: list[Node] = []
    if OPERATION_ERROR in classes:
        tests.append(tree.Unary("not", _among(code, FORMULA_FAILED, RAISED, WAIT_TIMEOUT)))
    if TIMEOUT_ERROR in classes:
        tests.append(_among(code, WAIT_TIMEOUT))
    if names := dict.fromkeys(inner for name in classes for inner in PYTHON_ERRORS.get(name, ())):
        tests.append(tree.Logical("and", (_among(code, FORMULA_FAILED, RAISED), _among(pythons, *names))))
    return tests[0] if len(tests) == 1 else tree.Logical("or", tuple(tests))


def _handle(build: Builder, handler: ast.ExceptHandler, error: Variable) -> None:
    names: dict[str, Variable | Node] = {}
    if handler.name:
        if isinstance(shadowed := build.frame.names.get(handler.name), Variable):
            build.add("unbind", writes={"next": shadowed})  # Python deletes it after the handler
        names[handler.name] = Caught(handler.name, error, build.place)
    build.frame.errors.append(error)
    with build.scope(names):
        statements.block(build, handler.body)
    build.frame.errors.pop()


def _raise_again(build: Builder, error: Variable) -> None:
    held = build.read(error)
    if build.attempts:
        build.assign(build.attempts[-1].error, held)
        build.jump(build.attempts[-1].dispatch)
        return
    parts: dict[str, Node] = {name: tree.Attribute(held, name) for name in ("code", "message")}
    build.add("fail", goes_on=False, reads=parts | {"details": tree.MethodCall(held, "get", (Constant("details"),))})


def keep(build: Builder, holder: Caught, given: ast.expr) -> None:
    """Assign a caught error, or None."""
    held = build.frame.names.get(given.id) if isinstance(given, ast.Name) else None
    value = build.read(held.variable) if isinstance(held, Caught) else expressions.value(build, given)
    build.assign(holder.variable, value)


def _raise_held(build: Builder, error: Variable) -> None:
    if not error.is_temporary:
        absent, present = build.label(), build.label()
        build.decide(compare(build.read(error), "is", NONE), absent, present)
        build.resume(absent)
        raise_pythons(build, "TypeError", Constant("None cannot be raised"))
        build.resume(present)
    _raise_again(build, error)


def throw(build: Builder, error_class: str, code: Node, message: Node, details: Node = NONE) -> None:
    """Raise an error whose class is known, and so is the clause that catches it."""
    error = record(code=code, message=message, details=details)
    for attempt in reversed(build.attempts):
        for clause in charged(attempt.clauses, 1_000):
            caught = [
                inner for name in charged(clause.classes or (), 1_000) for inner in PYTHON_ERRORS.get(name, [name])
            ]
            if clause.classes is None or error_class in caught:
                build.assign(attempt.error, call("$json", error))
                build.jump(clause.label)
                return
    parts = {"code": build.unfailing(code), "message": build.unfailing(message), "details": build.unfailing(details)}
    build.add("fail", goes_on=False, reads=parts)


def lower_raise(build: Builder, statement: ast.Raise) -> None:
    match raised := statement.exc:
        case None if build.frame.errors:
            _raise_again(build, build.frame.errors[-1])
        case None:
            build.refuse(statement, "a bare `raise` must be in an `except`; write raise OperationError(code)")
        case ast.Name(name) if isinstance(held := build.frame.names.get(name), Caught):
            _raise_held(build, held.variable)
        case ast.Call(function):
            _raise_new(build, _class_named(build, function), raised)
        case _:
            _raise_new(build, _class_named(build, raised), ast.copy_location(ast.Call(raised, [], []), raised))
    build.add("fail", goes_on=False, fields={"reason": RAISED})  # only what was refused gets here


def _raise_new(build: Builder, error_class: str | None, given: ast.Call) -> None:
    if error_class == OPERATION_ERROR:
        parts = calls.bound(build, given, OPERATION_ERROR, ["code", "message", "retryable"], ["details"], required=1)
        if parts is None:
            return
        if isinstance(code := parts["code"], Constant) and not is_name(code.value):
            build.refuse(given, f'the code {NAME_RULE}; write OperationError("short_code", "A longer message.")')
        elif isinstance(code, Constant) and code.value in (FORMULA_FAILED, RAISED, WAIT_TIMEOUT):
            build.refuse(given, f"the code {quote(code.value)} stands for one of Python's errors; choose another")
        code = build.repeatable(code)
        message = parts.get("message", code)
        if not (message is code or isinstance(message, tree.FString) or (type(message) is Constant and message.value)):
            message = tree.Logical("or", (message, code))
        throw(build, OPERATION_ERROR, code, _text(message), parts.get("details", NONE))
    elif error_class and (parts := calls.bound(build, given, error_class, ["message"], [], required=0)) is not None:
        raise_pythons(build, error_class, parts.get("message", Constant("")))


def _text(message: Node) -> Node:
    is_text = isinstance(message, tree.FString) or (isinstance(message, Constant) and type(message.value) is str)
    return message if is_text else call("str", message)


def raise_pythons(build: Builder, error_class: str, message: Node) -> None:
    if error_class == TIMEOUT_ERROR:
        throw(build, error_class, Constant(WAIT_TIMEOUT), _text(message))
    else:
        throw(build, error_class, Constant(RAISED), _text(message), record(error=Constant(error_class)))


def lower_assert(build: Builder, statement: ast.Assert) -> None:
    holds, fails = build.label(), build.label()
    expressions.test(build, statement.test, holds, fails)
    build.resume(fails)
    raise_pythons(build, "AssertionError", expressions.value(build, statement.msg) if statement.msg else Constant(""))
    build.resume(holds)
