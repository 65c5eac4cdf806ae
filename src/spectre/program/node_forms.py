"""Nodes as they are written in a document, and back."""

from collections.abc import Collection
from functools import cache
from typing import Any, Literal, assert_never, get_args

from msgspec import Struct, to_builtins
from msgspec.structs import asdict, replace

from spectre.errors import Problems, join, quote
from spectre.program.expressions import (
    ITEM_SOURCES,
    NULL,
    SOURCES,
    Expression,
    Source,
    expression_to_data,
    read_expression,
)
from spectre.program.nodes import (
    LEVELS,
    MAX_TIMEOUT_MS,
    PRIVACIES,
    TIERS,
    Answer,
    Branch,
    Complete,
    Constraints,
    Decide,
    Each,
    EachWork,
    Fail,
    Infer,
    Kind,
    Node,
    Parallel,
    Repeat,
    Set,
    Step,
    StepWork,
    Switch,
    Wait,
    When,
)
from spectre.values.canonical import in_key_order
from spectre.values.fields import Fields, Reader, a_boolean, a_map, a_name, a_string, an_integer, one_of
from spectre.values.paths import Path, parse_path
from spectre.values.portable import Value
from spectre.values.types import Type

KINDS: tuple[Kind, ...] = get_args(Kind)
CLASSES: tuple[type[Node], ...] = get_args(Node)
DEFAULT_CONCURRENCY, MAX_CONCURRENCY = 8, 1_000
MAX_SIGNALS = MAX_BRANCHES = 100
JOINS: tuple[Literal["all", "first"], ...] = ("all", "first")
ITEM_ERRORS = ("fail", "collect")
ANY = Type("any")

_CONSTRAINTS: dict[str, Reader[Any]] = {
    **dict.fromkeys(["minimum_level", "preferred_level"], one_of(LEVELS)),
    **dict.fromkeys(["risk", "maximum_cost_tier"], one_of(TIERS)),
    **dict.fromkeys(["context_tokens", "maximum_latency_ms", "maximum_output_tokens", "max_attempts"], an_integer()),
    "privacy": one_of(PRIVACIES),
    "structured_output": a_boolean,
    "profile_ref": a_name,
}
_STATE, _ITEM = Source("state"), Source("item")


def written_name(kind: str, field: str) -> str:
    return "predicate_ref" if (kind, field) == ("decide", "operation_ref") else field


def without_aliases(data: Value, at: str, known: Collection[str], problems: Problems) -> Value:
    """`operation`, `predicate` and `prompt` stand for their `_ref` fields."""
    if type(data) is not dict:
        return data
    for name in data:
        if f"{name}_ref" in known and f"{name}_ref" in data:
            problems.add(join(at, name), "duplicate_key", f"{name!r} is an alias of '{name}_ref'; give only one")
    return {f"{name}_ref" if f"{name}_ref" in known else name: value for name, value in data.items()}


def read_node(node_id: str, data: dict[str, Value], at: str, problems: Problems) -> Node | None:
    """A node, with placeholders for its faulty fields. None if not even its kind is known."""
    kind = Fields(data, at, problems, data).required("kind", one_of(KINDS), None)
    if kind is None:
        return None
    known = _known_fields(kind)
    form = _Form(without_aliases(data, at, known, problems), at, problems, known)
    node = _read(kind, node_id, form)
    return replace(node, description=text) if (text := form.optional("description", a_string, None)) else node


@cache
def _known_fields(kind: Kind) -> list[str]:
    names = [written_name(kind, field) for each in CLASSES if each.kind == kind for field in each.__struct_fields__]
    return list(dict.fromkeys(["kind", *names]))


class _Form(Fields):
    """A node's fields, with a reader for each sort of field."""

    def has(self, name: str) -> bool:
        return self.data.get(name) is not None

    def needs(self, name: str, other: str) -> None:
        if self.has(name) and not self.has(other):
            self.fault(name, "missing_field", f"{name!r} needs {other!r}")

    def replaces(self, name: str, *others: str) -> bool:
        """Whether it has a field that stands in place of others."""
        for other in filter(self.has, others) if self.has(name) else ():
            self.fault(other, "conflicting_field", f"{name!r} stands in place of {other!r}; give only one")
        return self.has(name)

    def name(self, name: str) -> str:
        return self.required(name, a_name, "")

    def name_if_given(self, name: str) -> str | None:
        return self.optional(name, a_name, None)

    def path(self, name: str) -> Path | None:
        return self.optional(name, parse_path, None)

    def expression(self, name: str, default: Expression | None, sources: Collection[str] = SOURCES) -> Expression:
        """With no default, it is required."""
        if name in self.data:
            return read_expression(self.data[name], join(self.at, name), self.problems, sources)
        if default is None:
            self.fault(name, "missing_field", f"{quote(name)} is required")
        return default or NULL

    def expression_if_given(self, name: str) -> Expression | None:
        return self.expression(name, None) if self.has(name) else None


def _read(kind: Kind, id: str, form: _Form) -> Node:
    match kind:
        case "step":
            if form.replaces("work", "operation_ref"):
                return StepWork(id=id, **_call(form, "work", _STATE), **_result(form))
            return Step(id=id, **_call(form, "operation_ref", _STATE), **_result(form))
        case "decide":
            if form.replaces("when", "predicate_ref", "input"):
                when, on_true, on_false = form.expression("when", None), form.name("on_true"), form.name("on_false")
                return When(id=id, when=when, on_true=on_true, on_false=on_false, **_error_edge(form))
            call = _call(form, "predicate_ref", _STATE)
            return Decide(id=id, **call, on_true=form.name("on_true"), on_false=form.name("on_false"))
        case "infer":
            call, prompt_ref = _call(form, "operation_ref", NULL), form.name("prompt_ref")
            return Infer(id=id, **call, prompt_ref=prompt_ref, constraints=_constraints(form), **_result(form))
        case "each":
            has_work = form.replaces("work", "operation_ref")
            return (EachWork if has_work else Each)(
                id=id,
                **_call(form, "work" if has_work else "operation_ref", _ITEM, ITEM_SOURCES),
                items=form.expression("items", None),
                max_items=form.required("max_items", an_integer(), 1),
                concurrency=form.optional("concurrency", an_integer(1, MAX_CONCURRENCY), DEFAULT_CONCURRENCY),
                **_result(form),
                on_item_error="collect"
                if form.optional("on_item_error", one_of(ITEM_ERRORS), None) == "collect"
                else None,
            )
        case "parallel":
            branches, how = _branches(form), form.optional("join", one_of(JOINS), JOINS[0])
            return Parallel(id=id, branches=branches, join=how, **_result(form), **_error_edge(form))
        case "set":
            return Set(
                id=id,
                value=form.expression("value", None),
                save_as=form.required("save_as", parse_path, ()),
                key=form.expression_if_given("key"),
                append=form.optional("append", a_boolean, False),
                next=form.name("next"),
                **_error_edge(form),
            )
        case "repeat":
            form.needs("save_as", "items")
            return Repeat(
                id=id,
                body=form.name("body"),
                next=form.name("next"),
                max_iterations=form.required("max_iterations", an_integer(), 1),
                items=form.expression_if_given("items"),
                save_as=form.path("save_as"),
            )
        case "switch":
            value = form.expression("value", None)
            return Switch(id=id, value=value, cases=_cases(form), default=form.name_if_given("default"))
        case "wait":
            return _wait(id, form)
        case "complete":
            return Complete(id=id, output=form.expression("output", _STATE))
        case "fail":
            return Fail(
                id=id,
                reason=None if form.replaces("code", "reason") else form.name("reason"),
                details=form.expression("details", NULL),
                code=form.expression_if_given("code"),
                message=form.expression_if_given("message"),
            )
        case _:
            assert_never(kind)


def _call(form: _Form, operation: str, input: Expression, sources: Collection[str] = SOURCES) -> dict[str, Any]:
    return {
        "work" if operation == "work" else "operation_ref": form.name(operation),
        "input": form.expression("input", input, sources),
        **_error_edge(form),
    }


def _error_edge(form: _Form) -> dict[str, Any]:
    form.needs("save_error_as", "on_error")
    return {"on_error": form.name_if_given("on_error"), "save_error_as": form.path("save_error_as")}


def _result(form: _Form) -> dict[str, Any]:
    return {"save_as": form.path("save_as"), "next": form.name("next")}


def _branches(form: _Form) -> dict[str, Branch]:
    given, branches = form.required("branches", a_map, None), {}
    if given is not None and not 0 < len(given) <= MAX_BRANCHES:
        form.fault("branches", "invalid_number", f"must have 1 to {MAX_BRANCHES} branches")
        return {}
    for name in in_key_order(given or {}):
        at, known = join(form.at, "branches", name), Branch.__struct_fields__
        own = _Form(without_aliases((given or {})[name], at, known, form.problems), at, form.problems, known)
        operation, work = (
            (None, own.name("work")) if own.replaces("work", "operation_ref") else (own.name("operation_ref"), None)
        )
        branches[form.read(name, at, a_name, name)] = Branch(operation, work, own.expression("input", _STATE))
    return branches


def _constraints(form: _Form) -> Constraints:
    given = Fields(form.optional("constraints", a_map, {}), join(form.at, "constraints"), form.problems, _CONSTRAINTS)
    return Constraints(**{field: given.optional(field, reader, None) for field, reader in _CONSTRAINTS.items()})


def _cases(form: _Form) -> dict[str, str]:
    cases = form.required("cases", a_map, None)
    if cases is None:
        return {"": ""}
    if not cases:
        form.fault("cases", "missing_field", "a switch needs at least one case")
    return {value: form.read(cases[value], join(form.at, "cases", value), a_name, "") for value in in_key_order(cases)}


def _wait(id: str, form: _Form) -> Wait:
    has_signals = form.replaces("signals", "signal", "payload", "save_as", "next")
    has_until = form.replaces("until", "timeout_ms")
    if not has_until:
        form.needs("on_timeout", "timeout_ms")
    if not has_signals:
        for field in ("on_timeout", "save_as", "continues"):
            form.needs(field, "signal")
        if not (form.has("signal") or form.has("timeout_ms") or has_until):
            form.fault("signal", "missing_field", "a wait needs a 'signal', a 'timeout_ms' or both")
    is_computed = type(form.data.get("timeout_ms")) in (str, dict)
    wait = Wait(
        id=id,
        timeout_ms=form.expression("timeout_ms", None)
        if is_computed
        else form.optional("timeout_ms", an_integer(1, MAX_TIMEOUT_MS), None),
        on_timeout=form.name_if_given("on_timeout"),
        until=form.expression_if_given("until"),
        continues=form.optional("continues", a_boolean, False),
    )
    if has_signals:
        return replace(wait, signals=_signals(form))
    return replace(
        wait, signal=form.name_if_given("signal"), payload=form.optional("payload", Type, ANY), **_result(form)
    )


def _signals(form: _Form) -> dict[str, Answer]:
    given, answers = form.optional("signals", a_map, None), {}
    if given is None or not 0 < len(given) <= MAX_SIGNALS:
        if given is not None:
            form.fault("signals", "invalid_number", f"must have 1 to {MAX_SIGNALS} signals")
        return {"": Answer(ANY, None, "")}
    for name in in_key_order(given):
        at = join(form.at, "signals", name)
        own = _Form(given[name], at, form.problems, Answer.__struct_fields__)
        answers[form.read(name, at, a_name, name)] = Answer(own.optional("payload", Type, ANY), **_result(own))
    return answers


def node_to_data(node: Node) -> dict[str, Value]:
    fields = {written_name(node.kind, name): value for name, value in _to_data(node).items()}
    return {"id": node.id, "kind": node.kind} | fields


def _to_data(value: Value) -> Value:
    """A field that is unset is left out, so that a new one changes no digest."""
    if isinstance(value, Expression):
        return expression_to_data(value)
    if isinstance(value, Type):
        return value.spec
    if isinstance(value, Constraints):
        return to_builtins(value)
    if isinstance(value, Struct):
        return {name: _to_data(each) for name, each in asdict(value).items() if each is not None and each is not False}
    if type(value) is dict:
        return {name: _to_data(each) for name, each in value.items()}
    return list(value) if type(value) is tuple else value
