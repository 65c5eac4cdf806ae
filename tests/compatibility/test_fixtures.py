"""Stores and checkpoints that were written earlier still open, read the same, and run to their end."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from spectre import Runtime
from tests.compatibility.shop import OUTCOMES, World, agent, finish, observe
from tests.compatibility.write_fixtures import FIXTURES

pytestmark = pytest.mark.new_store


def fixture(name):
    return json.loads((FIXTURES / name).read_text())


def exactly(value):
    """Unlike `==`, this tells 1.0 from 1, and one order of keys from another."""
    return json.dumps(value, indent=1)


def as_pinned(instance):
    """Since the release, views also name their origins and reruns."""
    seen = observe(instance)
    assert seen["loops"]["rerun"]["view"].pop("rerun_of") == "failed"
    assert seen["loops"]["failed"]["view"].pop("reruns") == ["rerun"]
    return seen


@pytest.fixture
def golden(tmp_path):
    return shutil.copy(FIXTURES / "store.sqlite", tmp_path)


def test_the_golden_store_holds_every_kind_of_record(golden):
    with closing(sqlite3.connect(golden)) as connection:
        for table in ("snapshots", "evidence", "events", "skill_states", "loops WHERE owner IS NOT NULL"):
            assert connection.execute(f"SELECT 1 FROM spectre_{table}").fetchone(), table
        statuses = {status for (status,) in connection.execute("SELECT status FROM spectre_loops")}
    assert statuses == {"running", "waiting", "paused", "blocked", "completed", "failed", "stopped", "pruned"}


def test_the_golden_store_reads_as_it_did(golden):
    with Runtime(agent, golden, drive="none") as runtime:
        assert exactly(as_pinned(runtime.instance("acme"))) == exactly(fixture("observed.json"))


def test_the_golden_stores_loops_finish_and_repeat_only_what_is_safe(golden):
    world = World()
    with Runtime(agent, golden, deps=world) as runtime:
        assert exactly(finish(runtime.instance("acme"))) == exactly(OUTCOMES)
    safe = [tuple(call) for call in fixture("calls_in_flight.json") if call[0] in ("shipping", "mid-each")]
    assert sorted(call for call in world.calls if call[1] in ("first", "slow", "third")) == sorted(safe)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_checkpoint_of_each_schema_restores_and_is_written_as_the_newest(store, version):
    pinned = fixture("observed.json")
    with Runtime(agent, store, deps=World()) as runtime:
        acme = runtime.restore((FIXTURES / f"checkpoint-{version}.json").read_bytes())
        seen = as_pinned(acme)
        assert list(seen["loops"]) == list(pinned["loops"])
        for id in pinned["loops"].keys() - OUTCOMES.keys():
            assert exactly(seen["loops"][id]) == exactly(pinned["loops"][id])

        stateless = pinned["activation"] | {"bindings": {}, "without_state": ["shop"]}
        assert seen["activation"] == [None, stateless, stateless, pinned["activation"]][version - 1]
        assert exactly(seen["events"]) == exactly(pinned["events"] if version >= 3 else [])
        assert exactly(seen["branches"]) == exactly(pinned["branches"] if version == 4 else [])
        active = {pinned["activation"]["definition_ref"]: "active"} if version == 2 else {}
        assumed = dict.fromkeys(pinned["lifecycle"], "draining") | active
        assert seen["lifecycle"] == (pinned["lifecycle"] if version >= 3 else assumed)

        again = acme.checkpoint()
        assert (again["schema_version"], again["skill_states"]) == (4, seen["branches"])
        assert finish(acme) == OUTCOMES | ({} if version == 4 else {"draining": ("completed", None)})
