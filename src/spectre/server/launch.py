"""Serving as a process of its own."""

import asyncio
import signal
import socket

import uvicorn

from spectre.errors import Invalid, quote
from spectre.runtime.runtime import AsyncRuntime
from spectre.server.app import create_app

_DRAIN_SECONDS = 5


def serve(runtime: AsyncRuntime, *, host: str, port: int, token: str) -> None:
    """Open the Runtime, serve it until Ctrl-C or SIGTERM, and close it. Call it in the main thread."""
    # No access log: a query string may hold whatever a caller put there, a token included.
    config = uvicorn.Config(
        create_app(runtime, token=token), access_log=False, log_config=None, timeout_graceful_shutdown=_DRAIN_SECONDS
    )
    with _listen(host, port) as listener:
        asyncio.run(_serve(runtime, uvicorn.Server(config), listener))


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        message = f"cannot listen on {quote(host)}, port {port}: {getattr(error, 'strerror', error)}"
        raise Invalid(message, code="cannot_listen") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


async def _serve(runtime: AsyncRuntime, server: uvicorn.Server, listener: socket.socket) -> None:
    async with runtime:
        # uvicorn raises its signal again as it returns. Catch that, or the process would end with its leases held.
        before = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            await server.serve([listener])
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
