import json
import random

import pytest

from spectre import Agent, Context, Invalid, NotApplied, NotFound, Program, Runtime
from spectre.formulas.evaluation import Surroundings, evaluate
from spectre.formulas.parsing import parse
from spectre.program.templates import expression_meant_by
from tests.analysis.shop import document, make_shop, step


@pytest.mark.parametrize(
    "node, warned",
    [
        (step("untyped", save_as="state.loans"), ["nodes.a.save_as"]),
        (step("untyped", {"days": "input.loans[0].days"}), ["nodes.a.input"]),
        (step("untyped", "input.days > 3"), ["nodes.a.input"]),
        (step("untyped", "input.due date", save_as="loans.state"), []),
    ],
)
def test_a_path_that_is_legal_but_unlikely_is_warned_of(node, warned):
    result = make_shop().check(document({"a": node}, input="any"))
    assert (result.ok, [each.path for each in result.warnings if each.code == "unlikely_path"]) == (True, warned)


@pytest.mark.parametrize(
    "path, meant",
    [
        ("input.k * 0.8", "= input.k * 0.8"),
        ("input.k*0.8", "= input.k*0.8"),
        ("input.lines.0.n + 1.5", "= input.lines[0].n + 1.5"),
        ("input.name.upper()", "= input.name.upper()"),
        ("input.a or input.b", "= input.a or input.b"),
        ("len(input.lines)", "= len(input.lines)"),
        ("0.8 * input.k", "= 0.8 * input.k"),
        ("input.price (net)", None),
        ("input.terms and conditions", None),
    ],
)
def test_a_formula_without_its_sign_is_spelt_out_and_stays_legal_where_it_was(path, meant):
    result = make_shop().check(document({"a": step("untyped", path)}, input="any"))
    assert result.ok == path.startswith("input.")
    notes = [each.message.partition("as a formula, write ")[2] for each in result.problems + result.warnings]
    assert notes == ([json.dumps(meant)] if meant else [])


def test_a_path_that_is_refused_points_to_the_formula_too():
    closed = {"type": "object", "properties": {"k": {"type": "number"}}, "additionalProperties": False}
    (problem,) = make_shop().check(document({"a": step("untyped", "input.k * 0.8")}, input=closed)).problems
    assert problem.message.endswith('write "= input.k * 0.8"')


def test_a_bare_name_in_a_literal_is_looked_for_in_the_state():
    nodes = {"a": step("untyped", save_as="order"), "b": step("untyped", {"fixed": "{{order.id}} for {{other}}"})}
    (warning,) = make_shop().check(document(nodes)).warnings
    assert """"= f'{state.order.id} for {{{{other}}}}'" without""" in warning.message


@pytest.mark.parametrize(
    "template, meant",
    [
        ("Hi {{input.name}}", "= f'Hi {input.name}'"),
        ("{{ input.name }}", "input.name"),
        ("Dear {{name}}", "= f'Dear {input.name}'"),
        ("It's ${input.lines.0.from}, {not this}", """= f'It\\'s {input.lines[0]["from"]}, {{not this}}'"""),
        ("{state.a}\n{{state.b}}", "= f'{state.a}\\n{state.b}'"),
        ("x" * 300 + "{{state.a}}", "= f'... {state.a} ...'"),
    ],
)
def test_a_template_is_met_with_the_expression_that_was_meant(template, meant):
    def check(input):
        return make_shop().check(document({"a": step("untyped", {"text": input})}, input={"properties": {"name": {}}}))

    (problem,), (warning,) = check(template).problems, check({"fixed": template}).warnings
    assert problem.message.endswith(f"write {json.dumps(meant)}")
    assert (warning.code, warning.path) == ("unfilled_placeholder", "nodes.a.input")
    assert json.dumps(meant) in warning.message


@pytest.mark.parametrize(
    "input, warned",
    [
        ({"fixed": {"to": ["{{input.mail}}"]}}, True),
        ({"kind": "source", "source": "input", "path": "a", "default": "Hi {{input.name}}"}, True),
        ({"fixed": "Hi {{name}}, {input}, {{inputs.a}}"}, False),
        ({"fixed": {"input": {"state": 1}}}, False),
    ],
)
def test_only_a_placeholder_for_the_loops_own_data_is_warned_of(input, warned):
    result = make_shop().check(document({"a": step("untyped", input)}, input="any"))
    assert [each.code for each in result.warnings] == (["unfilled_placeholder"] if warned else [])


@pytest.mark.parametrize("operation", ["core.less", "core.add"])
@pytest.mark.parametrize(
    "input, fails",
    [
        ({"fixed": ["2026-01-02", "2026-03-04"]}, True),
        (["input.n", {"fixed": "2026-03-04"}], True),
        ([1, {"fixed": "1,50"}], True),
        (["input.n", {"fixed": "1.50"}], False),
    ],
)
def test_a_literal_that_is_no_number_is_warned_of_just_where_the_step_would_fail(operation, input, fails):
    agent, work = make_shop(), document({"a": step(operation, input)}, input="any")
    assert [each.code for each in agent.check(work).warnings] == (["wrong_type"] if fails else [])
    with Runtime(agent, ":memory:") as runtime:
        assert runtime.instance().run(Program.from_data(work), {"n": 1}).status == ("failed" if fails else "completed")


def test_a_reconcilable_operation_is_warned_of_until_it_has_a_reconciler():
    agent, work = make_shop(), document({"a": step("pay")})
    pay = agent.operation("pay", side_effect="reconcilable", timeout_ms=1_000)(lambda input: None)
    assert [(each.code, each.path) for each in agent.check(work).warnings] == [
        ("no_reconciler", "nodes.a.operation_ref")
    ]
    pay.reconciler(lambda input: NotApplied())
    assert not agent.check(work).warnings


def test_the_advised_formula_gives_what_filling_in_the_template_would():
    chance, scope = random.Random(0), {"input": {"name": "Ada", "lines": [{"from": "Rome", "_id": 7}]}}
    filled = {"{{ input.name }}": "Ada", "${input.lines.0.from}": "Rome", "{{input.lines.0._id}}": "7"}
    for _ in range(200):
        parts = [chance.choice([*filled]), " ", *chance.choices([*filled, *"'\"\\\né", "{ x }", "{}"], k=5)]
        formula = parse(json.loads(expression_meant_by("".join(parts))).removeprefix("= "), ["input"], "")
        assert evaluate(formula, scope, Surroundings(0, "")) == "".join(filled.get(part, part) for part in parts)


def test_a_files_name_in_place_of_its_document_gets_a_hint():
    assert "pass a Path" in make_shop().check("refund.yaml").problems[0].message
    with Runtime(make_shop(), ":memory:") as runtime, pytest.raises(NotFound, match=r"Program\.load"):
        runtime.instance().run("refund.yaml")


def test_an_operation_with_no_input_is_told_to_take_one():
    def only_context(ctx: Context[None]): ...

    for function in (only_context, lambda: None):
        with pytest.raises(Invalid, match="as its first parameter"):
            Agent("a").operation("it", side_effect="none")(function)


def test_a_formula_without_its_sign_is_told_once_where_the_type_refuses_it():
    closed = {"type": "object", "properties": {"k": {"type": "number"}}, "additionalProperties": False}
    result = make_shop().check(document({"a": step("untyped", "input.k * 0.8")}, input=closed))
    assert [each.code for each in result.problems + result.warnings] == ["path_missing"]
    assert 'write "= input.k * 0.8"' in result.problems[0].message
