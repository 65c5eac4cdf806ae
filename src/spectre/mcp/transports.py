"""The two ways to a server, each held to the limits of `intake`.

The SDK's own transport for a process reads a line of any length, and leaves a stuck server behind when its client is
killed. So only its HTTP transport is used.
"""

import asyncio
import logging
import re
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache
from typing import Any, TypeAlias

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from spectre.mcp.intake import MAX_MESSAGE_BYTES, TOO_LARGE, Gauge, Pace
from spectre.mcp.masking import Mask
from spectre.mcp.processes import Process, reading, writing
from spectre.views.text import printable

Streams: TypeAlias = tuple[Any, Any]
"""The SDK's pair: messages from the server, and messages to it."""
logger = logging.getLogger("spectre.mcp")
_CHUNK_BYTES, _EDGE_BYTES, _LOG_LINE_BYTES = 16_384, 100, 4_096
_LOG_BYTE_SECONDS, _LOG_LINE_SECONDS = 100e-9, 50e-6
_CLOSING_SECONDS = 2
_VERSION = rb'\s*"jsonrpc"\s*:\s*"2\.0"\s*'
_ID_FIRST = re.compile(rb'\s*\{(?:%s,)?\s*"id"\s*:\s*(\d+)\s*,(?:%s,)?\s*"(?:result|error)"' % (_VERSION, _VERSION))
_ID_LAST = re.compile(rb',\s*"id"\s*:\s*(\d+)\s*(?:,%s)?\}\s*\Z' % _VERSION)


class Remarks:
    """What a transport has seen that would explain a failure, fit for a log."""

    def __init__(self, server: str, mask: Mask) -> None:
        self._server, self._mask = server, mask
        self.latest: deque[str] = deque(maxlen=5)

    def add(self, text: str) -> None:
        if line := printable(self._mask.message(text).strip()):
            self.latest.append(line)
            logger.info("%s: %s", self._server, line)


@asynccontextmanager
async def over_stdio(
    command: Sequence[str], env: Mapping[str, str], cwd: str | None, pace: Pace, remarks: Remarks
) -> AsyncIterator[Streams]:
    process = Process(command, get_default_environment() | dict(env), cwd)
    async with AsyncExitStack() as stack:
        arriving, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, leaving = anyio.create_memory_object_stream[SessionMessage]()
        for stream in (arriving, incoming, outgoing, leaving):
            stack.enter_context(stream)
        output = await stack.enter_async_context(reading(process.output))
        log = await stack.enter_async_context(reading(process.log))
        for reader in (_receive(output, arriving, pace), _pass_on_log(log, remarks, pace)):
            stack.callback(asyncio.create_task(reader).cancel)
        stack.push_async_callback(process.end)
        input = await stack.enter_async_context(writing(process.input))
        stack.callback(asyncio.create_task(_send(leaving, input, arriving)).cancel)
        yield incoming, outgoing


async def _send(
    leaving: ObjectReceiveStream[SessionMessage], input: asyncio.StreamWriter, arriving: ObjectSendStream[Any]
) -> None:
    async with leaving, arriving:  # closing these fails the requests that wait
        with suppress(OSError, anyio.ClosedResourceError):
            async for each in leaving:
                input.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
                await input.drain()


async def _receive(output: asyncio.StreamReader, arriving: ObjectSendStream[SessionMessage], pace: Pace) -> None:
    """An answer that cannot be read fails its own request. Only if it cannot be told whose it is do they all fail."""
    gauge, line = Gauge(pace), bytearray()
    async with arriving:
        with suppress(OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for piece in _pieces(output):
                gauge.add(piece)
                line += piece
                if gauge.is_past_limit:
                    del line[_EDGE_BYTES:-_EDGE_BYTES]
                    await gauge.wait_for_turn()
                if not piece.endswith(b"\n"):
                    continue
                await gauge.wait_for_turn()
                if message := _failure(line, TOO_LARGE) if gauge.is_past_limit else _parsed(line):
                    await arriving.send(message)
                elif gauge.is_past_limit:
                    return
                gauge, line = Gauge(pace), bytearray()


def _parsed(line: bytearray) -> SessionMessage | None:
    """None for a line that is no message, such as a greeting."""
    try:
        return SessionMessage(jsonrpc_message_adapter.validate_json(line, by_name=False))
    except ValueError:
        return _failure(line, "its answer is not valid JSON-RPC")


def _failure(line: bytearray, reason: str) -> SessionMessage | None:
    """The error for the request that a line answers, if its id stands at either end."""
    if found := _ID_FIRST.match(line[:_EDGE_BYTES]) or _ID_LAST.search(line[-_EDGE_BYTES:]):
        error = ErrorData(code=PARSE_ERROR, message=reason)
        return SessionMessage(JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error))
    return None


async def _pass_on_log(log: asyncio.StreamReader, remarks: Remarks, pace: Pace) -> None:
    """A long line is dropped and not cut, since a cut could leave half of a credential unmasked."""
    line = b""
    async for piece in _pieces(log):
        line = (line + piece)[: _LOG_LINE_BYTES + 1]
        if piece.endswith(b"\n"):
            remarks.add(line.decode(errors="replace") if len(line) <= _LOG_LINE_BYTES else "(a long line)")
            line = b""
        await pace.wait(_LOG_LINE_SECONDS + min(len(piece), _LOG_LINE_BYTES) * _LOG_BYTE_SECONDS)


async def _pieces(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await reader.read(_CHUNK_BYTES):
        for piece in chunk.splitlines(keepends=True):
            yield piece


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str], pace: Pace, remarks: Remarks) -> AsyncIterator[Streams]:
    async def limit(response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            remarks.add(f"HTTP status {response.status_code}")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Limited(response.stream, response.headers, pace)

    async with (
        httpx2.AsyncClient(
            headers={**headers, "Accept-Encoding": "identity"},
            verify=await asyncio.to_thread(_tls),
            timeout=None,  # the attempt has its own
            limits=httpx2.Limits(max_keepalive_connections=20),
            event_hooks={"response": [limit]},
        ) as http,
        asyncio.timeout(None) as closing,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        try:
            yield streams
        finally:  # the SDK now asks the server to end the session, and would wait for ever
            closing.reschedule(asyncio.get_running_loop().time() + _CLOSING_SECONDS)


_tls = cache(httpx2.create_ssl_context)


class Unreadable(httpx2.ReadError):
    """Its text is Spectre's own, and quotes nothing."""


class _Limited(httpx2.AsyncByteStream):
    """A response's body. A stream of events counts as one message."""

    def __init__(self, body: httpx2.AsyncByteStream, headers: httpx2.Headers, pace: Pace) -> None:
        self._body, self._headers, self._gauge = body, headers, Gauge(pace)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._headers.get("content-encoding", "identity").lower() != "identity":
            raise Unreadable("its answer is compressed, which was not asked for")
        is_events = self._headers.get("content-type", "").lower().startswith("text/event-stream")
        async for chunk in self._body:
            for piece in chunk.splitlines(keepends=True):
                self._gauge.add(piece)
                if self._gauge.is_past_limit:
                    await self._gauge.wait_for_turn()
                    raise Unreadable(TOO_LARGE)
                if is_events and piece.isspace():  # a blank line ends an event
                    await self._gauge.wait_for_turn()
            yield chunk
        await self._gauge.wait_for_turn()

    async def aclose(self) -> None:
        await self._body.aclose()
