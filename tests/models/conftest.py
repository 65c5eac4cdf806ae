import os

import pytest

from tests.models.server import ModelServer


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    """Whoever runs the tests may have real keys, and a proxy."""
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI_", "ANTHROPIC_", "OLLAMA_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def elsewhere():
    with ModelServer() as server:
        yield server
