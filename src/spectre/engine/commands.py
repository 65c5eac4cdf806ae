"""What a loop's state asks for, and its status.

Commands follow from the state alone, so a recovered loop asks for just what an unbroken one would.
"""

from typing import Literal, assert_never

from msgspec import Struct

from spectre.engine import flow, visits
from spectre.engine.state import Calling, Fan, Joining, Loop, Status, Waiting
from spectre.engine.wide import landed
from spectre.program.nodes import Each, EachWork, StepWork
from spectre.program.program import Program


class Command(Struct, frozen=True):
    """Something to do, once the clock reads `ready_at`."""

    kind: Literal["proceed", "compute", "compute_item", "call", "spawn", "dismiss", "reconcile", "time_out"]
    item: int = 0
    ready_at: int = 0


_PROCEED, _COMPUTE = Command("proceed"), Command("compute")
FIRST_CALL = Command("call")
"""The first attempt at a node that makes one visit."""


def commands(program: Program, loop: Loop) -> list[Command]:
    """Of an `each`'s unstarted items only the next is named; ask again once it has its intent."""
    if loop.end or loop.paused:
        return []
    match activity := loop.activity:
        case None:
            return [_COMPUTE if flow.needs_values(program, loop) else _PROCEED]
        case Calling():
            if loop.visits:
                return _for_visits(loop)
            return [FIRST_CALL] if _may_call(loop) else []
        case Fan():
            if activity.inputs and activity.inputs.length < len(activity.items) and _may_call(loop):
                return [Command("compute_item", activity.inputs.length)]
            if loop.children and loop.is_winding_down and not activity.is_dismissed:
                return [Command("dismiss")]
            return _for_visits(loop) + _for_next_item(program, loop, activity)
        case Waiting():
            return [] if activity.deadline is None else [Command("time_out", 0, activity.deadline)]
        case _:
            assert_never(activity)


def _may_call(loop: Loop) -> bool:
    return not (loop.hold or loop.stopping or loop.held_calls or (loop.children and loop.fan and loop.fan.is_short))


def _for_visits(loop: Loop) -> list[Command]:
    found = []
    for item, visit in landed(loop.visits).items():
        if visit.phase == "doubtful":
            found.append(Command("reconcile", item, visit.ready_at))
        elif visit.phase == "due" and _may_call(loop):
            found.append(Command("call", item, visit.ready_at))
    return found


def _for_next_item(program: Program, loop: Loop, fan: Fan) -> list[Command]:
    if fan.started == len(fan.items) or fan.is_decided or not _may_call(loop):
        return []
    node = program.nodes[loop.node]
    if isinstance(node, Each | EachWork) and len(loop.visits) + len(loop.children) >= node.concurrency:
        return []
    if not fan.is_race and (fan.failures or any(visit.phase == "blocked" for visit in landed(loop.visits).values())):
        return []
    return [_to_start(program, loop, fan.started)]


def later_branches(program: Program, loop: Loop) -> list[Command]:
    """Those that may start before the next branch, which `commands` names, if that must wait for a permit."""
    if not isinstance(fan := loop.activity, Joining):
        return []
    if not any(each.kind in ("call", "spawn") and each.item == fan.started for each in commands(program, loop)):
        return []
    return [_to_start(program, loop, item) for item in filter(fan.is_unstarted, range(fan.started + 1, len(fan.items)))]


def _to_start(program: Program, loop: Loop, item: int) -> Command:
    is_child = isinstance(visits.target_of(program, loop, item), StepWork | EachWork)
    return Command("spawn" if is_child else "call", item)


def wake_at(program: Program, loop: Loop) -> int | None:
    """When the loop next needs a worker: 0 for now, None for only after a control."""
    if any(visit.is_out for visit in loop.visits.values()):
        return 0
    return min((command.ready_at for command in commands(program, loop)), default=None)


def status_of(loop: Loop) -> Status:
    if loop.end:
        return loop.end
    if is_blocked(loop):
        return "blocked"
    return "paused" if loop.paused else "waiting" if type(loop.activity) is Waiting or loop.held_calls else "running"


def is_joining(program: Program, loop: Loop) -> bool:
    """Whether a running loop has nothing to do but hear from its children. Its status is then theirs."""
    if not loop.children or any(visit.phase != "due" for visit in loop.visits.values()):
        return False
    return status_of(loop) == "running" and not commands(program, loop)  # a due visit then waits for budget


def is_blocked(loop: Loop) -> bool:
    # A stop answers a hold, so a stopping parent only waits for its children to settle.
    if loop.hold and loop.arrived and not loop.waiting and not (loop.stopping and loop.children):
        return all(visit.phase in ("blocked", "due") for visit in loop.visits.values())
    for visit in loop.visits.values():
        if visit.phase != "blocked":
            return False
    return bool(loop.visits)
