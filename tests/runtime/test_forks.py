import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("host", ["blocking", "asynchronous", "outliving", "operations"])
def test_a_fork_harms_neither_the_parent_nor_the_child(store, host):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-m", "tests.runtime.forking", host, store]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")  # a lost connection would be a warning there
