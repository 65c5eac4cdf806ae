"""Pinning the tools of MCP servers, and being one."""

import asyncio
from contextlib import AsyncExitStack
from difflib import unified_diff
from typing import TYPE_CHECKING, Annotated

from typer import Option

from spectre import AsyncRuntime, Context, NotFound
from spectre.agent.context import Report
from spectre.cli.files import save
from spectre.cli.interruption import Interruption, must_exit
from spectre.cli.invocation import Invocation, explaining_lifespan_errors
from spectre.cli.options import LEASE_MS, LeaseMs
from spectre.cli.output import Styled
from spectre.cli.views import DONE, FAILED
from spectre.worker.event_loop import run_event_loop

if TYPE_CHECKING:
    from spectre.mcp.pins import Pin
    from spectre.mcp.remote import Remote

_COLOURS = {"+": "green", "-": "red"}


def pin(
    cli: Invocation,
    check: Annotated[bool, Option("--check", help="Write nothing, and exit with 1 if a tool has changed.")] = False,
) -> int:
    """Write the schemas and descriptions of the Agent's MCP tools to their pinned files, and show what changed."""
    from spectre.mcp.pins import pinning, read_pins, text_of
    from spectre.mcp.tools import remotes_of

    with pinning():
        remotes = remotes_of(cli.agent)
    if not remotes:
        raise NotFound("the Agent has no MCP tools; register some with spectre.mcp.add_tools", code="no_tools")
    report = {}
    for remote, found in zip(remotes, asyncio.run(_fetch(cli, remotes)), strict=True):
        changes = _show_changes(cli, remote, read_pins(remote.pinned), found)
        report[remote.name] = {"file": str(remote.pinned), "changes": changes}
        if changes and not check:
            save(str(remote.pinned), text_of(found), mode=0o644)
        cli.out.say(f"{remote.pinned} {'is up to date' if not changes else 'is out of date' if check else 'written'}.")
    cli.out.document({"servers": report})
    return FAILED if check and any(each["changes"] for each in report.values()) else DONE


def serve(
    cli: Invocation,
    authoring: Annotated[bool, Option("--authoring", help="Also let the client write and run scripts.")] = False,
    lease_ms: LeaseMs = LEASE_MS,
) -> None:
    """Offer the Instance's Works to an MCP client over standard input and output, and drive the Agent's loops."""
    from spectre.mcp.stdio import serve as answer
    from spectre.mcp.stdio import take_input

    input = take_input()

    async def run(runtime: AsyncRuntime) -> None:
        async with AsyncExitStack() as stack:
            with explaining_lifespan_errors():
                await stack.enter_async_context(runtime)
            cli.out.answered = True  # from here on the output is the client's, and a refusal goes to standard error
            await answer(runtime, cli.instance_id, input, cli.out.stream, authoring)

    must_exit.set()
    with Interruption():  # a client that has closed the input soon sends SIGTERM, while calls may still be finishing
        run_event_loop(run(AsyncRuntime(cli.agent, cli.store, lease_ms=lease_ms)))


async def _fetch(cli: Invocation, remotes: list["Remote"]) -> list[dict[str, "Pin"]]:
    async with AsyncExitStack() as stack:
        deps = None
        if any(remote.needs_context for remote in remotes):
            with explaining_lifespan_errors():
                deps = await stack.enter_async_context(cli.agent.dependencies(None))
        ctx = Context(deps, "pin", 0, 1, "", cli.instance_id, (), lambda signal: "", Report())
        return [await remote.fetch(ctx) for remote in remotes]


def _show_changes(cli: Invocation, remote: "Remote", old: dict[str, "Pin"], new: dict[str, "Pin"]) -> dict[str, str]:
    from spectre.mcp.pins import text_of

    changes = {}
    for tool in sorted(old.keys() | new.keys()):
        if tool in old and tool in new and not old[tool].differences(new[tool]):
            continue
        changes[tool] = "added" if tool not in old else "removed" if tool not in new else "changed"
        cli.out.say(Styled(f"{changes[tool]:<8}", "bold"), f"{remote.name}.{tool}")
        if changes[tool] == "changed":
            before, after = (text_of({tool: pins[tool]}).splitlines() for pins in (old, new))
            for line in list(unified_diff(before, after, lineterm=""))[2:]:
                cli.out.say("  ", Styled(line, _COLOURS.get(line[0], "dim")))
    return changes
