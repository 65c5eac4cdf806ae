"""The fixtures of store format 2 and checkpoint schema 5 open, read the same, and run to their end."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from spectre import Conflict, Runtime
from tests.compatibility.second_format import FOLDER, OUTCOMES, WRITTEN_AT, agent_with, finish, observe
from tests.compatibility.test_fixtures import exactly

pytestmark = pytest.mark.new_store

PINNED = json.loads((FOLDER / "observed.json").read_text())
A_DAY_LATER = WRITTEN_AT + 86_400


@pytest.fixture
def golden(tmp_path):
    return shutil.copy(FOLDER / "store.sqlite", tmp_path)


def layout(store):
    with closing(sqlite3.connect(store)) as connection:
        return sorted(connection.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL"))


def test_a_new_store_has_the_golden_stores_tables(golden, tmp_path):
    Runtime(None, tmp_path / "new.db").close()
    assert layout(tmp_path / "new.db") == layout(golden)


def test_the_golden_store_reads_as_it_did(golden):
    with Runtime(agent_with([], is_mended=True), golden, drive="none", clock=lambda: WRITTEN_AT) as runtime:
        assert exactly(observe(runtime.instance("acme"))) == exactly(PINNED)


def test_the_golden_stores_loops_finish_and_repeat_no_effect(golden):
    with Runtime(agent_with(calls := [], is_mended=True), golden, clock=lambda: A_DAY_LATER, lease_ms=500) as runtime:
        acme = runtime.instance("acme")
        assert finish(acme) == OUTCOMES
        with pytest.raises(Conflict):
            acme.start("payment", {"cents": 1}, id="erased")
    assert sorted(call for call in calls if call[0] != "look") == [["pay", 500], ["send", "second"], ["slow", 7]]


def test_the_golden_checkpoint_restores(store):
    with Runtime(agent_with([], is_mended=True), store, clock=lambda: A_DAY_LATER) as runtime:
        acme = runtime.restore((FOLDER / "checkpoint-5.json").read_bytes())
        seen = observe(acme)
        assert (list(seen["loops"]), seen["by label"]) == (list(PINNED["loops"]), ["total"])
        for id in ("approved", "rejected", "failed", "rerun"):
            assert exactly(seen["loops"][id]) == exactly(PINNED["loops"][id])
        assert (seen["works"], seen["spending"]["quota"]) == (PINNED["works"], PINNED["spending"]["quota"])
        assert [(each.id, each.status) for each in acme.schedules()] == [("yearly", "paused")]
        for id in OUTCOMES:
            acme.wait_loop(acme.resume_loop(id, repeat_effects=True).id)
        assert finish(acme) == OUTCOMES
