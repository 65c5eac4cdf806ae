"""A person's answer to calls that the Authority holds."""

from msgspec.structs import replace

from spectre.engine import controls
from spectre.engine.events import Decided, Event
from spectre.engine.state import WAIT_MARK
from spectre.errors import Invalid
from spectre.runtime.backend import Backend, optional_name
from spectre.runtime.controlling import HasChildren, require_revision
from spectre.runtime.reading import annotated_view, view
from spectre.store import loops
from spectre.store import trees as stored_trees
from spectre.store.database import Transaction
from spectre.store.records import APPROVAL, Key, LoopRow, StoredLoop
from spectre.values.portable import measure
from spectre.views.summaries import LoopView
from spectre.worker import trees

_REASON_LENGTH = 2_000


async def decide(
    backend: Backend,
    key: Key,
    revision: int | None,
    approved: bool,
    wait_id: str | None,
    by: str | None,
    reason: str | None = None,
) -> LoopView:
    if not (reason is None or (isinstance(reason, str) and len(reason) <= _REASON_LENGTH)):
        raise Invalid.at("reason", "wrong_type", f"must be a string of at most {_REASON_LENGTH:,} characters")
    measure(reason, "reason")
    decision, wait_id = Decided(0, approved, optional_name(by, "by"), reason), optional_name(wait_id, "wait_id")

    def control(stored: StoredLoop, now: int) -> list[Event]:
        return controls.decide(stored.loop, replace(decision, at=now), wait_id)

    def here_or_below(stored: StoredLoop, now: int) -> list[Event]:
        require_revision(stored.row, revision)
        loop = stored.loop
        if loop.children and not (loop.held_calls and wait_id == loop.approval_id):
            raise HasChildren
        return control(stored, now)

    def fitting(tx: Transaction) -> list[LoopRow]:
        row = loops.row_of(tx, key)
        if wait_id is not None:
            return stored_trees.with_mark(tx, row, wait_id[:WAIT_MARK])
        return [each for each in (row, *stored_trees.awaiting_signal(tx, row)) if each.signal == APPROVAL]

    try:
        change, notes = await backend.controls.carry_out(key, here_or_below)
    except HasChildren:
        found = trees.only_one(await backend.read(fitting, long=True), "this answer")
        await backend.controls.carry_out(found.key if found else key, control)
        return await view(backend, key)
    return await annotated_view(backend, change.after, notes)
