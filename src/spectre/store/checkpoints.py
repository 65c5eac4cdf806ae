"""Taking an Instance out of a store as a checkpoint, and putting one in."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from spectre.engine.events import ENGINE, Event, Paused, Started
from spectre.engine.state import STATUSES, Loop
from spectre.engine.transitions import advance_all, begin, check_start, judge_all, newer_engine, recovery, walk
from spectre.errors import Conflict, Invalid, NotFound, join, quote
from spectre.generations.checkpoints import Checkpoint, Entry, Published, SavedActivation, SavedLoop, Sections, require
from spectre.rehearsal.export import export
from spectre.skills.definitions import Definition
from spectre.skills.materialization import Materialization
from spectre.store import catalog, commits, instances, loops
from spectre.store.damage import Corrupt, reading, unreadable_definition
from spectre.store.database import Transaction
from spectre.store.records import PRUNED, Commit, LoopRow, StoredLoop, commit_of
from spectre.values.meter import pace
from spectre.values.portable import Value, is_name
from spectre.views.history import HistoryEntry, history

_COLUMNS = [name for name in SavedLoop.__struct_fields__ if name in LoopRow.__struct_fields__]
_EVENT = 20_000  # units of work


class Rows:
    """An Instance's rows as they stood at one moment. Journals and Definitions are decoded after the transaction."""

    def __init__(self, tx: Transaction, instance: str) -> None:
        if (record := instances.find(tx, instance)) is None:
            raise NotFound(f"the store has no Instance {quote(instance)}", code="unknown_instance")
        rows = loops.listing(tx, [*STATUSES, PRUNED], 2**53, instance=instance)
        self._loops = [(row, list(loops.commits(tx, row.key)), loops.evidence(tx, row)) for row in rows]
        self._users = {row.definition_ref: row.id for row in rows if row.status != PRUNED}
        self._definitions = {}
        for ref in sorted({*record.lifecycle, *self._users}):
            with self._reading_definition(ref):
                self._definitions[ref] = catalog.definition_body(tx, ref), catalog.candidates(tx, ref)
        self._record, self._activations = record, instances.activations(tx, instance)
        self._events, self._bindings = instances.events(tx, instance), instances.bindings(tx, instance)

    def to_document(self) -> dict[str, Value]:
        """Refuses a loop that could not be restored, and names it."""
        definitions = {}
        for ref, (body, _) in self._definitions.items():
            with self._reading_definition(ref):
                definitions[ref] = catalog.parse_definition(ref, body)
        return Sections(
            instance=self._record.id,
            fencing_token=self._record.fencing_token,
            loops=[_saved(row, journal, late, definitions) for row, journal, late in self._loops],
            definitions=[Published(definitions[ref].to_data(), found) for ref, (_, found) in self._definitions.items()],
            activation=SavedActivation.of(*self._activations) if self._activations else None,
            lifecycle=self._record.lifecycle,
            events=self._events,
            skill_states=self._bindings,
        ).to_document()

    @contextmanager
    def _reading_definition(self, ref: str) -> Iterator[None]:
        try:
            yield
        except (Invalid, NotFound) as error:
            if ref not in self._users:
                raise
            raise unreadable_definition(self._users[ref], error) from None


def _saved(
    row: LoopRow, commits: list[tuple[int, bytes]], evidence: list[Value], definitions: Mapping[str, Definition]
) -> SavedLoop:
    if row.damage:
        raise Corrupt(f"the loop {quote(row.id)} is corrupt; resume it, or stop and prune it ({row.damage})")
    journal = []
    if row.engine > ENGINE and row.status != PRUNED:
        raise newer_engine(row.engine)
    if row.status != PRUNED:
        with reading("the journal of", row.id):
            if len(commits) != row.revision:
                raise Invalid("an entry is missing")
            journal = [Entry(epoch, loops.decoded(body)) for epoch, body in commits]
            program = definitions[row.definition_ref].skills[row.skill_id].programs[row.work]
            for _ in walk(program, (event for entry in journal for event in entry.events)):
                pace(_EVENT)
    columns = _columns(replace(row, writes_state=bool(row.writes_state)))  # SQLite has no booleans
    return SavedLoop(**columns, journal=journal, evidence=evidence)


def _columns(loop: LoopRow | SavedLoop) -> dict[str, Any]:
    return {name: getattr(loop, name) for name in _COLUMNS}


class Restoration:
    """A checkpoint that has been read and checked in full, before anything is written."""

    def __init__(self, document: Value, now: int) -> None:
        self._rows: list[LoopRow] = []
        self._commits: list[Commit] = []
        try:
            self._checkpoint = Checkpoint.read(document)
            self.instance = self._checkpoint.sections.instance
            for index, saved in enumerate(self._checkpoint.sections.loops):
                self._add(saved, now, join("loops", index))
        except Invalid as error:
            message = f"the checkpoint cannot be restored: {error.message}"
            raise Invalid(message, code=error.code, problems=error.problems) from None

    def write(self, tx: Transaction) -> None:
        saved = self._checkpoint.sections
        if not instances.create(tx, self._checkpoint.record):
            raise Conflict(f"the store already has the Instance {quote(self.instance)}", code="instance_exists")
        for definition in self._checkpoint.definitions.values():
            catalog.save_definition(tx, definition)
        for published in saved.definitions:
            for candidate in published.candidates:
                catalog.save_candidate(tx, candidate)
        for activation in saved.activation.all() if saved.activation else ():
            instances.save_activation(tx, self.instance, activation)
        instances.save_bindings(tx, self.instance, saved.skill_states)
        for event in saved.events:
            instances.save_event(tx, self.instance, event)
        commits.restore(tx, self._rows, self._commits)
        for loop in saved.loops:
            for late in loop.evidence:
                commits.keep_evidence(tx, (self.instance, loop.id), late)

    def _add(self, saved: SavedLoop, now: int, at: str) -> None:
        row = LoopRow(self.instance, program="", status=PRUNED, **_columns(saved))
        if saved.journal:
            try:
                journal = _Journal(row, self._checkpoint.definitions[saved.definition_ref], saved, now)
            except Exception as error:  # the engine trusts its journal, so a false one can break it in any way
                reason = error.message if isinstance(error, Invalid) else type(error).__name__
                raise Invalid.at(at, "corrupt", f"the journal of {quote(saved.id)} does not run: {reason}") from error
            row = journal.stored.row
            self._commits += journal.commits
        self._rows.append(row)


class _Journal:
    """A saved loop run through the engine, which both checks it and gives its row and its commits."""

    def __init__(self, row: LoopRow, definition: Definition, saved: SavedLoop, now: int) -> None:
        skill, started = definition.skills[saved.skill_id], saved.journal[0].events[0]
        program = skill.programs[saved.work]
        if not isinstance(started, Started):
            raise Invalid("it has no start")
        sealed = Materialization.from_seal(definition, skill, started.input, started.seal)
        require((sealed.program, sealed.limits) == (program, started.limits), "", "its start is not the sealed one")
        require(started.origin or saved.input_digest == sealed.projection["input_digest"], "", "its input differs")
        require(saved.rerun_of == (started.origin and started.origin.loop_id), "", "its origin differs")

        if not started.origin:
            check_start(program, started.input)
        row = replace(row, program=program.digest, engine=started.engine)
        self.stored = self._unborn = StoredLoop(row, definition, program, started, begin(program, started))
        self.commits: list[Commit] = []
        self._snapshot_at: int | None = None
        for entry in saved.journal:
            self._commit(entry.events, entry.epoch, saved.updated_at)
        if halt := _halt(self.stored.loop, saved.updated_at, now):
            self._commit([event for _, event, _ in judge_all(program, self.stored.loop, halt)], saved.epoch, now)
        self.stored = replace(self.stored, row=replace(self.stored.row, epoch=saved.epoch))

        # Whatever is restored must be readable.
        self.stored.view()
        events = [event for entry in saved.journal for event in entry.events]
        deque(history(program, events), maxlen=0)
        export(program, events)
        for late in msgspec.convert(saved.evidence, list[HistoryEntry]):
            require(is_name(late.attempt_id) and late.at.tzinfo, "", "its evidence is damaged")

    def _commit(self, events: list[Event], epoch: int, at: int) -> None:
        pace(len(events) * _EVENT)
        before = replace(self.stored, row=replace(self.stored.row, epoch=epoch))
        loop = advance_all(before.program, before.loop, events if self.commits else events[1:])
        commit = commit_of(before, events, loop, at, release=True)
        self.stored = commit.after
        # Only the newest state and snapshot are kept, so memory follows the journal's size.
        if commit.snapshot:
            if self._snapshot_at is not None:
                self.commits[self._snapshot_at] = replace(self.commits[self._snapshot_at], snapshot=None)
            self._snapshot_at = len(self.commits)
        self.commits.append(replace(commit, after=replace(commit.after, loop=self._unborn.loop)))


def _halt(loop: Loop, last_commit: int, now: int) -> list[Event]:
    """The events that bring a restored loop to rest: what it had in flight is lost to it, and it is paused."""
    if loop.end:
        return []
    out = [item for item, visit in loop.visits.items() if visit.is_out]
    events = recovery(out, last_commit) if out else []
    return events if loop.stopping or (loop.paused and loop.restored) else [*events, Paused(now, restored=True)]
