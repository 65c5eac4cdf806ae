"""One SQLite file under strain: many processes at once, and a disk that fills."""

import subprocess
import sys
from pathlib import Path

import pytest

from spectre import Runtime

pytestmark = pytest.mark.new_store

ROOT = Path(__file__).parents[2]
PRELUDE = """
import sys
from spectre import Agent, Runtime, StoreUnavailable
from tests.support.building import call, program
agent = Agent("test")
agent.operation("op", side_effect="idempotent")(lambda x: x)
work = program(call("a", "op", "b", input=1), call("b", "op", input=2))
"""
FIFTY_LOOPS = """
print(flush=True)
sys.stdin.read()
with Runtime(agent, sys.argv[1]) as runtime:
    assert all(runtime.instance().run(work).status == "completed" for _ in range(50))
"""
UNTIL_FULL = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
with Runtime(agent, sys.argv[1], drive="none") as runtime:
    try:
        for n in range(100):
            runtime.instance().start(work, {"text": "x" * 100_000}, id=str(n))
    except StoreUnavailable as error:
        print(n, error)
"""


def test_eight_processes_open_one_new_file_at_once(sqlite_store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    children = [
        subprocess.Popen([sys.executable, "-c", PRELUDE + FIFTY_LOOPS, sqlite_store], cwd=ROOT, **pipes)
        for _ in range(8)
    ]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.close()
    assert [(child.stderr.read(), child.wait()) for child in children] == [(b"", 0)] * 8
    with Runtime(None, sqlite_store) as runtime:
        assert len(runtime.loops(status="completed", limit=1_000)) == 400


def test_a_full_disk_is_named_and_nothing_acknowledged_is_lost(sqlite_store):
    said = subprocess.check_output([sys.executable, "-c", PRELUDE + UNTIL_FULL, sqlite_store], cwd=ROOT, text=True)
    acknowledged, message = said.split(" ", 1)
    assert "full" in message
    with Runtime(None, sqlite_store) as runtime:
        inputs = [runtime.instance().loop(loop.id).input for loop in runtime.loops()]
    assert inputs == [{"text": "x" * 100_000}] * int(acknowledged) != []
