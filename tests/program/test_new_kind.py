"""A new kind of node is a type error wherever it is not yet handled."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DUMMY = 'class Dummy(_Node, frozen=True, kw_only=True):\n    kind = "dummy"\n\n\n'


def test_mypy_names_each_place_that_must_handle_a_new_kind(tmp_path):
    source = shutil.copytree(ROOT / "src" / "spectre", tmp_path / "spectre")
    (source / "__init__.py").write_text("")  # or mypy would follow it into every library
    nodes = source / "program" / "nodes.py"
    text = nodes.read_text().replace("CallNode: TypeAlias", f"{DUMMY}CallNode: TypeAlias")
    text = text.replace("\nNode: TypeAlias = ", "\nNode: TypeAlias = Dummy | ")
    nodes.write_text(re.sub(r"(Kind: TypeAlias = Literal\[)", r'\1"dummy", ', text))

    packages = [f"spectre/{name}" for name in ("program", "analysis", "engine", "views")]
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        f"--cache-dir={os.devnull}",
        *packages,
    ]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout

    assert set(re.findall(r'^spectre/(\S+):\d+: error: Argument 1 to "assert_never"', report, re.MULTILINE)) == {
        "program/node_forms.py",
        "analysis/authoring.py",
        "analysis/bounds.py",
        "analysis/dataflow.py",
        "analysis/scopes.py",
        "engine/flow.py",
        "views/captions.py",
        "views/diagram.py",
    }
    undeclared = set(re.findall(r'Item "Dummy" of .* has no attribute "(\w+)"', report))
    assert undeclared == {"is_step", "edges", "reads", "writes", "calls", "works"}
