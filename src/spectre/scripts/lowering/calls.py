"""Calls of operations and of the script's own `def`s."""

import ast
from collections import ChainMap
from collections.abc import Collection
from typing import NamedTuple

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Node
from spectre.scripts.graph import REFUSED, Instruction, Read, Variable, call, record, varies
from spectre.scripts.kinds import holds_nothing
from spectre.scripts.lowering import expressions, forms, statements, targets
from spectre.scripts.lowering.builder import Builder, Caught, Frame
from spectre.scripts.module import Function
from spectre.scripts.names import Callee
from spectre.scripts.source import Place
from spectre.scripts.vocabulary import OPERATION_ERROR
from spectre.values.meter import charge
from spectre.values.portable import NAME_RULE, is_name

_PARAMETER_COST = 2_000


def lower(build: Builder, expression: ast.Call, callee: Callee) -> Node:
    match callee.kind:
        case "change":
            return targets.changing_call(build, expression, callee.name)
        case "def":
            return _in_line(build, expression, build.script.module.functions[callee.name])
        case "form" if callee.name != "call":
            return forms.lower(build, expression, callee.name)
        case "refused":
            given = [*expression.args, *(keyword.value for keyword in expression.keywords)]
            expressions.values(build, [each for each in given if _is_a_value(build, each)])  # for their problems
            return _refuse_callee(build, expression.func, callee)
    if (request := operation_request(build, expression, callee)) is None:
        return REFUSED
    step = build.add("step", reads={"input": request.input}, fields=request.target, places=request.places)
    return result_of(build, step, f"{request.name}(...)")


def _is_a_value(build: Builder, argument: ast.expr) -> bool:
    """What `map` or `Counter` is given may be a function or a generator, and that is no second fault."""
    if isinstance(argument, ast.Name):
        return argument.id in build.frame.names
    return not isinstance(argument, ast.Lambda | ast.Starred | ast.GeneratorExp)


def _refuse_callee(build: Builder, function: ast.expr, callee: Callee) -> Node:
    return build.refuse(function, callee.name, "unknown_name") if callee.name else REFUSED


def result_of(build: Builder, instruction: Instruction, name: str, classes: Collection[str] = ()) -> Read:
    instruction.writes["next"] = result = build.temporary(name)
    build.guard(instruction, OPERATION_ERROR, *classes)
    return build.read(result)


class Request(NamedTuple):
    """A call whose arguments have been lowered."""

    name: str
    target: dict[str, str]
    input: Node
    places: dict[str, Place]


def operation_named(build: Builder, expression: ast.expr) -> str | None:
    """An operation's name, given bare or as text."""
    callee = build.script.names.callees.get(expression)
    if callee and callee.kind == "refused":
        _refuse_callee(build, expression, callee)
        return None
    given = Constant(callee.name) if callee and callee.kind == "operation" else expressions.value(build, expression)
    if given is REFUSED:
        return None
    if not (isinstance(given, Constant) and isinstance(given.value, str) and is_name(given.value)):
        build.refuse(expression, f"an operation's name is written out, and {NAME_RULE}; choose among several with `if`")
        return None
    return given.value


def operation_request(build: Builder, expression: ast.Call, callee: Callee) -> Request | None:
    """Of `name(...)` or `call(name, ...)`."""
    naming, given = expression.func, expression.args
    if callee.kind == "form":
        if not given:
            build.refuse(expression, 'call takes the name of an operation first; write call("name", input)')
            return None
        naming, *given = given
    name, keywords = operation_named(build, naming), expression.keywords
    parts = expressions.values(build, [*map(_unstarred, given), *(keyword.value for keyword in keywords)])
    is_sound = _is_one_input(build, expression, given, name or "f")
    if name is None:
        return None
    target, places = {"operation_ref": name}, {"operation_ref": build.source.place(naming)}
    if not is_sound:
        return Request(name, target, REFUSED, places)
    if not keywords:
        places |= {"input": build.source.place(given[0])} if given else {}
        return Request(name, target, parts[0] if parts else NONE, places)
    pairs = zip(keywords, parts, strict=True)
    named = tuple(tree.Keyword(each.arg, part) if each.arg else tree.Spread(part) for each, part in pairs)
    places |= {f"input.{keyword.arg}": build.source.place(keyword) for keyword in keywords}
    return Request(name, target, tree.Call("$keywords", (), named), places)


def _unstarred(argument: ast.expr) -> ast.expr:
    return argument.value if isinstance(argument, ast.Starred) else argument


def _is_one_input(build: Builder, expression: ast.Call, given: list[ast.expr], name: str) -> bool:
    keywords = [keyword.arg for keyword in expression.keywords if keyword.arg]
    if len(given) > (0 if expression.keywords else 1) or any(isinstance(each, ast.Starred) for each in given):
        message = f"an operation takes one argument, or only keywords; write {name}(first=..., second=...)"
    elif len(set(keywords)) < len(keywords):
        message = "a keyword is given twice; take one out"
    else:
        return True
    build.refuse(expression, message)
    return False


def matched(
    build: Builder, given: ast.Call, name: str, ordered: list[str], named: list[str], required: Collection[str]
) -> dict[str, ast.expr] | None:
    """A call's arguments by their parameters, in the order in which they are written."""
    charge((len(ordered) + len(named)) * _PARAMETER_COST)
    found, known = dict(zip(ordered, given.args, strict=False)), {*ordered, *named}
    fault = f"takes at most {len(ordered)} without a name" if len(given.args) > len(ordered) else None
    for keyword in given.keywords:
        if keyword.arg is None:
            fault = "takes no ** arguments"
        elif keyword.arg in found or keyword.arg not in known:
            fault = f"is given {quote(keyword.arg)} twice" if keyword.arg in found else f"has no {quote(keyword.arg)}"
        else:
            found[keyword.arg] = keyword.value
    if any(isinstance(argument, ast.Starred) for argument in given.args):
        fault = "takes no * arguments"
    if missing := [parameter for parameter in required if parameter not in found]:
        fault = fault or f"needs {quote(missing[0])}"
    if fault:
        shown = ", ".join([*ordered, *(f"{parameter}=" for parameter in named)][:20])
        build.refuse(given, f"{name}() {fault}; write {name}({shown})")
    return None if fault else found


def bound(
    build: Builder, given: ast.Call, name: str, ordered: list[str], named: list[str], required: int
) -> dict[str, Node] | None:
    found = matched(build, given, name, ordered, named, ordered[:required])
    return None if found is None else dict(zip(found, expressions.values(build, list(found.values())), strict=True))


def given_to(build: Builder, given: ast.Call, function: Function) -> dict[str, ast.expr] | None:
    parameters = function.parameters
    named = [parameter.arg for parameter in function.syntax.args.kwonlyargs]
    required = [name for name, (_, default) in parameters.items() if default is None]
    return matched(build, given, function.name, list(parameters)[: len(parameters) - len(named)], named, required)


def arguments_for(build: Builder, given: ast.Call, function: Function) -> dict[str, Node] | None:
    """A value for each parameter, to be computed in this order."""
    if (found := given_to(build, given, function)) is None:
        return None
    arguments = dict(zip(found, expressions.values(build, list(found.values())), strict=True))
    defaults = {name: default for name, (_, default) in function.parameters.items() if default and name not in found}
    return arguments | {name: constant(build, default) for name, default in defaults.items()}


def constant(build: Builder, expression: ast.expr) -> Node:
    """A constant or a default. Python computes one once, and here it is computed wherever it is used."""
    if expression in build.script.names.acting:
        return build.refuse(expression, "a constant or a default cannot make a call; do that inside the `def`")
    with build.inside(Frame(None, ChainMap())):
        value = build.formula(expression)
    if varies(value):
        return build.refuse(
            expression, "a constant or a default cannot read the clock or make an id; do that in a `def`"
        )
    return value if value is REFUSED or holds_nothing(value) else call("$constant", value)


def frame_for(function: Function, owner: str | None) -> Frame:
    charge(len(function.bindings) * _PARAMETER_COST)
    starred = filter(None, [function.syntax.args.vararg, function.syntax.args.kwarg])
    names: dict[str, Variable | Node] = {parameter.arg: REFUSED for parameter in starred}
    names |= {name: Variable(name, "" if name in function.made_up else owner) for name in function.bindings}
    names |= {name: Caught(name, Variable(name, owner), Place(1, 1)) for name in function.kept_errors}
    return Frame(function, ChainMap(names))


def _in_line(build: Builder, expression: ast.Call, function: Function) -> Node:
    arguments = arguments_for(build, expression, function)
    if arguments is None or function.name in build.script.names.recursive:
        return REFUSED
    frame = frame_for(function, function.name)
    frame.result, frame.end = build.temporary(f"{function.name}(...)"), build.label()
    for name, argument in arguments.items():
        variable = frame.names[name]
        assert isinstance(variable, Variable)
        if function.bindings[name] == 1 and isinstance(argument, Read | Constant):
            frame.names[name] = argument  # so a change in place reaches the caller's variable, as in Python
            build.probe(argument)
        else:
            build.assign(variable, argument)
    with build.inside(frame):
        statements.block(build, function.body)
        statements.give_back(build, NONE)
    build.resume(frame.end)
    return build.read(frame.result)


def child_request(build: Builder, expression: ast.Call, function: Function) -> Request | None:
    """A child takes and gives values in tagged form, so that it makes no difference where a `def` runs."""
    arguments = arguments_for(build, expression, function)
    if arguments is None or function.name in build.script.names.recursive:
        return None
    work = function.name if function.is_helper else f"_{function.name}()"
    build.script.children[function.name] = work
    packed = record(**{name: tree.Pack(value) for name, value in arguments.items()})
    return Request(function.name, {"work": work}, packed, {})
