"""What the generators in benchmarks/costly make, judged by verdicts and units. The benchmark judges their time."""

from collections import Counter
from random import Random

import pytest

from benchmarks.costly import documents, programs, worst_programs
from benchmarks.costly.honest import honest_cases
from benchmarks.costly.programs import program, step
from benchmarks.costly.running import run
from spectre import Agent, Invalid, Program, Skill
from spectre.agent.core import CORE
from spectre.skills.definitions import Definition, mount
from spectre.skills.prompts import render
from spectre.skills.routes import _tidied
from spectre.values import admission
from spectre.values.meter import SLICE, STEP_ALLOWANCE, Meter, TooCostly
from spectre.values.portable import MAX_VALUE_BYTES

AGENT = Agent("costly", builtins=True)


def test_generated_programs_end_within_their_allowance_and_always_cost_the_same(monkeypatch):
    monkeypatch.setattr("spectre.worker.dispatch.STEP_ALLOWANCE", 20 * SLICE)
    verdicts = Counter()
    for seed in range(18):
        case = programs.generate(seed, scale=0.01)
        first, second = run(case), run(case)
        assert (first.verdict, first.step_units) == (second.verdict, second.step_units), case.title
        verdicts[first.verdict] += 1
    assert verdicts.keys() <= {"completed", "too_costly", "wrong_type"}
    assert min(verdicts["completed"], verdicts["too_costly"]) >= 3


@pytest.mark.parametrize("title", ["slow patterns", "many patterns", "slow numbers", "doubling"])
def test_the_worst_programs_pass_the_check_and_end_as_too_costly(title, monkeypatch):
    monkeypatch.setattr("spectre.worker.dispatch.STEP_ALLOWANCE", STEP_ALLOWANCE // 50)
    assert run(worst_programs()[title]).verdict == "too_costly"


@pytest.mark.parametrize("index", range(7))
def test_honest_work_would_stay_well_within_the_allowance_at_the_limits(index):
    small, large = (run(honest_cases(1 / share, steps=2)[index]) for share in (120, 60))
    assert large.verdict == "completed"
    assert large.step_units + 118 * (large.step_units - small.step_units) < STEP_ALLOWANCE / 2


def test_the_largest_text_goes_through_ten_steps_under_a_pattern():
    text = "QUJD" * (MAX_VALUE_BYTES // 4 - 10)
    report = run(honest_cases(0.001)[1]._replace(input={"s": text}))
    assert report.verdict == "completed"
    assert report.step_units < STEP_ALLOWANCE / 5


def test_the_largest_program_takes_little_of_its_allowance_to_check():
    nodes = {f"n{at}": step("value", f"state.k{at - 1}?", f"k{at}") for at in range(9_999)}
    with Meter(10**15) as meter:
        assert AGENT.check(program(nodes)).ok
    assert meter.spent < 10_000 * 60 * admission.ALLOWANCE_PER_BYTE / 3  # at 60 bytes a node


@pytest.fixture(scope="module")
def agent():
    return documents.make_agent()


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 8, 9, 12])
def test_a_costly_document_is_a_problem_and_no_more_is_spent_on_it(agent, seed, monkeypatch):
    monkeypatch.setattr(admission, "LEAST_ALLOWANCE", 200_000_000)
    monkeypatch.setattr(admission, "ALLOWANCE_PER_BYTE", 1)
    with Meter() as meter:
        result = agent.check(documents.generate(seed)[1])
    assert result.problems[-1].code == "too_costly"
    assert len(result.problems) <= 101
    assert meter.spent <= 200_000_000


def test_reading_and_publishing_have_the_allowance_too_and_loading_has_none(monkeypatch):
    data = documents.skill(program({f"n{at}": step("value", 1) for at in range(50)}), 5)
    skill = Skill.from_data(data)
    stored = mount([skill], AGENT, None).to_data()
    monkeypatch.setattr(admission, "MOST_ALLOWANCE", SLICE)
    for refused in [
        lambda: Skill.from_data(data),
        lambda: Skill.parse(skill.to_json()),
        lambda: Program.from_data(data["programs"][0]),
        lambda: mount([skill], AGENT, None),
    ]:
        with pytest.raises(Invalid) as refusal:
            refused()
        assert [problem.code for problem in refusal.value.problems] == ["too_costly"]
    pauses = []
    with Meter(0, pause=lambda: pauses.append(1)):
        assert Definition.from_data(stored).skills["costly"] == skill
    assert len(pauses) > 3


@pytest.mark.parametrize(
    ("name", "input"),
    [
        ("equals", [[0] * 100_000] * 2),
        ("contains", [[0] * 100_000, 1]),
        ("contains", ["a" * 29_000, "a" * 90 + "b"]),
        ("append", [[0] * 100_000, 1]),
        ("add", [1] * 1_000),
        ("all", [True] * 100_000),
        ("any", [False] * 100_000),
        ("concat", ["a" * 1_000_000] * 2),
    ],
    ids=lambda each: each if type(each) is str else "",
)
def test_each_core_operation_charges_for_itself(name, input):
    with Meter(1_000_000), pytest.raises(TooCostly):
        CORE[f"core.{name}"][0](input)


def test_routing_is_charged_by_the_routes_times_the_message():
    routes = [{"id": f"r{at}", "match": f"{{a}} word{at} {{b}}", "work": "w0"} for at in range(500)]
    definition = mount([Skill.from_data(documents.skill(program({}), 1, routes=routes))], AGENT, None)
    with Meter(STEP_ALLOWANCE // 20):
        assert definition.route("a " * 2_000 + "word7 b", None)[1].id == "r7"
        with pytest.raises(TooCostly):
            definition.route("a " * 500_000, None)


def test_a_message_that_is_taken_in_pieces_is_spaced_as_a_whole(monkeypatch):
    monkeypatch.setattr("spectre.skills.routes._PIECE_CHARACTERS", 3)
    random = Random(0)
    for _ in range(500):
        text = "".join(random.choices("aΣ  \n\u3000", k=random.randrange(14)))
        assert _tidied(text) == (" ".join(text.split()), " ".join(text.replace("Σ", "\u03c3").split()))


def test_a_prompt_is_charged_for_as_it_is_rendered():
    fragment = {"template": "{{input.a}}" * 20_000, "placeholders": ["input.a"], "token_cap": 100_000}
    skill = Skill.from_data(documents.skill(program({}), 1, prompts={"p": fragment}))
    with Meter(10 * SLICE), pytest.raises(TooCostly):
        render("p", skill.prompts["p"], {"input.a": "x"}, AGENT.authority)
