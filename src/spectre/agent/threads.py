"""Threads for blocking work. They are daemons, so that a call that never returns cannot keep a process alive."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")
_Ending = tuple[Any, BaseException | None]
_Job = tuple[asyncio.Future[_Ending], Callable[..., Any], tuple[Any, ...]]


class Threads:
    """Every call gets a thread at once: an idle one, or a new one. Its users limit how many calls they make."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._idle: list[SimpleQueue[_Job | None]] = []
        self._closed = False

    def attempt(self, function: Callable[..., Any], *args: Any) -> asyncio.Future[_Ending]:
        """A future of what the call returned and what it raised."""
        future: asyncio.Future[_Ending] = asyncio.get_running_loop().create_future()
        try:
            jobs = self._idle.pop()
        except IndexError:
            jobs = SimpleQueue()
            Thread(target=self._serve, args=(jobs,), name=self._name, daemon=True).start()
        jobs.put((future, copy_context().run, (function, *args)))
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
        while self._idle:
            self._idle.pop().put(None)

    def _serve(self, jobs: "SimpleQueue[_Job | None]") -> None:
        while job := jobs.get():
            future, function, args = job
            try:
                ending: _Ending = (function(*args), None)
            except BaseException as error:
                ending = (None, error)
            self._idle.append(jobs)
            with suppress(RuntimeError):  # the event loop has closed
                future.get_loop().call_soon_threadsafe(_settle, future, ending)
            del job, future, function, args, ending
            if self._closed:
                return


def _settle(future: asyncio.Future[_Ending], ending: _Ending) -> None:
    if not future.done():
        future.set_result(ending)
