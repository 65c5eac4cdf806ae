"""Loops in every phase of a visit, under every control. Both the release and the present code import this.

So it uses only what the release exports.
"""

import asyncio
import runpy
from contextlib import ExitStack, contextmanager
from itertools import product

from spectre import Agent, Authority, Carry, Init, NotApplied, NotFound, OperationError, Retry, Runtime, Skill
from tests.compatibility import shop
from tests.support.building import call, eventually, program, reaches

agent = Agent("depot")


class World:
    """The services that the operations call. While it is `troubled`, a call's input says how the call goes wrong."""

    def __init__(self, effects=(), troubled=False):
        self.effects, self.troubled = list(effects), troubled
        self.hanging = []
        """An Event for each call that hangs until it is set."""

    async def serve(self, operation, value, ctx):
        trouble = value if self.troubled else None
        if trouble == "busy":
            raise OperationError("busy", "try again later", retryable=True)
        if trouble != "unsent":
            self.effects.append([operation, ctx.instance_id, ctx.loop_id, value, ctx.idempotency_key])
        if trouble in ("slow", "unsent"):
            await self.hang()
        if trouble in ("cut off", "no answer", "slow answer"):
            raise ConnectionError
        return result_of(value)

    async def hang(self):
        self.hanging.append(answered := asyncio.Event())
        await answered.wait()


def result_of(value):
    return "x" * 20_000 if value == "bulky" else value  # enough for a snapshot


@agent.operation(side_effect="none")
async def look(value):
    return value


@agent.operation(side_effect="none", skill_state="write")
async def note(value, ctx):
    ctx.set_skill_state(value)


@agent.operation(side_effect="idempotent", retry=Retry(base_delay_ms=5_000))
async def send(value, ctx):
    return await ctx.deps.serve("send", value, ctx)


@agent.operation(side_effect="non_idempotent", cost="1.50")
async def pay(value, ctx):
    return await ctx.deps.serve("pay", value, ctx)


@agent.operation(side_effect="reconcilable", retry=Retry(base_delay_ms=5_000))
async def book(value, ctx):
    return await ctx.deps.serve("book", value, ctx)


@book.reconciler
async def find_booking(value, ctx):
    if ctx.deps.troubled and value == "slow answer":
        await ctx.deps.hang()
    if ctx.deps.troubled and value == "no answer":
        raise ConnectionError
    return result_of(value) if any(key == ctx.idempotency_key for *_, key in ctx.deps.effects) else NotApplied()


TROUBLES = [
    ("flying", "pay", "slow"),
    ("flying", "send", "slow"),
    ("flying", "book", "slow"),
    ("flying", "book", "unsent"),
    ("due", "send", "busy"),
    ("doubtful", "book", "no answer"),
    ("asking", "book", "slow answer"),
    ("blocked", "pay", "cut off"),
]
"""The phase in which a visit stays, when this operation gets this input."""
PLACES = ("steps", "each", "repeat")
_INTEGER = {"type": "integer"}
_TYPED_STATE = {
    "type": "object",
    "properties": {
        "n": _INTEGER,
        "ns": {"type": "array", "items": _INTEGER},
        "pass": {"type": "object", "properties": {"item": _INTEGER}},
    },
}
_DONE = {"id": "done", "kind": "complete", "output": ["state", "last_result"]}


def _work(id, *nodes, **fields):
    return program(*nodes, _DONE, id=id, initial={}, **fields).to_data()


def _wait(id, next, signal="go", **fields):
    return {"id": id, "kind": "wait", "signal": signal, "next": next, **fields}


def _repeat(operation):
    again = {"id": "again", "kind": "repeat", "items": "input.values", "max_iterations": 3, "save_as": "pass"}
    return again | {"body": "one", "next": "done"}, call("one", operation, "again", input="state.pass.item")


def _three_calls(operation):
    """A Work for each of `PLACES`, which calls the operation with each of three values."""
    steps = [
        call(f"call{n}", operation, next, input=f"input.values.{n}")
        for n, next in enumerate(["call1", "call2", "done"])
    ]
    each = call("all", operation, kind="each", items="input.values", max_items=3, concurrency=1)
    return [
        _work(f"steps-{operation}", *steps),
        _work(f"each-{operation}", each),
        _work(f"repeat-{operation}", *_repeat(operation)),
    ]


def _typed(id, *nodes):
    return _work(id, *nodes, state=_TYPED_STATE)


_SAVE = {"input": "input.values.0", "save_as": "n"}
_WORKS = [
    *(work for operation in ("pay", "send", "book") for work in _three_calls(operation)),
    _work("note", _wait("wait", "note"), call("note", "note", input="last_result")),
    _work("expire", _wait("wait", "done", timeout_ms=60_000)),
    _work("approve", _wait("wait", "pay"), call("pay", "pay", input="input.values.0")),
    _work("pay-later", _wait("wait", "pay", timeout_ms=60_000, on_timeout="pay"), call("pay", "pay", input="input")),
    _typed("bad-write", call("look", "look", on_error="wait", save_error_as="error", **_SAVE), _wait("wait", "done")),
    _typed("bad-paid-write", call("pay", "pay", **_SAVE)),
    _typed("bad-results", call("all", "pay", kind="each", items="input.values", max_items=3, save_as="ns")),
    _typed("bad-pass", *_repeat("pay")),
    _typed(
        "bad-signal",
        _wait("gate", "typed", "open"),
        _wait("typed", "saved", payload={"type": "number"}),
        _wait("saved", "pause", save_as="n"),
        _wait("pause", "text", "open"),
        _wait("text", "done", save_as="text"),
    ),
]
SKILL = Skill.from_data({"id": "depot", "version": 1, "programs": _WORKS})


def publish(runtime, build=1):
    authority = Authority(budget={"cost": 100 + build})
    return runtime.publish(SKILL, authority=authority, provenance={"build": build})


def published_refs(store, released_shop):
    """Publish this Skill and the released shop's, which has routes and prompts."""
    with Runtime(agent, store, drive="none") as runtime:
        candidates = [publish(runtime)]
    with Runtime(runpy.run_path(f"{released_shop}/app.py")["agent"], store, drive="none") as runtime:
        candidates.append(runtime.publish(Skill.load(f"{released_shop}/support.yaml")))
    return [candidate.to_data() for candidate in candidates]


@contextmanager
def lived_in(store):
    """Fill the store, and give the World with operations still in flight."""
    world = World(troubled=True)

    def worker(place):
        # The clock stands still, so no back-off ends. By the real one, every lease and back-off is long over.
        return Runtime(agent, place, deps=world, clock=lambda: shop.LONG_AGO, grace_ms=0, concurrency=1_000)

    _crash_repeatedly(lambda: worker(store), world)
    with ExitStack() as stack:
        runtime = stack.enter_context(worker(store))
        _get_stuck(_activated(runtime, "plain"))
        _get_stuck(_activated(runtime, "snapshots"), first="bulky")
        for id in _get_stuck(paused := _activated(runtime, "paused")):
            paused.pause_loop(id)
        for id in _get_stuck(stopping := _activated(runtime, "stopping")):
            stopping.stop_loop(id)
        _get_stuck(revoked := _activated(runtime, "revoked"))
        revoked.revoke_definition(revoked.activation().definition_ref)
        _get_stuck(original := _activated(stack.enter_context(worker(":memory:")), "restored"))
        runtime.restore(original.checkpoint())
        _break_schemas(_activated(runtime, "schemas"))
        _wait_and_rerun(runtime, _activated(runtime, "waits"))
        yield world


def _activated(runtime, name):
    instance = runtime.instance(name)
    instance.activate(publish(runtime), skill_state_transitions={"depot": Init("depot/1", 0)})
    return instance


def _crash_repeatedly(worker, world):
    for crashes in range(3):
        with worker() as runtime:
            if not crashes:
                _activated(runtime, "crashes").start("depot/steps-send", {"values": ["slow", 2, 3]}, id="crashed")
            eventually(lambda crashes=crashes: len(world.hanging) > crashes)
    with worker() as runtime:
        reaches(runtime.instance("crashes"), "crashed", "blocked")


def _get_stuck(instance, first="first"):
    """Start a loop for each trouble in each place, and wait until its second call has met the trouble."""
    last_entries = {}
    for place, (phase, operation, trouble) in product(PLACES, TROUBLES):
        id = f"{place} {phase} {operation} {trouble}"
        instance.start(f"depot/{place}-{operation}", {"values": [first, trouble, "last"]}, id=id)
        last_entries[id] = {
            "flying": ["result", "intent"],
            "due": ["intent", "error"],
            "doubtful": ["reconciling", "unknown"],
            "asking": ["unknown", "reconciling"],
            "blocked": ["unknown", "blocked"],
        }[phase]
    for id, kinds in last_entries.items():
        eventually(lambda id=id, kinds=kinds: _kinds(instance, id)[-2:] == kinds)
    return list(last_entries)


def _kinds(instance, id):
    return [entry.kind for entry in instance.history(id) if entry.kind != "arrived"]


def _break_schemas(instance):
    """The release journals these values and no verdict, so each replay has to find again that they do not fit."""
    for work in ("bad-write", "bad-paid-write", "bad-results"):
        instance.run(f"depot/{work}", {"values": ["one"]}, id=work)
    instance.run("depot/bad-pass", {"values": [1, "two"]}, id="bad-pass")
    for id in ("signals-kept", "signals-passed-over"):
        instance.run("depot/bad-signal", id=id)
        for payload in ("text", 0.5, 1.5, 7):  # the first wait for `go` refuses "text", and the state refuses 1.5
            instance.signal_loop(id, "go", payload)
    instance.signal_loop("signals-passed-over", "open")
    instance.wait_loop("signals-passed-over")


def _wait_and_rerun(runtime, instance):
    instance.run("depot/expire", id="expiring")
    instance.run("depot/approve", {"values": [1]}, id="first-try")
    instance.stop_loop("first-try")
    instance.wait_loop(instance.rerun_loop("first-try", new_id="rerun").id)
    instance.run("depot/note", id="superseded")
    instance.activate(publish(runtime, build=2), skill_state_transitions={"depot": Carry()}, force=True)
    instance.signal_loop("superseded", "go", 1)
    reaches(instance, "superseded", "blocked")


def read(store):
    """All that a host can read of a store, as JSON."""
    with Runtime(None, store) as runtime:
        return {
            "candidates": [candidate.to_data() for candidate in runtime.candidates()],
            "summaries": [summary.to_data() for summary in runtime.loops(limit=1_000)],
            "instances": {name: _read_instance(runtime.instance(name)) for name in runtime.instances()},
            "pruned": _refusal(lambda: runtime.instance("acme").loop("pruned")),
        }


def _read_instance(instance):
    return shop.observe(instance) | {
        "activations": [activation.to_data() for activation in instance.activations()],
        "materializations": [instance.materialization(loop.id).to_data() for loop in instance.loops()],
        "checkpoint": instance.checkpoint(),
    }


def _refusal(action):
    try:
        action()
    except NotFound as error:
        return error.code
    return None


def restore(store, seen):
    """Restore checkpoints that `read` gave. Those left out have the same phases and little else."""
    with Runtime(None, store) as runtime:
        for name in ("acme", "crashes", "schemas", "snapshots", "stopping", "waits"):
            runtime.restore(seen["instances"][name]["checkpoint"])


def finish(store, effects):
    """Drive every loop to its end, given the effects so far. Gives the ends, and the effects that this added."""
    shop_world, world = shop.World(), World(effects)
    with Runtime(shop.agent, store, deps=shop_world) as runtime:
        shop.finish(runtime.instance("acme"))
    with Runtime(agent, store, deps=world) as runtime:
        runtime.wait_idle()
        while unfinished := runtime.loops(status=["running", "waiting", "paused", "blocked"], limit=1_000):
            for loop in unfinished:
                _attend(runtime.instance(loop.instance), loop)
            runtime.wait_idle()
        loops = runtime.loops(limit=1_000)
        return {
            "ends": {f"{loop.instance}/{loop.id}": _end(runtime.instance(loop.instance), loop.id) for loop in loops},
            "effects": sorted(world.effects[len(effects) :], key=repr),
            "shop_calls": sorted(map(list, shop_world.calls), key=repr),
        }


def _attend(instance, loop):
    """Do what an operator would."""
    if loop.status == "paused":
        instance.resume_loop(loop.id, repeat_effects=True)
    elif loop.status == "waiting" and loop.waiting.deadline:
        instance.wait_loop(loop.id)  # it is overdue, and `wait_idle` may return while a worker is timing it out
    elif loop.status == "waiting":
        instance.signal_loop(loop.id, loop.waiting.signal, 1)
    elif loop.status == "blocked" and loop.error.code in ("definition_revoked", "definition_superseded"):
        instance.stop_loop(loop.id)
    elif loop.status == "blocked" and loop.error.code == "invalid_result":
        instance.resolve_loop(loop.id, error="refunded")
    elif loop.status == "blocked":
        instance.resolve_loop(loop.id, result="resolved")


def _end(instance, id):
    """A finished loop's view, but for what depends on timing."""
    view = instance.loop(id).to_data()
    del view["updated_at"], view["revision"], view["usage"]["duration_ms"]
    return view
