"""Ending cleanly on Ctrl-C and SIGTERM."""

import atexit
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self, TypeVar

from spectre.agent.forks import STOP_SIGNALS, handling_stop_signals

T = TypeVar("T")
_LINGER_SECONDS = 1
must_exit = threading.Event()
"""Set once this process may no longer wait for threads that operations left behind."""


class _Interrupted(BaseException):
    pass


class Interruption:
    """The first signal interrupts only `wait`, so a Runtime is never left half open. A second ends the process."""

    def __init__(self) -> None:
        self.happened = self._waiting = False
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(handling_stop_signals(self._handle))
        return self

    def __exit__(self, *exception: object) -> None:
        if self.happened or any(exception):
            must_exit.set()
        self._exits.close()

    def wait(self, call: Callable[[], T]) -> T | None:
        with suppress(_Interrupted):
            try:
                self._waiting = True
                return None if self.happened else call()
            finally:
                self._waiting = False
        return None

    def _handle(self, *_: object) -> None:
        self.happened = True
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if self._waiting:
            # The call may have made its coroutine and not yet begun it, which is no fault.
            warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
            raise _Interrupted


def limit_exit(status: int) -> None:
    """Before it exits, Python joins threads such as those of an operation's own executor. Cut that short."""

    def leave() -> None:
        try:
            atexit._run_exitfuncs()
            sys.stdout.flush()
        finally:
            os._exit(status)

    if must_exit.is_set():
        timer = threading.Timer(_LINGER_SECONDS, leave)
        timer.daemon = True
        timer.start()
        atexit.register(timer.cancel)  # this runs first, once the threads have been joined
