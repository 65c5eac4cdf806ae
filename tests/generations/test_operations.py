"""Operations that read and write Skill state."""

import pytest

from spectre import Agent, Carry, Conflict, Invalid, Resume
from tests.generations.planning import activate, agent, init, refused, reread, skill, update
from tests.support.building import call, eventually, program, reaches


def test_a_reader_sees_the_present_value_of_the_branch_that_its_loop_pinned(acme, a, b):
    binding = activate(acme, a, init("at the start"))
    acme.run("planner/wait_then_peek", id="old")
    update(acme, binding, "updated")
    activate(acme, b, init("b"))
    acme.signal_loop("old", "go")
    assert (acme.wait_loop("old").output, acme.run("planner/peek").output) == ("updated", "b")


def test_a_loop_with_no_branch_reads_null_and_cannot_write(acme, a):
    acme.activate(a)
    assert (acme.run("planner/peek").output, acme.run("planner/count").status) == (None, "failed")
    activate(acme, a, init(7))
    shortcut = acme.run(skill(1), work_id="peek")
    assert (shortcut.status, shortcut.output) == ("completed", None)


def test_a_write_commits_with_its_result_and_takes_no_ownership(acme, rival, a):
    activate(rival, a, init())
    assert acme.run("planner/count").output == 1
    binding = acme.skill_state("planner")
    assert (binding.state, binding.revision, binding.fencing_token) == (1, 1, 1)
    assert update(rival, binding, 2).fencing_token == 1


@pytest.mark.parametrize("work", ["count_and_raise", "count_as_reader", "peek_undeclared"])
def test_a_failed_or_undeclared_access_changes_nothing(acme, a, work):
    binding = activate(acme, a, init())
    assert acme.run(f"planner/{work}").status == "failed"
    assert acme.skill_state("planner") == binding


def test_a_writer_is_rerun_free_of_budget_when_another_wrote_first(acme, a, gate):
    binding = activate(acme, a, init())
    acme.start("planner/tight_count", id="loop")
    eventually(lambda: gate.seen)
    update(acme, binding, 10)
    gate.opened.set()
    view = acme.wait_loop("loop")
    assert (view.output, gate.seen, acme.skill_state("planner").state) == (11, [0, 10], 11)
    assert (view.usage.steps, view.usage.attempts, view.usage.retries, view.usage.cost) == (1, 1, 0, 1)


def test_a_writer_waits_for_own_and_other_steps_do_not(acme, a, gate):
    binding = activate(acme, a, init())
    gate.opened.set()
    with acme.own() as owner:
        acme.start("planner/tight_count", id="writer")
        eventually(lambda: gate.seen)
        assert acme.run("planner/peek").output == 0
        assert acme.wait_loop("writer", timeout=0.3).status == "running"
        update(owner, binding, 10)
    assert acme.wait_loop("writer").output == acme.skill_state("planner").state == 11


def test_an_activation_waits_for_unfinished_writers_and_names_them(acme, a, b):
    activate(acme, a, init())
    acme.run("planner/count", id="finished")
    acme.run("planner/wait_then_peek", id="reader")
    for id in ("waiting", "paused"):
        acme.run("planner/wait_then_count", id=id)
    acme.pause_loop("paused")
    with refused(acme, Conflict, "writers_unfinished") as caught:
        activate(acme, b, Carry())
    assert caught.value.details == {"loops": ["waiting", "paused"]}
    assert "'waiting', 'paused'" in str(caught.value)
    acme.stop_loop("paused")
    acme.signal_loop("waiting", "go")
    acme.wait_loop("waiting")
    assert activate(acme, b, Carry()).state == 2


@pytest.mark.parametrize("same_definition", [False, True])
def test_a_forced_activation_blocks_a_writer_until_its_branch_is_resumed(acme, a, b, gate, same_definition):
    old = activate(acme, a, init())
    acme.start("planner/slow_count", id="loop")
    eventually(lambda: gate.seen)
    new = activate(acme, a if same_definition else b, Carry(), force=True)
    gate.opened.set()
    assert acme.wait_loop("loop").error.code == "definition_superseded"
    assert (acme.loop("loop").status, reread(acme, old).state, reread(acme, new).state) == ("blocked", 0, 0)
    activate(acme, a, Resume(), force=True)
    acme.resume_loop("loop")
    assert reaches(acme, "loop", "completed", "failed").output == 1
    assert (reread(acme, old).state, reread(acme, new).state) == (1, 0)


def test_a_rerun_that_would_write_again_must_be_asked_for(acme, a):
    activate(acme, a, init())
    acme.run("planner/count", id="loop")
    with refused(acme, Conflict, "would_repeat_effects"):
        acme.rerun_loop("loop", from_step="call")
    assert acme.wait_loop(acme.rerun_loop("loop", from_step="call", repeat_effects=True).id).output == 2


@pytest.mark.parametrize("side_effect", ["idempotent", "reconcilable", "non_idempotent"])
def test_a_writer_has_no_other_effect(side_effect):
    with pytest.raises(Invalid, match=r"(?i)skill.state"):
        Agent("a").operation("write", side_effect=side_effect, skill_state="write")(lambda value: value)


@pytest.mark.parametrize(
    "work",
    [
        program({"id": "ask", "kind": "decide", "predicate_ref": "count", "on_true": "done", "on_false": "done"}),
        program(call("all", "count", kind="each", items="input.items", max_items=2)),
        program(call("read", "peek"), version=2, migrations=[{"from": 1, "to": 2, "operation_ref": "count"}]),
    ],
    ids=["predicate", "each", "migration"],
)
def test_only_a_step_may_write(work):
    assert [problem.code for problem in agent.check(work).problems] == ["not_pure"]
