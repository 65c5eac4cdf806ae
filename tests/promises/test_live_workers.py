"""A worker keeps its leases for as long as it is of use to its loops, and no longer."""

import asyncio
from contextlib import contextmanager
from unittest.mock import patch

import psycopg

from spectre import AsyncRuntime, StoreUnavailable
from spectre.store import leases
from spectre.testing import Clock
from tests.store.support import ONE_STEP, noting, sql, until

LEASE_MS = 2_000


def leased(store):
    return asyncio.to_thread(sql, store, "SELECT id, epoch, due_at FROM spectre.loops ORDER BY id")


@contextmanager
def counting(module, name):
    with patch.object(module, name, wraps=getattr(module, name)) as spy:
        yield spy


def fail_commits(runtime, of=lambda id: True):
    """Every write of a journal fails while this is in force. Returns the ids of the loops that it failed."""
    committer, failed = runtime._backend.store.committer, []

    def failing(write):
        async def guarded(commits):
            if bad := [each.before.id for each in commits if each.before.revision and of(each.before.id)]:
                failed.extend(bad)
                raise StoreUnavailable("too many connections")
            return await write(commits)

        return guarded

    committer._write_in_one_trip = failing(committer._write_in_one_trip)
    committer._write_locked = failing(committer._write_locked)
    return failed


def test_a_worker_that_cannot_commit_stops_claiming_and_leaves_its_loops_to_another(store):
    agent, calls = noting()

    async def main():
        async with AsyncRuntime(agent, store, drive="none") as web, AsyncRuntime(agent, store, lease_ms=400) as sick:
            failed = fail_commits(sick)
            await asyncio.gather(*(sick.instance().start(ONE_STEP, id=f"early-{n}") for n in range(3)))
            await until(lambda: len(set(failed)) == 3)
            for n in range(20):
                await web.instance().start(ONE_STEP, id=f"late-{n}")
            waiting = asyncio.create_task(sick.instance().wait_loop("early-0"))
            await until(lambda: len(set(failed)) > 3)  # it tries one loop, to see whether it has recovered
            assert len(set(failed)) == 4
            async with AsyncRuntime(agent, store, lease_ms=400), asyncio.timeout(60):
                await web.wait_idle()
                assert (await waiting).status == "completed"
            assert {loop.status for loop in await web.loops()} == {"completed"}

    asyncio.run(main())
    assert len(calls) == len(set(calls)) == 23


def test_a_worker_whose_commits_work_again_claims_again(store):
    agent, calls = noting()

    async def main():
        async with AsyncRuntime(agent, store, drive="none") as web, AsyncRuntime(agent, store, lease_ms=400) as worker:
            failed = fail_commits(worker, of=lambda id: id.startswith("bad"))
            for id in ("bad-1", "bad-2"):
                await worker.instance().start(ONE_STEP, id=id)
            await until(lambda: len(set(failed)) == 2)
            for n in range(5):
                await web.instance().start(ONE_STEP, id=f"good-{n}")
            await until(lambda: len(calls) == 5)
            failed.clear()
            worker._backend.store.committer.__dict__.pop("_write_locked")
            await until(lambda: len(calls) == 7)

    asyncio.run(main())


def test_one_loop_whose_commit_fails_costs_the_others_nothing(store):
    async def main():
        gate = asyncio.Event()
        agent, calls = noting(before_return=lambda _: gate.wait())
        async with AsyncRuntime(agent, store, lease_ms=LEASE_MS) as worker:
            fail_commits(worker, of="bad".__eq__)
            ids = ["bad", *(f"good-{n}" for n in range(5))]
            await worker.instance().start(ONE_STEP, id="good-0")
            await asyncio.gather(*(worker.instance().start(ONE_STEP, id=id) for id in ids))  # they share a commit
            await until(lambda: len(calls) == 5)
            async with AsyncRuntime(agent, store, lease_ms=LEASE_MS):
                await until(lambda: "bad" in calls)
                gate.set()
                await worker.wait_idle()
            assert [epoch for _, epoch, _ in await leased(store)] == [2, 1, 1, 1, 1, 1]
            assert {loop.status for loop in await worker.loops()} == {"completed"}

    asyncio.run(main())


def test_payments_in_flight_outlast_a_clock_that_steps_forward(store):
    async def main():
        gate, clock = asyncio.Event(), Clock()
        agent, calls = noting(before_return=lambda _: gate.wait())
        async with AsyncRuntime(agent, store, clock=clock) as first:
            for n in range(10):
                await first.instance().start(ONE_STEP, id=f"pay-{n}")
            await until(lambda: len(calls) == 10)
            async with AsyncRuntime(agent, store, clock=clock):
                for _ in range(2):
                    clock.advance(seconds=20)
                    with counting(leases, "renew") as renew:
                        await until(lambda: renew.call_count >= 2)
                gate.set()
                await first.wait_idle()
            assert {loop.status for loop in await first.loops()} == {"completed"}
            assert {epoch for _, epoch, _ in await leased(store)} == {1}

    asyncio.run(main())


def test_payments_in_flight_outlast_an_outage_that_is_longer_than_a_lease(store):
    async def main():
        gate, clock, is_out = asyncio.Event(), Clock(), False
        agent, calls = noting(before_return=lambda _: gate.wait())

        def cut(runtime, refusals):
            run = runtime._backend.store.database.run

            async def unless_out(work, **options):
                if is_out or refusals[1:] == ["one more"]:
                    refusals[:] = ["refused"]
                    raise StoreUnavailable("the store is out")
                return await run(work, **options)

            runtime._backend.store.database.run = unless_out
            return refusals

        async with AsyncRuntime(agent, store, clock=clock) as first:
            for n in range(10):
                await first.instance().start(ONE_STEP, id=f"pay-{n}")
            await until(lambda: len(calls) == 10)
            async with AsyncRuntime(agent, store, clock=clock) as second:
                refused, is_out = [cut(first, []), cut(second, [])], True
                clock.advance(minutes=5)
                await until(lambda: all(refused))
                refused[0].append("one more")
                is_out = False
                with counting(leases, "renew") as renew:
                    await until(lambda: renew.call_count >= 2)
                gate.set()
                await first.wait_idle()
            assert {loop.status for loop in await first.loops()} == {"completed"}

    asyncio.run(main())


def test_a_lock_on_one_instance_and_its_loops_holds_up_no_other(postgres, postgres_store):
    schema = postgres_store.partition("schema=")[2]

    async def main():
        gate = asyncio.Event()
        agent, calls = noting(before_return=lambda _: gate.wait())
        async with AsyncRuntime(agent, postgres_store, lease_ms=LEASE_MS) as worker:
            for name in ("locked", "quiet"):
                await worker.instance(name).start(ONE_STEP, id=name)
            await until(lambda: len(calls) == 2)
            with psycopg.connect(postgres.url) as host:
                host.execute(f"SELECT 1 FROM {schema}.instances WHERE id = 'locked' FOR UPDATE")
                host.execute(f"SELECT 1 FROM {schema}.loops WHERE instance = 'locked' FOR UPDATE")
                start = asyncio.create_task(worker.instance("locked").start(ONE_STEP, id="second"))
                ends = set()
                async with asyncio.timeout(12):  # before the server would end a statement that waits
                    while len(ends) < 4:
                        ends.add((await leased(postgres_store))[1][2])
                    await worker.instance("quiet").start(ONE_STEP, id="third")
                    await until(lambda: "third" in calls)
                assert not start.done()
            await start
            gate.set()
            await worker.wait_idle()
            assert {loop.status for loop in await worker.loops()} == {"completed"}

    asyncio.run(main())
