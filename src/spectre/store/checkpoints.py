"""Taking an Instance out of a store as a checkpoint, and putting one in."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from spectre.analysis.trees import WorkName
from spectre.engine.events import ENGINE, Event, Paused, Spawned, Started
from spectre.engine.funding import as_share
from spectre.engine.state import STATUSES, Loop, mark
from spectre.engine.transitions import advance_all, begin, check_start, judge_all, newer_engine, recovery, walk
from spectre.engine.visits import target_of
from spectre.errors import Conflict, Invalid, NotFound, join, quote
from spectre.generations.checkpoints import (
    Checkpoint,
    Entry,
    Published,
    SavedActivation,
    SavedLoop,
    SavedSchedule,
    Sections,
    require,
)
from spectre.rehearsal.export import export
from spectre.schedules.rules import check_id
from spectre.schedules.views import view_of
from spectre.skills.definitions import Definition
from spectre.skills.materialization import Materialization
from spectre.store import catalog, commits, instances, loops, quotas, schedules
from spectre.store.damage import Corrupt, reading, unreadable_definition
from spectre.store.database import Transaction
from spectre.store.records import PRUNED, Commit, LoopRow, StoredLoop, commit_of
from spectre.store.reports import Report, SendReport
from spectre.store.schedules import ScheduleRow
from spectre.store.trees import as_child
from spectre.values.labels import check_labels
from spectre.values.meter import pace
from spectre.values.portable import Value, encode, is_name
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
        self._schedules = schedules.page(tx, instance)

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
            schedules=list(map(_saved_schedule, self._schedules)),
            quota=self._record.quota,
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
        pruned = f"its root {quote(row.root)}" if row.root else "it"
        raise Corrupt(f"the loop {quote(row.id)} is corrupt; resume it, or stop and prune {pruned} ({row.damage})")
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
    generation = row.generation if journal and row.lineage and not row.parent else None
    writes_state = bool(row.writes_state)  # SQLite has no booleans
    columns = _columns(replace(row, writes_state=writes_state, generation=generation))
    return SavedLoop(**columns, journal=journal, evidence=evidence)


def _saved_schedule(row: ScheduleRow) -> SavedSchedule:
    row.require_sound()
    return SavedSchedule(row.id, row.agent, row.read_plan(), row.read_standing(), row.last_loop)


def _restored_schedule(instance: str, saved: SavedSchedule, now: int, at: str) -> ScheduleRow:
    """It is paused, since the original may still be ticking."""
    standing = replace(saved.standing, paused=True)
    try:
        view_of((instance, check_id(saved.id)), saved.plan.checked(), standing, saved.last_loop, now)
    except (Invalid, ValueError, OverflowError) as error:
        raise Invalid.at(
            at, "corrupt", error.message if isinstance(error, Invalid) else "has a time out of range"
        ) from None
    return ScheduleRow(instance, saved.id, saved.agent, last_loop=saved.last_loop, plan=encode(saved.plan)).moved(
        standing
    )


def _columns(loop: LoopRow | SavedLoop) -> dict[str, Any]:
    return {name: getattr(loop, name) for name in _COLUMNS}


class Restoration:
    """A checkpoint that has been read and checked in full, before anything is written."""

    def __init__(self, document: Value, now: int) -> None:
        self._rows: list[LoopRow] = []
        self._commits: list[Commit] = []
        self._reports: list[Report] = []
        try:
            self._checkpoint = Checkpoint.read(document)
            self.instance = self._checkpoint.sections.instance
            self._add_all(self._checkpoint.sections.loops, now)
            self._schedules = [
                _restored_schedule(self.instance, saved, now, join("schedules", index))
                for index, saved in enumerate(self._checkpoint.sections.schedules)
            ]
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
        if saved.quota:
            quotas.take_turn(tx, self.instance, saved.quota)
        for event in saved.events:
            instances.save_event(tx, self.instance, event)
        commits.restore(tx, self._rows, self._commits)
        for report in self._reports:
            SendReport(report).apply(tx)
        for schedule in self._schedules:
            schedules.save(tx, schedule, None)
        for loop in saved.loops:
            for late in loop.evidence:
                commits.keep_evidence(tx, (self.instance, loop.id), late)

    def _add_all(self, saved: list[SavedLoop], now: int) -> None:
        """Roots first. A child is added once its parent's journal has been seen to start it."""
        places = {loop.id: index for index, loop in enumerate(saved)}
        unclaimed = {loop.id: loop for loop in saved if _is_child(loop)}
        pending: deque[tuple[SavedLoop, _Birth | None]] = deque((loop, None) for loop in saved if not _is_child(loop))
        lineages: set[str] = set()
        while pending:
            loop, birth = pending.popleft()
            at = join("loops", places[loop.id])
            for child in self._add(loop, birth, now, at):
                require(child.spawned.id in unclaimed, at, f"has lost its child {quote(child.spawned.id)}")
                pending.append((unclaimed.pop(child.spawned.id), child))
            if lineage := self._rows[-1].lineage:
                require(lineage not in lineages, at, "has the nonce of another loop")
                lineages.add(lineage)
        for id in unclaimed:
            raise Invalid.at(join("loops", places[id]), "corrupt", "is a child that no parent started")

    def _add(self, saved: SavedLoop, birth: "_Birth | None", now: int, at: str) -> "list[_Birth]":
        """Gives the children that it started."""
        row = LoopRow(self.instance, program="", status=PRUNED, **_columns(saved))
        if not saved.journal:
            self._rows.append(row)
            return []
        try:
            journal = _Journal(row, self._checkpoint.definitions[saved.definition_ref], saved, birth, now)
        except Exception as error:  # the engine trusts its journal, so a false one can break it in any way
            reason = error.message if isinstance(error, Invalid) else type(error).__name__
            raise Invalid.at(at, "corrupt", f"the journal of {quote(saved.id)} does not run: {reason}") from error
        self._rows.append(journal.stored.row)
        self._commits += journal.commits
        if birth:
            require(journal.stored.loop.end or birth.is_awaited, at, "is unfinished, and its parent has its report")
            if birth.is_awaited and (report := _on_its_way(journal.stored)):
                self._reports.append(report)
        return journal.births


class _Birth(NamedTuple):
    """What a parent's journal says of a child."""

    parent: LoopRow
    spawned: Spawned
    nonce: str
    work: WorkName | None
    is_awaited: bool
    """The parent has not taken its report."""


def _is_child(saved: SavedLoop) -> bool:
    first = saved.journal[0].events[0] if saved.journal else None
    return isinstance(first, Started) and first.parent is not None


def _on_its_way(child: StoredLoop) -> Report | None:
    """What a child whose parent still waits for it has to tell. The root may have an early signal for its wait."""
    return child.report() if child.loop.end else child.notice()


class _Journal:
    """A saved loop run through the engine, which both checks it and gives its row and its commits."""

    def __init__(self, row: LoopRow, definition: Definition, saved: SavedLoop, birth: _Birth | None, now: int) -> None:
        skill, started = definition.skills[saved.skill_id], saved.journal[0].events[0]
        program = skill.programs[saved.work]
        if not isinstance(started, Started):
            raise Invalid("it has no start")
        sealed = Materialization.from_seal(definition, skill, started.input, started.seal)
        limits = started.limits.within(sealed.limits) if birth else sealed.limits
        require((sealed.program, limits) == (program, started.limits), "", "its start is not the sealed one")
        require(started.origin or saved.input_digest == sealed.projection["input_digest"], "", "its input differs")
        require(saved.rerun_of == (started.origin and started.origin.loop_id), "", "its origin differs")
        for name, text in started.labels.items():
            check_labels({name: text}, to_set=False)

        if not started.origin:
            check_start(program, started.input)
        row = replace(row, program=program.digest, engine=started.engine)
        if birth:
            _require_born_so(row, started, birth)
            row = as_child(row, birth.parent, started.nonce)
        elif program.works:
            row = replace(row, lineage=mark(started.nonce))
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
        self.births = list(self._births(events)) if program.works else []
        for late in msgspec.convert(saved.evidence, list[HistoryEntry]):
            require(is_name(late.attempt_id) and late.at.tzinfo, "", "its evidence is damaged")

    def _births(self, events: list[Event]) -> Iterator[_Birth]:
        stored = self.stored
        awaited = {child.id for child in stored.loop.children.values()}
        for before, event, _ in walk(stored.program, events):
            if isinstance(event, Spawned):
                (written,) = target_of(stored.program, before, event.item).works().values()
                work = stored.definition.tree.find(stored.name, written)
                yield _Birth(stored.row, event, before.child_nonce(event.item), work, event.id in awaited)

    def _commit(self, events: list[Event], epoch: int, at: int) -> None:
        pace(len(events) * _EVENT)
        before = replace(self.stored, row=replace(self.stored.row, epoch=epoch))
        loop = advance_all(before.program, before.loop, events if self.commits else events[1:])
        commit = commit_of(before, events, loop, at, release=True)
        self.stored = commit.after
        # Only the newest state and snapshot are kept, so memory follows the journal's size.
        if commit.snapshot:
            if self._snapshot_at is not None:
                self.commits[self._snapshot_at] = self.commits[self._snapshot_at].without_snapshot()
            self._snapshot_at = len(self.commits)
        self.commits.append(replace(commit, after=replace(commit.after, loop=self._unborn.loop)))


def _require_born_so(row: LoopRow, started: Started, birth: _Birth) -> None:
    assert started.parent is not None
    own = started.parent.id, started.parent.item, started.nonce, row.definition_ref, f"{row.skill_id}/{row.work}"
    given = birth.parent.id, birth.spawned.item, birth.nonce, birth.parent.definition_ref, birth.work
    require(own == given and not started.origin, "", "it is not the child that its parent started")
    share = as_share(started.limits, started.parent.journal_bytes)
    require(share == birth.spawned.share, "", "its limits are not the share that its parent gave it")


def _halt(loop: Loop, last_commit: int, now: int) -> list[Event]:
    """The events that bring a restored loop to rest: what it had in flight is lost to it, and it is paused."""
    if loop.end:
        return []
    out = [item for item, visit in loop.visits.items() if visit.is_out]
    events = recovery(out, last_commit, now) if out else []
    is_halted = loop.paused and loop.restored and not loop.approved  # the pause is what voids approvals
    return events if loop.stopping or is_halted else [*events, Paused(now, restored=True)]
