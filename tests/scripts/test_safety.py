"""Whatever the source, compiling it runs none of it, ends soon, and raises nothing but `Invalid`."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from benchmarks import scripts as honest
from benchmarks.costly import documents, scripts
from spectre import Invalid, Skill
from spectre.values import admission
from spectre.values.meter import Meter
from tests.scripts.mutation import check_mutants
from tests.scripts.shop import make_shop
from tests.scripts.test_skills import REFUND

SHOP = make_shop()
AUDITED = """
import sys
from tests.scripts.shop import make_shop

HOSTILE = '''
import antigravity, os
from this import s
import zoneinfo
X = open("made", "w")
ZONE = ZoneInfo("Asia/Tokyo")
@exec("1")
def main(a=__import__("wave"), b: eval("1") = os.getcwd(), c: echo(1) = echo(2)):
    import colorsys
    return f"{open('made', 'w')}", ().__class__.__subclasses__(), echo(1), [find_order(x) for x in "ab"]
'''
SOUND = '''
# coding: idna
def main(n: int = 3):
    for x in range(n):
        echo([datetime.now(ZoneInfo("Africa/Lagos")), "a".upper(), json.loads("1"), uuid4(), find_order("a").id])
'''
agent, events = make_shop(), []
agent.check_script("def main(x: date, y: Decimal = Decimal(1)): return echo(find_order(str(x)).idd + 1)")
agent.check_script("def main(x): print(x)")  # the compiler's own modules are now loaded
sys.addaudithook(lambda event, _: events.append(event))
assert not agent.check_script(HOSTILE).ok and agent.check_script(SOUND).ok
print(sorted(set(events) - {"builtins.id"}), events.count("compile"), agent.calls)
"""


def test_compiling_imports_opens_and_calls_nothing():
    """`compile` is the event of `ast.parse`. An audit hook cannot be removed, so this has a process of its own."""
    root = Path(__file__).parents[2]
    ended = subprocess.run([sys.executable, "-c", AUDITED], cwd=root, capture_output=True, text=True, check=False)
    assert ended.stdout == "['compile'] 2 []\n", ended.stderr


def test_mutated_source_is_compiled_or_refused():
    verdicts = check_mutants(range(250))
    assert not verdicts["raised"] and verdicts["accepted"] > 10 and verdicts["refused"] > 50


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("    ", "\t"),
        lambda text: "\ufeff" + text.replace("    ", "\t").replace("\n", " \r\n").rstrip(),
    ],
)
def test_the_way_it_is_saved_changes_no_program(saved, tmp_path):
    source = REFUND.replace("order. A", "order.\n\n    A")
    (path := tmp_path / "script.py").write_bytes(saved(source).encode())
    skills = [Skill.from_script(source), Skill.from_script(saved(source)), Skill.load(path)]
    assert len({skill.programs["refund_order"].digest for skill in skills}) == 1
    assert len({skill.line_of("refund_order", "refund") for skill in skills}) == 1


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (REFUND.replace("an order", "café").encode("cp1252"), "invalid_encoding"),
        ("#" * 300_000, "too_large"),
        (None, "wrong_type"),
        ("", "missing_field"),
        ("def main():\n    return " + "(" * 5_000, "too_deep"),
        ("def main(x):\n    return " + "-" * 5_000 + "x", "too_deep"),
        ("def main(x):\n    if x: pass\n" + "    elif x: pass\n" * 5_000, "too_deep"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read(source, code):
    assert [problem.code for problem in SHOP.check_script(source).problems] == [code]
    with pytest.raises(Invalid):
        Skill.from_script(source)


@pytest.mark.parametrize(("levels", "leaf"), [(60, "echo(x)"), (11, "[echo(x), echo(x), echo(x), echo(x), echo(x)]")])
def test_helpers_that_multiply_are_refused_before_they_are_compiled(levels, leaf):
    source = scripts.main([f"_h{levels}(x)"], scripts.doubling(levels, leaf, "{0}(x); {0}(x)"))
    with Meter() as meter:
        (problem,) = SHOP.check_script(source).problems
    assert (problem.code, problem.line) == ("too_many_nodes", levels + 2)
    assert meter.spent < admission.LEAST_FOR_SCRIPTS // 50


@pytest.mark.parametrize("title", ["a long helper that adds no step", "many wrong fields", "all share one list"])
def test_a_costly_script_is_a_problem_in_its_own_terms(title, monkeypatch):
    for name in ("LEAST_ALLOWANCE", "LEAST_FOR_SCRIPTS"):
        monkeypatch.setattr(admission, name, 100_000_000)
    problems = documents.make_agent().check_script(scripts.SCRIPTS[title](200)).problems
    assert [(problem.code, problem.path, problem.line) for problem in problems] == [("too_costly", "", 1)]
    assert "split it" in problems[0].message


def test_what_many_names_share_is_paid_for_before_it_is_kept(monkeypatch):
    for name in ("LEAST_ALLOWANCE", "LEAST_FOR_SCRIPTS"):
        monkeypatch.setattr(admission, name, 250_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(Invalid, match="too much work"):
            Skill.from_script(scripts.SCRIPTS["all share one list"](200))
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", honest.SHAPES.values())
def test_the_work_of_a_check_follows_the_scripts_length(make):
    agent = honest.make_agent()
    short, long = (honest.check(agent, make(lines))[1] for lines in (100, 400))
    assert long < short * 5
    assert long * 5 < admission.LEAST_FOR_SCRIPTS  # so 2,000 lines are within the allowance
