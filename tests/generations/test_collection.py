"""Retention, a Definition's lifecycle, and pruning loops."""

from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from spectre import Carry, Conflict, Denied, Invalid, NotFound, Resume
from tests.generations.planning import activate, collect, init, move, refused, reread, skill, update
from tests.support.building import eventually, reaches

WAYS_TO = {
    "retained": [],
    "gc_eligible": ["gc_eligible"],
    "abandoned": ["abandoned"],
    "purged": ["gc_eligible", "purged"],
}
ALLOWED = {
    ("retained", "gc_eligible"),
    ("retained", "abandoned"),
    ("gc_eligible", "abandoned"),
    ("gc_eligible", "purged"),
    ("abandoned", "purged"),
}


def test_retention_only_goes_forward_and_never_straight_to_purged(runtime, a, b):
    for start, end in product(WAYS_TO, repeat=2):
        instance = runtime.instance(f"{start} to {end}")
        branch = activate(instance, a, init())
        instance.activate(b)
        branch = move(instance, branch, *WAYS_TO[start])
        if (start, end) in ALLOWED:
            moved = move(instance, branch, end)
            assert (moved.retention, moved.revision) == (end, branch.revision + 1)
        else:
            with refused(instance, Conflict, "invalid_retention"):
                move(instance, branch, end)


def test_a_change_of_retention_needs_the_revision_and_a_known_name(acme, a, b):
    branch = activate(acme, a, init())
    acme.activate(b)
    with refused(acme, Conflict, "stale_revision"):
        acme.transition_skill_state_retention("planner", branch.branch_id, "gc_eligible", expected_revision=1)
    with refused(acme, Invalid, "unknown_value"):
        move(acme, branch, "deleted")


def test_a_purge_clears_the_state_and_leaves_a_tombstone(acme, a, b):
    branch = activate(acme, a, init("a secret"))
    current = activate(acme, b, init())
    eligible = move(acme, branch, "gc_eligible")
    assert eligible.state == "a secret"
    tombstone = move(acme, branch, "purged")
    changed = {name for name, value in tombstone.to_data().items() if eligible.to_data()[name] != value}
    assert changed - {"updated_at"} == {"state", "retention", "revision", "receipt"}
    assert acme.skill_state_branches("planner") == [current]
    assert acme.skill_state_branches("planner", include_purged=True) == [tombstone, current]
    assert "a secret" not in str(acme.checkpoint())


def test_nothing_is_purged_by_itself(acme, a, b, c, clock):
    loop = acme.run(skill(1), work_id="peek")
    branch = activate(acme, a, init(7))
    acme.activate(b)
    eligible = move(acme, branch, "gc_eligible")
    clock.advance(days=3650)
    acme.activate(c)
    assert (reread(acme, branch), acme.loop(loop.id)) == (eligible, loop)


@pytest.mark.parametrize("retention", ["gc_eligible", "abandoned", "purged"])
def test_the_selected_branch_stays_retained(acme, a, retention):
    branch = activate(acme, a, init())
    with refused(acme, Conflict, "branch_held") as caught:
        move(acme, branch, retention)
    assert caught.value.details == {"activation": True}


def test_a_child_holds_its_parent_until_it_is_purged(acme, a, b, c):
    parent, child = activate(acme, a, init()), activate(acme, b, Carry())
    acme.activate(c)
    move(acme, child, "gc_eligible")
    with refused(acme, Conflict, "branch_held") as caught:
        move(acme, parent, "gc_eligible")
    assert caught.value.details == {"children": [child.branch_id]}
    move(acme, parent, "abandoned")
    with refused(acme, Conflict, "branch_held"):
        move(acme, parent, "purged")
    move(acme, child, "purged")
    assert move(acme, parent, "purged").retention == "purged"


def test_loops_hold_their_definitions_branches_until_they_are_pruned(acme, a, b):
    branch = activate(acme, a, init())
    acme.run("planner/peek", id="finished")
    acme.run("planner/wait_then_peek", id="waiting")
    acme.activate(b)
    acme.run("planner/peek", id="of another Definition")
    for holders, next_step in [
        (["finished", "waiting"], lambda: acme.prune_loops(id="finished")),
        (["waiting"], lambda: acme.stop_loop("waiting")),
        (["waiting"], lambda: acme.prune_loops(definition_ref=a.definition_ref)),
    ]:
        with refused(acme, Conflict, "branch_held") as caught:
            move(acme, branch, "gc_eligible")
        assert caught.value.details == {"loops": holders}
        assert "'waiting'" in str(caught.value)
        next_step()
    assert collect(acme, branch).retention == "purged"


def test_a_loop_that_began_after_a_branch_was_marked_still_holds_it(acme, a):
    branch = activate(acme, a, init())
    acme.activate(a, skill_state_transitions={"planner": Carry()})
    child = acme.skill_state("planner")
    activate(acme, a, Resume(branch.branch_id))
    move(acme, child, "gc_eligible")
    acme.run("planner/peek")
    with refused(acme, Conflict, "branch_held"):
        move(acme, child, "purged")


def test_a_draining_definition_finishes_its_loops_and_admits_no_more(runtime, acme, a, b):
    activate(acme, a, init("a"))
    acme.run("planner/wait_then_peek", id="old")
    sealed = acme.materialization("old")
    activate(acme, b, init("b"))
    assert acme.definitions() == {a.definition_ref: "draining", b.definition_ref: "active"}
    with refused(acme, Denied, "definition_draining"):
        acme.start_execution(sealed)
    acme.signal_loop("old", "go")
    view = acme.wait_loop("old")
    assert (view.output, view.definition_ref) == ("a", a.definition_ref)
    activate(acme, a, Resume())
    assert acme.definitions() == {a.definition_ref: "active", b.definition_ref: "draining"}


def test_a_revoked_definitions_loops_block_before_their_next_intent(acme, a):
    activate(acme, a, init())
    acme.run("planner/wait_then_count", id="loop")
    acme.revoke_definition(a.definition_ref)
    acme.signal_loop("loop", "go")
    view = reaches(acme, "loop", "blocked")
    assert (view.error.code, view.usage.attempts, acme.skill_state("planner").state) == ("definition_revoked", 0, 0)
    with pytest.raises(Denied, match="can only be stopped"):
        acme.resume_loop("loop")
    acme.stop_loop("loop")
    reaches(acme, "loop", "stopped")


def test_a_write_in_flight_does_not_outlive_a_revocation(acme, a, gate):
    activate(acme, a, init())
    acme.start("planner/slow_count", id="loop")
    eventually(lambda: gate.seen)
    acme.revoke_definition(a.definition_ref)
    gate.opened.set()
    assert reaches(acme, "loop", "blocked", "completed").error.code == "definition_revoked"
    assert acme.skill_state("planner").state == 0


def test_revocation_is_for_good_and_for_one_instance(runtime, acme, a, b):
    binding = activate(acme, a, init(7))
    acme.revoke_definition(a.definition_ref)
    for attempt in (lambda: update(acme, binding, 1), lambda: acme.start("planner/peek"), lambda: acme.activate(a)):
        with refused(acme, Denied, "definition_revoked"):
            attempt()
    assert activate(acme, b, Carry()).state == 7
    assert acme.definitions() == {a.definition_ref: "revoked", b.definition_ref: "active"}
    with refused(acme, Denied, "definition_revoked"):
        activate(acme, a, Resume())
    assert runtime.instance("globex").activate(a).generation == 1


def test_revoking_twice_changes_nothing_more(acme, a):
    acme.activate(a)
    acme.run("planner/wait_then_peek")
    acme.revoke_definition(a.definition_ref)
    once = acme.checkpoint()
    acme.revoke_definition(a.definition_ref)
    assert acme.checkpoint() == once


def test_a_definition_is_purged_once_nothing_needs_it(acme, a, b, c):
    def holders():
        with refused(acme, Conflict, "definition_held") as caught:
            acme.purge_definition(a.definition_ref)
        return caught.value.details

    branch = activate(acme, a, init())
    acme.run("planner/peek", id="loop")
    assert holders() == {"activation": True}
    acme.activate(b)
    assert holders() == {"branches": [branch.branch_id], "loops": ["loop"]}
    acme.prune_loops()
    move(acme, branch, "abandoned")
    assert holders() == {"branches": [branch.branch_id]}
    move(acme, branch, "purged")
    acme.purge_definition(a.definition_ref)
    assert acme.definitions()[a.definition_ref] == "purged"
    for attempt in (lambda: acme.activate(a), lambda: acme.revoke_definition(a.definition_ref)):
        with refused(acme, Denied, "definition_purged"):
            attempt()
    with refused(acme, Denied, "definition_inactive"):
        acme.purge_definition(c.definition_ref)
    with refused(acme, NotFound, "unknown_definition"):
        acme.revoke_definition("no such ref")


def test_pruning_takes_only_the_finished_loops_that_are_named(runtime, acme, a, clock):
    activate(acme, a, init())
    other = runtime.instance("globex")
    other.run(skill(1), work_id="peek", id="early")
    acme.run("planner/peek", id="early")
    clock.advance(days=2)
    for work in ("peek", "count_and_raise", "wait_then_peek"):
        acme.run(f"planner/{work}", id=work)

    def left():
        return [loop.id for loop in acme.loops()]

    assert acme.prune_loops(before=datetime.now(UTC) + timedelta(days=1)) == 1
    assert left() == ["peek", "count_and_raise", "wait_then_peek"]
    assert (acme.prune_loops(status="failed"), left()) == (1, ["peek", "wait_then_peek"])
    assert (acme.prune_loops(), left()) == (1, ["wait_then_peek"])
    with refused(acme, Invalid, "unknown_value"):
        acme.prune_loops(status="waiting")
    assert other.loop("early").status == "completed"


def test_a_pruned_id_starts_nothing_and_keeps_no_content(acme, a):
    activate(acme, a, init())
    acme.run("planner/count", {"note": "a secret"}, id="once")
    acme.prune_loops()
    with refused(acme, Conflict, "loop_pruned"):
        acme.run("planner/count", {"note": "a secret"}, id="once")
    with refused(acme, NotFound, "loop_pruned"):
        acme.history("once")
    assert acme.skill_state("planner").state == 1
    assert "a secret" not in str(acme.checkpoint())
