"""The functions that only scripts have."""

import ast

from spectre.formulas.tree import Node
from spectre.scripts.lowering import gathering, inferring, loops, waits
from spectre.scripts.lowering.builder import Builder
from spectre.scripts.names import is_race_over_items


def lower(build: Builder, expression: ast.Call, name: str) -> Node:
    match name:
        case "each":
            return gathering.each(build, expression)
        case "first" if is_race_over_items(expression):
            return gathering.race(build, expression)
        case "parallel" | "first":
            return gathering.parallel(build, expression, name)
        case "infer":
            return inferring.lower(build, expression)
        case "at_most":
            return loops.checked_items(build, expression)
    return waits.lower(build, expression, name)
