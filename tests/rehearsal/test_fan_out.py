"""One loop with a signal, a timeout, an amendment and an each, whose items are made to finish in every order."""

import asyncio
from itertools import permutations

import pytest

from spectre import Agent, AsyncRuntime, digest, rehearse
from spectre.testing import Clock
from tests.support.building import call, program

ITEMS = ["a", "b", "a"]
WORK = program(
    {"id": "ask", "kind": "wait", "signal": "go", "save_as": "answer", "next": "confirm"},
    {"id": "confirm", "kind": "wait", "signal": "sure", "timeout_ms": 60_000, "next": "done", "on_timeout": "all"},
    call("all", "ship", kind="each", items="state.items", max_items=3, concurrency=3, save_as="ranks"),
    mutable_paths=["items"],
)


async def run_with_items_finishing_in(order):
    agent, clock, gates = Agent("depot"), Clock(), asyncio.Queue()

    @agent.operation(side_effect="idempotent")
    async def ship(item):
        gates.put_nowait(gate := asyncio.get_running_loop().create_future())
        return await gate

    async with AsyncRuntime(agent, ":memory:", clock=clock) as runtime:
        depot = runtime.instance()
        await depot.run(WORK, {"items": []}, id="it")
        await depot.update_and_resume_loop("it", {"items": ITEMS})
        await depot.signal_loop("it", "go", "yes")
        assert (await depot.wait_loop("it")).node == "confirm"
        clock.advance(minutes=2)
        ending = asyncio.create_task(depot.wait_loop("it"))
        held = [await gates.get() for _ in ITEMS]
        for rank, index in enumerate(order):
            held[index].set_result(rank)
            while sum(entry.kind == "result" for entry in await depot.history("it")) <= rank:
                await asyncio.sleep(0.005)
        return await ending, await depot.recordings("it")


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_it_rehearses_to_the_same_state_whatever_order_its_items_finished_in(order):
    view, recordings = asyncio.run(asyncio.wait_for(run_with_items_finishing_in(order), 60))
    assert view.state == {"items": ITEMS, "answer": "yes", "ranks": [order.index(index) for index in range(3)]}
    assert [each["kind"] for each in recordings] == ["amendment", "signal", "timeout", "call", "call", "call"]

    report = rehearse(WORK, view.input, recordings)
    assert (report.status, report.final_state_digest) == ("completed", digest(view.state))
    assert tuple(entry["item"] for entry in report.trace if entry["kind"] == "result") == order
    assert rehearse(WORK, view.input, recordings[::-1]) == report
