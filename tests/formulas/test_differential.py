from collections import Counter
from random import Random

import pytest

from spectre.formulas import methods, tree
from spectre.formulas.functions import CONSTANTS, FUNCTIONS
from tests.formulas import differential, generator


def test_a_formula_gives_what_python_gives():
    outcomes = Counter(outcome.partition(":")[0] for outcome, _ in differential.run(range(1_200)))
    assert outcomes["equal"] > 800 and outcomes["raised"] > 150
    assert outcomes["refused"] < 12


def names_in(part):
    match part:
        case tree.Call(name) | tree.Named(name):
            yield name
    for inner in tree.children(part):
        yield from names_in(inner)


def test_every_function_method_and_attribute_is_compared(monkeypatch):
    """Each must have run, in a formula that gave the same value as Python."""
    used = set()

    def noting(place, function):
        def call(*arguments, **keywords):
            result = function(*arguments, **keywords)
            used.add(place)
            return result

        return call

    wanted = {*FUNCTIONS, *CONSTANTS}
    for table in (methods.METHODS, methods.ATTRIBUTES):
        for kind, functions in table.items():
            wanted |= {(kind, name) for name in functions}
            monkeypatch.setitem(table, kind, {name: noting((kind, name), run) for name, run in functions.items()})
    for seed in range(30_000):
        random = Random(seed)
        text = generator.formula(random)
        if any((name if isinstance(name, str) else f".{name[1]}") in text for name in wanted) and len(text) < 150:
            used.clear()
            if compared := differential.compare(text, generator.scope(random))[1]:
                wanted -= {*used, *names_in(compared.tree)}
        if not wanted:
            break
    assert not wanted


def test_a_difference_from_python_is_noticed(monkeypatch):
    monkeypatch.setitem(methods.METHODS[str], "upper", str.lower)
    with pytest.raises(AssertionError, match="in place of 'A'"):
        differential.compare("'a'.upper()", generator.scope(Random(0)))
