from collections import Counter
from unittest.mock import patch

import pytest

from spectre.store import schedules
from tests.simulation.mutants import assert_caught
from tests.simulation.ticking import run_ticking

EXPERIENCES = ["loops completed", "ticks skipped (overlap)", "ticks skipped (paused)", "ticks skipped (missed)"]


def test_each_tick_has_one_loop_under_faults():
    results = [run_ticking(seed) for seed in range(12)]
    assert {result.seed: result.breaches for result in results if result.breaches} == {}
    tally = sum((result.tally for result in results), Counter())
    assert [name for name in EXPERIENCES if not tally[name]] == []
    assert run_ticking(3).fingerprint == results[3].fingerprint


def without_the_fence():
    return patch.object(schedules, "_lock_unchanged", lambda _, rows: list(rows))


def without_looking_at_the_last_loop():
    return patch.object(schedules, "_unfinished", lambda *_: set())


def with_claims_that_never_end():
    claim = schedules.claim
    return patch.object(schedules, "claim", lambda tx, agent, instance, _: claim(tx, agent, instance, 10**9))


@pytest.mark.parametrize(
    ("mutant", "promise", "likely"),
    [
        (without_the_fence, "one_loop_for_each_tick", 3),
        (without_the_fence, "no_tick_in_a_pause", 23),
        (without_looking_at_the_last_loop, "no_overlap", 1),
        (with_claims_that_never_end, "no_tick_forgotten", 10),
    ],
)
def test_a_fault_in_ticking_is_caught(mutant, promise, likely):
    assert_caught(run_ticking, mutant, promise, 200, likely)
