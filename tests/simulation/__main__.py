"""Run seeded schedules of faults against the real runtime: python -m tests.simulation --schedules 1000"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.crowd import run_crowd
from tests.simulation.damage import run_damaged_schedule
from tests.simulation.forest import run_forest
from tests.simulation.rationed import run_rationed
from tests.simulation.schedule import run_schedule
from tests.simulation.ticking import run_ticking


def _without_facts(run, seed):
    return run(seed)._replace(facts=[])


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1, help="how many, with consecutive seeds")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, help="how many processes (default: one for each core)")
    parser.add_argument("--crowd", action="store_true", help="have Instances compete for a few slots")
    parser.add_argument("--damage", action="store_true", help="also damage a row in each, and mend it later")
    parser.add_argument("--trees", action="store_true", help="run trees of children and parallel branches")
    parser.add_argument("--ticks", action="store_true", help="have the host's schedules start the loops")
    parser.add_argument("--limits", action="store_true", help="run under throttles and a quota")
    options = parser.parse_args()
    kinds = {"crowd": run_crowd, "damage": run_damaged_schedule, "trees": run_forest, "ticks": run_ticking}
    kinds["limits"] = run_rationed
    run = next((run for name, run in kinds.items() if getattr(options, name)), run_schedule)
    seeds = range(options.seed, options.seed + options.schedules)
    if options.schedules == 1:
        result = run(options.seed)
        print(*result.facts, *result.breaches, f"fingerprint {result.fingerprint}", sep="\n")
        return bool(result.breaches)
    began, tally, failed = time.monotonic(), Counter(), 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for result in pool.map(partial(_without_facts, run), seeds, chunksize=25):
            tally += result.tally
            failed += bool(result.breaches)
            for breach in result.breaches[:3]:
                print(f"seed {result.seed}:", *breach, flush=True)
    for name, number in sorted(tally.items()):
        print(f"{number:>10,}  {name}")
    print(f"{options.schedules:,} schedules in {time.monotonic() - began:.0f} s; {failed:,} broke a promise")
    if failed:
        print("To see one again, with all that happened in it, give --seed SEED in place of --schedules.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
