"""What reading and feeding a long loop costs, counted in transitions of the engine."""

import asyncio
import threading
from collections import Counter
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from spectre import Agent, AsyncRuntime, Runtime
from spectre.contracts.operations import Terms
from spectre.engine import transitions, wide
from spectre.engine.state import Visit
from spectre.runtime import journals
from spectre.store import catalog
from tests.store.support import sql
from tests.support.building import call, program

BUDGET = {"steps": 10_000, "attempts": 10_000}


def repeating(times, node):
    return program(
        {"id": "r", "kind": "repeat", "max_iterations": times, "body": "a", "next": "done"}, node, budget=BUDGET
    )


def stepping():
    agent = Agent("walker")

    @agent.operation(side_effect="idempotent")
    async def step(_):
        return "x" * 200

    return agent


LONG = repeating(1_000, call("a", "step", "r"))


@contextmanager
def engine_runs(runtime):
    """Counts transitions: `all`, and those `inside` a transaction. Parsing a Definition counts as one."""
    counts, here, database = Counter(), threading.local(), runtime._backend.store.database
    run = database.run

    def counted(function):
        def counting(*arguments, **options):
            counts.update(["all", "inside"] if getattr(here, "is_inside", False) else ["all"])
            return function(*arguments, **options)

        return counting

    def flagged(work, **options):
        def flagging(tx):
            here.is_inside = True
            try:
                return work(tx)
            finally:
                here.is_inside = False

        return run(flagging, **options)

    with (
        patch.object(transitions, "advance", advance := counted(transitions.advance)),
        patch.object(journals, "advance", advance),
        patch.object(catalog, "parse_definition", counted(catalog.parse_definition)),
        patch.object(database, "run", flagged),
    ):
        yield counts


def test_a_long_journal_is_read_outside_transactions_and_only_as_far_as_is_asked(store):
    async def main():
        async with AsyncRuntime(stepping(), store) as runtime:
            await runtime.instance().activate(candidate := await runtime.publish(LONG))
            await runtime.instance().run("work", id="long")
        async with AsyncRuntime(stepping(), store, drive="none") as runtime:
            instance = runtime.instance()
            with engine_runs(runtime) as counts:
                whole = await instance.history("long")
                assert len(await instance.recordings("long")) == 1_000
                assert (await runtime.replay(candidate)).same == 1
                assert (await instance.checkpoint())["loops"]
                rerun = await instance.rerun_loop("long", from_step=1_000, repeat_effects=True)
                await instance.revoke_definition(candidate.definition_ref)
            assert counts["all"] > 10_000
            assert counts["inside"] == 0
            assert (await instance.loop(rerun.id)).status != "completed"
            for last in (1, 7, 500, len(whole), len(whole) + 1):
                with engine_runs(runtime) as counts:
                    assert await instance.history("long", last=last) == whole[-last:]
                assert counts["all"] <= last + 150
            assert await asyncio.gather(*(instance.history("long", last=1) for _ in range(50))) == [whole[-1:]] * 50

            await asyncio.to_thread(sql, store, "UPDATE spectre.waypoints SET body = ? WHERE revision < 900", b"?")
            assert await instance.history("long", last=1_000) == whole[-1_000:]
            await instance.prune_loops()
        assert await asyncio.to_thread(sql, store, "SELECT 1 FROM spectre.waypoints") == []

    asyncio.run(main())


def test_the_latest_steps_cost_the_same_wherever_the_snapshots_of_a_large_state_fall(store):
    async def main():
        async with AsyncRuntime(stepping(), store) as runtime:
            instance, costs = runtime.instance(), []
            for id, passes in zip("abcd", (340, 360, 380, 400), strict=True):
                repeat = {"id": "r", "kind": "repeat", "max_iterations": passes, "body": "a", "next": "done"}
                large = program(repeat, call("a", "step", "r"), budget=BUDGET, initial={"notes": "input"})
                await instance.run(large, "x" * 30_000, id=id)
                with engine_runs(runtime) as counts:
                    assert len(await instance.history(id, last=70)) == 70
                costs.append(counts["all"])
            return costs

    assert max(asyncio.run(main())) < 200
    sizes = "SELECT length(body) FROM spectre.{} WHERE loop_id = 'd' ORDER BY revision"
    waypoints, journal = ([size for (size,) in sql(store, sizes.format(table))] for table in ("waypoints", "journals"))
    assert 0 < sum(waypoints[:-1]) <= sum(journal) / 4


def test_a_signal_costs_no_more_for_those_before_it(store):
    waiting = repeating(300, {"id": "a", "kind": "wait", "signal": "go", "next": "r"})

    async def main():
        async with AsyncRuntime(stepping(), store) as runtime:
            instance = runtime.instance()
            await instance.run(waiting, id="x")
            for _ in range(20):
                await instance.signal_loop("x", "go", "x" * 400)
                await instance.wait_loop("x")
            snapshots = set()
            with engine_runs(runtime) as counts:
                for _ in range(60):
                    await instance.signal_loop("x", "go", "x" * 400)
                    await instance.wait_loop("x")
                    snapshots |= set(
                        await runtime._backend.read(lambda tx: tx.rows("SELECT revision FROM spectre.snapshots"))
                    )
            assert 60 <= counts["all"] <= 60 * 8
            assert len(snapshots) <= 3
            assert (await instance.loop("x")).usage.steps == 81

    asyncio.run(main())


def test_a_loop_that_was_loaded_before_the_store_went_back_is_loaded_anew(store):
    waiting = repeating(300, {"id": "a", "kind": "wait", "signal": "go", "save_as": "last", "next": "r"})
    with Runtime(stepping(), store) as runtime:
        runtime.instance().run(waiting, id="x")
        for n in range(20):
            runtime.instance().signal_loop("x", "go", n)
            runtime.instance().wait_loop("x")
    with Runtime(stepping(), store, drive="none") as runtime:
        revision = runtime.instance().signal_loop("x", "go", "forgotten").revision
        assert runtime.instance().loop("x").state == {"last": "forgotten"}
        ((body,),) = sql(store, "SELECT body FROM spectre.journals WHERE revision = ?", revision)
        sql(
            store,
            "UPDATE spectre.journals SET body = ? WHERE revision = ?",
            body.replace(b"forgotten", b"new"),
            revision,
        )
        assert runtime.instance().loop("x").state == {"last": "new"}


def test_the_visits_of_a_wide_each_behave_as_a_map_and_name_the_few_that_have_landed():
    random, visits, model, started = Random(0), {}, {}, 0
    for _ in range(1_000):
        earlier, earlier_model = visits, dict(model)
        if len(model) < 200 and random.random() < 0.6:
            item, visit, started = started, Visit(Terms()), started + 1
        elif model:
            item = random.choice(list(model))
            visit = random.choice([None, None, Visit(Terms()), Visit(Terms(), "due"), Visit(Terms(), "blocked")])
        else:
            continue
        visits = wide.with_visit(visits, item, visit)
        model = {key: value for key, value in (model | {item: visit}).items() if value}
        assert (list(visits.items()), len(visits), earlier) == (list(model.items()), len(model), earlier_model)
        if len(model) > 40:
            assert list(wide.landed(visits)) == [key for key, value in model.items() if value.phase != "flying"]
