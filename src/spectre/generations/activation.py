"""Activation: which branch of each Skill's state a Definition gets. State is copied only when the host asks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias, assert_never

from msgspec import Struct
from msgspec.structs import replace

from spectre.errors import Conflict, Invalid, NotFound, SpectreError, join, nearest, quote
from spectre.generations.bindings import StateBinding
from spectre.generations.instances import Activation, BindingPointer, InstanceRecord
from spectre.skills.definitions import Candidate
from spectre.values.canonical import digest_of
from spectre.values.portable import Value, check_integer, check_name, copy, measure


class Init(Struct, frozen=True):
    """Begin a Skill's state, with no parent."""

    schema_ref: str
    state: Value


class Fork(Struct, frozen=True):
    """A child of the selected branch, with its schema and this value."""

    schema_ref: str
    state: Value
    expected_revision: int | None = None


class Carry(Struct, frozen=True):
    """A fork whose value is the selected branch's own, read in the activation's commit."""


class Migrate(Struct, frozen=True):
    """A child of any retained branch, with this value. Its schema may differ from its parent's."""

    source_branch_id: str
    schema_ref: str
    state: Value
    expected_revision: int | None = None


class Resume(Struct, frozen=True):
    """Select a dormant branch of the Definition again, as it was left."""

    branch_id: str | None = None


class Abandon(Struct, frozen=True):
    """Give up a dormant branch of the Definition, and go on with no state."""

    branch_id: str | None = None


Transition: TypeAlias = Init | Fork | Carry | Migrate | Resume | Abandon
EVERY_SKILL = "*"
_ARGUMENT = "skill_state_transitions"


def activate(
    record: InstanceRecord,
    bindings: Sequence[StateBinding],
    candidate: Candidate,
    transitions: Mapping[str, Transition],
    now: datetime,
    provenance: Value = None,
    unchanged: Collection[str] = (),
) -> tuple[InstanceRecord, list[StateBinding]]:
    """The Instance after an activation, and the bindings that changed.

    Those that went dormant come first, because the store allows a Skill only one active branch at a time.
    The `unchanged` Skills go on with the state that they have, unless a transition names them.
    """
    target = candidate.definition_ref
    record.require(target, None, "active", "draining")
    _check_transitions(transitions, candidate)
    measure(provenance, "provenance")

    chosen: list[StateBinding] = []
    for skill_id in candidate.skills:
        own = [binding for binding in bindings if binding.skill_id == skill_id]
        branches = _Branches(record, skill_id, target, own, now, provenance)
        transition = transitions.get(skill_id)
        if transition is None and skill_id in unchanged:
            branch = branches.as_it_is()
        else:
            branch = branches.choose(transition or branches.applicable(transitions.get(EVERY_SKILL)))
        if branch:
            chosen.append(branch)
    pointers = {branch.skill_id: BindingPointer.to(branch) for branch in chosen if branch.status == "active"}
    superseded = [
        binding.changed(record.fencing_token, now, status="dormant")
        for binding in bindings
        if binding.status == "active" and pointers.get(binding.skill_id) != BindingPointer.to(binding)
    ]
    activation = Activation(
        generation=record.generation + 1,
        definition_ref=target,
        candidate_ref=candidate.ref,
        agent=candidate.agent,
        bindings=pointers,
        without_state=[skill_id for skill_id in candidate.skills if skill_id not in pointers],
        fencing_token=record.fencing_token,
        activated_at=now,
        provenance=copy(provenance),
    )
    lifecycle = {ref: "draining" if status == "active" else status for ref, status in record.lifecycle.items()}
    return replace(record, activation=activation, lifecycle=lifecycle | {target: "active"}), superseded + chosen


def _check_transitions(transitions: Mapping[str, Transition], candidate: Candidate) -> None:
    """Refuse malformed transitions. These checks do not depend on the Instance's branches."""
    if not isinstance(transitions, Mapping):
        raise Invalid.at(_ARGUMENT, "wrong_type", "must be a map from Skill ids to transitions")
    for skill_id, transition in transitions.items():
        at = join(_ARGUMENT, skill_id)
        if skill_id != EVERY_SKILL and skill_id not in candidate.skills:
            hint = nearest(str(skill_id), candidate.skills)
            raise Invalid.at(at, "unknown_skill", f"the Definition has no such Skill{hint}")
        if not isinstance(transition, Transition):
            raise Invalid.at(at, "wrong_type", "must be Init, Fork, Carry, Migrate, Resume or Abandon")
        if isinstance(transition, Init | Fork | Migrate):
            check_name(transition.schema_ref, join(at, "schema_ref"))
            measure(transition.state, join(at, "state"))
        if isinstance(transition, Fork | Migrate) and transition.expected_revision is not None:
            check_integer(transition.expected_revision, join(at, "expected_revision"), least=0)


@dataclass
class _Branches:
    """One Skill's branches, as the activation of the Definition `target` finds them."""

    record: InstanceRecord
    skill_id: str
    target: str
    branches: list[StateBinding]
    now: datetime
    provenance: Value

    def __post_init__(self) -> None:
        self.selected = next((branch for branch in self.branches if branch.status == "active"), None)
        targets = [
            each for each in self.branches if each.definition_ref == self.target and each.retention == "retained"
        ]
        # If the target is already active, its branch stays selected unless a transition says otherwise.
        self.kept = self.selected if self.selected in targets else None
        self.dormant = [branch for branch in targets if branch.status == "dormant"]

    def applicable(self, transition: Transition | None) -> Transition | None:
        """The transition that was given for every Skill, or None if it cannot apply to this one."""
        match transition:
            case Init():
                fits = not (self.dormant or self.kept)
            case Fork():
                fits = self.selected is not None and self.selected.state_schema_ref == transition.schema_ref
            case Migrate():
                fits = any(branch.branch_id == transition.source_branch_id for branch in self.branches)
            case Resume() | Abandon():
                fits = any(transition.branch_id in (None, branch.branch_id) for branch in self.dormant)
            case Carry() | None:
                fits = self.selected is not None
        return transition if fits else None

    def as_it_is(self) -> StateBinding | None:
        """The selected branch, carried over if it is another Definition's."""
        return self.kept or (self.choose(Carry()) if self.selected else None)

    def choose(self, transition: Transition | None) -> StateBinding | None:
        """The branch that a transition selects, or the one that it abandons."""
        token = self.record.fencing_token
        match transition:
            case None:
                if self.dormant and not self.kept:
                    raise self._needs_choice("has dormant state for this Definition")
                return self.kept
            case Init(schema_ref, state):
                if self.dormant or self.kept:
                    raise self._needs_choice("already has state for this Definition, so Init is refused")
                return self._child(None, schema_ref, state)
            case Carry():
                source = self._selected()
                return self._child(source, source.state_schema_ref, source.state)
            case Fork(schema_ref, state, expected_revision):
                if (source := self._selected()).state_schema_ref != schema_ref:
                    fault = f"has the schema {quote(source.state_schema_ref)}; use Migrate to change it"
                    raise self._refusal("schema_mismatch", fault)
                return self._child(source, schema_ref, state, expected_revision)
            case Migrate(source_branch_id, schema_ref, state, expected_revision):
                return self._child(self._retained(source_branch_id), schema_ref, state, expected_revision)
            case Resume(branch_id):
                return self._dormant(branch_id).changed(token, self.now, status="active")
            case Abandon(branch_id):
                return self._dormant(branch_id).changed(token, self.now, retention="abandoned")
            case _:
                assert_never(transition)

    def _selected(self) -> StateBinding:
        if self.selected is None:
            raise self._refusal("no_source_branch", "has no selected branch to fork; use Init or Migrate")
        return self.selected

    def _retained(self, branch_id: str) -> StateBinding:
        branch = next((branch for branch in self.branches if branch.branch_id == branch_id), None)
        if branch is None:
            raise self._refusal("unknown_branch", f"has no branch {quote(branch_id)}", NotFound)
        if branch.retention != "retained":
            raise self._refusal("branch_not_retained", f"cannot use {quote(branch_id)}, which is {branch.retention}")
        return branch

    def _dormant(self, branch_id: str | None) -> StateBinding:
        if branch_id is None and len(self.dormant) > 1:
            raise self._needs_choice("has several dormant branches for this Definition, so one must be named")
        branch = next(iter(self.dormant), None) if branch_id is None else self._retained(branch_id)
        if branch is None or branch not in self.dormant:
            raise self._refusal("no_dormant_branch", "has no such dormant branch for this Definition")
        return branch

    def _child(
        self, parent: StateBinding | None, schema_ref: str, state: Value, expected_revision: int | None = None
    ) -> StateBinding:
        if parent and expected_revision is not None:
            parent.expect(revision=expected_revision)
        generation = 1 + max((branch.state_generation for branch in self.branches), default=0)
        parent_id = parent.branch_id if parent else None
        return StateBinding(
            skill_id=self.skill_id,
            state_schema_ref=schema_ref,
            state_generation=generation,
            branch_id=digest_of([self.record.id, self.skill_id, generation, parent_id, self.target, schema_ref])[:16],
            parent_branch_id=parent_id,
            definition_ref=self.target,
            revision=0,
            fencing_token=self.record.fencing_token,
            status="active",
            retention="retained",
            state=copy(state),
            created_at=self.now,
            updated_at=self.now,
            provenance=copy(self.provenance),
        ).sealed()

    def _needs_choice(self, fault: str) -> SpectreError:
        branches = [branch.branch_id for branch in self.dormant]
        choices = ["Resume", "Abandon"] if branches else []
        if self.selected:
            choices += ["Fork", "Carry"]
        choices.append("Migrate")
        described = ", ".join(
            f"{branch.branch_id} (generation {branch.state_generation}, {quote(branch.state_schema_ref)})"
            for branch in self.dormant
        )
        advice = f"{fault}; dormant branches: {described or 'none'}; choose one of {', '.join(choices)}"
        return self._refusal("state_choice_required", advice, branches=branches, choices=choices)

    def _refusal(self, code: str, fault: str, kind: type[SpectreError] = Conflict, **details: Value) -> SpectreError:
        message = f"the Skill {quote(self.skill_id)} {fault}"
        return kind(message, code=code, details={"skill_id": self.skill_id, **details})
