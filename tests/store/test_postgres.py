"""PostgreSQL when the network, a client or the server fails."""

import asyncio
import logging
import threading
import time
import traceback
from datetime import UTC, datetime, timedelta

import pytest

from spectre import AsyncRuntime, Runtime, SpectreError
from spectre.store import leases, loops
from spectre.store import postgres as dialect
from tests.store.support import ONE_STEP, noting, opened, sql, transact, until
from tests.support.building import call, eventually, program, reaches
from tests.support.postgres import free_port, quick_postgres

pytestmark = pytest.mark.new_store


def test_recovery_goes_on_when_the_connection_drops_halfway(proxy, entrance, schema):
    store = f"{entrance.url}?schema={schema}"

    async def orphan():
        agent, calls = noting("idempotent", before_return=lambda _: asyncio.Event().wait())
        async with AsyncRuntime(agent, store, grace_ms=0) as runtime:
            for number in range(50):
                await runtime.instance().start(ONE_STEP, id=f"orphan-{number}")
            await until(lambda: len(calls) == 50)

    async def cut_halfway(_):
        if len(calls) == 25:
            proxy.cut()

    asyncio.run(orphan())
    sql(store, "UPDATE spectre.loops SET worker = 'dead', due_at = 1")
    agent, calls = noting("idempotent", before_return=cut_halfway)
    with Runtime(agent, f"{proxy.url}?schema={schema}", concurrency=5, lease_ms=3_000) as runtime:
        eventually(lambda: len(runtime.loops(status="completed")) == 50)
    assert len(set(calls)) == 50


@pytest.mark.parametrize("step", ["first", "last"])
def test_a_connection_cut_just_after_a_commit_is_sent_repeats_nothing(proxy, schema, step):
    store, cuts = f"{proxy.url}?schema={schema}", []

    def doom_the_commit(wire, data):
        if not cuts and b"outcome" in data:
            wire.doomed = True
            cuts.append(wire)

    async def arm(_):
        if len(calls) == {"first": 1, "last": 2}[step]:
            proxy.on_send = doom_the_commit

    agent, calls = noting(before_return=arm)
    with Runtime(agent, store) as runtime:
        view = runtime.instance().run(program(call("first", "note", "last"), call("last", "note")), id="paying")
        kinds = [entry.kind for entry in runtime.instance().history("paying")]
    assert (len(cuts), view.status, len(calls)) == (1, "completed", 2)
    assert (kinds.count("intent"), kinds.count("result")) == (2, 2)


def test_a_connection_cut_just_after_a_hosts_commit_is_sent_repeats_nothing(proxy, schema):
    agent, _ = noting()
    with Runtime(agent, f"{proxy.url}?schema={schema}", drive="none") as web:
        web.instance().start(program({"id": "ask", "kind": "wait", "signal": "go", "next": "done"}), id="asking")
        cuts = []

        def doom_the_commit(wire, data):
            if not cuts and b"COMMIT\0" in data:
                wire.doomed = True
                cuts.append(wire)

        proxy.on_send = doom_the_commit
        assert web.instance().signal_loop("asking", "go").revision == 2
        assert (len(cuts), web.instance().loop("asking").revision) == (1, 2)


def test_a_connection_that_goes_silent_is_given_up(proxy, schema, monkeypatch):
    async def go_silent(_):
        monkeypatch.setattr(dialect, "STATEMENT_SECONDS", 1)
        monkeypatch.setattr(dialect, "SILENCE_SECONDS", 2)
        proxy.silence()

    monkeypatch.setattr(dialect, "IDLE_SECONDS", 2)
    agent, calls = noting(before_return=go_silent)
    with Runtime(agent, f"{proxy.url}?schema={schema}") as runtime:
        assert runtime.instance().run(ONE_STEP, timeout=60).status == "completed"
    assert len(calls) == 1


def test_a_server_that_is_slow_to_accept_connections_is_waited_for(proxy, schema):
    greeted = set()

    def delay_each_greeting(wire, _):
        if wire not in greeted:
            greeted.add(wire)
            time.sleep(1.2)

    proxy.on_send = delay_each_greeting
    with Runtime(None, f"{proxy.url}?schema={schema}&connect_timeout=30") as runtime:
        assert not runtime.loops()


def test_a_client_frozen_in_a_transaction_loses_its_locks(entrance, schema, monkeypatch):
    store, (agent, _) = f"{entrance.url}?schema={schema}", noting()
    locked, thaw, tries = threading.Event(), threading.Event(), []

    def freeze(tx):
        tries.append(loops.find(tx, ("default", "held"), lock=True).status)
        locked.set()
        thaw.wait(120)

    with Runtime(agent, store, drive="none") as web:
        web.instance().start(ONE_STEP, id="held")
        monkeypatch.setattr(dialect, "IDLE_SECONDS", 1)
        (frozen := threading.Thread(target=transact, args=(store, freeze))).start()
        locked.wait(60)
        try:
            with Runtime(agent, store):
                reaches(web.instance(), "held", "completed")
        finally:
            thaw.set()
            frozen.join()
    assert tries[0] == "running"


def test_a_deadlock_is_tried_again(postgres_store):
    both, tries = threading.Barrier(2), []

    def update(first, second):
        def work(tx):
            tries.append(first)
            tx.rows("UPDATE spectre.pair SET n = n + 1 WHERE id = ?", first)
            if len(tries) <= 2:
                both.wait(60)
            tx.rows("UPDATE spectre.pair SET n = n + 1 WHERE id = ?", second)

        return work

    async def cross():
        async with opened(postgres_store) as store:
            await asyncio.gather(store.write(update(1, 2)), store.write(update(2, 1)))

    sql(postgres_store, "CREATE TABLE spectre.pair AS SELECT generate_series(1, 2) AS id, 0 AS n")
    asyncio.run(cross())
    assert len(tries) >= 3
    assert sql(postgres_store, "SELECT n FROM spectre.pair") == [(2,), (2,)]


def test_a_restart_costs_one_failed_try_however_many_connections_were_open(postgres):
    async def restart(server):
        async with opened(server.url) as store:
            all_open = threading.Barrier(6)
            await asyncio.gather(*(store.read(lambda _: all_open.wait(60)) for _ in range(6)))
            server.stop()
            server.start()
            with pytest.raises(SpectreError, match="cannot use PostgreSQL"):
                await store.database.run(lambda tx: tx.rows("SELECT 1"), write=False)
            for _ in range(6):
                assert await store.database.run(lambda tx: tx.rows("SELECT 1"), write=False) == [(1,)]

    with quick_postgres() as server:
        asyncio.run(restart(server))


def test_a_new_loop_is_announced_to_a_worker_that_would_not_look(postgres_store, monkeypatch):
    monkeypatch.setattr(dialect.PostgreSQL, "poll_ms", 3_600_000)
    agent, calls = noting()
    listeners = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle' AND query = ?"
    with Runtime(agent, postgres_store), Runtime(agent, postgres_store, drive="none") as web:
        eventually(lambda: sql(postgres_store, listeners, f'LISTEN "{postgres_store.rpartition("=")[2]}"'))
        for number in range(3):
            web.instance().start(ONE_STEP, id=f"announced-{number}")
            eventually(lambda number=number: len(calls) > number)


def test_the_clock_is_the_servers(postgres_store, monkeypatch):
    agent, _ = noting()
    real_ns, now = time.time_ns, datetime.now(UTC)
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() + 86_400 * 10**9)
    monkeypatch.setattr(time, "time", lambda: real_ns() / 10**9 + 86_400)
    with Runtime(agent, postgres_store) as runtime:
        view = runtime.instance().run(program({"id": "nap", "kind": "wait", "timeout_ms": 7_200_000, "next": "done"}))
    assert abs(view.created_at - now) < timedelta(minutes=10)
    assert abs(view.waiting.deadline - now - timedelta(hours=2)) < timedelta(minutes=10)


def test_a_late_answer_does_not_put_the_clock_back(postgres_store, monkeypatch):
    execute = dialect._Connection.execute

    def answer_late(*arguments, **options):
        cursor = execute(*arguments, **options)
        time.sleep(0.2)
        return cursor

    async def times():
        async with opened(postgres_store) as store:
            monkeypatch.setattr(dialect, "_REFRESH_SECONDS", 0)
            monkeypatch.setattr(dialect._Connection, "execute", answer_late)
            before, began = store.now(), time.monotonic()
            await store.read(lambda _: None)
            return (time.monotonic() - began) * 1000, store.now() - before

    passed_ms, counted_ms = asyncio.run(times())
    assert counted_ms > passed_ms - 50


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://clerk:MARKER@127.0.0.1:{port}/shop",
        "postgresql://clerk@127.0.0.1:{port}/shop?password=MARKER",
        "postgresql://clerk:MARKER@127.0.0.1:{port}/shop?no_such_option=1",
        "postgresql://clerk:MARKER%zz@127.0.0.1:{port}/shop",
        "postgresql://127.0.0.1:{port}/MARKER@127.0.0.1:{port}/shop",
        "postgresql://127.0.0.1:{port}?MARKER@127.0.0.1:{port}/shop",
        "postgresql://clerk:MARKER@127.0.0.1:{live}/no_such_database",
        "postgresql://127.0.0.1:{port}?password=x@MARKER",
        "postgresql://127.0.0.1:MARKER/shop",
        "host=127.0.0.1 port={port} password=MARKER",
        "host=127.0.0.1 port={port} password=two MARKER",
        "host=127.0.0.1 port={live} user= password=MARKER",
    ],
)
def test_the_password_is_in_no_error_or_log(postgres, url, caplog):
    caplog.set_level(logging.DEBUG)
    url = url.format(port=free_port(), live=postgres.port)
    with pytest.raises(SpectreError) as refusal, Runtime(None, url):
        pass
    assert "MARKER" not in "".join(traceback.format_exception(refusal.value)) + caplog.text


def test_queries_stay_on_their_indexes_as_the_tables_grow_from_empty(entrance, schema):
    store, (agent, _) = f"{entrance.url}?schema={schema}", noting()
    rows_read = """SELECT SUM(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
                   WHERE relnamespace = ?::regnamespace"""

    def worker_round(tx):
        ((before,),) = tx.rows(rows_read, schema)
        leases.next_timer(tx, agent.name)
        leases.queue_timers(tx, agent.name)
        (needs,) = leases.needs_in_queue(tx, agent.name)
        (instance,) = leases.instances_in_queue(tx, agent.name, needs, "", 10)
        (row,) = leases.ready(tx, agent.name, needs, instance, 0, 10)
        leases.among(tx, [row.key], lock=True)
        leases.renew(tx, [row], 1_000)
        loops.load(tx, loops.row_of(tx, row.key))
        loops.listing(tx, ["running", "completed"], 5)
        return tx.rows(rows_read, schema)[0][0] - before

    def grow(tx):
        tx.rows("CREATE TEMP TABLE copies ON COMMIT DROP AS SELECT * FROM spectre.loops, generate_series(1, 20000) n")
        tx.rows("UPDATE copies SET id = 'old-' || n, status = 'completed', due_at = NULL, created_us = n")
        tx.rows("ALTER TABLE copies DROP n")
        tx.rows("INSERT INTO spectre.loops SELECT * FROM copies")
        tx.rows("INSERT INTO spectre.journals SELECT instance, id, 1, 0, '' FROM copies")

    async def measure():
        async with opened(store) as worker:
            await worker.write(lambda tx: tx.rows("ANALYZE spectre.loops, spectre.journals"))
            for _ in range(12):  # enough for the server to settle on a plan
                await worker.write(worker_round)
            await worker.write(grow, long=True)
            async with asyncio.timeout(30):
                while await worker.write(worker_round) > 100:
                    await asyncio.sleep(0.5)

    with Runtime(agent, store, drive="none") as web:
        web.instance().start(ONE_STEP)
    for table in ("loops", "journals"):
        sql(store, f"ALTER TABLE spectre.{table} SET (autovacuum_enabled = off)")
    asyncio.run(measure())
