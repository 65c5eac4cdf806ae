from collections import Counter

import pytest

from tests.simulation import mutants
from tests.simulation.crowd import run_crowd


def test_every_instance_makes_progress_in_a_crowd():
    results = [run_crowd(seed) for seed in range(6)]
    assert {result.seed: result.breaches for result in results if result.breaches} == {}
    assert sum((result.tally for result in results), Counter())["changes of lease in a crowd"] > 50
    assert run_crowd(3).fingerprint == results[3].fingerprint


@pytest.mark.parametrize(
    ("mutant", "promise"),
    [
        (mutants.without_giving_up_slots, "every_instance_makes_progress"),
        (mutants.without_taking_instances_in_turn, "every_instance_makes_progress"),
        (mutants.without_looking_while_full, "every_instance_makes_progress"),
        (mutants.without_waiting_for_attempts, "ends_for_a_true_reason"),
    ],
)
def test_a_fault_in_taking_turns_is_caught(mutant, promise):
    mutants.assert_caught(run_crowd, mutant, promise, 20)
