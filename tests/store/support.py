import asyncio
from contextlib import asynccontextmanager

from spectre import Agent
from spectre.store.locations import database_at
from spectre.store.store import Store
from tests.support.building import call, program

ONE_STEP = program(call("note", "note"))


def noting(side_effect="non_idempotent", before_return=None):
    """An Agent whose operation `note` lists the loops that call it."""
    agent, calls = Agent("clerk"), []

    @agent.operation(side_effect=side_effect)
    async def note(input, ctx):
        calls.append(ctx.loop_id)
        if before_return:
            await before_return(ctx)

    return agent, calls


@asynccontextmanager
async def opened(location):
    await (store := Store(database_at(location))).open()
    try:
        yield store
    finally:
        await store.close()


def transact(location, work):
    async def run():
        async with opened(location) as store:
            return await store.write(work)

    return asyncio.run(run())


def sql(location, query, *parameters):
    return transact(location, lambda tx: tx.rows(query, *parameters))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
