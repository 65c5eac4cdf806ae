"""Results and `core.*` operations go through the side lane."""

import asyncio
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, PlainSerializer

from spectre import Agent, Authority, Runtime
from spectre.agent import core, hints
from spectre.agent.sizing import count_parts
from spectre.worker import dispatch
from tests.support.building import call, program

DONE = {"id": "done", "kind": "complete", "output": "last_result"}


def run(agent, operation, input):
    with Runtime(agent, ":memory:") as runtime:
        return runtime.instance().run(program(call("go", operation, input="input.it"), DONE), {"it": input})


@pytest.mark.parametrize(("size", "thread"), [(3, "spectre"), (1_500, "spectre"), (20_000, "spectre-sidelane")])
def test_the_hosts_validators_and_serializers_run_once_and_a_large_result_leaves_the_event_loop(size, thread):
    validated, serialized = [], []

    def noting(calls):
        return lambda number: calls.append(threading.current_thread().name) or number

    number = Annotated[int, AfterValidator(noting(validated)), PlainSerializer(noting(serialized), return_type=int)]
    agent = Agent("results")
    agent.operation("count", side_effect="none", output=list[number])(lambda size: list(range(size)))
    assert run(agent, "count", size).output == list(range(size))
    assert validated == serialized == [thread] * size


def test_an_iterator_inside_a_result_arrives_whole():
    class Page(BaseModel):
        numbers: Iterable[int]

    agent = Agent("results")
    agent.operation("page", side_effect="none", output=Page)(lambda size: Page(numbers=iter(range(size))))
    assert run(agent, "page", 50_000).output == {"numbers": list(range(50_000))}


def test_a_large_untyped_result_is_copied_off_the_event_loop(monkeypatch):
    threads, copy = [], hints.copy

    def noting(value):
        copied = copy(value)
        threads.append(threading.current_thread().name)
        return copied

    monkeypatch.setattr(hints, "copy", noting)
    agent = Agent("results")
    agent.operation("many", side_effect="none", input=int)(lambda size: [[] for _ in range(size)])
    assert len(run(agent, "many", 100_000).output) == 100_000
    assert threads == ["spectre-sidelane"]


def test_an_effects_result_is_not_timed_out_while_it_becomes_a_value():
    slowly = AfterValidator(lambda numbers: time.sleep(0.6) or numbers)
    agent = Agent("results")

    @agent.operation(side_effect="non_idempotent", timeout_ms=300, output=Annotated[list[int], slowly])
    async def pay(_):
        await asyncio.sleep(0)
        return [0] * 5_000

    assert run(agent, "pay", None).status == "completed"


@pytest.mark.parametrize("output", ["any", str, Annotated[str, AfterValidator(str)]])
@pytest.mark.parametrize("size", [300, 5_000, 500_000])
def test_a_result_is_held_to_the_loops_value_limit(output, size):
    agent = Agent("results", authority=Authority(max_value_bytes=200))
    agent.operation("text", side_effect="non_idempotent", output=output)(lambda size: "x" * size)
    error = run(agent, "text", size).error
    assert error.code == "invalid_result"
    assert "200" in error.message


def test_a_costly_builtin_leaves_the_event_loop_and_past_the_allowance_is_too_costly(monkeypatch):
    threads, decimal = set(), core._decimal
    monkeypatch.setattr(core, "_decimal", lambda each: threads.add(threading.current_thread().name) or decimal(each))
    agent, numbers = Agent("results", builtins=True), [1] * 20_000
    assert run(agent, "core.add", numbers).output == 20_000
    assert "spectre-sidelane" in threads

    monkeypatch.setattr(dispatch, "STEP_ALLOWANCE", 30_000_000)
    assert run(agent, "core.length", numbers).output == 20_000
    with Runtime(agent, ":memory:") as runtime:
        view = runtime.instance().run(program(call("go", "core.add", input="input.it")), {"it": numbers})
        kinds = {(entry.kind, entry.code) for entry in runtime.instance().history(view.id)}
    assert (view.status, view.error.code) == ("failed", "too_costly")
    assert ("invalid_result", "too_costly") in kinds


def test_counting_parts_sees_through_records_and_gives_up_on_what_may_be_large():
    class Order(BaseModel):
        total: Decimal
        lines: list

    @dataclass(slots=True)
    class Box:
        inside: object

    shared, cycle, once = [], [], iter([1])
    for _ in range(40):
        shared = [shared, shared]
    cycle.append(cycle)
    assert count_parts(Box(Order(total=1, lines=[1, "a", {"b": None}])), 32)
    for large in ([0] * 5_000, "x" * 500_000, {"k" * 500_000: 1}, shared, cycle, once, range(10**9)):
        assert count_parts(Box(Order(total=1, lines=[large])), 2_000) is None
    assert list(once) == [1]
