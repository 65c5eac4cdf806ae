"""PostgreSQL servers and platforms that are set up in other ways than the usual."""

import asyncio
import sys
import threading
from types import SimpleNamespace

import psycopg
import pytest

from spectre import AsyncRuntime, Invalid, Runtime, StoreUnavailable
from spectre.store import postgres as dialect
from tests.store.support import ONE_STEP, noting, opened, sql, until
from tests.support.building import call, program
from tests.support.postgres import quick_postgres

pytestmark = pytest.mark.new_store

NAME = "naïve-注文-🙂"


@pytest.fixture
def admin(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        yield connection


def database_in(encoding, postgres, admin, name):
    admin.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    return f"host=127.0.0.1 port={postgres.port} user=spectre dbname={name}"


def test_a_connection_string_opens_postgresql_and_makes_no_file(postgres, schema, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    location = f"host=127.0.0.1 port={postgres.port} user=spectre dbname=postgres password=x schema={schema}"
    with Runtime(noting()[0], location) as runtime:
        runtime.instance().run(ONE_STEP, id="there")
    assert sql(f"{postgres.url}?schema={schema}", "SELECT id FROM spectre.loops") == [("there",)]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "UTF8"])
def test_any_name_is_kept_whatever_the_clients_encoding(postgres, admin, schema, encoding, monkeypatch):
    location = database_in(encoding, postgres, admin, schema)
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    with Runtime(noting()[0], location) as runtime:
        assert runtime.instance(NAME).run(ONE_STEP, id=NAME).status == "completed"
        assert [(each.instance, each.id) for each in runtime.loops()] == [(NAME, NAME)]


def test_a_database_that_cannot_hold_every_name_gets_no_new_store(postgres, admin, schema, monkeypatch, caplog):
    location, (agent, _) = database_in("LATIN1", postgres, admin, schema), noting()
    with pytest.raises(Invalid, match=r"is LATIN1.*use a UTF8 database"):
        Runtime(agent, location)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(dialect.PostgreSQL, "_check_server", lambda *_: None)
        Runtime(agent, location).close()
    with Runtime(agent, location) as runtime:
        assert runtime.instance().run(ONE_STEP, id="café").status == "completed"
        with pytest.raises(Invalid, match="cannot hold this name"):
            runtime.instance().start(ONE_STEP, id=NAME)
    assert "is LATIN1" in caplog.text


def test_a_server_that_is_too_old_is_named(postgres_store, monkeypatch):
    monkeypatch.setattr(dialect, "OLDEST_VERSION", 99)
    with pytest.raises(Invalid, match=r"needs version 99 or later, and PostgreSQL at .* is version \d\d$"):
        Runtime(None, postgres_store)


def test_of_several_hosts_the_primary_is_used_and_a_lone_standby_can_be_read():
    with quick_postgres() as primary:
        Runtime(None, primary.url).close()
        with quick_postgres(standby_of=primary) as standby:
            both = f"postgresql://spectre@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
            with Runtime(None, standby.url) as reader:
                assert not reader.loops()
            with Runtime(noting()[0], both) as runtime:
                assert runtime.instance().run(ONE_STEP).status == "completed"


def test_loops_run_under_an_event_loop_that_psycopg_refuses(postgres_store, monkeypatch):
    monkeypatch.setattr("psycopg.connection_async.sys", SimpleNamespace(**vars(sys) | {"platform": "win32"}))
    monkeypatch.setattr(asyncio, "ProactorEventLoop", asyncio.BaseEventLoop, raising=False)
    with pytest.raises(psycopg.InterfaceError, match="ProactorEventLoop"):
        asyncio.run(psycopg.AsyncConnection.connect(postgres_store.partition("?")[0]))
    agent, calls = noting()
    with Runtime(agent, postgres_store) as worker, Runtime(agent, postgres_store, drive="none") as web:
        for number, runtime in enumerate([worker, worker, web, web]):
            runtime.instance().start(program(call("one", "note", "two"), call("two", "note")), id=str(number))
            assert worker.instance().wait_loop(str(number), timeout=60).status == "completed"
    assert len(calls) == 8


def test_a_table_lock_leaves_no_abandoned_connections(entrance, admin, schema, monkeypatch):
    monkeypatch.setattr(dialect, "STATEMENT_SECONDS", 0.2)
    monkeypatch.setattr(dialect, "SILENCE_SECONDS", 1)
    waiting = "SELECT pid, query_start FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE %s"

    async def wait_for_the_lock(_):
        await locked.wait()

    async def scenario():
        async with AsyncRuntime(agent, f"{entrance.url}?schema={schema}", lease_ms=600_000) as runtime:
            await runtime.instance().start(ONE_STEP, id="held")
            await until(lambda: calls)
            with psycopg.connect(admin.info.dsn) as vacuum:
                vacuum.execute(f"LOCK TABLE {schema}.loops")
                locked.set()
                reads = [asyncio.create_task(runtime.instance().loop("held")) for _ in range(12)]
                statements = set()
                async with asyncio.timeout(60):
                    while len(statements) < 60:
                        statements.update(blocked := admin.execute(waiting, [f"%{schema}%"]).fetchall())
                        assert len(blocked) <= 10
                        await asyncio.sleep(0.05)
            await asyncio.gather(*reads, return_exceptions=True)
            return await runtime.instance().wait_loop("held", timeout=60)

    locked, (agent, calls) = asyncio.Event(), noting(before_return=wait_for_the_lock)
    Runtime(None, f"{entrance.url}?schema={schema}").close()
    assert (asyncio.run(scenario()).status, len(calls)) == ("completed", 1)


def limited_role(postgres, admin, name, limit):
    admin.execute(f"CREATE ROLE {name} LOGIN CONNECTION LIMIT {limit}")
    admin.execute(f"CREATE SCHEMA {name} AUTHORIZATION {name}")
    return f"postgresql://{name}@127.0.0.1:{postgres.port}/postgres?schema={name}"


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_a_worker_goes_on_with_the_few_connections_that_its_role_may_have(postgres, admin, schema, limit):
    agent, calls = noting()
    work = program(call("one", "note", "two"), call("two", "note"))

    async def crowd(location):
        async with AsyncRuntime(agent, location) as runtime:

            async def use(id):
                view = await runtime.instance().run(work, id=id, timeout=60)
                return view.status, bool(await runtime.instance().history(id))

            return await asyncio.gather(*(use(str(number)) for number in range(20)))

    assert set(asyncio.run(crowd(limited_role(postgres, admin, schema, limit)))) == {("completed", True)}
    assert len(calls) == 40


@pytest.mark.parametrize("limit", [2, 3])
def test_long_reads_cannot_take_a_limited_workers_last_connection(postgres, admin, schema, limit):
    agent, _ = noting()
    location, reading, done = limited_role(postgres, admin, schema, limit), threading.Event(), threading.Event()

    def read(_):
        reading.set()
        done.wait(120)

    async def scenario():
        async with AsyncRuntime(agent, location) as runtime, AsyncRuntime(agent, other, drive="none") as web:
            await runtime.instance().run(ONE_STEP)
            reads = asyncio.gather(*(runtime._backend.read(read, long=True) for _ in range(10)))
            try:
                await until(reading.is_set)
                await web.instance().start(ONE_STEP, id="urgent")
                return await web.instance().wait_loop("urgent", timeout=60)
            finally:
                done.set()
                await reads

    other = f"{postgres.url}?schema={schema}"
    assert asyncio.run(scenario()).status == "completed"


def test_with_no_connection_at_all_the_servers_reason_is_given(postgres, admin, schema):
    with pytest.raises(StoreUnavailable, match="too many connections for role"):
        Runtime(None, limited_role(postgres, admin, schema, 0))


def test_callers_that_give_up_do_not_add_connections(postgres_store, admin, schema):
    done, backends = threading.Event(), set()

    def hold(tx):
        backends.update(tx.rows("SELECT pg_backend_pid()"))
        done.wait(120)

    async def scenario():
        async with opened(postgres_store) as store:
            for _ in range(20):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(store.read(hold), 0.02)
            await until(lambda: backends)
            done.set()
            assert await store.read(lambda tx: tx.rows("SELECT 1")) == [(1,)]

    asyncio.run(scenario())
    assert len(backends) <= 6
