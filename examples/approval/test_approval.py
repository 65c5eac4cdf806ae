from pathlib import Path

import pytest

from examples.approval.app import Ledger, Refund, agent, refund
from spectre import Invalid, OperationError, Program, Runtime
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
    assert (loop.waiting.signal, ledger.paid()) == ("decision", {})
    shop.signal_loop(loop.id, "decision", APPROVE, wait_id=loop.waiting.wait_id, by="manager")
    assert (shop.wait_loop(loop.id).output, ledger.paid()) == (LARGE, {"A-20": 24_900})


def test_a_rejected_refund_is_not_paid(shop, ledger):
    loop = shop.run(REFUND, LARGE)
    with pytest.raises(Invalid, match="verdict"):
        shop.signal_loop(loop.id, "decision", APPROVE | {"verdict": "maybe"}, by="manager")
    shop.signal_loop(loop.id, "decision", APPROVE | {"verdict": "reject"}, by="manager")
    assert (shop.wait_loop(loop.id).error.code, ledger.paid()) == ("rejected", {})


def test_a_request_lapses_after_two_days(shop, ledger, clock):
    loop = shop.run(REFUND, LARGE)
    clock.advance(days=2)
    assert (shop.wait_loop(loop.id).error.code, ledger.paid()) == ("unanswered", {})


def test_an_author_who_goes_round_the_approval_is_refused_by_the_payment(shop, ledger):
    careless = Program.parse(SOURCE.replace("on_true: ask, on_false: pay", "on_true: pay, on_false: ask"))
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
