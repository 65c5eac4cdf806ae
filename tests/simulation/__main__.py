"""Run seeded schedules of faults against the real runtime: python -m tests.simulation --schedules 1000"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

from tests.simulation.crowd import run_crowd
from tests.simulation.damage import run_damaged_schedule
from tests.simulation.forest import run_forest
from tests.simulation.rationed import run_rationed
from tests.simulation.schedule import run_schedule
from tests.simulation.ticking import run_ticking

_PROGRESS_SECONDS = 30


class Kind(NamedTuple):
    run: Callable
    share: float
    """Of a mixed run."""
    help: str


KINDS = {
    "plain": Kind(run_schedule, 0.75, "run single loops (the default)"),
    "trees": Kind(run_forest, 0.12, "run trees of children and parallel branches"),
    "damage": Kind(run_damaged_schedule, 0.06, "also damage a row in each, and mend it later"),
    "limits": Kind(run_rationed, 0.05, "run under throttles and a quota"),
    "ticks": Kind(run_ticking, 0.015, "have the host's schedules start the loops"),
    "crowd": Kind(run_crowd, 0.005, "have Instances compete for a few slots"),
}


def divide(total):
    """How many schedules each kind gets. The plain kind takes what rounding leaves."""
    numbers = {name: int(total * kind.share) for name, kind in KINDS.items()}
    numbers["plain"] += total - sum(numbers.values())
    return numbers


def _timed(name, seed):
    began = time.process_time()
    return KINDS[name].run(seed)._replace(facts=[]), time.process_time() - began


def _run_many(pool, name, seeds):
    """Print a kind's progress and tally, and return how many of its schedules broke a promise."""
    tally, failed, cpu, shown_at = Counter(), 0, 0, time.monotonic()
    for done, (result, seconds) in enumerate(pool.map(partial(_timed, name), seeds, chunksize=25), 1):
        tally.update(result.tally)
        failed, cpu = failed + bool(result.breaches), cpu + seconds
        for breach in result.breaches[:3]:
            print(f"--{name} --seed {result.seed}:", *breach, flush=True)
        if time.monotonic() - shown_at > _PROGRESS_SECONDS:
            print(f"{name}: {done:,} of {len(seeds):,}; {failed:,} broke a promise", flush=True)
            shown_at = time.monotonic()
    for what, number in sorted(tally.items()):
        print(f"{number:>10,}  {what}")
    each_ms = cpu / len(seeds) * 1000
    print(f"{name}: {len(seeds):,} schedules at {each_ms:.0f} ms of CPU; {failed:,} broke a promise\n", flush=True)
    return failed


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1, help="how many, with consecutive seeds")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, help="how many processes (default: one for each core)")
    kinds = parser.add_mutually_exclusive_group()
    helps = {name: kind.help for name, kind in KINDS.items()} | {"mixed": "divide the schedules among all the kinds"}
    for name, help in helps.items():
        kinds.add_argument(f"--{name}", dest="kind", action="store_const", const=name, help=help)
    parser.set_defaults(kind="plain")
    return parser.parse_args()


def main():
    options = _options()
    if options.schedules == 1 and options.kind in KINDS:
        result = KINDS[options.kind].run(options.seed)
        print(*result.facts, *result.breaches, f"fingerprint {result.fingerprint}", sep="\n")
        return bool(result.breaches)
    numbers = divide(options.schedules) if options.kind == "mixed" else {options.kind: options.schedules}
    seeds = {name: range(options.seed, options.seed + number) for name, number in numbers.items() if number}
    began = time.monotonic()
    with ProcessPoolExecutor(options.jobs) as pool:
        failed = sum(_run_many(pool, name, seeds[name]) for name in seeds)
    print(f"{options.schedules:,} schedules in {time.monotonic() - began:.0f} s; {failed:,} broke a promise")
    if failed:
        print("To see one again, with all that happened in it, give its kind and --seed, without --schedules.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
