"""Rehearsal and replay of formulas, and of the nodes that go with them."""

from datetime import UTC, datetime, timedelta

import pytest

from spectre import Agent, Authority, Invalid, OperationError, Runtime, digest, rehearse
from spectre.rehearsal import allowance
from spectre.testing import Clock
from spectre.worker import dispatch
from tests.computing.test_nodes import ends_with, set_
from tests.computing.test_waits import EITHER, fails, wait
from tests.support.building import call, program, reaches


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def runtime(clock):
    agent = Agent("shop")
    agent.operation("pay", side_effect="non_idempotent")(lambda value: value)

    @agent.operation(side_effect="none")
    def refuse(details):
        raise OperationError("declined", details=details)

    with Runtime(agent, ":memory:", clock=clock) as runtime:
        yield runtime


@pytest.fixture
def shop(runtime):
    return runtime.instance("acme")


def gives(work, recordings, output, input=None):
    return rehearse(work, input or {}, recordings).outcome_digest == digest(output)


def rehearses_alike(shop, work, view):
    report = rehearse(work, view.input, shop.recordings(view.id))
    ending = {"status": view.status, "code": view.error and view.error.code, "node": view.node}
    return (report.final_state_digest, report.outcome_digest) == (
        digest(view.state),
        digest(view.output if view.status == "completed" else ending),
    )


def test_with_no_recordings_the_clock_is_fixed_and_only_timeouts_move_it():
    work = program(
        wait("nap", timeout_ms="= timedelta(days=3)", next="done"),
        ends_with(["state.began", "= str(datetime.now())", "= [loop.instance, loop.id]"]),
        initial={"began": "= str(datetime.now())"},
    )
    assert gives(work, [], ["2030-01-01 00:00:00+00:00", "2030-01-04 00:00:00+00:00", ["rehearsal", "rehearsal"]])


def test_ids_follow_from_the_seed_and_the_place():
    def ids(*recordings, first=()):
        work = program(*first, set_("a", "= uuid4()", "b"), set_("b", "= uuid4()"), ends_with("= state.a != state.b"))
        report = rehearse(work, {}, list(recordings))
        assert report.outcome_digest == digest(True)
        return [entry["value_digest"] for entry in report.trace if entry["kind"] == "computed"][-3:-1]

    assert ids() == ids(first=[set_("other", "= uuid4()", "a")]) != ids({"kind": "start", "seed": "another"})


def test_a_person_can_set_the_clock_and_the_loop():
    work = program(
        set_("a", "= date.today()", "b"), set_("b", "= date.today()"), ends_with("= [state, date.today(), loop.id]")
    )
    start = {"kind": "start", "now": "2027-05-01T23:30:00-02:00", "loop": {"id": "order-7"}}
    later = {"kind": "computation", "node": "b", "now": "2027-06-01T00:00:00Z"}
    assert gives(work, [later, start], [{"a": "2027-05-02", "b": "2027-06-01"}, "2027-06-01", "order-7"])
    for faulty, code in [
        ([start | {"now": "2027-05-01T23:30:00"}], "malformed_recording"),
        ([start | {"now": "9999-05-01T23:30:00Z"}], "malformed_recording"),
        ([start | {"loop": {"name": "x"}}], "malformed_recording"),
        ([later, later], "ambiguous_recording"),
        ([later | {"arrival": 2}], "extra_recording"),
    ]:
        with pytest.raises(Invalid) as refusal:
            rehearse(work, {}, faulty)
        assert refusal.value.code == code


def test_a_wait_takes_the_first_recording_for_any_of_its_signals_even_when_it_is_due_at_once():
    ask = wait("ask", signals=EITHER, until={"fixed": "2001-01-01T00:00:00Z"}, on_timeout="again")
    work = program(ask, wait("again", signals=EITHER), fails("cancelled"), ends_with("state.yes"))
    approve = {"kind": "signal", "name": "approve", "payload": True}
    assert gives(work, [approve], True)
    assert gives(work, [{"kind": "timeout", "name": "cancel"}, approve], True)
    with pytest.raises(Invalid, match="never asked for the signal 'approve'"):
        rehearse(work, {}, [{"kind": "signal", "name": "cancel"}, approve])
    with pytest.raises(Invalid, match="none is left for the signal 'approve' or 'cancel'"):
        rehearse(work, {}, [])


def test_a_handler_reads_recorded_details(shop):
    work = program(call("a", "refuse", input={"short": 5}, on_error="done"), ends_with("last_result.details.short"))
    error = {"code": "declined", "details": {"short": 6}}
    assert gives(work, [{"operation_ref": "refuse", "input": {"short": 5}, "status": "error", "error": error}], 6)
    view = shop.run(work)
    assert view.output == 5 and rehearses_alike(shop, work, view)


def test_a_far_deadline_is_judged_by_the_past_loops_clock(shop, clock):
    clock.advance(days=365 * 40)
    work = program(wait("ask", signal="go", until="input.at", next="done"))
    shop.run(work, {"at": (datetime.now(UTC) + timedelta(days=365 * 130)).isoformat()}, id="it")
    shop.signal_loop("it", "go")
    assert rehearses_alike(shop, work, reaches(shop, "it", "completed"))


@pytest.mark.parametrize(
    ("node", "authority", "code"),
    [
        (set_("a", "= len([1 for a in range(9999) for b in range(9999)])"), None, "too_costly"),
        (set_("a", "= 'x' * 2_000"), Authority(max_value_bytes=1_000), "too_large"),
        (set_("a", "= 1"), Authority(max_journal_bytes=1), "journal_too_large"),
    ],
    ids=lambda code: code if isinstance(code, str) else "",
)
def test_a_loop_that_met_a_limit_rehearses_and_replays_to_the_same_end(runtime, shop, node, authority, code):
    work = program(node)
    view = shop.run(work, authority=authority)
    assert view.error.code == code and rehearses_alike(shop, work, view)
    assert runtime.replay(work).same == 1


@pytest.mark.parametrize("early", [1, 40], ids=["one", "many that do not fit"])
def test_early_signals_that_were_too_costly_to_check_are_on_record(runtime, shop, monkeypatch, early):
    for module in (allowance, dispatch):
        monkeypatch.setattr(module, "STEP_ALLOWANCE", 5_000_000)
    words = {"type": "array", "items": {"type": "string", "pattern": "^[a-z]*$"}}
    asking = wait("ask", signal="go", payload=words, next="later")
    work = program(wait("first", signal="start", next="ask"), asking, wait("later", signal="go", next="done"))
    shop.run(work, id="it")
    for _ in range(early):
        shop.signal_loop("it", "go", ["word"] * (20_000 // early) + ["NO"] * (early > 1))
    shop.signal_loop("it", "start")
    view = shop.wait_loop("it")
    assert (view.error.code, view.node) == ("too_costly", "ask") and rehearses_alike(shop, work, view)
    assert runtime.replay(work).same == 1


def test_work_between_two_steps_shares_one_allowance_and_each_input_has_its_own(runtime, shop, monkeypatch):
    for module in (allowance, dispatch):
        monkeypatch.setattr(module, "STEP_ALLOWANCE", 5_000_000)
    pick = {"kind": "switch", "value": "= str(len(list(range(2_000))))"}
    idling = program(*[pick | {"id": f"s{n}", "cases": {"2000": f"s{n + 1}"}} for n in range(50)], ends_with(1, "s50"))
    view = shop.run(idling)
    trace = rehearse(idling, {}, shop.recordings(view.id)).trace
    assert view.error.code == "too_costly" and view.node != "s0" and rehearses_alike(shop, idling, view)
    assert [entry["kind"] for entry in trace] == [entry.kind for entry in shop.history(view.id)][1:]

    wide = program(call("a", "pay", kind="each", items="input.all", max_items=99, input=["item"] * 500), initial={})
    view = shop.run(wide, {"all": list(range(50))})
    assert view.status == "completed" and rehearses_alike(shop, wide, view)


def refunding(threshold, pay="= [input.cents, uuid4(), datetime.now()]"):
    large = {
        "id": "large",
        "kind": "decide",
        "when": f"= input.cents > {threshold}",
        "on_true": "no",
        "on_false": "pay",
    }
    return program(large, call("pay", "pay", input=pay), fails("no"))


def test_replay_judges_a_changed_threshold_and_keeps_past_times_and_ids(runtime, shop):
    for cents in (40, 70, 200):
        shop.run(refunding(100), {"cents": cents}, id=str(cents))
    assert runtime.replay(refunding(100)).same == 3
    stricter, looser = runtime.replay(refunding(50)), runtime.replay(refunding(500))
    assert (stricter.same, [loop.id for loop in stricter.changed]) == (2, ["70"])
    assert (looser.same, [loop.id for loop in looser.needs_live]) == (2, ["200"])
    longer = program(set_("id", "= uuid4()", "large"), *refunding(100).to_data()["nodes"], output="any")
    assert runtime.replay(longer).needs_live == []


@pytest.mark.parametrize("old", ["= True", True], ids=["had a formula", "had none"])
@pytest.mark.parametrize("is_new", [False, True], ids=["same node", "new node"])
def test_a_formula_that_now_reads_the_clock_or_the_loop_gets_the_past_loops(runtime, shop, clock, old, is_new):
    def work(when, name="test"):
        test = {"id": name, "kind": "decide", "when": when, "on_true": "done", "on_false": "no"}
        return program(wait("ask", signal="go", next=name), test, fails("no"), ends_with(1))

    shop.run(work(old), id="it")
    clock.advance(days=10)
    shop.signal_loop("it", "go")
    ended = reaches(shop, "it", "completed").updated_at
    clock.advance(days=10)
    near = f"abs(datetime.now() - datetime.fromisoformat('{ended.isoformat()}')) < timedelta(minutes=5)"
    changed = work(f"= {near} and (loop.instance, loop.id) == ('acme', 'it')", "other" if is_new else "test")
    report = runtime.replay(changed)
    assert [each.aspect for loop in report.changed for each in loop.differences] == ["path"] * is_new
    assert report.needs_live == []
