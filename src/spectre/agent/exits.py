"""Keeping an operation's `sys.exit` inside its attempt.

When a task raises SystemExit or KeyboardInterrupt, asyncio stops the whole event loop. `gather` and `wait_for` make
tasks, so catching these around an operation is not enough: the tasks that it makes raise `TaskExited` in their place.
"""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any

from spectre.agent.forks import end_child

_in_operation = ContextVar("in_operation", default=False)


class TaskExited(BaseException):
    """Like its cause, it passes `except Exception`."""


def is_ctrl_c(error: BaseException) -> bool:
    """Whether this may be the user's own interrupt, which Python raises in whatever the main thread is running."""
    return (
        isinstance(error, KeyboardInterrupt)
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )


def contain_exits() -> None:
    """Guard every task that is made from now on in the current context, and those that they make."""
    _in_operation.set(True)
    events = asyncio.get_running_loop()
    if type(factory := events.get_task_factory()) is not _GuardingFactory:
        events.set_task_factory(_GuardingFactory(factory))


class _GuardingFactory:
    """The event loop may be the host's, so its own factory still makes every task, and its tasks stay as they are."""

    def __init__(self, hosts_factory: Callable[..., Any] | None) -> None:
        self._hosts_factory = hosts_factory

    def __call__(self, events: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
        if _in_operation.get() and isinstance(coroutine, Coroutine):
            coroutine = _Guarded(coroutine)
        if self._hosts_factory:
            return self._hosts_factory(events, coroutine, **options)
        return asyncio.Task(coroutine, loop=events, **options)


class _Guarded(Coroutine[Any, Any, Any]):
    """Not an `async def`, which would leave the coroutine unawaited if its task were cancelled before it began."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # debuggers and anyio read a task's frame

    def __await__(self) -> Generator[Any, None, Any]:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: Any) -> Any:
        return self._resume(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._resume(self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    @staticmethod
    def _resume(method: Callable[..., Any], *arguments: Any) -> Any:
        process = os.getpid()
        try:
            return method(*arguments)
        except (SystemExit, KeyboardInterrupt, GeneratorExit) as error:  # the last would close whoever awaits the task
            if os.getpid() != process:
                end_child(error)
            if is_ctrl_c(error):
                raise
            raise TaskExited(repr(error)) from error
