"""Handoffs are data, and only admission acts on one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from spectre import Denied, Handoff, Invalid, NotFound, Runtime, digest
from tests.skills.desk import GOLD, active, faults, new_agent, refused, skill
from tests.store.support import sql

ORDER = {"order_id": "A-17"}


@pytest.fixture
def agent():
    return new_agent()


@pytest.fixture
def acme(agent, store):
    with active(agent=agent, store=store) as instance:
        yield instance


def handoff(instance=None, **changes):
    ref = instance.activation().definition_ref if instance else "0" * 64
    fields = {"direction": "flow_to_work", "definition_ref": ref, "source": "chat", "target": "support/refund"}
    return Handoff(**fields | {"input": ORDER} | changes)


def to_flow(instance=None, **changes):
    return handoff(instance, **{"direction": "work_to_flow", "source": "support/refund", "target": "chat"} | changes)


@pytest.mark.parametrize(
    "change",
    [
        {"direction": "work_to_work"},
        {"definition_ref": "1" * 64},
        {"source": "mail"},
        {"target": "triage"},
        {"input": {}},
        {"parent_id": "p"},
        {"correlation_id": "c"},
        {"provenance": {"by": "support-lead"}},
    ],
)
def test_the_digest_binds_every_field(change):
    data = handoff().to_data()
    assert Handoff.from_data(data) == handoff()
    assert handoff(**change).digest == digest({name: data[name] for name in data if name != "digest"} | change)
    assert faults(Handoff.from_data, data | change) == [("digest_mismatch", "digest")]
    assert faults(Handoff.from_data, data | change | {"digest": ""}) == [("missing_field", "digest")]


@pytest.mark.parametrize(
    "change", [{"direction": "flow_to_flow"}, {"source": ""}, {"target": None}, {"parent_id": 1}, {"input": print}]
)
def test_a_handoff_is_closed_data(change):
    assert [path for _, path in faults(handoff, **change)] == list(change)


def test_a_target_must_have_the_same_definition_work_and_input():
    with active() as acme:
        sealed = acme.materialize("refund order A-17")
        handoff(acme).validate_target(sealed)
        handoff(acme, target="refund").validate_target(sealed)
        for name, other in [
            ("definition_ref", "0" * 64),
            ("target", "support/triage"),
            ("target", "sales/refund"),
            ("input", {"order_id": "A-18"}),
            ("direction", "work_to_flow"),
        ]:
            assert faults(handoff(acme, **{name: other}).validate_target, sealed) == [("handoff_mismatch", name)]
        sealed.input["order_id"] = "A-18"
        with refused(Invalid, "materialization_drift"):
            handoff(acme).validate_target(sealed)


def test_an_event_is_only_for_a_flow_and_does_nothing_by_itself(acme):
    assert to_flow(acme).event()["input"] == ORDER
    assert faults(handoff(acme).event) == [("handoff_mismatch", "target")]
    assert acme.events() == acme.loops() == []


@pytest.mark.parametrize(("direction", "source"), [("flow_to_work", "chat"), ("work_to_work", "support/triage")])
def test_admission_starts_a_work_once_with_its_lineage(acme, agent, direction, source):
    sent = handoff(acme, direction=direction, source=source, parent_id="loop-1", correlation_id="thread-9")
    with ThreadPoolExecutor(4) as threads:
        (id,) = {view.id for view in threads.map(acme.admit, [sent] * 4)}
    assert acme.wait_loop(id).output == "paid" == acme.admit(Handoff.from_data(sent.to_data())).output
    assert [name for name, _ in agent.calls] == ["find", "pay"]
    lineage = {"handoff_digest": sent.digest, "parent_id": "loop-1", "correlation_id": "thread-9"}
    assert acme.materialization(id).projection["route"].items() >= lineage.items()


def test_admission_renders_the_targets_prompts(acme):
    view = acme.admit(handoff(acme, target="triage", input={"text": "hi"}), context=GOLD)
    assert acme.wait_loop(view.id).output == "gold says: hi"


def test_admission_appends_a_flows_event_once(acme):
    first, second = to_flow(acme), to_flow(acme, correlation_id="again")
    with ThreadPoolExecutor(4) as threads:
        (sequence,) = {event.sequence for event in threads.map(acme.admit, [first] * 4)}
    acme.admit(second)
    assert [event.handoff for event in acme.events()] == [first.event(), second.event()]
    assert [event.handoff for event in acme.events(after=sequence)] == [second.event()]
    assert acme.loops() == []


def test_a_damaged_event_is_named(acme, store):
    acme.admit(to_flow(acme))
    sql(store, "UPDATE spectre.events SET body = ?", b"[")
    with refused(Invalid, "corrupt"):
        acme.events()


def test_admission_refuses_what_the_definition_lacks_or_what_has_changed(acme):
    for unknown in (handoff(), handoff(acme, target="nope"), to_flow(acme, source="nope")):
        with pytest.raises(NotFound):
            acme.admit(unknown)
    for sent in (handoff(acme), to_flow(acme)):
        sent.input["order_id"] = "A-18"
        assert faults(acme.admit, sent) == [("digest_mismatch", "digest")]
    assert acme.events() == acme.loops() == []


def test_a_superseded_definition_may_report_to_a_flow_but_start_no_work(store):
    with Runtime(new_agent(), store) as runtime:
        acme = runtime.instance("acme")
        acme.activate(runtime.publish(skill()))
        early, late, report = handoff(acme), handoff(acme, input={"order_id": "A-18"}), to_flow(acme)
        started = acme.admit(early)
        acme.activate(runtime.publish(skill(version=2)))
        assert acme.admit(early).id == started.id
        assert acme.admit(report).handoff == report.event()
        for instance, sent in [(acme, late), (runtime.instance("other"), late), (runtime.instance("other"), report)]:
            with pytest.raises(Denied):
                instance.admit(sent)
