import asyncio
import copy
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from random import Random

from spectre import Invalid, Runtime, Skill, digest, rehearse
from tests.rehearsal.varied import make_agent, random_skill, run_loops, untouchable_agent, variety

ROOT = Path(__file__).parents[2]


def test_a_finished_loop_rehearses_to_its_own_end_in_a_process_whose_operations_all_raise(store):
    skill = random_skill(Random(1), 40)
    wanted = {
        *("completed", "failed", "stopped", "budget_exhausted", "ok", "error", "unknown", "invalid", "retry"),
        *("reconciler", "late", "resolution", "signal", "amendment", "stop", "refusal", "start"),
        *("computation", "formula_failed"),
    }
    finished = asyncio.run(run_loops(store, skill, 250, seed=1, wanted=wanted))
    cases = [(skill.programs[view.work].to_data(), view.input, recordings) for view, recordings in finished]
    command = [sys.executable, "-m", "tests.rehearsal.varied"]
    elsewhere = json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True, cwd=ROOT))

    assert elsewhere["calls"] == []
    for (view, recordings), reports in zip(finished, elsewhere["reports"], strict=True):
        shuffled = Random(view.id).sample(recordings, len(recordings))
        report = rehearse(skill.programs[view.work], view.input, shuffled)
        assert (report.status, report.final_state_digest) == (view.status, digest(view.state))
        ending = {"status": view.status, "code": view.error and view.error.code, "node": view.node}
        assert report.outcome_digest == digest(view.output if view.status == "completed" else ending)
        assert sum(entry["kind"] == "intent" for entry in report.trace) == view.usage.attempts
        assert reports == [report.to_data()] * 2
    assert variety(finished) >= wanted


def test_an_unchanged_definition_replays_a_thousand_loops_as_the_same(sqlite_store):
    skill, calls = random_skill(Random(2), 100), []
    finished = asyncio.run(run_loops(sqlite_store, skill, 1_000, seed=2))
    assert variety(finished) >= {"not_applied", "timeout", "late", "start", "stop", "amendment", "budget_exhausted"}
    renumbered = skill.to_data() | {"digest": None}
    for program in renumbered["programs"]:
        program |= {"version": 2, "metadata": {"reviewed": True}, "digest": None}

    with Runtime(untouchable_agent(calls), sqlite_store) as runtime, closing(sqlite3.connect(sqlite_store)) as database:
        before = list(database.iterdump())
        for candidate in (runtime.candidates()[0], Skill.from_data(renumbered)):
            report = runtime.replay(candidate)
            assert (report.same, report.changed, report.needs_live) == (1_000, [], [])
        assert list(database.iterdump()) == before
    assert calls == []


def test_replay_gives_every_loop_a_verdict_whatever_its_program_became(sqlite_store):
    asyncio.run(run_loops(sqlite_store, random_skill(Random(3), 10), 100, seed=3))
    with Runtime(untouchable_agent(calls := []), sqlite_store) as runtime:
        reports = [runtime.replay(random_skill(Random(seed), 10)) for seed in range(4, 10)]
    assert {report.total for report in reports} == {100}
    assert any(report.changed for report in reports) and any(report.needs_live for report in reports)
    assert calls == []


ODDITIES = [None, True, -1, 0, 1, 2, 2**63, 0.5, "", "NaN", "1e999", "-5", "n2", "\0", [], {}, [[]], {"code": "x"}]
WORDS = ["ok", "error", "unknown", "invalid", "not_applied", "retry", "late", "reconciler", "attempt", "none"]
WORDS += [
    "call",
    "resolution",
    "signal",
    "timeout",
    "stop",
    "computation",
    "refusal",
    "result_discarded",
    "worker_crashed",
]


def mutate(rng, value):
    """Change, drop or repeat one part, at any depth."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key, whim = rng.choice(keys), rng.random()
    if isinstance(value[key], dict | list) and value[key] and whim < 0.8:
        mutate(rng, value[key])
    elif (whim := rng.random()) < 0.3:
        del value[key]
    elif whim < 0.4 and isinstance(value, list):
        value.append(copy.deepcopy(value[key]))
    elif type(value[key]) is int and whim < 0.8:
        value[key] = rng.randrange(12)
    else:
        value[key] = copy.deepcopy(rng.choice(WORDS if value[key] in WORDS and whim < 0.9 else ODDITIES))


def test_mutated_recordings_rehearse_or_are_refused_by_name():
    rng, skill, agent = Random(4), random_skill(Random(4), 30), make_agent()
    finished, verdicts = asyncio.run(run_loops(":memory:", skill, 100, seed=4)), set()
    for view, recordings in finished * 40:
        mutated = copy.deepcopy(recordings)
        if rng.random() < 0.3:  # as if they were written by hand
            exported_only = ("moment", "began", "source", "terms", "item")
            mutated = [{name: each[name] for name in each if name not in exported_only} for each in mutated]
        for _ in range(rng.randint(1, 3)):
            if mutated:
                mutate(rng, mutated)
        try:
            verdicts.add(
                rehearse(skill.programs[view.work], view.input, mutated, agent=rng.choice([None, agent])).status
            )
        except Invalid as error:
            verdicts.add(error.code)
    refusals = {f"{fault}_recording" for fault in ("missing", "extra", "ambiguous", "malformed")}
    assert verdicts - {"completed", "failed", "stopped", "blocked"} == refusals
    assert "completed" in verdicts
