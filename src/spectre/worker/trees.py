"""Controls that reach down a tree.

A control goes to a parent first, and reads its children only afterwards. A child that the parent makes meanwhile is
therefore either found, or refused by the parent's fence.
"""

from functools import partial
from typing import NamedTuple

from spectre.engine.events import CORRUPT, REVOKED, Event, Paused, Reported, Resumed, Stopped
from spectre.engine.state import FINISHED, Failure, Loop, Share
from spectre.errors import Conflict, NotFound, quote
from spectre.store import damage, loops, trees
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow, StoredLoop, progress_of
from spectre.store.reports import Report, SendReport
from spectre.values.portable import encode
from spectre.worker.controls import Condition, Control, Controls

_MOST_NAMED, _LOOPS_AT_A_TIME = 20, 50
UNKNOWN_ITEM = -1
"""Stands in the report of a child that was stopped as corrupt. Its parent knows the item."""


def pause(stored: StoredLoop, now: int) -> list[Event]:
    loop = stored.loop
    return [] if loop.end or loop.stopping or loop.paused else [Paused(now)]


def resume(stored: StoredLoop, now: int) -> list[Event]:
    loop = stored.loop
    is_revoked = loop.hold and loop.hold.code == REVOKED
    return [Resumed(now)] if (loop.paused or loop.hold) and not (loop.end or loop.stopping or is_revoked) else []


def stop(stored: StoredLoop, now: int) -> list[Event]:
    return [] if stored.loop.end or stored.loop.stopping else [Stopped(now)]


class _Order(NamedTuple):
    """A control for a loop's children."""

    parent: Key
    control: Control
    condition: Condition | None


def _order(parent: Key, control: Control) -> _Order:
    """Controls may cross on their way down. A child follows whichever its parent has had last."""
    return _Order(parent, control, None if control is stop else partial(_is_held, parent, control is pause))


def _is_held(key: Key, wanted: bool, tx: Transaction) -> bool:
    """A stop ends a pause, but it may not have reached the children yet, so until then they must stand still."""
    progress = progress_of(loops.row_of(tx, key))
    return (progress.paused or progress.stopping) == wanted


def _next_orders(key: Key, loop: Loop, control: Control) -> list[_Order]:
    """A loop that is stopping cannot be paused, and its stop may not have reached its children yet."""
    return [_order(key, stop if loop.stopping else control)] if loop.children else []


async def pass_down(controls: Controls, parent: Key, control: Control) -> None:
    """Apply one of the controls above to all of a loop's descendants."""
    orders = [_order(parent, control)]
    for order in orders:
        children = await controls.read(partial(trees.live_children, key=order.parent))
        for first in range(0, len(children), _LOOPS_AT_A_TIME):
            batch = children[first : first + _LOOPS_AT_A_TIME]
            done = await controls.carry_out_easy(batch, order.control, order.condition)
            for key in batch:
                if key in done:
                    orders += _next_orders(key, done[key].after.loop, order.control)
                else:
                    orders += await _apply_alone(controls, key, order)


async def _apply_alone(controls: Controls, key: Key, order: _Order) -> list[_Order]:
    """A damaged child is stopped as it stands. A pause blocks it, since a worker may still have it in memory."""
    while True:
        try:
            change, _ = await controls.carry_out(key, order.control, condition=order.condition)
            return _next_orders(key, change.after.loop, order.control)
        except NotFound:  # its tree has finished, and been pruned
            return []
        except Corrupt as error:
            reason = error.message
        row = await controls.read(partial(loops.find, key=key))
        if row is None or row.status in FINISHED:
            return [order._replace(parent=key)]
        if order.control is stop:
            if await stop_damaged(controls, row, reason):
                return []
        elif row.damage or order.control is resume or await block_damaged(controls, row, reason):
            return [order._replace(parent=key)]


async def block_damaged(controls: Controls, row: LoopRow, reason: str) -> bool:
    return await controls.write(partial(damage.mark, key=row.key, epoch=row.epoch, status="blocked", reason=reason))


async def stop_damaged(controls: Controls, row: LoopRow, reason: str) -> bool:
    """Stop a loop without its journal. False if a worker or another control came first.

    No worker can finish this stop, so the loop is only blocked until its descendants have all been told.
    """
    epoch = row.epoch
    if row.lineage:
        if not await block_damaged(controls, row, reason):
            return False
        epoch += 1
        await pass_down(controls, row.key, stop)

    def write(tx: Transaction) -> bool:
        if (is_marked := damage.mark(tx, row.key, epoch, "stopped", reason)) and row.parent:
            SendReport(_report_of_damage(loops.row_of(tx, row.key), reason)).apply(tx)
        return is_marked

    return await controls.write(write)


def _report_of_damage(row: LoopRow, reason: str) -> Report:
    assert row.parent and row.lineage
    usage = progress_of(row).usage
    message = f"the child {quote(row.id)} was stopped as it stood, so its effects are unknown ({reason})"
    event = Reported(
        row.updated_at,
        UNKNOWN_ITEM,
        row.id,
        "failed",
        Share(usage.steps, usage.attempts, usage.retries, usage.cost),
        error=Failure(CORRUPT, message, details={"effects": "unknown"}),
        fatal=True,
    )
    return Report(row.instance, row.parent, row.id, row.revision, row.agent, row.lineage, True, encode(event))


def require_parent_goes_on(tx: Transaction, row: LoopRow) -> None:
    if row.parent and progress_of(loops.row_of(tx, (row.instance, row.parent))).paused:
        raise Conflict(f"its parent is paused; resume {quote(row.parent)}", code="parent_paused")


def only_one(found: list[LoopRow], what: str) -> LoopRow | None:
    if len(found) > 1:
        ids = sorted(row.id for row in found)[:_MOST_NAMED]
        message = f"{what} fits several loops of this tree; send it to one of {', '.join(map(quote, ids))}"
        raise Conflict(message, code="several_loops", details={"loops": ids})
    return found[0] if found else None
