"""Reading loops: one whole, many as rows, and their journals."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spectre.engine.events import ENGINE, Event, Started
from spectre.engine.snapshots import from_snapshot
from spectre.engine.state import Failure, Status
from spectre.engine.transitions import advance_all, begin, newer_engine
from spectre.errors import Invalid, NotFound, quote
from spectre.skills.definitions import Definition
from spectre.store import catalog, lines, lists, quotas, trees
from spectre.store.damage import CORRUPT, Corrupt, corrupt, reading
from spectre.store.database import Transaction
from spectre.store.recent import RecentLoops
from spectre.store.records import (
    COLUMNS,
    IN_LINE,
    JOINING,
    LIVE,
    PRUNED,
    Key,
    LoopRow,
    StoredLoop,
    decode_events,
    progress_of,
)
from spectre.values.footprint import footprint
from spectre.values.meter import meter_in_use, pace
from spectre.values.moments import moment
from spectre.values.portable import Value, decode
from spectre.views.history import HistoryEntry
from spectre.views.summaries import CHILD_BLOCKED, LoopSummary, Queued

View = TypeVar("View", bound=LoopSummary)
LATE_COUNT = """(SELECT COALESCE(MAX(number), 0) FROM spectre.evidence AS late
                 WHERE late.instance = loops.instance AND late.loop_id = loops.id)"""
_JOURNAL = "SELECT revision, epoch, body FROM spectre.journals WHERE instance = ? AND loop_id = ?"
_JOURNAL_PAGE, _NAMED_DESCENDANTS = 1_000, 20
_FURTHEST_BEHIND = 4
"""A recent state that is more revisions behind the snapshot is not worth catching up."""
_DECODE_BYTE = 20  # units of work


def find(tx: Transaction, key: Key, lock: bool = False) -> LoopRow | None:
    query = f"SELECT {COLUMNS} FROM spectre.loops AS loops WHERE instance = ? AND id = ? {'FOR UPDATE' if lock else ''}"
    return LoopRow(*row) if (row := tx.row(query, *key)) else None


def row_of(tx: Transaction, key: Key, lock: bool = False) -> LoopRow:
    row = find(tx, key, lock)
    if row is None:
        raise NotFound(f"the Instance {quote(key[0])} has no loop {quote(key[1])}", code="unknown_loop")
    if row.status == PRUNED:
        raise NotFound(f"the loop {quote(row.id)} was pruned or erased", code="loop_pruned")
    return row


def reruns(tx: Transaction, key: Key) -> list[LoopRow]:
    """A loop's own, oldest first, with those that were pruned."""
    rows = tx.rows(f"SELECT {COLUMNS} FROM spectre.loops AS loops WHERE instance = ? AND rerun_of = ?", *key)
    return sorted(starmap(LoopRow, rows), key=lambda row: row.created_us)


def other_reruns(tx: Transaction, row: LoopRow) -> Iterator[LoopRow]:
    """The reruns that stem from the same first loop as this one, but for itself and those that it stems from."""
    line = {row.id}
    while row.rerun_of and row.rerun_of not in line and (origin := find(tx, (row.instance, row.rerun_of))):
        line.add((row := origin).id)
    pending = sorted(line)
    while pending:
        for rerun in reruns(tx, (row.instance, pending.pop())):
            if rerun.id not in line:
                pending.append(rerun.id)
                yield rerun


class Fetched(Struct, frozen=True):
    """The `tail` of a loop's journal, and what it follows: a `known` state, a snapshot or the `first` commit."""

    row: LoopRow
    tail: list[bytes]
    known: StoredLoop | None = None
    first: bytes = b""
    snapshot: bytes = b""
    journal_bytes: int = 0
    """The journal's size before the tail."""
    fault: Corrupt | None = None
    """It is raised when the loop is rebuilt, so that a transaction which fetches many loops goes on."""
    recent: RecentLoops | None = None

    def rebuild(self, definition: Definition) -> StoredLoop | None:
        """None if the snapshot does not match, so that the loop must be fetched again without it."""
        if self.fault:
            raise self.fault
        with reading("the journal of", self.row.id):
            if (base := self.known or self._base(definition)) is None:
                return None
            meter, loop = meter_in_use(), base.loop
            spent = meter.spent if meter else 0
            for body in self.tail:
                loop = advance_all(base.program, loop, decoded(body))
        size = sum(map(len, self.tail))
        stored = replace(
            base,
            row=self.row,
            loop=loop,
            tail_bytes=base.tail_bytes + size,
            tail_units=base.tail_units + (meter.spent - spent if meter else 0),
            journal_bytes=base.journal_bytes + size,
        )
        if self.recent and self.tail:
            self.recent.offer(stored, self.tail[-1])
        return stored

    def _base(self, definition: Definition) -> StoredLoop | None:
        program = definition.skills[self.row.skill_id].programs[self.row.work]
        started, *others = decoded(self.first)
        if not (isinstance(started, Started) and isinstance(started.seal, dict)):
            raise Invalid("it has no start")
        pace(len(self.snapshot) * _DECODE_BYTE)
        if not self.snapshot:
            loop = advance_all(program, begin(program, started), others)
        elif cached := from_snapshot(self.snapshot):
            loop = replace(cached, input=started.input)
        else:
            return None
        sizes = (0, len(self.snapshot), 0, self.journal_bytes, footprint(self.first), loop.steps)
        return StoredLoop(self.row, definition, program, started, loop, *sizes)


def fetch(tx: Transaction, row: LoopRow, known: StoredLoop | None = None, *, use_snapshot: bool = True) -> Fetched:
    if row.engine > ENGINE:
        raise newer_engine(row.engine)
    if row.damage:
        return Fetched(row, [], fault=Corrupt(row.damage))
    if known:
        rows = tx.rows(f"{_JOURNAL} AND revision > ? ORDER BY revision", *row.key, known.row.revision)
        if len(rows) == row.revision - known.row.revision:
            return Fetched(row, [body for _, _, body in rows], known)
    if use_snapshot and (fetched := _fetch_since_recent(tx, row)):
        return fetched
    query = "SELECT revision, body, journal_bytes FROM spectre.snapshots WHERE instance = ? AND loop_id = ?"
    since, snapshot, size = (use_snapshot and row.revision > 1 and tx.row(query, *row.key)) or (1, b"", 0)
    query = f"{_JOURNAL} AND revision = 1 UNION ALL {_JOURNAL} AND revision > ? ORDER BY revision"
    bodies = [body for _, _, body in tx.rows(query, *row.key, *row.key, since)]
    if since > 1 and not snapshot:
        return fetch(tx, row, use_snapshot=False)
    if len(bodies) != 1 + row.revision - since:
        return Fetched(row, [], fault=corrupt("the journal of", row.id, "an entry is missing"))
    return Fetched(row, bodies[1:], None, bodies[0], snapshot, size or len(bodies[0]), recent=tx.database.recent)


def _fetch_since_recent(tx: Transaction, row: LoopRow) -> Fetched | None:
    if (recent := tx.database.recent.get(row.key)) is None:
        return None
    known = recent.stored
    query = "SELECT revision, journal_bytes, length(body) FROM spectre.snapshots WHERE instance = ? AND loop_id = ?"
    since, journal_bytes, size = tx.row(query, *row.key) or (0, 0, 0)
    if since > known.row.revision + _FURTHEST_BEHIND:
        return None
    rows = tx.rows(f"{_JOURNAL} AND revision >= ? ORDER BY revision", *row.key, known.row.revision)
    if not rows or len(rows) != 1 + row.revision - known.row.revision or hash(rows[0][2]) != recent.last_entry:
        return None
    if since > known.row.revision:  # the next snapshot is due by what follows this one
        tail_bytes, steps = known.journal_bytes - journal_bytes, known.loop.steps
        known = replace(known, tail_bytes=tail_bytes, tail_units=0, snapshot_bytes=size, snapshot_steps=steps)
    return Fetched(row, [body for _, _, body in rows[1:]], known, recent=tx.database.recent)


def load(tx: Transaction, row: LoopRow, known: StoredLoop | None = None) -> StoredLoop:
    """A loop's present state, rebuilt inside the transaction."""
    fetched, definition = fetch(tx, row, known), catalog.definition(tx, row.definition_ref)
    stored = fetched.rebuild(definition) or fetch(tx, row, use_snapshot=False).rebuild(definition)
    assert stored is not None
    return stored


def decoded(body: bytes) -> list[Event]:
    pace(len(body) * _DECODE_BYTE)
    return decode_events(body)


def commits(tx: Transaction, key: Key) -> Iterator[tuple[int, bytes]]:
    """The epoch and events of each of a loop's commits, read a page at a time."""
    after, page = 0, _JOURNAL_PAGE
    while page == _JOURNAL_PAGE:
        rows = tx.rows(f"{_JOURNAL} AND revision > ? ORDER BY revision LIMIT {_JOURNAL_PAGE}", *key, after)
        yield from ((epoch, body) for _, epoch, body in rows)
        after, page = rows[-1][0] if rows else after, len(rows)


def listing(
    tx: Transaction,
    statuses: Sequence[Status | Literal["pruned"]],
    limit: int,
    after: tuple[int, str, str] | None = None,
    newest_first: bool = False,
    awaiting_signal: bool = False,
    roots_only: bool = False,
    **equal: object,
) -> list[LoopRow]:
    """Loops in the order they began; `equal` narrows them by column."""
    walks = lists.by_status(statuses, awaiting_signal, roots_only, equal)
    return [LoopRow(*row) for row in lists.page(tx, COLUMNS, walks, lists.Span(after, newest_first), limit)]


def evidence(tx: Transaction, row: LoopRow, first: int = 0) -> list[Value]:
    """A late outcome that cannot be read is given as an error with the code `corrupt`. The loop does not need it."""
    query = "SELECT attempt_id, body FROM spectre.evidence WHERE instance = ? AND loop_id = ? AND number >= ?"
    return [_late(row, *found) for found in tx.rows(f"{query} ORDER BY number", *row.key, first)]


def _late(row: LoopRow, attempt_id: str, body: bytes) -> Value:
    try:
        with reading("the late outcome of attempt", attempt_id):
            entry = msgspec.convert(late := decode(body), HistoryEntry)
            if entry.attempt_id != attempt_id or not entry.at.tzinfo:
                raise Invalid("it is not that attempt's")
    except Corrupt as error:
        at = moment(row.updated_at)
        return HistoryEntry("late_error", at, "", attempt_id=attempt_id, code=CORRUPT, message=error.message).to_data()
    return late


class Notes(Struct, frozen=True):
    """What the journal cannot know: late results, and the operations for want of which a loop stands still."""

    late: Sequence[Value] = ()
    lacking: Sequence[str] = ()
    tree: dict[str, Any] = {}
    """The fields of its view that come from its descendants."""
    waiter: str | None = None
    """The one descendant that waits for a person, if that is all that the tree waits for."""
    queued: Queued | None = None


def notes_on(tx: Transaction, row: LoopRow) -> Notes:
    tree = _from_below(tx, row) if row.lineage else {}
    if tree.get("status") == "waiting" and len(waiters := tree["attention"]) == 1:
        waiting = progress_of(row_of(tx, (row.instance, waiters[0]))).waiting
        return Notes(tree=tree | {"waiting": waiting}, waiter=waiters[0])
    if row.status == "blocked":
        return Notes(late=evidence(tx, row), tree=tree)
    if queued := _queued(tx, row) or (tree.get("status") == "running" and _queued_below(tx, row)):
        return Notes(tree=tree, queued=queued)
    query = "SELECT missing FROM spectre.shortages WHERE agent = ? AND program = ?"
    found = tx.row(query, row.agent, row.program) if row.due_at == 0 else None
    return Notes(lacking=decode(found[0]) if found else (), tree=tree)


def _queued(tx: Transaction, row: LoopRow) -> Queued | None:
    if row.needs.startswith(IN_LINE):
        return lines.queued(tx, row)
    return Queued("running") if row.due_at == 0 and quotas.has_all_it_may_run(tx, row.instance) else None


def _queued_below(tx: Transaction, row: LoopRow) -> Queued | None:
    """Why one of a parent's running descendants is queued, if they all are."""
    first = trees.descendants(tx, row, ["running"], most=1)
    if not (first and (queued := _queued(tx, first[0]))):
        return None
    is_full = quotas.has_all_it_may_run(tx, row.instance)
    can_move = "due_at <> 0" if is_full else f"substr(needs, 1, {len(IN_LINE)}) <> '{IN_LINE}'"
    return None if trees.descendants(tx, row, ["running"], can_move, most=1) else queued


def _from_below(tx: Transaction, row: LoopRow) -> dict[str, Any]:
    fields: dict[str, Any] = {"children": trees.count_children(tx, row)}
    if row.status not in LIVE:
        return fields
    ids = [each.id for each in trees.descendants(tx, row, ["blocked"], most=_NAMED_DESCENDANTS)]
    waiters = trees.awaiting_signal(tx, row, most=_NAMED_DESCENDANTS - len(ids))
    fields["attention"] = ids + [each.id for each in waiters]
    if row.status != JOINING:
        return fields
    fields["status"] = trees.status_of(tx, row)
    if fields["status"] == "blocked":
        message = f"a descendant is blocked: {', '.join(map(quote, ids[:3]))}"
        fields["error"] = Failure(CHILD_BLOCKED, message, progress_of(row).node, {"loops": ids})
    return fields


def annotated(view: View, row: LoopRow, notes: Notes) -> View:
    view = replace(view, **notes.tree) if notes.tree else view
    if notes.queued:
        return replace(view, queued=notes.queued)
    if row.status == "blocked" and view.error and (details := view.error.details):
        late = [each for each in notes.late if each["attempt_id"] in details["attempt_ids"]]
        return replace(view, error=replace(view.error, details=details | {"late_results": late}))
    if "refusal:" in row.needs and not view.error:
        message = f"it needs a worker whose operation at {quote(view.node)} has the input type it was meant for"
        return replace(view, error=Failure("operation_outdated", message, view.node))
    if view.finished or view.error or (row.worker and row.due_at) or not notes.lacking:
        return view
    message = f"it needs a worker that has {', '.join(map(quote, notes.lacking))}"
    return replace(view, error=Failure("operations_missing", message, view.node, {"missing": list(notes.lacking)}))
