"""A node in a few words."""

from collections.abc import Callable
from typing import assert_never

from spectre.program.nodes import Complete, Decide, Each, Fail, Infer, Node, Repeat, Step, Switch, Wait
from spectre.views.text import duration


def caption(node: Node, escape: Callable[[str], str] = str) -> str:
    """`escape` is applied to whatever an author wrote."""
    match node:
        case Step() | Decide() | Infer():
            return f"{node.kind} {escape(node.operation_ref)}"
        case Each():
            return f"each {escape(node.operation_ref)}, at most {node.max_items:,}"
        case Repeat():
            return f"repeat at most {node.max_iterations:,}"
        case Wait():
            return f"wait for {escape(node.signal)}" if node.signal else f"wait {duration(node.timeout_ms or 0)}"
        case Fail():
            return f"fail {escape(node.reason)}"
        case Switch() | Complete():
            return node.kind
        case _:
            assert_never(node)
