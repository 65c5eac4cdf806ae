"""What a million finished loops cost, and what more workers give. Run: python -m benchmarks.scale [--finished N]"""

import argparse
import asyncio
import multiprocessing
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack
from statistics import median
from time import perf_counter

from spectre import Agent, AsyncRuntime
from spectre.store import leases
from spectre.store.database import Transaction
from spectre.store.locations import database_at
from spectre.store.records import LoopRow
from spectre.store.store import Store
from tests.support.building import call, program
from tests.support.postgres import Postgres

ROUNDS = 200
PAGE = 100
INSTANCES = 100
CONCURRENCY = 10
STEPS, LOOPS_PER_WORKER = 5, 300

agent = Agent("scale")


@agent.operation(side_effect="idempotent")
async def instant(input: object) -> None:
    pass


@agent.operation(side_effect="idempotent")
async def remote(input: object) -> None:
    await asyncio.sleep(0.05)


SHORT = program(call("once", "instant"))
SLOW = program(
    {"id": "again", "kind": "repeat", "body": "call", "next": "done", "max_iterations": STEPS},
    call("call", "remote", "again"),
)


def copy_finished(tx: Transaction, first: int, last: int) -> None:
    """Copy one finished loop, journal and all, under scattered ids. Half go to the Instance that is measured."""
    numbers = f"""WITH RECURSIVE numbers(n) AS (
        SELECT CAST({first} AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})"""
    instance = f"CASE WHEN n & 1 = 0 THEN 'main' ELSE 'other' || (n / 2 - n / {2 * INSTANCES} * {INSTANCES}) END"
    id = "'old-' || ((n * 2654435761) & 4294967295)"
    changed = {"instance": instance, "id": id, "created_us": "created_us - n"}
    columns = ", ".join(changed.get(name, name) for name in LoopRow.__struct_fields__)
    tx.rows(
        f"""{numbers} INSERT INTO spectre.loops SELECT {columns}
            FROM numbers, spectre.loops WHERE instance = 'main' AND id = 'seed-0'"""
    )
    tx.rows(
        f"""{numbers} INSERT INTO spectre.journals SELECT {instance}, {id}, revision, epoch, body
            FROM numbers, spectre.journals WHERE instance = 'main' AND loop_id = 'seed-0'"""
    )


async def prepare(location: str, finished: int) -> Store:
    """Even the empty store has one page of loops, so that its lists are as long as the full one's."""
    async with AsyncRuntime(agent, location) as runtime:
        for number in range(PAGE):
            await runtime.instance("main").run(SHORT, id=f"seed-{number}")
    await (store := Store(database_at(location))).open()
    for first in range(PAGE, finished, 100_000):
        await store.write(
            lambda tx, first=first: copy_finished(tx, first, min(first + 100_000, finished) - 1), long=True
        )
    if location.startswith("postgresql"):  # as autovacuum would have done while the store grew
        await store.write(lambda tx: tx.rows("ANALYZE spectre.loops, spectre.journals"), long=True)
    return store


def claim(tx: Transaction) -> None:
    (needs,) = leases.needs_in_queue(tx, agent.name)
    (instance,) = leases.instances_in_queue(tx, agent.name, needs, "", CONCURRENCY)
    (row,) = leases.ready(tx, agent.name, needs, instance, 0, CONCURRENCY)
    leases.claim(tx, [row], "benchmark", 3_600_000)


async def against_size(name: str, empty: str, full: str, finished: int) -> None:
    """The two stores take turns, so that whatever else the machine does falls on both."""
    times = defaultdict(lambda: ([], []))
    async with AsyncExitStack() as stack:
        sides = []
        for location, size in ((empty, 0), (full, finished)):
            store = await prepare(location, size)
            stack.push_async_callback(store.close)
            sides.append((store, await stack.enter_async_context(AsyncRuntime(agent, location, drive="none"))))
        for _ in range(ROUNDS):
            for side, (store, runtime) in enumerate(sides):
                main = runtime.instance("main")
                for action, awaitable in {
                    "start a loop": main.start(SHORT),
                    "claim a loop": store.database.run(claim, write=True),
                    "list an Instance's newest 100": main.loops(newest_first=True),
                    "list 100 completed, across Instances": runtime.loops(status="completed"),
                    "list the blocked": runtime.loops(status="blocked"),
                }.items():
                    began = perf_counter()
                    await awaitable
                    times[action][side].append(perf_counter() - began)
    print(f"{name}: median of {ROUNDS}, with {PAGE} and with {finished:,} finished loops")
    for action, both in times.items():
        small, large = (median(each) * 1000 for each in both)
        print(f"  {action:<38}{small:7.2f} ms{large:7.2f} ms   {large / small:.2f} times", flush=True)


def work(location: str, barrier) -> None:
    async def drive() -> None:
        async with AsyncRuntime(agent, location, concurrency=CONCURRENCY):
            await asyncio.to_thread(barrier.wait)

    barrier.wait()
    asyncio.run(drive())


async def steps_per_second(location: str, workers: int) -> float:
    """From the moment the workers connect until a backlog is done."""
    processes, loops = multiprocessing.get_context("spawn"), LOOPS_PER_WORKER * workers
    barrier = processes.Barrier(workers + 1)
    crew = [processes.Process(target=work, args=(location, barrier), daemon=True) for _ in range(workers)]
    async with AsyncRuntime(agent, location, drive="none") as runtime:
        await runtime.instance().start(SLOW)
        await asyncio.gather(*(runtime.instance().start(SLOW) for _ in range(loops - 1)))
        for process in crew:
            process.start()
        barrier.wait()
        began = perf_counter()
        await runtime.wait_idle()
        seconds = perf_counter() - began
        barrier.wait()
        assert len(await runtime.loops(status="completed", limit=loops)) == loops
    for process in crew:
        process.join()
    return loops * STEPS / seconds


async def against_workers(url: str) -> None:
    print(f"PostgreSQL: operations of 50 ms, {CONCURRENCY} loops at a time in each worker")
    one, four = [await steps_per_second(f"{url}?schema=workers_{workers}", workers) for workers in (1, 4)]
    print(f"  one worker {one:.0f} steps/s, four workers {four:.0f} steps/s   {four / one:.2f} times", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--finished", type=int, default=1_000_000)
    finished = parser.parse_args().finished
    with Postgres() as server:
        asyncio.run(against_workers(server.url))
        asyncio.run(against_size("PostgreSQL", f"{server.url}?schema=empty", f"{server.url}?schema=filled", finished))
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(against_size("SQLite", f"{folder}/empty.db", f"{folder}/filled.db", finished))


if __name__ == "__main__":
    main()
