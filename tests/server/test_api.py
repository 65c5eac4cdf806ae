import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from spectre import AsyncRuntime, Quota, Runtime, Skill
from spectre.server import create_app
from spectre.server.urls import to_segment
from spectre.values.portable import MIB
from tests.rules.bank import RULES, bank, script
from tests.server.desk import BEARER, OPT_INS, SKILL, TOKEN, make_agent
from tests.support.building import reaches

ACME = "/v1/instances/acme"
LOOPS = f"{ACME}/loops"


def refusal(response):
    error = response.json()["error"]
    assert error.keys() >= {"code", "message", "problems"}
    return response.status_code, error["code"]


def test_starting_with_an_id_is_idempotent(client, acme):
    start = {"work": "desk/echo", "input": {"n": 1}, "id": "once"}
    first, again = (client.post(LOOPS, json=start).json() for _ in range(2))
    assert first["created_at"] == again["created_at"]
    assert refusal(client.post(LOOPS, json=start | {"input": {"n": 2}})) == (409, "id_taken")
    assert reaches(acme, "once", "completed").to_data() == client.get(f"{LOOPS}/once").json()


def test_only_works_of_the_active_definition_start(client):
    assert refusal(client.post(LOOPS, json={"work": SKILL["programs"][0]})) == (422, "invalid_request")
    assert refusal(client.post(LOOPS, json={"work": "other"})) == (404, "unknown_work")
    assert refusal(client.post("/v1/instances/new/loops", json={"work": "echo"})) == (404, "no_activation")
    assert refusal(client.get("/v1/instances/new/activation")) == (404, "no_activation")


def test_a_message_is_routed(client, acme):
    client.post(f"{ACME}/messages", json={"text": "echo hello", "id": "said"})
    assert reaches(acme, "said", "completed").output == {"word": "hello"}


def test_values_arrive_and_return_unchanged(client, acme):
    value = '{"z":1.0,"a":18446744073709551615,"\\u0000":"é","deep":' + "[" * 127 + "]" * 127 + "}"
    assert client.post(LOOPS, content=f'{{"work":"echo","id":"exact","input":{value}}}').status_code == 200
    reaches(acme, "exact", "completed")
    assert f'"output":{value}' in client.get(f"{LOOPS}/exact").text


def test_a_bad_request_names_its_fault(client):
    for body, code in [
        (b'{"work":"echo","work":"echo"}', "duplicate_key"),
        (b'{"work":"echo","input":NaN}', "not_portable"),
        (b'{"work":"echo","input":"\\ud800"}', "not_portable"),
        (b"work: echo", "syntax"),
        (b"\xff\xff\xff", "invalid_encoding"),
        (b"[" * 100_000, "too_deep"),
        (b'{"work":"echo","inptu":{}}', "invalid_request"),
        (b"", "invalid_request"),
    ]:
        assert refusal(client.post(LOOPS, content=body)) == (422, code)
    assert client.post(LOOPS, json={"work": "echo", "id": 7}).json()["error"]["problems"][0]["path"] == "id"
    assert client.get("/v1/loops?limit=0").json()["error"]["problems"][0]["path"] == "limit"
    assert refusal(client.get("/v1/loops?after=x")) == (422, "invalid_cursor")
    assert refusal(client.get(f"{LOOPS}/%FF")) == (422, "invalid_name")
    assert refusal(client.get("/v1/nowhere")) == (404, "not_found")
    assert refusal(client.delete(LOOPS)) == (405, "method_not_allowed")


def test_controls_reach_the_loop(client, acme):
    loop = f"{LOOPS}/waiting"
    assert client.post(f"{loop}/pause").json()["status"] == "paused"
    assert refusal(client.post(f"{loop}/resume", json={"expected_revision": 1})) == (409, "stale_revision")
    assert client.post(f"{loop}/resume").json()["status"] == "waiting"
    assert client.post(f"{loop}/amend", json={"changes": {"note": "hi"}}).json()["state"]["note"] == "hi"
    assert refusal(client.post(f"{loop}/signal", json={"name": "approval", "payload": {}})) == (422, "wrong_type")
    assert client.post(f"{loop}/stop").json()["status"] == "stopped"
    assert client.get(f"{loop}/history?last=1").json() == {"history": [acme.history("waiting")[-1].to_data()]}


def test_a_blocked_loop_is_resolved_and_a_failed_one_rerun(client, acme):
    assert refusal(client.post(f"{LOOPS}/blocked/resolve")) == (422, "invalid_resolution")
    client.post(f"{LOOPS}/blocked/resolve", json={"result": {"tracking": "T-1", "boxes": 2}})
    assert reaches(acme, "blocked", "completed").output["parcel"] == {"tracking": "T-1", "boxes": 2}
    assert refusal(client.post(f"{LOOPS}/failed/rerun", json={"from_step": "pay"})) == (409, "would_repeat_effects")
    assert client.post(f"{LOOPS}/failed/rerun", json={"new_id": "again"}).json()["id"] == "again"


def test_pages_hold_each_loop_once(client, acme):
    for id in ["a/b", "..", "50%", "é ?#"]:
        acme.run("echo", id=id)
    for path in ("/v1/loops", LOOPS):
        seen, page = [], {"next": ""}
        while page["next"] is not None:
            page = client.get(path, params={"limit": 1, "after": page["next"]}).json()
            seen += page["loops"]
        assert seen == [loop.to_data() for loop in acme.loops()]
    for query, ids in [
        ("status=failed&status=blocked&newest_first=true", ["failed", "blocked"]),
        ("work=ship", ["blocked"]),
        ("awaiting_signal=true", ["waiting"]),
    ]:
        assert [loop["id"] for loop in client.get(f"/v1/loops?{query}").json()["loops"]] == ids


def test_any_printable_id_has_a_url_even_under_a_mount(runtime):
    host = FastAPI()
    host.mount("/back office/spectre", create_app(runtime, token=TOKEN))
    client, candidate = TestClient(host, headers=BEARER), runtime.candidates()[0]
    for id in ["a/b", "/", "x/history", ".", "..", "~.", "~", "../..", "?a=b#c", "%2F", "%", " ", "é 雪", "a+b\\"]:
        runtime.instance(id).activate(candidate)
        loops = f"/back office/spectre/v1/instances/{to_segment(id)}/loops"
        client.post(loops, json={"work": "echo", "id": id})
        shown = client.get(f"{loops}/{to_segment(id)}").json()
        assert (shown["instance"], shown["id"]) == (id, id)
    assert client.get("/back office/spectre/openapi.json").json()["servers"] == [{"url": "/back%20office/spectre"}]


def test_check_reports_on_json_and_yaml(client):
    assert client.post("/v1/check", json=SKILL).json()["works"]["approve"]["cost"] == 0.75
    report = client.post("/v1/check", content="id: x\nversoin: 1\n").json()
    assert not report["ok"]
    assert ("unknown_field", 2) in [(problem["code"], problem["line"]) for problem in report["problems"]]


def test_publishing_activating_and_writing_state_are_off_until_allowed(runtime, client, acme):
    state = f"{ACME}/skills/desk/state"
    for method, path in [("POST", "/v1/candidates"), ("POST", f"{ACME}/activation"), ("PUT", state)]:
        assert refusal(client.request(method, path)) == (403, "switched_off")

    client = TestClient(create_app(runtime, token=TOKEN, allow=OPT_INS), headers=BEARER)
    assert client.post("/v1/candidates", json={"skills": [{"id": "x"}]}).status_code == 422
    candidate = client.post("/v1/candidates", json={"skills": [json.dumps(SKILL | {"version": 2})]}).json()
    activating = {"candidate": candidate["ref"], "skill_state_transitions": {"desk": {"kind": "carry"}}}
    assert client.post(f"{ACME}/activation", json=activating).json() == client.get(f"{ACME}/activation").json()
    assert client.get(state).json()["state"] == {"owner": "acme"}
    update = {"state": 7, "expected_generation": 2, "expected_revision": 0, "state_schema_ref": "desk/1"}
    assert client.put(state, json=update).json() == acme.skill_state("desk").to_data()
    assert refusal(client.put(state, json=update)) == (409, "stale_revision")
    assert [branch["state"] for branch in client.get(f"{ACME}/branches").json()["branches"]] == [{"owner": "acme"}, 7]
    assert sorted(client.get(f"{ACME}/definitions").json()["definitions"].values()) == ["active", "draining"]


@pytest.mark.parametrize("declared", [True, False])
def test_a_large_body_is_refused_before_it_is_read(runtime, declared):
    async def post(path, headers):
        sent = 0

        async def chunks():
            nonlocal sent
            while sent < 100:
                sent += 1
                yield b" " * MIB

        transport = httpx.ASGITransport(create_app(runtime, token=TOKEN))
        async with httpx.AsyncClient(transport=transport, base_url="http://testserver") as client:
            length = {"Content-Length": str(100 * MIB)} if declared else {}
            return (await client.post(path, content=chunks(), headers=headers | length)).status_code, sent

    for path, limit in [(LOOPS, 17), ("/v1/check", 4), ("/sign-in", 1), ("/instances/acme/loops/waiting/signal", 1)]:
        assert asyncio.run(post(path, BEARER)) == (413, 0 if declared else limit + 1)
    assert asyncio.run(post(LOOPS, {})) == (401, 0)


def test_an_async_runtime_is_served_inside_a_hosts_app(store):
    runtime = AsyncRuntime(make_agent(), store)

    @asynccontextmanager
    async def lifespan(app):
        async with runtime:
            await runtime.instance("acme").activate(await runtime.publish(Skill.from_data(SKILL)))
            yield

    host = FastAPI(lifespan=lifespan)
    host.mount("/ops", create_app(runtime, token=TOKEN))
    with TestClient(host, headers=BEARER) as client:
        client.post(f"/ops{LOOPS}", json={"work": "echo", "id": "one"})
        assert client.portal.call(runtime.instance("acme").wait_loop, "one").status == "completed"
        assert client.get("/ops/instances/acme/loops/one").status_code == 200


def test_without_an_agent_it_reads_and_controls(runtime, store):
    with Runtime(None, store) as reader:
        client = TestClient(create_app(reader, token=TOKEN), headers=BEARER)
        for path in ["/", "/instances/acme", "/instances/acme/loops/blocked"]:
            assert client.get(path).status_code == 200
        assert client.post(f"{LOOPS}/waiting/pause").status_code == 200
        assert refusal(client.post("/v1/check", json=SKILL)) == (422, "agent_required")


def test_installing_keeps_the_other_skills(runtime, client, acme):
    script = "def double(n: int):\n    return 2 * n\n"
    body = {"skills": [{"id": "sums", "version": 1, "script": script}], "force": True}
    assert refusal(client.post(f"{ACME}/skills", json=body)) == (403, "switched_off")
    before = client.get(f"{ACME}/works").json()["works"]

    client = TestClient(create_app(runtime, token=TOKEN, allow=["install"]), headers=BEARER)
    assert client.post(f"{ACME}/skills", json=body).json() == acme.activation().to_data()
    assert client.get(f"{ACME}/works/sums%2Fdouble").json()["source"] == script
    assert client.post(f"{ACME}/skills", json={"remove": ["sums"], "force": True}).status_code == 200
    assert client.get(f"{ACME}/works").json()["works"] == before != []
    assert acme.skill_state("desk").state == {"owner": "acme"}


def test_schedules_are_read_freely_and_changed_only_where_allowed(runtime, client, acme):
    nightly, body = f"{ACME}/schedules/night%2Fly", {"work": "echo", "cron": "30 2 29 2 *", "timezone": "Asia/Tokyo"}
    for method, path in [("PUT", ""), ("DELETE", ""), ("POST", "/pause"), ("POST", "/resume")]:
        assert refusal(client.request(method, nightly + path)) == (403, "switched_off")

    allowed = TestClient(create_app(runtime, token=TOKEN, allow=["schedule"]), headers=BEARER)
    assert refusal(allowed.put(nightly, json=body | {"cron": "daily"})) == (422, "invalid_cron")
    assert allowed.put(nightly, json=body).json() == client.get(nightly).json() == acme.schedule("night/ly").to_data()
    assert client.get(nightly).json()["next_times"][0].endswith("-02-29T02:30:00+09:00")
    assert [allowed.post(f"{nightly}/{verb}").json()["status"] for verb in ("pause", "resume")] == ["paused", "active"]
    first = client.get(f"{ACME}/schedules?limit=1").json()
    rest = client.get(f"{ACME}/schedules", params={"after": first["next"]}).json()
    assert ([each["id"] for each in first["schedules"] + rest["schedules"]], rest["next"]) == (
        ["night/ly", "waiting"],
        None,
    )
    assert allowed.delete(nightly).json() == {"removed": "night/ly"}
    assert refusal(client.get(nightly)) == (404, "unknown_schedule")


@pytest.mark.parametrize(("answer", "status"), [("approve", "completed"), ("reject", "failed")])
def test_a_held_call_is_answered_only_by_a_caller_who_may_approve(answer, status):
    def authorize(request, instance, action):
        return "ann" if action != "approve" or "x-approver" in request.headers else None

    with Runtime(bank([], **RULES), ":memory:") as runtime:
        client, acme = TestClient(create_app(runtime, authorize=authorize)), runtime.instance("acme")
        acme.run(script("def it():\n    pay(amountCents=500)"), id="it")
        (held,) = client.get(f"{ACME}/loops?awaiting_signal=true").json()["loops"]
        assert held["waiting"]["calls"][0]["input"]["cents"] == 500
        route, body = f"{ACME}/loops/it/{answer}", {"wait_id": held["waiting"]["wait_id"]}
        assert client.post(route, json=body).status_code == 403
        client.headers["x-approver"] = "yes"
        assert refusal(client.post(route, json={"wait_id": "another"})) == (409, "wait_over")
        assert client.post(route, json=body).status_code == 200
        assert acme.wait_loop("it").status == status and "ann" in [entry.by for entry in acme.history("it")]


def test_a_quota_is_read_by_anyone_who_may_read_and_set_only_once_allowed(runtime, client, acme):
    quota, limits = f"{ACME}/quota", {"unfinished": 0, "cost": 2.5}
    assert client.get(quota).json()["quota"] is None
    assert refusal(client.put(quota, json={"quota": limits})) == (403, "switched_off")

    client = TestClient(create_app(runtime, token=TOKEN, allow=["quota"]), headers=BEARER)
    assert refusal(client.put(quota, json={"quota": {"running": 0}})) == (422, "invalid_number")
    assert client.put(quota, json={"quota": limits}).json() == acme.spending().to_data()
    assert acme.spending().quota == Quota(**limits)
    assert refusal(client.post(f"{ACME}/loops", json={"work": "echo"})) == (403, "quota_exceeded")
    assert client.put(quota, json={"quota": None}).json()["quota"] is None


def test_many_loops_are_rerun_and_erasure_is_off_until_allowed(runtime, client, acme):
    wanted = {"created_after": "2020-01-01T00:00:00Z", "status": ["failed"]}
    assert client.post(f"{ACME}/reruns", json=wanted | {"dry_run": True}).json()["total"] == 1
    (made,) = client.post(f"{ACME}/reruns", json=wanted).json()["loops"]
    assert client.get(f"{LOOPS}/failed").json()["reruns"] == [made["rerun"]]
    client.post(f"{LOOPS}/waiting/pause")
    assert (acme.history(made["rerun"])[0].by, acme.history("waiting")[-1].by) == ("operator", "operator")
    assert refusal(client.post(f"{ACME}/erasures", json={"id": "failed"})) == (403, "switched_off")
    with TestClient(create_app(runtime, token=TOKEN, allow=["erase"]), headers=BEARER) as allowed:
        assert refusal(allowed.post(f"{ACME}/erasures", json={})) == (422, "invalid_filter")
        assert allowed.post(f"{ACME}/erasures", json={"id": "failed"}).json()["erased"] == ["failed", made["rerun"]]


def test_a_result_for_a_rerun_also_takes_the_right_to_resolve(runtime):
    app = create_app(runtime, authorize=lambda request, instance, action: action == "rerun" and "clerk")
    with TestClient(app) as clerk:
        assert refusal(clerk.post(f"{LOOPS}/failed/rerun", json={"result": None})) == (403, "forbidden")
        assert clerk.post(f"{LOOPS}/failed/rerun").status_code == 200
