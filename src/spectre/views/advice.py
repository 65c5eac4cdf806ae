"""Why a loop stands where it does, and what would move it on."""

from typing import Literal, TypeAlias

from spectre.engine.events import REVOKED
from spectre.views.summaries import CHILD_BLOCKED, LoopSummary
from spectre.views.text import when

Remedy: TypeAlias = Literal[
    "resolve", "child", "stop", "mend", "resume", "signal", "approve", "permit", "quota", "worker"
]
_QUOTAS = {"cost": "for its Instance's quota of cost", "running": "for its Instance's quota of running loops"}


def remark(loop: LoopSummary) -> str:
    if loop.error:
        code, message = loop.error.code, loop.error.message
        return code if message in ("", code) else f"{code}: {message}"
    if (waiting := loop.waiting) and waiting.is_approval:
        count = len(waiting.calls) + waiting.more_calls
        names = " and ".join(dict.fromkeys(call.operation for call in waiting.calls))
        calls = "a call" if count == 1 else f"{count:,} calls"
        return f"for the approval of {calls} of {names}" if names else f"for the approval of {calls}"
    if waiting:
        cause = f"for the signal {' or '.join(waiting.wait_ids)}" if waiting.signal else "on a timer"
        return f"{cause}, until {when(waiting.deadline)}" if waiting.deadline else cause
    if queued := loop.queued:
        cause = f"for a permit of the throttle {queued.name}" if queued.name else _QUOTAS[queued.reason]
        return f"{cause}, until {when(queued.until)}" if queued.until else cause
    return "stopping once its visits are settled" if loop.stopping and not loop.finished else ""


def remedy(loop: LoopSummary) -> Remedy | None:
    """`mend` means that the cause must be put right before the loop is resumed."""
    if loop.finished:
        return None
    if loop.status == "blocked" and loop.error and "visits" in (loop.error.details or ()):
        return "resolve"
    if loop.error and loop.error.code == CHILD_BLOCKED:
        return "child"
    if loop.error and loop.error.code == REVOKED:
        return "stop"
    if loop.status == "blocked":
        return "mend"
    if loop.status == "paused":
        return "resume"
    if loop.waiting and loop.waiting.is_approval:
        return "approve"
    if loop.queued:
        return "permit" if loop.queued.reason == "throttle" else "quota"
    if loop.status == "waiting" and loop.attention and not loop.waiting:
        return "child"
    return "signal" if loop.waiting and loop.waiting.signal else "worker"
