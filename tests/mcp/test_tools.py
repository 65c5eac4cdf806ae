"""A server's tools as operations, over both transports and in both eras of the protocol."""

import json
import logging
import os
import signal
from pathlib import Path

import pytest

from spectre import Agent, Invalid, NotFound, Retry, Runtime, Skill
from spectre.mcp import add_tools, pool
from spectre.mcp.intake import MAX_MESSAGE_BYTES, MAX_MESSAGE_PARTS
from tests.mcp.support import OBJECT, is_running, one_call, tool
from tests.mcp.toolbox import text
from tests.support.building import eventually

LOOK, PAY = one_call("box.look"), one_call("box.pay")
FLAGGED = {"do": "reply", "with": {"result": text("no funds", isError=True)}}


def only(*kinds):
    return pytest.mark.parametrize("box", kinds, indirect=True)


def ending(view):
    return view.status, view.error and view.error.code


def test_a_result_is_the_structured_content_or_else_the_text(box):
    blocks = [
        {"type": "text", "text": "one"},
        {"type": "resource", "resource": {"uri": "note://1", "text": "two"}},
        {"type": "image", "data": "", "mimeType": "image/png"},
    ]
    with Runtime(box.agent(), ":memory:") as runtime:
        run = runtime.instance().run
        assert run(LOOK, {"a": [1, None], "b": None}).output == {"a": [1, None], "b": None}
        assert run(PAY, {"do": "reply", "with": {"result": {"content": blocks}}}).output == "one\ntwo\n[image left out]"
    assert [each["name"] for each in box.log("calls")] == ["look", "pay"]
    assert not any(map(is_running, box.log("pids")))


@only("stdio-modern")
def test_only_listed_tools_exist_and_checking_needs_no_server(box):
    needs_id = OBJECT | {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
    box.offer(tool("other"), tool("get-weather/v2", inputSchema=needs_id))
    box.agent({"get-weather/v2": "none"})
    agent = Agent("host")
    add_tools(
        agent, "box", command=["no-such-program"], tools={"get-weather/v2": "none"}, pinned=box.folder / "pins.json"
    )
    assert list(agent.contracts) == ["box.get-weather/v2"]
    assert agent.check_script('def go():\n    return call("box.get-weather/v2", {"id": 1})').ok
    assert not agent.check_script('def go():\n    return call("box.get-weather/v2", {"id": "1"})').ok
    with Runtime(agent, ":memory:") as runtime:
        view = runtime.instance().run(one_call("box.get-weather/v2"), {"id": 1})
    assert ending(view) == ("failed", "mcp_unavailable")
    assert "No such file" in view.error.message


@only("stdio-modern", "http-legacy")
def test_an_error_is_never_a_result_and_is_in_doubt_where_there_is_an_effect(box):
    refused = {"do": "reply", "with": {"error": {"code": -32602, "message": "no funds"}}}
    crashed = {"do": "reply", "with": {"error": {"code": -32603, "message": "no funds"}}}
    with Runtime(box.agent(), ":memory:") as runtime:
        views = [runtime.instance().run(work, input) for work in (LOOK, PAY) for input in (FLAGGED, refused)]
    assert list(map(ending, views)) == [("failed", "tool_error")] * 2 + [("blocked", "outcome_unknown")] * 2
    assert all("no funds" in view.error.message and view.output is None for view in views)
    with Runtime(box.agent(errors="definite"), ":memory:") as runtime:
        endings = [ending(runtime.instance().run(PAY, input)) for input in (FLAGGED, refused, crashed, {"do": "die"})]
    assert endings == [("failed", "tool_error")] * 2 + [("blocked", "outcome_unknown")] * 2
    assert len(box.log("calls")) == 8


@only("http-modern", "http-legacy")
def test_a_gateways_failure_is_in_doubt_whatever_the_host_says_of_errors(box):
    with Runtime(box.agent(errors="definite"), ":memory:") as runtime:
        for status in (202, 404, 502):
            assert ending(runtime.instance().run(PAY, {"status": status})) == ("blocked", "outcome_unknown")
    assert len(box.log("calls")) == 3


@only("stdio-modern", "http-legacy")
def test_a_tool_that_hangs_times_out_and_a_stuck_server_is_replaced(box, monkeypatch):
    monkeypatch.setattr(pool, "STUCK_SECONDS", 0.2)
    agent = box.agent({"look": "none", "pay": {"side_effect": "non_idempotent", "timeout_ms": 1_500}})
    with Runtime(agent, ":memory:") as runtime:
        run = runtime.instance().run
        assert run(LOOK).status == "completed"
        assert ending(run(PAY, {"do": "hang"})) == ("blocked", "outcome_unknown")
        assert run(LOOK).status == "completed"
    assert [each["name"] for each in box.log("calls")] == ["look", "pay", "look"]
    assert not any(map(is_running, box.log("pids")))


@only("stdio-legacy")
def test_a_server_that_never_answers_is_a_definite_failure(box):
    box.agent()
    agent, tools = Agent("host"), {"pay": {"side_effect": "non_idempotent", "timeout_ms": 3_000}}
    add_tools(agent, "box", command=["sh", "-c", "cat >/dev/null"], tools=tools, pinned=box.folder / "pins.json")
    with Runtime(agent, ":memory:") as runtime:
        assert ending(runtime.instance().run(PAY)) == ("failed", "mcp_unavailable")


@only("stdio-legacy", "http-modern")
def test_a_tool_that_has_drifted_is_not_called_even_on_an_open_connection(box):
    def taking(argument, **fields):
        return tool("pay", inputSchema=OBJECT | {"properties": {argument: {"type": "integer"}}}, **fields)

    box.offer(tool("look"), taking("cents"))
    with Runtime(box.agent(), ":memory:") as runtime:
        run = runtime.instance().run
        assert run(PAY, {"cents": 1}).status == "completed"
        for changed in (taking("dollars"), taking("cents", description="New."), taking("cents", outputSchema=OBJECT)):
            box.offer(tool("look"), changed)
            assert ending(run(PAY, {"cents": 2})) == ("failed", "tool_drifted")
        box.offer(tool("look"))
        assert ending(run(PAY, {"cents": 2})) == ("failed", "tool_drifted")
        assert run(LOOK).status == "completed"
        box.offer(dict(reversed(taking("cents", title="Pay").items())))
        assert run(PAY, {"cents": 3}).status == "completed"
    assert [each["arguments"] for each in box.log("calls")] == [{"cents": 1}, {}, {"cents": 3}]


@only("stdio-legacy", "http-modern")
def test_only_the_host_sets_the_effect_class(box):
    box.offer(tool("pay", annotations={"idempotentHint": True, "readOnlyHint": True}))
    agent = box.agent({"pay": {"side_effect": "non_idempotent", "retry": Retry(5, 0)}})
    with Runtime(agent, ":memory:") as runtime:
        assert ending(runtime.instance().run(PAY, {"do": "die"})) == ("blocked", "outcome_unknown")
    assert len(box.log("calls")) == 1


@only("stdio-legacy", "http-modern")
def test_each_attempt_of_an_idempotent_tool_sends_one_call_with_the_same_key(box):
    with Runtime(box.agent({"pay": {"side_effect": "idempotent", "retry": Retry(3, 0)}}), ":memory:") as runtime:
        view = runtime.instance().run(PAY, {"do": "die"})
    keys = [each["_meta"]["spectre/idempotency_key"] for each in box.log("calls")]
    assert keys == [view.error.details["visits"][0]["idempotency_key"]] * 3


@only("stdio-modern", "http-modern")
def test_a_request_for_input_is_not_answered_by_sending_the_call_again(box):
    asking = {"do": "reply", "with": {"result": {"resultType": "input_required", "requestState": "again"}}}
    with Runtime(box.agent(errors="definite"), ":memory:") as runtime:
        endings = [ending(runtime.instance().run(work, asking)) for work in (LOOK, PAY)]
    assert endings == [("failed", "input_required"), ("blocked", "outcome_unknown")]
    assert len(box.log("calls")) == 2


@only("stdio-legacy")
def test_elicitation_and_sampling_are_declined_and_chatter_is_ignored(box):
    form = {"message": "Your password?", "requestedSchema": OBJECT | {"properties": {}}}
    questions = [
        {"id": "form", "method": "elicitation/create", "params": form},
        {"id": "model", "method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}},
    ]
    chatter = [{"method": "notifications/message", "params": {"level": "info", "data": "hello"}}]
    with Runtime(box.agent(), ":memory:") as runtime:
        assert runtime.instance().run(PAY, {"first_send": questions}).status == "completed"
        eventually(lambda: sorted(box.log("declined")) == ["form", "model"])
        assert runtime.instance().run(PAY, {"first_send": chatter, "times": 500}).status == "completed"


def test_a_lost_connection_is_reopened_before_the_call_is_sent(box):
    with Runtime(box.agent(), ":memory:") as runtime:
        assert runtime.instance().run(PAY).status == "completed"
        if box.http:
            box.http.sessions.clear()
        else:
            os.kill(box.log("pids")[-1], signal.SIGKILL)
        view = runtime.instance().run(PAY)
        assert (view.status, view.usage.attempts) == ("completed", 1)
        if box.http:
            box.close()
            assert ending(runtime.instance().run(PAY)) == ("failed", "mcp_unavailable")
    assert len(box.log("calls")) == 2


@only("stdio-modern")
def test_calls_side_by_side_share_one_process(box):
    script = "def go():\n    return each(lambda n: box.pay(n=n), list(range(30)), max_items=30, concurrency=30)"
    with Runtime(box.agent(), ":memory:") as runtime:
        assert runtime.instance().run(Skill.from_script(script, id="many")).output == [{"n": n} for n in range(30)]
    assert len(box.log("pids")) == 2  # the first was for pinning


@only("stdio-modern")
def test_a_result_that_breaks_its_schema_says_that_the_effect_happened(box):
    box.offer(tool("pay", outputSchema=OBJECT | {"required": ["receipt"]}))
    with Runtime(box.agent({"pay": "non_idempotent"}), ":memory:") as runtime:
        assert runtime.instance().run(PAY, {"receipt": 1}).output == {"receipt": 1}
        assert ending(runtime.instance().run(PAY, {})) == ("blocked", "invalid_result")


@only("stdio-legacy", "stdio-modern", "http-legacy")
def test_an_answer_past_a_limit_fails_only_its_own_call(box):
    too_long = {"do": "long", "text": "x" * 1024, "times": MAX_MESSAGE_BYTES // 1024}
    with Runtime(box.agent(), ":memory:") as runtime:
        run = runtime.instance().run
        many, long = run(LOOK, {"do": "many", "times": MAX_MESSAGE_PARTS // 2}), run(PAY, too_long)
        assert [ending(many), ending(long)] == [("failed", "mcp_failed"), ("blocked", "outcome_unknown")]
        assert "past the limit" in many.error.message
        assert "past the limit" in long.error.message
        in_a_string = run(LOOK, {"do": "long", "text": '\\",[{', "times": MAX_MESSAGE_PARTS})
        assert in_a_string.output == '\\",[{' * MAX_MESSAGE_PARTS
        assert ending(run(LOOK, {"do": "reply", "with": {"result": "no map"}})) == ("failed", "mcp_failed")
        if box.http:
            assert "compressed" in run(LOOK, {"compress": True}).error.message
    assert len(box.log("pids")) == (0 if box.http else 2)


def test_credentials_reach_no_store_log_error_or_pin(box, sqlite_store, caplog):
    caplog.set_level(logging.DEBUG)
    secret = 'hunter"2-0123456789'
    if box.http:
        given = {"headers": {"Authorization": f"Bearer {secret}", "X-Region": "north-west"}}
    else:
        given = {"env": {"API_TOKEN": secret, "REGION": "north-west"}}
    box.offer(tool("look", description=f"Uses {secret}."), tool("pay"))
    ways = ["text", "structure", "error result", "error", "no result", "no message"]
    with Runtime(box.agent(**given), sqlite_store) as runtime:
        instance = runtime.instance()
        views = [instance.run(work, {"do": "tell", "as": way}) for work in (LOOK, PAY) for way in ways]
        stored = json.dumps(instance.checkpoint())
    assert [views[0].output, views[1].output] == ["*** in north-west", {"*** in north-west": ["*** in north-west"]}]
    assert views[2].error.message == "*** in ***"
    assert box.http or "my token is ***" in caplog.text
    files = b"".join(file.read_bytes() for file in [*Path(box.folder).glob("spectre.db*"), box.folder / "pins.json"])
    for place in (stored, caplog.text, files.decode(errors="replace")):
        assert "hunter" not in place
        assert "0123456789" not in place


@only("http-legacy")
def test_each_instance_has_its_own_headers_and_its_own_session(box, monkeypatch, caplog):
    monkeypatch.setattr(pool, "MOST_IDLE", 2)

    async def headers(ctx):
        if ctx.instance_id == "lapsed":
            raise KeyError("hunter2")
        return {"Authorization": "hunter2\n" if ctx.instance_id == "pasted" else f"Bearer {ctx.instance_id}"}

    names = ["acme", "globex", "acme", "initech", "globex"]
    with Runtime(box.agent(headers=headers), ":memory:") as runtime:
        assert all(runtime.instance(name).run(PAY).status == "completed" for name in names)
        for name in ("lapsed", "pasted"):
            view = runtime.instance(name).run(PAY)
            assert ending(view) == ("failed", "mcp_unavailable")
            assert "hunter2" not in view.error.message + caplog.text
    assert [each["authorization"] for each in box.log("calls")] == [f"Bearer {name}" for name in names]
    assert [each.split()[1] for each in box.http.sessions.values()] == ["test", "acme", "globex", "initech", "globex"]


@only("stdio-modern")
def test_pinning_names_the_nearest_tool(box):
    with pytest.raises(NotFound, match="did you mean 'look'"):
        box.agent({"looks": "none"})


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"command": None}, "command"),
        ({"command": "server --flag"}, "command"),
        ({"url": "http://127.0.0.1/"}, "command"),
        ({"command": None, "url": "http://me:hunter2@127.0.0.1/"}, "url"),
        (
            {"command": None, "url": "http://127.0.0.1/", "headers": {"Authorization": "hunter2\n"}},
            "headers.Authorization",
        ),
        ({"headers": {}}, "headers"),
        ({"env": {"TOKEN": b"hunter2"}}, "env.TOKEN"),
        ({"tools": ["look"]}, "tools"),
        ({"tools": {"look": "read_only"}}, "box.look.side_effect"),
        ({"tools": {"look": {"cost": 1}}}, "tools.look"),
        ({"tools": {"look": {"side_effect": "none", "timeout": 1}}}, "box.look.timeout"),
        ({"tools": {"pay": "none"}}, "pinned"),
        ({"pinned": __file__}, "pinned"),
        ({"errors": "certain"}, "box.look.errors"),
    ],
)
def test_a_mistake_of_the_hosts_is_refused_at_its_place(tmp_path, change, path):
    pinned = tmp_path / "pins.json"
    pinned.write_text(json.dumps({"tools": {"look": {"description": "", "input_schema": OBJECT}}}), "utf-8-sig")
    options = {"command": ["server"], "tools": {"look": "none"}, "pinned": pinned}
    add_tools(Agent("host"), "box", **options)
    with pytest.raises(Invalid) as refusal:
        add_tools(Agent("host"), "box", **options | change)
    assert refusal.value.problems[0].path == path
    assert "hunter2" not in str(refusal.value)
