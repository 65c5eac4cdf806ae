"""Calling an operation, and saying what its ending means."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from typing import Any

from spectre.agent.callee import Callee
from spectre.agent.context import Context
from spectre.agent.hints import to_portable
from spectre.agent.operation import Operation
from spectre.agent.threads import Threads
from spectre.contracts.operations import NotApplied
from spectre.engine.events import CRASHED, Outcome
from spectre.errors import Invalid, OperationError
from spectre.values.portable import MAX_DEPTH, Value, is_name, measure

logger = logging.getLogger("spectre")
_MESSAGE_LENGTH, _DETAILS_BYTES = 2_000, 65_536


async def call(
    operation: Operation[..., Any],
    callee: Callee,
    argument: Any,
    context: Context[Any] | None,
    threads: Threads,
    awaits: Callable[[], None] = lambda: None,
) -> Outcome:
    """Run an operation or its reconciler to its end. The caller fills in the outcome's time and item.

    Once `awaits` has been called no thread is at work, so cancelling this really ends the call.
    """
    try:
        if callee.is_async or callee.is_quick:
            returned = callee(argument, context)
        else:
            returned, raised = await threads.attempt(callee, argument, context)
            if raised is not None:
                raise raised
        if callee.is_async or inspect.isawaitable(returned):
            awaits()
            returned = await returned
    except OperationError as error:
        code = error.code if is_name(error.code) and error.code != CRASHED else "operation_error"
        return Outcome(
            0,
            "error",
            code=code,
            message=_text(error.message),
            retryable=bool(error.retryable),
            details=details_of(error),
        )
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        logger.debug("operation %r raised", operation.name, exc_info=True)  # a traceback may hold content
        return Outcome(0, "unknown", code="exception", message=f"{type(error).__name__}: {_text(error)}")
    if callee is operation.reconcile and (returned is NotApplied or isinstance(returned, NotApplied)):
        return Outcome(0, "not_applied")
    try:
        return Outcome(0, "ok", value=operation.result(returned))
    except Invalid as error:
        return Outcome(0, "invalid", code=error.code, message=_text(error.message))


def details_of(error: OperationError) -> Value:
    """The attempt has failed whatever its details are, so those that cannot be kept give way to the reason why."""
    try:
        details = to_portable(error.details, "details") if error.details else None
        measure(details, "details", limit=_DETAILS_BYTES, depth=MAX_DEPTH // 2)
    except Invalid as fault:
        return {"lost": _text(fault.message)}
    return details


def _text(message: object) -> str:
    try:
        return str(message)[:_MESSAGE_LENGTH].encode(errors="backslashreplace").decode()
    except Exception:  # the outcome must be recorded even if the host's exception cannot be printed
        return "(unprintable)"
