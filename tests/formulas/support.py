import pytest

from spectre.errors import Invalid
from spectre.formulas.evaluation import Surroundings, evaluate
from spectre.formulas.parsing import parse
from spectre.values.meter import Meter
from tests.formulas.generator import NAMES

NOW_MS = 1_711_846_741_005  # 2024-03-31T00:59:01.005Z, a minute before the clocks change in Berlin


def formula(text):
    return parse(text, NAMES, "at")


def value_of(text, **scope):
    return evaluate(formula(text) if isinstance(text, str) else text, scope, Surroundings(NOW_MS, "seed"))


def failure_of(text, **scope):
    with pytest.raises(Invalid) as caught:
        value_of(text, **scope)
    return caught.value


def units_of(text, **scope):
    parsed = formula(text) if isinstance(text, str) else text
    with Meter() as meter:
        value_of(parsed, **scope)
    return meter.spent
