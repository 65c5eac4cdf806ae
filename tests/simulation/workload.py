"""Operations of every effect class that misbehave at random, and Programs that use them."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from random import Random

from spectre import Agent, NotApplied, OperationError, Retry, Skill
from tests.simulation.ledger import Fact, Ledger
from tests.simulation.tree_programs import tree_programs

TIMEOUT_MS = 300
EFFECTS = {"look": "none", "quote": "none", "put": "idempotent", "ship": "reconcilable", "pay": "non_idempotent"}
COSTS = {"look": 0, "quote": 2, "put": 0, "ship": 2, "pay": 4, "count": 0}
WORKS = 40
VERSIONS = 3
_STAMP = "= [uuid4(), datetime.now()]"
_MISHAPS = ("refuse", "decline", "raise_before", "raise_after", "hang_before", "hang_after", "linger", "garble")

agent = Agent("trial")


@dataclass
class Outside:
    """The operations' `ctx.deps`."""

    ledger: Ledger
    random: Random
    mishaps: float
    """The share of calls that go wrong."""
    pace: float = 0.04
    """The most seconds that a sound call takes."""

    def note(self, kind, name, ctx, value=None):
        self.ledger.note(Fact(kind, ctx.loop_id, name, ctx.idempotency_key, ctx.attempt, ctx.fencing_token, value))

    def mishap(self):
        return self.random.choice(_MISHAPS) if self.random.random() < self.mishaps else None

    async def pause(self):
        await asyncio.sleep(self.random.uniform(0, self.pace / 2))


def result_of(key):
    return f"done {key[:8]}"


def _register(name, side_effect):
    retry = Retry(3, base_delay_ms=1_500 if name == "put" else 40)  # through a long back-off, a loop changes hands

    @agent.operation(
        name, side_effect=side_effect, cost=COSTS[name], timeout_ms=TIMEOUT_MS, retry=retry, output="string"
    )
    async def operation(input, ctx):
        outside = ctx.deps
        mishap, cost = outside.mishap(), COSTS[name] // outside.random.choice((1, 1, 2))
        outside.note("called", name, ctx, {"input": input, "cost": cost})
        if cost != COSTS[name]:
            ctx.report(cost=cost)
        await outside.pause()
        await _misbehave(outside, name, ctx, mishap, "before")
        has_effect = side_effect != "none"
        if mishap in ("refuse", "decline") or (
            has_effect and not outside.ledger.apply(ctx.idempotency_key, ctx.attempt)
        ):
            outside.note("refused", name, ctx)
            raise OperationError("refused", "it did not happen", retryable=mishap != "decline")
        if has_effect:
            outside.note("applied", name, ctx)
        await outside.pause()
        await _misbehave(outside, name, ctx, mishap, "after")
        if mishap == "garble":
            outside.note("garbled", name, ctx)
            return 0
        outside.note("returned", name, ctx, result_of(ctx.idempotency_key))
        return result_of(ctx.idempotency_key)

    return operation


async def _misbehave(outside, name, ctx, mishap, moment):
    if mishap == f"raise_{moment}":
        outside.note("raised", name, ctx)
        raise ConnectionError("no answer")
    if mishap == f"hang_{moment}":
        await asyncio.sleep(3_600)
    if mishap == "linger" and moment == "before":  # as a thread does, it outlives its timeout
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(3_600)
        await asyncio.sleep(outside.random.uniform(0, TIMEOUT_MS / 1000))


_operations = {name: _register(name, side_effect) for name, side_effect in EFFECTS.items()}


@_operations["ship"].reconciler
async def find_shipment(input, ctx):
    outside = ctx.deps
    await outside.pause()
    await _misbehave(outside, "ship", ctx, outside.mishap(), "after")
    if not outside.ledger.took_effect(ctx.idempotency_key, ctx.attempt):
        return NotApplied()
    outside.note("returned", "ship", ctx, result_of(ctx.idempotency_key))
    return result_of(ctx.idempotency_key)


@agent.operation(side_effect="none", skill_state="write", timeout_ms=TIMEOUT_MS)
async def count(input, ctx):
    outside, number = ctx.deps, ctx.skill_state + 1
    outside.note("called", "count", ctx, {"input": input, "cost": 0})
    ctx.set_skill_state(number)
    await asyncio.sleep(outside.random.uniform(0, outside.pace * 3))  # long enough to meet another writer
    await _misbehave(outside, "count", ctx, outside.mishap(), "after")
    outside.note("returned", "count", ctx, number)
    return number


def _stage(random, name, next):
    """The nodes of one stage of a Program. The first has its name."""
    call = {
        "kind": "step",
        "operation_ref": random.choice([*COSTS, "look", "pay", "count", "count"]),
        "input": "state.note",
    }
    call |= {"save_as": name, "next": next} | ({"on_error": next} if random.random() < 0.6 else {})
    stamp = random.choice([None, "= uuid4()", _STAMP])
    if stamp:
        call["input"] = {"note": "state.note", "node": {"fixed": name}, "stamp": stamp}
    match random.choice(("step", "step", "step", "each", "repeat", "signal", "timer", "set")):
        case "each":
            fan = {"kind": "each", "items": [1, 2, 3], "input": ["item", "state.note"], "max_items": 3}
            if stamp:
                fan |= {"input": call["input"] | {"item": "item"}, "on_item_error": "collect"}
            return {
                name: call | fan | {"operation_ref": random.choice([*EFFECTS]), "concurrency": random.randint(1, 3)}
            }
        case "repeat":
            repeat = {"kind": "repeat", "body": f"{name}_body", "next": next, "max_iterations": random.randint(2, 3)}
            if stamp:  # after a crash, a free visit's number may go to another pass, unless the clock was read
                call["input"]["stamp"] = _STAMP
            return {name: repeat, f"{name}_body": call | {"next": name}}
        case "set":
            saving = {"kind": "set", "value": _STAMP, "save_as": f"{name}_stamp", "next": f"{name}_call"}
            input = {"note": "state.note", "node": {"fixed": name}, "stamp": f"state.{name}_stamp"}
            return {name: saving, f"{name}_call": call | {"input": input}}
        case "signal" if stamp:
            signals = {signal: {"save_as": name, "next": next} for signal in ("cancel", "go")}
            first = {"until": "= datetime.now() + timedelta(milliseconds=200)", "on_timeout": f"{name}_again"}
            second = {"timeout_ms": "= timedelta(milliseconds=200)", "continues": True, "on_timeout": next}
            wait = {"kind": "wait", "signals": signals}
            return {name: wait | first, f"{name}_again": wait | second}
        case "signal":
            deadline = {"timeout_ms": 400, "on_timeout": next} if random.random() < 0.5 else {}
            return {name: {"kind": "wait", "signal": "go", "save_as": name, "next": next} | deadline}
        case "timer":
            return {name: {"kind": "wait", "timeout_ms": random.choice((20, 300)), "next": next}}
        case _:
            return {name: call}


def _program(random, number, version):
    names = [f"n{at}" for at in range(random.randint(2, 4))]
    nodes = {"done": {"kind": "complete"}}
    for name, next in zip(names, [*names[1:], "done"], strict=True):
        nodes |= _stage(random, name, next)
    budget = {"steps": 20, "attempts": 40, "retries": 20, "cost": 100, "duration_ms": 60_000}
    tight = [{"steps": 3}, {"attempts": 4}, {"retries": 1}, {"cost": 8}, {"duration_ms": 400}]
    budget |= random.choice(tight + [{}] * 5)
    head = {"id": f"work{number}", "version": version, "entry": names[0], "mutable_paths": ["note"]}
    return head | {"budget": budget, "nodes": nodes}


@cache
def skills():
    """The versions of one Skill, whose state is a counter."""
    random, versions = Random(0), []
    for version in range(1, VERSIONS + 1):
        works = [_program(random, at, version) for at in range(WORKS)]
        trees = tree_programs(Random(version), [work["id"] for work in works], version)
        versions.append(Skill.from_data({"id": "trial", "version": version, "programs": works + trees}))
    return versions
