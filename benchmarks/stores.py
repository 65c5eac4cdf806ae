"""The throwaway stores that benchmarks measure, and the options that choose them."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count

from tests.support.postgres import Postgres

KINDS = ("SQLite", "PostgreSQL")
Report = Callable[[str, Iterator[str], argparse.Namespace], None]
"""It is given the kind of store, as many empty stores as it takes, and the options."""


@contextmanager
def empty_stores(kind: str) -> Iterator[Iterator[str]]:
    """Their locations, without end. They are on disk, at full durability."""
    if kind == "SQLite":
        with tempfile.TemporaryDirectory(prefix="spectre-benchmark-") as folder:
            yield (f"{folder}/{number}.db" for number in count())
    else:
        with Postgres() as server:
            yield (f"{server.url}?schema=store{number}" for number in count())


def run_reports(parser: argparse.ArgumentParser, reports: Mapping[str, Report]) -> None:
    """Run the reports that the command line asks for, on each kind of store that it asks for."""
    if len(reports) > 1:
        parser.add_argument("--only", choices=reports)
    parser.add_argument("--store", choices=KINDS, help="by default, each in turn")
    options = parser.parse_args()
    only = getattr(options, "only", None)
    for kind in [options.store] if options.store else KINDS:
        with empty_stores(kind) as stores:
            for report in [reports[only]] if only else reports.values():
                report(kind, stores, options)
