"""A script's source, coloured, with what a loop did on each line."""

import keyword
import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from markupsafe import Markup, escape

from spectre.program.program import Program
from spectre.server.console.formats import span, visible
from spectre.values.meter import charged
from spectre.views.timelines import Row, Timeline

# No closing quote is required, so nothing is ever read twice.
_TOKEN = re.compile(
    r"""(?P<remark>\#.*)
      | (?P<string>(?P<long>'''|\"\"\")(?:\\[\s\S]|(?!(?P=long))[\s\S])*+(?P=long)?
                  |(?P<short>['"])(?:\\[\s\S]|(?!(?P=short)).)*+(?P=short)?)
      | (?P<literal>\d[\w.]*+|(?:True|False|None)\b)
      | (?P<word>\w++)
      | (?P<other>[^\w\#'"]++)""",
    re.VERBOSE,
)
_PIECE = 3_000  # units of work


class Line(NamedTuple):
    number: int
    indent: str
    text: Markup
    was_run: bool = False
    calls: list[Row] = []


def lines_of(source: str) -> list[Line]:
    """A line's indent is apart, so that a long one wraps under itself."""
    lines = enumerate(_coloured(source), 1)
    return [Line(number, " " * (len(text) - len(text.lstrip(" "))), text.lstrip(" ")) for number, text in lines]


def lines_run(program: Program, told: Timeline) -> list[Line]:
    run, calls = {program.lines.get(node) for node in told.trail.arrivals}, defaultdict(list)
    for row in told.rows:
        if row.has_input or row.entry.kind == "signalled":
            calls[row.entry.line].append(row)
    return [line._replace(was_run=line.number in run, calls=calls[line.number]) for line in lines_of(program.source)]


@lru_cache(16)
def _coloured(source: str) -> list[Markup]:
    pieces = []
    for token in charged(list(_TOKEN.finditer(source.rstrip().expandtabs(4))), _PIECE):
        kind = "key" if keyword.iskeyword(token["word"] or "") else token.lastgroup or ""
        parts = token[0].split("\n")
        pieces.append(
            "\n".join(escape(visible(part)) if kind in ("word", "other") else span(kind, part) for part in parts)
        )
    return list(map(Markup, "".join(pieces).split("\n")))
