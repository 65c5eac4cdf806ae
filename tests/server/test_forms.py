"""Forms, from any schema that an author may write."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spectre import Invalid, Skill
from spectre.server.console.filling import value_of
from spectre.server.console.forms import form_for
from spectre.server.console.rendering import _templates
from spectre.values.types import Type

KINDS = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
VALUES = st.sampled_from([None, True, 0, 1.5, "", "a", [], ["a"], [1, "a"], {"a": 1}])
LEAF = {
    "type": KINDS | st.lists(KINDS, min_size=1, max_size=3, unique=True),
    "default": VALUES,
    "enum": st.lists(VALUES, min_size=1, max_size=3, unique_by=json.dumps),
    "format": st.sampled_from(["date", "date-time", "time", "email"]),
    "minimum": st.sampled_from([0, 0.5, 1e300]),
    "minItems": st.just(1),
    "required": st.lists(st.sampled_from("ab"), unique=True),
    "additionalProperties": st.booleans(),
    "$ref": st.sampled_from(["#/$defs/a", "#/$defs/b"]),
}


def some_of(keywords):
    names = st.lists(st.sampled_from(sorted(keywords)), max_size=4, unique=True)
    return names.flatmap(lambda chosen: st.fixed_dictionaries({name: keywords[name] for name in chosen}))


SCHEMAS = st.recursive(
    st.booleans() | some_of(LEAF),
    lambda inner: some_of(
        LEAF
        | {"properties": st.dictionaries(st.sampled_from("abc"), inner), "items": inner}
        | {"anyOf": st.lists(inner, min_size=1, max_size=3)}
    ),
    max_leaves=6,
)


@settings(max_examples=300)
@given(SCHEMAS, SCHEMAS, SCHEMAS)
@example({"anyOf": [True, {"type": "number"}, {"type": "string"}]}, {}, {})
@example({"$ref": "#/$defs/a"}, True, {})
def test_any_schema_gives_a_form_whose_defaults_can_be_read_back(member, a, b):
    try:
        schema = Type({"type": "object", "properties": {"it": member}, "$defs": {"a": a, "b": b}}).schema
    except Invalid:
        return
    form = form_for(schema)
    assert _templates.get_template("fields.html").module.fields(form, "payload").count("problem") == len(
        [field for field in form.fields if field is not form.verdict]
    )
    with suppress(Invalid):  # a default need not fit its type
        assert value_of(form.blanks | {field.name: field.text for field in form.fields}, "payload").keys() <= {"it"}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("number:null", ".5", 0.5),
        ("number:null", "9007199254740993", 9007199254740993),
        ("decimal:null", "19.90", "19.90"),
        ("datetime:null", "2030-07-01T09:30", "2030-07-01T09:30:00+02:00"),
        ('numbers:["a", "b"]', "1\r\n2.5", {"a": {"b": [1, 2.5]}}),
        ("decimals:null", "0.10\n\n1.123456789012345678", ["0.10", "1.123456789012345678"]),
        ('pick:["a", 3]', '"x"', {"a": ["x"]}),
    ],
)
def test_a_control_is_read_by_its_name(name, text, value):
    assert value_of({name: text, "zone": "Europe/Berlin"}, "payload") == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ('date:"due"', "31/02/2027 or so"),
        ('date:"due"', "2027-02-31"),
        ('number:"due"', "1e999"),
        ('numbers:"due"', "1 000\n2 500"),
        ('json:"due"', "{"),
    ],
)
def test_what_cannot_be_read_is_refused_at_its_field(name, text):
    with pytest.raises(Invalid) as refusal:
        value_of({name: text}, "payload")
    assert [problem.path for problem in refusal.value.problems] == ["payload.due"]


def test_references_cannot_make_a_form_much_larger_than_its_schema():
    wide = {"type": "object", "properties": {f"p{number}": {"$ref": "#/$defs/long"} for number in range(50)}}
    long = {"enum": [f"{number}{'x' * 500}" for number in range(300)]}
    schema = {
        "properties": {f"q{n}": {"$ref": "#/$defs/wide"} for n in range(50)},
        "$defs": {"wide": wide, "long": long},
    }
    page = _templates.get_template("fields.html").module.fields(form_for(schema), "payload")
    assert len(page) < 3 * len(json.dumps(schema))


def test_a_list_of_decimals_is_never_read_as_floats():
    (work,) = Skill.from_script("def total(prices: list[Decimal]): return sum(prices)").programs.values()
    assert [field.control for field in form_for(work.to_data()["input"]).fields] == ["decimals"]
