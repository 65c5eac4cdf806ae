"""Turning an error into a response: JSON from the API, or a page in the console."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from spectre.errors import Conflict, Denied, Invalid, NotFound, Problem, SpectreError, StoreUnavailable, join
from spectre.server.console.rendering import is_from_script, refusal_page
from spectre.server.console.sessions import sign_in_page
from spectre.server.openapi import json_response
from spectre.server.tokens import Unauthenticated
from spectre.server.urls import inner_path

_STATUSES = {Unauthenticated: 401, Denied: 403, NotFound: 404, Conflict: 409, Invalid: 422, StoreUnavailable: 503}
_HTTP_CODES = {401: "unauthenticated", 403: "forbidden", 404: "not_found", 405: "method_not_allowed"}


async def refused(request: Request, error: SpectreError) -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    response = await _respond(request, error, 413 if error.code == "too_large" else status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def malformed(request: Request, error: RequestValidationError) -> Response:
    problems = [Problem("invalid_request", join(*fault["loc"][1:]), fault["msg"]) for fault in error.errors()]
    return await refused(request, Invalid(str(problems[0]), code="invalid_request", problems=problems))


async def http_error(request: Request, error: HTTPException) -> Response:
    """An unknown path or method, or what the host's `authorize` raised."""
    response = await _respond(request, refusal_of(error), error.status_code)
    response.headers.update(error.headers or {})
    return response


def refusal_of(error: HTTPException) -> SpectreError:
    return SpectreError(str(error.detail), code=_HTTP_CODES.get(error.status_code))


async def _respond(request: Request, error: SpectreError, status: int) -> Response:
    if inner_path(request).startswith(("/v1/", "/openapi.json")) or is_from_script(request):
        return json_response({"error": error.to_data()}, status)
    if isinstance(error, Unauthenticated):
        return sign_in_page(request)
    return await refusal_page(request, error, status)
