"""Where keys go, and where they do not."""

import base64
import logging

import pytest

from spectre import Invalid, Profile
from tests.models.asking import GOOD, agent_with, run
from tests.models.server import Raw, Says


@pytest.fixture(params=["Authorization", "authorization"])
def ambient(request, monkeypatch, elsewhere):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "AMBIENT-dummy")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "AMBIENT-dummy")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Key: AMBIENT-dummy\n{request.param}: Bearer AMBIENT-dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", elsewhere.url)


@pytest.mark.parametrize("key", [None, "", "own-dummy"])
def test_a_server_gets_its_own_key_and_nothing_ambient(server, elsewhere, ambient, key):
    server.script = [Says(GOOD)]
    view, _ = run(agent_with(Profile("main", "openai:tiny", base_url=server.url, api_key=key)))
    (request,) = server.requests
    assert view.status == "completed" and request.body["model"] == "tiny" and not elsewhere.requests
    assert "AMBIENT" not in repr(request)
    assert not key or request.headers["authorization"] == "Bearer own-dummy"


def test_another_provider_gets_nothing_of_the_openai_account(server, ambient, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
    server.script = [Says(GOOD)]
    view, _ = run(agent_with(Profile("main", "ollama:tiny")))
    assert view.status == "completed" and "AMBIENT" not in repr(server.requests)


def test_a_hosted_provider_gets_its_ambient_key_unless_the_profile_has_one(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.origin)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "ambient-dummy")
    server.script = [Says(GOOD)] * 2
    for key in (None, "own-dummy"):
        run(agent_with(Profile("main", "anthropic:claude-sonnet-4-6", api_key=key)))
    assert ["ambient-dummy" in repr(request.headers) for request in server.requests] == [True, False]
    assert "own-dummy" in repr(server.requests[1].headers)


@pytest.mark.parametrize("privacy", ["cloud_allowed", "private_cloud_only", "local_only"])
def test_only_a_cloud_profile_goes_through_an_ambient_proxy(server, elsewhere, monkeypatch, privacy):
    monkeypatch.setenv("HTTP_PROXY", elsewhere.origin)
    server.script, elsewhere.script = [Says(GOOD)], [Says(GOOD)]
    run(agent_with(Profile("main", "tiny", base_url=server.url, privacy=privacy)))
    assert (len(server.requests), len(elsewhere.requests)) == ((0, 1) if privacy == "cloud_allowed" else (1, 0))


def test_a_redirect_is_not_followed(server, elsewhere):
    server.script = [Raw(307, headers={"Location": f"{elsewhere.url}/chat/completions"})]
    view, _ = run(agent_with(Profile("main", "tiny", base_url=server.url, privacy="local_only")))
    assert (view.error.code, len(server.requests), elsewhere.requests) == ("model_rejected", 1, [])


def test_the_environment_cannot_choose_a_local_profiles_server(elsewhere, ambient):
    view, _ = run(agent_with(Profile("main", "openai:gpt-5.4", privacy="local_only")))
    assert (view.error.code, elsewhere.requests) == ("model_misconfigured", [])
    assert "base_url" in view.error.message


@pytest.mark.parametrize(
    ("model", "advice"),
    [("anthropic:claude-sonnet-4-6", "ANTHROPIC_API_KEY"), ("tiny", "provider:name"), (object(), "pydantic-ai Model")],
)
def test_a_profile_that_cannot_work_fails_once_for_free_with_advice(server, monkeypatch, model, advice):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.origin)
    view, _ = run(agent_with(Profile("main", model)))
    assert (view.error.code, view.usage.attempts, view.usage.cost) == ("model_misconfigured", 1, 0)
    assert advice in view.error.message and not server.requests


def test_a_model_that_would_retry_by_itself_is_refused():
    from pydantic_ai.models.fallback import FallbackModel

    view, _ = run(agent_with(Profile("main", FallbackModel("test", "test"))))
    assert view.error.code == "model_misconfigured"


def test_no_key_or_password_is_recorded_or_logged(server, caplog):
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "spectre")
    url = server.url.replace("//", "//user:SECRET%40word@")
    profile = Profile("main", "tiny", base_url=url, api_key="SECRET-key")
    server.script = [Raw(500, '{"error": "SECRET-key"}'), Raw(200, "SECRET-key"), Raw(401, '{"error": "SECRET-key"}')]
    view, endings = run(agent_with(profile))
    assert server.requests[0].headers["authorization"] == f"Basic {base64.b64encode(b'user:SECRET@word').decode()}"
    assert view.usage.attempts == 3 and server.url in caplog.text
    assert "SECRET" not in f"{view} {endings} {profile} {caplog.text}"


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "user:SECRET@127.0.0.1/v1"},
        {"base_url": "http://user:SECRET/v1"},
        {"base_url": "http://127.0.0.1/v1?key=SECRET"},
        {"base_url": ""},
        {"api_key": "SECRET\n"},
        {"api_key": b"SECRET"},
    ],
)
def test_a_bad_url_or_key_is_refused_without_being_quoted(options):
    with pytest.raises(Invalid) as refusal:
        Profile("main", "tiny", **options)
    assert refusal.value.problems[0].path in options and "SECRET" not in str(refusal.value)
