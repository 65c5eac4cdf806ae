"""Operations of every form, in a module whose annotations are all text."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

import pytest
from pydantic import BaseModel
from typing_extensions import TypeAliasType

from spectre import Agent, Context, Invalid, OperationError
from tests.agent.test_operations import run_one

if TYPE_CHECKING:
    pass

Ctx = Context[str]
Named = TypeAliasType("Named", Context[str])


class RequestContext:
    pass


class ContextLike(Protocol):
    deps: Any


class Order(BaseModel):
    count: int


class Counter:
    def __call__(self, order: Order, times: int = 1) -> int:
        return order.count * times

    def method(self, order: Order) -> int:
        return order.count


@functools.wraps(Counter())
def wrapped(*arguments):
    return Counter()(*arguments)


def run(function, value=None, **options):
    agent = Agent("test")
    agent.operation("op", side_effect="non_idempotent", **options)(function)
    return run_one(agent, "op", value, deps="deps")


@pytest.mark.parametrize("function", [Counter(), Counter().method, functools.partial(Counter(), times=1), wrapped])
def test_the_hints_of_any_callable_are_read(function):
    assert run(function, {"count": 2}).state["result"] == 2


def with_parameters(parameters):
    namespace = {}
    exec(f"def op(_, {parameters}): return getattr(it, 'deps', it)", globals(), namespace)
    return namespace["op"]


@pytest.mark.parametrize(
    "parameters",
    [
        "it: Ctx",
        "it: Named",
        "it: Annotated[Context[str], 'note']",
        "it: Context[str] | None = None",
        "it: ContextLike",
        "it: ShopContext",
        "it: spectre.Context | None = None",
        "it: Context[HttpContext]",
        "other: int = 1, it: Ctx = None",
        "*, it: Ctx",
    ],
)
def test_a_context_is_known_by_any_name(parameters):
    assert run(with_parameters(parameters)).state["result"] == "deps"


@pytest.mark.parametrize("parameters", ["it: RequestContext | None = None", "it: HttpContext | None = None"])
def test_a_parameter_of_another_type_keeps_its_default(parameters):
    assert run(with_parameters(parameters)).state["result"] is None


def test_a_parameter_that_needs_another_type_is_not_handed_a_context():
    with pytest.raises(Invalid, match="one input and, optionally, a Context"):
        run(with_parameters("it: RequestContext"))


def test_a_type_that_is_defined_further_down_is_named_with_advice_that_works():
    def op(_) -> Early:
        return Early(later={"count": 1})

    with pytest.raises(Invalid, match=r"'Early' is not defined.*above this operation"):
        run(op)
    try:
        exec("class Early(BaseModel):\n    later: Later", globals())
        with pytest.raises(Invalid, match="Early names 'Later', which is not defined yet; define it above"):
            run(op)
        exec("class Later(Order): pass", globals())
        assert run(op).state["result"] == {"later": {"count": 1}}
    finally:
        globals().pop("Early", None), globals().pop("Later", None)


if TYPE_CHECKING:
    Early = Any


def plain(count):
    assert threading.current_thread() is not threading.main_thread()
    yield from range(count)


def hinted(count) -> Iterator[int]:
    yield from range(count)


async def awaited(count):
    for number in range(count):
        yield number


@pytest.mark.parametrize("function", [plain, hinted, awaited, lambda count: plain(count)])
def test_a_generator_runs_and_gives_the_list_of_what_it_yields(function):
    assert run(function, 3).state["result"] == [0, 1, 2]


def test_a_generator_that_says_that_it_did_nothing_is_believed():
    def op(_) -> Iterator[int]:
        raise OperationError("closed")
        yield 1

    view = run(op)
    assert (view.status, view.error.code) == ("failed", "closed")


def test_an_endless_generator_is_too_large():
    def op(_):
        yield from itertools.repeat(0)

    assert "larger than the limit" in run(op).error.message


def test_a_generator_that_could_never_keep_its_contract_is_refused():
    def op(_) -> Order:
        yield Order(count=1)

    with pytest.raises(Invalid, match="is a generator"):
        run(op)
