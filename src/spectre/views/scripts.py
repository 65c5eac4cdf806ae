"""A script's loop in the script's own terms: lines for nodes, and values with no tags."""

from typing import Protocol

from spectre.program.program import Program
from spectre.program.script_names import is_from_script, variables_of
from spectre.values.portable import Value
from spectre.views.excerpts import excerpt

_SMALL = 5_000  # characters


class Placed(Protocol):
    @property
    def node(self) -> str: ...

    @property
    def line(self) -> int | None: ...


def place(where: Placed) -> str:
    """Where a loop stands, or a history entry happened."""
    return where.node if where.line is None else f"line {where.line}"


def source_by_node(program: Program) -> dict[str, str]:
    """The text of each node's line. Empty unless the Program was compiled from a script."""
    text = [line.strip() for line in program.source.split("\n")]
    return {node: text[line - 1] for node, line in program.lines.items() if 0 < line <= len(text)}


def variables(program: Program, state: Value) -> dict[str, Value] | None:
    """None for a Program that is no script's."""
    found: dict[str, Value] = variables_of(program, state)
    return found if is_from_script(program) and type(state) is dict else None


def plain(value: Value) -> Value:
    """For what a script computed, and for what it passes to and from a `def` that runs as a child."""
    from spectre.formulas.packing import untagged

    return untagged(value)


def plain_key(key: Value) -> Value:
    """For a key or an index that a script computed."""
    return next(iter(plain({key: None}))) if type(key) is str else key


def plain_if_small(value: Value) -> Value:
    """For a page that shows many values, and only an excerpt of a large one."""
    return plain(value) if excerpt(value, _SMALL) == value else value
