"""Four worker processes under real faults, directly and through PgBouncer: python -m tests.chaos"""

import argparse
import signal
import sys
import time

from tests.chaos.trial import run_trial

ROUTES = {"direct": False, "pgbouncer": True}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--loops", type=int, default=5_000, help="how many, on each route")
    parser.add_argument("--route", choices=ROUTES, help="only this one")
    parser.add_argument("--seed", type=int, default=0, help="it picks the loops and faults, but not their timing")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left running
    options, failed = parser.parse_args(), False
    for route in [options.route] if options.route else ROUTES:
        began = time.monotonic()
        breaches, tally = run_trial(options.loops, pooled=ROUTES[route], seed=options.seed)
        for name, number in sorted(tally.items()):
            print(f"{number:>10,}  {name}")
        for breach in breaches[:50]:
            print(*breach)
        print(
            f"{route}: {options.loops:,} loops in {time.monotonic() - began:.0f} s; {len(breaches)} breaches\n",
            flush=True,
        )
        failed |= bool(breaches)
    return failed


if __name__ == "__main__":
    sys.exit(main())
