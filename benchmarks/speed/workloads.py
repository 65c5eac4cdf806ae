"""What is run. Every step adds one to a counter, which lies in the state beside a list of records."""

from random import Random
from typing import Any, NamedTuple

Records = list[dict[str, Any]]
RECORD_BYTES = 256


class Workload(NamedTuple):
    title: str
    steps: int
    loops: int = 1
    at_once: int = 1
    kilobytes: int = 1
    postgres: bool = False
    reads_all: bool = False
    free: bool = False
    """The steps declare no effect, so Spectre may commit them in batches."""
    cold: bool = False
    """Timed from the start of a new process."""

    def records(self, seed: int) -> Records:
        """Random text, which no store can compress away or share with the warm-up's."""
        random = Random(seed)
        count = self.kilobytes * 1024 // RECORD_BYTES
        return [{"id": at, "text": random.randbytes((RECORD_BYTES - 20) // 2).hex()} for at in range(count)]

    def trial(self) -> "Workload":
        """A shorter run, enough to choose among a peer's set-ups."""
        return self._replace(loops=min(self.loops, max(2 * self.at_once, 20)))


def read_all(records: Records) -> int:
    """One, once every record has been looked at."""
    return int(bool(records) and all(record["text"] for record in records))


WORKLOADS = {
    "chain": Workload("One loop of 200 steps, SQLite", 200),
    "many": Workload("500 loops of 5 steps, 50 at a time, SQLite", 5, loops=500, at_once=50),
    "large": Workload("100 steps beside 256 KB, SQLite", 100, kilobytes=256),
    "chain-pg": Workload("One loop of 200 steps, PostgreSQL", 200, postgres=True),
    "many-pg": Workload("500 loops of 5 steps, 50 at a time, PostgreSQL", 5, loops=500, at_once=50, postgres=True),
    "free": Workload("One loop of 2,000 free steps, batched, SQLite", 2_000, free=True),
    "read": Workload("100 steps that each read all 256 KB, SQLite", 100, kilobytes=256, reads_all=True),
    "latency": Workload("Loops of 5 steps, one at a time, SQLite", 5, loops=100),
    "start": Workload("Process start to a first finished loop, SQLite", 5, cold=True),
}
