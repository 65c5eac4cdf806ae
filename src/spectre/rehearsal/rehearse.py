"""Rehearsal: a Program run on recordings alone, with a report that holds digests and no content."""

from collections.abc import Iterable

from msgspec.structs import replace

from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.engine.state import Status
from spectre.errors import Invalid, quote
from spectre.program.dsl import Work
from spectre.program.program import Program
from spectre.rehearsal.approvals import Host
from spectre.rehearsal.child_works import child_works
from spectre.rehearsal.recordings import Start, read_recordings
from spectre.rehearsal.stand_in import Role
from spectre.rehearsal.tape import Tape
from spectre.rehearsal.tree_player import TreePlayer
from spectre.skills.materialization import Materialization
from spectre.skills.skill import Skill, as_skill
from spectre.values.canonical import digest_of, sealed
from spectre.values.portable import Record, Value, measure
from spectre.views.history import HistoryEntry, entries
from spectre.views.summaries import CHILD_BLOCKED, error_of

_TRACED = ("kind", "node", "step", "operation", "item", "attempt_id", "code", "by", "work", "child")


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
    subject: Program | type[Work] | Skill | Materialization,
    input: Value,
    recordings: Value,
    *,
    agent: Registry | None = None,
    work_id: str | None = None,
    skills: Iterable[Skill | Program | type[Work]] = (),
) -> RehearsalReport:
    """Run a Program, a Skill's Work, or a Materialization with its own input, on recordings. No operation is called.

    Exported recordings carry each operation's effect class, retries and cost. Others take them from `agent`.
    `skills` has the Works that it runs as children, unless the subject is their Skill.
    """
    measure(input, "input")
    authority, context = agent.authority if agent else Authority(), {}
    if isinstance(subject, Materialization):
        subject.verify()
        if input is not None and digest_of(input) != subject.projection["input_digest"]:
            raise Invalid.at("input", "materialization_drift", "differs from the Materialization's own")
        program, input, limits, context = subject.program, subject.input, subject.limits, subject.context
        authority = authority.narrowed_by(Authority.from_data(subject.narrowing or {}))
    else:
        program = _program(subject, work_id)
        limits = authority.limits.overridden_by(program.budget)
    works = None
    if program.works:
        given = [subject] if isinstance(subject, Skill) else []
        works = child_works(program, [*given, *_skills(skills)], authority, agent, context)
    tape = Tape(read_recordings(recordings))
    start = tape.start() or Start()
    if start.limits:
        limits = start.limits.overridden_by(program.budget)
        limits = limits.within(start.limits) if start.is_child else limits
    value_limit = start.max_value_bytes or authority.max_value_bytes
    player = TreePlayer(program, input, limits, value_limit, tape, Host(agent, authority), Role(), works)
    trace = [_traced(entry, each.owner) for each, moved in player.play() for entry in entries(each.program, *moved)]
    if need := player.need:
        input_named = f", with the input digest {need.input_digest}" if need.input_digest else ""
        raise Invalid.at("recordings", "missing_recording", f"none is left for {need.what}{input_named}")
    tape.require_all_used()
    report = RehearsalReport(
        status=player.status,
        program_digest=program.digest,
        input_digest=digest_of(input),
        trace=trace,
        final_state_digest=digest_of(player.loop.state.value),
        outcome_digest=digest_of(_outcome(player)),
        consumed_recordings=len(tape),
    )
    return replace(report, digest=sealed(report.to_data())["digest"])


def _program(subject: Program | type[Work] | Skill, work_id: str | None) -> Program:
    if isinstance(subject, Skill):
        if work_id is None and len(subject.works) == 1:
            return subject.programs[subject.works[0]]
        if not isinstance(work_id, str) or work_id not in subject.programs:
            known = ", ".join(map(quote, subject.works[:20]))
            raise Invalid.at("work_id", "unknown_work", f"must name one of the Skill's Works: {known}")
        return subject.programs[work_id]
    if not isinstance(subject, Program | type):
        raise Invalid.at("subject", "wrong_type", "must be a Program, a Work class, a Skill or a Materialization")
    return subject if isinstance(subject, Program) else Program.from_compiled(subject)


def _skills(skills: Iterable[Skill | Program | type[Work]]) -> list[Skill]:
    if isinstance(skills, str) or not isinstance(skills, Iterable):
        raise Invalid.at("skills", "wrong_type", "must be a list of Skills or Programs")
    return [as_skill(each) for each in skills]


def _outcome(player: TreePlayer) -> Value:
    if player.loop.end == "completed":
        return player.loop.output
    error = error_of(player.program, player.loop)
    code = error.code if error else CHILD_BLOCKED if player.loop.children else None
    return {"status": player.status, "code": code, "node": player.loop.node}


def _traced(entry: HistoryEntry, within: str | None) -> dict[str, Value]:
    fields = {name: value for name in _TRACED if (value := getattr(entry, name)) is not None}
    if within:
        fields["within"] = within
    if entry.kind == "intent" and entry.attempt_id and not entry.attempt_id.endswith(".1"):
        fields["retry"] = True
    return fields | {
        f"{name}_digest": digest_of(value)
        for name in ("value", "receipt")
        if (value := getattr(entry, name)) is not None
    }
