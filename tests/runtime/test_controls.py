"""Pausing, amending, stopping and resolving, from a Runtime other than the one that drives."""

import threading
from types import SimpleNamespace

import pytest

from spectre import Agent, Conflict, Invalid, OperationError, Retry, Runtime
from spectre.testing import Clock
from tests.support.building import call, eventually, program, reaches


@pytest.fixture
def world(store):
    agent = Agent("test", builtins=True)
    world = SimpleNamespace(agent=agent, calls=[], gate=threading.Event(), clock=Clock())

    @agent.operation(side_effect="non_idempotent")
    def gated(name: str) -> str:
        world.calls.append(name)
        assert world.gate.wait(60)
        return name

    @agent.operation(side_effect="non_idempotent")
    def lost(_) -> int:
        world.calls.append("lost")
        raise ConnectionError

    with (
        Runtime(agent, store, clock=world.clock) as worker,
        Runtime(agent, store, drive="none", clock=world.clock) as web,
    ):
        world.worker, world.web = worker.instance(), web.instance()
        yield world
        world.gate.set()


TWO_STEPS = program(
    call("a", "gated", "b", input={"fixed": "a"}, save_as="a"),
    call("b", "gated", input="state.note.text", save_as="b"),
    mutable_paths=["note"],
    state={"type": "object", "properties": {"note": {"type": "object", "additionalProperties": {"type": "string"}}}},
    update={"maxProperties": 2},
)


def start_in_flight(world, work=TWO_STEPS):
    world.worker.start(work, {"note": {"text": "old"}}, id="x")
    eventually(lambda: world.calls)


def conflict(action):
    with pytest.raises(Conflict) as refusal:
        action()
    return refusal.value.code


def test_a_pause_keeps_the_result_in_flight_and_an_amendment_reaches_the_next_step(world):
    start_in_flight(world)
    assert world.web.pause_loop("x").status == "paused"
    assert conflict(lambda: world.web.update_and_resume_loop("x", {"note.text": "new"})) == "visit_unsettled"
    world.gate.set()
    paused = eventually(lambda: "a" in (view := world.web.loop("x")).state and view)
    assert (paused.status, paused.usage.attempts, world.calls) == ("paused", 1, ["a"])

    for changes in [
        {"note.text": "new", "a": 1},
        {"note.text": "new", "note.n": 1},
        {"notes": 1},
        {"note.a": "", "note.b": "", "note.c": ""},
    ]:
        with pytest.raises(Invalid):
            world.web.update_and_resume_loop("x", changes)
    assert conflict(lambda: world.web.resume_loop("x", expected_revision=paused.revision - 1)) == "stale_revision"
    assert world.web.loop("x") == paused

    world.web.update_and_resume_loop("x", {"note.text": "new"}, expected_revision=paused.revision)
    assert world.web.wait_loop("x").output["b"] == "new"


def test_a_stop_during_the_last_step_keeps_its_result(world):
    start_in_flight(world, program(call("a", "gated", input={"fixed": "a"}, save_as="a")))
    view = world.web.stop_loop("x")
    assert (view.status, view.stopping) == ("running", True)
    world.gate.set()
    view = world.web.wait_loop("x")
    assert (view.status, view.state["a"], view.output) == ("stopped", "a", None)


def test_a_stop_is_seen_by_the_operation(world):
    @world.agent.operation(side_effect="none", cost=1)
    def patient(_, ctx):
        world.calls.append("patient")
        return eventually(lambda: ctx.cancelled)

    start_in_flight(world, program(call("a", "patient", save_as="saw")))
    world.web.stop_loop("x")
    assert world.web.wait_loop("x").state["saw"] is True


def test_a_stop_during_back_off_ends_at_once_and_the_back_off_outlasts_no_lease(world):
    @world.agent.operation(side_effect="idempotent", retry=Retry(3, base_delay_ms=3_600_000, max_delay_ms=3_600_000))
    def busy(_):
        raise OperationError("busy", retryable=True)

    world.worker.start(program(call("a", "busy")), id="x")
    eventually(lambda: world.web.loop("x").usage.duration_ms >= 1_800_000)
    world.clock.advance(hours=1)
    eventually(lambda: [entry.kind for entry in world.web.history("x")].count("error") == 2)
    view = world.web.stop_loop("x")
    assert (view.status, view.usage.attempts) == ("stopped", 2)


def test_time_spent_paused_is_not_duration(world):
    start_in_flight(world)
    world.web.pause_loop("x")
    world.gate.set()
    eventually(lambda: "a" in world.web.loop("x").state)
    world.clock.advance(days=30)
    world.web.resume_loop("x")
    assert world.web.wait_loop("x").usage.duration_ms < 120_000


def test_a_control_that_arrives_first_discards_a_batch_of_free_results(world):
    @world.agent.operation(side_effect="none")
    async def count(n):
        world.calls.append(n)
        if world.calls == [0, 1, 2]:
            world.paused = world.web.pause_loop("x")
        return n + 1

    again = {"id": "r", "kind": "repeat", "body": "a", "next": "done", "max_iterations": 5}
    world.worker.start(program(again, call("a", "count", "r", input="state.n", save_as="n")), {"n": 0}, id="x")
    reaches(world.web, "x", "paused")
    assert world.worker.wait_loop("x").usage.attempts == world.paused.usage.attempts
    world.web.resume_loop("x")
    view = world.web.wait_loop("x")
    assert (view.output, view.usage.attempts) == ({"n": 5}, 5)


def test_a_result_given_by_hand_is_checked_and_attributed(world):
    blocked = world.worker.run(program(call("a", "lost", save_as="n")), id="x")
    assert conflict(lambda: world.web.resume_loop("x")) == "loop_blocked"
    assert conflict(lambda: world.web.resolve_loop("x", result=1, attempt_id="9.9")) == "stale_attempt"
    for mistake in [{"result": "seven"}, {}, {"result": 1, "retry": True}]:
        with pytest.raises(Invalid):
            world.web.resolve_loop("x", **mistake)
    assert world.web.loop("x") == blocked
    world.web.resolve_loop("x", result=7, by="support-lead")
    assert (world.web.wait_loop("x").output, world.calls) == ({"n": 7}, ["lost"])
    assert [(entry.value, entry.by) for entry in world.web.history("x") if entry.kind == "resolved"] == [
        (7, "support-lead")
    ]


@pytest.mark.parametrize("attempt_id", [None, "1.1"])
def test_an_order_to_retry_that_is_sent_twice_buys_one_attempt(world, attempt_id):
    world.worker.run(program(call("a", "lost")), id="x")
    world.web.resolve_loop("x", retry=True, attempt_id=attempt_id)
    assert world.web.wait_loop("x").error.details["attempt_ids"] == ["1.2"]
    conflict(lambda: world.web.resolve_loop("x", retry=True, attempt_id=attempt_id))
    assert world.calls == ["lost", "lost"]


def test_an_error_given_by_hand_follows_on_error(world):
    world.worker.run(program(call("a", "lost", on_error="done", save_error_as="why")), id="x")
    world.web.resolve_loop("x", error="never_sent")
    assert world.web.wait_loop("x").output["why"]["code"] == "never_sent"
