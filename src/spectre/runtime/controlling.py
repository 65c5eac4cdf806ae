"""Controlling an Instance's loops. Any process may: the engine decides, and one transaction journals it.

A small control is decided with the loop's row locked. One that needs an author's schema or much work is decided
beforehand, and journaled only if the loop has not moved since.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from spectre.agent.calling import details_of
from spectre.agent.hints import to_portable
from spectre.contracts.authority import MAX_JOURNAL_BYTES
from spectre.engine import controls
from spectre.engine.events import Event, Resolved
from spectre.engine.state import FINISHED, Signal, Status
from spectre.engine.transitions import judge_all
from spectre.engine.verdicts import without_schemas
from spectre.engine.visits import call_node
from spectre.errors import Conflict, Invalid, OperationError
from spectre.runtime.backend import Backend, Controlled
from spectre.runtime.reading import annotated_view, statuses_of
from spectre.store import commits, loops
from spectre.store.database import Transaction
from spectre.store.loops import Notes
from spectre.store.records import Commit, Key, LoopRow, StoredLoop, commit_of
from spectre.values.meter import STEP_ALLOWANCE, Meter, Postponed, at_most
from spectre.values.moments import microseconds
from spectre.values.paths import MISSING
from spectre.values.portable import Value, check_name, measure
from spectre.views.summaries import LoopView
from spectre.worker.sidelane import UNLIMITED, Account, postpone

WrittenError: TypeAlias = str | Mapping[str, str] | OperationError
Control: TypeAlias = Callable[[StoredLoop, int], list[Event]]
"""From a loop and the time, the events to journal."""
_MISSES_BEFORE_PATIENCE = 3
"""After so many, a control catches up with the loop under its lock, however long that takes."""


class _Plan(NamedTuple):
    change: Controlled
    commit: Commit | None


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
    details = details_of(error) if isinstance(error, OperationError) else None
    by, attempt_id = _optional_name(by, "by"), _optional_name(attempt_id, "attempt_id")

    def control(stored: StoredLoop, now: int) -> list[Event]:
        item, value = controls.blocked_item(stored.loop, attempt_id, retry), None
        if result is not MISSING:
            value = backend.agent.check_output(call_node(stored.program, stored.loop).operation_ref, result)
        resolution = Resolved(
            now, "retry" if retry else "ok" if error is None else "error", item, value, code, message, by, details
        )
        return controls.resolve(stored.loop, resolution)

    return control


def signalling(name: str, payload: object, signal_id: str | None, wait_id: str | None, by: str | None) -> Control:
    names = _optional_name(by, "by"), _optional_name(signal_id, "signal_id"), _optional_name(wait_id, "wait_id")
    signal = Signal(check_name(name, "name"), to_portable(payload, "payload"), *names)
    fits: dict[str, bool] = {}

    def control(stored: StoredLoop, now: int) -> list[Event]:
        events = controls.signal(stored.program, stored.loop, now, signal, fits)
        if events and stored.journal_bytes > (limit := stored.authority.max_journal_bytes or MAX_JOURNAL_BYTES):
            code, message = controls.journal_full(limit)
            raise Conflict(message, code=code)
        return events

    return control


async def carry_out(backend: Backend, key: Key, expected_revision: int | None, control: Control) -> LoopView:
    decide = partial(_decide, control, expected_revision)

    def write(
        known: StoredLoop | None, plan: _Plan | None, is_patient: bool, tx: Transaction
    ) -> tuple[Controlled, Notes]:
        change = _under_lock(tx, key, decide, known, plan, is_patient)
        return change, loops.notes_on(tx, change.after.row)

    known, plan, misses = None, None, 0
    while True:
        is_patient = misses > _MISSES_BEFORE_PATIENCE
        try:
            change, notes = await backend.write(partial(write, known, plan, is_patient), long=is_patient)
        except Postponed:
            known, misses = await backend.loader.loop(key, known), misses + 1
            plan = await backend.sidelane.run(Account(key[0]), partial(decide, known, backend.store.now()))
        else:
            backend.changed(change)
            return await annotated_view(backend, change.after, notes)


def _under_lock(
    tx: Transaction,
    key: Key,
    decide: Callable[[StoredLoop, int], _Plan],
    known: StoredLoop | None,
    plan: _Plan | None,
    is_patient: bool,
) -> Controlled:
    """Journal the plan if it still fits the loop, or else make one. Raises `Postponed` if that is too much work."""
    row = loops.row_of(tx, key, lock=True)
    if plan and _fence(plan.change.before) == _fence(row):
        return _journal(tx, plan)
    if tx.database.definitions.get(row.definition_ref) is None:
        raise Postponed
    with Meter(UNLIMITED, None if is_patient else postpone), ExitStack() as stack:
        # A busy loop must not outrun a stop for ever, so in the end engine 1 runs its checks here, as it always did.
        if not (is_patient and row.engine == 1):
            stack.enter_context(without_schemas())
        stored = loops.load(tx, row, known)
        with without_schemas(), at_most(STEP_ALLOWANCE):
            return _journal(tx, decide(stored, tx.now))


def _fence(row: LoopRow) -> tuple[int, int, str | None]:
    return row.revision, row.epoch, row.worker


def require_revision(row: LoopRow, expected_revision: int | None) -> None:
    if expected_revision not in (None, row.revision):
        message = f"the loop is at revision {row.revision}, not {expected_revision}"
        raise Conflict(message, code="stale_revision", details={"revision": row.revision})


def _decide(control: Control, expected_revision: int | None, stored: StoredLoop, now: int) -> _Plan:
    require_revision(stored.row, expected_revision)
    return _plan(stored, control(stored, now), now)


def _plan(stored: StoredLoop, events: list[Event], now: int) -> _Plan:
    """A worker that holds the loop keeps its lease, and finds the new revision."""
    if not events:
        return _Plan(Controlled(stored.row, [], stored), None)
    transitions = judge_all(stored.program, stored.loop, events)
    events, loop = [event for _, event, _ in transitions], transitions[-1][2]
    commit = commit_of(stored, events, loop, now, release=stored.row.worker is None or loop.end is not None)
    return _Plan(Controlled(stored.row, transitions, commit.after), commit)


def _journal(tx: Transaction, plan: _Plan) -> Controlled:
    if plan.commit:
        commits.commit(tx, [plan.commit])
    change = plan.change
    if change.transitions and change.after.row.updated_at != tx.now:
        return change._replace(after=replace(change.after, row=replace(change.after.row, updated_at=tx.now)))
    return change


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
