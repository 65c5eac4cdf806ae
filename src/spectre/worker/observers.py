"""Watching loops: the hook that telemetry and live progress use, and standard logging."""

import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol

from msgspec import Struct
from msgspec.structs import astuple

from spectre.agent.exits import is_ctrl_c
from spectre.engine.events import Outcome
from spectre.engine.transitions import Transition
from spectre.errors import Invalid, join
from spectre.store.records import LoopRow, StoredLoop, summary_of
from spectre.values.portable import Value, copy
from spectre.views.history import HistoryEntry, entries
from spectre.views.summaries import LoopSummary

logger = logging.getLogger("spectre")


class AttemptInfo(Struct, frozen=True):
    """An attempt that is about to run."""

    instance: str
    loop_id: str
    trace_id: str
    """32 hex digits, the same for all of a tree's attempts in any process."""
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
    parent_span_id: str | None = None
    """16 hex digits, the same for all of one loop's attempts."""


class AttemptResult:
    """How an attempt ended. It is not committed yet."""

    def __init__(self, outcome: Outcome) -> None:
        self.status, self.code, self.message = outcome.status, outcome.code, outcome.message
        self.retryable, self.elapsed_ms, self.cost = outcome.retryable, outcome.elapsed_ms, outcome.cost
        self._outcome = outcome

    def __repr__(self) -> str:
        return f"<AttemptResult {self.status} {self.code!r}>"

    @property
    def value(self) -> Value:
        return copy(self._outcome.value)

    @property
    def receipt(self) -> Value:
        return copy(self._outcome.receipt)


class Observer(Protocol):
    """Its methods run on the event loop, so they must be quick. What they raise is logged and changes nothing."""

    def attempting(self, attempt: AttemptInfo) -> Callable[[AttemptResult | None], None] | None:
        """Called in the attempt's own context. What it returns is called there at the end, with None if cancelled."""
        return None

    def committed(self, loop: LoopSummary, entries: Sequence[HistoryEntry]) -> None:
        """This Runtime added these entries to a loop's history."""


def check_observers(given: Iterable[Observer]) -> tuple[Observer, ...]:
    if not isinstance(given, Iterable):
        raise Invalid.at("observers", "wrong_type", "must be a list of observers")
    observers = tuple(given)
    for index, observer in enumerate(observers):
        if fault := _fault_in(observer):
            raise Invalid.at(join("observers", index), "wrong_type", fault)
    return observers


def _fault_in(observer: object) -> str | None:
    if isinstance(observer, type):
        return f"is a class; pass {observer.__name__}()"
    for name in ("attempting", "committed"):
        method = getattr(observer, name, None)
        if not callable(method):
            return f"has no method {name!r}; subclass spectre.Observer, and override `attempting` or `committed`"
        if inspect.iscoroutinefunction(method):
            return f"has an async method {name!r}, which would never be awaited; make it a plain one"
    return None


def log(level: int, row: LoopRow, node: str | None, message: str, *args: object) -> None:
    """Logs name a loop, and hold none of its values. They are quoted, so they cannot forge a line."""
    if logger.isEnabledFor(level):
        fields = {"instance": row.instance, "loop_id": row.id, "work": row.work, "node": node}
        logger.log(level, f"loop %r of %r {message}", row.id, row.instance, *args, extra=fields)


def announce(
    observers: Sequence[Observer], before: LoopRow, transitions: Sequence[Transition], after: StoredLoop
) -> None:
    """Tell the log and the observers of a commit. `transitions` may be empty if there are no observers."""
    row, node = after.row, after.loop.node
    if row.status != before.status:
        log(logging.WARNING if row.status == "blocked" else logging.INFO, row, node, "is %s at %r", row.status, node)
    if observers:
        _tell(observers, transitions, after)


def announce_start(observers: Sequence[Observer], new: StoredLoop) -> None:
    _tell(observers, [(new.loop, new.started, new.loop)], new)


def _tell(observers: Sequence[Observer], transitions: Sequence[Transition], after: StoredLoop) -> None:
    if observers and transitions:
        added = [_protected(entry) for each in transitions for entry in entries(after.program, *each)]
        for observer in observers:
            safely(partial(observer.committed, summary_of(after.row), list(added)))


def _copied_when_read(field: str) -> property:
    read = vars(HistoryEntry)[field].__get__
    return property(lambda entry: copy(read(entry)))


class _ProtectedEntry(HistoryEntry, frozen=True):
    """Its lists and maps belong to a live loop. They may be large and few observers read them, so a read copies."""

    value = _copied_when_read("value")
    receipt = _copied_when_read("receipt")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HistoryEntry) and astuple(self) == astuple(other)


def _protected(entry: HistoryEntry) -> HistoryEntry:
    if isinstance(entry.value, dict | list) or isinstance(entry.receipt, dict | list):
        return _ProtectedEntry(*astuple(entry))
    return entry


def safely(call: Callable[[], object]) -> object:
    """Call an observer. Not even `sys.exit` gets past this."""
    try:
        return call()
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        logger.exception("an observer raised")
        return None
