"""A loop as the store holds it, and a commit as the step from one such record to the next."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Final, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spectre.analysis.trees import WorkName
from spectre.contracts.authority import Authority
from spectre.contracts.rates import NO_QUOTA, Quota
from spectre.engine.children import report_of
from spectre.engine.commands import is_joining, status_of, wake_at
from spectre.engine.events import ENGINE, Event, Reported, Started
from spectre.engine.snapshots import to_snapshot
from spectre.engine.state import FINISHED, UNFINISHED, Failure, Loop, Status
from spectre.program.program import Program
from spectre.skills.definitions import Definition
from spectre.skills.materialization import Materialization, narrowed
from spectre.store.damage import CORRUPT
from spectre.store.reports import Report, SendReport, TakeReports
from spectre.store.side_writes import SideWrite
from spectre.values.cost import ZERO
from spectre.values.footprint import footprint
from spectre.values.labels import Labels
from spectre.values.moments import moment
from spectre.values.piecewise import piecewise_decoder
from spectre.values.portable import copy, decoder, encode, is_name
from spectre.views.scripts import variables
from spectre.views.summaries import LoopSummary, LoopView, Usage, WaitingFor, error_of, usage_of, waiting_of

Key: TypeAlias = tuple[str, str]
"""An Instance's id and a loop's."""

PRUNED: Final = "pruned"
JOINING: Final = "joining"
"""The two statuses that only rows have."""
APPROVAL: Final = ""
"""The `signal` of a row that waits for an approval. No signal has this name."""
IN_LINE: Final = "line:"
"""How the `needs` begin of a loop that waits for a permit or a cost quota."""
LIVE = (*UNFINISHED, JOINING)
SNAPSHOT_AFTER_BYTES = 16_384
SNAPSHOT_AFTER_UNITS, _UNITS_PER_BYTE = 200_000_000, 200
"""Costly work is also followed by a snapshot, so that loading does not do it again."""
_BYTES_PER_STEP = 512
"""Going over a step again takes at least as long as reading so much of a snapshot."""
_LISTED_DETAILS_BYTES = 4_096
_LARGE_COMMIT_BYTES = 512 * 1024
decode_events = piecewise_decoder(list[Event])


class LoopRow(Struct, frozen=True, gc=False):
    """The columns of the `loops` table, in order."""

    instance: str
    id: str
    agent: str
    definition_ref: str
    skill_id: str
    work: str
    program: str
    input_digest: str
    writes_state: bool
    branch_id: str | None = None
    rerun_of: str | None = None
    created_us: int = 0
    updated_at: int = 0
    status: Any = "running"
    signal: str | None = None
    progress: bytes = b""
    revision: int = 0
    epoch: int = 0
    worker: str | None = None
    due_at: int | None = None
    engine: int = ENGINE
    memory: int = 0
    """The footprint of what loading reads: the first commit, the snapshot and the journal since."""
    needs: str = ""
    damage: str | None = None
    is_child: bool = False
    parent: str | None = None
    root: str | None = None
    lineage: str | None = None
    generation: int | None = None
    input_types: str = ""
    labels: bytes | None = None
    error_code: str | None = None
    failed_at: int | None = None

    if TYPE_CHECKING:

        @property
        def key(self) -> Key: ...

    else:  # it is read many times in every step, and this form runs no Python
        key = property(attrgetter("instance", "id"))


COLUMNS = ", ".join(f"loops.{name}" for name in LoopRow.__struct_fields__)


class Progress(Struct, frozen=True, array_like=True, omit_defaults=True):
    """The part of a summary that comes from the loop's state."""

    node: str
    error: Failure | None
    waiting: WaitingFor | None
    usage: Usage
    stopping: bool
    paused: bool = False
    early: int = 0
    """While it has early signals, how many signals it has been sent in all."""
    line: int | None = None

    @classmethod
    def of(cls, program: Program, loop: Loop, status: Status) -> "Progress":
        return cls(
            loop.node,
            None if status == "running" else error_of(program, loop),
            None if status == "running" else waiting_of(loop, _LISTED_DETAILS_BYTES),
            usage_of(loop),
            loop.stopping and not loop.end,
            loop.paused,
            loop.received if loop.inbox else 0,
            program.lines.get(loop.node),
        )

    @property
    def error_code(self) -> str | None:
        return self.error.code if self.error and is_name(self.error.code) else None

    def encode(self) -> bytes:
        body = encode(self)
        if self.error and len(body) > _LISTED_DETAILS_BYTES:
            return encode(replace(self, error=replace(self.error, details=None)))
        return body


_progress, _labels = decoder(Progress), decoder(Labels)


class StoredLoop(Struct, frozen=True, gc=False):
    row: LoopRow
    definition: Definition
    program: Program
    started: Started
    loop: Loop
    tail_bytes: int = 0
    """The size of the journal since the last snapshot."""
    snapshot_bytes: int = 0
    tail_units: int = 0
    """The work that loading does over that part of the journal."""
    journal_bytes: int = 0
    first_memory: int = 0
    """The footprint of the first commit."""
    snapshot_steps: int = 0
    """How many steps it had taken at the last snapshot."""

    @property
    def authority(self) -> Authority:
        """Its Definition's, narrowed by its start's."""
        return narrowed(self.definition, self.started.seal.get("narrowing"))

    def materialization(self) -> Materialization:
        """What it was started from, verified."""
        skill = self.definition.skills[self.row.skill_id]
        return Materialization.from_seal(self.definition, skill, self.started.input, self.started.seal)

    @property
    def name(self) -> WorkName:
        return f"{self.row.skill_id}/{self.row.work}"

    def operations_ahead(self) -> set[str]:
        """Those that it and its descendants can still call."""
        return self.definition.tree.operations_from(self.name, self.loop.node)

    def report(self) -> Report | None:
        """What a child that has ended tells its parent."""
        row, parent = self.row, self.started.parent
        if not (parent and row.lineage):
            return None
        body = encode(report_of(self.loop, row.id, parent.item, self.journal_bytes, row.updated_at))
        return Report(row.instance, parent.id, row.id, row.revision, row.agent, row.lineage, True, body)

    def notice(self) -> Report | None:
        """What a child that waits for a signal tells its root."""
        row = self.row
        if not (row.root and row.lineage and row.signal):
            return None
        return Report(row.instance, row.root, row.id, row.revision, row.agent, row.lineage, False, b"")

    def whole_request(self) -> WaitingFor | None:
        """What it waits for, with its own copy of every call that needs an approval."""
        waiting = waiting_of(self.loop)
        return waiting and replace(waiting, calls=[replace(call, input=copy(call.input)) for call in waiting.calls])

    def view(self) -> LoopView:
        fields = _fields(self.row, Progress.of(self.program, self.loop, status_of(self.loop)))
        if error := fields["error"]:
            fields["error"] = replace(error, details=copy(error.details))
        loop, state = self.loop, copy(self.loop.state.value)
        if loop.held_calls:
            fields["waiting"] = self.whole_request()
        fields["variables"] = variables(self.program, state)
        return LoopView(**fields, input=copy(loop.input), state=state, output=copy(loop.output))


def progress_of(row: LoopRow) -> Progress:
    """If it is garbled, what the other columns say. An `early` of -1 then means that the loop may have some."""
    try:
        return _progress(row.progress)
    except (msgspec.DecodeError, ValueError):
        return Progress("", None, None, Usage(0, 0, 0, ZERO, 0), False, row.status == "paused", early=-1)


def labels_of(row: LoopRow) -> Labels:
    """Garbled ones are left out, since the loop does not need them."""
    try:
        return _labels(row.labels) if row.labels else {}
    except (msgspec.DecodeError, ValueError):
        return {}


def summary_of(row: LoopRow) -> LoopSummary:
    """Raises `msgspec.DecodeError` or `ValueError` if the row's progress is damaged."""
    return LoopSummary(**_fields(row, _progress(row.progress)))


def damaged_view(row: LoopRow, reason: str) -> LoopView:
    """What the row alone can say of a loop that cannot be loaded. Its values are None."""
    node, usage = (known := progress_of(row)).node, known.usage
    error = Failure(CORRUPT, reason, node or None)
    if row.damage and row.status == "stopped":
        message = f"it was stopped as it stood, so which of its effects happened is unknown ({reason})"
        error = replace(error, message=message, details={"effects": "unknown"})
    row = row if row.status in FINISHED else replace(row, status="blocked")
    return LoopView(**_fields(row, Progress(node, error, None, usage, False)), input=None, state=None, output=None)


def _fields(row: LoopRow, progress: Progress) -> dict[str, Any]:
    return {
        "node": progress.node,
        "line": progress.line,
        "error": progress.error,
        "waiting": progress.waiting,
        "usage": progress.usage,
        "stopping": progress.stopping,
        "rerun_of": row.rerun_of,
        "parent": row.parent,
        "labels": labels_of(row),
        "id": row.id,
        "instance": row.instance,
        "work": row.work,
        "status": "running" if row.status == JOINING else row.status,
        "revision": row.revision,
        "definition_ref": row.definition_ref,
        "created_at": moment(0, row.created_us),
        "updated_at": moment(row.updated_at),
    }


class Commit(Struct, frozen=True, gc=False):
    before: LoopRow
    after: StoredLoop
    events: bytes | None
    snapshot: bytes | None
    size: int
    """Of those two."""
    release: bool
    side_writes: Sequence[SideWrite] = ()
    quota: Quota = NO_QUOTA
    """For a start, that of an Instance which has none of its own."""

    def without_snapshot(self) -> "Commit":
        return replace(self, snapshot=None, size=len(self.events or b""))

    @property
    def moves(self) -> bool:
        """Whether it changes where the loop is listed or queued."""
        old, new = self.before, self.after.row
        return self.release or old.status != new.status or old.signal != new.signal or old.error_code != new.error_code

    @property
    def has_new_labels(self) -> bool:
        return not self.before.revision and self.after.row.labels is not None

    @property
    def has_follow_up(self) -> bool:
        """Whether it takes a snapshot, has labels to index, or leaves the loop ready for other workers."""
        if self.snapshot is not None or (self.release and self.after.row.due_at == 0):
            return True
        return not self.before.revision and self.has_new_labels

    @property
    def is_large(self) -> bool:
        """Whether it would hold up the commits that shared a statement with it."""
        return self.size > _LARGE_COMMIT_BYTES

    @property
    def goes_alone(self) -> bool:
        """Whether a side write may wait for a lock, or be refused."""
        return bool(self.side_writes) and not all(write.can_share for write in self.side_writes)

    @property
    def needs_transaction(self) -> bool:
        """Whether it is more than one statement can do."""
        return bool(self.side_writes) or self.has_follow_up


def commit_of(
    stored: StoredLoop,
    events: Sequence[Event],
    loop: Loop,
    now: int,
    release: bool,
    side_writes: Sequence[SideWrite] = (),
    units: int = 0,
    needs: str = "",
) -> Commit:
    """The commit of `events`, which cost `units` and led to `loop`. With `release`, any worker may take it when due."""
    body = encode(events) if events else None
    before, size, added = stored.row, len(body) if body else 0, footprint(body) if body else 0
    status = status_of(loop)
    progress, waiting = Progress.of(stored.program, loop, status), None if status == "running" else loop.waiting
    row = replace(
        before,
        status=JOINING if loop.children and is_joining(stored.program, loop) else status,
        signal=waiting.signal if waiting else APPROVAL if loop.held_calls else None,
        progress=progress.encode(),
        error_code=progress.error_code if progress.error else None,
        revision=before.revision + 1 if events else before.revision,
        updated_at=now,
        failed_at=now if status == "failed" else None,
        memory=before.memory + added,
    )
    if release:
        due_at = wake_at(stored.program, loop)
        row = replace(row, worker=None, needs=needs, due_at=0 if due_at is not None and due_at <= now else due_at)
    # Revision 1 is always read, so it does not count. Snapshots then cost no more, in all, than the work they save.
    if before.revision:
        tail_bytes, first_memory = stored.tail_bytes + size, stored.first_memory
    else:
        tail_bytes, first_memory = stored.tail_bytes, added
        row = replace(row, labels=encode(labels)) if (labels := stored.started.labels) else row
    tail_units, snapshot = stored.tail_units + units, None
    if tail_bytes > SNAPSHOT_AFTER_BYTES or tail_units > SNAPSHOT_AFTER_UNITS:
        held = max(loop.state.size, stored.snapshot_bytes)
        saved = tail_bytes + (loop.steps - stored.snapshot_steps) * _BYTES_PER_STEP
        is_long = not loop.end and tail_bytes > SNAPSHOT_AFTER_BYTES and saved > held
        if is_long or tail_units > SNAPSHOT_AFTER_UNITS + held * _UNITS_PER_BYTE:
            snapshot, tail_bytes, tail_units = to_snapshot(loop), 0, 0
            row = replace(row, memory=first_memory + footprint(snapshot))
            stored = replace(stored, snapshot_bytes=len(snapshot), snapshot_steps=loop.steps)
    after = replace(
        stored,
        row=row,
        loop=loop,
        tail_bytes=tail_bytes,
        tail_units=tail_units,
        first_memory=first_memory,
        journal_bytes=stored.journal_bytes + size,
    )
    if row.lineage:
        side_writes = [*side_writes, *_tree_writes(stored.loop, events, after)]
    return Commit(before, after, body, snapshot, size + len(snapshot) if snapshot else size, release, side_writes)


def _tree_writes(before: Loop, events: Sequence[Event], after: StoredLoop) -> Iterator[SideWrite]:
    row, loop = after.row, after.loop
    if heard := [event for event in events if isinstance(event, Reported)]:
        yield TakeReports(*row.key, heard)
    if loop.end and not before.end and (report := after.report()):
        yield SendReport(report)
    elif loop.visit != before.visit and (notice := after.notice()):
        yield SendReport(notice)
