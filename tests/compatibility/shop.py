"""An Instance that has lived a little: every kind of thing that a store or a checkpoint must keep."""

import asyncio
import threading
import time
from contextlib import contextmanager

from spectre import Agent, Carry, Handoff, Init, Migrate, OperationError, Runtime, Skill
from tests.support.building import call, eventually, program, reaches

AWKWARD = {"z": 1.0, "a": 1, "nul\0": "\0", "é": [2**64 - 1, -0.0, 1e300], "event": "started"}
"""Key order, a whole float, NUL, the largest integer, and a key that the journal also uses."""
LONG_AGO = 1_700_000_000

agent = Agent("shop")


class World:
    """While it is `stalled`, whatever is called with "slow" stays in flight."""

    def __init__(self, stalled=False):
        self.stalled, self.calls, self.answered = stalled, [], threading.Event()

    async def serve(self, value, ctx):
        self.calls.append((ctx.loop_id, value, ctx.idempotency_key))
        if self.stalled and value == "slow":
            await asyncio.Event().wait()
        return value


@agent.operation(side_effect="idempotent", cost="0.25")
async def ship(value, ctx):
    if value == "nowhere":
        raise OperationError("no_address", "nobody lives there")
    return await ctx.deps.serve(value, ctx)


@agent.operation(side_effect="non_idempotent")
async def charge(value, ctx):
    if value == "cut off":
        raise ConnectionError
    return await ctx.deps.serve(value, ctx)


@agent.operation(side_effect="non_idempotent", timeout_ms=20)
def dawdle(_, ctx):
    ctx.deps.answered.wait(60)
    return "too late"


@agent.operation(side_effect="none", skill_state="write")
def remember(value, ctx):
    ctx.set_skill_state(value)


@agent.operation(side_effect="none", skill_state="read")
def recall(_, ctx):
    return ctx.skill_state


@agent.cognitive("classify")
def classify(request):
    return "refund"


def _work(id, *nodes, **fields):
    return program(*nodes, {"id": "done", "kind": "complete", "output": "last_result"}, id=id, **fields)


def _step(operation, next="done"):
    return call(operation, operation, next, input="state.value")


def _wait(next, **fields):
    return {"id": "wait", "kind": "wait", "next": next} | (fields or {"signal": "go"})


_WORKS = [
    *(_work(name, _step(name)) for name in ("ship", "charge", "dawdle", "remember")),
    _work("approve", _wait("charge"), _step("charge"), mutable_paths=["value"]),
    _work("recall", _wait("recall"), _step("recall")),
    _work("delay", _wait("ship", timeout_ms=86_400_000), _step("ship")),
    _work("each", call("all", "ship", kind="each", items="input.value", max_items=5, concurrency=2)),
    _work("triage", call("ask", "classify", kind="infer", prompt_ref="triage")),
    _work(
        "long",
        {"id": "again", "kind": "repeat", "body": "ship", "next": "wait", "max_iterations": 5},
        _step("ship", "again"),
        _wait("done"),
    ),
]


def _skill(version, *works):
    programs = [work.to_data() for work in _WORKS if not works or work.id in works]
    prompts = {"triage": {"template": "Classify {{input.value}}", "placeholders": ["input.value"], "token_cap": 50}}
    data = {"id": "shop", "version": version, "programs": programs}
    return Skill.from_data(data | ({} if works else {"prompts": prompts}))


@contextmanager
def lived_in(store):
    """Give the Instance "acme" and its World, with loops still in flight."""
    world, offset = World(stalled=True), time.time() - LONG_AGO
    options = {"deps": world, "clock": lambda: time.time() - offset, "grace_ms": 0}
    with (
        Runtime(agent, store, drive="own", **options) as runtime,
        Runtime(agent, store, drive="none", **options) as web,
    ):
        acme = runtime.instance("acme")
        _upgrade(runtime, acme)
        _finish_some(acme, world)
        _leave_some(acme, world)
        web.instance("acme").start("ship", {"value": "later"}, id="ready")
        yield acme, world


def _upgrade(runtime, acme):
    """Go through four Definitions, and leave one purged, one revoked, one draining and one active."""

    def activate(version, transition, *works):
        candidate = runtime.publish(_skill(version, *works), provenance={"build": version})
        acme.activate(candidate, skill_state_transitions={"shop": transition}, provenance={"by": "release-manager"})
        return acme.skill_state("shop")

    purged = activate(1, Init("shop/1", "gone"), "recall")
    acme.run("recall", {"value": None}, id="pruned")
    acme.stop_loop("pruned")
    acme.prune_loops()
    revoked = activate(2, Init("shop/1", AWKWARD), "recall")
    acme.run("recall", {"value": None}, id="revoked")
    draining = activate(3, Carry(), "recall")
    acme.run("recall", {"value": None}, id="draining")
    activate(4, Migrate(draining.branch_id, "shop/2", {}))
    for revision, retention in enumerate(["gc_eligible", "purged"]):
        acme.transition_skill_state_retention("shop", purged.branch_id, retention, expected_revision=revision)
    acme.purge_definition(purged.definition_ref)
    acme.revoke_definition(revoked.definition_ref)


def _finish_some(acme, world):
    acme.run("ship", {"value": AWKWARD}, id="completed")
    acme.run("ship", {"value": "nowhere"}, id="failed")
    acme.wait_loop(acme.rerun_loop("failed", new_id="rerun", repeat_effects=True).id)
    acme.run("remember", {"value": {"orders": 1}}, id="writer")
    acme.run("triage", {"value": "my parcel"}, id="inferred")
    acme.run(_WORKS[0], {"value": "direct"}, id="shortcut")
    acme.run("approve", {"value": 1}, id="stopped")
    acme.stop_loop("stopped")
    acme.run("dawdle", {"value": None}, id="late")
    acme.resolve_loop("late", result="by hand", by="support-lead")
    reaches(acme, "late", "completed")
    world.answered.set()
    eventually(lambda: "late_result" in [entry.kind for entry in acme.history("late")])
    for order in (1, 2):
        acme.admit(Handoff("work_to_flow", acme.activation().definition_ref, "shop/ship", "chat", [order, AWKWARD]))


def _leave_some(acme, world):
    acme.run("charge", {"value": "cut off"}, id="blocked")
    acme.run("approve", {"value": 1}, id="waiting")
    acme.run("approve", {"value": 1}, id="paused")
    acme.update_and_resume_loop("paused", {"value": 2.0})
    acme.pause_loop("paused")
    acme.signal_loop("paused", "go", signal_id="only-once", by="support-lead")
    acme.run("delay", {"value": "tomorrow"}, id="timer")
    acme.run("long", {"value": "x" * 4000}, id="snapshot")
    for id, work in [("shipping", "ship"), ("charging", "charge"), ("stopping", "ship")]:
        acme.start(work, {"value": "slow"}, id=id)
    acme.start("each", {"value": ["first", "slow", "third", "slow", "unstarted"]}, id="mid-each")
    eventually(lambda: [value for _, value, _ in world.calls].count("slow") == 5)
    acme.stop_loop("stopping")


OUTCOMES = {
    "revoked": ("stopped", None),
    "draining": ("completed", AWKWARD),
    "blocked": ("completed", "resolved"),
    "waiting": ("completed", 1),
    "paused": ("completed", 2.0),
    "timer": ("completed", "tomorrow"),
    "snapshot": ("completed", "approved"),
    "shipping": ("completed", "slow"),
    "charging": ("completed", "resolved"),
    "stopping": ("stopped", None),
    "mid-each": ("completed", ["first", "slow", "third", "slow", "unstarted"]),
    "ready": ("completed", "later"),
}
"""How each unfinished loop ends under `finish`."""


def finish(acme):
    """Do for each unfinished loop what an operator would, and give their statuses and outputs."""

    def attend(id):
        view = acme.loop(id)
        if id == "revoked" and not view.finished:
            acme.stop_loop(id)
        elif view.status == "blocked":
            acme.resolve_loop(id, result="resolved")
        elif view.status == "paused":
            acme.resume_loop(id, repeat_effects=True)
        elif view.status == "waiting" and view.waiting.signal:
            acme.signal_loop(id, "go", "approved")
        return view.finished and (view.status, view.output)

    return {id: eventually(lambda id=id: attend(id)) for id in OUTCOMES}


def observe(acme):
    """All that a host can read of an Instance, as JSON."""
    activation = acme.activation()
    return {
        "activation": activation and activation.to_data(),
        "lifecycle": acme.definitions(),
        "branches": [branch.to_data() for branch in acme.skill_state_branches(include_purged=True)],
        "events": [event.to_data() for event in acme.events()],
        "loops": {
            loop.id: {
                "view": acme.loop(loop.id).to_data(),
                "history": [entry.to_data() for entry in acme.history(loop.id)],
                "recordings": acme.recordings(loop.id),
                "materialization": acme.materialization(loop.id).digest,
            }
            for loop in acme.loops()
        },
    }
