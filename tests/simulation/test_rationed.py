from collections import Counter
from unittest.mock import patch

import pytest

from spectre.engine.lines import Line, Permits, Purse
from spectre.store import commits, quotas
from tests.simulation.mutants import assert_caught
from tests.simulation.rationed import run_rationed


def test_no_limit_is_passed_and_no_waiter_is_forgotten():
    results = [run_rationed(seed) for seed in (*range(20), 85)]
    assert {result.seed: result.breaches for result in results if result.breaches} == {}
    tally = sum((result.tally for result in results), Counter())
    assert tally["permits taken"] > 50 and tally["writes while a loop stood in line"] > 20


@pytest.mark.parametrize(
    ("mutant", "promise"),
    [
        (patch.object(Permits, "take", lambda *_: None), "no_throttle_is_exceeded"),
        (patch.object(Permits, "give_back", lambda *_: None), "no_permit_leaks"),
        (patch.object(Purse, "charge", lambda *_: None), "no_quota_is_exceeded"),
        (patch.object(quotas, "room_to_claim", lambda *_: 100), "no_quota_is_exceeded"),
        (patch.object(commits, "_hold_to_quotas", lambda *_: None), "no_quota_is_exceeded"),
        (patch.object(Line, "next_look", lambda *_: None), "ends_for_a_true_reason"),
    ],
    ids=["uncounted call", "kept permit", "uncounted cost", "unlocked claim", "uncounted start", "unwatched line"],
)
def test_a_fault_in_a_limit_is_caught(mutant, promise):
    assert_caught(run_rationed, lambda: mutant, promise, 60)
