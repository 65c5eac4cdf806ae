"""The true worst case of a small Program, by trying every run of it in the engine."""

from collections import Counter
from functools import cache

from msgspec.structs import replace

from spectre.engine.commands import commands
from spectre.engine.events import Intent, Outcome, Proceeded, Signalled, TimedOut
from spectre.engine.state import Signal
from spectre.engine.transitions import advance
from spectre.program.nodes import Decide
from tests.analysis.programs import INPUT, computed, dispatch, start

FIGURES = ("steps", "attempts", "cost", "duration_ms")


def figures_of(bounds):
    return {name: getattr(bounds, name) for name in FIGURES} | bounds.calls


def spent(program, before, event, after):
    """What one event used, with visits under their operation's name."""
    used = Counter({name: getattr(after, name) - getattr(before, name) for name in FIGURES})
    if isinstance(event, Intent) and event.terms:
        used[program.nodes[before.node].operation_ref] += 1
    return used


def worst_case(program, agent):
    """The highest of each figure over all outcomes, with each attempt as slow as it may be, one at a time.

    The choice that a switch or a formula reads may differ at each arrival, as a result would, and lists have their
    greatest length.
    """
    loops = {}

    def ahead(loop):
        counts = tuple(sorted((name, counter.passes) for name, counter in loop.counters.items()))
        visits = tuple((item, visit.phase, visit.failures) for item, visit in loop.visits.items())
        fan = loop.fan and (loop.fan.started, bool(loop.fan.failures), loop.fan.inputs and loop.fan.inputs.length)
        key = (loop.node, loop.arrived, loop.end, counts, visits, fan)
        loops.setdefault(key, loop)
        return explore(key)

    @cache
    def explore(key):
        loop, most = loops[key], Counter()
        for event in _events(program, loop, agent):
            for choice in "abc":
                after = advance(program, replace(loop, input=INPUT | {"choice": choice}), event)
                most |= spent(program, loop, event, after) + ahead(after)
                if not any(program.nodes[name].kind == "switch" for name in after.trail):
                    break
        return most

    return ahead(start(program))


def _events(program, loop, agent):
    node = program.nodes[loop.node]
    for item, visit in loop.visits.items():
        if visit.is_out:
            values = (True, False) if isinstance(node, Decide) else (1,)
            failure = Outcome(0, "error", item, code="no", retryable=True, elapsed_ms=visit.timeout_ms)
            return [failure, *(Outcome(0, "ok", item, value, elapsed_ms=visit.timeout_ms) for value in values)]
    match commands(program, loop):
        case []:
            return []
        case [command, *_] if command.kind.startswith("compute"):
            return [computed(program, replace(loop, input=INPUT | {"choice": choice}), command) for choice in "abc"]
        case [command, *_] if command.kind == "call":
            return [dispatch(program, loop, command.item, agent)[0]]
        case _ if loop.waiting:
            return [TimedOut(0), *(Signalled(0, Signal(name)) for name in node.answers)]
    return [Proceeded(0)]
