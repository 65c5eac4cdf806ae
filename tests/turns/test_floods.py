"""A flood of one Instance's calls queues behind itself at the store."""

import asyncio
from contextlib import aclosing

import pytest

from spectre import Agent, AsyncRuntime, Skill
from spectre.store.turns import NO_INSTANCE, whose_turn
from tests.support.building import call, program

FLOOD = 1_000
SCRIPT = "def once():\n    return 1\n"


async def first_entry(instance):
    async with aclosing(instance.watch("done")) as entries:
        return await anext(entries)


CALLS = {
    "start by name": lambda instance: instance.start("one/once"),
    "read": lambda instance: instance.loop("done"),
    "long read": lambda instance: instance.loops(),
    "write": lambda instance: instance.set_quota(None),
    "long write": lambda instance: instance.prune_loops(status="failed"),
    "watch": first_entry,
}
CASES = [*((name, name) for name in CALLS), ("read", "long read"), ("long read", "start by name")]


@pytest.mark.parametrize(("noise", "wanted"), CASES)
def test_a_call_that_comes_after_a_neighbours_flood_is_answered_before_most_of_it(store, noise, wanted):
    async def scenario():
        async with AsyncRuntime(Agent("floods"), store) as runtime:
            noisy, quiet = runtime.instance("noisy"), runtime.instance("quiet")
            for instance in (noisy, quiet):
                await instance.install(Skill.from_script(SCRIPT, id="one"))
                await instance.run("one/once", id="done")
            flood = [asyncio.create_task(CALLS[noise](noisy)) for _ in range(FLOOD)]
            await flood[0]
            await CALLS[wanted](quiet)
            answered = sum(not each.cancel() for each in flood)
            outcomes = await asyncio.gather(*flood, return_exceptions=True)
            assert not [each for each in outcomes if isinstance(each, Exception)]
            return answered

    assert asyncio.run(scenario()) < FLOOD / 2


def test_a_worker_that_an_instances_call_opened_does_not_wait_for_that_instances_turn():
    agent, seen = Agent("floods"), []

    @agent.operation(side_effect="none")
    async def look(_):
        seen.append(whose_turn.get())

    async def scenario():
        runtime = AsyncRuntime(agent, ":memory:")
        try:
            await runtime.instance("first").run(program(call("look", "look")))
            seen.append(whose_turn.get())
        finally:
            await runtime.close()

    asyncio.run(scenario())
    assert seen == [NO_INSTANCE, NO_INSTANCE]
