"""Who waits for whom, among the transactions of one process."""

import asyncio
import os
import sqlite3
import threading
from contextlib import asynccontextmanager

import pytest

from spectre import Agent, AsyncRuntime, Invalid, Runtime
from spectre.store import sqlite as dialect
from tests.store.support import ONE_STEP, noting, opened, until
from tests.support.building import call, program

pytestmark = pytest.mark.new_store

MIB = 2**20


@asynccontextmanager
async def stuck(database, count, **options):
    """Queue transactions that do not end until this block does. Gives the list of those that have begun."""
    begun, done = [], threading.Event()

    def work(tx):
        begun.append(tx.rows("SELECT 1"))
        done.wait(120)

    tasks = asyncio.gather(*(database.run(work, **options) for _ in range(count)))
    try:
        await until(lambda: begun)
        async with asyncio.timeout(60):
            yield begun
    finally:
        done.set()
        await tasks


def test_long_reads_hold_up_nothing_else(store):
    async def scenario():
        async with AsyncRuntime(noting()[0], store) as runtime:
            database, instance = runtime._backend.store.database, runtime.instance()
            async with stuck(database, 200, write=False, long=True):
                await instance.start(program({"id": "ask", "kind": "wait", "signal": "go", "next": "done"}), id="ask")
                await instance.signal_loop("ask", "go")
                await database.run(lambda tx: tx.rows("SELECT 1"), write=True, long=True)
                await database.run(lambda tx: tx.rows("SELECT 1"), write=False, long=True, urgent=True)
                return [await instance.run(ONE_STEP), await instance.wait_loop("ask"), await instance.loop("ask")]

    assert [view.status for view in asyncio.run(scenario())] == ["completed"] * 3


def test_a_worker_claims_renews_and_commits_while_the_host_uses_all_its_connections(postgres_store):
    renewed = asyncio.Event()
    agent, calls = noting(before_return=lambda _: renewed.wait())

    async def scenario():
        async with (
            AsyncRuntime(agent, postgres_store, lease_ms=2_000) as worker,
            AsyncRuntime(agent, postgres_store, drive="none") as web,
        ):
            database = worker._backend.store.database
            async with (
                stuck(database, 20, write=False, long=True) as long_reads,
                stuck(database, 20, write=True, long=True) as long_writes,
                stuck(database, 20, write=False) as short_reads,
            ):
                await until(lambda: len(long_reads + long_writes + short_reads) == 6)
                await web.instance().start(ONE_STEP, id="paying")
                await until(lambda: calls)
                ends = set()
                while len(ends) < 3:
                    ends.update(await web._backend.read(lambda tx: tx.rows("SELECT due_at FROM spectre.loops")))
                    await asyncio.sleep(0.05)
                renewed.set()
                return await web.instance().wait_loop("paying"), len(long_reads + long_writes + short_reads)

    view, begun = asyncio.run(scenario())
    assert (view.status, len(calls), begun) == ("completed", 1, 6)


@pytest.mark.parametrize("in_memory", [False, True])
def test_on_sqlite_a_workers_write_waits_for_only_one_of_the_hosts(sqlite_store, in_memory):
    order = []

    async def scenario():
        async with opened(":memory:" if in_memory else sqlite_store) as store:
            run = store.database.run
            async with stuck(store.database, 1, write=True, long=True):
                hosts = asyncio.gather(*(run(lambda _: order.append("host"), write=True, long=True) for _ in range(5)))
                abandoned = asyncio.create_task(run(lambda _: order.append("abandoned"), write=True))
                worker = asyncio.create_task(run(lambda _: order.append("worker"), write=True, urgent=True))
                await asyncio.sleep(0)
                abandoned.cancel()
            await asyncio.gather(hosts, worker)

    asyncio.run(scenario())
    assert order == ["worker", *["host"] * 5]


def test_on_sqlite_a_large_commit_leaves_the_event_loop_and_the_log_shrinks_again(sqlite_store, monkeypatch):
    monkeypatch.setattr(dialect, "_QUICK_COMMIT_SECONDS", 1_000)
    agent, threads = Agent("archive"), {"large": set(), "commits": set()}
    work = program(call("fetch", "fetch", input="input.size"))

    @agent.operation(side_effect="idempotent")
    async def fetch(size):
        return "x" * size

    def note(statement):
        if len(statement) > MIB or statement == "COMMIT":
            threads["large" if len(statement) > MIB else "commits"].add(threading.current_thread())

    async def scenario():
        async with AsyncRuntime(agent, sqlite_store) as runtime:
            with runtime._backend.store.database._writer.connection as connection:
                connection.set_trace_callback(note)
            sizes = []
            for size in (8 * MIB, 1, 1):
                assert (await runtime.instance().run(work, {"size": size})).status == "completed"
                sizes.append(os.path.getsize(f"{sqlite_store}-wal"))
            return sizes

    assert asyncio.run(scenario())[-1] <= 4 * MIB
    assert threads["large"] and threading.current_thread() not in threads["large"]
    assert threading.current_thread() in threads["commits"]


def test_a_sqlite_that_is_too_old_is_named_before_a_file_is_made(sqlite_store, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(Invalid, match=r"needs SQLite 3\.35 or later, and this Python has 3\.34\.1"):
        Runtime(None, sqlite_store)
    assert not os.path.exists(sqlite_store)
