from collections import Counter

from tests.formulas import differential


def test_a_formula_gives_what_python_gives():
    outcomes = Counter(outcome.partition(":")[0] for outcome, _ in differential.run(range(2_000)))
    assert outcomes["equal"] > 1_200 and outcomes["raised"] > 200
    assert outcomes["refused"] < 20
