"""A damaged checkpoint is refused with `Invalid`, and nothing is written."""

import json
import random
from functools import reduce
from operator import getitem

import pytest

from spectre import Invalid, Runtime, digest
from tests.compatibility.shop import agent, observe
from tests.compatibility.write_fixtures import FIXTURES, resealed

TEXT = (FIXTURES / "checkpoint-4.json").read_text()
REMOVED, DOUBLED = object(), object()
WRONG = [None, True, -1, 0, 7, 2**53 - 1, 2**63, 0.5, "", "x", "\0", "2020-01-01T00:00:00", [], [0], {}, {"x": 0}]


@pytest.fixture
def runtime(store):
    with Runtime(agent, store, drive="none") as runtime:
        yield runtime


def altered(path, change):
    """The checkpoint with one part replaced, removed, or doubled."""
    document = json.loads(TEXT)
    *way, last = path
    parent = reduce(getitem, way, document)
    if change is REMOVED:
        del parent[last]
    elif change is DOUBLED and isinstance(parent, list):
        parent.insert(last, parent[last])
    elif change is DOUBLED:
        parent["surplus"] = parent[last]
    else:
        parent[last] = change
    return document


def forged(document):
    """The checkpoint with receipts and digests that match whatever it now holds."""
    for branch in document["skill_states"] if isinstance(document.get("skill_states"), list) else ():
        if isinstance(branch, dict):
            branch["receipt"] = digest(branch | {"receipt": ""})
    return resealed(document)


def paths(value, path=()):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from paths(part, (*path, key))


def mutations(seed, count):
    """Each kind of place is as likely as another, however often it occurs."""
    chance, kinds = random.Random(seed), {}
    for path in paths(json.loads(TEXT)):
        if path[0] != "digests" and len(path) <= (4 if path[0] == "definitions" else 8):
            kinds.setdefault(tuple(key for key in path if isinstance(key, str)), []).append(path)
    for _ in range(count):
        yield chance.choice(chance.choice(list(kinds.values()))), chance.choice([*WRONG, *[REMOVED, DOUBLED] * 3])


def refusal(runtime, document):
    with pytest.raises(Invalid) as caught:
        runtime.restore(document)
    assert (runtime.instances(), runtime.candidates(), runtime.loops()) == ([], [], [])
    return caught.value


def loop(id):
    return "loops", [each["id"] for each in json.loads(TEXT)["loops"]].index(id)


def test_what_is_no_checkpoint_is_refused(runtime):
    for document in ["", "[]", "null", "{}", b"\xff\xfe\xfd", TEXT[: len(TEXT) // 2], TEXT * 2, None, 4, {1: 2}]:
        refusal(runtime, document)
    for version in (0, 6, "4", True, 4.0):
        assert refusal(runtime, altered(["schema_version"], version)).code == "unknown_schema"
    assert refusal(runtime, altered(["loops", 0, "id"], {1})).code == "not_portable"


def test_the_damaged_section_is_named(runtime):
    for section in json.loads(TEXT)["digests"]:
        for damage, code in [("x", "digest_mismatch"), (REMOVED, "missing_field")]:
            error = refusal(runtime, altered([section], damage))
            assert [(problem.code, problem.path) for problem in error.problems] == [(code, section)]
        assert refusal(runtime, altered(["digests", section], REMOVED)).code == "digest_mismatch"
    assert refusal(runtime, altered(["digests"], [])).code == "digest_mismatch"
    assert refusal(runtime, altered(["schema_version"], 3)).problems[0].path == "skill_states"


def test_any_change_is_refused(runtime):
    intact = digest(json.loads(TEXT))
    for path, change in mutations(seed=1, count=100):
        if digest(document := altered(path, change)) != intact:
            refusal(runtime, document)


def test_a_branch_that_does_not_match_its_receipt_is_refused(runtime):
    assert "receipt" in refusal(runtime, resealed(altered(["skill_states", 1, "state"], "other"))).message


def test_sections_that_disagree_are_refused_though_their_digests_match(runtime):
    active = json.loads(TEXT)["activation"]["definition_ref"]
    for path, change, fault in [
        (["instance"], "\0", "printable"),
        (["fencing_token"], 0, "is behind"),
        (["activation"], None, "does not agree with the Activation"),
        (["activation", "candidate_ref"], "x", "any Candidate"),
        (["activation", "bindings", "shop", "state_generation"], 1, "active branches"),
        (["lifecycle", active], "draining", "does not agree with the Activation"),
        (["definitions", 0], REMOVED, "which is missing"),
        (["definitions", 0], DOUBLED, "twice"),
        (["definitions", 0, "definition", "agent"], "x", "does not match its digest"),
        (["skill_states"], [], "active branches"),
        (["skill_states", 1], REMOVED, "lost its parent"),
        (["skill_states", 1], DOUBLED, "twice"),
        (["skill_states", 2, "status"], "active", "twice"),
        (["events", 0], REMOVED, "gap"),
        (["events", 0, "handoff", "target"], "x", "does not match its digest"),
        ([*loop("completed")], DOUBLED, "twice"),
        ([*loop("completed"), "journal"], [], "has no journal"),
        ([*loop("completed"), "agent"], "x", "no Work of its Definition"),
        ([*loop("completed"), "work"], "charge", "not the sealed one"),
        ([*loop("completed"), "input_digest"], "x", "input differs"),
        ([*loop("completed"), "branch_id"], "x", "branch that is missing"),
        ([*loop("completed"), "epoch"], 0, "epoch"),
        ([*loop("completed"), "journal", 0], REMOVED, "no start"),
        ([*loop("completed"), "journal", 1], REMOVED, "does not run"),
        ([*loop("completed"), "journal", 0, "events", 0, "input"], {}, "does not run"),
        ([*loop("completed"), "journal", 0, "events", 0, "limits", 0], 10**6, "not the sealed one"),
        ([*loop("late"), "evidence", 0, "attempt_id"], REMOVED, "evidence"),
    ]:
        assert fault in refusal(runtime, forged(altered(path, change))).message, path


def test_a_change_with_matching_digests_is_refused_or_gives_a_sound_instance(runtime):
    """Digests are no signatures, so a changed result, say, makes another valid checkpoint."""
    restored = []
    for number, (path, change) in enumerate(mutations(seed=2, count=150)):
        document = altered(path, change)
        if path != ("instance",):
            document["instance"] = f"mutant-{number}"
        try:
            instance = runtime.restore(forged(document))
        except Invalid:
            assert sorted(runtime.instances(limit=1000)) == sorted(restored), path
        else:
            restored.append(instance.id)
            assert observe(instance)["loops"] or path == ("loops",), path
    assert 0 < len(restored) < 75
