"""Asking a model once: what the answer is worth, what it cost, and whether the engine may ask again.

An error names the profile and the fault. It never quotes a prompt, an answer or a client's own message,
since any of them may hold content or a credential.
"""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec

from spectre.agent.context import Context
from spectre.agent.hints import to_portable
from spectre.agent.operation import Operation
from spectre.contracts.inference import InferenceRequest, Profile
from spectre.errors import Invalid, OperationError, missing_extra, quote
from spectre.values.meter import TooCostly
from spectre.values.portable import Value, decode, encode

if TYPE_CHECKING:
    from spectre.agent.providers import Client
    from spectre.agent.replies import Reply

_WRAPPER = "answer"
_DEFINITIONS = ("$defs", "definitions")
_GRACE_MS = 1_000  # the engine times an attempt out, so the client must wait longer


async def ask(request: InferenceRequest, operation: Operation[..., Any], ctx: Context[Any]) -> Any:
    """Send one request, and give the answer if it keeps the operation's contract."""
    profile, contract = request.profile, operation.contract
    assert profile is not None
    try:
        client = await asyncio.to_thread(_client_for, profile)  # the first takes seconds, and this loop renews leases
    except OperationError:
        ctx.report(cost=0)
        raise
    receipt = {"profile": profile.id, "provider": client.provider, "model": client.model_name}
    ctx.report(receipt=receipt)
    output = operation.answer_schema
    schema = _schema_to_ask_for(output)
    reply = await client.send(
        request.plan,
        None if request.input is None else encode(to_portable(request.input, "input")).decode(),
        schema,
        request.constraints.maximum_output_tokens,
        contract.timeout_ms + _GRACE_MS,
    )
    _account(reply, profile, receipt, ctx)
    if fault := reply.fault:
        message = f"{_named(profile)} {fault.reason}"
        raise OperationError(fault.code, message, fault.retryable, retry_after_ms=fault.retry_after_ms)
    answer = reply.text if schema is None else _parse(reply.text, wrapped=schema is not output)
    try:
        operation.result(answer)
    except TooCostly as error:
        raise OperationError(error.code, error.message) from None
    except Invalid:
        message = f"{_named(profile)} gave an answer that does not fit the output of {quote(operation.name)}"
        raise OperationError("model_invalid_output", message, retryable=True) from None
    return answer


def _named(profile: Profile) -> str:
    return f"the model of the profile {quote(profile.id)}"


def _client_for(profile: Profile) -> "Client":
    try:
        client: Client = import_module("spectre.agent.providers").Client(profile)
    except ImportError:
        missing = missing_extra("models")
        raise OperationError(missing.code, missing.message) from None
    return client


def _account(reply: "Reply", profile: Profile, receipt: dict[str, Any], ctx: Context[Any]) -> None:
    """Replace the declared cost wherever the real one is known."""
    if reply.tokens:
        used = dict(zip(("input_tokens", "output_tokens"), reply.tokens, strict=True))
        ctx.report(cost=profile.cost(*reply.tokens) if profile.is_priced else None, receipt=receipt | used)
    elif reply.fault and reply.fault.is_free:
        ctx.report(cost=0)


def _schema_to_ask_for(output: dict[str, Value]) -> dict[str, Value] | None:
    """None for free text. Providers take only an object at the top, so anything else is asked for inside one."""
    if output.get("type") == "string" and output.keys() <= {"type", "title", "description"}:
        return None
    if output.get("type") == "object":
        return output
    inner = {name: value for name, value in output.items() if name not in _DEFINITIONS}
    wrapper = {"type": "object", "properties": {_WRAPPER: inner}, "required": [_WRAPPER], "additionalProperties": False}
    return wrapper | {name: output[name] for name in _DEFINITIONS if name in output}


def _parse(text: str, wrapped: bool) -> Value:
    """The value in an answer. A model that nothing constrains may fence it, or give a bare word."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        text = text[3:-3].removeprefix("json").strip()
    try:
        value = decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return text
    return value[_WRAPPER] if wrapped and type(value) is dict and value.keys() == {_WRAPPER} else value
