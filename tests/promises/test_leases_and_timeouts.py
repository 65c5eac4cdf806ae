import asyncio
import threading
import time

import pytest

from spectre import Agent, AsyncRuntime, Conflict, Retry, Runtime
from spectre.store import commits, leases, loops
from spectre.store.records import commit_of
from tests.support.building import call, eventually, program, reaches


def test_an_operation_that_takes_three_leases_keeps_its_lease_and_runs_once(store):
    agent, calls = Agent("test"), []
    agent.operation("slow", side_effect="idempotent")(lambda _: calls.append(1) or time.sleep(6))
    with Runtime(agent, store, lease_ms=2_000) as first, Runtime(agent, store, lease_ms=2_000):
        assert (first.instance().run(program(call("a", "slow"))).usage.attempts, calls) == (1, [1])


def test_a_finished_loop_never_changes_and_each_caller_is_told(store):
    agent, seen = Agent("test"), []

    async def main():
        async with AsyncRuntime(agent, store) as runtime:
            host, instance = runtime._backend, runtime.instance()

            @agent.operation(side_effect="idempotent")
            async def peek(_):
                seen.append(await host.read(lambda tx: loops.load(tx, loops.row_of(tx, ("default", "x")))))

            done = await instance.run(program(call("a", "peek")), id="x")
            (leased,) = seen
            assert await host.write(lambda tx: leases.renew(tx, [leased.row], 1_000)) == ({}, set())
            assert await host.read(lambda tx: leases.next_timer(tx, "test")) is None
            assert await host.read(lambda tx: leases.needs_in_queue(tx, "test")) == []
            assert await host.write(
                lambda tx: commits.commit(tx, [commit_of(leased, [], leased.loop, 0, release=True)])
            ) == [None]
            for control in (instance.stop_loop, instance.pause_loop, instance.resume_loop):
                with pytest.raises(Conflict, match="completed"):
                    await control("x")
            assert await instance.loop("x") == done

    asyncio.run(main())


@pytest.mark.parametrize("effect", ["idempotent", "reconcilable", "non_idempotent"])
@pytest.mark.parametrize("kind", ["plain", "async"])
def test_code_that_blocks_past_its_timeout_is_neither_overlapped_nor_silent(store, kind, effect):
    agent, calls = Agent("test"), []

    def plain(_):
        calls.append("began")
        time.sleep(0.5)
        calls.append("wrote")
        return "late"

    async def blocking(_):
        return plain(_)

    operation = agent.operation("slow", side_effect=effect, timeout_ms=100, retry=Retry(3, 0))(
        plain if kind == "plain" else blocking
    )
    if effect == "reconcilable":
        operation.reconciler(lambda _: calls.append("reconciled"))
    with Runtime(agent, store) as runtime:
        instance = runtime.instance()
        instance.start(program(call("a", "slow", save_as="result")), id="x")
        assert (reaches(instance, "x", "completed").output, calls) == ({"result": "late"}, ["began", "wrote"])
        told = [
            (entry.kind, entry.code or entry.by)
            for entry in instance.history("x")
            if entry.kind in ("unknown", "result")
        ]
        assert told == [("unknown", "timeout"), ("result", "late attempt")]


def test_an_async_operation_is_cancelled_at_its_timeout_and_then_retried(store):
    agent, calls = Agent("test"), []

    @agent.operation(side_effect="idempotent", timeout_ms=500, retry=Retry(2, 0))
    async def hangs_once(_, ctx):
        try:
            await asyncio.sleep(3_600 if ctx.attempt == 1 else 0)
        finally:
            calls.append((ctx.attempt, ctx.cancelled))

    with Runtime(agent, store) as runtime:
        assert runtime.instance().run(program(call("a", "hangs_once"))).status == "completed"
    assert calls[0] == (1, True)
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("timeout_ms", "duration_ms", "ending"), [(50, 60_000, None), (60_000, 50, "budget_exhausted")]
)
def test_a_pure_operation_that_times_out_fails_and_the_duration_caps_the_timeout(
    store, timeout_ms, duration_ms, ending
):
    agent, gate = Agent("test"), threading.Event()
    agent.operation("slow", side_effect="none", timeout_ms=timeout_ms)(lambda _: gate.wait(100))
    work = program(call("a", "slow", on_error="done", save_error_as="why"), budget={"duration_ms": duration_ms})
    with Runtime(agent, store) as runtime:
        view = runtime.instance().run(work)
        assert (view.error and view.error.code, view.usage.duration_ms) == (ending, 50)
        assert ending or view.output["why"]["code"] == "timeout"
    gate.set()


def test_free_results_reach_the_disk_while_a_later_free_operation_is_still_running(store):
    agent, gate = Agent("test", builtins=True), threading.Event()
    agent.operation("slow", side_effect="none")(lambda _: gate.wait(100))
    with Runtime(agent, store) as runtime:
        runtime.instance().start(program(call("a", "core.value", "b", input=1, save_as="a"), call("b", "slow")), id="x")
        assert eventually(lambda: runtime.instance().loop("x").state) == {"a": 1}
        gate.set()
