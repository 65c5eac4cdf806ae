"""An Instance as an MCP server. No tool signals, approves or resolves: a model cannot answer for a person."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.metadata import version
from typing import Any, Literal, TypeAlias

from mcp import MCPError
from mcp.server import Server
from mcp.types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    CallToolRequestParams,
    CallToolResult,
    ListToolsResult,
    PaginatedRequestParams,
    Tool,
)

from spectre.errors import Conflict, Denied, Invalid, SpectreError, nearest, quote
from spectre.mcp import answers, listing
from spectre.mcp.listing import CHECK_SCRIPT, DESCRIBE_OPERATIONS, GET_LOOP, RUN_SCRIPT
from spectre.runtime.instance import AsyncInstance
from spectre.skills.works import WorkView
from spectre.values.portable import Value
from spectre.views.summaries import LoopView

Action: TypeAlias = Literal["read", "start", "author"]
Permit: TypeAlias = Callable[[Action], Awaitable[object]]
"""Raises `Denied` unless the caller may do this."""
Arguments: TypeAlias = dict[str, Value]

_FOR_A_WORK: list[Action] = ["start", "read"]
_OWN_TOOLS: dict[str, tuple[Tool, list[Action]]] = {
    GET_LOOP.name: (GET_LOOP, ["read"]),
    DESCRIBE_OPERATIONS.name: (DESCRIBE_OPERATIONS, ["author"]),
    CHECK_SCRIPT.name: (CHECK_SCRIPT, ["author"]),
    RUN_SCRIPT.name: (RUN_SCRIPT, ["author", *_FOR_A_WORK]),
}
_INSTRUCTIONS = (
    "Each call here starts a durable run, under the host's rules. Give every run its own id. If a call is cut off, "
    "send it again with the same id: nothing is done twice."
)
_version = cache(version)


def server_for(instance: AsyncInstance, permit: Permit) -> Server[Any]:
    offer = _Offer(instance, permit)
    return Server(
        "spectre",
        version=_version("spectre-runtime"),
        instructions=_INSTRUCTIONS,
        on_list_tools=offer.list_tools,
        on_call_tool=offer.call_tool,
        get_tool_input_schema=lambda _: None,  # otherwise the SDK lists the tools again for each call
    )


class _Offer:
    """The SDK checks neither a tool's name nor its arguments, so that is done here."""

    def __init__(self, instance: AsyncInstance, permit: Permit) -> None:
        self._instance, self._permit = instance, permit

    async def list_tools(self, _: object, params: PaginatedRequestParams | None) -> ListToolsResult:
        own = [tool for tool, actions in _OWN_TOOLS.values() if await self._may(actions)]
        try:
            works = await self._instance.works(source=False) if await self._may(_FOR_A_WORK) else []
        except SpectreError as error:
            raise MCPError(INTERNAL_ERROR, error.message) from None
        return await asyncio.to_thread(listing.page_of, own, works, params.cursor if params else None)

    async def call_tool(self, _: object, params: CallToolRequestParams) -> CallToolResult:
        try:
            return await self._call(params.name, params.arguments or {})
        except SpectreError as error:
            return answers.of_refusal(error)

    async def _call(self, name: str, arguments: Arguments) -> CallToolResult:
        if name not in _OWN_TOOLS:
            await self._require(_FOR_A_WORK)
            return await self._follow(self._start_work(name, arguments))
        tool, actions = _OWN_TOOLS[name]
        await self._require(actions)
        _check(arguments, list(tool.input_schema["properties"]), tool.input_schema["required"])
        if tool is DESCRIBE_OPERATIONS:
            return answers.of_text(await self._instance.stubs())
        if tool is CHECK_SCRIPT:
            return answers.of_check(await self._instance.check_script(arguments["script"]))
        if tool is RUN_SCRIPT:
            script, input, id, work_id = map(arguments.get, ("script", "input", "id", "work_id"))
            input = {} if input is None else input
            return await self._follow(self._instance.start_script(str(script), input, id=id, work_id=work_id))
        return answers.of_loop(await self._instance.wait_loop(arguments["id"], timeout=listing.WAIT_SECONDS))

    async def _start_work(self, name: str, arguments: Arguments) -> LoopView:
        work = await asyncio.to_thread(_find, name, await self._instance.works(source=False))
        _check(arguments, ["id", "input"], ["id"])
        view = await self._instance.start(work.name, arguments.get("input", {}), id=arguments["id"])
        # A start finds a loop by its Work's id, which two Skills may share.
        if (await self._instance.materialization(view.id)).mount["skill_id"] != work.skill_id:
            raise Conflict(f"the id {quote(view.id)} is taken by a loop of another Skill", code="id_taken")
        return view

    async def _follow(self, start: Awaitable[LoopView]) -> CallToolResult:
        view = await asyncio.shield(start)  # a client that leaves stops nothing
        if view.status == "running":
            view = await self._instance.wait_loop(view.id, timeout=listing.WAIT_SECONDS)
        return answers.of_loop(view)

    async def _require(self, actions: list[Action]) -> None:
        for action in actions:
            await self._permit(action)

    async def _may(self, actions: list[Action]) -> bool:
        try:
            await self._require(actions)
        except Denied:
            return False
        return True


def _find(name: str, works: list[WorkView]) -> WorkView:
    for work in works:
        if listing.name_of(work) == name:
            return work
    raise MCPError(INVALID_PARAMS, f"there is no tool {quote(name)}; list the tools again")


def _check(arguments: Arguments, known: list[str], required: list[str]) -> None:
    """Every argument but `input` is text."""
    for name, value in arguments.items():
        if name not in known:
            hint = nearest(name, known) or ("; put it inside `input`" if "input" in known else "")
            raise Invalid.at("arguments", "unknown_field", f"there is no argument {quote(name)}{hint}")
        if name != "input" and value is not None and type(value) is not str:
            raise Invalid.at(name, "wrong_type", "must be a string")
    for name in required:
        if arguments.get(name) is None:
            raise Invalid.at(name, "missing_field", "is required")
