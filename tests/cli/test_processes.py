import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import httpx
import pytest

from tests.cli.project import order, payments
from tests.support.building import eventually
from tests.support.postgres import free_port

A_DAY = "--lease-ms", "86400000"  # so that a loop goes on only if its lease was given back


def first_document(process):
    lines = [process.stdout.readline()]
    while lines[-1] not in ("}\n", ""):
        lines.append(process.stdout.readline())
    return json.loads("".join(lines))


def wait_for_line(stream, start):
    assert any(line.startswith(start) for line in stream)


@pytest.mark.usefixtures("any_store")
def test_a_run_killed_after_the_payment_is_continued_and_pays_once(spawn, spectre):
    process = spawn("run", "refund.yaml", *order("A-17"), "--id", "r", "--lease-ms", "2000", env={"SHOP_STALL": "600"})
    eventually(payments)
    process.kill()
    assert spectre("run", "refund.yaml", "--id", "r", "--json").data["output"]["payment_id"] == 1
    assert "by reconciler" in spectre("history", "r").out
    assert payments() == ["A-17"]


@pytest.mark.usefixtures("any_store")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_the_result_in_flight_and_gives_its_lease_back(spawn, spectre, number):
    process = spawn("run", "gated.json", "--id", "g", *A_DAY, "--json")
    eventually(Path("entered").exists)
    process.send_signal(number)
    wait_for_line(process.stderr, "Stopping")
    Path("gate").touch()
    view = json.loads(process.stdout.read())
    assert view["state"] == {"first": "through"}
    assert (process.wait(), view["status"]) in [(3, "running"), (0, "completed")]
    spectre("run", "gated.json", "--id", "g")
    assert Path("entered").read_text() == "once\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_worker_gives_back_the_lease_of_a_call_that_never_ends(spawn, spectre, number):
    spectre("run", "support.yaml", "--work", "refund_order", *order("A-20"), "--id", "big", status=3)
    spectre("approve", "big")
    process = spawn("worker", *A_DAY, "--grace-ms", "500", "--json", env={"SHOP_STALL": "600"})
    eventually(payments)
    process.send_signal(number)
    out, err = process.communicate()
    assert (process.returncode, json.loads(out)["interrupted"]) == (0, True)
    assert "Traceback" not in err
    assert "big completed" in spectre("worker", "--until-idle").out
    assert payments() == ["A-20"]


def test_a_second_interrupt_ends_it_at_once(spawn):
    process = spawn("run", "gated.json")
    eventually(Path("entered").exists)
    process.send_signal(signal.SIGINT)
    wait_for_line(process.stderr, "Stopping")
    process.send_signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT


def test_what_an_operation_prints_stays_out_of_the_json(spawn):
    out, err = spawn("run", "noisy.json", "--json").communicate()
    assert json.loads(out)["status"] == "completed"
    assert sorted(err.splitlines()) == ["from a child", "from print", "from the descriptor"]


def test_a_terminal_shows_the_operation_in_flight(spawn):
    ours, theirs = pty.openpty()
    process = spawn(
        "run", "gated.json", "--id", "[/x]", "--json", stderr=theirs, env={"TERM": "xterm", "COLUMNS": "99"}
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        seen = b""
        while b"[/x]: step 1, at first, calling gated" not in seen:
            seen += terminal.read(4096)
        Path("gate").touch()
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := terminal.read(4096):
                seen += chunk
    assert b'gated "through"' in seen
    assert json.loads(process.stdout.read())["status"] == "completed"


def test_reading_loads_no_extra(spectre):
    spectre("run", "hold.json", status=3)
    command = [sys.executable, "-X", "importtime", "-m", "spectre", "list"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "spectre.cli.loops" in loaded
    assert not loaded & {"fastapi", "psycopg", "pydantic_ai", "opentelemetry", "rich.console", "yaml"}


def test_the_demo_kills_a_worker_pays_once_and_leaves_nothing_behind(spawn, project):
    Path("temporary").mkdir()
    before = set(project.rglob("*"))
    process = spawn("demo", "--json", env={"TMPDIR": str(project / "temporary"), "SPECTRE_STORE": "mine.db"})
    out, err = process.communicate()
    report = json.loads(out)
    assert (process.returncode, err) == (0, "")
    assert report["crash"]["worker_status"] == -signal.SIGKILL
    assert [payment["order_id"] for payment in report["crash"]["payments"]] == ["A-18"]
    assert [report["refund"]["status"], report["crash"]["loop"]["status"], report["message"]["status"]] == [
        "completed"
    ] * 3
    assert report["approved"]["output"]["amount_cents"] == 10_001
    assert report["triage"] is None
    assert [(each["status"], each["state"]["refunds"]) for each in report["branches"]] == [
        ("active", 1),
        ("dormant", 2),
    ]
    assert set(project.rglob("*")) == before


def test_the_served_demo_has_an_approval_waiting(spawn):
    port = str(free_port())
    process = spawn("demo", "--serve", "--port", port, env={"SPECTRE_TOKEN": "a-token-that-the-user-chose"})
    told = "".join(takewhile(lambda line: not line.startswith("Token:"), process.stdout))
    assert "has 1 payment for A-18" in told
    assert "No model is configured" in told
    assert "a-token" not in told
    headers = {"Authorization": "Bearer a-token-that-the-user-chose"}
    answer = httpx.get(f"http://127.0.0.1:{port}/v1/loops?status=waiting", headers=headers, timeout=60, trust_env=False)
    assert "refund-order-A-20" in answer.text
    process.terminate()
    assert process.wait() == 0


def test_serve_makes_a_token_and_refuses_a_port_that_is_taken(spawn):
    port = str(free_port())
    process = spawn("serve", "--port", port, "--json")
    served = first_document(process)
    assert served["url"] == f"http://127.0.0.1:{port}/"
    with httpx.Client(base_url=served["url"], timeout=60, trust_env=False) as client:
        assert client.get("/v1/loops").status_code == 401
        assert client.get("/v1/loops", headers={"Authorization": f"Bearer {served['token']}"}).status_code == 200
    assert json.loads(spawn("serve", "--port", port, "--json").communicate()[0])["error"]["code"] == "cannot_listen"
    process.send_signal(signal.SIGINT)
    assert process.communicate() == ("", "")
    assert process.returncode == 0
