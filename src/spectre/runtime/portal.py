"""The way from blocking code to an AsyncRuntime, which runs on an event loop in a thread of its own."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any, Generic, Self, TypeVar

from spectre.agent.forks import inherited_runtime
from spectre.errors import Conflict, SpectreError
from spectre.runtime.runtime import AsyncRuntime
from spectre.worker.event_loop import run_event_loop, worker_ended

T = TypeVar("T")


class Portal:
    """Keeps an AsyncRuntime open in a background thread, and runs coroutines there."""

    def __init__(self, runtime: AsyncRuntime) -> None:
        self._opened: Future[None] = Future()
        self._closed: Future[None] = Future()
        self._calls: set[Future[Any]] = set()
        self._failure: SpectreError | None = None
        self._process = os.getpid()
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._run, runtime), name="spectre", daemon=True
        )
        self._thread.start()
        self._opened.result()

    def _run(self, runtime: AsyncRuntime) -> None:
        with suppress(SpectreError):  # `_serve` has passed it on
            run_event_loop(self._serve(runtime))

    async def _serve(self, runtime: AsyncRuntime) -> None:
        self._events = asyncio.get_running_loop()
        try:
            async with runtime:  # one task enters and leaves the Agent's lifespan
                await self._stay_open(runtime)
        except BaseException as error:
            (self._closed if self._opened.done() else self._opened).set_exception(error)
        else:
            self._closed.set_result(None)
        for call in self._calls.copy():
            call.cancel()

    async def _stay_open(self, runtime: AsyncRuntime) -> None:
        self._stop = asyncio.Event()
        stopped, ended = asyncio.create_task(self._stop.wait()), asyncio.create_task(runtime.wait_closed())
        self._opened.set_result(None)
        try:
            await asyncio.wait([stopped, ended], return_when=asyncio.FIRST_COMPLETED)
            if ended.done():
                ended.result()
        except SpectreError as error:
            self._failure = error
        except asyncio.CancelledError:
            self._failure = worker_ended("its event loop was stopped")
        finally:
            ended.cancel()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        with self._running(work) as future:
            return future.result()

    async def call_from_another_loop(self, work: Coroutine[Any, Any, T]) -> T:
        with self._running(work) as future:
            try:
                return await asyncio.wrap_future(future)
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                raise CancelledError from None

    @contextmanager
    def _running(self, work: Coroutine[Any, Any, T]) -> Iterator[Future[T]]:
        try:
            self._require_other_thread()
            future = asyncio.run_coroutine_threadsafe(work, self._events) if not self._closed.done() else None
        except RuntimeError:  # the event loop has just closed
            future = None
        except Conflict:
            work.close()
            raise
        if future is None:
            work.close()
            raise self._refusal("the Runtime is closed")
        self._calls.add(future)
        try:
            if self._closed.done():  # just now, so it may not have seen this call
                future.cancel()
            yield future
        except CancelledError:
            raise self._refusal("the Runtime was closed during this call") from None
        finally:
            self._calls.discard(future)
            future.cancel()  # after Ctrl-C

    def wait_closed(self) -> None:
        self._require_other_thread()
        self._closed.exception()
        if self._failure:
            raise self._refusal("")

    def close(self) -> None:
        if self._process == os.getpid() and not self._closed.done():
            self._require_other_thread()
            with suppress(RuntimeError):  # the event loop has just closed
                self._events.call_soon_threadsafe(self._stop.set)
            self._closed.result()

    def _require_other_thread(self) -> None:
        if self._process != os.getpid():
            raise inherited_runtime()
        if threading.current_thread() is self._thread:
            message = "an async operation cannot call its own blocking Runtime; make it a plain function"
            raise Conflict(message, code="would_deadlock")

    def _refusal(self, otherwise: str) -> Conflict:
        if self._failure:
            return Conflict(self._failure.message, code=self._failure.code)
        return Conflict(otherwise, code="runtime_closed")


class Passage(Generic[T]):
    """An asynchronous iterator behind a Portal. Blocking code can go through it, and so can another event loop."""

    def __init__(self, portal: Portal, items: AsyncIterator[T]) -> None:
        self._portal, self._items = portal, items

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return self._portal.call(self._next())
        except StopAsyncIteration:
            raise StopIteration from None

    async def __anext__(self) -> T:
        return await self._portal.call_from_another_loop(self._next())

    async def _next(self) -> T:
        return await anext(self._items)
