"""How `spectre worker` and `spectre serve` end, whatever their operations have done to the process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from spectre import Agent, Runtime
from tests.support.building import call, eventually, program
from tests.support.postgres import free_port

HOST = """
import asyncio, atexit, multiprocessing, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spectre import Agent
from spectre.worker import worker

agent = Agent("host")
atexit.register(Path("exited").touch)


def hang(*_):
    Path("entered").touch()
    time.sleep(600)


@agent.operation(side_effect="none")
async def threads(_):
    await asyncio.gather(asyncio.to_thread(hang), asyncio.wrap_future(ThreadPoolExecutor().submit(hang)))


@agent.operation(side_effect="none")
def pool(_):
    for _ in range(3):
        with multiprocessing.get_context("fork").Pool(2) as children:
            children.apply_async(time.sleep, [600])
            assert children.map(abs, [-1, -2]) == [1, 2]
    with multiprocessing.get_context("fork").Pool(1) as children:
        children.map(hang, [0])


@agent.operation(side_effect="none")
async def stops_the_loop(_):
    asyncio.get_running_loop().stop()


@agent.operation(side_effect="none")
async def kills_renewal(_):
    (renewal,) = (task for task in asyncio.all_tasks() if task.get_coro().__name__ == "renew_forever")
    renewal.cancel()
"""
SHORT_GRACE = """
close = worker.Worker.close
worker.Worker.close = lambda self, grace_ms: close(self, 100)
"""


@pytest.fixture(params=["worker", "serve"])
def driving(request, spawn):
    """Start the command on a store that has one due loop of this operation."""

    def start(operation):
        Path("host.py").write_text(HOST + SHORT_GRACE)
        starter = Agent("host")
        starter.operation(operation, side_effect="none")(lambda _: None)
        with Runtime(starter, "spectre.db", drive="none") as runtime:
            runtime.instance().start(program(call("go", operation)))
        port = ["--port", str(free_port())] if request.param == "serve" else []
        return spawn(request.param, "--agent", "host.py:agent", *port, start_new_session=True)

    return start


def test_sigterm_ends_it_though_an_operations_threads_run_on(driving):
    process = driving("threads")
    eventually(Path("entered").exists)
    process.terminate()
    _, err = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in err, Path("exited").exists()) == (0, False, True)


def test_a_pools_children_end_quietly_when_terminated_and_on_ctrl_c(driving):
    process = driving("pool")
    eventually(Path("entered").exists)
    os.killpg(process.pid, signal.SIGINT)
    _, err = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in err) == (0, False), err


@pytest.mark.parametrize("operation", ["stops_the_loop", "kills_renewal"])
def test_it_exits_with_an_error_if_its_worker_ends(driving, operation):
    process = driving(operation)
    _, err = process.communicate(timeout=60)
    assert (process.returncode, "error[worker_ended]" in err) == (2, True), err


HASTY_CTRL_C = """
import asyncio, signal
from spectre.cli.interruption import Interruption

with Interruption() as interruption:
    print(interruption.wait(lambda: (asyncio.sleep(1), signal.raise_signal(signal.SIGINT))))
"""


def test_ctrl_c_before_a_call_has_begun_prints_no_warning():
    ended = subprocess.run([sys.executable, "-c", HASTY_CTRL_C], capture_output=True, text=True, check=True)
    assert (ended.stdout, ended.stderr) == ("None\n", "")
