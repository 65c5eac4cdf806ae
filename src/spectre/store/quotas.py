"""An Instance's quota, and the loops that it counts. Whoever adds to a count first takes the Instance's turn."""

from math import inf

from msgspec.structs import replace

from spectre.contracts.rates import NO_QUOTA, QUOTA_EXCEEDED, Quota
from spectre.errors import Denied, quote
from spectre.store import instances, lines
from spectre.store.database import Transaction, marks
from spectre.store.records import LIVE
from spectre.values.cost import EXACT, ZERO
from spectre.values.moments import moment
from spectre.views.summaries import Spending

_ALL = 2**53


def set_own(tx: Transaction, instance: str, quota: Quota | None, default: Quota) -> None:
    instances.save(tx, replace(instances.lock(tx, instance), quota=quota))
    take_turn(tx, instance, quota or default)
    lines.look_again(tx, instance)


def take_turn(tx: Transaction, instance: str, quota: Quota) -> None:
    """Lock the row for counting. It keeps `running`, so that a reader with no Agent can say why a loop queues."""
    query = """INSERT INTO spectre.quota_turns VALUES (?, ?)
               ON CONFLICT (instance) DO UPDATE SET running = excluded.running"""
    tx.rows(query, instance, quota.running)


def running(tx: Transaction, instance: str) -> int:
    query = "SELECT COUNT(*) FROM spectre.loops WHERE instance = ? AND worker IS NOT NULL AND due_at <> 0"
    return int(tx.rows(query, instance)[0][0])


def room_to_claim(tx: Transaction, instance: str, quota: Quota) -> int:
    """A worker that only froze could take up a lapsed lease again, so those are fenced before they are left out."""
    take_turn(tx, instance, quota)
    leased = "FROM spectre.loops WHERE instance = ? AND worker IS NOT NULL"
    query = f"""UPDATE spectre.loops SET epoch = epoch + 1
                WHERE instance = ? AND id IN (SELECT id {leased} AND due_at = 0 FOR UPDATE SKIP LOCKED) RETURNING 1"""
    lapsed = len(tx.rows(query, instance, instance))
    return max((quota.running or 0) - int(tx.rows(f"SELECT COUNT(*) {leased}", instance)[0][0]) + lapsed, 0)


def unfinished(tx: Transaction, instance: str, most: int = _ALL) -> int:
    roots = f"SELECT 1 FROM spectre.loops WHERE instance = ? AND status IN ({marks(LIVE)}) AND is_child = false"
    return int(tx.rows(f"SELECT COUNT(*) FROM ({roots} LIMIT ?) AS roots", instance, *LIVE, most)[0][0])


def room_to_start(tx: Transaction, instance: str, quota: Quota) -> float:
    return inf if quota.unfinished is None else quota.unfinished - unfinished(tx, instance)


def exceeded(instance: str, quota: Quota) -> Denied:
    return Denied(f"{quote(instance)} has its quota of {quota.unfinished} unfinished loops", code=QUOTA_EXCEEDED)


def has_all_it_may_run(tx: Transaction, instance: str) -> bool:
    found = tx.row("SELECT running FROM spectre.quota_turns WHERE instance = ? AND running IS NOT NULL", instance)
    return found is not None and running(tx, instance) >= found[0]


def spending(tx: Transaction, instance: str, default: Quota, most: int = _ALL) -> Spending:
    """Unfinished loops that no quota limits are counted only up to `most`."""
    quota, spent, ends_at = instances.quota(tx, instance, default), ZERO, None
    for purse in lines.purses(tx, instance):
        purse.quota = quota if quota.cost is not None else purse.quota
        purse.turn_to(tx.now)
        spent = EXACT.add(spent, purse.spent)
    if quota.cost is not None:
        ends_at = moment(tx.now - tx.now % quota.per_ms + quota.per_ms)
    shown = None if quota == NO_QUOTA else quota
    counted = unfinished(tx, instance, most if quota.unfinished is None else _ALL)
    return Spending(shown, running(tx, instance), counted, spent, ends_at)
