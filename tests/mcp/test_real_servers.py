"""The reference servers for git and time, and real workers that are killed while they call one."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from spectre import Runtime, Skill
from tests.mcp.support import ROOT, git, is_running, new_repository, one_call, pinned_agent
from tests.support.building import eventually, reaches

GIT_TOOLS = {"git_status": "none", "git_add": "idempotent", "git_commit": "non_idempotent"}
COMMIT = """
def commit(repository: str):
    git.git_add(repo_path=repository, files=["notes.txt"])
    git.git_commit(repo_path=repository, message="Add a note")
    return git.git_status(repo_path=repository)
"""
WORKER = """
import os, sys, time
from spectre import Agent, Runtime
from spectre.mcp import add_tools, processes

processes.GRACE_SECONDS, processes.LAST_SECONDS = {grace}, 1
add_tools(agent := Agent("host"), {name!r}, **{options!r})
with Runtime(agent, {store!r}, lease_ms=1_000):
    sys.stdin.readline()
    if not os.fork():  # as a pool of processes would, it outlives the worker
        sys.stdin.read()
        os._exit(0)
    print("forked", flush=True)
    time.sleep(120)
"""


@contextmanager
def worker(store, name, options, grace):
    """Gives the function that kills it."""
    code = WORKER.format(store=store, name=name, options=options | {"pinned": str(options["pinned"])}, grace=grace)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, text=True, **pipes) as process:

        def kill():
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "forked\n"
            process.kill()
            assert process.wait() == -signal.SIGKILL

        try:
            yield kill
        finally:
            process.kill()


def test_the_time_server(tmp_path):
    command = [sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]
    agent = pinned_agent("clock", command=command, tools={"convert_time": "none"}, pinned=tmp_path / "time.json")
    script = """
def in_tokyo(zone: str):
    try:
        answer = clock.convert_time(source_timezone=zone, time="12:00", target_timezone="Asia/Tokyo")
    except OperationError as error:
        return error.code
    return answer.time_difference
"""
    assert "target_timezone" in str(agent.check_script(script.replace("target_timezone", "to")).problems)
    with Runtime(agent, ":memory:") as runtime:
        run, skill = runtime.instance().run, Skill.from_script(script, id="zones")
        assert [run(skill, {"zone": zone}).output for zone in ("UTC", "Nowhere/Land")] == ["+9.0h", "tool_error"]


def test_a_worker_killed_in_the_middle_of_a_commit_makes_one_commit(tmp_path, sqlite_store):
    repository, began, gate = new_repository(tmp_path / "repository"), tmp_path / "began", tmp_path / "gate"
    hook = repository / ".git" / "hooks" / "pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\necho $PPID >> {began}\nuntil [ -e {gate} ]; do sleep 0.05; done\n")
    hook.chmod(0o755)
    command = [sys.executable, "-m", "mcp_server_git", "--repository", str(repository)]
    options = {"command": command, "tools": GIT_TOOLS, "pinned": tmp_path / "git.json"}
    agent = pinned_agent("git", **options)
    with Runtime(agent, sqlite_store, drive="none") as runtime:
        runtime.instance().start(Skill.from_script(COMMIT, id="notes"), {"repository": str(repository)}, id="x")
    with worker(sqlite_store, "git", options, grace=30) as kill:
        server = int(eventually(lambda: began.exists() and began.read_text()))
        kill()
        gate.touch()
        eventually(lambda: not is_running(server))
    with Runtime(agent, sqlite_store) as runtime:
        instance = runtime.instance()
        assert reaches(instance, "x", "blocked").error.code == "outcome_unknown"
        instance.resolve_loop("x", result="committed")
        assert "working tree clean" in instance.wait_loop("x").output
    assert git(repository, "log", "--format=%s").splitlines() == ["Add a note", "Begin"]
    assert began.read_text().split() == [str(server)]


@pytest.mark.parametrize("box", ["stdio-legacy"], indirect=True)
def test_a_server_that_will_not_end_is_ended_with_its_children_after_its_worker_is_killed(box, sqlite_store):
    with Runtime(box.agent(), sqlite_store, drive="none") as runtime:
        runtime.instance().start(one_call("box.pay"), {"do": "wedge"})
    options = box.place | {"tools": {"pay": "non_idempotent"}, "pinned": box.folder / "pins.json"}
    with worker(sqlite_store, "box", options, grace=1) as kill:
        server, child = eventually(lambda: len(pids := box.log("pids")) == 3 and pids[1:])
        processes = [server, child, os.getpgid(server)]
        assert all(map(is_running, processes))
        kill()
        eventually(lambda: not any(map(is_running, processes)))
