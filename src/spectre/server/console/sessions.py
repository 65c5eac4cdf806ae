"""Signing in to the console, and out."""

from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from spectre.server.access import access_of
from spectre.server.bodies import read_form
from spectre.server.console.rendering import lead_to, render
from spectre.server.tokens import COOKIE, SESSION_SECONDS, refuse_forgery
from spectre.server.urls import inner_path, url

router = APIRouter()


def sign_in_page(request: Request) -> Response:
    """For a request that was refused. It leads back to the page that was asked for, or on which the form stood."""
    if request.method == "GET":
        return _page(request, f"{inner_path(request)}?{request.url.query}".removesuffix("?"))
    came_from = urlsplit(request.headers.get("referer", ""))._replace(scheme="", netloc="").geturl()
    return _page(request, came_from.removeprefix(url(request)), "Your session had ended, so nothing was sent.")


def _page(request: Request, next: str, problem: str = "") -> Response:
    return render(request, "sign_in.html", 401, next=next, problem=problem)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    refuse_forgery(request)
    form, token = await read_form(request), access_of(request).token
    if not (token and token.matches(form.get("token", "").strip())):
        return _page(request, form.get("next", ""), "That is not the access token.")
    # Leading slashes are dropped, because `//host` would lead to another site.
    response = lead_to(request, url(request) + form.get("next", "").lstrip("/"))
    secure = request.url.scheme == "https"
    response.set_cookie(
        COOKIE, token.new_session(), SESSION_SECONDS, path=url(request), secure=secure, httponly=True, samesite="lax"
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    refuse_forgery(request)
    response = RedirectResponse(url(request), 303)
    response.delete_cookie(COOKIE, path=url(request))
    return response
