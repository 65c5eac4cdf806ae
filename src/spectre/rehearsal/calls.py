"""What a Call means to the engine. A person may leave out what an export spells out, and it is filled in here."""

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
    """A visit's terms: as recorded, else as the Agent declares them, else such that its recordings make sense."""
    run: list[Call | Resolution] = []
    for answer in answers:
        if isinstance(answer, Call) and answer.terms:
            return answer.terms
        run.append(answer)
        if _is_final(answer):
            break
    if registry and (contract := registry.contracts.get(node.operation_ref)):
        return contract.terms(node)
    side_effect = "none" if isinstance(node, Decide | Infer) else _implied_effect(run)
    return Terms(side_effect, max_attempts=max(len(run), 1))


def _is_final(answer: Call | Resolution) -> bool:
    if answer.status == "error":
        return not (answer.error and answer.error.retryable) and not _says_not_applied(answer)
    return answer.status in ("ok", "invalid")


def _implied_effect(run: list[Call | Resolution]) -> SideEffect:
    """A call that follows an unknown one is the reconciler's answer. With none, the loop blocks."""
    for answer, following in zip(run, [*run[1:], None], strict=False):
        if answer.status == "unknown":
            return "reconcilable" if isinstance(following, Call) else "non_idempotent"
    return "none"


def _says_not_applied(answer: Call | Resolution) -> bool:
    return answer.moment is None and answer.error is not None and answer.error.code == "not_applied"


def outcome_of(call: Call, item: int, asking: bool, registry: Registry | None) -> Outcome:
    """Raises `Invalid` for an ending that cannot come now."""
    status = "not_applied" if asking and _says_not_applied(call) else call.status
    if status == "not_applied" and not asking:
        raise Invalid("only a reconciler answers not_applied, and none was asked")
    usage = call.usage
    outcome = Outcome(
        0, status, item, elapsed_ms=usage.duration_ms, cost=usage.cost, receipt=call.receipt, jitter=usage.jitter
    )
    if status != "ok":
        error = call.error or RecordedError(status)
        return replace(outcome, code=error.code, message=error.text, retryable=error.retryable)
    try:
        return replace(outcome, value=result_of(call, registry))
    except Invalid as fault:
        return replace(outcome, status="invalid", code=fault.code, message=fault.message)


def result_of(answer: Call | Resolution, registry: Registry | None) -> Value:
    """What a real loop recorded has passed its operation's contract. What a person wrote passes it here."""
    if answer.status == "ok" and answer.moment is None and registry and answer.operation_ref in registry.contracts:
        return registry.check_output(answer.operation_ref, answer.value)
    return answer.value
