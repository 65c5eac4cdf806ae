"""A server's schemas are taken as they come, and cost a worker no more than an author's."""

import random
from contextlib import suppress

import jsonschema_rs
import pytest

from spectre import Invalid, Runtime
from spectre.mcp.schemas import type_of
from spectre.values.meter import Meter, TooCostly
from tests.mcp.support import OBJECT, one_call, tool

TREE = OBJECT | {
    "properties": {"root": {"$ref": "#/definitions/node", "description": "The top."}},
    "definitions": {
        "node": OBJECT
        | {
            "properties": {"name": {"type": "string"}, "parts": {"items": {"$ref": "#/definitions/node"}}},
            "required": ["name"],
        }
    },
}


def takes(declared, value):
    with suppress(Invalid), Meter():
        declared.load(value)
        return True
    return False


def doubling(levels):
    names = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return OBJECT | {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": names | {f"d{levels}": {"type": "string"}}}


def test_a_recursive_schema_is_checked_as_far_as_it_does_not_repeat():
    declared, deep = type_of(TREE, "input"), {"name": "leaf"}
    for _ in range(40):
        deep = {"name": "branch", "parts": [deep]}
    assert takes(declared, {"root": deep})
    assert not takes(declared, {"root": {"name": 1}})
    assert declared.schema("validation")["properties"]["root"]["description"] == "The top."


@pytest.mark.parametrize(
    ("odd", "value"),
    [
        ({"pattern": "^(?!x)(a)\\1$"}, "aa"),
        ({"pattern": "(" + "\\w{500}" * 50 + ")|a"}, "a"),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"]),
        ({"minimum": 0, "exclusiveMinimum": True, "maximum": 10**30}, 1),
        ({"type": "string", "nullable": True, "required": True}, None),
        ({"type": "text", "anyOf": [], "enum": "a", "properties": []}, "a"),
        ({"$ref": "file:///etc/hostname"}, 1),
        ({"$ref": "#/nowhere"}, 1),
        ({"$ref": "#/required"}, 1),
        ({"unevaluatedProperties": False, "$dynamicRef": "#"}, {}),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False}, {"x1": 1}),
    ],
)
def test_an_odd_part_does_not_spoil_the_rest(odd, value):
    schema = OBJECT | {"properties": {"odd": odd, "id": {"type": "integer"}}, "required": ["id"]}
    declared = type_of(schema | {"$schema": "http://json-schema.org/draft-07/schema#"}, "input")
    assert takes(declared, {"id": 1, "odd": value})
    assert not takes(declared, {"id": "1", "odd": value})


def test_a_schema_that_doubles_is_cut_off():
    declared = type_of(doubling(60) | {"required": ["a"]}, "input")
    assert takes(declared, {"a": "text"})
    assert not takes(declared, {})


def test_a_costly_check_is_charged_for_its_work_and_not_for_its_size():
    options = [{"multipleOf": 1_000 + n} for n in range(15)]
    declared = type_of(OBJECT | {"additionalProperties": {"items": {"not": {"anyOf": options}}}}, "output")
    with pytest.raises(TooCostly), Meter(50_000_000):
        declared.dump({"a": [1.5e300] * 2_000})


def random_schema(dice, depth):
    def inner():
        return random_schema(dice, depth - 1)

    leaves = [
        *({"type": kind} for kind in ("string", "integer", "array", "object")),
        *({"minimum": 1}, {"required": ["a"]}, {"pattern": "^a"}, {"pattern": "^(?!a)"}, {"minItems": 1}, True, False),
        {"properties": {"a": {"$ref": "#"}}},
        {"items": {"$ref": "#/$defs/other"}},
    ]
    makers = [
        lambda: {dice.choice(["allOf", "anyOf", "oneOf", "prefixItems"]): [inner(), inner()]},
        lambda: {dice.choice(["not", "items", "contains", "additionalProperties", "unevaluatedItems"]): inner()},
        lambda: {"properties": {"a": inner()}},
        lambda: {"patternProperties": {"^b": inner()}},
        lambda: {"if": inner(), "then": inner()},
    ]
    return dice.choice(makers)() | dice.choice(makers)() if depth and dice.random() < 0.7 else dice.choice(leaves)


def random_value(dice, depth):
    if not depth or dice.random() < 0.3:
        return dice.choice([0, 1, "a", "b", None])
    members = {key: random_value(dice, depth - 1) for key in dice.sample("abc", dice.randint(0, 2))}
    return dice.choice([members, list(members.values())])


def test_no_value_that_a_schema_takes_is_refused():
    dice, refused = random.Random(20), 0
    for _ in range(300):
        schema = {"allOf": [random_schema(dice, 3)], "$defs": {"other": random_schema(dice, 1)}}
        declared, validator = type_of(schema, "input"), jsonschema_rs.Draft202012Validator(schema)
        for value in (random_value(dice, 3) for _ in range(15)):
            if not takes(declared, value):
                refused += 1
                assert not validator.is_valid(value), (schema, value)
    assert refused > 500


@pytest.mark.parametrize("box", ["stdio-modern"], indirect=True)
def test_such_tools_can_be_called(box):
    box.offer(tool("look", inputSchema=TREE, outputSchema=TREE), tool("pay", inputSchema=doubling(60)))
    tree = {"root": {"name": "a", "parts": [{"name": "b", "parts": [{"name": "c"}]}]}}
    with Runtime(agent := box.agent(), ":memory:") as runtime:
        assert runtime.instance().run(one_call("box.look"), tree).output == tree
        assert runtime.instance().run(one_call("box.pay"), {"a": "text"}).output == {"a": "text"}
        assert runtime.instance().run(one_call("box.look"), {"root": {}}).status == "failed"
    compile(agent.stubs(), "stubs.pyi", "exec")
    assert len(box.log("calls")) == 2
