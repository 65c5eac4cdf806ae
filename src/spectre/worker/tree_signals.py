"""Signals that find their way down a tree."""

from collections.abc import Callable
from functools import partial

from spectre.engine import controls as rules
from spectre.engine.events import Event, Forwarded
from spectre.engine.state import WAIT_MARK, Signal
from spectre.errors import Conflict, Invalid, NotFound
from spectre.store import leases, loops, reports, trees
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow, StoredLoop, progress_of
from spectre.worker.controls import Controlled, Controls, Plan, journal
from spectre.worker.trees import block_damaged


class Moved(Exception):
    """A descendant changed between the look at it and the transaction, so the look must be made again."""


def waiters_for(tx: Transaction, key: Key, signal: Signal) -> list[LoopRow]:
    """The descendants that wait for a signal now or, if it has a `wait_id`, the one that gave it out."""
    row = loops.row_of(tx, key)
    if signal.wait_id is not None:
        return trees.with_mark(tx, row, signal.wait_id[:WAIT_MARK])
    return [
        each
        for each in trees.awaiting_signal(tx, row)
        if signal.name == each.signal or ((waiting := progress_of(each).waiting) and signal.name in waiting.wait_ids)
    ]


def has_signals_to_hand_down(tx: Transaction, root: Key) -> bool:
    return bool(progress_of(loops.row_of(tx, root)).early and reports.notices(tx, *root))


def delivery(plan: Plan, delivered: list[Controlled]) -> Callable[[Transaction], None]:
    """Journals a signal on a descendant, in the transaction in which its ancestor records that.

    It does not wait for the descendant's lock: a batch of commits may hold that, and be waiting for the ancestor's.
    """

    def deliver(tx: Transaction) -> None:
        if not any(map(plan.fits, leases.among(tx, [plan.change.before.key], lock=True))):
            raise Moved
        delivered[:] = [journal(tx, plan)]

    return deliver


async def plan_signal(controls: Controls, waiter: StoredLoop, signal: Signal) -> Plan:
    return await controls.plan(waiter, lambda stored, now: rules.signal(stored.program, stored.loop, now, signal))


async def hand_down(controls: Controls, root: Key) -> None:
    """Give a root's early signals to the descendants that have reported that they wait."""

    def read(tx: Transaction) -> tuple[list[tuple[str, int]], LoopRow]:
        return reports.notices(tx, *root), loops.row_of(tx, root)

    def finish(tx: Transaction) -> None:
        # A signal that came after the look above did not see these waits either, so they are looked at again.
        if progress_of(loops.row_of(tx, root, lock=True)).early in (0, early):
            reports.drop_notices(tx, *root, notices)

    notices, row = await controls.read(read)
    early = progress_of(row).early
    try:
        stored = await controls.loader.loop(root) if early else None
        for sender, _ in notices:
            if stored and stored.loop.inbox and not (stored.loop.stopping or stored.loop.end):
                stored = await _offer(controls, stored, (root[0], sender))
    except Moved:
        return
    except Corrupt as error:  # the notices are kept until it is mended
        await block_damaged(controls, row, error.message)
        raise
    await controls.write(finish)


async def _offer(controls: Controls, root: StoredLoop, key: Key) -> StoredLoop:
    """Give a descendant the first early signal that it can take, and return the root as it then is."""
    try:
        waiter = await controls.loader.loop(key)
    except (Invalid, NotFound):
        return root
    for signal in root.loop.inbox:
        if waiter.loop.waiting and signal.name in waiter.loop.waiting.numbers and signal.wait_id is None:
            try:
                plan = await plan_signal(controls, waiter, signal)
            except (Invalid, Conflict):  # the payload is for another wait, or this one is over
                continue
            if not plan.change.transitions:  # it has had this `signal_id`
                continue
            if plan.change.after.loop.inbox != plan.change.transitions[0][0].inbox:
                continue  # it would only be kept there for a later wait, which will send its own notice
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
