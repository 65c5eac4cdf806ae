import asyncio
import enum
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, model_validator

from spectre import Agent, Authority, Context, Invalid, Retry, Runtime
from tests.support.building import call, program


class Size(enum.Enum):
    LARGE = "large"


@dataclass
class Line:
    weight: float


class Order(BaseModel):
    placed: datetime
    total: Decimal = Field(alias="totalDue")
    size: Size
    lines: list[Line]


ORDER = {"placed": "2026-01-02T00:00:00Z", "totalDue": "19.90", "size": "large", "lines": [{"weight": 1.0}]}


def run_one(agent, operation, value, **options):
    with Runtime(agent, ":memory:", **options) as runtime:
        return runtime.instance().run(program(call("a", operation, input="input.x", save_as="result")), {"x": value})


def test_typed_values_travel_as_json_and_arrive_typed():
    agent = Agent("shop")

    @agent.operation(side_effect="none")
    def echo(order: Order) -> Order:
        """Give the order back."""
        assert (order.placed, order.total, order.size) == (
            datetime(2026, 1, 2, tzinfo=UTC),
            Decimal("19.90"),
            Size.LARGE,
        )
        return order

    assert run_one(agent, "echo", ORDER).state["result"] == ORDER
    assert echo(Order.model_validate(ORDER)).lines == [Line(1.0)]
    assert (echo.__name__, agent.contracts["echo"].description) == ("echo", "Give the order back.")


@pytest.mark.parametrize(("hint", "value"), [(int, True), (int, "1"), (bool, "yes"), (bool, 1), (str, 1), (Order, {})])
def test_an_input_is_never_coerced(hint, value):
    agent, calls = Agent("shop"), []
    agent.operation("op", side_effect="non_idempotent", input=hint)(lambda x: calls.append(x))
    assert (run_one(agent, "op", value).error.code, calls) == ("invalid_input", [])


@pytest.mark.parametrize(
    ("options", "result", "place"),
    [
        ({"output": int}, "1", "result"),
        ({"output": Annotated[int, Field(gt=0)]}, 0, "result"),
        ({"output": list[Line]}, [Line(float("nan"))], "result.0.weight"),
        ({"output": dict[str, Any]}, {"a": [float("inf")]}, "result.a.0"),
        ({"output": int}, 2**70, "result"),
        ({}, {"when": datetime(2026, 1, 1)}, "result.when"),
        ({"output": "map"}, [], "result"),
        ({"domain": [0, 1]}, True, "result"),
    ],
)
def test_a_result_that_breaks_its_contract_is_refused_with_its_place(options, result, place):
    agent = Agent("shop")
    agent.operation("op", side_effect="none", **options)(lambda _: result)
    view = run_one(agent, "op", 0)
    assert (view.status, view.error.code) == ("failed", "invalid_result")
    assert f"{place}: " in view.error.message


def test_an_operation_gets_its_own_copy_and_keeps_no_hold_on_its_result():
    agent, kept = Agent("shop"), [1]

    @agent.operation(side_effect="none")
    def meddle(state):
        state["list"].append("meddled")
        kept.append(2)
        return kept

    work = program(call("a", "meddle", "b", save_as="first"), call("b", "meddle"))
    with Runtime(agent, ":memory:") as runtime:
        view = runtime.instance().run(work, {"list": []}, id="x")
        assert (view.input, view.output) == ({"list": []}, {"list": [], "first": [1, 2]})


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_the_lifespan_is_open_while_the_runtime_is(kind):
    log = []

    def plain():
        log.append("open")
        yield "database"
        log.append("closed")

    async def awaited():
        for value in plain():
            yield value

    agent = Agent("shop", lifespan=contextmanager(plain) if kind == "plain" else asynccontextmanager(awaited))

    @agent.operation(side_effect="none")
    async def deps(_, *, ctx: Context[str]):
        await asyncio.sleep(0)
        return [ctx.deps, list(log)]

    assert run_one(agent, "deps", 0).state["result"] == ["database", ["open"]]
    assert run_one(agent, "deps", 0, deps="given").state["result"] == ["given", ["open", "closed"]]


@pytest.mark.parametrize(
    ("function", "options", "says"),
    [
        (lambda: 1, {}, "one input"),
        (lambda a, b, c: 1, {}, "one input"),
        (lambda x: 1, {"side_effect": "idempotant"}, "did you mean 'idempotent'"),
        (lambda x: 1, {"timeout": 5}, "did you mean 'timeout_ms'"),
        (lambda x: 1, {"cost": -1}, "number"),
        (lambda x: 1, {"retry": 3}, "Retry"),
        (lambda x: 1, {"input": type("Opaque", (), {})}, "cannot travel as JSON"),
        (lambda x: 1, {"side_effect": "idempotent", "skill_state": "write"}, "must be side_effect"),
    ],
)
def test_a_mistaken_registration_says_what_is_wrong(function, options, says):
    with pytest.raises(Invalid, match=says):
        Agent("shop").operation("op", **{"side_effect": "none"} | options)(function)


def test_a_name_is_registered_once_and_default_attempts_follow_the_effect():
    agent = Agent("shop")
    for effect, attempts in [("none", 1), ("idempotent", 3), ("reconcilable", 3), ("non_idempotent", 1)]:
        assert agent.operation(effect, side_effect=effect)(lambda x: x).contract.retry == Retry(attempts)
    with pytest.raises(Invalid, match="already registered"):
        agent.operation("none", side_effect="none")(lambda x: x)


@pytest.mark.parametrize(
    ("name", "value", "result"),
    [
        ("value", {"a": 1.0}, {"a": 1.0}),
        ("present", None, False),
        ("present", 0, True),
        ("not", True, False),
        ("length", "né", 2),
        ("equals", [1, 1.0], True),
        ("equals", [1, True], False),
        ("less", ["9.99", 10], True),
        ("less", ["0.1", 0.1], False),
        ("contains", [[1], True], False),
        ("contains", [{"a": 1}, "a"], True),
        ("contains", ["refund", "fun"], True),
        ("append", [[1], [2]], [1, [2]]),
        ("add", [1, 2], 3),
        ("add", [0.1, 0.2], 0.3),
        ("add", ["19.90", "0.10", 1], "21.00"),
        ("all", [], True),
        ("any", [False, True], True),
        ("concat", ["a", "b"], "ab"),
    ],
)
def test_core_operations(name, value, result):
    assert repr(run_one(Agent("shop", builtins=True), f"core.{name}", value).state["result"]) == repr(result)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("less", ["a", "b"]),
        ("less", [1]),
        ("add", [True]),
        ("add", ["1e999999999"]),
        ("add", ["NaN"]),
        ("not", 0),
        ("contains", ["a", 1]),
    ],
)
def test_core_operations_refuse_what_they_cannot_mean(name, value):
    assert run_one(Agent("shop", builtins=True), f"core.{name}", value).error.code == "invalid_input"


@pytest.mark.parametrize(
    ("outer", "inner", "code"),
    [
        (Authority(operations=["other"]), Authority(operations=["pay", "other"]), "authority_denied"),
        (Authority(), Authority(side_effects=["none"]), "authority_denied"),
        (Authority(budget={"cost": 1}), Authority(budget={"cost": 100}), "budget_exceeds_authority"),
        (Authority(), Authority(budget={"steps": 2}), "budget_exceeds_authority"),
    ],
)
def test_an_authority_narrows_and_never_widens(outer, inner, code):
    agent = Agent("shop", authority=outer)
    agent.operation("pay", side_effect="idempotent")(lambda x: x)
    with Runtime(agent, ":memory:") as runtime, pytest.raises(Invalid) as refusal:
        runtime.instance().start(program(call("a", "pay"), budget={"cost": 5}), authority=inner)
    assert [problem.code for problem in refusal.value.problems] == [code]


def test_the_authority_is_checked_again_at_dispatch_and_on_error_is_not_followed(store):
    calls = []

    def deployed(authority):
        agent = Agent("shop", authority=authority)
        agent.operation("pay", side_effect="idempotent")(calls.append)
        return agent

    with Runtime(deployed(None), store, drive="none") as runtime:
        runtime.instance().start(program(call("a", "pay", on_error="done")), id="x")
    with Runtime(deployed(Authority(side_effects=["none"])), store) as runtime:
        view = runtime.instance().wait_loop("x")
    assert (view.status, view.error.code, calls) == ("failed", "authority_denied", [])


class Tidied(BaseModel):
    amount: Decimal
    placed: datetime
    count: int

    @model_validator(mode="before")
    @classmethod
    def tidy(cls, data):
        return data


@pytest.mark.parametrize("count, status", [(1, "completed"), ("1", "failed"), (True, "failed")])
def test_a_model_with_a_before_validator_takes_its_own_json_and_nothing_looser(count, status):
    agent = Agent("test")
    agent.operation("take", side_effect="none", input=Tidied)(lambda tidied: str(tidied.amount))
    assert run_one(agent, "take", {"amount": "1.10", "placed": ORDER["placed"], "count": count}).status == status


def test_a_typed_result_that_repeats_a_large_part_is_refused_before_it_is_written_out():
    agent = Agent("test")
    agent.operation("many", side_effect="none", output=list[str])(lambda _: ["x" * 1_000_000] * 1_000_000)
    assert "larger than the limit" in run_one(agent, "many", None).error.message


def test_a_coroutine_from_a_plain_wrapper_is_cancelled_at_its_timeout():
    agent = Agent("test")
    agent.operation("nap", side_effect="none", timeout_ms=50, retry=Retry(2, 0))(lambda _: asyncio.sleep(1_000))
    view = run_one(agent, "nap", None)
    assert (view.error.code, view.usage.attempts) == ("timeout", 2)


def test_a_cost_that_is_reported_at_the_timeout_and_with_the_late_result_counts_once():
    agent = Agent("test")

    @agent.operation(side_effect="idempotent", cost=1, timeout_ms=200)
    async def slow(_, ctx):
        ctx.report(cost=5)
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(1_000)

    usage = run_one(agent, "slow", None).usage
    assert (usage.attempts, usage.cost) == (1, 5)


def test_a_type_with_many_alternatives_refuses_a_value_with_many_items():
    many = {"items": {"enum": [[number] for number in range(10_000)]}}
    work = program({"id": "done", "kind": "complete"}, input={"properties": {"codes": many}})
    with Runtime(Agent("test"), ":memory:") as runtime:
        assert runtime.instance().run(work, {"codes": [[7]] * 10, "note": "x" * 1_000_000}).status == "completed"
        with pytest.raises(Invalid, match="5,000,000 comparisons"):
            runtime.instance().run(work, {"codes": [[9_999]] * 10_000})
