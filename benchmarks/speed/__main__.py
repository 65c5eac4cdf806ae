"""Measure Spectre beside its last release and its peers. Tables go to standard output, progress to standard error."""

import argparse
import os
import platform
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from time import perf_counter

from benchmarks.speed import chart, tables
from benchmarks.speed.contenders import PEERS, ROOT, Stores, System
from benchmarks.speed.results import RIVALS, SCRIPT, Results, has_target
from benchmarks.speed.workloads import WORKLOADS

SYSTEMS = ("spectre", "release", *PEERS, "floor")
CHART = "docs/images/speed.svg"
ROUNDS = 5
ALLOWANCE_SECONDS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--only", nargs="+", choices=SYSTEMS, default=SYSTEMS, help="the systems to measure")
    parser.add_argument("--rounds", type=int, help=f"samples of each (default {ROUNDS}, and fewer of the slow)")
    parser.add_argument("--chart", nargs="?", const=ROOT / CHART, metavar="FILE", help=f"draw it (default {CHART})")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def sample(system: System, setup: str, name: str, trial: bool = False) -> dict[str, float]:
    figures = system.sample(setup, WORKLOADS[name].trial() if trial else WORKLOADS[name])
    shown = f"{figures['rate']:,.0f} steps/s" if "rate" in figures else f"{figures['start_ms']:,.0f} ms"
    print(f"{name:12}{system.name:10}{setup:18}{shown:>16}{'  (trial)' * trial}", file=sys.stderr)
    return figures


def fastest_setup(system: System, name: str) -> str:
    def speed(setup: str) -> float:
        figures = sample(system, setup, name, trial=True)
        return figures["rate"] if "rate" in figures else -figures["start_ms"]

    setups = system.setups[name]
    return setups[0] if len(setups) == 1 else max(setups, key=speed)


def contenders(systems: Sequence[System], name: str) -> Iterator[tuple[str, System, str]]:
    for system in systems:
        if system.name == "spectre":
            yield from [("spectre", system, "async"), ("spectre-plain", system, "plain")]
            if has_target(name, SCRIPT):
                yield SCRIPT, system, "script"
        elif system.setups[name]:
            yield system.name, system, fastest_setup(system, name)


def sits_out(name: str, contender: str, round: int, seconds_spent: float) -> bool:
    """Samples go where they decide a close target. The others take every second round, within an allowance."""
    if contender == "spectre" or (has_target(name, contender) and contender not in RIVALS):
        return False
    return round % 2 == 0 or seconds_spent > ALLOWANCE_SECONDS


def measure(systems: Sequence[System], name: str, rounds: int | None, results: Results) -> None:
    field, spent = list(contenders(systems, name)), Counter[str]()
    for round in range(rounds or ROUNDS):
        for contender, system, setup in field:
            if not rounds and sits_out(name, contender, round, spent[contender]):
                continue
            began = perf_counter()
            results.samples[name, contender].append(sample(system, setup, name))
            results.setups[name, contender] = setup
            spent[contender] += perf_counter() - began
        field = field[1:] + field[:1]  # nobody is always first


def main() -> None:
    arguments, results, began = parse_arguments(), Results(), perf_counter()
    with ExitStack() as stack:
        stores = stack.enter_context(Stores())
        systems = [stack.enter_context(System(name, stores)) for name in SYSTEMS if name in arguments.only]
        for name in arguments.workloads:
            measure(systems, name, arguments.rounds, results)
    print(tables.render(results))
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"\n{os.cpu_count()} cores, {versions}; the run took {perf_counter() - began:.0f} s.")
    if arguments.chart:
        with open(arguments.chart, "w") as file:
            file.write(chart.draw(results))


if __name__ == "__main__":
    main()
