import json
from collections import Counter
from decimal import Decimal
from math import prod
from random import Random

import pytest

from spectre import Agent, Authority, Invalid, Program, Retry, Runtime, SpectreError
from spectre.analysis import cycles
from tests.analysis.programs import checked_program, make_agent, random_document, random_run
from tests.analysis.search import figures_of, spent, worst_case
from tests.analysis.shop import branch, document, each, make_shop, repeat, step

shop = make_shop()
PAY = step("refund", {"order_id": "input.order_id", "amount": 1})


def bounds(nodes, agent=shop):
    result = agent.check(document(nodes))
    assert result.problems == []
    return result.bounds


def nested(depth, times):
    nodes = {}
    for level in range(depth):
        nodes[f"r{level}"] = repeat(times, f"s{level}", next=f"r{level - 1}" if level else "done")
        nodes[f"s{level}"] = step("count", 1, next=f"r{min(level + 1, depth - 1)}")
    return nodes


def test_retries_back_off_and_items_multiply():
    found = bounds({"all": each("restock", "state.skus?", 4, concurrency=4)})
    assert (found.steps, found.attempts, found.cost, found.calls) == (4, 12, Decimal("1.2"), {"restock": 4})
    assert found.duration_ms == 4 * (3 * 1_000 + 100 + 150)


def test_an_error_edge_counts_with_the_failed_attempts_before_it():
    found = bounds({"try": step("restock", "input.order_id", on_error="pay", next="done"), "pay": PAY})
    assert (found.steps, found.attempts, found.cost) == (2, 4, Decimal("1.8"))


@pytest.mark.parametrize(
    ("nodes", "polls"),
    [
        ({"loop": repeat(5, "poll", next="pay"), "poll": branch("loop", "loop"), "pay": PAY}, 5),
        ({"loop": repeat(5, "poll", next="done"), "poll": branch("pay", "loop"), "pay": PAY}, 5),
        ({"poll": branch("pay", "loop"), "loop": repeat(5, "poll", next="done"), "pay": PAY}, 6),
    ],
    ids=["after the loop", "leaving the loop", "counting after the poll"],
)
def test_a_payment_outside_a_polling_loop_counts_once(nodes, polls):
    found = bounds(nodes)
    assert (found.calls, found.steps) == ({"refund": 1, "untyped": polls}, polls + 1)


def test_three_nested_in_four_is_twelve():
    nodes = {"outer": repeat(4, "inner", next="done"), "inner": repeat(3, "pay", next="count")}
    found = bounds(nodes | {"pay": PAY | {"next": "inner"}, "count": step("count", 1, next="outer")})
    assert found.calls == {"count": 4, "refund": 12}


@pytest.mark.parametrize("counts", [(4, 3), (1, 1), (2, 3, 4), (3, 1, 2)], ids=str)
def test_repeats_with_no_node_between_them_multiply_as_they_do_in_a_real_loop(counts):
    names = ["done", *(f"r{level}" for level in range(len(counts))), "work"]
    nodes = {names[at]: repeat(times, names[at + 1], next=names[at - 1]) for at, times in enumerate(counts, 1)}
    work = Program.from_data(document(nodes | {"work": step("count", 1, next=names[-2])}))
    found = shop.check(work).bounds
    assert (found.steps, found.calls) == (prod(counts), {"count": prod(counts)})
    with Runtime(shop, ":memory:") as runtime:
        view = runtime.instance().run(work, {"order_id": "A-17"})
    assert (view.status, view.usage.steps, view.usage.attempts) == ("completed", found.steps, found.attempts)


def test_a_repeat_that_nothing_resets_counts_once():
    nodes = {"a": branch("first", "second"), "first": repeat(2, "pay", next="done"), "pay": PAY | {"next": "a"}}
    assert bounds(nodes | {"second": repeat(7, "a", next="done")}).calls == {"refund": 2, "untyped": 10}


def test_fifty_nested_repeats_are_exact_and_not_capped_by_the_budget():
    assert bounds(nested(50, 2)).steps == 2**51 - 2


def test_astronomical_figures_stay_portable():
    result = shop.check(document(nested(2_000, 2**52) | {"s0": PAY | {"next": "r1"}}))
    data = json.loads(json.dumps(result.to_data()))
    assert (data["bounds"]["steps"], data["bounds"]["calls"]) == (2**53, {"count": 2**53, "refund": 2**52})
    assert "9,007,199,254,740,992 or more steps" in str(result)


def test_a_huge_number_of_attempts_is_not_counted_one_by_one():
    agent = Agent("patient")
    agent.operation("try", side_effect="none", timeout_ms=1, retry=Retry(10**12, 1, 4))(lambda value: value)
    assert bounds({"a": step("try")}, agent).duration_ms == 10**12 + 1 + 2 + 4 * (10**12 - 3)


def test_a_chain_of_ten_thousand_nodes():
    assert bounds({f"n{index}": step("count", 1, save_as=f"k{index}") for index in range(9_999)}).steps == 9_999


@pytest.mark.parametrize("batch", range(6))
def test_no_random_run_exceeds_a_bound(batch, monkeypatch):
    if batch == 0:
        monkeypatch.setattr(cycles, "MAX_NESTING", 1)  # the looser count of very deep nesting
    agent, kinds = make_agent(), set()
    for seed in range(batch * 500, batch * 500 + 500):
        rng = Random(seed)
        program, result = checked_program(agent, rng, rng.randint(4, 14), tangled=seed % 4 > 0, computing=seed % 3 > 0)
        most = figures_of(result.bounds)
        kinds |= {type(node) for node in program.nodes.values()}
        for _ in range(2):
            used = Counter()
            for change in random_run(program, agent, rng):
                used.update(spent(program, *change))
                assert all(used[name] <= most[name] for name in used), seed
    assert len(kinds) == 11


@pytest.mark.parametrize("nesting", [1, cycles.MAX_NESTING])
def test_the_worst_of_all_runs_is_within_the_bounds(nesting, monkeypatch):
    monkeypatch.setattr(cycles, "MAX_NESTING", nesting)
    agent = make_agent()
    for seed in range(300):
        program, result = checked_program(agent, Random(seed), 9, computing=seed % 3 > 0)
        most, worst = figures_of(result.bounds), worst_case(program, agent)
        assert all(worst[name] <= most[name] for name in most), seed


def test_every_accepted_graph_ends_whatever_the_outcomes():
    agent, refused = make_agent(), 0
    for seed in range(600):
        try:
            program = Program.from_data(random_document(Random(seed), 8, computing=seed % 2 > 0))
        except Invalid:
            refused += 1
        else:
            assert worst_case(program, agent)["steps"] < 1_000  # the search itself ends only if every run does
    assert 100 < refused < 500


def notes(nodes, budget, **authority):
    given = document(nodes, budget={"steps": 100, "attempts": 100} | budget)
    result = shop.check(given, authority=Authority(**authority))
    return [(note.code, note.path) for note in result.problems + result.warnings], result


@pytest.mark.parametrize(
    ("figure", "enough", "short"),
    [("steps", 2, 1), ("attempts", 4, 3), ("retries", 2, 1), ("cost", 1.8, 1.7), ("duration_ms", 4_251, 4_250)],
)
def test_a_budget_that_can_run_out_after_an_effect(figure, enough, short):
    nodes = {"pay": PAY, "put": step("restock", "input.order_id")}
    assert notes(nodes, {figure: enough}, require_sufficient_budget=True)[0] == []
    found, result = notes(nodes, {figure: short})
    assert found == [("budget_may_run_out_after_effect", f"budget.{figure}")]
    assert result.ok and "at 'put', after 'refund'" in result.warnings[0].message
    found, result = notes(nodes, {figure: short}, require_sufficient_budget=True)
    assert found == [("insufficient_budget", f"budget.{figure}")] and not result.ok


def test_a_budget_that_can_run_out_only_before_an_effect():
    assert notes({"look": step("untyped"), "pay": PAY}, {"steps": 1})[0] == [("budget_may_run_out", "budget.steps")]


def test_the_default_timeout_is_news_only_where_it_can_strand_an_effect():
    minute = {"duration_ms": 60_000}
    assert notes({"look": step("slow")}, minute)[0] == []
    assert notes({"pay": PAY, "keep": step("core.value")}, minute)[0] == []
    found, result = notes({"look": step("slow"), "pay": PAY}, minute)
    assert found == [("default_timeout", "budget.duration_ms")] and "'slow'" in result.warnings[0].message
    assert not notes({"look": step("slow")}, minute, require_sufficient_budget=True)[1].ok


def test_max_calls_refuses_at_the_node_that_passes_it():
    assert notes({"a": branch("b", "c"), "b": PAY | {"next": "done"}, "c": PAY}, {}, max_calls={"refund": 1})[0] == []
    found, result = notes({"a": PAY, "b": PAY}, {}, max_calls={"refund": 1})
    assert found == [("too_many_calls", "nodes.b.operation_ref")] and not result.ok


def test_a_misspelt_name_in_max_calls_is_warned_of():
    found, result = notes({"a": PAY, "b": PAY}, {}, max_calls={"refnud": 1, "restock": 1})
    assert found == [("unknown_operation", "nodes")] and result.ok
    assert "did you mean 'refund'" in result.warnings[0].message


def test_max_calls_holds_wherever_a_program_is_mounted():
    twice = Program.from_data(document({"again": repeat(2, "pay", next="done"), "pay": PAY | {"next": "again"}}))
    with Runtime(make_shop(authority=Authority(max_calls={"refund": 1})), ":memory:") as runtime:
        for mount in (runtime.publish, lambda work: runtime.instance().start(work, {"order_id": "A-17"})):
            with pytest.raises(SpectreError) as refusal:
                mount(twice)
            assert [problem.code for problem in refusal.value.problems] == ["too_many_calls"]
        assert runtime.candidates() == runtime.loops() == []


def test_a_program_with_an_unknown_operation_or_a_broken_edge_has_no_bounds():
    assert shop.check(document({"a": step("nothing")})).bounds is None
    assert shop.check(document({"a": step("untyped", next="nowhere")})).bounds is None
