"""An event loop that belongs to Spectre: that of a blocking Runtime, or of `spectre serve`."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import Any, ParamSpec, TypeVar

from spectre.agent.exits import is_ctrl_c
from spectre.agent.threads import ending_of
from spectre.errors import Conflict
from spectre.worker.observers import logger

P = ParamSpec("P")
T = TypeVar("T")
_MOST_THREADS = min(32, (os.cpu_count() or 1) + 4)
"""As many as asyncio's own executor has."""


def worker_ended(cause: str) -> Conflict:
    return Conflict(f"the Runtime closed because its worker ended: {cause}", code="worker_ended")


def run_event_loop(main: Coroutine[Any, Any, None]) -> None:
    """As `asyncio.run`, but it outlasts a callback's `sys.exit`, and waits for no `asyncio.to_thread` at its end."""
    with asyncio.Runner() as runner:
        events = runner.get_loop()
        events.set_default_executor(_DaemonExecutor())
        task = events.create_task(main)
        while True:
            try:
                return runner.run(_end_of(task))
            except (SystemExit, KeyboardInterrupt) as error:
                if task.done() or is_ctrl_c(error):
                    raise
                logger.error("a callback on the worker's event loop raised %s", type(error).__name__)
            except RuntimeError:
                if task.done():
                    raise
                raise worker_ended("its event loop was stopped") from None
            except asyncio.CancelledError:
                raise worker_ended("its tasks were cancelled") from None


async def _end_of(task: asyncio.Task[None]) -> None:
    await task


class _DaemonExecutor(ThreadPoolExecutor):
    """Python joins the standard executor's threads before it exits. asyncio accepts only a subclass in its place."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._spare = Semaphore(0)
        self._hired = 0

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, partial(function, *args, **kwargs)))
        if not self._spare.acquire(blocking=False) and self._hired < _MOST_THREADS:
            Thread(target=self._serve, name="spectre-to-thread", daemon=True).start()
            self._hired += 1
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in range(self._hired):
            self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            _run(*job)
            del job  # so that an idle thread holds no result
            self._spare.release()


def _run(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        returned, raised = ending_of(call)
        if raised is None:
            future.set_result(returned)
        else:
            future.set_exception(raised)
