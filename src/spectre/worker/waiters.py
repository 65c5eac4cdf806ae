"""Callers who wait for a loop. This process's worker tells them at once; otherwise they look again now and then."""

import asyncio

from spectre.store.records import Key, StoredLoop

_Answer = asyncio.Future[StoredLoop | None]


class Waiters:
    def __init__(self) -> None:
        self._waiting: dict[Key, list[_Answer]] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    async def wait(self, key: Key, seconds: float | None) -> StoredLoop | None:
        """The loop once it is no longer running, or None when it is time to read the store."""
        events = asyncio.get_running_loop()
        answer: _Answer = events.create_future()
        self._waiting.setdefault(key, []).append(answer)
        timer = None if seconds is None else events.call_later(seconds, _give, answer, None)
        try:
            return await answer
        finally:
            if timer:
                timer.cancel()
            self._waiting[key].remove(answer)
            if not self._waiting[key]:
                del self._waiting[key]

    def answer(self, key: Key, stored: StoredLoop | None) -> None:
        for answer in self._waiting.get(key, ()):
            _give(answer, stored)


def _give(answer: _Answer, stored: StoredLoop | None) -> None:
    if not answer.done():
        answer.set_result(stored)
