"""Loops that write one branch of Skill state take turns inside a worker, from their intent to their result's commit.

This only saves attempts. What keeps the state right is the check of its revision in the commit.
"""

import asyncio
from collections.abc import Callable
from typing import TypeAlias

from spectre.store.records import LoopRow

Queues: TypeAlias = dict[tuple[str, str, str | None], dict["WriterTurn", None]]
"""The loops that want to write each branch. The first has the turn."""
_LOOK_AGAIN_MS = 500


class WriterTurn:
    """One loop's place in its branch's queue."""

    def __init__(self, queues: Queues, row: LoopRow, wake: Callable[[], None]) -> None:
        self._queues, self._branch, self._wake = queues, (row.instance, row.skill_id, row.branch_id), wake
        self.is_in_use = self._is_wanted = self._has_begun = False
        self._timeout_ms, self._lapses_at = 0, 0.0

    def wait_ms(self, timeout_ms: int) -> int:
        """0 if the loop may begin a write now. Otherwise it is woken when it may, or asks again after so long."""
        self.is_in_use, self._timeout_ms = True, timeout_ms
        queue = self._queues.setdefault(self._branch, {})
        queue[self] = None
        now, first = asyncio.get_running_loop().time(), next(iter(queue))
        if first is not self and first._lapses_at <= now:  # its attempt or its commit hangs
            first._step_out()
            first = next(iter(queue))
        if first is self and not (self._has_begun and len(queue) > 1):
            self._has_begun, self._lapses_at = True, now + timeout_ms / 1000
            return 0
        self._is_wanted = True
        return max(1, min(_LOOK_AGAIN_MS, round((first._lapses_at - now) * 1000)))

    def settle(self, is_writing: bool) -> None:
        """Pass the turn on once its write is over. The loop stays in the queue if it has just been told to wait."""
        is_wanted, self._is_wanted = self._is_wanted, False
        if is_writing or (is_wanted and not self._has_begun):
            return
        self.end()
        if is_wanted:
            self._wake()  # so that it asks again, behind the others

    def end(self) -> None:
        self.is_in_use = False
        self._step_out()

    def _step_out(self) -> None:
        self._has_begun = False
        if self not in (queue := self._queues.get(self._branch, {})):
            return
        had_turn = next(iter(queue)) is self
        del queue[self]
        if not queue:
            del self._queues[self._branch]
        elif had_turn:
            following = next(iter(queue))
            following._lapses_at = asyncio.get_running_loop().time() + following._timeout_ms / 1000
            following._wake()
