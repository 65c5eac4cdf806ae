"""A tree's entries as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from time import monotonic

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from spectre.engine.state import FINISHED
from spectre.errors import SpectreError
from spectre.runtime.instance import AsyncInstance
from spectre.server.access import Caller
from spectre.server.refusals import refusal_of
from spectre.values.portable import encode
from spectre.views.cursors import WatchedEntry

_QUIET_SECONDS, _TRUSTED_SECONDS = 15, 5


async def event_stream(
    request: Request, instance: AsyncInstance, id: str, after: str | None, timeout: float | None
) -> Response:
    """A first look lets a bad id or cursor be refused with a status. A browser reconnects until it is given 204."""
    is_finished = (await instance.loop(id)).finished
    if await anext(instance.watch(id, after=after, timeout=0), None) is None and is_finished:
        return Response(status_code=204)
    events = _events(instance.watch(id, after=after, timeout=timeout), id, may_time_out=timeout is not None)
    allowed = _while_allowed(request, instance.id, events)
    return StreamingResponse(allowed, headers={"x-accel-buffering": "no"}, media_type="text/event-stream")


async def _while_allowed(request: Request, instance: str, events: AsyncGenerator[bytes, None]) -> AsyncIterator[bytes]:
    """A stream can outlast a session or a right, so nothing is sent on the strength of an old check."""
    checked_at = monotonic()
    try:
        async with aclosing(events):
            async for event in events:
                if monotonic() - checked_at >= _TRUSTED_SECONDS:
                    await Caller(request).grant(instance, "read")
                    checked_at = monotonic()
                yield event
    except (SpectreError, HTTPException) as error:
        refusal = refusal_of(error) if isinstance(error, HTTPException) else error
        yield b"event: refusal\ndata: %b\n\n" % encode({"error": refusal.to_data()})


async def _events(entries: AsyncIterator[WatchedEntry], id: str, may_time_out: bool) -> AsyncGenerator[bytes, None]:
    has_ended = False
    while True:
        coming = asyncio.ensure_future(anext(entries, None))
        try:
            while not (await asyncio.wait([coming], timeout=_QUIET_SECONDS))[0]:
                yield b":\n\n"  # so that proxies keep the connection, and a client that has left is noticed
            entry = coming.result()
        finally:
            coming.cancel()
        if entry is None:
            break
        has_ended |= entry.loop == id and entry.kind in FINISHED
        yield b"id: %b\ndata: %b\n\n" % (entry.cursor.encode(), encode(entry.to_data()))
    if has_ended or not may_time_out:
        yield b"event: end\ndata: null\n\n"
