"""A forked child has a copy of every Runtime, but none of its threads, and must leave all of it to the parent."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from spectre.errors import Conflict

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_Hook = Callable[[], None]
_in_child: WeakKeyDictionary[object, Callable[[Any], None]] = WeakKeyDictionary()


def at_fork(*, before: _Hook, parent: _Hook, child: _Hook) -> None:
    if sys.platform != "win32":
        os.register_at_fork(before=before, after_in_parent=parent, after_in_child=child)


def call_in_children(method: _Hook) -> None:
    """Have each forked child call this method, for as long as its object lives."""
    assert isinstance(method, MethodType)
    _in_child[method.__self__] = method.__func__


def inherited_runtime() -> Conflict:
    advice = "open a Runtime in each process after the fork, such as in the app's lifespan or gunicorn's post_fork"
    return Conflict(f"this Runtime was opened before the process forked; {advice}", code="runtime_forked")


def detach(descriptor: int) -> None:
    """Let go of the parent's socket. Its number stays taken, since the object that holds it may yet close it."""
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), descriptor, inheritable=False)


def end_child(raised: BaseException | None) -> NoReturn:
    """End a child that an operation forked and that came back from it. It would go on as a second worker."""
    status = 0
    try:
        if isinstance(raised, SystemExit) and isinstance(raised.code, int | None):
            status = raised.code or 0
        elif raised is not None:
            status = 1
            traceback.print_exception(raised)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status & 0xFF)


class _Signals(threading.local):
    """The stop signals are held back during a fork, since Python forgets one that reaches a child too early."""

    are_ours = False
    """Set on the class, and so for every thread."""
    _mask: set[int | signal.Signals] | None = None

    def hold(self) -> None:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS) if self.are_ours else None

    def release(self) -> None:
        if self._mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def reset(self) -> None:
        if self._mask is not None:
            _Signals.are_ours = False
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
        self.release()


_signals = _Signals()


@contextmanager
def handling_stop_signals(handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Handle Ctrl-C and SIGTERM in this process alone. They end a forked child, as `Pool.terminate` expects."""
    were_ours, _Signals.are_ours = _Signals.are_ours, True
    before = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
        _Signals.are_ours = were_ours


def _begin_child() -> None:
    _signals.reset()
    for owner, function in list(_in_child.items()):
        function(owner)


at_fork(before=_signals.hold, parent=_signals.release, child=_begin_child)
