import enum
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    SerializeAsAny,
    TypeAdapter,
    ValidationError,
    computed_field,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from spectre import Agent, Invalid, SpectreError
from spectre.engine.events import Outcome, Signalled, TimedOut
from spectre.program.nodes import Decide, Wait
from tests.analysis.programs import checked_program, make_agent, random_run
from tests.analysis.shop import FIND, ORDER_ID, branch, document, each, make_shop, repeat, step

shop = make_shop()
CLOSED = ORDER_ID | {"additionalProperties": False}
REFUND = {"order_id": "state.order.id", "amount": "state.order.total"}


def verdict(nodes, agent=shop, **fields):
    result = agent.check(document(nodes, **fields))
    return [f"refused {note.code} at {note.path}" for note in result.problems] + [
        f"warned {note.code} at {note.path}" for note in result.warnings
    ]


def after_find(node, **fields):
    return [line.replace("nodes.it.", "") for line in verdict({"find": FIND, "it": node}, **fields)]


@pytest.mark.parametrize(
    ("path", "hint"),
    [
        ("state.order.totl", "did you mean 'total'?"),
        ("last_result.stats", "did you mean 'status'?"),
        ("state.order.lines.0.skuu", "did you mean 'sku'?"),
        ("state.order.coupon.cod", "did you mean 'code'?"),
        ("state.order.replaces.replaces.idd", "did you mean 'id'?"),
        ("state.ordr.id", "did you mean 'order'?"),
        ("state.order.id.length", "'state.order.id' is a string"),
    ],
)
def test_a_misspelt_path_is_refused_with_the_nearest_name(path, hint):
    (problem,) = shop.check(document({"find": FIND, "it": step("untyped", path)}, input=CLOSED)).problems
    assert (problem.code, problem.path) == ("path_missing", "nodes.it.input")
    assert hint in problem.message


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (step("refund", REFUND), None),
        (step("refundable", "state.order"), None),
        (step("restock", "state.order.tags.shelf"), None),
        (step("untyped", "state.order.nothing?"), None),
        (step("refund", {"order_id": "state.order.id"}), "refused missing_input at input"),
        (step("refund", REFUND | {"reson": 1}), "refused unexpected_input at input.reson"),
        (step("refund", REFUND | {"reason": {"fixed": "lost"}}), "refused unknown_value at input.reason"),
        (step("refund", REFUND | {"amount": "state.order.lines"}), "refused wrong_type at input.amount"),
        (step("count", 1.5), "refused wrong_type at input"),
        (step("count", "state.order.nothing?"), "refused wrong_type at input"),
        (step("core.less", [1]), "refused missing_input at input"),
        (step("core.less", [1, 2, 3]), "refused unexpected_input at input.2"),
        (step("untyped", save_as="order.id.more"), "refused unwritable_path at save_as"),
        (step("restock", "state.order.coupon.code"), "warned path_missing at input"),
        (step("restock", "state.order.coupon.code?"), "warned wrong_type at input"),
        (step("restock", "state.order.lines.0.sku"), "warned path_missing at input"),
        (step("restock", "input.orderid"), "warned path_missing at input"),
        (each("restock", "state.order.lines", input="item.sku"), None),
        (each("count", "state.order.lines", input="index"), None),
        (each("restock", "state.order.lines", input="item.skuu"), "warned path_missing at input"),
        (each("restock", [1, 2]), "refused wrong_type at input"),
        (each("restock", "state.order.id"), "refused wrong_type at items"),
        (each("count", [1, 2, 3], 2), "refused too_many_items at max_items"),
        (branch("done", "done", "state.order.id", "core.value"), "refused wrong_type at input"),
        ({"kind": "switch", "value": "state.order.status", "cases": {"open": "done", "shipped": "done"}}, None),
        ({"kind": "switch", "value": "state.order.status", "cases": {"open": "done"}}, "warned unknown_value at value"),
        ({"kind": "switch", "value": "state.order", "cases": {"open": "done"}}, "refused wrong_type at value"),
    ],
)
def test_what_must_fail_is_refused_and_what_may_fail_is_warned_of(node, expected):
    assert after_find(node) == ([expected] if expected else [])


def test_what_is_untyped_is_neither():
    nodes = {"a": step("untyped", "input.x.y", save_as="a"), "b": step("refund", "state.a.b")}
    assert verdict(nodes | {"c": step("refund", "input"), "d": step("count", "state.other?")}, input="any") == []


def test_a_value_saved_on_one_branch_may_be_missing():
    nodes = {"fork": branch("find", "use"), "find": FIND, "use": step("untyped", "state.order.id")}
    assert verdict(nodes, input=CLOSED) == ["warned path_missing at nodes.use.input"]


def test_a_value_that_a_branch_tested_gets_no_warning():
    nodes = {"find": FIND, "has": branch("use", "done", "state.order.coupon", "core.present")}
    assert verdict(nodes | {"use": step("restock", "state.order.coupon.code")}) == []
    assert verdict(nodes | {"use": step("count", "state.order.coupon.code")}) == [
        "refused wrong_type at nodes.use.input"
    ]


def test_a_repeat_makes_one_pass_unless_its_items_may_be_empty():
    body = {"find": FIND | {"next": "loop"}, "use": step("restock", "state.order.id")}
    assert verdict({"loop": repeat(3, "find", next="use")} | body) == []
    looped = {"loop": repeat(3, "find", next="use", items="input.ids?")} | body
    assert verdict(looped, input="any", initial={}) == ["warned path_missing at nodes.use.input"]


def test_types_pass_through_items_payloads_errors_and_core_operations():
    nodes = {
        "find": FIND | {"on_error": "report", "save_error_as": "error"},
        "loop": repeat(3, "a", items="state.order.lines", save_as="line", next="ask"),
        "a": step("count", "state.line.item.sku", next="loop"),
        "ask": {"kind": "wait", "signal": "go", "payload": CLOSED, "save_as": "answer"},
        "copy": step("core.value", {"inner": "state.answer"}),
        "b": step("count", "last_result.inner.order_id"),
        "sum": step("core.add", ["last_result", 1]),
        "fine": step("count", "last_result"),
        "all": each("find_order", ["input.order_id"], save_as="orders"),
        "c": step("untyped", "state.orders.0.totl", next="done"),
        "report": {"kind": "fail", "reason": "lost", "details": ["state.error.code", "last_result.mesage"]},
    }
    assert sorted(verdict(nodes)) == [
        "refused path_missing at nodes.c.input",
        "refused path_missing at nodes.report.details.1",
        "refused wrong_type at nodes.a.input",
        "refused wrong_type at nodes.b.input",
    ]


def test_a_later_pass_can_write_what_an_earlier_node_reads():
    nodes = {"loop": repeat(2, "fork", next="done"), "fork": branch("use", "find"), "find": FIND | {"next": "loop"}}
    found = verdict(nodes | {"use": step("untyped", "state.order", next="loop")}, input=CLOSED)
    assert found == ["warned path_missing at nodes.use.input"]


@pytest.mark.parametrize("mutable", ["order", "order.extra", "order.extra.deep", []])
def test_an_amendment_can_supply_what_nothing_else_writes(mutable):
    node = step("count", "state.order.extra")
    assert not [
        line for line in after_find(step("untyped", node["input"]), mutable_paths=[mutable]) if "refused" in line
    ]
    assert after_find(node, mutable_paths=["order.id"]) == ["refused path_missing at input"]


def test_the_declared_state_type_is_kept():
    state = {"type": "object", "properties": {"n": {"type": "string"}}}
    assert verdict({"a": step("count", 1, save_as="n")}, state=state) == ["refused wrong_type at nodes.a.save_as"]
    assert verdict({"a": step("untyped")}, input="string") == ["refused wrong_type at initial"]


@pytest.mark.parametrize("schema", [{"$defs": {"a": True}, "$ref": "#/$defs/a"}, {"minimum": 1}, {"allOf": [{}, {}]}])
def test_a_schema_that_names_no_type_is_untyped(schema):
    assert verdict({"a": step("count", "input.a")}, input=schema) == []


def test_a_value_that_nests_itself_settles():
    grow = step("core.value", {"a": "state.x?", "b": ["state.x?", "last_result"]}, save_as="x", next="loop")
    assert verdict({"loop": repeat(3, "grow", next="done"), "grow": grow}, input=CLOSED) == []


def test_data_flow_past_the_allowance_is_left_to_run_time():
    nodes = {"loop": repeat(2, "n0", next="done")}
    nodes |= {f"n{at}": step("core.value", f"state.k{at + 1}?", save_as=f"k{at}") for at in range(2_000)}
    nodes["last"] = step("count", 1, save_as="k2000", next="loop")
    assert verdict(nodes, input=CLOSED) == ["warned data_flow_unchecked at nodes"]


class Base(BaseModel):
    a: int = 1


class Derived(Base):
    b: int = 2


class Extra(Base):
    model_config = ConfigDict(extra="allow")


class Computed(Base):
    @computed_field
    def b(self) -> int:
        return 2


class Hidden(Base):
    b: SkipJsonSchema[int] = 2


class Renamed(BaseModel):
    a: int = Field(1, serialization_alias="b")


class Reshaped(Base):
    @model_serializer
    def dump(self):
        return {"b": self.a}


class Polymorphic(Base):
    model_config = ConfigDict(polymorphic_serialization=True)


class MorePolymorphic(Polymorphic):
    b: int = 2


NEEDS_POLYMORPHISM = pytest.mark.skipif(
    "polymorphic_serialization" not in ConfigDict.__annotations__, reason="this pydantic lacks the setting"
)


@pytest.mark.parametrize(
    ("hint", "result"),
    [
        (Base, Derived()),
        (SerializeAsAny[Base], Derived()),
        pytest.param(Polymorphic, MorePolymorphic(), marks=NEEDS_POLYMORPHISM),
        (Extra, Extra(b=2)),
        (Computed, Computed()),
        (Hidden, Hidden()),
        (Renamed, Renamed()),
        (Reshaped, Reshaped()),
        (RootModel[dict[str, int]], {"b": 2}),
        ({"title": "Base", "type": "object", "properties": {"a": {}}}, {"b": 2}),
    ],
)
def test_a_field_is_refused_just_when_the_result_cannot_have_it(hint, result):
    agent = Agent("typed")
    operation = agent.operation("make", side_effect="none", output=hint)(lambda value: result)
    nodes = {"a": step("make"), "done": {"kind": "complete", "output": "last_result.b"}}
    assert agent.check(document(nodes)).ok == ("b" in operation.result(result))


class ByName(BaseModel):
    model_config = ConfigDict(validate_by_name=True, extra="forbid")
    a: int = Field(alias="A")


class Choices(BaseModel):
    b: int = Field(validation_alias=AliasChoices("b", "a"))


class Converting(BaseModel):
    b: int

    @model_validator(mode="before")
    @classmethod
    def convert(cls, data):
        return {"b": 1}


class Forgiving(enum.Enum):
    X = "x"

    @classmethod
    def _missing_(cls, value):
        return cls.X


class Level(enum.IntEnum):
    ONE = 1


@dataclass
class Point:
    a: float


def takes_numbers(hint):
    with suppress(ValidationError):
        return bool(TypeAdapter(hint).validate_json("1", strict=True))
    return False


HINTS = [int, float, bool, str, bytes, None, Decimal, datetime, timedelta, Any, Level, Forgiving, Point]
HINTS += [pytest.param(complex, marks=pytest.mark.skipif(takes_numbers(complex), reason="its schema says only text"))]
HINTS += [
    Literal[1],
    Literal[True],
    Literal["x", 0],
    Base,
    ByName,
    Choices,
    Converting,
    Annotated[int, BeforeValidator(len)],
]
HINTS += [tuple[int, str], tuple[int, ...], Annotated[set[int], Field(max_length=1)], dict[int, int], list[Base] | None]
SAMPLES = [None, True, False, 0, 1, 1.5, "1", "x", "X", "NaN", "2020-01-01T00:00:00", [], [1], [1, 1], [1, "x"], [{}]]
SAMPLES += [{}, {"a": 1}, {"A": 1}, {"a": "1"}, {"1": 1}]


@pytest.mark.parametrize("hint", HINTS, ids=str)
def test_no_input_that_the_operation_takes_is_refused(hint):
    agent = Agent("typed")
    agent.operation("take", side_effect="none", input=hint)(lambda value: value)
    for sample in SAMPLES:
        if not agent.check(document({"a": step("take", {"fixed": sample})})).ok:
            with pytest.raises(Invalid):
                agent.check_input("take", sample)


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)[:1], "additionalProperties": False}


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
TYPES = [{}, INTEGER, STRING, {"enum": ["a", 1]}, {"type": ["null", "number"]}, {"type": "object"}]
TYPES += [closed(a=INTEGER, b=STRING), closed(b=closed(a=STRING)), {"type": "object", "properties": {"a": STRING}}]
TYPES += [{"type": "array", "items": closed(a=INTEGER)}, {"type": "array", "prefixItems": [STRING], "minItems": 1}]
TYPES += [
    {"anyOf": [closed(a=STRING), closed(b=INTEGER), INTEGER]},
    {"type": "object", "additionalProperties": INTEGER},
]
VALUES = [None, 1, 1.5, "a", "b", [], ["a"], ["a", 1], [{"a": 1}], {}, {"a": 1}, {"a": "a"}, {"b": 1}]
VALUES += [{"a": 1, "b": "b"}, {"b": {"a": "a"}}, {"a": "b", "b": [{"a": 1}]}]


def typed_agent():
    agent = make_agent()
    for index, schema in enumerate(TYPES):
        agent.operation(f"takes{index}", side_effect="none", input=schema)(lambda value: value)
        agent.operation(f"gives{index}", side_effect="none", output=schema)(lambda value: value)
    return agent


def a_path(rng):
    return rng.choices(["a", "a", "b", "b", "0"], k=rng.choice([0, 1, 1, 1, 2]))


def an_expression(rng, sources=("state", "state", "input", "last_result")):
    if (style := rng.random()) < 0.65:
        return ".".join([rng.choice(sources), *a_path(rng)]) + "?" * (rng.random() < 0.3)
    if style < 0.8:
        return {"fixed": rng.choice(VALUES)}
    inner = [an_expression(rng, sources) for _ in range(rng.randint(1, 2))]
    return inner if style < 0.9 else dict(zip("ab", inner, strict=False))


def with_data(rng, document):
    document |= {"input": rng.choice(TYPES), "state": rng.choice(["any", "any", "any", "map", rng.choice(TYPES)])}
    document |= {"initial": rng.choice(["input", {}, {"a": "input"}])}
    document["mutable_paths"] = [a_path(rng)] * (rng.random() < 0.3)
    for node in document["nodes"].values():
        kind, index = node["kind"], rng.randrange(len(TYPES))
        if kind in ("step", "each"):
            core = rng.choice(["core.value", "core.value", "core.append", "core.add"])
            node["operation"] = rng.choice([f"takes{index}", f"gives{index}", f"gives{index}", core])
            node["input"] = an_expression(rng, ["item", "state", "index"]) if kind == "each" else an_expression(rng)
        if "signal" in node:
            node["payload"] = TYPES[index]
        if kind in ("step", "infer") or node.keys() & {"items", "signal"}:
            node["save_as"] = a_path(rng)
        if "on_error" in node:
            node["save_error_as"] = a_path(rng)
        for field in {"complete": ["output"], "fail": ["details"]}.get(kind, node.keys() & {"items", "value"}):
            node[field] = an_expression(rng)


FORMS = [
    "{}",
    "{}",
    "[{}, {}]",
    "{{'a': {}}}",
    "{} or {}",
    "{} + {}",
    "{}.get('a')",
    "{}[-1]",
    "[each.a for each in {}]",
]
TESTS = [
    "{} is None",
    "{} is not None",
    "not {}",
    "'a' in {}",
    "isinstance({}, dict)",
    "{}.get('b') is None",
    "{} == 1",
]


def a_formula(rng, forms=FORMS):
    def place():
        keys = "".join("[0]" if key == "0" else f".{key}" for key in a_path(rng)[: rng.choice([1, 2])])
        return rng.choice(["state", "state", "input", "last_result"]) + keys

    return "= " + rng.choice(forms).format(place(), place())


def with_formulas(rng, document):
    with_data(rng, document)
    for node in document["nodes"].values():
        if node["kind"] == "set":
            node |= {"save_as": a_path(rng), "append": rng.random() < 0.3}
            node["key"] = rng.choice([None, None, "= 'a'", "= 0", "= str(len(str(input)) % 2 * 'b') or 'a'"])
        if "when" in node:
            node["when"] = a_formula(rng, TESTS)
        for answer in node.get("signals", {}).values():
            answer |= {"payload": rng.choice(TYPES), "save_as": a_path(rng)}
        if node["kind"] == "each" and rng.random() < 0.5:
            node["on_item_error"] = "collect"
        for field in sorted(node.keys() & {"input", "value", "items", "output"}):
            node[field] = a_formula(rng) if rng.random() < 0.4 else node[field]


def got_through(program, before, event, after):
    """The nodes that this transition shows to have done their work."""
    node = program.nodes[before.node]
    if after.trail and isinstance(event, Outcome) and event.status == "ok" and after.trail[0] != node.on_error:
        yield node.id
    if isinstance(event, Signalled | TimedOut) and not after.error and after.waiting != before.waiting:
        yield node.id
    # A node that computes may also have left by its `on_error`, and the last in the trail may have left it there.
    onward = [*after.trail[1:], *([] if after.end or after.activity else [after.node])]
    for name, target in zip(after.trail, onward, strict=False):
        if target != program.nodes[name].edges().get("on_error"):
            yield name
    if after.end == "completed" or (after.error and after.error.code == "gave_up"):
        yield after.node


def runs(program, agent, rng):
    def answer(node, argument):
        if isinstance(node, Decide):
            return rng.random() < 0.5
        if isinstance(node, Wait):
            return rng.choice([value for value in VALUES if node.answers[argument].payload.accepts(value)])
        operation = agent.find(node.operation_ref)
        if operation.name.startswith("core."):
            return operation(argument)
        while True:
            try:
                return operation.result(rng.choice(VALUES))
            except Invalid:
                continue

    def amend():
        if program.mutable_paths and rng.random() < 0.2:
            return (((*program.mutable_paths[0], *a_path(rng)), rng.choice(VALUES)),)
        return None

    for _ in range(8):
        input = rng.choice([value for value in VALUES if program.input.accepts(value)])
        try:
            yield from random_run(program, agent, rng, input, answer=answer, amend=amend)
        except SpectreError:  # the input gives no valid first state, or a core operation refused its argument
            continue


@pytest.mark.parametrize("batch", range(6))
def test_no_node_that_a_run_got_through_is_refused(batch):
    agent, refusals, passes, computing = typed_agent(), 0, 0, batch > 3
    for seed in range(batch * 500, batch * 500 + 500):
        rng = Random(seed)
        decorate = with_formulas if computing else with_data
        program, result = checked_program(agent, rng, rng.randint(4, 9), decorate, computing=computing)
        refused = {note.path.split(".")[3] if ".nodes." in note.path else "" for note in result.problems}
        assert refused <= {"", *program.nodes}
        changes = list(runs(program, agent, rng))
        through = {name for change in changes for name in got_through(program, *change)} | ({""} if changes else set())
        assert not refused & through, (seed, result.problems)
        refusals, passes = refusals + len(refused), passes + len(through)
    assert refusals > 200 and passes > (900 if computing else 1_000)
