"""Trying the store again while it is out. Whatever is tried must be safe to repeat."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from spectre.errors import StoreUnavailable
from spectre.store.database import is_outage

T = TypeVar("T")
PATIENCE_SECONDS = 10
_FIRST_DELAY_SECONDS, _LAST_DELAY_SECONDS = 0.02, 1


async def retry(action: Callable[[], Awaitable[T]], goes_on: Callable[[StoreUnavailable], bool]) -> T:
    """Repeat an action that the store fails, for as long as `goes_on` says so."""
    delay = _FIRST_DELAY_SECONDS
    while True:
        try:
            return await action()
        except StoreUnavailable as error:
            if not goes_on(error):
                raise
        await asyncio.sleep(delay)
        delay = min(delay * 2, _LAST_DELAY_SECONDS)


def patiently(action: Callable[[], Awaitable[T]]) -> Awaitable[T]:
    """For a host's call, which outlasts a short outage and then gives up."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + PATIENCE_SECONDS
    return retry(action, lambda error: is_outage(error) and clock() <= deadline)
