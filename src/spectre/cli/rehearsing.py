"""Commands that run a Program with no effects."""

from typing import Annotated

from typer import Argument, Option

import spectre
from spectre import Authority, Invalid, Program
from spectre.cli.definitions import find_candidate
from spectre.cli.files import AuthoredFile, deliver, json_argument, program_in, read, time_argument
from spectre.cli.invocation import Invocation
from spectre.cli.options import Destination, File, Input, LoopId, OfWork, Statuses, Work, statuses
from spectre.cli.output import Output, Styled, as_json
from spectre.cli.progress import status_line
from spectre.cli.views import DONE, FAILED, coloured, exit_status
from spectre.rehearsal.replay import ReplayReport
from spectre.values.documents import parse
from spectre.values.portable import MAX_DEPTH, Value
from spectre.views.text import count

_MOST_GROUPS = 20


def recordings(cli: Invocation, id: LoopId, output: Destination = None) -> None:
    """Print a loop's results, signals, amendments and resolutions as JSON, for rehearse."""
    with cli.instance() as instance:
        deliver(cli.out, as_json(instance.recordings(id)), output)


def rehearse(
    cli: Invocation,
    file: File,
    recordings: Annotated[str, Option(metavar="FILE", help="What `spectre recordings` prints; - for standard input.")],
    input: Input = None,
    work: Work = None,
    skills: Annotated[
        list[str] | None, Option("--skill", metavar="FILE", help="Another Skill whose Works it runs.")
    ] = None,
) -> int:
    """Run a Work on recordings alone. No operation is called."""
    documents = [AuthoredFile(name).load(None) for name in (file, *(skills or ()))]
    program = program_in(documents[0], work)
    given = json_argument("{}" if input is None else input, "--input")
    text = read(recordings.removeprefix("@"), None)
    try:
        tape = parse(text, limit=2 * len(text), depth=2 * MAX_DEPTH, yaml=False).data
    except Invalid as error:
        raise Invalid(f"--recordings: {error.message}", code=error.code, problems=error.problems) from None
    report = spectre.rehearse(program, given, tape, agent=cli.agent_if_named, skills=documents)
    cli.out.document(report)
    rows = (
        (
            str(entry.get("step", "")),
            _place(entry, program),
            coloured(entry["kind"]),
            entry.get("operation") or entry.get("work", ""),
            entry.get("code", ""),
        )
        for entry in report.trace
        if entry["kind"] not in ("started", "arrived", "intent")
    )
    cli.out.table(rows, ("step", "node", "event", "operation"))
    used = f" on {count(report.consumed_recordings, 'recording')}"
    cli.out.say(
        Styled(program.id, "bold"), " ", coloured(report.status), used, Styled(f", report {report.digest}", "dim")
    )
    return exit_status(report.status)


def _place(entry: dict[str, Value], program: Program) -> str:
    if "within" in entry:
        return f"  {entry['node']}"
    return f"line {line}" if (line := program.lines.get(entry["node"])) else str(entry["node"])


def replay(
    cli: Invocation,
    files: Annotated[list[str] | None, Argument(metavar="FILE", help="The changed scripts or documents.")] = None,
    candidate: Annotated[str | None, Option(metavar="REF", help="A Candidate, in place of files.")] = None,
    authority: Annotated[
        str | None, Option(metavar="JSON", help="New rules and limits. Alone, they are tried on what each loop ran.")
    ] = None,
    work: OfWork = None,
    status: Statuses = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Only loops begun since this time or age.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Only the newest so many.")] = None,
) -> int:
    """Say how finished loops, of every Instance unless one is named, would go now. Exits 1 unless all are the same."""
    if (files and candidate is not None) or not (files or candidate is not None or authority is not None):
        raise Invalid("give either the files to replay, or --candidate, or only --authority", code="usage")
    narrowing = None if authority is None else Authority.from_data(json_argument(authority, "--authority"))
    skills = [AuthoredFile(name).load(cli.agent) for name in files or ()]
    with cli.runtime(cli.agent) as runtime, status_line("Replaying") as update:
        report = runtime.replay(
            (skills or None) if candidate is None else find_candidate(runtime, candidate),
            authority=narrowing,
            instance=cli.named_instance,
            work=work,
            status=statuses(status),
            since=time_argument(since, "--since"),
            limit=limit,
            progress=lambda so_far: update(_tally(so_far)),
        )
    cli.out.document(report.to_data())
    if report.total:
        show_replay(cli.out, report)
    else:
        cli.out.aside.say(Styled("warning: ", "yellow"), "no finished loop matches, so nothing was compared")
    return DONE if report.same == report.total else FAILED


def show_replay(out: Output, report: ReplayReport, indent: str = "") -> None:
    out.say(indent, _tally(report))
    groups = report.groups()
    for group in groups[:_MOST_GROUPS]:
        example = f", such as {group.example.instance}/{group.example.id}"
        out.say(indent, Styled(group.verdict, "yellow"), f": {count(group.count, 'loop')} of {group.work}{example}")
        rows = [(each.aspect, f"was {each.before}, now {each.after}") for each in group.differences]
        out.table(rows + ([("needs", group.needs)] if group.needs else []), indent=f"{indent}  ")
    if len(groups) > _MOST_GROUPS:
        out.say(indent, f"and {count(len(groups) - _MOST_GROUPS, 'smaller group')}; --json has them all")
    _show_stopped_calls(out, report, indent)


def _show_stopped_calls(out: Output, report: ReplayReport, indent: str) -> None:
    calls = [(loop.instance, call) for loop in report.changed + report.needs_live for call in loop.stopped_calls]
    if not calls:
        return
    out.say(indent, f"The rules would have stopped {count(len(calls), 'call')}:")
    rows = [
        (f"{instance}/{call.loop_id}", f"step {call.step}{_of_item(call.item)}", call.operation, call.rule)
        for instance, call in calls[:_MOST_GROUPS]
    ]
    out.table(rows, indent=f"{indent}  ")
    if len(calls) > _MOST_GROUPS:
        out.say(indent, f"and {len(calls) - _MOST_GROUPS:,} more; --json has them all")


def _of_item(item: int | None) -> str:
    return "" if item is None else f", item {item}"


def _tally(report: ReplayReport) -> str:
    return (
        f"Replayed {count(report.total, 'loop')}: "
        f"{report.same:,} same, {len(report.changed):,} changed, {len(report.needs_live):,} needs_live"
    )
