"""Finding loops that are due, claiming them under a new epoch, and keeping the lease."""

from collections.abc import Callable, Collection, Mapping, Sequence

from spectre.engine.events import ENGINE
from spectre.store.database import Transaction, marks
from spectre.store.records import COLUMNS, Key, LoopRow
from spectre.values.portable import encode

_READY = "FROM spectre.loops AS loops WHERE agent = ? AND due_at = 0"


def _runnable(unrunnable: Collection[str]) -> str:
    known = f"AND engine <= {ENGINE}"
    return f"{known} AND program NOT IN ({marks(list(unrunnable))})" if unrunnable else known


def next_due(tx: Transaction, agent: str, unrunnable: Collection[str]) -> int | None:
    """When an Agent's next loop is due or a lease ends: 0 if one is ready, None if nothing is pending."""
    query = f"""SELECT COALESCE(
        (SELECT 0 {_READY} {_runnable(unrunnable)} ORDER BY instance, created_us LIMIT 1),
        (SELECT MIN(due_at) FROM spectre.loops WHERE agent = ? AND due_at > 0))"""
    due_at: int | None = tx.rows(query, agent, *unrunnable, agent)[0][0]
    return due_at


def is_busy(tx: Transaction, agent: str, unrunnable: Collection[str]) -> bool:
    """Whether an Agent has a loop that is running, or due to."""
    due_at = next_due(tx, agent, unrunnable)
    query = f"SELECT 1 FROM spectre.loops WHERE status = 'running' AND agent = ? {_runnable(unrunnable)} LIMIT 1"
    return due_at is not None and (due_at <= tx.now or bool(tx.rows(query, agent, *unrunnable)))


def ready(
    tx: Transaction, agent: str, room: int, after: str, unrunnable: Collection[str], wanted: Callable[[LoopRow], bool]
) -> list[LoopRow]:
    """Lock up to `room` due loops, shared evenly among Instances, in turn from the one that follows `after`."""
    tx.rows(
        """UPDATE spectre.loops SET due_at = 0 WHERE (instance, id) IN (
               SELECT instance, id FROM spectre.loops WHERE agent = ? AND due_at > 0 AND due_at <= ?
               AND worker IS NULL FOR UPDATE SKIP LOCKED)""",
        *(agent, tx.now),
    )
    turns: dict[str, None] = {}
    query = f"SELECT instance {_READY} {_runnable(unrunnable)} AND instance > ? ORDER BY instance, created_us LIMIT 1"
    for position in (after, ""):
        while len(turns) < room and (row := tx.row(query, agent, *unrunnable, position)) and row[0] not in turns:
            position = row[0]
            turns[position] = None
    query = f"""SELECT {COLUMNS} {_READY} {_runnable(unrunnable)} AND instance = ? AND created_us >= ?
                ORDER BY created_us LIMIT ? FOR UPDATE SKIP LOCKED"""
    found: list[LoopRow] = []
    for index, instance in enumerate(turns):
        share, since = (room - len(found)) // (len(turns) - index), 0
        while share and (rows := [LoopRow(*row) for row in tx.rows(query, agent, *unrunnable, instance, since, share)]):
            taken = list(filter(wanted, rows))
            found += taken
            if len(rows) < share:
                break
            share, since = share - len(taken), rows[-1].created_us + 1
    return found


def among(tx: Transaction, keys: Sequence[Key], lock: bool) -> list[LoopRow]:
    query = f"""SELECT {COLUMNS} FROM spectre.loops AS loops, batch(instance TEXT, id TEXT)
                WHERE loops.instance = batch.instance AND loops.id = batch.id
                {"FOR UPDATE OF loops SKIP LOCKED" if lock else ""}"""
    return [LoopRow(*row) for row in tx.batch(query, keys)]


def claim(tx: Transaction, rows: Sequence[LoopRow], worker: str, lease_ms: int) -> None:
    """The rows must be locked."""
    query = """UPDATE spectre.loops AS loops SET epoch = loops.epoch + 1, worker = batch.worker, due_at = batch.due_at
               FROM batch(instance TEXT, id TEXT, worker TEXT, due_at BIGINT)
               WHERE loops.instance = batch.instance AND loops.id = batch.id"""
    tx.batch(query, [(*row.key, worker, tx.now + lease_ms) for row in rows])


def renew(tx: Transaction, held: Sequence[LoopRow], lease_ms: int) -> tuple[dict[Key, int], set[Key]]:
    """Extend the leases that are still held, and give those loops' revisions.

    It waits for no lock, so it also gives the loops that are still held but were passed over.
    """
    query = """UPDATE spectre.loops AS loops SET due_at = batch.due_at
               FROM batch(instance TEXT, id TEXT, epoch BIGINT, due_at BIGINT)
               WHERE loops.instance = batch.instance AND loops.id = batch.id
                 AND loops.epoch = batch.epoch AND loops.worker IS NOT NULL
                 AND EXISTS (SELECT 1 FROM spectre.loops AS free
                             WHERE free.instance = batch.instance AND free.id = batch.id FOR UPDATE SKIP LOCKED)
               RETURNING loops.instance, loops.id, loops.revision"""
    rows = tx.batch(query, [(*row.key, row.epoch, tx.now + lease_ms) for row in held])
    revisions = {(instance, loop_id): revision for instance, loop_id, revision in rows}
    epochs = {row.key: row.epoch for row in held if row.key not in revisions}
    others = among(tx, list(epochs), lock=False)
    return revisions, {row.key for row in others if row.worker is not None and row.epoch == epochs[row.key]}


def lapsed(tx: Transaction, agent: str) -> list[LoopRow]:
    """Lock the loops whose leases have run out."""
    query = f"""SELECT {COLUMNS} FROM spectre.loops AS loops
                WHERE agent = ? AND due_at > 0 AND due_at <= ? AND worker IS NOT NULL FOR UPDATE SKIP LOCKED"""
    return [LoopRow(*row) for row in tx.rows(query, agent, tx.now)]


def end(tx: Transaction, keys: Sequence[Key]) -> None:
    """Make these locked loops ready for any worker. Each keeps its worker's name, which marks it as an orphan."""
    query = """UPDATE spectre.loops AS loops SET due_at = 0 FROM batch(instance TEXT, id TEXT)
               WHERE loops.instance = batch.instance AND loops.id = batch.id"""
    tx.batch(query, keys)


def note_shortages(tx: Transaction, agent: str, missing: Mapping[str, Sequence[str]]) -> None:
    """Record the operations that a worker lacks for each Program, or that it lacks none."""
    query = """INSERT INTO spectre.shortages VALUES (?, ?, ?)
               ON CONFLICT (agent, program) DO UPDATE SET missing = excluded.missing"""
    for program in sorted(filter(missing.get, missing)):
        tx.rows(query, agent, program, encode(missing[program]))
    if met := [program for program in missing if not missing[program]]:
        tx.rows(f"DELETE FROM spectre.shortages WHERE agent = ? AND program IN ({marks(met)})", agent, *met)
