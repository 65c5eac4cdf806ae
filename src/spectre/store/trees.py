"""Reading a tree of loops from its rows."""

from collections.abc import Sequence
from itertools import starmap

from msgspec.structs import replace

from spectre.engine.state import FINISHED, Status, mark
from spectre.store.database import Transaction, marks
from spectre.store.records import COLUMNS, JOINING, LIVE, Key, LoopRow

_BELOW = "below.instance = loops.instance AND below.lineage > loops.lineage AND below.lineage < loops.lineage || 'g'"
JOINED_STATUS = f"""CASE
    WHEN EXISTS (SELECT 1 FROM spectre.loops AS below WHERE {_BELOW} AND below.status = 'running')
      OR EXISTS (SELECT 1 FROM spectre.reports AS below WHERE {_BELOW} AND (
          SELECT damage FROM spectre.loops AS addressee
          WHERE addressee.instance = below.instance AND addressee.id = below.addressee) IS NULL) THEN 'running'
    WHEN EXISTS (SELECT 1 FROM spectre.loops AS below WHERE {_BELOW} AND below.status = 'blocked') THEN 'blocked'
    ELSE 'waiting' END"""
"""The status that a joining row of `loops` is shown with. A report sets its addressee running, unless damaged."""
HAS_LIVE_DESCENDANTS = f"""EXISTS (
    SELECT 1 FROM spectre.loops AS below WHERE {_BELOW} AND below.status IN ({", ".join(map(repr, LIVE))}))"""


def status_of(tx: Transaction, row: LoopRow) -> Status:
    """The row must have been read in this transaction."""
    query = f"SELECT {JOINED_STATUS} FROM spectre.loops AS loops WHERE instance = ? AND id = ?"
    status: Status = tx.rows(query, *row.key)[0][0] if row.status == JOINING else row.status
    return status


def count_children(tx: Transaction, row: LoopRow) -> dict[str, int]:
    query = f"""SELECT CASE WHEN loops.status = '{JOINING}' THEN {JOINED_STATUS} ELSE loops.status END, COUNT(*)
                FROM spectre.loops AS loops WHERE instance = ? AND parent = ? GROUP BY 1"""
    return dict(sorted(tx.rows(query, *row.key)))


def live_children(tx: Transaction, key: Key) -> list[Key]:
    query = f"SELECT instance, id FROM spectre.loops WHERE instance = ? AND parent = ? AND status IN ({marks(LIVE)})"
    return sorted((instance, id) for instance, id in tx.rows(query, *key, *LIVE))


def descendants(
    tx: Transaction,
    row: LoopRow,
    statuses: Sequence[str] = LIVE,
    condition: str = "true",
    *values: object,
    most: int = 2**53,
) -> list[LoopRow]:
    """Those that have one of these stored statuses, by default the unfinished ones."""
    query = f"""SELECT {COLUMNS} FROM spectre.loops AS loops
                WHERE instance = ? AND status IN ({marks(statuses)}) AND lineage > ? AND lineage < ?
                  AND {condition} LIMIT ?"""
    rows = tx.rows(query, row.instance, *statuses, row.lineage, f"{row.lineage}g", *values, most)
    return list(starmap(LoopRow, rows))


def awaiting_signal(tx: Transaction, row: LoopRow, most: int = 2**53) -> list[LoopRow]:
    return descendants(tx, row, ("waiting", "paused"), "signal IS NOT NULL", most=most)


def with_mark(tx: Transaction, row: LoopRow, beginning: str) -> list[LoopRow]:
    """The unfinished descendants whose own mark begins with these digits."""
    return descendants(tx, row, LIVE, "substr(lineage, length(lineage) - 15, ?) = ?", len(beginning), beginning)


def has_timer_due(tx: Transaction, row: LoopRow) -> bool:
    return bool(descendants(tx, row, ["waiting"], "(worker IS NOT NULL OR due_at <= ?)", tx.now, most=1))


def all_descendants(tx: Transaction, row: LoopRow) -> list[LoopRow]:
    """Finished or not, a generation at a time."""
    found = descendants(tx, row, (*LIVE, *FINISHED)) if row.lineage else []
    return sorted(found, key=lambda each: (len(each.lineage or ""), each.created_us))


def as_child(row: LoopRow, parent: LoopRow, nonce: str) -> LoopRow:
    root, lineage = parent.root or parent.id, f"{parent.lineage}{mark(nonce)}"
    return replace(row, is_child=True, parent=parent.id, root=root, lineage=lineage, generation=parent.generation)
