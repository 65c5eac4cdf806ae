"""Spectre, through its public API and with its defaults."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from benchmarks.speed.workloads import Records, Workload, read_all
from spectre import Agent, AsyncRuntime, Program, Runtime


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


def make_program(workload: Workload) -> Program:
    reads = "state" if workload.reads_all else "state.n"
    nodes = {
        "again": {"kind": "repeat", "body": "add", "next": "done", "max_iterations": workload.steps},
        "add": {"kind": "step", "operation_ref": "add_one", "input": reads, "save_as": "n", "next": "again"},
        "done": {"kind": "complete", "output": "state.n"},
    }
    budget = {"steps": workload.steps, "attempts": workload.steps}
    return Program.from_data({"id": "count", "version": 1, "entry": "again", "nodes": nodes, "budget": budget})


@contextmanager
def plain(workload: Workload, store: str) -> Iterator[Callable[..., Any]]:
    agent = make_agent(workload, read_and_add_one if workload.reads_all else add_one)
    with Runtime(agent, store) as runtime:
        instance, program = runtime.instance(), make_program(workload)
        yield lambda id, records: instance.run(program, {"n": 0, "records": records}, id=id).output


@asynccontextmanager
async def asynchronous(workload: Workload, store: str) -> AsyncIterator[Callable[..., Any]]:
    agent = make_agent(workload, read_and_add_one_async if workload.reads_all else add_one_async)
    async with AsyncRuntime(agent, store) as runtime:
        instance, program = runtime.instance(), make_program(workload)

        async def run(id: str, records: Records) -> Any:
            return (await instance.run(program, {"n": 0, "records": records}, id=id)).output

        yield run


def setups(workload: Workload) -> dict[str, Callable[..., Any]]:
    return {"async": asynchronous, "plain": plain}
