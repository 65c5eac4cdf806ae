"""Children and parallel branches: results, failures, budgets, controls and signals."""

import asyncio

import pytest

from spectre import Authority, Conflict, Init, Invalid, Runtime
from spectre.worker import trees
from tests.store.support import sql
from tests.support.building import call, eventually, reaches
from tests.trees.building import gives, parallel, run, run_each, skill, wait, work

PAY = work("pay", call("pay", "pay", input="input"), gives())
ASK = work("ask", wait("ask"), gives())
CAUGHT = gives("last_result.code", "caught")


def start(shop, *works, input=None, **options):
    return shop.run(skill(*works), input, work_id=works[0]["id"], id="root", **options)


@pytest.mark.parametrize("concurrency", [1, 10])
def test_what_a_loop_may_store_is_shared_with_its_children(shop, store, concurrency):
    repeat = {"id": "again", "kind": "repeat", "body": "pay", "next": "done", "max_iterations": 5}
    child = work("child", repeat, call("pay", "pay", "again", input="input"), gives(True))
    main = work("main", run_each("all", "child", concurrency=concurrency), gives(True))
    view = start(shop, main, child, input=["x" * 2_000] * 40, authority=Authority(max_journal_bytes=200_000))
    ((stored,),) = sql(store, "SELECT SUM(length(body)) FROM spectre.journals")
    assert (view.status, view.error.code) == ("failed", "journal_too_large")
    assert 100_000 < stored < 240_000  # all of it would take over 500,000


def test_a_step_runs_a_work_as_a_child(shop, calls, store):
    view = start(shop, work("main", run("a", "pay", "b"), run("b", "pay"), gives()), PAY, input="x")
    assert (view.output, view.children, calls) == ("x", {"completed": 2}, [("pay", "x")] * 2)
    assert (view.usage.steps, view.usage.attempts, view.usage.cost) == (4, 2, 2)
    children = shop.loops(parent="root")
    assert [loop.id for loop in shop.loops()] == ["root"] and {child.parent for child in children} == {"root"}
    told = [(entry.kind, entry.child) for entry in shop.history("root") if entry.child]
    assert told == [(kind, child.id) for child in children for kind in ("child_started", "child_completed")]
    assert sql(store, "SELECT * FROM spectre.reports") == []
    with pytest.raises(Invalid, match="kept for children"):
        shop.start(skill(PAY), "x", id=children[0].id)
    with pytest.raises(Conflict, match="rerun its root"):
        shop.rerun_loop(children[0].id, from_step=1)


def test_an_each_runs_children_in_order_of_its_items_and_can_collect(shop):
    main = work("main", run_each("a", "pay", concurrency=3, on_item_error="collect"), gives())
    view = start(shop, main, PAY, input=[*range(10), "declined"])
    assert view.output[:10] == [{"ok": True, "value": n} for n in range(10)]
    assert (view.output[10]["error"]["code"], view.children) == ("declined", {"completed": 10, "failed": 1})


def test_a_childs_wrong_input_keeps_all_from_starting(shop, calls):
    typed = work("pay", call("pay", "pay", input="input"), gives(), input="integer")
    view = start(shop, work("main", run_each("a", "pay"), gives()), typed, input=[1, "x"])
    assert (view.error.code, view.children, calls) == ("invalid_input", {}, [])


def test_a_parallel_gives_a_map_and_only_works_need_children(shop):
    node = parallel("a", one={"operation": "look", "input": "= 1"}, two={"work": "pay", "input": "= 2"})
    view = start(shop, work("main", node, gives()), PAY)
    assert (view.output, view.children, view.usage.steps) == ({"one": 1, "two": 2}, {"completed": 1}, 3)


def test_a_childs_definite_failure_follows_on_error_and_limits_never_do(shop):
    main = work("main", run("a", "middle", on_error="caught"), gives(), CAUGHT)
    middle = work("middle", run("a", "pay"), gives())
    assert shop.run(skill(main, middle, PAY), "declined", work_id="main").output == "declined"
    poor = shop.run(skill(main, middle, PAY), "x", work_id="main", authority=Authority(budget={"cost": 0.5}))
    assert (poor.status, poor.error.code) == ("failed", "budget_exhausted")
    forged = work("pay", {"id": "no", "kind": "fail", "reason": "budget_exhausted"})
    assert shop.run(skill(main, middle, forged), "x", work_id="main").output == "budget_exhausted"


def test_a_blocked_descendant_blocks_the_root_and_takes_its_resolution(shop):
    main = work("main", run("a", "middle", on_error="caught"), gives(), CAUGHT)
    view = start(shop, main, work("middle", run("a", "pay"), gives()), PAY, input="lost")
    (blocked,) = shop.loops(status="blocked")
    assert (view.status, view.error.details, view.children) == ("blocked", {"loops": [blocked.id]}, {"blocked": 1})
    assert blocked.work == "pay" and [loop.status for loop in shop.loops(status=["blocked", "failed"])] == ["blocked"]
    assert shop.loops(status="running") == []
    shop.resolve_loop("root", result="found")
    assert shop.wait_loop("root").output == "found"


def test_a_request_that_fits_several_descendants_lists_them(shop):
    start(shop, work("main", run_each("a", "pay"), gives()), PAY, input=["lost", "lost"])
    ids = sorted(loop.id for loop in shop.loops(status="blocked"))
    with pytest.raises(Conflict) as refusal:
        shop.resolve_loop("root", result=1)
    assert refusal.value.details == {"loops": ids} and len(ids) == 2


def test_a_child_that_someone_stops_has_failed(shop):
    start(shop, work("main", run("a", "ask", on_error="caught"), gives(), CAUGHT), ASK)
    shop.stop_loop(shop.loops(parent="root")[0].id)
    assert shop.wait_loop("root").output == "child_stopped"


def test_a_signal_to_the_root_finds_the_one_descendant_that_waits(shop):
    view = start(shop, work("main", run_each("a", "ask"), gives()), ASK, input=[1, 2])
    first, second = shop.loops(awaiting_signal=True)
    assert (view.status, view.waiting, view.children) == ("waiting", None, {"waiting": 2})
    with pytest.raises(Conflict, match="several"):
        shop.signal_loop("root", "go")
    for _ in range(2):
        shop.signal_loop("root", "go", "b", wait_id=second.waiting.wait_id, signal_id="once")
    assert shop.wait_loop("root").waiting == first.waiting
    shop.signal_loop("root", "go", "again", signal_id="once")
    shop.signal_loop("root", "go", "a")
    assert shop.wait_loop("root").output == ["a", "b"]


def test_the_root_keeps_early_signals_and_a_child_sees_its_ancestors(shop, agent):
    agent.operation("heard", side_effect="none")(lambda _, ctx: [signal.payload for signal in ctx.signals])
    leaf = work("leaf", wait("ask", next="heard", payload="integer"), call("heard", "heard"), gives())
    middle = work("middle", run("a", "leaf"), gives())
    start(
        shop,
        work("main", wait("first", "start", "a"), run_each("a", "middle", concurrency=1), gives()),
        middle,
        leaf,
        input=[0, 0],
    )
    with pytest.raises(Invalid):
        shop.signal_loop("root", "go", "no integer")
    for name, payload in [("go", 1), ("go", 2), ("start", "s")]:
        shop.signal_loop("root", name, payload)
    assert shop.wait_loop("root").output == [["s", 1], ["s", 2]]


def test_pause_resume_and_stop_reach_the_whole_tree(shop, calls):
    leaf = work("leaf", wait("ask", next="pay"), call("pay", "pay", "end", input="input"), wait("end", "end"), gives())
    start(
        shop,
        work("main", run_each("a", "middle"), gives()),
        work("middle", run("a", "leaf"), gives()),
        leaf,
        input=[1, 2],
    )
    leaves = [loop.id for loop in shop.loops(awaiting_signal=True)]
    assert shop.pause_loop("root").children == {"paused": 2}
    for id in leaves:
        assert shop.signal_loop(id, "go").status == "paused"
    with pytest.raises(Conflict, match="parent is paused"):
        shop.resume_loop(leaves[0])
    assert calls == []
    shop.resume_loop("root")
    assert (shop.wait_loop("root").status, len(calls)) == ("waiting", 2)
    shop.stop_loop("root")
    assert {shop.loop(id).status for id in leaves} == {"stopped"}
    stopped = shop.wait_loop("root")
    assert (stopped.status, stopped.error, stopped.children, stopped.usage.cost) == ("stopped", None, {"stopped": 2}, 2)


@pytest.mark.parametrize("request_name", ["pause", "resume"])
def test_children_stay_held_when_a_stop_overtakes_a_request_on_its_way_down(agent, store, request_name, monkeypatch):
    pass_down = trees.pass_down

    async def after_a_stop_that_has_reached_only_the_root(controls, parent, control):
        await controls.carry_out(parent, trees.stop)
        await pass_down(controls, parent, control)

    with Runtime(agent, store) as runtime:
        start(runtime.instance(), work("main", run_each("a", "ask"), gives()), ASK, input=[1, 2])
    with Runtime(agent, store, drive="none") as runtime:
        shop = runtime.instance()
        if request_name == "resume":
            shop.pause_loop("root")
        monkeypatch.setattr(trees, "pass_down", after_a_stop_that_has_reached_only_the_root)
        assert getattr(shop, f"{request_name}_loop")("root").children == {"paused": 2}
    monkeypatch.setattr(trees, "pass_down", pass_down)
    with Runtime(agent, store) as runtime:
        assert reaches(runtime.instance(), "root", "stopped").children == {"stopped": 2}


def test_revocation_reaches_the_whole_tree(shop, calls):
    leaf = work("leaf", wait("ask", next="pay"), call("pay", "pay", input="input"), gives())
    view = start(shop, work("main", run("a", "middle"), gives()), work("middle", run("a", "leaf"), gives()), leaf)
    shop.revoke_definition(view.definition_ref)
    shop.signal_loop("root", "go")
    eventually(lambda: len(shop.loops(status="blocked")) == 3)
    shop.stop_loop("root")
    assert reaches(shop, "root", "stopped") and calls == []


def test_a_revoked_tree_that_is_stopping_needs_no_person(shop, agent):
    began, release = [], []

    @agent.operation(side_effect="non_idempotent")
    async def slow(_):
        began.append(1)
        while not release:
            await asyncio.sleep(0.01)

    tree = skill(work("main", run("a", "middle")), work("middle", run("a", "leaf")), work("leaf", call("a", "slow")))
    view = shop.start(tree, work_id="main", id="root")
    eventually(lambda: began)
    shop.revoke_definition(view.definition_ref)
    stopping, blocked = shop.stop_loop("root"), shop.loops(status="blocked")
    release.append(1)
    assert (stopping.status, stopping.error, blocked) == ("running", None, [])
    assert shop.wait_loop("root").status == "stopped"


def test_a_race_stops_the_losers_and_goes_on_once_they_have_settled(shop, agent):
    began, release = [], []

    @agent.operation(side_effect="non_idempotent")
    async def slow(_):
        began.append(1)
        while not release:
            await asyncio.sleep(0.01)
        return "late"

    branches = {"ask": {"work": "ask"}, "bad": {"operation": "pay", "input": {"fixed": "declined"}}}
    node = parallel("a", join="first", **branches, idle={"work": "idle"}, slow={"operation": "slow"})
    shop.start(
        skill(work("main", node, gives()), ASK, work("idle", wait("w", "never"), gives())), work_id="main", id="root"
    )
    eventually(lambda: len(shop.loops(awaiting_signal=True)) == 2 and began)
    shop.signal_loop("root", "go", "yes")
    eventually(lambda: shop.loop("root").children == {"completed": 1, "stopped": 1})
    assert shop.loop("root").status == "running"
    release.append(1)
    assert shop.wait_loop("root").output == {"name": "ask", "value": "yes"}
    assert "late" in [entry.value for entry in shop.history("root")]


def test_a_race_that_nobody_wins_fails_with_the_first_branchs_error(shop):
    declined = {"fixed": "declined"}
    node = parallel(
        "a", join="first", one={"work": "pay", "input": declined}, two={"operation": "pay", "input": declined}
    )
    error = start(shop, work("main", node, gives()), PAY).error
    assert (error.code, [item["name"] for item in error.details["items"]]) == ("declined", ["one", "two"])


@pytest.mark.parametrize("cost", [3, 6, 8])
def test_children_share_the_roots_budget(shop, calls, cost):
    """Each child's bound is 2, and most use 1, so those that must wait are paid from what the others return."""
    once = work("once", call("pay", "pay", input="input", on_error="again"), call("again", "pay", input=0), gives())
    view = start(
        shop,
        work("main", run_each("a", "once"), gives()),
        once,
        input=[1] * 8,
        authority=Authority(budget={"cost": cost}),
    )
    assert (len(calls), view.usage.cost) == (cost, cost)
    assert (view.error and view.error.code) == (None if cost == 8 else "budget_exhausted")


def test_a_branch_that_is_an_operation_waits_for_what_a_child_returns(shop, calls):
    once = work("once", call("pay", "pay", input="input", on_error="again"), call("again", "pay", input=0), gives())
    node = parallel("a", one={"work": "once", "input": 1}, two={"operation": "pay", "input": 2})
    view = start(shop, work("main", node, gives()), once, authority=Authority(budget={"cost": 2}))
    assert (view.output, calls) == ({"one": 1, "two": 2}, [("pay", 1), ("pay", 2)])


def test_parents_hold_no_slot_while_they_wait(agent, store):
    main = skill(work("main", run("a", "middle"), gives()), work("middle", run_each("a", "pay"), gives()), PAY)
    with Runtime(agent, store, concurrency=2) as runtime:
        ids = [runtime.instance().start(main, [1, 2, 3], work_id="main").id for _ in range(4)]
        assert [runtime.instance().wait_loop(id).output for id in ids] == [[1, 2, 3]] * 4


def test_a_runtime_that_drives_only_its_own_loops_drives_their_trees(agent, store):
    main = skill(work("main", run("a", "middle"), gives()), work("middle", run("a", "ask"), gives()), ASK)
    with Runtime(agent, store, drive="own") as first:
        first.instance().run(main, work_id="main", id="root")
    with Runtime(agent, store, drive="none") as web:
        web.instance().signal_loop("root", "go", "yes")
    with Runtime(agent, store, drive="own") as second:
        assert second.instance().run(main, work_id="main", id="root").output == "yes"


def test_a_child_of_another_skill_keeps_the_branch_that_its_root_pinned(shop, runtime, agent):
    agent.operation("peek", side_effect="none", skill_state="read")(lambda _, ctx: ctx.skill_state)
    front = skill(work("main", wait("w", next="a"), run("a", "back/peek"), gives()), id="front")
    back = skill(work("peek", call("peek", "peek"), gives()), id="back")
    shop.activate(runtime.publish(front, back), skill_state_transitions={"back": Init("s", "old")})
    shop.run("front/main", id="root")
    shop.activate(runtime.publish(back), skill_state_transitions={"back": Init("s", "new")})
    shop.signal_loop("root", "go")
    assert shop.wait_loop("root").output == "old"


def test_a_rerun_sees_its_descendants_effects_and_pruning_takes_the_tree(shop, store):
    main = work("main", run("a", "middle", "no"), {"id": "no", "kind": "fail", "reason": "no"})
    start(shop, main, work("middle", run("a", "pay"), gives()), PAY, input="x")
    with pytest.raises(Conflict, match="would repeat 'pay'"):
        shop.rerun_loop("root", from_step=1)
    again = shop.wait_loop(shop.rerun_loop("root", from_step=1, repeat_effects=True).id)
    assert shop.loops(parent=again.id)[0].id != shop.loops(parent="root")[0].id
    assert shop.prune_loops() == 2
    assert sql(store, "SELECT COUNT(*) FROM spectre.loops") == [(2,)]
    assert sql(store, "SELECT COUNT(*) FROM spectre.journals") == [(0,)]
