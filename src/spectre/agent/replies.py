"""What a model's response, or its client's error, means for an attempt."""

import re
from typing import NamedTuple

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse

_MOST_TOKENS = 10**9


class Fault(NamedTuple):
    code: str
    reason: str
    retryable: bool
    is_free: bool = False
    """The model certainly did no work."""
    retry_after_ms: float | None = None


class Reply(NamedTuple):
    text: str = ""
    tokens: tuple[int, int] | None = None
    """Input and output, if the provider counted them."""
    fault: Fault | None = None


_REFUSED = Fault("model_refused", "refused to answer", False)
_TRUNCATED = Fault("model_truncated", "was cut off at its limit of output tokens", True)
_BROKE_OFF = Fault("model_unavailable", "broke off its answer", True)
_SILENCE = Fault("model_invalid_output", "gave an empty answer", True)
_ENDINGS: dict[str, Fault | None] = {
    **dict.fromkeys(("stop", "stop_sequence", "stop_word", "stopped", "eos", "eos_token", "end", "end_turn"), None),
    **dict.fromkeys(("complete", "completed", "done", "finish", "finished", "normal", "success", "tool_call"), None),
    **dict.fromkeys(("length", "model_length", "max_length", "max_tokens", "max_output_tokens"), _TRUNCATED),
    **dict.fromkeys(("content_filter", "refusal", "guardrail_intervened", "safety", "sensitive"), _REFUSED),
    "error": _BROKE_OFF,
}
"""Pydantic-ai's words for why an answer ended, and those of servers that it passes on as they are."""
_REJECTIONS: list[tuple[type[Exception], str]] = [
    (exceptions.ModelQuotaExceededError, "has no credit or quota left"),
    (exceptions.ModelContextWindowExceededError, "was sent a prompt too long for its context window"),
    (exceptions.ModelAuthenticationError, "denied access; check its key"),
    (exceptions.ModelNotFoundError, "was not found; check its name and base_url"),
    (exceptions.ModelSchemaTooComplexError, "finds the output type too complex; set structured_output=False"),
    (exceptions.ModelRequestRejectedError, "rejected the request"),
]


def reply_of(response: ModelResponse) -> Reply:
    tokens = response.usage.input_tokens, response.usage.output_tokens
    if response.state in ("incomplete", "interrupted"):
        return Reply(fault=_BROKE_OFF)  # its count of tokens stopped early too
    counted = any(tokens) and all(type(count) is int and 0 <= count < _MOST_TOKENS for count in tokens)
    fault = _ending(response) or (None if response.text else _SILENCE)
    return Reply(response.text or "", tokens if counted else None, fault)


def _ending(response: ModelResponse) -> Fault | None:
    """An answer is whole only if it ended for no stated reason, or for one that is known to be good."""
    reason = str(response.finish_reason or (response.provider_details or {}).get("finish_reason") or "stop").lower()
    if reason in _ENDINGS:
        return _ENDINGS[reason]
    is_a_word = re.fullmatch("[a-z_]{1,40}", reason)  # anything longer may be content
    return _BROKE_OFF._replace(reason=f"broke off its answer ({reason})") if is_a_word else _BROKE_OFF


def fault_of(error: Exception) -> Fault:
    # Pydantic-ai gives a redirect's status only through the client's own error.
    status: int = getattr(error, "status_code", 0) or getattr(error.__cause__, "status_code", 0)
    fault = _fault_of(error, status)
    if fault.retryable and isinstance(error, exceptions.ModelAPIError) and error.retry_after:
        fault = fault._replace(retry_after_ms=error.retry_after * 1000)
    if getattr(error, "in_stream", False):
        return fault._replace(is_free=False)
    return fault._replace(reason=f"{fault.reason} (HTTP {status})") if status >= 300 else fault


def _fault_of(error: Exception, status: int) -> Fault:
    kind = type(error).__name__
    if isinstance(error, exceptions.UserError):
        return Fault("model_misconfigured", f"cannot take this request ({kind})", False, is_free=True)
    for category, reason in _REJECTIONS:
        if isinstance(error, category):
            return Fault("model_rejected", reason, False, is_free=True)
    if isinstance(error, exceptions.ContentFilterError):
        return _REFUSED
    if isinstance(error, exceptions.ModelRateLimitError) or status == 429:
        return Fault("model_rate_limited", "is at its rate limit", True, is_free=True)
    if isinstance(error, exceptions.ModelConnectionError):
        if error.phase in ("pool", "connect"):
            return Fault("model_unavailable", "could not be reached", True, is_free=True)
        return Fault("model_unavailable", "timed out or dropped the connection", True)
    if status == 409:
        return Fault("model_unavailable", "was busy with a conflicting request", True, is_free=True)
    if isinstance(error, exceptions.ModelUnavailableError) or status == 408 or status >= 500:
        return Fault("model_unavailable", "is failing or overloaded", True)
    if status >= 300:
        return Fault("model_rejected", "rejected the request", False, is_free=True)
    return Fault("model_unavailable", f"gave no usable response ({kind})", True)
