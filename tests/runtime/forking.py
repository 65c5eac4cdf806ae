"""Hosts that fork. Each runs as a process of its own: `python -m tests.runtime.forking NAME STORE`."""

import asyncio
import os
import sys
import threading

from spectre import Agent, AsyncRuntime, Conflict, Runtime
from tests.support.building import call, program

agent = Agent("forking")
agent.operation("pay", side_effect="non_idempotent")(lambda _: os.getpid())
PAY = program(call("pay", "pay"), {"id": "done", "kind": "complete", "output": "last_result"})


def refusal_of(action):
    try:
        action()
    except Conflict as error:
        return error.code


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def fork_and_leave():
    if child := os.fork():
        return status_of(child)
    sys.exit(5)


@agent.operation(side_effect="non_idempotent")
def forks(_):
    return fork_and_leave()


@agent.operation(side_effect="non_idempotent")
async def forks_on_the_loop(_):
    async def in_a_task():
        return fork_and_leave()

    return [fork_and_leave(), *await asyncio.gather(in_a_task())]


def blocking(store):
    """Children use the Runtime, close it and exit in full, while the parent's loops commit."""
    with Runtime(agent, store) as runtime:
        instance, stop, views = runtime.instance(), threading.Event(), []

        def keep_busy():
            while not stop.is_set():
                views.append(instance.run(PAY))

        instance.run(PAY)
        (busy := threading.Thread(target=keep_busy)).start()
        try:
            for _ in range(3):
                if not (child := os.fork()):
                    codes = {refusal_of(each) for each in (lambda: instance.start(PAY), runtime.wait_closed)}
                    sys.exit(codes != {"runtime_forked"})
                assert status_of(child) == 0
        finally:
            stop.set()
        busy.join()
        assert {(view.output, view.usage.attempts) for view in views} == {(os.getpid(), 1)}


def asynchronous(store):
    """The child even runs the parent's event loop, with the parent's worker on it."""
    events, runtime = asyncio.new_event_loop(), AsyncRuntime(agent, store)
    run, instance = events.run_until_complete, runtime.instance()
    run(instance.run(PAY))
    if not (child := os.fork()):
        run(asyncio.sleep(0.3))  # the worker's timers fall due
        actions = (lambda: instance.start(PAY), lambda: instance.run(PAY), runtime.loops, runtime.wait_closed)
        codes = {refusal_of(lambda action=action: run(action())) for action in actions}
        run(runtime.close())
        os._exit(codes != {"runtime_forked"})
    assert status_of(child) == 0
    assert run(instance.run(PAY)).output == os.getpid()
    run(runtime.close())


def outliving(store):
    """A child's own Runtime keeps what it writes after the parent has closed, even if it then dies."""
    (opened, tell_opened), (closed, tell_closed) = os.pipe(), os.pipe()
    with Runtime(agent, store, drive="own") as runtime:
        runtime.instance().run(PAY, id="parent")
        if not (child := os.fork()):
            own = Runtime(agent, store, drive="own")
            own.instance().run(PAY, id="before")
            os.write(tell_opened, b".")
            os.read(closed, 1)
            own.instance().run(PAY, id="after")
            os._exit(0)
        os.read(opened, 1)
    os.write(tell_closed, b".")
    assert status_of(child) == 0
    with Runtime(None, store) as runtime:
        assert [each.id for each in runtime.loops(status="completed")] == ["parent", "before", "after"]


def operations(store):
    with Runtime(agent, store) as runtime:
        for name, statuses in (("forks", 5), ("forks_on_the_loop", [5, 5])):
            view = runtime.instance().run(program(call("fork", name, save_as="statuses")))
            assert view.state == {"statuses": statuses}


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
