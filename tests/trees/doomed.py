"""A worker to be killed: `python -m tests.trees.doomed STORE LEDGER [MOMENT]`. At that moment it kills itself."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from spectre import Agent, Runtime
from spectre.worker.controls import Controls
from spectre.worker.resources import Resources


def make_agent(ledger, is_doomed=False):
    """Each operation writes its input and key. In the doomed worker, the input also says when it ends."""
    agent = Agent("doomed")

    async def write(input, ctx):
        with open(ledger, "a") as file:
            file.write(f"{input} {ctx.idempotency_key}\n")
        has_ended = {
            "hangs": lambda: False,
            "wins": lambda: len(Path(ledger).read_text().splitlines()) == 3,
            "gives_up": lambda: ctx.cancelled,
        }
        while is_doomed and input in has_ended and not has_ended[input]():
            await asyncio.sleep(0.01)
        return input

    agent.operation("put", side_effect="idempotent")(write)
    agent.operation("pay", side_effect="non_idempotent")(write)
    return agent


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def works_born_in(commit):
    return [write.new_loop.row.work for write in commit.side_writes if write.new_loop]


def die_once_a_child_is_made():
    send = Resources.commit

    async def commit(resources, commit, **options):
        answer = await send(resources, commit, **options)
        return die() if works_born_in(commit) else answer

    Resources.commit = commit


def die_halfway_through_a_stop(ledger):
    """The commit that makes the Work `late` is on its way while the stop reaches the root's children, and no more."""
    send, control = Resources.commit, Controls.carry_out_easy
    stopped, answered = asyncio.Event(), asyncio.Event()

    async def commit(resources, commit, **options):
        if "late" not in works_born_in(commit):
            return await send(resources, commit, **options)
        with open(ledger, "a") as file:
            file.write("starting -\n")
        await stopped.wait()
        await send(resources, commit, **options)
        answered.set()
        return await asyncio.Future()  # the driver never hears the answer

    async def carry_out_easy(controls, *arguments):
        await control(controls, *arguments)
        stopped.set()
        await answered.wait()
        die()

    Resources.commit, Controls.carry_out_easy = commit, carry_out_easy


if __name__ == "__main__":
    store, ledger, *moment = sys.argv[1:]
    if moment == ["spawn"]:
        die_once_a_child_is_made()
    elif moment == ["stop"]:
        die_halfway_through_a_stop(ledger)
    with Runtime(make_agent(ledger, is_doomed=True), store, lease_ms=5_000) as runtime:
        if sys.stdin.readline():
            runtime.instance().stop_loop("root")
