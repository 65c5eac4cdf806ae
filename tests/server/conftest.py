import pytest
from fastapi.testclient import TestClient

from spectre import Runtime
from spectre.server import create_app
from tests.server.desk import BEARER, TOKEN, fill, make_agent


@pytest.fixture
def runtime(store):
    with Runtime(make_agent(), store) as runtime:
        fill(runtime, "acme")
        yield runtime


@pytest.fixture
def acme(runtime):
    return runtime.instance("acme")


@pytest.fixture
def client(runtime):
    with TestClient(create_app(runtime, token=TOKEN), headers=BEARER) as client:
        yield client
