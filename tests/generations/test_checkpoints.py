import json

import pytest

from spectre import Agent, Conflict, Denied, Invalid, NotFound, Quota, Resume, Runtime
from tests.compatibility import shop
from tests.compatibility.shop import AWKWARD, OUTCOMES, World, finish, lived_in, observe
from tests.compatibility.test_fixtures import exactly, fixture
from tests.compatibility.write_fixtures import resealed
from tests.generations.planning import activate, agent, init, refused, skill, update
from tests.support.building import program


@pytest.fixture
def restored(store):
    with Runtime(shop.agent, store, deps=World()) as runtime:
        yield runtime.restore(fixture("checkpoint-4.json"))


@pytest.mark.parametrize(("source", "target"), [("sqlite", "postgres"), ("postgres", "sqlite")])
def test_an_instance_moves_between_stores_with_nothing_lost_and_its_loops_finish(request, source, target):
    with lived_in(request.getfixturevalue(f"{source}_store")) as (acme, old_world):
        before, text = observe(acme), json.dumps(acme.checkpoint())
    world = World()
    with Runtime(shop.agent, request.getfixturevalue(f"{target}_store"), deps=world) as runtime:
        moved = runtime.restore(text)
        runtime.wait_idle()
        after = observe(moved)
        assert world.calls == []
        for id in OUTCOMES:  # these differ by the pause, and by the attempts that were in flight
            old, new = before["loops"].pop(id), after["loops"].pop(id)
            assert new["view"]["status"] == ("blocked" if id in ("blocked", "charging", "stopping") else "paused")
            assert exactly(new["history"][: len(old["history"])]) == exactly(old["history"])
            for name in ("node", "input", "state", "usage", "waiting", "created_at", "definition_ref"):
                assert exactly(new["view"][name]) == exactly(old["view"][name])
        assert exactly(after) == exactly(before)
        assert exactly(moved.loop("completed").output) == exactly(AWKWARD)
        assert exactly(finish(moved)) == exactly(OUTCOMES)
    in_flight = [call for call in old_world.calls if call[0] in ("shipping", "mid-each") and call[1] == "slow"]
    assert sorted(call for call in world.calls if call[1] in ("first", "slow", "third")) == sorted(in_flight)


def test_a_second_round_trip_changes_nothing(restored):
    document = restored.checkpoint()
    with Runtime(None, ":memory:") as runtime:
        assert exactly(runtime.restore(document).checkpoint()) == exactly(document)


def test_what_was_done_once_is_not_done_again_after_a_restore(restored):
    assert restored.start("ship", {"value": AWKWARD}, id="completed").status == "completed"
    assert restored.signal_loop("paused", "go", signal_id="only-once") == restored.loop("paused")
    with refused(restored, Conflict, "loop_pruned"):
        restored.start("ship", {"value": 1}, id="pruned")


def test_a_rollback_still_works_after_a_restore(store, restored):
    token = restored.checkpoint()["fencing_token"]
    with Runtime(None, store) as runtime:
        (third,) = [each for each in runtime.candidates() if each.provenance == {"build": 3}]
    activation = restored.activate(third, expected_generation=4, skill_state_transitions={"shop": Resume()})
    assert exactly(restored.skill_state("shop").state) == exactly(AWKWARD)
    assert activation.fencing_token == token + 1


def test_only_a_loop_that_can_reach_a_non_idempotent_operation_needs_repeat_effects(restored):
    for resume in (restored.resume_loop, lambda id: restored.update_and_resume_loop(id, {"value": 3})):
        with refused(restored, Conflict, "would_repeat_effects") as caught:
            resume("paused")
        assert caught.value.details == {"operations": ["charge"]}
    restored.resume_loop("paused", repeat_effects=True)
    restored.resume_loop("shipping")
    assert [restored.wait_loop(id).status for id in ("paused", "shipping")] == ["completed", "completed"]


def test_neither_a_signal_nor_a_resolution_gets_round_the_pause(restored):
    assert restored.signal_loop("waiting", "go").status == "paused"
    assert restored.resolve_loop("charging", retry=True).status == "paused"
    for id in ("waiting", "charging"):
        with refused(restored, Conflict, "would_repeat_effects"):
            restored.resume_loop(id)


def test_a_restore_never_overwrites_an_instance(runtime, acme, a):
    binding = activate(acme, a, init())
    document = acme.checkpoint()
    update(acme, binding, 1)
    with refused(acme, Conflict, "instance_exists"):
        runtime.restore(document)


def test_a_checkpoint_holds_one_instance_and_not_its_owner(runtime, acme, a, b):
    activate(runtime.instance("globex"), b, init("theirs"))
    with pytest.raises(NotFound, match="no Instance 'acme'"):
        acme.checkpoint()
    with acme.own() as owner, Runtime(agent, ":memory:") as other:
        binding = activate(owner, a, init())
        document = acme.checkpoint()
        assert update(other.restore(document), binding, 1).fencing_token == 2
    assert "theirs" not in str(document)
    assert b.definition_ref not in str(document)


def test_a_checkpoint_is_free_of_the_document_limit_and_holds_the_deepest_value(store):
    deep = None
    for _ in range(127):
        deep = [deep]
    value = {"large": "x" * 5 * 2**20, "deep": deep}
    with Runtime(agent, ":memory:") as source, Runtime(agent, store) as target:
        acme = source.instance("acme")
        binding = activate(acme, source.publish(skill(1)), init(value))
        loop = acme.run("planner/peek")
        moved = target.restore(json.dumps(acme.checkpoint()))
        assert (moved.skill_state("planner"), moved.loop(loop.id)) == (binding, loop)
        assert loop.output == value


def test_an_instances_own_quota_is_restored_and_holds(store):
    quota, asks = (
        Quota(running=2, unfinished=1, cost="1.50"),
        program({"id": "w", "kind": "wait", "signal": "go", "next": "done"}),
    )
    with Runtime(Agent("shop"), ":memory:") as runtime, Runtime(Agent("shop"), store) as elsewhere:
        runtime.instance().run(asks)
        runtime.instance().set_quota(quota)
        document = runtime.instance().checkpoint()
        with pytest.raises(Invalid, match="running"):
            elsewhere.restore(resealed(document | {"quota": document["quota"] | {"running": 0}}))
        copy = elsewhere.restore(document)
        assert (document["schema_version"], copy.spending().quota) == (5, quota)
        with pytest.raises(Denied, match="quota"):
            copy.start(asks)
