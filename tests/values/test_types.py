import json
from collections import Counter
from contextlib import nullcontext
from itertools import pairwise
from random import Random

import jsonschema_rs
import pytest

from spectre import Agent, Invalid, Program, Skill
from spectre.skills.definitions import Definition, mount
from spectre.skills.skill import as_skill
from spectre.values.admission import stored_document
from spectre.values.meter import LONGEST_PIECE, Meter, TooCostly
from spectre.values.paths import Tree
from spectre.values.portable import MIB
from spectre.values.schemas import compiled, validation
from spectre.values.types import HostType, Type, whatever_the_cost
from tests.values.schemas import KEYS, random_record, random_schema, random_value


def reference(schema):
    options = jsonschema_rs.RegexOptions()
    return jsonschema_rs.Draft202012Validator(schema, offline=True, pattern_options=options)


def passes(check, *arguments):
    try:
        check(*arguments)
    except Invalid as error:
        assert error.code == "wrong_type"
        return False
    return True


def document(name="work", **types):
    nodes = {"done": {"kind": "complete", "output": True}}
    return {"id": name, "version": 1, "entry": "done", "budget": {"steps": 1, "attempts": 1}, "nodes": nodes, **types}


@pytest.fixture(params=["unmetered", "metered", "taken apart"])
def meter(request, monkeypatch):
    if request.param == "taken apart":
        monkeypatch.setattr(validation, "_can_compile", lambda _: False)
    return nullcontext if request.param == "unmetered" else Meter


def test_every_schema_that_is_accepted_agrees_with_the_library(meter):
    seen = Counter()
    for seed in range(350):
        random = Random(seed)
        schema = random_schema(random)
        try:
            kind = Type(schema)
        except Invalid:
            continue
        expected = reference(schema)
        seen["with a reference"] += type(schema) is dict and '"$ref": "#' in json.dumps(schema | {"$defs": {}})
        for value in (random_value(random) for _ in range(10)):
            with meter():
                assert kind.accepts(value) == passes(kind.check, value, "") == expected.is_valid(value), (seed, value)
            seen[expected.is_valid(value)] += 1
        values = [random_value(random) for _ in range(12)]
        with meter():
            wanted = sum(map(expected.is_valid, values))
            assert Type({"contains": kind.schema, "minContains": wanted, "maxContains": wanted}).accepts(values), seed
    assert min(seen[True], seen[False]) > 500
    assert seen["with a reference"] > 20


def test_checking_a_write_agrees_with_checking_the_whole_state(meter):
    seen = Counter()
    for seed in range(120):
        random = Random(seed)
        schema = random_record(random)
        kind, expected, state = Type(schema), reference(schema), Tree({})
        for _ in range(15 if expected.is_valid({}) else 0):
            path = tuple(random.choices(KEYS, k=random.randrange(4)))
            try:
                after = state.write(path, random_value(random, 2))
            except Invalid:
                continue
            with meter():
                verdict = passes(kind.check_write, after, path[: state.existing(path) + 1])
            assert verdict == expected.is_valid(after.value), (seed, path)
            state = after if verdict else state
            seen[verdict] += 1
    assert min(seen.values()) > 100


def random_holder(random, depth=2):
    """A schema of nested lists and maps, most of them such that an entry is checked by itself."""
    if depth == 0:
        return random.choice([True, False, {"type": "integer"}, {"type": ["integer", "string"]}, {"maxItems": 1}])
    options = {
        "type": ["array", "object"],
        **{key: random_holder(random, depth - 1) for key in ("items", "additionalProperties")},
        "prefixItems": [random_holder(random, depth - 1)],
        "properties": {"a": random_holder(random, depth - 1)},
        "propertyNames": {"enum": ["a", "b", "0"]},
        "maxItems": 3,
        "maxProperties": 2,
        "uniqueItems": True,
        "contains": {"type": "integer"},
        "minItems": 1,
    }
    schema = dict(random.sample(sorted(options.items()), random.randint(1, 4)))
    other = random.choice([{"type": "null"}, {"type": "array", "maxItems": 1}])
    return {"anyOf": [schema, other]} if random.random() < 0.3 else schema


def test_checking_an_entry_agrees_with_checking_the_whole_state(meter):
    seen = Counter()
    for seed in range(250):
        random = Random(seed)
        schema = random_holder(random)
        kind, expected, state = Type(schema), reference(schema), Tree(random.choice([{}, [], [1], {"a": []}]))
        for _ in range(25 if expected.is_valid(state.value) else 0):
            path = tuple(random.choices(["a", "b", "c", "0"], k=random.randrange(3)))
            if appends := type(held := state.read(path)) is list:
                path = (*path, str(len(held)))
            try:
                after = state.write(path, random.choice([1, 2, "a", [], [1], {}, {"a": 1}]), appends=appends)
            except Invalid:
                continue
            with meter():
                verdict = passes(kind.check_entry, after, path if appends else path[: state.existing(path) + 1])
            assert verdict == expected.is_valid(after.value), (seed, path)
            state = after if verdict else state
            seen[verdict, appends] += 1
    assert len(seen) == 4 and min(seen.values()) > 100


NESTED = {
    "$defs": {"id": {"type": "string"}},
    "properties": {"a": {"$id": "urn:example:a", "$defs": {"id": {"type": "integer"}}, "$ref": "#/$defs/id"}},
}


def test_a_ref_that_a_nested_id_would_send_elsewhere_is_refused_and_keeps_its_meaning_once_stored():
    with pytest.raises(Invalid, match=r"nearest `\$id`"):
        Type(NESTED)
    assert HostType(NESTED).accepts({"a": 1})
    with stored_document():
        assert Type(NESTED).accepts({"a": "one"})


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": NESTED["properties"]},
        {"properties": {"a": {"$ref": "#whole"}}, "$defs": {"n": {"$anchor": "whole", "type": "integer"}}},
    ],
)
def test_anchors_and_bundled_schemas_have_the_drafts_meaning(schema):
    assert [Type(schema).accepts({"a": value}) for value in (1, "one")] == [True, False]


def test_a_ref_to_text_is_not_read_as_a_schema():
    with pytest.raises(Invalid, match="not a schema"):
        Type({"$ref": "#/title", "title": '{"unevaluatedItems": false}'})


def test_true_and_false_are_schemas():
    assert Agent("test").check(document(input=True, state=True)).ok
    assert (Type(True).accepts(0), Type(False).accepts(0)) == (True, False)
    assert Type({"const": 1}) != Type({"const": True})


def test_a_keyword_that_is_not_enforced_gets_a_warning():
    schema = {"properties": {"format": {"format": "email", "maxlength": 3, "x-note": 1, "description": "To whom"}}}
    result = Agent("test").check(document(input=schema))
    assert result.ok
    assert [(each.code, each.path) for each in result.warnings] == [
        ("unenforced_keyword", f"input.properties.format.{key}") for key in ("format", "maxlength")
    ]
    assert "maxLength" in result.warnings[1].message
    assert Type(schema).accepts({"format": "nope"})


def large_patterns(first, count):
    return {"properties": {f"k{at}": {"pattern": rf"\p{{L}}{{150}}{at}"} for at in range(first, first + count)}}


@pytest.mark.parametrize("pattern", [r"\s" * 2_000, r"\d" * 3_000, "(?i)" + r"\p{Any}" * 100, "a" * 100_000])
def test_a_pattern_that_is_slow_to_compile_is_refused_without_compiling_it(pattern, monkeypatch):
    monkeypatch.setattr(compiled, "compile_schema", None)
    with pytest.raises(Invalid, match="limit of 16 MiB"):
        Type({"pattern": pattern})


def test_the_patterns_of_all_a_skills_programs_count_together_and_each_only_once():
    def skill(step):
        programs = [document(f"w{at}", input=large_patterns(at * step, 1)) for at in range(8)]
        return {"id": "many", "version": 1, "programs": programs}

    assert Skill.from_data(skill(0))
    with pytest.raises(Invalid, match="limit of 48 MiB"):
        Skill.from_data(skill(1))


def test_what_is_stored_loads_and_runs_past_todays_limits_but_is_not_published_again(monkeypatch):
    agent = Agent("test")
    with stored_document():
        skill = as_skill(Program.from_data(document(input=large_patterns(0, 60))))
    stored = Definition("test", [skill], agent.authority).to_data()
    with monkeypatch.context() as patch:
        patch.setattr(jsonschema_rs, "Draft202012Validator", None)
        with Meter(0):
            loaded = Definition.from_data(stored)
    _, program = loaded.find("work")
    with Meter() as meter:
        assert [program.input.accepts({"k3": text}) for text in ("é" * 150 + "3", "e3")] == [True, False]
    assert meter.spent < 2 * LONGEST_PIECE
    with pytest.raises(Invalid, match="limit of 48 MiB"):
        mount(loaded.skills.values(), agent, None)


MAIL = r"^[a-zA-Z0-9._%+-]{1,64}@[a-zA-Z0-9.-]{1,255}\.[a-zA-Z]{2,63}$"
ORDINARY = [
    (MAIL, "ada@example.org", None),
    (r"^[^@\s]+@[^@\s]+\.[^@\s]+$", "ada@example.org", "a"),
    (r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", "123e4567-e89b-12d3-a456-426614174000", None),
    (r"^\d{4}-\d{2}-\d{2}$", "2026-01-02", None),
    (r"^[\p{L}\p{M}' -]{1,100}$", "Zoë O'Brien-Müller", None),
    (r"^[\p{L}\s]+$", "Zoë Müller", "ü"),
    (r"^[a-z0-9]+(-[a-z0-9]+)*$", "an-id", "a-"),
    (r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$", "QQ==", "QUJD"),
    (r"^.{0,5000}$", "a" * 5_000, None),
    (r"\S", "a", " "),
    (r"\.(pdf|png)$", "a.pdf", ".pd"),
]


@pytest.mark.parametrize(("pattern", "text", "padding"), ORDINARY)
def test_an_ordinary_pattern_works_on_ordinary_and_on_long_text(pattern, text, padding):
    kind, filler = Type({"items": {"pattern": pattern}}), padding or "a"
    with Meter() as meter:
        assert kind.accepts([text] * (20 if len(text) > 100 else 10_000))
        assert kind.accepts([filler * (15 * MIB // len(filler.encode())) + text]) == bool(padding)
    assert meter.spent < meter.allowance / 5


@pytest.mark.parametrize("pattern", ["a[ab]{2000}[^ab]", "(?x) a [ab]{2000} c", r"\b[ab]{900}c", "a[ab]{30}c"])
def test_a_pattern_that_could_take_long_gives_no_verdict_on_long_text(pattern):
    kind = Type({"not": {"pattern": pattern}})
    for judge in (kind.accepts, lambda text: kind.check(text, "")):
        with Meter(), pytest.raises(TooCostly, match="simpler pattern"):
            judge("ab" * MIB)
    with Meter():
        assert kind.accepts("ab")


def test_a_hosts_pattern_is_trusted():
    with Meter():
        assert HostType({"pattern": "a[ab]{30}c"}).accepts("b" * 15 * MIB + "a" * 31 + "c")
    assert HostType(large_patterns(0, 7))


RECORD = {
    "type": "object",
    "properties": {
        "mail": {"type": "string", "pattern": r"^[^@\s]+@[^@\s]+$"},
        "price": {"minimum": 0, "multipleOf": 0.01},
        "tags": {"uniqueItems": True, "items": {"enum": ["a", "b"]}},
    },
    "required": ["mail"],
}


@pytest.mark.parametrize(
    ("fault", "path", "says"),
    [
        ({"mail": "nope"}, "input.29990.mail", "does not match"),
        ({"price": 1}, "input.29990", "required"),
        ({"mail": "a@b", "tags": ["a", "a"]}, "input.29990.tags", "non-unique"),
    ],
)
def test_a_long_list_is_checked_in_pieces_and_its_fault_is_named(fault, path, says):
    records, marks = [{"mail": "a@b", "price": 19.99, "tags": ["a", "b"]}] * 30_000, [0]
    records[29_990] = fault
    with Meter(pause=lambda: marks.append(meter.spent)) as meter, pytest.raises(Invalid, match=says) as refusal:
        Type({"items": RECORD}).check(records, "input")
    assert [problem.path for problem in refusal.value.problems] == [path]
    assert max(after - before for before, after in pairwise(marks)) < LONGEST_PIECE < marks[-1]


def test_items_whose_hashes_collide_are_told_apart_in_linear_work():
    pairs = [[2**63 + at % 100, 2**63 + at // 100] for at in range(10_000)]
    with Meter(2 * LONGEST_PIECE):
        assert Type({"uniqueItems": True}).accepts(pairs)
        assert not Type({"uniqueItems": True}).accepts([*pairs, pairs[0]])


def test_a_charge_is_the_same_whatever_is_cached_and_after_an_interruption():
    class Interruption(BaseException):
        pass

    def interrupt_after(pauses):
        def pause():
            if next(pauses, None) is None:
                raise Interruption

        return pause

    schema, value = {"items": RECORD, "contains": large_patterns(0, 1)}, [{"mail": "a@b" * 100, "k0": "x"}] * 900
    with stored_document():
        kind, interrupted = Type(schema), Type(schema)
    compiled._cache.clear()
    for pauses in range(6):
        with Meter(pause=interrupt_after(iter(range(pauses)))), pytest.raises(Interruption):
            interrupted.accepts(value)
    charges = set()
    for each, cold in [(interrupted, False), (kind, True), (kind, False)]:
        if cold:
            compiled._cache.clear()
        with Meter() as meter:
            assert not each.accepts(value)
        charges.add(meter.spent)
    assert len(charges) == 1


def test_the_cache_of_validators_is_bounded():
    for at in range(400):
        Type({"pattern": f"^a{at}"})
    assert compiled.CACHE_BYTES / 2 < sum(size for _, size in compiled._cache.values()) <= compiled.CACHE_BYTES


def test_a_journal_without_verdicts_replays_its_checks_as_they_ran_with_no_meter():
    slow = {"properties": {"s": {"not": {"pattern": "a[ab]{2000}c"}}, "n": {"items": {"type": "string"}}}}
    kind, fits, misfits = Type(slow), {"s": "b" * 100_000}, {"n": [1, 2] * 2_000 + ["x" * 3_000]}

    def refusal():
        with pytest.raises(Invalid) as caught:
            kind.check(misfits, "state")
        return caught.value.problems

    with Meter(), pytest.raises(TooCostly):
        kind.check(fits, "state")
    unmetered = refusal()
    with Meter(), whatever_the_cost():
        kind.check(fits, "state")
        assert refusal() == unmetered
