import re
from random import Random

import pytest

from spectre import Program
from spectre.views.diagram import mermaid
from tests.analysis.programs import random_program
from tests.analysis.shop import document, step


def test_every_node_and_edge_is_drawn_with_its_label():
    for seed in range(50):
        program = random_program(Random(seed), 12)
        drawn = mermaid(program)
        names = dict(re.findall(r'^ +(n\d+)\W+"(\w+)<br>', drawn, re.MULTILINE))
        arrows = {(names[a], label, names[b]) for a, label, b in re.findall(r'(n\d+) \S+\|"(.*)"\| (n\d+)', drawn)}
        assert sorted(names.values()) == list(program.nodes)
        assert arrows == {
            (name, edge.replace("cases.", "case "), target)
            for name, node in program.nodes.items()
            for edge, target in node.edges().items()
        }


@pytest.mark.parametrize(
    "text",
    [
        'a"b',
        "x]) --> y",
        "`code`",
        "%%{init: {}}%%",
        "<img src=x>",
        "end",
        "direction TB",
        "$$x$$",
        "#35;",
        "**a** _b_",
    ],
)
def test_an_authors_text_stays_text(text):
    nodes = {"pick": {"kind": "switch", "value": "input", "cases": {text: text}}, text: step(text)}
    drawn = mermaid(Program.from_data(document(nodes)))
    labels = [line for label in re.findall(r'"([^"]*)"', drawn) for line in label.split("<br>")]
    assert all(re.fullmatch(r"([\w ]|#\d+;)*", label) and "direction " not in label for label in labels)
    shown = {re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) for label in labels}
    assert {text, f"step {text}", f"case {text}"} <= shown
