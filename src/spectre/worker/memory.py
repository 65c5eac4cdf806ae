"""The cap on the values that a worker holds.

Of the cap, an eighth is for cached Definitions and an eighth for small loops, which are never held up. An Instance's
large loops may fill half of it. The last quarter is for Instances that have no other large loop.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

from spectre.store.records import Key

_SMALLEST_LARGE = 512 * 1024


@dataclass
class Room:
    """What large loops hold. A claim works on a copy, since its transaction may run in a thread and be repeated."""

    cap: int
    small: int
    """The most that a small loop holds."""
    total: int = 0
    held: Counter[str] = field(default_factory=Counter)
    running: int = 0
    """How many large loops have a slot."""
    waiting: dict[str, int] = field(default_factory=dict)
    """The room that each Instance's next large loop needs, longest wait first."""

    def copy(self) -> "Room":
        return replace(self, held=self.held.copy(), waiting=self.waiting.copy())

    def fits(self, instance: str, size: int) -> bool:
        """Whether to take on one more loop. It leaves room for that of a poorer Instance."""
        if size <= self.small:
            return True
        first = self.first_in_line()
        if first is not None and first != instance and self.held[first] <= self.held[instance]:
            return self.has_space(self.held[instance], size + self.waiting[first])
        return self.has_space(self.held[instance], size) or not (self.running or self.held[instance])

    def has_space(self, beside: int, more: int) -> bool:
        """Whether a loop may add so much, if its Instance's other large loops hold `beside`."""
        return self.total + more <= (self.cap // 2 if beside else self.cap * 3 // 4)

    def first_in_line(self) -> str | None:
        return min(self.waiting, key=self.held.__getitem__, default=None)

    def add(self, instance: str, size: int) -> None:
        self.total += size
        self.held[instance] += size
        if not self.held[instance]:
            del self.held[instance]

    def admit(self, instance: str, size: int) -> None:
        if size > self.small:
            self.add(instance, size)
            self.running += 1
            self.waiting.pop(instance, None)


@dataclass(eq=False, slots=True)
class Holding:
    """The bytes that one loop holds."""

    key: Key
    stored: int = 0
    """What loading it would take."""
    fresh: int = 0
    """What it has made since its last commit."""
    in_flight: int = 0
    """Its attempts' arguments, and the results that they are expected to bring."""
    definition: int = 0
    """Its Definition, unless another loop is charged for that."""
    is_running: bool = True

    @property
    def size(self) -> int:
        return self.stored + self.fresh + self.in_flight + self.definition


class Memory:
    def __init__(self, cap: int, concurrency: int) -> None:
        self.room = Room(cap, max(cap // 8 // concurrency, min(cap // 8, _SMALLEST_LARGE)))
        self._large: dict[Holding, int] = {}
        """What each large loop is counted as, oldest first."""
        self._running: dict[Holding, None] = {}
        self._sharers: dict[str, dict[Holding, None]] = {}

    def count(self, holding: Holding) -> None:
        """Call it after each change to a holding."""
        size, room = holding.size, self.room
        if size <= room.small:
            if holding not in self._large:
                return
            size = 0
        room.add(holding.key[0], size - self._large.get(holding, 0))
        if size:
            self._large[holding] = size
        else:
            del self._large[holding]
        if size and holding.is_running:
            self._running[holding] = None
        else:
            self._running.pop(holding, None)
        room.running = len(self._running)

    def expect(self, waiting: dict[str, int]) -> None:
        """Instances that were waiting already keep their places."""
        self.room.waiting = {name: 0 for name in self.room.waiting if name in waiting} | waiting

    def has_space_for(self, holding: Holding, more: int) -> bool:
        """Whether a loop may grow by so much."""
        size, counted, room = holding.size + more, self._large.get(holding, 0), self.room
        return size <= room.small or room.has_space(room.held[holding.key[0]] - counted, size - counted)

    def is_exempt(self, holding: Holding) -> bool:
        """The oldest large loop runs whatever it holds, so that the cap stops no loop for good."""
        if self._running:
            return next(iter(self._running)) is holding
        return not self.room.held[holding.key[0]]

    def is_wanted_from(self, holding: Holding) -> bool:
        """Whether a large loop is in the way of a poorer Instance's."""
        room, instance = self.room, holding.key[0]
        if holding not in self._large or (first := room.first_in_line()) is None or first == instance:
            return False
        is_poorer = not room.held[first] or room.held[first] + room.waiting[first] < room.held[instance]
        return is_poorer and not room.fits(first, room.waiting[first])

    def holds_definition(self, ref: str) -> bool:
        return ref in self._sharers

    def share_definition(self, holding: Holding, ref: str, size: int) -> None:
        """The first of the loops that use a Definition is charged for it."""
        sharers = self._sharers.setdefault(ref, {})
        sharers[holding] = None
        payer = next(iter(sharers))
        payer.definition = size
        self.count(payer)

    def leave(self, holding: Holding, ref: str) -> None:
        """What its attempts hold stays counted until they end."""
        sharers, size, waiting = self._sharers[ref], holding.definition, self.room.waiting
        if holding in self._large and (instance := holding.key[0]) in waiting:
            waiting[instance] = waiting.pop(instance)  # it has had its turn
        del sharers[holding]
        holding.stored = holding.fresh = holding.definition = 0
        self.count(holding)
        if not sharers:
            del self._sharers[ref]
        elif size:
            self.share_definition(next(iter(sharers)), ref, size)
