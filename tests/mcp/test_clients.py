"""The official client, against `spectre mcp serve` and `spectre serve` as processes that are killed."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from spectre import Runtime
from tests.mcp import bank
from tests.support.building import eventually

SPECTRE, AGENT = [sys.executable, "-m", "spectre"], ["--agent", f"{bank.__file__}:agent"]
TOKEN = "a-token-for-the-tests"
SCRIPT = """\
def settle(cents: int):
    fee = pay(cents=5)
    return [fee, pay(cents=cents)]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Runtime(bank.agent, "spectre.db") as runtime:
        runtime.instance().install(bank.TILL)


@asynccontextmanager
async def over_stdio(mode):
    """The server is killed at the end, while its client is still connected."""
    words = ["-c", 'echo $$ > pid; exec "$@"', "sh", *SPECTRE, "mcp", "serve", "--authoring", *AGENT]
    async with Client(StdioServerParameters(command="sh", args=words), mode=mode) as client:
        yield client
        os.kill(int(Path("pid").read_text()), signal.SIGKILL)


@asynccontextmanager
async def over_http(mode):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*SPECTRE, "serve", "--port", str(port), "--allow", "mcp", "--allow", "author", *AGENT]
    url, headers = f"http://127.0.0.1:{port}/v1/instances/default/mcp", {"Authorization": f"Bearer {TOKEN}"}
    with subprocess.Popen(command, env=os.environ | {"SPECTRE_TOKEN": TOKEN}, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"Console:")
            async with (
                httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
                Client(streamable_http_client(url, http_client=http), mode=mode) as client,
            ):
                yield client
        finally:
            process.kill()


@pytest.mark.parametrize("connect", [over_stdio, over_http])
def test_a_script_is_mended_run_and_approved_and_outlasts_its_server(connect):
    request = {"script": SCRIPT, "input": {"cents": 900}, "id": "june"}

    async def before(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["get_loop", "describe_operations", "check_script", "run_script", "till__tip"]
        assert tools["till__tip"].description.startswith("Leave a tip.")
        tip = await client.call_tool("till__tip", {"id": "tip", "input": {"cents": 1}})
        assert tip.structured_content["output"] == 1
        assert "Pay so many cents." in (await client.call_tool("describe_operations")).content[0].text
        refused = await client.call_tool("run_script", request | {"script": SCRIPT.replace("[fee, pay", "[fee, pey")})
        (problem,) = refused.structured_content["error"]["problems"]
        assert (refused.is_error, problem["line"], "did you mean 'pay'" in problem["message"]) == (True, 3, True)
        assert not (await client.call_tool("check_script", {"script": SCRIPT})).is_error
        return (await client.call_tool("run_script", request)).structured_content

    async def after(client):
        again, found = await client.call_tool("run_script", request), await client.call_tool("get_loop", {"id": "june"})
        assert again.structured_content == found.structured_content == json.loads(found.content[0].text)
        return found.structured_content

    async def session(mode, steps):
        async with connect(mode) as client:
            return await steps(client)

    held = asyncio.run(session("auto", before))
    assert (held["status"], held["line"], held["waiting"]["calls"][0]["input"]) == ("waiting", 3, {"cents": 900})
    assert bank.payments() == [1, 5]
    with Runtime(None, "spectre.db", drive="none") as runtime:
        runtime.instance().approve_loop("june", by="treasurer")
    assert asyncio.run(session("legacy", after))["output"] == [5, 900]
    assert bank.payments() == [1, 5, 900]


def test_a_client_that_closes_the_input_and_sends_sigterm_stops_no_call():
    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    def call(id, tool, /, **arguments):
        send(id=id, method="tools/call", params={"name": tool, "arguments": arguments})

    script = 'def go():\n    pass_gate("open")\n    return pay(cents=7)'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*SPECTRE, "mcp", "serve", "--authoring", *AGENT], text=True, **pipes) as server:
        try:
            about = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
            send(id=1, method="initialize", params=about)
            print("not JSON", file=server.stdin)
            send(method="notifications/initialized")
            call(2, "till__tip", id="tip", input={"cents": 1})
            while (answer := json.loads(server.stdout.readline()))["id"] != 2:
                pass
            assert answer["result"]["structuredContent"]["output"] == 1
            call(3, "run_script", script=script, id="slow")
            eventually(Path("at_gate").exists)
            server.stdin.close()
            assert json.loads(server.stdout.readline())["id"] == 3  # the call is cut off, so the input has been seen
            server.terminate()
            Path("open").touch()
            assert server.wait(60) == 0
            assert (server.stdout.read(), "Traceback" in server.stderr.read()) == ("", False)
        finally:
            server.kill()
    with Runtime(bank.agent, "spectre.db") as runtime:
        assert runtime.instance().wait_loop("slow").output == 7
    assert bank.payments() == [1, 7]
