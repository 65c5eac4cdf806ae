"""The access token, the session cookie that stands for it, and the check against forged requests."""

import hmac
import time

from fastapi import Request

from spectre.errors import Denied, Invalid, SpectreError

COOKIE = "spectre_session"
SESSION_SECONDS = 12 * 60 * 60


class Unauthenticated(SpectreError):
    default_code = "unauthenticated"


class Token:
    """A session cookie is an expiry time signed with the token, so any process can check it and a new token ends it."""

    def __init__(self, secret: str) -> None:
        if not (isinstance(secret, str) and secret and all("!" <= char <= "~" for char in secret)):
            raise Invalid.at("token", "invalid_token", "must be visible ASCII characters, with no space")
        self._secret = secret

    def matches(self, offered: str) -> bool:
        return hmac.compare_digest(self._sign(f"token {offered}"), self._sign(f"token {self._secret}"))

    def new_session(self) -> str:
        return self._session(str(int(time.time()) + SESSION_SECONDS))

    def authenticate(self, request: Request) -> None:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            if not self.matches(offered.strip()):
                raise Unauthenticated("that is not the access token")
        elif self._is_live(request.cookies.get(COOKIE, "")):
            refuse_forgery(request, from_browser=True)
        else:
            raise Unauthenticated("send the access token as `Authorization: Bearer ...`, or sign in")

    def _is_live(self, session: str) -> bool:
        expiry = session.partition(".")[0]
        return hmac.compare_digest(session.encode(), self._session(expiry).encode()) and int(expiry) > time.time()

    def _session(self, expiry: str) -> str:
        return f"{expiry}.{self._sign(f'session {expiry}')}"

    def _sign(self, text: str) -> str:
        return hmac.digest(self._secret.encode(), text.encode(), "sha256").hex()


def refuse_forgery(request: Request, *, from_browser: bool = False) -> None:
    """Refuse a write that a browser sent from another site.

    A browser names the origin in headers that no page can set. A request with neither header is taken to come from
    another kind of client, unless `from_browser`.
    """
    if request.method in ("GET", "HEAD"):
        return
    if site := request.headers.get("sec-fetch-site"):
        is_own = site == "same-origin"
    elif origin := request.headers.get("origin"):
        is_own = origin.partition("://")[2] == request.url.netloc
    else:
        is_own = not from_browser
    if not is_own:
        raise Denied("a browser may send this only from the console's own pages", code="forged_request")
