"""Ending cleanly on Ctrl-C and SIGTERM."""

import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar

T = TypeVar("T")
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Interrupted(BaseException):
    pass


class Interruption:
    """The first signal interrupts only `wait`, so a Runtime is never left half open. A second ends the process."""

    def __init__(self) -> None:
        self.happened = self._waiting = False

    def __enter__(self) -> Self:
        self._before = {number: signal.signal(number, self._handle) for number in _SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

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
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if self._waiting:
            raise _Interrupted
