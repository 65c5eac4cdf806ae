"""Reruns after a deploy, with a result, and of a part of an `each`."""

from random import Random

import pytest

from spectre import Authority, Conflict, Denied, Invalid, Runtime, Skill, digest, rehearse
from tests.support.building import call, program
from tests.trees.building import gives, parallel, run, run_each, skill, wait, work

PAY_AND_SHIP = work("order", call("pay", "pay", "ship", input=1), call("ship", "ship", input=2), gives())
SHIP = work("one", call("ship", "ship", input="input"), gives())


def rerun(shop, id="it", **options):
    return shop.wait_loop(shop.rerun_loop(id, **options).id)


def ship_each(**fields):
    return call("a", "ship", kind="each", **{"items": "input", "input": "item", "max_items": 20} | fields)


def test_a_rerun_moves_to_the_active_definition_with_its_narrowing_and_labels(shop, runtime, down, calls):
    shop.activate(runtime.publish(skill(PAY_AND_SHIP)))
    careful = Authority(require_approval={"ship": True})
    shop.run("order", id="it", authority=careful, labels={"customer": "ada"}, by="web")
    shop.approve_loop("it")
    assert shop.wait_loop("it").status == "failed"
    active = shop.activate(runtime.publish(skill(PAY_AND_SHIP | {"version": 2}, SHIP, version=2)))
    down.clear()
    view = rerun(shop, new_id="again", by="ann")
    assert (view.definition_ref, view.labels, view.status) == (active.definition_ref, {"customer": "ada"}, "waiting")
    shop.approve_loop("again")
    assert (shop.wait_loop("again").output, calls) == (2, [("pay", 1), ("ship", 2)])
    assert (view.rerun_of, shop.loop("it").reruns, shop.loops()[1].rerun_of) == ("it", ["again"], "it")
    assert [shop.history(id)[0].by for id in ("it", "again")] == ["web", "ann"]
    with Runtime(runtime.agent, ":memory:") as elsewhere:
        assert elsewhere.restore(shop.checkpoint()).loop("again") == shop.loop("again")


def test_a_rerun_keeps_its_prompts_context_and_names_what_has_changed(agent, shop, runtime, down):
    agent.cognitive("ask", output=str)(lambda request: request.plan.values["shop.name"])
    infer = {"id": "ask", "kind": "infer", "operation_ref": "ask", "prompt_ref": "hello", "next": "done"}

    def version(template="Greet {{shop.name}}", child=SHIP, others=()):
        prompts = {"hello": {"template": template, "placeholders": ["shop.name"]}}
        return skill(work("main", run("a", "one", "ask"), infer, gives()), child, *others, prompts=prompts)

    shop.activate(runtime.publish(version()))
    shop.run("main", 2, id="it", context={"shop": {"name": "Acme"}})
    down.clear()
    for changed, words in [
        (version("Thank {{shop.name}}"), "changed the prompt 'hello'"),
        (version(child=work("one", gives(1))), "changed the Program of 'tree/one'"),
        (skill(SHIP), "has no Work 'tree/main'"),
    ]:
        shop.activate(runtime.publish(changed))
        with pytest.raises(Denied, match=words) as refusal:
            shop.rerun_loop("it")
        assert refusal.value.code == "definition_draining"
    shop.activate(runtime.publish(version(others=[PAY_AND_SHIP])))
    assert rerun(shop).output == "Acme"


def test_a_script_with_a_new_comment_and_another_function_is_unchanged(shop, down):
    text = "def order():\n    pay(1)\n    return ship(2)\n"
    shop.install(Skill.from_script(text, id="s"))
    shop.run("order", id="it")
    shop.install(Skill.from_script(f"# Mended.\n\ndef other():\n    return 1\n\n{text}", id="s", version=2))
    down.clear()
    assert rerun(shop).output == 2


def test_the_rerun_of_an_authors_script_meets_the_rules_that_are_active_by_then(shop, down):
    shop.wait_loop(shop.start_script("def order():\n    return ship(2)\n", id="it").id)
    shop.install(skill(SHIP), authority=Authority(require_approval={"ship": True}))
    down.clear()
    assert rerun(shop, new_id="again").status == "waiting"
    shop.approve_loop("again")
    assert shop.wait_loop("again").output == 2


def test_a_result_stands_for_the_failed_step_which_no_other_rerun_then_makes(shop, calls, down):
    order = program(call("ship", "ship", "pay", input=2, save_as="parcel"), call("pay", "look", input="last_result"))
    shop.run(order, id="it")
    with pytest.raises(Invalid, match="result"):
        shop.rerun_loop("it", result="seven")
    view = rerun(shop, result=7, new_id="again", by="ann")
    assert (view.output, calls) == ({"parcel": 7}, [("look", 7)])
    assert shop.history("again")[0].value == {"rerun_of": "it", "from_step": 1, "result": 7}
    assert rehearse(order, {}, shop.recordings("again")).outcome_digest == digest(view.output)
    assert shop.rerun_loop("it", result=7, new_id="again") == view
    with pytest.raises(Conflict, match="is taken"):
        shop.rerun_loop("it", result=8, new_id="again")
    down.clear()
    with pytest.raises(Conflict, match="already rerun as 'again'"):
        shop.rerun_loop("it")


def test_a_result_for_a_child_an_each_and_a_step_that_takes_none(shop):
    child = skill(work("main", run("a", "one"), gives()), SHIP | {"output": "integer"})
    shop.run(child, 2, work_id="main", id="child")
    shop.run(skill(work("main", ship_each(), gives())), [1, 2], id="each")
    shop.stop_loop(shop.run(program(wait("ask")), id="wait").id)
    for id, result, words in [("child", "x", "integer"), ("each", [1], "each of its 2 items"), ("wait", 1, "`wait`")]:
        with pytest.raises(Invalid, match=words):
            shop.rerun_loop(id, result=result)
    assert (rerun(shop, "child", result=5).output, rerun(shop, "each", result=[1, 9]).output) == (5, [1, 9])


def test_a_result_does_not_repeat_what_the_error_edge_did(shop):
    undo = call("undo", "pay", "sorry", input=-1)
    sorry = {"id": "sorry", "kind": "fail", "reason": "not_shipped"}
    shop.run(program(call("ship", "ship", input=2, on_error="undo"), undo, sorry), id="it")
    with pytest.raises(Conflict, match="would repeat 'pay' at step 2"):
        shop.rerun_loop("it", result=2)


@pytest.mark.parametrize("node", [call("a", "ship", input=2), ship_each(items=[1, 2]), run("a", "one", input=2)])
def test_no_rerun_or_result_stands_in_for_an_approval(shop, calls, down, node):
    tree, result = skill(work("main", node, gives()), SHIP), [1, 2] if node["kind"] == "each" else 2
    ask, deny = Authority(require_approval={"ship": "= input == 2"}), Authority(allow_if={"ship": "= input != 2"})
    for id, authority, end in [("no", ask, shop.reject_loop), ("stop", ask, shop.stop_loop), ("denied", deny, None)]:
        shop.run(tree, work_id="main", id=id, authority=authority)
        if end:
            end(id)
        assert shop.wait_loop(id).finished
        with pytest.raises(Denied, match="has not let through"):
            shop.rerun_loop(id, result=result, repeat_effects=True)
        assert rerun(shop, id).status == ("waiting" if end else "failed")
    assert calls == []
    shop.run(tree, work_id="main", id="yes", authority=ask)
    shop.approve_loop("yes")
    assert shop.wait_loop("yes").error.code == "carrier_down"
    if "work" not in node:
        assert rerun(shop, "yes", result=result).output == result
    assert rerun(shop, "yes", repeat_effects=True).status == "waiting"


FANS = [
    ship_each(concurrency=1),
    ship_each(concurrency=3, input="= item + 0"),
    run_each("a", "one", input="item", concurrency=2),
    parallel(
        "a",
        **{f"b{n}": {"work": "one", "input": n} if n % 2 else {"operation_ref": "ship", "input": n} for n in range(8)},
    ),
]


@pytest.mark.parametrize("node", FANS, ids=["each", "formulas", "children", "parallel"])
def test_through_any_outages_each_item_is_shipped_once(agent, shop, runtime, calls, down, node):
    tree, rng, items = skill(work("main", node, gives()), SHIP), Random(4), list(range(8))
    for _ in range(3):
        calls.clear()
        down.update(rng.sample(items, 3))
        view = shop.run(tree, items, work_id="main")
        while down:
            down.remove(rng.choice(sorted(down)))
            view = rerun(shop, view.id)
            report = rehearse(tree, items, shop.recordings(view.id), work_id="main")
            assert (report.status, report.final_state_digest) == (view.status, digest(view.state))
        assert sorted(value for _, value in calls) == items
        assert list(view.output.values() if node["kind"] == "parallel" else view.output) == items
    assert runtime.replay().same == len(shop.loops())
    with Runtime(agent, ":memory:") as elsewhere:
        assert elsewhere.restore(shop.checkpoint()).loop(view.id) == shop.loop(view.id)


def test_kept_items_outlast_a_stop_and_still_count_as_effects(agent, store, calls, down):
    volatile = ship_each(items="= [[n, uuid4()] for n in input]", input="item.0", concurrency=1)
    tree = skill(work("main", volatile, gives()), id="s")
    with Runtime(agent, store) as runtime:
        runtime.instance().run(tree, [1, 2, 3], id="it")
    with Runtime(agent, store, drive="none") as web:
        web.instance().rerun_loop("it", new_id="unbegun")
        with pytest.raises(Conflict, match="its input is fixed"):
            web.instance().update_and_resume_loop("unbegun", {})
        web.instance().stop_loop("unbegun")
    down.clear()
    with Runtime(agent, store) as runtime:
        shop = runtime.instance()
        view = rerun(shop, "unbegun")
        assert (view.output, view.usage.steps, shop.history(view.id)[0].value["kept"]) == ([1, 2, 3], 2, [0])
        with pytest.raises(Conflict, match=r"\(items 0, 1, 2\)"):
            shop.rerun_loop(view.id, from_step=1)
        assert [value for _, value in calls] == [1, 2, 3]
        rerun(shop, repeat_effects=True)
        assert [value for _, value in calls] == [1, 2, 3] * 2


def test_collected_errors_are_tried_again_and_only_the_rest_needs_approval(shop, calls, down):
    tree = skill(work("main", ship_each(on_item_error="collect"), gives()))
    down.add(4)
    shop.run(tree, [1, 2, 3, 4], id="it", authority=Authority(require_approval={"ship": "= input > 2"}))
    shop.approve_loop("it")
    shop.wait_loop("it")
    down.clear()
    view = rerun(shop, from_step=1)
    assert ([call.item for call in view.waiting.calls], len(calls)) == ([3], 2)
    shop.approve_loop(view.id)
    assert shop.wait_loop(view.id).output == [{"ok": True, "value": n} for n in (1, 2, 3, 4)] and len(calls) == 4


def test_a_child_that_failed_after_an_effect_is_named(shop):
    paying = work("one", call("pay", "pay", "ship", input="input"), call("ship", "ship", input="input"), gives())
    shop.run(skill(work("main", run_each("a", "one", input="item"), gives()), paying), [1, 2], work_id="main", id="it")
    with pytest.raises(Conflict, match=r"would repeat 'pay' at step 1 \(item 1\);"):
        shop.rerun_loop("it")


def test_every_control_says_who_asked(shop):
    shop.run(program(wait("ask"), mutable_paths=["x"]), id="it", by="a")
    shop.pause_loop("it", by="b")
    shop.resume_loop("it", by="c")
    shop.update_and_resume_loop("it", {"x": 1}, by="d")
    with pytest.raises(Invalid, match="by"):
        shop.stop_loop("it", by="")
    shop.stop_loop("it", by="e")
    told = {entry.kind: entry.by for entry in shop.history("it") if entry.by}
    assert told == {"started": "a", "paused": "b", "resumed": "c", "amended": "d", "stop_requested": "e"}
