"""The promises that span a tree. Each check is given one of its loops, and yields its breaches."""

from spectre.engine.children import spent
from spectre.engine.events import Forwarded, Intent, Reported, Resumed, Spawned


def each_report_counts_once(case):
    children = {child.row.id: child for child in case.children}
    spawned = [entry.event.id for entry in case.having(Spawned)]
    if sorted(spawned) != sorted(children):
        yield f"it started {spawned}, and its children are {list(children)}"
    reports = [entry.event for entry in case.having(Reported)]
    for id, child in children.items():
        heard = [(each.status, each.used.attempts, each.used.cost) for each in reports if each.id == id]
        true = [(child.loop.end, child.loop.attempts, child.loop.cost)] if child.loop.end else []
        if heard != true and (heard or not case.unread):
            yield f"of {id} it heard {heard}, and the truth is {true}"
    if case.loop.end and (live := [id for id, child in children.items() if not child.loop.end]):
        yield f"it ended before its children {live}"


def no_parent_left_asleep(case):
    yield from (f"it never read the report of {sender}" for sender in case.unread)


def no_early_signal_passed_by(case):
    if case.of("passed by"):
        yield "it kept an early signal while a descendant waited for one"


def no_intent_below_a_pause_or_stop(case):
    """A `reached` fact has the revision of each descendant just after the request had returned."""
    for fact in case.of("reached"):
        is_crossed, is_followed = _resumes_around(case.tree_facts, fact) if fact.name == "pause" else (False, False)
        for below in () if is_crossed else case.descendants:
            if below.row.id not in fact.value and is_followed:
                continue
            for entry in below.entries:
                if entry.revision > fact.value.get(below.row.id, 0):
                    if isinstance(entry.event, Resumed) and is_followed:
                        break
                    if isinstance(entry.event, Intent | Spawned):
                        yield f"revision {entry.revision} of {below.row.id} began something after the {fact.name}"


def _resumes_around(facts, pause):
    """Whether a resume in the tree may have been under way during a pause, and whether one came after it."""
    asked = next(at for at, fact in enumerate(facts) if fact.key == pause.key)
    reached = facts.index(pause)
    over = {fact.key for fact in facts[:asked] if fact.kind in ("answered", "denied")}
    resumes = [
        at
        for at, fact in enumerate(facts)
        if fact.kind == "asked" and fact.name in ("resume", "amend") and fact.key not in over
    ]
    return any(at < reached for at in resumes), any(at > reached for at in resumes)


def no_budget_overdrawn(case):
    """What the outside world saw of the whole subtree, and what was ever used or set aside, is within the budget."""
    limits, below = case.loop.limits, [case, *case.descendants]
    attempts = len({(call.key, call.attempt) for each in below for call in each.paid_calls})
    cost = sum(call.value["cost"] for each in below for call in each.calls)
    if attempts > limits.attempts or cost > limits.cost:
        yield f"its tree made {attempts} attempts at a cost of {cost}, under {limits}"
    if case.loop.end and (attempts > case.loop.attempts or cost > case.loop.cost):
        yield f"its tree made {attempts} attempts at a cost of {cost}, and it counts {spent(case.loop)}"
    for entry in case.entries:
        held = spent(entry.loop).plus(entry.loop.reserved)
        if any(getattr(held, name) > getattr(limits, name) for name in ("steps", "attempts", "retries", "cost")):
            yield f"at revision {entry.revision} it had used or set aside {held}, under {limits}"


def one_winner_and_no_later_intent(case):
    for before, entry in zip(case.entries, case.entries[1:], strict=False):
        if before.loop.fan and before.loop.fan.is_decided and isinstance(entry.event, Intent | Spawned):
            yield f"revision {entry.revision} began something in a race that was over"
        if entry.loop.fan and entry.loop.fan.is_race and entry.loop.fan.results.length > 1:
            yield f"at revision {entry.revision} a race has several winners"


def handed_down(case):
    """The payloads of the early signals that left its inbox for a descendant's."""
    for before, entry in zip(case.entries, case.entries[1:], strict=False):
        if isinstance(entry.event, Forwarded) and entry.event.inbox is not None:
            yield before.loop.inbox[entry.event.inbox].payload


def may_be_stopped(case):
    """Whether someone asked for that, or its parent was stopping or had a winner on record while it ran."""
    winding_down = [entry.loop for entry in case.parent.entries if entry.loop.is_winding_down] if case.parent else []
    dismissed = {child.id for loop in winding_down for child in loop.children.values()}
    return case.row.id in dismissed or bool(case.of("asked", "stop"))


def tree_experiences(case):
    yield from ("children" for _ in case.children)
    yield from (f"{fact.name}s that reached descendants" for fact in case.of("reached") if fact.value)
    for entry in case.having(Forwarded):
        yield "signals sent on to a descendant" if entry.event.inbox is None else "early signals handed down"
    for before, entry in zip(case.entries, case.entries[1:], strict=False):
        if (fan := entry.loop.fan) and fan.is_decided and not (before.loop.fan and before.loop.fan.is_decided):
            yield "races with losers under way"
        elif fan and fan.is_short and not (before.loop.fan and before.loop.fan.is_short):
            yield "waits for a sibling's budget"


TREE_CHECKS = (
    each_report_counts_once,
    no_parent_left_asleep,
    no_early_signal_passed_by,
    no_intent_below_a_pause_or_stop,
    no_budget_overdrawn,
    one_winner_and_no_later_intent,
)
