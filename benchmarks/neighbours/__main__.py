"""How a quiet Instance fares beside each noisy load, on both stores, with default options.

It exits with 1 unless the quiet Instance's one-step loops take at most a second at the 99th percentile, its lease is
kept, and the worker stays within its memory cap.
"""

import argparse
import asyncio
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.neighbours.loads import loads
from benchmarks.neighbours.trial import trial
from tests.support.postgres import Postgres


def stores(kind: str) -> Iterator[str]:
    """An empty store for each trial."""
    with ExitStack() as stack:
        server = stack.enter_context(Postgres()) if kind == "postgres" else None
        while server:
            yield f"{server.url}?schema=trial_{secrets.token_hex(4)}"
        while True:
            with tempfile.TemporaryDirectory() as folder:
                yield os.path.join(folder, "spectre.db")


def main() -> int:
    names = list(loads())
    parser = argparse.ArgumentParser(prog="python -m benchmarks.neighbours", description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--seconds", type=float, default=20, help="of each trial; only one over 15 can lose a lease")
    given, met = parser.parse_args(), True
    print("| Beside | Store | Median | 99th percentile | Longest unrenewed | Leases lost | Peak MB | Targets |")
    print("| --- " * 8 + "|")
    for kind in given.stores:
        places = stores(kind)
        for name, store in zip(given.loads, places, strict=False):
            found = asyncio.run(trial(name, store, given.seconds))
            times = " | ".join(f"{found.percentile(share) * 1000:,.0f} ms" for share in (0.5, 0.99))
            lease = f"{found.lease_gap:.1f} s | {0 if found.is_lease_kept else 1}"
            verdict = "met" if found.is_met else "MISSED"
            print(f"| {name} | {kind} | {times} | {lease} | {found.peak_mb:,.0f} | {verdict} |", flush=True)
            met &= found.is_met
        places.close()
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
