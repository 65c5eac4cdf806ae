"""Instances take turns at the store, so that a flood of one's calls queues behind itself."""

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
NO_INSTANCE = ""
whose_turn = ContextVar("whose_turn", default=NO_INSTANCE)
"""The Instance whose call this is. The worker's own transactions and those across Instances have none."""


async def in_turn_of(instance: str, work: Awaitable[T]) -> T:
    before = whose_turn.get()
    whose_turn.set(instance)
    try:
        return await work
    finally:
        whose_turn.set(before)  # `reset` would raise if the garbage collector closed this in another context


class Gates:
    """A limit on how many calls of one kind each Instance has under way."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._in_use: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, instance: str) -> asyncio.Semaphore:
        if (gate := self._in_use.get(instance)) is None:
            gate = self._in_use[instance] = asyncio.Semaphore(self._width)
        return gate
