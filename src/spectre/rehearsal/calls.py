"""Turning a recorded Call into the engine's terms and outcome. What a hand-written one leaves out is filled in."""

from collections.abc import Iterable

from msgspec.structs import replace

from spectre.contracts.authority import SideEffect
from spectre.contracts.operations import Registry, Terms
from spectre.engine.events import Outcome
from spectre.errors import Invalid
from spectre.program.nodes import CallNode, Decide, Infer
from spectre.rehearsal.recordings import Call, RecordedError, Resolution
from spectre.values.portable import Value


def terms_of(node: CallNode, answers: Iterable[Call | Resolution], registry: Registry | None) -> Terms:
    """A visit's terms: as recorded, else as the Agent declares them, else inferred from its recordings."""
    of_visit: list[Call | Resolution] = []
    for answer in answers:
        if isinstance(answer, Call) and answer.terms:
            return answer.terms
        of_visit.append(answer)
        if _is_final(answer):
            break
    if registry and (contract := registry.contracts.get(node.operation_ref)):
        return contract.terms(node)
    side_effect = "none" if isinstance(node, Decide | Infer) else _implied_effect(of_visit)
    return Terms(side_effect, max_attempts=max(len(of_visit), 1))


def _is_final(answer: Call | Resolution) -> bool:
    if answer.status == "error":
        return not (answer.error and answer.error.retryable) and not _says_not_applied(answer)
    return answer.status in ("ok", "invalid")


def _implied_effect(of_visit: list[Call | Resolution]) -> SideEffect:
    """A call after an unknown outcome implies a reconciler. With no such call, the loop must have blocked."""
    for answer, following in zip(of_visit, [*of_visit[1:], None], strict=False):
        if answer.status == "unknown":
            return "reconcilable" if isinstance(following, Call) else "non_idempotent"
    return "none"


def _says_not_applied(answer: Call | Resolution) -> bool:
    """A hand-written recording may give a reconciler's "not applied" as an error with that code."""
    return answer.moment is None and answer.error is not None and answer.error.code == "not_applied"


def outcome_of(call: Call, item: int, asking: bool, registry: Registry | None) -> Outcome:
    """Raises `Invalid` if the call is a reconciler's answer and no reconciler was asked."""
    status = "not_applied" if asking and _says_not_applied(call) else call.status
    if status == "not_applied" and not asking:
        raise Invalid("only a reconciler answers not_applied, and none was asked")
    usage = call.usage
    outcome = Outcome(
        0, status, item, elapsed_ms=usage.duration_ms, cost=usage.cost, receipt=call.receipt, jitter=usage.jitter
    )
    if status != "ok":
        error = call.error or RecordedError(status)
        return replace(outcome, code=error.code, message=error.text, retryable=error.retryable, details=error.details)
    try:
        return replace(outcome, value=result_of(call, registry))
    except Invalid as fault:
        return replace(outcome, status="invalid", code=fault.code, message=fault.message)


def result_of(answer: Call | Resolution, registry: Registry | None) -> Value:
    """Check a hand-written result against the operation's contract. An exported one was checked when it ran."""
    if answer.status == "ok" and answer.moment is None and registry and answer.operation_ref in registry.contracts:
        return registry.check_output(answer.operation_ref, answer.value)
    return answer.value
