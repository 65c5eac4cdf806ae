"""Random loops on the real Runtime, with operations and a host that do everything they are allowed to."""

import asyncio
import json
import sys
from contextlib import suppress
from functools import partial
from itertools import takewhile
from random import Random

from spectre import Agent, AsyncRuntime, Authority, NotApplied, OperationError, Program, Retry, Skill, SpectreError
from spectre import rehearse as rehearse_loop
from spectre.engine.state import UNFINISHED
from tests.analysis.programs import in_skill, random_program
from tests.rehearsal.computing import add_formulas

EFFECTS = {"look": "none", "put": "idempotent", "send": "reconcilable", "pay": "non_idempotent"}
VALUES = [1, 1.0, "a", "b", None, [1, 1], {"z": 1, "a": 2}, 7]
SIGNALS = ["go", "go", "cancel"]
TIMEOUT_MS = 250


async def behave(ctx, result):
    rng = Random(f"{ctx.loop_id} {ctx.deps.random()}")
    await asyncio.sleep(rng.choice([0, 0, 0.001, 0.01]))
    if rng.random() < 0.2:
        ctx.report(cost=rng.choice([0, "0.05", 2]), receipt={"number": rng.randrange(99)})
    fate = rng.random()
    if fate < 0.1:
        details = rng.choice([None, {"short": rng.randrange(9)}])
        raise OperationError("declined", f"declined {rng.randrange(99)}", retryable=rng.random() < 0.7, details=details)
    if fate < 0.18:
        raise RuntimeError("the line dropped")
    if fate < 0.2:
        return object()
    if fate < 0.27:
        with suppress(*[asyncio.CancelledError] * (rng.random() < 0.7)):  # it times out, and may answer late
            await asyncio.sleep(60)
    return result(rng)


def make_agent(behave=behave):
    agent = Agent("varied", builtins=True, authority=Authority(budget={"cost": 5_000}))

    async def operation(value, ctx):
        return await behave(ctx, lambda rng: rng.choice(VALUES))

    async def unreliable(value, ctx):
        """Timing varies from run to run, so doubt must be common for each run to reach every way of settling it."""
        result = await operation(value, ctx)
        if ctx.deps.random() < 0.4:
            raise RuntimeError("the answer was lost")
        return result

    async def predicate(value, ctx):
        return await behave(ctx, lambda rng: rng.random() < 0.6)

    async def reconciler(value, ctx):
        return await behave(ctx, lambda rng: rng.choice(["found", NotApplied()]))

    for cost, (name, effect) in enumerate(EFFECTS.items()):
        options = {"cost": cost / 2, "timeout_ms": TIMEOUT_MS, "retry": Retry(3, 4, 10)}
        function = unreliable if effect in ("reconcilable", "non_idempotent") else operation
        registered = agent.operation(name, side_effect=effect, **options)(function)
        if effect == "reconcilable":
            registered.reconciler(reconciler)
    agent.operation("test", side_effect="none", timeout_ms=TIMEOUT_MS)(predicate)
    agent.cognitive("ask", output="any", cost="0.01", timeout_ms=TIMEOUT_MS, retry=Retry(2, 1, 1))(operation)
    return agent


def untouchable_agent(calls):
    async def refuse(ctx, result):
        calls.append(ctx.loop_id)
        raise AssertionError("an operation was called")

    return make_agent(refuse)


def _decorate(rng, document):
    """Make the nodes read and write the state, and now and then the budget tight."""
    document["mutable_paths"] = ["note", "items"]
    tight = rng.choice([{}, {}, {}, {"steps": 5}, {"attempts": 5}, {"retries": 1}, {"cost": 3}, {"duration_ms": 300}])
    document["budget"] = {"steps": 200, "attempts": 200} | tight
    for node in document["nodes"].values():
        kind = node["kind"]
        if kind in ("step", "each", "infer") or "signal" in node or (kind == "repeat" and "items" in node):
            node["save_as"] = rng.choice(["x", "y", "x.inner"] if rng.random() < 0.2 else ["x", "y"])
        if "on_error" in node:
            node["save_error_as"] = "error"
        if kind == "step":
            node["input"] = rng.choice(["state", "state.note", "last_result?", "state.y?", 1])
        if kind == "each":
            node |= {"items": "state.items", "max_items": 6, "concurrency": rng.randint(1, 4)}
            node["input"] = rng.choice(["item", "item", ["item", "state.note"]])
        if kind == "wait":
            node["timeout_ms"] = rng.choice([10, 150])
        if kind == "step" and rng.random() < 0.2:
            node |= {"operation": "core.add", "input": ["state.note", 1]}
        if kind == "decide" and rng.random() < 0.4:
            node |= {"predicate": "core.less", "input": ["state.note", 5]}


def _decorate_with_formulas(rng, document):
    _decorate(rng, document)
    add_formulas(rng, document)


def random_skill(rng, programs, with_formulas=0.5):
    """`with_formulas` is the share of its Programs that have formulas and the nodes that go with them."""
    agent, found = make_agent(), []
    while len(found) < programs:
        decorate = _decorate_with_formulas if rng.random() < with_formulas else _decorate
        data = random_program(rng, rng.randint(5, 11), decorate).to_data() | {"id": f"p{len(found)}", "digest": None}
        if agent.check(in_skill(data)).ok:
            found.append(data)
    return Skill.from_data(in_skill(found[0]) | {"programs": found})


def _decorate_with_children(works, rng, document):
    """Turn some calls into children that run one of these Works, or into a `parallel`."""
    rng.choice([_decorate, _decorate_with_formulas])(rng, document)

    def child(note="state.note"):
        notes = [note, note, note, note, 3, "= state.note + 1", {"fixed": "no number"}]
        return {
            "work": rng.choice(works),
            "input": {"choice": "input.choice", "items": [1, 2], "note": rng.choice(notes)},
        }

    def branch():
        return child() if rng.random() < 0.7 else {"operation": rng.choice(list(EFFECTS)), "input": "state.note"}

    for node in document["nodes"].values():
        if node["kind"] in ("step", "each") and rng.random() < 0.8:
            del node["operation"], node["input"]
            if node["kind"] == "each" or rng.random() < 0.3:
                node |= child("item" if node["kind"] == "each" else "state.note")
            else:
                branches = {f"b{number}": branch() for number in range(rng.randint(2, 3))}
                node |= {"kind": "parallel", "branches": branches, "join": rng.choice(["all", "first", "first"])}


def random_trees(rng, roots):
    """A Skill whose Works nest three deep, and the ids of those that run children."""
    agent, found = make_agent(), [each.to_data() for each in random_skill(rng, 8).programs.values()]
    typed = {"type": "object", "properties": {"note": {"type": "integer"}}}
    found = [each | {"digest": None} | ({"input": typed} if rng.random() < 0.5 else {}) for each in found]
    while len(found) < 8 + roots:
        works = [each["id"] for each in found[: 8 if len(found) < 12 else 12]]
        program = random_program(rng, rng.randint(3, 6), partial(_decorate_with_children, works))
        data = program.to_data() | {"id": f"p{len(found)}", "digest": None}
        if program.works and agent.check(in_skill(data) | {"programs": [*found[:12], data]}).ok:
            found.append(data)
    return Skill.from_data(in_skill(found[0]) | {"programs": found}), [each["id"] for each in found[8:]]


def _items(rng):
    return [rng.choice([1, 1, 2, 3]) for _ in range(rng.randint(0, 6))]


def random_input(rng):
    return {"choice": rng.choice("aabc"), "items": _items(rng), "note": rng.randrange(9)}


def random_changes(rng):
    return rng.choice([{"note": rng.randrange(9)}, {"items": _items(rng)}])


async def _meddle(instance, view, rng):
    """One thing that a host might do to a loop in this state."""
    while view.children and rng.random() < 0.8 and (live := await instance.loops(parent=view.id, status=UNFINISHED)):
        view = rng.choice(live)
    id, whim = view.id, rng.random()
    if whim < 0.03:
        await instance.stop_loop(id)
    elif view.status == "blocked" and "attempt_ids" in view.error.details:
        verdict = rng.choice(
            [{"result": rng.choice([True, "by hand"])}, {"error": "it never happened"}, *[{"retry": True}] * 2]
        )
        await instance.resolve_loop(id, attempt_id=rng.choice(view.error.details["attempt_ids"]), **verdict)
    elif view.status == "paused" and whim < 0.4:
        await instance.resume_loop(id)
    elif view.status == "paused" or whim < 0.1:
        await instance.update_and_resume_loop(id, random_changes(rng))
    elif whim < 0.25:
        await instance.pause_loop(id)
    elif whim < (0.8 if view.status == "waiting" else 0.4):
        await instance.signal_loop(id, rng.choice(SIGNALS), rng.choice(VALUES))


async def _see_through(instance, view, rng):
    while not view.finished:
        with suppress(SpectreError):
            await _meddle(instance, view, rng)
        await asyncio.sleep(rng.choice([0, 0.005, 0.05]))
        view = await instance.loop(view.id)
    return view


def variety(finished):
    """The kinds of thing that these loops went through."""
    seen = {view.status for view, _ in finished} | {view.error.code for view, _ in finished if view.error}
    for recording in (recording for _, recordings in finished for recording in recordings):
        seen |= {recording["kind"], recording.get("status"), recording.get("source")}
    return seen


async def run_loops(store, skill, count, seed, wanted=(), works=None):
    """`count` finished loops on the Instance `default`, some of them reruns. Gives each view with its recordings.

    What they go through depends on timing, so up to ten times as many run while their variety lacks what is `wanted`.
    """
    finished, missing = [], set(wanted)
    numbers = takewhile(lambda number: number < count or missing, range(count * 10))

    async def lane(instance):
        view = None
        for number in numbers:
            rng, id = Random(f"{seed} {number}"), f"loop-{number}"
            if view and view.usage.steps and view.status != "completed" and rng.random() < 0.3:
                with suppress(SpectreError):
                    view = await instance.rerun_loop(view.id, new_id=id, repeat_effects=True)
            if not view or view.id != id:
                input = random_input(rng)
                view = await instance.start(rng.choice(works or list(skill.programs)), input, id=id)
            view = await _see_through(instance, view, rng)
            finished.append((view, await instance.recordings(id)))
            missing.difference_update(variety(finished[-1:]))

    async with AsyncRuntime(make_agent(), store, deps=Random(seed)) as runtime:
        await runtime.instance().activate(await runtime.publish(skill), expected_generation=0)
        await asyncio.gather(*[lane(runtime.instance()) for _ in range(30)])
    return finished


if __name__ == "__main__":
    # Rehearses the cases on standard input, with and without an Agent whose operations all raise.
    calls, cases = [], json.load(sys.stdin)
    reports = [
        [rehearse_loop(program, input, recordings, agent=agent).to_data() for agent in (None, untouchable)]
        for untouchable in [untouchable_agent(calls)]
        for data, input, recordings in cases
        for program in [Program.from_data(data)]
    ]
    json.dump({"reports": reports, "calls": calls}, sys.stdout)
