"""What the noisy Instance does. Each load runs in the worker's own process, until it is cancelled."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Any

from benchmarks.costly import worst_programs
from benchmarks.costly.programs import doubling, nested, program, step
from benchmarks.costly_formulas import COSTLY
from spectre import Agent, AsyncInstance, Program, Skill

Load = Callable[[AsyncInstance], Awaitable[None]]
LOOPS = 150
"""More than a worker has slots."""
HASTY = {"steps": 10_000, "attempts": 10_000, "duration_ms": 200}
"""A budget that makes every call time out soon."""
agent = Agent("neighbours", builtins=True)


@agent.operation(side_effect="non_idempotent", timeout_ms=3_600_000)
async def pay(seconds: float) -> None:
    await asyncio.sleep(seconds)


@agent.operation(side_effect="idempotent")
async def slow(input: Any) -> None:
    await asyncio.sleep(1)


@agent.operation(side_effect="non_idempotent")
def lookup(hangs: bool) -> None:
    if hangs:
        threading.Event().wait()


@agent.operation(side_effect="none")
async def fetch(records: int) -> Any:
    await asyncio.sleep(0.05)
    return [{"id": 1, "tags": []}] * records


def call(operation: str, input: Any, **fields: Any) -> dict[str, Any]:
    return {"kind": "step", "operation": operation, "input": input, **fields}


def repeated(times: int, body: dict[str, Any]) -> dict[str, Any]:
    repeat = {"kind": "repeat", "max_iterations": times, "body": "body", "next": "done"}
    return {"again": repeat, "body": body | {"next": "again"}}


def fanned(operation: str, input: Any) -> dict[str, Any]:
    fields = {"kind": "each", "items": "input.items", "max_items": 10_000, "concurrency": 1_000}
    return {"each": call(operation, input, **fields)}


def compute(formula: str) -> dict[str, Any]:
    return {"kind": "set", "value": f"= {formula}", "save_as": "out"}


async def keep_running(documents: list[dict[str, Any]], input: Any, noisy: AsyncInstance, loops: int = LOOPS) -> None:
    """Start a new loop for each one that ends."""
    programs, numbers = [Program.from_data(each) for each in documents], count()
    while True:
        missing = loops - len(await noisy.loops(status=["running", "waiting"], limit=loops))
        await asyncio.gather(*(noisy.start(programs[next(numbers) % len(programs)], input) for _ in range(missing)))
        await asyncio.sleep(0.5)


async def flood_of_starts(noisy: AsyncInstance) -> None:
    work = Program.from_data(program({"once": call("pay", 0)}))
    while True:
        await asyncio.gather(*(noisy.start(work) for _ in range(10_000)))


async def flood_by_name(noisy: AsyncInstance) -> None:
    """Each of these starts first reads the Instance's Activation."""
    await noisy.install(Skill.from_script("def once():\n    return pay(0)\n", id="flood"))
    while True:
        await asyncio.gather(*(forgetting(noisy.start("flood/once")) for _ in range(10_000)))


async def flood_of_views(noisy: AsyncInstance) -> None:
    await noisy.run(Program.from_data(program({"once": call("pay", 0)})), id="done")
    while True:
        await asyncio.gather(*(forgetting(noisy.loop("done")) for _ in range(10_000)))


async def flood_of_reads(noisy: AsyncInstance, last: int | None) -> None:
    await noisy.run(Program.from_data(program(repeated(5_000, step("value", 1)))), id="long")
    while True:
        await asyncio.gather(*(forgetting(noisy.history("long", last=last)) for _ in range(200)))


async def forgetting(answer: Awaitable[Any]) -> None:
    await answer


async def flood_of_timers(noisy: AsyncInstance) -> None:
    work = Program.from_data(program(repeated(1_000, {"kind": "wait", "timeout_ms": 1_000})))
    for _ in range(50):
        await asyncio.gather(*(noisy.start(work) for _ in range(100)))


async def large_definitions(noisy: AsyncInstance) -> None:
    """Each loop has a Program of its own, with a megabyte of small parts."""
    for number in count():
        nodes = repeated(30, call("slow", number)) | {"unused": step("value", {"fixed": [[]] * 300_000})}
        nodes["again"] |= {"next": "unused"}
        await noisy.start(await asyncio.to_thread(Program.from_data, program(nodes)))


def loads() -> dict[str, Load]:
    def of(nodes: dict[str, Any], input: Any = None, **fields: Any) -> partial[Awaitable[None]]:
        return partial(keep_running, [program(nodes, **fields)], input or {})

    wide, last = {"items": [0] * 10_000}, {"last": call("pay", 30)}
    cycled = repeated(30, {"kind": "wait", "timeout_ms": 100})  # each pass loads the loop again
    return {
        "nothing": lambda _: asyncio.sleep(0),
        "long loops": of(repeated(30, call("slow", 0))),
        "long calls": of({"once": call("pay", 3_000)}),
        "hung threads": of({"once": call("lookup", True)}, budget=HASTY),
        "hung eaches": of(fanned("lookup", True), wide, initial={}, budget=HASTY),
        "wide eaches": of(fanned("slow", "item"), wide, initial={}),
        "quick eaches": of(fanned("core.value", "item"), wide, initial={}),
        "set steps": of(repeated(40_000, compute("state.out + 1")), {"out": 0}),
        "costly formulas": partial(keep_running, [program({"once": compute(text)}) for text in COSTLY.values()], {}),
        "large formulas": of({"make": compute("[[] for _ in range(10 ** 6)]")} | last),
        "large states": of(doubling(10) | last, {"s": [{}] * 1_000}),
        "large lists": of(doubling(10) | last, {"s": [nested(100, 0)] * 15}),
        "large texts": of(doubling(11, "concat") | last, {"s": "a" * 4_000}),
        "largest maps": partial(of(doubling(12) | cycled, {"s": [{}] * 1_300}), loops=3),
        "largest lists": partial(of(doubling(12) | cycled, {"s": [nested(100, 0)] * 19}), loops=3),
        "large results": of(repeated(30, call("fetch", 100_000, save_as="out"))),
        "large definitions": large_definitions,
        "flood of starts": flood_of_starts,
        "flood of starts by name": flood_by_name,
        "flood of views": flood_of_views,
        "flood of timers": flood_of_timers,
        "flood of histories": partial(flood_of_reads, last=None),
        "flood of last entries": partial(flood_of_reads, last=1),
    } | {title: partial(keep_running, [case.document], case.input) for title, case in worst_programs().items()}
