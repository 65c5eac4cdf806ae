"""A server's tools as operations."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from mcp.types import (
    INVALID_PARAMS,
    CallToolResult,
    EmbeddedResource,
    InputRequiredResult,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from spectre.agent.agent import Agent
from spectre.agent.context import Context
from spectre.agent.hints import to_portable
from spectre.agent.operation import Operation
from spectre.contracts.authority import SideEffect
from spectre.contracts.operations import DEFAULT_TIMEOUT_MS
from spectre.errors import Invalid, OperationError, join, quote
from spectre.mcp.connection import Connection, Failed
from spectre.mcp.pins import Pin, is_pinning, read_pins
from spectre.mcp.pool import Unreachable
from spectre.mcp.remote import Headers, Location, Remote
from spectre.mcp.schemas import type_of
from spectre.mcp.transports import logger
from spectre.values.fields import one_of
from spectre.values.portable import Value, check_name
from spectre.views.text import clipped

Errors: TypeAlias = Literal["unknown", "definite"]
_UNPINNED = Pin("", {"type": "object"})
_DESCRIPTION_LENGTH = 10_000
_SHARE_FOR_CONNECTING = 0.9
"""Of an attempt's timeout. Giving up before the attempt is timed out makes the failure definite."""


class OutcomeUnknown(Exception):
    """The call was sent, and may have had its effect."""


def add_tools(
    agent: Agent,
    name: str,
    *,
    tools: Mapping[str, SideEffect | Mapping[str, Any]],
    pinned: Location,
    command: Sequence[Location] | None = None,
    url: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Location | None = None,
    headers: Headers | None = None,
    errors: Errors = "unknown",
) -> dict[str, Operation[..., Any]]:
    """Register each of `tools` as the operation `name.tool`, as `spectre mcp pin` has written it to `pinned`.

    Each tool gets an effect class, or a map of an operation's options. `errors="definite"`, here or in such a map,
    says that an error result means that nothing happened. No server is reached until a tool is called.
    """
    check_name(name, "name")
    if not (isinstance(tools, Mapping) and tools):
        raise Invalid.at("tools", "wrong_type", 'must give each tool its effect class, as {"git_status": "none"} does')
    names = [check_name(tool, "tools") for tool in tools]
    remote = Remote(name, names, Path(pinned).absolute(), command, url, env, cwd, headers)
    if any(other.pinned == remote.pinned for other in remotes_of(agent)):
        raise Invalid.at("pinned", "duplicate_file", "each server needs a file of its own")
    pins = read_pins(remote.pinned)
    if (missing := [tool for tool in tools if tool not in pins]) and not is_pinning():
        message = f"{str(remote.pinned)!r} has no pin for {quote(missing[0])}; run `spectre mcp pin --agent ...`"
        raise Invalid.at("pinned", "not_pinned", message)
    operations = {
        tool: _register(agent, remote, tool, pins.get(tool, _UNPINNED), tools[tool], errors) for tool in tools
    }
    agent.resources.append(remote)
    return operations


def remotes_of(agent: Agent) -> list[Remote]:
    return [resource for resource in agent.resources if isinstance(resource, Remote)]


def _register(
    agent: Agent, remote: Remote, tool: str, pin: Pin, given: SideEffect | Mapping[str, Any], errors: Errors
) -> Operation[..., Any]:
    name = f"{remote.name}.{tool}"
    options: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"side_effect": given}
    if "side_effect" not in options:
        raise Invalid.at(join("tools", tool), "missing_field", "needs its side_effect; a server's hints are not used")
    errors = one_of(get_args(Errors))(options.pop("errors", errors), join(name, "errors"))
    pinned: dict[str, Any] = {
        "description": clipped(pin.description.strip(), _DESCRIPTION_LENGTH),
        "input": type_of(pin.input_schema, join(name, "input")),
        "output": "any" if pin.output_schema is None else type_of(pin.output_schema, join(name, "output")),
    }
    timeout_ms = options.get("timeout_ms", DEFAULT_TIMEOUT_MS)
    call = _Call(remote, tool, pin, options["side_effect"] != "none", errors == "definite", timeout_ms)
    return agent.operation(name, **pinned | options)(call.attempt)


@dataclass
class _Call:
    remote: Remote
    tool: str
    pin: Pin
    has_effect: bool
    errors_are_definite: bool
    timeout_ms: int

    async def attempt(self, arguments: Any, ctx: Context[Any]) -> Any:
        deadline = asyncio.get_running_loop().time() + self.timeout_ms / 1000 * _SHARE_FOR_CONNECTING
        arguments = arguments if type(arguments) is dict else to_portable(arguments, "input")
        try:
            headers = await self.remote.headers(ctx, deadline)
            async with self.remote() as pool, pool.ready(headers, deadline) as (connection, found):
                self._refuse_drift(found.get(self.tool))
                return await self._send(connection, arguments, ctx.idempotency_key)
        except Unreachable as fault:
            heading = f"cannot reach the MCP server {quote(self.remote.name)}"
            logger.warning("%s: %s", heading, ascii(clipped(fault.explanation, 2_000))[1:-1])
            raise OperationError("mcp_unavailable", f"{heading}: {fault.reason}", retryable=True) from None

    def _refuse_drift(self, found: Pin | None) -> None:
        if found is None:
            raise OperationError("tool_drifted", f"the server no longer has the tool {quote(self.tool)}")
        if fields := self.pin.differences(found):
            change = f"{quote(self.tool)} has another {' and '.join(fields).replace('_', ' ')} than was pinned"
            raise OperationError("tool_drifted", f"{change}; `spectre mcp pin` shows the change")

    async def _send(self, connection: Connection, arguments: Value, key: str) -> Value:
        try:
            result = await connection.call(self.tool, arguments, key)
        except Failed as fault:
            # The SDK words a gateway's failure as a JSON-RPC error too, but never as this one.
            if fault.code == INVALID_PARAMS:
                raise self._failure("tool_error", str(fault), is_definite=self.errors_are_definite) from None
            raise self._failure("mcp_failed", f"the call gave no result: {fault}") from None
        if isinstance(result, InputRequiredResult):
            raise self._failure("input_required", "the tool asked for more input, which is never given")
        if result.is_error:
            message = connection.mask.message(_text_of(result)) or "the tool gave an error with no text"
            raise self._failure("tool_error", message, is_definite=self.errors_are_definite)
        content = result.structured_content
        return connection.mask.value(_text_of(result) if content is None else content)

    def _failure(self, code: str, message: str, is_definite: bool = False) -> Exception:
        if self.has_effect and not is_definite:
            return OutcomeUnknown(message)
        return OperationError(code, message, retryable=code == "mcp_failed")


def _text_of(result: CallToolResult) -> str:
    texts = []
    for block in result.content:
        if isinstance(block, TextContent):
            texts.append(block.text)
        elif isinstance(block, EmbeddedResource) and isinstance(block.resource, TextResourceContents):
            texts.append(block.resource.text)
        elif isinstance(block, ResourceLink):
            texts.append(block.uri)
        else:
            texts.append(f"[{block.type} left out]")
    return "\n".join(texts)
