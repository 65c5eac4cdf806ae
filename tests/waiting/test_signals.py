import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from spectre import AsyncRuntime, Conflict, Invalid, NotFound, Runtime
from tests.support.building import call, program, reaches
from tests.waiting.nodes import DAY_MS, kinds, repeat, wait

VERDICT = {"type": "object", "required": ["approved"], "properties": {"approved": {"type": "boolean"}}}
APPROVAL = program(
    wait("ask", "decision", "pay", payload=VERDICT, save_as="verdict"), call("pay", "pay", input="state.verdict")
)
LATER = program(wait("first", "start", "ask"), wait("ask", "decision", payload=VERDICT, save_as="verdict"))
YES, NO = {"approved": True}, {"approved": False}


def refused(shop, kind, code, *signal, **options):
    """The refusal of a signal, which must leave its loop as it was."""
    before = shop.loop("it"), shop.history("it")
    with pytest.raises(kind) as raised:
        shop.signal_loop("it", *signal, **options)
    assert raised.value.code == code
    assert (shop.loop("it"), shop.history("it")) == before
    return raised.value


def test_a_signal_makes_its_loop_running_in_the_same_commit(agent, store, calls):
    with Runtime(agent, store) as runtime:
        view = runtime.instance().run(APPROVAL, id="it")
    assert (view.status, view.node, view.waiting.signal, view.waiting.deadline) == ("waiting", "ask", "decision", None)
    with Runtime(None, store) as desk:
        answered = desk.instance().signal_loop("it", "decision", YES, by="support-lead")
    assert (answered.status, answered.waiting, answered.revision) == ("running", None, view.revision + 1)
    with Runtime(agent, store) as runtime:
        assert runtime.instance().wait_loop("it").output == {"verdict": YES}
        (entry,) = [entry for entry in runtime.instance().history("it") if entry.kind == "signalled"]
    assert (entry.code, entry.value, entry.by, calls) == ("decision", YES, "support-lead", [("pay", YES)])


def test_early_signals_are_kept_in_order_and_each_is_consumed_once(shop, calls):
    work = program(
        wait("first", "start", "again"),
        repeat("ask", 3),
        wait("ask", "go", "pay"),
        call("pay", "pay", "again", input="last_result"),
    )
    shop.run(work, id="it")
    assert [shop.signal_loop("it", "go", number).status for number in (1, 2)] == ["waiting"] * 2
    shop.signal_loop("it", "start")
    assert (shop.wait_loop("it").node, calls) == ("ask", [("pay", 1), ("pay", 2)])


def test_a_repeated_signal_id_changes_nothing_before_or_after_it_is_consumed(shop):
    shop.run(LATER, id="it")
    early = shop.signal_loop("it", "decision", YES, signal_id="click")
    assert shop.signal_loop("it", "decision", NO, signal_id="click") == early
    shop.signal_loop("it", "start")
    done = shop.wait_loop("it")
    assert shop.signal_loop("it", "decision", NO, signal_id="click") == done
    assert done.output == {"verdict": YES}


def test_of_two_answers_at_once_one_wins_and_no_resent_answer_reaches_a_later_pass(agent, store, shop, calls):
    work = program(repeat("ask", 5), wait("ask", "decision", "pay"), call("pay", "pay", "again", input="last_result"))
    view, winners, together = shop.run(work, id="it"), [], Barrier(2)

    def answer(desk, verdict, wait_id):
        options = {"wait_id": wait_id, "signal_id": f"{verdict} {wait_id}"}
        together.wait()
        try:
            desk.instance("acme").signal_loop("it", "decision", verdict, **options)
        except Conflict:
            return None
        return verdict, options

    with Runtime(None, store) as one, Runtime(None, store) as other, ThreadPoolExecutor(2) as pool:
        while not view.finished:
            answers = pool.map(answer, (one, other), ("approve", "reject"), [view.waiting.wait_id] * 2)
            (winner,) = filter(None, answers)
            winners.append(winner)
            view = shop.wait_loop("it")
            for verdict, options in winners:
                assert shop.signal_loop("it", "decision", verdict, **options) == view
                with pytest.raises(Conflict):
                    shop.signal_loop("it", "decision", verdict, wait_id=options["wait_id"])
    assert calls == [("pay", verdict) for verdict, _ in winners] and len(calls) == 5


def test_an_operation_knows_the_next_wait_id_and_the_signals_so_far(agent, shop):
    @agent.operation(side_effect="idempotent")
    def send_link(_, ctx):
        return ctx.next_wait_id("decision")

    @agent.operation(side_effect="none")
    def seen(_, ctx):
        return [[signal.name, signal.payload, signal.by] for signal in ctx.signals]

    work = program(
        call("link", "send_link", "first", save_as="link"),
        wait("first", "start", "ask"),
        wait("ask", "decision", "seen"),
        call("seen", "seen", save_as="seen"),
    )
    link = shop.run(work, id="it").state["link"]
    shop.signal_loop("it", "decision", YES, wait_id=link, by="support-lead")
    refused(shop, Conflict, "wait_over", "decision", NO, wait_id=link)
    shop.signal_loop("it", "start")
    assert shop.wait_loop("it").output["seen"] == [["start", None, None], ["decision", YES, "support-lead"]]


def test_a_wait_id_belongs_to_one_loop(shop):
    other = shop.run(APPROVAL).waiting.wait_id
    shop.run(APPROVAL, id="it")
    refused(shop, Conflict, "wait_over", "decision", YES, wait_id=other)


@pytest.mark.parametrize("work", [APPROVAL, LATER], ids=["waiting", "early"])
def test_a_wrong_payload_or_name_is_refused(shop, work):
    shop.run(work, id="it")
    assert "payload.approved" in refused(shop, Invalid, "wrong_type", "decision", {"approved": "yes"}).message
    refused(shop, Invalid, "not_portable", "decision", float("inf"))
    assert "did you mean 'decision'" in refused(shop, Invalid, "unknown_signal", "decison", YES).message
    assert "signalled" not in kinds(shop, "it")


def test_a_signal_to_a_finished_or_unknown_loop_is_refused(shop):
    shop.run(APPROVAL, id="it")
    shop.stop_loop("it")
    assert "stopped" in refused(shop, Conflict, "loop_finished", "decision", YES).message
    with pytest.raises(NotFound):
        shop.signal_loop("another", "decision", YES)


def test_a_signal_that_no_wait_ahead_could_take_is_refused(shop):
    shop.run(LATER, id="it")
    shop.signal_loop("it", "start")
    assert shop.wait_loop("it").node == "ask"
    refused(shop, Conflict, "wait_over", "start")


def test_a_loop_keeps_a_hundred_early_signals_and_can_still_be_answered(shop):
    shop.run(LATER, id="it")
    for _ in range(100):
        shop.signal_loop("it", "decision", YES)
    assert "100" in refused(shop, Conflict, "too_many_signals", "decision", YES).message
    shop.signal_loop("it", "start")
    assert shop.wait_loop("it").status == "completed"


def test_an_early_signal_that_cannot_be_saved_is_passed_over(shop):
    state = {"type": "object", "properties": {"count": {"type": "integer"}}}
    shop.run(program(wait("first", "start", "ask"), wait("ask", "count", save_as="count"), state=state), id="it")
    shop.signal_loop("it", "count", "many")
    shop.signal_loop("it", "start")
    assert shop.wait_loop("it").status == "waiting"
    with pytest.raises(Invalid):
        shop.signal_loop("it", "count", "several")
    shop.signal_loop("it", "count", 3)
    assert shop.wait_loop("it").output == {"count": 3}


def test_a_paused_loop_takes_its_signal_and_goes_on_only_when_resumed(shop, calls):
    shop.run(APPROVAL, id="it")
    shop.pause_loop("it")
    assert (shop.signal_loop("it", "decision", YES).status, shop.wait_loop("it").status, calls) == (
        "paused",
        "paused",
        [],
    )
    shop.resume_loop("it")
    assert shop.wait_loop("it").status == "completed"


def test_all_that_waits_for_a_person_is_listed_across_instances(runtime):
    for name in ("acme", "globex"):
        runtime.instance(name).run(APPROVAL, id="approval")
        runtime.instance(name).run(program(wait("nap", timeout_ms=DAY_MS)), id="timer")
    runtime.instance("initech").run(program(call("look", "look")))
    listed = [(loop.instance, loop.id, loop.waiting.signal) for loop in runtime.loops(awaiting_signal=True)]
    assert listed == [("acme", "approval", "decision"), ("globex", "approval", "decision")]


def test_waiting_loops_hold_no_task_and_no_place_in_the_worker(agent, store):
    async def scenario():
        async with AsyncRuntime(agent, store, concurrency=2) as runtime:
            shop, idle = runtime.instance(), len(asyncio.all_tasks())
            for _ in range(50):
                assert (await shop.run(APPROVAL)).status == "waiting"
            assert (await shop.run(program(call("look", "look")))).status == "completed"
            return len(asyncio.all_tasks()) - idle

    assert asyncio.run(scenario()) < 10


def test_a_signal_that_races_its_timeout_has_exactly_one_winner(store, shop, clock, calls):
    work = program(
        wait("ask", "go", "answered", timeout_ms=DAY_MS, on_timeout="late"),
        call("answered", "pay", input=["input.id", True]),
        call("late", "pay", input=["input.id", False]),
    )
    won, head_start = {}, 0.001

    def signal(id):
        try:
            desk.instance("acme").signal_loop(id, "go")
        except Conflict as error:
            assert error.code in ("wait_over", "loop_finished")
            return False
        return True

    # By the desk's clock the signal is always in time, and by the worker's the timeout is due.
    with Runtime(None, store) as desk, ThreadPoolExecutor(1) as pool:
        while min(map(list(won.values()).count, (True, False))) < 10:
            id = str(len(won))
            shop.run(work, {"id": id}, id=id)
            clock.advance(days=1)
            firing = pool.submit(shop.wait_loop, id)
            time.sleep(head_start)
            won[id] = signal(id)
            firing.result()
            head_start *= 1.5 if won[id] else 1 / 1.5  # favour the loser, so that they meet on any machine
    for id, answered in won.items():
        reaches(shop, id, "completed")
        endings = [kind for kind in kinds(shop, id) if kind in ("signalled", "timed_out")]
        assert endings == ["signalled" if answered else "timed_out"]
    assert sorted(tuple(value) for _, value in calls) == sorted(won.items())


def test_a_signal_after_its_timeout_fired_is_refused(shop, clock):
    shop.run(program(wait("ask", "go", timeout_ms=DAY_MS, on_timeout="other"), wait("other", "start")), id="it")
    clock.advance(days=1)
    assert shop.wait_loop("it").node == "other"
    refused(shop, Conflict, "wait_over", "go")
