"""The `spectre` command: a thin layer over the public Runtime."""

import os
import sys
from typing import NoReturn


def main() -> NoReturn:
    from spectre.cli.commands import execute  # the shop is imported through this package, and needs none of it

    # The answer gets standard output to itself. What operations and their children print goes to standard error.
    answer = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.exit(execute(sys.argv[1:], answer))
