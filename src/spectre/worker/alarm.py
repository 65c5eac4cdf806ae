"""One timer for many deadlines. Most pass unneeded, and setting a timer costs as much as a step."""

import asyncio
from collections.abc import Callable
from math import inf


class Alarm:
    """Rings no later than any time that it was set for, and perhaps earlier; whoever still waits sets it again."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self.events = asyncio.get_running_loop()
        self.time = self.events.time
        self._ring = ring
        self._when = inf
        self._timer: asyncio.TimerHandle | None = None

    def set(self, when: float) -> None:
        if when < self._when:
            self.clear()
            self._when, self._timer = when, self.events.call_at(when, self._fire)

    def clear(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._when, self._timer = inf, None

    def _fire(self) -> None:
        self._when, self._timer = inf, None
        self._ring()
