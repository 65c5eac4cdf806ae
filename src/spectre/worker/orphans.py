"""When a lease that has run out may be taken over.

The store's clock alone cannot tell that a worker is dead. The clock may have stepped forward, or an outage or a lock
may have kept a live worker from renewing. So the taker first watches the lease for a while, by its own clock.
"""

import asyncio
from collections.abc import Callable
from math import inf

from spectre.store import leases
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow
from spectre.worker.alarm import Alarm

_FEWEST_LOOKS = 4
"""However long the gap between two looks, it counts as no more than this part of the watch."""


def renewal_seconds(lease_ms: int) -> float:
    """How often a live worker renews its leases."""
    return min(lease_ms / 4, 1_000) / 1000


class Orphans:
    def __init__(self, lease_ms: int, wake: Callable[[], None]) -> None:
        self._clock, self._alarm = asyncio.get_running_loop().time, Alarm(wake)
        self._watch_seconds = 2 * renewal_seconds(lease_ms)
        self._longest_gap = self._watch_seconds / _FEWEST_LOOKS
        self._looked_at = -inf
        self._watched: dict[Key, tuple[int | None, float]] = {}
        """When each lease ended, and for how many seconds it has been seen to stay so."""
        self.in_the_way: list[str] = []
        """The Instances whose quota of `running` counts a lease that has run out, whichever Agent's it is."""

    def release(self, tx: Transaction, agent: str) -> None:
        """Look at the leases that have run out, and make the loops ready whose workers had their chance to renew."""
        now = self._clock()
        gap = min(now - self._looked_at, self._longest_gap)
        if gap < self._longest_gap / 4:
            return
        lapsed = leases.lapsed(tx, "agent", agent)
        lapsed += [row for instance in self.in_the_way for row in leases.lapsed(tx, "instance", instance)]
        self._looked_at = now
        self._watched = {row.key: (row.due_at, self._seconds_watched(row, gap)) for row in lapsed}
        leases.end(tx, [key for key, (_, seconds) in self._watched.items() if seconds >= self._watch_seconds])

    def look_again(self) -> None:
        """Wake the worker in time for the next look, if a lease is being watched. It runs on the event loop."""
        if any(seconds < self._watch_seconds for _, seconds in self._watched.values()):
            self._alarm.set(self._clock() + self._longest_gap)

    def _seconds_watched(self, row: LoopRow, gap: float) -> float:
        ended_at, seconds = self._watched.get(row.key, (None, 0))
        return seconds + gap if ended_at == row.due_at else 0
