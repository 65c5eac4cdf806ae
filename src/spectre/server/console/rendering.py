"""Making the console's responses. Whatever a template prints is escaped."""

import json
import secrets
from contextlib import suppress
from functools import partial
from hashlib import sha256

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.concurrency import run_in_threadpool

from spectre.engine.state import STATUSES
from spectre.errors import SpectreError
from spectre.server.access import Caller, access_of
from spectre.server.console import formats, layout
from spectre.server.console.figures import Gauge
from spectre.server.urls import from_segment, inner_path, url
from spectre.values.portable import check_name, encode
from spectre.views.captions import caption
from spectre.views.decisions import SHOWN_CALLS, ending_told_by
from spectre.views.excerpts import facts
from spectre.views.scripts import place
from spectre.views.text import amount, count, duration, period

_templates = Environment(
    loader=PackageLoader("spectre.server.console"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda printed: formats.visible(printed) if type(printed) is str else printed,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_WORDS = (amount, caption, count, duration, ending_told_by, facts, period, place)
_FORMATS = (formats.brief, formats.clipped, formats.highlighted, formats.when)
_templates.filters |= {each.__name__: each for each in (*_WORDS, *_FORMATS)}
_templates.filters["json"] = json.dumps
_templates.globals |= {
    "STATUSES": STATUSES,
    "SHOWN_CALLS": SHOWN_CALLS,
    "BOX_WIDTH": layout.WIDTH,
    "BOX_HEIGHT": layout.HEIGHT,
    "Gauge": Gauge,
    "nonce": partial(secrets.token_hex, 4),
}


def render(request: Request, template: str, status: int = 200, /, **context: object) -> Response:
    access = access_of(request)
    common = {"url": partial(url, request), "has_token": access.token is not None, "agent": access.runtime.agent}
    return HTMLResponse(_templates.get_template(template).render(common | context), status)


async def page(caller: Caller, template: str, instance: str, status: int = 200, /, **context: object) -> Response:
    """A caller who may not read across Instances gets links that stay within this one."""
    context["links"] = await _links(caller, instance)
    return await run_in_threadpool(partial(render, caller.request, template, status, instance=instance, **context))


async def refusal_page(request: Request, error: SpectreError, status: int) -> Response:
    """It links only to what its reader may open."""
    links, back, path = dict[str, str](), None, request.path_params
    with suppress(SpectreError):
        caller = Caller(request)
        instance = from_segment(path["instance"]) if "instance" in path else request.query_params.get("instance", "")
        is_readable = instance and await caller.may(check_name(instance, "instance"), "read")
        links = await _links(caller, instance if is_readable else "")
        if (
            is_readable
            and "/loops/" in inner_path(request)
            and "id" in path
            and status != 404
            and request.method == "POST"
        ):
            back = url(request, "instances", instance, "loops", from_segment(path["id"]))
    return render(request, "refusal.html", status, error=error, status_code=status, links=links, back=back)


async def _links(caller: Caller, instance: str) -> dict[str, str]:
    link, links = partial(url, caller.request), {}
    if await caller.may(None, "read"):
        links = {"Inbox": link(), "Loops": link("loops"), "Instances": link("instances")}
    elif instance:
        links = {"Inbox": link(instance=instance), "Loops": link("loops", instance=instance)}
        links["Instance"] = link("instances", instance)
    if access_of(caller.request).runtime.agent and await caller.may(None, "check"):
        links["Check"] = link("check", instance=None if "Instances" in links else instance)
    return links


def version_of(*shown: object) -> str:
    """A page that polls sends this back as `seen`, and gets 204 while it is the same."""
    return sha256(encode(shown)).hexdigest()[:24]


def is_from_script(request: Request) -> bool:
    """The pages' script shows a refusal beside its form, so it takes that as JSON."""
    return "spectre-console" in request.headers


def lead_to(request: Request, location: str) -> Response:
    """The script decides for itself whether to leave its page."""
    return JSONResponse({"location": location}) if is_from_script(request) else RedirectResponse(location, 303)
