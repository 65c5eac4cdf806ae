import asyncio
import json
import subprocess
import sys
from pathlib import Path

from spectre import Agent
from spectre.mcp import add_tools
from spectre.mcp.pins import pinning, text_of
from spectre.mcp.tools import remotes_of
from spectre.testing import context
from tests.mcp import toolbox
from tests.support.building import call, program

ROOT = Path(__file__).parents[2]
OBJECT = {"type": "object"}


def tool(name, **fields):
    return {"name": name, "description": f"The tool {name}.", "inputSchema": OBJECT} | fields


class Box:
    """A toolbox server, and the ways to ask what it saw."""

    def __init__(self, folder, transport, era):
        self.folder = folder
        self.offer(tool("other"), {"name": "malformed"}, tool("look"), tool("pay"))
        self.http = toolbox.HttpServer(toolbox.Toolbox(folder, era)) if transport == "http" else None
        command = [sys.executable, "-I", "-S", toolbox.__file__, str(folder), era]
        self.place = {"url": self.http.url} if self.http else {"command": command}

    def close(self):
        if self.http:
            self.http.toolbox.released.set()
            self.http.shutdown()
            self.http.server_close()

    def offer(self, *tools):
        (self.folder / "tools.json").write_text(json.dumps(tools))

    def log(self, name):
        file = self.folder / name
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def agent(self, tools=None, **options):
        tools = tools or {"look": "none", "pay": "non_idempotent"}
        return pinned_agent("box", tools=tools, pinned=self.folder / "pins.json", **self.place | options)


def pinned_agent(name, **options):
    with pinning():
        add_tools(draft := Agent("host"), name, **options)
    options["pinned"].write_text(text_of(asyncio.run(remotes_of(draft)[0].fetch(context()))))
    add_tools(agent := Agent("host"), name, **options)
    return agent


def one_call(operation):
    return program(
        call("call", operation, input="input", save_as="result"),
        {"id": "done", "kind": "complete", "output": "state.result"},
    )


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


def git(repository, *arguments):
    return subprocess.run(["git", "-C", repository, *arguments], check=True, capture_output=True, text=True).stdout


def new_repository(folder):
    """With one commit, and a file that is not yet added."""
    folder.mkdir()
    git(folder, "init", "--quiet")
    git(folder, "config", "user.name", "Tests")
    git(folder, "config", "user.email", "tests@example.com")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "Begin")
    (folder / "notes.txt").write_text("A note.\n")
    return folder
