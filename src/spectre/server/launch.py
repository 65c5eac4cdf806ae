"""Serving as a process of its own."""

import asyncio
import socket
from collections.abc import Iterable

import uvicorn

from spectre.agent.forks import call_in_children, detach, handling_stop_signals
from spectre.errors import Invalid, quote
from spectre.runtime.runtime import AsyncRuntime
from spectre.server.access import OptIn
from spectre.server.app import create_app
from spectre.worker.event_loop import run_event_loop

_DRAIN_SECONDS = 5


def serve(runtime: AsyncRuntime, *, host: str, port: int, token: str, allow: Iterable[OptIn] = ()) -> None:
    """Open the Runtime, serve it until Ctrl-C, SIGTERM or its worker's end, and close it. It needs the main thread."""
    app = create_app(runtime, token=token, allow=allow)
    # No access log: a query string may hold whatever a caller put there, a token included.
    config = uvicorn.Config(app, access_log=False, log_config=None, timeout_graceful_shutdown=_DRAIN_SECONDS)
    with _listen(host, port) as listener:
        run_event_loop(_serve(runtime, uvicorn.Server(config), listener))


class _Listener(socket.socket):
    def leave_to_parent(self) -> None:
        """A child that outlives the server must not keep its port."""
        if self.fileno() >= 0:
            detach(self.fileno())


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        message = f"cannot listen on {quote(host)}, port {port}: {getattr(error, 'strerror', error)}"
        raise Invalid(message, code="cannot_listen") from None
    listener = _Listener(fileno=listener.detach())
    call_in_children(listener.leave_to_parent)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


async def _serve(runtime: AsyncRuntime, server: uvicorn.Server, listener: socket.socket) -> None:
    async with runtime:
        closed = asyncio.create_task(runtime.wait_closed())
        closed.add_done_callback(lambda _: setattr(server, "should_exit", True))
        # uvicorn raises its signal again as it returns. Catch that, or the process would end with its leases held.
        with handling_stop_signals(server.handle_exit):
            await server.serve([listener])
    await closed
