import asyncio
from functools import partial

import pytest

from spectre import Agent, AsyncRuntime, Carry, Denied, Init, Runtime, Skill, StoreUnavailable
from spectre.store.database import Database
from spectre.store.locations import database_at
from tests.store.support import ONE_STEP, noting, sql
from tests.support.building import call, program

pytestmark = pytest.mark.new_store

WAITING = program(
    {"id": "ask", "kind": "wait", "signal": "go", "next": "again"},
    {"id": "again", "kind": "wait", "signal": "go", "next": "done"},
)


def test_light_loops_are_not_parted_by_the_side_lanes_rounds(sqlite_store, monkeypatch):
    agent, sizes, send = Agent("light"), [], Database.write_batches

    @agent.operation(side_effect="idempotent")
    async def same(n: int) -> int:
        return n

    def counting(database, batches):
        sizes.append(sum(len(rows) for _, rows, _ in batches))
        return send(database, batches)

    async def run_together():
        again = {"id": "again", "kind": "repeat", "body": "step", "next": "done", "max_iterations": 30}
        work = program(again, call("step", "same", "again", input={"fixed": 1}))
        async with AsyncRuntime(agent, sqlite_store) as runtime:
            await runtime.instance().run(work)
            monkeypatch.setattr(Database, "write_batches", counting)
            await asyncio.gather(*(runtime.instance().run(work) for _ in range(50)))

    asyncio.run(run_together())
    assert sizes == [50] * 32


def test_writes_that_share_a_commit_fail_one_by_one(store):
    agent, _ = noting()
    sql(store, "CREATE UNIQUE INDEX poison ON spectre.journals (instance) WHERE loop_id IN ('first', 'bad')")

    async def start_together():
        async with AsyncRuntime(agent, store, drive="none") as runtime:
            instance = runtime.instance()
            await instance.start(ONE_STEP, id="first")
            starts = [instance.start(ONE_STEP, id=id) for id in ("before", "bad", "after")]
            return await asyncio.gather(*starts, return_exceptions=True), await instance.loops()

    (before, bad, after), listed = asyncio.run(start_together())
    assert (before.id, type(bad), after.id) == ("before", StoreUnavailable, "after")
    assert [summary.id for summary in listed] == ["first", "before", "after"]


def losing_acknowledgements(store):
    """A database on which every other write is committed, and then reported as failed."""
    database, writes = database_at(store), []
    run = database.run

    async def lossy(work, *, write, **options):
        result = await run(work, write=write, **options)
        if write:
            writes.append(work)
            if len(writes) % 2:
                raise StoreUnavailable("the connection was cut")
        return result

    database.run, database.write_batches = lossy, partial(Database.write_batches, database)
    return database


def test_a_hosts_write_whose_acknowledgement_is_lost_happens_once(store):
    agent, _ = noting()
    with Runtime(agent, losing_acknowledgements(store), drive="none") as web:
        instance = web.instance()
        instance.start(WAITING, id="asking")
        assert instance.signal_loop("asking", "go", expected_revision=1).revision == 2
        assert web.instance().activate(web.publish(WAITING), expected_generation=0).generation == 1
    with Runtime(agent, store) as runtime:
        view = runtime.instance().wait_loop("asking")
        assert (view.status, view.node) == ("waiting", "again")


@pytest.mark.parametrize("side_effect", ["non_idempotent", "none"])
def test_a_workers_commit_whose_acknowledgement_is_lost_happens_once(store, side_effect):
    agent, calls = noting(side_effect)
    with Runtime(agent, losing_acknowledgements(store), lease_ms=2_000) as runtime:
        view = runtime.instance().run(program(call("one", "note", "two"), call("two", "note")))
    assert (view.status, view.usage.attempts, len(calls)) == ("completed", 2, 2)


def test_a_start_sees_what_another_process_did_to_its_instance(store):
    agent, _ = noting()
    first, second = (Skill.from_data({"id": "s", "version": n, "programs": [ONE_STEP.to_data()]}) for n in (1, 2))
    with Runtime(agent, store) as worker, Runtime(agent, store, drive="none") as other:
        here, there = worker.instance(), other.instance()
        definition_ref = here.run(ONE_STEP).definition_ref
        there.revoke_definition(definition_ref)
        with pytest.raises(Denied):
            here.start(ONE_STEP)
        for skill, transition in ((first, Init("count", 0)), (second, Carry())):
            active = there.activate(other.publish(skill), skill_state_transitions={"s": transition})
            for id in (here.run("s/work").id for _ in range(2)):
                pinned = sql(store, "SELECT branch_id FROM spectre.loops WHERE id = ?", id)
                assert pinned == [(active.bindings["s"].branch_id,)]


def test_starts_steps_ends_and_redeliveries_share_commits_and_each_gets_its_own_answer(store):
    agent, calls = noting()
    work = program(call("one", "note", "two"), call("two", "note"))

    async def crowd():
        async with AsyncRuntime(agent, store) as runtime:

            async def lane(delay):
                for _ in range(delay):
                    await asyncio.sleep(0)
                return [await runtime.instance(f"i{n % 3}").run(work, {"n": n}, id=str(n)) for n in ids(delay)]

            return [view for views in await asyncio.gather(*map(lane, range(20))) for view in views]

    def ids(lane):
        return range(4 * lane, 4 * lane + 6)  # each lane's last two are the next one's first

    views = asyncio.run(crowd())
    assert {(view.status, view.id == str(view.output["n"])) for view in views} == {("completed", True)}
    assert sorted(calls) == sorted(str(n) for n in range(82) for _ in range(2))
