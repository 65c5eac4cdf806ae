"""Commands that read and control loops. They drive none: a worker does that."""

import asyncio
from functools import partial
from typing import Annotated

from typer import Argument, Option

from spectre import Invalid, LoopSummary, Runtime
from spectre.cli.files import assignment, json_argument, optional_json, time_argument
from spectre.cli.interruption import Interruption
from spectre.cli.invocation import Invocation
from spectre.cli.options import (
    By,
    CreatedAfter,
    CreatedBefore,
    ErrorCode,
    IdPrefix,
    Labelled,
    LoopId,
    OfWork,
    RepeatEffects,
    Revision,
    Statuses,
    labels,
    statuses,
)
from spectre.cli.output import Styled
from spectre.cli.trees import tree_rows
from spectre.cli.views import coloured, entry_row, exit_status, show_advice, show_facts, show_loop, show_repair
from spectre.runtime.inspection import Inspector
from spectre.values.paths import MISSING
from spectre.views.advice import remark
from spectre.views.scripts import place
from spectre.views.text import clipped, when


def list_loops(
    cli: Invocation,
    status: Statuses = None,
    work: OfWork = None,
    parent: Annotated[str | None, Option(metavar="ID", help="The children of this loop, in place of roots.")] = None,
    label: Labelled = None,
    id_prefix: IdPrefix = None,
    error_code: ErrorCode = None,
    created_after: CreatedAfter = None,
    created_before: CreatedBefore = None,
    everywhere: Annotated[bool, Option("--all", help="Of every Instance.")] = False,
    attention: Annotated[
        bool, Option("--attention", help="Those blocked or awaiting a signal, on every Instance unless one is named.")
    ] = False,
    limit: Annotated[int, Option(min=1, help="The most to show.")] = 100,
    after: Annotated[str | None, Option(metavar="ID", help="The last loop of the page before.")] = None,
) -> None:
    """List loops, newest first."""
    if attention and status:
        raise Invalid("--attention chooses the statuses itself; leave out --status", code="usage")
    if everywhere and parent is not None:
        raise Invalid("--parent names a loop of one Instance; leave out --all", code="usage")
    across = everywhere or (attention and cli.named_instance is None and parent is None)
    with cli.runtime() as runtime:
        lister = runtime.loops if across else partial(runtime.instance(cli.instance_id).loops, parent=parent)

        def page(wanted: list[str] | None, awaiting: bool = False) -> list[LoopSummary]:
            return lister(
                status=statuses(wanted),
                work=work,
                awaiting_signal=awaiting,
                labels=labels(label),
                id_prefix=id_prefix,
                error_code=error_code,
                created_after=time_argument(created_after, "--created-after"),
                created_before=time_argument(created_before, "--created-before"),
                limit=limit + 1,
                after=after,
                newest_first=True,
            )

        found = page(["blocked"]) + page(None, awaiting=True) if attention else page(status)
        found.sort(key=lambda loop: (loop.created_at, loop.instance, loop.id), reverse=True)
        has_rerun = set() if cli.out.json else _with_reruns(runtime, found[:limit])
    cli.out.document(found[:limit])
    if not found:
        cli.out.say("No loops." if across else f"No loops on the Instance {cli.instance_id}. --all looks at every one.")
        return
    rows = [
        (
            each.instance,
            each.id,
            each.work,
            coloured(each.status),
            place(each),
            when(each.updated_at),
            ("(has a rerun) " if (each.instance, each.id) in has_rerun else "") + clipped(remark(each), 70),
        )
        for each in found[:limit]
    ]
    first = 0 if across else 1  # one Instance's list needs no column for it
    cli.out.table((row[first:] for row in rows), ("instance", "id", "work", "status", "node", "updated")[first:])
    if len(found) > limit:
        cli.out.aside.say("There are more: raise --limit, or give the last id to --after.")


def _with_reruns(runtime: Runtime, loops: list[LoopSummary]) -> set[tuple[str, str]]:
    """A loop stays failed after its rerun, so a list must say which ones have been dealt with."""
    keys = [(loop.instance, loop.id) for loop in loops if loop.status in ("failed", "stopped")]
    reruns = asyncio.run(Inspector(runtime).reruns(keys)) if keys else []
    return {key for key, ids in zip(keys, reruns, strict=True) if ids}


def show(cli: Invocation, id: LoopId) -> None:
    """Show a loop with its descendants, and what would move it on."""
    with cli.instance() as instance:
        view = instance.loop(id)
        cli.out.document(view)
        if not cli.out.json:
            show_facts(cli, view, whole=True)
            if view.children:
                cli.out.say("  ", Styled("tree", "dim"))
                cli.out.table(tree_rows(instance, view), indent="    ")
            show_advice(cli, view)
            show_repair(cli, view)


def history(
    cli: Invocation,
    id: LoopId,
    last: Annotated[int | None, Option(min=1, help="Only the last so many.")] = None,
    inputs: Annotated[bool, Option("--inputs", help="Add each call's input.")] = False,
) -> None:
    """Show all that happened to a loop."""
    with cli.instance() as instance:
        entries = instance.history(id, last=last, inputs=inputs)
    cli.out.document(entries)
    rows = ((Styled(when(entry.at), "dim"), str(entry.step or ""), *entry_row(entry)) for entry in entries)
    cli.out.table(rows, ("time", "step", "node", "event"))


def watch(
    cli: Invocation,
    id: LoopId,
    after: Annotated[str | None, Option(metavar="CURSOR", help="Go on after the entry that had this cursor.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", min=0, help="Leave after so long.")] = None,
) -> int:
    """Show what happens in a loop and its descendants, until it ends. With --json, each entry is a line."""
    with Interruption() as interruption, cli.instance() as instance:
        entries = instance.watch(id, after=after, timeout=timeout)
        while not cli.out.is_closed and (entry := interruption.wait(lambda: next(entries, None))):
            after = entry.cursor
            cli.out.json_line(entry)
            node, kind, details = entry_row(entry)
            cli.out.say(Styled(f"{when(entry.at)}  {entry.loop}  ", "dim"), node, "  ", kind, f"  {details}".rstrip())
        view = instance.loop(id)
    if after and not view.finished:
        cli.out.aside.say(f"It is {view.status}. To watch on: ", cli.command("watch", id, options=("--after", after)))
    return exit_status(view.status)


def pause(cli: Invocation, id: LoopId, by: By = None, expected_revision: Revision = None) -> None:
    """Start no more operations of a loop until it is resumed."""
    with cli.instance() as instance:
        show_loop(cli, instance.pause_loop(id, by=by, expected_revision=expected_revision))


def resume(
    cli: Invocation,
    id: LoopId,
    repeat_effects: RepeatEffects = False,
    by: By = None,
    expected_revision: Revision = None,
) -> None:
    """Let a paused loop go on."""
    with cli.instance(cli.agent_if_named) as instance:
        show_loop(
            cli, instance.resume_loop(id, repeat_effects=repeat_effects, by=by, expected_revision=expected_revision)
        )


def stop(cli: Invocation, id: LoopId, by: By = None, expected_revision: Revision = None) -> None:
    """End a loop, once the operations that it began are settled."""
    with cli.instance() as instance:
        show_loop(cli, instance.stop_loop(id, by=by, expected_revision=expected_revision))


def amend(
    cli: Invocation,
    id: LoopId,
    assignments: Annotated[list[str], Option("--set", metavar="PATH=JSON", help="A new value. May be repeated.")],
    repeat_effects: RepeatEffects = False,
    by: By = None,
    expected_revision: Revision = None,
) -> None:
    """Change a loop's state at its mutable paths, and resume it."""
    changes = dict(assignment(text, "--set", "PATH=JSON") for text in assignments)
    if len(changes) < len(assignments):
        raise Invalid("--set names one path twice", code="usage")
    with cli.instance(cli.agent_if_named) as instance:
        view = instance.update_and_resume_loop(
            id, changes, repeat_effects=repeat_effects, by=by, expected_revision=expected_revision
        )
    show_loop(cli, view)


def resolve(
    cli: Invocation,
    id: LoopId,
    result: Annotated[
        str | None, Option(metavar="JSON", help="It happened, with this result. Needs the Agent.")
    ] = None,
    error: Annotated[str | None, Option(metavar="TEXT", help="It did not happen: a code, or a message.")] = None,
    retry: Annotated[bool, Option("--retry", help="Run it again.")] = False,
    attempt_id: Annotated[str | None, Option(metavar="ID", help="Refuse unless this attempt is blocked.")] = None,
    by: By = None,
    expected_revision: Revision = None,
) -> None:
    """Say what became of the operation that blocks a loop."""
    value = MISSING if result is None else json_argument(result, "--result")
    with cli.instance(None if result is None else cli.agent) as instance:
        view = instance.resolve_loop(
            id,
            result=value,
            error=error,
            retry=retry,
            attempt_id=attempt_id,
            by=by,
            expected_revision=expected_revision,
        )
    show_loop(cli, view)


def signal(
    cli: Invocation,
    id: LoopId,
    name: Annotated[str, Argument(metavar="NAME", help="The signal.")],
    payload: Annotated[str | None, Option(metavar="JSON", help="Its payload; null by default.")] = None,
    signal_id: Annotated[str | None, Option(metavar="ID", help="Sending this id again changes nothing.")] = None,
    wait_id: Annotated[str | None, Option(metavar="ID", help="Answer only this wait.")] = None,
    by: By = None,
    expected_revision: Revision = None,
) -> None:
    """Answer a loop's wait, now or when it gets there."""
    value = optional_json(payload, "--payload")
    with cli.instance() as instance:
        view = instance.signal_loop(
            id, name, value, signal_id=signal_id, wait_id=wait_id, by=by, expected_revision=expected_revision
        )
    show_loop(cli, view)
