"""Scripts as Skills: loading, checking, publishing and running."""

import json

import pytest

from spectre import Authority, Invalid, Runtime, Skill, SpectreError
from tests.scripts.shop import make_shop, script
from tests.support.building import eventually

REFUND = '''\
def refund_order(order_id: str):
    """Refund an order. A person approves large ones."""
    order = find_order(order_id)
    if order.refunded:
        raise OperationError("not_refundable")
    if order.total_cents > 10_000 and not wait("approval", bool, timeout=timedelta(days=2)):
        raise OperationError("not_approved")
    return refund(order_id=order.id, amount_cents=order.total_cents)
'''


@pytest.fixture
def agent():
    return make_shop()


@pytest.fixture
def runtime(agent, tmp_path):
    with Runtime(agent, tmp_path / "spectre.db") as runtime:
        yield runtime


def test_the_refund_is_checked_and_runs(agent, runtime):
    result = agent.check_script(REFUND)
    assert (result.problems, result.warnings) == ([], [])
    assert result.bounds.calls == {"find_order": 1, "refund": 1}
    skill, instance = Skill.from_script(REFUND, id="refunds"), runtime.instance()
    assert instance.run(skill, {"order_id": "small"}).output == "refunded 500"
    failed = instance.run(skill, {"order_id": "old"})
    assert (failed.error.code, skill.line_of("refund_order", failed.error.node)) == ("not_refundable", 5)
    assert instance.run(skill, {"order_id": "large"}, id="big").status == "waiting"


def test_children_and_branches_run(agent, runtime):
    script = """
def totals(ids: list[str], rate: Decimal):
    shares = each(lambda id: _share(id, rate), ids, max_items=5)
    a, b = parallel(echo(1), _share("x", rate))
    at, won = first(echo("only"))
    outcomes = each(_share, ["y", "lost"], collect=True)
    return [sum(shares), a, b, at, won, [o.value if o.ok else o.error.code for o in outcomes]]

def _share(id, rate=Decimal("2.0")):
    return find_order(id).total_cents * rate
"""
    assert agent.check_script(script).problems == []
    view = runtime.instance().run(Skill.from_script(script), {"ids": ["a", "b"], "rate": "0.10"})
    assert (view.error, view.output) == (None, ["100.00", 1, "50.00", 0, "only", ["1000.0", "not_found"]])


def test_a_def_is_a_work_with_the_types_and_the_description_that_it_declares(agent, runtime):
    source = script('''
        """Quotes."""
        def main(amount: Decimal, day: date, tier: Literal["a", "b"] = "a", note: str | None = None) -> list[str]:
            """Give a quote."""
            return [_text(amount * 2), _text(day + timedelta(days=1)), tier, _text(note)]
        def _text(value):
            return str(value)
    ''')
    skill, instance = Skill.from_script(source, id="quotes", version=3), runtime.instance()
    work = skill.programs["main"].to_data()
    assert (skill.id, skill.version, skill.description, skill.works) == ("quotes", 3, "Quotes.", ["main"])
    assert (work["budget"], work["description"]) == ("auto", "Give a quote.")
    assert work["output"] == {"type": "array", "items": {"type": "string"}}
    given = {"amount": "1.10", "day": "2025-02-28"}
    assert instance.run(skill, given).output == ["2.20", "2025-03-01", "a", "None"]
    for wrong in [{"day": "2025-02-28"}, given | {"tier": "c"}, given | {"amount": "much"}, given | {"more": 1}]:
        with pytest.raises(Invalid):
            instance.run(skill, wrong)


def test_a_helper_cannot_be_started_even_if_it_runs_as_a_child(runtime):
    skill = Skill.from_script("def main(): return each(_twice, [1, 2])\ndef _twice(x): return x * 2")
    assert runtime.instance().run(skill).output == [2, 4]
    with pytest.raises(SpectreError):
        runtime.instance().run(skill, {"x": 1}, work_id="_twice")


def test_extracting_a_helper_changes_no_call_and_no_bound_on_calls(agent):
    whole = "def main(x: str):\n    for _ in range(3):\n        echo(find_order(x).id)"
    split = "def main(x: str):\n    for _ in range(3):\n        _show(x)\ndef _show(x):\n    echo(find_order(x).id)"
    assert agent.check_script(whole).bounds == agent.check_script(split).bounds
    assert list(Skill.from_script(split).programs) == ["main"]


def test_a_dotted_name_and_call_reach_operations(agent, runtime):
    source = "def main(): return git.status(path='.'), call('resolved?', Decimal('1.0')), echo((1, {2}))"
    assert runtime.instance().run(Skill.from_script(source)).output == [{"path": "."}, "1.0", [1, [2]]]
    assert [name for name, _ in agent.calls] == ["git.status", "resolved?", "echo"]


def test_a_childs_error_is_caught_as_if_it_ran_in_line(runtime):
    source = script("""
        def main():
            seen = []
            for key in ["lost", "other"]:
                try:
                    parallel(echo(1), _look(key))
                except OperationError as error:
                    seen.append([error.code, error.message])
                except KeyError:
                    seen.append("no key")
            return seen
        def _look(key):
            return {"a": 1}[find_order(key).id]
    """)
    seen = runtime.instance().run(Skill.from_script(source)).output
    assert (seen[0][0], seen[1]) == ("not_found", "no key") and "No such order." in seen[0][1]


def test_first_gives_the_winner_and_stops_a_def_that_waits(runtime):
    source = script("""
        def main():
            position, (price, unit) = first(_approved(), find_order("lost"), _priced())
            return [position, price * 2, unit]
        def _approved():
            return wait("approval", bool)
        def _priced():
            return Decimal(find_order("a").total), "EUR"
    """)
    assert runtime.instance().run(Skill.from_script(source)).output == [2, "10.00", "EUR"]


def test_a_race_over_a_list_has_a_branch_for_each_item_and_true_bounds(runtime):
    source = script("""
        def main(ids: list[str]):
            return first(*[_priced(id) for id in at_most(4, ids)])
        def _priced(id):
            return wait("price", Decimal) if id == "slow" else Decimal(find_order(id).total)
    """)
    assert runtime.agent.check_script(source).bounds.calls == {"find_order": 4}
    views = [
        runtime.instance().run(Skill.from_script(source), {"ids": ids})
        for ids in (["slow", "lost", "a"], ["lost"], [], ["a"] * 5)
    ]
    assert views[0].output == [2, "5.00"]
    assert [view.error.code for view in views[1:]] == ["not_found", "exception_raised", "too_many_items"]
    assert views[-1].error.message.endswith("the bound of 4, in `list(ids)`")


def test_waits(runtime):
    source = script("""
        def main():
            due = wait("due", date)
            sleep(0), sleep(-1), sleep(timedelta(milliseconds=1)), sleep(datetime(2020, 1, 1))
            try:
                wait("reply", timeout=0.001)
            except TimeoutError:
                name, amount = wait_any({"reply": Decimal, "cancel": str}, timeout=timedelta(days=1), continues=True)
                return [due.year, name, amount + 1]
    """)
    instance = runtime.instance()
    instance.run(Skill.from_script(source), id="w")
    instance.signal_loop("w", "due", "2031-05-06")
    eventually(lambda: "cancel" in str(instance.loop("w")))
    instance.signal_loop("w", "reply", "1.50")
    assert instance.wait_loop("w").output == [2031, "reply", "2.50"]


@pytest.mark.parametrize(
    ("limits", "call", "code"),
    [
        ({"budget": {"steps": 2}}, "echo(1), echo(2), echo(3)", "budget"),
        ({"max_value_bytes": 2_000}, "echo('a' * 9_000)", "too_large"),
    ],
)
def test_nothing_catches_a_limit(runtime, limits, call, code):
    source = script(f"try:\n    {call}\nexcept Exception:\n    return 'caught'", "")
    view = runtime.instance().run(Skill.from_script(source), authority=Authority(**limits))
    assert view.status == "failed" and code in view.error.code


def test_nothing_catches_an_unknown_outcome(agent, runtime):
    @agent.operation(side_effect="non_idempotent")
    def wire(_):
        raise RuntimeError("the line went dead")

    view = runtime.instance().run(Skill.from_script(script("try:\n    wire()\nexcept:\n    return 'caught'", "")))
    assert view.status == "blocked"


def test_a_prompts_values_go_beside_its_text():
    skill = Skill.from_script(script("return infer(think, f'Is {x} in {xs[0]:>4}?', xs, risk='high')"))
    (prompt,) = skill.to_data()["prompts"].values()
    (node,) = [node for node in skill.programs["main"].to_data()["nodes"] if node["kind"] == "infer"]
    assert (prompt["template"], prompt["trust"]) == ("Is {x} in {value_2_}?", "untrusted")
    assert node["constraints"]["risk"] == "high"
    assert all(f'"{name}"' in json.dumps(node["input"]) for name in ("x", "value_2_", "input"))


def test_a_file_and_a_document_hold_a_script(agent, runtime, tmp_path):
    (path := tmp_path / "refunds.py").write_text(REFUND)
    assert Skill.load(path).digest == Skill.from_script(REFUND, id="refunds").digest
    assert Skill.load(path.rename(tmp_path / "Refunds.PY")).id == "Refunds"
    route = {"id": "refund", "match": "refund {id}", "work": "refund_order", "input": {"order_id": "input.params.id"}}
    document = {"id": "refunds", "version": 1, "script": REFUND, "routes": [route]}
    assert agent.check(document).problems == []
    (problem,) = agent.check(document | {"script": REFUND.replace("order.id", "order.idd")}).problems
    assert (problem.path, problem.line, problem.column) == ("script", 8, 28)


def test_comments_and_layout_change_no_programs_digest():
    relaid = "# Refunds.\n\n" + REFUND.replace("order_id=order.id, ", "\n        order_id = (order.id),  # its own\n")
    skill, other = Skill.from_script(REFUND), Skill.from_script(relaid)
    assert skill.programs["refund_order"].digest == other.programs["refund_order"].digest
    assert (other.to_data()["script"], other.line_of("refund_order", "find_order")) == (relaid, 5)


def test_what_an_approver_reads_is_what_runs():
    harmless, costly = (Skill.from_script(script(f"echo({amount})")).to_data() for amount in (1, 1_000))
    assert Skill.from_data(harmless).to_data() == harmless
    with pytest.raises(Invalid, match="the script compiles to something else"):
        Skill.from_data(harmless | {"programs": costly["programs"]})


def test_a_stored_skill_is_not_compiled_again(agent, tmp_path, monkeypatch):
    with Runtime(agent, tmp_path / "spectre.db") as runtime:
        runtime.instance().run(Skill.from_script(REFUND), {"order_id": "large"}, id="big")
    monkeypatch.delattr("spectre.scripts.compiler.compile_script")
    with Runtime(agent, tmp_path / "spectre.db") as runtime:
        runtime.instance().signal_loop("big", "approval", True)
        assert runtime.instance().wait_loop("big").output == "refunded 20000"
