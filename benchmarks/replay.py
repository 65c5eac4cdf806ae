"""Replay's rate and peak memory as the loops grow in number. Run: python -m benchmarks.replay [SIZE...]"""

import asyncio
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter
from typing import Any

from spectre import Agent, AsyncRuntime, Program, Runtime, Work, decide, finish, step

SIZES = [1_000, 4_000, 16_000]
LANES = 100
AMOUNTS = 200
NOTE = "x" * 1_000
DEFINITIONS = {"Unchanged": AMOUNTS // 2, "Half the loops differ": AMOUNTS}
"""The amount from which a refund is reviewed. The loops ran under the first."""

agent = Agent("benchmark", builtins=True)


@agent.operation(side_effect="none")
async def find_order(order: dict[str, Any]) -> dict[str, Any]:
    return order


@agent.operation(side_effect="none")
async def review(amount: int) -> None:
    pass


@agent.operation(side_effect="idempotent")
async def refund(amount: int) -> int:
    return amount


def refunding(threshold: int) -> Program:
    class Refund(Work, id="refund", version=1, entry="lookup", budget={"steps": 4, "attempts": 6}):
        lookup = step("find_order", input="input", save_as="order", next="small")
        small = decide("core.less", input=["state.order.amount", threshold], on_true="pay", on_false="look")
        look = step("review", input="state.order.amount", next="pay")
        pay = step("refund", input="state.order.amount", save_as="paid", next="done")
        done = finish("state.paid")

    return Program.from_compiled(Refund)


async def run_loops(store: str, count: int) -> None:
    work, numbers = refunding(DEFINITIONS["Unchanged"]), iter(range(count))

    async def lane(runtime: AsyncRuntime) -> None:
        for number in numbers:
            view = await runtime.instance().run(work, {"amount": number % AMOUNTS, "note": NOTE})
            assert view.status == "completed", view

    async with AsyncRuntime(agent, store) as runtime:
        await asyncio.gather(*[lane(runtime) for _ in range(LANES)])


def fill(store: str, count: int) -> None:
    asyncio.run(run_loops(store, count))


def measure(store: str, definition: str, size: int) -> str:
    """A row of the table, with the peak resident memory of this process."""
    work = refunding(DEFINITIONS[definition])
    with Runtime(agent, store, drive="none") as runtime:
        began = perf_counter()
        report = runtime.replay(work, limit=size)
        seconds = perf_counter() - began
    assert report.total == size and not report.needs_live
    mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 2**20
    return f"| {definition} | {size:,} | {len(report.changed):,} | {size / seconds:,.0f} | {mib:.1f} MiB |"


def main(sizes: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh_process:
        store = f"{folder}/spectre.db"
        fresh_process.submit(fill, store, max(sizes)).result()
        print("| Definition | Loops | Changed | Loops a second | Peak memory |\n| --- | --- | --- | --- | --- |")
        for definition in DEFINITIONS:
            for size in sizes:
                print(fresh_process.submit(measure, store, definition, size).result(), flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or SIZES)
