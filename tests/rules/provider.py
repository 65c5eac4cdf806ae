"""A host whose operations are throttled or cost something, and note when they are called."""

import asyncio

from spectre import Agent, OperationError, Retry
from tests.support.building import DONE, call, eventually, program

SEND = program(call("send", "send", input="input"), initial={})
LOOK = program(call("look", "look", input="input"), DONE | {"output": "last_result"}, initial={})


def each_of(operation, concurrency):
    fan = call("all", operation, kind="each", items="input", input="item", max_items=1_000, concurrency=concurrency)
    return program(fan, initial={}, budget={"steps": 2_000, "attempts": 2_000})


class Provider:
    """`send` does as its input says: "busy" fails once, "later" asks once for a wait, and "hang" waits for `gate`."""

    def __init__(self, throttle=None, cost=0, quota=None):
        self.agent = Agent("shop", quota=quota)
        self.calls, self.gate_is_open, self.in_flight, self.most_in_flight = [], False, 0, 0
        options = {"throttle": throttle} if throttle else {}
        self.agent.operation("send", side_effect="idempotent", cost=cost, retry=Retry(2, 0, 0), **options)(self._send)
        self.agent.operation("look", side_effect="none")(lambda value: value)

    async def _send(self, value, ctx):
        self.calls.append((ctx.instance_id, ctx.loop_id, value))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(0.002)
            while value == "hang" and not self.gate_is_open:
                await asyncio.sleep(0.01)
        finally:
            self.in_flight -= 1
        if value == "busy" and ctx.attempt == 1:
            raise OperationError("busy", retryable=True)
        if value == "later" and ctx.attempt == 1:
            raise OperationError("rate_limited", retry_after_ms=10**9)
        if isinstance(value, dict):
            ctx.report(cost=value["cost"])
        return value


def queued(runtime, count=None):
    """The loops that wait for a throttle or a quota, once there are so many and no other loop is running."""

    def settled():
        running = runtime.loops(status="running", limit=1_000)
        return count in (None, len(running)) and all(each.queued for each in running) and (running or True)

    return eventually(settled)
