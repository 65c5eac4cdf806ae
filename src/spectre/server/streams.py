"""A tree's entries as server-sent events."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Response
from fastapi.responses import StreamingResponse

from spectre.engine.state import FINISHED
from spectre.errors import SpectreError
from spectre.runtime.instance import AsyncInstance
from spectre.values.portable import encode
from spectre.views.cursors import WatchedEntry

_QUIET_SECONDS = 15


async def event_stream(instance: AsyncInstance, id: str, after: str | None, timeout: float | None) -> Response:
    """A first look lets a bad id or cursor be refused with a status. A browser reconnects until it is given 204."""
    is_finished = (await instance.loop(id)).finished
    if await anext(instance.watch(id, after=after, timeout=0), None) is None and is_finished:
        return Response(status_code=204)
    events = _events(instance.watch(id, after=after, timeout=timeout), id, may_time_out=timeout is not None)
    return StreamingResponse(events, headers={"x-accel-buffering": "no"}, media_type="text/event-stream")


async def _events(entries: AsyncIterator[WatchedEntry], id: str, may_time_out: bool) -> AsyncIterator[bytes]:
    has_ended = False
    while True:
        coming = asyncio.ensure_future(anext(entries, None))
        try:
            while not (await asyncio.wait([coming], timeout=_QUIET_SECONDS))[0]:
                yield b":\n\n"  # so that proxies keep the connection, and a client that has left is noticed
            entry = coming.result()
        except SpectreError as error:
            yield b"event: refusal\ndata: %b\n\n" % encode({"error": error.to_data()})
            return
        finally:
            coming.cancel()
        if entry is None:
            break
        has_ended = entry.loop == id and entry.kind in FINISHED
        yield b"id: %b\ndata: %b\n\n" % (entry.cursor.encode(), encode(entry.to_data()))
    if has_ended or not may_time_out:
        yield b"event: end\ndata: null\n\n"
