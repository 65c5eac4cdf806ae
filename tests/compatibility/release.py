"""The released Spectre, taken from this repository's history and run in processes of its own."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import pytest

COMMIT = "a40060d2febe8936008726539a85f9856bfdc9b7"
HERE = Path(__file__).parent


def unpack(folder):
    """Write the release's files. It takes git and the repository's whole history."""
    command = ["git", "-C", HERE.parents[1], "archive", "--format=zip", "-0", COMMIT]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        raise LookupError(
            f"git cannot find the released commit {COMMIT[:7]}; use a clone with the whole history"
        ) from None
    ZipFile(io.BytesIO(archive)).extractall(folder)


class Release:
    def __init__(self, folder):
        self.folder = folder
        try:
            unpack(folder)
        except LookupError as error:
            pytest.skip(str(error))
        # They import the release's own test helpers, so today's are free to use newer features.
        for name in ("depot.py", "as_released.py"):
            shutil.copy(HERE / name, folder / "tests" / "compatibility")
        self.shop = folder / "shop"
        """What the released `spectre init` writes."""
        self.run("init", self.shop)

    @contextmanager
    def running(self, function, *arguments):
        """Call a function of `as_released` in a new process, which is killed at the end."""
        environment = os.environ | {"PYTHONPATH": str(self.folder / "src")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-m", "tests.compatibility.as_released", function, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.folder, env=environment, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def answer(self, process):
        line = process.stdout.readline()
        assert line, "the released process ended without an answer; see its standard error"
        message = json.loads(line)
        assert message["modules"], "it imported no Spectre"
        assert [path for path in message["modules"] if not Path(path).is_relative_to(self.folder.resolve())] == []
        return message["answer"]

    def run(self, function, *arguments):
        """The function's first answer. Its process is then killed, as by a crash."""
        with self.running(function, *arguments) as process:
            return self.answer(process)
