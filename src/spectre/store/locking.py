"""Locking all of a Definition's unfinished loops, while workers commit to them."""

from spectre.engine.state import UNFINISHED
from spectre.store import leases, loops
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow

_TRIES = 50
"""After so many it waits like any other transaction, so that busy workers cannot put it off for ever."""


def lock_unfinished(tx: Transaction, instance: str, definition_ref: str) -> list[Key]:
    """A batch of commits may hold one loop and wait for another, so this lets go of all before it waits for one."""
    tx.rows("SAVEPOINT locking")
    locked: dict[Key, LoopRow] = {}
    misses = 0
    while True:  # a parent may have made children just before it was locked
        unfinished = loops.listing(tx, UNFINISHED, 2**53, instance=instance, definition_ref=definition_ref)
        fresh = {row.key: row for row in unfinished if row.key not in locked}
        locked |= fresh
        wanted = fresh
        while busy := _first_busy(tx, wanted):
            if misses < _TRIES:
                tx.rows("ROLLBACK TO SAVEPOINT locking")
                wanted, misses = locked.copy(), misses + 1
            loops.find(tx, busy, lock=True)
            wanted = {key: row for key, row in wanted.items() if key != busy}
        if not any(row.lineage for row in fresh.values()):
            return list(locked)


def _first_busy(tx: Transaction, rows: dict[Key, LoopRow]) -> Key | None:
    """Lock those that are free. The few that are leased come first, so that a miss costs little."""
    for is_leased in (True, False):
        keys = [key for key, row in rows.items() if (row.worker is not None) == is_leased]
        if busy := set(keys).difference(row.key for row in leases.among(tx, keys, lock=True)):
            return min(busy)
    return None
