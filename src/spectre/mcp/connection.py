"""One session with a server: listing its tools, and sending a call once."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context
from typing import Any, TypeAlias

import anyio
from anyio.abc import ObjectSendStream
from mcp import Client, ClientSession, MCPError
from mcp.shared.message import SessionMessage
from mcp.types import (
    CallToolResult,
    InputRequiredResult,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    PaginatedRequestParams,
)
from pydantic import ValidationError

from spectre.mcp.masking import Mask, sdk_is_silent
from spectre.mcp.pins import Pin
from spectre.mcp.transports import Remarks, Streams, Unreadable
from spectre.values.portable import Value

Transport: TypeAlias = Callable[[Remarks], AbstractAsyncContextManager[Streams]]
KEY_IN_META = "spectre/idempotency_key"
_MOST_PAGES, _MOST_NAMES, _MOST_QUESTIONS = 100, 10_000, 100


class Failed(Exception):
    """An exchange with a server gave no answer that can be used. Its text holds no credential."""

    def __init__(self, reason: str, code: int | None = None) -> None:
        super().__init__(reason)
        self.code = code
        """Of a JSON-RPC error."""


class Connection:
    """A task of its own holds the session, so that no attempt's cancellation ends it for the others."""

    def __init__(self, server: str, transport: Transport, given: Mapping[str, str], wanted: Collection[str]) -> None:
        self.mask, self._wanted = Mask(given), wanted
        self.remarks = Remarks(server, self.mask)
        self.offered: set[str] = set()
        """The names of all the server's tools."""
        self.users = 0
        self.is_proven = False
        """It has answered before."""
        self.may_be_stuck = False
        """A call was given up, and it has not answered since."""
        self._questions = 0
        self._session: ClientSession | None = None
        self._fault = "the connection was closed"
        self._settled, self._scope = asyncio.Event(), anyio.CancelScope()
        self.task = asyncio.create_task(self._hold(transport), context=Context())

    def close(self) -> None:
        self._scope.cancel()

    async def tools(self) -> dict[str, Pin]:
        """The wanted tools, as the server has them now."""
        found: dict[str, Pin] = {}
        async with self._exchange() as session:
            cursor = None
            for _ in range(_MOST_PAGES):
                page = await session.list_tools(params=PaginatedRequestParams(cursor=cursor) if cursor else None)
                for tool in page.tools:
                    parts = [tool.description or "", tool.input_schema, tool.output_schema]
                    found[tool.name] = Pin(*self.mask.value(parts))
                if not (cursor := page.next_cursor) or len(found) == len(self._wanted):
                    self.is_proven, self.may_be_stuck = True, False
                    return found
        raise Failed(f"it lists its tools on more than {_MOST_PAGES} pages")

    async def call(self, tool: str, arguments: Value, key: str) -> CallToolResult | InputRequiredResult:
        """`Client.call_tool` would send it again when the server asks for input, so this uses the session's."""
        meta: Any = {KEY_IN_META: key}
        async with self._exchange() as session:
            try:
                return await session.call_tool(tool, arguments, meta=meta, allow_input_required=True)
            except asyncio.CancelledError:
                self.may_be_stuck = True
                raise

    @asynccontextmanager
    async def _exchange(self) -> AsyncIterator[ClientSession]:
        await self._settled.wait()
        if self._session is None:
            raise Failed(self._fault)
        self._questions, token = 0, sdk_is_silent.set(True)
        try:
            yield self._session
        except Exception as error:
            raise Failed(self._reason(error), error.code if isinstance(error, MCPError) else None) from None
        finally:
            sdk_is_silent.reset(token)

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, Unreadable):
            return str(error.__cause__)
        # These quote a piece of the answer, which could be half of a credential.
        if isinstance(error, ValidationError) or (isinstance(error, MCPError) and "input_value=" in error.message):
            return "its answer does not follow the protocol"
        if isinstance(error, MCPError):
            return self.mask.message(error.message)
        return error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__

    async def _hold(self, transport: Transport) -> None:
        sdk_is_silent.set(True)
        try:
            async with transport(self.remarks) as streams:
                with self._scope:
                    # With no callbacks, the client declines elicitation, sampling and roots.
                    async with Client(self._screened(*streams), cache=None, validate_tool_results=False) as client:
                        self._session = client.session
                        self._settled.set()
                        await anyio.sleep_forever()
        except Exception as error:
            self._fault = self._reason(error)
        finally:
            self._session = None
            self._settled.set()

    @asynccontextmanager
    async def _screened(self, incoming: Any, outgoing: Any) -> AsyncIterator[Streams]:
        arriving, screened = anyio.create_memory_object_stream[SessionMessage]()
        task = asyncio.create_task(self._screen(incoming, arriving))
        try:
            with arriving, screened:
                yield screened, outgoing
        finally:
            task.cancel()

    async def _screen(self, incoming: Any, arriving: ObjectSendStream[SessionMessage]) -> None:
        """Pass on only what is needed. The SDK starts a task for each notification and each question."""
        async with arriving:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in incoming:
                    if isinstance(item, Exception) or isinstance(item.message, JSONRPCNotification):
                        continue
                    if isinstance(item.message, JSONRPCRequest):
                        self._questions += 1
                        if self._questions > _MOST_QUESTIONS:
                            continue
                    elif isinstance(item.message, JSONRPCResponse):
                        self._drop_other_tools(item.message.result)
                    await arriving.send(item)

    def _drop_other_tools(self, result: dict[str, Any]) -> None:
        """The SDK refuses a whole list for one malformed tool."""
        if type(tools := result.get("tools")) is list:
            named = {tool["name"]: tool for tool in tools if type(tool) is dict and type(tool.get("name")) is str}
            result["tools"] = [named[name] for name in self._wanted if name in named]
            if len(self.offered) < _MOST_NAMES:
                self.offered.update(name[:200] for name in named)
