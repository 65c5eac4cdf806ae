"""A loop that meets another version of an operation than the one that it began with."""

from typing import Literal

import pytest

from spectre import Agent, OperationError, Retry, Runtime, rehearse
from spectre.testing import Clock
from tests.store.support import sql
from tests.support.building import call, eventually, program, reaches


def paying(side_effect, failure, calls):
    agent = Agent("bank")

    @agent.operation(side_effect=side_effect, retry=Retry(5, 3_600_000, 3_600_000))
    def pay(_):
        calls.append(side_effect)
        raise failure

    return agent


@pytest.mark.parametrize(
    ("old", "failure", "new", "new_calls"),
    [
        ("idempotent", TimeoutError(), "non_idempotent", 0),
        ("idempotent", TimeoutError(), "reconcilable", 0),
        ("idempotent", OperationError("busy", retryable=True), "non_idempotent", 1),
        ("none", TimeoutError(), "non_idempotent", 1),
        ("non_idempotent", OperationError("busy", retryable=True), "idempotent", 1),
    ],
)
def test_the_stricter_effect_class_holds_for_a_visit_that_backs_off(store, old, failure, new, new_calls):
    clock, calls = Clock(), []
    work = program(call("a", "pay"))
    with Runtime(paying(old, failure, calls), store, clock=clock) as runtime:
        runtime.instance().start(work, id="x")
        eventually(lambda: calls)
    clock.advance(hours=2)
    with Runtime(agent := paying(new, TimeoutError(), calls), store, clock=clock) as runtime:
        instance = runtime.instance()
        assert reaches(instance, "x", "blocked").error.code == "outcome_unknown"
        assert calls == [old] + [new] * new_calls
        instance.resolve_loop("x", retry=True)
        eventually(lambda: clock.advance(hours=1) or instance.loop("x").status == "blocked")  # a reconciler backs off
        assert (instance.loop("x").usage.attempts, len(calls)) == (2 + new_calls, 2 + new_calls)
        assert rehearse(work, {}, instance.recordings("x"), agent=agent).status == "blocked"
        instance.resolve_loop("x", result=None)
        reaches(instance, "x", "completed")
        report = rehearse(work, {}, instance.recordings("x"), agent=agent)
        assert (report.status, report.consumed_recordings) == ("completed", len(instance.recordings("x")))
        assert runtime.replay(work).same == 1


def shipping(*ways):
    agent, calls = Agent("depot"), []
    agent.operation("ship", side_effect="non_idempotent", input=Literal[ways])(lambda way: calls.append(way))
    return agent, calls


SHIP = program(call("a", "ship", input="input.way"))
SHIP_ALL = program(call("a", "ship", kind="each", items="input.ways", max_items=5, input="item"))


def is_left(instance, id):
    return eventually(lambda: (view := instance.loop(id)).error and view).error.code == "operation_outdated"


@pytest.mark.parametrize(("work", "input"), [(SHIP, {"way": "air"}), (SHIP_ALL, {"ways": ["road", "air"]})])
def test_an_old_worker_leaves_a_loop_whose_input_type_was_widened(store, work, input):
    (oldest, _), (old, old_calls) = shipping("road"), shipping("road", "rail")
    (new, _), (newest, calls) = shipping("road", "rail", "air"), shipping("road", "rail", "air", "sea")
    with Runtime(new, store, drive="none") as web, Runtime(old, store) as worker, Runtime(oldest, store) as other:
        instance = web.instance()
        instance.start(work, input, id="wide")
        instance.start(SHIP, {"way": "pigeon"}, id="wrong")
        instance.start(SHIP, {"way": "road"}, id="narrow")
        assert reaches(instance, "wrong", "failed").error.code == "invalid_input"
        reaches(instance, "narrow", "completed")
        eventually(lambda: sql(store, "SELECT needs FROM spectre.loops WHERE id = 'wide'")[0][0].count("refusal") == 2)
        worker.wait_idle()
        other.wait_idle()
        assert is_left(instance, "wide")
        assert [loop.error.code for loop in instance.loops(status="running")] == ["operation_outdated"]
        assert sql(store, "SELECT epoch FROM spectre.loops WHERE id = 'wide'") == [(2,)]
        with Runtime(newest, store):
            assert reaches(instance, "wide", "completed", "failed").error is None
    assert ("air" in calls, "air" in old_calls) == (True, False)


def test_an_old_process_may_start_the_loop_of_a_definition_that_a_new_one_published(store):
    (old, _), (new, calls), clock = shipping("road"), shipping("road", "air"), Clock()
    with Runtime(old, store, clock=clock) as runtime:
        clock.advance(seconds=1)
        with Runtime(new, store, drive="none", clock=clock) as deploy:
            deploy.instance().activate(deploy.publish(SHIP))
        runtime.instance().start("work", {"way": "air"}, id="x")
        assert is_left(runtime.instance(), "x")
        with Runtime(new, store, clock=clock):
            reaches(runtime.instance(), "x", "completed")
    assert calls == ["air"]


def test_a_damaged_record_of_input_types_stops_no_loop(sqlite_store):
    agent, _ = shipping("road")
    with Runtime(agent, sqlite_store) as runtime:
        runtime.instance().run(SHIP, {"way": "road"})
        sql(sqlite_store, "UPDATE spectre.input_types SET body = ?", b'{"ship": ')
        assert runtime.instance().run(SHIP, {"way": "air"}, timeout=60).error.code == "invalid_input"


def test_after_a_type_is_narrowed_a_new_loop_with_the_old_input_fails(store):
    (old, _), (new, _), clock = shipping("road", "air"), shipping("road"), Clock()
    with Runtime(old, store, clock=clock) as runtime:
        runtime.instance().activate(runtime.publish(SHIP))
    clock.advance(seconds=1)
    with Runtime(new, store, clock=clock) as runtime:
        assert runtime.instance().run("work", {"way": "air"}, timeout=60).error.code == "invalid_input"
