from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import pytest
from msgspec.structs import replace

from spectre import Conflict, Init, Invalid, OperationError, Runtime, Skill
from tests.support.building import call, program
from tests.waiting.nodes import each, repeat, wait

ORDER = program(
    call("find", "look", "pay", input=1, save_as="found"),
    call("pay", "pay", "ship", input=2, save_as="paid"),
    call("ship", "ship", input="last_result", save_as="shipped"),
)


@pytest.fixture(autouse=True)
def outage(agent):
    """The operation `ship` fails while this set holds its input."""
    down = {2}

    @agent.operation(side_effect="idempotent")
    def ship(value, ctx):
        if value in down:
            raise OperationError("carrier_down")
        return {"value": value, "key": ctx.idempotency_key, "signed": [signal.by for signal in ctx.signals]}

    return down


def rerun(shop, id="it", **options):
    return shop.wait_loop(shop.rerun_loop(id, **options).id)


def repeated(shop, **options):
    """The effects for which a rerun is refused. No loop is started."""
    before = shop.loops()
    with pytest.raises(Conflict) as raised:
        shop.rerun_loop("it", **options)
    assert (raised.value.code, shop.loops()) == ("would_repeat_effects", before)
    return [(effect["step"], effect["operation"], effect["item"]) for effect in raised.value.details["effects"]]


def test_a_rerun_is_a_new_loop_from_the_step_that_failed(shop, calls, outage):
    failed = shop.run(ORDER, {"order": 7}, id="it")
    outage.clear()
    view = rerun(shop, new_id="again")
    assert (view.id, view.input, view.output["paid"], view.output["shipped"]["value"]) == ("again", {"order": 7}, 2, 2)
    assert calls == [("look", 1), ("pay", 2)]
    assert shop.history("again")[0].value == {"rerun_of": "it", "from_step": 3}
    assert shop.loop("it") == replace(failed, reruns=["again"])


@pytest.mark.parametrize("from_step", [1, 2, "find", "pay"])
def test_a_rerun_never_repeats_an_effect_unasked(shop, calls, from_step):
    shop.run(ORDER, id="it")
    assert repeated(shop, from_step=from_step) == [(2, "pay", None)]
    rerun(shop, from_step=from_step, repeat_effects=True)
    assert calls.count(("pay", 2)) == 2


def test_a_repeated_effect_has_a_new_idempotency_key(shop, outage):
    outage.clear()
    first = shop.run(ORDER, id="it").output["shipped"]["key"]
    assert rerun(shop, from_step="ship", repeat_effects=True).output["shipped"]["key"] != first


def test_the_items_of_an_each_that_took_effect_are_listed(shop):
    shop.run(program(call("find", "look", "all"), each("pay")), {"items": [1, "declined", 3]}, id="it")
    assert repeated(shop, from_step=1) == [(2, "pay", 0), (2, "pay", 2)]
    with pytest.raises(Conflict, match=r"'pay' at step 2 \(items 0, 2\)"):
        shop.rerun_loop("it", from_step=1)


@pytest.mark.parametrize("resolution", [{"result": "paid"}, {"error": "never_sent"}])
def test_an_unknown_effect_counts_as_it_was_resolved(shop, resolution):
    shop.run(
        program(call("pay", "pay", "ship", input="input.x"), call("ship", "ship", input=2)), {"x": "lost"}, id="it"
    )
    shop.resolve_loop("it", **resolution)
    assert shop.wait_loop("it").status == "failed"
    if "result" in resolution:
        assert repeated(shop, from_step=1) == [(1, "pay", None)]
    else:
        assert rerun(shop, from_step=1).status == "blocked"


def test_a_write_of_skill_state_counts_as_an_effect(agent, runtime, shop):
    agent.operation("count", side_effect="none", skill_state="write")(lambda _, ctx: ctx.set_skill_state(1))
    skill = Skill.from_data({"id": "s", "version": 1, "programs": [program(call("count", "count")).to_data()]})
    shop.activate(runtime.publish(skill), expected_generation=0, skill_state_transitions={"s": Init("s/1", 0)})
    shop.run("s/work", id="it")
    assert repeated(shop, from_step=1) == [(1, "count", None)]


def test_a_rerun_has_a_fresh_budget_and_goes_on_with_the_pass_that_ran_out(shop, calls):
    work = program(
        repeat("pay", 3) | {"items": [10, 20, 30], "save_as": "next"},
        call("pay", "pay", "again", input="state.next.item"),
        budget={"steps": 2},
    )
    assert shop.run(work, id="it").error.code == "budget_exhausted"
    view = rerun(shop)
    assert (view.status, view.usage.steps, [amount for _, amount in calls]) == ("completed", 1, [10, 20, 30])


def test_a_rerun_keeps_the_signals_consumed_before_its_step_and_asks_again_for_later_ones(shop, outage):
    work = program(wait("first", "start", "ask"), wait("ask", "go", "ship"), call("ship", "ship", input=2, save_as="s"))
    shop.run(work, id="it")
    shop.signal_loop("it", "go", by="finance")  # early, so the loop never stands at `ask`
    shop.signal_loop("it", "start", by="support")
    assert shop.wait_loop("it").status == "failed"
    outage.clear()
    assert rerun(shop).output["s"]["signed"] == ["support", "finance"]
    assert rerun(shop, from_step="ask", new_id="again", repeat_effects=True).waiting.signal == "go"
    shop.signal_loop("again", "go", by="legal")
    assert shop.wait_loop("again").output["s"]["signed"] == ["support", "legal"]


def test_a_stopped_loop_is_rerun_from_where_it_stood_with_its_amendments(shop, calls):
    work = program(
        wait("ask", "go", "again"), repeat("pay", 1), call("pay", "pay", "again", input="state.x"), mutable_paths=["x"]
    )
    shop.run(work, {"x": 1}, id="it")
    shop.update_and_resume_loop("it", {"x": 2})
    shop.pause_loop("it")
    shop.signal_loop("it", "go")
    shop.stop_loop("it")
    assert (rerun(shop).status, calls) == ("completed", [("pay", 2)])


def test_the_same_new_id_gives_the_same_rerun(shop):
    shop.run(ORDER, id="it")
    view = rerun(shop, new_id="again")
    assert shop.rerun_loop("it", new_id="again") == view
    for options in [{"new_id": "it"}, {"new_id": "again", "from_step": 1, "repeat_effects": True}]:
        with pytest.raises(Conflict, match="is taken"):
            shop.rerun_loop("it", **options)


def rival(shop, id="it", **options):
    """The other rerun for which one is refused, and the operations that they share. No loop is started."""
    before = [loop.id for loop in shop.loops()]
    with pytest.raises(Conflict) as raised:
        shop.rerun_loop(id, **options)
    assert (raised.value.code, [loop.id for loop in shop.loops()]) == ("would_repeat_effects", before)
    return raised.value.details["rerun"], raised.value.details["operations"]


def test_a_second_rerun_does_not_repeat_the_effect_of_the_first(shop, outage):
    shop.run(ORDER, id="it")
    outage.clear()
    first = rerun(shop, new_id="first")
    assert rival(shop) == ("first", ["ship"])
    assert shop.rerun_loop("it", new_id="first") == first
    assert rerun(shop, repeat_effects=True).status == "completed"


def test_reruns_that_had_no_effect_stand_in_no_ones_way_and_any_that_had_one_is_found(shop, outage):
    shop.run(ORDER, id="it")
    for origin, id in [("it", "a"), ("it", "b"), ("a", "a1"), ("b", "b1")]:
        assert rerun(shop, origin, new_id=id).status == "failed"
    outage.clear()
    assert rerun(shop, "a1", new_id="a2").status == "completed"
    assert [rival(shop, id) for id in ("it", "a", "a1", "b", "b1")] == [("a2", ["ship"])] * 5


def test_a_rerun_of_a_rerun_goes_on_from_its_effects(shop, outage):
    work = program(
        repeat("ship", 4) | {"items": [1, 2, 3, 4], "save_as": "next"},
        call("ship", "ship", "again", input="state.next.item"),
    )
    outage.update([3, 4])
    view = shop.run(work)
    for item in (2, 3, 4):
        outage.remove(item)
        view = rerun(shop, view.id)
    assert view.status == "completed"


def test_a_rerun_that_may_yet_have_an_effect_holds_others_back_until_it_ends(shop):
    shop.run(program(wait("ask", "go", "pay"), call("pay", "pay")), id="it")
    shop.stop_loop("it")
    assert rerun(shop, new_id="first").status == "waiting"
    assert rival(shop) == ("first", ["pay"])
    shop.stop_loop("first")
    assert rerun(shop).status == "waiting"


def test_a_rerun_with_no_effect_ahead_may_be_made_any_number_of_times(shop):
    shop.run(program(call("pay", "pay", "find"), call("find", "look")), id="it")
    assert [rerun(shop, from_step="find").status for _ in range(3)] == ["completed"] * 3


def test_a_rerun_is_remembered_once_pruned_and_through_a_checkpoint(agent, shop, outage):
    shop.run(ORDER, id="it")
    outage.clear()
    rerun(shop, new_id="first")
    assert shop.prune_loops(status="completed") == 1
    with Runtime(agent, ":memory:") as elsewhere:
        assert rival(shop) == rival(elsewhere.restore(shop.checkpoint())) == ("first", ["ship"])


def test_of_reruns_asked_for_at_once_only_one_starts(agent, store, shop, outage):
    shop.run(ORDER, id="it")
    outage.clear()
    together = Barrier(6)

    def ask(_):
        with Runtime(agent, store, drive="none") as web, suppress(Conflict):
            together.wait()
            return web.instance("acme").rerun_loop("it").id

    with ThreadPoolExecutor(6) as threads:
        (winner,) = filter(None, threads.map(ask, range(6)))
    assert [loop.id for loop in shop.loops()] == ["it", winner]


def test_an_unfinished_loop_is_not_rerun(shop):
    shop.run(program(wait("ask", "go")), id="it")
    with pytest.raises(Conflict, match="finished"):
        shop.rerun_loop("it")


@pytest.mark.parametrize(
    ("from_step", "message"),
    [(None, "say which step"), (9, r"include 1 \('find'\)"), ("shipp", "did you mean 'ship'"), (True, "no step")],
)
def test_a_step_that_the_loop_did_not_take_is_refused(shop, outage, from_step, message):
    outage.clear()
    shop.run(ORDER, id="it")
    with pytest.raises(Invalid, match=message):
        shop.rerun_loop("it", from_step=from_step)


def test_the_step_that_failed_is_the_default_though_an_error_edge_led_past_it(shop, outage):
    work = program(
        call("ship", "ship", input=2, on_error="tidy"),
        call("tidy", "look", "sorry"),
        {"id": "sorry", "kind": "fail", "reason": "not_shipped"},
    )
    assert shop.run(work, id="it").error.code == "not_shipped"
    outage.clear()
    assert rerun(shop).status == "completed"


def test_stopping_a_restored_loop_is_no_way_round_its_guard(agent, shop):
    shop.run(program(wait("ask", "go", "pay"), call("pay", "pay")), id="it")
    with Runtime(agent, ":memory:") as elsewhere:
        twin = elsewhere.restore(shop.checkpoint())
        twin.stop_loop("it")
        with pytest.raises(Conflict) as refusal:
            twin.rerun_loop("it")
        assert refusal.value.details == {"operations": ["pay"]}
        assert rerun(twin, repeat_effects=True).status == "waiting"
