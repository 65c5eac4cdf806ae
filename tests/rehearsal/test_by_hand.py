"""Recordings as a person writes them: the fewest fields, in any order."""

import json
from itertools import permutations
from pathlib import Path

import pytest
from pydantic import BaseModel

from spectre import Agent, Authority, Invalid, Program, Retry, Runtime, Work, digest, finish, rehearse, step
from tests.support.building import call, program

FIXTURE = Path(__file__).with_name("pinned.json")


class Order(BaseModel):
    total: int
    currency: str = "EUR"


def never(value):
    raise AssertionError("an operation was called")


agent = Agent("shop")
agent.operation("find", side_effect="none", input=str, output=Order)(never)
agent.operation("put", side_effect="idempotent", cost=1, retry=Retry(2))(never)
agent.operation("send", side_effect="reconcilable")(never).reconciler(never)
agent.operation("pay", side_effect="non_idempotent")(never)

with_or_without_agent = pytest.mark.parametrize("agent", [None, agent], ids=["alone", "with_agent"])


def ok(operation, input, value, **fields):
    return {"operation_ref": operation, "input": input, "status": "ok", "value": value, **fields}


def ended(operation, status, **fields):
    return {"operation_ref": operation, "input": 1, "status": status, **fields}


def once(operation, **fields):
    return program(call("only", operation, input=1, save_as="got", **fields))


def in_any_order(work, input, recordings, **options):
    reports = [rehearse(work, input, list(order), **options) for order in permutations(recordings)]
    assert all(report == reports[0] for report in reports)
    assert (reports[0].consumed_recordings, reports[0].effect_dispatches) == (len(recordings), 0)
    return reports[0]


def kinds(report):
    return [entry["kind"] for entry in report.trace if entry["kind"] != "arrived"]


def refusal(work, recordings, input=None, **options):
    with pytest.raises(Invalid) as raised:
        rehearse(work, input or {}, recordings, **options)
    return raised.value


@with_or_without_agent
def test_a_recording_names_its_input_or_the_digest_of_it(agent):
    work = program(call("a", "put", "b", input=1, save_as="a"), call("b", "pay", input="state.a", save_as="b"))
    by_digest = {"operation_ref": "pay", "input_digest": digest(2), "status": "ok", "value": None}
    report = in_any_order(work, {}, [ok("put", 1, 2), by_digest], agent=agent)
    assert report.status == "completed"
    assert report.final_state_digest == report.outcome_digest == digest({"a": 2, "b": None})


@with_or_without_agent
def test_the_answer_after_an_unknown_outcome_is_the_reconcilers(agent):
    recordings = [ended("send", "unknown", occurrence=1), ok("send", 1, "sent", occurrence=2)]
    report = in_any_order(once("send"), {}, recordings, agent=agent)
    assert kinds(report) == ["intent", "unknown", "reconciling", "result", "completed"]
    assert report.final_state_digest == digest({"got": "sent"})


@with_or_without_agent
@pytest.mark.parametrize("answer", [{"status": "not_applied"}, {"status": "error", "error": "not_applied"}])
def test_an_attempt_that_was_not_applied_runs_again(agent, answer):
    recordings = [ended("send", "unknown", occurrence=1), ended("send", **answer, occurrence=2)]
    report = in_any_order(once("send"), {}, [*recordings, ok("send", 1, "sent", occurrence=3)], agent=agent)
    assert kinds(report) == ["intent", "unknown", "reconciling", "not_applied", "intent", "result", "completed"]


@with_or_without_agent
def test_a_retryable_error_is_retried(agent):
    busy = ended("put", "error", error={"code": "busy", "retryable": True}, occurrence=1)
    report = in_any_order(once("put"), {}, [busy, ok("put", 1, 2, occurrence=2)], agent=agent)
    assert [entry.get("retry") for entry in report.trace if entry["kind"] == "intent"] == [None, True]
    assert report.status == "completed"


@with_or_without_agent
def test_an_unknown_payment_blocks_until_a_resolution(agent):
    unknown = ended("pay", "unknown", occurrence=1)
    assert rehearse(once("pay"), {}, [unknown], agent=agent).status == "blocked"
    report = in_any_order(once("pay"), {}, [unknown, ok("pay", 1, 5, kind="resolution", occurrence=2)], agent=agent)
    assert (report.status, report.final_state_digest) == ("completed", digest({"got": 5}))


@with_or_without_agent
def test_an_error_follows_on_error(agent):
    work = once("pay", on_error="done", save_error_as="why")
    report = rehearse(work, {}, [ended("pay", "error", error="declined")], agent=agent)
    assert report.final_state_digest == digest({"why": {"code": "declined", "message": "declined", "node": "only"}})


@with_or_without_agent
def test_equal_items_take_their_recordings_by_occurrence(agent):
    work = program(call("all", "put", kind="each", items=[1, 2, 1], max_items=3, concurrency=2, save_as="got"))
    recordings = [ok("put", 1, "first", occurrence=1), ok("put", 2, "two"), ok("put", 1, "second", occurrence=2)]
    report = in_any_order(work, {}, recordings, agent=agent)
    assert report.final_state_digest == digest({"got": ["first", "two", "second"]})


@pytest.mark.parametrize("others", [[], [2], [2, 3]])
def test_an_each_with_a_failure_takes_whichever_other_items_could_have_run(others):
    work = program(call("all", "put", kind="each", items=[1, 2, 3], max_items=3, concurrency=2))
    recordings = [ended("put", "error", error="full"), *(ok("put", item, item) for item in others)]
    assert in_any_order(work, {}, recordings).status == "failed"


def test_signals_timeouts_amendments_and_stops_can_be_written():
    work = program(
        {"id": "ask", "kind": "wait", "signal": "go", "timeout_ms": 5, "next": "nap", "on_timeout": "done"},
        {"id": "nap", "kind": "wait", "timeout_ms": 5, "next": "pay"},
        call("pay", "pay", input="state.amount", save_as="paid"),
        mutable_paths=["amount"],
    )
    go, amendment = {"kind": "signal", "name": "go"}, {"kind": "amendment", "node": "pay", "changes": {"amount": 2}}
    report = in_any_order(work, {"amount": 9}, [go, amendment, ok("pay", 2, True)])
    assert report.final_state_digest == digest({"amount": 2, "paid": True})
    assert kinds(rehearse(work, {}, [{"kind": "timeout", "name": "go"}])) == ["timed_out", "completed"]
    assert in_any_order(work, {}, [go, {"kind": "stop", "node": "pay"}]).status == "stopped"


def test_with_an_agent_contracts_and_costs_apply():
    find = program(call("find", "find", input="input.id", save_as="order"), initial={})
    report = rehearse(find, {"id": "A"}, [ok("find", "A", {"total": 3})], agent=agent)
    assert report.final_state_digest == digest({"order": {"total": 3, "currency": "EUR"}})
    assert rehearse(find, {"id": "A"}, [ok("find", "A", {})], agent=agent).trace[-1]["code"] == "invalid_result"
    assert rehearse(find, {"id": 7}, [], agent=agent).trace[-1]["code"] == "invalid_input"
    dear = program(call("put", "put"), budget={"cost": 0.5})
    assert rehearse(dear, {}, [], agent=agent).trace[-1]["code"] == "budget_exhausted"


def test_a_work_class_and_a_materialization_rehearse_like_their_program():
    class Pay(Work, id="pay", version=1, entry="pay", budget={"steps": 1, "attempts": 1}):
        pay = step("pay", input="input.amount", next="done")
        done = finish("last_result")

    with Runtime(agent, ":memory:", drive="none") as runtime:
        shop = runtime.instance()
        sealed = shop.materialization(shop.start(Pay, {"amount": 1}, authority=Authority(operations=["pay"])).id)
    recordings = [ok("pay", 1, "paid")]
    report = rehearse(Program.from_compiled(Pay), {"amount": 1}, recordings)
    assert report == rehearse(Pay, {"amount": 1}, recordings) == rehearse(sealed, None, recordings)
    assert report.input_digest == sealed.projection["input_digest"]
    assert refusal(sealed, recordings, {"amount": 2}).code == "materialization_drift"
    assert refusal("pay.yaml", recordings).code == "wrong_type"


def test_a_missing_recording_is_named_with_its_node_and_input():
    error = refusal(once("pay"), [ok("pay", 2, "for another input")])
    assert error.code == "missing_recording"
    assert f"'pay' at 'only', with the input digest {digest(1)}" in error.message
    assert "the reconciler of 'send'" in refusal(once("send"), [ended("send", "unknown")], agent=agent).message
    waits = program({"id": "ask", "kind": "wait", "signal": "go", "next": "done"})
    assert "the signal 'go' at 'ask'" in refusal(waits, []).message


def test_every_extra_recording_is_named():
    error = refusal(once("pay"), [ok("put", 1, 1), ok("pay", 1, 1), {"kind": "signal", "name": "go"}])
    assert error.code == "extra_recording"
    assert [problem.path for problem in error.problems] == ["recordings.0", "recordings.2"]
    assert "'put'" in error.problems[0].message and "'go'" in error.problems[1].message


@pytest.mark.parametrize("occurrences", [(None, None), (1, 1), (None, 1), (1, None)])
def test_recordings_for_one_input_are_ambiguous_unless_each_has_its_own_occurrence(occurrences):
    error = refusal(once("pay"), [ok("pay", 1, 1, occurrence=number) for number in occurrences])
    assert error.code == "ambiguous_recording" and "'pay'" in error.message


@pytest.mark.parametrize(
    "recording",
    [
        "pay",
        {},
        {"operation_ref": "pay", "status": "ok", "value": 1},
        ended("pay", "ok"),
        ended("pay", "fine", value=1),
        ended("pay", "error"),
        ended("pay", "error", error="no", value=1),
        ended("pay", "error", error={"code": ""}),
        ended("pay", "not_applied"),
        ok("pay", 1, 1, error="no"),
        ok("pay", 1, 1, input_digest=digest(2)),
        ok("pay", 1, 1, usage={"cost": -1}),
        ok("pay", 1, 1, colour="red"),
        ok("pay", 1, float("nan")),
        ok("pay", 1, {1, 2}),
        {"kind": "amendment", "node": "only", "changes": {"fixed": 1}},
        {"kind": "refusal", "node": "only", "item": 4, "error": "no"},
    ],
)
def test_a_malformed_recording_is_refused_with_its_position(recording):
    error = refusal(once("pay"), [recording])
    assert (error.code, error.problems[0].path) == ("malformed_recording", "recordings.0")


def test_recordings_are_a_list():
    assert refusal(once("pay"), ok("pay", 1, 1)).code == "malformed_recording"


def test_a_report_holds_no_content():
    work = program(
        {"id": "ask", "kind": "wait", "signal": "go", "save_as": "answer", "next": "put"},
        call("put", "put", "pay", input="input.card", save_as="put"),
        call("pay", "pay", input=1, on_error="failed", save_error_as="why"),
        {"id": "failed", "kind": "fail", "reason": "unpaid", "details": "state"},
        {"id": "done", "kind": "complete"},
        mutable_paths=["note"],
    )
    recordings = [
        {"kind": "signal", "name": "go", "payload": "SECRET payload"},
        {"kind": "amendment", "node": "put", "changes": {"note.SECRET": "SECRET note"}},
        ok("put", "SECRET card", "SECRET result", receipt="SECRET receipt"),
        ended("pay", "error", error="the SECRET card was declined"),
    ]
    report = rehearse(work, {"card": "SECRET card"}, recordings)
    assert report.status == "failed"
    assert "SECRET" not in json.dumps(report.to_data()) + repr(report)
    assert digest("SECRET result") in [entry.get("value_digest") for entry in report.trace]


def test_the_digests_of_a_program_and_its_report_never_change():
    pinned = json.loads(FIXTURE.read_text())
    work = Program.from_data(pinned["program"])
    report = rehearse(work, pinned["input"], pinned["recordings"]).to_data()
    assert work.digest == pinned["report"]["program_digest"]
    assert report == pinned["report"]
    assert report["digest"] == digest({name: value for name, value in report.items() if name != "digest"})
