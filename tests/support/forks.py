"""Real processes that start quickly, since they are forked from one that has done its imports."""

import multiprocessing
import os
import runpy
import sys
from multiprocessing.connection import Connection

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["pytest", "pydantic.type_adapter", "spectre.runtime.blocking", "spectre.store.postgres", "spectre.worker.worker"]
)


class Forked:
    """`python -m module arguments`, with pipes of text as `stdin` and `stdout`. Its `with` block ends by killing it.

    It has this process's folder as it is now, and by default its environment.
    """

    def __init__(self, module, *arguments, environment=os.environ):
        (its_input, stdin), (stdout, its_output) = os.pipe(), os.pipe()
        with Connection(its_input) as source, Connection(its_output) as sink:
            self._process = _FORKS.Process(target=_run, args=(module, arguments, dict(environment), source, sink))
            self._process.start()
        self.stdin, self.stdout = os.fdopen(stdin, "w", buffering=1), os.fdopen(stdout)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.stdin, self.stdout:
            self.kill()
            self.wait()

    def kill(self):
        self._process.kill()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds=120):
        self._process.join(seconds)
        assert self.poll() is not None, "the process did not end"
        return self.poll()


def exit_status(module, *arguments):
    with Forked(module, *arguments) as process:
        return process.wait()


def _run(module, arguments, environment, source, sink):
    os.environ.clear()
    os.environ.update(environment)
    sys.stdin, sys.stdout = os.fdopen(source.fileno(), closefd=False), os.fdopen(sink.fileno(), "w", closefd=False)
    sys.argv[1:] = map(str, arguments)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
