"""Random histories of an Instance, compared step by step with a simple model."""

import json
from copy import deepcopy
from dataclasses import astuple
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from spectre import Abandon, Carry, Conflict, Denied, Fork, Init, Migrate, NotFound, Resume, Runtime, Skill
from tests.generations import planning
from tests.generations.model import NEXT_RETENTIONS, SKILLS, Model, Refused
from tests.support.building import reaches

KINDS = ["carry", "fork", "migrate", "resume", "abandon", "init", None]
WORK = planning.skill(1).programs["wait_then_count"].to_data()
DEFINITIONS = [
    [Skill.from_data({"id": id, "version": number + 1, "programs": [WORK]}) for id in ids]
    for number, ids in SKILLS.items()
]
definitions, skills, states = st.sampled_from(list(SKILLS)), st.sampled_from("xy"), st.integers(0, 99)
schemas, rarely = st.sampled_from(["one", "one", "two"]), st.sampled_from([False] * 4 + [True])
choices = st.tuples(st.sampled_from(KINDS), st.none() | st.integers(1, 4), schemas, states)
numbers = count()


class Histories(RuleBasedStateMachine):
    def __init__(self, store, folder):
        super().__init__()
        self.folder, self.name, self.model = folder, f"tenant-{next(numbers)}", Model()
        self.open(store)
        self.candidates = [self.runtime.publish(*skills) for skills in DEFINITIONS]
        self.branch_ids = {}

    def open(self, store):
        self.store, self.runtime = store, Runtime(planning.agent, store, drive="own")
        self.instance, self.when_opened = self.runtime.instance(self.name), deepcopy(self.model)

    def teardown(self):
        self.runtime.close()

    def both(self, in_model, in_spectre):
        """Spectre refuses just what the model does, and then changes nothing."""
        trial = deepcopy(self.model)
        try:
            in_model(trial)
        except Refused:
            before = self.instance.checkpoint()
            with pytest.raises((Conflict, Denied, NotFound)):
                in_spectre()
            assert self.instance.checkpoint() == before
        else:
            in_spectre()
            self.model = trial

    def transition(self, skill, kind, named, schema, state):
        branch_id = named and self.branch_ids.get((skill, named), "unknown")
        return {
            "init": Init(schema, state),
            "fork": Fork(schema, state),
            "carry": Carry(),
            "migrate": Migrate(branch_id or "unknown", schema, state),
            "resume": Resume(branch_id),
            "abandon": Abandon(branch_id),
        }[kind]

    def loops(self, *statuses):
        return [id for id, loop in self.model.loops.items() if loop.status in statuses]

    @initialize()
    def begin(self):
        self.activate(0, ("init", None, "one", 0), ("init", None, "one", 0), force=False, stale=False)
        for skill in "xy":
            self.start(skill)

    @rule(definition=definitions, x=choices, y=choices, force=st.booleans(), stale=rarely)
    def activate(self, definition, x, y, force, stale):
        chosen, expected = {"x": x, "y": y}, self.model.generation - stale
        transitions = {id: self.transition(id, *chosen[id]) for id in SKILLS[definition] if chosen[id][0]}
        options = {"expected_generation": expected, "skill_state_transitions": transitions, "force": force}
        self.both(
            lambda model: model.activate(definition, chosen, force, expected),
            lambda: self.instance.activate(self.candidates[definition], **options),
        )

    @rule(definition=definitions, chance=st.randoms(use_true_random=True))
    def activate_with_care(self, definition, chance):
        """Most random choices are refused for several reasons. Find some that pass, and first try their near misses."""

        def choice():
            return *map(chance.choice, (KINDS, [None, 1, 2, 3], ["one", "two"])), chance.randrange(100)

        def passes(x, y):
            try:
                deepcopy(self.model).activate(definition, {"x": x, "y": y}, True, self.model.generation)
            except Refused:
                return False
            return True

        if found := next((pair for pair in [(choice(), choice()) for _ in range(50)] if passes(*pair)), None):
            x, y = found
            misses = [miss for kind in KINDS if not passes(miss := (kind, *x[1:]), y)]
            for attempt in [*misses, x]:
                self.activate(definition, attempt, y, force=True, stale=False)

    @rule(data=st.data(), state=states, stale=rarely)
    def update(self, data, state, stale):
        branch = data.draw(st.sampled_from(self.model.find(status="active") * 3 + self.model.branches))
        revision = branch.revision + stale
        fence = {"expected_generation": branch.generation, "expected_revision": revision}
        self.both(
            lambda model: model.update(branch.skill, branch.generation, revision, branch.schema, state),
            lambda: self.instance.update_skill_state(branch.skill, state, state_schema_ref=branch.schema, **fence),
        )

    @rule(data=st.data(), retentions=st.lists(st.sampled_from(list(NEXT_RETENTIONS)), min_size=1, max_size=4))
    def retain(self, data, retentions):
        branch = data.draw(st.sampled_from(self.model.find(status="dormant") * 3 + self.model.branches))
        for retention in retentions:
            self.move(branch.skill, branch.generation, retention)

    def move(self, skill, generation, retention):
        revision = self.model.only(skill=skill, generation=generation).revision
        self.both(
            lambda model: model.retain(skill, generation, revision, retention),
            lambda: self.instance.transition_skill_state_retention(
                skill, self.branch_ids[skill, generation], retention, expected_revision=revision
            ),
        )

    @rule(definition=definitions)
    def collect(self, definition):
        for branch in reversed(self.model.find(definition=definition, status="dormant")):
            for retention in ("gc_eligible", "purged"):
                self.move(branch.skill, branch.generation, retention)
        ref = self.candidates[definition].definition_ref
        self.both(lambda model: model.purge(definition), lambda: self.instance.purge_definition(ref))

    @precondition(lambda self: self.model.generation > 2 and "revoked" not in self.model.lifecycle.values())
    @rule(definition=definitions)
    def revoke(self, definition):
        ref = self.candidates[definition].definition_ref
        self.both(lambda model: model.revoke(definition), lambda: self.instance.revoke_definition(ref))

    @rule(skill=skills)
    def start(self, skill):
        id = f"loop-{next(numbers)}"
        self.both(lambda model: model.start(id, skill), lambda: self.instance.run(f"{skill}/wait_then_count", id=id))

    @precondition(lambda self: self.loops("waiting"))
    @rule(newest=st.booleans())
    def signal(self, newest):
        self.model.signal(id := self.loops("waiting")[-newest])
        self.instance.signal_loop(id, "go")
        self.instance.wait_loop(id)

    @precondition(lambda self: self.model.loops)
    @rule(stop_first=st.booleans())
    def prune(self, stop_first):
        for id in self.loops("waiting", "blocked") if stop_first else ():
            self.model.stop(id)
            self.instance.stop_loop(id)
            reaches(self.instance, id, "stopped")
        self.model.prune()
        self.instance.prune_loops()

    @precondition(lambda self: self.model != self.when_opened)
    @rule()
    def reopen(self):
        self.runtime.close()
        self.open(self.store)

    @precondition(lambda self: self.model != self.when_opened and not self.loops("blocked"))
    @rule()
    def move_to_another_store(self):
        document = json.dumps(self.instance.checkpoint())
        self.runtime.close()
        self.open(self.folder / f"{next(numbers)}.db")
        self.runtime.restore(document)
        for number, skills in enumerate(DEFINITIONS):
            if number not in self.model.lifecycle:  # the others came with the checkpoint
                self.runtime.publish(*skills)
        for id in self.loops("waiting"):
            if self.model.lifecycle[self.model.loops[id].definition] == "revoked":  # so it cannot be resumed
                self.model.stop(id)
                self.instance.stop_loop(id)
            else:
                self.instance.resume_loop(id)

    @invariant()
    def agrees_with_the_model(self):
        number_of = {candidate.definition_ref: number for number, candidate in enumerate(self.candidates)}
        branches = self.instance.skill_state_branches(include_purged=True)
        generation_of = {branch.branch_id: branch.state_generation for branch in branches}
        assert [
            (
                *(b.skill_id, b.state_generation, generation_of.get(b.parent_branch_id), number_of[b.definition_ref]),
                *(b.state_schema_ref, b.state, b.revision, b.status, b.retention),
            )
            for b in branches
        ] == sorted(map(astuple, self.model.branches))
        branch_ids = {(branch.skill_id, branch.state_generation): branch.branch_id for branch in branches}
        assert branch_ids.items() >= self.branch_ids.items()
        self.branch_ids = branch_ids

        activation = self.instance.activation()
        assert (activation.generation, number_of[activation.definition_ref]) == (
            self.model.generation,
            self.model.current,
        )
        assert [(id, pointer.branch_id) for id, pointer in activation.bindings.items()] == [
            (branch.skill_id, branch.branch_id) for branch in branches if branch.status == "active"
        ]
        assert {number_of[ref]: status for ref, status in self.instance.definitions().items()} == self.model.lifecycle
        assert {loop.id: loop.status for loop in self.instance.loops()} == {
            id: loop.status for id, loop in self.model.loops.items()
        }


def test_random_histories_agree_with_the_model(store, tmp_path):
    histories = 4 if store.startswith("postgresql") else 15  # most soon move to another file anyway
    run(lambda: Histories(store, tmp_path), settings=settings(max_examples=histories, stateful_step_count=40))
