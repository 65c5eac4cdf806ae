import os
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from tests.simulation import mutants
from tests.simulation.__main__ import divide
from tests.simulation.faults import AT_COMMIT
from tests.simulation.schedule import run_schedule

BLOCK = 100


@pytest.mark.parametrize("first", range(0, 3 * BLOCK, BLOCK))
def test_every_promise_holds_under_faults(first):
    results = [run_schedule(seed) for seed in range(first, first + BLOCK)]
    assert {result.seed: result.breaches for result in results if result.breaches} == {}

    tally = sum((result.tally for result in results), Counter())
    faults = [*AT_COMMIT, "crash", "freeze", "outage", "partition", "deploy", "long delay"]
    requests = [f"requests to {name}" for name in ("pause", "resume", "stop", "amend", "signal", "resolve", "activate")]
    troubles = ["attempts lost with a worker", "attempts timed out", "reconciliations", "budgets exhausted"]
    assert [name for name in (*faults, *requests, *troubles, "writes of Skill state") if not tally[name]] == []


def test_a_seed_reproduces_its_run_exactly():
    seeds = range(20)
    fingerprints = [run_schedule(seed).fingerprint for seed in seeds]
    assert [run_schedule(seed).fingerprint for seed in reversed(seeds)] == fingerprints[::-1]
    assert len(set(fingerprints)) == len(seeds)


def test_a_seed_gives_the_same_run_in_another_process():
    result = max(map(run_schedule, range(20)), key=lambda result: len(result.facts))
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.simulation", "--seed", str(result.seed)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        text=True,
    )
    assert printed.endswith(f"fingerprint {result.fingerprint}\n")


def test_a_mixed_run_has_every_kind_and_the_number_asked_for():
    numbers = divide(1_001)
    assert sum(numbers.values()) == 1_001 and all(numbers.values())


@pytest.mark.parametrize(
    ("mutant", "promise"),
    [
        (mutants.without_the_epoch_check, "no_stale_commit"),
        (mutants.without_the_intent_commit, "intent_before_call"),
        (mutants.without_the_intent_commit, "no_effect_twice"),
        (mutants.without_the_intent_commit, "no_budget_exceeded"),
        (mutants.without_the_revision_check, "no_write_lost"),
        (mutants.without_the_revision_check, "no_intent_after_pause_or_stop"),
        (mutants.without_the_commit_of_the_time, "one_input_for_each_visit"),
        (mutants.without_the_skill_state_check, "state_counts_the_commits"),
    ],
)
def test_taking_out_a_safeguard_is_caught(mutant, promise):
    mutants.assert_caught(run_schedule, mutant, promise, 1_000)


def test_taking_out_the_write_token_is_caught():
    run = partial(run_schedule, only="lost acknowledgement")
    mutants.assert_caught(run, mutants.without_the_write_token, "no_write_lost", 1_000)
