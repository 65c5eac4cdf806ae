"""A server that the host has named: how to reach it, and which of its tools are wanted."""

import asyncio
import inspect
import os
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from spectre.agent.context import Context
from spectre.agent.forks import call_in_children
from spectre.errors import Invalid, NotFound, SpectreError, nearest, quote
from spectre.mcp.connection import Connection
from spectre.mcp.intake import Pace
from spectre.mcp.pins import Pin
from spectre.mcp.pool import Pool, Unreachable
from spectre.mcp.transports import over_http, over_stdio

Headers: TypeAlias = Mapping[str, str] | Callable[[Context[Any]], Mapping[str, str] | Awaitable[Mapping[str, str]]]
Location: TypeAlias = str | os.PathLike[str]
_PINNING_SECONDS = 120
_ENTRIES = {
    "env": (re.compile(r"[^=\0]+"), re.compile(r"[^\0\ud800-\udfff]*"), "must be text with no NUL"),
    "headers": (
        re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII),
        re.compile(r"([!-~]([ -~]*[!-~])?)?"),
        "must be printable ASCII, with no space or line break at either end",
    ),
}


class Remote:
    """Calling it gives its Pool for this event loop. Each Runtime holds that open, and so does each attempt."""

    def __init__(
        self,
        name: str,
        tools: Collection[str],
        pinned: Path,
        command: Sequence[Location] | None,
        url: str | None,
        env: Mapping[str, str] | None,
        cwd: Location | None,
        headers: Headers | None,
    ) -> None:
        self.name, self.tools, self.pinned = name, tools, pinned
        if (command is None) == (url is None):
            raise Invalid.at("command", "missing_field", "give either command= or url=")
        for option, value in ({"headers": headers} if url is None else {"env": env, "cwd": cwd}).items():
            if value is not None:
                raise Invalid.at(option, "unknown_field", f"is only for a server with {'command' if url else 'url'}=")
        if url is not None and not (isinstance(url, str) and re.match(r"https?://[^/@]+(/|$)", url)):
            message = "must begin with http:// or https://, and hold no password; put credentials in headers="
            raise Invalid.at("url", "wrong_type", message)
        self._url, self._command = url, [] if command is None else _checked_command(command)
        self._env, self._cwd = _checked(env or {}, "env"), None if cwd is None else os.path.abspath(cwd)
        self._headers = headers if callable(headers) else _checked(headers or {}, "headers")
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}
        call_in_children(self._leave_to_parent)

    @asynccontextmanager
    async def __call__(self) -> AsyncIterator[Pool]:
        events = asyncio.get_running_loop()
        if (pool := self._pools.get(events)) is None:
            pool = self._pools[events] = Pool(self._connect)
        pool.holders += 1
        try:
            yield pool
        finally:
            pool.holders -= 1
            if not pool.holders:
                del self._pools[events]
                await pool.close()

    @property
    def needs_context(self) -> bool:
        return callable(self._headers)

    async def headers(self, ctx: Context[Any], deadline: float) -> Mapping[str, str]:
        if not callable(self._headers):
            return self._headers
        try:
            async with asyncio.timeout_at(deadline):
                made = await asyncio.to_thread(self._headers, ctx)
                headers = await made if inspect.isawaitable(made) else made
        except Exception as error:  # its text may hold a credential
            raise Unreachable(f"the function for its headers raised {type(error).__name__}", []) from None
        try:
            return _checked(headers, "headers")
        except Invalid as error:
            raise Unreachable(error.message, []) from None

    async def fetch(self, ctx: Context[Any]) -> dict[str, Pin]:
        """The wanted tools, as the server has them now."""
        deadline = asyncio.get_running_loop().time() + _PINNING_SECONDS
        try:
            async with self() as pool, pool.ready(await self.headers(ctx, deadline), deadline) as (connection, found):
                offered = sorted(connection.offered)
        except Unreachable as fault:
            message = f"cannot reach the MCP server {quote(self.name)}: {fault.explanation}"
            raise SpectreError(message, code="mcp_unavailable") from None
        for tool in self.tools:
            if tool not in found:
                hint = nearest(tool, offered) or f"; it has {', '.join(map(quote, offered[:50])) or 'none'}"
                raise NotFound(f"{quote(self.name)} has no tool {quote(tool)}{hint}", code="unknown_tool")
        return found

    def _connect(self, headers: Mapping[str, str], pace: Pace) -> Connection:
        if self._url:
            return Connection(self.name, partial(over_http, self._url, headers, pace), headers, self.tools)
        transport = partial(over_stdio, self._command, self._env, self._cwd, pace)
        return Connection(self.name, transport, self._env, self.tools)

    def _leave_to_parent(self) -> None:
        self._pools = {}


def _checked_command(command: Sequence[Location]) -> list[str]:
    if sys.platform == "win32":
        raise Invalid.at("command", "unsupported", "needs process groups, which Windows lacks; use url=")
    if not (isinstance(command, list | tuple) and command and all(isinstance(w, str | os.PathLike) for w in command)):
        raise Invalid.at("command", "wrong_type", 'must be a list of words, such as ["mcp-server-git", "-r", "."]')
    return list(map(os.fspath, command))


def _checked(entries: Mapping[str, str], at: str) -> dict[str, str]:
    """Libraries quote a value that they refuse. This quotes only its name."""
    names, values, rule = _ENTRIES[at]
    if not isinstance(entries, Mapping) or not all(isinstance(name, str) and names.fullmatch(name) for name in entries):
        raise Invalid.at(at, "wrong_type", "must be a map from plain names to text")
    for name, value in entries.items():
        if not (isinstance(value, str) and values.fullmatch(value)):
            raise Invalid.at(f"{at}.{name}", "wrong_type", rule)
    return dict(entries)
