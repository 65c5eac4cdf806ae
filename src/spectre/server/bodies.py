"""Reading a request's body, and no more of it than its limit."""

from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from spectre.errors import Invalid
from spectre.values.documents import parse
from spectre.values.portable import MAX_DEPTH, MAX_VALUE_BYTES, MIB, too_large

T = TypeVar("T")
MAX_JSON_BYTES = MAX_VALUE_BYTES + MIB  # a whole value, and the fields around it
MAX_FORM_BYTES = MIB
_MAX_FORM_FIELDS = 2_500
_ENVELOPE_DEPTH = 3  # how deep in a body a value may begin


async def read_bytes(request: Request, limit: int) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large("body", limit)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large("body", limit)
    except ClientDisconnect:
        raise Invalid.at("body", "incomplete", "the client left before it had sent all") from None
    return bytes(body)


def json_body(kind: type[msgspec.Struct]) -> Any:
    """A dependency that gives the body as this Struct. List it after `may`, so that access is checked first."""

    async def read(request: Request) -> msgspec.Struct:
        return await run_in_threadpool(_decode, await read_bytes(request, MAX_JSON_BYTES), kind)

    return Depends(read)


def _decode(body: bytes, kind: type[T]) -> T:
    data = parse(body or b"{}", limit=MAX_JSON_BYTES, depth=MAX_DEPTH + _ENVELOPE_DEPTH, yaml=False).data
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        message, _, place = str(error).partition(" - at `$.")
        raise Invalid.at(place.rstrip("`")[:300] or "body", "invalid_request", message[:300]) from None


async def read_form(request: Request) -> dict[str, str]:
    body = await read_bytes(request, MAX_FORM_BYTES)
    try:
        return dict(parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FORM_FIELDS))
    except ValueError:
        raise Invalid.at(
            "body", "invalid_form", f"must be a UTF-8 form of at most {_MAX_FORM_FIELDS:,} fields"
        ) from None
