"""`wait`, `wait_any` and `sleep`."""

import ast

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Node
from spectre.program.node_forms import MAX_SIGNALS
from spectre.program.nodes import MAX_TIMEOUT_MS
from spectre.scripts.annotations import read_annotation
from spectre.scripts.graph import REFUSED, SEPARATOR, Instruction, call
from spectre.scripts.lowering import calls, exceptions, expressions, loops
from spectre.scripts.lowering.builder import Builder
from spectre.scripts.vocabulary import TIMEOUT_ERROR
from spectre.values.portable import NAME_RULE, is_name

_OPTIONS = ["timeout", "until", "continues"]
_MILLISECONDS = {"weeks": 604_800_000, "days": 86_400_000, "hours": 3_600_000, "minutes": 60_000, "seconds": 1_000}


def lower(build: Builder, expression: ast.Call, name: str) -> Node:
    if name == "sleep":
        if parts := calls.bound(build, expression, name, ["duration"], [], required=1):
            _add_wait(build, {"timeout_ms": _milliseconds(build, parts["duration"], "$duration")}, goes_on=True)
        return NONE
    ordered = ["signal", "type"] if name == "wait" else ["signals"]
    if (given := calls.matched(build, expression, name, ordered, _OPTIONS, ordered[:1])) is None:
        return REFUSED
    if name == "wait":
        return _wait(build, given)
    match given["signals"]:
        case ast.Dict(keys, types) if 0 < len(keys) <= MAX_SIGNALS and None not in keys:
            signals = {_signal(build, key): type for key, type in zip(keys, types, strict=True) if key}
            return _wait_any(build, given, signals)
    return build.refuse(expression, f'write 1 to {MAX_SIGNALS} signals out, as in wait_any({{"yes": bool, "no": str}})')


def flag(build: Builder, expression: ast.expr, advice: str = "True or False") -> bool:
    given = expressions.value(build, expression)
    if given is not REFUSED and not (isinstance(given, Constant) and type(given.value) is bool):
        build.refuse(expression, f"this must be known before the script runs; write {advice}")
    return given == Constant(True)


def _signal(build: Builder, expression: ast.expr) -> str:
    given = expressions.value(build, expression)
    if isinstance(given, Constant) and isinstance(given.value, str) and is_name(given.value):
        return given.value
    if given is not REFUSED:
        build.refuse(expression, f"a signal's name is written out, and {NAME_RULE}; put what varies in its payload")
    return "signal"


def _milliseconds(build: Builder, duration: Node, function: str) -> Node:
    """A duration that is written out needs no formula."""
    seconds, total = loops.integer(build, duration), 0
    if seconds is not None:
        total = seconds * 1_000
    elif isinstance(duration, tree.Call) and duration.function == "timedelta" and not duration.arguments:
        for keyword in duration.keywords:
            if not isinstance(keyword, tree.Keyword) or isinstance(keyword.value, tree.Lambda):
                return call(function, duration)
            if keyword.name not in _MILLISECONDS or (count := loops.integer(build, keyword.value)) is None:
                return call(function, duration)
            total += count * _MILLISECONDS[keyword.name]
    return Constant(total) if 0 < total <= MAX_TIMEOUT_MS else call(function, duration)


def _add_wait(build: Builder, limits: dict[str, Node], goes_on: bool) -> Instruction:
    reads = {field: build.unfailing(limit) for field, limit in limits.items() if not isinstance(limit, Constant)}
    fields = {field: limit.value for field, limit in limits.items() if isinstance(limit, Constant)}
    return build.add("wait", goes_on=goes_on, reads=reads, fields=fields)


def _waiting(build: Builder, given: dict[str, ast.expr], signals: list[str]) -> Instruction:
    """The wait, with its way out at a timeout and no other."""
    if "timeout" in given and "until" in given:
        build.refuse(given["until"], "a wait has a timeout= or an until=; take one out, or give min(...) of both times")
    limits: dict[str, Node] = {}
    if "timeout" in given:
        limits["timeout_ms"] = _milliseconds(build, expressions.value(build, given["timeout"]), "$timeout")
    if "until" in given:
        limits["until"] = call("$instant", expressions.value(build, given["until"]))
    continues = "continues" in given and flag(build, given["continues"], "continues=True, which suits a first pass too")
    wait = _add_wait(build, limits, goes_on=False)
    if continues:
        wait.fields["continues"] = True
    if limits and build.catcher((TIMEOUT_ERROR,), computes=False):
        wait.edges["on_timeout"] = late = build.label()
        build.resume(late)
        message = Constant(f"no signal {' or '.join(map(quote, signals[:10]))} came in time")
        exceptions.throw(build, TIMEOUT_ERROR, Constant(exceptions.WAIT_TIMEOUT), message)
    return wait


def _answer(build: Builder, wait: Instruction, prefix: str, type: ast.expr | None, name: str) -> Node:
    """Go on from a signal, and give its payload."""
    annotation, payload = read_annotation(type, build.source), build.temporary(name)
    wait.fields[f"{prefix}payload"] = annotation.schema or "any"
    wait.edges[f"{prefix}next"], wait.writes[f"{prefix}next"] = build.label(), payload
    build.resume(wait.edges[f"{prefix}next"])
    return annotation.converted(build.read(payload))


def _wait(build: Builder, given: dict[str, ast.expr]) -> Node:
    signal = _signal(build, given["signal"])
    wait = _waiting(build, given, [signal])
    wait.fields["signal"] = signal
    return _answer(build, wait, "", given.get("type"), "wait(...)")


def _wait_any(build: Builder, given: dict[str, ast.expr], types: dict[str, ast.expr]) -> Node:
    wait, end = _waiting(build, given, list(types)), build.label()
    name, payload = build.temporary("wait_any(...)[0]"), build.temporary("wait_any(...)[1]")
    for signal, type in types.items():
        prefix = f"signals{SEPARATOR}{signal}{SEPARATOR}"
        build.assign(payload, _answer(build, wait, prefix, type, "wait_any(...)[1]"))
        build.assign(name, Constant(signal))
        build.jump(end)
    build.resume(end)
    return tree.Items("tuple", (build.read(name), build.read(payload)))
