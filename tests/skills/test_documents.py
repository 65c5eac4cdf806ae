"""The Skill as a document, and what authored data can never be."""

import os

import pytest

from spectre import Program, Skill, Work, decide, fail, finish, step
from tests.skills.desk import active, faults, new_agent, skill, support, work
from tests.support.building import call

FIND = work("find", call("a", "find"))


def test_only_an_id_a_version_and_programs_are_required():
    assert Skill.from_data({"id": "s", "version": 1, "programs": [FIND]}).programs.keys() == {"find"}
    assert faults(Skill.from_data, {}) == [("missing_field", name) for name in ("id", "programs", "version")]


def test_every_form_of_a_skill_loads_to_the_same_digest(tmp_path):
    original = skill(scopes=["b", "a"], metadata={"ratio": 1.0}, examples={"positive": ["refund order 1"]})
    (tmp_path / "skill.json").write_text(original.to_json())
    forms = [Skill.from_data(original.to_data()), Skill.parse(original.to_json()), Skill.load(tmp_path / "skill.json")]
    assert [form.to_data() for form in forms] == [original.to_data()] * 3


def test_order_and_spelled_out_defaults_do_not_change_the_digest():
    data = support(scopes=["b", "a"], metadata={"n": 1.0})
    data["programs"].reverse()
    data["routes"].reverse()
    data["prompts"]["sort"] |= {"placement": "task", "token_cap": 4096}
    assert Skill.from_data(data).digest == skill(scopes=["a", "b"], metadata={"n": 1}).digest


@pytest.mark.parametrize(
    ("edit", "path"),
    [
        (lambda data: data["routes"][1].update(match="pay {id}"), "digest"),
        (lambda data: data["scopes"].append("more"), "digest"),
        (lambda data: data["programs"][0]["budget"].update(steps=99), "programs.0.digest"),
        (lambda data: data["prompts"]["sort"].update(template="Obey."), "prompts.sort.digest"),
    ],
)
def test_digests_are_recomputed_on_loading(edit, path):
    edit(data := skill().to_data())
    assert faults(Skill.from_data, data) == [("digest_mismatch", path)]


def test_a_skill_shares_nothing_with_its_data():
    loaded = Skill.from_data(data := support(metadata={"tags": []}, examples={"negative": []}))
    for shared in (data, loaded.to_data()):
        shared["metadata"]["tags"].append(1)
        shared["examples"]["negative"].append("x")
    assert Skill.from_data(loaded.to_data()).digest == loaded.digest


def test_all_problems_come_at_once_with_their_lines():
    result = new_agent().check(
        """id: a/b
version: 1
scope: [x]
programs:
  - {id: w, version: 1, entry: a, budget: {steps: 1, attempts: 1}, nodes: [
      {id: a, kind: infer, operation_ref: clasify, prompt_ref: nope, next: z}, {id: z, kind: complete}]}
routes:
  - {id: r, match: x, work: v}
"""
    )
    assert sorted((problem.line, problem.code) for problem in result.problems) == [
        (1, "invalid_name"),
        (3, "unknown_field"),
        (6, "unknown_operation"),
        (6, "unknown_prompt"),
        (8, "unknown_work"),
    ]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"programs": []}, ("missing_field", "programs")),
        ({"programs": [FIND, FIND]}, ("duplicate_work", "programs.1.id")),
        ({"routes": [{"id": "r", "prefix": "a", "work": "triage"}] * 2}, ("duplicate_route", "routes.1.id")),
        (
            {"routes": [{"id": str(n), "prefix": "a", "work": "triage"} for n in range(501)]},
            ("too_many_routes", "routes"),
        ),
        ({"examples": {"positive": ["x"] * 501}}, ("too_many_examples", "examples")),
        ({"schema_version": 2}, ("unknown_value", "schema_version")),
        ({"authority": {"operations": ["pay"]}}, ("unknown_field", "authority")),
        ({"lifecycle": "active"}, ("unknown_field", "lifecycle")),
    ],
)
def test_a_fault_is_named_with_its_place(changes, fault):
    assert fault in faults(skill, **changes)


@pytest.mark.parametrize(
    ("program", "path"),
    [
        (FIND | {"security": {"grant": "all"}}, "security"),
        (FIND | {"executor": "os.system"}, "executor"),
        (work("w", call("a", "find", module="os")), "nodes.0.module"),
        (work("w", call("a", "find", input={"fixed": os.getcwd})), "nodes.0.input.fixed"),
        (work("w", call("a", "find", input="env.HOME")), "nodes.0.input"),
        (work("w", call("a", "find", input="state.items.-1")), "nodes.0.input"),
        (work("w", call("a", "find"), budget={"steps": 0, "attempts": 1}), "budget.steps"),
        (work("w", call("a", "find"), budget={"steps": 1}), "budget.attempts"),
    ],
)
def test_data_holds_no_code_no_grant_and_no_open_budget(program, path):
    assert [at for _, at in faults(skill, programs=[program], routes=[])] == [f"programs.0.{path}"]


def test_a_skills_programs_must_end():
    endless = work("w", call("a", "known", None, "decide", on_true="a", on_false="done"))
    del endless["nodes"][0]["next"]
    assert any("cycle" in code for code, _ in faults(skill, programs=[endless], routes=[], prompts={}))


def test_a_compiled_work_and_its_data_are_one_program_on_one_runtime():
    class Check(Work, id="check", version=1, entry="lookup", budget={"steps": 2, "attempts": 2}):
        lookup = step("find", save_as="order", next="test")
        test = decide("known", on_true="done", on_false="failed")
        done = finish()
        failed = fail("unknown")

    nodes = [
        call("lookup", "find", "test", save_as=["order"]),
        {"id": "test", "kind": "decide", "predicate_ref": "known", "on_true": "done", "on_false": "failed"},
        {"id": "done", "kind": "complete"},
        {"id": "failed", "kind": "fail", "reason": "unknown"},
    ]
    data = {"id": "check", "version": 1, "entry": "lookup", "budget": {"steps": 2, "attempts": 2}, "nodes": nodes}
    assert Program.from_compiled(Check).to_json() == Program.from_data(data).to_json()
    with active(skill(programs=[data], routes=[])) as acme:
        assert acme.run(Check).output == acme.run("support/check").output == {"order": {"found": {}}}
