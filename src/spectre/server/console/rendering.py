"""The console's templates. Whatever they print is escaped."""

import json
import secrets
from functools import partial

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from spectre.engine.state import STATUSES
from spectre.server.access import access_of
from spectre.server.console import formats, layout
from spectre.server.urls import url
from spectre.views.advice import remedy
from spectre.views.captions import caption
from spectre.views.text import amount, duration

_templates = Environment(
    loader=PackageLoader("spectre.server.console"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda printed: formats.visible(printed) if type(printed) is str else printed,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_FILTERS = (amount, caption, duration, remedy, formats.clipped, formats.facts, formats.highlighted, formats.relative)
_templates.filters |= {each.__name__: each for each in _FILTERS} | {"json": json.dumps}
_templates.globals |= {
    "STATUSES": STATUSES,
    "BOX_WIDTH": layout.WIDTH,
    "BOX_HEIGHT": layout.HEIGHT,
    "nonce": partial(secrets.token_hex, 4),
}


def render(request: Request, template: str, status: int = 200, /, **context: object) -> Response:
    access = access_of(request)
    common = {"url": partial(url, request), "has_token": access.token is not None, "agent": access.runtime.agent}
    return HTMLResponse(_templates.get_template(template).render(common | {"only": None} | context), status)
