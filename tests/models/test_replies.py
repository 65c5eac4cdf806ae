"""How answers end, what providers say when they refuse, and what each costs."""

import json
from decimal import Decimal

import pytest

from spectre import Profile
from tests.models.asking import GOOD, ONE_ANSWER, PRICES, agent_with, run, triage
from tests.models.server import Raw, Says, _messages, _streamed, closed_port

SHORT = triage(constraints={"maximum_output_tokens": 64})


def error(status, message="MARKER", **fields):
    return Raw(status, json.dumps({"error": {"type": "invalid_request_error", "message": message} | fields}))


def test_half_an_answer_is_a_failed_attempt_whatever_the_server_calls_it(server, local):
    codes = {
        "error": "model_unavailable",
        "abort": "model_unavailable",
        "insufficient_system_resource": "model_unavailable",
        "a long MARKER": "model_unavailable",
        "model_length": "model_truncated",
        "MAX_TOKENS": "model_truncated",
        "guardrail_intervened": "model_refused",
    }
    server.script = [Says("The first half", ending) for ending in codes]
    view, endings = run(agent_with(local, output=str, attempts=20))
    assert [ending.code for ending in endings] == list(codes.values())
    assert (view.status, view.usage.cost) == ("failed", len(codes) * ONE_ANSWER)
    assert "(abort)" in endings[1].message and "marker" not in repr(endings).lower()


@pytest.mark.parametrize("ending", ["eos", "eos_token", "STOP", "end_turn", None])
def test_other_words_for_a_whole_answer_are_taken(server, local, ending):
    server.script = [Says("All of it", ending)]
    assert run(agent_with(local, output=str))[0].output == "All of it"


@pytest.mark.parametrize("profile", ["anthropic"], indirect=True)
@pytest.mark.parametrize(
    ("rest", "code"),
    [
        ("", "model_unavailable"),
        ('event: error\ndata: {"type": "error", "error": {"type": "rate_limit_error"}}\n\n', "model_rate_limited"),
    ],
)
def test_a_stream_that_ends_early_fails_and_is_not_free(server, profile, rest, code):
    whole = _streamed({"id": "1", "model": "m"} | _messages(Says("The first half")))
    server.script = [Raw(200, whole.body.partition("event: content_block_stop")[0] + rest, whole.headers)]
    view, _ = run(agent_with(profile, output=str, attempts=1))
    assert (view.error.code, view.usage.cost) == (code, 1)


@pytest.mark.parametrize(
    ("profile", "reply", "says"),
    [
        ("server", error(429, code="insufficient_quota"), "no credit"),
        ("openai", error(429, code="insufficient_quota"), "no credit"),
        ("server", error(402), "no credit"),
        ("anthropic", error(400, "Your credit balance is too low MARKER"), "no credit"),
        ("server", error(400, code="context_length_exceeded"), "too long"),
        ("openai", error(400, code="context_length_exceeded"), "too long"),
        ("anthropic", error(400, "prompt is too long: MARKER"), "too long"),
        ("anthropic", error(400, "The compiled grammar is too large MARKER"), "structured_output=False"),
        ("server", error(401), "check its key"),
        ("server", error(404), "check its name"),
    ],
    indirect=["profile"],
)
def test_a_rejection_is_named_free_and_final(server, profile, reply, says):
    server.script = [reply, Says(GOOD)]
    view, _ = run(agent_with(profile), SHORT)
    assert (view.error.code, view.usage.attempts, view.usage.cost) == ("model_rejected", 1, 0)
    assert says in view.error.message and f"HTTP {reply.status}" in view.error.message
    assert "MARKER" not in view.error.message


def test_a_conflict_is_retried_for_free(server, profile):
    server.script = [Raw(409), Says(GOOD)]
    view, _ = run(agent_with(profile))
    assert (view.status, view.usage.attempts, view.usage.cost) == ("completed", 2, ONE_ANSWER)


@pytest.mark.parametrize("model", ["openai:gpt-5.4", "anthropic:claude-sonnet-4-6"])
def test_a_refused_connection_is_free(monkeypatch, model):
    with closed_port() as port:
        for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
        view, _ = run(agent_with(Profile("main", model, api_key="dummy"), attempts=2))
    assert (view.error.code, view.usage.attempts, view.usage.cost) == ("model_unavailable", 2, 0)


@pytest.mark.parametrize(
    ("usage", "output_tokens"),
    [
        ({"total_tokens": 6100}, 5100),
        ({"total_tokens": 6100, "completion_tokens_details": {"reasoning_tokens": 5000}}, 5100),
        ({"completion_tokens_details": {"reasoning_tokens": 60}}, 100),
    ],
)
def test_thinking_tokens_are_counted_once(server, local, usage, output_tokens):
    server.script = [Says(GOOD, usage=usage)]
    view, (ending,) = run(agent_with(local))
    assert (ending.receipt["output_tokens"], view.usage.cost) == (output_tokens, Decimal(200 + output_tokens) / 10**5)


@pytest.mark.parametrize(
    ("name", "field"),
    [
        *((name, "max_completion_tokens") for name in ("o3-mini", "gpt-5.4", "openai:gpt-5")),
        *((name, "max_tokens") for name in ("olmo2:7b", "openchat", "gpt-oss:20b", "openai/o3", "gpt-4o")),
    ],
)
def test_the_limit_on_output_goes_in_the_field_that_the_model_takes(server, name, field):
    server.script = [Says(GOOD)]
    run(agent_with(Profile("main", name, base_url=server.url)), SHORT)
    assert {key: value for key, value in server.requests[0].body.items() if key.startswith("max_")} == {field: 64}


CLAUDE = "anthropic.claude-sonnet-4-5-20250929-v1:0"
CONVERSED = {
    "output": {"message": {"role": "assistant", "content": [{"text": GOOD}]}},
    "stopReason": "end_turn",
    "usage": {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100},
}
THROTTLED = Raw(429, '{"message": "slow down"}', {"x-amzn-ErrorType": "ThrottlingException"})


@pytest.fixture
def bedrock(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.origin)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")


@pytest.mark.filterwarnings("error::pydantic_ai.exceptions.UnsupportedSettingWarning")
def test_an_attempt_on_bedrock_is_one_request(server, bedrock):
    server.script = [THROTTLED, Raw(500), Raw(200, json.dumps(CONVERSED))]
    view, endings = run(agent_with(Profile("main", f"bedrock:{CLAUDE}", **PRICES)), SHORT)
    assert [ending.code for ending in endings] == ["model_rate_limited", "model_unavailable", None]
    assert (len(server.requests), view.usage.cost) == (3, 1 + ONE_ANSWER)


def test_a_hosts_own_bedrock_client_keeps_its_retries_for_its_own_requests(server, bedrock):
    from pydantic_ai.models.bedrock import BedrockConverseModel

    model = BedrockConverseModel(CLAUDE)
    server.script = [THROTTLED, THROTTLED, Raw(200, json.dumps(CONVERSED))]
    view, _ = run(agent_with(Profile("main", model), attempts=1), SHORT)
    assert (view.error.code, len(server.requests)) == ("model_rate_limited", 1)
    assert model.client.converse(modelId=CLAUDE, messages=[])["ResponseMetadata"]["RetryAttempts"] == 1


def test_a_fallback_model_is_refused_inside_a_wrapper_too():
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel

    view, _ = run(agent_with(Profile("main", WrapperModel(FallbackModel("test", "test")))))
    assert view.error.code == "model_misconfigured"


def test_a_retry_after_header_is_the_least_back_off(server, local):
    server.script = [Raw(429, headers={"Retry-After": "1"}), Says("All of it")]
    view, (refusal, answer) = run(agent_with(local, output=str))
    assert view.output == "All of it" and (answer.at - refusal.at).total_seconds() >= 1
