import os

import pytest

from spectre import Profile
from tests.models.asking import PRICES
from tests.models.server import ModelServer


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    """Whoever runs the tests may have real keys, and a proxy."""
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI_", "ANTHROPIC_", "OLLAMA_", "AWS_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def elsewhere():
    with ModelServer() as server:
        yield server


@pytest.fixture
def local(server):
    return Profile("main", "tiny:1b", base_url=server.url, privacy="local_only", **PRICES)


@pytest.fixture(params=["server", "openai", "anthropic", "object"])
def profile(request, server, local, monkeypatch):
    """Each way to name a model, all of them answered by the tests' server."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.origin)
    if request.param == "object":
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        return Profile("main", OpenAIChatModel("gpt-5.4", provider=OpenAIProvider(server.url, "dummy")), **PRICES)
    hosted = {"openai": "openai:gpt-5.4", "anthropic": "anthropic:claude-sonnet-4-6"}.get(request.param)
    return Profile("main", hosted, api_key="dummy", **PRICES) if hosted else local
