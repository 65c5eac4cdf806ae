"""Where in a finished loop a rerun begins, and what it would repeat."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from spectre.analysis.trees import WorkName, Works
from spectre.contracts.operations import Registry, Terms
from spectre.engine.events import (
    Computed,
    Event,
    Origin,
    Outcome,
    Proceeded,
    Refused,
    Reported,
    Resolved,
    Signalled,
    Started,
)
from spectre.engine.state import Fan, Kept, Loop
from spectre.engine.transitions import advance, advance_all, walk
from spectre.engine.visits import call_node
from spectre.errors import Conflict, Invalid, nearest, quote
from spectre.program.nodes import Decide, Fail, Node, Wait
from spectre.program.program import Program
from spectre.values.portable import Value

_MOST_NAMED = 20


def rerun_origin(
    program: Program,
    loop_id: str,
    journal: Iterable[Event],
    from_step: int | str | None,
    keeps_items: bool = False,
    asks_again: bool = False,
) -> tuple[Origin, list[Value]]:
    """Where a rerun begins, and the effects and Skill-state writes from there on that it would repeat.

    With `asks_again`, a loop that chose to fail goes back to where it last asked the world something.
    """
    steps: dict[str, int] = {}  # each node's last
    # Only these steps' states are kept: all of them could fill the memory.
    latest: Loop | None = None
    asked: Loop | None = None
    failed: Loop | None = None
    asking: Loop | None = None
    askers = {id for id, node in program.nodes.items() if asks_the_world(node)} if asks_again else set()
    effects: dict[tuple[int, int, str], Value] = {}
    fans: dict[int, tuple[Fan, Event]] = {}  # by step, its last state and the event that followed
    for before, event, loop in walk(program, journal):
        if before.fan:
            if before.visit not in fans:
                wanted = asked, failed, asking
                fans = {each.visit: fans[each.visit] for each in wanted if each and each.visit in fans}
            fans[before.visit] = before.fan, event
        if _begins_with_a_step(program, before, loop):
            latest = replace(before, visit=before.visit + 1)
            steps[latest.node] = latest.visit
            asked = latest if from_step in (latest.visit, latest.node) else asked
            asking = latest if latest.node in askers else asking
        if _fails_its_step(before, event, loop) or _leaves_by_on_error(program, before, loop):
            failed = latest
        for stood in (*_waits_passed(program, before, event, loop), loop):
            if stood.arrived and not (stood.visits or (stood.fan and stood.fan.has_begun)):
                latest, steps[stood.node] = stood, stood.visit
                asked = stood if from_step in (stood.visit, stood.node) else asked
                asking = stood if stood.node in askers else asking
        if isinstance(event, Started) and loop.kept:  # those that its first step takes over
            effects |= {(1, item, name): _effect(1, loop.node, name, item) for item, name in loop.kept.effects}
        for item, name in _effects_of(program, before, event):
            effects[before.visit, item, name] = _effect(before.visit, before.node, name, item if before.fan else None)
    if not loop.end:
        raise Conflict("only a finished loop can be rerun", code="loop_unfinished")
    between_nodes = loop.trail or not before.arrived or before.node != loop.node
    if between_nodes and (loop.end == "stopped" or program.nodes[loop.node].is_step):
        # It ended before this step could begin, or as it did.
        counted = loop.trail and loop.visit - before.visit == sum(program.nodes[node].is_step for node in loop.trail)
        latest = replace(loop, visit=loop.visit + (not counted), kept=before.kept if before.node == loop.node else None)
        steps[latest.node] = latest.visit
        asked = latest if from_step in (latest.visit, latest.node) else asked
    if from_step is None and loop.end != "completed":
        asked = (failed or asking or latest) if isinstance(program.nodes[loop.node], Fail) else latest
    if asked is None or not (from_step is None or type(from_step) in (int, str)):
        raise _no_such_step(steps, from_step)
    then, step = asked, asked.visit
    kept = (_kept(*fans[step]) if step in fans else then.kept) if keeps_items else None
    done = {(step, item) for item, _ in kept.results} if kept else set()
    if kept:
        kept = replace(kept, effects=tuple(key[1:] for key in sorted(effects) if key[:2] in done))
    origin = Origin(loop_id, step, then.node, then.state.value, then.last_result, then.counters, then.signals, kept)
    return origin, [effect for key, effect in sorted(effects.items()) if key[0] >= step and key[:2] not in done]


def asks_the_world(node: Node) -> bool:
    """Whether it is a step that may well get another answer when it is run again."""
    calls = [operation for operation in node.calls().values() if not operation.startswith("core.")]
    return bool((calls and not isinstance(node, Decide)) or node.works() or (isinstance(node, Wait) and node.answers))


def _effect(step: int, node: str, operation: str, item: int | None) -> Value:
    return {"step": step, "node": node, "operation": operation, "item": item}


def _kept(fan: Fan, last: Event) -> Kept | None:
    """The items that succeeded, unless all did: whoever reruns such a step wants it done again."""
    results = dict(fan.results.items())
    if fan.collects:
        results = {item: result["value"] for item, result in results.items() if result["ok"]}
    if isinstance(last, Outcome | Resolved | Reported) and last.status in ("ok", "completed"):
        results[last.item] = last.value
    is_partly_done = 0 < len(results) < len(fan.items) and not fan.is_race
    return Kept(fan.items, tuple(sorted(results.items()))) if is_partly_done else None


def would_repeat(step: int, effects: list[Value]) -> Conflict:
    items: dict[tuple[str, int], list[int]] = {}
    for effect in effects:
        items.setdefault((effect["operation"], effect["step"]), []).append(effect["item"])
    named = [f"{quote(operation)} at step {at}{_of_items(own)}" for (operation, at), own in items.items()]
    message = f"a rerun from step {step} would repeat {_some(named)}; choose a later step, or repeat_effects"
    return Conflict(message, code="would_repeat_effects", details={"effects": effects})


def _of_items(items: list[int]) -> str:
    return "" if None in items else f" (item{'s' * (len(items) > 1)} {_some(list(map(str, items)))})"


def _some(words: list[str]) -> str:
    return ", ".join(words[:_MOST_NAMED]) + (f" and {len(words) - _MOST_NAMED:,} more" * (len(words) > _MOST_NAMED))


def risky_ahead(works: Works, name: WorkName, node: str, registry: Registry) -> set[str]:
    """The operations from this node on that are not known to be free of effects and writes."""
    contracts, ahead = registry.contracts, works.operations_from(name, node)
    return {each for each in ahead if each not in contracts or _is_risky(contracts[each].terms())}


def risky_calls(works: Works, name: WorkName, journal: Iterable[Event], registry: Registry) -> set[str]:
    """The operations by which a loop's tree has had an effect or written Skill state, or still may."""
    called: set[str] = set()
    for before, event, loop in walk(works.programs[name], journal):  # noqa: B007 (its last state is wanted below)
        if isinstance(event, Started) and event.origin and event.origin.supplied:  # someone made that call by hand
            called.update(event.origin.supplied.operations)
        called.update(operation for _, operation in _effects_of(works.programs[name], before, event))
    goes_on = not loop.end or loop.restored  # a restored loop's original may not have ended with it
    return called | risky_ahead(works, name, loop.node, registry) if goes_on else called


def _effects_of(program: Program, before: Loop, event: Event) -> list[tuple[int, str]]:
    """The item and the operation of each effect, or write of Skill state, that an event makes known."""
    if isinstance(event, Reported):
        return [(event.item, operation) for operation in event.effects]
    if isinstance(event, Outcome | Resolved) and _took_effect(before, event):
        return [(event.item, call_node(program, before, event.item).operation_ref)]
    return []


def _waits_passed(program: Program, before: Loop, event: Event, after: Loop) -> Iterator[Loop]:
    """The loop as it would have stood at each wait that an early signal let it go straight through."""
    if (early := after.signals[len(before.signals) :]) and not isinstance(event, Signalled):
        loop = advance(program, replace(before, inbox=()), event)
        for signal in early:
            yield loop
            loop = advance_all(program, loop, [Signalled(event.at, signal), Proceeded(event.at)])


def _begins_with_a_step(program: Program, before: Loop, after: Loop) -> bool:
    """Such a step may end in the same transition: it makes no call, has no items, or its formula failed."""
    if before.arrived or after.trail[:1] != (before.node,) or after.visit == before.visit:
        return False
    return program.nodes[before.node].is_step


def _is_risky(terms: Terms) -> bool:
    return terms.has_effect or terms.writes_skill_state


def _took_effect(loop: Loop, ending: Outcome | Resolved) -> bool:
    terms = loop.visits[ending.item].terms
    if ending.status == "ok":
        return _is_risky(terms)
    return ending.status == "invalid" and terms.has_effect


def _fails_its_step(before: Loop, event: Event, after: Loop) -> bool:
    if isinstance(event, Computed):
        return event.error is not None and not (before.fan and before.fan.collects)
    if before.fan and before.fan.collects and not after.end:
        return False
    if isinstance(event, Reported):
        has_left = not (after.arrived and after.visit == before.visit)
        return has_left and (event.status != "completed" or bool(before.fan and before.fan.failures))
    if not isinstance(event, Outcome | Resolved | Refused) or (after.arrived and after.visit == before.visit):
        return False
    return isinstance(event, Refused) or event.status != "ok" or bool(before.fan and before.fan.failures)


def _leaves_by_on_error(program: Program, before: Loop, after: Loop) -> bool:
    """Whether a step that makes no call has just failed, as when its value has the wrong type."""
    if not _begins_with_a_step(program, before, after):
        return False
    target = (*after.trail, after.node)[1]
    return [edge for edge, to in program.nodes[before.node].edges().items() if to == target] == ["on_error"]


def _no_such_step(steps: dict[str, int], from_step: int | str | None) -> Invalid:
    known = ", ".join(f"{step} ({quote(node)})" for node, step in list(steps.items())[:20]) or "none"
    fault = "say which step to rerun from" if from_step is None else f"the loop has no step {quote(from_step)}"
    hint = nearest(from_step, steps) if type(from_step) is str else ""
    return Invalid.at("from_step", "unknown_step", fault + (hint or f"; its steps include {known}"))
