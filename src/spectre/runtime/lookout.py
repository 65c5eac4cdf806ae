"""One look at the store for all of a Runtime's watchers, so that an idle one costs no query of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from spectre.store import journals
from spectre.store.database import Transaction
from spectre.store.records import Key

Lengths: TypeAlias = Mapping[Key, int]
_PAUSE_SECONDS, _LOOPS_PER_SECOND = 0.1, 10_000


class Lookout:
    def __init__(self, read: Callable[[Callable[[Transaction], Lengths]], Awaitable[Lengths]]) -> None:
        self._read = read
        self._waiting: dict[asyncio.Future[set[Key]], Lengths] = {}
        self._task: asyncio.Task[None] | None = None

    async def moved(self, known: Lengths, seconds: float | None) -> set[Key]:
        """Those of these loops that have another length or have ended, once there are any. None, after `seconds`."""
        answer: asyncio.Future[set[Key]] = asyncio.get_running_loop().create_future()
        self._waiting[answer] = known
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._keep_looking())
        try:
            with suppress(TimeoutError):
                return await asyncio.wait_for(answer, seconds)
            return set()
        finally:
            del self._waiting[answer]

    async def _keep_looking(self) -> None:
        keys: set[Key] = set()
        while self._waiting:
            await asyncio.sleep(max(_PAUSE_SECONDS, len(keys) / _LOOPS_PER_SECOND))
            asking = self._waiting.copy()
            keys = set().union(*asking.values())
            try:
                present = await self._read(partial(journals.lengths, keys=list(keys))) if keys else {}
            except Exception as error:
                for answer in asking:
                    if not answer.done():
                        answer.set_exception(error)
                continue
            for answer, known in asking.items():
                if not answer.done() and (moved := {key for key, _ in known.items() - present.items()}):
                    answer.set_result(moved)
