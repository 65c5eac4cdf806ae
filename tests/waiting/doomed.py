"""A worker to be killed: `python -m tests.waiting.doomed STORE LEDGER`. Items from 10 up never finish in it."""

import sys
import threading

from spectre import Agent, Runtime


def make_agent(ledger, hangs=False):
    agent = Agent("doomed")

    def write(item, ctx):
        with open(ledger, "a") as file:
            file.write(f"{item} {ctx.idempotency_key}\n")
        if hangs and item >= 10:
            threading.Event().wait()
        return item

    for side_effect in ("idempotent", "non_idempotent"):
        agent.operation(side_effect, side_effect=side_effect)(write)
    return agent


if __name__ == "__main__":
    with Runtime(make_agent(sys.argv[2], hangs=True), sys.argv[1], lease_ms=5_000):
        sys.stdin.read()
