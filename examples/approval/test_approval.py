from datetime import timedelta
from pathlib import Path

import pytest

from examples.approval.app import Ledger, Refund, agent, refund
from spectre import Conflict, Invalid, OperationError, Program, Runtime
from spectre.testing import Clock, Signal, context

SOURCE = Path(__file__).with_name("refund.yaml").read_text()
REFUND = Program.parse(SOURCE)
LARGE = {"order_id": "A-20", "amount_cents": 24_900}
APPROVE = {"verdict": "approve", **LARGE}


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "refunds.db")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def shop(ledger, clock):
    with Runtime(agent, ":memory:", deps=ledger, clock=clock) as runtime:
        yield runtime.instance()


def test_a_refund_up_to_the_threshold_is_paid_at_once_and_only_once(shop, ledger):
    small = {"order_id": "A-17", "amount_cents": 10_000}
    assert shop.run(REFUND, small).status == "completed"
    assert shop.run(REFUND, small).error.code == "already_refunded"
    assert ledger.paid() == {"A-17": 10_000}


def test_a_large_refund_is_paid_once_approved(shop, ledger):
    loop = shop.run(REFUND, LARGE)
    ((to, text, token),) = ledger.sent()
    assert (to, text, ledger.paid()) == ("manager", "Request: refund 249.00 for order A-20?", {})
    shop.signal_loop(loop.id, "decision", APPROVE, wait_id=token, by="manager")
    assert (shop.wait_loop(loop.id).output, ledger.paid()) == (LARGE, {"A-20": 24_900})


def test_a_rejected_refund_is_not_paid(shop, ledger):
    loop = shop.run(REFUND, LARGE)
    with pytest.raises(Invalid, match="verdict"):
        shop.signal_loop(loop.id, "decision", APPROVE | {"verdict": "maybe"}, by="manager")
    shop.signal_loop(loop.id, "decision", APPROVE | {"verdict": "reject"}, by="manager")
    assert (shop.wait_loop(loop.id).error.code, ledger.paid()) == ("rejected", {})


def subjects(ledger):
    return [text.partition(":")[0] for _, text, _ in ledger.sent()]


def test_a_reminder_comes_after_one_day_an_escalation_after_three_and_the_end_after_seven(shop, ledger, clock):
    loop = shop.run(REFUND, LARGE)
    for hours, messages in [(23, 1), (1, 2), (47, 2), (1, 3), (95, 3)]:
        clock.advance(hours=hours)
        assert shop.wait_loop(loop.id).status == "waiting"
        assert subjects(ledger) == ["Request", "Reminder", "Escalation"][:messages]
    assert [to for to, _, _ in ledger.sent()] == ["manager", "manager", "finance"]
    clock.advance(hours=1)
    assert (shop.wait_loop(loop.id).error.code, ledger.paid()) == ("unanswered", {})


@pytest.mark.parametrize(("days", "last"), [(1, "Reminder"), (3, "Escalation")])
def test_the_first_link_still_works_later_and_only_once(shop, ledger, clock, days, last):
    loop = shop.run(REFUND, LARGE)
    ((_, _, token),) = ledger.sent()
    clock.advance(days=days)
    shop.wait_loop(loop.id)
    assert subjects(ledger)[-1] == last
    shop.signal_loop(loop.id, "decision", APPROVE, wait_id=token, by="manager")
    with pytest.raises(Conflict):
        shop.signal_loop(loop.id, "decision", APPROVE | {"verdict": "reject"}, wait_id=token, by="manager")
    assert (shop.wait_loop(loop.id).status, ledger.paid()) == ("completed", {"A-20": 24_900})


def test_an_outage_delays_the_reminder_and_does_not_move_the_escalation(ledger, clock, tmp_path):
    with Runtime(agent, tmp_path / "spectre.db", deps=ledger, clock=clock) as runtime:
        first = runtime.instance().run(REFUND, LARGE)
    clock.advance(hours=60)  # no worker runs when the reminder is due
    with Runtime(agent, tmp_path / "spectre.db", deps=ledger, clock=clock) as runtime:
        second = runtime.instance().wait_loop(first.id)
        assert subjects(ledger) == ["Request", "Reminder"]
        assert second.waiting.deadline == first.waiting.deadline + timedelta(days=2)
        clock.advance(hours=12)
        runtime.instance().wait_loop(first.id)
        assert subjects(ledger) == ["Request", "Reminder", "Escalation"]


def test_a_request_can_be_withdrawn(shop, ledger, clock):
    loop = shop.run(REFUND, LARGE)
    clock.advance(days=1)
    shop.signal_loop(loop.id, "cancel", by="customer")
    assert (shop.wait_loop(loop.id).error.code, ledger.paid()) == ("cancelled", {})


def test_an_author_who_goes_round_the_approval_is_refused_by_the_payment(shop, ledger):
    careless = Program.parse(SOURCE.replace("on_true: rounds, on_false: pay", "on_true: pay, on_false: rounds"))
    assert (shop.run(careless, LARGE).error.code, ledger.paid()) == ("approval_required", {})


@pytest.mark.parametrize(
    "signal",
    [
        Signal("decision", APPROVE, by="customer"),
        Signal("decision", APPROVE | {"verdict": "reject"}, by="manager"),
        Signal("decision", APPROVE | {"amount_cents": 10_001}, by="manager"),
        Signal("decision", APPROVE | {"order_id": "A-21"}, by="manager"),
    ],
)
def test_the_payment_takes_only_an_approvers_approval_of_this_refund(ledger, signal):
    with pytest.raises(OperationError, match="no approver"):
        refund(Refund(**LARGE), context(ledger, signals=[signal]))
    assert ledger.paid() == {}
