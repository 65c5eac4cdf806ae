"""What is known of a tree before it runs: its bounds, its data flow and its diagram."""

import re
from collections import Counter
from random import Random

import pytest

from spectre import Agent
from spectre.analysis.bounds import WorstCase
from spectre.views.diagram import mermaid
from tests.analysis.programs import in_skill, make_agent
from tests.analysis.search import figures_of
from tests.support.building import call
from tests.trees.building import gives, parallel, run, run_each, skill, work
from tests.trees.search import random_works, worst_case


def bounds_and_worst_cases(seeds):
    agent = make_agent()
    for seed in seeds:
        works = random_works(Random(seed))
        if works["w0"].works:
            document = in_skill(works["w0"]) | {"programs": [each.to_data() for each in works.values()]}
            yield seed, works, figures_of(agent.check(document).works["w0"]), worst_case(works, agent)


def test_the_worst_of_all_runs_of_a_tree_is_within_its_bounds():
    seen = Counter()
    for seed, works, most, worst in bounds_and_worst_cases(range(250)):
        assert all(worst[name] <= most[name] for name in worst), seed
        nodes = [node for node in works["w0"].nodes.values() if node.works()]
        seen.update({getattr(node, "join", node.kind) for node in nodes})
        seen.update(trees=1, deep=int("w1" in works["w0"].works and bool(works["w1"].works)))
        seen.update(name for name in ("steps", "attempts", "cost", "duration_ms") if worst[name] == most[name])
    assert min(seen[kind] for kind in ("step", "each", "all", "first", "deep")) >= 10, seen
    assert min(seen[name] for name in ("steps", "attempts", "cost", "duration_ms")) > seen["trees"] / 2, seen


def test_the_search_catches_a_bound_that_counts_one_child_of_an_each(monkeypatch):
    of_children = WorstCase._of_children
    monkeypatch.setattr(WorstCase, "_of_children", lambda self, work, count: of_children(self, work, min(count, 1)))
    assert any(worst["cost"] > most["cost"] for _, _, most, worst in bounds_and_worst_cases(range(250)))


def holding(**fields):
    properties = {name: {"type": kind} for name, kind in fields.items()}
    return {"type": "object", "properties": properties, "required": list(fields), "additionalProperties": False}


PRICE = work("price", gives({"cents": 1}), input=holding(sku="string"), output=holding(cents="integer"))
SKU = {"sku": {"fixed": "a"}}
ONE, PRICED = {"operation": "double", "input": 1}, {"work": "price", "input": SKU}


def notes(*nodes):
    agent = Agent("typed")
    agent.operation("double", side_effect="none", input="integer", output="integer", timeout_ms=9)(lambda n: 2 * n)
    result = agent.check(skill(work("main", *nodes), PRICE))
    return [
        [(note.code, note.path.partition(".nodes.")[2]) for note in found]
        for found in (result.problems, result.warnings)
    ]


@pytest.mark.parametrize(
    ("node", "code", "path"),
    [
        (run("a", "price", input={"sku": 1}), "wrong_type", "0.input.sku"),
        (run("a", "price", input={}), "missing_input", "0.input"),
        (run_each("a", "price", items=[{"sku": 1}]), "wrong_type", "0.input"),
        (run_each("a", "price", items=[SKU], input={"sku": "item.code"}), "path_missing", "0.input.sku"),
        (run_each("a", "price", items=[SKU, SKU], max_items=1), "too_many_items", "0.max_items"),
        (run_each("a", "price", items=1), "wrong_type", "0.items"),
        (parallel("a", x=ONE, y={"work": "price", "input": 1}), "wrong_type", "0.branches.y.input"),
        (parallel("a", x=ONE | {"input": SKU}, y=PRICED), "wrong_type", "0.branches.x.input"),
    ],
)
def test_what_a_child_or_a_branch_cannot_take_is_refused(node, code, path):
    assert notes(node, gives())[0] == [(code, path)]


@pytest.mark.parametrize(
    ("node", "right", "wrong", "code"),
    [
        (run("a", "price", "b", input=SKU), "last_result.cents", "last_result.cent", "path_missing"),
        (run("a", "price", "b", input=SKU, save_as="p"), "state.p.cents", "state.p", "wrong_type"),
        (run_each("a", "price", "b", items=[SKU]), "last_result.0.cents", "last_result.cents", "path_missing"),
        (
            run_each("a", "price", "b", items=[SKU], on_item_error="collect"),
            "= sum(each.value.cents for each in last_result if each.ok)",
            "last_result.0.cents",
            "path_missing",
        ),
        (parallel("a", "b", x=ONE, y=PRICED), "= last_result.x + last_result.y.cents", "last_result.z", "path_missing"),
        (parallel("a", "b", "first", x=ONE, y=ONE), "last_result.value", "last_result.name", "wrong_type"),
    ],
)
def test_what_children_and_branches_give_is_followed(node, right, wrong, code):
    assert notes(node, call("b", "double", input=right), gives()) == [[], []]
    assert notes(node, call("b", "double", input=wrong), gives())[0] == [(code, "1.input")]


def test_a_switch_on_a_races_winner_must_have_every_branch():
    switch = {"id": "b", "kind": "switch", "value": "last_result.name", "cases": {"x": "done"}}
    assert notes(parallel("a", "b", "first", x=ONE, y=PRICED), switch, gives()) == [[], [("unknown_value", "1.value")]]


def test_a_diagram_has_each_branch_and_each_work_once():
    main = work("main", parallel("a", "b", "first", **{'x"]': ONE, "y": PRICED}), run_each("b", "middle"), gives())
    middle = work("middle", run("a", "tree/price", "b"), run("b", "other/work"), gives())
    tree = skill(main, middle, PRICE, work("unused", gives()))
    drawn = mermaid(tree.programs["main"], tree.programs, "tree")
    assert re.findall(r'subgraph (\w+)\["(.*)"\]', drawn) == [("w1", "price"), ("w2", "middle")]
    assert re.findall(r"(\w+) -.-o (\w+)", drawn) == [("n0b1", "w1"), ("n1", "w2"), ("w2n0", "w1")]
    for line in ['n0 -->|"x#34;#93;"| n0b0["step double"] --> n0j', 'n0j(("first"))', 'n0j -->|"next"| n1']:
        assert f"    {line}\n" in drawn
