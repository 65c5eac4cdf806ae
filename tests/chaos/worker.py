"""One worker process: python -m tests.chaos.worker STORE FOLDER. It ends when its standard input does.

Its standard error goes to the file `errors` in the folder, and any line there fails the trial.
"""

import asyncio
import logging
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random

from spectre import AsyncRuntime, StoreUnavailable
from tests.chaos.ledger import FileLedger
from tests.simulation.workload import Outside, agent

LEASE_MS = 2_000


async def work(store, folder):
    outside = Outside(FileLedger(Path(folder)), Random(), mishaps=0.03)
    async with AsyncExitStack() as stack:
        runtime = AsyncRuntime(agent, store, lease_ms=LEASE_MS, concurrency=25, deps=outside)
        while True:  # as a supervisor would, if the store is out when the worker starts
            try:
                await stack.enter_async_context(runtime)
                break
            except StoreUnavailable:
                await asyncio.sleep(0.2)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    os.dup2(os.open(Path(sys.argv[2], "errors"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stderr.fileno())
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(work(*sys.argv[1:]))
