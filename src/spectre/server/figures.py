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
from spectre.server.layout import Layout, lay_out
from spectre.values.portable import Value
from spectre.views.history import HistoryEntry
from spectre.views.summaries import Usage

_CACHED_PROGRAMS = 64
_OUTCOMES = ("result", "error", "unknown", "invalid_result")


class Study(NamedTuple):
    layout: Layout
    bounds: Bounds | None


class Studies:
    """What is the same for all of a Program's loops, worked out once."""

    def __init__(self, agent: Agent | None) -> None:
        self._agent = agent
        self.of = lru_cache(_CACHED_PROGRAMS)(self._study)

    def _study(self, program: Program) -> Study:
        return Study(lay_out(program), self._agent.check(program).bounds if self._agent else None)


class Trail(NamedTuple):
    arrivals: Counter[str]
    links: set[tuple[str, str]]


def trail(history: Sequence[HistoryEntry], current: str) -> Trail:
    nodes = [entry.node for entry in history if entry.kind == "arrived"]
    return Trail(Counter(nodes), set(pairwise([*nodes, *[current] * (nodes[-1:] != [current])])))


def timeline(history: Sequence[HistoryEntry], program: Program) -> list[HistoryEntry]:
    """An intent and its outcome make one entry, and of the arrivals only those at a wait are told."""
    told: list[HistoryEntry] = []
    in_flight: dict[str | None, int] = {}
    for entry in history:
        if entry.kind in _OUTCOMES and entry.attempt_id in in_flight and not entry.by:
            index = in_flight.pop(entry.attempt_id)
            told[index] = replace(entry, at=told[index].at)
        elif entry.kind != "arrived" or program.nodes[entry.node].kind == "wait":
            if entry.kind == "intent":
                in_flight[entry.attempt_id] = len(told)
            told.append(entry)
    return told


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
