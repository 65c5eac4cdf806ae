"""The differential test also packs and unpacks every value that it meets."""

import ast
from random import Random

import pytest

from spectre.errors import Invalid
from spectre.formulas import tree
from spectre.formulas.conversion import convert
from spectre.formulas.formula import Formula
from spectre.formulas.packing import pack, unpack
from spectre.values.paths import Tree
from tests.formulas.support import failure_of, formula, units_of, value_of


def scripted(text):
    """An expression as a script has it: `v` and `i` are packed variables in the state."""

    def resolve(name):
        return tree.Unpack(tree.Attribute(tree.Root("state"), name.id)) if name.id in ("v", "i") else None

    node = convert(ast.parse(text, mode="eval").body, resolve, lambda *problem: pytest.fail(str(problem)), ["state"])
    return Formula.from_data(Formula(node).to_data(), ["state"], "")


def packed(text):
    return value_of(Formula(tree.Pack(formula(text).tree)))


def test_the_packed_form_is_pinned():
    text = """[
        {'$ref': [1.0, None]}, Decimal('1.50'), (1, {2}), {1: 0, (None,): 0, '$py:set': 0}, timedelta(1), -float('inf'),
        datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo('Europe/Berlin')), time(9, tzinfo=UTC), date(2024, 1, 2),
    ]"""
    assert packed(text) == [
        {"$ref": [1.0, None]},
        {"$py:decimal": "1.50"},
        {"$py:tuple": [1, {"$py:set": [2]}]},
        {"$py:=1": 0, '$py:={"$py:tuple":[null]}': 0, "$py::$py:set": 0},
        {"$py:timedelta": [1, 0, 0]},
        {"$py:float": "-inf"},
        {"$py:datetime": ["2024-10-27T02:30:00", 1, {"$py:zone": "Europe/Berlin"}]},
        {"$py:time": ["09:00:00", 0, {"$py:timezone": [{"$py:timedelta": [0, 0, 0]}]}]},
        {"$py:date": "2024-01-02"},
    ]


def test_data_cannot_imitate_a_tag():
    data = packed("[Decimal(1), {1: {2}}]")
    for _ in range(3):
        assert unpack(pack(data)) == data
        data = pack(data)


def test_a_zoned_time_keeps_its_zone():
    state = {"v": packed("datetime(2024, 3, 30, 9, tzinfo=ZoneInfo('Europe/Berlin'))")}
    assert value_of(scripted("v + timedelta(days=1)"), state=state) == "2024-03-31T09:00:00+02:00"


def test_reading_a_part_gives_what_reading_the_whole_gives():
    whole = (
        "{'a': [Decimal(1), (date(2024, 1, 2), 3)], '0': {0: 'x', '0': 'y', '$py:=0': 'z'}, 'day': date(2024, 1, 2)}"
    )
    steps = [".a", ".day", "['0']", "[0]", "[1]", "[-1]", "[i]", "[2]", "['$py:=0']", "['$py:tuple']", "[True]"]
    state, values = Tree({"v": packed(whole), "i": 1}), 0
    for seed in range(500):
        random = Random(seed)
        text = random.choice(steps[:3]) + "".join(random.choices(steps, k=random.randrange(3)))
        text = random.choice(["v{}", "v{}", "len(v{})"]).format(text)
        outcomes = []
        for parsed in (scripted(text), formula(f"[f'{{x!r}}' for v in [{whole}] for i in [1] for x in [{text}]][0]")):
            if not outcomes:
                parsed = Formula(tree.FString((tree.Formatted(parsed.tree, "r", tree.FString(())),)))
            try:
                outcomes.append(value_of(parsed, state=state))
            except Invalid as error:
                outcomes.append(error.details)
        assert outcomes[0] == outcomes[1], text
        values += isinstance(outcomes[0], str)
    assert values > 150


@pytest.mark.parametrize("text", ["v.total + 1", "v['rows'][0].price", "v.rows[i].price", "len(v.rows) > 0"])
def test_unpacking_costs_what_is_read(text):
    def state(size):
        return Tree({"i": 1, "v": packed(f"{{'total': Decimal(1), 'rows': [{{'price': Decimal(2)}}] * {size}}}")})

    assert units_of(scripted(text), state=state(2)) == units_of(scripted(text), state=state(2_000))


def test_a_variable_is_unpacked_once():
    state = {"v": packed("{n for n in range(1000)}")}
    once, often = (units_of(scripted(f"sum(n in v for n in range({count}))"), state=state) for count in (1, 100))
    assert often < 2 * once


def test_a_failure_names_the_variable():
    assert failure_of(scripted("v.total"), state={"v": {}}).message.startswith("`v.total` raised KeyError")


@pytest.mark.parametrize(
    "damaged",
    [
        {"$py:decimal": "1e999999"},
        {"$py:decimal": [1]},
        {"$py:zone": "localtime"},
        {"$py:uuid": "x"},
        {"$py:datetime": {}},
        {"$py:set": [[]]},
        {"$py:other": 1},
        {"$py:tuple": [], "more": 1},
        {"$py:=[": 1},
        {"$py:=" + "[" * 10_000: 1},
    ],
)
def test_a_damaged_form_is_refused(damaged):
    error = failure_of(scripted("v"), state={"v": damaged})
    assert error.details == {"error": None} and "not in the form" in error.message
