"""An Instance's Works and scripts as tools, over HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from jsonschema_rs import Draft202012Validator

from spectre import Authority, Program, Runtime, Skill
from spectre.mcp import answers, listing
from spectre.server import create_app
from spectre.server.mcp import MAX_REQUEST_BYTES
from spectre.values.portable import MAX_DEPTH
from tests.mcp import bank

PAY = "def go(cents: int):\n    return pay(cents=cents)"
ECHO = "def echo(value):\n    return value"
SCRIPTING = ["describe_operations", "check_script", "run_script"]


class Peer:
    """A client of one Instance, which sends whatever it is told to."""

    def __init__(self, runtime, instance="acme", **options):
        host = FastAPI()  # with no lifespan, under a prefix and another name than localhost
        host.mount(
            "/ops", create_app(runtime, **{"authorize": lambda *_: "model", "allow": ["mcp", "author"]} | options)
        )
        headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        self.http, self.url = TestClient(host, headers=headers), f"/ops/v1/instances/{instance}/mcp"

    def post(self, method, headers=None, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.post(self.url, content=json.dumps(message), headers=headers)

    def tools(self):
        found, page = {}, {"nextCursor": None}
        while "nextCursor" in page:
            page = self.post("tools/list", cursor=page["nextCursor"]).json()["result"]
            assert not found.keys() & {tool["name"] for tool in page["tools"]}
            found |= {tool["name"]: tool for tool in page["tools"]}
        return found

    def call(self, tool, **arguments):
        result = self.post("tools/call", name=tool, arguments=arguments).json()["result"]
        return result["structuredContent"] | {"is_error": result["isError"]}

    def refusal(self, tool, **arguments):
        answer = self.call(tool, **arguments)
        assert answer["is_error"]
        return answer["error"]["code"]


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Runtime(bank.agent, ":memory:") as runtime:
        runtime.instance("acme").install(bank.TILL)
        yield runtime


@pytest.fixture
def peer(runtime):
    return Peer(runtime)


def test_the_same_request_finds_its_loop_and_another_under_its_id_is_refused(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Runtime(bank.agent, store) as runtime, ThreadPoolExecutor(6) as threads:
        peer, scripts = Peer(runtime), [PAY, PAY.replace("=cents", "=cents + 1")]
        results = list(
            threads.map(lambda s: peer.call("run_script", script=s, input={"cents": 1}, id="x"), scripts * 3)
        )
        (paid,) = bank.payments()
        assert [each["output"] for each in results[paid - 1 :: 2]] == [paid] * 3
        assert [each["error"]["code"] for each in results[2 - paid :: 2]] == ["id_taken"] * 3
        assert peer.refusal("run_script", script=scripts[paid - 1], input={"cents": 2}, id="x") == "id_taken"
        runtime.instance("acme").install(Skill.from_script(PAY, id="other"), authority=Authority(max_calls={"pay": 1}))
        assert peer.call("run_script", script=scripts[paid - 1], input={"cents": 1}, id="x")["output"] == paid
        assert peer.refusal("other__go", input={"cents": 1}, id="x") == "id_taken"
        assert [peer.call("other__go", input={"cents": 3}, id="y")["output"] for _ in range(2)] == [3, 3]
    assert bank.payments() == [paid, 3]


def test_a_script_has_the_active_authority_or_else_the_agents(runtime, peer):
    thrice = "def go():\n    return [pay(cents=1), pay(cents=2), pay(cents=3)]"
    fresh = Peer(runtime, "fresh")
    assert list(fresh.tools()) == ["get_loop", *SCRIPTING]
    assert fresh.call("check_script", script=thrice)["is_error"]
    assert fresh.call("run_script", script=thrice, id="x")["is_error"]
    assert fresh.call("run_script", script=PAY, input={"cents": 101}, id="x")["status"] == "waiting"
    acme = runtime.instance("acme")
    acme.install(authority=Authority(require_approval={"pay": True}, operations=["pay"]))
    assert peer.call("run_script", script=PAY, input={"cents": 1}, id="x")["status"] == "waiting"
    assert peer.call("run_script", script='def go():\n    return pass_gate(".")', id="y")["is_error"]
    assert peer.call("check_script", script='def go():\n    return pass_gate(".")')["is_error"]
    assert ("pass_gate" in acme.stubs(), "pass_gate" in runtime.instance("fresh").stubs()) == (False, True)
    assert list(peer.tools()) == ["get_loop", *SCRIPTING, "till__tip"]
    acme.revoke_definition(acme.activation().definition_ref)
    assert peer.refusal("run_script", script=ECHO, input={"value": 1}, id="z") == "definition_revoked"
    assert bank.payments() == []


def test_a_call_returns_after_a_bounded_wait_and_the_loop_goes_on(peer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(listing, "WAIT_SECONDS", 0.05)
        answer = peer.call("run_script", script='def go():\n    return pass_gate("open")', id="x")
    assert (answer["status"], answer["is_error"]) == ("running", False)
    Path("open").touch()
    assert peer.call("get_loop", id="x")["output"] == "open"


def test_a_failure_is_an_error_with_its_line(runtime, peer):
    failed = peer.call("run_script", script='def go():\n    pay(cents=1)\n    raise OperationError("late")', id="x")
    assert (failed["is_error"], failed["status"], failed["error"]["code"], failed["line"]) == (
        True,
        "failed",
        "late",
        3,
    )
    peer.call("till__tip", input={"cents": 500}, id="y")
    runtime.instance("acme").reject_loop("y", reason="Too much.")
    assert peer.refusal("get_loop", id="y") == "approval_denied"
    Path("ledger").unlink()
    Path("ledger").mkdir()
    assert peer.refusal("till__tip", input={"cents": 1}, id="z") == "outcome_unknown"


@pytest.mark.parametrize(
    ("tool", "arguments", "told"),
    [
        ("till__tip", {"input": {"cents": 1}}, "is required"),
        ("till__tip", {"id": "x", "cents": 1}, "put it inside `input`"),
        ("till__tip", {"id": 7, "input": {"cents": 1}}, "must be a string"),
        ("till__tip", {"id": "", "input": {"cents": 1}}, "id"),
        ("till__tip", {"id": "x", "input": {"cents": "1"}}, "cents"),
        ("till__tip", {"id": "x", "input": {"cents": 10**30}}, "cents"),
        ("run_script", {"id": "x", "script": ECHO, "input": {"value": float("nan")}}, "value"),
        ("run_script", {"id": "x", "script": ECHO, "authority": {}}, "no argument 'authority'"),
        ("run_script", {"id": "x", "script": ["def"]}, "must be a string"),
        ("run_script", {"id": "x", "script": ""}, "def"),
        ("run_script", {"id": "x", "script": "#" * 300_000}, "262,144 bytes"),
        ("run_script", {"id": "x", "script": f"{PAY}\n{ECHO}"}, "work_id"),
        ("check_script", {"script": "import os\0"}, "line"),
        ("get_loop", {"id": "nowhere"}, "nowhere"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_call_is_an_error_that_says_why(runtime, peer, tool, arguments, told):
    answer = peer.call(tool, **arguments)
    assert answer["is_error"]
    assert told in str(answer)
    assert runtime.instance("acme").loops() == []


def test_what_is_no_tool_or_no_request_is_refused(peer):
    for name in ("approve_loop", "signal_loop", "resolve_loop", "till/tip"):
        assert "there is no tool" in peer.post("tools/call", name=name, arguments={}).json()["error"]["message"]
    assert peer.http.post(peer.url, content="{").status_code == 400
    assert peer.http.post(peer.url, content="[" * 100_000).status_code == 400
    assert peer.http.post(peer.url, content=" " * (MAX_REQUEST_BYTES + 1)).status_code == 413
    assert peer.http.get(peer.url).status_code == 405


def test_any_output_can_be_told_or_is_said_to_be_too_large(peer):
    deep = None
    for _ in range(MAX_DEPTH - 2):
        deep = [deep]
    for id, value in enumerate([deep, [1, 2], None, "\x1b[2J\n\u2028"]):
        assert peer.call("run_script", script=ECHO, input={"value": value}, id=str(id))["output"] == value
    answer = peer.call("run_script", script=ECHO, input={"value": "x" * answers.MAX_SHOWN_BYTES}, id="long")
    assert (answer["status"], answer["too_large_to_show"], "output" in answer) == ("completed", ["output"], False)


def test_each_work_is_a_tool_of_its_own_whatever_its_name_and_type(runtime, peer, monkeypatch):
    def skill(skill_id, work_id):
        input = {"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}
        nodes = [{"id": "done", "kind": "complete", "output": {"fixed": f"{skill_id} {work_id}"}}]
        work = {"id": work_id, "version": 1, "entry": "done", "budget": {"steps": 1, "attempts": 1}}
        program = Program.from_data(work | {"input": input, "initial": {}, "nodes": nodes})
        return Skill.from_data({"id": skill_id, "version": 1, "programs": [program.to_data()]})

    names = [("a__b", "c"), ("a", "b__c"), ("a_", "b"), ("é.é", "go"), ("è.è", "go"), ("x" * 150, "y" * 150)]
    runtime.instance("acme").install(*(skill(*name) for name in names), remove="till")
    monkeypatch.setattr(listing, "_PAGE_BYTES", 300)
    tools = list(peer.tools().values())[4:]
    for tool in tools:
        assert tool["name"].isascii() and len(tool["name"]) <= 64
        fits = Draft202012Validator(tool["inputSchema"]).is_valid
        assert [fits({"id": "x", "input": [1]}), fits({"id": "x", "input": ["1"]}), fits({"id": "x"})] == [1, 0, 0]
    outputs = [peer.call(tool["name"], id=tool["name"], input=[1])["output"] for tool in tools]
    assert sorted(outputs) == sorted(map(" ".join, names))


@pytest.mark.parametrize(
    ("actions", "offered"),
    [
        ({"mcp"}, []),
        ({"mcp", "start"}, []),
        ({"mcp", "read"}, ["get_loop"]),
        ({"mcp", "read", "start"}, ["get_loop", "till__tip"]),
        ({"mcp", "read", "author"}, ["get_loop", "describe_operations", "check_script"]),
    ],
)
def test_a_caller_can_use_only_the_tools_that_its_actions_allow(runtime, actions, offered):
    peer = Peer(runtime, authorize=lambda request, instance, action: action in actions and "model")
    assert list(peer.tools()) == offered
    for tool in {"get_loop", *SCRIPTING, "till__tip"} - set(offered):
        assert peer.refusal(tool, id="x") == "forbidden"


def test_mcp_and_scripts_are_each_off_until_the_host_allows_them(runtime):
    assert Peer(runtime, allow=["author"]).post("tools/list").json()["error"]["code"] == "switched_off"
    peer = Peer(runtime, allow=["mcp"])
    assert list(peer.tools()) == ["get_loop", "till__tip"]
    assert [peer.refusal(tool, script=ECHO, id="x") for tool in SCRIPTING] == ["switched_off"] * 3


def test_a_stranger_starts_nothing_and_reads_nothing(runtime):
    def tip(peer, **headers):
        return peer.post("tools/call", headers, name="till__tip", arguments={"id": "x", "input": {"cents": 1}})

    peer = Peer(
        runtime, token="right", authorize=lambda request, instance, _: request.headers["tenant"] == instance and "a"
    )
    assert tip(peer, tenant="acme").status_code == 401
    assert tip(peer, tenant="acme", authorization="Bearer wrong").status_code == 401
    assert tip(peer, tenant="globex", authorization="Bearer right").status_code == 403
    assert tip(Peer(runtime), origin="http://other.test").status_code == 403
    assert bank.payments() == []
    assert tip(peer, tenant="acme", authorization="Bearer right").status_code == 200
    assert bank.payments() == [1]
    assert Peer(runtime, "globex").refusal("get_loop", id="x") == "unknown_loop"
