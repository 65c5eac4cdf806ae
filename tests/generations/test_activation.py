import sqlite3

import pytest

from spectre import Abandon, Carry, Conflict, Fork, Init, Invalid, Migrate, NotFound, Resume, Runtime, digest
from tests.generations.planning import SCHEMA, activate, agent, init, move, refused, reread, skill, update


def test_init_records_a_complete_binding_with_the_activation(acme, a):
    assert acme.activation() is None
    activation = acme.activate(
        a.ref, expected_generation=0, skill_state_transitions={"planner": init({"step": 1})}, provenance={"by": "ops"}
    )
    binding = acme.skill_state("planner")
    data = binding.to_data()
    assert data == {
        "skill_id": "planner",
        "state_schema_ref": SCHEMA,
        "state_generation": 1,
        "branch_id": activation.bindings["planner"].branch_id,
        "parent_branch_id": None,
        "definition_ref": a.definition_ref,
        "revision": 0,
        "fencing_token": 1,
        "status": "active",
        "retention": "retained",
        "state": {"step": 1},
        "created_at": activation.to_data()["activated_at"],
        "updated_at": activation.to_data()["activated_at"],
        "provenance": {"by": "ops"},
        "receipt": digest(data | {"receipt": ""}),
    }
    assert acme.activation() == activation
    assert (activation.generation, activation.definition_ref, activation.without_state) == (1, a.definition_ref, [])


def test_the_same_history_gives_the_same_receipt_in_any_store(store):
    def receipt(location, state):
        with Runtime(agent, location, clock=lambda: 1_000.0) as runtime:
            return activate(runtime.instance("acme"), runtime.publish(skill(1)), init(state)).receipt

    assert receipt(store, 1) == receipt(":memory:", 1) != receipt(":memory:", 2)


def test_a_stored_binding_that_was_altered_is_refused(sqlite_store):
    with Runtime(agent, sqlite_store) as runtime:
        activate(runtime.instance(), runtime.publish(skill(1)), init("mine"))
        connection = sqlite3.connect(sqlite_store, isolation_level=None)
        connection.execute("UPDATE spectre_skill_states SET body = replace(CAST(body AS TEXT), 'mine', 'ours')")
        connection.close()
        with pytest.raises(Invalid, match="does not match its receipt"):
            runtime.instance().skill_state("planner")


def test_a_skill_needs_no_state_and_can_be_given_some_later(acme, a):
    assert acme.activate(a).without_state == ["planner"]
    with refused(acme, NotFound, "no_skill_state"):
        acme.skill_state("planner")
    assert activate(acme, a, init(7)).state == 7


def test_an_upgrade_copies_nothing_unasked(acme, a, b):
    old = activate(acme, a, init(7))
    assert acme.activate(b).without_state == ["planner"]
    (dormant,) = acme.skill_state_branches("planner")
    assert (dormant.branch_id, dormant.status, dormant.state, dormant.revision) == (old.branch_id, "dormant", 7, 0)


def test_a_skill_that_the_new_definition_lacks_goes_dormant(runtime, acme, a):
    old = activate(acme, a, init())
    assert acme.activate(runtime.publish(skill(1, "other"))).bindings == {}
    assert reread(acme, old).status == "dormant"


def test_activating_the_active_definition_again_keeps_its_branch(acme, a):
    binding = activate(acme, a, init())
    assert activate(acme, a) == binding
    assert acme.activation().generation == 2
    with refused(acme, Conflict, "state_choice_required"):
        activate(acme, a, init())


def test_a_stale_generation_is_refused(acme, a, b):
    acme.activate(a, expected_generation=0)
    for stale in (0, 2):
        with refused(acme, Conflict, "stale_generation") as caught:
            acme.activate(b, expected_generation=stale)
        assert caught.value.details == {"generation": 1}


def test_a_fork_is_a_child_with_exactly_the_value_given(acme, a, b):
    parent = activate(acme, a, init({"old": 1}))
    child = activate(acme, b, Fork(SCHEMA, {"new": 2}))
    assert (child.state, child.state_generation, child.parent_branch_id) == ({"new": 2}, 2, parent.branch_id)
    assert child.definition_ref == b.definition_ref
    assert (reread(acme, parent).state, reread(acme, parent).status) == ({"old": 1}, "dormant")


def test_a_fork_cannot_change_the_schema(acme, a, b):
    activate(acme, a, init())
    with refused(acme, Conflict, "schema_mismatch"):
        activate(acme, b, Fork("planner/2", 0))


@pytest.mark.parametrize("transition", [Fork(SCHEMA, 0), Carry()])
def test_a_fork_needs_a_selected_source(acme, a, b, c, transition):
    activate(acme, a, init())
    acme.activate(b)
    with refused(acme, Conflict, "no_source_branch"):
        activate(acme, c, transition)


def test_carry_takes_the_latest_value_exactly(acme, a, b):
    parent = update(acme, activate(acme, a, init()), {"z": 1.0, "a": "\0"})
    child = activate(acme, b, Carry())
    assert repr(child.state) == repr({"z": 1.0, "a": "\0"})
    assert (child.parent_branch_id, child.state_schema_ref, child.revision) == (parent.branch_id, SCHEMA, 0)


def test_migrate_may_change_the_schema_and_start_from_a_dormant_branch(acme, a, b, c):
    first = activate(acme, a, init())
    activate(acme, b, Carry())
    third = activate(acme, c, Migrate(first.branch_id, "planner/2", {"count": 0}))
    assert (third.parent_branch_id, third.state_schema_ref, third.state_generation) == (first.branch_id, "planner/2", 3)
    assert third.state == {"count": 0}


def test_a_source_that_moved_on_since_it_was_read_is_refused(acme, a, b):
    source = update(acme, activate(acme, a, init()), 1)
    for stale in (Fork(SCHEMA, 0, expected_revision=0), Migrate(source.branch_id, "planner/2", 0, expected_revision=0)):
        with refused(acme, Conflict, "stale_revision"):
            activate(acme, b, stale)
    assert activate(acme, b, Fork(SCHEMA, 1, expected_revision=1)).state == 1


class TestRollback:
    @pytest.fixture(autouse=True)
    def upgraded(self, acme, a, b):
        self.old = update(acme, activate(acme, a, init("a")), "a, updated")
        self.new = activate(acme, b, Fork(SCHEMA, "b"))

    @pytest.mark.parametrize("transition", [None, init()])
    def test_is_refused_with_the_branches_and_choices_until_the_host_chooses(self, acme, a, transition):
        with refused(acme, Conflict, "state_choice_required") as caught:
            activate(acme, a, transition)
        choices = ["Resume", "Abandon", "Fork", "Carry", "Migrate"]
        assert caught.value.details == {"skill_id": "planner", "branches": [self.old.branch_id], "choices": choices}
        assert all(word in str(caught.value) for word in [self.old.branch_id, *choices])

    @pytest.mark.parametrize("named", [True, False])
    def test_resumes_the_old_branch_as_it_was_left_and_merges_nothing(self, acme, a, named):
        resumed = activate(acme, a, Resume(self.old.branch_id if named else None))
        assert (resumed.branch_id, resumed.state, resumed.revision) == (self.old.branch_id, "a, updated", 1)
        assert [(each.status, each.state) for each in acme.skill_state_branches("planner")] == [
            ("active", "a, updated"),
            ("dormant", "b"),
        ]

    def test_forks_from_the_selected_branch_and_leaves_the_old_one_distinct(self, acme, a):
        forked = activate(acme, a, Fork(SCHEMA, "a, updated"))
        assert (forked.parent_branch_id, forked.state_generation) == (self.new.branch_id, 3)
        assert forked.branch_id != self.old.branch_id
        assert (reread(acme, self.old).status, reread(acme, self.old).retention) == ("dormant", "retained")

    @pytest.mark.parametrize("named", [True, False])
    def test_abandons_the_old_branch_and_goes_on_without_state(self, acme, a, named):
        assert activate(acme, a, Abandon(self.old.branch_id if named else None)) is None
        assert acme.activation().without_state == ["planner"]
        abandoned = reread(acme, self.old)
        assert (abandoned.retention, abandoned.state, abandoned.revision) == ("abandoned", "a, updated", 2)
        assert activate(acme, a, init()).state_generation == 3

    @pytest.mark.parametrize("choice", [Resume, Abandon])
    def test_needs_an_id_among_several_branches(self, acme, a, b, choice):
        second = activate(acme, a, Carry())
        activate(acme, b, Resume())
        with refused(acme, Conflict, "state_choice_required") as caught:
            activate(acme, a, choice())
        assert caught.value.details["branches"] == [self.old.branch_id, second.branch_id]
        activate(acme, a, choice(second.branch_id))
        assert (reread(acme, self.old).status, reread(acme, self.old).retention) == ("dormant", "retained")

    @pytest.mark.parametrize("choice", [Resume, Abandon])
    def test_takes_only_a_dormant_branch_of_the_target(self, acme, a, c, choice):
        for target, branch_id in [(c, None), (c, self.old.branch_id), (a, self.new.branch_id)]:
            with refused(acme, Conflict, "no_dormant_branch"):
                activate(acme, target, choice(branch_id))
        with refused(acme, NotFound, "unknown_branch"):
            activate(acme, a, choice("nothing"))

    @pytest.mark.parametrize("retentions", [["gc_eligible"], ["abandoned"], ["abandoned", "purged"]])
    def test_uses_only_retained_branches(self, acme, a, b, retentions):
        activate(acme, a, Resume())
        gone = move(acme, self.new, *retentions).branch_id
        for transition in (Resume(gone), Abandon(gone), Migrate(gone, SCHEMA, 0)):
            with refused(acme, Conflict, "branch_not_retained"):
                activate(acme, b, transition)
        assert activate(acme, b, init()).state_generation == 3


def test_a_rollback_of_state_leaves_loops_alone(acme, a, b):
    activate(acme, a, init())
    activate(acme, b, Carry())
    loop = acme.run("planner/count")
    assert activate(acme, a, Resume()).state == 0
    assert acme.loop(loop.id) == loop


def test_instances_share_no_state(runtime, acme, a):
    ours = activate(acme, a, init(1))
    globex = runtime.instance("globex")
    activate(globex, a, init(2))
    assert acme.skill_state_branches() == [ours]
    with refused(globex, NotFound, "unknown_branch"):
        activate(globex, a, Migrate(ours.branch_id, SCHEMA, 0))


class TestSeveralSkills:
    @pytest.fixture(autouse=True)
    def published(self, runtime, acme):
        self.a, self.b = (runtime.publish(*(skill(version, id) for id in "xyz")) for version in (1, 2))
        acme.activate(self.a, skill_state_transitions={"x": init("x"), "y": Init("other/1", "y")})

    @pytest.mark.parametrize(
        ("second", "kind", "code"),
        [(Resume(), Conflict, "no_dormant_branch"), (init(float("nan")), Invalid, "not_portable")],
    )
    def test_one_bad_transition_undoes_the_good_one(self, acme, rival, second, kind, code):
        with refused(acme, kind, code):  # through a new owner, so not even the fencing token may move
            rival.activate(self.b, skill_state_transitions={"x": Carry(), "y": second})

    @pytest.mark.parametrize(
        ("transitions", "states"),
        [
            ({"*": Carry()}, {"x": "x", "y": "y"}),
            ({"*": Carry(), "x": init("named")}, {"x": "named", "y": "y"}),
            ({"*": Fork(SCHEMA, "forked")}, {"x": "forked"}),
            ({"*": init("new")}, {"x": "new", "y": "new", "z": "new"}),
            ({"*": Resume()}, {}),
        ],
    )
    def test_a_star_applies_to_each_unnamed_skill_that_it_fits(self, acme, transitions, states):
        activation = acme.activate(self.b, skill_state_transitions=transitions)
        assert {id: acme.skill_state(id).state for id in activation.bindings} == states
        assert activation.without_state == [id for id in "xyz" if id not in states]

    def test_a_star_migrates_only_the_skill_that_has_the_source(self, acme):
        transitions = {"*": Migrate(acme.skill_state("y").branch_id, "other/2", 0)}
        assert list(acme.activate(self.b, skill_state_transitions=transitions).bindings) == ["y"]

    def test_a_star_that_does_not_fit_is_no_choice_for_a_rollback(self, acme):
        acme.activate(self.b)
        for transition in (Carry(), init()):
            with refused(acme, Conflict, "state_choice_required"):
                acme.activate(self.a, skill_state_transitions={"*": transition})
        assert list(acme.activate(self.a, skill_state_transitions={"*": Resume()}).bindings) == ["x", "y"]


def test_bad_arguments_are_refused_with_their_place(acme, a, b):
    activate(acme, a, init())
    at = "skill_state_transitions"
    for options, code, path in [
        ({at: {"planer": Carry()}}, "unknown_skill", f"{at}.planer"),
        ({at: {"planner": Carry}}, "wrong_type", f"{at}.planner"),
        ({at: [Carry()]}, "wrong_type", at),
        ({at: {"planner": Init("", 0)}}, "invalid_name", f"{at}.planner.schema_ref"),
        ({at: {"*": init({"when": {1}})}}, "not_portable", f"{at}.*.state.when"),
        ({at: {"planner": Fork(SCHEMA, 0, "0")}}, "invalid_number", f"{at}.planner.expected_revision"),
        ({"expected_generation": True}, "invalid_number", "expected_generation"),
        ({"provenance": object()}, "not_portable", "provenance"),
    ]:
        with refused(acme, Invalid, code) as caught:
            acme.activate(b, **options)
        assert caught.value.problems[0].path == path
    with refused(acme, NotFound, "unknown_candidate"):
        acme.activate("no such ref")


def test_a_candidate_is_found_by_a_beginning_that_no_other_shares(runtime, acme):
    refs = [runtime.publish(skill(1), provenance=build).ref for build in range(17)]  # two must share a first digit
    assert acme.activate(refs[3][:12]).candidate_ref == refs[3]
    shared = max("0123456789abcdef", key=[ref[0] for ref in refs].count)
    with refused(acme, Conflict, "ambiguous_ref"):
        acme.activate(shared)
