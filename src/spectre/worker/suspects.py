"""Keeping apart the visits that are suspected of killing workers."""

from collections.abc import Callable, Mapping
from typing import Protocol

from spectre.store.records import Key

QUIET_SECONDS = 1.0
"""How long other loops are held back so that their attempts end, and again once the suspect has begun."""


class Occupant(Protocol):
    """A driver, as far as it matters here."""

    @property
    def has_suspect(self) -> bool: ...

    @property
    def is_busy(self) -> bool: ...


class Suspects:
    """Two suspects never run together. Other loops give way to one for a moment, and then get as long to themselves."""

    def __init__(self, occupants: Mapping[Key, Occupant], clock: Callable[[], float]) -> None:
        self._occupants, self._clock = occupants, clock
        self.chosen: Occupant | None = None
        self._has_begun = False
        self._quiet_from = self._quiet_until = 0.0

    def admits(self, key: Key, is_suspect: bool) -> bool:
        if self.chosen is None and not is_suspect:
            return True
        now, occupant = self._clock(), self._occupants[key]
        is_back = self.chosen is occupant and self._has_begun and not occupant.is_busy
        if self.chosen and (is_back or not self.chosen.has_suspect):
            self.chosen, self._quiet_until = None, min(self._quiet_until, now)
        if not is_suspect:
            return now >= self._quiet_until
        if self.chosen is None and now - self._quiet_until >= self._quiet_until - self._quiet_from:
            self.chosen, self._has_begun = occupant, False
            self._quiet_from, self._quiet_until = now, now + QUIET_SECONDS
        if self.chosen is not occupant or occupant.is_busy:
            return False
        if not self._has_begun:
            if now < self._quiet_until and any(each.is_busy for each in self._occupants.values()):
                return False
            self._has_begun, self._quiet_until = True, now + QUIET_SECONDS
        return True
