"""Scripts on the command line: each command takes one, and speaks of its lines and variables."""

import json
from pathlib import Path

import pytest

from tests.cli.project import order, payments
from tests.scripts.test_stubs import type_check

SHARES = """\
def shares(ids: list[str], share: Decimal = Decimal("0.5")):
    total, seen = Decimal(0), set()
    for id in at_most(3, ids):
        total += _cents(id) * share
        seen.add((id, 1))
    halves = each(_half, [total])
    wait("go")
    return halves[0] / len(ids[1:])


def _cents(id):
    return find_order(id).total_cents


def _half(amount):
    find_order("A-17")
    return amount / 2
"""
FAULTY = "def work(id: str):\n\tnote = '注文'; order = find_ordr(id)\n\tprint(note)\n"
SAVED_AS = {"plain": str.encode, "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")}


def test_an_editor_knows_the_operations_and_fields_of_a_new_project(spectre, project):
    spectre("init", "new")
    script = Path("new/refund.py").read_text()
    assert Path("new/stubs.py").read_text() == spectre("schema", "--stubs", "--agent", "new/app.py:agent").out
    Path("new/misspelt.py").write_text(script.replace("order.total_cents", "order.total_cent"))
    (said,) = type_check(project / "new", "--allow-incomplete-defs", "--allow-untyped-defs", "refund.py", "misspelt.py")
    assert said.startswith('misspelt.py:9: error: "Order" has no attribute "total_cent"; maybe "total_cents"?')


def test_the_stubs_are_one_document_with_json(spectre):
    assert spectre("schema", "--stubs", "--json").data == {"stubs": spectre("schema", "--stubs").out}


def test_every_command_takes_a_script(spectre, any_store):
    checked = spectre("check", "refund.py", "--json").data
    assert (checked["warnings"], checked["bounds"]["calls"]) == ([], {"find_order": 1, "refund": 1})
    assert '"line 4<br>if order.refunded#58;"' in spectre("graph", "refund.py").out
    assert "r completed at line 6 in" in spectre("run", "refund.py", *order("A-17"), "--id", "r").out
    assert payments() == ["A-17"]
    assert spectre("publish", "refund.py", "--json").data["skills"] == {"refund": 1}
    spectre("recordings", "r", "--output", "r.json")
    assert "line 3" in spectre("rehearse", "refund.py", *order("A-17"), "--recordings", "r.json").out
    assert spectre("replay", "refund.py", "--json").data["same"] == 1
    Path("refund.py").write_text(Path("refund.py").read_text().replace("if order", "if not order"))
    assert "now failed (not_refundable)" in spectre("replay", "refund.py", status=1).out


def test_a_script_may_come_on_standard_input(spectre):
    spectre("run", "-", *order("A-17"), stdin=Path("refund.py").read_bytes())


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("command", ["check", "run", "publish", "replay"])
def test_each_problem_has_its_file_line_column_and_source(spectre, command, save):
    Path("bad.py").write_bytes(save(FAULTY))
    result = spectre(command, "bad.py", status=2)
    shown = (result.out + result.err).splitlines()
    at = next(number for number, line in enumerate(shown) if line.startswith("bad.py:2:23: unknown_operation: "))
    assert shown[at + 1 : at + 3] == ["     2 |     note = '注文'; order = find_ordr(id)", f"       | {' ' * 27}^"]
    assert shown[at + 3].startswith("bad.py:3:2: unknown_name: ")


def test_a_long_line_is_cut_around_its_problem(spectre):
    Path("bad.py").write_text(f"def work():\n    return [{'1, ' * 500}missing]\n")
    _, source, caret, _ = spectre("check", "bad.py", status=2).out.splitlines()
    assert len(source) < 170 and source[caret.index("^") :] == "missing]"


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b"id: refund\n", b"x" * 300_000], ids=range(4))
@pytest.mark.parametrize("command", ["check", "graph"])
def test_a_py_file_that_is_no_script_is_refused(spectre, command, content):
    Path("odd.py").write_bytes(content)
    assert spectre(command, "odd.py", "--json", status=2).data["error"]["problems"]


def test_a_loop_is_told_by_its_lines_and_variables(spectre, any_store):
    Path("shares.py").write_text(SHARES)
    spectre("run", "shares.py", "--input", '{"ids": ["A-17"]}', "--id", "s", status=3)
    variables = {"ids": ["A-17"], "share": "0.5", "total": "2100.0", "seen": [["A-17", 1]], "halves": ["1050.0"]}
    view, shown = spectre("show", "s", "--json").data, spectre("show", "s").out
    assert view["line"] == 7 and variables.items() <= view["variables"].items()
    assert all(f"    {name} = {json.dumps(value)}\n" in shown for name, value in variables.items())
    assert spectre("list", "--json").data[0]["line"] == 7 and "line 7" in spectre("list").out

    entries = spectre("history", "s", "--json").data
    assert all("line" in entry for entry in entries)
    assert [entry["line"] for entry in entries if entry["kind"] == "result"] == [12]
    child = next(entry["child"] for entry in entries if "child" in entry)
    for text in (shown, spectre("history", "s").out, spectre("show", child).out):
        assert "$py" not in text and "#" not in text

    spectre("signal", "s", "go")
    failed = spectre("run", "shares.py", "--id", "s", status=1).out
    assert "s failed at line 8 in shares" in failed and "halves[0] / len(ids[1:])" in failed


def test_history_shows_a_key_that_is_no_string_without_its_tag(spectre):
    Path("keys.py").write_text("def keys(n: int = 7):\n    seen = {}\n    seen[n] = 1\n    return len(seen)\n")
    spectre("run", "keys.py", "--id", "k")
    assert 'key = "7"' in spectre("history", "k").out


def test_a_loop_keeps_the_lines_of_the_text_that_it_began_with(spectre):
    spectre("run", "refund.py", *order("A-20"), "--id", "old", status=3)
    Path("refund.py").write_text("# A comment changes no Program.\n" + Path("refund.py").read_text())
    spectre("run", "refund.py", *order("A-28"), "--id", "new", status=3)
    assert [spectre("show", id, "--json").data["line"] for id in ("old", "new")] == [6, 7]


def test_a_program_has_neither_lines_nor_variables(spectre):
    view = spectre("run", "refund.yaml", *order("A-17"), "--id", "r", "--json").data
    assert not {"line", "variables"} & {*view, *spectre("history", "r", "--json").data[0]}


def test_what_a_shorthand_needs_is_not_shown_as_a_variable(spectre):
    lines = ["seen = Counter()", "for text in map(str, [1]):", "    seen[text] += 1", "wait('go')", "return seen"]
    Path("tally.py").write_text("def tally():\n    " + "\n    ".join(lines))
    spectre("run", "tally.py", "--id", "t", status=3)
    assert spectre("show", "t", "--json").data["variables"] == {"seen": {"1": 1}, "text": "1"}


def test_replay_names_the_lines_where_a_changed_script_goes_another_way(spectre):
    source = "def size(n: int = 5):\n    if n > 3:\n        return 'large'\n    return 'small'\n"
    Path("size.py").write_text(source)
    spectre("run", "size.py")
    Path("size.py").write_text(source.replace("3", "9"))
    assert "was to line 3, now to line 4" in spectre("replay", "size.py", status=1).out
