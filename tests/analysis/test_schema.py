import json
from random import Random

import jsonschema_rs
import pytest

from spectre import Agent, Authority, Invalid, Program, Skill
from tests.analysis.programs import in_skill, make_agent, random_document, random_program
from tests.analysis.shop import FIND, branch, document, each, make_shop, step

shop = make_shop()


def fits(data, agent=shop, kind="program", **authority):
    return jsonschema_rs.Draft202012Validator(agent.schema(kind, authority=Authority(**authority))).is_valid(data)


@pytest.mark.parametrize("kind", ["program", "skill"])
@pytest.mark.parametrize("agent", [shop, make_agent(), Agent("empty")], ids=lambda agent: agent.name)
def test_it_is_a_json_schema(agent, kind):
    schema = agent.schema(kind)
    jsonschema_rs.meta.validate(schema)
    assert json.loads(json.dumps(schema)) == schema
    assert fits(document({}), agent, kind) == (kind == "program")


def test_shorthand_and_normal_forms_of_random_programs_fit():
    agent = make_agent()
    programs, skills = (jsonschema_rs.Draft202012Validator(agent.schema(kind)) for kind in ("program", "skill"))
    for seed in range(200):
        program = random_program(Random(seed), 12, computing=True)
        programs.validate(random_document(Random(seed), 12, computing=True))
        programs.validate(program.to_data())
        skills.validate(Skill.from_data(in_skill(program)).to_data())


def test_a_node_without_a_field_fits_just_when_it_can_be_read():
    agent, tried = make_agent(), set()
    validator = jsonschema_rs.Draft202012Validator(agent.schema())
    for seed in range(100):
        data = random_program(Random(seed), 12, computing=True).to_data()
        del data["digest"]
        for index, node in enumerate(data["nodes"]):
            for field in node.keys() - {"signal", "signals", "timeout_ms", "until"}:  # a wait needs one
                if (node["kind"], field) not in tried:
                    tried.add((node["kind"], field))
                    nodes = [*data["nodes"]]
                    nodes[index] = {name: value for name, value in node.items() if name != field}
                    codes = {problem.code for problem in agent.check(data | {"nodes": nodes}).problems}
                    assert validator.is_valid(data | {"nodes": nodes}) == ("missing_field" not in codes), (node, field)
    assert len(tried) > 50


def test_every_part_of_a_skill_fits_as_written_and_normalized():
    program = document(
        {"find": FIND | {"save_as": ["a", 0]}, "all": each("count", [1], input={"n": "index", "x": "item.y?"})},
        initial={"kind": "object", "fields": {"a": {"kind": "source", "source": "input", "default": 1}}},
        migrations=[{"from": 1, "to": "2", "operation": "untyped"}],
        mutable_paths=["a.b", []],
        budget={"steps": 5, "attempts": 5, "cost": "0.10000000000000000001"},
        security={},
    )
    routes = [{"id": "a", "match": "find {id}", "work": "w", "input": {"order_id": "input.params.id"}}]
    routes += [{"id": "b", "prefix": "find", "work": "w"}, {"id": "c", "fallback": True, "work": "w"}]
    skill = in_skill(program) | {"routes": routes, "scopes": ["shop"], "examples": {"positive": ["find it"]}}
    assert fits(skill, kind="skill") and fits(Skill.from_data(skill).to_data(), kind="skill")
    assert fits(program) and fits(Program.from_data(program).to_data())
    assert not fits(skill | {"routes": [{"id": "a", "work": "w"}]}, kind="skill")


@pytest.mark.parametrize(
    "node",
    [
        step("nothing"),
        step("untyped", "plain text"),
        step("untyped", "item"),
        step("untyped", nxt="done"),
        step("untyped", operation_ref="untyped"),
        branch("done", "done", predicate="refund"),
        branch("done", "done", predicate="find_order"),
        {"kind": "infer", "operation": "untyped", "prompt": "p"},
    ],
)
def test_a_faulty_node_does_not_fit(node):
    assert not fits(document({"a": node})) and not shop.check(document({"a": node})).ok


@pytest.mark.parametrize(
    "authority", [{"operations": ["find_order"]}, {"side_effects": ["none"]}, {"max_calls": {"refund": 0}}]
)
def test_a_forbidden_operation_does_not_fit_and_is_not_named(authority):
    assert fits(document({"a": step("refund")})) and fits(document({"a": FIND}), **authority)
    assert not fits(document({"a": step("refund")}), **authority)
    assert '"refund"' not in json.dumps(shop.schema(authority=Authority(**authority)))


def test_the_budget_has_the_authoritys_ceilings():
    data = document({}, budget={"steps": 5, "attempts": 5, "cost": 2.5})
    assert fits(data, budget={"steps": 5, "cost": 2.5})
    assert not fits(data, budget={"steps": 4}) and not fits(data, budget={"cost": 2})


def test_an_operation_is_described_with_its_contract():
    (text,) = [each["description"] for each in shop.schema()["$defs"].values() if each.get("const") == "find_order"]
    assert "Look an order up by its id." in text and '"total"' in text


def test_an_unknown_kind_is_refused():
    with pytest.raises(Invalid, match="program, skill"):
        shop.schema("work")
