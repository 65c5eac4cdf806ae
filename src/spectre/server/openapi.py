"""Routes that take and give msgspec Structs, and the OpenAPI document that describes them."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, get_type_hints

import msgspec
from fastapi import APIRouter, Response
from fastapi.openapi.utils import get_openapi

from spectre.server.structs import Refusal
from spectre.values.portable import Record, Value, encode

Handler = Callable[..., Awaitable[Record]]
Streamer = Callable[..., Awaitable[Response]]
_REF = "#/components/schemas/{name}"
_REFUSALS = {
    "401": "The token is missing or wrong.",
    "403": "The caller, the Authority or the Definition's lifecycle does not allow it.",
    "404": "Nothing has that name.",
    "409": "It does not fit the present state.",
    "413": "The body, or a value in it, is past its limit.",
    "422": "The request is invalid; `problems` says where.",
    "503": "The store is unavailable; try again.",
}


def json_response(data: Value, status: int = 200) -> Response:
    return Response(encode(data), status, media_type="application/json")


class Api:
    """FastAPI describes the parameters. A handler's `body` and return annotations describe the rest."""

    def __init__(self, prefix: str) -> None:
        self.router = APIRouter(prefix=prefix)
        self._structs: list[type[msgspec.Struct]] = [Refusal]

    def route(self, method: str, path: str, *, takes_document: bool = False) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            @wraps(handler)
            async def respond(**arguments: Any) -> Response:
                return json_response((await handler(**arguments)).to_data())

            hints = get_type_hints(handler)
            responses = self._refusals()
            responses["200"] = {"description": "Done.", "content": self._content(hints["return"])}
            takes = self._content(hints["body"]) if "body" in hints else None
            if takes_document:
                takes = {f"application/{syntax}": {"schema": {"type": "object"}} for syntax in ("json", "yaml")}
            self.router.add_api_route(
                path,
                respond,
                methods=[method],
                operation_id=handler.__name__,
                response_model=None,
                responses=responses,
                openapi_extra=takes and {"requestBody": {"content": takes}},
            )
            return handler

        return register

    def stream(self, path: str, entry: type[Record]) -> Callable[[Streamer], Streamer]:
        """A route that answers with server-sent events, each of which holds an `entry`."""
        self._content(entry)
        answers: dict[int | str, Any] = {
            "200": {
                "description": f"Events whose data is a {entry.__name__}, and last an `end` or a `refusal` event.",
                "content": {"text/event-stream": {}},
            },
            "204": {"description": "It has ended, and nothing is left to send."},
        }

        responses = self._refusals() | answers

        def register(handler: Streamer) -> Streamer:
            self.router.add_api_route(
                path, handler, operation_id=handler.__name__, response_class=Response, responses=responses
            )
            return handler

        return register

    def document(self) -> dict[str, Any]:
        document = get_openapi(title="Spectre", version="1", routes=self.router.routes)
        _, schemas = msgspec.json.schema_components(self._structs, ref_template=_REF)
        # Costs travel as numbers, where msgspec describes a Decimal as a string.
        schemas = msgspec.json.decode(
            encode(schemas).replace(b'"type":"string","format":"decimal"', b'"type":"number"')
        )
        components = {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        return document | {"components": components, "security": [{"token": []}]}

    def _refusals(self) -> dict[int | str, Any]:
        return {status: {"description": text, "content": self._content(Refusal)} for status, text in _REFUSALS.items()}

    def _content(self, struct: type[msgspec.Struct]) -> dict[str, Any]:
        if struct not in self._structs:
            self._structs.append(struct)
        return {"application/json": {"schema": {"$ref": _REF.format(name=struct.__name__)}}}
