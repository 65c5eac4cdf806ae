"""A parent's side of its children: funding them, starting them, and taking their reports.

A child is a loop of its own. It gets a share of what its parent has left, and its report returns the rest.
"""

from collections.abc import Sequence
from decimal import Decimal

from msgspec.structs import astuple, replace

from spectre.contracts.authority import Limits
from spectre.engine import fans
from spectre.engine.events import CORRUPT, Reported, Spawned
from spectre.engine.state import Chain, Child, Failure, Joining, Loop, Share
from spectre.engine.verdicts import Judge
from spectre.errors import Invalid, quote
from spectre.program.program import Program
from spectre.values.cost import EXACT

CHILD_STOPPED = "child_stopped"
_COST_PLACES = 30
_SPARE_COST_UNIT = 10 ** (_COST_PLACES - 6)


def fund(loop: Loop, limits: Share, need: Share, rivals: Sequence[tuple[Share, int]], most: Share) -> Share | None:
    """A new child's share, or None if it must wait until a sibling returns some.

    `need` is its bound, and `most` its own budget. `rivals` has the needs of the items that are to run beside it, each
    with how many have that need. A bound allows for no crash, so what is left over is shared out as well.
    """
    assert loop.fan is not None
    free = [
        limit - used - kept
        for limit, used, kept in zip(*map(_units, (limits, spent(loop), loop.reserved)), strict=True)
    ]
    lanes, theirs = 1 + sum(count for _, count in rivals), [(_units(share), count) for share, count in rivals]
    amounts = []
    for index, (left, wanted, cap) in enumerate(zip(free, _units(need), _units(most), strict=True)):
        left, wanted = max(left, 0), min(wanted, cap)
        total = wanted + sum(units[index] * count for units, count in theirs)
        if left >= total:
            spare = (left - total) // lanes
            amounts.append(min(cap, wanted + (spare - spare % _SPARE_COST_UNIT if index == _COST else spare)))
        elif loop.fan.is_race:
            amounts.append(left * wanted // total)
        elif left < wanted and loop.children:
            return None
        else:
            amounts.append(min(left, wanted))
    steps, attempts, retries, cost, journal_bytes = amounts
    exact = Decimal(format(Decimal(cost).scaleb(-_COST_PLACES, EXACT).normalize(EXACT), "f"))
    return Share(steps, attempts, retries, exact, journal_bytes)


_COST = Share.__struct_fields__.index("cost")


def _units(share: Share) -> list[int]:
    """Whole numbers, with cost in units of its last decimal place."""
    return [int(each.scaleb(_COST_PLACES, EXACT)) if isinstance(each, Decimal) else each for each in astuple(share)]


def spent(loop: Loop) -> Share:
    """What a loop and its finished children have used, but for the loop's own journal."""
    return Share(loop.steps, loop.attempts, loop.retries, loop.cost, loop.children_bytes)


def unreserved(loop: Loop, limits: Limits) -> Limits:
    """The limits that a loop's own attempts must keep to while its children run."""
    kept = loop.reserved
    left = limits.attempts - kept.attempts, limits.retries - kept.retries, EXACT.subtract(limits.cost, kept.cost)
    return Limits(limits.steps, *left, limits.duration_ms)


def spawn(loop: Loop, event: Spawned) -> None:
    assert loop.fan is not None
    loop.activity = loop.fan.past(event.item)
    loop.children = loop.children | {event.item: Child(event.id, event.share, loop.duration_ms)}
    loop.reserved = loop.reserved.plus(event.share)


def take_report(program: Program, loop: Loop, report: Reported) -> None:
    assert loop.fan is not None
    loop.children, used = loop.children.copy(), report.used
    child = loop.children.pop(report.item)
    loop.reserved = loop.reserved.plus(child.share, times=-1)
    loop.steps, loop.attempts, loop.retries, loop.cost, loop.children_bytes = astuple(spent(loop).plus(used))
    loop.duration_ms = max(loop.duration_ms, child.duration_ms + report.duration_ms)  # siblings overlap
    if loop.is_child and report.effects:
        loop.effects = tuple(sorted({*loop.effects, *report.effects}))
    loop.activity = fan = replace(loop.fan, is_short=False)
    if report.status == "completed":
        try:
            fans.succeed_item(program, loop, fan, report.item, report.value)
        except Invalid as fault:
            fans.fail_item(program, loop, fan, report.item, _unusable(loop, child.id, fault), fatal=True)
    elif report.status == "failed":
        assert report.error is not None
        if isinstance(fan, Joining) and fan.is_decided and _is_damage(report.error, report.fatal):
            fan = replace(fan, is_over=False, results=Chain())  # a race does not go on past a loser's unknown effects
        fans.fail_item(program, loop, fan, report.item, replace(report.error, node=loop.node), report.fatal)
    elif not loop.stopping:
        error = Failure(CHILD_STOPPED, f"the child {quote(child.id)} was stopped", loop.node)
        fans.fail_item(program, loop, fan, report.item, error, fatal=False)


def _is_damage(error: Failure | None, fatal: bool) -> bool:
    """An author can give any code, but cannot make it fatal."""
    return fatal and error is not None and error.code == CORRUPT


def checked_for_room(loop: Loop, report: Reported) -> Reported:
    """The report or, if the loop has no place for its result, one that says so and need not carry it."""
    assert loop.fan is not None
    if loop.fan.is_decided:
        return replace(report, value=None)
    try:
        fans.size_with(replace(loop, judge=Judge()), loop.fan, fans.as_result(loop.fan, report.value))
    except Invalid as fault:
        if report.status == "completed":
            return replace(report, status="failed", value=None, error=_unusable(loop, report.id, fault), fatal=True)
    return report


def _unusable(loop: Loop, child: str, fault: Invalid) -> Failure:
    message = f"the child {quote(child)} completed, but its result is not usable: {fault.message}"
    return Failure("invalid_result", message, loop.node)


def report_of(loop: Loop, id: str, item: int, journal_bytes: int, now: int) -> Reported:
    """What a child that has ended tells its parent."""
    assert loop.end in ("completed", "failed", "stopped")
    status = "failed" if _is_damage(loop.error, loop.is_fatal) else loop.end
    return Reported(
        now,
        item,
        id,
        status,
        used=replace(spent(loop), journal_bytes=loop.children_bytes + journal_bytes),
        duration_ms=loop.duration_ms,
        value=loop.output,
        error=loop.error if status == "failed" else None,
        fatal=loop.is_fatal,
        effects=loop.effects,
    )
