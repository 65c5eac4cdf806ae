"""Controlling an Instance's loops. Any process may: each control is one transaction, which the engine decides."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TypeAlias

from spectre.agent.hints import to_portable
from spectre.engine import controls
from spectre.engine.events import Event, Resolved
from spectre.engine.state import FINISHED, Signal, Status
from spectre.engine.transitions import advance_all
from spectre.engine.visits import call_node
from spectre.errors import Conflict, Invalid, OperationError
from spectre.runtime.backend import Backend, Controlled
from spectre.runtime.reading import statuses_of, view_of
from spectre.store import commits, loops
from spectre.store.database import Transaction
from spectre.store.records import Key, StoredLoop, commit_of
from spectre.values.moments import microseconds
from spectre.values.paths import MISSING
from spectre.values.portable import Value, check_name, measure
from spectre.views.summaries import LoopView

WrittenError: TypeAlias = str | Mapping[str, str] | OperationError
Control: TypeAlias = Callable[[StoredLoop, int], list[Event]]
"""From a loop and the time, the events to journal."""


def pausing(stored: StoredLoop, now: int) -> list[Event]:
    return controls.pause(stored.loop, now)


def stopping(stored: StoredLoop, now: int) -> list[Event]:
    return controls.stop(stored.loop, now)


def resuming(backend: Backend, repeat_effects: bool) -> Control:
    return lambda stored, now: controls.resume(stored.program, stored.loop, now, backend.registered, repeat_effects)


def amending(backend: Backend, changes: Mapping[str, Value], repeat_effects: bool) -> Control:
    resume = resuming(backend, repeat_effects)
    return lambda stored, now: controls.amend(stored.program, stored.loop, now, changes) + resume(stored, now)


def resolving(
    backend: Backend, result: object, error: WrittenError | None, retry: bool, attempt_id: str | None, by: str | None
) -> Control:
    if [result is not MISSING, error is not None, bool(retry)].count(True) != 1:
        raise Invalid.at("", "invalid_resolution", "give exactly one of result, error and retry")
    code, message = _failure(error) if error is not None else ("", "")
    by, attempt_id = _optional_name(by, "by"), _optional_name(attempt_id, "attempt_id")

    def control(stored: StoredLoop, now: int) -> list[Event]:
        item, value = controls.blocked_item(stored.loop, attempt_id, retry), None
        if result is not MISSING:
            value = backend.agent.check_output(call_node(stored.program, stored.loop).operation_ref, result)
        resolution = Resolved(
            now, "retry" if retry else "ok" if error is None else "error", item, value, code, message, by
        )
        return controls.resolve(stored.loop, resolution)

    return control


def signalling(name: str, payload: object, signal_id: str | None, wait_id: str | None, by: str | None) -> Control:
    names = _optional_name(by, "by"), _optional_name(signal_id, "signal_id"), _optional_name(wait_id, "wait_id")
    signal = Signal(check_name(name, "name"), to_portable(payload, "payload"), *names)
    return lambda stored, now: controls.signal(stored.program, stored.loop, now, signal)


async def carry_out(backend: Backend, key: Key, expected_revision: int | None, control: Control) -> LoopView:
    def write(tx: Transaction) -> tuple[Controlled, LoopView]:
        stored = loops.load(tx, loops.row_of(tx, key, lock=True))
        if expected_revision not in (None, stored.row.revision):
            message = f"the loop is at revision {stored.row.revision}, not {expected_revision}"
            raise Conflict(message, code="stale_revision", details={"revision": stored.row.revision})
        change = apply(tx, stored, control(stored, tx.now))
        return change, view_of(tx, backend, change.after)

    change, view = await backend.write(write)
    backend.changed(change)
    return view


async def prune(
    backend: Backend,
    instance: str,
    before: datetime | None,
    status: Status | Sequence[Status] | None,
    definition_ref: str | None,
    id: str | None,
) -> int:
    statuses = statuses_of(FINISHED if status is None else status)
    if not set(statuses) <= set(FINISHED):
        raise Invalid.at("status", "unknown_value", f"only finished loops are pruned: {', '.join(FINISHED)}")
    if not isinstance(before, datetime | None):
        raise Invalid.at("before", "wrong_type", "must be a datetime")
    cutoff = None if before is None else microseconds(before.astimezone()) // 1000
    which = {"definition_ref": _optional_name(definition_ref, "definition_ref"), "id": _optional_name(id, "id")}
    return await backend.write(lambda tx: commits.prune(tx, instance, statuses, cutoff, **which), long=True)


def apply(tx: Transaction, stored: StoredLoop, events: list[Event]) -> Controlled:
    """Journal a control on a locked loop. A worker that holds it keeps its lease, and finds the new revision."""
    if not events:
        return Controlled(stored, events, stored)
    loop = advance_all(stored.program, stored.loop, events)
    commit = commit_of(stored, events, loop, tx.now, release=stored.row.worker is None or loop.end is not None)
    commits.commit(tx, [commit])
    return Controlled(stored, events, commit.after)


def _optional_name(name: str | None, what: str) -> str | None:
    return None if name is None else check_name(name, what)


def _failure(error: WrittenError) -> tuple[str, str]:
    """A string is the code if it is one word, and otherwise the message."""
    if isinstance(error, OperationError):
        code, message = error.code, error.message
    elif isinstance(error, Mapping):
        code, message = error.get("code", ""), error.get("message") or error.get("code", "")
    else:
        code, message = error if str(error).isidentifier() else "resolved_as_failed", error
    if not isinstance(message, str):
        raise Invalid.at("error", "wrong_type", "must be a code, a message, or a map of both")
    measure(message, "error.message")
    return check_name(code, "error.code"), message
