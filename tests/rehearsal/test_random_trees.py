import asyncio
from random import Random

import pytest

from spectre import Invalid, Runtime, digest, rehearse
from spectre.engine.events import ENGINE, Started
from spectre.engine.transitions import walk
from spectre.rehearsal.approvals import Host
from spectre.rehearsal.child_works import child_works
from spectre.rehearsal.export import export
from spectre.rehearsal.replay import PastLoop, compare
from spectre.rehearsal.replayer import ProgramChange
from spectre.views.history import history
from spectre.views.reruns import rerun_origin
from tests.rehearsal.interleaved import NAMED
from tests.rehearsal.interleaved_trees import random_tree
from tests.rehearsal.test_random_loops import mutate
from tests.rehearsal.varied import make_agent, random_input, random_trees, run_loops, untouchable_agent

AGENT = make_agent()
HOST = Host(AGENT, AGENT.authority)


@pytest.fixture(scope="module")
def grown():
    """A Skill, and the ids of its Works that run children."""
    return random_trees(Random(7), 30)


@pytest.fixture(scope="module")
def skill(grown):
    return grown[0]


@pytest.fixture(scope="module")
def trees(grown):
    skill, roots = grown
    rng, found = Random(6), []
    for program in [skill.programs[id] for id in roots] * 4:
        works = child_works(program, [skill], AGENT.authority, AGENT, {})
        started = Started(rng.randrange(2**41), ENGINE, str(len(found)), works.budget(works.root), random_input(rng))
        found.append(random_tree(works, started, AGENT, rng))
    return found


def recordings_of(tree):
    return [each for loop in tree for each in export(loop.program, loop.journal, None if loop is tree[0] else loop.id)]


@pytest.mark.parametrize("agent", [None, AGENT], ids=["alone", "with an Agent"])
def test_any_tree_rehearses_to_its_own_end(skill, trees, agent):
    for root, *descendants in trees:
        recordings = recordings_of([root, *descendants])
        Random(0).shuffle(recordings)
        report = rehearse(skill, root.loop.input, recordings, work_id=root.program.id, agent=agent)
        assert (report.status, report.final_state_digest) == (root.loop.end, digest(root.loop.state.value))
        assert sum(entry["kind"] == "intent" for entry in report.trace) == root.loop.attempts
        ends = {entry["within"]: entry["kind"] for entry in report.trace if "within" in entry}
        assert ends == {each.id: each.loop.end for each in descendants}


def test_any_tree_replays_as_the_same_under_its_own_works(skill, trees):
    for root, *descendants in trees:
        programs = {"old": root.program, "new": root.program, "reworded": frozenset(), "works": root.works}
        unchanged = ProgramChange(**programs, limits=root.loop.limits, host=HOST, computed={})
        past = [PastLoop(each.program, each.program, each.journal, NAMED, HOST, each.id, skill) for each in descendants]
        past.append(PastLoop(root.program, root.program, root.journal, NAMED, HOST))
        assert compare(unchanged, past) == ((), None)


def test_a_rerun_can_begin_at_any_step_of_a_root(trees):
    for root, *_ in trees:
        for entry in history(root.program, root.journal):
            may_be_empty = root.program.nodes[entry.node].kind == "each" and entry.node not in root.program.formulas
            if entry.kind == "arrived" and entry.step and not may_be_empty:
                origin, _ = rerun_origin(root.program, "first", root.journal, entry.step)
                assert (origin.step, origin.node) == (entry.step, entry.node)


def test_the_trees_hold_races_stops_short_budgets_and_grandchildren(trees):
    recordings = [each for tree in trees for each in recordings_of(tree)]
    children = [each for each in recordings if each["kind"] == "child"]
    assert any("within" in each for each in children) and any(each.get("dismissed") for each in children)
    events = {type(event).__name__ for tree in trees for loop in tree for event in loop.journal}
    assert events >= {"Unfunded", "Dismissed", "Resolved", "Amended", "Signalled"}
    loops = (after for tree in trees for each in tree for _, _, after in walk(each.program, each.journal))
    assert any(loop.fan and loop.fan.ahead for loop in loops)
    codes = {loop.loop.error.code for tree in trees for loop in tree if loop.loop.error}
    assert codes >= {"child_stopped", "budget_exhausted", "invalid_input"}


def test_mutated_recordings_of_trees_rehearse_or_are_refused_by_name(skill, trees):
    rng, verdicts = Random(7), set()
    for tree in trees * 2:
        recordings = recordings_of(tree)
        if rng.random() < 0.3:  # as if they were written by hand
            left_out = ("moment", "began", "source", "terms", *["within"] * (rng.random() < 0.5))
            recordings = [{name: each[name] for name in each if name not in left_out} for each in recordings]
        if recordings:
            mutate(rng, recordings)
        try:
            verdicts.add(rehearse(skill, tree[0].loop.input, recordings, work_id=tree[0].program.id).status)
        except Invalid as error:
            verdicts.add(error.code)
    refusals = {f"{fault}_recording" for fault in ("missing", "extra", "ambiguous", "malformed")}
    assert verdicts - {"completed", "failed", "stopped", "blocked"} == refusals


def test_real_trees_rehearse_and_replay_as_they_went(grown, store):
    skill, roots = grown
    finished, calls = asyncio.run(run_loops(store, skill, 16, seed=6, works=roots)), []
    for view, recordings in finished:
        report = rehearse(skill, view.input, recordings, work_id=view.work)
        assert (report.status, report.final_state_digest) == (view.status, digest(view.state))
        assert sum(entry["kind"] == "intent" for entry in report.trace) == view.usage.attempts
    assert sum(each["kind"] == "child" for _, recordings in finished for each in recordings) > 5
    with Runtime(untouchable_agent(calls), store, drive="none") as runtime:
        report = runtime.replay(skill)
        assert (report.same, report.changed, report.needs_live) == (16, [], [])
        report = runtime.replay(random_trees(Random(8), 30)[0])
        assert report.total == 16 and report.same < 16
    assert calls == []
