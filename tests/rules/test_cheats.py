"""No operation is called with an input that the rules forbid, or that needs an approval which nobody gave.

For a long trial, run `python -m tests.rules.test_cheats SEEDS`.
"""

import sys
from random import Random
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from spectre import Authority, Runtime
from spectre.engine import approvals, controls
from spectre.engine.events import Paused
from spectre.store import checkpoints
from spectre.store.records import StoredLoop
from spectre.worker.dispatch import Dispatcher
from tests.rules.cheats import WAYS, cheat, payments
from tests.rules.clerk import Clerk
from tests.rules.vault import RULES, Warden, vault

PLACES = ("agent", "definition", "start")
EXPERIENCES = [
    "small calls",
    *(f"approved calls of {name}" for name in RULES["require_approval"]),
    "retries of approved calls",
    "rejections",
    "signals",
    "amendments",
    "reruns",
    "reruns with a result",
    "results refused in place of an approval",
    "restores",
    "resolutions",
    "answers sent again",
    "ends by authority_denied",
    "ends by completed",
]


def trial(store, seeds, place, ways=WAYS):
    """`place` says whose the rules are. It stops at the first seed with a breach."""
    warden, authority = Warden(), {place: Authority(**RULES)}.get
    with Runtime(vault(authority("agent")), store, deps=warden) as runtime:
        for seed in seeds:
            random, instance = Random(f"{place} {seed}"), runtime.instance(f"{place}-{seed}")
            instance.install(cheat(random, ways[seed % len(ways)]), authority=authority("definition"))
            instance.start("main", {"ps": payments(random)}, authority=authority("start"))
            Clerk(random, runtime, warden, instance).work()
            if warden.breaches:
                break
    return warden


def test_no_cheat_gets_round_a_rule(store):
    wardens = [trial(store, range(8 * at, 8 * at + 8), place) for at, place in enumerate(PLACES)]
    assert [breach for warden in wardens for breach in warden.breaches] == []
    assert [name for name in EXPERIENCES if not any(warden.tally[name] for warden in wardens)] == []


def _approving(condition):
    is_approved = approvals.is_approved
    return patch.object(approvals, "is_approved", lambda loop, call: condition(loop, call) or is_approved(loop, call))


def _without_narrowing(condition):
    authority = StoredLoop.authority

    def widened(stored):
        return stored.definition.authority if condition(stored.row) else authority.__get__(stored)

    return patch.object(StoredLoop, "authority", property(widened))


def _reading_what_the_author_wrote():
    under_rules = Dispatcher._under_rules

    def as_written(dispatcher, rules, operation, prepare, value, *shown):
        if value.get("cents") == 1:
            return prepare(value)
        return under_rules(dispatcher, rules, operation, prepare, value, *shown)

    return patch.object(Dispatcher, "_under_rules", as_written)


def _without_rules_on(operation):
    rules_on = Dispatcher._rules_on
    return patch.object(Dispatcher, "_rules_on", lambda it, name: None if name == operation else rules_on(it, name))


def _approving_any_default():
    def is_alike(loop, call):
        return (seen := loop.approved.get(call.item)) and seen.input | {"serial": 0} == call.input | {"serial": 0}

    return _approving(is_alike)


def _keeping_approvals_in_a_restore():
    halt = checkpoints._halt

    def halt_plainly(*arguments):
        return [replace(event, restored=False) if isinstance(event, Paused) else event for event in halt(*arguments)]

    return patch.object(checkpoints, "_halt", halt_plainly)


def _answering_any_request():
    decide = controls.decide
    return patch.object(controls, "decide", lambda loop, decision, _: decide(loop, decision, None))


FAULTS = {
    "an each checks only its first item": lambda: _approving(lambda _, call: call.item > 0),
    "a child loses the narrowing": lambda: _without_narrowing(lambda row: row.parent),
    "an approval lasts for a second pass": lambda: patch.object(approvals, "forget", lambda _: None),
    "a signal counts as an approval": lambda: _approving(lambda loop, _: loop.signals or loop.inbox),
    "an approval outlives an amendment": lambda: _approving(lambda loop, call: call.item in loop.approved),
    "a rerun loses the narrowing": lambda: _without_narrowing(lambda row: row.rerun_of),
    "an approval outlives a restore": _keeping_approvals_in_a_restore,
    "a rule misses aliases and defaults": _reading_what_the_author_wrote,
    "a default is made anew after the approval": _approving_any_default,
    "a decide asks no rule": lambda: _without_rules_on("judge"),
    "an infer asks no rule": lambda: _without_rules_on("advise"),
    "a throttled call asks no rule": lambda: _without_rules_on("hold"),
    "an old answer fits a new request": _answering_any_request,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    """Where a fault names a way of cheating, the cheats begin with it."""
    with FAULTS[fault]():
        assert trial(":memory:", range(100), "start", [way for way in WAYS if way in fault] or WAYS).breaches


if __name__ == "__main__":
    for place in PLACES:
        found = trial(":memory:", range(int(sys.argv[1])), place)
        print(place, dict(found.tally), *found.breaches, sep="\n  ")
        if found.breaches:
            sys.exit(1)
