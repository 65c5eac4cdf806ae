"""Calling an operation, and saying what its ending means."""

import asyncio
import inspect
import logging
import os
from collections.abc import Callable
from math import ceil
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from spectre.agent.callee import Callee
from spectre.agent.context import Context
from spectre.agent.exits import TaskExited, contain_exits, is_ctrl_c
from spectre.agent.forks import end_child
from spectre.agent.hints import to_portable
from spectre.agent.operation import Operation
from spectre.agent.threads import Threads
from spectre.contracts.operations import NotApplied
from spectre.contracts.rates import MAX_RETRY_AFTER_MS
from spectre.engine.events import CRASHED, Outcome
from spectre.errors import Invalid, OperationError
from spectre.values.portable import MAX_DEPTH, Value, is_name, measure

logger = logging.getLogger("spectre")
_MESSAGE_LENGTH, _DETAILS_BYTES = 2_000, 65_536


class Returned(Struct, frozen=True):
    """A result that is still the host's own object."""

    result: object


async def call(
    operation: Operation[..., Any],
    callee: Callee,
    argument: Any,
    context: Context[Any] | None,
    threads: Threads,
    awaits: Callable[[], None] = lambda: None,
) -> Outcome | Returned:
    """Run an operation or its reconciler to its end. The caller fills in the outcome's time and item.

    It needs a task of its own. Once `awaits` has been called no thread is at work, so cancelling really ends the call.
    """
    process, raised = os.getpid(), None
    contain_exits()
    try:
        if callee.is_async:
            returned = callee(argument, context)
        else:
            returned, raised = await threads.attempt(callee, argument, context)
        if callee.is_async or inspect.isawaitable(returned):
            awaits()
            returned = await returned
    except BaseException as error:
        if os.getpid() != process:
            end_child(error)
        if not _is_the_operations_own(error):
            raise
        return _failure(operation, error)
    if os.getpid() != process:
        end_child(None)
    if raised is not None:
        return _failure(operation, raised)
    if callee is operation.reconcile and (returned is NotApplied or isinstance(returned, NotApplied)):
        return Outcome(0, "not_applied")
    return Returned(returned)


def outcome_of(operation: Operation[..., Any], returned: object) -> Outcome:
    try:
        return Outcome(0, "ok", value=operation.result(returned))
    except Invalid as error:
        return _invalid(error)


def run_builtin(operation: Operation[..., Any], argument: Any) -> Outcome:
    """A `core.*` operation is pure and metered, so this may be dropped and begun again."""
    try:
        returned = operation.callee(argument, None)
    except Invalid as error:
        return _invalid(error)
    except Exception as error:
        return _failure(operation, error)
    return outcome_of(operation, returned)


def _invalid(error: Invalid) -> Outcome:
    return Outcome(0, "invalid", code=error.code, message=_text(error.message))


def details_of(error: OperationError) -> Value:
    """The attempt has failed whatever its details are, so those that cannot be kept give way to the reason why."""
    try:
        details = to_portable(error.details, "details") if error.details else None
        measure(details, "details", limit=_DETAILS_BYTES, depth=MAX_DEPTH // 2)
    except Invalid as fault:
        return {"lost": _text(fault.message)}
    return details


def _is_the_operations_own(error: BaseException) -> bool:
    """Whether the operation raised this. Otherwise its task is being cancelled, discarded or interrupted."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return not (task and task.cancelling())
    if isinstance(error, GeneratorExit):  # when a coroutine is closed, this begins in its own frame
        return bool(error.__traceback__ and error.__traceback__.tb_next)
    return not is_ctrl_c(error)


def _failure(operation: Operation[..., Any], error: BaseException) -> Outcome:
    if isinstance(error, OperationError):
        code = error.code if is_name(error.code) and error.code != CRASHED else "operation_error"
        message, retryable = _text(error.message), bool(error.retryable)
        outcome = Outcome(0, "error", code=code, message=message, retryable=retryable, details=details_of(error))
        return replace(outcome, retry_after_ms=_least_back_off(error.retry_after_ms))
    logger.debug("operation %r raised", operation.name, exc_info=error)  # a traceback may hold content
    if isinstance(error, TaskExited) and error.__cause__:
        error = error.__cause__
    return Outcome(0, "unknown", code="exception", message=f"{type(error).__name__}: {_text(error)}")


def _least_back_off(asked: object) -> int:
    """It often comes from a header, so it may be anything."""
    return ceil(min(asked, MAX_RETRY_AFTER_MS)) if isinstance(asked, int | float) and asked > 0 else 0


def _text(message: object) -> str:
    try:
        return str(message)[:_MESSAGE_LENGTH].encode(errors="backslashreplace").decode()
    except BaseException:  # the outcome must be recorded even if the host's exception cannot be printed
        return "(unprintable)"
