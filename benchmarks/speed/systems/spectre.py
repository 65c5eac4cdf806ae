"""Spectre, through its public API and with its defaults."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.speed.workloads import Records, Workload, read_all
from spectre import Agent, AsyncRuntime, Program, Runtime, Skill

SCRIPT = """
def count(n, records):
    for _ in range({steps}):
        n = add_one(n)
    return n
"""
FORMULA = "= state.n if sum(line.count * line.price for order in state.records for line in order.lines) > 0 else None"
CHILDREN_AT_ONCE = 100
"""As many as a worker has slots."""


@dataclass
class State:
    n: int
    records: Records


def add_one(n: int) -> int:
    return n + 1


def read_and_add_one(state: State) -> int:
    return state.n + read_all(state.records)


async def add_one_async(n: int) -> int:
    return n + 1


async def read_and_add_one_async(state: State) -> int:
    return state.n + read_all(state.records)


def make_agent(workload: Workload, operation: Callable[..., Any]) -> Agent:
    agent = Agent("benchmark")
    agent.operation("add_one", side_effect="none" if workload.free else "idempotent")(operation)
    return agent


def counting(workload: Workload) -> dict[str, Any]:
    reads = FORMULA if workload.formulas else "state" if workload.reads_all else "state.n"
    nodes = {
        "again": {"kind": "repeat", "body": "add", "next": "done", "max_iterations": workload.steps},
        "add": {"kind": "step", "operation_ref": "add_one", "input": reads, "save_as": "n", "next": "again"},
        "done": {"kind": "complete", "output": "state.n"},
    }
    budget = {"steps": workload.steps, "attempts": workload.steps}
    return {"id": "count", "version": 1, "entry": "again", "nodes": nodes, "budget": budget}


def fanning_out(workload: Workload) -> dict[str, Any]:
    each = {"kind": "each", "work": "count", "items": "input.records", "input": {"n": "input.n", "record": "item"}}
    nodes = {
        "all": each | {"max_items": workload.children, "concurrency": CHILDREN_AT_ONCE, "next": "done"},
        "done": {"kind": "complete", "output": "= sum(last_result)"},
    }
    return {"id": "parent", "version": 1, "entry": "all", "nodes": nodes, "initial": {}, "budget": "auto"}


def starting(workload: Workload, as_script: bool = False) -> dict[str, Any]:
    """The arguments of `run` that say what to run."""
    if as_script:
        return {"work": Skill.from_script(SCRIPT.format(steps=workload.steps))}
    if workload.children:
        programs = [fanning_out(workload), counting(workload)]
        return {"work": Skill.from_data({"id": "tree", "version": 1, "programs": programs}), "work_id": "parent"}
    return {"work": Program.from_data(counting(workload))}


@contextmanager
def plain(workload: Workload, store: str) -> Iterator[Callable[..., Any]]:
    agent = make_agent(workload, read_and_add_one if workload.reads_all else add_one)
    with Runtime(agent, store) as runtime:
        start = partial(runtime.instance().run, **starting(workload))
        yield lambda id, records: start(input={"n": 0, "records": records}, id=id).output


@asynccontextmanager
async def asynchronous(workload: Workload, store: str, as_script: bool = False) -> AsyncIterator[Callable[..., Any]]:
    agent = make_agent(workload, read_and_add_one_async if workload.reads_all else add_one_async)
    async with AsyncRuntime(agent, store) as runtime:
        start = partial(runtime.instance().run, **starting(workload, as_script))

        async def run(id: str, records: Records) -> Any:
            return (await start(input={"n": 0, "records": records}, id=id)).output

        yield run


def setups(workload: Workload) -> dict[str, Callable[..., Any]]:
    forms: dict[str, Callable[..., Any]] = {"async": asynchronous, "plain": plain}
    if workload.children or workload.formulas or workload.reads_all:
        return forms
    return forms | {"script": partial(asynchronous, as_script=True)}
