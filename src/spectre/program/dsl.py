"""The class DSL. It only builds a document, so a Work and its YAML cannot differ."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, ClassVar, Literal, TypeAlias

from spectre.errors import Invalid
from spectre.values.cost import cost_to_data
from spectre.values.portable import Value

WrittenPath: TypeAlias = str | list[str]


class Declared:
    """One node of a Work, as its fields."""

    def __init__(self, kind: str, fields: Mapping[str, Value]) -> None:
        self.fields = {"kind": kind, **fields}


class _Body(dict[str, Any]):
    """A class body that notices when a node's name is used again, which Python would let pass."""

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(self.get(name), Declared):
            raise Invalid.at(f"nodes.{name}", "duplicate_node", f"another node is already called {name!r}")
        super().__setitem__(name, value)


class _WorkType(type):
    @classmethod
    def __prepare__(cls, name: str, bases: tuple[type, ...], /, **fields: Any) -> dict[str, Any]:
        return _Body()


class Work(metaclass=_WorkType):
    """A Program as a class: its keywords are the top-level fields, and its attributes are the nodes."""

    __fields__: ClassVar[dict[str, Value]] = {}

    def __init_subclass__(cls, **fields: Value) -> None:
        cls.__fields__ = cls.__fields__ | fields


def declaration(work: type[Work]) -> dict[str, Value]:
    if not (isinstance(work, type) and issubclass(work, Work)):
        raise Invalid.at("work", "wrong_type", "must be a subclass of Work")
    members = {name: member for base in reversed(work.__mro__) for name, member in vars(base).items()}
    nodes = [
        node.fields | {"id": name if node.fields["id"] is None else node.fields["id"]}
        for name, node in members.items()
        if isinstance(node, Declared)
    ]
    data = work.__fields__ | {"nodes": nodes}
    if isinstance(budget := data.get("budget"), dict) and isinstance(budget.get("cost"), Decimal):
        data["budget"] = budget | {"cost": cost_to_data(budget["cost"])}
    return data


def step(
    operation: str | None = None,
    *,
    next: str,
    work: str | None = None,
    input: Value = "state",
    save_as: WrittenPath | None = None,
    on_error: str | None = None,
    save_error_as: WrittenPath | None = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """Call an operation, or run a `work` as a child."""
    return Declared("step", locals())


def decide(
    predicate: str | None = None,
    *,
    on_true: str,
    on_false: str,
    when: Value = None,
    input: Value = "state",
    on_error: str | None = None,
    save_error_as: WrittenPath | None = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """Branch on a pure operation that returns a boolean, or on the expression `when`."""
    fields = dict(locals())
    if when is not None and input == "state":
        del fields["input"]
    return Declared("decide", fields)


def infer(
    operation: str,
    *,
    prompt: str,
    next: str,
    input: Value = None,
    constraints: dict[str, Value] | None = None,
    save_as: WrittenPath | None = None,
    on_error: str | None = None,
    save_error_as: WrittenPath | None = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """Call a cognitive operation with one of the Skill's prompts."""
    return Declared("infer", locals())


def each(
    operation: str | None = None,
    *,
    work: str | None = None,
    items: Value,
    max_items: int,
    next: str,
    input: Value = "item",
    concurrency: int | None = None,
    on_item_error: Literal["fail", "collect"] | None = None,
    save_as: WrittenPath | None = None,
    on_error: str | None = None,
    save_error_as: WrittenPath | None = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """Call an operation, or run a `work` as a child, for each item, in parallel."""
    return Declared("each", locals())


def parallel(
    branches: dict[str, dict[str, Value]],
    *,
    next: str,
    join: Literal["all", "first"] = "all",
    save_as: WrittenPath | None = None,
    on_error: str | None = None,
    save_error_as: WrittenPath | None = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """Run branches side by side. Each has an `operation` or a `work`, and an `input`."""
    return Declared("parallel", locals())


def save(
    value: Value,
    *,
    save_as: WrittenPath,
    next: str,
    key: Value = None,
    append: bool = False,
    on_error: str | None = None,
    save_error_as: WrittenPath | None = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """A `set` node: save a value, add it to a list, or put it under a computed key."""
    return Declared("set", locals())


def repeat(
    body: str,
    *,
    next: str,
    max_iterations: int,
    items: Value = None,
    save_as: WrittenPath | None = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """Go to `body` up to `max_iterations` times, or once for each of `items`, and then to `next`."""
    return Declared("repeat", locals())


def switch(
    value: Value,
    *,
    cases: dict[str, str],
    default: str | None = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """Branch on a string."""
    return Declared("switch", locals())


def wait(
    signal: str | None = None,
    *,
    next: str | None = None,
    payload: Value = "any",
    signals: dict[str, dict[str, Value]] | None = None,
    timeout_ms: Value = None,
    until: Value = None,
    continues: bool | None = None,
    on_timeout: str | None = None,
    save_as: WrittenPath | None = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """Wait for a signal, for the first of several or, with none, for a timer."""
    fields = dict(locals())
    if signals is not None and payload == "any":
        del fields["payload"]
    return Declared("wait", fields)


def finish(output: Value = "state", *, id: str | None = None, description: str | None = None) -> Declared:
    """End with a value."""
    return Declared("complete", locals())


def fail(
    reason: str | None = None,
    *,
    details: Value = None,
    code: Value = None,
    message: Value = None,
    id: str | None = None,
    description: str | None = None,
) -> Declared:
    """End as failed, with `reason`, or the value of `code`, as the error's code."""
    return Declared("fail", locals())
