import logging
import re
import secrets
import time

import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient

from spectre import Invalid, Runtime
from spectre.server import create_app, mcp
from spectre.server.api import api
from spectre.server.console import sessions
from spectre.server.console.routes import ROUTERS
from spectre.server.tokens import COOKIE, SESSION_SECONDS
from tests.server.desk import BEARER, OPT_INS, TOKEN, Page, fill, make_agent

GUARDED = [
    ("GET", "/openapi.json"),
    *[(*route.methods, route.path) for router in (api.router, mcp.router, *ROUTERS) for route in router.routes],
]
PAUSE = "/instances/acme/loops/waiting/pause"


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def untouched(request, tmp_path_factory):
    """A filled Runtime for all the tests that change nothing."""
    store = tmp_path_factory.mktemp("access") / "spectre.db"
    if request.param == "postgres":
        store = f"{request.getfixturevalue('postgres').url}?schema=untouched_{secrets.token_hex(6)}"
    with Runtime(make_agent(), store) as runtime:
        fill(runtime, "acme")
        yield runtime


@pytest.fixture(scope="module")
def locked(untouched):
    return create_app(untouched, token=TOKEN, allow=OPT_INS)


def walk(client):
    """Every guarded route's answer, when it is aimed at acme."""
    with client:  # or each request would have an event loop of its own
        for method, path in GUARDED:
            aimed = path.format(instance="acme", id="waiting", skill="desk", work="echo")
            yield (method, path), client.request(method, aimed.replace("/watch", "/watch?timeout=0"))


def signed_in(app, **options):
    client = TestClient(app, **options)
    assert client.post("/sign-in", data={"token": TOKEN}).status_code == 200
    return client


def test_the_walk_covers_every_route():
    with Runtime(None, ":memory:") as runtime:
        app = create_app(runtime, token=TOKEN)
    served = {(method.upper(), path) for path, methods in app.openapi()["paths"].items() for method in methods}
    assert served - set(GUARDED) == {(*route.methods, route.path) for route in sessions.router.routes}
    assert len(sessions.router.routes) == 2


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Authorization": "Bearer wrong"},
        {"Authorization": "Bearer "},
        {"Authorization": f"Bearer {TOKEN}x"},
        {"Authorization": "Bearer é".encode()},
        {"Cookie": f"{COOKIE}={TOKEN}"},
        {"Cookie": f"{COOKIE}=99999999999.{'0' * 64}"},
    ],
)
def test_no_route_answers_without_the_token(untouched, locked, headers):
    before = (acme := untouched.instance("acme")).checkpoint()
    for route, response in walk(TestClient(locked, headers=headers)):
        assert (route, response.status_code, response.headers["www-authenticate"]) == (route, 401, "Bearer")
        assert "acme-customer" not in response.text
    assert acme.checkpoint() == before


def test_no_route_serves_a_caller_of_another_instance(runtime, acme):
    fill(runtime, "globex")
    before = acme.checkpoint()
    app = create_app(
        runtime, authorize=lambda request, instance, action: instance == "globex" and "clerk", allow=OPT_INS
    )
    client = TestClient(app)
    assert {route: response.status_code for route, response in walk(client) if response.status_code != 403} == {
        ("GET", "/openapi.json"): 200
    }
    for path in ["/?instance=acme", "/loops?instance=acme", "/v1/instances/globex/loops?after=acme/waiting"]:
        assert client.get(path).status_code == 403
    assert acme.checkpoint() == before
    for link in Page(client.get("/?instance=globex")).links:
        assert link.startswith("#") or "acme" not in Page(client.get(link)).text


def test_lists_across_instances_hold_only_what_the_caller_may_read(runtime):
    fill(runtime, "globex", "acme-2", "initech")

    async def authorize(request, instance, action):
        return "clerk" if instance in (None, "globex", "initech") else None

    client = TestClient(create_app(runtime, authorize=authorize))
    for path in [
        "/",
        "/loops",
        "/instances",
        "/v1/loops",
        "/v1/instances",
        "/v1/loops?limit=4",
        "/v1/instances?limit=1",
    ]:
        text = client.get(path).text
        assert "globex" in text
        assert "acme" not in text
    first = client.get("/v1/loops?limit=5").json()
    rest = client.get("/v1/loops", params={"after": first["next"]}).json()
    assert [loop["instance"] for loop in first["loops"] + rest["loops"]] == ["globex"] * 4 + ["initech"] * 4
    assert rest["next"] is None


def test_a_reader_changes_nothing_and_is_offered_no_form(untouched):
    app = create_app(
        untouched, authorize=lambda request, instance, action: action == "read" and "auditor", allow=OPT_INS
    )
    for (method, path), response in walk(TestClient(app)):
        assert (path, response.status_code) == (
            path,
            200 if method == "GET" and path not in ("/check", "/reruns") else 403,
        )
    for path in ("/", "/instances/acme/loops/blocked", "/instances/acme/works/echo"):
        assert [form for tag, form in Page(TestClient(app).get(path)).elements if form.get("method") == "post"] == []


def test_the_host_names_who_answered_and_the_caller_cannot(runtime, acme):
    client = TestClient(create_app(runtime, authorize=lambda request, instance, action: request.headers["x-role"]))
    client.headers["x-role"] = "support-lead"
    signal = {"name": "approval", "payload": {"approved": True}}
    assert client.post("/v1/instances/acme/loops/waiting/signal", json=signal | {"by": "owner"}).status_code == 422
    client.post("/v1/instances/acme/loops/waiting/signal", json=signal)
    client.post("/v1/instances/acme/loops/blocked/resolve", json={"error": "lost"})
    assert [entry.by for id in ("waiting", "blocked") for entry in acme.history(id) if entry.by] == ["support-lead"] * 2


def test_a_token_and_the_hosts_function_must_both_agree(untouched):
    def authorize(request, instance, action):
        if instance != "acme":
            raise HTTPException(402, "pay first")
        return "clerk"

    client = TestClient(create_app(untouched, token=TOKEN, authorize=authorize))
    assert client.get("/v1/instances/acme/loops").status_code == 401
    assert client.get("/v1/instances/acme/loops", headers=BEARER).status_code == 200
    assert client.get("/v1/instances/globex/loops", headers=BEARER).json()["error"]["message"] == "pay first"


@pytest.mark.parametrize("options", [{}, {"token": ""}, {"token": "two words"}, {"token": TOKEN, "allow": ["pubish"]}])
def test_an_open_or_misconfigured_server_is_refused(options):
    with Runtime(None, ":memory:") as runtime, pytest.raises(Invalid):
        create_app(runtime, **options)


def test_the_cookie_is_guarded_holds_no_token_and_stays_under_the_mount(untouched, caplog):
    caplog.set_level(logging.DEBUG)
    host = FastAPI()
    host.mount("/ops", create_app(untouched, token=TOKEN))
    client = TestClient(host, base_url="https://testserver", follow_redirects=False)
    wrong = client.post("/ops/sign-in", data={"token": "a-near-miss"})
    assert (wrong.status_code, "set-cookie" in wrong.headers, "a-near-miss" in wrong.text) == (401, False, False)
    right = client.post("/ops/sign-in", data={"token": TOKEN, "next": "/loops?status=failed"})
    assert right.headers["location"] == "/ops/loops?status=failed"
    assert {"HttpOnly", "SameSite=lax", "Secure", "Path=/ops/"} <= set(right.headers["set-cookie"].split("; "))
    assert TOKEN not in right.headers["set-cookie"] + caplog.text
    assert client.get("/ops/").status_code == 200
    client.post("/ops/sign-out")
    assert client.get("/ops/").status_code == 401


@pytest.mark.parametrize("next", ["//other.test", "https://other.test", "/\\other.test", "\t/other.test", "\r\nx: y"])
def test_signing_in_never_leads_to_another_site(untouched, next):
    client = TestClient(create_app(untouched, token=TOKEN), follow_redirects=False)
    location = client.post("/sign-in", data={"token": TOKEN, "next": next}).headers["location"]
    assert re.fullmatch(r"/[\w%]\S*", location)


def test_a_session_ends_with_time_or_a_new_token(untouched, monkeypatch):
    client = signed_in(create_app(untouched, token=TOKEN))
    cookie = {"Cookie": f"{COOKIE}={client.cookies[COOKIE]}"}
    assert TestClient(create_app(untouched, token=TOKEN)).get("/", headers=cookie).status_code == 200
    assert TestClient(create_app(untouched, token="another")).get("/", headers=cookie).status_code == 401
    later = time.time() + SESSION_SECONDS + 1
    monkeypatch.setattr("spectre.server.tokens.time", type("Later", (), {"time": lambda: later}))
    assert client.get("/", headers=cookie).status_code == 401


def test_a_request_from_another_site_is_refused(runtime, acme):
    by_cookie = signed_in(create_app(runtime, token=TOKEN))
    by_host = TestClient(create_app(runtime, authorize=lambda *_: "clerk"))
    foreign = [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://testserver:81"},
        {"Origin": "null"},
    ]
    for client, forgeries in [(by_cookie, [*foreign, {}]), (by_host, foreign)]:
        for headers in forgeries:
            assert client.post(PAUSE, headers=headers).status_code == 403
            assert client.post(f"/v1{PAUSE}", headers=headers).json()["error"]["code"] == "forged_request"
    assert by_cookie.post("/sign-in", data={"token": TOKEN}, headers=foreign[0]).status_code == 403
    assert acme.loop("waiting").status == "waiting"
    assert by_cookie.post(PAUSE, headers={"Origin": "http://testserver"}).status_code == 200
    assert acme.loop("waiting").status == "paused"


def test_every_answer_carries_the_content_security_policy(untouched):
    client = TestClient(create_app(untouched, token=TOKEN))
    for path, headers in [("/", {}), ("/", BEARER), ("/nowhere", {}), ("/v1/loops", BEARER), ("/static/icon.svg", {})]:
        policy = client.get(path, headers=headers).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
