"""Reports: how a child reaches its ancestors without locking them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from spectre.engine.events import ENGINE, Reported
from spectre.store.database import Transaction
from spectre.store.side_writes import SideWrite
from spectre.values.portable import MIB

_MOST_AT_ONCE, _BYTES_AT_ONCE = 1_000, 16 * MIB
_IS_IN_LINE = "substr(needs, 1, 5) = 'line:'"
_SEND = """
    INSERT INTO spectre.reports
    SELECT batch.instance, batch.id, batch.sender, batch.revision, batch.agent, batch.lineage, batch.ended, batch.body
    FROM batch(instance TEXT, id TEXT, sender TEXT, revision BIGINT, agent TEXT, lineage TEXT, ended BOOLEAN,
               body BYTEA)"""


class Report(NamedTuple):
    """A row of the table."""

    instance: str
    addressee: str
    sender: str
    revision: int
    agent: str
    lineage: str
    has_ended: bool
    body: bytes


class SendReport(SideWrite):
    can_share = True

    def __init__(self, report: Report) -> None:
        self._report = report

    def apply(self, tx: Transaction) -> None:
        self.apply_all(tx, [self])

    @classmethod
    def apply_all(cls, tx: Transaction, writes: Sequence[Self]) -> None:
        tx.batch(_SEND, [write._report for write in writes])
        tx.announce()


class TakeReports(SideWrite):
    """The commit that journals a report deletes it."""

    def __init__(self, instance: str, addressee: str, heard: Sequence[Reported]) -> None:
        self._rows = [(instance, addressee, report.id) for report in heard]

    def apply(self, tx: Transaction) -> None:
        query = """DELETE FROM spectre.reports WHERE (instance, addressee, has_ended, sender) IN (
                       SELECT batch.instance, batch.id, true, batch.sender
                       FROM batch(instance TEXT, id TEXT, sender TEXT))"""
        tx.batch(query, self._rows)


class Addressee(NamedTuple):
    instance: str
    id: str
    has_ended: bool
    """Whether the reports are of children that have ended, or of descendants that wait."""
    worker: str | None


def addressees(tx: Transaction, agent: str) -> list[Addressee]:
    """The loops that have reports, but for those that are damaged, and parents that are already in the queue."""
    query = f"""SELECT found.instance, found.addressee, found.has_ended, loops.worker
               FROM (SELECT DISTINCT instance, addressee, has_ended FROM spectre.reports WHERE agent = ?) AS found
               CROSS JOIN spectre.loops AS loops
               WHERE loops.instance = found.instance AND loops.id = found.addressee
                 AND loops.damage IS NULL AND loops.engine <= {ENGINE}
                 AND NOT (found.has_ended AND COALESCE(loops.due_at, -1) = 0 AND NOT {_IS_IN_LINE})"""
    return [Addressee(*row) for row in tx.rows(query, agent)]


def wake_parents(tx: Transaction, keys: Sequence[tuple[str, str]]) -> None:
    """Make ready those that no worker holds. One that is locked just now is found again at the next look."""
    query = f"""UPDATE spectre.loops SET due_at = 0, needs = CASE WHEN {_IS_IN_LINE} THEN '' ELSE needs END
               WHERE (instance, id) IN (
                   SELECT loops.instance, loops.id FROM spectre.loops AS loops, batch(instance TEXT, id TEXT)
                   WHERE loops.instance = batch.instance AND loops.id = batch.id AND loops.worker IS NULL
                     AND loops.status IN ('running', 'joining', 'waiting', 'paused', 'blocked') AND loops.damage IS NULL
                   FOR UPDATE OF loops SKIP LOCKED)"""
    tx.batch(query, keys)


def endings(tx: Transaction, instance: str, parent: str) -> tuple[list[tuple[str, bytes]], bool]:
    """A batch of the `Reported` events that wait for a parent, with their senders, and whether there are more."""
    where = "FROM spectre.reports WHERE instance = ? AND addressee = ? AND has_ended = true"
    sizes = tx.rows(f"SELECT length(body) {where} ORDER BY sender LIMIT {_MOST_AT_ONCE + 1}", instance, parent)
    count = total = 0
    while count < min(len(sizes), _MOST_AT_ONCE) and total < _BYTES_AT_ONCE:
        count, total = count + 1, total + sizes[count][0]
    rows = tx.rows(f"SELECT sender, body {where} ORDER BY sender LIMIT ?", instance, parent, count) if count else []
    return [(sender, body) for sender, body in rows], count < len(sizes)


def notices(tx: Transaction, instance: str, root: str) -> list[tuple[str, int]]:
    """The sender and revision of each report that a descendant has begun to wait for a signal."""
    query = "SELECT sender, revision FROM spectre.reports WHERE instance = ? AND addressee = ? AND has_ended = false"
    return [(sender, revision) for sender, revision in tx.rows(f"{query} LIMIT {_MOST_AT_ONCE}", instance, root)]


def drop_notices(tx: Transaction, instance: str, root: str, heard: Sequence[tuple[str, int]]) -> None:
    query = """DELETE FROM spectre.reports WHERE (instance, addressee, has_ended, sender, revision) IN (
                   SELECT batch.instance, batch.id, false, batch.sender, batch.revision
                   FROM batch(instance TEXT, id TEXT, sender TEXT, revision BIGINT))"""
    tx.batch(query, [(instance, root, *each) for each in heard])
