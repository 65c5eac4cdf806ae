"""How the command line shows formulas, descriptions and waits with several signals."""

import shlex
from pathlib import Path

import pytest

WORK = """
id: share
version: 1
description: "Share it out.\\e[31m"
entry: half
budget: auto
nodes:
  half: {kind: set, value: "= input.cents // 2", save_as: half, next: ask, description: "Rounded <b>down</b>"}
  ask: {kind: wait, signals: {go: {next: split}, cancel: {next: done}}}
  split: {kind: each, operation: core.value, items: [1, 0], input: "= state.half // item", max_items: 2, next: done}
  done: {kind: complete}
"""


@pytest.fixture(autouse=True)
def work(project):
    Path("share.yaml").write_text(WORK)


def test_descriptions_are_shown_as_text(spectre):
    assert "  Share it out.\\x1b[31m\n" in spectre("check", "share.yaml").out
    diagram = spectre("graph", "share.yaml").out
    assert "half<br>set half<br>Rounded#32;#60;b#62;down" in diagram and '|"signal cancel"|' in diagram


def test_each_signal_is_offered_and_the_history_has_the_formulas_values(spectre):
    out = spectre("run", "share.yaml", "--input", '{"cents": 9}', "--id", "it", status=3).out
    offered = {words[3]: words for line in out.splitlines() if "--wait-id" in line for words in [shlex.split(line)]}
    assert offered.keys() == {"go", "cancel"}
    spectre(*["null" if word == "JSON" else word for word in offered["go"][1:]])
    spectre("worker", "--until-idle")
    rows = [" ".join(line.split()[3:]) for line in spectre("history", "it").out.splitlines()]
    assert {"half computed value = 4", "split computed [0] input = 4"} <= set(rows)
    assert any(row.startswith("split formula_failed [1] `state.half // item` raised") for row in rows)
