"""Ids in URLs. An id is any printable text, and takes exactly one segment of a path."""

import re
from typing import Annotated
from urllib.parse import quote, unquote, urlencode

from fastapi import Path, Request
from pydantic import AfterValidator
from starlette.types import ASGIApp, Receive, Scope, Send

# Browsers and clients resolve `.` and `..` even when they are percent-encoded, so those get a `~` in front.
_DOTS = re.compile(r"~*\.\.?")


def to_segment(id: str) -> str:
    return f"~{id}" if _DOTS.fullmatch(id) else quote(id, safe="")


def from_segment(segment: str) -> str:
    id = unquote(segment, errors="surrogateescape")  # bytes that are not UTF-8 are kept, for `check_name` to refuse
    return id.removeprefix("~") if _DOTS.fullmatch(id) else id


Segment = Annotated[
    str, Path(description="Percent-encoded. Write `.` and `..` as `~.` and `~..`."), AfterValidator(from_segment)
]


def url(request: Request, *segments: str, **query: object) -> str:
    """A link within this app, wherever it is mounted."""
    given = urlencode({name: value for name, value in query.items() if value})
    path = f"{quote(request.scope.get('root_path', ''))}/{'/'.join(map(to_segment, segments))}"
    return f"{path}?{given}" if given else path


def inner_path(request: Request) -> str:
    """The request's path below the mount, as it was sent."""
    path: str = request.scope["path"]
    return path.removeprefix(_mount(request.scope))


class RouteUndecoded:
    """Routes on the path as it was sent, since `%2F` is part of an id and `/` is not."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (raw := scope.get("raw_path")):
            mount = _mount(scope)
            below = raw.partition(b"?")[0].decode("latin-1").split("/")[mount.count("/") + 1 :]
            scope = {**scope, "path": "/".join([mount, *below])}
        await self.app(scope, receive, send)


def _mount(scope: Scope) -> str:
    root: str = scope.get("root_path", "")
    return root if scope["path"].startswith(f"{root}/") else ""
