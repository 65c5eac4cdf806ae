"""The examples in the release's manual run on the present code."""

import io
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.test_docs import ROOT, run_page, run_script

PAGES_WITH_EXAMPLES = [
    "README.md",
    *(f"docs/{name}.md" for name in ["checking", "cli", "deployment", "models", "observability", "reference"]),
    *(f"docs/{name}.md" for name in ["server", "skills", "testing", "tutorial", "upgrades", "waiting"]),
]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_the_released_examples_run(release, page, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    run_script(tmp_path, "-m", "tests.compatibility.test_released_manual", release.folder / page, release.shop)


def run_command(released_shop, line):
    """Run a `spectre` command in this process, which is several times as quick as starting one."""
    from spectre.cli.commands import execute

    program, *arguments = shlex.split(line, comments=True)
    assert program == "spectre"
    if arguments[0] == "init":  # the examples rely on the shop as it was, and today's may differ
        shutil.copytree(released_shop, arguments[1], dirs_exist_ok=True)
        return 0, ""
    output = io.StringIO()
    status = execute(arguments, output)
    for file in Path().glob("*.py"):  # a new process would import the user's files afresh
        sys.modules.pop(file.stem, None)
    return status, output.getvalue()


if __name__ == "__main__":
    run_page(Path(sys.argv[1]), partial(run_command, sys.argv[2]))
