"""Rows that cannot be read, and the mark that keeps a loop with one away from the workers."""

from collections.abc import Iterator
from contextlib import contextmanager

from spectre.engine.events import CORRUPT as CORRUPT
from spectre.errors import Invalid, SpectreError, StoreUnavailable, quote
from spectre.store.database import Transaction


class Corrupt(Invalid):
    default_code = CORRUPT


def corrupt(what: str, name: str, cause: Exception | str) -> Corrupt:
    """`what` is followed by the name, as in "the journal of"."""
    if isinstance(cause, Corrupt):
        return cause
    if isinstance(cause, Exception):
        cause = cause.message if isinstance(cause, SpectreError) else f"reading it raised {type(cause).__name__}"
    return Corrupt(f"{what} {quote(name)} is damaged: {cause}")


def unreadable_definition(loop_id: str, cause: SpectreError) -> Corrupt:
    return Corrupt(f"the Definition of the loop {quote(loop_id)} cannot be read: {cause.message}")


@contextmanager
def reading(what: str, name: str) -> Iterator[None]:
    """Stored data is trusted, so a damaged row can break the code that reads it in any way."""
    try:
        yield
    except (StoreUnavailable, MemoryError):
        raise
    except Exception as error:
        raise corrupt(what, name, error) from None


def mark(tx: Transaction, key: tuple[str, str], epoch: int, status: str, reason: str) -> bool:
    """Block or stop an unfinished loop without its journal. The new epoch fences out any worker that has it."""
    query = """UPDATE spectre.loops
               SET status = ?, damage = ?, updated_at = ?, error_code = ?,
                   epoch = epoch + 1, worker = NULL, due_at = NULL, signal = NULL
               WHERE instance = ? AND id = ? AND epoch = ?
                 AND status IN ('running', 'waiting', 'paused', 'blocked', 'joining')
               RETURNING 1"""
    return bool(tx.rows(query, status, reason, tx.now, CORRUPT, *key, epoch))


def clear(tx: Transaction, key: tuple[str, str], is_orphan: bool) -> None:
    """A loop with an attempt out is given a worker's name again, so that it is recovered as after a lost lease."""
    query = "UPDATE spectre.loops SET damage = NULL, worker = ? WHERE instance = ? AND id = ?"
    tx.rows(query, "fenced out" if is_orphan else None, *key)
