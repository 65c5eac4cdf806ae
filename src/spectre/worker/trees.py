"""Controls that reach down a tree, and signals that find their way in one.

A control goes to a parent first, and reads its children only afterwards. A child that the parent makes meanwhile is
therefore either found, or refused by the parent's fence.
"""

from collections.abc import Callable
from functools import partial

from spectre.engine import controls as rules
from spectre.engine.events import REVOKED, Event, Forwarded, Paused, Resumed, Stopped
from spectre.engine.state import WAIT_MARK, Signal
from spectre.errors import Conflict, Invalid, NotFound, quote
from spectre.store import loops, reports, trees
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow, StoredLoop, progress_of
from spectre.worker.controls import Control, Controlled, Controls, Plan, journal

_MOST_NAMED = 20


class Moved(Exception):
    """A descendant changed between the look at it and the transaction, so the look must be made again."""


def pause(stored: StoredLoop, now: int) -> list[Event]:
    loop = stored.loop
    return [] if loop.end or loop.stopping or loop.paused else [Paused(now)]


def resume(stored: StoredLoop, now: int) -> list[Event]:
    loop = stored.loop
    is_revoked = loop.hold and loop.hold.code == REVOKED
    return [Resumed(now)] if (loop.paused or loop.hold) and not (loop.end or loop.stopping or is_revoked) else []


def stop(stored: StoredLoop, now: int) -> list[Event]:
    return [] if stored.loop.end or stored.loop.stopping else [Stopped(now)]


async def pass_down(controls: Controls, parent: Key, control: Control) -> None:
    """Apply one of the controls above to all of a loop's descendants."""
    parents = [parent]
    for key in parents:
        children = await controls.read(partial(trees.live_children, key=key))
        # A pause and a resume may cross on their way down. A child follows whichever its parent has had last.
        condition = partial(is_paused, key, control is pause) if control in (pause, resume) else None
        parents += await controls.carry_out_all(children, control, condition)


def is_paused(key: Key, wanted: bool, tx: Transaction) -> bool:
    return progress_of(loops.row_of(tx, key)).paused == wanted


def only_one(found: list[LoopRow], what: str) -> LoopRow | None:
    if len(found) > 1:
        ids = sorted(row.id for row in found)[:_MOST_NAMED]
        message = f"{what} fits several loops of this tree; send it to one of {', '.join(map(quote, ids))}"
        raise Conflict(message, code="several_loops", details={"loops": ids})
    return found[0] if found else None


def waiters_for(tx: Transaction, key: Key, signal: Signal) -> list[LoopRow]:
    """The descendants that wait for a signal now or, if it has a `wait_id`, the one that gave it out."""
    row = loops.row_of(tx, key)
    if signal.wait_id is not None:
        return trees.with_mark(tx, row, signal.wait_id[:WAIT_MARK])
    return [
        each
        for each in trees.awaiting_signal(tx, row)
        if (it := progress_of(each).waiting) and signal.name in it.wait_ids
    ]


def delivery(plan: Plan, delivered: list[Controlled]) -> Callable[[Transaction], None]:
    """Journals a signal on a descendant, in the transaction in which its ancestor records that."""

    def deliver(tx: Transaction) -> None:
        if not plan.fits(loops.row_of(tx, plan.change.before.key, lock=True)):
            raise Moved
        delivered[:] = [journal(tx, plan)]

    return deliver


async def plan_signal(controls: Controls, key: Key, signal: Signal) -> Plan:
    return await controls.plan(
        await controls.loader.loop(key), lambda stored, now: rules.signal(stored.program, stored.loop, now, signal)
    )


async def hand_down(controls: Controls, root: Key) -> None:
    """Give a root's early signals to the descendants that have reported that they wait."""

    def read(tx: Transaction) -> tuple[list[tuple[str, int]], int]:
        return reports.notices(tx, *root), progress_of(loops.row_of(tx, root)).early

    def finish(tx: Transaction) -> None:
        # A signal that came after the look above did not see these waits either, so they are looked at again.
        if progress_of(loops.row_of(tx, root, lock=True)).early in (0, early):
            reports.drop_notices(tx, *root, notices)

    notices, early = await controls.read(read)
    stored = await controls.loader.loop(root) if early else None
    try:
        for sender, _ in notices:
            if stored and stored.loop.inbox and not stored.loop.stopping:
                stored = await _offer(controls, stored, (root[0], sender))
    except Moved:
        return
    await controls.write(finish)


async def _offer(controls: Controls, root: StoredLoop, key: Key) -> StoredLoop:
    """Give a descendant the first early signal that it can take, and return the root as it then is."""
    try:
        waiting = (await controls.loader.loop(key)).loop.waiting
    except (Invalid, NotFound):
        return root
    for signal in root.loop.inbox:
        if waiting and signal.name in waiting.numbers and signal.wait_id is None:
            try:
                plan = await plan_signal(controls, key, signal)
            except (Invalid, Conflict):  # the payload is for another wait, or this one is over
                continue
            if not plan.change.transitions:  # it has had this `signal_id`
                continue
            if plan.change.after.loop.inbox != plan.change.transitions[0][0].inbox:
                raise Moved  # it would only be kept there for a later wait
            delivered: list[Controlled] = []
            control = partial(_taken_from_inbox, signal, key[1])
            change, _ = await controls.carry_out(root.row.key, control, then=delivery(plan, delivered))
            for each in delivered:
                controls.changed(each)
            return change.after
    return root


def _taken_from_inbox(signal: Signal, to: str, stored: StoredLoop, now: int) -> list[Event]:
    if signal not in stored.loop.inbox or stored.loop.end:
        raise Moved
    return [Forwarded(now, Signal(signal.name, None, signal.by, signal.signal_id), to, stored.loop.inbox.index(signal))]
