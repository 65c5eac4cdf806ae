"""What a loop does at each kind of node, and within its budget."""

import asyncio
import itertools
import time
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import AfterValidator

from spectre import Agent, AsyncRuntime, Invalid, NotApplied, OperationError, Retry, Runtime
from spectre.worker import dispatch
from tests.support.building import call, program

QUICKLY = Retry(3, base_delay_ms=1)


@pytest.fixture
def agent():
    return Agent("test", builtins=True)


@pytest.fixture
def run(agent, store):
    with Runtime(agent, store) as runtime:

        def run(work, input=None):
            view = runtime.instance().run(work, input or {})
            assert runtime.instance().loop(view.id) == view
            return view

        yield run


def scripted(agent, name, *script, **options):
    """An operation that returns or raises each thing in turn. The list gets each attempt's Context."""
    calls = []

    @agent.operation(name, **{"side_effect": "none"} | options)
    def operation(_, ctx):
        calls.append(ctx)
        thing = script[min(len(calls), len(script)) - 1]
        if isinstance(thing, BaseException):
            raise thing
        return thing

    return operation, calls


def repeat(id, body, next, times, **fields):
    return {"id": id, "kind": "repeat", "body": body, "next": next, "max_iterations": times, **fields}


def test_three_nested_in_four_runs_twelve_times(run):
    add = call("add", "core.add", "inner", input=["state.n", 1], save_as="n")
    view = run(program(repeat("outer", "inner", "done", 4), repeat("inner", "add", "outer", 3), add), {"n": 0})
    assert (view.output, view.usage.steps) == ({"n": 12}, 12)


def test_a_repeat_reads_its_items_once(run):
    grow = call("grow", "core.append", "r", input=["state.xs", "state.it"], save_as="xs")
    work = program(repeat("r", "grow", "done", 2, items="state.xs", save_as="it"), grow)
    assert run(work, {"xs": ["a", "b"]}).output["xs"] == [
        "a",
        "b",
        {"item": "a", "index": 0},
        {"item": "b", "index": 1},
    ]
    assert run(work, {"xs": [1, 2, 3]}).error.code == "too_many_items"


def test_a_switch_branches_on_a_string(run):
    def switch(**fields):
        branch = {"id": "s", "kind": "switch", "value": "state.x?", "cases": {"a": "done", "": "no"}, **fields}
        return program(
            branch,
            {"id": "no", "kind": "fail", "reason": "other", "details": ["state.x?"]},
            {"id": "done", "kind": "complete"},
        )

    assert run(switch(), {"x": "a"}).status == "completed"
    assert run(switch(), {"x": "b"}).error.code == "no_matching_case"
    assert [run(switch(default="no"), input).error.details for input in ({"x": "b"}, {})] == [["b"], [None]]
    assert run(switch(default="no"), {"x": 1}).error.code == "wrong_type"


def test_a_decision_needs_a_real_boolean_and_leaves_the_last_result(run):
    ask = {
        "id": "ask",
        "kind": "decide",
        "predicate": "core.value",
        "input": "state.x",
        "on_true": "done",
        "on_false": "done",
    }
    work = program(
        call("a", "core.value", "ask", input=7), ask, {"id": "done", "kind": "complete", "output": "last_result"}
    )
    assert run(work, {"x": False}).output == 7
    assert run(work, {"x": 1}).error.code == "invalid_result"


def test_save_as_makes_missing_maps_and_an_empty_path_replaces_the_state(run):
    work = program(
        call("a", "core.value", "b", input=1, save_as="p.q"),
        call("b", "core.value", input={"was": "state"}, save_as=[]),
    )
    assert run(work).output == {"was": {"p": {"q": 1}}}


def test_a_missing_path_fails_with_its_name_and_no_effect_is_made_for_an_unsavable_result(agent, run):
    _, calls = scripted(agent, "pay", 1, side_effect="non_idempotent")
    missing = run(program(call("a", "pay", input="state.order.id", on_error="done")))
    assert (missing.error.code, missing.error.node) == ("path_missing", "a")
    assert "state.order.id" in missing.error.message
    assert (run(program(call("a", "pay", save_as="x.y")), {"x": 1}).error.code, calls) == ("unwritable_path", [])


def test_the_input_and_every_write_meet_their_types(agent, run):
    scripted(agent, "op", {"b": 1})
    inner = {"type": "object", "required": ["id"]}
    work = program(
        call("a", "op", save_as="order.note"),
        input={"required": ["x"]},
        state={"type": "object", "properties": {"order": inner}},
    )
    with pytest.raises(Invalid, match="required"):
        run(work, {"y": 1})
    assert run(work, {"x": 1, "order": {"id": 1}}).status == "completed"
    assert run(work, {"x": 1}).error.code == "invalid_result"


def test_values_are_stored_without_loss_and_stay_data(run):
    odd = {
        "z": 1.0,
        "a": [1, -0.0, 2**64 - 1],
        "\x00": "\x00'; --",
        "s": "state.z",
        "k": {"kind": "fixed", "__class__": "os.system"},
    }
    assert repr(run(program(call("a", "core.value", input="input", save_as=[])), odd).output) == repr(odd)


def test_an_expression_that_repeats_a_large_state_is_refused(run):
    view = run(program(call("a", "core.length", input=["state"] * 1_000)), {"text": "x" * 1_000_000})
    assert (view.error.code, view.usage.attempts) == ("too_large", 0)


def test_a_definite_failure_follows_on_error(agent, run):
    _, calls = scripted(agent, "pay", OperationError("declined", "no funds"), side_effect="idempotent")
    ending = {"id": "done", "kind": "complete", "output": ["last_result", "state.why"]}
    view = run(program(call("a", "pay", on_error="done", save_error_as="why"), ending))
    assert (view.output, len(calls)) == ([{"code": "declined", "message": "no funds", "node": "a"}] * 2, 1)


def test_retries_share_a_key_that_no_other_visit_has(agent, run):
    _, calls = scripted(
        agent, "pay", OperationError("busy", retryable=True), RuntimeError(), 1, side_effect="idempotent", retry=QUICKLY
    )
    work = program(call("a", "pay", "b"), call("b", "pay"))
    view = run(work)
    run(work)
    assert (view.status, view.usage.steps, view.usage.attempts, view.usage.retries) == ("completed", 2, 4, 2)
    assert [ctx.attempt for ctx in calls[:4]] == [1, 2, 3, 1]
    assert [len(list(same)) for _, same in itertools.groupby(ctx.idempotency_key for ctx in calls)] == [3, 1, 1, 1]
    assert len({ctx.idempotency_key for ctx in calls}) == 4


@pytest.mark.parametrize("raised", [RuntimeError("boom"), SystemExit(1), StopIteration()])
@pytest.mark.parametrize(
    ("effect", "status", "attempts"),
    [("none", "completed", 3), ("idempotent", "blocked", 3), ("non_idempotent", "blocked", 1)],
)
def test_an_exception_says_nothing_of_an_effect(agent, run, raised, effect, status, attempts):
    _, calls = scripted(agent, "op", raised, side_effect=effect, retry=QUICKLY)
    assert (run(program(call("a", "op", on_error="done"))).status, len(calls)) == (status, attempts)


@pytest.mark.parametrize(
    ("answer", "status", "attempts"),
    [("found", "completed", 1), (NotApplied(), "completed", 2), (OSError(), "blocked", 1)],
)
def test_the_reconciler_decides_an_unknown_attempt(agent, run, answer, status, attempts):
    pay, calls = scripted(agent, "pay", TimeoutError(), "paid", side_effect="reconcilable", retry=QUICKLY)

    @pay.reconciler
    def find(_, ctx):
        assert ctx.idempotency_key == calls[0].idempotency_key
        if isinstance(answer, Exception):
            raise answer
        return answer

    view = run(program(call("a", "pay", save_as="receipt")))
    assert (view.status, len(calls), view.usage.attempts) == (status, attempts, attempts)
    assert view.state.get("receipt") == {"found": "found"}.get(answer, "paid" if attempts == 2 else None)


@pytest.mark.parametrize(
    ("budget", "calls_made"),
    [({"steps": 2}, 4), ({"attempts": 3}, 3), ({"retries": 1}, 3), ({"cost": 0.3}, 3), ({"duration_ms": 4}, 1)],
)
def test_a_loop_that_runs_out_fails_and_on_error_is_not_followed(agent, run, budget, calls_made):
    calls = []

    @agent.operation(side_effect="none", cost=0.1, retry=Retry(2, base_delay_ms=10))
    async def flaky(_, ctx):
        calls.append(ctx.attempt)
        if ctx.attempt == 1:
            raise OperationError("busy", retryable=True)

    view = run(program(repeat("r", "a", "done", 9), call("a", "flaky", "r", on_error="done"), budget=budget))
    assert (view.status, view.error.code, len(calls)) == ("failed", "budget_exhausted", calls_made)
    assert view.usage.cost == Decimal("0.1") * calls_made


def test_a_reported_cost_counts_even_above_the_reservation(agent, run):
    @agent.operation(side_effect="idempotent", cost=1)
    def spend(amount, ctx):
        ctx.report(cost=amount)

    view = run(
        program(
            call("a", "spend", "b", input=0.25),
            call("b", "spend", "c", input=7),
            call("c", "spend", input=0),
            budget={"cost": 5},
        )
    )
    assert (view.error.code, view.node, view.usage.cost) == ("budget_exhausted", "c", Decimal("7.25"))


def test_running_out_of_budget_after_an_unknown_attempt_blocks(agent, run):
    scripted(agent, "pay", RuntimeError(), side_effect="idempotent", retry=QUICKLY)
    view = run(program(call("a", "pay"), budget={"attempts": 1}))
    assert (view.status, view.error.code, view.error.details["attempt_ids"]) == ("blocked", "outcome_unknown", ["1.1"])


@pytest.mark.parametrize(
    ("result", "says"),
    [({"a": [float("nan")]}, "result.a.0"), pytest.param("x" * (16 * 2**20 - 1), "16 MiB", id="large")],
)
def test_an_unusable_result_of_an_effect_blocks_and_says_that_the_effect_happened(agent, run, result, says):
    _, calls = scripted(agent, "pay", result, side_effect="idempotent")
    view = run(program(call("a", "pay", on_error="done")))
    assert (view.status, view.error.code, len(calls)) == ("blocked", "invalid_result", 1)
    assert says in view.error.message
    assert "happened" in view.error.message


def test_repeats_cannot_pile_up_copies_of_a_large_state(run):
    nested = [repeat(f"r{n}", f"r{n + 1}", "done", 1, items=["state"]) for n in range(100)]
    view = run(program(*nested, call("r100", "core.length")), {"text": "x" * 1_000_000})
    assert (view.error.code, view.error.node) == ("too_large", "r67")


def test_an_each_over_large_inputs_has_few_in_flight_and_lets_other_loops_run(agent, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_INPUT_BYTES_IN_FLIGHT", 3_500)
    monkeypatch.setattr(dispatch, "_SLICE_SECONDS", 0.001)
    flying, most, turns, turns_seen = set(), [], SimpleNamespace(current=0), set()

    def noted(text):
        time.sleep(0.001)
        turns_seen.add(turns.current)
        return text

    @agent.operation(side_effect="idempotent", input=Annotated[str, AfterValidator(noted)])
    async def hold(_, ctx):
        flying.add(ctx.idempotency_key)
        most.append((len(flying), len(turns_seen)))
        await asyncio.sleep(0.01)
        flying.remove(ctx.idempotency_key)

    async def main():
        async with AsyncRuntime(agent, ":memory:") as runtime:
            fan = call("a", "hold", kind="each", items="state.items", input="state.text", max_items=20, concurrency=20)
            running = asyncio.create_task(
                runtime.instance().run(program(fan), {"items": [0] * 20, "text": "x" * 1_000})
            )
            while not running.done():
                turns.current += 1
                await asyncio.sleep(0)
            return running.result()

    assert asyncio.run(main()).status == "completed"
    assert max(count for count, _ in most) == 3
    assert most[0][1] >= 10
