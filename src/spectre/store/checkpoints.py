"""An Instance as one JSON document, and back."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spectre.engine.events import Event, Paused, Started
from spectre.engine.state import STATUSES
from spectre.engine.transitions import begin, recovery, replay
from spectre.errors import Conflict, Invalid, NotFound, SpectreError, quote
from spectre.generations.bindings import StateBinding
from spectre.generations.instances import Activation, InstanceRecord, Lifecycle
from spectre.skills.definitions import Candidate, Definition
from spectre.skills.handoffs import FlowEvent, Handoff
from spectre.skills.materialization import Materialization
from spectre.store import catalog, commits, instances, loops
from spectre.store.database import Transaction
from spectre.store.records import PRUNED, Commit, LoopRow, StoredLoop, commit_of, decode_events
from spectre.values.canonical import digest, digest_of
from spectre.values.portable import Value, check_name, decode, encode

SCHEMA_VERSION = 4
_SINCE = {
    "instance": 1,
    "fencing_token": 1,
    "loops": 1,
    "definitions": 1,
    "activation": 2,
    "lifecycle": 3,
    "events": 3,
    "skill_states": 4,
}


class _Entry(Struct, forbid_unknown_fields=True):
    epoch: int
    events: list[Event]


class _Loop(Struct, forbid_unknown_fields=True):
    """A loop with no journal is a tombstone."""

    id: str
    agent: str
    definition_ref: str
    skill_id: str
    work: str
    input_digest: str
    writes_state: bool
    branch_id: str | None
    created_us: int
    updated_at: int
    epoch: int
    journal: list[_Entry]
    evidence: list[dict[str, Value]]


class _Published(Struct, forbid_unknown_fields=True):
    definition: dict[str, Value]
    candidates: list[Candidate]


class _Sections(Struct):
    instance: str
    fencing_token: int
    loops: list[_Loop]
    definitions: list[_Published]
    activation: Activation | None = None
    lifecycle: dict[str, Lifecycle] | None = None
    events: list[FlowEvent] = []
    skill_states: list[StateBinding] = []


_SHARED = [name for name in _Loop.__struct_fields__ if name in LoopRow.__struct_fields__]


def checkpoint(tx: Transaction, instance: str) -> dict[str, Value]:
    if (record := instances.find(tx, instance)) is None:
        raise NotFound(f"the store has no Instance {quote(instance)}", code="unknown_instance")
    saved = [
        _Loop(
            **{name: getattr(row, name) for name in _SHARED if name != "writes_state"},
            writes_state=bool(row.writes_state),
            journal=[_Entry(epoch, decode_events(body)) for epoch, body in loops.commits(tx, row.key)],
            evidence=loops.evidence(tx, row.key),
        )
        for row in loops.listing(tx, [*STATUSES, PRUNED], 2**53, instance=instance)
    ]
    refs = sorted({*record.lifecycle, *(loop.definition_ref for loop in saved if loop.journal)})
    published = [_Published(catalog.definition(tx, ref).to_data(), catalog.candidates(tx, ref)) for ref in refs]
    events, bindings = instances.events(tx, instance), instances.bindings(tx, instance)
    sections = decode(
        encode(
            _Sections(
                instance, record.fencing_token, saved, published, record.activation, record.lifecycle, events, bindings
            )
        )
    )
    return {
        "schema_version": SCHEMA_VERSION,
        **sections,
        "digests": {name: digest_of(part) for name, part in sections.items()},
    }


class Restoration:
    """A checkpoint that has been read and checked in full, before anything is written."""

    def __init__(self, document: Value, now: int) -> None:
        try:
            self._sections = sections = _read(document)
            self.instance = check_name(sections.instance, "instance")
            self._definitions = {
                each.ref: each for each in (Definition.from_data(p.definition) for p in sections.definitions)
            }
            self._record = self._instance_record()
            self._loops = [self._rebuild(loop, now) for loop in sections.loops]
            self._check_references()
        except Invalid as error:
            raise Invalid(
                f"the checkpoint cannot be restored: {error.message}", code=error.code, problems=error.problems
            ) from None
        except (
            SpectreError,
            msgspec.MsgspecError,
            LookupError,
            ValueError,
            TypeError,
            AttributeError,
            AssertionError,
        ) as error:
            raise Invalid(f"the checkpoint is damaged: {type(error).__name__}: {error}", code="corrupt") from None

    def write(self, tx: Transaction) -> None:
        if not instances.create(tx, self._record):
            raise Conflict(f"the store already has the Instance {quote(self.instance)}", code="instance_exists")
        for published in self._sections.definitions:
            catalog.save_definition(tx, self._definitions[published.definition["ref"]])
            for candidate in published.candidates:
                catalog.save_candidate(tx, candidate)
        instances.save_bindings(tx, self.instance, self._sections.skill_states)
        for event in self._sections.events:
            instances.save_event(tx, self.instance, event)
        commits.insert(tx, [row for row, _ in self._loops])
        commits.append(tx, [commit for _, journal in self._loops for commit in journal])
        for loop in self._sections.loops:
            for late in loop.evidence:
                commits.keep_evidence(tx, (self.instance, loop.id), late)

    def _instance_record(self) -> InstanceRecord:
        activation, lifecycle = self._sections.activation, self._sections.lifecycle
        if lifecycle is None:
            lifecycle = {ref: "draining" for ref, definition in self._definitions.items() if not definition.shortcut}
            lifecycle |= {activation.definition_ref: "active"} if activation else {}
        if activation and not self._sections.skill_states:  # before schema 4 there is no state to point at
            activation = replace(
                activation, bindings={}, without_state=list(self._definitions[activation.definition_ref].skills)
            )
        return InstanceRecord(self.instance, activation, lifecycle, fencing_token=self._sections.fencing_token)

    def _rebuild(self, saved: _Loop, now: int) -> tuple[LoopRow, list[Commit]]:
        """Run the journal through the engine, which both checks it and gives the row and the snapshot."""
        fields: dict[str, Any] = {name: getattr(saved, name) for name in _SHARED}
        check_name(saved.id, "loops.id")
        if not saved.journal:
            return LoopRow(self.instance, program="", status=PRUNED, **fields), []
        definition, started = self._definitions[saved.definition_ref], saved.journal[0].events[0]
        skill = definition.skills[saved.skill_id]
        program = skill.programs[saved.work]
        assert isinstance(started, Started)
        Materialization.from_seal(definition, skill, started.input, started.seal)
        if saved.branch_id not in {binding.branch_id for binding in self._sections.skill_states}:
            fields["branch_id"] = None
        stored = StoredLoop(
            LoopRow(self.instance, program=program.digest, **fields),
            definition,
            program,
            started,
            begin(program, started),
        )
        journal: list[Commit] = []

        def add(entry: _Entry, at: int) -> StoredLoop:
            loop = replay(program, stored.loop, entry.events[0 if journal else 1 :])
            journal.append(
                commit_of(
                    replace(stored, row=replace(stored.row, epoch=entry.epoch)), entry.events, loop, at, release=True
                )
            )
            return journal[-1].after

        for entry in saved.journal:
            assert entry.events
            stored = add(entry, saved.updated_at)
        if not stored.loop.end:
            out = [item for item, visit in stored.loop.visits.items() if visit.is_out]
            lost = recovery(out, saved.updated_at) if out else []
            if events := lost + [Paused(now, restored=True)] * (not stored.loop.stopping):
                stored = add(_Entry(saved.epoch, events), now)
        newest = max((index for index, commit in enumerate(journal) if commit.snapshot), default=None)
        kept = [commit if index == newest else replace(commit, snapshot=None) for index, commit in enumerate(journal)]
        return replace(stored.row, epoch=saved.epoch), kept

    def _check_references(self) -> None:
        sections, activation = self._sections, self._record.activation
        for published in sections.definitions:
            for candidate in published.candidates:
                again = Candidate.of(
                    self._definitions[published.definition["ref"]], candidate.provenance, candidate.published_at
                )
                _require(candidate == again, "definitions", "a Candidate does not match its ref")
        for event in sections.events:
            Handoff.from_data(event.handoff)
        owners = {binding.verified().definition_ref for binding in sections.skill_states}
        _require({*owners, *self._record.lifecycle} <= self._definitions.keys(), "definitions", "one is missing")
        _require(len({loop.id for loop in sections.loops}) == len(sections.loops), "loops", "an id appears twice")
        active = sorted((each.skill_id, each.branch_id) for each in sections.skill_states if each.status == "active")
        pointers = sorted((name, each.branch_id) for name, each in activation.bindings.items()) if activation else []
        _require(active == pointers, "skill_states", "the active branches are not those of the Activation")


def _read(document: Value) -> _Sections:
    version = document.get("schema_version") if type(document) is dict else None
    if type(version) is not int or not 1 <= version <= SCHEMA_VERSION:
        raise Invalid.at("schema_version", "unknown_schema", f"must be 1 to {SCHEMA_VERSION}, and is {quote(version)}")
    expected = [name for name, since in _SINCE.items() if since <= version]
    for name in sorted(document.keys() ^ {*expected, "schema_version", "digests"}):
        _require(False, name, "is missing" if name not in document else f"is not part of schema {version}")
    for name in expected:
        if document["digests"].get(name) != digest(document[name]):
            raise Invalid.at(name, "digest_mismatch", "does not match its digest")
    return msgspec.json.decode(encode(document), type=_Sections)


def _require(holds: bool, at: str, fault: str) -> None:
    if not holds:
        raise Invalid.at(at, "corrupt", fault)
