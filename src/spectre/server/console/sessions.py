"""Signing in to the console, and out."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from spectre.server.access import access_of
from spectre.server.bodies import read_form
from spectre.server.console.rendering import render
from spectre.server.tokens import COOKIE, SESSION_SECONDS, refuse_forgery
from spectre.server.urls import url

router = APIRouter()


def sign_in_page(request: Request, next: str, *, failed: bool = False) -> Response:
    return render(request, "sign_in.html", 401, next=next.removesuffix("?"), failed=failed)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    refuse_forgery(request)
    form, token = await read_form(request), access_of(request).token
    if not (token and token.matches(form.get("token", "").strip())):
        return sign_in_page(request, form.get("next", ""), failed=True)
    # Leading slashes are dropped, because `//host` would lead to another site.
    response = RedirectResponse(url(request) + form.get("next", "").lstrip("/"), 303)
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
