"""The upgrade from the released store format to the present one, whatever that is."""

import sqlite3
from collections import Counter
from contextlib import closing

import psycopg
import pytest

from spectre import Runtime
from spectre.testing import Clock
from tests.compatibility import depot
from tests.compatibility.comparing import assert_no_effect_is_repeated, assert_reads_the_same
from tests.support.forks import exit_status

pytestmark = pytest.mark.new_store


def upgrading(function, store):
    assert exit_status("tests.compatibility.upgrading", function, store) == 0


def contents(store):
    """Every row of every table, read without Spectre, which would upgrade the store."""
    if store.startswith("postgresql://"):
        connection = psycopg.connect(store)
        tables = "SELECT 'spectre.' || tablename FROM pg_tables WHERE schemaname = 'spectre'"
    else:
        connection = sqlite3.connect(store)
        tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    with closing(connection):
        names = [name for (name,) in connection.execute(tables)]
        assert names
        return {name: Counter(connection.execute(f"SELECT * FROM {name}")) for name in names}


def test_a_killed_upgrade_changes_nothing_and_the_next_one_is_whole(filled, release):
    before = contents(store := filled.copy())
    upgrading("kill_at_each_statement", store)
    assert contents(store) == before
    assert release.run("open_store", store) == "opened"
    assert_reads_the_same(filled.released["read"], depot.read(store))


def test_several_processes_upgrade_at_once_and_the_release_then_refuses_the_store(filled, release):
    upgrading("race", store := filled.copy())
    Runtime(None, upgraded_alone := filled.copy()).close()
    assert release.run("open_store", store) == "newer_store"
    assert contents(store) == contents(upgraded_alone)


def test_a_released_worker_that_still_runs_fails_closed(filled, release):
    store, clock = filled.empty(), Clock()
    with release.running("keep_working", store) as old_worker:

        def go_on():
            print(file=old_worker.stdin, flush=True)
            return release.answer(old_worker)

        in_flight = release.answer(old_worker)
        assert [effect[:4] for effect in in_flight] == [["pay", "busy", "paying", "slow"]]
        with Runtime(depot.agent, store, drive="none") as web:  # this upgrades the store
            web.instance("busy").start("depot/steps-pay", {"values": [1, 2, 3]}, id="new")
        upgraded = contents(store)

        outcomes = go_on()  # its payment returns, more loops fall due, and it is asked to start, control and activate
        assert outcomes == dict.fromkeys(outcomes, "StoreUnavailable")
        assert contents(store) == upgraded  # so it has recorded no intent, and renewed and taken no lease

        clock.advance(minutes=2)
        with Runtime(depot.agent, store, deps=(world := depot.World()), clock=clock) as new_worker:
            busy = new_worker.instance("busy")
            assert busy.wait_loop("paying").error.code == "outcome_unknown"
            busy.resolve_loop("paying", result="paid")
            assert {busy.wait_loop(id).status for id in ("paying", "queued-1", "queued-2", "new")} == {"completed"}
        assert go_on() == in_flight

    assert Counter(loop_id for _, _, loop_id, *_ in world.effects) == {
        "paying": 2,
        "queued-1": 1,
        "queued-2": 1,
        "new": 3,
    }
    assert_no_effect_is_repeated(in_flight + world.effects)


def test_a_released_loop_is_found_by_its_error_code(filled):
    with Runtime(None, filled.copy()) as runtime:
        ended = runtime.loops(status=["failed", "blocked"], limit=1_000)
        codes = {loop.error.code for loop in ended}
        assert len(codes) > 1
        for code in codes:
            found = runtime.loops(status=["failed", "blocked"], error_code=code, limit=1_000)
            assert found == [loop for loop in ended if loop.error.code == code]
