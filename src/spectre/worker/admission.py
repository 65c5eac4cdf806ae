"""Whether an attempt may get its intent now."""

from collections import Counter
from collections.abc import Mapping
from typing import Protocol

from spectre.store.records import Key

MAX_ATTEMPTS_IN_FLIGHT = 1_000
"""Past this, an `each` gets one attempt at a time."""


class Occupant(Protocol):
    """A driver, as admission sees it."""

    @property
    def has_suspect(self) -> bool: ...

    @property
    def is_busy(self) -> bool: ...


class Admission:
    def __init__(self, occupants: Mapping[Key, Occupant]) -> None:
        self.occupants = occupants
        self.starting: Counter[Key] = Counter()
        """Loops whose first commit is on its way."""
        self.attempts = 0
        """How many are in flight, over all loops."""
        self._alone: Occupant | None = None

    def holds(self, key: Key) -> bool:
        return key in self.occupants or key in self.starting

    def admits(self, occupant: Occupant, suspect: bool, first: bool, planned: int) -> bool:
        """An attempt that is suspected of killing workers runs alone. A loop's `first` attempt always has room."""
        if self._alone and not self._alone.has_suspect:
            self._alone = None
        if suspect and self._alone in (None, occupant):
            self._alone = occupant
            return not any(each.is_busy for each in self.occupants.values())
        return self._alone is None and (first or self.attempts + planned < MAX_ATTEMPTS_IN_FLIGHT)
