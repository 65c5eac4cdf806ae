"""The results as Markdown."""

from collections.abc import Iterator, Sequence
from math import floor
from statistics import median

from benchmarks.speed.results import LABELS, MAX_STORED_KB, PLAIN_SHARE, TARGETS, Results
from benchmarks.speed.workloads import WORKLOADS

SPECTRE = ("spectre", "spectre-plain")
RATES = [(WORKLOADS[name].title, name, "rate") for name in WORKLOADS if name not in ("latency", "start")]
COSTS = [
    (f"{WORKLOADS['start'].title}, ms", "start", "start_ms"),
    ("Start to result of a lone 5-step loop: median, ms", "latency", "median_ms"),
    ("The same: 99th percentile, ms", "latency", "p99_ms"),
    ("Start to result with 50 at a time: median, ms", "many", "median_ms"),
    ("The same: 99th percentile, ms", "many", "p99_ms"),
    ("Peak memory with 50 at a time, MB", "many", "peak_mb"),
    ("Stored by 100 steps beside 256 KB, KB", "large", "stored_kb"),
]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}"


def with_spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    low, high = number(min(values)), number(max(values))
    return number(median(values)) + (f" ({low} to {high})" if low != high else "")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Without the rows and columns in which nothing was measured."""
    rows = [row for row in rows if any(row[1:])]
    kept = [at for at in range(len(header)) if any(row[at] for row in rows)]
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line[at] for at in kept)} |" for line in lines)


def figures(results: Results, heading: str, rows: Sequence[tuple[str, str, str]]) -> str:
    cells = [
        [title, *(with_spread(results.values(workload, contender, figure)) for contender in LABELS)]
        for title, workload, figure in rows
    ]
    return table([heading, *LABELS.values()], cells)


def verdict(ratio: float | None, needed: float | None) -> str:
    if ratio is None:
        return ""
    shown = f"{floor(ratio * 100) / 100:.2f}x"  # rounded down, so that a near miss never reads as the target
    return shown if needed is None else f"{shown} for {needed:.2g}x: {'met' if ratio >= needed else '**missed**'}"


def target_rows(results: Results) -> Iterator[list[str]]:
    for target in TARGETS:
        if (ratio := results.ratio(target, "spectre")) is not None:
            for_plain = target.times * PLAIN_SHARE if target.binds_plain else None
            yield [
                WORKLOADS[target.workload].title,
                " or ".join(LABELS[peer] for peer in target.peers) + ", durable chain" * (target.workload == "free"),
                verdict(ratio, target.times),
                verdict(results.ratio(target, "spectre-plain"), for_plain),
            ]
    sizes = [results.values("large", contender, "stored_kb") for contender in SPECTRE]
    if all(sizes):
        cells = [f"{max(kb):,.0f} KB: {'met' if max(kb) < MAX_STORED_KB else '**missed**'}" for kb in sizes]
        yield ["Stored by 100 steps beside 256 KB", f"{MAX_STORED_KB} KB", *cells]


def render(results: Results) -> str:
    peers = [contender for contender in LABELS if contender not in SPECTRE]
    floors = [
        [store, with_spread(results.values(workload, "floor", "rate"))]
        for store, workload in (("SQLite", "chain"), ("PostgreSQL", "chain-pg"))
    ]
    setups = [
        [workload.title, *(results.setups.get((name, peer), "") for peer in peers)]
        for name, workload in WORKLOADS.items()
    ]
    tables = [
        figures(results, "Steps a second", RATES),
        table(["Target", "Against", *(LABELS[contender] for contender in SPECTRE)], list(target_rows(results))),
        figures(results, "Lower is better", COSTS),
        table(["The machine's floor", "Bare commits a second"], floors),
        table(["Each peer's fastest set-up", *(LABELS[peer] for peer in peers)], setups),
    ]
    return "\n\n".join(filter(None, tables))
