"""Loops that write one Skill state take turns inside a worker."""

import asyncio
from contextlib import asynccontextmanager

from spectre import Agent, AsyncRuntime, Init, Skill
from tests.store.support import until
from tests.support.building import call, program

_STEPS = [call(f"s{n}", "count", f"s{n + 1}" if n < 29 else "done") for n in range(30)]
_WORKS = [program(call("a", "count"), id="once"), program(call("a", "hang"), id="hang"), program(*_STEPS, id="many")]


def counting():
    agent, runs = Agent("counter"), []

    @agent.operation(side_effect="none", skill_state="write")
    async def count(_, ctx):
        runs.append(ctx.loop_id)
        seen = ctx.skill_state
        await asyncio.sleep(0.001)
        ctx.set_skill_state(seen + 1)

    @agent.operation(side_effect="none", skill_state="write", timeout_ms=300)
    async def hang(_):
        runs.append("hung")
        while "released" not in runs:
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                runs.append("timed out")

    return agent, runs


@asynccontextmanager
async def tally(agent, store, **options):
    skill = Skill.from_data({"id": "tally", "version": 1, "programs": [each.to_data() for each in _WORKS]})
    async with AsyncRuntime(agent, store, **options) as runtime:
        instance = runtime.instance()
        await instance.activate(await runtime.publish(skill), skill_state_transitions={"tally": Init("count", 0)})
        yield runtime, instance


def test_a_hundred_writers_run_once_each(store):
    agent, runs = counting()

    async def main():
        async with tally(agent, store) as (_, instance):
            await asyncio.gather(*(instance.run("tally/once") for _ in range(100)))
            assert ((await instance.skill_state("tally")).state, len(runs)) == (100, 100)

    asyncio.run(main())


def test_writers_in_two_workers_lose_no_write(store):
    agent, runs = counting()

    async def main():
        async with tally(agent, store) as (_, instance), AsyncRuntime(agent, store) as other:
            await asyncio.gather(*(each.run("tally/once") for each in [instance, other.instance()] * 20))
            assert (await instance.skill_state("tally")).state == 40
            assert len(runs) <= 80  # each write can spoil at most one attempt of the other worker

    asyncio.run(main())


def test_a_loop_that_writes_at_every_step_lets_others_in_between(store):
    agent, runs = counting()

    async def main():
        async with tally(agent, store) as (_, instance):
            await asyncio.gather(instance.run("tally/many", id="a"), instance.run("tally/many", id="b"))

    asyncio.run(main())
    assert len(runs) == 60
    assert runs[28:32] in (["a", "b"] * 2, ["b", "a"] * 2)


def test_a_writer_that_hangs_holds_others_only_until_its_timeout(store):
    agent, runs = counting()

    async def main():
        async with tally(agent, store) as (_, instance):
            await instance.start("tally/hang")
            await until(lambda: runs)
            views = await asyncio.gather(*(instance.run("tally/once", timeout=60) for _ in range(5)))
            runs.append("released")
            assert [view.status for view in views] == ["completed"] * 5

    asyncio.run(main())
