"""The samples of a run, and what they are judged against."""

from collections import defaultdict
from statistics import median
from typing import NamedTuple

from benchmarks.speed.sample import Figures

LABELS = {
    "spectre": "Spectre",
    "spectre-plain": "Spectre, plain",
    "release": "The release",
    "dbos": "DBOS",
    "langgraph": "LangGraph",
    "burr": "Burr",
}
SCRIPT = "spectre-script"
"""The contender that does a workload as a script. It takes turns with the Program, and is shown in a row of its own."""
RELEASE, RIVALS = ("release",), ("dbos", "langgraph")


class Comparison(NamedTuple):
    """How many times as fast a contender is as the fastest of some others."""

    workload: str
    others: tuple[str, ...]
    needed: float | None = None
    figure: str = "rate"
    contender: str = "spectre"


TARGETS = [
    Comparison("many", RELEASE, 1.6),
    Comparison("many-pg", RELEASE, 1.6),
    Comparison("many", ("burr",), 3),
    Comparison("large", RELEASE, 1.5),
    Comparison("chain", RELEASE, 1.2),
    Comparison("chain-pg", RELEASE, 1.2),
    Comparison("many", ("spectre",), 0.9, contender=SCRIPT),
    Comparison("chain", ("spectre",), 0.9, contender=SCRIPT),
    Comparison("children", RIVALS, 10),
    Comparison("children-pg", RIVALS, 10),
    Comparison("free", RELEASE, 1),
    Comparison("read", RELEASE, 1),
    Comparison("start", RELEASE, 1, "start_ms"),
    *(Comparison(name, RELEASE, 1, figure) for name in ("latency", "many") for figure in ("median_ms", "p99_ms")),
]


def has_target(workload: str, contender: str) -> bool:
    """Whether a target on this workload has the contender on either side."""
    return any(target.workload == workload and contender in (target.contender, *target.others) for target in TARGETS)


class Results:
    def __init__(self) -> None:
        self.samples: dict[tuple[str, str], list[Figures]] = defaultdict(list)
        self.setups: dict[tuple[str, str], str] = {}
        """Both are keyed by workload and contender."""

    def values(self, workload: str, contender: str, figure: str) -> list[float]:
        return [sample[figure] for sample in self.samples.get((workload, contender), [])]

    def ratio(self, comparison: Comparison) -> float | None:
        """None unless every side was measured."""
        workload, others, _, figure, contender = comparison
        own, *theirs = (self.values(workload, each, figure) for each in (contender, *others))
        if not own or not all(theirs):
            return None
        if figure == "rate":
            return median(own) / max(map(median, theirs))
        return min(map(median, theirs)) / median(own)
