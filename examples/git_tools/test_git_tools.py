"""The page's settings and script, with the official client in the model's place."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from spectre import Runtime
from tests.mcp.support import git, new_repository

HERE = Path(__file__).parent
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", (HERE / "README.md").read_text(), re.DOTALL))


def test_a_commit_waits_for_its_approval(tmp_path):
    shutil.copytree(HERE, tmp_path / "spectre" / "examples" / "git_tools")
    repository = new_repository(tmp_path / "repository")
    settings = BLOCKS["json"].replace("/path/to/venv", sys.prefix).replace("/path/to", str(tmp_path))
    server = StdioServerParameters(**json.loads(settings)["mcpServers"]["git"])
    subprocess.run([server.command, "mcp", "pin"], env=os.environ | server.env, check=True)

    async def converse(instance):
        async with Client(server) as client:
            twice = BLOCKS["py"].replace("git_status(", 'git_commit(message="Again", ')
            assert (await client.call_tool("check_script", {"script": twice})).is_error
            request = {"script": BLOCKS["py"], "input": {"repository": str(repository)}, "id": "notes-1"}
            while (held := (await client.call_tool("run_script", request)).structured_content)["status"] == "running":
                pass
            assert held["waiting"]["calls"][0]["input"]["message"] == "Add a note"
            assert git(repository, "log", "--format=%s") == "Begin\n"
            instance.approve_loop("notes-1")
            return (await client.call_tool("get_loop", {"id": "notes-1"})).structured_content

    with Runtime(None, server.env["SPECTRE_STORE"], drive="none") as runtime:
        assert "working tree clean" in asyncio.run(converse(runtime.instance()))["output"]
    assert git(repository, "log", "--format=%s") == "Add a note\nBegin\n"
