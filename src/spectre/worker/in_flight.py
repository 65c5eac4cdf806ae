"""The caps on a worker's attempts: on those in flight, and on those that run on after their timeout."""

from collections import Counter

from spectre.worker.needs import tag

MAX_ATTEMPTS_IN_FLIGHT = 1_000
"""Past this, an `each` gets one attempt at a time, unless its Instance has less than an even share."""
MAX_OVERDUE_OF_INSTANCE = 100
MAX_OVERDUE_OF_OTHERS = 400
"""For one operation. The Instance with the most is not counted, so it cannot use up the operation for all."""


class InFlight:
    def __init__(self) -> None:
        self.total = 0
        self._by_instance: dict[str, int] = {}
        self.overdue: dict[str, Counter[str]] = {}
        """By the operation's tag, and then by Instance."""

    def count(self, instance: str, change: int) -> None:
        self.total += change
        if count := self._by_instance.pop(instance, 0) + change:
            self._by_instance[instance] = count

    def count_overdue(self, instance: str, operation: str, change: int) -> None:
        counts = self.overdue.setdefault(tag(operation), Counter())
        counts[instance] += change
        if not counts[instance]:
            del counts[instance]
        if not counts:
            del self.overdue[tag(operation)]

    def has_room(self, instance: str, planned: int) -> bool:
        """Whether a loop may add to the attempts that it has out, of which `planned` have not begun."""
        if self.total + planned < MAX_ATTEMPTS_IN_FLIGHT:
            return True
        # A poorer Instance goes a little past the cap, which keeps the richer ones from replacing attempts that end.
        instances = len(self._by_instance) if instance in self._by_instance else len(self._by_instance) + 1
        is_poor = (self._by_instance.get(instance, 0) + planned + 1) * instances <= MAX_ATTEMPTS_IN_FLIGHT
        return is_poor and self.total + planned < MAX_ATTEMPTS_IN_FLIGHT * 1.1

    def is_clogged(self, instance: str, operation_tag: str) -> bool:
        """Whether the operation has so many overdue calls that the Instance may make no more."""
        if (counts := self.overdue.get(operation_tag)) is None:
            return False
        others = counts.total() - max(counts.values())
        return counts[instance] >= MAX_OVERDUE_OF_INSTANCE or others >= MAX_OVERDUE_OF_OTHERS
