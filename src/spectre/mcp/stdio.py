"""Serving one client over standard input and output."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Any, TextIO, cast

import anyio
from mcp.server.stdio import stdio_server

from spectre.agent.forks import handling_stop_signals
from spectre.errors import Denied
from spectre.mcp.serving import Action, server_for
from spectre.runtime.runtime import AsyncRuntime


def take_input() -> TextIO:
    """Standard input, which operations and their subprocesses can then no longer read."""
    taken = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return open(taken, encoding="utf-8", errors="replace", closefd=False)  # a thread may be left reading it


async def serve(runtime: AsyncRuntime, instance: str, input: TextIO, output: TextIO, authoring: bool) -> None:
    """Until the client closes the input, a signal comes or the worker ends. It needs the main thread."""

    async def permit(action: Action) -> None:
        if action == "author" and not authoring:
            raise Denied("scripts are off, unless the server is started with --authoring", code="switched_off")

    async def answer() -> None:
        with open(output.fileno(), "w", encoding="utf-8", newline="\n", closefd=False) as wire:
            async with stdio_server(cast(Any, _lines_of(input)), anyio.wrap_file(wire)) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())

    server, events = server_for(runtime.instance(instance), permit), asyncio.get_running_loop()
    tasks = [asyncio.create_task(answer()), asyncio.create_task(runtime.wait_closed())]
    with handling_stop_signals(lambda *_: events.call_soon_threadsafe(tasks[0].cancel)):
        ended, left = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in left:
        task.cancel()
    for task in ended:
        try:
            if not task.cancelled():
                task.result()
        except* BrokenPipeError:
            pass  # the client has left


async def _lines_of(input: TextIO) -> AsyncIterator[str]:
    """The SDK's own reader cannot be cancelled."""
    while line := await asyncio.to_thread(input.readline):
        yield line
