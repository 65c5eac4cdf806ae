"""Putting the API and the console together."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any, get_args

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spectre.errors import Invalid, SpectreError
from spectre.runtime.blocking import Runtime
from spectre.runtime.inspection import Inspector
from spectre.runtime.runtime import AsyncRuntime
from spectre.server import mcp, refusals
from spectre.server.access import Access, AnyCaller, Authorize, OptIn
from spectre.server.api import api
from spectre.server.bridge import awaitable
from spectre.server.console import routes, sessions
from spectre.server.openapi import json_response
from spectre.server.tokens import Token
from spectre.server.urls import RouteUndecoded, url
from spectre.values.fields import one_of

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def create_app(
    runtime: AsyncRuntime | Runtime,
    *,
    token: str | None = None,
    authorize: Authorize | None = None,
    allow: Iterable[OptIn] = (),
) -> FastAPI:
    """The API and the console, to serve or to mount. Closing the Runtime is left to its owner.

    `authorize(request, instance, action)`, plain or async, returns the caller's name, or None to refuse. Given both
    it and a `token`, a request must pass both. `allow` turns on the actions that are off, such as `publish`.
    """
    if token is None and authorize is None:
        raise Invalid("the server is never open to all: give it a token, or an authorize function", code="no_access")
    allowed = {one_of(get_args(OptIn))(action, "allow") for action in ([allow] if isinstance(allow, str) else allow)}
    if "mcp" in allowed:
        import_module("spectre.mcp.serving")  # a missing extra is refused now, and no request waits for the import
    handlers: dict[Any, Any] = {
        SpectreError: refusals.refused,
        RequestValidationError: refusals.malformed,
        HTTPException: refusals.http_error,
    }
    app = FastAPI(openapi_url=None, redirect_slashes=False, exception_handlers=handlers)
    switched_off = frozenset(get_args(OptIn)) - allowed
    app.state.access = Access(
        awaitable(runtime), Inspector(runtime), None if token is None else Token(token), authorize, switched_off
    )
    for router in (api.router, mcp.router, *routes.ROUTERS):
        app.include_router(router)
    if token is not None:
        app.include_router(sessions.router)
    app.add_api_route("/openapi.json", _describe)
    app.mount("/static", StaticFiles(packages=[("spectre.server.console", "static")]))
    app.add_middleware(RouteUndecoded)
    app.add_middleware(_SecurityHeaders)
    return app


async def _describe(request: Request, _: AnyCaller) -> Response:
    return json_response(api.document() | {"servers": [{"url": url(request).removesuffix("/") or "/"}]})


class _SecurityHeaders:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        await self.app(scope, receive, send_with_headers)
