"""Nothing that an operation raises or sets reaches its worker, and a worker that does end says so."""

import asyncio
import decimal
import sys
from contextlib import asynccontextmanager
from contextvars import ContextVar

import pytest
from pydantic import BaseModel, field_serializer, field_validator

from spectre import Agent, AsyncRuntime, Conflict, Runtime
from spectre.worker import worker
from tests.support.building import call, program

ERRORS = [SystemExit(3), KeyboardInterrupt(), GeneratorExit(), BaseException("bare")]


async def nested(fail):
    await asyncio.gather(asyncio.wait_for(fail(), 60))


async def grouped(fail):
    async with asyncio.TaskGroup() as group:
        group.create_task(fail())


WAYS = {
    "directly": lambda fail: fail(),
    "gather": lambda fail: asyncio.gather(fail(), asyncio.sleep(0)),
    "wait_for": lambda fail: asyncio.wait_for(fail(), 60),
    "task": lambda fail: asyncio.create_task(fail()),
    "nested": lambda fail: asyncio.create_task(nested(fail)),
    "group": grouped,
}


def failing_agent():
    agent = Agent("exits", builtins=True)

    @agent.operation(side_effect="non_idempotent")
    async def risky(how):
        async def fail():
            await asyncio.sleep(0)
            raise ERRORS[how["error"]]

        await WAYS[how["way"]](fail)

    @agent.operation(side_effect="non_idempotent")
    def plain(how):
        raise ERRORS[how["error"]]

    return agent


CASES = [
    (program(call("try", "risky" if way else "plain")), {"way": way, "error": error})
    for way in [*WAYS, None]
    for error in range(len(ERRORS))
]
HEALTHY = program(call("go", "core.value"))


def assert_failed_alone(view, history, how):
    assert (view.status, view.error.code) == ("blocked", "outcome_unknown"), how
    (ending,) = (entry for entry in history if entry.kind == "unknown")
    assert ending.code == "exception", how
    assert how["way"] == "group" or ending.message.startswith(type(ERRORS[how["error"]]).__name__)


def test_whatever_an_operation_or_its_tasks_raise_fails_only_that_attempt():
    with Runtime(failing_agent(), ":memory:") as runtime:
        instance = runtime.instance()
        for work, how in CASES:
            view = instance.run(work, how)
            assert_failed_alone(view, instance.history(view.id), how)
        assert instance.run(HEALTHY).status == "completed"


def test_so_it_does_on_the_hosts_event_loop_whose_own_tasks_and_factory_are_unchanged():
    made = []

    def factory(events, coroutine, **options):
        made.append(coroutine)
        return asyncio.Task(coroutine, loop=events, **options)

    async def leave():
        sys.exit(7)

    async def host():
        async with AsyncRuntime(failing_agent(), ":memory:") as runtime:
            instance = runtime.instance()
            for work, how in CASES:
                view = await instance.run(work, how)
                assert_failed_alone(view, await instance.history(view.id), how)
                asyncio.get_running_loop().set_task_factory(factory)
            assert (await instance.run(HEALTHY)).status == "completed"
        assert any(each.__name__ == "fail" for each in made)
        await asyncio.gather(leave())

    with pytest.raises(SystemExit, match="7"):
        asyncio.run(host())


def test_a_callback_that_exits_does_not_end_a_blocking_runtime():
    agent = Agent("exits")

    @agent.operation(side_effect="none")
    async def careless(_):
        asyncio.get_running_loop().call_soon(sys.exit)
        await asyncio.sleep(0.01)

    with Runtime(agent, ":memory:") as runtime:
        assert [runtime.instance().run(program(call("go", "careless"))).status for _ in "ab"] == ["completed"] * 2


def test_a_validator_or_serializer_that_exits_fails_only_its_step():
    class In(BaseModel):
        n: int
        leave = field_validator("n")(lambda n: sys.exit())

    class Out(BaseModel):
        n: int

        @field_serializer("n")
        def leave(self, n) -> int:
            sys.exit()

    agent = Agent("exits")
    agent.operation("takes", side_effect="none", input=In)(lambda _: None)
    agent.operation("gives", side_effect="none", output=Out)(lambda _: Out(n=1))

    async def host():
        async with AsyncRuntime(agent, ":memory:") as runtime:
            return [await runtime.instance().run(program(call("go", name)), {"n": 1}) for name in ("takes", "gives")]

    assert [view.status for view in asyncio.run(host())] == ["failed"] * 2


@pytest.mark.parametrize("cause", ["renewal dies", "loop stops", "all tasks are cancelled"])
def test_a_runtime_whose_worker_ends_closes_and_says_why(cause, monkeypatch, sqlite_store):
    exited, broken = [], asyncio.Event()

    @asynccontextmanager
    async def lifespan():
        try:
            yield
        finally:
            exited.append(True)

    async def renew(*_):
        await broken.wait()
        raise ZeroDivisionError

    monkeypatch.setattr(worker, "renew_forever", renew)
    agent = Agent("exits", lifespan=lifespan)

    @agent.operation(side_effect="none")
    async def sabotage(_):
        if cause == "renewal dies":
            broken.set()
        elif cause == "loop stops":
            asyncio.get_running_loop().stop()
        else:
            for task in asyncio.all_tasks():
                task.cancel()
        await asyncio.sleep(60)

    with Runtime(agent, sqlite_store, grace_ms=0) as runtime:
        for wait in (
            lambda: runtime.instance().run(program(call("go", "sabotage"))),
            runtime.wait_closed,
            runtime.loops,
        ):
            with pytest.raises(Conflict) as refusal:
                wait()
            assert refusal.value.code == "worker_ended"
        assert exited


def test_waiting_for_a_runtime_that_is_closed_on_purpose_ends_quietly():
    async def host():
        async with AsyncRuntime(Agent("exits"), ":memory:") as runtime:
            waiting = asyncio.create_task(runtime.wait_closed())
            await asyncio.sleep(0.01)
            assert not waiting.done()
        await waiting

    asyncio.run(host())


@pytest.mark.parametrize("blocking", [True, False])
def test_every_attempt_and_reconciler_gets_its_own_copy_of_the_opening_context(blocking):
    opener, lifespans, seen = ContextVar("opener"), ContextVar("lifespans"), []

    @asynccontextmanager
    async def lifespan():
        lifespans.set("lifespan")
        yield

    def look_and_meddle(_):
        seen.append((opener.get(None), lifespans.get(None), decimal.getcontext().prec))
        opener.set("operation")
        decimal.getcontext().prec = 2

    agent = Agent("contexts", lifespan=lifespan)
    agent.operation("plain", side_effect="none")(look_and_meddle)

    @agent.operation(side_effect="reconcilable", timeout_ms=20)
    async def doubtful(_):
        look_and_meddle(None)
        raise ConnectionResetError

    doubtful.reconciler(look_and_meddle)
    work = program(call("a", "plain", "b"), call("b", "doubtful", "c"), call("c", "plain"))

    def become_a_request():
        opener.set("request")
        decimal.getcontext().prec = 12

    async def host():
        opener.set("opener")
        decimal.setcontext(decimal.Context(prec=11))
        if blocking:
            with Runtime(agent, ":memory:", concurrency=1) as runtime:
                become_a_request()
                for view in [runtime.instance().start(work) for _ in "ab"]:
                    runtime.instance().wait_loop(view.id)
        else:
            async with AsyncRuntime(agent, ":memory:", concurrency=1) as runtime:
                become_a_request()
                for view in [await runtime.instance().start(work) for _ in "ab"]:
                    await runtime.instance().wait_loop(view.id)
        assert (opener.get(), decimal.getcontext().prec) == ("request", 12)

    asyncio.run(host())
    assert seen == [("opener", "lifespan", 11)] * 8
