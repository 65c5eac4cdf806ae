"""One worker process: python -m tests.chaos.worker STORE FOLDER. It ends when its standard input does."""

import asyncio
import logging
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
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(work(*sys.argv[1:]))
