"""DBOS: a workflow that is called directly, with no queue. It stores the records once, as the workflow's input."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from dbos import DBOS, SetWorkflowID

from benchmarks.speed.systems import create_in_wal_mode
from benchmarks.speed.workloads import Records, Workload, read_all


@DBOS.step()
def add_one(n: int, records: Records | None) -> int:
    return n + (1 if records is None else read_all(records))


@DBOS.workflow()
def count(steps: int, records: Records, reads_all: bool) -> int:
    n = 0
    for _ in range(steps):
        n = add_one(n, records if reads_all else None)
    return n


@DBOS.step()
async def add_one_async(n: int, records: Records | None) -> int:
    return n + (1 if records is None else read_all(records))


@DBOS.workflow()
async def count_async(steps: int, records: Records, reads_all: bool) -> int:
    n = 0
    for _ in range(steps):
        n = await add_one_async(n, records if reads_all else None)
    return n


@DBOS.workflow()
def fan_out(steps: int, records: Records, width: int) -> int:
    """With a width of one each child is called directly, which saves it a thread."""
    if width == 1:
        return sum(count(steps, [record], False) for record in records)
    total = 0
    for at in range(0, len(records), width):
        handles = [DBOS.start_workflow(count, steps, [record], False) for record in records[at : at + width]]
        total += sum(handle.get_result() for handle in handles)
    return total


@DBOS.workflow()
async def fan_out_async(steps: int, records: Records, width: int) -> int:
    total = 0
    for at in range(0, len(records), width):
        group = records[at : at + width]
        handles = [await DBOS.start_workflow_async(count_async, steps, [record], False) for record in group]
        total += sum([await handle.get_result() for handle in handles])
    return total


def launch(workload: Workload, store: str, connections: int) -> None:
    """There is no matching `destroy`: it takes seconds, and the sample's process ends anyway."""
    if not workload.postgres:
        create_in_wal_mode(store)
    DBOS(
        config={
            "name": "benchmark",
            "application_version": "1",
            "system_database_url": store if workload.postgres else f"sqlite:///{store}",
            "sys_db_pool_size": connections,
            "db_engine_kwargs": {"pool_pre_ping": False},  # saves a round trip in every transaction
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()


@contextmanager
def plain(workload: Workload, store: str, connections: int = 20, width: int = 100) -> Iterator[Callable[..., Any]]:
    def run(id: str, records: Records) -> Any:
        with SetWorkflowID(id):
            if workload.children:
                return fan_out(workload.steps, records, width)
            return count(workload.steps, records, workload.reads_all)

    launch(workload, store, connections)
    yield run


@asynccontextmanager
async def asynchronous(
    workload: Workload, store: str, connections: int = 20, width: int = 100
) -> AsyncIterator[Callable[..., Any]]:
    async def run(id: str, records: Records) -> Any:
        with SetWorkflowID(id):
            if workload.children:
                return await fan_out_async(workload.steps, records, width)
            return await count_async(workload.steps, records, workload.reads_all)

    launch(workload, store, connections)
    yield run


def setups(workload: Workload) -> dict[str, Callable[..., Any]]:
    if workload.free or workload.formulas:
        return {}
    forms: dict[str, Callable[..., Any]] = {"plain": plain, "async": asynchronous}
    if workload.at_once > 1 or workload.children:
        # Loops that queue for a connection can do better than loops that compete for the database's locks.
        forms |= {f"{name}-small-pool": partial(form, connections=2) for name, form in forms.items()}
    if workload.children:
        forms["plain-in-turn"] = partial(plain, width=1)
    return forms
