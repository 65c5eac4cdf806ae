"""The processes and stores that samples run in."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from time import perf_counter

import psycopg

from benchmarks.speed.sample import Figures
from benchmarks.speed.workloads import Workload
from tests.compatibility.release import unpack
from tests.support.postgres import Postgres, find_binaries

ROOT = Path(__file__).parents[2]
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
PEERS = ("dbos", "langgraph", "burr")
# These could turn tracing on, point a peer at a service, or make one system compile its source at every start.
_UNSET = ("DBOS", "LANGSMITH", "LANGCHAIN", "LANGGRAPH", "OTEL", "PYTHONDONTWRITEBYTECODE")


def install_peers() -> str:
    """The interpreter of the peers' environment, which is built again when the pins change."""
    folder = ROOT / ".venv-peers"
    python, installed = folder / "bin" / "python", folder / REQUIREMENTS.name
    if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
        print(f"Installing the peers in {folder.name}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS], check=True, stdout=sys.stderr)
        installed.write_text(REQUIREMENTS.read_text())
    return str(python)


def unpack_release(folder: str) -> str:
    """The folder of the released source, compiled beforehand so that no sample pays for that."""
    try:
        unpack(folder)
    except LookupError as error:
        sys.exit(f"{error}, or leave the release out with --only")
    compileall.compile_dir(f"{folder}/src", quiet=1)
    return f"{folder}/src"


class Stores(ExitStack):
    """Hands out empty stores. PostgreSQL starts at first need, with its default durability."""

    @cached_property
    def postgres(self) -> Postgres:
        if find_binaries() is None:
            sys.exit("PostgreSQL's initdb is not installed: install it, or choose only workloads on SQLite")
        return self.enter_context(Postgres())

    @contextmanager
    def empty(self, workload: Workload) -> Iterator[str]:
        if workload.postgres:
            with psycopg.connect(self.postgres.url, autocommit=True) as connection:
                connection.execute("CREATE DATABASE sample")
                yield self.postgres.url.removesuffix("postgres") + "sample"
                connection.execute("DROP DATABASE sample WITH (FORCE)")
        else:
            with tempfile.TemporaryDirectory(prefix="spectre-speed-") as folder:
                yield f"{folder}/sample.db"


class System(ExitStack):
    """One system's sampler."""

    def __init__(self, name: str, stores: Stores) -> None:
        super().__init__()
        self.name, self.stores = name, stores
        self.python = install_peers() if name in PEERS else sys.executable
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(_UNSET)}
        if name == "release":
            self.env["PYTHONPATH"] = unpack_release(self.enter_context(tempfile.TemporaryDirectory()))
        self.sampler = self.enter_context(self._spawn("sampler"))
        self.setups: dict[str, list[str]] = json.loads(self._line(self.sampler))

    def sample(self, setup: str, workload: Workload) -> Figures:
        with self.stores.empty(workload) as store:
            if workload.cold:
                return self._cold_start(setup, store)
            print(json.dumps([setup, workload, store]), file=self.sampler.stdin, flush=True)
            figures: Figures = json.loads(self._line(self.sampler))
            self._line(self.sampler)  # its process has ended
            return figures

    def _cold_start(self, setup: str, store: str) -> Figures:
        began = perf_counter()
        with self._spawn("sample", setup, "start", store) as process:
            self._line(process)
            seconds = perf_counter() - began
            process.kill()
        return {"start_ms": 1000 * seconds}

    def _spawn(self, module: str, *arguments: str) -> subprocess.Popen[str]:
        command = [self.python, "-m", f"benchmarks.speed.{module}", self.name, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=ROOT, env=self.env, text=True, **pipes)

    def _line(self, process: subprocess.Popen[str]) -> str:
        if not (process.stdout and (line := process.stdout.readline())):
            sys.exit(f"A sample of {self.name} failed; its error is above")
        return line
