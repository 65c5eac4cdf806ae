from pathlib import Path

import pytest

from spectre import digest
from spectre.cli.shop.app import ORDERS
from tests.cli.project import order, payments, write_version_2

pytestmark = pytest.mark.usefixtures("any_store")
SUPPORT = "support.yaml", "--work", "refund_order"


def test_rehearse_takes_what_recordings_prints_and_calls_nothing(spectre, monkeypatch):
    spectre("run", *SUPPORT, *order("A-20"), "--id", "big", status=3)
    spectre("approve", "big")
    view = spectre("run", *SUPPORT, "--id", "big", "--json").data
    monkeypatch.delenv("SPECTRE_AGENT")
    printed = spectre("recordings", "big").out
    spectre("recordings", "big", "--output", "big.json")
    report = spectre("rehearse", *SUPPORT, *order("A-20"), "--recordings", "big.json", "--json").data
    assert (report["status"], report["final_state_digest"]) == ("completed", digest(view["state"]))
    piped = spectre("rehearse", *SUPPORT, *order("A-20"), "--recordings", "-", stdin=printed.encode("utf-16"))
    assert report["digest"] in piped.out
    assert (
        "missing_recording" in spectre("rehearse", *SUPPORT, *order("A-17"), "--recordings", "big.json", status=2).err
    )
    assert payments() == ["A-20"]


def test_a_rehearsed_failure_exits_as_the_loop_did(spectre):
    spectre("run", "refund.yaml", *order("B-1"), "--id", "lost", status=1)
    spectre("recordings", "lost", "-o", "lost.json")
    assert (
        "unknown_order" in spectre("rehearse", "refund.yaml", *order("B-1"), "--recordings", "lost.json", status=1).out
    )


def test_a_lower_limit_reports_exactly_the_loops_above_it(spectre):
    spectre("activate", spectre("publish", "support.yaml", "--json").data["ref"], "--init", "support:support/1={}")
    for id, _, cents in ORDERS:
        spectre("send", f"refund order {id}", "--id", id, status=3 if cents > 10_000 else 0)
        if cents > 10_000:
            spectre("approve", id)
    spectre("worker", "--until-idle")
    paid = payments()
    assert spectre("replay", "support.yaml", "--json").data["same"] == len(ORDERS)

    write_version_2(limit=5_000)
    report = spectre("replay", "support2.yaml", "--json", status=1).data
    above = sorted(id for id, _, cents in ORDERS if cents > 5_000)
    assert sorted(loop["id"] for loop in report["changed"] + report["needs_live"]) == above
    assert len(above) == len(ORDERS) - report["same"] == 7
    out = spectre("replay", "support2.yaml", status=1).out
    assert "changed: 7 loops of refund_order" in out
    assert "was to 'pay', now to 'refer'" in out
    assert payments() == paid


def test_replay_is_narrowed_by_its_filters(spectre):
    spectre("run", "refund.yaml", *order("A-17"))
    spectre("run", "refund.yaml", *order("A-17"), "--instance", "acme", status=1)
    spectre("publish", "refund.yaml")

    def total(*options):
        return spectre("replay", *options, "--json").data["total"]

    assert total("refund.yaml") == total("--candidate", "refund_order@1") == total("refund.yaml", "--since", "1h") == 2
    for narrowing in [("--instance", "acme"), ("--status", "completed"), ("--limit", "1")]:
        assert total("refund.yaml", *narrowing) == 1
    assert total("refund.yaml", "--since", "2999-01-01") == total("refund.yaml", "--work", "triage") == 0
    Path("other.yaml").write_text(Path("refund.yaml").read_text().replace("not_refundable", "refused"))
    assert "was failed (not_refundable), now failed (refused)" in spectre("replay", "other.yaml", status=1).out


def test_a_replay_that_matches_no_loop_says_that_nothing_was_compared(spectre):
    spectre("publish", "refund.yaml")
    for options in [(), ("--json",)]:
        assert "nothing was compared" in spectre("replay", "refund.yaml", *options).err


def test_replay_names_the_calls_that_a_new_rule_would_have_stopped(spectre):
    for id in ("A-17", "A-19"):
        spectre("run", "support.yaml", "--work", "refund_order", "--input", f'{{"order_id": "{id}"}}', "--id", id)
    rule = '{"require_approval": {"refund": "= input.amount_cents > 5000"}}'
    told = spectre("replay", "--authority", rule, status=1).out
    assert "1 same" in told and "stopped 1 call" in told and "an approval of 'refund'" in told
    (loop,) = spectre("replay", "support.yaml", "--authority", rule, "--json", status=1).data["needs_live"]
    assert [(call["loop_id"], call["rule"]) for call in loop["stopped_calls"]] == [("A-19", "require_approval")]
    assert "did you mean 'refund'" in spectre("replay", "--authority", '{"allow_if": {"refnd": false}}', status=2).err
