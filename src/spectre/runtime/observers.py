"""Watching loops: the hook that telemetry and live progress use, and standard logging."""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from spectre.engine.events import Outcome
from spectre.engine.history import HistoryEntry
from spectre.engine.views import LoopSummary
from spectre.store.records import LoopRow, StoredLoop

logger = logging.getLogger("spectre")


class AttemptInfo(Struct, frozen=True):
    instance: str
    loop_id: str
    trace_id: str
    """32 hex digits, the same for all of a loop's attempts in any process."""
    work: str
    node: str
    operation: str
    side_effect: str
    attempt_id: str
    attempt: int
    item: int | None
    reconciling: bool
    cognitive: bool


class Observer(Protocol):
    """Its methods run on the event loop, so they must be quick. What they raise is logged and changes nothing."""

    def attempting(self, attempt: AttemptInfo) -> Callable[[Outcome | None], None] | None:
        """Called in the attempt's own task. What it returns is called there with the outcome, or None if cancelled."""

    def committed(self, loop: LoopSummary, entries: Sequence[HistoryEntry]) -> None:
        """This Runtime's worker added these entries to a loop's history."""


def log(level: int, row: LoopRow, node: str | None, message: str, *args: object) -> None:
    """Logs name a loop, and hold none of its values. They are quoted, so they cannot forge a line."""
    if logger.isEnabledFor(level):
        fields = {"instance": row.instance, "loop_id": row.id, "work": row.work, "node": node}
        logger.log(level, f"loop %r of %r {message}", row.id, row.instance, *args, extra=fields)


def log_status(stored: StoredLoop) -> None:
    row, node = stored.row, stored.loop.node
    log(logging.WARNING if row.status == "blocked" else logging.INFO, row, node, "is %s at %r", row.status, node)


def safely(call: Callable[[], object]) -> object:
    try:
        return call()
    except Exception:
        logger.exception("an observer raised")
        return None
