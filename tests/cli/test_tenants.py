"""Several tenants on one store: a command reaches the one that is meant, or says where it looked."""

import signal
from pathlib import Path

import pytest

from tests.support.postgres import free_port

AGENT = """
from pathlib import Path

from spectre import Agent

agent = Agent("billing")


@agent.operation(side_effect="none")
def owed(customer: str) -> int:
    return int(Path("owed").read_text())
"""


@pytest.fixture(autouse=True)
def tenants(spectre, monkeypatch):
    Path("billing.py").write_text(AGENT)
    Path("dunning.py").write_text("def remind(customer: str):\n    return owed(customer)\n")
    monkeypatch.setenv("SPECTRE_AGENT", "billing.py:agent")
    for tenant in ("acme", "globex"):
        spectre("install", "dunning.py", "--instance", tenant)


def start(spectre, tenant, customer, work="remind", status=0):
    options = "--input", f'{{"customer": "{customer}"}}', "--id", customer, "--label", f"customer={customer}"
    return spectre("start", work, *options, "--instance", tenant, status=status)


def test_an_installed_work_is_started_once_and_left_to_a_worker(spectre):
    Path("owed").write_text("7")
    assert "spectre start remind --instance acme" in spectre("run", "remind", "--instance", "acme", status=2).err
    for _ in range(2):
        assert "It needs a worker" in start(spectre, "acme", "c1").out
    spectre("worker", "--until-idle")
    (loop,) = spectre("list", "--all", "--label", "customer=c1", "--json").data
    assert spectre("show", loop["id"], "--instance", "acme", "--json").data["output"] == 7


def test_a_start_that_finds_no_work_says_why(spectre):
    assert "check its id, or install" in start(spectre, "acne", "c1", status=2).err
    assert "has no Work 'pay'" in start(spectre, "acme", "c1", "pay", status=2).err
    Path("other.py").write_text(Path("dunning.py").read_text())
    spectre("install", "other.py", "--instance", "acme")
    assert "write 'dunning/remind' or 'other/remind'" in start(spectre, "acme", "c1", status=2).err


def test_a_keyword_for_an_operation_of_one_string_is_explained(spectre):
    for value in ("customer", "customer.lower()"):
        Path("named.py").write_text(f"def remind(customer: str):\n    return owed(customer={value})\n")
        assert "give the value alone, without the name 'customer'" in spectre("check", "named.py", status=2).out


def test_a_failed_loop_shows_its_repair_until_it_has_a_rerun(spectre):
    start(spectre, "acme", "c1")
    start(spectre, "globex", "c1")
    spectre("worker", "--until-idle")
    told = spectre("show", "c1", "--instance", "acme").out
    assert "spectre rerun c1 --instance acme" in told and "traceback" in told
    assert "No loop matches on the Instance default" in spectre("rerun", "--status", "failed").out
    spectre("rerun", "c1", "--instance", "acme")
    assert "spectre rerun" not in spectre("show", "c1", "--instance", "acme").out
    rows = spectre("list", "--all", "--status", "failed").out.splitlines()[1:]
    assert {row.split()[0]: "has a rerun" in row for row in rows} == {"acme": True, "globex": False}


def test_a_customer_is_erased_on_every_instance(spectre, any_store):
    for tenant in ("acme", "globex"):
        spectre("install", "dunning.py", "--instance", tenant)
        start(spectre, tenant, "c1")
    start(spectre, "acme", "c2")
    erase = "erase", "--label", "customer=c1"
    assert "No loop matches on the Instance default. --all" in spectre(*erase).out
    for wrong in ([], ["c1"]):
        assert "--label" in spectre("erase", "--all", *wrong, status=2).err
    foreseen = spectre(*erase, "--all", "--dry-run", "--json").data
    assert {name: report["erased"] for name, report in foreseen.items()} == {"acme": ["c1"], "globex": ["c1"]}
    told = spectre(*erase, "--all").out
    assert told.splitlines() == [f"Erased 1 loop on the Instance {name}." for name in ("acme", "globex")]
    assert [loop["id"] for loop in spectre("list", "--all", "--json").data] == ["c2"]
    assert "pruned or erased" in spectre("show", "c1", "--instance", "acme", status=2).err
    assert "any Instance" in spectre(*erase, "--all").out


def test_serve_says_what_becomes_of_its_loops(spectre, spawn):
    start(spectre, "acme", "c1")
    process = spawn("serve", "--port", str(free_port()))
    assert any(process.stdout.readline().startswith("acme/c1 failed at line 2") for _ in range(3))
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
