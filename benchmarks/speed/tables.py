"""The results as Markdown."""

from collections.abc import Iterator, Sequence
from math import floor
from statistics import median

from benchmarks.speed.contenders import PEERS
from benchmarks.speed.results import LABELS, RIVALS, SCRIPT, TARGETS, Comparison, Results
from benchmarks.speed.workloads import WORKLOADS

RATES = [(WORKLOADS[name].title, name, "rate") for name in WORKLOADS if name not in ("latency", "start")]
COSTS = [
    (f"{WORKLOADS['start'].title}, ms", "start", "start_ms"),
    ("Start to result of a lone 5-step loop: median, ms", "latency", "median_ms"),
    ("Start to result of a lone 5-step loop: 99th percentile, ms", "latency", "p99_ms"),
    ("Start to result with 50 at a time: median, ms", "many", "median_ms"),
    ("Start to result with 50 at a time: 99th percentile, ms", "many", "p99_ms"),
    ("Peak memory with 50 at a time, MB", "many", "peak_mb"),
    ("Stored by 100 steps beside 256 KB, KB", "large", "stored_kb"),
]
TITLES = {(workload, figure): title for title, workload, figure in RATES + COSTS}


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


def figure_rows(results: Results, rows: Sequence[tuple[str, str, str]]) -> Iterator[list[str]]:
    for title, workload, figure in rows:
        yield [title, *(with_spread(results.values(workload, contender, figure)) for contender in LABELS)]
        if figure == "rate":
            as_script = with_spread(results.values(workload, SCRIPT, figure))
            yield ["The same as a script", *(as_script * (contender == "spectre") for contender in LABELS)]


def judged(results: Results, comparison: Comparison) -> str:
    if (ratio := results.ratio(comparison)) is None:
        return ""
    shown, needed = f"{floor(ratio * 100) / 100:.2f}x", comparison.needed  # a near miss never reads as the target
    return shown if needed is None else f"{shown} for {needed:g}x: {'met' if ratio >= needed else '**missed**'}"


def either(contenders: Sequence[str]) -> str:
    return " or ".join(LABELS[contender] for contender in contenders)


def target_rows(results: Results) -> Iterator[list[str]]:
    for target in TARGETS:
        title = TITLES[target.workload, target.figure].removesuffix(", ms")
        if verdict := judged(results, target):
            is_script = target.contender == SCRIPT
            yield [title + ", as a script" * is_script, "The Program" if is_script else either(target.others), verdict]


def peer_ratios(results: Results) -> str:
    groups = (RIVALS, ("burr",))
    rows = [
        [title.removesuffix(", ms"), *(judged(results, Comparison(name, group, figure=figure)) for group in groups)]
        for title, name, figure in (*RATES, COSTS[0])
    ]
    return table(["Spectre's speed, in times that of", *map(either, groups)], rows)


def render(results: Results) -> str:
    floors = [
        [store, with_spread(results.values(workload, "floor", "rate"))]
        for store, workload in (("SQLite", "chain"), ("PostgreSQL", "chain-pg"))
    ]
    setups = [
        [workload.title, *(results.setups.get((name, peer), "") for peer in PEERS)]
        for name, workload in WORKLOADS.items()
    ]
    tables = [
        table(["Steps a second", *LABELS.values()], list(figure_rows(results, RATES))),
        table(["Target", "Against", "Times as fast"], list(target_rows(results))),
        peer_ratios(results),
        table(["Lower is better", *LABELS.values()], list(figure_rows(results, COSTS))),
        table(["The machine's floor", "Bare commits a second"], floors),
        table(["Each peer's fastest set-up", *(LABELS[peer] for peer in PEERS)], setups),
    ]
    return "\n\n".join(filter(None, tables))
