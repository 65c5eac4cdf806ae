import codecs
import sys

import pytest

from spectre import Invalid, Program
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


@pytest.mark.parametrize(
    ("text", "code"),
    [
        pytest.param(ALIASES, "too_large", id="aliases"),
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
