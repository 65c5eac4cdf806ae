import codecs
import random
import sys
from collections import ChainMap

import pytest

from spectre import Agent, Invalid, Program
from spectre.values.documents import parse
from spectre.values.paths import Tree
from spectre.values.types import Type

YAML = "id: caf\u00e9\nversion: 1\nentry: done\nbudget: {steps: 1, attempts: 1}\nnodes:\n  done: {kind: complete}\n"


def refusal_of(text):
    with pytest.raises(Invalid) as refusal:
        parse(text)
    return refusal.value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(word, word) for word in ["no", "on", "yes", "2026-01-02", "1_000", "12:30", "state.x?"]],
        *[("010", 10), ("0o10", 8), ("0x1F", 31), ("1e3", 1000.0), ("1.0", 1.0), ("~", None), ("", None)],
        *[("True", True), ("'true'", "true"), ("{1: a, true: b}", {"1": "a", "true": "b"})],
    ],
)
def test_yaml_has_the_scalars_of_version_1_2(text, value):
    assert repr(parse(f"key: {text}").data["key"]) == repr(value)


@pytest.mark.parametrize("form", [YAML, Program.parse(YAML).to_json()], ids=["yaml", "json"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: f"---\n{text}\n---\n".encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_program(tmp_path, form, save):
    (tmp_path / "work").write_bytes(save(form))
    assert Program.load(tmp_path / "work") == Program.parse(YAML)


def test_a_tag_is_refused_and_nothing_is_imported():
    refusal = refusal_of("a: 1\nb: !!python/object/apply:this.s []")
    assert (refusal.code, refusal.problems[0].line) == ("yaml_tag", 2)
    assert "this" not in sys.modules


@pytest.mark.parametrize("text", ["a: 1\ntwice: 2\ntwice: 3", '{"a": {"twice": 1, "twice": 2}}'])
def test_a_repeated_key_is_refused_by_name(text):
    assert "'twice' appears twice" in refusal_of(text).message


def test_json_keeps_surrogate_pairs_and_nul():
    assert parse('["\\ud83d\\ude00\\u0000"]').data == ["\U0001f600\x00"]


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
MERGES = "- &a {" + ", ".join(f"k{n}: 1" for n in range(5_000)) + "}\n" + "- {<<: *a}\n" * 50_000


@pytest.mark.parametrize(
    ("text", "code"),
    [
        pytest.param(ALIASES, "too_large", id="aliases"),
        pytest.param(MERGES, "too_large", id="merges"),
        pytest.param(f'"{"x" * 4 * 2**20}"', "too_large", id="long"),
        pytest.param("[" * 100_000, "too_deep", id="deep json"),
        pytest.param("a: " + "{a: " * 100_000, "too_deep", id="deep yaml"),
        pytest.param("a: " + "[" * 100_000, "too_deep", id="deep yaml on one line"),
        pytest.param("9" * 5_000, "not_portable", id="digits"),
        ("a: &a [*a]", "syntax"),
        ("a: .nan", "not_portable"),
        ("[NaN]", "not_portable"),
        ('["\\ud800"]', "not_portable"),
        ("a: 1\n---\nb: 2", "syntax"),
        ("a: {{b}}", "syntax"),
        ("a:\n\t- 1", "syntax"),
        ("a: \x00", "syntax"),
        ("a: café".encode("latin-1"), "invalid_encoding"),
    ],
)
def test_bad_documents_are_refused_by_kind(text, code):
    assert refusal_of(text).code == code


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a:\n\t- 1", "tab"), ("```yaml\na: 1\n```", "fence"), ("id:\u00a0x\nb: 1", "non-breaking"), (" \n", "empty")],
)
def test_a_slip_of_the_editor_is_named(text, cause):
    assert cause in refusal_of(text).message


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{<<: *a, q: 3}", {"p": 1, "q": 3}),
        ("{q: 3, <<: *a}", {"p": 1, "q": 3}),
        ("{<<: [*a, *b]}", {"p": 1, "q": 1, "r": 2}),
        ("{<<: {<<: *b, r: 3}}", {"q": 2, "r": 3}),
        ("{'<<': *b}", {"<<": {"q": 2, "r": 2}}),
        ("{<<: shift}", {"<<": "shift"}),
    ],
)
def test_a_merge_key_adds_the_keys_that_a_map_lacks(text, value):
    data = parse(f"a: &a {{p: 1, q: 1}}\nb: &b {{q: 2, r: 2}}\nc: {text}").data
    assert data == {"a": {"p": 1, "q": 1}, "b": {"q": 2, "r": 2}, "c": value}


def test_in_random_merges_each_key_comes_from_the_first_map_that_has_it():
    chance = random.Random(0)
    for _ in range(200):
        lines, maps = [], []
        for number in range(6):
            own = dict.fromkeys(chance.sample("pqrst", chance.randrange(4)), number)
            entries = [f"{key}: {number}" for key in own]
            if merged := chance.sample(range(number), chance.randint(0, number)):
                entries.append(f"<<: [{', '.join(f'*m{each}' for each in merged)}]")
            chance.shuffle(entries)
            lines.append(f"- &m{number} {{{', '.join(entries)}}}")
            maps.append(dict(ChainMap(own, *(maps[each] for each in merged))))
        assert parse("\n".join(lines)).data == maps


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("idle", ["\t", "  \t ", "\t# a remark"])
def test_a_tab_on_a_line_with_no_content_is_ignored(idle, newline):
    assert Program.parse(YAML.replace("\n", f"{newline}{idle}{newline}")) == Program.parse(YAML)


def test_a_tab_in_a_block_of_text_is_kept():
    assert parse("a: |\n  x\n  \t\n  \t# y\n").data == {"a": "x\n\t\n\t# y\n"}


@pytest.mark.parametrize(
    ("text", "line"),
    [('// why\n{\n"a": 1}', 1), ('{\n"a": 1 // why\n}', 2), ('{"a": 1, /* why */ "b": 2}', 1), ('{"a": 1}\n// end', 2)],
)
def test_a_comment_in_json_is_named_and_never_becomes_data(text, line):
    (problem,) = refusal_of(text).problems
    assert (problem.line, "JSON has no comments" in problem.message) == (line, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("```json\n{}\n```", "Markdown fence"), ("// why\n{}", "no comments"), ("[1,\n]", "trailing comma")],
)
def test_where_only_json_will_do_the_usual_mistakes_are_named(text, cause):
    with pytest.raises(Invalid, match=cause):
        parse(text, yaml=False)


def test_a_control_character_is_refused_with_its_line():
    assert refusal_of("a: \u00e9\u00e9\u00e9\u00e9\u00e9\u00e9\nb: \x7f\nc: 1\nd: 1").problems[0].line == 2


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        ("timeout_ms:", [("blank_value", "nodes.1.timeout_ms")]),
        ("input: {fixed: Hi, there}", [("blank_value", "nodes.1.input.there")]),
        ("input: {cents:1}", [("blank_value", "nodes.1.input.cents:1")]),
        ("zip: [1, 01234]", [("unlikely_value", "nodes.1.zip.1")]),
        ("subject: Order #12", [("unlikely_value", "nodes.1.subject")]),
        ("<<: defaults", [("unlikely_value", "nodes.1.<<")]),
        ("input: [null, ~, '', 0, 0x1, 0.5, '01', 'Order #12']  #1", []),
        ("subject: Order # 12 is a remark", []),
    ],
)
def test_yaml_that_most_likely_says_something_else_is_warned_of(text, warned):
    warnings = parse(f"nodes:\n- caf\u00e9 \U0001f642\n- {text}\n\n---\n").warnings
    assert [(each.code, each.path, each.line) for each in warnings] == [(*each, 3) for each in warned]


def test_check_warns_of_a_blank_field_unless_it_is_required():
    result = Agent("a").check(YAML.replace("attempts: 1", "attempts: 1, cost: ").replace("version: 1", "version:"))
    assert [(each.code, each.path) for each in result.problems] == [("missing_field", "version")]
    assert [(each.code, each.path, each.line) for each in result.warnings] == [("blank_value", "budget.cost", 4)]


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(Invalid, match=r"absent\.yaml"):
        Program.load(tmp_path / "absent.yaml")


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(30)} | {"d30": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "other.json"},
        {"properties": {"a": {"$ref": "#"}}},
        {"$defs": DOUBLING, "$ref": "#/$defs/d0"},
        {"properties": {"a": {"unevaluatedProperties": False}}},
        {"pattern": "(?=a)"},
        {"patternProperties": {r"(a)\1": {}}},
        {"$dynamicRef": "#a"},
        {"type": "text"},
        "mapp",
    ],
)
def test_a_schema_that_could_fetch_or_take_long_is_refused(schema):
    with pytest.raises(Invalid):
        Type(schema)


def test_a_ref_never_reads_a_file(tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "string"}')
    with pytest.raises(Invalid, match="inside this schema"):
        Type({"$ref": (tmp_path / "schema.json").as_uri()})


def test_a_schema_follows_its_own_refs_and_never_quotes_the_value():
    kind = Type({"$defs": {"id": {"pattern": "^(a+)+$"}}, "properties": {"$ref": {"$ref": "#/$defs/id"}}})
    kind.check({"$ref": "aaa"}, "input")
    with pytest.raises(Invalid) as refusal:
        kind.check({"$ref": "a" * 100 + "secret"}, "input")
    assert refusal.value.problems[0].path == "input.$ref"
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": {"n": {"type": "integer"}}},
        {"type": "object", "additionalProperties": False},
        {"type": "object", "maxProperties": 0},
    ],
)
def test_a_write_is_checked_against_the_states_type(schema):
    with pytest.raises(Invalid):
        Type(schema).check_write(Tree({}).write(("n",), "text"), ("n",))
