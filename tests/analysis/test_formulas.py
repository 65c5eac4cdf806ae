"""What the check says of formulas, and of the nodes that came with them."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from random import Random

import pytest
from pydantic import BaseModel

from spectre import Agent, Invalid, Program
from spectre.analysis.check import check_program
from spectre.analysis.formulas.lengths import most_in_result
from spectre.analysis.trees import Works
from spectre.errors import Problems
from spectre.formulas import tree
from spectre.formulas.formula import Formula
from spectre.formulas.printing import excerpt
from tests.analysis.shop import FIND, document, each, make_shop, repeat, step
from tests.analysis.test_formula_soundness import a_scope
from tests.formulas import generator
from tests.formulas.support import formula, value_of

shop = make_shop()
INPUT = {
    "type": "object",
    "required": ["order_id", "n", "due", "at"],
    "additionalProperties": False,
    "properties": {
        "order_id": {"type": "string"},
        "n": {"type": "integer"},
        "k": {"type": "number"},
        "due": {"type": "string", "format": "date"},
        "at": {"type": ["string", "null"], "format": "date-time"},
    },
}


def set_(value, save_as="x", **fields):
    return {"kind": "set", "value": value, "save_as": save_as, **fields}


def when(test, on_true, on_false="done"):
    return {"kind": "decide", "when": test, "on_true": on_true, "on_false": on_false}


def notes(nodes, **fields):
    """After the order is found. In a formula, `o` stands for it."""
    result = shop.check(document({"find": FIND} | with_order(nodes), **{"input": INPUT} | fields))
    found = [("refused", note) for note in result.problems] + [("warned", note) for note in result.warnings]
    return [(f"{verdict} {note.code}", note) for verdict, note in found if note.code != "unenforced_keyword"]


def with_order(data):
    if type(data) is dict:
        return {key: with_order(inner) for key, inner in data.items()}
    return re.sub(r"\bo\b", "state.order", data) if type(data) is str and data.startswith("=") else data


def verdict(nodes, **fields):
    return [f"{found} at {note.path.removeprefix('nodes.')}" for found, note in notes(nodes, **fields)]


@pytest.mark.parametrize(
    ("text", "expected", "words"),
    [
        ("o.totl", "refused path_missing", "`state.order` has no 'totl'; did you mean 'total'?"),
        ("loop.idd", "refused path_missing", "did you mean 'id'?"),
        ("o.id.upper", "refused path_missing", "call it, as in upper()"),
        ("o.lines.length", "refused path_missing", "use len()"),
        ("(1, 2)[2]", "refused path_missing", "has no item 2"),
        ("o.lines.upper()", "refused wrong_type", "is a list, which has no method 'upper'"),
        ("o.id + 1", "refused wrong_type", "`state.order.id` is a str and `1` is an int"),
        ("Decimal(o.total) * 0.8", "refused wrong_type", 'as in Decimal("0.8")'),
        ("date.today() + 14", "refused wrong_type", "timedelta(days=1)"),
        ("datetime.now() > date.today()", "refused wrong_type", "take the datetime's date()"),
        ("timedelta(day=1).days", "refused wrong_type", "did you mean 'days'?"),
        ("len(input.n)", "refused wrong_type", "len() takes a collection"),
        ("o.lines['a']", "refused wrong_type", "the index of a list must be an int"),
        ("', '.join([1, 2])", "refused wrong_type", "put str() around each"),
        ("{'a': timedelta(1)}", "refused wrong_type", "can only leave a formula as a timeout"),
        ("[n.upper() for n in range(3)]", "refused wrong_type", "`n` is an int"),
        ("round(o.total, 2)", "refused wrong_type", "write `Decimal(state.order.total)`"),
        ("f'{o.total:.2f}'", "refused wrong_type", "write `Decimal(state.order.total)`"),
        ("input.due.year", "refused path_missing", "write `date.fromisoformat(input.due)`"),
        ("o.coupon.code", "warned path_missing", "`state.order.coupon` may be None"),
        ("input.k * 2", "warned path_missing", "`input` may have no 'k'"),
        ("input.get('k') * 2", "warned wrong_type", "may be None"),
        ("o.lines[0].sku", "warned path_missing", "may have no item 0"),
        ("[line.skuu for line in o.lines]", "warned path_missing", "did you mean 'sku'?"),
        ("o.coupon and o.coupon.cod", "warned path_missing", "did you mean 'code'?"),
        ("o.get('cupon')", "warned path_missing", "did you mean 'coupon'?"),
        ("sorted(o.lines)", "warned wrong_type", "say what to order by"),
        ("sum(line.sku for line in o.lines)", "warned wrong_type", "`line.sku` is a str"),
        ("o.status == 'shiped'", "warned unknown_value", "did you mean 'shipped'?"),
        ("input.n == '5'", "warned wrong_type", "never have the same value"),
        ("{input.n: 1}", "warned wrong_type", "put str() around each key"),
    ],
)
def test_a_fault_in_a_formula_names_its_part_and_the_way_out(text, expected, words):
    ((found, note),) = notes({"it": set_(f"= {text}")})
    assert (found, note.path) == (expected, "nodes.it.value") and words in note.message


@pytest.mark.parametrize(
    "text",
    [
        "o.coupon and o.coupon.code",
        "o.coupon is None or o.coupon.code.lower()",
        "o.coupon.code if o.coupon is not None else ''",
        "(o.coupon or {'code': ''}).code",
        "input.get('k', 0) * 2",
        "(input.get('k') or 0) * 2",
        "input.k * 2 if 'k' in input else 0",
        "o.coupon.code if isinstance(o.coupon, dict) else ''",
        "[line.note for line in o.lines if 'note' in line]",
        "[kept.note.upper() for kept in [line for line in o.lines if line.get('note')]]",
        "o.lines[0].sku if len(o.lines) > 0 else None",
        "o.id.split('-')[1]",
        "{key.lower(): value.upper() for key, value in o.tags.items()}",
        "'Total: ' + o.total + ' on ' + input.due",
        "f'{o.total} by {input.due:>12}'",
        "input.at is not None and datetime.fromisoformat(input.at) < datetime.now()",
        "input.due.startswith('2025') and input.at == None and '2025' in input.due",
        "str(o.total) == '1.50'",
    ],
)
def test_a_careful_formula_draws_no_remark(text):
    assert notes({"it": set_(f"= {text}")}) == []


def test_a_fault_has_its_line_and_is_one_even_with_on_error():
    text = """id: w
version: 1
entry: a
budget: auto
nodes:
  - id: a
    kind: set
    value:
      fine: = 1
      wrong: = loop.id - 1
    save_as: x
    on_error: done
    next: done
  - {id: done, kind: complete}
"""
    assert [(each.code, each.line) for each in shop.check(text).problems] == [("wrong_type", 10)]


class Stamps(BaseModel):
    price: Decimal
    at: datetime
    day: date
    clock: time
    span: timedelta


USES = ["{0} + {0}", "{0} * 2", "-{0}", "{0} > '10.00'", "'1' == {0}", "{0} != {0}", "not {0}", "{0} or 1", "bool({0})"]
USES += ["1 if {0} else 2", "[1 for n in 'a' if {0}]", "sorted([{0}])", "min({0}, '1')", "max([{0}])", "sum([{0}])"]
USES += ["{0} in ['1']", "'1' in [{0}]", "any([{0}])", "sorted('ab', key=lambda n: (n, {0}))", "[{0}].count('1')"]
USES += ["input and {0} < '1'"]
ORDERINGS = [use for use in USES if use.startswith(("sorted", "max"))]
TRUTH_TESTS = ["not {0}", "{0} or 1", "bool({0})", "1 if {0} else 2", "[1 for n in 'a' if {0}]", "any([{0}])"]
"""A time is always true, as its text is."""


@pytest.mark.parametrize(
    ("marked", "advice"),
    [
        ("state.stamps.price", "`Decimal("),
        ("state.stamps.at", "`datetime.fromisoformat("),
        ("state.stamps.day", "`date.fromisoformat("),
        ("state.stamps.clock", "`time.fromisoformat("),
        ("state.stamps.span", "a number of seconds"),
        ("state.left.price", "`Decimal("),
        ("state.left.days[0]", "`date.fromisoformat("),
        ("state.answer", "`Decimal("),
    ],
)
def test_text_that_is_marked_as_a_decimal_or_a_time_must_be_converted(marked, advice):
    agent = Agent("stamps")
    agent.operation("stamp", side_effect="none", output=Stamps)(lambda value: value)
    nodes = {
        "stamp": step("stamp", save_as="stamps"),
        "leave": set_("= {'price': Decimal('9.5') * 2, 'days': [date.today()]}", "left"),
        "ask": {
            "kind": "wait",
            "signal": "go",
            "payload": {"type": "string", "format": "decimal"},
            "save_as": "answer",
        },
    }
    uses = {f"use{at}": set_(f"= {use.format(marked)}") for at, use in enumerate(USES)}
    problems = agent.check(document(nodes | uses)).problems
    sound = TRUTH_TESTS * ("fromiso" in advice) + ORDERINGS * ("`date.from" in advice)
    misread = [name for name, use in zip(uses, USES, strict=True) if use not in sound]
    assert {(each.code, each.path) for each in problems} == {("unconverted_text", f"nodes.{n}.value") for n in misread}
    assert all(advice in each.message for each in problems)


def test_text_that_is_only_sometimes_marked_is_warned_of_even_in_a_branch_that_tested_it():
    nodes = {"a": set_("= o.total if input.n else o.id"), "b": when("= len(state.x) > 1", "c")}
    assert verdict(nodes | {"c": set_("= state.x > '1'")}) == ["warned unconverted_text at c.value"]


WAIT = {"kind": "wait"}
COUNTS = {"type": "object", "properties": {"x": {"type": "array", "items": {"type": "integer"}}}}


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (step("count", "= len(o.lines)"), None),
        (step("count", "= o.id.lower()"), "refused wrong_type at it.input"),
        (step("count", "= input.n / 2"), "warned wrong_type at it.input"),
        (step("refund", "= {'order_id': o.id, 'amount': Decimal(o.total) / 2}"), None),
        (step("refund", "= {'order_id': o.id}"), "refused missing_input at it.input"),
        (each("restock", "= [line.sku for line in o.lines]", input="= item.upper()"), None),
        (each("count", "= range(2)", input="= item.upper()"), "refused wrong_type at it.input"),
        (each("count", "= range(6)"), "refused too_many_items at it.max_items"),
        (each("count", "= len(o.lines)"), "refused wrong_type at it.items"),
        (when("= len(o.lines)", "done"), "refused wrong_type at it.when"),
        ({"kind": "switch", "value": "= 'b'", "cases": {"a": "done"}}, "refused unknown_value at it.value"),
        (WAIT | {"timeout_ms": "= timedelta(days=input.n)"}, None),
        (WAIT | {"timeout_ms": "= input.n / 2"}, None),
        (WAIT | {"timeout_ms": "= datetime.now()"}, "refused wrong_type at it.timeout_ms"),
        (WAIT | {"timeout_ms": "= None"}, "refused wrong_type at it.timeout_ms"),
        (WAIT | {"signal": "go", "timeout_ms": "= input.get('k')"}, None),
        (WAIT | {"until": "= datetime.now() + timedelta(1)"}, None),
        (WAIT | {"until": "input.n"}, "refused wrong_type at it.until"),
        (WAIT | {"until": "input.due"}, "warned wrong_type at it.until"),
        (set_(1, "order.id", append=True), "refused wrong_type at it.save_as"),
        (set_(1, "order.id", key="= o.id"), "refused wrong_type at it.save_as"),
        (set_(1, "order.tags", key="input.n"), "refused wrong_type at it.key"),
        (set_(1, "order.lines", key="input.n"), None),
    ],
)
def test_a_formulas_result_must_suit_its_place(node, expected):
    assert verdict({"it": node}) == ([expected] if expected else [])


def test_the_output_the_first_state_and_a_new_entry_keep_their_types():
    done = {"done": {"kind": "complete", "output": "= o.id"}}
    assert verdict(done, output="integer") == ["refused wrong_type at done.output"]
    assert verdict({}, initial="= {'n': input.m}") == ["refused path_missing at initial"]
    assert verdict({"a": step("restock", "state.n")}, initial="= {'n': input.n + 1}") == [
        "refused wrong_type at a.input"
    ]
    assert verdict({"a": set_(1, append=True)}, state=COUNTS) == []
    assert verdict({"a": set_("= o.id", append=True)}, state=COUNTS) == ["refused wrong_type at a.save_as"]


@pytest.mark.parametrize(
    ("node", "fine", "wrong"),
    [
        (set_("= o.id"), "state.x", "state.x.a"),
        (set_("= {'a': o.id}", append=True), "state.x[0].a", "state.x[-1].b"),
        (set_("= {'a': o.id}", key="= o.id"), "state.x[o.id].a", "state.x[o.id].b"),
        (set_("= o.id", key="= 'a'"), "state.x.a", "state.x.b"),
        (set_("= o.id", key="= o.id", append=True), "state.x[o.id][0]", "state.x[o.id].a"),
        (
            each("restock", ["input.order_id"], save_as="x", on_item_error="collect"),
            "str([r.value + 1 for r in state.x if r.ok]) + ''.join(r.error.code for r in state.x if not r.ok)",
            "state.x[0].result",
        ),
        (set_("= 1 / input.n", next="done", on_error="use"), "last_result.code", "last_result.details.eror"),
        (
            WAIT | {"next": None, "signals": {"a.b": {"payload": "string", "save_as": "x", "next": "use"}}},
            "state.x + last_result",
            "state.x + 1",
        ),
    ],
)
def test_what_a_node_saves_has_its_shape(node, fine, wrong):
    assert verdict({"it": node, "use": step("restock", f"= {fine}")}) == []
    assert [line for line in verdict({"it": node, "use": step("restock", f"= {wrong}")}) if "refused" in line]


def test_an_earlier_test_narrows_the_state_beyond_its_branch():
    nodes = {"a": set_("= o.coupon"), "b": when("= state.x is None", "c", "d"), "c": set_("= {'code': ''}")}
    assert verdict(nodes | {"d": step("restock", "= state.x.code")}) == []
    assert verdict(nodes | {"c": set_(1, "y"), "d": step("restock", "= state.x.code")}) == [
        "warned path_missing at d.input"
    ]
    assert verdict({"a": when("= 'k' in input", "b"), "b": set_("= input.k + 1")}) == []


def test_an_amendment_can_undo_what_a_test_proved():
    nodes = {"a": set_("= o.coupon"), "b": when("= state.x is None", "c"), "c": set_("= state.x.code")}
    assert verdict(nodes) == ["refused path_missing at c.value"]
    assert verdict(nodes, mutable_paths=["x"]) == []


def compiled(text):
    """As a script's compiler writes a formula: `x` and `y` are its variables, and the result is packed."""

    def unpacking(part):
        if isinstance(part, tuple):
            return tuple(map(unpacking, part))
        if part in (tree.Attribute(tree.Root("state"), name) for name in "xy"):
            return tree.Unpack(part)
        if not isinstance(part, tree.Part):
            return part
        return type(part)(*(unpacking(getattr(part, name)) for name in part.__struct_fields__))

    parsed = formula(re.sub(r"\b([xy])\b", r"state.\1", text))
    return {"kind": "formula", "tree": Formula(tree.Pack(unpacking(parsed.tree))).to_data()}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("Decimal('9.5')", "x > 10 and x.quantize(Decimal(1))", None),
        ("(date.today(), {1})", "(x[0].year, x[1] | {2})", None),
        ("{1: timedelta(1)}", "[key + 1 + span.days for key, span in x.items()]", None),
        ("Decimal('9.5')", "x * 0.8", "`x * 0.8` fails: `x` is a Decimal and `0.8` is a float"),
        ("0.8", "Decimal(1) * x", "`Decimal(1) * x` fails"),
        (
            "{'at': datetime.now()}",
            "x.at.yaer",
            "`x.at` is a datetime, which has no field 'yaer'; did you mean 'year'?",
        ),
        ("(1, 2)", "x + [3]", "`x + [3]` fails: `x` is a tuple and `[3]` is a list"),
        ("{1}", "x[0]", "`x` is a set, which cannot be indexed"),
        ("state.order", "x.total > 5", "`x.total` is a Decimal as text"),
    ],
)
def test_a_scripts_variable_keeps_its_python_type(first, second, message):
    found = notes({"a": set_(compiled(first)), "b": set_(compiled(second), "y")})
    assert [(verdict.split()[0], note.message[: len(message)]) for verdict, note in found] == (
        [("refused", message)] if message else []
    )


def test_a_caller_can_give_its_own_names_to_the_part_at_fault():
    program, problems = Program.from_data(document({"a": set_("= loop.id - 1")})), Problems()

    def naming(part):
        return excerpt(part).replace("loop.id", "ticket")

    check_program(Works({"s": {"w": program}}), "s/w", shop, shop.authority, problems, Problems(), naming)
    assert problems[0].message.startswith("`ticket - 1` fails: `ticket` is a str")


@pytest.mark.parametrize(
    ("input", "expected"),
    [
        ("= {'order_id': input.params.id.upper() + input.meta.get('x', input.text)}", []),
        ("= {'order_id': input.params.idd}", ["path_missing"]),
        ({"order_id": "= int(input.params.id)"}, ["wrong_type"]),
        ("input.params.idd", []),  # with no formula, it is only checked as a message takes it
    ],
)
def test_a_routes_formula_is_checked_against_the_message_and_the_work(input, expected):
    route = {"id": "r", "match": "find {id}", "work": "w", "input": input}
    problems = shop.check({"id": "s", "version": 1, "programs": [document({})], "routes": [route]}).problems
    assert [each.code for each in problems] == expected
    assert all(each.path.startswith("routes.0.input") for each in problems)


@pytest.mark.parametrize(
    ("items", "most"),
    [
        ("[1, *'ab']", 3),
        ("range(5)", 5),
        ("range(10, -10, -3)", 7),
        ("input.xs[:20]", 20),
        ("sorted(input.xs)[-3:] + [1]", 4),
        ("[(a, b) for a in input.xs[2:5] for b in 'ab' if a]", 6),
        ("list(zip(input.xs, range(2)))", 2),
        ("input.xs[:-1]", 50),
        ("input.xs[:2:-1]", 50),
        ("range(-2 ** 63, input.n)", 50),
    ],
)
def test_a_length_that_is_plain_from_the_text_lowers_the_bounds(items, most):
    nodes = {"loop": repeat(50, "a", items=f"= {items}", next="all"), "a": step("count", 1, next="loop")}
    bounds = shop.check(document(nodes | {"all": each("untyped", f"= {items}", 50)}, input="any")).bounds
    assert bounds.calls == {"count": most, "untyped": most}


def test_no_formula_gives_more_items_than_its_text_was_taken_to_allow():
    bounded = 0
    for seed in range(1_500):
        rng = Random(seed)
        text = generator.expression(rng, rng.choice(["ints", "strs", "tuple", "set", "records"]), 2, {}, quoted=False)
        bounds = (rng.choice(["", "0", "1", "2", "-1", "-2", "index"]) for _ in range(rng.choice([2, 2, 3])))
        try:
            parsed = formula(f"{text}[{':'.join(bounds)}]" if seed % 2 else text)
            value = value_of(parsed, **a_scope(rng))
        except Invalid:
            continue
        if (most := most_in_result(parsed.tree)) is not None:
            assert len(value) <= most, (seed, str(parsed))
            bounded += 1
    assert bounded > 300


def test_an_automatic_budget_draws_at_most_one_warning():
    pay = step("refund", {"order_id": "input.order_id", "amount": 1}, next="slow")
    nodes = {"loop": repeat(600, "pay", next="done"), "pay": pay, "slow": step("slow", next="loop")}
    assert notes(nodes, budget="auto") == []  # only calls that each took the default five minutes could use up a day
    ((found, note),) = notes(nodes | {"loop": repeat(10**6, "pay", next="done")}, budget="auto")
    assert (found, note.path) == ("warned budget_may_run_out_after_effect", "budget")
    assert "too much of: attempts, cost, duration_ms. Its longest loop is at 'loop'" in note.message
