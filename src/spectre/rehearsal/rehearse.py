"""Rehearsal: a Program run on recordings alone, with a report that holds digests and no content."""

from msgspec.structs import replace

from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.engine.state import Loop, Status
from spectre.engine.transitions import status_of
from spectre.errors import Invalid
from spectre.program.dsl import Work
from spectre.program.program import Program
from spectre.rehearsal.player import Player
from spectre.rehearsal.recordings import Start, read_recordings
from spectre.rehearsal.tape import Tape
from spectre.skills.materialization import Materialization
from spectre.values.canonical import digest_of, sealed
from spectre.values.portable import Record, Value, measure
from spectre.views.history import HistoryEntry, entries
from spectre.views.summaries import error_of

_TRACED = ("kind", "node", "step", "operation", "item", "attempt_id", "code", "by")


class RehearsalReport(Record, frozen=True, kw_only=True):
    status: Status
    program_digest: str
    input_digest: str
    trace: list[dict[str, Value]]
    """The history that the loop would have, with each value's digest in its place and no messages."""
    final_state_digest: str
    outcome_digest: str
    """The digest of the output or, for a loop that did not complete, of its status, error code and node."""
    consumed_recordings: int
    effect_dispatches: int = 0
    digest: str = ""


def rehearse(
    subject: Program | type[Work] | Materialization, input: Value, recordings: Value, *, agent: Registry | None = None
) -> RehearsalReport:
    """Run a Program, or a Materialization with its own input, on recordings. No operation is called.

    Exported recordings carry each operation's effect class, retries and cost. Others take them from `agent`.
    """
    measure(input, "input")
    authority = agent.authority if agent else Authority()
    if isinstance(subject, Materialization):
        subject.verify()
        if input is not None and digest_of(input) != subject.projection["input_digest"]:
            raise Invalid.at("input", "materialization_drift", "differs from the Materialization's own")
        program, input, limits = subject.program, subject.input, subject.limits
        authority = authority.narrowed_by(Authority.from_data(subject.narrowing or {}))
    else:
        if not isinstance(subject, Program | type):
            raise Invalid.at("subject", "wrong_type", "must be a Program, a Work class or a Materialization")
        program = subject if isinstance(subject, Program) else Program.from_compiled(subject)
        limits = authority.limits.overridden_by(program.budget)
    tape = Tape(read_recordings(recordings))
    start = tape.start() or Start()
    if start.limits:
        limits = start.limits.overridden_by(program.budget)
    player = Player(program, input, limits, start.max_value_bytes or authority.max_value_bytes, tape, agent)
    trace = [_traced(entry) for transition in player.play() for entry in entries(program, *transition)]
    if need := player.need:
        input_named = f", with the input digest {need.input_digest}" if need.input_digest else ""
        raise Invalid.at("recordings", "missing_recording", f"none is left for {need.what}{input_named}")
    tape.require_all_used()
    report = RehearsalReport(
        status=status_of(player.loop),
        program_digest=program.digest,
        input_digest=digest_of(input),
        trace=trace,
        final_state_digest=digest_of(player.loop.state.value),
        outcome_digest=digest_of(_outcome(program, player.loop)),
        consumed_recordings=len(tape),
    )
    return replace(report, digest=sealed(report.to_data())["digest"])


def _outcome(program: Program, loop: Loop) -> Value:
    if loop.end == "completed":
        return loop.output
    error = error_of(program, loop)
    return {"status": status_of(loop), "code": error and error.code, "node": loop.node}


def _traced(entry: HistoryEntry) -> dict[str, Value]:
    fields = {name: value for name in _TRACED if (value := getattr(entry, name)) is not None}
    if entry.kind == "intent" and entry.attempt_id and not entry.attempt_id.endswith(".1"):
        fields["retry"] = True
    return fields | {
        f"{name}_digest": digest_of(value)
        for name in ("value", "receipt")
        if (value := getattr(entry, name)) is not None
    }
