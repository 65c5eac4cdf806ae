import hashlib
from itertools import pairwise
from random import Random

import pytest
import rfc8785

from spectre.values.canonical import comparable, digest_of, normalize
from spectre.values.meter import LONGEST_PIECE, Meter, TooCostly
from spectre.values.paths import Tree
from spectre.values.portable import copy, decode, encode, measure, size_of

WORK = [measure, size_of, copy, digest_of, normalize, Tree, lambda value: Tree({}).write(("a",), value)]


def units(work, *arguments):
    with Meter(10**15) as meter:
        work(*arguments)
    return meter.spent


def large_value():
    random = Random(1)
    keys = [random.choice(["a", "\U0001f600", "\ufb33"]) + str(random.random()) for _ in range(55_000)]
    return {"map": dict.fromkeys(keys, 1), "records": [{"b": [at / 4, None], "a": {}} for at in range(5_000)]}


@pytest.mark.parametrize("work", WORK)
def test_a_shared_part_costs_what_its_copies_would(work):
    shared = [[{"id": at} for at in range(200)]] * 50
    assert units(work, shared) == units(work, decode(encode(shared))) > 40 * units(work, shared[:1])


@pytest.mark.parametrize("work", WORK)
def test_work_on_a_value_stops_at_the_allowance(work):
    with Meter(100_000), pytest.raises(TooCostly):
        work([[at] for at in range(10_000)])


@pytest.mark.parametrize("work", [measure, copy, digest_of])
def test_a_large_value_is_charged_for_in_pieces(work):
    value, marks = [[at] for at in range(150_000)], [0]
    with Meter(pause=lambda: marks.append(meter.spent)) as meter:
        work(value)
    assert max(after - before for before, after in pairwise([*marks, meter.spent])) < LONGEST_PIECE / 5 < meter.spent


def test_a_value_that_is_taken_in_pieces_has_the_same_copy_and_digest():
    value = large_value()
    twin = copy(value)
    assert encode(twin) == encode(value)
    assert twin["records"][7]["a"] is not value["records"][7]["a"]
    assert digest_of(value) == hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def test_values_compare_exactly():
    assert comparable({"a": 1.0, "b": 2.0**63}) == comparable({"b": 2**63, "a": 1})
    assert len({comparable(each) for each in (2.0**63, 9_223_372_036_854_776_000, 1, True, "1")}) == 5


def test_a_write_costs_the_same_however_the_tree_came_about():
    tree = Tree({"a": {"b": list(range(1_000))}})
    for at in range(300):
        tree = tree.write(("a", f"k{at % 200}"), at)
    loaded = Tree(copy(tree.value))
    assert tree.size == loaded.size
    for path in [("a",), ("a", "b"), ("a", "b", "3"), ("c", "d")]:
        assert units(tree.write, path, [1]) == units(loaded.write, path, [1])
        assert tree.write(path, [1]).size == len(encode(loaded.write(path, [1]).value))


def test_huge_floats_are_decoded_as_they_were():
    values = [1e300, 1.7976931348623157e308, 2.5, 1.0, 1, "e300", {"a": [5e-324]}]
    assert repr(decode(encode(values))) == repr(values)
