"""What a loop's page works out from its Program and history: the path, the timeline and the budget."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from spectre.agent.agent import Agent
from spectre.analysis.bounds import Bounds
from spectre.program.program import Program
from spectre.server.console.layout import Layout, lay_out
from spectre.values.portable import Value
from spectre.views.history import HistoryEntry
from spectre.views.summaries import Usage

_CACHED_PROGRAMS = 64
_OUTCOMES = ("result", "error", "unknown", "invalid_result")


class Overview(NamedTuple):
    layout: Layout
    bounds: Bounds | None


class OverviewCache:
    """A Program's layout and bounds are the same for all its loops, so they are worked out once."""

    def __init__(self, agent: Agent | None) -> None:
        self._agent = agent
        self.of = lru_cache(_CACHED_PROGRAMS)(self._overview)

    def _overview(self, program: Program) -> Overview:
        return Overview(lay_out(program), self._agent.check(program).bounds if self._agent else None)


class Trail(NamedTuple):
    arrivals: Counter[str]
    links: set[tuple[str, str]]


def trail(history: Sequence[HistoryEntry], current: str) -> Trail:
    nodes = [entry.node for entry in history if entry.kind == "arrived"]
    path = nodes if nodes[-1:] == [current] else [*nodes, current]  # it may not have arrived there yet
    return Trail(Counter(nodes), set(pairwise(path)))


def timeline(history: Sequence[HistoryEntry], program: Program) -> list[HistoryEntry]:
    """The history, with each intent merged into its outcome, and with no computed values or arrivals but at waits."""
    shown: list[HistoryEntry] = []
    in_flight: dict[str | None, int] = {}
    for entry in history:
        if entry.kind in _OUTCOMES and entry.attempt_id in in_flight and not entry.by:
            index = in_flight.pop(entry.attempt_id)
            shown[index] = replace(entry, at=shown[index].at)
        elif entry.kind != "computed" and (entry.kind != "arrived" or program.nodes[entry.node].kind == "wait"):
            if entry.kind == "intent":
                in_flight[entry.attempt_id] = len(shown)
            shown.append(entry)
    return shown


def rerun_points(history: Sequence[HistoryEntry]) -> list[str]:
    """The nodes whose visits counted as steps, latest first."""
    return list(dict.fromkeys(entry.node for entry in reversed(history) if entry.kind == "arrived" and entry.step))


class Gauge(NamedTuple):
    name: str
    used: int | Decimal
    bound: int | Decimal | None
    limit: int | Decimal

    def percent(self, figure: int | Decimal) -> float:
        return round(min(100, float(100 * figure / self.limit)), 1) if self.limit else 0


def gauges(usage: Usage, bounds: Bounds | None, budget: Mapping[str, Value]) -> list[Gauge]:
    return [
        Gauge(name, getattr(usage, name), getattr(bounds, name, None), Decimal(str(budget[name])))
        for name in ("steps", "attempts", "cost", "duration_ms")
    ]
