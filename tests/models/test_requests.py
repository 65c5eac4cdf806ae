"""The real clients against a scripted server: what is sent, what is retried, and what it costs."""

import json
import subprocess
import sys
from enum import Enum
from typing import Literal

import jsonschema_rs
import pytest

from spectre import Authority, Profile, Runtime
from tests.models.asking import GOOD, ONE_ANSWER, PRICES, Triage, agent_with, run, triage
from tests.models.server import HANGS, HANGS_UP, Raw, Says, closed_port
from tests.support.building import eventually

SHORT = {"maximum_output_tokens": 64}


def test_each_fault_takes_one_request_and_one_attempt_on_record(server, profile, store):
    script = {
        "model_rate_limited": [Raw(429)],
        "model_unavailable": [Raw(500), Raw(503), Raw(408), HANGS_UP, Raw(200, "<html>")],
        "model_truncated": [Says(GOOD, "length")],
        "model_invalid_output": [Says("ANSWER-MARKER"), Says('{"topic": "ANSWER-MARKER"}'), Says("")],
        None: [Says(GOOD)],
    }
    server.script = [reply for replies in script.values() for reply in replies]
    view, endings = run(agent_with(profile, attempts=20), store=store)
    assert view.output == {"topic": "refund", "urgent": True}
    assert [ending.code for ending in endings] == [code for code, replies in script.items() for _ in replies]
    assert len(server.requests) == view.usage.attempts == 11
    assert view.usage.cost == 5 + 5 * ONE_ANSWER  # declared where nobody knows, real for answers, none for the 429
    assert "MARKER" not in repr(endings)


def test_a_timeout_is_retried_and_counts_as_spent(server, local):
    server.script = [Says(GOOD), HANGS, Says(GOOD)]
    run(agent_with(local))  # the first call's imports must not use up the short timeout
    view, endings = run(agent_with(local, timeout_ms=8_000))
    assert [ending.code for ending in endings] == ["timeout", None]
    assert len(server.requests) - 1 == view.usage.attempts == 2
    assert view.usage.cost == 1 + ONE_ANSWER
    eventually(lambda: not server.connections)


@pytest.mark.parametrize(
    ("reply", "code", "cost"),
    [
        (Says("ANSWER-MARKER", "refusal"), "model_refused", ONE_ANSWER),
        (Raw(400), "model_rejected", 0),
        (Raw(401), "model_rejected", 0),
        (Raw(410), "model_rejected", 0),
    ],
)
def test_a_refusal_or_rejection_is_definite(server, profile, reply, code, cost):
    server.script = [reply, Says(GOOD)]
    view, _ = run(agent_with(profile), triage(constraints=SHORT))
    assert (view.status, view.error.code, view.usage.cost) == ("failed", code, cost)
    assert len(server.requests) == view.usage.attempts == 1
    assert "'main'" in view.error.message and "MARKER" not in view.error.message


@pytest.mark.parametrize(
    ("skill", "requests", "code"),
    [
        (triage(), 3, "model_invalid_output"),
        (triage(constraints={"max_attempts": 2}), 2, "model_invalid_output"),
        (triage(constraints={"max_attempts": 9}), 3, "model_invalid_output"),
        (triage(budget={"attempts": 2}), 2, "budget_exhausted"),
        (triage(budget={"cost": 1}), 1, "budget_exhausted"),
    ],
)
def test_retries_end_with_the_attempts_or_the_budget(server, local, skill, requests, code):
    server.script = [Says("[" * 100_000)] * 9
    view, _ = run(agent_with(local), skill)
    assert (view.error.code, len(server.requests), view.usage.attempts) == (code, requests, requests)


def test_a_server_that_is_down_is_retried_for_free():
    with closed_port() as port:
        view, _ = run(agent_with(Profile("main", "tiny", base_url=f"http://127.0.0.1:{port}/v1")))
    assert (view.error.code, view.usage.attempts, view.usage.cost) == ("model_unavailable", 3, 0)
    assert "could not be reached" in view.error.message


def test_the_receipt_names_the_model_and_its_usage(server, local):
    server.script = [Says(GOOD)]
    _, (ending,) = run(agent_with(local))
    assert ending.cost == ONE_ANSWER
    assert ending.receipt == {
        "profile": "main",
        "provider": "openai-compatible",
        "model": "tiny:1b",
        "input_tokens": 1000,
        "output_tokens": 100,
    }


@pytest.mark.parametrize(
    ("prices", "tokens", "cost"),
    [
        ({}, (1000, 100), 1),
        ({"input_price": 0}, (1000, 100), 0),
        (PRICES, None, 1),
        (PRICES, (-1000, 100), 1),
        (PRICES, (10**6, 10**6), 12),
    ],
)
@pytest.mark.filterwarnings("ignore:Failed to extract usage")
def test_the_declared_cost_stands_unless_the_real_one_is_known(server, prices, tokens, cost):
    server.script = [Says(GOOD, tokens=tokens)]
    view, _ = run(agent_with(Profile("main", "tiny", base_url=server.url, **prices)))
    assert (view.status, view.usage.cost) == ("completed", cost)


def test_the_limit_on_output_and_the_schema_are_sent(server, profile):
    server.script = [Says(GOOD)]
    run(agent_with(profile), triage(constraints=SHORT))
    (request,) = server.requests
    assert [value for name, value in request.body.items() if name.startswith("max_")] == [64]
    formats = json.dumps([request.body.get(name) for name in ("response_format", "text", "output_config")])
    assert "json_schema" in formats and "urgent" in formats


def test_a_profile_without_structured_output_is_told_the_schema(server):
    server.script = [Says(f"```json\n{GOOD}\n```")]
    view, _ = run(agent_with(Profile("main", "tiny", base_url=server.url, structured_output=False)))
    body = server.requests[0].body
    assert view.output["topic"] == "refund"
    assert "urgent" in body["messages"][0]["content"] and "json_schema" not in str(body.get("response_format"))


DATA = 'Input, as JSON:\n{"note":"{{input.text}}"}'


@pytest.mark.parametrize(
    ("placement", "granted", "expected"),
    [
        ("instructions", "trusted", [("system", "Sort: hi"), ("user", DATA)]),
        ("instructions", None, [("user", "Sort: hi"), ("user", DATA)]),
        ("context", "trusted", [("user", "Sort: hi"), ("user", DATA)]),
        ("task", "trusted", [("user", DATA), ("user", "Sort: hi")]),
    ],
)
def test_text_goes_by_its_placement_and_input_goes_apart(server, local, placement, granted, expected):
    server.script = [Says("fine")]
    skill = triage(prompt={"placement": placement, "trust": "trusted"}, input={"note": "input.note"})
    agent = agent_with(local, output=str, authority=Authority(max_trust=granted))
    run(agent, skill, input={"text": "hi", "note": "{{input.text}}"})
    sent = [
        (message["role"], part["text"])
        for message in server.requests[0].body["messages"]
        for part in ([{"text": message["content"]}] if isinstance(message["content"], str) else message["content"])
    ]
    assert sent == expected


class Mood(Enum):
    CALM = "calm"


@pytest.mark.parametrize(
    ("options", "bad", "good", "output"),
    [
        ({"output": str}, "", '{"a": 1}', '{"a": 1}'),
        ({"output": bool}, '{"answer": "yes"}', '{"answer": true}', True),
        ({"output": float}, '{"answer": 1e999}', "0.5", 0.5),
        ({"output": Mood}, '{"answer": "angry"}', '{"answer": "calm"}', "calm"),
        ({"output": Literal["a", "b"]}, "c", " b\n", "b"),
        ({"output": str, "domain": ["a"]}, '{"answer": "b"}', '{"answer": "a"}', "a"),
        ({"output": list[Triage]}, GOOD, f'{{"answer": [{GOOD}]}}', [json.loads(GOOD)]),
        ({"output": {"type": "object", "required": ["answer"]}}, "{}", '{"answer": 1}', {"answer": 1}),
    ],
)
def test_any_output_type_is_asked_for_and_validated(server, local, options, bad, good, output):
    server.script = [Says(bad), Says(good)]
    view, _ = run(agent_with(local, **options))
    assert (view.output, view.usage.attempts) == (output, 2)
    if asked := server.requests[0].body.get("response_format", {}).get("json_schema"):
        wrapped = output if isinstance(output, dict) else {"answer": output}
        assert jsonschema_rs.is_valid(asked["schema"], wrapped)


@pytest.mark.parametrize("output", ["map", dict[str, int]])
def test_a_map_with_free_keys_is_not_constrained_to_be_empty(server, profile, output):
    server.script = [Says('{"a": 1}')]
    view, _ = run(agent_with(profile, output=output))
    sent = json.dumps(server.requests[0].body).replace("\\", "")
    assert view.output == {"a": 1}
    assert "json_schema" not in sent and '"additionalProperties": false' not in sent


def test_a_typed_input_is_sent_as_json(server, local):
    server.script = [Says(GOOD)]
    run(agent_with(local, input=Triage), triage(input={"fixed": json.loads(GOOD)}))
    assert server.requests[0].body["messages"][-1]["content"][0]["text"].endswith('{"topic":"refund","urgent":true}')


@pytest.mark.parametrize("profile", ["server", "openai", "anthropic"], indirect=True)
def test_connections_are_closed_after_each_attempt(server, profile):
    server.script = [Raw(500), Says(GOOD)]
    with Runtime(agent_with(profile), ":memory:") as runtime:
        assert runtime.instance().run(triage(), {"text": "hi"}).status == "completed"
        eventually(lambda: not server.connections)


def in_new_process(preamble, server):
    script = f"""
import sys, threading
from spectre import Profile
from tests.models.asking import agent_with, run
{preamble}
view, _ = run(agent_with(Profile("main", "tiny", base_url={server.url!r})))
print(view.status, view.usage.attempts, view.usage.cost, view.error and view.error.message)
"""
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout


def test_a_missing_extra_fails_once_and_says_what_to_install(server):
    printed = in_new_process("sys.modules['pydantic_ai'] = None", server)
    assert printed.startswith("failed 1 0 ") and "spectre-runtime[models]" in printed


def test_the_client_libraries_are_not_imported_on_the_event_loop(server):
    server.script = [Says(GOOD)]
    watch = """
import asyncio
def on_import(event, arguments):
    if event == "import" and arguments[0] in ("pydantic_ai", "openai", "openai.resources.chat", "httpcore2"):
        if asyncio._get_running_loop():
            print("on the loop:", arguments[0])
sys.addaudithook(on_import)
"""
    assert in_new_process(watch, server).startswith("completed 1 ")
