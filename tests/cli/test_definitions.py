import json
import stat
from pathlib import Path

import pytest

from tests.cli.project import advised, order, payments, write_version_2
from tests.support.building import program

pytestmark = pytest.mark.usefixtures("any_store")
INIT = "--init", 'support:support/1={"refunds": 0, "cents": 0}'


@pytest.fixture
def published(spectre):
    write_version_2()
    return [spectre("publish", name, "--json").data for name in ("support.yaml", "support2.yaml")]


def code(result):
    return result.data["error"]["code"]


def state(spectre, *options):
    return spectre("state", "show", "support", *options, "--json").data


def test_a_message_is_routed_once_its_skill_is_published_and_activated(spectre):
    out = spectre("publish", "support.yaml").out
    assert code(spectre("send", "refund order A-17", "--json", status=2)) == "no_activation"
    assert "no state" in spectre(*advised(out, "activate")).out
    assert code(spectre("send", "hi", "--expected-generation", "7", "--json", status=2)) == "stale_generation"
    for _ in range(2):
        assert spectre("send", "Refund  order A-17", "--id", "m1", "--json").data["work"] == "refund_order"
    assert payments() == ["A-17"]


def test_triage_without_a_model_fails_and_makes_nothing_up(spectre, published):
    spectre("activate", "support@1")
    view = spectre("send", "Where is my parcel?", "--json", status=1).data
    assert (view["work"], view["error"]["code"], view["output"]) == ("triage", "no_profile", None)


def test_a_rollback_finds_the_state_as_it_was_left(spectre, published):
    spectre("activate", "support@1", *INIT, "--expected-generation", "0")
    spectre("send", "refund order A-17")
    spectre("activate", published[1]["ref"][:10], "--carry", "*")
    spectre("send", "refund order A-18")
    assert state(spectre)["state"] == {"refunds": 2, "cents": 6050}
    spectre("activate", "support@1", "--resume", "support", "--expected-generation", "1", status=2)
    spectre("activate", "support@1", "--resume", "support", "--expected-generation", "2")
    assert state(spectre)["state"] == {"refunds": 1, "cents": 4200}
    assert [each["lifecycle"] for each in spectre("candidates", "--json").data] == ["active", "draining"]
    assert '"cents": 4200' in spectre("state", "show").out


def test_branches_are_drawn_under_their_parents(spectre, published):
    spectre("activate", "support@1", *INIT)
    root = state(spectre)["branch_id"]
    spectre("activate", "support@2", "--fork", 'support:support/1={"n": 1}')
    spectre("activate", "support@1", "--fork", 'support:support/1={"n": 2}')
    migrate = {"support": {"kind": "migrate", "source_branch_id": root, "schema_ref": "support/2", "state": [3]}}
    spectre("activate", "support@2", "--transitions", json.dumps(migrate))
    _, child, grandchild, migrated = [each["branch_id"] for each in spectre("state", "branches", "--json").data]
    lines = spectre("state", "branches", "support").out.splitlines()[1:]
    drawn = ["support", f"└─ {root}", f"   ├─ {child}", f"   │  └─ {grandchild}", f"   └─ {migrated}"]
    assert [line[: len(start)] for line, start in zip(lines, drawn, strict=True)] == drawn
    assert state(spectre)["state"] == [3]
    assert state(spectre, "--branch", child)["state"] == {"n": 1}


@pytest.mark.parametrize(
    "options",
    [
        ("--init", "support={}"),
        ("--init", "support:s/1={}", "--carry", "support"),
        ("--carry", "suport"),
        ("--transitions", "[]"),
        ("--transitions", '{"support": {"kind": ["merge"]}}'),
        ("--transitions", '{"support": {"kind": "init", "state": 1}}'),
        ("--transitions", '{"support": {"kind": "init", "schema_ref": "s", "state": 1, "revision": 1}}'),
    ],
)
def test_a_bad_transition_activates_nothing(spectre, published, options):
    spectre("activate", "support@1", *options, status=2)
    assert [each["lifecycle"] for each in spectre("candidates", "--json").data] == [None, None]


def test_a_version_that_several_candidates_have_is_not_guessed(spectre, published):
    spectre("publish", "support.yaml", "refund.yaml")
    assert code(spectre("activate", "support@1", "--json", status=2)) == "ambiguous_ref"
    assert code(spectre("revoke", "support@1", "--json", status=2)) == "ambiguous_ref"
    assert code(spectre("activate", "support@9", "--json", status=2)) == "unknown_candidate"


def test_state_is_updated_unless_it_has_moved_on(spectre, published):
    spectre("activate", "support@1", *INIT)
    revision = str(state(spectre)["revision"])
    spectre("state", "update", "support", "--state", '{"refunds": 9}', "--expected-revision", revision)
    stale = spectre("state", "update", "support", "--state", "{}", "--expected-revision", revision, "--json", status=2)
    assert code(stale) == "stale_revision"
    assert state(spectre)["state"] == {"refunds": 9}


def test_a_version_that_was_rolled_back_is_collected_once_its_loops_are_pruned(spectre, published):
    spectre("activate", "support@1", *INIT)
    spectre("send", "refund order A-17", "--id", "kept")
    spectre("activate", "support@2", "--transitions", '{"support": {"kind": "carry"}}')
    spectre("send", "refund order A-18")
    retention = "state", "retention", "support", state(spectre)["branch_id"]
    spectre("activate", "support@1", "--resume", "support")
    assert code(spectre(*retention, "gc_eligible", "--json", status=2)) == "branch_held"
    assert spectre("prune", "--before", "1d", "--json").data == {"pruned": 0}
    assert spectre("prune", "--definition", "support@2", "--json").data == {"pruned": 1}
    assert [loop["id"] for loop in spectre("list", "--json").data] == ["kept"]
    for stage in ("gc_eligible", "purged"):
        assert spectre(*retention, stage, "--json").data["retention"] == stage
    assert [len(spectre("state", "branches", *more, "--json").data) for more in ([], ["--include-purged"])] == [1, 2]
    spectre("purge", "support@2")
    assert [each["lifecycle"] for each in spectre("candidates", "--json").data] == ["active", "purged"]


def test_a_revoked_definitions_loop_says_how_to_end_it(spectre, published):
    spectre("activate", "support@1")
    spectre("send", "refund order A-20", "--id", "big", status=3)
    spectre("revoke", published[0]["definition_ref"][:12])
    out = spectre("approve", "big").out
    spectre("worker", "--until-idle")
    assert payments() == []
    assert "definition_revoked" in out
    assert spectre(*advised(out, "stop"), "--json").data["status"] == "stopped"


def test_a_rollout_reports_each_refusal_and_can_be_run_again(spectre, published):
    spectre("rollout", "support@1", "--to", "acme", "--to", "birch", "--to", "cedar", *INIT)
    spectre("send", "refund order A-20", "--id", "big", "--instance", "birch", status=3)
    out = spectre("rollout", "support@2", "--carry", "*", status=2).out
    assert "2 activated, 0 already active, 1 refused" in out
    assert "birch  writers_unfinished" in out
    spectre("stop", "big", "--instance", "birch")
    report = spectre("rollout", "support@2", "--carry", "*", "--json").data
    assert report == {"activated": 1, "already_active": 2, "refusals": {}}


def test_a_checkpoint_moves_an_instance_to_another_store(spectre, published):
    acme = "--instance", "acme"
    spectre("activate", "support@1", *INIT, *acme)
    spectre("run", "refund.yaml", *order("A-17"), "--id", "done", *acme)
    spectre("send", "refund order A-20", "--id", "big", *acme, status=3)
    spectre("checkpoint", "--output", "acme.json", *acme)
    assert stat.S_IMODE(Path("acme.json").stat().st_mode) == 0o600
    spectre("restore", "acme.json", status=2)
    out = spectre("restore", "-", "--store", "other.db", stdin=spectre("checkpoint", *acme).out.encode("utf-16")).out
    assert [loop["id"] for loop in spectre(*advised(out, "list"), "--json").data] == ["big"]
    there = "--store", "other.db", *acme
    assert spectre("show", "done", *there).out == spectre("show", "done", *acme).out
    assert spectre("resume", "big", *there, "--json").data["status"] == "waiting"


def test_skills_are_installed_one_at_a_time(spectre, project):
    script = 'def double(n: int):\n    """Twice n."""\n    return 2 * n\n'
    (project / "sums.json").write_text(json.dumps({"id": "sums", "version": 1, "script": script}))
    caller = program({"id": "run", "kind": "step", "work": "sums/double", "next": "done"})
    (project / "caller.json").write_text(json.dumps(caller.to_data()))
    assert "sums/double" in spectre("install", "caller.json", status=2).err
    spectre("install", "sums.json")
    spectre("install", "caller.json")
    assert [work["name"] for work in spectre("works", "--json").data] == ["sums/double", "work/work"]
    assert "Twice n." in spectre("works").out
    assert spectre("works", "double").out == script
    spectre("install", "--remove", "sums", "--remove", "work")
    assert "no active Work" in spectre("works").out
    spectre("install", status=2)
