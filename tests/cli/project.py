"""The project that the command line's tests work in."""

import json
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

from spectre.cli.authoring import SHOP
from tests.support.building import call, program

MORE = """
import os
import subprocess
import time
from pathlib import Path

from app import agent
from spectre import OperationError


@agent.operation(side_effect="non_idempotent")
def mail(state) -> str:
    if not Path("mail-is-up").exists():
        raise ConnectionResetError("the server hung up")
    return "sent"


@agent.operation(side_effect="none")
def picky(state):
    if not Path("mended").exists():
        raise OperationError("not_yet", state.get("complaint", ""))
    return state


@agent.operation(side_effect="none")
def noisy(state):
    print("from print")
    os.write(1, b"from the descriptor\\n")
    subprocess.run(["echo", "from a child"])
    return 1


@agent.operation(side_effect="non_idempotent")
def gated(state):
    with open("entered", "a") as entered:
        entered.write("once\\n")
    while not Path("gate").exists():
        time.sleep(0.01)
    return "through"
"""
WAIT = {"id": "hold", "kind": "wait", "signal": "go", "next": "done"}
PROGRAMS = {
    "mail": program(call("send", "mail", save_as="mail")),
    "mail_each": program(call("send", "mail", kind="each", items="input.to", max_items=9, concurrency=9, save_as="m")),
    "picky": program(call("try", "picky")),
    "noisy": program(call("shout", "noisy")),
    "gated": program(call("first", "gated", "second", save_as="first"), call("second", "core.value")),
    "ask": program(WAIT | {"payload": "boolean", "save_as": "answer"}),
    "hold": program(WAIT, mutable_paths=["note"]),
}


def write_project(folder):
    for name in ("app.py", "refund.py", "support.yaml"):
        (folder / name).write_bytes(SHOP.joinpath(name).read_bytes())
    (folder / "refund.yaml").write_bytes(Path(__file__).with_name("refund.yaml").read_bytes())
    (folder / "more.py").write_text(MORE)
    for name, each in PROGRAMS.items():
        (folder / f"{name}.json").write_text(each.to_json())


def order(id):
    return "--input", json.dumps({"order_id": id})


def write_version_2(limit=100_000):
    text = Path("support.yaml").read_text().replace("version: 1", "version: 2").replace("> 100000", f"> {limit}")
    Path("support2.yaml").write_text(text)


def payments():
    """The orders in the shop's own table of payments."""
    if not Path("shop.db").exists():
        return []
    with closing(sqlite3.connect("shop.db")) as db:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'payments'").fetchone():
            return []
        return [order_id for (order_id,) in db.execute("SELECT order_id FROM payments ORDER BY id")]


def advised(output, word, value=None):
    """The arguments of the first printed command with this word, as a shell would pass them, with JSON filled in."""
    commands = (shlex.split(line) for line in output.splitlines() if line.startswith("  spectre "))
    command = next(command for command in commands if word in command)
    return [json.dumps(value) if part == "JSON" else part for part in command[1:]]
