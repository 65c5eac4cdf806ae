from random import Random

import pytest

from spectre import digest, rehearse
from spectre.engine.events import Started
from spectre.engine.transitions import walk
from spectre.rehearsal.export import export
from spectre.rehearsal.replay import compare
from spectre.rehearsal.replayer import ProgramChange
from spectre.views.reruns import rerun_origin
from tests.rehearsal.interleaved import random_journal
from tests.rehearsal.varied import make_agent, random_input, random_skill

AGENT = make_agent()


@pytest.fixture(scope="module")
def finished():
    """A thousand journals, each with the loop that it ends in. One that went wrong is often rerun."""
    rng, found = Random(5), []
    for program in random_skill(rng, 50).programs.values():
        limits, origin, input = AGENT.authority.limits.overridden_by(program.budget), None, None
        for _ in range(20):
            input = input if origin else random_input(rng)
            journal = random_journal(program, Started(0, 1, "nonce", limits, input, origin=origin), AGENT, rng)
            *_, (_, _, loop) = walk(program, journal)
            found.append((program, journal, loop))
            again = loop.end != "completed" and loop.steps and rng.random() < 0.5
            origin = rerun_origin(program, "first", journal, None)[0] if again else None
    return found


@pytest.mark.parametrize("agent", [None, AGENT], ids=["alone", "with an Agent"])
def test_any_journal_rehearses_to_its_own_end(finished, agent):
    for program, journal, loop in finished:
        report = rehearse(program, loop.input, export(program, journal), agent=agent)
        assert (report.status, report.final_state_digest) == (loop.end, digest(loop.state.value))
        assert sum(entry["kind"] == "intent" for entry in report.trace) == loop.attempts


def test_any_journal_replays_as_the_same_under_its_own_program(finished):
    for program, journal, loop in finished:
        unchanged = ProgramChange(
            old=program, new=program, reworded=frozenset(), limits=loop.limits, registry=AGENT, computed={}
        )
        assert compare(unchanged, journal) == ((), None)


def test_the_journals_hold_every_kind_of_recording(finished):
    recordings = [recording for program, journal, _ in finished for recording in export(program, journal)]
    seen = {recording.get(field) for recording in recordings for field in ("kind", "status", "source")}
    seen |= {recording["error"]["code"] for recording in recordings if recording.get("error")}
    assert seen >= {
        *("start", "signal", "timeout", "amendment", "stop", "refusal", "resolution"),
        *("ok", "error", "unknown", "invalid", "not_applied", "retry", "reconciler", "late"),
        *("worker_crashed", "result_discarded", "authority_denied", "budget_exhausted"),
    }
