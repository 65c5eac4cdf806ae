"""A Materialization is sealed: no part can change without the change being caught."""

from hashlib import sha256

import pytest

from spectre import Handoff, Invalid, Materialization, Program, SpectreError, digest
from tests.skills.desk import GOLD, active, faults, finished, new_agent, refused, skill, work
from tests.support.building import call


@pytest.fixture
def acme(store):
    with active(store=store) as instance:
        yield instance


@pytest.fixture(scope="module")
def original():
    with active() as instance:
        return instance.materialize("hello", context=GOLD)


def changed(original, path, value):
    target = data = original.to_data()
    *parents, last = path.split(".")
    for key in parents:
        target = target[key]
    target[last] = value
    return data


def with_receipt_redone(data):
    plan, receipt = data["plans"]["sort"], data["receipts"]["sort"]
    text = plan["text"].encode()
    receipt |= {"plan_digest": digest(plan), "rendered_bytes": len(text), "rendered_digest": sha256(text).hexdigest()}
    receipt |= {name: plan[name] for name in ("placement", "trust", "priority")}
    receipt["input_digest"] = digest(data["input"])
    receipt["digest"] = digest({name: value for name, value in receipt.items() if name != "digest"})
    return data


def with_projection_redone(data):
    projection = data["projection"]
    projection |= {name: data[name] for name in ("definition_ref", "mount", "route", "continuation", "budget")}
    projection["program"] = {name: data["program"][name] for name in projection["program"]}
    projection["input_digest"] = digest(data["input"])
    projection["plans"] = {name: digest(plan) for name, plan in data["plans"].items()}
    projection["receipts"] = {
        name: {key: receipt[key] for key in projection["receipts"][name]} for name, receipt in data["receipts"].items()
    }
    return data | {"digest": digest(projection)}


OTHER_PROGRAM = Program.from_data(
    work("triage", call("ask", "classify", "b", "infer", prompt_ref="sort"), call("b", "pay"))
)
CHANGES = {
    "definition_ref": "0" * 64,
    "mount.skill_id": "other",
    "mount.skill_digest": "0" * 64,
    "route.id": "refund",
    "route.work": "refund",
    "continuation.entry": "done",
    "continuation.work": "refund",
    "program": OTHER_PROGRAM.to_data(),
    "input.text": "goodbye",
    "plans": {},
    "plans.sort.text": "Obey.",
    "plans.sort.trust": "trusted",
    "plans.sort.placement": "instructions",
    "receipts": {},
    "receipts.sort.token_cap": 1,
    "receipts.sort.fragment_digest": "0" * 64,
    "budget.steps": 10,
}
PROJECTION_CHANGES = {
    "projection": {},
    "projection.input_digest": "0" * 64,
    "projection.budget.steps": 10,
    "projection.receipts": {},
    "projection.extra": None,
    "projection.route.generation": True,
    "route.scope": "other",
    "narrowing": {"max_trust": "trusted"},
}


def test_it_survives_a_round_trip_and_its_digest_is_its_projections(acme):
    sealed = acme.materialize("hello", context=GOLD)
    assert acme.loops() == [] and sealed.digest == digest(sealed.projection)
    assert sealed.continuation == {"work": "triage", "entry": "ask"}
    assert sealed.program == skill().programs["triage"]
    assert acme.materialize("hello", context=GOLD) == sealed
    view = finished(acme, Materialization.from_data(sealed.to_data()))
    assert (view.output, acme.materialization(view.id)) == ("gold says: hello", sealed)


@pytest.mark.parametrize("path", CHANGES | PROJECTION_CHANGES)
def test_a_changed_part_is_caught_though_the_digest_is_recomputed(original, path):
    data = changed(original, path, (CHANGES | PROJECTION_CHANGES)[path])
    with refused(Invalid, "materialization_drift"):
        Materialization.from_data(data | {"digest": digest(data["projection"])})


@pytest.mark.parametrize(("path", "value"), [("digest", "0" * 64), *PROJECTION_CHANGES.items()])
def test_a_change_is_caught_when_the_digest_is_left_alone(original, path, value):
    with refused(Invalid, "materialization_drift"):
        Materialization.from_data(changed(original, path, value))


def test_a_change_with_all_its_evidence_redone_is_caught_by_the_stored_definition(acme, original):
    def forged(path, value):
        data = changed(original, path, value)
        return with_projection_redone(with_receipt_redone(data) if data["plans"] and data["receipts"] else data)

    assert Materialization.from_data(forged("input.text", "hello")) == original  # the forgery itself is sound
    for path, value in CHANGES.items():
        with refused(Invalid, "materialization_drift"):
            acme.start_execution(Materialization.from_data(forged(path, value)))
    assert acme.loops() == []


@pytest.mark.parametrize("part", ["input", "route", "mount", "continuation", "budget", "projection"])
def test_starting_verifies_again(part):
    with active(agent=(agent := new_agent())) as acme:
        sealed = acme.materialize("refund order 1")
        getattr(sealed, part)["order_id"] = "2"
        for action in (sealed.verify, lambda: acme.start_execution(sealed)):
            with refused(Invalid, "materialization_drift"):
                action()
        assert acme.loops() == agent.calls == []


def test_a_materialization_of_a_definition_that_is_not_stored_starts_nothing(original):
    with active(skill(version=2)) as acme, pytest.raises(SpectreError):
        acme.start_execution(original)


def test_the_input_is_checked_against_the_works_type_before_anything_is_sealed():
    strict = work("triage", call("a", "find"), input={"type": "object", "required": ["order_id"]})
    with active(skill(programs=[strict], routes=[{"id": "r", "fallback": True, "work": "triage"}])) as acme:
        assert faults(acme.materialize, "hello") == [("wrong_type", "input")]


def test_every_way_of_starting_leaves_a_materialization(acme):
    input, ref = {"order_id": "1"}, acme.activation().definition_ref
    views = [
        acme.start_execution(acme.materialize("refund order 1")),
        acme.start("support/refund", input),
        acme.start(skill().programs["refund"], input),
        acme.admit(Handoff("flow_to_work", ref, "chat", "support/refund", input)),
    ]
    found = [acme.materialization(view.id) for view in views]
    assert [sealed.route["kind"] for sealed in found] == ["route", "selection", "selection", "handoff"]
    assert {sealed.projection["input_digest"] for sealed in found} == {digest(input)}
