"""What a throttle or a cost quota has given out, and whose turn it is among the loops that wait for more.

A loop that is refused stands in line, unleased. Once there is room it is called, and that room is kept for it briefly.
"""

from decimal import Decimal
from itertools import cycle
from typing import NamedTuple

from msgspec import Struct

from spectre.contracts.rates import Quota, Throttle
from spectre.values.cost import EXACT, ZERO

MOST_CALLED = 100
KEPT_MS, LATE_MS = 1_000, 4_000
"""After its call a loop has its room kept for so long, and until it comes its Instance is passed over for so long."""
_SOON_MS, _LATEST_LOOK_MS = 250, 60_000
_BUCKETS = 200
_PLENTY = 2**53


class Permits(Struct, tag="permits"):
    throttle: Throttle
    begun: list[tuple[int, int]] = []
    """How many attempts began by each time. Times are rounded up, so the list stays short and errs on the safe side."""
    busy: dict[str, int] = {}
    """When the permit of each attempt in flight runs out."""
    held_until: int = 0

    def room(self, now: int) -> int:
        throttle = self.throttle
        self.begun = [each for each in self.begun if each[0] + throttle.per_ms > now]
        self.busy = {permit: until for permit, until in self.busy.items() if until > now}
        if now < self.held_until:
            return 0
        calls = (throttle.calls or _PLENTY) - sum(count for _, count in self.begun)
        return max(min(calls, (throttle.concurrency or _PLENTY) - len(self.busy)), 0)

    def opens_at(self, now: int) -> int:
        """The earliest time at which there may be room, if no attempt ends sooner."""
        throttle, times = self.throttle, [now, self.held_until]
        if sum(count for _, count in self.begun) >= (throttle.calls or _PLENTY):
            times.append(self.begun[0][0] + throttle.per_ms)
        if len(self.busy) >= (throttle.concurrency or _PLENTY):
            times.append(min(self.busy.values()))
        return max(times)

    def take(self, permit: str, now: int, timeout_ms: int) -> None:
        if self.throttle.concurrency:
            self.busy[permit] = now + timeout_ms
        if self.throttle.calls:
            grain = max(self.throttle.per_ms // _BUCKETS, 1)
            at = -(-now // grain) * grain
            at, count = self.begun.pop() if self.begun and self.begun[-1][0] >= at else (at, 0)
            self.begun.append((at, count + 1))

    def give_back(self, permit: str, held_until: int) -> None:
        self.busy.pop(permit, None)
        self.held_until = max(self.held_until, held_until)


class Purse(Struct, tag="purse"):
    quota: Quota
    spent: Decimal = ZERO
    since: int = 0
    """The start of the window in which that was spent."""
    is_short: bool = False
    """A call has been refused since the window began, so the line waits. A cheaper call may still come by."""

    def turn_to(self, now: int) -> None:
        if (start := now - now % self.quota.per_ms) > self.since:
            self.spent, self.since, self.is_short = ZERO, start, False

    def room(self, now: int) -> int:
        self.turn_to(now)
        return 0 if self.is_short else _PLENTY

    def opens_at(self, now: int) -> int:
        return now - now % self.quota.per_ms + self.quota.per_ms

    def can_pay(self, cost: Decimal, now: int) -> bool:
        """A call whose price is known only afterwards needs something to be left."""
        self.turn_to(now)
        most = self.quota.cost
        return most is None or (EXACT.add(self.spent, cost) <= most and self.spent < most)

    def charge(self, cost: Decimal, now: int, began: int) -> None:
        """What a call turns out not to have cost goes back only to the window that paid it."""
        self.turn_to(now)
        if cost > 0 or began >= self.since:
            self.spent = max(EXACT.add(self.spent, cost), ZERO)
            self.is_short &= cost >= 0


class Call(NamedTuple):
    instance: str
    id: str
    at: int


class Line(Struct):
    source: Permits | Purse
    has_waiters: bool = False
    called: list[Call] = []
    last_instance: str = ""

    def room(self, now: int) -> int:
        """What is not kept for a loop that has been called."""
        self.called = [call for call in self.called if call.at + LATE_MS > now]
        return self.source.room(now) - sum(1 for call in self.called if call.at + KEPT_MS > now)

    def arrive(self, instance: str, id: str) -> bool:
        """Say whether the loop was called."""
        before, self.called = self.called, [call for call in self.called if (call.instance, call.id) != (instance, id)]
        return len(self.called) < len(before)

    def late_instances(self, now: int) -> set[str]:
        """Those whose loops find no worker just now. Calling more of them would only waste the room."""
        return {call.instance for call in self.called if call.at + KEPT_MS <= now}

    def share_out(self, room: int, waiting: dict[str, int]) -> dict[str, int]:
        """One loop of each Instance in turn, however many it has waiting."""
        shares: dict[str, int] = {}
        turns = cycle(sorted(waiting, key=lambda name: (name <= self.last_instance, name)))
        for _ in range(min(room, sum(waiting.values()))):
            self.last_instance = next(name for name in turns if shares.get(name, 0) < waiting[name])
            shares[self.last_instance] = shares.get(self.last_instance, 0) + 1
        return shares

    def next_look(self, now: int) -> int:
        """A deploy may change the limit, so even a long wait is looked at now and then."""
        return now + _SOON_MS if self.source.room(now) else min(self.source.opens_at(now), now + _LATEST_LOOK_MS)
