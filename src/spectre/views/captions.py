"""A node in a few words."""

from collections.abc import Callable
from typing import assert_never

from spectre.errors import quote
from spectre.formulas.formula import Formula
from spectre.program.expressions import Expression, Fixed, Source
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
from spectre.views.text import clipped, duration

_LONGEST = 60


def caption(node: Node, escape: Callable[[str], str] = str) -> str:
    """`escape` is applied to whatever an author wrote."""
    match node:
        case Step() | Decide() | Infer():
            return f"{node.kind} {escape(node.operation_ref)}"
        case Each():
            return f"each {escape(node.operation_ref)}, at most {node.max_items:,}"
        case StepWork():
            return f"run {escape(node.work)}"
        case EachWork():
            return f"each run {escape(node.work)}, at most {node.max_items:,}"
        case Parallel():
            return f"{node.join} of {', '.join(map(escape, list(node.branches)[:5]))}"
        case Repeat():
            return f"repeat at most {node.max_iterations:,}"
        case Set():
            return f"{'append to' if node.append else 'set'} {escape('.'.join(node.save_as)) or 'the state'}"
        case When():
            return f"decide {escape(_brief(node.when))}"
        case Wait():
            if node.answers:
                return f"wait for {' or '.join(map(escape, list(node.answers)[:5]))}"
            if isinstance(node.timeout_ms, int):
                return f"wait {duration(node.timeout_ms)}"
            return (
                f"wait until {escape(_brief(node.until))}" if node.until else f"wait {escape(_brief(node.timeout_ms))}"
            )
        case Fail():
            return f"fail {escape(node.reason or _brief(node.code))}"
        case Switch() | Complete():
            return node.kind
        case _:
            assert_never(node)


def edge_label(edge: str, escape: Callable[[str], str] = str) -> str:
    if edge.startswith("cases."):
        return f"case {escape(edge.removeprefix('cases.'))}"
    if edge.startswith("signals."):
        return f"signal {escape(edge.removeprefix('signals.').removesuffix('.next'))}"
    return edge


def _brief(expression: Expression | None) -> str:
    if isinstance(expression, Fixed):
        return quote(expression.value)
    return clipped(str(expression), _LONGEST) if isinstance(expression, Formula | Source) else "a value"
