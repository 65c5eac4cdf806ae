import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from spectre import AsyncRuntime, Invalid
from spectre.server.launch import serve
from tests.server.desk import BEARER, TOKEN
from tests.support.building import eventually

HOST = f"""
import contextlib, logging, sys
from spectre import Agent, AsyncRuntime
from spectre.server.launch import serve

@contextlib.contextmanager
def lifespan():
    yield
    print("closed")

logging.basicConfig(level="DEBUG")
serve(AsyncRuntime(Agent("a", lifespan=lifespan), ":memory:"), host="127.0.0.1", port=int(sys.argv[1]), token={TOKEN!r})
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_closes_the_runtime_and_no_log_holds_the_token(ending):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-c", HOST, str(port)]

    def answer():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/v1/loops?token={TOKEN}", headers=BEARER, trust_env=False)

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert eventually(answer).json() == {"loops": [], "next": None}
        finally:
            process.send_signal(ending)
        output, log = process.communicate(timeout=60)
    assert (process.returncode, output) == (0, "closed\n")
    assert TOKEN not in log
    assert "Traceback" not in log


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(Invalid, match=f"port {port}"):
            serve(AsyncRuntime(None, ":memory:"), host="127.0.0.1", port=port, token=TOKEN)


@pytest.mark.parametrize(("extra", "library"), [("server", "fastapi"), ("server", "jinja2"), ("otel", "opentelemetry")])
def test_a_missing_extra_names_its_install_command(extra, library):
    script = f"import sys; sys.modules[{library!r}] = None; import spectre.{extra}"
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert f"pip install '.[{extra}]'" in error.splitlines()[-1]
