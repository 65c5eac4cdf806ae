"""The order of locks, on PostgreSQL: nothing that touches several loops of a tree can deadlock with anything else."""

import asyncio
from contextlib import AsyncExitStack, suppress
from random import Random

import psycopg
import pytest

from spectre import Agent, AsyncRuntime, Conflict, Denied, Init, Invalid, Runtime
from tests.support.building import call
from tests.trees.building import gives, parallel, run, run_each, skill, wait, work

ASK = work("ask", wait("ask"), gives())


def deadlocks(postgres):
    return (postgres.folder / "log").read_text().count("deadlock detected")


@pytest.mark.parametrize("control", ["pause", "stop", "signal", "revoke"])
@pytest.mark.parametrize("held", [0, -1])
def test_a_control_holds_no_loop_while_it_waits_for_another(agent, postgres, postgres_store, control, held):
    """A worker's batch of commits takes its loops in any order. Here it has one child, and then wants all the rest."""
    tree = skill(work("main", run_each("a", "ask"), gives()), ASK)
    with Runtime(agent, postgres_store) as runtime:
        ref = runtime.instance().run(tree, [1, 2, 3], work_id="main", id="root").definition_ref
    schema, before = postgres_store.rpartition("=")[2], deadlocks(postgres)

    async def race(shop, batch):
        child = sorted(await shop.loops(parent="root"), key=lambda loop: loop.id)[held]
        request = {
            "pause": lambda: shop.pause_loop("root"),
            "stop": lambda: shop.stop_loop("root"),
            "signal": lambda: shop.signal_loop("root", "go", wait_id=child.waiting.wait_id),
            "revoke": lambda: shop.revoke_definition(ref),
        }[control]
        async with batch.transaction():
            await batch.execute(f"SELECT 1 FROM {schema}.loops WHERE id = %s FOR UPDATE", [child.id])
            asking = asyncio.create_task(request())
            assert not (await asyncio.wait([asking], timeout=0.3))[0]
            await batch.execute(f"SELECT 1 FROM {schema}.loops FOR UPDATE")
        await asking
        assert (await shop.loop(child.id)).revision > child.revision

    async def main():
        async with (
            AsyncRuntime(agent, postgres_store, drive="none") as desk,
            await psycopg.AsyncConnection.connect(postgres.url) as batch,
        ):
            await race(desk.instance(), batch)

    asyncio.run(main())
    assert deadlocks(postgres) == before


def test_controls_signals_state_writes_spawns_and_reports_race_without_a_deadlock(postgres, postgres_store):
    agent, random, over = Agent("race"), Random(0), asyncio.Event()

    @agent.operation(side_effect="idempotent")
    async def put(_):
        await asyncio.sleep(0.002)

    @agent.operation(side_effect="none", skill_state="write")
    async def count(_, ctx):
        ctx.set_skill_state(ctx.skill_state + 1)

    tree = skill(
        work("main", run_each("a", "middle", concurrency=4, on_item_error="collect"), gives()),
        work("middle", parallel("a", "b", "first", one={"work": "leaf"}, two={"work": "ask"}), run("b", "counts")),
        work("leaf", call("a", "put", "b"), call("b", "put", "c"), call("c", "put")),
        work("counts", call("a", "count")),
        ASK,
    )
    ids, before = [f"root{number}" for number in range(3)], deadlocks(postgres)

    async def meddle(shop):
        while not over.is_set():
            id = random.choice(ids)
            with suppress(Conflict, Denied, Invalid):
                live = [each.id for each in await shop.loops(parent=id) if not each.finished]
                match random.choice(("pause", "signal", "signal", "stop")):
                    case "pause":
                        await shop.pause_loop(id)
                        await shop.resume_loop(id)
                    case "signal":
                        await shop.signal_loop(random.choice([id, *live]), "go")
                    case "stop" if live:
                        await shop.stop_loop(random.choice(live))

    async def main():
        async with AsyncExitStack() as stack:
            runtimes = [await stack.enter_async_context(AsyncRuntime(agent, postgres_store)) for _ in range(2)]
            shop, candidate = runtimes[0].instance(), await runtimes[0].publish(tree)
            await shop.activate(candidate, skill_state_transitions={"tree": Init("count", 0)})
            for id in ids:
                await shop.start("tree/main", list(range(100)), id=id)
            async with asyncio.timeout(90), asyncio.TaskGroup() as group:
                for runtime in runtimes * 2:
                    group.create_task(meddle(runtime.instance()))
                while (await shop.skill_state("tree")).state < 15:
                    await asyncio.sleep(0.05)
                await shop.revoke_definition(candidate.definition_ref)
                await asyncio.gather(*map(shop.stop_loop, ids))
                over.set()
            assert [(await shop.wait_loop(id)).status for id in ids] == ["stopped"] * len(ids)

    asyncio.run(main())
    assert deadlocks(postgres) == before
