"""Schedules: their rows, the queue of those that are due, and the transaction in which a tick starts its loop."""

import secrets
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import astuple, replace

from spectre.errors import Conflict, Invalid, NotFound, SpectreError, quote
from spectre.schedules import rules
from spectre.schedules.rules import Plan, Standing
from spectre.store import commits
from spectre.store.damage import Corrupt, reading
from spectre.store.database import Transaction, marks
from spectre.store.records import LIVE, Commit, Key, LoopRow
from spectre.values.meter import pace
from spectre.values.moments import moment
from spectre.values.portable import decoder, encode

QUEUED_AT_A_TIME = 1_000
NEXT_TICK = f"SELECT MIN(due_at) FROM spectre.schedules WHERE agent = ? AND due_at < {2**62}"
"""When an Agent's next schedule falls due. The bound leaves out text, which SQLite lets into a damaged row."""
_CLAIMED_AT_A_TIME, _CLAIMED_BYTES = 50, rules.MAX_VALUES_BYTES
_DECODE_BYTE = 100  # units of work
_QUEUE = "FROM spectre.schedules WHERE agent = ? AND due_at = 0"
_plan, _standing = decoder(Plan), decoder(Standing)


class ScheduleRow(Struct, frozen=True):
    """The columns of the `schedules` table, in order."""

    instance: str
    id: str
    agent: str
    fence: str = ""
    due_at: int | None = None
    next_at: int = 0
    last_loop: str | None = None
    damage: str | None = None
    standing: bytes = b""
    plan: bytes = b""

    @property
    def key(self) -> Key:
        return self.instance, self.id

    def require_sound(self) -> None:
        if self.damage:
            raise Corrupt(self.damage)

    def read_plan(self) -> Plan:
        """Raises `Corrupt`, as does `read_standing`."""
        with reading("the schedule", self.id):
            pace(len(self.plan) * _DECODE_BYTE)
            plan: Plan = _plan(self.plan)
            plan.timing.checked()
        return plan

    def read_standing(self) -> Standing:
        with reading("the schedule", self.id):
            standing: Standing = _standing(self.standing)
            if standing.next_at != self.next_at or not isinstance(self.due_at, int | None):
                raise Invalid("its times do not agree")
            moment(standing.next_at)
        return standing

    def moved(self, standing: Standing) -> Self:
        due_at = None if standing.paused else standing.next_at
        body, fence = encode(standing), secrets.token_hex(8)
        return replace(self, fence=fence, due_at=due_at, next_at=standing.next_at, damage=None, standing=body)


_COLUMNS = ", ".join(ScheduleRow.__struct_fields__)


class Claim(NamedTuple):
    row: ScheduleRow
    is_running: bool
    """Whether its last loop is unfinished. The fence keeps that loop its last."""


class Move(NamedTuple):
    """What a worker has made of a due schedule. With a `first` commit, `standing` lacks that tick's outcome."""

    row: ScheduleRow
    standing: Standing | Corrupt
    tick: int = 0
    first: Commit | None = None


def find(tx: Transaction, key: Key) -> ScheduleRow | None:
    row = tx.row(f"SELECT {_COLUMNS} FROM spectre.schedules WHERE instance = ? AND id = ?", *key)
    return ScheduleRow(*row) if row else None


def absent(key: Key) -> NotFound:
    return NotFound(f"{quote(key[0])} has no schedule {quote(key[1])}", code="unknown_schedule")


def page(tx: Transaction, instance: str, after: str = "", limit: int = 2**53) -> list[ScheduleRow]:
    query = f"SELECT {_COLUMNS} FROM spectre.schedules WHERE instance = ? AND id > ? ORDER BY id LIMIT ?"
    return list(starmap(ScheduleRow, tx.rows(query, instance, after, limit)))


def save(tx: Transaction, row: ScheduleRow, fence: str | None) -> bool:
    """Write a row if the one that is there has this fence or, given None, if there is none."""
    values = astuple(row)
    if fence is None:
        query = f"INSERT INTO spectre.schedules VALUES ({marks(values)}) ON CONFLICT DO NOTHING RETURNING 1"
        return bool(tx.rows(query, *values))
    query = f"""UPDATE spectre.schedules SET ({_COLUMNS}) = ({marks(values)})
                WHERE instance = ? AND id = ? AND fence = ? RETURNING 1"""
    return bool(tx.rows(query, *values, *row.key, fence))


def remove(tx: Transaction, key: Key) -> None:
    if not tx.rows("DELETE FROM spectre.schedules WHERE instance = ? AND id = ? RETURNING 1", *key):
        raise absent(key)


def any_due(tx: Transaction, agent: str, lease_ms: int) -> bool:
    """Whether a tick has come and is not yet dealt with."""
    query = "SELECT 1 FROM spectre.schedules WHERE agent = ? AND due_at <= ? AND next_at <= ? LIMIT 1"
    return bool(tx.rows(query, agent, tx.now + lease_ms, tx.now))


def enqueue(tx: Transaction, agent: str) -> int:
    """Queue a batch of the schedules whose tick has come or whose claim has run out, and say how many."""
    query = f"""UPDATE spectre.schedules SET due_at = 0 WHERE (instance, id) IN (
                    SELECT instance, id FROM spectre.schedules WHERE agent = ? AND due_at BETWEEN ? AND ?
                    ORDER BY due_at LIMIT {QUEUED_AT_A_TIME} FOR UPDATE SKIP LOCKED)
                RETURNING 1"""
    return len(tx.rows(query, agent, 1, tx.now)) + len(tx.rows(query, agent, -(2**63), -1))  # those are damaged


def next_in_queue(tx: Transaction, agent: str, after: str) -> str | None:
    """The first Instance after this one that has a queued schedule, going round."""
    query = f"SELECT instance {_QUEUE} AND instance > ? ORDER BY instance, next_at LIMIT 1"
    row = tx.row(query, agent, after) or tx.row(query, agent, "")
    return row[0] if row else None


def claim(tx: Transaction, agent: str, instance: str, lease_ms: int) -> list[Claim]:
    """Keep others from a batch of an Instance's queued schedules for a while. It saves work; the fence is the guard."""
    query = f"""SELECT id, length(plan) {_QUEUE} AND instance = ?
                ORDER BY instance, next_at LIMIT {_CLAIMED_AT_A_TIME} FOR UPDATE SKIP LOCKED"""
    ids, size = [], 0
    for id, length in tx.rows(query, agent, instance):
        ids.append(id)
        if (size := size + length) > _CLAIMED_BYTES:
            break
    if not ids:
        return []
    query = f"UPDATE spectre.schedules SET due_at = ? WHERE instance = ? AND id IN ({marks(ids)}) RETURNING {_COLUMNS}"
    rows = {row.id: row for row in starmap(ScheduleRow, tx.rows(query, tx.now + lease_ms, instance, *ids))}
    running = _unfinished(tx, instance, [row.last_loop for row in rows.values() if row.last_loop])
    return [Claim(rows[id], rows[id].last_loop in running) for id in ids]


def give_back(tx: Transaction, rows: Sequence[ScheduleRow]) -> None:
    for row in _lock_unchanged(tx, rows):
        tx.rows("UPDATE spectre.schedules SET due_at = 0 WHERE instance = ? AND id = ?", *row.key)


def fire(tx: Transaction, moves: Sequence[Move]) -> list[tuple[Move, LoopRow]]:
    """Start the ticks' loops and move their schedules on, for those that nobody has changed. It gives the new loops.

    The schedules are one Instance's, and are locked before it.
    """
    held = {row.id for row in _lock_unchanged(tx, [move.row for move in moves])}
    moves = [move for move in moves if move.row.id in held]
    answers = iter(commits.start(tx, [move.first for move in moves if move.first], {}))
    rows, made = [], []
    for move in moves:
        row, standing = move.row, move.standing
        if isinstance(standing, Corrupt):
            query = "UPDATE spectre.schedules SET due_at = NULL, damage = ? WHERE instance = ? AND id = ?"
            tx.rows(query, standing.message, *row.key)
        elif move.first is None:
            rows.append(row.moved(standing))
        elif isinstance(answer := _answer_to(move.first, next(answers)), LoopRow):
            rows.append(replace(row.moved(rules.started(standing, move.tick)), last_loop=answer.id))
            made.append((move, answer))
        elif answer.code == "definition_draining":  # another was activated in the meantime, and is to start it
            give_back(tx, [row])
        else:
            rows.append(row.moved(rules.refused(standing, move.tick, answer)))
    query = """UPDATE spectre.schedules AS schedules
               SET fence = batch.fence, due_at = batch.due_at, next_at = batch.next_at, last_loop = batch.last_loop,
                   standing = batch.standing
               FROM batch(instance TEXT, id TEXT, fence TEXT, due_at BIGINT, next_at BIGINT, last_loop TEXT,
                          standing BYTEA)
               WHERE schedules.instance = batch.instance AND schedules.id = batch.id"""
    tx.batch(query, [(*row.key, row.fence, row.due_at, row.next_at, row.last_loop, row.standing) for row in rows])
    return made


def _answer_to(first: Commit, answer: LoopRow | SpectreError) -> LoopRow | SpectreError:
    if isinstance(answer, LoopRow) and answer.created_us != first.before.created_us:
        return Conflict(f"the loop {quote(answer.id)} was started before", code="id_taken")
    return answer


def _lock_unchanged(tx: Transaction, rows: Sequence[ScheduleRow]) -> list[ScheduleRow]:
    if not rows:
        return []
    ids = [row.id for row in rows]
    query = (
        f"SELECT id, fence FROM spectre.schedules WHERE instance = ? AND id IN ({marks(ids)}) ORDER BY id FOR UPDATE"
    )
    fences: dict[str, str] = dict(tx.rows(query, rows[0].instance, *ids))
    return [row for row in rows if fences.get(row.id) == row.fence]


def _unfinished(tx: Transaction, instance: str, ids: Sequence[str]) -> set[str]:
    query = f"SELECT id, status FROM spectre.loops WHERE instance = ? AND id IN ({marks(ids)})"
    return {id for id, status in tx.rows(query, instance, *ids) if status in LIVE} if ids else set()
