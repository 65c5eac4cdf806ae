"""However stored or received data is damaged, loading it gives `Invalid` or a sound object."""

import copy
import random
from contextlib import suppress

import pytest

from spectre import Handoff, Invalid, Materialization, Skill, digest
from spectre.skills.definitions import Definition, mount
from tests.skills.desk import GOLD, active, new_agent, skill, support

ROUNDS = 500
JUNK = [None, True, 0, -1, 1.5, 2**63, 2**70, float("nan"), "", "a.b", "{{", "\0", "\ud800", b"x", (), {1: 2}, print]
JUNK += [[], {}, [[]], [None], {"kind": []}, {"fixed": {}}, "input.-1", "x" * 999]


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


def mutants(original):
    yield from JUNK
    chance = random.Random(7)
    for _ in range(ROUNDS):
        data = copy.deepcopy(original)
        for _ in range(chance.choice([1, 1, 2])):
            (parent, key), (donor, donated) = chance.choices(list(places(data)), k=2)
            action = chance.choice(["junk", "junk", "graft", "delete", "add"])
            value = copy.deepcopy(donor[donated] if action == "graft" else chance.choice(JUNK))
            if action == "delete":
                del parent[key]
            else:
                parent["extra" if action == "add" and isinstance(parent, dict) else key] = value
        yield data


def loaded(load, original):
    """The mutants that load. Most must not, or the mutations would be proving little."""
    survivors = []
    for data in mutants(original):
        with suppress(Invalid):
            survivors.append(load(data))
    assert len(survivors) < ROUNDS / 2
    return survivors


@pytest.mark.parametrize("data", [support(scopes=["a"], examples={"positive": ["refund order 1"]}), skill().to_data()])
def test_a_mutated_skill(data):
    agent = new_agent()
    for survivor in loaded(Skill.from_data, data):
        assert Skill.from_data(survivor.to_data()) == survivor
    for mutant in mutants(data):
        result = agent.check(mutant)
        assert result.ok != bool(result.problems)


def test_a_mutated_definition():
    definition = mount([skill()], new_agent(), None)
    assert {survivor.ref for survivor in loaded(Definition.from_data, definition.to_data())} <= {definition.ref}


def test_a_mutated_materialization():
    with active() as acme:
        sealed = acme.materialize("hello", context=GOLD)
    for survivor in loaded(Materialization.from_data, sealed.to_data()):
        assert digest(survivor.projection) == survivor.digest == sealed.digest
        assert digest(survivor.to_data()) == digest(sealed.to_data())


def test_a_mutated_handoff():
    handoff = Handoff("work_to_work", "0" * 64, "a", "b", {"items": [1, {"a": "b"}]}, "p", "c", {"by": "support-lead"})
    assert all(survivor == handoff for survivor in loaded(Handoff.from_data, handoff.to_data()))
