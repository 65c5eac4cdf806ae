"""Whatever copies, keeps or removes loops takes whole trees."""

import json
from random import Random

import pytest

from spectre import Conflict, Init, Invalid, Runtime
from spectre.store import commits
from tests.compatibility.write_fixtures import resealed
from tests.rehearsal.test_random_loops import mutate
from tests.store.support import sql
from tests.support.building import call, eventually, reaches
from tests.test_otel import Collector
from tests.trees.building import gives, parallel, run, run_each, skill, wait, work

LEAF = work("leaf", wait("ask", next="pay"), call("pay", "pay", input="last_result"), gives())
MIDDLE = work("middle", run("a", "leaf"), gives())
TREE = skill(work("main", run_each("a", "middle"), gives()), MIDDLE, LEAF)
SHAPE = "SELECT id, is_child, parent, root, lineage, generation, branch_id FROM spectre.loops ORDER BY id"


@pytest.fixture
def elsewhere(agent, store):
    """A Runtime on another store of the same kind."""
    with Runtime(agent, f"{store}_2") as runtime:
        yield runtime


def everything(instance):
    found = instance.loops()
    for loop in found:
        found += instance.loops(parent=loop.id)
    return {loop.id: (instance.loop(loop.id), instance.history(loop.id)) for loop in found}


def test_a_finished_tree_is_restored_as_it_was(shop, runtime, store, elsewhere):
    shop.activate(runtime.publish(TREE))
    shop.run("main", [1, 2], id="root")
    for leaf in shop.loops(awaiting_signal=True):
        shop.signal_loop(leaf.id, "go", "x")
    assert shop.wait_loop("root").output == ["x", "x"]
    document = shop.checkpoint()
    copy = elsewhere.restore(json.dumps(document))
    assert everything(copy) == everything(shop) and len(everything(copy)) == 5
    assert sql(f"{store}_2", SHAPE) == sql(store, SHAPE) and copy.checkpoint() == document


def test_a_tree_is_restored_paused_with_the_reports_that_were_on_their_way(agent, store, calls, elsewhere):
    with Runtime(agent, store) as runtime:
        runtime.instance("acme").run(TREE, [1, 2, 3], work_id="main", id="root")
    with Runtime(agent, store, drive="none") as web:
        shop = web.instance("acme")
        stopped, signalled, _ = shop.loops(awaiting_signal=True)
        shop.stop_loop(stopped.id)
        shop.signal_loop(signalled.id, "go", "x")
        assert sql(store, "SELECT sender FROM spectre.reports WHERE has_ended = true") == [(stopped.id,)]
        copy = elsewhere.restore(shop.checkpoint())
    eventually(lambda: copy.loop("root").children == {"failed": 1, "paused": 2})
    with pytest.raises(Conflict, match="may have gone on to call 'pay'"):
        copy.resume_loop("root")
    assert calls == []
    copy.resume_loop("root", repeat_effects=True)
    eventually(lambda: calls)
    copy.signal_loop("root", "go", "y")
    ended = reaches(copy, "root", "failed")
    assert (ended.error.code, ended.children) == ("child_stopped", {"completed": 2, "failed": 1})
    assert calls == [("pay", "x"), ("pay", "y")] and sql(f"{store}_2", "SELECT * FROM spectre.reports") == []


def test_a_restored_root_starts_children_with_its_old_branches_keys_and_early_signals(shop, runtime, agent, elsewhere):
    @agent.operation(side_effect="none", skill_state="read")
    def peek(_, ctx):
        return [ctx.skill_state, ctx.signals[-1].payload, ctx.idempotency_key]

    front = skill(work("main", wait("w", "start", "a"), run("a", "back/peek"), gives()), id="front")
    back = skill(work("peek", wait("ask", next="peek"), call("peek", "peek"), gives()), id="back")
    shop.activate(runtime.publish(front, back), skill_state_transitions={"back": Init("s", "old")})
    pinned = shop.skill_state("back")
    shop.run("front/main", id="root")
    shop.signal_loop("root", "go", "early")
    shop.activate(runtime.publish(back), skill_state_transitions={"back": Init("s", "new")})
    copy = elsewhere.restore(shop.checkpoint())
    copy.resume_loop("root")
    for instance in (shop, copy):
        instance.signal_loop("root", "start")
    assert reaches(copy, "root", "completed").output == reaches(shop, "root", "completed").output
    assert copy.loop("root").output[:2] == ["old", "early"]

    def collect():
        revision = shop.skill_state("back", branch_id=pinned.branch_id).revision
        shop.transition_skill_state_retention("back", pinned.branch_id, "gc_eligible", expected_revision=revision)

    for refused in (collect, lambda: shop.purge_definition(pinned.definition_ref)):
        with pytest.raises(Conflict) as refusal:
            refused()
        assert refusal.value.details["loops"] == ["root"]
    shop.prune_loops()
    collect()


def test_a_root_that_waits_for_its_children_holds_their_definition(shop, runtime):
    ref = shop.activate(runtime.publish(TREE)).definition_ref
    shop.run("main", [1], id="root")
    shop.activate(runtime.publish(skill(LEAF)))
    with pytest.raises(Conflict) as refusal:
        shop.purge_definition(ref)
    assert refusal.value.details == {"loops": ["root"]}


@pytest.fixture
def document(shop):
    shop.run(TREE, [1, 2], work_id="main", id="root")
    return shop.checkpoint()


def test_a_checkpoint_with_part_of_a_tree_is_refused(document, elsewhere):
    def refusal(loops):
        with pytest.raises(Invalid) as refused:
            elsewhere.restore(resealed(document | {"loops": loops}))
        assert elsewhere.instances() == []
        return refused.value.message

    root, first, second, *leaves = json.loads(
        json.dumps(sorted(document["loops"], key=lambda loop: loop["work"] == "leaf"))
    )
    assert "has lost its child" in refusal([root, first, *leaves])
    assert "no parent started" in refusal([first, second, *leaves])
    assert "not the child that its parent" in refusal(
        [root, first | {"id": second["id"]}, second | {"id": first["id"]}]
    )
    assert "Activation that is missing" in refusal([root | {"generation": 7}, first, second, *leaves])
    first["journal"][0]["events"][0]["limits"][1] += 1
    assert "not the share" in refusal([root, first, second, *leaves])


def test_any_change_to_a_tree_is_refused_or_gives_a_sound_one(document, agent):
    rng, restored = Random(1), 0
    with Runtime(agent, ":memory:", drive="none") as runtime:
        for number in range(60):
            changed = json.loads(json.dumps(document)) | {"instance": str(number)}
            mutate(rng, changed["loops"])
            try:
                copy = runtime.restore(resealed(changed))
            except Invalid:
                continue
            restored += 1
            assert len(everything(copy)) == 5
    assert 0 < restored < 40


def test_a_child_is_never_pruned_alone(shop, store):
    shop.run(TREE, [1, 2], work_id="main", id="root")
    leaf = shop.loops(awaiting_signal=True)[0]
    shop.signal_loop(leaf.id, "go")
    reaches(shop, leaf.parent, "completed")
    with pytest.raises(Conflict, match="prune its root, 'root'"):
        shop.prune_loops(id=leaf.id)
    assert (shop.prune_loops(), len(everything(shop))) == (0, 5)
    shop.stop_loop("root")
    reaches(shop, "root", "stopped")
    assert (shop.prune_loops(status="completed"), len(everything(shop))) == (0, 5)
    assert shop.prune_loops(status="stopped") == 1 and sql(store, "SELECT id FROM spectre.loops") == [("root",)]


def test_a_prune_that_fails_midway_leaves_the_whole_tree(shop, monkeypatch):
    shop.run(TREE, [1, 2], work_id="main", id="root")
    shop.stop_loop("root")
    reaches(shop, "root", "stopped")
    before, prune = everything(shop), commits.prune

    def cut_short(*arguments, **options):
        assert prune(*arguments, **options) == 1
        raise RuntimeError("cut short")

    monkeypatch.setattr(commits, "prune", cut_short)
    with pytest.raises(RuntimeError):
        shop.prune_loops()
    assert everything(shop) == before


@pytest.mark.parametrize("kind", ["set", "decide"])
def test_a_rerun_begins_at_the_node_after_a_report_and_has_its_own_children(shop, calls, kind):
    after = {"id": "b", "kind": "set", "value": "last_result", "save_as": "paid", "next": "c"}
    if kind == "decide":
        after = {"id": "b", "kind": "decide", "when": True, "on_true": "c", "on_false": "c"}
    last = parallel("c", one={"work": "look", "input": "last_result"}, two={"work": "look", "input": 2})
    works = [work(name, call("call", name, input="input"), gives()) for name in ("pay", "look")]
    first = shop.run(skill(work("main", run("a", "pay", "b"), after, last, gives()), *works), 1, work_id="main")
    again = shop.wait_loop(shop.rerun_loop(first.id, from_step="b").id)
    assert (again.output, again.children, calls.count(("pay", 1))) == ({"one": 1, "two": 2}, {"completed": 2}, 1)
    assert not {each.id for each in shop.loops(parent=first.id)} & {each.id for each in shop.loops(parent=again.id)}


def test_a_reruns_guard_sees_a_loser_of_a_race_and_a_rival_reruns_descendants(shop, calls):
    loser = work("loser", call("pay", "pay", "rest", input=1), wait("rest", "never"), gives())
    race = parallel("a", "no", join="first", loser={"work": "loser"}, ask={"work": "ask"})
    main = work("main", wait("w", "start", "a"), race, {"id": "no", "kind": "fail", "reason": "no"})
    shop.run(skill(main, loser, work("ask", wait("ask"), gives())), work_id="main", id="first")
    shop.stop_loop("first")
    shop.rerun_loop("first", new_id="second")
    shop.signal_loop("second", "start")
    eventually(lambda: len(shop.loops(awaiting_signal=True, parent="second")) == 2)
    shop.signal_loop("second", "go")
    assert reaches(shop, "second", "failed") and calls == [("pay", 1)]
    with pytest.raises(Conflict, match="would repeat 'pay'"):
        shop.rerun_loop("second")
    with pytest.raises(Conflict, match="already rerun as 'second'"):
        shop.rerun_loop("first")


def test_a_childs_spans_hang_under_its_parents_across_restarts(agent, store):
    seen = Collector()
    main = work("main", call("first", "look", "a"), run_each("a", "middle"), gives())
    with Runtime(agent, store, observers=[seen.telemetry]) as runtime:
        runtime.instance().run(skill(main, MIDDLE, LEAF), [1, 2], work_id="main", id="root")
    with Runtime(agent, store, observers=[seen.telemetry]) as runtime:
        for leaf in runtime.instance().loops(awaiting_signal=True):
            runtime.instance().signal_loop(leaf.id, "go")
        steps = runtime.instance().wait_loop("root").usage.steps
    spans, (own,) = {span.context.span_id: span for span in seen.spans()}, seen.spans("look")
    assert (len(spans), len({span.context.trace_id for span in spans.values()})) == (7, 1)
    for payment in seen.spans("pay"):
        middle = spans[(leaf := spans[payment.parent.span_id]).parent.span_id]
        assert (leaf.name, middle.name, middle.parent.span_id) == ("child leaf", "child middle", own.parent.span_id)
        assert leaf.attributes["spectre.loop_id"] == payment.attributes["spectre.loop_id"]
    assert sum(point.value for point in seen.points("spectre.steps")) == steps
