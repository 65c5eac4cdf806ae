"""What a search costs as the store fills, and what watchers cost as they multiply."""

import argparse
import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack
from statistics import median
from time import perf_counter, process_time

from benchmarks.stores import run_reports
from spectre import Agent, AsyncInstance, AsyncRuntime, Runtime
from tests.search.crowd import INSTANCES, copy_loop, searches
from tests.store.support import sql, transact
from tests.support.building import DONE, call, program
from tests.trees.building import gives, run_each, skill, wait, work

SMALL, PAGE, BATCH, IDLE_SECONDS = 1_000, 50, 50_000, 3
ASK = work("ask", wait("ask", next="a"), call("a", "echo", input="input"), gives())

agent = Agent("finding")


@agent.operation(side_effect="idempotent")
async def echo(value: int) -> int:
    return value


def fill(store: str, loops: int) -> None:
    with Runtime(agent, store) as runtime:
        for name in INSTANCES:
            runtime.instance(name).run(program(DONE), id="seed" if name == "main" else "first")
    for first in range(0, loops, BATCH):
        transact(store, lambda tx, first=first: copy_loop(tx, first, min(first + BATCH, loops) - 1))
    if store.startswith("postgresql"):
        sql(store, "ANALYZE spectre.loops, spectre.labels")  # as autovacuum would


def report_search(name: str, stores: Iterator[str], options: argparse.Namespace) -> None:
    """A page, newest first, from the two stores in turn. Each figure is the median of 15."""
    sizes = {next(stores): size for size in (SMALL, options.loops)}
    for store, size in sizes.items():
        fill(store, size)
    small, large = sizes
    with Runtime(None, small) as few, Runtime(None, large) as many:
        scopes = {"one Instance": (few.instance("main"), many.instance("main")), "all": (few, many)}
        for scope, listers in scopes.items():
            for title in searches(SMALL):
                times: tuple[list[float], ...] = ([], [])
                for _ in range(15):
                    for lister, size, taken in zip(listers, sizes.values(), times, strict=True):
                        began = perf_counter()
                        page = lister.loops(limit=PAGE, newest_first=True, **searches(size)[title])
                        taken.append((perf_counter() - began) * 1_000)
                        assert len(page) == PAGE, title
                a, b = map(median, times)
                print(f"{name}, {scope}, {title}: {a:.1f} ms, and {b:.1f} among {options.loops:,}; {b / a:.1f}x")


async def held(store: str) -> str:
    async def number(query: str) -> int:
        return (await asyncio.to_thread(sql, store, query))[0][0]

    leases = f"{await number('SELECT count(*) FROM spectre.loops WHERE worker IS NOT NULL')} leases"
    if not store.startswith("postgresql"):
        return leases
    others = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    return f"{leases}, {await number(others)} connections"


async def watch_many(name: str, store: str, watchers: int) -> None:
    """Each follows a loop of its own, through a Runtime that drives none. Another Runtime then ends them all."""
    async with AsyncRuntime(agent, store) as runtime:
        ids = [(await runtime.instance().run(skill(ASK), number)).id for number in range(watchers)]
    caught_up = asyncio.Barrier(watchers + 1)

    async def follow(instance: AsyncInstance, id: str) -> float:
        async for entry in instance.watch(id):
            if (entry.kind, entry.node) == ("arrived", "ask"):
                await caught_up.wait()
        assert entry.kind == "completed"
        return perf_counter()

    async with AsyncExitStack() as stack:
        desk = (await stack.enter_async_context(AsyncRuntime(None, store))).instance()
        following = [asyncio.create_task(follow(desk, id)) for id in ids]
        await caught_up.wait()
        began = process_time()
        await asyncio.sleep(IDLE_SECONDS)
        idle_ms, holding = (process_time() - began) / IDLE_SECONDS * 1_000, await held(store)
        shop, delays = (await stack.enter_async_context(AsyncRuntime(agent, store))).instance(), []
        for id in ids:
            await shop.signal_loop(id, "go")
            await shop.wait_loop(id)
            delays.append(-perf_counter())
        delay_ms = median(map(sum, zip(delays, await asyncio.gather(*following), strict=True))) * 1_000
    print(f"{name}, {watchers} watching: {holding}, {idle_ms:.1f} ms of processor a second, told in {delay_ms:.0f} ms")


async def watch_wide(name: str, store: str, children: int) -> None:
    """All that a tree has done, when every child is live."""
    main = work("main", run_each("a", "ask", max_items=children, concurrency=children), gives())
    async with AsyncRuntime(agent, store) as runtime:
        root = await runtime.instance().run(skill(main, ASK), list(range(children)), work_id="main")
        began = perf_counter()
        lengths = [len(entry.cursor) async for entry in runtime.instance().watch(root.id, timeout=0)]
    assert len(lengths) == 2 + 3 * children
    print(f"{name}, {children:,} live children: {perf_counter() - began:.2f} s, cursors of {max(lengths)} bytes")


def report_watching(name: str, stores: Iterator[str], options: argparse.Namespace) -> None:
    for watchers in (1, options.watchers // 10, options.watchers):
        asyncio.run(watch_many(name, next(stores), watchers))
    for children in (100, 1_000):
        asyncio.run(watch_wide(name, next(stores), children))


REPORTS = {"search": report_search, "watching": report_watching}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finding", description=__doc__)
    parser.add_argument("--loops", type=int, default=1_000_000, help="in the large store")
    parser.add_argument("--watchers", type=int, default=200)
    run_reports(parser, REPORTS)


if __name__ == "__main__":
    main()
