"""Answering one request of stateless Streamable HTTP."""

from typing import Any

from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send


class Exchange(Response):
    """Each request has a server of its own, made for its caller. So an app needs no lifespan, and can be mounted.

    The SDK's checks of Host and Origin stay off, since they suit only localhost. The access rules come before this.
    """

    def __init__(self, server: Server[Any], request_body: bytes) -> None:
        super().__init__()
        self._server, self._request_body = server, request_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request", "body": self._request_body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        manager = StreamableHTTPSessionManager(self._server, json_response=True, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive_again, send)
