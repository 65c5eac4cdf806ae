import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from spectre import Invalid, Quota, Runtime
from tests.repair.test_reruns import PAY_AND_SHIP, SHIP, rerun
from tests.support.building import call
from tests.trees.building import gives, skill, wait, work


def outcomes(report):
    return [(each.id, each.outcome, each.code) for each in report.loops]


def test_a_dry_run_says_what_the_real_one_does(shop, runtime, down, calls):
    undo = call("undo", "pay", "sorry"), {"id": "sorry", "kind": "fail", "reason": "sorry"}
    undone = work("undone", call("ship", "ship", input=2, on_error="undo"), *undo, gives())
    shop.activate(runtime.publish(skill(PAY_AND_SHIP, SHIP, undone)))
    for id, name in [("plain", "order"), ("changed", "one"), ("undone", "undone"), ("twice", "order")]:
        shop.run(name, 2, id=id)
    for id in ("left", "right"):
        rerun(shop, "twice", new_id=id)
    shop.activate(runtime.publish(skill(PAY_AND_SHIP, work("one", gives(1)), undone)))
    down.clear()
    before, foreseen = shop.checkpoint(), shop.rerun_loops(dry_run=True)
    assert shop.checkpoint() == before
    assert outcomes(foreseen) == [
        ("plain", "rerun", None),
        ("changed", "refused", "definition_draining"),
        ("undone", "refused", "would_repeat_effects"),
        ("twice", "already_rerun", None),
        ("left", "rerun", None),
        ("right", "refused", "would_repeat_effects"),
    ]
    seen = []
    report = shop.rerun_loops(by="ann", progress=lambda so_far: seen.append((len(so_far.loops), so_far.total)))
    assert (outcomes(report), seen) == (outcomes(foreseen), [(done, 6) for done in range(1, 7)])
    assert shop.wait_loop(report.loops[0].rerun).status == "completed"
    assert report.loops[0].rerun == foreseen.loops[0].rerun and shop.history(report.loops[0].rerun)[0].by == "ann"
    assert "rerun" not in {each.outcome for each in shop.rerun_loops().loops}


def test_a_dry_run_foresees_a_full_quota(agent, store, shop, runtime, down):
    shop.run(skill(work("ask", wait("ask"), gives())))
    for id in "abc":
        shop.run(skill(PAY_AND_SHIP), id=id)
    shop.set_quota(Quota(unfinished=3))
    runtime.close()
    with Runtime(agent, store, drive="none") as desk:
        foreseen, report = (desk.instance(shop.id).rerun_loops(dry_run=dry_run) for dry_run in (True, False))
    assert outcomes(foreseen) == outcomes(report)
    assert [each.code for each in report.loops] == [None, None, "quota_exceeded"]


def test_reruns_that_fail_are_left_for_the_next_time_and_are_found_by_the_same_filters(shop, runtime, down, calls):
    for id in ("a-1", "a-2", "b-1"):
        shop.run(skill(PAY_AND_SHIP), id=id, labels={"day": "1"})
    wanted = {"id_prefix": "a-", "labels": {"day": "1"}, "error_code": "carrier_down"}
    assert outcomes(shop.rerun_loops(limit=1, **wanted)) == [("a-1", "rerun", None)]
    runtime.wait_idle()
    assert [each.outcome for each in shop.rerun_loops(**wanted).loops] == ["already_rerun", "rerun", "rerun"]
    runtime.wait_idle()
    down.clear()
    shop.rerun_loops(**wanted)
    runtime.wait_idle()
    assert (calls.count(("pay", 1)), calls.count(("ship", 2))) == (3, 2)


def test_of_several_who_ask_at_once_one_reruns_each_loop(agent, store, shop, runtime, down, calls):
    for _ in range(8):
        shop.run(skill(PAY_AND_SHIP))
    down.clear()
    now = time.time()

    def ask(_):
        with Runtime(agent, store, drive="none", clock=lambda: now) as web:  # so their loops are born at one time
            return web.instance("acme").rerun_loops(repeat_effects=True).loops

    with ThreadPoolExecutor(3) as threads:
        made = [each for loops in threads.map(ask, range(3)) for each in loops if each.outcome == "rerun"]
    runtime.wait_idle()
    assert len(made) == calls.count(("ship", 2)) == 8


@pytest.mark.parametrize("options", [{"status": "completed"}, {"parent": "x"}, {"label": {}}, {"limit": 0}, {"by": ""}])
def test_a_bad_request_is_refused(agent, options):
    with Runtime(agent, ":memory:") as runtime, pytest.raises(Invalid):
        runtime.instance().rerun_loops(**options)


def test_a_loop_that_chose_to_fail_asks_again_instead_of_failing_at_once(shop, calls):
    refuse = {"id": "no", "kind": "fail", "reason": "rejected"}
    decide = {"id": "decide", "kind": "decide", "when": "= state.answer", "on_true": "ship", "on_false": "no"}
    asking = wait("ask", next="decide", payload="boolean", save_as="answer")
    order = work(
        "order", call("pay", "pay", "ask", input=1), asking, decide, refuse, call("ship", "ship", input=3), gives()
    )
    shop.run(skill(order), id="it")
    shop.signal_loop("it", "go", False)
    assert shop.wait_loop("it").status == "failed"
    (outcome,) = shop.rerun_loops().loops
    assert shop.wait_loop(outcome.rerun).status == "waiting"
    shop.signal_loop(outcome.rerun, "go", True)
    assert shop.wait_loop(outcome.rerun).status == "completed"
    assert calls == [("pay", 1), ("ship", 3)]
