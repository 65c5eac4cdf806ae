"""Which Work a message selects."""

import pytest

from spectre import Conflict, Invalid, NotFound, Runtime
from tests.skills.desk import active, faults, new_agent, refused, skill, work
from tests.support.building import call


def routing(*rules, **changes):
    routes = [{"id": f"r{index}", "work": "w"} | rule for index, rule in enumerate(rules)]
    return skill(programs=[work("w", call("a", "find"))], routes=routes, **changes)


@pytest.mark.parametrize(
    ("phrase", "text", "params"),
    [
        ("refund order {id}", "  REFUND \t Order\nAb-17 ", {"id": "Ab-17"}),
        ("Move  {a} to {b}", "move x to y to z", {"a": "x", "b": "y to z"}),
        ("{what} now", "do it now now", {"what": "do it now"}),
        ("{a}:{b}", "İstanbul : ΟΔΟΣ", {"a": "İstanbul", "b": "ΟΔΟΣ"}),
        ("οδος {n}", "ΟΔΟΣ 5", {"n": "5"}),
        ("status", "Status", {}),
        ("(a+)+ {x}", "(A+)+ 1", {"x": "1"}),
        ("status", "status now", None),
        ("a.c", "abc", None),
        ("refund order {id}", "refund order ", None),
        ("refund order {id}", "please refund order 1", None),
        ("{what} now", "it now please", None),
        ("[{name}]", "[ ]", None),
        pytest.param("{a} a {b} a {c} a {d} a {e} b", "a " * 200_000, None, id="no backtracking"),
    ],
)
def test_a_phrase_matches_the_whole_message_in_any_case_and_spacing(phrase, text, params):
    with active(routing({"match": phrase})) as acme:
        if params is None:
            with refused(NotFound, "no_route"):
                acme.materialize(text)
        else:
            assert acme.materialize(text).input == {"text": text, "meta": {}, "params": params}


def test_a_phrase_outranks_a_prefix_which_outranks_the_fallback():
    with active(routing({"fallback": True}, {"prefix": "help"}, {"match": "help with {topic}"})) as acme:
        chosen = [acme.materialize(text).route["id"] for text in ("help with tax", "HELP me", "hello", "")]
    assert chosen == ["r2", "r1", "r0", "r0"]


@pytest.mark.parametrize("rule", [{"match": "{a} {b}"}, {"prefix": "he"}, {"fallback": True}])
def test_two_matches_of_one_rank_are_ambiguous_even_across_skills(rule):
    with active(routing(rule), routing(rule, id="second")) as acme, refused(Conflict, "ambiguous_route") as refusal:
        acme.materialize("help me")
    assert refusal.value.details == {"routes": ["second/r0", "support/r0"]}


def test_a_scope_leaves_the_skills_that_have_it_or_have_none():
    skills = [routing({"prefix": "hi"}, id=name, scopes=[name]) for name in ("sales", "billing")]
    with active(*skills, routing({"fallback": True}, id="anywhere")) as acme:
        chosen = [acme.materialize("hi", scope=scope).mount["skill_id"] for scope in ("sales", "billing", "legal")]
        assert chosen == ["sales", "billing", "anywhere"]
        with refused(Conflict, "ambiguous_route"):
            acme.materialize("hi")


def test_a_routes_input_reads_the_message():
    input = {"id": "input.params.id", "by": "input.meta.user", "via": {"fixed": "chat"}}
    with active(routing({"match": "find {id}", "input": input})) as acme:
        assert acme.materialize("find 7", meta={"user": 3}).input == {"id": "7", "by": 3, "via": "chat"}
        with pytest.raises(Invalid, match=r"input\.meta\.user"):
            acme.materialize("find 7")


@pytest.mark.parametrize(
    "message", [{"text": None}, {"text": "\ud800"}, {"meta": [1]}, {"meta": {"a": object()}}, {"scope": 3}]
)
def test_a_malformed_message_is_invalid(message):
    with active(routing({"fallback": True})) as acme, pytest.raises(Invalid):
        acme.materialize(**{"text": "hi"} | message)


@pytest.mark.parametrize(
    "rule",
    [
        {},
        {"match": "a", "prefix": "a"},
        {"match": 0, "fallback": True},
        {"fallback": False},
        {"match": " "},
        {"match": "a" * 501},
        {"match": "{a}{b}"},
        {"match": "{a} {a}"},
        {"match": "{a"},
        {"match": "a", "regex": "a+"},
        {"match": "a", "input": "state.x"},
    ],
)
def test_a_malformed_route_is_refused(rule):
    assert all(path.startswith("routes.0") for _, path in faults(routing, rule))


def test_examples_are_checked_when_a_skill_is_mounted():
    rules = {"match": "refund {id}"}, {"fallback": True}
    with Runtime(new_agent(), ":memory:") as runtime:
        sound = routing(*rules, examples={"positive": ["refund 1"], "negative": ["hello"]}, scopes=["a"])
        runtime.publish(sound, routing({"match": "{verb} 1"}, id="rival", scopes=["b"]))
        runtime.publish(routing({"fallback": True}, examples={"positive": ["anything"]}))
        wrong = routing(*rules, examples={"positive": ["refund 1", "hello"], "negative": ["refund 2"]})
        assert faults(runtime.publish, wrong) == [
            ("example_failed", "examples.negative.0"),
            ("example_failed", "examples.positive.1"),
        ]
        rival = routing({"match": "{verb} 1"}, id="rival")
        assert faults(runtime.publish, sound, rival) == [("example_failed", "examples.positive.0")]
