import io
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from spectre.cli.commands import execute
from tests.cli.project import write_project
from tests.support.pages import plain_environment


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test runs in a folder with the shop and a few more operations, and SPECTRE_AGENT names their Agent."""
    for name in os.environ.keys() - {*plain_environment(), "SPECTRE_NO_SKIPS"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SPECTRE_AGENT", "more.py:agent")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    write_project(tmp_path)
    return tmp_path


@pytest.fixture
def any_store(store, monkeypatch):
    monkeypatch.setenv("SPECTRE_STORE", store)


@pytest.fixture
def spectre(project, capsys, monkeypatch):
    """Run a command in this process, and insist on its exit status."""

    def run(*arguments, status=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        out, loaded = io.StringIO(), set(sys.modules)
        try:
            result = Result(execute(arguments, out), out.getvalue(), capsys.readouterr().err)
        finally:  # a real command is a new process, which imports the user's files afresh
            for name in sys.modules.keys() - loaded:
                if str(vars(sys.modules[name]).get("__file__")).startswith(str(project)):
                    del sys.modules[name]
        assert result.status == status, result
        assert "Traceback" not in result.err
        return result

    return run


@pytest.fixture
def spawn():
    """Start a command as a process. One that a test leaves running is killed."""
    with ExitStack() as stack:

        def start(*arguments, env=None, **streams):
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
            command = [sys.executable, "-m", "spectre", *arguments]
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | (env or {}), text=True, **streams))
            stack.callback(process.kill)
            return process

        yield start
