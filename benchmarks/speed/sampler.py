"""Imports one system, then forks for each sample that standard input asks for.

So the import is paid once, every sample has a new process, and a system has no thread while another is measured.
"""

import json
import os
import sys
import traceback

from benchmarks.speed.sample import setups_of, take
from benchmarks.speed.workloads import WORKLOADS, Workload


def serve(system: str) -> None:
    print(json.dumps({name: list(setups_of(system, workload)) for name, workload in WORKLOADS.items()}), flush=True)
    for line in sys.stdin:
        setup, workload, store = json.loads(line)
        if not (child := os.fork()):
            try:
                take(system, setup, Workload(*workload), store)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            sys.exit(f"{system} ({setup}) failed")
        print("ended", flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
