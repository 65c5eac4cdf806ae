import asyncio
from collections import Counter

import pytest

from spectre import Agent, AsyncRuntime, Runtime
from spectre.store.records import LoopRow
from tests.store.support import ONE_STEP, noting, sql, transact, until
from tests.support.building import call, program, reaches

pytestmark = pytest.mark.new_store


async def queue(agent, store, backlogs):
    async with AsyncRuntime(agent, store, drive="none") as runtime:
        for name, size in backlogs.items():
            instance = runtime.instance(name)
            await instance.start(ONE_STEP, id=f"{name}-0")
            await asyncio.gather(*(instance.start(ONE_STEP, id=f"{name}-{n}") for n in range(1, size)))


def first_calls(store, backlogs, number, concurrency):
    agent, calls = noting()

    async def work():
        await queue(agent, store, backlogs)
        async with AsyncRuntime(agent, store, concurrency=concurrency):
            await until(lambda: len(calls) >= number)

    asyncio.run(work())
    return calls[:number]


def test_a_backlog_does_not_starve_another_instance(store):
    assert "quiet-0" in first_calls(store, {"busy": 10_000, "quiet": 1}, 10, concurrency=5)


def test_instances_take_turns_and_each_keeps_its_order(store):
    calls = first_calls(store, {"a": 5, "b": 2, "c": 5}, 9, concurrency=1)
    assert calls == ["a-0", "b-0", "c-0", "a-1", "b-1", "c-1", "a-2", "c-2", "a-3"]


def test_a_worker_claims_only_what_it_has_room_for(store):
    async def work():
        gate = asyncio.Event()
        agent, calls = noting(before_return=lambda _: gate.wait())
        await queue(agent, store, {"a": 10, "b": 10})
        async with AsyncRuntime(agent, store, concurrency=3) as small:
            await until(lambda: len(calls) == 3)
            await small.instance("a").start(ONE_STEP, id="a-10")
            async with AsyncRuntime(agent, store, concurrency=5):
                await until(lambda: len(calls) >= 8)
                owners = await asyncio.to_thread(sql, store, "SELECT worker FROM spectre.loops")
                gate.set()
                await small.wait_idle()
        assert sorted(Counter(owners).values()) == [3, 5, 13]
        assert len(calls) == len(set(calls)) == 21

    asyncio.run(work())


def test_a_runtime_that_drives_none_only_records(store):
    agent, calls = noting()
    with Runtime(agent, store, drive="none") as web:
        assert web.instance().run(ONE_STEP, id="queued", timeout=0.5).status == "running"
        assert (calls, sql(store, "SELECT epoch, worker FROM spectre.loops")) == ([], [(0, None)])
        with Runtime(agent, store):
            assert web.instance().wait_loop("queued").status == "completed"


def test_a_runtime_that_drives_its_own_takes_what_it_starts_or_controls(store):
    agent, calls = noting()
    with Runtime(agent, store, drive="none") as web, Runtime(agent, store, drive="own") as script:
        for id in ("foreign", "controlled"):
            web.instance().start(ONE_STEP, id=id)
        web.instance().pause_loop("controlled")
        script.instance().run(ONE_STEP, id="started")
        script.instance().resume_loop("controlled")
        reaches(web.instance(), "controlled", "completed")
    assert calls == ["started", "controlled"]
    assert sql(store, "SELECT epoch FROM spectre.loops WHERE id = 'foreign'") == [(0,)]


def test_a_runtime_that_drives_its_own_takes_what_it_reruns(store):
    agent, calls = noting()
    with Runtime(agent, store, drive="own") as script:
        script.instance().run(ONE_STEP, id="first")
        script.instance().rerun_loop("first", from_step="note", new_id="again", repeat_effects=True)
        reaches(script.instance(), "again", "completed")
    assert calls == ["first", "again"]


def test_an_operation_is_told_its_loop_and_the_epoch_of_the_claim(store):
    seen = []

    async def keep(ctx):
        seen.append((ctx.instance_id, ctx.loop_id, ctx.fencing_token))

    agent, _ = noting(before_return=keep)
    with Runtime(agent, store, drive="none") as web:
        web.instance("acme").start(ONE_STEP, id="it")
    sql(store, "UPDATE spectre.loops SET epoch = 6")
    with Runtime(agent, store) as worker:
        reaches(worker.instance("acme"), "it", "completed")
    assert seen == [("acme", "it", 7)]


def copy_queued(tx, copies, **changed):
    """Copies of the one loop in the store, spread over 10,000 Instances. They have no journal."""
    changed = {"instance": "'tenant' || (n - n / 10000 * 10000)", "id": "'copy-' || n", **changed}
    columns = ", ".join(changed.get(name, name) for name in LoopRow.__struct_fields__)
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {copies})"
    tx.rows(f"{numbers} INSERT INTO spectre.loops SELECT {columns} FROM numbers, spectre.loops")


def test_fifty_thousand_loops_that_a_worker_cannot_run_cost_it_nothing_once_seen(sqlite_store):
    """Half need an operation that it lacks, and half a newer engine."""
    agent, calls = noting()
    newer = Agent("clerk", builtins=True)

    async def work():
        async with AsyncRuntime(newer, sqlite_store, drive="none") as web:
            await web.instance("first").start(program(call("a", "core.value")), id="real")
        await asyncio.to_thread(transact, sqlite_store, lambda tx: copy_queued(tx, 50_000, engine="engine + (n & 1)"))
        async with AsyncRuntime(agent, sqlite_store) as old:
            await old.instance("zenith").run(ONE_STEP, id="quiet")
            worker, instructions = old._backend.worker, []
            await worker.claims.survey()
            await until(lambda: not (worker.admission.slots.waiting or worker.admission.seats))
            for lane in old._backend.store.database._lanes:
                with lane.connection as connection:
                    connection.set_progress_handler(lambda: instructions.append(100), 100)
            await worker.claims.survey()
            await old.wait_idle()
            assert (sum(instructions) < 2_000, worker.admission.slots.waiting, calls) == (True, {}, ["quiet"])
        await asyncio.to_thread(sql, sqlite_store, "DELETE FROM spectre.loops WHERE id LIKE 'copy-%'")
        async with AsyncRuntime(newer, sqlite_store) as new:
            assert (await new.instance("first").wait_loop("real")).status == "completed"

    asyncio.run(work())


def test_two_workers_that_lack_different_operations_do_not_hand_a_loop_to_and_fro(store):
    def having(*names):
        agent = Agent("clerk")
        for name in names:
            agent.operation(name, side_effect="none")(lambda _: None)
        return agent

    with Runtime(having("a", "b"), store, drive="none") as web:
        web.instance().start(program(call("a", "a", "b"), call("b", "b")), id="x")
        for name in "abab":
            with Runtime(having(name), store) as worker:
                worker.wait_idle()
        assert sql(store, "SELECT epoch, worker FROM spectre.loops") == [(2, None)]
        with Runtime(having("a", "b"), store):
            assert web.instance().wait_loop("x").status == "completed"
