from collections import Counter
from functools import partial
from unittest.mock import patch

import pytest

from spectre.engine import children
from spectre.engine.state import Share
from spectre.store import reports, trees
from spectre.worker import mail
from spectre.worker import trees as controls
from tests.simulation.forest import run_forest
from tests.simulation.mutants import assert_caught

EXPERIENCES = [
    "races with losers under way",
    "waits for a sibling's budget",
    "early signals handed down",
    "signals sent on to a descendant",
    "pauses that reached descendants",
    "stops that reached descendants",
    "attempts lost with a worker",
    "requests to resolve",
]


def test_every_promise_holds_for_trees_under_faults():
    results = [run_forest(seed) for seed in range(30)]
    assert {result.seed: result.breaches for result in results if result.breaches} == {}
    tally = sum((result.tally for result in results), Counter())
    assert [name for name in EXPERIENCES if not tally[name]] == []
    assert [run_forest(seed).fingerprint for seed in (2, 1)] == [results[2].fingerprint, results[1].fingerprint]


def without_waking_a_parent_twice():
    """Each report wakes its parent only when a worker first sees it, which is too soon if the parent is leased."""
    addressees, seen = reports.addressees, set()

    def only_for_new_reports(tx, agent):
        rows = set(tx.rows("SELECT addressee, sender FROM spectre.reports WHERE has_ended")) - seen
        seen.update(rows)
        fresh = {addressee for addressee, _ in rows}
        return [each for each in addressees(tx, agent) if each.id in fresh or not each.has_ended]

    return patch.object(reports, "addressees", only_for_new_reports)


def without_reaching_grandchildren():
    return patch.object(controls, "_next_orders", lambda *_: [])


def _overlooking(status):
    live_children = trees.live_children

    def the_others(tx, key):
        overlooked = tx.rows("SELECT instance, id FROM spectre.loops WHERE parent = ? AND status = ?", key[1], status)
        return [child for child in live_children(tx, key) if child not in overlooked]

    return patch.object(trees, "live_children", the_others)


def without_finding_running_children():
    return _overlooking("running")


def without_finding_waiting_children():
    return _overlooking("waiting")


def without_setting_budget_aside():
    spawn = children.spawn

    def spawn_for_nothing(loop, event):
        spawn(loop, type(event)(event.at, event.item, event.id, Share()))

    return patch.object(children, "spawn", spawn_for_nothing)


def without_handing_signals_down():
    async def drop_notices(given, root):
        await given.write(lambda tx: reports.drop_notices(tx, *root, reports.notices(tx, *root)))

    return patch.object(mail, "hand_down", drop_notices)


@pytest.mark.parametrize(
    ("mutant", "only", "promise"),
    [
        (without_waking_a_parent_twice, None, "no_parent_left_asleep"),
        (without_reaching_grandchildren, "pause", "no_intent_below_a_pause_or_stop"),
        (without_finding_running_children, "stop", "no_intent_below_a_pause_or_stop"),
        (without_finding_waiting_children, "stop", "ends_for_a_true_reason"),
        (without_setting_budget_aside, None, "no_budget_overdrawn"),
        (without_handing_signals_down, "signal", "no_early_signal_passed_by"),
    ],
)
def test_a_fault_in_a_tree_is_caught(mutant, only, promise):
    assert_caught(partial(run_forest, only=only), mutant, promise, 300)
