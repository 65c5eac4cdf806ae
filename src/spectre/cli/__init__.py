"""The `spectre` command: a thin layer over the public Runtime."""

import gc
import os
import sys
from typing import NoReturn


def main() -> NoReturn:
    gc.disable()
    # Imported here, so that importing `spectre.cli.shop` does not load the whole command line.
    from spectre.cli.commands import execute
    from spectre.cli.interruption import limit_exit

    # These modules last to the end, so no collection need go through them, not even the one at exit.
    gc.freeze()
    gc.enable()

    # Keep standard output for the answer. What operations and their subprocesses print goes to standard error.
    answer = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    status = execute(sys.argv[1:], answer)
    limit_exit(status)
    sys.exit(status)
