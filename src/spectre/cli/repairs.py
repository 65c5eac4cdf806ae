"""Commands that rerun loops, and erase them."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

from typer import Argument, Option

from spectre import Invalid, Runtime
from spectre.cli.files import json_argument, time_argument
from spectre.cli.invocation import Invocation
from spectre.cli.options import (
    By,
    CreatedAfter,
    CreatedBefore,
    ErrorCode,
    IdPrefix,
    Labelled,
    OfWork,
    RepeatEffects,
    Statuses,
    labels,
    statuses,
)
from spectre.cli.output import Output, Styled
from spectre.cli.progress import progress_bar
from spectre.cli.views import DONE, REFUSED, show_loop
from spectre.values.paths import MISSING
from spectre.views.filters import Filters
from spectre.views.repairs import ErasureReport, RerunReport
from spectre.views.text import clipped, count

DryRun = Annotated[bool, Option("--dry-run", help="Only say what it would do.")]
_MOST_SHOWN = 20


def rerun(
    cli: Invocation,
    id: Annotated[
        str | None, Argument(metavar="[ID]", help="The loop's id. Leave it out to choose by filters.")
    ] = None,
    from_step: Annotated[
        str | None, Option(metavar="STEP", help="A step's number, or a node; by default the step that failed.")
    ] = None,
    result: Annotated[str | None, Option(metavar="JSON", help="That step's result. It goes on after it.")] = None,
    new_id: Annotated[str | None, Option(metavar="ID", help="The new loop's id.")] = None,
    status: Statuses = None,
    work: OfWork = None,
    label: Labelled = None,
    id_prefix: IdPrefix = None,
    error_code: ErrorCode = None,
    created_after: CreatedAfter = None,
    created_before: CreatedBefore = None,
    everywhere: Annotated[bool, Option("--all", help="On every Instance.")] = False,
    limit: Annotated[int | None, Option(min=1, help="Start only so many, on each Instance.")] = None,
    dry_run: DryRun = False,
    repeat_effects: RepeatEffects = False,
    by: By = None,
) -> int:
    """Start a new loop from the state before a step of a finished one, or of each failed one that filters choose."""
    filters = Filters(
        status=statuses(status),
        work=work,
        labels=labels(label),
        id_prefix=id_prefix,
        error_code=error_code,
        created_after=time_argument(created_after, "--created-after"),
        created_before=time_argument(created_before, "--created-before"),
    )
    if id is not None:
        if any(filters.values()) or everywhere or limit or dry_run:
            raise Invalid("filters, --all, --limit and --dry-run are for many loops; leave out the ID", code="usage")
        step = int(from_step) if from_step and from_step.isdecimal() and len(from_step) < 20 else from_step
        value = MISSING if result is None else json_argument(result, "--result")
        with cli.instance(cli.agent) as instance:
            view = instance.rerun_loop(
                id, from_step=step, new_id=new_id, repeat_effects=repeat_effects, result=value, by=by
            )
        show_loop(cli, view)
        return DONE
    if not any(filters.values()) or (from_step, result, new_id) != (None, None, None):
        raise Invalid("give a loop's ID or, for many loops, only filters such as --status failed", code="usage")
    with cli.runtime(cli.agent) as runtime, progress_bar() as show:
        reports = {
            name: runtime.instance(name).rerun_loops(
                dry_run=dry_run,
                repeat_effects=repeat_effects,
                limit=limit,
                by=by,
                progress=partial(_advance, show, name),
                **filters,
            )
            for name in (_instances(runtime) if everywhere else [cli.instance_id])
        }
    found = {name: report for name, report in reports.items() if report.total}
    cli.out.document(found if everywhere else reports[cli.instance_id])
    if not found:
        _show_no_match(cli, everywhere)
        return DONE
    return _show_reruns(cli.out, reports, dry_run)


def _advance(show: Callable[[str, int, int], None], instance: str, so_far: RerunReport) -> None:
    show(instance, len(so_far.loops), so_far.total)


def _instances(runtime: Runtime) -> Iterator[str]:
    after = ""
    while page := runtime.instances(after=after):
        yield from page
        after = page[-1]


def _show_reruns(out: Output, reports: dict[str, RerunReport], dry_run: bool) -> int:
    told = [(f"{name}/{each.id}", each) for name, report in reports.items() for each in report.loops]
    tally = Counter(each.outcome for _, each in told)
    verbs = ("Would rerun", "refuse") if dry_run else ("Reran", "refused")
    out.say(
        f"{verbs[0]} {count(tally['rerun'], 'loop')} and {verbs[1]} {tally['refused']:,}; "
        f"{tally['already_rerun']:,} already had a rerun."
    )
    refused = [(name, each) for name, each in told if each.outcome == "refused"]
    rows = (
        (name, Styled(str(each.code), "red"), clipped(str(each.message), 200)) for name, each in refused[:_MOST_SHOWN]
    )
    out.table(rows, indent="  ")
    if len(refused) > _MOST_SHOWN:
        out.say(f"  and {len(refused) - _MOST_SHOWN:,} more; --json has them all")
    if tally["rerun"] and not dry_run:
        out.say("A worker drives them.")
    return REFUSED if refused else DONE


def erase(
    cli: Invocation,
    id: Annotated[str | None, Argument(metavar="[ID]", help="The loop's id. Leave it out to choose by labels.")] = None,
    label: Labelled = None,
    everywhere: Annotated[bool, Option("--all", help="On every Instance.")] = False,
    dry_run: DryRun = False,
    by: By = None,
) -> int:
    """Stop and remove loops, with their descendants and reruns. Their ids stay taken."""
    if everywhere and (id is not None or not label):
        raise Invalid("--all chooses by --label alone, since an ID names a loop of one Instance", code="usage")
    with cli.runtime() as runtime:
        reports = {
            name: runtime.instance(name).erase_loops(id=id, labels=labels(label), dry_run=dry_run, by=by)
            for name in (_instances(runtime) if everywhere else [cli.instance_id])
        }
    found = {name: report for name, report in reports.items() if report.erased or report.schedules or report.kept}
    cli.out.document(found if everywhere else reports[cli.instance_id])
    for name, report in found.items():
        _show_erasure(cli.out, name, report)
    if not found:
        _show_no_match(cli, everywhere)
    return REFUSED if any(report.kept for report in found.values()) else DONE


def _show_erasure(out: Output, instance: str, report: ErasureReport) -> None:
    verb, loops = "Would erase" if report.dry_run else "Erased", count(len(report.erased), "loop")
    schedules = f" and {count(len(report.schedules), 'schedule')}" if report.schedules else ""
    out.say(f"{verb} {loops}{schedules} on the Instance {instance}.")
    for name in [*report.erased, *(f"the schedule {each}" for each in report.schedules)] if report.dry_run else ():
        out.say("  ", name)
    if report.kept:
        out.say("It would keep:" if report.dry_run else "It kept:")
        out.table(((each.id, Styled(each.code, "yellow"), each.message) for each in report.kept), indent="  ")


def _show_no_match(cli: Invocation, everywhere: bool) -> None:
    """It names the Instance, since one that was forgotten looks just like one with nothing left to do."""
    where = "any Instance." if everywhere else f"the Instance {cli.instance_id}. --all looks at every one."
    cli.out.say(f"No loop matches on {where}")
