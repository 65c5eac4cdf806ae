"""The checkpoint document: its sections, their digests, and how they must agree with one another."""

from collections.abc import Hashable, Iterable
from typing import Annotated, Self, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from spectre.contracts.rates import Quota
from spectre.engine.events import Event
from spectre.errors import Invalid, Problem, join, quote
from spectre.generations.bindings import StateBinding
from spectre.generations.instances import Activation, BindingPointer, InstanceRecord, Lifecycle
from spectre.schedules.rules import Plan, Standing
from spectre.skills.definitions import Candidate, Definition
from spectre.skills.handoffs import FlowEvent, Handoff
from spectre.values.canonical import digest_of
from spectre.values.portable import MAX_DEPTH, Value, check_integer, check_name, decode, encode, is_name, measure

SCHEMA_VERSION = 5
_ADDED_BY_SCHEMA = {
    1: ["instance", "fencing_token", "loops", "definitions"],
    2: ["activation"],
    3: ["lifecycle", "events"],
    4: ["skill_states"],
    5: ["schedules", "quota"],
}
_Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**53)]


class Entry(Struct, forbid_unknown_fields=True):
    """One commit of a loop."""

    epoch: _Count
    events: Annotated[list[Event], Meta(min_length=1)]


class SavedLoop(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A loop in a checkpoint. A pruned loop has no journal, and is saved so that its id stays taken."""

    id: str
    agent: str
    definition_ref: str
    skill_id: str
    work: str
    input_digest: str
    writes_state: bool
    branch_id: str | None
    rerun_of: str | None
    created_us: _Count
    updated_at: _Count
    epoch: _Count
    journal: list[Entry]
    evidence: list[dict[str, Value]]
    generation: _Count | None = None
    """For a root with children: the Activation whose branches they are pinned to. The rest of a tree's shape, and the
    reports on their way, follow from the journals."""


class SavedSchedule(Struct, forbid_unknown_fields=True):
    id: str
    agent: str
    plan: Plan
    standing: Standing
    last_loop: str | None


class Published(Struct, forbid_unknown_fields=True):
    definition: dict[str, Value]
    candidates: list[Candidate]


class SavedActivation(Activation, frozen=True, kw_only=True):
    earlier: list[Activation] = []
    """Newest first."""

    @classmethod
    def of(cls, present: Activation, *earlier: Activation) -> "SavedActivation":
        return cls(**asdict(present), earlier=list(earlier))

    def all(self) -> list[Activation]:
        return [Activation(**{name: getattr(self, name) for name in Activation.__struct_fields__}), *self.earlier]


class Sections(Struct):
    instance: str
    fencing_token: _Count
    loops: list[SavedLoop]
    definitions: list[Published]
    activation: SavedActivation | None = None
    lifecycle: dict[str, Lifecycle] = {}
    events: list[FlowEvent] = []
    skill_states: list[StateBinding] = []
    schedules: list[SavedSchedule] = []
    quota: Quota | None = None
    """The Instance's own. What it has spent in the present window is not saved."""

    def to_document(self) -> dict[str, Value]:
        """Schema 4 if that holds it all, since the specification names that one and older readers take it."""
        sections, version = decode(encode(self)), SCHEMA_VERSION
        if all(sections[name] in (None, []) for name in _ADDED_BY_SCHEMA[5]):
            sections, version = {name: part for name, part in sections.items() if name not in _ADDED_BY_SCHEMA[5]}, 4
        digests = {name: digest_of(section) for name, section in sections.items()}
        return {"schema_version": version, **sections, "digests": digests}


class Checkpoint(Struct):
    """A document of any schema, checked and converted to the present one. Its journals are checked on restoring."""

    sections: Sections
    definitions: dict[str, Definition]

    @classmethod
    def read(cls, document: Value) -> Self:
        version = _check_digests(document)
        try:
            sections = msgspec.json.decode(encode(document), type=Sections)
        except msgspec.ValidationError as error:
            raise Invalid.at("", "corrupt", str(error)) from None
        definitions = [Definition.from_data(each.definition) for each in sections.definitions]
        checkpoint = cls(sections, {definition.ref: definition for definition in definitions})
        checkpoint._upgrade(version)
        check_name(sections.instance, "instance")
        checkpoint._check_definitions()
        checkpoint._check_activation()
        checkpoint._check_branches()
        checkpoint._check_loops()
        checkpoint._check_events()
        checkpoint._check_schedules()
        return checkpoint

    @property
    def record(self) -> InstanceRecord:
        """The Instance's record. It has no owner, so the first writer raises the fencing token."""
        saved = self.sections
        activation = saved.activation.all()[0] if saved.activation else None
        return InstanceRecord(
            saved.instance, activation, saved.lifecycle, fencing_token=saved.fencing_token, quota=saved.quota
        )

    def _upgrade(self, version: int) -> None:
        saved, activation = self.sections, self.sections.activation
        if version < 3:
            saved.lifecycle = {ref: "draining" for ref, each in self.definitions.items() if not each.shortcut}
            if activation:
                saved.lifecycle[activation.definition_ref] = "active"
        if version < 4:  # these schemas saved no Skill state, so nothing may refer to a branch
            for loop in saved.loops:
                loop.branch_id = None
            if activation:
                skills = self._definition(activation.definition_ref, "activation").skills
                saved.activation = replace(activation, bindings={}, without_state=list(skills))

    def _definition(self, ref: str, at: str) -> Definition:
        require(ref in self.definitions, at, f"needs the Definition {quote(ref)}, which is missing")
        return self.definitions[ref]

    def _check_definitions(self) -> None:
        _require_distinct((each.definition["ref"] for each in self.sections.definitions), "definitions", "a Definition")
        for published, definition in zip(self.sections.definitions, self.definitions.values(), strict=True):
            for candidate in published.candidates:
                intact = candidate == Candidate.of(definition, candidate.provenance, candidate.published_at)
                require(intact and candidate.published_at.tzinfo, "definitions", "has a damaged Candidate")
        for ref in self.sections.lifecycle:
            self._definition(ref, "lifecycle")

    def _check_activation(self) -> None:
        saved, activation = self.sections, self.sections.activation
        current = activation.definition_ref if activation else None

        agrees = all(status != "active" or ref == current for ref, status in saved.lifecycle.items())
        was_activated = current is None or saved.lifecycle.get(current) in ("active", "revoked")
        require(agrees and was_activated, "lifecycle", "does not agree with the Activation")
        active = [branch for branch in saved.skill_states if branch.status == "active"]
        _require_distinct((branch.skill_id for branch in active), "skill_states", "a Skill's active branch")
        pointers = {branch.skill_id: BindingPointer.to(branch) for branch in active}
        agrees = pointers == (activation.bindings if activation else {}) and all(
            (branch.definition_ref, branch.retention) == (current, "retained") for branch in active
        )
        require(agrees, "skill_states", "does not have just the active branches that the Activation points at")
        if activation:
            generations = [check_integer(each.generation, "activation.generation") for each in activation.all()]
            require(generations == sorted(set(generations), reverse=True), "activation.earlier", "is out of order")
            named = (activation.candidate_ref, activation.definition_ref, activation.agent)
            candidates = (each for published in saved.definitions for each in published.candidates)
            found = next((each for each in candidates if (each.ref, each.definition_ref, each.agent) == named), None)
            accounted = sorted([*pointers, *activation.without_state])
            require(found and sorted(found.skills) == accounted, "activation", "does not agree with any Candidate")
            require(activation.fencing_token <= saved.fencing_token, "fencing_token", "is behind the Activation's")

    def _check_branches(self) -> None:
        saved = self.sections
        _require_distinct(((b.skill_id, b.branch_id) for b in saved.skill_states), "skill_states", "a branch")
        _require_distinct(
            ((b.skill_id, b.state_generation) for b in saved.skill_states), "skill_states", "a generation"
        )
        generations = {(branch.skill_id, branch.branch_id): branch.state_generation for branch in saved.skill_states}
        for index, branch in enumerate(saved.skill_states):
            at = join("skill_states", index)
            check_name(branch.verified().branch_id, join(at, "branch_id"))
            generation = check_integer(branch.state_generation, join(at, "state_generation"))
            mounted = branch.definition_ref in saved.lifecycle
            require(mounted and branch.skill_id in self.definitions[branch.definition_ref].skills, at, "has no owner")
            if (parent := branch.parent_branch_id) is not None:
                require(generations.get((branch.skill_id, parent), generation) < generation, at, "has lost its parent")
            require(branch.fencing_token <= saved.fencing_token, "fencing_token", "is behind a branch's")

    def _check_loops(self) -> None:
        _require_distinct((loop.id for loop in self.sections.loops), "loops", "an id")
        ids = {loop.id for loop in self.sections.loops}
        owners = {(branch.skill_id, branch.branch_id): branch.definition_ref for branch in self.sections.skill_states}
        activations = self.sections.activation.all() if self.sections.activation else []
        activated = {each.generation: each.definition_ref for each in activations}
        for index, loop in enumerate(self.sections.loops):
            at = join("loops", index)
            names = (loop.id, loop.agent, loop.skill_id, loop.work, loop.input_digest)
            require(all(map(is_name, names)), at, "has a name that is empty, too long or not printable")
            require(loop.rerun_of is None or loop.rerun_of in ids, at, "is a rerun of a loop that is missing")
            if not loop.journal:
                require(not (loop.definition_ref or loop.evidence) and loop.branch_id is None, at, "has no journal")
                continue
            definition = self._definition(loop.definition_ref, at)
            skill = definition.skills.get(loop.skill_id)
            known = loop.agent == definition.agent and skill and loop.work in skill.programs
            require(known, at, "is no Work of its Definition")
            pinned = loop.branch_id is None or owners.get((loop.skill_id, loop.branch_id)) == definition.ref
            require(pinned, at, "is pinned to a branch that is missing")
            is_known = loop.generation is None or activated.get(loop.generation) == definition.ref
            require(is_known, at, "began under an Activation that is missing")
            require(all(entry.epoch <= loop.epoch for entry in loop.journal), at, "has an epoch behind its journal's")

    def _check_events(self) -> None:
        events = self.sections.events
        _require_distinct((Handoff.from_data(event.handoff).digest for event in events), "events", "a handoff")
        require(all(event.sequence == n for n, event in enumerate(events, 1)), "events", "has a gap in its sequence")

    def _check_schedules(self) -> None:
        _require_distinct((schedule.id for schedule in self.sections.schedules), "schedules", "an id")
        ids = {None, *(loop.id for loop in self.sections.loops)}
        for index, schedule in enumerate(self.sections.schedules):
            at = join("schedules", index)
            require(is_name(schedule.agent), at, "names no Agent")
            require(schedule.last_loop in ids, at, "has lost its last loop")


def _check_digests(document: Value) -> int:
    """Check that a document has just the sections of its schema, each intact, and give that schema's version."""
    version = document.get("schema_version") if type(document) is dict else None
    if type(version) is not int or version not in _ADDED_BY_SCHEMA:
        raise Invalid.at("schema_version", "unknown_schema", f"must be 1 to {SCHEMA_VERSION}, and is {quote(version)}")
    measure(document, limit=2**40, depth=2 * MAX_DEPTH)
    sections = [name for since, names in _ADDED_BY_SCHEMA.items() if since <= version for name in names]
    expected = ["schema_version", *sections, "digests"]
    problems = [Problem("missing_field", name, "is missing") for name in expected if name not in document]
    problems += [
        Problem("unknown_field", name, f"is no part of schema {version}") for name in document if name not in expected
    ]
    if not problems:
        digests = document["digests"] if type(document["digests"]) is dict else {}
        damaged = [name for name in sections if digests.get(name) != digest_of(document[name])]
        problems = [Problem("digest_mismatch", name, "does not match its digest") for name in damaged]
    if problems:
        raise Invalid(str(problems[0]), code=problems[0].code, problems=problems)
    return version


def require(holds: object, at: str, fault: str) -> None:
    if not holds:
        raise Invalid.at(at, "corrupt", fault)


def _require_distinct(keys: Iterable[Hashable], at: str, what: str) -> None:
    found = list(keys)
    require(len(set(found)) == len(found), at, f"has {what} twice")
