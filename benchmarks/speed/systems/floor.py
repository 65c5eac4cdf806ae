"""The machine's floor: a step is one small row, inserted and committed."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from benchmarks.speed.systems import create_in_wal_mode
from benchmarks.speed.workloads import WORKLOADS, Records, Workload


def connect(workload: Workload, store: str) -> Any:
    if workload.postgres:
        import psycopg

        return psycopg.connect(store, autocommit=True)
    create_in_wal_mode(store)
    return sqlite3.connect(store, isolation_level=None, check_same_thread=False)


@contextmanager
def plain(workload: Workload, store: str) -> Iterator[Callable[..., Any]]:
    with closing(connect(workload, store)) as connection:
        connection.execute("CREATE TABLE steps (n integer)")

        def run(id: str, records: Records) -> int:
            return sum(connection.execute("INSERT INTO steps VALUES (1)").rowcount for _ in range(workload.steps))

        yield run


def setups(workload: Workload) -> dict[str, Callable[..., Any]]:
    return {"plain": plain} if workload in (WORKLOADS["chain"], WORKLOADS["chain-pg"]) else {}
