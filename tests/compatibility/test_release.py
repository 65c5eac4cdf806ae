"""The present code takes over a store that the release filled."""

from itertools import product

import pytest

from tests.compatibility import depot
from tests.compatibility.comparing import assert_no_effect_is_repeated, assert_reads_the_same, changes

PHASES = ("flying", "due", "doubtful", "asking", "blocked")


def test_the_store_has_loops_in_every_status_and_phase(filled):
    loops = [set(marks) for marks in filled.released["inside"]]
    wanted = [
        *product(["running", "waiting", "paused", "blocked", "completed", "failed", "stopped", "evidence"]),
        *product(PHASES, ["each", "repeat"], ["paused", "held", "snapshot"]),
        *product(["flying", "doubtful", "asking", "blocked"], ["each", "repeat"], ["stopping"]),
        *product(["due", "doubtful", "blocked"], ["each", "repeat"], ["restored"]),
        *product(["waiting"], ["early signals", "rerun", "held", "snapshot"]),
        ("flying", "leased"),
    ]
    assert [marks for marks in wanted if not any(loop.issuperset(marks) for loop in loops)] == []
    assert filled.released["read"]["pruned"] == "loop_pruned"


def test_the_stores_authored_schemas_have_refused_values(filled):
    views = {id: loop["view"] for id, loop in filled.released["read"]["instances"]["schemas"]["loops"].items()}
    assert {id: (view["status"], view["error"] and view["error"]["code"]) for id, view in views.items()} == {
        "bad-write": ("waiting", None),
        "bad-paid-write": ("blocked", "invalid_result"),
        "bad-results": ("blocked", "invalid_result"),
        "bad-pass": ("failed", "wrong_type"),
        "signals-kept": ("waiting", None),
        "signals-passed-over": ("waiting", None),
    }
    assert views["bad-write"]["state"]["error"]["code"] == "invalid_result"
    assert views["signals-passed-over"]["state"] == {"n": 7}


def test_everything_reads_as_it_did(filled):
    assert_reads_the_same(filled.released["read"], depot.read(filled.copy()))


def test_each_loop_ends_as_the_release_ends_it_and_no_effect_is_repeated(filled):
    finished = depot.finish(filled.copy(), filled.left["effects"])
    assert list(changes(filled.released["finished"], finished))[:10] == []
    assert_no_effect_is_repeated(filled.left["effects"] + finished["effects"])


def test_the_same_skills_publish_under_the_same_refs(filled, release):
    assert list(changes(filled.left["refs"], depot.published_refs(filled.copy(), release.shop))) == []


def test_the_releases_checkpoints_restore(filled):
    store = filled.empty()
    depot.restore(store, filled.released["read"])
    finished = depot.finish(store, filled.left["effects"])
    assert list(changes(filled.released["restored"], finished))[:10] == []
    assert_no_effect_is_repeated(filled.left["effects"] + finished["effects"])


@pytest.mark.parametrize(
    ("new", "count"),
    [
        ({"added": 0, "id": 1, "rows": [{"state": {"a": 1, "b": 2}, "added": 0}]}, 0),
        ({"id": 1.0, "rows": [{"state": {"a": 1, "b": 2}}]}, 1),
        ({"rows": []}, 2),
        ({"id": 1, "rows": [{"state": {"b": 2, "a": 1}}]}, 1),
        ({"id": 1, "rows": [{"state": {"a": 1, "b": 2, "added": 0}}]}, 1),
    ],
)
def test_the_comparison_allows_only_new_fields(new, count):
    assert len(list(changes({"id": 1, "rows": [{"state": {"a": 1, "b": 2}}]}, new))) == count
