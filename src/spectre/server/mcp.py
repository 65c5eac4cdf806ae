"""The MCP endpoint. It is a route like any other, because a mounted app would pass by the access rules."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Request, Response

from spectre.server.access import AnyCaller, Grant, may
from spectre.server.bodies import read_bytes
from spectre.values.portable import MIB

router = APIRouter()
MAX_REQUEST_BYTES = MIB // 2
"""The SDK parses a request in one piece, on an event loop that may be a worker's."""


@router.post("/v1/instances/{instance}/mcp")
async def exchange(request: Request, caller: AnyCaller, grant: Annotated[Grant, may("mcp")]) -> Response:
    from spectre.mcp.http import Exchange
    from spectre.mcp.serving import server_for

    server = server_for(grant.instance, partial(caller.grant, grant.instance.id))
    return Exchange(server, await read_bytes(request, MAX_REQUEST_BYTES))
