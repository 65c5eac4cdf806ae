"""A worker's slots: which Instance gets a free one, and which gives one up."""

from collections import Counter
from heapq import heapify, heappop, heapreplace
from math import ceil
from typing import NamedTuple


class _Plan(NamedTuple):
    shares: Counter[str]
    """How the free slots go to the Instances that wait."""
    fewest: int | None
    """The slots of the poorest Instance that would still wait after that."""
    most: int


class Slots:
    """There are `concurrency` of them, and a reserve: half for Instances with few, and half for those with none."""

    def __init__(self, concurrency: int) -> None:
        self.concurrency = concurrency
        self._reserve = ceil(concurrency / 10)
        self.held: Counter[str] = Counter()
        self.used = 0
        self.waiting: dict[str, int] = {}
        """How many loops each Instance had due at the last look, in the order of their turns."""
        self._plan: _Plan | None = None

    def expect(self, waiting: dict[str, int]) -> None:
        self.waiting, self._plan = waiting, None

    def take(self, instance: str, number: int = 1) -> None:
        self.held[instance] += number
        self.used += number
        if not self.held[instance]:
            del self.held[instance]
        self._plan = None

    def free(self, instance: str, number: int = 1) -> None:
        self.take(instance, -number)

    def take_shares(self) -> Counter[str]:
        """Hand the free slots to the Instances that wait."""
        shares = self._planned().shares
        for instance, share in shares.items():
            self.take(instance, share)
            self.waiting[instance] -= share
        return shares

    def has_one_for(self, instance: str) -> bool:
        """Whether a loop that is not queued may have a slot. It takes none that a queued loop would get."""
        if instance in self.waiting:
            return False
        promised = self._planned().shares.total() if self.waiting else 0
        return self.used + promised < self._limit(self.held[instance])

    @property
    def is_starving(self) -> bool:
        """Whether an Instance that waits has no slot, and cannot get one."""
        return bool(self.waiting) and self._planned().fewest == 0

    def has_most(self, instance: str) -> bool:
        return self.held[instance] == self._planned().most

    def has_too_many(self, instance: str) -> bool:
        """Whether giving up one of its slots would even them out, or refill the reserve."""
        held = self.held[instance]
        if self.used > self.concurrency and self.used > self._limit(held - 1):
            return self.has_most(instance)
        if not self.waiting or (len(self.waiting) == 1 and instance in self.waiting):
            return False
        fewest = self._planned().fewest
        return fewest is not None and held > fewest + 1 and self.has_most(instance)

    def _limit(self, held: int) -> int:
        """An Instance that holds so many gets another while fewer than this are in use."""
        if not held:
            return self.concurrency + self._reserve
        return self.concurrency + self._reserve // 2 if held < self._reserve // 2 else self.concurrency

    def _planned(self) -> _Plan:
        if self._plan is None:
            self._plan = _Plan(*self._share_out(), max(self.held.values(), default=0))
        return self._plan

    def _share_out(self) -> tuple[Counter[str], int | None]:
        """Each free slot goes to the Instance with the fewest, and among equals to the one whose turn it is."""
        shares: Counter[str] = Counter()
        used = self.used
        line = [(self.held[name], turn, name) for turn, (name, due) in enumerate(self.waiting.items()) if due]
        heapify(line)
        while line:
            held, turn, name = line[0]
            if used >= self._limit(held):
                return shares, held
            number = 1
            if len(line) == 1 and used < self.concurrency:
                number = min(self.concurrency - used, self.waiting[name] - shares[name])
            shares[name] += number
            used += number
            if shares[name] == self.waiting[name]:
                heappop(line)
            else:
                heapreplace(line, (held + number, turn, name))
        return shares, None
