"""A server's connections on one event loop: opened when first needed, and again when lost."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TypeAlias

from spectre.mcp.connection import Connection, Failed
from spectre.mcp.intake import Pace
from spectre.mcp.pins import Pin

_Key: TypeAlias = frozenset[tuple[str, str]]
MOST_IDLE = 32
STUCK_SECONDS = 5.0


class Unreachable(Exception):
    """No call was sent."""

    def __init__(self, reason: str, remarks: list[str]) -> None:
        super().__init__(reason)
        self.reason = reason
        self.explanation = " | ".join([reason, *remarks])
        """With the end of the server's log, which is for the host and not for authors."""


class Pool:
    """Callers with different headers never share a connection, since a session may remember who opened it."""

    def __init__(self, connect: Callable[[Mapping[str, str], Pace], Connection]) -> None:
        self.holders = 0
        self._connect, self._pace = connect, Pace()
        self._current: dict[_Key, Connection] = {}
        """The least lately used comes first."""
        self._open: set[Connection] = set()

    @asynccontextmanager
    async def ready(
        self, headers: Mapping[str, str], deadline: float
    ) -> AsyncIterator[tuple[Connection, dict[str, Pin]]]:
        """A connection that has just listed its tools. So a lost one is found out while nothing is yet in doubt."""
        key, may_reopen = frozenset(headers.items()), True
        while True:
            connection = self._take(key)
            was_proven = connection.is_proven
            try:
                try:
                    tools = await _list_tools(connection, deadline)
                except Failed as fault:
                    if self._current.get(key) is connection:
                        del self._current[key]
                    if not (was_proven and may_reopen and asyncio.get_running_loop().time() < deadline):
                        raise Unreachable(str(fault), list(connection.remarks.latest)) from None
                    may_reopen = False
                    continue
                yield connection, tools
                return
            finally:
                self._give_back(key, connection)

    async def close(self) -> None:
        for connection in self._open:
            connection.close()
        if self._open:
            await asyncio.wait([connection.task for connection in self._open])

    def _take(self, key: _Key) -> Connection:
        if (connection := self._current.pop(key, None)) is None:
            connection = self._connect(dict(key), self._pace)
            self._open.add(connection)
            connection.task.add_done_callback(lambda _: self._open.discard(connection))
        self._current[key] = connection
        connection.users += 1
        return connection

    def _give_back(self, key: _Key, connection: Connection) -> None:
        connection.users -= 1
        if not connection.users and self._current.get(key) is not connection:
            connection.close()
        if len(self._current) > MOST_IDLE:
            idle = [each for each, held in self._current.items() if not held.users]
            for oldest in idle[:-MOST_IDLE]:
                self._current.pop(oldest).close()


async def _list_tools(connection: Connection, deadline: float) -> dict[str, Pin]:
    if connection.may_be_stuck:
        deadline = min(deadline, asyncio.get_running_loop().time() + STUCK_SECONDS)
    try:
        async with asyncio.timeout_at(deadline):
            return await connection.tools()
    except TimeoutError:
        raise Failed("it did not list its tools in time") from None
