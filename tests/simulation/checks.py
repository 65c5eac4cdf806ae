"""The promises, checked by comparing the store's journals with the outside ledger. Each check yields its breaches."""

from collections import Counter, defaultdict
from typing import NamedTuple

from spectre.engine.commands import status_of
from spectre.engine.events import (
    CLOSED,
    CRASHED,
    TIMEOUT,
    Amended,
    Asked,
    Event,
    Intent,
    Outcome,
    Resolved,
    Resumed,
    Signalled,
)
from spectre.engine.state import Loop
from spectre.engine.transitions import walk
from spectre.engine.visits import call_node
from spectre.store import catalog, instances, loops
from spectre.store.records import JOINING, decode_events, summary_of
from tests.simulation.host import is_at_rest
from tests.simulation.ledger import instance_of
from tests.simulation.tree_checks import TREE_CHECKS, handed_down, may_be_stopped, tree_experiences
from tests.simulation.workload import EFFECTS

_CLOCK_SLACK_MS = 25


class Breach(NamedTuple):
    promise: str
    where: str
    what: str


class Entry(NamedTuple):
    """One event of a journal, with the loop as it left it. `key` and `attempt` name its visit, if it has one."""

    revision: int
    epoch: int
    event: Event
    loop: Loop
    name: str = ""
    key: str = ""
    attempt: int = 0

    @property
    def is_result(self):
        return isinstance(self.event, Outcome | Resolved) and self.event.status == "ok"


class Case:
    """One loop: what the store says of it, and what the ledger does."""

    def __init__(self, tx, row, facts):
        self.row, self.summary, self.facts = row, summary_of(row), facts
        self.entries = list(_entries(catalog.program_of(tx, row), list(loops.commits(tx, row.key))))
        self.loop = self.entries[-1].loop
        self._by_kind = defaultdict(list)
        for fact in facts:
            self._by_kind[fact.kind].append(fact)
        self.calls = self.of("called")
        self.paid_calls = [call for call in self.calls if call.name != "look"]
        """Those that need an intent first."""
        self.parent, self.children, self.tree, self.tree_facts = None, [], [self], facts
        query = "SELECT sender FROM spectre.reports WHERE instance = ? AND addressee = ? AND has_ended = true"
        self.unread = [sender for (sender,) in tx.rows(query, *row.key)] if row.lineage else []

    @property
    def descendants(self):
        return [each for child in self.children for each in (child, *child.descendants)]

    def of(self, kind, name=None):
        return [fact for fact in self._by_kind[kind] if fact.name == name] if name else self._by_kind[kind]

    def having(self, *kinds):
        return [entry for entry in self.entries if isinstance(entry.event, kinds)]


def _entries(program, commits):
    events = [(at, epoch, event) for at, (epoch, body) in enumerate(commits, 1) for event in decode_events(body)]
    steps = walk(program, [event for _, _, event in events])
    for (revision, epoch, _), (before, event, after) in zip(events, steps, strict=True):
        visit = ()
        if isinstance(event, Intent | Asked | Outcome | Resolved):
            loop = after if isinstance(event, Intent) else before
            name = call_node(program, loop, event.item).operation_ref
            visit = name, loop.idempotency_key(event.item), loop.visits[event.item].attempt
        yield Entry(revision, epoch, event, after, *visit)


def no_effect_twice(case):
    for (name, key), times in Counter((fact.name, fact.key) for fact in case.of("applied")).items():
        if times > 1 and EFFECTS[name] != "idempotent":
            yield f"{name} {key} took effect {times} times"


def one_input_for_each_visit(case):
    """A free visit that was not yet on disk may lose its key to another, or see an amendment. Its formulas stand."""
    inputs, stamps = {}, {}
    for call in case.calls:
        input = call.value["input"]
        if call.name != "look" and inputs.setdefault(call.key, input) != input:
            yield f"the attempts of {call.name} {call.key} had different inputs"
        if isinstance(input, dict) and stamps.setdefault((call.key, input["node"]), input["stamp"]) != input["stamp"]:
            yield f"the attempts of {call.name} {call.key} saw different values of a formula"


def intent_before_call(case):
    intents = {(entry.key, entry.attempt, entry.epoch): entry.revision for entry in case.having(Intent)}
    for call, on_disk in _with_revision_on_disk(case):
        if call.name != "look" and intents.get((call.key, call.attempt, call.epoch), on_disk + 1) > on_disk:
            yield f"attempt {call.attempt} of {call.name} {call.key} began with no intent on disk"
    attempts = Counter((call.name, call.key, call.attempt) for call in case.paid_calls if call.name != "count")
    yield from (f"one intent served {times} calls: {attempt}" for attempt, times in attempts.items() if times > 1)


def no_result_computed_again(case):
    """A worker that lost the loop may still make a call that it was about to; no other may."""
    results = {(entry.name, entry.key): entry for entry in case.entries if entry.is_result}
    for call, on_disk in _with_revision_on_disk(case):
        if (result := results.get((call.name, call.key))) and call.epoch >= result.epoch:
            seen_later = case.of("committed") and on_disk >= result.revision and isinstance(result.event, Outcome)
            if seen_later or (call.epoch, call.attempt) > (result.epoch, result.attempt):
                yield f"{call.name} {call.key} was called after its result was committed"


def _with_revision_on_disk(case):
    """Each call, with the loop's revision at that moment if the ledger saw commits, and otherwise its last."""
    on_disk = 0 if case.of("committed") else case.row.revision
    for fact in case.facts:
        if fact.kind == "committed":
            on_disk = fact.value
        elif fact.kind == "called":
            yield fact, on_disk


def no_write_lost(case):
    at_revision = {entry.revision: entry.loop for entry in case.entries}
    for fact in case.of("answered"):
        if fact.name != "activate":
            revision, status, state = fact.value
            if (loop := at_revision.get(revision)) is None or status not in _shown(loop) or loop.state.value != state:
                yield f"{fact.name} was answered with {fact.value}, which the journal does not bear out"
    made = Counter()
    for each in case.tree:
        made.update(entry.event.signal.payload for entry in each.having(Signalled))
        made.update(entry.event.changes[0][1] for entry in each.having(Amended))
        made.update(entry.event.by for entry in each.having(Resolved))
        made.subtract(handed_down(each))
    yield from _exactly_once(case.facts, made, ("signal", "amend", "resolve"))
    listed = "running" if case.row.status == JOINING else case.row.status
    if (case.row.revision, listed) != (case.entries[-1].revision, status_of(case.loop)):
        yield f"it is listed as {case.row.status} at revision {case.row.revision}, and its journal says otherwise"


def _shown(loop):
    """A parent may be shown with the status of its descendants."""
    status = status_of(loop)
    return ("running", "blocked", "waiting") if status == "running" and loop.children else (status,)


def _exactly_once(facts, made, names):
    allowed = {"asked": (0, 1), "answered": (1,), "denied": (0,)}
    for fact in facts:
        if fact.name in names and made[fact.key] not in allowed[fact.kind]:
            yield f"{fact.name} ({fact.key}) was {fact.kind}, and made {made[fact.key]} times"


def no_effect_forgotten(case):
    known = {entry.key for entry in case.entries if entry.is_result}
    known |= {case.loop.idempotency_key(item) for item in case.loop.visits}
    for fact in case.of("applied"):
        if fact.key not in known:
            yield f"{fact.name} {fact.key} took effect, and the loop went on as if it had not"


def no_intent_after_pause_or_stop(case):
    for fact in case.of("answered", "pause") + case.of("answered", "stop"):
        told = [entry.loop for entry in case.entries if entry.revision <= fact.value[0]][-1]
        if case.row.lineage and fact.name == "pause" and not told.paused:
            continue  # a tree's view is read after its descendants have been paused, and a resume came in between
        for entry in case.entries:
            if entry.revision > fact.value[0]:
                if isinstance(entry.event, Resumed) and fact.name == "pause":
                    break
                if isinstance(entry.event, Intent):
                    yield f"revision {entry.revision} has an intent, after the {fact.name} at {fact.value[0]}"
    resumes = [fact for fact in case.tree_facts if fact.kind == "asked" and fact.name in ("resume", "amend")]
    if len(case.having(Resumed)) > len(resumes):
        yield "it was resumed unasked"
    if any(entry.loop.end for entry in case.entries[:-1]):
        yield "it changed after it had finished"


def no_budget_exceeded(case):
    """What the outside world saw is within the recorded usage, and that is within the budget."""
    seen = {
        "steps": len({call.key for call in case.paid_calls}),
        "attempts": len({(call.key, call.attempt) for call in case.paid_calls}),
        "cost": sum(call.value["cost"] for call in case.calls),
        "retries": 0,
        "duration_ms": 0,
    }
    for name, least in seen.items():
        used, limit = getattr(case.summary.usage, name), getattr(case.loop.limits, name)
        if not least <= used <= limit:
            yield f"{name}: {least} seen, {used} recorded, {limit} allowed"


def no_stale_commit(case):
    for fact in case.of("stale"):
        yield f"revision {fact.value} was committed under epoch {fact.epoch}, after another worker's claim"
    epochs = [entry.epoch for entry in case.entries]
    if epochs != sorted(epochs):
        yield f"its journal's epochs fall: {epochs}"


def ends_for_a_true_reason(case):
    if not is_at_rest(case.summary):
        yield f"it is still {case.row.status} at {case.summary.node}"
    if case.row.status == "stopped" and not may_be_stopped(case):
        yield "it was stopped unasked"
    began, doubted = {}, set()
    for entry in case.entries:
        if isinstance(entry.event, Intent | Asked):
            began[entry.key] = entry
        elif isinstance(entry.event, Outcome):
            if not _is_true(case, entry, began[entry.key]):
                yield f"nothing bears out {entry.event} of {entry.name} {entry.key}"
            if entry.event.status in ("unknown", "invalid"):
                doubted.add(entry.key)
        for item, visit in entry.loop.visits.items():
            if visit.phase == "blocked" and entry.loop.idempotency_key(item) not in doubted:
                yield f"revision {entry.revision} blocks a visit whose outcome is known"


def _is_true(case, entry, start):
    outcome = entry.event
    if outcome.code == CRASHED:
        return entry.epoch > start.epoch
    if outcome.code == CLOSED:
        return bool(case.of("deploy"))
    if outcome.code == TIMEOUT:
        allowed_ms = start.event.timeout_ms if isinstance(start.event, Intent) else 0
        return outcome.at - start.event.at + _CLOCK_SLACK_MS >= allowed_ms
    if outcome.status == "not_applied":
        return not any(fact.key == entry.key and fact.attempt <= entry.attempt for fact in case.of("applied"))
    kind = {"ok": "returned", "error": "refused", "unknown": "raised", "invalid": "garbled"}[outcome.status]
    told = [(fact.attempt, fact.value) for fact in case.of(kind) if fact.key == entry.key]
    return (entry.attempt, outcome.value) in told


def state_counts_the_commits(cases, branches, facts):
    """Each activation carries the counter over, so the committed writes are 1, 2, 3... up to its present value."""
    (active,) = [branch for branch in branches if branch.status == "active"]
    written = sorted(e.event.value for case in cases for e in case.entries if e.is_result and e.name == "count")
    if written != list(range(1, active.state + 1)):
        yield f"the counter is {active.state}, and the committed writes are {written}"
    yield from _exactly_once(facts, Counter(branch.provenance for branch in branches), ("activate",))
    for case in cases:
        if case.loop.hold and case.loop.hold.code != "corrupt" and case.row.branch_id == active.branch_id:
            yield f"{case.row.id} is blocked as superseded, though its branch is the active one"


LOOP_CHECKS = (
    no_effect_twice,
    one_input_for_each_visit,
    intent_before_call,
    no_result_computed_again,
    no_write_lost,
    no_effect_forgotten,
    no_intent_after_pause_or_stop,
    no_budget_exceeded,
    no_stale_commit,
    ends_for_a_true_reason,
)


def examine(tx, facts):
    """Every breach, and a tally of what the loops went through."""
    by_instance = defaultdict(lambda: defaultdict(list))
    by_root = defaultdict(list)
    for fact in facts:
        by_instance[instance_of(fact.loop)][fact.loop].append(fact)
        by_root[fact.loop.partition("~")[0]].append(fact)
    breaches, tally = [], Counter()
    for instance, by_loop in by_instance.items():
        cases = []
        for (id,) in tx.rows("SELECT id FROM spectre.loops WHERE instance = ? ORDER BY id", instance):
            by_loop.setdefault(id, [])
        for id, own in by_loop.items():
            if row := loops.find(tx, (instance, id)):
                cases.append(Case(tx, row, own))
            elif any(fact.kind in ("answered", "called") and fact.name != "activate" for fact in own):
                breaches.append(Breach(no_write_lost.__name__, id, "it was started, and is not in the store"))
        _relate(cases, by_root)
        for case in cases:
            checks = LOOP_CHECKS + TREE_CHECKS if case.row.lineage else LOOP_CHECKS
            breaches += [Breach(check.__name__, case.row.id, what) for check in checks for what in check(case)]
            tally.update(experiences(case))
        every = [fact for own in by_loop.values() for fact in own]
        found = state_counts_the_commits(cases, instances.bindings(tx, instance), every)
        breaches += [Breach(state_counts_the_commits.__name__, instance, what) for what in found]
    return breaches, tally


def _relate(cases, facts_by_root):
    by_id, trees = {case.row.id: case for case in cases}, defaultdict(list)
    for case in cases:
        root = case.row.root or case.row.id
        case.tree, case.tree_facts = trees[root], facts_by_root[root]
        case.tree.append(case)
        if case.row.parent:
            case.parent = by_id[case.row.parent]
            case.parent.children.append(case)


def experiences(case):
    if case.row.lineage:
        yield from tree_experiences(case)
    yield from ("loops", f"loops {case.row.status}")
    yield from ("effects" for _ in case.of("applied"))
    yield from (f"requests to {fact.name}" for fact in case.of("answered"))
    yield from ("reconciliations" for _ in case.having(Asked))
    for entry in case.having(Outcome):
        if entry.event.code in (CLOSED, CRASHED, TIMEOUT):
            yield "attempts timed out" if entry.event.code == TIMEOUT else "attempts lost with a worker"
        elif entry.is_result and entry.name == "count":
            yield "writes of Skill state"
    if case.loop.error and case.loop.error.code == "budget_exhausted":
        yield "budgets exhausted"
