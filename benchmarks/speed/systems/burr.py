"""Burr with its SQLite persister, which commits the state after each action. The graph is built once."""

import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from burr.core import ApplicationBuilder, Condition, GraphBuilder, State, action
from burr.core.persistence import SQLitePersister

from benchmarks.speed.systems import create_in_wal_mode
from benchmarks.speed.workloads import Records, Workload, read_all


def add_one(state: State) -> State:
    return state.update(n=state["n"] + 1)


def read_and_add_one(state: State) -> State:
    return state.update(n=state["n"] + read_all(state["records"]))


async def add_one_async(state: State) -> State:
    return add_one(state)


async def read_and_add_one_async(state: State) -> State:
    return read_and_add_one(state)


def make_graph(workload: Workload, function: Callable[..., Any]) -> Any:
    """The last step is an action of its own, so that halting costs no further commit."""
    step = action(reads=["n", "records"] if workload.reads_all else ["n"], writes=["n"])(function)
    more = Condition.lmda(lambda state: state["n"] < workload.steps - 1, ["n"])
    return (
        GraphBuilder().with_actions(add=step, last=step).with_transitions(("add", "add", more), ("add", "last")).build()
    )


def builder(graph: Any, persister: Any, id: str, records: Records) -> Any:
    started = ApplicationBuilder().with_graph(graph).with_entrypoint("add").with_state(n=0, records=records)
    return started.with_identifiers(app_id=id).with_state_persister(persister)


@contextmanager
def plain(workload: Workload, store: str) -> Iterator[Callable[..., Any]]:
    def run(id: str, records: Records) -> Any:
        if not hasattr(thread, "persister"):  # a connection is not safe to share
            thread.persister = persister.copy()
            thread.persister.is_initialized()
        *_, state = builder(graph, thread.persister, id, records).build().run(halt_after=["last"])
        return state["n"]

    create_in_wal_mode(store)
    graph, thread = make_graph(workload, read_and_add_one if workload.reads_all else add_one), threading.local()
    with SQLitePersister(store, connect_kwargs={"timeout": 60, "check_same_thread": False}) as persister:
        persister.initialize()
        yield run


@asynccontextmanager
async def asynchronous(workload: Workload, store: str) -> AsyncIterator[Callable[..., Any]]:
    from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister

    async def run(id: str, records: Records) -> Any:
        application = await builder(graph, persister, id, records).abuild()
        *_, state = await application.arun(halt_after=["last"])
        return state["n"]

    create_in_wal_mode(store)
    graph = make_graph(workload, read_and_add_one_async if workload.reads_all else add_one_async)
    async with AsyncSQLitePersister.from_values(store) as persister:
        await persister.initialize()
        yield run


def setups(workload: Workload) -> dict[str, Callable[..., Any]]:
    if workload.postgres or workload.children or workload.free or workload.formulas:
        return {}
    return {"plain": plain, "async": asynchronous}
