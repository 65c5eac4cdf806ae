import decimal
import hashlib
import json
from datetime import date

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spectre import Invalid, digest
from spectre.program.expressions import List, Source, evaluate
from spectre.values.canonical import normalize
from spectre.values.cost import EXACT, cost_to_data, to_cost
from spectre.values.paths import MISSING, Tree, read
from spectre.values.portable import MAX_DEPTH, MAX_VALUE_BYTES, ValueLimit, copy, encode, measure
from tests.support.values import nested, portable


@settings(max_examples=300)
@given(portable(st.integers(-(2**53) + 1, 2**53 - 1)))
@example([1e21, 1e20, 1e-6, 1e-7, -0.0, 5e-324, 1.5e300, 123456789012345680000.0, 0.00001234])
@example({"\U0001f600": 1, "\ufb33": 2, "a": "\x00\x1f\x7f\u2028"})
@example({"a\\": 1.0, 'b"': [2.0, 'c\\"', True, 3.5]})
@example(['\\"1.0,', 1.0, "1e5]", "-0.0}"])
def test_a_digest_is_the_sha256_of_the_rfc_8785_form(value):
    assert digest(value) == hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def test_integers_beyond_a_float_keep_their_digits():
    assert digest(2**64 - 1) == hashlib.sha256(b"18446744073709551615").hexdigest()
    assert digest(2**53) != digest(2**53 + 1)


@given(portable())
def test_encoding_loses_nothing_and_its_length_is_the_size(value):
    assert repr(copy(value)) == repr(value)
    assert measure(value, limit=len(encode(value))) == len(encode(value))


@given(portable())
@example([1e19, 1e20, -0.0])
def test_normalizing_keeps_the_digest_and_stays_portable(value):
    assert digest(normalize(value)) == digest(value)


@pytest.mark.parametrize(
    "bad",
    [
        float("nan"),
        float("inf"),
        2**64,
        -(2**63) - 1,
        b"",
        {1},
        (1,),
        date(2026, 1, 1),
        "\ud800",
        {1: 2},
        decimal.Decimal(1),
        print,
    ],
)
def test_anything_else_is_refused_with_its_path(bad):
    with pytest.raises(Invalid) as refusal:
        measure({"a": [0, bad]}, "input")
    assert [(problem.code, problem.path) for problem in refusal.value.problems] == [("not_portable", "input.a.1")]


def test_the_limits_are_exact():
    assert measure("x" * (MAX_VALUE_BYTES - 2)) == MAX_VALUE_BYTES
    assert measure(nested(128))
    with pytest.raises(Invalid, match="16 MiB"):
        measure("x" * (MAX_VALUE_BYTES - 1))
    with pytest.raises(Invalid, match="128"):
        measure(nested(129))


def test_the_limits_are_exact_for_what_an_expression_builds():
    pair = List((Source("input"), Source("input")))
    assert evaluate(List((Source("input"),)), {"input": nested(MAX_DEPTH - 1)}) == nested(MAX_DEPTH)
    with pytest.raises(Invalid, match="nested deeper"):
        evaluate(List((Source("input"),)), {"input": nested(MAX_DEPTH)})
    with ValueLimit(len('["ab","ab"]')):
        assert evaluate(pair, {"input": "ab"}) == ["ab", "ab"]
        with pytest.raises(Invalid, match="limit of 11 bytes"):
            evaluate(pair, {"input": "abc"})


def test_a_cycle_or_a_value_that_repeats_itself_is_refused_without_being_built():
    cycle, bomb = [], ["x"]
    cycle.append(cycle)
    for _ in range(100):
        bomb = [bomb, bomb]
    for value, code in [(cycle, "too_deep"), (bomb, "too_large")]:
        with pytest.raises(Invalid) as refusal:
            measure(value)
        assert refusal.value.code == code


paths = st.lists(st.sampled_from(["a", "b", "0", "é\n"]), max_size=3).map(tuple)


def write_plainly(value, path, new):
    if not path:
        return new
    if type(value) is dict:
        return value | {path[0]: write_plainly(value.get(path[0], {}), path[1:], new)}
    if type(value) is list and path[0] == "0" and value:
        return [write_plainly(value[0], path[1:], new), *value[1:]]
    raise LookupError


@settings(max_examples=150)
@given(st.lists(st.tuples(paths, st.sampled_from([1, 1.0, {}, {"b": [{}]}, [2, 3], "é", None])), max_size=8), paths)
def test_a_tree_reads_and_weighs_as_the_plain_value_would(writes, probe):
    plain = {"b": {"a": [1]}, "z": 0}
    first = tree = Tree(copy(plain))
    for path, value in writes:
        try:
            plain = write_plainly(plain, path, value)
        except LookupError:
            with pytest.raises(Invalid, match="cannot be written"):
                tree.write(path, value)
        else:
            tree = tree.write(path, value)
    assert tree.read(probe) == read(plain, probe) or tree.read(probe) is MISSING is read(plain, probe)
    assert (encode(tree.value), tree.size) == (encode(plain), len(encode(plain)))
    assert first.value == {"b": {"a": [1]}, "z": 0}


def test_cost_is_exact_whatever_the_hosts_decimal_context():
    with decimal.localcontext(prec=2):
        total = EXACT.add(to_cost(1000.1), to_cost("0.2"))
    assert json.dumps(cost_to_data(total)) == "1000.3"


@pytest.mark.parametrize("bad", [-1, True, "many", float("nan"), "1e999999", "1e-999999", None])
def test_a_cost_is_a_modest_number(bad):
    with pytest.raises(Invalid):
        to_cost(bad)
