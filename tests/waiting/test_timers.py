from datetime import timedelta

import pytest

from spectre import Agent, Conflict, Runtime, digest, rehearse
from tests.support.building import call, program, reaches
from tests.waiting.nodes import DAY_MS, kinds, repeat, wait

NAP = program(
    wait("nap", next="pay", timeout_ms=2 * DAY_MS), call("pay", "pay", input=1), budget={"duration_ms": 60_000}
)


def test_a_timer_fires_at_its_deadline_and_spends_a_step_but_no_duration(shop, clock, calls):
    view = shop.run(NAP, id="it")
    assert view.waiting.signal is None
    assert abs(view.waiting.deadline - view.created_at - timedelta(days=2)) < timedelta(minutes=1)
    clock.advance(hours=47)
    assert (shop.wait_loop("it").status, calls) == ("waiting", [])
    clock.advance(hours=1)
    view = shop.wait_loop("it")
    assert (view.status, view.usage.steps, calls) == ("completed", 2, [("pay", 1)])


def test_a_timer_fires_in_real_time(agent, store):
    with Runtime(agent, store) as runtime:
        shop = runtime.instance()
        view = reaches(shop, shop.start(program(wait("nap", timeout_ms=300))).id, "completed")
        times = {entry.kind: entry.at for entry in reversed(shop.history(view.id))}
    assert times["timed_out"] - times["arrived"] >= timedelta(milliseconds=300)


def test_a_timeout_follows_its_edge_and_leaves_the_state_alone(shop, clock):
    late = {"id": "late", "kind": "complete", "output": ["state", {"fixed": "late"}]}
    shop.run(program(wait("ask", "go", timeout_ms=DAY_MS, on_timeout="late", save_as="answer"), late), id="it")
    clock.advance(days=1)
    assert shop.wait_loop("it").output == [{}, "late"]


def test_a_timeout_with_no_edge_fails_the_loop(shop, clock):
    shop.run(program(wait("ask", "go", timeout_ms=DAY_MS)), id="it")
    clock.advance(days=1)
    error = shop.wait_loop("it").error
    assert (error.code, error.node) == ("wait_timeout", "ask")


@pytest.mark.parametrize("on_timeout", [None, "done", "again"])
def test_a_signal_after_the_deadline_is_refused_though_no_worker_has_fired_the_timeout(agent, store, clock, on_timeout):
    work = program(repeat("ask", 2), wait("ask", "go", "again", timeout_ms=DAY_MS, on_timeout=on_timeout))
    with Runtime(agent, store, clock=clock) as runtime:
        before = runtime.instance().run(work, id="it")
    clock.advance(days=2)
    with Runtime(None, store, clock=clock) as desk:
        with pytest.raises(Conflict) as refusal:
            desk.instance().signal_loop("it", "go", wait_id=before.waiting.wait_id)
        assert (refusal.value.code, desk.instance().loop("it")) == ("wait_over", before)


def test_a_late_signal_for_no_wait_in_particular_answers_the_one_after_the_timeout(agent, store, clock):
    work = program(wait("ask", "go", timeout_ms=DAY_MS, on_timeout="remind"), wait("remind", "go", save_as="late"))
    with Runtime(agent, store, clock=clock) as runtime:
        runtime.instance().run(work, id="it")
    clock.advance(days=2)
    with Runtime(None, store, clock=clock) as desk:
        desk.instance().signal_loop("it", "go", 7)
    with Runtime(agent, store, clock=clock) as runtime:
        assert runtime.instance().wait_loop("it").output == {"late": 7}
        assert rehearse(work, {}, runtime.instance().recordings("it")).final_state_digest == digest({"late": 7})


@pytest.mark.parametrize("name, drive", [("shop", "own"), ("another", "all"), ("shop", "all")])
def test_nobody_waits_for_a_timer_that_their_worker_will_not_fire(agent, store, clock, name, drive):
    with Runtime(agent, store, clock=clock) as runtime:
        runtime.instance().run(NAP, id="it")
    clock.advance(days=3)
    with Runtime(Agent(name), store, clock=clock, drive=drive) as runtime:
        assert runtime.instance().wait_loop("it").status == "waiting"


def test_a_timer_that_fell_due_with_no_worker_fires_once_among_several(agent, store, clock, calls):
    with Runtime(agent, store, clock=clock) as runtime:
        ids = [runtime.instance().run(NAP).id for _ in range(10)]
    clock.advance(days=30)
    with Runtime(agent, store, clock=clock) as one, Runtime(agent, store, clock=clock):
        for id in ids:
            reaches(one.instance(), id, "completed")
            assert kinds(one.instance(), id).count("timed_out") == 1
    assert len(calls) == 10


def test_each_pass_waits_anew(shop, clock):
    first = shop.run(program(repeat("nap", 2), wait("nap", next="again", timeout_ms=DAY_MS)), id="it").waiting
    clock.advance(days=5)
    second = shop.wait_loop("it").waiting
    assert second.wait_id != first.wait_id and second.deadline - first.deadline >= timedelta(days=5)


def test_a_paused_timer_keeps_its_deadline_and_fires_once_resumed(shop, clock, calls):
    shop.run(NAP, id="it")
    shop.pause_loop("it")
    clock.advance(days=3)
    assert (shop.wait_loop("it").status, calls) == ("paused", [])
    shop.resume_loop("it")
    assert shop.wait_loop("it").status == "completed"


def test_a_stopped_timer_never_fires(runtime, shop, clock, calls):
    shop.run(NAP, id="it")
    stopped = shop.stop_loop("it")
    clock.advance(days=3)
    runtime.wait_idle()
    assert (stopped.status, shop.loop("it"), calls) == ("stopped", stopped, [])


def test_waits_count_against_the_steps(shop):
    view = shop.start(program(repeat("nap", 9), wait("nap", next="again", timeout_ms=1), budget={"steps": 2}))
    assert reaches(shop, view.id, "failed").error.code == "budget_exhausted"
    assert kinds(shop, view.id).count("timed_out") == 2
