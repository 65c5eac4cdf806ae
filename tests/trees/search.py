"""Random trees, and their true worst case: every run of each Work in the engine, with every end of each child."""

from collections import Counter, defaultdict
from decimal import Decimal
from functools import cache

from msgspec.structs import replace

from spectre.engine.commands import commands
from spectre.engine.events import Dismissed, Intent, Outcome, Proceeded, Reported, Signalled, Spawned, TimedOut
from spectre.engine.proposals import propose
from spectre.engine.state import NOTHING, Failure, Share, Signal
from spectre.engine.transitions import advance
from spectre.engine.visits import target_of
from spectre.program.nodes import Decide
from tests.analysis.programs import INPUT, OPERATIONS, random_program, start
from tests.analysis.search import FIGURES


def random_works(rng):
    """By id: `w0`, which may run `w1` and `w2`, and `w1`, which may run `w2`."""
    ids = ["w0", "w1", "w2"]

    def with_children(id, callees):
        def target():
            return {"work": rng.choice(callees)} if rng.random() < 0.7 else {"operation": rng.choice(OPERATIONS)}

        def decorate(rng, document):
            document["id"] = id
            for node in document["nodes"].values():
                if callees and node["kind"] in ("step", "infer", "each"):
                    for field in ("operation", "prompt", "constraints"):
                        node.pop(field, None)
                    if node["kind"] == "each":
                        node |= target() | {"on_item_error": rng.choice(["fail", "collect"])}
                    elif rng.random() < 0.5:
                        node |= {"kind": "step"} | target()
                    else:
                        branches = {name: target() for name in "ab"}
                        node |= {"kind": "parallel", "join": rng.choice(["all", "first"]), "branches": branches}

        return random_program(rng, rng.randint(4, 6), decorate, tangled=rng.random() < 0.5)

    return {id: with_children(id, ids[index + 1 :]) for index, id in enumerate(ids)}


def worst_case(works, agent):
    """The highest of each figure for `w0`. Attempts are as slow as they may be, and children end in any order."""

    @cache
    def ends_of(work):
        return _ends(works[work], agent, ends_of)

    return ends_of("w0")["stopped"]


def _ends(program, agent, ends_of):
    """The most that a loop can have used, by how it ends. Someone may stop it at any point."""
    known = {}

    def ahead(loop):
        if loop.end:
            return {loop.end: Counter(), "stopped": Counter()}
        if (key := _key(loop)) not in known:
            most = defaultdict(Counter)
            for event, calls in _moves(program, loop, agent, ends_of):
                for choice in "abc":
                    after = advance(program, replace(loop, input=INPUT | {"choice": choice}), event)
                    used = calls + Counter({name: getattr(after, name) - getattr(loop, name) for name in FIGURES})
                    for end, later in ahead(after).items():
                        most[end] |= used + later
                    if not any(program.nodes[name].kind == "switch" for name in after.trail):
                        break
            known[key] = most
        return known[key]

    return ahead(start(program))


def _key(loop):
    """All that a loop's future depends on."""
    counts = tuple(sorted((name, counter.passes) for name, counter in loop.counters.items()))
    visits = tuple((item, visit.phase, visit.failures) for item, visit in loop.visits.items())
    children = tuple((item, loop.duration_ms - child.duration_ms) for item, child in loop.children.items())
    fan = loop.fan and (loop.fan.started, len(loop.fan.failures), loop.fan.is_decided, loop.fan.is_dismissed)
    return loop.node, loop.arrived, counts, visits, children, fan


def _moves(program, loop, agent, ends_of):
    """Each event that can come next, with the visits to operations that it stands for."""
    node = program.nodes[loop.node]
    for item, visit in loop.visits.items():
        if visit.is_out:
            yield Outcome(0, "error", item, code="no", retryable=True, elapsed_ms=visit.timeout_ms), Counter()
            for value in (True, False) if isinstance(node, Decide) else (1,):
                yield Outcome(0, "ok", item, value, elapsed_ms=visit.timeout_ms), Counter()
            return
    for item, child in loop.children.items():
        for end, used in ends_of(target_of(program, loop, item).work).items():
            share = Share(used["steps"], used["attempts"], 0, Decimal(used["cost"]))
            error = Failure("no", "", "") if end == "failed" else None
            calls = Counter({name: count for name, count in used.items() if name not in FIGURES})
            yield Reported(0, item, child.id, end, share, used["duration_ms"], error=error), calls
    for command in commands(program, loop):
        if command.kind == "call":
            target = target_of(program, loop, command.item)
            terms = agent.contracts[target.operation_ref].terms(target)
            event, _ = propose(program, loop, command.item, 0, terms=terms, limits=loop.limits, prepare=lambda _: None)
            yield event, Counter([target.operation_ref] if isinstance(event, Intent) and event.terms else [])
        else:
            spawned = Spawned(0, command.item, "child", NOTHING)
            events = {"spawn": spawned, "dismiss": Dismissed(0), "time_out": TimedOut(0), "proceed": Proceeded(0)}
            yield events[command.kind], Counter()
    for name in node.answers if loop.waiting else ():
        yield Signalled(0, Signal(name)), Counter()
