import json
from pathlib import Path

import pytest

from spectre import Runtime
from tests.cli.project import advised, order, payments

pytestmark = pytest.mark.usefixtures("any_store")


def ids(result):
    return [loop["id"] for loop in result.data]


def test_the_exit_status_says_how_the_loop_stands(spectre):
    done = spectre("run", "refund.yaml", *order("A-17"), "--json").data
    assert done["output"] == {"payment_id": 1, "order_id": "A-17", "amount_cents": 4200}
    assert "not_refundable" in spectre("run", "refund.yaml", *order("A-17"), "--id", "again", status=1).out
    spectre("run", "refund.yaml", status=2)
    spectre("run", "hold.json", "--id", "held", status=3)
    assert spectre("show", "again", "--json").data["status"] == "failed"
    assert spectre("stop", "held", "--json").data["status"] == "stopped"
    spectre("run", "hold.json", "--id", "held", status=1)


def test_an_id_that_is_run_again_is_the_same_loop(spectre):
    first = spectre("run", "refund.yaml", *order("A-17"), "--id", "r", "--json").data
    assert spectre("run", "refund.yaml", *order("A-17"), "--id", "r", "--json").data == first
    assert spectre("run", "refund.yaml", "--id", "r", "--json").data == first
    refusal = spectre("run", "refund.yaml", *order("A-18"), "--id", "r", "--json", status=2).data
    assert refusal["error"]["code"] == "id_taken"
    assert payments() == ["A-17"]


def test_run_drives_only_its_own_loop_and_a_worker_drives_the_rest(spectre):
    spectre("run", "support.yaml", "--work", "refund_order", *order("A-20"), "--id", "big", status=3)
    spectre("approve", "big")
    spectre("run", "refund.yaml", *order("A-17"))
    assert payments() == ["A-17"]
    assert spectre("worker", "--until-idle", "--json").data == {"loops": {"completed": 1}, "interrupted": False}
    assert payments() == ["A-17", "A-20"]


@pytest.mark.parametrize("id", ["plain", "it's $(here) & *", "--json"])
@pytest.mark.parametrize(
    ("way", "status", "state"),
    [
        ("--result", "completed", {"mail": "by hand"}),
        ("--retry", "completed", {"mail": "sent"}),
        ("--error", "failed", {}),
    ],
)
def test_a_blocked_loop_prints_commands_that_unblock_it(spectre, monkeypatch, store, id, way, status, state):
    monkeypatch.delenv("SPECTRE_STORE")
    monkeypatch.delenv("SPECTRE_AGENT")
    place = "--agent", "more.py:agent", "--store", store, "--instance", "big co"
    out = spectre("run", "mail.json", f"--id={id}", *place, status=3).out
    assert "outcome_unknown" in out
    assert "the server hung up" in out
    Path("mail-is-up").touch()
    spectre(*advised(out, way, "by hand"))
    spectre("worker", "--until-idle", *place)
    view = spectre("show", *place, "--json", "--", id).data
    assert (view["status"], view["state"]) == (status, state)


def test_each_blocked_item_gets_commands_of_its_own(spectre):
    out = spectre("run", "mail_each.json", "--input", '{"to": ["a", "b"]}', "--id", "m", status=3).out
    for result in ("first", "second"):
        out = spectre(*advised(out, "--result", result)).out
    assert spectre("run", "mail_each.json", "--id", "m", "--json").data["state"]["m"] == ["first", "second"]


def test_a_resolution_must_meet_the_operations_contract(spectre):
    spectre("run", "mail.json", "--id", "m", status=3)
    spectre("resolve", "m", "--result", "7", status=2)
    spectre("resolve", "m", status=2)
    assert spectre("show", "m", "--json").data["status"] == "blocked"


def test_a_waiting_loop_prints_the_signal_that_answers_it(spectre):
    out = spectre("run", "ask.json", "--id", "asks", status=3).out
    assert "boolean" in spectre(*advised(out, "signal", "yes"), status=2).err
    out = spectre(*advised(out, "signal", False), "--payload", "-", "--by", "support-lead", stdin=b"false").out
    assert "asks completed" in spectre(*advised(out, "worker")).out
    assert "false by support-lead" in spectre("history", "asks").out


def test_the_shop_pays_a_large_refund_only_once_a_person_has_approved_it(spectre):
    out = spectre("run", "refund.py", *order("A-20"), "--id", "big", status=3).out
    spectre(*advised(out, "reject"))
    assert "approval_denied" in spectre("worker", "--until-idle").out
    out = spectre("run", "refund.yaml", *order("A-25"), status=3).out
    assert payments() == []
    spectre(*advised(out, "approve"))
    spectre("worker", "--until-idle")
    assert payments() == ["A-25"]


def test_a_loop_is_paused_amended_and_resumed_with_no_agent(spectre, monkeypatch):
    spectre("run", "hold.json", "--id", "h", status=3)
    monkeypatch.delenv("SPECTRE_AGENT")
    out = spectre("pause", "h").out
    assert spectre(*advised(out, "resume"), "--json").data["status"] == "waiting"
    revision = str(spectre("pause", "h", "--json").data["revision"])
    assert "mutable" in spectre("amend", "h", "--set", "total=1", status=2).err
    spectre("amend", "h", "--set", "note.a=1", "--expected-revision", "0", status=2)
    changes = "--set", 'note.a="x=y"', "--set", "note.b=[1]"
    view = spectre("amend", "h", *changes, "--expected-revision", revision, "--json").data
    assert (view["status"], view["state"]) == ("waiting", {"note": {"a": "x=y", "b": [1]}})
    assert [entry["kind"] for entry in spectre("history", "h", "--last", "2", "--json").data] == ["amended", "resumed"]


def test_a_rerun_starts_from_the_failed_step_and_repeats_no_effect_unasked(spectre):
    spectre("run", "picky.json", "--id", "first", status=1)
    Path("mended").touch()
    spectre("rerun", "first", "--new-id", "second")
    spectre("run", "refund.yaml", *order("A-17"), "--id", "paid")
    assert "--repeat-effects" in spectre("rerun", "paid", "--from-step", "pay", status=2).err
    spectre("rerun", "paid", "--from-step", "3", "--repeat-effects")
    spectre("worker", "--until-idle")
    assert spectre("show", "second", "--json").data["status"] == "completed"
    assert payments() == ["A-17", "A-17"]


def test_list_filters_pages_and_finds_all_that_waits_for_a_person(spectre):
    spectre("run", "refund.yaml", *order("A-17"), "--id", "done")
    spectre("run", "hold.json", "--id", "held", status=3)
    spectre("run", "mail.json", "--id", "stuck", "--instance", "acme", status=3)
    assert ids(spectre("list", "--json")) == ["held", "done"]
    assert ids(spectre("list", "--all", "--json")) == ["stuck", "held", "done"]
    assert ids(spectre("list", "--status", "completed", "--status", "failed", "--json")) == ["done"]
    assert ids(spectre("list", "--work", "refund_order", "--json")) == ["done"]
    assert ids(spectre("list", "--attention", "--json")) == ["stuck", "held"]
    assert ids(spectre("list", "--attention", "--instance", "acme", "--json")) == ["stuck"]
    assert ids(spectre("list", "--attention", "--after", "stuck", "--json")) == ["held"]
    assert "There are more" in spectre("list", "--limit", "1").err
    assert "outcome_unknown" in spectre("list", "--attention").out


def test_json_is_the_runtimes_own_view(spectre, store):
    printed = spectre("run", "refund.yaml", *order("A-17"), "--id", "r", "--json").data
    with Runtime(None, store) as runtime:
        assert printed == runtime.instance().loop("r").to_data()


def test_other_peoples_text_is_neither_markup_nor_an_escape(spectre):
    hostile = "[bold red]x[/] [/oops] :smile: \x1b[2J\x9b\x07\u202e\nforged line"
    given = json.dumps({"complaint": hostile})
    outputs = [spectre("run", "picky.json", "--input", given, "--id", "[/id]", status=1).out]
    outputs += [spectre(*command).out for command in [("show", "[/id]"), ("history", "[/id]"), ("list",)]]
    Path("bad.yaml").write_text(f"id: x\n{json.dumps(hostile)}: 1\n")
    outputs += [spectre("check", "bad.yaml", status=2).out, spectre("show", "[/id]", "--json").out]
    for out in outputs:
        assert "[bold red]x[/] [/oops] :smile: " in out
        assert all(line.isprintable() and not line.startswith("forged") for line in out.split("\n"))
