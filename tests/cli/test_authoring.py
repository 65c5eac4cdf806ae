import json
from pathlib import Path

import jsonschema_rs
import pytest

from spectre import Program
from spectre.values.documents import parse
from tests.cli.project import order, payments

SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


def test_a_new_project_runs_on_its_own(spectre, monkeypatch):
    spectre("init", "my shop")
    monkeypatch.chdir("my shop")
    spectre("run", "refund.py", *order("A-17"), "--agent", "app.py:agent")
    assert payments() == ["A-17"]
    assert "spectre.cli" not in Path("app.py").read_text()


def test_a_new_projects_skill_names_a_schema_that_it_meets(spectre):
    spectre("init", "new")
    text = Path("new/support.yaml").read_text()
    wired = Path("new", text.splitlines()[0].removeprefix("# yaml-language-server: $schema="))
    schema = spectre("schema", "--kind", "skill", "--agent", "new/app.py:agent").data
    assert json.loads(wired.read_text()) == schema
    jsonschema_rs.validate(schema, parse(text).data)
    assert not jsonschema_rs.is_valid(schema, parse(text.replace("find_order", "drop_table")).data)


def test_each_program_of_the_skill_meets_the_program_schema(spectre):
    schema = spectre("schema").data
    refund, _ = programs = parse(Path("support.yaml").read_text()).data["programs"]
    assert [jsonschema_rs.is_valid(schema, each) for each in programs] == [True, True]
    assert not jsonschema_rs.is_valid(schema, refund | {"nodes": [{"id": "lookup", "kind": "shell"}]})


def test_init_overwrites_nothing(spectre):
    Path("app.py").write_text("mine")
    assert "app.py" in spectre("init", ".", status=2).err
    assert Path("app.py").read_text() == "mine"
    assert not Path("stubs.py").exists()


def test_check_shows_bounds_and_effects(spectre):
    out = spectre("check", "refund.yaml").out
    assert "at most 3 steps, 5 attempts, cost 3" in out
    assert ["refund", "reconcilable", "1", "1"] in [line.split() for line in out.splitlines()]
    result = spectre("check", "support.yaml", "--json").data
    assert (result["ok"], result["warnings"], result["bounds"]["calls"]["refund"]) == (True, [], 1)
    assert not Path("spectre.db").exists()
    assert not Path("shop.db").exists()


def test_a_warning_is_shown_and_does_not_refuse(spectre):
    Path("tight.yaml").write_text(Path("refund.yaml").read_text().replace("steps: 3", "steps: 2"))
    assert "warning: " in spectre("check", "tight.yaml").out


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("command", ["check", "run", "publish"])
def test_every_problem_is_shown_with_its_line(spectre, command, save):
    text = Path("refund.yaml").read_text().replace("find_order", "find_ordr").replace("next: done", "next: dne")
    Path("bad.yaml").write_bytes(save(text))
    result = spectre(command, "bad.yaml", status=2)
    shown = (result.out + result.err).splitlines()
    assert f"     7 | {text.splitlines()[6]}" in shown
    assert "    14 |     next: dne" in shown
    problems = spectre(command, "bad.yaml", "--json", status=2).data["error"]["problems"]
    assert {("unknown_operation", 7), ("unknown_node", 14)} <= {(each["code"], each["line"]) for each in problems}
    assert not Path("spectre.db").exists()


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_saved_on_windows_mean_the_same(spectre, save):
    digest = Program.load("refund.yaml").digest
    Path("saved.yaml").write_bytes(save(Path("refund.yaml").read_text()))
    Path("input.json").write_bytes(save('{"order_id": "A-17",\n"by": "Zoë"}\n'))
    assert spectre("check", "saved.yaml", "--json").data["digest"] == digest
    assert spectre("run", "saved.yaml", "--input", "@input.json", "--json").data["input"]["by"] == "Zoë"


def test_a_document_may_come_on_standard_input(spectre):
    assert spectre("check", "-", "--json", stdin=Path("refund.yaml").read_bytes()).data["ok"]


def test_graph_needs_no_agent_and_asks_which_work(spectre, monkeypatch):
    monkeypatch.delenv("SPECTRE_AGENT")
    diagram = spectre("graph", "refund.yaml").out
    assert diagram.startswith("flowchart TD\n")
    assert spectre("graph", "refund.yaml", "--json").data == {"mermaid": diagram}
    assert "--work: 'refund_order', 'triage'" in spectre("graph", "support.yaml", status=2).err
    assert "classify" in spectre("graph", "support.yaml", "--work", "triage").out


def test_an_invisible_character_is_visible_in_the_offending_line(spectre):
    Path("tab.yaml").write_text("nodes:\n\t- id:\u00a0pay\n", encoding="utf-8")
    assert r"2 | \t- id:\xa0pay" in spectre("check", "tab.yaml", status=2).out
