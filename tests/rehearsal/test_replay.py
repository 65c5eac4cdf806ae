import gc
import tracemalloc
from datetime import UTC, datetime

import pytest

from spectre import Agent, Authority, Invalid, OperationError, Runtime, Skill, digest, rehearse
from spectre.testing import Clock
from tests.support.building import call, program, reaches


@pytest.fixture
def calls():
    return []


@pytest.fixture
def agent(calls):
    agent = Agent("shop", builtins=True)

    def note(name):
        def operation(value):
            calls.append(name)
            if value == "bad":
                raise OperationError("bad_value")
            return value

        return operation

    for name, side_effect in [("find", "none"), ("pay", "non_idempotent"), ("mail", "idempotent")]:
        agent.operation(name, side_effect=side_effect, cost=int(name == "pay"))(note(name))
    agent.cognitive("ask", output=str)(lambda request: "yes")
    return agent


@pytest.fixture
def runtime(agent, store):
    with Runtime(agent, store) as runtime:
        yield runtime


def refund(threshold=100, **fields):
    small = {"predicate_ref": "core.less", "input": ["input.amount", threshold]}
    return program(
        {"id": "small", "kind": "decide", **small, "on_true": "pay", "on_false": "approval"},
        {"id": "approval", "kind": "wait", "signal": "approve", "next": "pay"},
        call("pay", "pay", input="input.amount", save_as="paid"),
        **{"id": "refund"} | fields,
    )


def skill(*programs, id="support", **fields):
    return Skill.from_data({"id": id, "version": 1, "programs": [each.to_data() for each in programs], **fields})


def run_refunds(instance, work, amounts):
    for amount in amounts:
        if instance.run(work, {"amount": amount}, id=f"r{amount}").status == "waiting":
            instance.signal_loop(f"r{amount}", "approve")
            reaches(instance, f"r{amount}", "completed")


def verdict(runtime, old, new, input=None):
    """How the one loop of `old` would differ."""
    runtime.instance().run(old, input or {})
    report = runtime.replay(new)
    assert report.total == 1
    (loop,) = report.changed + report.needs_live or [None]
    return loop and ([(each.aspect, each.before, each.after) for each in loop.differences], loop.needs)


def test_a_moved_threshold_reports_exactly_the_loops_between_the_two_values(runtime, calls):
    shop = runtime.instance("acme")
    shop.activate(runtime.publish(skill(refund(100))), expected_generation=0)
    run_refunds(shop, "support/refund", [10, 49, 50, 75, 99, 100, 149, 150])
    calls.clear()

    lowered = runtime.replay(runtime.publish(skill(refund(50))))
    assert (lowered.same, lowered.changed, [loop.id for loop in lowered.needs_live]) == (5, [], ["r99", "r75", "r50"])
    (group,) = lowered.to_data()["groups"]
    assert (group["verdict"], group["count"], group["needs"]) == ("needs_live", 3, "the signal 'approve' at 'approval'")
    assert group["differences"] == [{"aspect": "path", "before": "to 'pay'", "after": "to 'approval'"}]

    raised = runtime.replay(skill(refund(150)))
    assert (raised.same, [loop.id for loop in raised.changed], raised.needs_live) == (6, ["r149", "r100"], [])
    assert calls == []


def test_a_dropped_effect_is_reported(runtime):
    old = program(call("pay", "pay", "mail"), call("mail", "mail"))
    differences = [("path", "to 'mail'", "to 'done'"), ("effects", "'mail'", "none")]
    assert verdict(runtime, old, program(call("pay", "pay"))) == (differences, None)


def test_another_output_is_reported(runtime):
    new = program(call("pay", "pay"), {"id": "done", "kind": "complete", "output": 1})
    expected = [("outcome", "completed", "completed with another output")]
    assert verdict(runtime, program(call("pay", "pay")), new) == (expected, None)


def test_a_call_with_another_input_needs_a_live_run(runtime):
    old, new = (program(call("pay", "pay", input=amount)) for amount in (1, 2))
    assert verdict(runtime, old, new) == ([], "'pay' at 'pay'")


def test_a_lowered_budget_is_judged_anew(runtime):
    old, new = (program(call("pay", "pay"), budget={"cost": cost}) for cost in (1, 0.5))
    assert ("outcome", "completed", "failed (budget_exhausted)") in verdict(runtime, old, new)[0]


def test_a_raised_budget_lets_a_loop_go_on(runtime):
    old, new = (program(call("pay", "pay"), budget={"cost": cost}) for cost in (0.5, 1))
    assert verdict(runtime, old, new) == ([], "'pay' at 'pay'")


def test_a_budget_that_the_host_narrowed_for_one_loop_is_narrowed_again(runtime):
    work, shop, tight = program(call("pay", "pay")), runtime.instance(), Authority(budget={"cost": 0.5})
    shop.activate(runtime.publish(work), expected_generation=0)
    assert {shop.run(each, authority=tight).error.code for each in (work, "work")} == {"budget_exhausted"}
    assert runtime.replay(work).same == 2


def test_an_input_that_is_now_refused_is_reported(runtime):
    new = program(call("find", "find"), input={"type": "object", "required": ["id"]})
    ((aspect, before, after),), _ = verdict(runtime, program(call("find", "find")), new)
    assert (aspect, before) == ("outcome", "completed") and after.startswith("refused")


def test_items_in_another_order_find_their_recordings(runtime):
    old, new = (program(call("all", "mail", kind="each", items=items, max_items=3)) for items in ([1, 2, 2], [2, 1, 2]))
    assert verdict(runtime, old, new) is None


def test_a_core_operation_that_fails_is_computed_too(runtime):
    old = program(call("add", "core.add", input=[1, 2]))
    new = program(call("add", "core.add", input=[1, "input.text"]))
    assert ("outcome", "completed", "failed (invalid_input)") in verdict(runtime, old, new, {"text": "two"})[0]


def test_an_amendment_keeps_its_place_when_a_step_is_added_before_it(runtime):
    rest = [{"id": "ask", "kind": "wait", "signal": "go", "next": "pay"}, call("pay", "pay", input="state.amount")]
    shop = runtime.instance()
    shop.run(program(*rest, mutable_paths=["amount"]), {"amount": 1}, id="amended")
    shop.update_and_resume_loop("amended", {"amount": 2})
    shop.signal_loop("amended", "go")
    reaches(shop, "amended", "completed")

    longer = runtime.replay(program(call("first", "core.value", "ask"), *rest, mutable_paths=["amount"]))
    assert [each.aspect for each in longer.changed[0].differences] == ["path"]
    assert runtime.replay(program(*rest)).needs_live[0].needs == "'pay' at 'pay'"  # the amount is no longer mutable


def test_an_amendment_between_a_steps_arrival_and_its_intent_is_replayed_and_rehearsed(agent, store):
    work = program(
        {"id": "ask", "kind": "wait", "signal": "go", "timeout_ms": 3_600_000, "next": "done", "on_timeout": "pay"},
        call("pay", "pay", "ask_again", input="state.amount", save_as="paid"),
        {"id": "ask_again", "kind": "wait", "signal": "go", "next": "done"},
        mutable_paths=["amount"],
    )
    clock = Clock()
    with Runtime(agent, store, clock=clock) as runtime:
        runtime.instance().run(work, {"amount": 1}, id="amended")
    clock.advance(hours=2)
    with Runtime(agent, store, clock=clock, drive="none") as runtime:
        assert runtime.instance().signal_loop("amended", "go").node == "pay"  # too late, so it times the wait out
        runtime.instance().update_and_resume_loop("amended", {"amount": 2})
    with Runtime(agent, store, clock=clock) as runtime:
        reaches(runtime.instance(), "amended", "completed")
        assert runtime.replay(work).same == 1
        report = rehearse(work, {"amount": 1}, runtime.instance().recordings("amended"))
    assert report.final_state_digest == digest({"amount": 2, "paid": 2})


def test_a_reworded_prompt_needs_a_live_answer(runtime):
    def asking(template):
        work = program(call("ask", "ask", kind="infer", prompt_ref="question"))
        return skill(work, prompts={"question": {"template": template}}, metadata={"about": template})

    assert verdict(runtime, asking("Is it urgent?"), asking("Is it spam?")) == ([], "'ask' at 'ask'")
    assert runtime.replay(asking("Is it urgent?")).same == 1


def test_a_rerun_replays_from_its_origin_unless_that_node_is_gone(runtime):
    old, shop = program(call("pay", "pay", "find"), call("find", "find", input="input.x")), runtime.instance()
    shop.run(old, {"x": "bad"}, id="first")
    reaches(shop, shop.rerun_loop("first", new_id="second").id, "failed")
    assert runtime.replay(old).same == 2
    (loop,) = runtime.replay(program(call("pay", "pay")), limit=1).changed
    assert (loop.id, loop.differences[0].after) == ("second", "refused (unknown_node)")


def test_a_rerun_replays_although_the_repeat_that_it_was_in_is_renamed(runtime):
    def twice(name):
        again = {"id": name, "kind": "repeat", "max_iterations": 2, "body": "find", "next": "done"}
        ask = {"id": "ask", "kind": "wait", "signal": "go", "next": name}
        return program(again, call("find", "find", "ask", input=1), ask)

    shop = runtime.instance()
    shop.run(twice("old"), {}, id="first")
    shop.stop_loop("first")
    reaches(shop, shop.rerun_loop("first", from_step="find", new_id="second").id, "waiting")
    shop.signal_loop("second", "go")
    shop.signal_loop("second", "go")
    reaches(shop, "second", "completed")
    (loop,) = runtime.replay(twice("new"), limit=1).needs_live  # its count starts afresh, so it makes a third pass
    assert (loop.id, loop.differences[0].after, loop.needs) == ("second", "to 'new'", "'find' at 'find'")


def test_a_program_that_stands_alone_is_matched_by_its_id(runtime):
    run_refunds(runtime.instance("a"), refund(), [1])
    run_refunds(runtime.instance("b"), skill(refund()), [2])
    run_refunds(runtime.instance("c"), skill(refund(), id="unrelated"), [3])
    assert runtime.replay(skill(refund())).same == 2
    assert runtime.replay(refund()).same == 3
    assert runtime.replay(refund(id="another")).total == 0


def test_a_work_that_its_skill_renamed_or_removed_is_reported(runtime):
    run_refunds(runtime.instance(), skill(refund()), [1])
    (loop,) = runtime.replay(skill(refund(id="repay"))).changed
    assert (loop.work, loop.differences[0].after) == ("refund", "refused (unknown_work)")


def test_filters_narrow_the_loops(agent, store):
    both, clock = skill(refund(), program(call("find", "find", input="input.x"), id="look")), Clock()
    with Runtime(agent, store, clock=clock) as runtime:
        run_refunds(runtime.instance("a"), refund(), range(60))
        clock.advance(days=1)
        since = datetime.fromtimestamp(clock() - 3_600, UTC)
        run_refunds(runtime.instance("b"), refund(), [1, 2])
        runtime.instance("b").run(both, {"x": "bad"}, work_id="look")
        runtime.instance("b").run(refund(), {"amount": 500})  # it is still waiting

        progress = []
        assert runtime.replay(both, progress=lambda report: progress.append(report.total)).total == 63
        assert progress == [50, 63]
        narrowings = [{"instance": "b"}, {"work": "look"}, {"status": "failed"}, {"since": since}, {"limit": 55}]
        assert [runtime.replay(both, **narrowing).total for narrowing in narrowings] == [3, 1, 1, 3, 55]
        for bad in [{"status": "waiting"}, {"limit": 0}, {"since": "today"}, {"instance": ""}]:
            with pytest.raises(Invalid):
                runtime.replay(both, **bad)


def test_memory_does_not_grow_with_the_loops_replayed(agent, sqlite_store):
    work, held = program(call("find", "find")), []

    def measure(report):
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])

    with Runtime(agent, sqlite_store) as runtime:
        for _ in range(400):
            runtime.instance().start(work, {"text": "x" * 10_000})
        runtime.wait_idle()
        tracemalloc.start()
        try:
            assert runtime.replay(work, progress=measure).same == 400
        finally:
            tracemalloc.stop()
    assert held[-1] - held[1] < 200_000  # the inputs of the loops between the two come to 3 MB
