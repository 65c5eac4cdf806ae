"""Two settings of the interpreter that a worker or a check changes for a while, and then puts back."""

import asyncio
import gc
import sys
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from spectre.values.portable import MIB

LARGE_BYTES = 32 * MIB
LOOK_SECONDS = 0.25
LONGEST_SECONDS = 600
"""The host's own cycles wait no longer than this for a full collection."""
T = TypeVar("T")


class _Setting(Generic[T]):
    """It belongs to the process, so it stays changed for as long as any Runtime is inside its `with` block."""

    def __init__(self, read: Callable[[], T], write: Callable[[T], None], change: Callable[[T], T]) -> None:
        self._read, self._write, self._change = read, write, change
        self._lock = threading.Lock()
        self.users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self.users:
                self._usual = self._read()
                self._write(self._change(self._usual))
            self.users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self.users -= 1
            if not self.users:
                self._write(self._usual)


quick_switching = _Setting(sys.getswitchinterval, sys.setswitchinterval, lambda usual: min(usual, 0.0005))
"""Beside a thread that computes, a transaction would wait 5 ms for the interpreter after each of its many calls."""

no_full_collections = _Setting(gc.get_threshold, lambda new: gc.set_threshold(*new), lambda usual: (*usual[:2], 2**30))
"""A full collection visits every list and map with no other thread running, which takes seconds for a few hundred
megabytes of small parts. Values hold no cycles, so it never frees any of them. Young collections go on."""


async def put_off_collections(held_bytes: Callable[[], int]) -> None:
    """Whenever the worker holds large values."""
    clock = asyncio.get_running_loop().time
    while True:
        while held_bytes() < LARGE_BYTES:
            await asyncio.sleep(LOOK_SECONDS)
        with no_full_collections:
            due = clock() + LONGEST_SECONDS
            while held_bytes() >= LARGE_BYTES:
                await asyncio.sleep(LOOK_SECONDS)
                if clock() > due and gc.isenabled():
                    gc.collect()
                    due = clock() + LONGEST_SECONDS
