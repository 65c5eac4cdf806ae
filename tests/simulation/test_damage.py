from collections import Counter
from functools import partial
from unittest.mock import patch

from tests.simulation.damage import run_damaged_schedule
from tests.simulation.database import Transaction
from tests.simulation.mutants import assert_caught


def test_a_damaged_row_stops_only_the_loops_that_need_it():
    results = [run_damaged_schedule(seed) for seed in range(40)]
    assert {result.seed: result.breaches for result in results if result.breaches} == {}
    assert sum((result.tally for result in results), Counter())["blocked loops that were corrupt"] >= 5


def test_damage_that_spreads_is_caught():
    rows = Transaction.rows

    def marking_the_whole_instance(tx, query, *values):
        return rows(tx, query.replace("AND id = ? AND epoch = ?\n", "AND ? <> ?\n"), *values)

    mutant = partial(patch.object, Transaction, "rows", marking_the_whole_instance)
    assert_caught(run_damaged_schedule, mutant, "damage_stays_local", 1_000)
