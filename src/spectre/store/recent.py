"""Loops that have taken many signals, as this process last loaded them.

Such a loop is loaded for each signal, and its snapshot holds all the earlier ones. Catching up costs only what is new.
"""

import threading
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from spectre.store.records import Key, StoredLoop

_FEWEST_SIGNALS = 16
_MOST_LOOPS, _MOST_BYTES = 256, 32 * 1024 * 1024


class Recent(NamedTuple):
    stored: "StoredLoop"
    last_entry: int
    """The hash of its last journal entry. A store that was restored from a backup may have another there."""


class RecentLoops:
    def __init__(self) -> None:
        self._loops: dict[Key, Recent] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: "Key") -> Recent | None:
        return self._loops.get(key)

    def offer(self, stored: "StoredLoop", last_entry: bytes) -> None:
        key, loop = stored.row.key, stored.loop
        # The results of an `each` are appended to in place, so two threads must not go on from one such state.
        is_wanted = len(loop.signals) >= _FEWEST_SIGNALS and not (loop.fan or loop.end)
        if not is_wanted and key not in self._loops:
            return
        with self._lock:
            self._drop(key)
            if is_wanted and stored.row.memory <= _MOST_BYTES:
                self._loops[key] = Recent(stored, hash(last_entry))
                self._bytes += stored.row.memory
            while len(self._loops) > _MOST_LOOPS or self._bytes > _MOST_BYTES:
                self._drop(next(iter(self._loops)))

    def _drop(self, key: "Key") -> None:
        if old := self._loops.pop(key, None):
            self._bytes -= old.stored.row.memory
