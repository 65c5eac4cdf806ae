"""Finding loops that are due, claiming them under a new epoch, and keeping the lease."""

from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from typing import Literal

from msgspec.structs import replace

from spectre.engine.events import ENGINE
from spectre.store import reports, schedules
from spectre.store.database import Transaction, marks
from spectre.store.records import COLUMNS, Key, LoopRow
from spectre.values.portable import encode

TIMERS_AT_A_TIME = 1_000
_MOST_COUNTED = 100
_READY = "FROM spectre.loops AS loops WHERE loops.agent = ? AND loops.due_at = 0"
_IN_ORDER = "ORDER BY loops.needs, loops.instance, loops.created_us"

# These two go from each distinct value in the index straight to the next, however many loops lie between.
_NEEDS = f"""
    WITH RECURSIVE found(needs) AS (
        SELECT (SELECT loops.needs {_READY} {_IN_ORDER} LIMIT 1)
        UNION ALL SELECT (SELECT loops.needs {_READY} AND loops.needs > found.needs {_IN_ORDER} LIMIT 1)
        FROM found WHERE found.needs IS NOT NULL)
    SELECT needs FROM found WHERE needs IS NOT NULL"""
_INSTANCE = f"SELECT loops.instance {_READY} AND loops.needs = ? AND loops.instance"
_INSTANCES = f"""
    WITH RECURSIVE found(instance, number) AS (
        SELECT ({_INSTANCE} > ? {_IN_ORDER} LIMIT 1), 1
        UNION ALL SELECT ({_INSTANCE} > found.instance {_IN_ORDER} LIMIT 1), number + 1
        FROM found WHERE found.instance IS NOT NULL AND number < ?)
    SELECT instance, (SELECT COUNT(*) FROM ({_INSTANCE} = found.instance {_IN_ORDER} LIMIT {_MOST_COUNTED}) AS due)
    FROM found WHERE instance IS NOT NULL"""


def next_timer(tx: Transaction, agent: str, after: int = 0) -> int | None:
    """When an Agent's next timer falls due, or a lease ends."""
    query = "SELECT MIN(due_at) FROM spectre.loops WHERE agent = ? AND due_at > 0 AND due_at > ?"
    due_at: int | None = tx.rows(query, agent, after)[0][0]
    return due_at


def next_timer_and_tick(tx: Transaction, agent: str) -> tuple[int | None, int | None]:
    """`next_timer`, and when the next schedule falls due. It is one statement, so schedules add none to a look."""
    query = f"SELECT (SELECT MIN(due_at) FROM spectre.loops WHERE agent = ? AND due_at > 0), ({schedules.NEXT_TICK})"
    ((due_at, tick),) = tx.rows(query, agent, agent)
    return due_at, tick


def queue_timers(tx: Transaction, agent: str) -> int:
    """Make ready a batch of the loops whose timers have run out, and say how many."""
    query = f"""UPDATE spectre.loops SET due_at = 0 WHERE (instance, id) IN (
                    SELECT instance, id FROM spectre.loops WHERE agent = ? AND due_at > 0 AND due_at <= ?
                    AND worker IS NULL ORDER BY due_at LIMIT {TIMERS_AT_A_TIME} FOR UPDATE SKIP LOCKED)
                RETURNING 1"""
    return len(tx.rows(query, agent, tx.now))


def needs_in_queue(tx: Transaction, agent: str) -> list[str]:
    """The distinct `needs` of an Agent's ready loops."""
    return [needs for (needs,) in tx.rows(_NEEDS, agent, agent)]


def instances_in_queue(tx: Transaction, agent: str, needs: str, after: str, most: int) -> dict[str, int]:
    """Each Instance's ready loops with these needs, counted up to 100. Of many, it gives those after `after`."""

    def following(name: str) -> dict[str, int]:
        return dict(tx.rows(_INSTANCES, agent, needs, name, agent, needs, most, agent, needs))

    found = following("")
    if len(found) < most or not after:
        return found
    later = following(after)
    return later if len(later) == most else later | found


def ready(tx: Transaction, agent: str, needs: str, instance: str, since_us: int, most: int) -> list[LoopRow]:
    """Lock an Instance's oldest ready loops with these needs."""
    query = f"""SELECT {COLUMNS} {_READY} AND needs = ? AND instance = ? AND created_us >= ?
                {_IN_ORDER} LIMIT ? FOR UPDATE SKIP LOCKED"""
    return list(starmap(LoopRow, tx.rows(query, agent, needs, instance, since_us, most)))


def queue_length(tx: Transaction, agent: str, needs: str, instance: str) -> int:
    """Counted up to 100."""
    query = f"SELECT COUNT(*) FROM ({_INSTANCE} = ? {_IN_ORDER} LIMIT {_MOST_COUNTED}) AS due"
    return int(tx.rows(query, agent, needs, instance)[0][0])


def first_in_queue(tx: Transaction, agent: str, instance: str, most: int) -> list[Key]:
    """An Instance's oldest loops that wait for nothing but a worker."""
    query = f"SELECT instance, id {_READY} AND needs = '' AND instance = ? {_IN_ORDER} LIMIT ?"
    return [(instance, id) for instance, id in tx.rows(query, agent, instance, most)]


def leave_line(tx: Transaction, agent: str, needs: str, instance: str, most: int) -> list[Key]:
    """Move an Instance's oldest loops with these needs to the queue that workers serve."""
    rows = ready(tx, agent, needs, instance, 0, most)
    pass_over(tx, [replace(row, needs="") for row in rows])
    return [row.key for row in rows]


def is_busy(tx: Transaction, agent: str, can_meet: Callable[[str], bool], lease_ms: int) -> bool:
    """Whether an Agent has a loop that is running or due to, but for those whose needs cannot be met."""
    if (due_at := next_timer(tx, agent)) is not None and due_at <= tx.now:
        return True
    query = f"SELECT 1 {_READY} AND needs = ? AND engine <= {ENGINE} {_IN_ORDER} LIMIT 1"
    if any(tx.rows(query, agent, needs) for needs in needs_in_queue(tx, agent) if can_meet(needs)):
        return True
    if reports.addressees(tx, agent) or schedules.any_due(tx, agent, lease_ms):
        return True
    # A loop whose timer is firing is leased, and still has the status `waiting`.
    query = "SELECT 1 FROM spectre.loops WHERE agent = ? AND due_at > 0 AND due_at <= ? AND worker IS NOT NULL LIMIT 1"
    if tx.rows(query, agent, tx.now + lease_ms):
        return True
    query = f"SELECT 1 FROM spectre.loops WHERE status = 'running' AND agent = ? AND due_at <> 0 AND engine <= {ENGINE}"
    return due_at is not None and bool(tx.rows(f"{query} LIMIT 1", agent))


def among(tx: Transaction, keys: Sequence[Key], lock: bool) -> list[LoopRow]:
    query = f"""SELECT {COLUMNS} FROM spectre.loops AS loops, batch(instance TEXT, id TEXT)
                WHERE loops.instance = batch.instance AND loops.id = batch.id
                {"FOR UPDATE OF loops SKIP LOCKED" if lock else ""}"""
    return [LoopRow(*row) for row in tx.batch(query, keys)]


def claim(tx: Transaction, rows: Sequence[LoopRow], worker: str, lease_ms: int) -> None:
    """The rows must be locked."""
    query = """UPDATE spectre.loops AS loops
               SET epoch = loops.epoch + 1, worker = batch.worker, due_at = batch.due_at, needs = ''
               FROM batch(instance TEXT, id TEXT, worker TEXT, due_at BIGINT)
               WHERE loops.instance = batch.instance AND loops.id = batch.id"""
    tx.batch(query, [(*row.key, worker, tx.now + lease_ms) for row in rows])


def pass_over(tx: Transaction, rows: Sequence[LoopRow]) -> None:
    """Put loops in the queue for their rows' `needs`, with their rows' `worker`, unless they have a later epoch."""
    query = """UPDATE spectre.loops AS loops SET needs = batch.needs, worker = batch.worker, due_at = 0
               FROM batch(instance TEXT, id TEXT, epoch BIGINT, needs TEXT, worker TEXT)
               WHERE loops.instance = batch.instance AND loops.id = batch.id
                 AND loops.epoch = batch.epoch AND (loops.worker IS NOT NULL OR loops.due_at IS NOT NULL)"""
    tx.batch(query, [(*row.key, row.epoch, row.needs, row.worker) for row in rows])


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


def lapsed(tx: Transaction, column: Literal["agent", "instance"], name: str, *, lock: bool = True) -> list[LoopRow]:
    """An Agent's or an Instance's loops whose leases have run out."""
    query = f"""SELECT {COLUMNS} FROM spectre.loops AS loops
                WHERE {column} = ? AND due_at > 0 AND due_at <= ? AND worker IS NOT NULL
                {"FOR UPDATE SKIP LOCKED" if lock else ""}"""
    return [LoopRow(*row) for row in tx.rows(query, name, tx.now)]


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
