"""Activation: which branch of each Skill's state a Definition gets. Nothing is copied or merged unasked."""

from collections.abc import Mapping, Sequence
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
from spectre.values.portable import Value, check_name, copy, measure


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
    """A child of any retained branch, with this value and, it may be, another schema."""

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


def activate(
    record: InstanceRecord,
    bindings: Sequence[StateBinding],
    candidate: Candidate,
    transitions: Mapping[str, Transition],
    now: datetime,
    provenance: Value = None,
) -> tuple[InstanceRecord, list[StateBinding]]:
    """The Instance after an activation, and the bindings that changed, those that went dormant first."""
    target = candidate.definition_ref
    record.require(target, None, "active", "draining")
    measure(provenance, "provenance")
    for skill_id, transition in transitions.items():
        at = join("skill_state_transitions", skill_id)
        if skill_id != "*" and skill_id not in candidate.skills:
            raise Invalid.at(
                at, "unknown_skill", f"the Definition has no such Skill{nearest(str(skill_id), candidate.skills)}"
            )
        if not isinstance(transition, Transition):
            raise Invalid.at(at, "wrong_type", "must be Init, Fork, Carry, Migrate, Resume or Abandon")
    chosen = {}
    for skill_id in candidate.skills:
        own = [binding for binding in bindings if binding.skill_id == skill_id]
        branches = _Branches(record, skill_id, target, own, now, copy(provenance))
        wildcard = transitions.get("*")
        chosen[skill_id] = branches.choose(
            transitions.get(skill_id, wildcard if wildcard and branches.fits(wildcard) else None)
        )
    selected = {skill_id: binding for skill_id, binding in chosen.items() if binding and binding.status == "active"}
    superseded = [
        binding.changed(status="dormant", fencing_token=record.fencing_token, updated_at=now)
        for binding in bindings
        if binding.status == "active" and selected.get(binding.skill_id) is not binding
    ]
    activation = Activation(
        generation=record.generation + 1,
        definition_ref=target,
        candidate_ref=candidate.ref,
        agent=candidate.agent,
        bindings={
            name: BindingPointer(b.branch_id, b.state_generation, b.state_schema_ref) for name, b in selected.items()
        },
        without_state=[skill_id for skill_id in chosen if skill_id not in selected],
        fencing_token=record.fencing_token,
        activated_at=now,
        provenance=copy(provenance),
    )
    lifecycle = {ref: "draining" if status == "active" else status for ref, status in record.lifecycle.items()}
    changed = superseded + [binding for binding in chosen.values() if binding]
    return replace(record, activation=activation, lifecycle=lifecycle | {target: "active"}), changed


@dataclass
class _Branches:
    """One Skill's branches, as the activation of `target` finds them."""

    record: InstanceRecord
    skill_id: str
    target: str
    all: list[StateBinding]
    now: datetime
    provenance: Value

    def __post_init__(self) -> None:
        self.selected = next((binding for binding in self.all if binding.status == "active"), None)
        self.kept = self.selected if self.selected and self.selected.definition_ref == self.target else None
        self.dormant = [
            b for b in self.all if (b.definition_ref, b.status, b.retention) == (self.target, "dormant", "retained")
        ]

    def fits(self, transition: Transition) -> bool:
        match transition:
            case Init():
                return not (self.dormant or self.kept)
            case Fork():
                return self.selected is not None and self.selected.state_schema_ref == transition.schema_ref
            case Carry():
                return self.selected is not None
            case Migrate():
                return any(binding.branch_id == transition.source_branch_id for binding in self.all)
            case Resume() | Abandon():
                return any(transition.branch_id in (None, binding.branch_id) for binding in self.dormant)

    def choose(self, transition: Transition | None) -> StateBinding | None:
        """The branch that a transition selects, or the one that it abandons."""
        match transition:
            case None:
                if self.dormant and not self.kept:
                    raise self._needs_choice("has dormant state for this Definition")
                return self.kept
            case Init():
                if not self.fits(transition):
                    raise self._needs_choice("already has state for this Definition, so Init is refused")
                return self._child(None, transition.schema_ref, transition.state, None)
            case Fork() | Carry():
                if (source := self.selected) is None:
                    raise self._refusal(
                        Conflict, "no_source_branch", "has no selected branch to fork; use Init or Migrate"
                    )
                if isinstance(transition, Carry):
                    return self._child(source, source.state_schema_ref, source.state, None)
                if not self.fits(transition):
                    raise self._refusal(
                        Conflict,
                        "schema_mismatch",
                        f"has the schema {quote(source.state_schema_ref)}; use Migrate to change it",
                    )
                return self._child(source, transition.schema_ref, transition.state, transition.expected_revision)
            case Migrate():
                source = self._retained(transition.source_branch_id)
                return self._child(source, transition.schema_ref, transition.state, transition.expected_revision)
            case Resume():
                return self._dormant(transition.branch_id).changed(status="active", **self._stamp())
            case Abandon():
                branch = self._dormant(transition.branch_id)
                return branch.changed(retention="abandoned", revision=branch.revision + 1, **self._stamp())
            case _:
                assert_never(transition)

    def _retained(self, branch_id: str) -> StateBinding:
        branch = next((binding for binding in self.all if binding.branch_id == branch_id), None)
        if branch is None:
            raise self._refusal(NotFound, "unknown_branch", f"has no branch {quote(branch_id)}")
        if branch.retention != "retained":
            raise self._refusal(
                Conflict, "branch_not_retained", f"cannot use {quote(branch_id)}, which is {branch.retention}"
            )
        return branch

    def _dormant(self, branch_id: str | None) -> StateBinding:
        if branch_id is None and len(self.dormant) > 1:
            raise self._needs_choice("has several dormant branches for this Definition, so one must be named")
        branch = next(iter(self.dormant), None) if branch_id is None else self._retained(branch_id)
        if branch is None or branch not in self.dormant:
            raise self._refusal(Conflict, "no_dormant_branch", "has no such dormant branch for this Definition")
        return branch

    def _child(
        self, parent: StateBinding | None, schema_ref: str, state: Value, expected_revision: int | None
    ) -> StateBinding:
        if parent and expected_revision is not None:
            parent.expect(revision=expected_revision)
        at = join("skill_state_transitions", self.skill_id)
        measure(state, join(at, "state"))
        generation = 1 + max((binding.state_generation for binding in self.all), default=0)
        parent_id = parent.branch_id if parent else None
        identity = [
            self.record.id,
            self.skill_id,
            generation,
            parent_id,
            self.target,
            check_name(schema_ref, join(at, "schema_ref")),
        ]
        return StateBinding(
            skill_id=self.skill_id,
            state_schema_ref=schema_ref,
            state_generation=generation,
            branch_id=digest_of(identity)[:16],
            parent_branch_id=parent_id,
            definition_ref=self.target,
            revision=0,
            status="active",
            retention="retained",
            state=copy(state),
            created_at=self.now,
            provenance=self.provenance,
            **self._stamp(),
        ).changed()

    def _stamp(self) -> dict[str, Value]:
        return {"fencing_token": self.record.fencing_token, "updated_at": self.now}

    def _refusal(self, kind: type[SpectreError], code: str, fault: str, **details: Value) -> SpectreError:
        return kind(
            f"the Skill {quote(self.skill_id)} {fault}", code=code, details={"skill_id": self.skill_id, **details}
        )

    def _needs_choice(self, fault: str) -> SpectreError:
        branches = [binding.branch_id for binding in self.dormant]
        choices = ["Resume", "Abandon"] * bool(branches) + ["Fork", "Carry"] * bool(self.selected) + ["Migrate"]
        listed = ", ".join(
            f"{b.branch_id} (generation {b.state_generation}, {quote(b.state_schema_ref)})" for b in self.dormant
        )
        advice = f"{fault}; dormant branches: {listed or 'none'}; choose one of {', '.join(choices)}"
        return self._refusal(Conflict, "state_choice_required", advice, branches=branches, choices=choices)
