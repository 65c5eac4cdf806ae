"""OpenTelemetry spans and metrics. They hold names, codes and counts, and never a value, a prompt or a message."""

from collections.abc import Callable, Sequence

from spectre.engine.state import FINISHED
from spectre.errors import missing_extra
from spectre.values.portable import Value
from spectre.views.history import HistoryEntry
from spectre.views.summaries import LoopSummary
from spectre.worker.observers import AttemptInfo, AttemptResult
from spectre.worker.tracing import ChildInfo

try:
    from opentelemetry import context, metrics, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ModuleNotFoundError as error:
    raise missing_extra("otel") from error

__all__ = ["Telemetry"]

_Attributes = dict[str, str | int | float]
_W3C = TraceContextTextMapPropagator()
_SECONDS = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]
_COSTS = [0, 0.001, 0.01, 0.1, 1, 10, 100, 1_000]
_FROM_RECEIPT = {
    "spectre.profile": ("profile", str),
    "gen_ai.provider.name": ("provider", str),
    "gen_ai.request.model": ("model", str),
    "gen_ai.usage.input_tokens": ("input_tokens", int),
    "gen_ai.usage.output_tokens": ("output_tokens", int),
}
_CONVENTIONAL_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-mantle": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "openai-chatgpt": "openai",
    "openai-codex": "openai",
    "xai": "x_ai",
}
"""Where OpenTelemetry's name for a provider is not pydantic-ai's."""


class Telemetry:
    """Pass it in `Runtime(observers=[...])`. Given no providers, it uses the global ones."""

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, meter_provider: metrics.MeterProvider | None = None
    ) -> None:
        self._tracer = trace.get_tracer("spectre", tracer_provider=tracer_provider)
        meter = metrics.get_meter("spectre", meter_provider=meter_provider)
        self._steps = meter.create_counter("spectre.steps", "{step}", "Steps begun")
        self._blocked = meter.create_counter("spectre.loops.blocked", "{loop}", "Times that a loop became blocked")
        self._ended = meter.create_counter("spectre.loops.ended", "{loop}", "Loops that a worker brought to an end")
        self._tokens = meter.create_counter("spectre.model.tokens", "{token}", "Tokens that model calls used")
        self._latency = meter.create_histogram(
            "spectre.attempt.duration", "s", "The time of an attempt", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._cost = meter.create_histogram(
            "spectre.loop.cost", "1", "The cost of a loop that ended", explicit_bucket_boundaries_advisory=_COSTS
        )

    def traceparent(self) -> str | None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier.get("traceparent")

    def child_span(self, child: ChildInfo) -> str:
        """It marks the child's start, and ends at once: no one process sees the child's whole life."""
        names = ("instance", "loop_id", "work", "parent_id", "node", "item")
        attributes = {f"spectre.{name}": getattr(child, name) for name in names}
        span = self._tracer.start_span(
            f"child {child.work}", _under(child.trace_id, child.span_id), attributes=attributes
        )
        span.end()
        return trace.format_span_id(span.get_span_context().span_id)

    def attempting(self, attempt: AttemptInfo) -> Callable[[AttemptResult | None], None]:
        name = f"reconcile {attempt.operation}" if attempt.reconciling else attempt.operation
        parent = _under(attempt.trace_id, attempt.parent_span_id or attempt.trace_id[:16])
        span = self._tracer.start_span(name, parent, attributes=_identity(attempt), links=_links(attempt))
        attached = context.attach(trace.set_span_in_context(span))  # so the operation's own spans nest under it

        def ended(outcome: AttemptResult | None) -> None:
            context.detach(attached)
            span.set_attribute("spectre.outcome", outcome.status if outcome else "cancelled")
            if outcome:
                self._record(span, attempt, outcome)
            span.end()

        return ended

    def committed(self, loop: LoopSummary, entries: Sequence[HistoryEntry]) -> None:
        work = {"spectre.work": loop.work}
        if steps := sum(map(_begins_a_step, entries)):
            self._steps.add(steps, work)
        for entry in entries:
            if entry.kind == "blocked":
                self._blocked.add(1, work | {"error.type": entry.code or "blocked"})
            elif entry.kind in FINISHED:
                self._ended.add(1, work | {"spectre.status": entry.kind})
                self._cost.record(float(loop.usage.cost), work)

    def _record(self, span: trace.Span, attempt: AttemptInfo, outcome: AttemptResult) -> None:
        operation = {"spectre.operation": attempt.operation}
        self._latency.record(outcome.elapsed_ms / 1000, operation | {"spectre.outcome": outcome.status})
        if outcome.cost is not None:
            span.set_attribute("spectre.cost", float(outcome.cost))
        if outcome.status not in ("ok", "not_applied"):
            span.set_attribute("error.type", outcome.code)
            span.set_status(trace.StatusCode.ERROR)
        if attempt.cognitive:
            call = _model_call(outcome.receipt)
            span.set_attributes(call)
            model = {name: text for name, text in call.items() if name.startswith("gen_ai.") and isinstance(text, str)}
            for kind in ("input", "output"):
                if isinstance(tokens := call.get(f"gen_ai.usage.{kind}_tokens"), int):
                    self._tokens.add(tokens, {**operation, **model, "gen_ai.token.type": kind})


def _under(trace_id: str, span_id: str) -> context.Context:
    """A root's own span is never exported, since no one process sees a loop's whole life."""
    parent = trace.SpanContext(int(trace_id, 16), int(span_id, 16), True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    return trace.set_span_in_context(trace.NonRecordingSpan(parent))


def _links(attempt: AttemptInfo) -> list[trace.Link]:
    """A link and not a parent, since a loop may outlive the request that started it by months."""
    if attempt.traceparent is None:
        return []
    starter = trace.get_current_span(_W3C.extract({"traceparent": attempt.traceparent})).get_span_context()
    return [trace.Link(starter)] if starter.is_valid else []


def _identity(attempt: AttemptInfo) -> _Attributes:
    names = ("instance", "loop_id", "work", "node", "operation", "side_effect", "attempt_id", "attempt", "item")
    return {f"spectre.{name}": value for name in names if (value := getattr(attempt, name)) is not None}


def _model_call(receipt: Value) -> _Attributes:
    """Only the known fields, since a host's own function may put anything in its receipt."""
    fields = receipt if isinstance(receipt, dict) else {}
    known = {name: fields[key] for name, (key, kind) in _FROM_RECEIPT.items() if type(fields.get(key)) is kind}
    if conventional := _CONVENTIONAL_PROVIDERS.get(known.get("gen_ai.provider.name", "")):
        known["gen_ai.provider.name"] = conventional
    return {"gen_ai.operation.name": "chat", **known}


def _begins_a_step(entry: HistoryEntry) -> bool:
    """The arrival at an `each` counts for its first item, and each later item counts when it begins."""
    if entry.kind == "child_started":
        return bool(entry.item)
    if entry.kind == "intent":
        return bool(entry.item) and str(entry.attempt_id).endswith(".1")
    return entry.kind == "arrived" and entry.step is not None
