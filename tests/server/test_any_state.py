"""Every page answers, whatever state a store is in."""

import sqlite3
from contextlib import closing
from itertools import count, product
from unittest.mock import patch
from urllib.parse import quote

import pytest
from fastapi.testclient import TestClient

from spectre import Init, Quota, Runtime, Skill
from spectre.runtime import inspection
from spectre.server import create_app
from tests.server import office
from tests.server.desk import BEARER, TOKEN, Page
from tests.simulation.__main__ import KINDS
from tests.simulation.database import Server
from tests.store.support import sql


def copies_of(kind, seed, every):
    """The store as SQL, after each so many of a schedule's commits."""
    commit, commits, copies = Server.commit, count(1), []

    def commit_and_copy(server, write):
        is_due = server.connection.written and not next(commits) % every
        commit(server, write)
        if is_due:
            copies.append("\n".join(server.connection.iterdump()))

    with patch.object(Server, "commit", commit_and_copy):
        KINDS[kind].run(seed)
    return copies


def restored(copy, path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(copy)
    return path


def open_every_page(store, agent=None):
    """Gives the statuses of the loops that it saw."""
    with Runtime(agent, store, drive="none") as runtime:
        paths, statuses = ["/", "/?tray=failed", "/loops", "/instances"], set()
        for name in runtime.instances():
            instance, base = runtime.instance(name), f"/instances/{quote(name, safe='')}"
            loops = instance.loops()
            loops += [child for loop in loops for child in instance.loops(parent=loop.id, limit=3)]
            paths += [base, *(f"{base}/loops/{quote(loop.id, safe='')}" for loop in loops)]
            statuses |= {loop.status for loop in loops}
        with TestClient(create_app(runtime, token=TOKEN), headers=BEARER) as client:
            assert [path for path in paths if client.get(path).status_code != 200] == []
    return statuses


@pytest.mark.parametrize("kind", ["plain", "trees", "limits", "damage"])
def test_every_page_answers_in_the_middle_of_any_faults(kind, tmp_path):
    copies = [copy for seed in (1, 2) for copy in copies_of(kind, seed, 12)]
    stores = [restored(copy, tmp_path / f"{number}.db") for number, copy in enumerate(copies)]
    assert len({status for store in stores for status in open_every_page(store)}) > 1


def test_an_instance_needs_no_active_definition(sqlite_store, tmp_path):
    with Runtime(agent := office.make_agent(), sqlite_store) as runtime:
        runtime.instance("runs").run(office.triage(), {"kind": "invoice"})
        runtime.instance("limited").set_quota(Quota(cost=1))
        revoked = office.open_office(runtime, "revoked")
        revoked.revoke_definition(revoked.activation().definition_ref)
        with Runtime(None, tmp_path / "other.db") as other:
            for name in ("runs", "revoked"):
                other.restore(runtime.instance(name).checkpoint())
    for store, registered in product((sqlite_store, tmp_path / "other.db"), (agent, None)):
        assert open_every_page(store, registered) == {"completed"}


def test_a_stop_may_lie_before_the_latest_entries(sqlite_store):
    with Runtime(agent := office.make_agent(), sqlite_store) as runtime:
        acme = office.open_office(runtime)
        acme.run("refund_batch", {"order_ids": [f"A-{number}" for number in range(5)]}, id="recall")
        acme.stop_loop("recall")
        assert acme.wait_loop("recall").status == "stopped"
    with patch.object(inspection, "_EVENTS_AT_A_TIME", 3):
        assert open_every_page(sqlite_store, agent) == {"stopped"}


@pytest.mark.parametrize(
    ("table", "named", "list_names_it", "own_status"),
    [
        ("skill_states", "the state of the Skill 'notes' is damaged", False, 200),
        ("definitions", "the stored Definition", False, 200),
        ("candidates", "the Candidate", True, 200),
        ("activations", "an Activation of the Instance 'acme' is damaged", False, 422),
        ("instances", "the record of the Instance 'acme' is damaged", True, 422),
    ],
)
def test_a_damaged_row_is_named_and_hides_no_other_instance(sqlite_store, table, named, list_names_it, own_status):
    notes = Skill.from_data({"id": "notes", "version": 1, "programs": [office.counting(1).to_data()]})
    with Runtime(agent := office.make_agent(), sqlite_store) as runtime:
        runtime.instance("acme").install(notes, skill_state_transitions={"notes": Init("notes/1", {})})
        sql(sqlite_store, f"UPDATE spectre.{table} SET body = ?", b"[")
        office.open_office(runtime, "globex")
    with (
        Runtime(agent, sqlite_store, drive="none") as runtime,
        TestClient(create_app(runtime, token=TOKEN), headers=BEARER) as client,
    ):
        listed, other = Page(client.get("/instances")), Page(client.get("/instances/globex"))
        own = Page(client.get("/instances/acme"), own_status)
    assert [named in each.text for each in (listed, own, other)] == [list_names_it, True, False]
    assert "/instances/globex" in listed.links
    assert "offers none" not in own.text
