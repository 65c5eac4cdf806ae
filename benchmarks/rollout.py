"""Time and peak memory of a rollout that carries each Instance's state. Run: python -m benchmarks.rollout [SIZE...]"""

import asyncio
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from spectre import Agent, AsyncRuntime, Carry, Init, Skill

SIZES = [1_000, 10_000]
STATE = {"notes": ["a hundred bytes".ljust(100)] * 10}
WORK = {
    "id": "plan",
    "version": 1,
    "entry": "done",
    "budget": {"steps": 1, "attempts": 1},
    "nodes": [{"id": "done", "kind": "complete"}],
}


async def roll_out(store: str, version: int, size: int) -> float:
    """Version 1 makes the Instances, and version 2 finds them in the store."""
    async with AsyncRuntime(Agent("benchmark"), store, drive="none") as runtime:
        candidate = await runtime.publish(Skill.from_data({"id": "planner", "version": version, "programs": [WORK]}))
        names = (f"tenant-{number}" for number in range(size)) if version == 1 else None
        transition = Init("planner/1", STATE) if version == 1 else Carry()
        began = time.perf_counter()
        report = await runtime.rollout(candidate, transitions={"*": transition}, instances=names)
        assert report.activated == size, report
        return time.perf_counter() - began


def measure(store: str, version: int, size: int) -> tuple[float, float]:
    """Seconds, and this process's peak resident memory in MiB."""
    seconds = asyncio.run(roll_out(store, version, size))
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def main(sizes: list[int]) -> None:
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh_process:
            fresh_process.submit(measure, f"{folder}/spectre.db", 1, size).result()
            seconds, mib = fresh_process.submit(measure, f"{folder}/spectre.db", 2, size).result()
        print(
            f"rollout over {size:,} Instances on SQLite: {seconds:.2f} s, "
            f"{seconds / size * 1000:.2f} ms each, peak memory {mib:.1f} MiB"
        )


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or SIZES)
