"""The samples of a run, and what they are judged against."""

from collections import defaultdict
from statistics import median
from typing import NamedTuple

from benchmarks.speed.sample import Figures

LABELS = {
    "spectre": "Spectre",
    "spectre-plain": "Spectre, plain",
    "dbos": "DBOS",
    "langgraph": "LangGraph",
    "burr": "Burr",
}
PLAIN_SHARE = 0.6
"""Plain functions on the blocking Runtime must reach this much of each durable target."""
MAX_STORED_KB = 500


class Target(NamedTuple):
    """Spectre must be this many times as fast as the fastest of these peers."""

    workload: str
    times: float
    peers: tuple[str, ...] = ("dbos", "langgraph")
    figure: str = "rate"
    binds_plain: bool = True


TARGETS = [
    Target("chain", 3),
    Target("chain", 1, ("burr",)),
    Target("many", 10),
    Target("many", 4, ("burr",)),
    Target("large", 3),
    Target("chain-pg", 2),
    Target("many-pg", 8),
    Target("free", 20, binds_plain=False),
    Target("start", 3, ("dbos",), "start_ms", binds_plain=False),
]


class Results:
    def __init__(self) -> None:
        self.samples: dict[tuple[str, str], list[Figures]] = defaultdict(list)
        self.setups: dict[tuple[str, str], str] = {}
        """Both are keyed by workload and contender."""

    def values(self, workload: str, contender: str, figure: str) -> list[float]:
        return [sample[figure] for sample in self.samples.get((workload, contender), [])]

    def ratio(self, target: Target, contender: str) -> float | None:
        """None unless every side of the comparison was measured."""
        own = self.values(target.workload, contender, target.figure)
        # The peers do not batch, so free steps are set beside their durable chain.
        workload = "chain" if target.workload == "free" else target.workload
        theirs = [self.values(workload, peer, target.figure) for peer in target.peers]
        if not own or not all(theirs):
            return None
        if target.figure == "rate":
            return median(own) / max(map(median, theirs))
        return min(map(median, theirs)) / median(own)
