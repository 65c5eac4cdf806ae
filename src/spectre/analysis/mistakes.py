"""Paths that are legal, and most likely not what their author meant."""

import re

from spectre.errors import Problems, join, quote
from spectre.program.expressions import sources_in
from spectre.program.program import Program
from spectre.values.paths import Path

_NOT_A_KEY = re.compile(r"\[|[<>]|[=!]=| [-+*/] ")


def check_mistakes(program: Program, warnings: Problems) -> None:
    def check_written(path: Path, at: str) -> None:
        if path and path[0] == "state":
            meant = quote(join(*path[1:])) if path[1:] else "[], for the whole state"
            warnings.add(at, "unlikely_path", f"is already a path inside the state; did you mean {meant}?")

    for path in program.mutable_paths:
        check_written(path, join(program.at, "mutable_paths"))
    for node in program.nodes.values():
        place = program.places[node.id]
        for field, written in node.writes().items():
            check_written(written, join(place, field))
        for field, expression in node.reads().items():
            for source in sources_in(expression):
                if key := next(filter(_NOT_A_KEY.search, source.path), None):
                    message = f"{quote(key)} is read as one key: an index is written `.0`, and there are no operators"
                    warnings.add(join(place, field), "unlikely_path", message)
