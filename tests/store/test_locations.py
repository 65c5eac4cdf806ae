"""Reading a store's location. Nothing here connects to a server."""

import os
import random
from pathlib import Path
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from spectre import Invalid, Runtime
from spectre.store.locations import database_at, without_password
from spectre.store.postgres import PostgreSQL
from spectre.store.postgres_settings import read_settings
from spectre.store.sqlite import SQLite
from tests.store.support import ONE_STEP, noting


@pytest.fixture(autouse=True)
def empty_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


def options_of(location):
    return conninfo_to_dict(read_settings(location).conninfo)


@pytest.mark.parametrize(
    "location",
    [
        "host=db password=MARKER",
        "password=MARKER",
        "  dbname = shop",
        "service=shop",
        "application_name=web host=/run/db password='a://MARKER b'",
        "postgres://clerk:MARKER@db/shop\n",
        "postgresql://db/shop?user=clerk@example&password=x@MARKER",
        "postgresql://clerk:MARKER@[::1]:5432,db:5433/shop",
        "postgresql://%2Frun%2Fdb/shop",
    ],
)
def test_what_libpq_reads_is_postgresql(location):
    database = database_at(location)
    assert isinstance(database, PostgreSQL)
    assert conninfo_to_dict(location.strip()).items() <= options_of(location).items()
    assert "MARKER" not in database.place + without_password(location)


@pytest.mark.parametrize(
    "location",
    [
        Path("postgresql://clerk:MARKER@db/shop"),
        "postgresql:clerk:MARKER@db/shop",
        "postgresql//clerk:MARKER@db/shop",
        "POSTGRESQL://clerk:MARKER@db/shop",
        "postgresql+psycopg://clerk:MARKER@db/shop",
        "jdbc:postgresql://db/shop?password=MARKER",
        "'postgresql://clerk:MARKER@db/shop'",
        '"host=db password=MARKER"',
        "clerk:MARKER@db",
        "clerk:MARKER://x@db",
        "db:5432/shop",
        "$DATABASE_URL",
        "${DATABASE_URL}",
        "Server=db;User Id=clerk;Password=MARKER",
        "host=db;password=MARKER",
        "host= password=MARKER",
        "hots=db password=MARKER",
    ],
)
def test_what_is_meant_for_a_server_and_mistyped_is_refused_without_its_password(location):
    with pytest.raises(Invalid) as refusal:
        database_at(location)
    assert refusal.value.code == "not_a_store"
    assert "MARKER" not in str(refusal.value)


@pytest.mark.parametrize(
    "location",
    ["tenant=acme.db", "data/host=a/x.db", "./host=db user=x", "postgres.db", r"C:\a@b\x.db", "C:/a@b/x.db", "me@x.db"],
)
def test_an_unusual_name_of_a_file_is_still_a_file(location):
    assert isinstance(database_at(location), SQLite)
    assert without_password(location) == location


def test_a_store_that_is_already_a_file_named_like_a_server_is_kept_with_a_warning(caplog):
    agent, _ = noting()
    with Runtime(agent, "./host=db password=MARKER") as runtime:
        runtime.instance().run(ONE_STEP, id="earlier")
    database = database_at("host=db password=MARKER")
    assert isinstance(database, SQLite)
    with Runtime(None, database) as runtime:
        assert [each.id for each in runtime.loops()] == ["earlier"]
    assert "rename the file" in caplog.text
    assert "MARKER" not in caplog.text + database.place


def test_any_password_reaches_libpq_whole_and_is_never_shown():
    chance = random.Random(0)
    parts = [*"+ '\\\"=&?@/:%#é", "%20", " schema=other", "&schema=other", "password=", "://"]
    for _ in range(300):
        password = "MARKER".join(chance.choices(parts, k=4))
        escaped = quote(password, safe="+:#'")
        for location in (
            f"postgresql://clerk:{escaped}@db/shop?schema=mine",
            f"postgresql://db/shop?schema=mine&password={escaped}&user=clerk",
            make_conninfo(host="db", password=password, user="clerk") + " schema=mine",
            "schema='mine' " + make_conninfo(password=password, user="clerk", host="db"),
        ):
            options = options_of(location)
            assert (options["password"], options["user"], database_at(location).schema) == (password, "clerk", "mine")
            assert "MARKER" not in (shown := without_password(location))
            assert options_of(shown) | {"password": password} == options


def test_spectres_defaults_give_way_to_the_location_and_the_environment(monkeypatch):
    assert options_of("host=a")["connect_timeout"] == "5"
    assert "target_session_attrs" not in options_of("host=a")
    assert options_of("host=a,b target_session_attrs=any")["target_session_attrs"] == "any"
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "30")
    monkeypatch.setenv("PGHOST", "a,b")
    options = options_of("dbname=shop")
    assert ("connect_timeout" in options, options["target_session_attrs"]) == (False, "read-write")
