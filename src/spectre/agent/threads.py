"""Threads for blocking work. They are daemons, so that a call that never returns cannot keep a process alive."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from spectre.agent.forks import end_child

T = TypeVar("T")
_Ending = tuple[Any, BaseException | None]


class Threads:
    """No call waits for another: whenever some are queued, one more thread is on its way to them.

    Waking a thread costs more than most calls, so those that are awake take what they find. It serves one event loop,
    and its users limit how many calls they make.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[tuple[asyncio.Future[_Ending], Callable[..., Any], tuple[Any, ...]]] = deque()
        self._endings: deque[tuple[asyncio.Future[_Ending], _Ending]] = deque()
        self._idle: list[SimpleQueue[None]] = []
        self._is_recruiting = self._is_reporting = self._closed = False

    def attempt(self, function: Callable[..., Any], *args: Any) -> asyncio.Future[_Ending]:
        """A future of what the call returned and what it raised."""
        future: asyncio.Future[_Ending] = asyncio.get_running_loop().create_future()
        self._jobs.append((future, copy_context().run, (function, *args)))
        self._recruit()
        return future

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        returned: T = self.result(await self.attempt(function, *args))
        return returned

    @staticmethod
    def result(ending: _Ending) -> Any:
        returned, raised = ending
        if raised is not None:
            raise raised
        return returned

    def close(self) -> None:
        self._closed = True
        for bell in _drained(self._idle.pop):
            bell.put(None)

    def _recruit(self) -> None:
        if self._jobs and not self._is_recruiting:
            self._is_recruiting = True
            try:
                self._idle.pop().put(None)
            except IndexError:
                self._hire()

    def _hire(self) -> None:
        try:
            Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:  # the system allows no more threads, so the job waits for one of these
            self._is_recruiting = False

    def _serve(self) -> None:
        bell: SimpleQueue[None] = SimpleQueue()
        while True:
            self._is_recruiting = False  # before looking, so that no job is queued unseen
            self._work()
            if self._closed:
                return
            self._idle.append(bell)
            if self._closed:  # just now, so it may not have been rung
                self.close()
            bell.get()

    def _work(self) -> None:
        for future, function, args in _drained(self._jobs.popleft):
            self._recruit()
            self._endings.append((future, ending_of(function, *args)))
            if not self._is_reporting:
                self._is_reporting = True
                with suppress(RuntimeError):  # the event loop has closed
                    future.get_loop().call_soon_threadsafe(self._report)

    def _report(self) -> None:
        self._is_reporting = False
        for future, ending in _drained(self._endings.popleft):
            if not future.done():
                future.set_result(ending)


def ending_of(function: Callable[..., Any], *args: Any) -> _Ending:
    """What a call returned and what it raised. If it forks, only the parent comes back."""
    process = os.getpid()
    try:
        ending: _Ending = function(*args), None
    except BaseException as error:
        ending = None, error
    if os.getpid() != process:
        end_child(ending[1])
    try:
        return ending
    finally:
        del ending  # the traceback refers to this frame


def _drained(take: Callable[[], T]) -> Iterator[T]:
    with suppress(IndexError):
        while True:
            yield take()
