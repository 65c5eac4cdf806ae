import ast
import subprocess
import sys
import warnings
from hashlib import sha256
from random import Random

import pytest

from spectre.errors import Invalid
from spectre.formulas import tree
from spectre.formulas.conversion import convert
from spectre.formulas.formula import Formula
from spectre.formulas.parsing import parse
from spectre.values.canonical import digest, normalize
from spectre.values.portable import copy, measure
from tests.formulas import generator
from tests.formulas.generator import NAMES
from tests.formulas.support import formula, value_of


def problems_of(text):
    with pytest.raises(Invalid) as caught:
        formula(text)
    assert {problem.path for problem in caught.value.problems} == {"at"}
    return [problem.message for problem in caught.value.problems]


def test_every_problem_names_its_part_its_column_and_what_to_write():
    assert problems_of(" 'é' + stat.x + lenn(true) + input.xs.append(1)") == [
        "`stat.x` at column 7: there is no 'stat.x' here; did you mean 'state'?",
        "`lenn` at column 16: there is no 'lenn' here; did you mean 'len'?",
        "`true` at column 21: formulas have no 'true'; write True",
        "`input.xs.append(1)` at column 29: a formula cannot call .append(); write items + [item]",
    ]
    assert "`null` at column 5 of the formula's line 2" in problems_of("1 +\r\n2 + null")[0]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("", "is empty"),
        ("input.a && input.b", "write `and`"),
        ("1) + (2", "closes nothing"),
        ("__import__('os')", "there is no '__import__'"),
        ("'{0.__class__}'.format(1)", "write an f-string"),
        ("'%d' % 1", "write an f-string"),
        ("(x := 1)", "cannot assign"),
        ("(lambda: 1)()", "only functions and methods"),
        ("list(input.xs, key=lambda x: x)", "only be the key="),
        ("[zip(input.a, input.b)]", "put list(...) around it"),
        ("max((x for x in input.a), 1)", "[square brackets]"),
        ("[y for x in input.a if y for y in x]", "is read before"),
        ("[0 for input.a in input.b]", "only assign to names"),
        ("input.a is 1", "use =="),
        ("dict(a=1, a=2)", "given twice"),
        ("isinstance(1, object)", "not a class"),
        ("18446744073709551616", "64 bits"),
        ("1e999", "float('inf')"),
        ("'\\ud800'", "lone surrogate"),
        ("'\\d'", "for a backslash"),
        ("1if input else 2", "put a space"),
        ("input.\ufb01le", 'x["key"]'),
        ('f"{input["a"]}"', "the other kind of quote"),
        ("f\"{'\\n'.join(input)}\"", "no backslash"),
        ("f'{1:{2:{3}}}'", "one level"),
    ],
)
def test_what_is_refused(text, hint):
    assert hint in problems_of(text)[0]


DEEP = [
    "-" * 9_000 + "1",
    "not " * 2_000 + "1",
    "1" + "+1" * 4_000,
    "2" + "**2" * 3_000,
    "input" + ".a" * 4_000,
    "input" + "[0]" * 3_000,
    "input" + "()" * 4_000,
    "(" * 4_000 + "1" + ")" * 4_000,
    "1 if 1 else " * 800 + "1",
    "lambda a,b:" * 900 + "1",
    "f'{" + "-" * 9_000 + "1}'",
    "-" * 64 + "1",
    "-" * 300 + "1",
    "[0 " + "for x in input " * 600 + "]",
]


@pytest.mark.parametrize("text", DEEP, ids=lambda text: text[:12])
def test_deep_text_is_refused_by_our_own_limits(text):
    with pytest.raises(Invalid) as caught:
        formula(text)
    assert [problem.code for problem in caught.value.problems] == ["too_deep"]


@pytest.mark.parametrize(
    "text",
    [
        "-" * 63 + "1",
        "abs(-" * 31 + "1" + ")" * 31,
        "'a'" + ".strip()" * 63,
        "[" * 31 + "json.loads('[' * 97 + ']' * 97)" + "]" * 31,
        "max([1], key=lambda x: " * 21 + "1" + ")" * 21,
        "[0 " + "for x in [1] " * 16 + "]",
    ],
    ids=lambda text: text[:12],
)
def test_the_deepest_formulas_leave_a_host_a_third_of_the_stack(text):
    def beneath(frames):
        if frames:
            return beneath(frames - 1)
        loaded = Formula.from_data(formula(text).to_data(), NAMES, "")
        return formula(str(loaded)) == loaded, loaded.reads, value_of(loaded)

    assert beneath(330) == beneath(0)
    assert beneath(0)[0]


def verdicts(make, count):
    for seed in range(count):
        text = make(Random(seed))
        try:
            yield digest(formula(text).to_data())
        except Invalid:
            yield "refused"


@pytest.mark.parametrize(
    ("make", "pinned"),
    [
        (generator.formula, "7410eb4f7f543f9d"),
        (generator.mutated, "423b2504231ff077"),
        (generator.mutated_fstring, "685f2fc132d6c1c5"),
    ],
    ids=["formulas", "mutated", "f-strings"],
)
def test_every_python_accepts_the_same_texts_with_the_same_digests(make, pinned):
    """Mutated text raises nothing but Invalid, and makes no warning. A change to the generator changes these pins."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = list(verdicts(make, 3_000 if make is generator.mutated_fstring else 500))
    assert not caught
    assert len(set(found)) > 50
    assert sha256("".join(found).encode()).hexdigest()[:16] == pinned


def test_the_stored_form_is_pinned():
    text = """{'b': 1.0, 'a': [f"{x!r:>{index}}" for x, *_ in state.rows[1:] if not x is None], **input}"""
    assert formula("state.n + 1.0").to_data() == [["root", "state"], ["attr", "n"], ["float", "1.0"], ["binary", "+"]]
    assert digest(formula(text).to_data()) == "15cf14c550d107845a69d4d7301c3805b35e19754725f92e9c73e35deae7c20d"


def test_the_stored_form_is_flat_and_survives_normalizing():
    parsed = formula("{'b': [[[[1.0]]]], 'a': 1, '\\U0001f600': 2 ** 63, '\\uffff': 9007199254740993}")
    measure(parsed.to_data(), depth=2)
    loaded = Formula.from_data(normalize(parsed.to_data()), NAMES, "")
    assert repr(value_of(loaded)) == repr({"b": [[[[1.0]]]], "a": 1, "\U0001f600": 2**63, "\uffff": 2**53 + 1})


def test_layout_changes_nothing_and_kinds_of_number_do():
    assert formula("( state.a  +1 ) # note") == formula("state.a\n+ 0x1")
    assert len({formula(text) for text in ["1", "1.0", "True", "(1)"]}) == 3
    assert formula("1") != formula("1.0")


def test_a_formula_is_printed_as_python():
    text = "(-(1+2))**-3 if not(input.a or 1<2<3)else{'it\\'s':f'{input[\"é\"]:>4}\\n',**state}[::2]"
    shown = """(-(1 + 2)) ** -3 if not (input.a or 1 < 2 < 3) else {"it's": f"{input['é']:>4}\\n", **state}[::2]"""
    assert str(formula(text)) == shown


def test_reads_are_the_static_prefixes():
    text = "[state.a['b'].c, state.xs[0].id, state.m[input.key], state.m.get('k'), [item.x for item in last_result]]"
    assert formula(text).reads == (
        ("state", ("a", "b", "c")),
        ("state", ("xs",)),
        ("state", ("m",)),
        ("input", ("key",)),
        ("last_result", ()),
    )


def test_a_stored_formula_keeps_the_same_rules():
    for data, message in [
        ([["root", "secrets"]], "there is no name 'secrets'"),
        ([["call", "eval", 0, 0]], "there is no function 'eval'"),
        ([["root", "input"], ["method", "__class__", 0, 0]], "there is no method"),
        ([["local", "x"]], "is read before"),
        ([["const", 1.5]], "normal form"),
        ([["const", 1], *[["unary", "-"]] * 64], "deeper than"),
        ([["const", 1], ["star"]], "exactly one expression"),
        ([["items", "list", 10**18]], "more parts than"),
    ]:
        with pytest.raises(Invalid, match=message):
            Formula.from_data(data, NAMES, "at")


def test_mutated_data_is_refused_or_is_a_formula_like_any_other():
    odd = [
        None,
        True,
        -1,
        0,
        1,
        2,
        1.0,
        2**70,
        "",
        "x",
        "dict",
        "generator",
        "key",
        "==,<",
        "\ud800",
        [],
        {},
        ["unpack"],
        ["pack"],
    ]
    loaded = 0
    for seed in range(250):
        random = Random(seed)
        original, scope = formula(generator.formula(random)).to_data(), generator.scope(random)
        for _ in range(8):
            data = copy(original)
            holder = random.choice([data, random.choice(data)])
            at = random.randrange(len(holder))
            other = random.choice([random.choice(odd), random.choice(original), random.choice(random.choice(original))])
            holder[at : at + random.randrange(2)] = [other] * random.randrange(2)
            try:
                mutant = Formula.from_data(data, NAMES, "at")
                loaded += data != original
                assert mutant.to_data() == data and str(mutant)
                measure(value_of(mutant, **scope))
            except Invalid:
                pass
    assert loaded > 30


def test_a_hook_says_what_free_names_stand_for():
    def resolve(name):
        return tree.Attribute(tree.Root("state"), name.id) if name.id in ("len", "n") else None

    reported = []
    expression = ast.parse("[abs(n) + len + n2 for n in n]", mode="eval").body
    node = convert(expression, resolve, lambda place, code, _: reported.append((place.col_offset, code)), ["state"])
    assert str(Formula(node)) == "[abs(n) + state.len + None for n in state.n]"
    assert reported == [(16, "unknown_name")]


def test_a_name_must_be_allowed_where_the_formula_stands():
    with pytest.raises(Invalid, match="a formula here can read input"):
        parse("item.id", ["input"], "at")


def test_the_evaluator_is_not_imported_until_it_is_used():
    code = "import sys, spectre, spectre.formulas.parsing, spectre.formulas.evaluation; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "spectre.formulas.formula" in loaded
    assert not {"spectre.formulas.functions", "spectre.formulas.compiling"} & set(loaded)
