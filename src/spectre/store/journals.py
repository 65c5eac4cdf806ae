"""A journal a page at a time. It only grows, so its pages need not come from one transaction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from spectre.engine.events import Event
from spectre.store import loops
from spectre.store.damage import corrupt
from spectre.store.database import Transaction
from spectre.store.records import COLUMNS, LIVE, PRUNED, Key, LoopRow
from spectre.values.portable import encode

_PAGE_ENTRIES, _PAGE_BYTES = 1_000, 256 * 1024
_BETWEEN = "FROM spectre.journals WHERE instance = ? AND loop_id = ? AND revision > ? AND revision <= ?"
_TAIL_ENTRIES, _TAIL_BYTES = 100, 32 * 1024
_OF_KEYS = """FROM spectre.loops AS loops, batch(instance TEXT, id TEXT)
              WHERE loops.instance = batch.instance AND loops.id = batch.id"""
_OF_SPANS = """FROM spectre.journals AS entries, batch(instance TEXT, id TEXT, low BIGINT, high BIGINT)
               WHERE entries.instance = batch.instance AND loop_id = batch.id
                 AND revision > batch.low AND revision <= batch.high"""


def page(tx: Transaction, key: Key, after: int, until: int) -> list[bytes]:
    """The entries that follow one revision: at least one if there are any, and none past `until`."""
    until = min(until, after + _PAGE_ENTRIES)
    sizes = tx.rows(f"SELECT length(body) {_BETWEEN} ORDER BY revision", *key, after, until)
    if len(sizes) != until - after:
        loops.row_of(tx, key)  # it may have been pruned since the page before
        raise corrupt("the journal of", key[1], "an entry is missing")
    end, total = after, 0
    while end < until and total < _PAGE_BYTES:
        total += sizes[end - after][0]
        end += 1
    return [body for (body,) in tx.rows(f"SELECT body {_BETWEEN} ORDER BY revision", *key, after, end)]


def snapshot_before(tx: Transaction, key: Key, revision: int) -> tuple[int, bytes]:
    """The latest snapshot or waypoint that precedes a revision, with its own. Revision 0 stands for none."""
    for table in ("snapshots", "waypoints"):
        query = f"""SELECT revision, body FROM spectre.{table}
                    WHERE instance = ? AND loop_id = ? AND revision < ? ORDER BY revision DESC LIMIT 1"""
        if row := tx.row(query, *key, revision):
            return row[0], row[1]
    return 0, b""


def lengths(tx: Transaction, keys: Sequence[Key]) -> dict[Key, int]:
    """For each of those loops that is unfinished, how many commits and late outcomes it has."""
    query = f"SELECT loops.instance, loops.id, loops.revision + {loops.LATE_COUNT}, loops.status {_OF_KEYS}"
    return {(instance, id): length for instance, id, length, status in tx.batch(query, keys) if status in LIVE}


class Glimpse(NamedTuple):
    row: LoopRow
    late_count: int
    tail: list[bytes]
    """The last entries of its journal: all that were asked for if they are few and small, or else none."""


def glimpses(tx: Transaction, after: Mapping[Key, int]) -> dict[Key, Glimpse]:
    """Many loops, each with the entries after a revision, in three queries."""
    rows = tx.batch(f"SELECT {loops.LATE_COUNT}, {COLUMNS} {_OF_KEYS}", list(after))
    found = {(row := LoopRow(*columns)).key: Glimpse(row, late_count, []) for late_count, *columns in rows}
    for key in after:
        if key not in found or found[key].row.status == PRUNED:
            loops.row_of(tx, key)  # which says why it is not there
    counts = {key: found[key].row.revision - revision for key, revision in after.items()}
    short = {key: (*key, after[key], after[key] + count) for key, count in counts.items() if 0 < count <= _TAIL_ENTRIES}
    query = f"SELECT entries.instance, loop_id, COUNT(*), SUM(length(body)) {_OF_SPANS} GROUP BY 1, 2"
    small = [
        short[instance, id]
        for instance, id, count, size in tx.batch(query, list(short.values()))
        if count == counts[instance, id] and size <= _TAIL_BYTES
    ]
    for instance, id, body in tx.batch(f"SELECT entries.instance, loop_id, body {_OF_SPANS} ORDER BY revision", small):
        found[instance, id].tail.append(body)
    return found


def append_unseen(tx: Transaction, keys: Sequence[Key], event: Event) -> dict[Key, int]:
    """Add an event to each unfinished loop without loading it, and give the new revisions.

    The event must fit every state. What the loops' rows show is then out of date, until their next commits.
    """
    advance = """UPDATE spectre.loops AS loops SET revision = loops.revision + 1, updated_at = batch.now
                 FROM batch(instance TEXT, id TEXT, now BIGINT)
                 WHERE loops.instance = batch.instance AND loops.id = batch.id
                   AND loops.status IN ('running', 'waiting', 'paused', 'blocked', 'joining')
                 RETURNING loops.instance, loops.id, loops.revision, loops.epoch"""
    append = """INSERT INTO spectre.journals SELECT batch.instance, batch.id, batch.revision, batch.epoch, batch.body
                FROM batch(instance TEXT, id TEXT, revision BIGINT, epoch BIGINT, body BYTEA)
                WHERE true ON CONFLICT DO NOTHING"""
    rows, body = tx.batch(advance, [(*key, tx.now) for key in sorted(keys)]), encode([event])
    tx.batch(append, [(*row, body) for row in rows])
    return {(instance, id): revision for instance, id, revision, _ in rows}
