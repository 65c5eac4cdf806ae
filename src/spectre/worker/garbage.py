"""Putting off Python's full garbage collections while a worker holds large values.

A full collection visits every list and map with no other thread running, which takes seconds for a few hundred
megabytes of small parts. Values hold no cycles, so it never frees any of them. Young collections go on.
"""

import asyncio
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spectre.values.portable import MIB

LARGE_BYTES = 32 * MIB
LOOK_SECONDS = 0.25
LONGEST_SECONDS = 600
"""The host's own cycles wait no longer than this."""
_NEVER = 2**30

# The collector belongs to the process, which may have several Runtimes.
_lock = threading.Lock()
_usual_thresholds: list[int] = []
"""The threshold from before the first of them began, once for each that puts collections off."""


async def put_off_while_large(held_bytes: Callable[[], int]) -> None:
    clock = asyncio.get_running_loop().time
    while True:
        while held_bytes() < LARGE_BYTES:
            await asyncio.sleep(LOOK_SECONDS)
        with _put_off():
            due = clock() + LONGEST_SECONDS
            while held_bytes() >= LARGE_BYTES:
                await asyncio.sleep(LOOK_SECONDS)
                if clock() > due and gc.isenabled():
                    gc.collect()
                    due = clock() + LONGEST_SECONDS


@contextmanager
def _put_off() -> Iterator[None]:
    with _lock:
        young, middle, full = gc.get_threshold()
        _usual_thresholds.append(_usual_thresholds[0] if _usual_thresholds else full)
        gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        with _lock:
            usual = _usual_thresholds.pop()
            if not _usual_thresholds:
                gc.set_threshold(*gc.get_threshold()[:2], usual)
