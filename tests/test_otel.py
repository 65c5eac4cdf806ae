import asyncio
import logging

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import StatusCode

from spectre import Agent, Context, InferenceRequest, OperationError, Retry, Runtime, Skill
from spectre.otel import Telemetry
from tests.support.building import call, eventually, program

MARKER = "zebra-9f41"
RECEIPT = {"profile": "small", "provider": "local", "model": "tiny-1", "input_tokens": 12, "output_tokens": 5}


class Collector:
    def __init__(self):
        self.exporter, self.reader, traces = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
        traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = traces.get_tracer("host")
        self.telemetry = Telemetry(traces, MeterProvider([self.reader]))

    def spans(self, name=None):
        return [span for span in self.exporter.get_finished_spans() if name in (None, span.name)]

    def points(self, name):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [point for metric in scope.metrics if metric.name == name for point in metric.data.data_points]


@pytest.fixture
def seen():
    return Collector()


@pytest.fixture
def agent():
    agent = Agent("observed", builtins=True)

    @agent.operation(side_effect="idempotent", cost=0.5, retry=Retry(2, 1, 1))
    def flaky(value, ctx: Context):
        ctx.report(receipt={"model": value})
        if ctx.attempt == 1:
            raise OperationError("busy", f"busy with {value}", retryable=True)
        return value

    @agent.operation(side_effect="non_idempotent")
    def crash(value):
        raise RuntimeError(f"lost {value}")

    @agent.cognitive("classify", cost=1)
    def classify(request: InferenceRequest, ctx: Context) -> str:
        ctx.report(cost=0.25, receipt=RECEIPT | {"prompt": str(request.plan)})
        return MARKER

    return agent


def with_prompt(*nodes):
    prompts = {
        "sort": {"template": f"Sort {MARKER} " + "{{input.text}}", "placeholders": ["input.text"], "token_cap": 99}
    }
    return Skill.from_data({"id": "s", "version": 1, "prompts": prompts, "programs": [program(*nodes).to_data()]})


def test_a_loop_has_one_trace_across_restarts_and_a_span_for_each_attempt(agent, seen, store):
    wait = {"id": "wait", "kind": "wait", "signal": "go", "next": "after"}
    work = program(call("before", "flaky", next="wait"), wait, call("after", "core.value"))
    with Runtime(agent, store, observers=[seen.telemetry]) as runtime:
        runtime.instance("acme").run(work, id="one")
    with Runtime(agent, store, observers=[seen.telemetry]) as runtime:
        runtime.instance("acme").signal_loop("one", "go")
        runtime.instance("acme").wait_loop("one")
        runtime.instance("globex").run(program(call("other", "core.value")), id="one")
    failed, retried, after, other = seen.spans()
    assert failed.context.trace_id == retried.context.trace_id == after.context.trace_id != other.context.trace_id
    assert (failed.status.status_code, retried.status.status_code) == (StatusCode.ERROR, StatusCode.UNSET)
    assert dict(failed.attributes) == {
        "spectre.instance": "acme",
        "spectre.loop_id": "one",
        "spectre.work": "work",
        "spectre.node": "before",
        "spectre.operation": "flaky",
        "spectre.side_effect": "idempotent",
        "spectre.attempt_id": "1.1",
        "spectre.attempt": 1,
        "spectre.outcome": "error",
        "error.type": "busy",
    }


def test_every_attempt_links_to_the_span_that_started_its_loop(agent, seen, store):
    work = program(call("only", "flaky"))
    with Runtime(agent, store, drive="none", observers=[seen.telemetry]) as web:
        with seen.tracer.start_as_current_span("request") as request:
            web.instance().start(work, id="traced")
        with seen.tracer.start_as_current_span("redelivery"):
            web.instance().start(work, id="traced")
        web.instance().start(work, id="untraced")
        assert web.instance().materialization("traced").digest == web.instance().materialization("untraced").digest
    with Runtime(agent, store, observers=[seen.telemetry]) as worker:
        for loop_id in ("traced", "untraced"):
            worker.instance().wait_loop(loop_id)
    starter = request.get_span_context()
    links = {"traced": [], "untraced": []}
    for span in seen.spans("flaky"):
        links[span.attributes["spectre.loop_id"]] += [(it.context.trace_id, it.context.span_id) for it in span.links]
        assert span.context.trace_id != starter.trace_id
    assert links == {"traced": [(starter.trace_id, starter.span_id)] * 2, "untraced": []}


def test_a_rerun_links_to_the_span_that_asked_for_it(agent, seen):
    with Runtime(agent, ":memory:", observers=[seen.telemetry]) as runtime:
        instance = runtime.instance()
        agent.operation("broken", side_effect="none")(lambda _: 1 / 0)
        instance.run(program(call("only", "broken")), id="first")
        with seen.tracer.start_as_current_span("repair") as repair:
            instance.wait_loop(instance.rerun_loop("first").id)
    first, second = seen.spans("broken")
    assert not first.links and second.links[0].context.span_id == repair.get_span_context().span_id


@pytest.mark.parametrize("operation", ["plain", "awaited"])
def test_an_operations_own_spans_nest_under_its_attempt(agent, seen, store, operation):
    @agent.operation(side_effect="none")
    def plain(item):
        seen.tracer.start_span("query", attributes={"item": item}).end()

    @agent.operation(side_effect="none")
    async def awaited(item):
        await asyncio.sleep(0)
        plain(item)

    work = program(call("all", operation, kind="each", items=[0, 1, 2], max_items=3, concurrency=3))
    with Runtime(agent, store, observers=[seen.telemetry]) as runtime:
        runtime.instance().run(work)
    parents = {span.attributes["item"]: span.parent.span_id for span in seen.spans("query")}
    assert parents == {span.attributes["spectre.item"]: span.context.span_id for span in seen.spans(operation)}
    assert len(parents) == 3


def test_an_attempt_that_times_out_ends_its_span(agent, seen, store):
    @agent.operation(side_effect="none", timeout_ms=10)
    async def hang(value):
        await asyncio.Event().wait()

    with Runtime(agent, store, observers=[seen.telemetry]) as runtime:
        runtime.instance().run(program(call("hang", "hang")))
        (span,) = eventually(seen.spans)
    assert span.attributes["error.type"] == "timeout"


def test_a_model_call_has_the_genai_attributes(agent, seen, store):
    with Runtime(agent, store, observers=[seen.telemetry]) as runtime:
        runtime.instance().run(with_prompt(call("ask", "classify", kind="infer", prompt_ref="sort")), {"text": "hi"})
    (span,) = seen.spans()
    assert {name: value for name, value in span.attributes.items() if name.startswith("gen_ai.")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "local",
        "gen_ai.request.model": "tiny-1",
        "gen_ai.usage.input_tokens": 12,
        "gen_ai.usage.output_tokens": 5,
    }
    assert span.attributes["spectre.cost"] == 0.25
    tokens = {point.attributes["gen_ai.token.type"]: point.value for point in seen.points("spectre.model.tokens")}
    assert tokens == {"input": 12, "output": 5}


@pytest.mark.skipif(not hasattr(gen_ai_attributes, "GenAiProviderNameValues"), reason="these conventions are too old")
@pytest.mark.parametrize("provider", ["azure", "bedrock", "google", "google-cloud", "mistral", "xai", "anthropic"])
def test_a_provider_has_the_name_that_the_conventions_give_it(seen, provider):
    conventional = {each.value for each in gen_ai_attributes.GenAiProviderNameValues}
    agent = Agent("observed")
    agent.cognitive("classify")(lambda _, ctx: ctx.report(receipt={"provider": provider}))
    with Runtime(agent, ":memory:", observers=[seen.telemetry]) as runtime:
        runtime.instance().run(with_prompt(call("ask", "classify", kind="infer", prompt_ref="sort")), {"text": "hi"})
    assert seen.spans()[0].attributes["gen_ai.provider.name"] in conventional


def test_metrics_agree_with_the_loops(agent, seen, store):
    each = call("all", "flaky", kind="each", items=[1, 2, 3], max_items=3, next="wait")
    wait = {"id": "wait", "kind": "wait", "signal": "go", "next": "last"}
    with Runtime(agent, store, observers=[seen.telemetry]) as runtime:
        instance = runtime.instance()
        instance.run(program(each, wait, call("last", "crash", next="end"), call("end", "core.value")), id="one")
        instance.signal_loop("one", "go")
        assert instance.wait_loop("one").status == "blocked"
        instance.resolve_loop("one", result=None)
        usage = instance.wait_loop("one").usage
    assert [point.value for point in seen.points("spectre.steps")] == [usage.steps] == [6]
    assert sum(point.count for point in seen.points("spectre.attempt.duration")) == usage.attempts == 8
    assert [point.sum for point in seen.points("spectre.loop.cost")] == [usage.cost] == [3]
    assert [(dict(point.attributes), point.value) for point in seen.points("spectre.loops.blocked")] == [
        ({"spectre.work": "work", "error.type": "outcome_unknown"}, 1)
    ]
    assert [point.attributes["spectre.status"] for point in seen.points("spectre.loops.ended")] == ["completed"]


def test_no_span_metric_or_default_log_holds_content(agent, seen, store, caplog):
    caplog.set_level(logging.INFO)
    skill = with_prompt(
        call("ask", "classify", kind="infer", prompt_ref="sort", next="retry"),
        call("retry", "flaky", input="input.text", next="crash"),
        call("crash", "crash"),
    )
    with Runtime(agent, store, observers=[seen.telemetry]) as runtime:
        view = runtime.instance("acme").run(skill, {"text": MARKER}, id="one")
    assert MARKER in view.error.message
    assert len(seen.spans()) == 4
    told = [*(span.to_json() for span in seen.spans()), seen.reader.get_metrics_data().to_json(), caplog.text]
    assert MARKER not in "".join([*told, *(str(vars(record)) for record in caplog.records)])
    (warning,) = [record for record in caplog.records if record.levelname == "WARNING"]
    fields = (warning.name, warning.instance, warning.loop_id, warning.work, warning.node)
    assert fields == ("spectre", "acme", "one", "work", "crash")
