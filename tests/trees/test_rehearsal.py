"""Trees rehearsed from recordings that a person wrote, and replayed under changed Works."""

import asyncio
import json

import pytest

from spectre import Authority, Invalid, digest, rehearse
from tests.support.building import call, eventually
from tests.trees.building import gives, parallel, run, run_each, skill, wait, work

PAY = work("pay", call("pay", "pay", input="input"), gives())
ASK = work("ask", wait("ask"), gives())
NAP = work("nap", wait("nap", None, timeout_ms=86_400_000), gives({"fixed": "woke"}))


def paid(input, **fields):
    return {"operation_ref": "pay", "input": input, "status": "ok", "value": input, **fields}


def race(*names):
    return work("main", parallel("a", join="first", **{name: {"work": name, "input": 1} for name in names}), gives())


def rehearsed(recordings, *works, input=None, **options):
    return rehearse(skill(*works), input, recordings, work_id="main", **options)


def test_plain_recordings_answer_any_loop_of_the_tree(agent):
    works = work("main", run_each("a", "middle"), gives()), work("middle", run("a", "pay"), gives()), PAY
    for given in (None, agent):
        report = rehearsed([paid(2), paid(1)], *works, input=[1, 2], agent=given)
        assert (report.status, report.outcome_digest) == ("completed", digest([1, 2]))
    assert len({entry["within"] for entry in report.trace if entry["kind"] == "result"}) == 2
    with pytest.raises(Invalid, match=f"'pay' at 'pay' of 'pay', with the input digest {digest(2)}"):
        rehearsed([paid(1)], *works, input=[1, 2])
    unknown = {"operation_ref": "pay", "input": 1, "status": "unknown"}
    assert rehearsed([unknown, paid(2)], *works, input=[1, 2]).status == "blocked"


def test_a_race_written_by_hand_goes_to_the_branch_that_can_end_soonest():
    works, signal = (race("nap", "ask"), NAP, ASK), {"kind": "signal", "name": "go", "payload": "yes"}
    assert rehearsed([signal], *works).outcome_digest == digest({"name": "ask", "value": "yes"})
    unanswered = rehearsed([], *works)
    assert unanswered.outcome_digest == digest({"name": "nap", "value": "woke"})
    assert [entry["work"] for entry in unanswered.trace if entry["kind"] == "child_stopped"] == ["ask"]


def test_a_child_written_by_hand_has_recordings_and_a_moment_of_its_own():
    def child(name, **fields):
        return {"kind": "child", "id": name, "work": name, "input": 1, **fields}

    works, answers = (race("ask", "pay"), ASK, PAY), [paid(1), {"kind": "signal", "name": "go", "within": "ask"}]
    report = rehearsed([child("ask", moment=2), child("pay", moment=1), *answers], *works)
    assert report.outcome_digest == digest({"name": "pay", "value": 1})
    stop = {"kind": "stop", "node": "pay", "within": "pay"}
    report = rehearsed([child("pay"), stop], work("main", run("a", "pay"), gives()), PAY, input=1)
    assert report.outcome_digest == digest({"status": "failed", "code": "child_stopped", "node": "a"})


def test_the_works_of_other_skills_must_be_given(shop, runtime):
    front, back = skill(work("main", run("a", "back/pay"), gives()), id="front"), skill(PAY, id="back")
    shop.activate(runtime.publish(front, back))
    shop.run("front/main", 1, id="root")
    with pytest.raises(Invalid, match=r"no Work 'back/pay'.*`skills`"):
        rehearse(front, 1, shop.recordings("root"))
    report = rehearse(front, 1, json.loads(json.dumps(shop.recordings("root"))), skills=[back])
    assert report.outcome_digest == digest(1)
    assert rehearse(shop.materialization("root"), None, shop.recordings("root"), skills=[front, back]) == report
    assert rehearse(back, 1, shop.recordings(shop.loops(parent="root")[0].id)).status == "completed"


def test_a_narrowed_budget_of_steps_is_on_record(shop):
    main = skill(work("main", run("a", "pay", "b"), run("b", "pay"), gives()), PAY)
    view = shop.run(main, 1, work_id="main", authority=Authority(budget={"steps": 2}))
    ending = {"status": "failed", "code": "budget_exhausted", "node": view.node}
    assert rehearse(main, 1, shop.recordings(view.id), work_id="main").outcome_digest == digest(ending)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 2, 0]])
def test_a_race_has_the_same_winner_live_rehearsed_and_replayed(shop, runtime, agent, order):
    began, released = [], []

    @agent.operation(side_effect="non_idempotent")
    async def book(number):
        began.append(number)
        while number not in released:
            await asyncio.sleep(0.005)
        return number

    branches = {f"b{n}": {"work": "book", "input": n} for n in (0, 1)} | {"b2": {"operation": "book", "input": 2}}
    main = work("main", parallel("a", "b", join="first", **branches), call("b", "pay", input="last_result"), gives())
    tree = skill(main, work("book", call("book", "book", input="input"), gives()))
    shop.start(tree, work_id="main", id="root")
    eventually(lambda: len(began) == 3)
    for count, number in enumerate(order, 1):
        released.append(number)
        eventually(
            lambda n=count: sum(each.node == "a" and each.duration_ms is not None for each in shop.history("root")) == n
        )
    winner = {"name": f"b{order[0]}", "value": order[0]}
    assert shop.wait_loop("root").output == winner
    assert rehearse(tree, {}, shop.recordings("root"), work_id="main").outcome_digest == digest(winner)
    assert (runtime.replay(tree).same, sorted(began)) == (1, [0, 1, 2])


def verdict(runtime, *works):
    report = runtime.replay(skill(*works))
    assert report.total == 1
    return [(each.aspect, each.before, each.after) for loop in report.changed for each in loop.differences] or [
        loop.needs for loop in report.needs_live
    ]


def test_replay_sees_a_change_in_a_descendant(shop, runtime):
    main = work("main", run_each("a", "pay"), gives())
    shop.run(skill(main, PAY), [1, 2], work_id="main")
    assert verdict(runtime, main, PAY) == []
    assert verdict(runtime, main, work("pay", gives("input", "free"))) == [
        ("path", "to 'pay' in 'pay'", "to 'free' in 'pay'"),
        ("effects", "'pay'", "none"),
    ]
    doubled = work("pay", call("pay", "pay", input="= input * 3"), gives())
    assert verdict(runtime, main, doubled) == ["'pay' at 'pay' of 'pay'"]


def test_replay_follows_calls_into_and_out_of_children(shop, runtime):
    inline = work("main", call("a", "pay", kind="each", items="input", max_items=9), gives())
    extracted = work("main", run_each("a", "pay"), gives())
    for before, after in [(inline, extracted), (extracted, inline)]:
        shop.run(skill(before, PAY), [1, 2], work_id="main")
        assert verdict(runtime, after, PAY) == []
        shop.prune_loops()


def test_replay_does_not_guess_at_a_race_that_has_changed(shop, runtime):
    shop.run(skill(race("pay", "ask"), PAY, ASK), work_id="main")
    assert verdict(runtime, race("pay", "ask"), PAY, ASK) == []
    failing = work("pay", call("pay", "pay", "no", input="input"), {"id": "no", "kind": "fail", "reason": "no"})
    assert verdict(runtime, race("pay", "ask"), failing, ASK) == ["the signal 'go' at 'ask' of 'ask'"]
    wider = race("pay", "ask", "tip"), work("tip", call("tip", "pay", input=7), gives())
    assert verdict(runtime, *wider, PAY, ASK) == ["'pay' at 'tip' of 'tip'"]
