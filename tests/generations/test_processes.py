"""Real processes that race, and that are killed."""

import random
import signal
from contextlib import ExitStack

import pytest

from spectre import Carry, Conflict, Runtime
from tests.generations.planning import activate, agent, init, refused, skill
from tests.support.building import eventually
from tests.support.forks import Forked


@pytest.fixture
def spawn(store):
    with ExitStack() as processes:
        yield lambda role, *arguments: processes.enter_context(
            Forked("tests.generations.process", role, store, *arguments)
        )


def test_racing_processes_have_one_winner_for_each_revision_and_generation(acme, a, spawn):
    activate(acme, a, init())
    racers = {name: spawn("race", name) for name in "wxyz"}
    assert [racer.stdout.readline() for racer in racers.values()] == ["ready\n"] * 4

    def winner(kind, expected, refusal):
        for racer in racers.values():
            print(kind, expected, file=racer.stdin, flush=True)
        answers = {name: racer.stdout.readline().strip() for name, racer in racers.items()}
        assert sorted(answers.values()) == [refusal] * 3 + ["won"]
        return next(name for name, answer in answers.items() if answer == "won")

    for revision in range(20):
        name, binding = winner("update", revision, "stale_revision"), acme.skill_state("planner")
        assert (binding.state, binding.revision) == (name, revision + 1)
    for generation in range(1, 21):
        name, activation = winner("activate", generation, "stale_generation"), acme.activation()
        assert (activation.provenance, activation.generation) == (name, generation + 1)
    assert [branch.status for branch in acme.skill_state_branches()] == ["dormant"] * 20 + ["active"]


def test_a_counter_raised_by_200_loops_under_random_kills_ends_at_200(store, spawn):
    chance = random.Random(4)
    with Runtime(agent, store, drive="none") as runtime:
        acme = runtime.instance("acme")
        activate(acme, runtime.publish(skill(1)), init(0))
        ids = [acme.start("planner/count").id for _ in range(200)]

        def has_counted(number):
            for loop in acme.loops(status="blocked"):  # in flight through three crashes, which needs an operator
                assert loop.error.code == "repeated_crashes"
                acme.resolve_loop(loop.id, retry=True, attempt_id=loop.error.details["attempt_ids"][-1])
            return acme.skill_state("planner").revision >= number

        workers = [spawn("work"), spawn("work")]
        for _ in range(8):
            goal = min(acme.skill_state("planner").revision + chance.randint(1, 20), 200)
            eventually(lambda goal=goal: has_counted(goal))
            workers.pop(0).kill()
            workers.append(spawn("work"))
        eventually(lambda: has_counted(200) and len(acme.loops(status="completed", limit=200)) == 200, seconds=120)

        assert acme.skill_state("planner").state == 200
        assert sorted(acme.loop(id).output for id in ids) == list(range(1, 201))
        assert any(acme.loop(id).usage.attempts > 1 for id in ids), "no kill interrupted a writer"


def test_an_activation_that_is_killed_midway_changes_nothing(runtime, acme, spawn):
    a, b = (runtime.publish(skill(version, "x"), skill(version, "y")) for version in (1, 2))
    acme.activate(a, skill_state_transitions={"*": init()})
    before = acme.checkpoint()
    for last_words in ("INSERT INTO spectre.skill_states", "UPDATE spectre.instances"):
        assert spawn("activate", last_words, b.ref).wait() == -signal.SIGKILL
        assert acme.checkpoint() == before
    assert acme.activate(b, expected_generation=1, skill_state_transitions={"*": Carry()}).without_state == []


def test_a_prune_that_is_killed_is_all_or_nothing_and_frees_no_id(acme, a, spawn):
    activate(acme, a, init(0))
    views = [acme.run("planner/count", {"order": number}, id=f"order-{number}") for number in range(5)]
    before = acme.checkpoint()
    for last_words in ("UPDATE spectre.loops", "DELETE FROM spectre.journal", "DELETE FROM spectre.evidence"):
        assert spawn("prune", last_words).wait() == -signal.SIGKILL
        assert acme.checkpoint() == before
        assert acme.run("planner/count", {"order": 3}, id="order-3") == views[3]
        with refused(acme, Conflict, "id_taken"):
            acme.run("planner/count", {"order": "another"}, id="order-3")

    assert spawn("prune", "COMMIT").wait() == -signal.SIGKILL
    assert [loop["journal"] for loop in acme.checkpoint()["loops"]] == [[]] * 5
    for order in (3, "another"):
        with refused(acme, Conflict, "loop_pruned"):
            acme.run("planner/count", {"order": order}, id="order-3")
    assert acme.skill_state("planner").state == 5
