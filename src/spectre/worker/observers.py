"""Watching loops: the hook that telemetry and live progress use, and standard logging."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from msgspec import Struct

from spectre.engine.events import Event, Outcome
from spectre.engine.transitions import advance
from spectre.store.records import LoopRow, StoredLoop, summary_of
from spectre.views.history import HistoryEntry, entries
from spectre.views.summaries import LoopSummary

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
    traceparent: str | None = None
    """The span that started the loop, as W3C Trace Context writes it."""


class Observer(Protocol):
    """Its methods run on the event loop, so they must be quick. What they raise is logged and changes nothing."""

    def attempting(self, attempt: AttemptInfo) -> Callable[[Outcome | None], None] | None:
        """Called in the attempt's own task. What it returns is called there with the outcome, or None if cancelled."""

    def committed(self, loop: LoopSummary, entries: Sequence[HistoryEntry]) -> None:
        """This Runtime added these entries to a loop's history."""


def log(level: int, row: LoopRow, node: str | None, message: str, *args: object) -> None:
    """Logs name a loop, and hold none of its values. They are quoted, so they cannot forge a line."""
    if logger.isEnabledFor(level):
        fields = {"instance": row.instance, "loop_id": row.id, "work": row.work, "node": node}
        logger.log(level, f"loop %r of %r {message}", row.id, row.instance, *args, extra=fields)


def announce(observers: Sequence[Observer], before: StoredLoop, events: Sequence[Event], after: StoredLoop) -> None:
    """Tell the log and the observers of a commit."""
    row, node = after.row, after.loop.node
    if events and row.status != before.row.status:
        log(logging.WARNING if row.status == "blocked" else logging.INFO, row, node, "is %s at %r", row.status, node)
    if events and observers:
        loop = before.loop
        added: list[HistoryEntry] = []
        for event in events:
            previous, loop = loop, advance(after.program, loop, event)
            added += entries(after.program, previous, event, loop)
        for observer in observers:
            safely(partial(observer.committed, summary_of(row), added))


def safely(call: Callable[[], object]) -> object:
    try:
        return call()
    except Exception:
        logger.exception("an observer raised")
        return None
