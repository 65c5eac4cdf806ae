"""Reading loops: one whole, many as rows, and their journals."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from spectre.engine.events import ENGINE, Event, Started
from spectre.engine.snapshots import from_snapshot
from spectre.engine.state import Failure, Status
from spectre.engine.transitions import advance_all, begin, newer_engine
from spectre.errors import Invalid, NotFound, quote
from spectre.store import catalog
from spectre.store.database import Transaction
from spectre.store.records import COLUMNS, PRUNED, Key, LoopRow, StoredLoop, decode_events
from spectre.values.portable import Value, decode
from spectre.views.summaries import LoopSummary

View = TypeVar("View", bound=LoopSummary)
_JOURNAL = "SELECT revision, epoch, body FROM spectre.journals WHERE instance = ? AND loop_id = ?"
_JOURNAL_PAGE = 1_000


def find(tx: Transaction, key: Key, lock: bool = False) -> LoopRow | None:
    query = f"SELECT {COLUMNS} FROM spectre.loops AS loops WHERE instance = ? AND id = ? {'FOR UPDATE' if lock else ''}"
    return LoopRow(*row) if (row := tx.row(query, *key)) else None


def row_of(tx: Transaction, key: Key, lock: bool = False) -> LoopRow:
    row = find(tx, key, lock)
    if row is None:
        raise NotFound(f"the Instance {quote(key[0])} has no loop {quote(key[1])}", code="unknown_loop")
    if row.status == PRUNED:
        raise NotFound(f"the loop {quote(row.id)} finished and was pruned", code="loop_pruned")
    return row


def other_reruns(tx: Transaction, row: LoopRow) -> Iterator[LoopRow]:
    """The reruns that stem from the same first loop as this one, but for itself and those that it stems from."""
    line = {row.id}
    while row.rerun_of and row.rerun_of not in line and (origin := find(tx, (row.instance, row.rerun_of))):
        line.add((row := origin).id)
    query = f"SELECT {COLUMNS} FROM spectre.loops AS loops WHERE instance = ? AND rerun_of = ?"
    pending = sorted(line)
    while pending:
        for rerun in starmap(LoopRow, tx.rows(query, row.instance, pending.pop())):
            if rerun.id not in line:
                pending.append(rerun.id)
                yield rerun


def load(tx: Transaction, row: LoopRow) -> StoredLoop:
    """A loop's present state, from its snapshot and the journal since."""
    if row.engine > ENGINE:
        raise newer_engine(row.engine)
    definition = catalog.definition(tx, row.definition_ref)
    program = definition.skills[row.skill_id].programs[row.work]
    query = "SELECT revision, body FROM spectre.snapshots WHERE instance = ? AND loop_id = ?"
    since, snapshot = (row.revision > 1 and tx.row(query, *row.key)) or (1, b"")
    if (cached := from_snapshot(snapshot)) is None:
        since, snapshot = 1, b""
    query = f"{_JOURNAL} AND revision = 1 UNION ALL {_JOURNAL} AND revision > ? ORDER BY revision"
    bodies = [body for _, _, body in tx.rows(query, *row.key, *row.key, since)]
    try:
        if len(bodies) != 1 + row.revision - since:
            raise ValueError("an entry is missing")
        started, *first = decode_events(bodies[0])
        if not isinstance(started, Started):
            raise ValueError("it has no start")
        loop = replace(cached, input=started.input) if cached else advance_all(program, begin(program, started), first)
        for body in bodies[1:]:
            loop = advance_all(program, loop, decode_events(body))
    except (ValueError, LookupError, msgspec.MsgspecError) as error:
        raise Invalid(f"the journal of {quote(row.id)} is damaged: {error}", code="corrupt") from None
    return StoredLoop(row, definition, program, started, loop, sum(map(len, bodies[1:])), len(snapshot))


def commits(tx: Transaction, key: Key) -> Iterator[tuple[int, bytes]]:
    """The epoch and events of each of a loop's commits, read a page at a time."""
    after, page = 0, _JOURNAL_PAGE
    while page == _JOURNAL_PAGE:
        rows = tx.rows(f"{_JOURNAL} AND revision > ? ORDER BY revision LIMIT {_JOURNAL_PAGE}", *key, after)
        yield from ((epoch, body) for _, epoch, body in rows)
        after, page = after + len(rows), len(rows)


def journal(tx: Transaction, key: Key) -> Iterator[Event]:
    return (event for _, body in commits(tx, key) for event in decode_events(body))


def listing(
    tx: Transaction,
    statuses: Sequence[Status | str],
    limit: int,
    after: tuple[int, str, str] | None = None,
    newest_first: bool = False,
    awaiting_signal: bool = False,
    **equal: object,
) -> list[LoopRow]:
    """Loops in the order they began; `equal` narrows them by column. Each status is one short walk of an index."""
    equal = {column: value for column, value in equal.items() if value is not None}
    conditions = ["status = ?", *(f"{column} = ?" for column in equal)]
    if awaiting_signal:
        conditions.append("signal IS NOT NULL")
    parameters = list(equal.values())
    before, direction = ("<", " DESC") if newest_first else (">", "")
    if after:
        conditions.append(f"created_us {before}= ? AND (created_us, instance, id) {before} (?, ?, ?)")
        parameters += [after[0], *after]
    order = f"ORDER BY created_us{direction}, instance{direction}, id{direction} LIMIT ?"
    part = (
        f"SELECT * FROM (SELECT {COLUMNS} FROM spectre.loops AS loops WHERE {' AND '.join(conditions)} {order}) AS part"
    )
    query = f"{' UNION ALL '.join([part] * len(statuses))} {order}"
    every = [parameter for status in statuses for parameter in (status, *parameters, limit)]
    return [LoopRow(*row) for row in tx.rows(query, *every, limit)] if statuses else []


def evidence(tx: Transaction, key: Key) -> list[Value]:
    query = "SELECT body FROM spectre.evidence WHERE instance = ? AND loop_id = ? ORDER BY attempt_id"
    return [decode(body) for (body,) in tx.rows(query, *key)]


def annotated(tx: Transaction, row: LoopRow, view: View, lacking: Sequence[str] = ()) -> View:
    """Add what the journal cannot know: late results, and the operations for want of which a loop stands still."""
    if row.status == "blocked" and view.error and (details := view.error.details):
        late = [each for each in evidence(tx, row.key) if each["attempt_id"] in details["attempt_ids"]]
        return replace(view, error=replace(view.error, details=details | {"late_results": late}))
    if view.finished or view.error or (row.worker and row.due_at):
        return view
    if not lacking and row.due_at == 0:
        found = tx.row("SELECT missing FROM spectre.shortages WHERE agent = ? AND program = ?", row.agent, row.program)
        lacking = decode(found[0]) if found else ()
    if not lacking:
        return view
    message = f"it needs a worker that has {', '.join(map(quote, lacking))}"
    return replace(view, error=Failure("operations_missing", message, view.node, {"missing": list(lacking)}))
