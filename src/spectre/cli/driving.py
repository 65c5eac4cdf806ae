"""Commands that start loops, and drive them."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Annotated

from typer import Argument, Option

from spectre import Instance, Invalid, LoopSummary, LoopView, NotFound, Observer
from spectre.cli.files import AuthoredFile, json_argument, optional_json, program_in
from spectre.cli.interruption import Interruption
from spectre.cli.invocation import Invocation
from spectre.cli.options import LEASE_MS, By, Context, File, Generation, Input, Labelled, LeaseMs, NewId, Work, labels
from spectre.cli.output import Styled
from spectre.cli.progress import LoopProgress
from spectre.cli.views import coloured, exit_status, show_advice, show_loop
from spectre.views.advice import remark, remedy
from spectre.views.history import HistoryEntry
from spectre.views.scripts import place
from spectre.views.text import clipped

_CLOSING = "Stopping: operations in flight get a few seconds to finish. Interrupt again to leave at once."
_STATUS_PHRASES = {"waiting": "began to wait", "blocked": "became blocked"}


def run(
    cli: Invocation,
    file: File,
    input: Input = None,
    id: NewId = None,
    work: Work = None,
    label: Labelled = None,
    by: By = None,
    context: Context = None,
    lease_ms: LeaseMs = LEASE_MS,
) -> int:
    """Start a loop, or continue the one with this id, and drive it until it ends or must wait."""
    document = _file_to_run(cli, file).load(cli.agent)
    work_id = program_in(document, work).id
    given, values = json_argument("{}" if input is None else input, "--input"), optional_json(context, "--context")

    def begin(instance: Instance) -> LoopView:
        wanted = given
        if input is None and id is not None:
            with suppress(NotFound):
                wanted = instance.loop(id).input
        return instance.start(document, wanted, id=id, work_id=work_id, context=values, labels=labels(label), by=by)

    return _drive(cli, begin, lease_ms, create=True)


def _file_to_run(cli: Invocation, name: str) -> AuthoredFile:
    if name != "-" and "." not in name and not os.path.exists(name):
        command = cli.command("start", name, needs_agent=True)
        raise Invalid.at("", "unreadable", f"there is no file {name!r}; to start an installed Work, use `{command}`")
    return AuthoredFile(name)


def start(
    cli: Invocation,
    work: Annotated[str, Argument(metavar="WORK", help="Its name, as `spectre works` lists it.")],
    input: Input = None,
    id: Annotated[str | None, Option(metavar="ID", help="The loop's id. One id starts one loop.")] = None,
    label: Labelled = None,
    by: By = None,
    context: Context = None,
) -> None:
    """Start an installed Work, and leave its loop to a worker."""
    given, values = json_argument("{}" if input is None else input, "--input"), optional_json(context, "--context")
    with cli.instance(cli.agent) as instance:
        show_loop(cli, instance.start(work, given, id=id, context=values, labels=labels(label), by=by))


def send(
    cli: Invocation,
    text: Annotated[str, Argument(metavar="TEXT", help="The message.")],
    id: NewId = None,
    label: Labelled = None,
    by: By = None,
    meta: Annotated[str | None, Option(metavar="JSON", help="What routes read as input.meta.")] = None,
    context: Context = None,
    scope: Annotated[str | None, Option(help="Leave out Skills that have only other scopes.")] = None,
    expected_generation: Generation = None,
    lease_ms: LeaseMs = LEASE_MS,
) -> int:
    """Route a message through the active Definition, and drive the loop that it starts."""
    meta_value, values = optional_json(meta, "--meta"), optional_json(context, "--context")

    def begin(instance: Instance) -> LoopView:
        materialization = instance.materialize(
            text, meta=meta_value, context=values, scope=scope, expected_generation=expected_generation
        )
        return instance.start_execution(materialization, id=id, labels=labels(label), by=by)

    return _drive(cli, begin, lease_ms, create=False)


def _drive(cli: Invocation, begin: Callable[[Instance], LoopView], lease_ms: int, create: bool) -> int:
    agent, progress, live = cli.agent, LoopProgress(), sys.stderr.isatty()
    observers = [progress] if live else []
    with (
        Interruption() as interruption,
        cli.runtime(agent, create=create, drive="own", lease_ms=lease_ms, observers=observers) as runtime,
    ):
        instance = runtime.instance(cli.instance_id)
        view = begin(instance)
        if view.status == "running" and view.usage.attempts:
            progress.status_text = f"{view.id}: it is taken over once its last worker's lease has run out"
        if view.error is None:  # do not wait for a loop whose operations this Agent lacks
            with progress.shown() if live else nullcontext():
                view = interruption.wait(lambda: instance.wait_loop(view.id)) or view
        if interruption.happened:
            cli.out.aside.say(_CLOSING)
    if interruption.happened and cli.store != ":memory:":
        with cli.instance() as instance:  # closing may have committed one more result
            view = instance.loop(view.id)
    show_loop(cli, view)
    return exit_status(view.status)


def worker(
    cli: Invocation,
    until_idle: Annotated[bool, Option("--until-idle", help="End once no loop is running.")] = False,
    lease_ms: LeaseMs = LEASE_MS,
    concurrency: Annotated[int, Option(min=1, help="The most loops to drive at once.")] = 100,
    memory_mb: Annotated[int, Option(min=1, help="The most memory for the values of those loops.")] = 1_024,
    grace_ms: Annotated[int, Option(min=0, help="How long operations in flight get to finish at the end.")] = 10_000,
) -> None:
    """Drive the Agent's loops on every Instance, and recover those whose worker died."""
    agent, log = cli.agent, WorkerLog(cli)
    with (
        Interruption() as interruption,
        cli.runtime(
            agent,
            create=True,
            drive="all",
            lease_ms=lease_ms,
            concurrency=concurrency,
            memory_mb=memory_mb,
            grace_ms=grace_ms,
            observers=[log],
        ) as runtime,
    ):
        if not until_idle:
            cli.out.aside.say(f"Driving the loops of {agent.name}. Ctrl-C ends this worker.")
        interruption.wait(runtime.wait_idle if until_idle else runtime.wait_closed)
        if interruption.happened:
            cli.out.aside.say(_CLOSING)
    cli.out.document({"loops": dict(log.status_counts), "interrupted": interruption.happened})
    tally = ", ".join(
        f"{number:,} {_STATUS_PHRASES.get(status, status)}" for status, number in log.status_counts.items()
    )
    cli.out.say(f"Done: {tally or 'no loop finished, blocked or began to wait'}.")


class WorkerLog(Observer):
    """An observer that prints a line each time a loop ends, blocks, pauses or begins to wait."""

    def __init__(self, cli: Invocation) -> None:
        self.cli = cli
        self.status_counts: Counter[str] = Counter()

    def committed(self, loop: LoopSummary, entries: Sequence[HistoryEntry]) -> None:
        if loop.status == "running" or not any(entry.kind in (loop.status, "arrived") for entry in entries):
            return
        self.status_counts[loop.status] += 1
        name = Styled(f"{loop.instance}/", "dim"), Styled(loop.id, "bold")
        reason = f" ({clipped(text, 300)})" if (text := remark(loop)) else ""
        self.cli.out.say(*name, " ", coloured(loop.status), f" at {place(loop)} in {loop.work}{reason}")
        if loop.status == "blocked" or remedy(loop) in ("signal", "approve"):
            show_advice(self.cli, loop)
