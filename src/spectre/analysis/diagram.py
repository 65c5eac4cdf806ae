"""A Program as a Mermaid flowchart."""

import re

from spectre.program.nodes import CallNode, Each, Fail, Node, Repeat, Wait, edges
from spectre.program.program import Program

_SHAPES = {
    "step": ("[", "]"),
    "infer": ("(", ")"),
    "each": ("[[", "]]"),
    "decide": ("{", "}"),
    "switch": ("{", "}"),
    "repeat": ("{{", "}}"),
    "wait": ("[/", "/]"),
    "complete": ("([", "])"),
    "fail": (">", "]"),
}
_MISHAPS = ("on_error", "on_timeout")
# Letters and digits, and a joiner between two of them. Mermaid reads `direction TB` even in quotes, and links `www.`.
_PLAIN = re.compile(r"[^\W_]|(?<=[^\W_])(?<!direction)(?<!www)[ ._-](?=[^\W_])", re.IGNORECASE)


def mermaid(program: Program) -> str:
    """Nodes are numbered, so that what an author wrote appears only in quoted labels."""
    keys = {name: f"n{index}" for index, name in enumerate(program.graph.order)}
    lines = ["flowchart TD", '    start((" ")) --> n0']
    for name, key in keys.items():
        node = program.nodes[name]
        left, right = _SHAPES[node.kind]
        lines.append(f'    {key}{left}"{_text(name)}<br>{_caption(node)}"{right}')
    for name, key in keys.items():
        for edge, target in edges(program.nodes[name]).items():
            label = f"case {_text(edge.removeprefix('cases.'))}" if edge.startswith("cases.") else edge
            lines.append(f'    {key} {"-.->" if edge in _MISHAPS else "-->"}|"{label}"| {keys[target]}')
    return "\n".join(lines) + "\n"


def _caption(node: Node) -> str:
    match node:
        case Each():
            return f"each {_text(node.operation_ref)}, at most {node.max_items}"
        case Repeat():
            return f"repeat at most {node.max_iterations}"
        case Wait(signal=None):
            return f"wait {node.timeout_ms} ms"
        case Wait(signal=str(signal)):
            return f"wait for {_text(signal)}"
        case Fail():
            return f"fail {_text(node.reason)}"
    return f"{node.kind} {_text(node.operation_ref)}" if isinstance(node, CallNode) else node.kind


def _text(text: str) -> str:
    """Every character that Mermaid, Markdown or HTML might read becomes an entity code."""
    shown = text if text.isprintable() else repr(text)[1:-1]
    return "".join(char if _PLAIN.match(shown, index) else f"#{ord(char)};" for index, char in enumerate(shown))
