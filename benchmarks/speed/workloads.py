"""What is run. Every step adds one to a counter, which lies in the state beside a list of records."""

import json
from math import ceil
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
    formulas: bool = False
    """A formula over the records makes each step's input."""
    children: int = 0
    """The loop starts this many children, each with one record. They take the steps, and it adds up their counters."""
    warm_up_steps: int = 1_000
    """Enough for any system to fill SQLite's log once. Until then each sync also grows a file, and is slower."""
    cold: bool = False
    """Timed from the start of a new process."""

    @property
    def steps_in_all(self) -> int:
        """Of one loop and its children."""
        return self.steps * (self.children or 1)

    def records(self, seed: int) -> Records:
        """Random values, which no store can share with the warm-up's."""
        random = Random(seed)
        return [make_record(at, random) for at in range(self.children or self.kilobytes * 1024 // RECORD_BYTES)]

    def trial(self) -> "Workload":
        """A shorter run, enough to choose among a peer's set-ups."""
        loops = min(self.loops, max(2 * self.at_once, 20))
        return self._replace(loops=loops, children=min(self.children, 100), warm_up_steps=0)

    def warm_up(self) -> "Workload":
        small = self._replace(children=min(self.children, 20))
        return small._replace(loops=ceil(self.warm_up_steps / small.steps_in_all))


def make_record(id: int, random: Random) -> dict[str, Any]:
    """An order, with text to fill it to RECORD_BYTES of JSON."""
    record = {
        "id": id,
        "paid": random.random() < 0.5,
        "score": random.random(),
        "place": {"lat": round(random.uniform(-90, 90), 6), "lon": round(random.uniform(-180, 180), 6)},
        "lines": [
            {"sku": random.randbytes(4).hex(), "count": random.randint(1, 9), "price": random.randint(1, 50_000) / 100}
            for _ in range(2)
        ],
        "text": "",
    }
    room = RECORD_BYTES - len(json.dumps(record, separators=(",", ":")) + ",")
    return record | {"text": random.randbytes(room).hex()[:room]}


def read_all(records: Records) -> int:
    """One, once every record has been looked at."""
    return int(bool(records) and all(record["text"] for record in records))


WORKLOADS = {
    "chain": Workload("One loop of 200 steps, SQLite", 200),
    "many": Workload("500 loops of 5 steps, 50 at a time, SQLite", 5, loops=500, at_once=50),
    "large": Workload("100 steps beside 256 KB, SQLite", 100, kilobytes=256),
    "chain-pg": Workload("One loop of 200 steps, PostgreSQL", 200, postgres=True),
    "many-pg": Workload("500 loops of 5 steps, 50 at a time, PostgreSQL", 5, loops=500, at_once=50, postgres=True),
    "children": Workload("1,000 children of 3 steps, SQLite", 3, children=1_000),
    "children-pg": Workload("1,000 children of 3 steps, PostgreSQL", 3, children=1_000, postgres=True),
    "formulas": Workload("500 loops of 5 steps with formulas, SQLite", 5, loops=500, at_once=50, formulas=True),
    "free": Workload("One loop of 2,000 free steps, batched, SQLite", 2_000, free=True),
    "read": Workload("100 steps that each read all 256 KB, SQLite", 100, kilobytes=256, reads_all=True),
    "latency": Workload("Loops of 5 steps, one at a time, SQLite", 5, loops=100),
    "start": Workload("Process start to a first finished loop, SQLite", 5, warm_up_steps=5, cold=True),
}
