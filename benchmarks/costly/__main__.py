"""How well the meter's units track CPU time, and the costliest Programs and checks that the generators find.

Each trial has a process of its own, with 4 GiB of address space. It exits with 1 if a check passes its limits, or
honest work fails.
"""

import argparse
import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from statistics import median
from time import process_time
from typing import Any, NamedTuple

from benchmarks.costly import documents, programs, scripts
from benchmarks.costly.honest import honest_cases
from benchmarks.costly.running import Report, run
from benchmarks.speed.sample import RSS_UNITS_IN_MB
from spectre.skills.checking import CheckResult
from spectre.values.meter import STEP_ALLOWANCE

ADDRESS_SPACE, PATIENCE = 4 * 2**30, 600
PROGRAM_SECONDS = 20
"""A Program of many costly steps is followed only so long."""
CHECK_SECONDS, CHECK_MB = 2, 256
SCRIPT_SHARES = 1, 0.2
LEAST_SECONDS = 0.05
"""A shorter trial says little about the time of a unit."""


class Check(NamedTuple):
    title: str
    verdict: str
    seconds: float
    peak_mb: float


def trial(make: Callable[[], programs.Case], timeout: float | None = None) -> tuple[str, Report]:
    case = make()
    return case.title, run(case, timeout)


def check(seed: int) -> Check:
    title, text = documents.generate(seed)
    return _timed(f"{title} (seed {seed})", partial(documents.make_agent().check, text))


def check_script(case: tuple[str, float]) -> Check:
    title, share = case
    text = scripts.generate(title, share)
    return _timed(f"{title} ({share:.0%} of the largest)", partial(documents.make_agent().check_script, text))


def _timed(title: str, checking: Callable[[], CheckResult]) -> Check:
    began = process_time()
    result = checking()
    seconds, peak = process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_IN_MB
    return Check(title, result.problems[-1].code if result.problems else "ok", seconds, peak)


def apart(work: Callable[[Any], Any], subjects: Iterable[Any], verbose: bool) -> Iterator[Any]:
    limit = (resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    with multiprocessing.get_context("fork").Pool(1, resource.setrlimit, limit, maxtasksperchild=1) as pool:
        for subject in subjects:
            result = pool.apply_async(work, (subject,)).get(PATIENCE)
            if verbose:
                print(result, file=sys.stderr)
            yield result


def worst_program(title: str) -> programs.Case:
    return programs.worst_programs()[title]


def honest_case(steps: int, index: int) -> programs.Case:
    return honest_cases(steps=steps)[index]


def report_programs(seeds: range, scale: float, named: bool, verbose: bool) -> None:
    makers = [partial(programs.generate, seed, scale) for seed in seeds]
    makers += [partial(worst_program, title) for title in programs.worst_programs() if named]
    found = list(apart(partial(trial, timeout=PROGRAM_SECONDS), makers, verbose))
    rates = sorted(report.seconds * 1e9 / report.units for _, report in found if report.seconds >= LEAST_SECONDS)
    refused = sum(report.verdict == "too_costly" for _, report in found)
    print(f"| {len(found)} Programs, of which {refused} ended `too_costly` | | |\n| --- | --- | --- |")
    if rates:
        spread = f"{rates[0]:.2f} to {rates[-1]:.2f} ns; median {median(rates):.2f}"
        print(
            f"| CPU time per unit | {spread} | Over the {len(rates)} that took {LEAST_SECONDS * 1000:.0f} ms or more |"
        )
    for heading, figure in [
        ("The costliest step", "step_seconds"),
        ("The longest with no pause", "stretch_seconds"),
        ("The longest garbage collection", "collection_seconds"),
    ]:
        title, report = max(found, key=lambda each: getattr(each[1], figure))
        print(f"| {heading} | {getattr(report, figure):.2f} s | {title}: `{report.verdict}` |")


def report_checks(checks: Iterable[Check], kind: str) -> bool:
    found = list(checks)
    slowest, largest = max(found, key=lambda each: each.seconds), max(found, key=lambda each: each.peak_mb)
    refused = sum(each.verdict == "too_costly" for each in found)
    print(f"\n| {len(found)} {kind}, of which {refused} were `too_costly` | | |\n| --- | --- | --- |")
    print(f"| The slowest check | {slowest.seconds:.2f} s | {slowest.title} |")
    print(f"| The largest process | {largest.peak_mb:.0f} MB | {largest.title} |")
    return slowest.seconds <= CHECK_SECONDS and largest.peak_mb <= CHECK_MB


def report_honest_work(steps: int, verbose: bool) -> bool:
    makers = [partial(honest_case, steps, index) for index in range(len(honest_cases(0.001)))]
    found = list(apart(trial, makers, verbose))
    print("\n| Honest work | Costliest step | Of its allowance | Longest with no pause |\n| --- | --- | --- | --- |")
    for title, report in found:
        share = f"{report.step_units / STEP_ALLOWANCE:.1%}" if report.verdict == "completed" else report.verdict
        print(f"| {title} | {report.step_seconds:.3f} s | {share} | {report.stretch_seconds:.3f} s |")
    return all(report.verdict == "completed" for _, report in found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["programs", "checks", "scripts", "honest"])
    parser.add_argument("--seeds", type=int, default=56, help="how many Programs, and how many documents")
    parser.add_argument("--first-seed", type=int, default=0, help="from 0, the named worst Programs run too")
    parser.add_argument("--scale", type=float, default=1, help="of the Programs' values; 1 reaches the limits")
    parser.add_argument("--steps", type=int, default=10, help="that each large honest value goes through")
    parser.add_argument("--verbose", action="store_true", help="print each trial")
    given = parser.parse_args()
    seeds, met = range(given.first_seed, given.first_seed + given.seeds), True
    if given.only in (None, "programs"):
        report_programs(seeds, given.scale, given.first_seed == 0, given.verbose)
    if given.only in (None, "checks"):
        met &= report_checks(apart(check, seeds, given.verbose), "documents")
    if given.only in (None, "scripts"):
        cases = product(scripts.SCRIPTS, SCRIPT_SHARES)
        met &= report_checks(apart(check_script, cases, given.verbose), "scripts")
    if given.only in (None, "honest"):
        met &= report_honest_work(given.steps, given.verbose)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
