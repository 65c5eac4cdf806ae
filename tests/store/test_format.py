import asyncio

import pytest

from spectre import Invalid, Runtime, StoreUnavailable
from spectre.store import schema
from tests.store.support import ONE_STEP, noting, opened, sql

pytestmark = pytest.mark.new_store


def test_a_newer_format_is_refused(store):
    sql(store, "UPDATE spectre.format SET version = version + 1")
    with pytest.raises(Invalid, match="upgrade Spectre") as refusal, Runtime(None, store):
        pass
    assert refusal.value.code == "newer_store"


def test_sqlite_writes_ahead_and_syncs_each_commit(sqlite_store):
    assert sql(sqlite_store, "PRAGMA journal_mode") == [("wal",)]
    assert sql(sqlite_store, "PRAGMA synchronous") == [(2,)]  # FULL


def test_a_failed_upgrade_changes_nothing(store, tmp_path, monkeypatch):
    agent, _ = noting()
    with Runtime(agent, store) as runtime:
        before = runtime.instance().run(ONE_STEP, id="kept")
    script = tmp_path / "next.sql"
    monkeypatch.setattr(schema, "UPGRADES", (*schema.UPGRADES, script.name))
    folder = {script.name: script}
    with_name = schema.Path.with_name
    monkeypatch.setattr(schema.Path, "with_name", lambda path, name: folder.get(name) or with_name(path, name))

    script.write_text("CREATE TABLE spectre.extra (n BIGINT); DELETE FROM spectre.journals; SELECT no_such_column;")
    with pytest.raises(StoreUnavailable, match="no_such_column"), Runtime(agent, store):
        pass

    script.write_text("CREATE TABLE spectre.extra (n BIGINT);")  # it would fail if the table or the version had stayed
    with Runtime(agent, store) as runtime:
        assert runtime.instance().loop("kept") == before
    assert sql(store, "SELECT COUNT(*) FROM spectre.extra") == [(0,)]
    assert sql(store, "SELECT version FROM spectre.format") == [(len(schema.UPGRADES),)]


def test_many_workers_create_the_tables_at_once(entrance, schema):
    async def open_one():
        async with opened(f"{entrance.url}?schema={schema}") as store:
            return await store.read(lambda tx: tx.rows("SELECT COUNT(*) FROM spectre.format"))

    async def open_many():
        return await asyncio.gather(*(open_one() for _ in range(12)))

    assert asyncio.run(open_many()) == [[(1,)]] * 12
