from collections import Counter
from unittest.mock import patch

from tests.simulation.damage import run_damaged_schedule
from tests.simulation.database import Transaction


def test_a_damaged_row_stops_only_the_loops_that_need_it():
    results = [run_damaged_schedule(seed) for seed in range(40)]
    assert {result.seed: result.breaches for result in results if result.breaches} == {}
    assert sum((result.tally for result in results), Counter())["blocked loops that were corrupt"] >= 5


def test_damage_that_spreads_is_caught():
    rows = Transaction.rows

    def marking_the_whole_instance(tx, query, *values):
        return rows(tx, query.replace("AND id = ? AND epoch = ?\n", "AND ? <> ?\n"), *values)

    with patch.object(Transaction, "rows", marking_the_whole_instance):
        breaches = (breach for seed in range(1_000) for breach in run_damaged_schedule(seed).breaches)
        assert any(breach.promise == "damage_stays_local" for breach in breaches)
