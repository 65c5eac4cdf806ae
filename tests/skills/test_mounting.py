"""Publishing under an Authority, activating, and starting a Work by its name."""

import sqlite3
from contextlib import closing

import pytest

from spectre import Authority, Conflict, Denied, Invalid, NotFound, Runtime
from tests.skills.desk import active, faults, finished, new_agent, refused, skill, work
from tests.support.building import call, reaches

ORDER = {"order_id": "A-17"}


def only(program, **changes):
    return skill(programs=[program], routes=[], **changes)


def spending(**budget):
    return only(work("w", call("a", "pay"), budget={"steps": 1, "attempts": 1} | budget))


IMPURE = {"id": "a", "kind": "decide", "predicate_ref": "pay", "on_true": "done", "on_false": "done"}
MIGRATING = work("w", call("a", "find"), migrations=[{"from": 0, "to": 1, "operation_ref": "pay"}])


@pytest.mark.parametrize(
    ("document", "authority", "code"),
    [
        (only(work("w", call("a", "os.system"))), None, "unknown_operation"),
        (only(work("w", call("a", "classify"))), None, "wrong_operation_kind"),
        (only(work("w", call("a", "find", kind="infer", prompt_ref="sort"))), None, "wrong_operation_kind"),
        (only(work("w", IMPURE)), None, "not_pure"),
        (only(MIGRATING), None, "not_pure"),
        (skill(), Authority(operations=["find", "classify"]), "authority_denied"),
        (skill(), Authority(side_effects=["none"]), "authority_denied"),
        (spending(cost=3), Authority(budget={"cost": 2}), "budget_exceeds_authority"),
        (spending(duration_ms=3), Authority(budget={"duration_ms": 2}), "budget_exceeds_authority"),
    ],
)
def test_mounting_checks_bindings_and_budgets_under_either_authority(document, authority, code):
    wide = Authority(operations=["find", "pay", "classify", "os.system"], budget={"cost": 99, "duration_ms": 99})
    for outer, inner in [(authority, wide), (None, authority)]:
        with Runtime(new_agent(authority=outer), ":memory:") as runtime:
            assert code in dict(faults(runtime.publish, document, authority=inner))
            assert runtime.candidates() == []


def test_a_definition_needs_skills_with_different_ids():
    with Runtime(new_agent(), ":memory:") as runtime:
        assert faults(runtime.publish) == [("missing_field", "skills")]
        assert faults(runtime.publish, skill(), skill(version=2)) == [("duplicate_skill", "skills")]


def test_a_candidate_is_identified_by_its_content_and_found_again(store):
    first, second = skill(), only(work("w", call("a", "find")), id="second")
    with Runtime(new_agent(), store) as runtime:
        candidate = runtime.publish(first, second, provenance={"by": "support-lead"})
        assert runtime.publish(second, first, provenance={"by": "support-lead"}) == candidate
        anonymous = runtime.publish(first, second)
        narrowed = runtime.publish(first, second, authority=Authority(budget={"cost": 5}))
    assert anonymous.ref != candidate.ref and anonymous.definition_ref == candidate.definition_ref
    assert narrowed.definition_ref != candidate.definition_ref
    with Runtime(new_agent(), store) as runtime:
        assert runtime.candidate(candidate.ref) == candidate
        assert {found.ref for found in runtime.candidates()} == {candidate.ref, anonymous.ref, narrowed.ref}
        with pytest.raises(NotFound):
            runtime.candidate("0" * 64)


def test_publishing_activates_nothing_and_activation_is_per_instance(store):
    with Runtime(new_agent(), store) as runtime:
        acme, other, candidate = runtime.instance("acme"), runtime.instance("other"), runtime.publish(skill())
        assert acme.activation() is None
        assert acme.activate(candidate, expected_generation=0).generation == 1
        with pytest.raises(Conflict):
            acme.activate(runtime.publish(skill(version=2)), expected_generation=0)
        view = acme.run("support/refund", ORDER)
        assert (view.output, view.definition_ref) == ("paid", candidate.definition_ref)
        with pytest.raises(NotFound):
            other.start("support/refund", ORDER)


def test_a_work_is_named_with_its_skill_unless_only_one_has_it(store):
    with active(skill(), only(work("refund", call("a", "known")), id="second"), store=store) as acme:
        assert acme.run("second/refund").output is True
        assert acme.run("triage", {"text": "hi"}, context={"tier": 1}).output == "1 says: hi"
        for name in ("refund", "support/refnud", "second/triage", ""):
            with refused(NotFound, "unknown_work"):
                acme.start(name)


def test_a_skill_that_is_started_directly_needs_its_work_named():
    with active() as acme:
        assert faults(acme.start, skill(), ORDER) == [("missing_field", "work_id")]
        assert faults(acme.start, skill(), ORDER, work_id=1) == [("wrong_type", "work_id")]
        assert acme.run(skill(), ORDER, work_id="refund").output == "paid"


def test_one_start_can_narrow_the_authority_further():
    with active() as acme:
        with pytest.raises(Invalid):
            acme.start("support/refund", ORDER, authority=Authority(side_effects=["none"]))
        view = acme.run("support/refund", ORDER, authority=Authority(budget={"cost": 0.5}))
        assert view.error.code == "budget_exhausted"


def test_a_stale_generation_or_a_superseded_materialization_starts_nothing(store):
    with Runtime(new_agent(), store) as runtime:
        acme = runtime.instance("acme")
        acme.activate(runtime.publish(skill()))
        sealed = acme.materialize("refund order 1", expected_generation=1)
        with pytest.raises(Denied):
            runtime.instance("other").start_execution(sealed)
        acme.activate(runtime.publish(skill(version=2)))
        with pytest.raises(Conflict):
            acme.materialize("refund order 1", expected_generation=1)
        with refused(Denied, "definition_draining"):
            acme.start_execution(sealed)
        assert runtime.loops() == []


def test_a_stored_definition_that_was_altered_starts_nothing(sqlite_store):
    with active(store=sqlite_store):
        pass
    with closing(sqlite3.connect(sqlite_store)) as database, database:
        ((body,),) = database.execute("SELECT body FROM spectre_definitions")
        database.execute("UPDATE spectre_definitions SET body = ?", [body.replace(b'"find"', b'"pay"')])
    with Runtime(new_agent(), sqlite_store) as runtime, refused(Invalid, "digest_mismatch"):
        runtime.instance("acme").start("support/refund", ORDER)


def paused_on_first_version(store):
    """A loop that is paused before it pays, on an Instance that has moved on to a version that never pays."""
    first = work("refund", call("a", "find", "b"), call("b", "pay"), mutable_paths=["note"])
    with Runtime(new_agent(), store, drive="none") as runtime:
        acme, candidate = runtime.instance("acme"), runtime.publish(only(first))
        acme.activate(candidate)
        acme.start("support/refund", id="old")
        acme.pause_loop("old")
        acme.activate(runtime.publish(only(work("refund", call("a", "known"), version=2), version=2)))
    return candidate


def test_a_paused_loop_ends_on_its_own_version_under_new_workers(store):
    first = paused_on_first_version(store)
    with Runtime(new_agent(), store) as runtime:
        acme = runtime.instance("acme")
        acme.resume_loop("old")
        view = acme.wait_loop("old")
        assert (view.output, view.definition_ref) == ("paid", first.definition_ref)
        assert acme.run("support/refund").output is True


def test_a_loop_names_the_operation_that_new_workers_lack_and_ends_when_it_is_back(store):
    paused_on_first_version(store)
    with Runtime(new_agent(without=["pay"]), store) as runtime:
        runtime.instance("acme").resume_loop("old")
        view = runtime.instance("acme").loop("old")
        assert view.status in ("running", "blocked") and "pay" in view.error.message
    with Runtime(new_agent(), store) as runtime:
        assert reaches(runtime.instance("acme"), "old", "completed").output == "paid"


def test_the_authority_is_checked_again_at_dispatch(store):
    paused_on_first_version(store)
    with Runtime(agent := new_agent(authority=Authority(side_effects=["none"])), store) as runtime:
        runtime.instance("acme").resume_loop("old")
        assert runtime.instance("acme").wait_loop("old").error.code == "authority_denied"
    assert [name for name, _ in agent.calls] == ["find"]


def test_an_amendment_changes_mutable_state_and_nothing_of_the_materialization(store):
    paused_on_first_version(store)
    with Runtime(new_agent(), store) as runtime:
        acme = runtime.instance("acme")
        sealed = acme.materialization("old")
        for name in ("program", "input", "history", "receipts", "plans", "definition_ref", "materialization"):
            with pytest.raises((Invalid, Denied)):
                acme.update_and_resume_loop("old", {"note": "both or neither", name: "x"})
        assert acme.loop("old").state == {}
        acme.update_and_resume_loop("old", {"note": "hello"})
        view = acme.wait_loop("old")
        assert (view.state, view.input, acme.materialization("old")) == ({"note": "hello"}, {}, sealed)


def test_a_message_starts_its_work_once_for_an_id(store):
    with active(agent=(agent := new_agent()), store=store) as acme:
        views = [finished(acme, acme.materialize("refund order A-17"), id="m-1") for _ in range(2)]
    assert views[0] == views[1] and agent.calls == [("find", "A-17"), ("pay", ORDER)]
