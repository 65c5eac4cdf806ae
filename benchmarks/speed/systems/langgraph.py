"""LangGraph with `durability="sync"`, so that a checkpoint is on disk before the next step starts."""

import operator
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.speed.systems import create_in_wal_mode
from benchmarks.speed.workloads import Records, Workload, read_all


def extend(records: Records, writes: Sequence[Records]) -> Records:
    return records + [record for write in writes for record in write]


class Counter(TypedDict):
    n: int


class State(Counter):
    records: Records


class DeltaState(Counter):
    records: Annotated[list[dict[str, Any]], DeltaChannel(extend)]


class Total(TypedDict):
    n: Annotated[int, operator.add]


class ParentState(Total):
    records: Records


def add_one(state: Any) -> Counter:
    return {"n": state["n"] + (read_all(state["records"]) if "records" in state else 1)}


async def add_one_async(state: Any) -> Counter:
    return add_one(state)


def make_graph(workload: Workload, node: Callable[..., Any], route: Callable[..., Any] | None) -> Any:
    # Without a delta channel, the SQLite saver writes the whole state at each step.
    state = DeltaState if workload.kilobytes > 1 else State
    graph = StateGraph(state, output_schema=Counter)
    reads = state if workload.reads_all else Counter
    if route is None:
        for at in range(workload.steps):
            graph.add_node(f"add{at}", node, input_schema=reads)
            graph.add_edge(f"add{at - 1}" if at else START, f"add{at}")
        return graph
    graph.add_node("add", node, input_schema=reads)
    graph.add_edge(START, "add")
    graph.add_conditional_edges("add", route, ["add", END])
    return graph


def make_parent(child: Any, in_turn: bool, is_async: bool) -> Any:
    """A subgraph takes its parent's checkpointer and durability, whether it is a node or a node calls it."""

    def inputs(state: ParentState) -> list[State]:
        return [{"n": 0, "records": [record]} for record in state["records"]]

    def call_each(state: ParentState) -> Total:
        return {"n": sum(child.invoke(input)["n"] for input in inputs(state))}

    async def call_each_async(state: ParentState) -> Total:
        return {"n": sum([(await child.ainvoke(input))["n"] for input in inputs(state)])}

    graph = StateGraph(ParentState, output_schema=Total)
    if in_turn:
        return graph.add_node("all", call_each_async if is_async else call_each).add_edge(START, "all")
    graph.add_node("child", child)
    return graph.add_conditional_edges(START, lambda state: [Send("child", input) for input in inputs(state)])


def arguments(workload: Workload, id: str, records: Records) -> dict[str, Any]:
    config = {"configurable": {"thread_id": id}, "recursion_limit": workload.steps + 10}
    if workload.children:
        config["max_concurrency"] = 100
    return {"input": {"n": 0, "records": records}, "config": config, "durability": "sync"}


@contextmanager
def plain(workload: Workload, store: str, cycle: bool = False, in_turn: bool = False) -> Iterator[Callable[..., Any]]:
    def route(state: Counter) -> str:
        return "add" if state["n"] < workload.steps else END

    if workload.postgres:
        from langgraph.checkpoint.postgres import PostgresSaver as Saver
    else:
        from langgraph.checkpoint.sqlite import SqliteSaver as Saver

        create_in_wal_mode(store)
    with Saver.from_conn_string(store) as saver:
        saver.setup()
        builder = make_graph(workload, add_one, route if cycle else None)
        if workload.children:
            builder = make_parent(builder.compile(), in_turn, is_async=False)
        graph = builder.compile(checkpointer=saver)
        yield lambda id, records: graph.invoke(**arguments(workload, id, records))["n"]


@asynccontextmanager
async def asynchronous(
    workload: Workload, store: str, cycle: bool = False, in_turn: bool = False
) -> AsyncIterator[Callable[..., Any]]:
    async def route(state: Counter) -> str:  # a plain function would cost a hop to a thread
        return "add" if state["n"] < workload.steps else END

    async def run(id: str, records: Records) -> Any:
        return (await graph.ainvoke(**arguments(workload, id, records)))["n"]

    if workload.postgres:
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver as Saver
    else:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver as Saver

        create_in_wal_mode(store)
    async with Saver.from_conn_string(store) as saver:
        await saver.setup()
        builder = make_graph(workload, add_one_async, route if cycle else None)
        if workload.children:
            builder = make_parent(builder.compile(), in_turn, is_async=True)
        graph = builder.compile(checkpointer=saver)
        yield run


def setups(workload: Workload) -> dict[str, Callable[..., Any]]:
    if workload.free or workload.formulas:
        return {}
    forms: dict[str, Callable[..., Any]] = {"plain": plain, "async": asynchronous}
    if workload.children:
        return forms | {f"{name}-in-turn": partial(form, in_turn=True) for name, form in forms.items()}
    # A node for each step saves the conditional edge, but in a long graph it makes every checkpoint larger.
    return forms | {f"{name}-cycle": partial(form, cycle=True) for name, form in forms.items() if workload.steps > 5}
