"""One module for each system. Its `setups(workload)` names the context managers, plain or async, worth trying.

A set-up takes a Workload and an empty store, and yields `run(id, records)`, which runs one loop from a counter of
zero and returns the counter. A system with no set-up for a workload takes no part in it.
"""

import sqlite3
from contextlib import closing


def create_in_wal_mode(path: str) -> None:
    """The mode is kept in the file, so it reaches systems that have no setting for it."""
    with closing(sqlite3.connect(path)) as connection:
        (mode,) = connection.execute("PRAGMA journal_mode = WAL").fetchone()
        (level,) = connection.execute("PRAGMA synchronous").fetchone()
    # No peer sets `synchronous`, so each gets the library's default, which must be the FULL that Spectre asks for.
    if (mode, level) != ("wal", 2):
        raise RuntimeError(f"this SQLite gives journal_mode={mode} and synchronous={level}, not WAL and FULL")
