"""A limit on how many calls of one kind each Instance has under way, so that a flood of them queues behind itself."""

import asyncio
from weakref import WeakValueDictionary


class Gates:
    def __init__(self, width: int) -> None:
        self._width = width
        self._in_use: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, instance: str) -> asyncio.Semaphore:
        if (gate := self._in_use.get(instance)) is None:
            gate = self._in_use[instance] = asyncio.Semaphore(self._width)
        return gate
