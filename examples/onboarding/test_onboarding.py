from pathlib import Path
from threading import Barrier

from examples.onboarding.app import Bank, agent
from spectre import OperationError, Runtime, Skill
from spectre.testing import replaced

SCRIPT = Path(__file__).with_name("onboard.py")


def onboard(bank, *documents, **operations):
    with Runtime(replaced(agent, operations), ":memory:", deps=bank) as runtime:
        return runtime.instance().run(Skill.load(SCRIPT), {"name": "Ada", "documents": list(documents)})


def test_the_whole_tree_is_bounded_before_it_runs():
    result = agent.check(SCRIPT)
    assert (result.problems, result.warnings) == ([], [])
    assert (result.bounds.calls["archive"], result.bounds.calls["issue_card"]) == (20, 1)


def test_a_bad_document_does_not_hold_up_the_others():
    bank = Bank()
    loop = onboard(bank, "passport.pdf", "blurred.jpg", "bill.pdf")
    account = loop.output["account"]
    assert (loop.output["send_again"], loop.children) == (["blurred.jpg"], {"completed": 2, "failed": 1})
    assert (bank.accounts, bank.cards) == ({account: {"passport.pdf": "identity", "bill.pdf": "address"}}, {account})


def test_the_two_checks_run_side_by_side():
    both = Barrier(2, timeout=5)

    def once_both_have_begun(answer):
        return lambda name: both.wait() in (0, 1) and answer

    checks = {"verify_identity": once_both_have_begun(True), "screen_sanctions": once_both_have_begun(False)}
    assert onboard(Bank(), "passport.pdf", **checks).status == "completed"


def test_a_failed_check_opens_nothing():
    loop = onboard(Bank(sanctioned={"Ada"}), "passport.pdf")
    assert (loop.error.code, loop.usage.attempts) == ("refused", 2)


def test_the_account_is_closed_again_if_no_document_will_do():
    bank = Bank()
    loop = onboard(bank, "blurred.jpg", "bill.pdf")
    assert (loop.error.code, loop.children, bank.accounts) == ("no_identity", {"completed": 1, "failed": 1}, {})


def test_the_account_is_closed_again_if_its_card_fails():
    def out_of_cards(account):
        raise OperationError("no_cards")

    bank = Bank()
    assert (onboard(bank, "passport.pdf", issue_card=out_of_cards).error.code, bank.accounts) == ("no_cards", {})
