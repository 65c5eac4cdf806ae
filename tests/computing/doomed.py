"""`python -m tests.computing.doomed POINT STORE LEDGER` runs a loop of WORK, and is killed at that point of it.

The points are just before and after each commit, and inside each call.
"""

import json
import os
import signal
import sys
from itertools import count

from spectre import Agent, Runtime
from spectre.store.committer import Committer
from tests.support.building import call, program

BOTH = "= [uuid4(), datetime.now()]"
WORK = program(
    call("id", "none", "time", input=["= 'id'", "= uuid4()", "state.first"], save_as="id"),
    {"id": "time", "kind": "set", "value": BOTH, "save_as": "time", "next": "saved"},
    call("saved", "none", "both", input=["= 'saved'", "state.time"], save_as="saved"),
    call("both", "none", "ids", input=["= 'both'", BOTH], save_as="both"),
    call(
        "ids", "none", "times", "each", items=[0, 1], input=["= f'ids {item}'", "= uuid4()"], max_items=2, save_as="ids"
    ),
    call("times", "none", "put", "each", items=[0, 1], input=["= f'times {item}'", BOTH], max_items=2, save_as="times"),
    call("put", "idempotent", input=["= 'put'", BOTH], save_as="put"),
    initial={"first": BOTH},
)


def make_agent(ledger, reach_a_point=lambda: None):
    agent = Agent("doomed")

    async def write(value, ctx):
        with open(ledger, "a") as file:
            print(json.dumps([ctx.loop_id, value]), file=file)
        reach_a_point()
        return value

    for side_effect in ("none", "idempotent"):
        agent.operation(side_effect, side_effect=side_effect)(write)
    return agent


def run_until(fatal_point, store, ledger):
    points, commit = count(), Committer.commit

    def reach_a_point():
        if next(points) == fatal_point:
            os.kill(os.getpid(), signal.SIGKILL)

    async def commit_between_points(*arguments, **options):
        reach_a_point()
        answer = await commit(*arguments, **options)
        reach_a_point()
        return answer

    Committer.commit = commit_between_points
    with Runtime(make_agent(ledger, reach_a_point), store, drive="own") as runtime:
        runtime.instance().run(WORK, id=str(fatal_point))


if __name__ == "__main__":
    run_until(int(sys.argv[1]), *sys.argv[2:])
