"""Writing loops: starting them, and fenced commits. Any number share a transaction, and each has its own answer."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TypeAlias

from msgspec.structs import astuple, replace

from spectre.engine.state import FINISHED
from spectre.errors import Denied
from spectre.generations.instances import InstanceRecord
from spectre.store import instances, loops, quotas, trees
from spectre.store.database import Batch, Row, Transaction, marks
from spectre.store.records import PRUNED, Commit, Key, LoopRow, StoredLoop
from spectre.store.side_writes import Refusal, SideWrite
from spectre.values.portable import Value, encode

Answer: TypeAlias = int | Refusal | None
"""The time of a commit, why a side write refused it, or None if its epoch or revision was stale."""

_KEY = itemgetter(0, 1)
_TYPES = dict.fromkeys(["created_us", "updated_at", "revision", "epoch", "due_at", "engine", "memory"], "BIGINT")
_TYPES |= {
    "failed_at": "BIGINT",
    "generation": "BIGINT",
    "is_child": "BOOLEAN",
    "writes_state": "BOOLEAN",
    "progress": "BYTEA",
    "labels": "BYTEA",
}
_INSERT = f"""
    INSERT INTO spectre.loops SELECT {", ".join(f"batch.{name}" for name in LoopRow.__struct_fields__)}
    FROM batch({", ".join(f"{name} {_TYPES.get(name, 'TEXT')}" for name in LoopRow.__struct_fields__)},
               next BIGINT, events BYTEA, seen BYTEA)
    WHERE batch.seen IS NULL OR EXISTS (
        SELECT 1 FROM spectre.instances AS instances
        WHERE instances.id = batch.instance AND instances.body = batch.seen FOR SHARE SKIP LOCKED)
    ON CONFLICT DO NOTHING RETURNING instance, id"""

_FENCED = """
    UPDATE spectre.loops AS loops
    SET revision = batch.next, progress = batch.progress, updated_at = batch.now, memory = batch.memory {changes}
    FROM batch(instance TEXT, id TEXT, epoch BIGINT, revision BIGINT, next BIGINT, progress BYTEA, now BIGINT,
               events BYTEA, memory BIGINT {columns})
    WHERE loops.instance = batch.instance AND loops.id = batch.id
      AND loops.epoch = batch.epoch AND loops.revision = batch.revision
    RETURNING loops.instance, loops.id"""
# Most commits change no indexed column, and are cheaper for not naming one.
_STEP = _FENCED.format(changes="", columns="")
_MOVE = _FENCED.format(
    changes=""", status = batch.status, signal = batch.signal, needs = batch.needs, error_code = batch.error_code,
        failed_at = CASE WHEN batch.status = 'failed' THEN batch.now END,
        worker = CASE WHEN batch.released THEN NULL ELSE loops.worker END,
        due_at = CASE WHEN batch.released THEN batch.due_at ELSE loops.due_at END""",
    columns=", status TEXT, signal TEXT, released BOOLEAN, due_at BIGINT, needs TEXT, error_code TEXT",
)
_APPEND = """
    INSERT INTO spectre.journals SELECT batch.instance, batch.id, batch.next, batch.epoch, batch.events
    FROM batch(instance TEXT, id TEXT, next BIGINT, epoch BIGINT, events BYTEA) WHERE batch.events IS NOT NULL"""
_LABELS = """
    INSERT INTO spectre.labels SELECT batch.instance, batch.id, batch.name, batch.text, batch.is_child, batch.created_us
    FROM batch(instance TEXT, id TEXT, name TEXT, text TEXT, is_child BOOLEAN, created_us BIGINT)"""
_DROP_NEAR_WAYPOINT = """
    DELETE FROM spectre.waypoints WHERE (instance, loop_id, revision) IN (
        SELECT latest.instance, latest.loop_id, latest.revision
        FROM spectre.waypoints AS latest, batch(instance TEXT, id TEXT)
        WHERE latest.instance = batch.instance AND latest.loop_id = batch.id
          AND latest.revision = (
              SELECT MAX(revision) FROM spectre.waypoints WHERE instance = batch.instance AND loop_id = batch.id)
          AND latest.journal_bytes - 4 * CAST(length(latest.body) AS BIGINT) < COALESCE((
              SELECT journal_bytes FROM spectre.waypoints
              WHERE instance = batch.instance AND loop_id = batch.id AND revision < latest.revision
              ORDER BY revision DESC LIMIT 1), 0))"""
_WAYPOINT = """
    INSERT INTO spectre.waypoints SELECT old.instance, old.loop_id, old.revision, old.journal_bytes, old.body
    FROM spectre.snapshots AS old, batch(instance TEXT, id TEXT)
    WHERE old.instance = batch.instance AND old.loop_id = batch.id
    ON CONFLICT DO NOTHING"""
_SNAPSHOT = """
    INSERT INTO spectre.snapshots SELECT batch.instance, batch.id, batch.revision, batch.body, batch.journal_bytes
    FROM batch(instance TEXT, id TEXT, revision BIGINT, body BYTEA, journal_bytes BIGINT)
    WHERE true ON CONFLICT (instance, loop_id)
    DO UPDATE SET revision = excluded.revision, body = excluded.body, journal_bytes = excluded.journal_bytes"""


def start(tx: Transaction, starts: Sequence[Commit], seen: dict[str, InstanceRecord]) -> list[LoopRow | Denied]:
    """For each start, the row that now has its id, whether new or old, or why there is none. It adds to `seen`."""
    records = {
        name: instances.lock(tx, name, "FOR SHARE") for name in sorted({each.before.instance for each in starts})
    }
    seen.update(records)
    answers = [admit(records[each.before.instance], each) for each in starts]
    _hold_to_quotas(tx, starts, records, answers)
    firsts: dict[Key, tuple[LoopRow, Commit]] = {}
    for answer, each in zip(answers, starts, strict=True):
        if isinstance(answer, LoopRow):
            firsts.setdefault(answer.key, (answer, each))
    made = {key: firsts[key] for key in tx.batch(*_insertion(firsts.values(), {}))}
    _follow_up(tx, [each for _, each in made.values() if each.has_follow_up])
    keys = [each.before.key for each in starts]
    return [
        made[key][0] if key in made else loops.find(tx, key) or answer
        for key, answer in zip(keys, answers, strict=True)
    ]


def _hold_to_quotas(
    tx: Transaction, starts: Sequence[Commit], records: Mapping[str, InstanceRecord], answers: list[LoopRow | Denied]
) -> None:
    """Refuse the starts that pass `unfinished`. Under `running` a loop begins unleased, since claims count that."""
    counted = [(each.before.instance, index) for index, each in enumerate(starts) if is_counted(each, records)]
    for instance, own in groupby(sorted(counted), itemgetter(0)):
        indexes = [index for _, index in own]
        quota = records[instance].quota or starts[indexes[0]].quota
        quotas.take_turn(tx, instance, quota)
        room = quotas.room_to_start(tx, instance, quota)
        new: set[Key] = set()
        for index in indexes:
            if isinstance(row := answers[index], Denied):
                continue
            if len(new) >= room and row.key not in new:
                answers[index] = quotas.exceeded(instance, quota)
            elif not loops.find(tx, row.key):
                new.add(row.key)
                if quota.running is not None and row.worker:
                    answers[index] = replace(row, worker=None, epoch=0, due_at=0)


def is_counted(start: Commit, records: Mapping[str, InstanceRecord]) -> bool:
    """Whether the start must be made under locks: a quota counts it, or nothing is known of its Instance."""
    record = records.get(start.before.instance)
    return record is None or (record.quota or start.quota).counts_loops


def start_without_locks(
    starts: Sequence[Commit], seen: Mapping[str, InstanceRecord]
) -> tuple[list[Batch], list[LoopRow]] | None:
    """The batch that makes each of these loops if its Instance is still as it was seen, and the rows it would make."""
    rows = {}
    for each in starts:
        if is_counted(each, seen):
            return None
        if not isinstance(row := admit(seen[each.before.instance], each), LoopRow) or row.key in rows:
            return None
        rows[row.key] = row
    bodies = {name: encode(seen[name]) for name in {instance for instance, _ in rows}}
    return [_insertion(zip(rows.values(), starts, strict=True), bodies)] if rows else [], list(rows.values())


def insert(tx: Transaction, firsts: Sequence[tuple[LoopRow, Commit]]) -> None:
    """Make loops that need no admission, and whose ids cannot be taken."""
    tx.batch(*_insertion(firsts, {}))
    _follow_up(tx, [each for _, each in firsts if each.has_follow_up])


def _insertion(firsts: Iterable[tuple[LoopRow, Commit]], expected: Mapping[str, bytes]) -> Batch:
    """`expected` has the body that each Instance's row must still have, unless that row is locked."""
    rows = [(*astuple(row), row.revision, each.events, expected.get(row.instance)) for row, each in firsts]
    return _INSERT, sorted(rows, key=_KEY), [_APPEND]


def admit(record: InstanceRecord, start: Commit) -> LoopRow | Denied:
    """The new loop's row, pinned to its Skill's selected branch."""
    row = start.after.row
    try:
        record.require(row.definition_ref, None if start.after.definition.shortcut else "active")
    except Denied as error:
        return error
    if record.activation and not start.after.definition.shortcut:
        pointer = record.activation.bindings.get(row.skill_id)
        return replace(row, branch_id=pointer and pointer.branch_id, generation=record.generation)
    return row


def commit(tx: Transaction, commits: Sequence[Commit]) -> list[Answer]:
    """Apply each commit that still has its loop's epoch and revision, with its side writes."""
    together = [each for each in commits if not each.goes_alone]
    accepted = _pass_fence(tx, together)
    _apply(tx, [write for each in together if each.before.key in accepted for write in each.side_writes])
    return [
        _alone(tx, each) if each.goes_alone else tx.now if each.before.key in accepted else None for each in commits
    ]


def _alone(tx: Transaction, each: Commit) -> Answer:
    for write in each.side_writes:
        if refusal := write.prepare(tx):
            return refusal
    if not _pass_fence(tx, [each]):
        return None
    _apply(tx, each.side_writes)
    return tx.now


def _apply(tx: Transaction, writes: Sequence[SideWrite]) -> None:
    for kind in dict.fromkeys(type(write) for write in writes):
        kind.apply_all(tx, [write for write in writes if type(write) is kind])


def _pass_fence(tx: Transaction, commits: Sequence[Commit]) -> set[Key]:
    accepted: set[Key] = {key for batch in fenced(commits, tx.now) for key in tx.batch(*batch)}
    _follow_up(tx, [each for each in commits if each.has_follow_up and each.before.key in accepted])
    return accepted


def fenced(commits: Sequence[Commit], now: int) -> list[Batch]:
    """The batches that apply these commits, but for their follow-ups. Each returns the keys that passed the fence."""
    steps: list[Row] = []
    moves: list[Row] = []
    for each in commits:
        old, new = each.before, each.after.row
        fence = (*old.key, old.epoch, old.revision, new.revision, new.progress, now, each.events, new.memory)
        if each.moves:
            moves.append((*fence, new.status, new.signal, each.release, new.due_at, new.needs, new.error_code))
        else:
            steps.append(fence)
    return [(query, sorted(rows, key=_KEY), [_APPEND]) for query, rows in ((_STEP, steps), (_MOVE, moves)) if rows]


def restore(tx: Transaction, rows: Sequence[LoopRow], commits: Sequence[Commit]) -> None:
    """Write loops that are new to this store, with their whole journals."""
    tx.batch(_INSERT, [(*astuple(row), None, None, None) for row in rows])
    tx.batch(
        _APPEND, [(*each.before.key, each.after.row.revision, each.after.row.epoch, each.events) for each in commits]
    )
    _follow_up(tx, [each for each in commits if each.has_follow_up])


def _follow_up(tx: Transaction, commits: Sequence[Commit]) -> None:
    if commits:
        # The snapshot that is replaced stays until the next one, so that the latest steps are always quick to read.
        keys = [each.before.key for each in commits if each.snapshot]
        tx.batch(_DROP_NEAR_WAYPOINT, keys)
        tx.batch(_WAYPOINT, keys)
        tx.batch(
            _SNAPSHOT,
            [
                (*each.before.key, each.after.row.revision, each.snapshot, each.after.journal_bytes)
                for each in commits
                if each.snapshot
            ],
        )
        tx.batch(_LABELS, [row for each in commits if each.has_new_labels for row in _label_rows(each.after)])
        if any(each.release and each.after.row.due_at == 0 for each in commits):
            tx.announce()


def _label_rows(stored: StoredLoop) -> list[Row]:
    row = stored.row
    return [(*row.key, name, text, row.is_child, row.created_us) for name, text in stored.started.labels.items()]


def keep_evidence(tx: Transaction, key: Key, late: dict[str, Value]) -> None:
    """The lock keeps it from landing beside a prune, which would not see it, or beside another with its number."""
    loops.find(tx, key, lock=True)
    tx.rows(
        f"""INSERT INTO spectre.evidence SELECT instance, id, ?, ?, {loops.LATE_COUNT} + 1 FROM spectre.loops AS loops
            WHERE instance = ? AND id = ? AND status <> 'pruned' ON CONFLICT DO NOTHING""",
        *(late["attempt_id"], encode(late), *key),
    )


def prune(tx: Transaction, instance: str, statuses: Sequence[str], before: int | None, **equal: str | None) -> int:
    """Turn finished roots into tombstones, and remove their descendants.

    A loop that was stopped as corrupt may have descendants that have not settled. Its tree is kept until they have.
    """
    equal = {column: value for column, value in equal.items() if value is not None}
    statuses = [status for status in FINISHED if status in statuses] or [""]
    roots = tx.rows(
        f"""UPDATE spectre.loops AS loops
            SET status = '{PRUNED}', progress = ?, definition_ref = '', program = '', branch_id = NULL, damage = NULL,
                labels = NULL, error_code = NULL
            WHERE instance = ? AND status IN ({marks(statuses)}) AND is_child = false AND updated_at < ?
              AND (lineage IS NULL OR NOT {trees.HAS_LIVE_DESCENDANTS})
            {"".join(f" AND {column} = ?" for column in equal)} RETURNING instance, id, lineage""",
        *(b"", instance, *statuses, 2**62 if before is None else before, *equal.values()),
    )
    keys = [row[:2] for row in roots]
    for _, _, lineage in roots:
        if lineage:  # descendants need no tombstones, since nothing can start their ids
            below = "instance = ? AND lineage > ? AND lineage < ?", instance, lineage, f"{lineage}g"
            query = (
                f"DELETE FROM spectre.loops WHERE {below[0]} AND status IN ({marks(FINISHED)}) RETURNING instance, id"
            )
            keys += tx.rows(query, *below[1:], *FINISHED)
            tx.rows(f"DELETE FROM spectre.reports WHERE {below[0]}", *below[1:])
    gone = "SELECT batch.instance, batch.id FROM batch(instance TEXT, id TEXT)"
    tx.batch(f"DELETE FROM spectre.labels WHERE (instance, id) IN ({gone})", keys)
    for table in ("journals", "snapshots", "waypoints", "evidence"):
        tx.batch(f"DELETE FROM spectre.{table} WHERE (instance, loop_id) IN ({gone})", keys)
    return len(roots)
