from contextlib import closing

import pytest

from tests.mcp.support import Box


@pytest.fixture(params=["stdio-legacy", "stdio-modern", "http-legacy", "http-modern"])
def box(request, tmp_path):
    with closing(Box(tmp_path, *request.param.split("-"))) as box:
        yield box


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr("spectre.mcp.processes.GRACE_SECONDS", 1)
    monkeypatch.setattr("spectre.mcp.processes.LAST_SECONDS", 1)
