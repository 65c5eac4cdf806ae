"""An Agent whose calls end only when a test lets them, so that tests can assert order and never time."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

from spectre import Agent, AsyncRuntime
from tests.support.building import call, program

QUICK = program(call("quick", "quick"))


def steps(number, operation="held"):
    repeat = {"id": "again", "kind": "repeat", "body": "call", "next": "done", "max_iterations": number}
    return program(repeat, call("call", operation, "again", input=0))


def each(operation="held", concurrency=2, items=50, **fields):
    fields |= {"items": {"fixed": [0] * items}, "max_items": items, "concurrency": concurrency}
    return program(call("each", operation, kind="each", **fields), budget={"steps": 10_000, "attempts": 10_000})


class Gates:
    def __init__(self):
        self.agent = Agent("turns", builtins=True)
        self.calls = []
        """The Instance and the loop of each call, in the order they began."""
        self.out = []
        self.is_open = False
        self._called = asyncio.Event()

        @self.agent.operation(side_effect="non_idempotent")
        async def held(_, ctx):
            self.calls.append((ctx.instance_id, ctx.loop_id))
            if not self.is_open:
                self.out.append((ctx.instance_id, gate := asyncio.Event()))
                self._called.set()
                await gate.wait()

        @self.agent.operation(side_effect="non_idempotent")
        async def quick(_, ctx):
            self.calls.append((ctx.instance_id, ctx.loop_id))

    @property
    def flying(self):
        return Counter(instance for instance, _ in self.out)

    async def next_call(self):
        self._called.clear()
        await self._called.wait()

    def end(self, instance=None, number=None):
        """Let the oldest calls end."""
        for entry in [entry for entry in self.out if instance in (None, entry[0])][:number]:
            self.out.remove(entry)
            entry[1].set()

    @asynccontextmanager
    async def runtime(self, store, **options):
        async with asyncio.timeout(120), AsyncRuntime(self.agent, store, **options) as runtime:
            try:
                yield runtime
            finally:
                self.is_open = True
                self.end()


def admission_of(runtime):
    return runtime._backend.worker.admission


async def start(runtime, instance, work, number, input=None):
    starts = [runtime.instance(instance).start(work, input or {}, id=f"{instance}-{n}") for n in range(number)]
    await starts[0]
    await asyncio.gather(*starts[1:])
