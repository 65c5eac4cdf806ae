"""A Program as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Mapping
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


def mermaid(program: Program, siblings: Mapping[str, Program] = {}, skill_id: str = "") -> str:
    """`siblings` are the Works of its Skill. Each that it can run is drawn once, in a box.

    Nodes and boxes are numbered, so that what an author wrote appears only in quoted labels.
    """
    callees = {f"{skill_id}/{id}": callee for id, callee in siblings.items()} | dict(siblings)
    lines, links = ["flowchart TD", '    start((" ")) --> n0'], []
    drawn, boxes = [program], {program.id: ""}
    for work in drawn:
        box, runs = boxes[work.id], dict[str, str]()
        body = [f"    {line}" for line in _lines(work, box, runs)]
        lines += [f'    subgraph {box}["{_text(work.id)}"]', *body, "    end"] if box else body
        for key, written in runs.items():
            if (callee := callees.get(written)) and callee is not program:
                if callee.id not in boxes:
                    boxes[callee.id] = f"w{len(drawn)}"
                    drawn.append(callee)
                links.append(f"    {key} -.-o {boxes[callee.id]}")
    return "\n".join(lines + links) + "\n"


def _lines(program: Program, box: str, runs: dict[str, str]) -> Iterator[str]:
    """One Work's nodes and edges. `runs` is given the Work that each node or branch runs, by its key."""
    keys = {name: f"{box}n{index}" for index, name in enumerate(program.graph.order)}
    written = source_by_node(program)
    for name, key in keys.items():
        node = program.nodes[name]
        left, right = _brackets(node)
        about = f"<br>{_text(clipped(node.description, _DESCRIPTION_LENGTH))}" if node.description else ""
        if name in written:
            label = f"line {program.lines[name]}<br>{_text(clipped(written[name], _DESCRIPTION_LENGTH))}"
        else:
            label = f"{_text(name)}<br>{caption(node, _text)}{about}"
        yield f'{key}{left}"{label}"{right}'
        if isinstance(node, StepWork | EachWork):
            runs[key] = node.work
        elif isinstance(node, Parallel):
            yield f'{key}j(("{node.join}"))'
            for index, (branch, step) in enumerate(zip(node.branches, program.branch_steps[name], strict=True)):
                left, right = _brackets(step)
                yield f'{key} -->|"{_text(branch)}"| {key}b{index}{left}"{caption(step, _text)}"{right} --> {key}j'
                if isinstance(step, StepWork):
                    runs[f"{key}b{index}"] = step.work
    for name, key in keys.items():
        source = f"{key}j" if isinstance(program.nodes[name], Parallel) else key
        for edge, target in program.nodes[name].edges().items():
            yield f'{source} {"-.->" if edge in _MISHAPS else "-->"}|"{edge_label(edge, _text)}"| {keys[target]}'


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
