from random import Random

import pytest
from msgspec.structs import replace

from spectre import digest, rehearse
from spectre.engine.events import ENGINE, Event, Intent, Started
from spectre.engine.snapshots import from_snapshot, to_snapshot
from spectre.engine.transitions import advance, walk
from spectre.rehearsal.approvals import Host
from spectre.rehearsal.export import export
from spectre.rehearsal.replay import PastLoop, compare
from spectre.rehearsal.replayer import ProgramChange
from spectre.values.portable import decoder, encode
from spectre.views.decisions import ending_of, open_decisions
from spectre.views.history import history
from spectre.views.reruns import rerun_origin
from spectre.views.timelines import Passage, Position, timeline
from tests.rehearsal.interleaved import NAMED, random_journal
from tests.rehearsal.varied import make_agent, random_input, random_skill

AGENT = make_agent()
HOST = Host(AGENT, AGENT.authority)
decode_journal = decoder(list[Event])


@pytest.fixture(scope="module")
def judged():
    """Journals of both engines, each with its states as first judged. One that went wrong is often rerun."""
    rng, found = Random(5), []
    for engine, programs, loops in [(1, 40, 15), (ENGINE, 100, 10)]:
        for program in random_skill(rng, programs, with_formulas=0 if engine == 1 else 0.9).programs.values():
            limits, origin, input = AGENT.authority.limits.overridden_by(program.budget), None, None
            for _ in range(loops):
                if not origin:
                    input, value_limit = random_input(rng), 250 if engine > 1 and rng.random() < 0.2 else None
                started = Started(rng.randrange(2**41), engine, f"nonce {len(found)}", limits, input, origin=origin)
                journal, states = random_journal(program, replace(started, max_value_bytes=value_limit), AGENT, rng)
                found.append((program, journal, states))
                again = states[-1].end != "completed" and states[-1].steps and rng.random() < 0.5
                origin = rerun_origin(program, "first", journal, None)[0] if again else None
    return found


@pytest.fixture(scope="module")
def finished(judged):
    return [(program, journal, states[-1]) for program, journal, states in judged]


def test_a_stored_journal_gives_the_states_first_judged_also_from_any_snapshot(judged):
    for program, journal, states in judged:
        stored = decode_journal(encode(journal))
        snapshots = [to_snapshot(loop) for loop in states]
        assert [to_snapshot(after) for _, _, after in walk(program, stored)] == snapshots
        for before, event, after in zip(snapshots, stored[1:], snapshots[1:], strict=False):
            assert to_snapshot(advance(program, replace(from_snapshot(before), input=stored[0].input), event)) == after


def test_a_rerun_can_begin_at_any_step(finished):
    for program, journal, _ in finished[::3]:
        for entry in history(program, journal):
            node = program.nodes[entry.node]
            may_be_empty = node.kind == "each" and node.id not in program.formulas
            if entry.kind == "arrived" and entry.step and not may_be_empty:
                origin, _ = rerun_origin(program, "first", journal, entry.step)
                assert (origin.step, origin.node) == (entry.step, entry.node)


def test_a_rerun_never_calls_a_kept_item_and_loses_sight_of_no_effect(finished):
    rng, tried = Random(7), 0
    for program, journal, _ in finished:
        steps = {after.visit for _, _, after in walk(program, journal) if after.fan and after.fan.results.length}
        for step in steps:
            origin, effects = rerun_origin(program, "first", journal, step, keeps_items=True)
            if not origin.kept:
                continue
            tried += 1
            assert len(effects) + len(origin.kept.effects) == len(rerun_origin(program, "first", journal, step)[1])
            again, states = random_journal(program, replace(journal[0], engine=ENGINE, origin=origin), AGENT, rng)
            kept = dict(origin.kept.results)
            for before, event, after in walk(program, decode_journal(encode(again))):
                if after.fan and after.visit == 1:
                    assert not (isinstance(event, Intent) and before.visit == 1 and event.item in kept)
                    assert from_snapshot(to_snapshot(after)).fan.kept == kept.keys()
            report = rehearse(program, states[-1].input, export(program, again))
            assert (report.status, report.final_state_digest) == (states[-1].end, digest(states[-1].state.value))
    assert tried > 20


@pytest.mark.parametrize("agent", [None, AGENT], ids=["alone", "with an Agent"])
def test_any_journal_rehearses_to_its_own_end(finished, agent):
    for program, journal, loop in finished:
        report = rehearse(program, loop.input, export(program, journal), agent=agent)
        assert (report.status, report.final_state_digest) == (loop.end, digest(loop.state.value))
        assert sum(entry["kind"] == "intent" for entry in report.trace) == loop.attempts
        ending = {"status": loop.end, "code": loop.error and loop.error.code, "node": loop.node}
        assert report.outcome_digest == digest(loop.output if loop.end == "completed" else ending)


def test_any_journal_replays_as_the_same_under_its_own_program(finished):
    for program, journal, loop in finished:
        unchanged = ProgramChange(
            old=program, new=program, reworded=frozenset(), limits=loop.limits, host=HOST, computed={}
        )
        past = [PastLoop(program, program, journal, NAMED, HOST)]
        assert compare(replace(unchanged, max_value_bytes=loop.max_value_bytes), past) == ((), None)


def test_the_journals_hold_every_kind_of_recording(finished):
    recordings = [recording for program, journal, _ in finished for recording in export(program, journal)]
    seen = {recording.get(field) for recording in recordings for field in ("kind", "status", "source")}
    seen |= {recording["error"]["code"] for recording in recordings if recording.get("error")}
    assert seen >= {
        *("start", "signal", "timeout", "amendment", "stop", "refusal", "resolution"),
        *("ok", "error", "unknown", "invalid", "not_applied", "retry", "reconciler", "late"),
        *("worker_crashed", "result_discarded", "authority_denied", "budget_exhausted"),
        *("computation", "formula_failed", "journal_too_large"),
    }
    assert {"now", "seed", "loop", "before_item", "max_value_bytes"} <= {name for each in recordings for name in each}
    assert {loop.error.code for _, _, loop in finished if loop.error} >= {"formula_failed", "too_large"}


def test_any_stretch_of_a_journal_can_be_shown_and_every_decision_has_its_ending(finished):
    rng, endings = Random(7), set()
    for program, journal, _ in finished[::3]:
        passages = [Passage(Position(1, number), *each) for number, each in enumerate(walk(program, journal))]
        whole, tail = (
            timeline(program, some, [], True) for some in (passages, passages[rng.randrange(len(passages)) :])
        )
        if not journal[0].origin:  # a rerun's marks include the way that its origin came
            assert tail.trail.arrivals.keys() <= {*whole.trail.arrivals, passages[-1].after.node}
        inputs = {row.key: row.input for row in whole.rows}
        assert all(row.input == inputs[row.key] for row in tail.rows if row.key in inputs)
        for decision in {each for passage in passages for each in open_decisions(passage.after)}:
            if decision not in open_decisions(passages[-1].after):
                endings.add(ending_of(program, passages, decision).what)
    assert endings >= {"Answered", "Timed out", "Stopped", "Another attempt was ordered", "Recorded as having happened"}
