"""Running a page of the release's manual on the present code."""

import io
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

from tests.support.pages import run_page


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
