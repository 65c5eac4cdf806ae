"""Loops as people read them, with the commands that move them on."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import assert_never

from spectre import LoopSummary, LoopView
from spectre.cli.invocation import Invocation
from spectre.cli.output import Piece, Styled, brief
from spectre.values.portable import Value
from spectre.views.advice import remark, remedy
from spectre.views.history import HistoryEntry
from spectre.views.scripts import place, plain, plain_key
from spectre.views.summaries import WaitingFor
from spectre.views.text import clipped, count, duration, when

DONE, FAILED, REFUSED, UNFINISHED = range(4)
"""The exit statuses."""

_MOST_VISITS, _MOST_CALLS = 5, 20
_VALUE_WIDTH, _INPUT_WIDTH = 500, 2_000
_COLOURS = {
    "green": ("completed", "result", "approved", "child_completed"),
    "red": ("failed", "stopped", "error", "invalid_result", "formula_failed", "rejected", "child_failed"),
    "yellow": ("blocked", "waiting", "paused", "unknown", "reconciling"),
    "cyan": ("running",),
    "dim": ("arrived", "computed", "intent"),
}


def exit_status(status: str) -> int:
    return {"completed": DONE, "failed": FAILED, "stopped": FAILED}.get(status, UNFINISHED)


def coloured(word: str) -> Styled:
    """A status, or the kind of a history entry."""
    return Styled(word, next((colour for colour, words in _COLOURS.items() if word in words), ""))


def tally(by_status: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {status}" for status, number in by_status.items() if number > 0)


def show_loop(cli: Invocation, view: LoopView) -> None:
    cli.out.document(view)
    if not cli.out.json:
        show_facts(cli, view)
        show_advice(cli, view)


def show_facts(cli: Invocation, view: LoopView, *, whole: bool = False) -> None:
    out, usage = cli.out, view.usage
    out.say(Styled(view.id, "bold"), " ", coloured(view.status), f" at {place(view)} in {view.work}")
    facts = {"waiting" if (view.waiting or view.queued) and not view.error else "reason": clipped(remark(view), 2_000)}
    if view.error and view.error.details is not None and view.status != "blocked":
        facts["details"] = brief(view.error.details, _VALUE_WIDTH)
    is_tagged = view.variables is not None and view.work.startswith("_")  # a `def` that runs as a child
    if whole:
        facts["input"] = brief(plain(view.input) if is_tagged else view.input, _VALUE_WIDTH)
    if whole and view.variables is None:
        facts["state"] = brief(view.state, _VALUE_WIDTH)
    if view.status == "completed":
        facts["output"] = brief(plain(view.output) if is_tagged else view.output, _VALUE_WIDTH)
    facts |= {"rerun of": view.rerun_of or "", "reruns": clipped(", ".join(view.reruns), _VALUE_WIDTH)}
    facts["used"] = (
        f"{count(usage.steps, 'step')}, {count(usage.attempts, 'attempt')}, "
        f"cost {usage.cost:f}, {duration(usage.duration_ms)}"
    )
    facts |= {"parent": view.parent or "", "children": tally(view.children)}
    if whole:
        facts["labels"] = " ".join(f"{name}={text}" for name, text in view.labels.items())
        facts |= {"instance": view.instance, "definition": view.definition_ref, "revision": str(view.revision)}
        facts |= {"created": when(view.created_at), "updated": when(view.updated_at)}
    out.table(([Styled(name, "dim"), text] for name, text in facts.items() if text), indent="  ")
    if whole and view.variables:
        out.say("  ", Styled("variables", "dim"))
        for name, value in view.variables.items():
            out.say(f"    {name} = {brief(value, _VALUE_WIDTH)}")


def show_advice(cli: Invocation, loop: LoopSummary) -> None:
    for sentence, command in _advice(replace(cli, named_instance=loop.instance), loop):
        cli.out.say(sentence)
        if command:
            cli.out.say("  ", Styled(command, "cyan"))


def show_repair(cli: Invocation, view: LoopView) -> None:
    """For a failed root that nobody has rerun."""
    if view.status != "failed" or view.parent or view.reruns:
        return
    if view.error and view.error.code == "exception":
        cli.out.say("A worker logs the traceback to the logger `spectre`, at DEBUG.")
    cli.out.say("Once the cause is mended, to go on from the step that failed:")
    cli.out.say("  ", Styled(cli.command("rerun", view.id, needs_agent=True), "cyan"))


def _advice(cli: Invocation, loop: LoopSummary) -> Iterator[tuple[str, str]]:
    if loop.stopping:
        yield "It is stopping, and ends once its visits are settled.", ""
    match needed := remedy(loop):
        case "resolve":
            assert loop.error is not None
            details = loop.error.details
            yield from _resolutions(cli, loop, details["operation"], details["visits"])
            for late in details.get("late_results", ()):
                answer = f"{late['kind']} {brief(late.get('value'))}"
                yield f"Attempt {late['attempt_id']} answered late, with {answer}.", ""
        case "child":
            pass
        case "stop":
            yield "To end it:", cli.command("stop", loop.id)
        case "mend":
            yield "Once that is mended:", cli.command("resume", loop.id)
            yield "To end it:", cli.command("stop", loop.id)
        case "resume":
            yield "To let it go on:", cli.command("resume", loop.id)
        case "signal":
            assert loop.waiting is not None
            for name, wait_id in loop.waiting.wait_ids.items():
                command = cli.command("signal", loop.id, name, options=("--wait-id", wait_id, "--payload", "JSON"))
                yield f"To answer it with {name}:" if loop.waiting.signals else "To answer it:", command
        case "approve":
            assert loop.waiting is not None
            yield from _approvals(cli, loop.id, loop.waiting)
        case "permit":
            yield "A worker takes it on when its turn at the throttle comes.", ""
            yield "If a worker died during a call, that call keeps its permit until its operation's timeout.", ""
        case "quota":
            yield "It goes on when the quota has room. To see or change that:", cli.command("quota")
        case "worker":
            flags = ("--until-idle",) if loop.status == "running" else ()
            yield "It needs a worker. If none is running:", cli.command("worker", options=flags, needs_agent=True)
        case None:
            pass
        case _:
            assert_never(needed)
    if needed not in ("signal", "approve"):  # or else it stands for its one descendant that waits
        for id in loop.attention[:_MOST_VISITS]:
            yield "This descendant needs a person:", cli.command("show", id)
        if loop.attention[_MOST_VISITS:]:
            yield "To find the others:", cli.command("list", options=("--attention",))


def _approvals(cli: Invocation, id: str, waiting: WaitingFor) -> Iterator[tuple[str, str]]:
    """It says when it has left something out, since an approval covers that too."""
    shown = [(call, brief(call.input, _INPUT_WIDTH + 1)) for call in waiting.calls[:_MOST_CALLS]]
    for call, input in shown:
        yield f"It would call {call.operation} with {input}", ""
    if others := len(waiting.calls) + waiting.more_calls - len(shown):
        yield f"To read {count(others, 'more call')}:", cli.command("show", id, options=("--json",))
    elif any(len(input) > _INPUT_WIDTH for _, input in shown):
        yield "To read all of the input:", cli.command("show", id, options=("--json",))
    yield "To approve:", cli.command("approve", id, options=("--wait-id", waiting.wait_id))
    yield "To reject:", cli.command("reject", id, options=("--wait-id", waiting.wait_id, "--reason", "TEXT"))


def _resolutions(
    cli: Invocation, loop: LoopSummary, operation: str, visits: list[dict[str, str]]
) -> Iterator[tuple[str, str]]:
    for visit in visits[:_MOST_VISITS]:

        def resolve(*how: str, attempt_id: str = visit["attempt_id"]) -> str:
            options = ("--attempt-id", attempt_id, *how)
            return cli.command("resolve", loop.id, options=options, needs_agent="--result" in how)

        item = "" if visit["item"] is None else f" for item {visit['item']}"
        yield f"Find out what {operation} did{item}. Its idempotency key is {visit['idempotency_key']}.", ""
        if len(visits) == 1 and loop.error and loop.error.code == "invalid_result":
            yield "It happened, so give the result that it should have had:", resolve("--result", "JSON")
            yield "If you have undone it:", resolve("--error", "undone")
            continue
        yield "If it happened, give its result:", resolve("--result", "JSON")
        yield "If it did not, and is not to be tried again:", resolve("--error", "not_applied")
        if not loop.stopping:
            yield "To run it again:", resolve("--retry")
    if len(visits) > _MOST_VISITS:
        yield f"Another {count(len(visits) - _MOST_VISITS, 'item')} must be resolved after these.", ""


def _computed(values: dict[str, list[Value]]) -> str:
    return ", ".join(f"{field} = {brief(own[0] if len(own) == 1 else own)}" for field, own in values.items())


def entry_row(entry: HistoryEntry) -> list[Piece]:
    item = "" if entry.item is None else f"[{entry.item}]"
    code = None if entry.code == entry.kind else entry.code
    value = plain(entry.value) if entry.line and entry.kind in ("computed", "child_completed") else entry.value
    if entry.line and entry.kind == "computed" and "key" in value:
        value["key"] = [plain_key(key) for key in value["key"]]
    given = plain(entry.input) if entry.line and entry.work else entry.input
    details = [
        f"{entry.operation or entry.work or ''}{item}",
        entry.child,
        given is not None and f"with {brief(given, _VALUE_WIDTH)}",
        ": ".join(dict.fromkeys(filter(None, [code, clipped(entry.message or "", 200)]))),
        _computed(value) if entry.kind == "computed" else value is not None and brief(value),
        entry.by and f"by {entry.by}",
        entry.duration_ms and f"({duration(entry.duration_ms)})",
    ]
    return [place(entry), coloured(entry.kind), " ".join(part for part in details if isinstance(part, str) and part)]
