"""The host's controls of a loop and its tree. `worker/controls.py` journals them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from spectre.agent.calling import details_of
from spectre.agent.hints import to_portable
from spectre.contracts.authority import MAX_JOURNAL_BYTES
from spectre.engine import controls
from spectre.engine.events import Event, Resolved
from spectre.engine.state import FINISHED, Failure, Signal, Status
from spectre.engine.visits import call_node
from spectre.errors import Conflict, Invalid, OperationError, quote
from spectre.runtime.backend import Backend, optional_name
from spectre.runtime.reading import annotated_view, view
from spectre.store import commits, loops
from spectre.store import trees as stored_trees
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow, StoredLoop, progress_of
from spectre.values.moments import microseconds
from spectre.values.paths import MISSING
from spectre.values.portable import Value, check_name, measure
from spectre.views.filters import statuses_of
from spectre.views.summaries import LoopView
from spectre.worker import tree_signals, trees
from spectre.worker.controls import Control, Controlled
from spectre.worker.tree_signals import Moved

WrittenError: TypeAlias = str | Mapping[str, str] | OperationError


class HasChildren(Exception):
    """The request may be for a descendant, which cannot be looked for with the loop locked."""


async def pause(backend: Backend, key: Key, revision: int | None, by: str | None) -> LoopView:
    control = _signed(by, lambda stored, now: controls.pause(stored.loop, now))
    return await _whole_tree(backend, key, revision, control, trees.pause)


async def stop(backend: Backend, key: Key, revision: int | None, by: str | None) -> LoopView:
    control = _signed(by, lambda stored, now: controls.stop(stored.loop, now))
    return await _whole_tree(backend, key, revision, control, trees.stop)


async def resume(
    backend: Backend, key: Key, revision: int | None, repeat_effects: bool, by: str | None, changes: Value = MISSING
) -> LoopView:
    """With `changes`, it amends the loop first."""

    def control(stored: StoredLoop, now: int) -> list[Event]:
        amended = [] if changes is MISSING else controls.amend(stored.program, stored.loop, now, changes)
        return amended + controls.resume(stored.loop, now, stored.operations_ahead, backend.registered, repeat_effects)

    def require_parent_goes_on(tx: Transaction) -> None:
        trees.require_parent_goes_on(tx, loops.row_of(tx, key))

    return await _whole_tree(backend, key, revision, _signed(by, control), trees.resume, require_parent_goes_on)


def _signed(by: str | None, control: Control) -> Control:
    by = optional_name(by, "by")
    return lambda stored, now: [replace(event, by=by) for event in control(stored, now)]


async def _whole_tree(
    backend: Backend,
    key: Key,
    revision: int | None,
    control: Control,
    for_descendants: Control,
    then: Callable[[Transaction], object] | None = None,
) -> LoopView:
    """Descendants are reached even if the loop needs no change, so a call that was cut short can be repeated."""
    change, notes = await backend.controls.carry_out(key, _at_revision(revision, control), then=then)
    if not change.after.loop.children:
        return await annotated_view(backend, change.after, notes)
    await trees.pass_down(backend.controls, key, for_descendants)
    return await view(backend, key)


def require_revision(row: LoopRow, revision: int | None) -> None:
    if revision not in (None, row.revision):
        message = f"the loop is at revision {row.revision}, not {revision}"
        raise Conflict(message, code="stale_revision", details={"revision": row.revision})


def _at_revision(revision: int | None, control: Control) -> Control:
    def checked(stored: StoredLoop, now: int) -> list[Event]:
        require_revision(stored.row, revision)
        return control(stored, now)

    return checked


async def resolve(
    backend: Backend,
    key: Key,
    revision: int | None,
    result: object,
    error: WrittenError | None,
    retry: bool,
    attempt_id: str | None,
    by: str | None,
) -> LoopView:
    if [result is not MISSING, error is not None, bool(retry)].count(True) != 1:
        raise Invalid.at("", "invalid_resolution", "give exactly one of result, error and retry")
    code, message = _failure(error) if error is not None else ("", "")
    details = details_of(error) if isinstance(error, OperationError) else None
    by, attempt_id = optional_name(by, "by"), optional_name(attempt_id, "attempt_id")

    def control(stored: StoredLoop, now: int) -> list[Event]:
        item, value = controls.blocked_item(stored.loop, attempt_id, retry), None
        if result is not MISSING:
            value = backend.agent.check_output(call_node(stored.program, stored.loop, item).operation_ref, result)
        resolution = Resolved(
            now, "retry" if retry else "ok" if error is None else "error", item, value, code, message, by, details
        )
        return controls.resolve(stored.loop, resolution)

    def here_or_below(stored: StoredLoop, now: int) -> list[Event]:
        own = controls.blocked_attempts(stored.loop)
        if stored.loop.children and not (own if attempt_id is None else attempt_id in own):
            raise HasChildren
        return control(stored, now)

    def fitting(tx: Transaction) -> list[LoopRow]:
        rows = stored_trees.descendants(tx, loops.row_of(tx, key), ["blocked"])
        return [row for row in rows if not row.damage and _may_be_resolved(progress_of(row).error, attempt_id)]

    try:
        change, notes = await backend.controls.carry_out(key, _at_revision(revision, here_or_below))
    except HasChildren:
        found = trees.only_one(await backend.read(fitting, long=True), "this resolution")
        await backend.controls.carry_out(found.key if found else key, control)
        return await view(backend, key)
    return await annotated_view(backend, change.after, notes)


def _may_be_resolved(error: Failure | None, attempt_id: str | None) -> bool:
    """A row leaves out an error's details where they are long, and then any attempt may be among them."""
    if error is None:  # the row is garbled
        return True
    if error.code not in ("outcome_unknown", "invalid_result", "repeated_crashes"):
        return False
    return attempt_id is None or error.details is None or attempt_id in error.details["attempt_ids"]


async def signal(
    backend: Backend,
    key: Key,
    revision: int | None,
    name: str,
    payload: object,
    signal_id: str | None,
    wait_id: str | None,
    by: str | None,
) -> LoopView:
    names = optional_name(by, "by"), optional_name(signal_id, "signal_id"), optional_name(wait_id, "wait_id")
    sent = Signal(check_name(name, "name"), to_portable(payload, "payload"), *names)
    fits: dict[str, bool] = {}

    def keep(stored: StoredLoop, now: int) -> list[Event]:
        below = controls.Addressees()
        if stored.program.works and not stored.row.is_child:
            waits_below = partial(stored.definition.tree.waits_below, stored.name)
            below = controls.Addressees(waits_below(), waits_below(stored.loop.node))
        events = controls.signal(stored.program, stored.loop, now, sent, fits, below)
        if events and stored.journal_bytes > (limit := stored.authority.max_journal_bytes or MAX_JOURNAL_BYTES):
            code, message = controls.journal_full(limit)
            raise Conflict(message, code=code)
        return events

    def here_or_below(stored: StoredLoop, now: int) -> list[Event]:
        if stored.loop.children and not controls.is_repeated(stored.loop, sent):
            raise HasChildren
        return keep(stored, now)

    while True:
        try:
            change, notes = await backend.controls.carry_out(key, _at_revision(revision, here_or_below))
        except HasChildren:
            with suppress(Moved):
                await _signal_below(backend, key, revision, sent, keep)
                return await view(backend, key)
        else:
            return await annotated_view(backend, change.after, notes)


async def _signal_below(backend: Backend, key: Key, revision: int | None, sent: Signal, keep: Control) -> None:
    """Give a signal to the descendant that waits for it or, if none does yet, keep it."""

    def require_no_waiter(tx: Transaction) -> None:
        if tree_signals.waiters_for(tx, key, sent):
            raise Moved

    def look(tx: Transaction) -> tuple[list[LoopRow], bool]:
        return tree_signals.waiters_for(tx, key, sent), tree_signals.has_signals_to_hand_down(tx, key)

    waiters, has_earlier = await backend.read(look, long=True)
    if waiters and has_earlier:  # signals are taken in the order in which they came
        await tree_signals.hand_down(backend.controls, key)
        raise Moved
    if (waiter := trees.only_one(waiters, f"the signal {quote(sent.name)}")) is None:
        await backend.controls.carry_out(key, _at_revision(revision, keep), then=require_no_waiter)
        return
    delivered: list[Controlled] = []
    loaded = await backend.loader.loop(waiter.key)
    if loaded.row.revision != waiter.revision and sent.wait_id is None:
        raise Moved
    deliver = tree_signals.delivery(await tree_signals.plan_signal(backend.controls, loaded, sent), delivered)
    forward = _at_revision(revision, lambda stored, now: controls.forward(stored.loop, now, sent, waiter.id))
    await backend.controls.carry_out(key, forward, then=deliver)
    for change in delivered:
        backend.changed(change)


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
    which = {"definition_ref": optional_name(definition_ref, "definition_ref"), "id": optional_name(id, "id")}

    def write(tx: Transaction) -> int:
        if id is not None and (row := loops.find(tx, (instance, id))) and row.root:
            raise Conflict(f"a child is pruned only with its tree; prune its root, {quote(row.root)}", code="is_child")
        return commits.prune(tx, instance, statuses, cutoff, **which)

    return await backend.write(write, long=True)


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
