"""A SQLite connection that is never carried across a fork.

SQLite counts its file locks for the whole process. A child that inherited those counts would take no real locks, even
through a new connection, and the parent could then delete the log under it. So each connection is closed just before a
fork, between two transactions, and is opened again when it is next needed.
"""

import os
import sqlite3
from collections.abc import Callable
from threading import RLock
from weakref import WeakKeyDictionary

from spectre.agent.forks import at_fork, inherited_runtime

_on_files: "WeakKeyDictionary[Connection, None]" = WeakKeyDictionary()
_registering = RLock()
_held_for_fork: list["Connection"] = []


class Connection:
    """Use it in a `with` block, which gives the real connection."""

    def __init__(self, connect: Callable[[], sqlite3.Connection], *, on_file: bool) -> None:
        self._connect, self._process = connect, os.getpid()
        self._real: sqlite3.Connection | None = None
        self._in_use = RLock()
        self._is_closed = False
        if on_file:
            with _registering:
                _on_files[self] = None

    def __enter__(self) -> sqlite3.Connection:
        self._in_use.acquire()
        try:
            if self._real is None:
                if self._process != os.getpid():
                    raise inherited_runtime()
                if self._is_closed:
                    raise sqlite3.ProgrammingError("it is closed")
                self._real = self._connect()
        except BaseException:
            self._in_use.release()
            raise
        return self._real

    def __exit__(self, *exception: object) -> None:
        self._in_use.release()

    def open(self) -> None:
        with self:
            pass

    def close(self) -> None:
        with self._in_use:
            self._is_closed = True
            self._disconnect()

    def _disconnect(self) -> None:
        if self._real and not self._real.in_transaction:  # an open one means that this very thread is forking
            self._real.close()
            self._real = None


def _before_fork() -> None:
    _registering.acquire()
    for connection in reversed(list(_on_files)):  # a store's writer last, so that it works on during a long read
        connection._in_use.acquire()
        _held_for_fork.append(connection)
        connection._disconnect()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._in_use.release()
    _registering.release()


at_fork(before=_before_fork, parent=_after_fork, child=_after_fork)
