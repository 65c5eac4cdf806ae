import pytest

from spectre import Agent, Context, Invalid, NotFound, Runtime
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


def test_a_files_name_in_place_of_its_document_gets_a_hint():
    assert "pass a Path" in make_shop().check("refund.yaml").problems[0].message
    with Runtime(make_shop(), ":memory:") as runtime, pytest.raises(NotFound, match=r"Program\.load"):
        runtime.instance().run("refund.yaml")


def test_an_operation_with_no_input_is_told_to_take_one():
    def only_context(ctx: Context[None]): ...

    for function in (only_context, lambda: None):
        with pytest.raises(Invalid, match="as its first parameter"):
            Agent("a").operation("it", side_effect="none")(function)
