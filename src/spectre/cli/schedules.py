"""The commands under `spectre schedule`."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Annotated

from typer import Argument, Option

from spectre import Invalid
from spectre.cli.files import json_argument, optional_json
from spectre.cli.invocation import Invocation
from spectre.cli.options import Context, Input, Labelled, labels
from spectre.cli.output import Output, Piece, Styled, brief
from spectre.errors import quote
from spectre.schedules.views import MissedTicks, ScheduleView
from spectre.views.text import count

ScheduleId = Annotated[str, Argument(metavar="ID", help="The schedule's id.")]
_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_STYLES = {"active": "green", "paused": "yellow", "damaged": "red"}


def list_schedules(
    cli: Invocation,
    limit: Annotated[int, Option(min=1, help="The most schedules to list.")] = 100,
    after: Annotated[str, Option(metavar="ID", help="Begin after this schedule.")] = "",
) -> None:
    """List the Instance's schedules with their next times. `spectre schedule` alone does this too."""
    with cli.instance() as instance:
        found = instance.schedules(limit=limit + 1, after=after)
    cli.out.document(found[:limit])
    if not found:
        cli.out.say(f"{cli.instance_id} has no {'more schedules' if after else 'schedule'}.")
        return
    cli.out.table(map(_row, found[:limit]), ("schedule", "status", "work", "when", "next times"))
    if len(found) > limit:
        more = cli.command("schedule list", options=("--after", found[limit - 1].id))
        cli.out.say("For more: ", Styled(more, "cyan"))


def set_schedule(
    cli: Invocation,
    id: ScheduleId,
    work: Annotated[str, Argument(metavar="WORK", help="A Work of the active Definition.")],
    input: Input = None,
    cron: Annotated[str | None, Option(metavar="LINE", help="Five fields, such as '30 2 * * MON-FRI'.")] = None,
    every: Annotated[str | None, Option(metavar="PERIOD", help="Such as 500ms, 30s, 15m, 6h or 1d.")] = None,
    timezone: Annotated[str, Option(metavar="ZONE", help="Such as Europe/Berlin.")] = "UTC",
    allow_overlap: Annotated[bool, Option("--allow-overlap", help="Tick though the last loop is unfinished.")] = False,
    no_catch_up: Annotated[bool, Option("--no-catch-up", help="After an outage, wait for the next tick.")] = False,
    context: Context = None,
    label: Labelled = None,
) -> None:
    """Start a Work at each tick, or change a schedule. A worker must be running."""
    if (cron is None) == (every is None):
        raise Invalid("give exactly one of --cron and --every", code="usage")
    with cli.instance(cli.agent) as instance:
        view = instance.set_schedule(
            id,
            work,
            json_argument("{}" if input is None else input, "--input"),
            cron=cron,
            every_ms=None if every is None else _period_ms(every),
            timezone=timezone,
            overlap="allow" if allow_overlap else "skip",
            catch_up=not no_catch_up,
            context=optional_json(context, "--context"),
            labels=labels(label),
        )
    _show(cli.out, view)


def show_schedule(cli: Invocation, id: ScheduleId) -> None:
    """Show a schedule's next times, and the ticks that started no loop."""
    with cli.instance() as instance:
        _show(cli.out, instance.schedule(id))


def pause_schedule(cli: Invocation, id: ScheduleId) -> None:
    """Start no more loops until the schedule is resumed."""
    with cli.instance() as instance:
        _show(cli.out, instance.pause_schedule(id))


def resume_schedule(cli: Invocation, id: ScheduleId) -> None:
    """Go on with the next tick."""
    with cli.instance() as instance:
        _show(cli.out, instance.resume_schedule(id))


def remove_schedule(cli: Invocation, id: ScheduleId) -> None:
    """Remove a schedule. Its loops stay."""
    with cli.instance() as instance:
        instance.remove_schedule(id)
    cli.out.document({"removed": id})
    cli.out.say(f"Removed the schedule {id}.")


COMMANDS: dict[str, Callable[..., None]] = {
    "list": list_schedules,
    "set": set_schedule,
    "show": show_schedule,
    "pause": pause_schedule,
    "resume": resume_schedule,
    "remove": remove_schedule,
}


def _period_ms(text: str) -> int:
    if period := re.fullmatch(r"([0-9]{1,15}) ?(ms|[smhd])", text):
        return int(period[1]) * _UNITS[period[2]]
    raise Invalid(f"--every takes a period such as 30s, 15m, 6h or 1d, not {quote(text)}", code="usage")


def _when(view: ScheduleView) -> str:
    if not view.every_ms:
        return f"{view.cron} in {view.timezone}"
    unit = next(unit for unit, size in _UNITS.items() if view.every_ms % size == 0)
    return f"every {view.every_ms // _UNITS[unit]}{unit}"


def _time(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S %Z}"


def _status(view: ScheduleView) -> Styled:
    return Styled(view.status, _STYLES[view.status])


def _row(view: ScheduleView) -> tuple[Piece, ...]:
    if view.error:
        return view.id, _status(view), "", "", view.error
    times = ", ".join(map(_time, view.next_times[:2])) if view.status == "active" else ""
    return view.id, _status(view), view.work, _when(view), times


def _missed(ticks: MissedTicks) -> str:
    number = "over 1,000 ticks" if ticks.count is None else count(ticks.count, "tick")
    until = "" if ticks.count == 1 else f" to {_time(ticks.last_at)}"
    return f"{number}, {_time(ticks.first_at)}{until}: {ticks.message} ({ticks.code})"


def _show(out: Output, view: ScheduleView) -> None:
    out.document(view)
    out.say(Styled(view.id, "bold"), " is ", _status(view))
    if view.error:
        out.say(f"  {view.error}; set it again, or remove it")
        return
    rows = [("starts", f"{view.work} with {brief(view.input)}"), ("when", _when(view))]
    label = "next" if view.status == "active" else "if resumed"
    rows += [("" if index else label, _time(time)) for index, time in enumerate(view.next_times)]
    if view.last_loop:
        rows.append(("started", f"{count(view.started, 'loop')}, last {view.last_loop}"))
    rows += [(ticks.outcome, _missed(ticks)) for ticks in view.missed]
    out.table(((Styled(name, "dim"), text) for name, text in rows), indent="  ")
