"""A Program as a Mermaid flowchart."""

import re
from typing import assert_never

from spectre.program.nodes import (
    Complete,
    Decide,
    Each,
    EachWork,
    Fail,
    Infer,
    Node,
    Parallel,
    Repeat,
    Set,
    Step,
    StepWork,
    Switch,
    Wait,
    When,
)
from spectre.program.program import Program
from spectre.views.captions import caption, edge_label
from spectre.views.scripts import source_by_node
from spectre.views.text import clipped, printable

_DESCRIPTION_LENGTH = 80
_MISHAPS = ("on_error", "on_timeout")
# Letters and digits, and a joiner between two of them. Mermaid reads `direction TB` even in quotes, and links `www.`.
_PLAIN = re.compile(r"[^\W_]|(?<=[^\W_])(?<!direction)(?<!www)[ ._-](?=[^\W_])", re.IGNORECASE)


def mermaid(program: Program) -> str:
    """Nodes are numbered, so that what an author wrote appears only in quoted labels."""
    keys = {name: f"n{index}" for index, name in enumerate(program.graph.order)}
    lines = ["flowchart TD", '    start((" ")) --> n0']
    written = source_by_node(program)
    for name, key in keys.items():
        node = program.nodes[name]
        left, right = _brackets(node)
        about = f"<br>{_text(clipped(node.description, _DESCRIPTION_LENGTH))}" if node.description else ""
        if name in written:
            label = f"line {program.lines[name]}<br>{_text(clipped(written[name], _DESCRIPTION_LENGTH))}"
        else:
            label = f"{_text(name)}<br>{caption(node, _text)}{about}"
        lines.append(f'    {key}{left}"{label}"{right}')
    for name, key in keys.items():
        for edge, target in program.nodes[name].edges().items():
            label = edge_label(edge, _text)
            lines.append(f'    {key} {"-.->" if edge in _MISHAPS else "-->"}|"{label}"| {keys[target]}')
    return "\n".join(lines) + "\n"


def _brackets(node: Node) -> tuple[str, str]:
    match node:
        case Step() | Set():
            return "[", "]"
        case Infer():
            return "(", ")"
        case Each() | EachWork() | StepWork() | Parallel():
            return "[[", "]]"
        case Decide() | When() | Switch():
            return "{", "}"
        case Repeat():
            return "{{", "}}"
        case Wait():
            return "[/", "/]"
        case Complete():
            return "([", "])"
        case Fail():
            return ">", "]"
        case _:
            assert_never(node)


def _text(text: str) -> str:
    """Every character that Mermaid, Markdown or HTML might read becomes an entity code."""
    shown = printable(text)
    return "".join(char if _PLAIN.match(shown, index) else f"#{ord(char)};" for index, char in enumerate(shown))
