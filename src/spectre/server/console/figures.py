"""What pages work out from a Program: its drawing, its bounds, and a loop's use of its budget."""

from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from spectre.agent.agent import Agent
from spectre.analysis.bounds import Bounds
from spectre.contracts.authority import Limits
from spectre.formulas.formula import Formula
from spectre.program.nodes import When
from spectre.program.program import Program
from spectre.program.script_names import naming_at
from spectre.runtime.inspection import Particulars
from spectre.server.console.folding import folded
from spectre.server.console.layout import Layout, lay_out
from spectre.skills.works import work_view
from spectre.values.meter import charged
from spectre.views.captions import caption
from spectre.views.scripts import source_by_node
from spectre.views.summaries import Usage

_NODE = 20_000  # units of work


class Drawing(NamedTuple):
    layout: Layout
    texts: dict[str, tuple[str, str]]
    """Each node's name and caption."""


def drawing_of(program: Program) -> Drawing:
    return _drawing(program, program.source)


@lru_cache(16)
def _drawing(program: Program, source: str) -> Drawing:
    """Two scripts may give one Program, with different lines."""
    return Drawing(folded(lay_out(program)), _texts(program))


def _texts(program: Program) -> dict[str, tuple[str, str]]:
    """A script's test is shown alone, since its line may put a `not` before it."""
    texts, written = {}, source_by_node(program)
    for name, node in charged(program.nodes.items(), _NODE):
        said = written.get(name) or caption(node)
        if name in written and isinstance(node, When) and isinstance(node.when, Formula):
            said = naming_at(program, name)(node.when.tree).strip("`")
        texts[name] = f"line {program.lines[name]}, {node.kind}" if name in written else name, said
    return texts


def bounds_of(particulars: Particulars, agent: Agent | None) -> Bounds | None:
    contracts = agent.contracts if agent else {}
    return work_view(particulars.definition, particulars.skill, particulars.program, contracts, False).bounds


class Gauge(NamedTuple):
    name: str
    used: int | Decimal
    bound: int | Decimal | None
    limit: int | Decimal

    @property
    def most(self) -> int | Decimal:
        return self.limit if self.bound is None else min(self.bound, self.limit)

    @property
    def percent(self) -> float:
        return round(min(100, float(100 * self.used / self.most)), 1) if self.most else 0


def gauges(usage: Usage, bounds: Bounds | None, limits: Limits) -> list[Gauge]:
    return [
        Gauge(name, getattr(usage, name), getattr(bounds, name, None), getattr(limits, name))
        for name in ("steps", "attempts", "retries", "cost", "duration_ms")
    ]
