import re

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from spectre import Carry, Init, Resume, Skill
from spectre.server import create_app
from spectre.server.urls import to_segment
from tests.server.desk import BEARER, LOOPS, SKILL, TOKEN, VERDICT, Page, asking, named, submit
from tests.store.support import sql
from tests.support.building import call, program, reaches

MARKUP = "\"'><x-y z=1>/?#&amp;{{7*7}}"
YES = {'json:"approved"': "true"}


def crawl(client, start):
    pages, pending = {}, [start]
    while pending:
        if (link := pending.pop()) not in pages and not link.startswith("#") and "/v1/" not in link:
            pages[link] = Page(client.get(link))
            pending += [link for link in pages[link].links if "status=" not in link]
    return pages


def test_markup_shows_as_text_on_every_page_and_every_link_holds_under_a_mount(runtime):
    payload = {"type": "object", "properties": {MARKUP: {"enum": [MARKUP], "title": MARKUP, "description": MARKUP}}}
    switch = {"id": "<x-y>", "kind": "switch", "value": "input.go", "cases": {MARKUP: MARKUP, "ship": "ship"}}
    work = named(
        "<x-y>",
        switch | {"default": "decline"},
        asking(MARKUP, "done", payload) | {"signal": MARKUP, "save_as": None},
        call("ship", "ship"),
        call("decline", "decline"),
    )
    skill = Skill.from_data({"id": "<x-y>", "version": MARKUP, "programs": [work]})
    instance = runtime.instance(MARKUP)
    transitions = {"*": Init(MARKUP, {MARKUP: MARKUP})}
    instance.activate(runtime.publish(skill, provenance=MARKUP), skill_state_transitions=transitions)
    for go in (MARKUP, "ship", "decline"):
        instance.run("<x-y>", {"go": go, MARKUP: MARKUP}, id=MARKUP + go)
    host = FastAPI()
    host.mount("/ops", create_app(runtime, token=TOKEN))
    client = TestClient(host, headers=BEARER)

    pages = crawl(client, "/ops/")
    for page in pages.values():
        assert not [tag for tag, attributes in page.elements if tag == "x-y" or "z" in attributes]
        assert all(action.startswith("/ops/") for action, _ in page.forms)
    assert all(MARKUP in pages[f"/ops/{path}"].text for path in ("", "loops", "instances"))
    loops = f"/ops/instances/{to_segment(MARKUP)}/loops"
    assert f"{MARKUP}: wait for {MARKUP}" in pages[f"{loops}/{to_segment(MARKUP * 2)}"].text  # a node of the graph
    assert "<x-y z=1>" in pages[f"{loops}/{to_segment(MARKUP + 'decline')}"].text.partition("declined {")[2]
    for reflected in [client.get(f"{loops}/{to_segment(MARKUP)}"), TestClient(host).get("/ops/?a=<x-y>")]:
        assert reflected.status_code in (401, 404)
        assert "<x-y" not in reflected.text


def test_invisible_characters_are_spelled_out_and_a_large_value_is_cut(client, acme):
    acme.run("approve", {"payee": "a\u202eb\x00", "blob": "x" * 2_000_000}, id="odd")
    for path in ("/", f"{LOOPS}/odd"):
        text = Page(client.get(path)).text
        assert "a\\u202eb\\u0000" in text
        assert "\u202e" not in text
        assert len(text) < 100_000


def test_a_stale_page_cannot_answer_a_later_wait(client, acme):
    acme.run("twice", id="twice")
    mine, theirs = (Page(client.get(f"{LOOPS}/twice")).form("signal") for _ in range(2))
    assert submit(client, mine, YES | {'text:"note"': "007"}).status_code == 200
    assert acme.wait_loop("twice").node == "second"
    for late in (submit(client, mine, YES), submit(client, theirs, YES)):
        assert (late.status_code, "Approved by operator" in late.text, f"{LOOPS}/twice" in late.text) == (
            409,
            True,
            True,
        )
    view = acme.loop("twice")
    assert (view.node, view.state) == ("second", {"first": {"approved": True, "note": "007"}})


def test_a_stale_page_cannot_order_a_second_retry(client, acme):
    retry = Page(client.get("/")).form("resolve", verdict="retry")
    assert submit(client, retry).status_code == 200
    assert acme.wait_loop("blocked").usage.attempts == 2
    again = submit(client, retry)
    assert (again.status_code, "Another attempt was ordered by operator" in again.text) == (409, True)
    submit(client, Page(client.get("/")).form("resolve", verdict="error"), {"error": "it never left"})
    assert reaches(acme, "blocked", "failed").error.message == "it never left"


@pytest.mark.parametrize(
    ("type", "filled", "payload"),
    [
        ("any", {"json:null": ""}, None),
        ("string", {"text:null": "true"}, "true"),
        ("boolean", {"json:null": "false"}, False),
        ("list", {"json:null": "[1, 2.5]"}, [1, 2.5]),
        ({"properties": {"n": {"type": "integer"}}}, {'number:"n"': ""}, {}),
        (
            {"properties": {"n": {"type": "number"}, "e": {"enum": [1, "1"]}}},
            {'number:"n"': "0", 'json:"e"': '"1"'},
            {"n": 0, "e": "1"},
        ),
    ],
)
def test_a_form_is_made_from_the_payloads_type(client, acme, type, filled, payload):
    acme.run(program(asking("ask", "done", type)), id="typed")
    page = Page(client.get(f"{LOOPS}/typed"))
    assert filled.keys() <= {attributes.get("name") for _, attributes in page.elements}
    submit(client, page.form("signal"), filled)
    assert reaches(acme, "typed", "completed").output == {"ask": payload}


def test_a_refused_form_says_why(client, acme):
    form = Page(client.get("/")).form("resolve", verdict="result")
    for filled, place in [({'number:"boxes"': "two"}, "result.boxes"), ({'number:"boxes"': "2"}, "tracking")]:
        response = submit(client, form, filled)
        assert (response.status_code, place in response.text) == (422, True)
    assert acme.loop("blocked").status == "blocked"


def test_the_inbox_stops_and_reruns(client, acme):
    inbox = Page(client.get("/"))
    assert f"{LOOPS}/completed" not in inbox.links
    submit(client, inbox.form("waiting/stop"))
    assert acme.loop("waiting").status == "stopped"
    assert submit(client, inbox.form("rerun")).url == submit(client, inbox.form("rerun")).url
    assert len(acme.loops(work="decline")) == 2


def test_an_unchanged_inbox_is_not_sent_again(client, acme):
    seen = Page(client.get("/")).version
    assert client.get(f"/?seen={seen}").status_code == 204
    acme.stop_loop("waiting")
    assert client.get(f"/?seen={seen}").status_code == 200


def test_a_paused_loop_and_a_revoked_one_are_explained(client, acme):
    acme.pause_loop("waiting")
    submit(client, Page(client.get(f"{LOOPS}/waiting")).form("resume"))
    assert acme.loop("waiting").status == "waiting"
    acme.revoke_definition(acme.activation().definition_ref)
    acme.signal_loop("waiting", "approval", {"approved": True})
    reaches(acme, "waiting", "blocked")
    assert all("definition_revoked" in Page(client.get(path)).text for path in ("/", f"{LOOPS}/waiting"))


def test_lists_are_filtered_and_paged(client, acme):
    for number in range(55):
        acme.run("approve", id=f"n{number}")

    def loops_from(link, is_next):
        page = Page(client.get(link))
        found = [link.removeprefix(f"{LOOPS}/") for link in page.links if link.startswith(f"{LOOPS}/")]
        return found + [id for more in filter(is_next, page.links) for id in loops_from(more, is_next)]

    waiting = [loop.id for loop in acme.loops(status="waiting")]
    assert loops_from("/loops?instance=acme&work=approve", lambda link: "after=" in link) == waiting[::-1]
    assert loops_from("/?tray=waiting", lambda link: "after=" in link) == waiting
    assert loops_from("/loops?status=blocked", lambda link: False) == ["blocked"]


def test_the_graph_marks_the_path_and_a_long_timeline_is_paged(client, acme):
    repeat = {"id": "again", "kind": "repeat", "body": "work", "next": "ask", "max_iterations": 250}
    view = acme.run(program(repeat, call("work", "core.value", next="again"), asking("ask", "done")), id="long")
    page = Page(client.get(f"{LOOPS}/long"))
    marks = {node["class"] for node in page.having("node")}
    assert marks == {"node repeat visited", "node step visited", "node wait visited current", "node complete"}
    assert sorted(link["class"] for link in page.having("link")) == ["link", *["link taken"] * 3]
    pages = [page]
    while earlier := [link for link in pages[-1].links if "before=" in link]:
        pages.append(Page(client.get(earlier[0])))
    onward = [Page(client.get(next(link for link in page.links if link.endswith("after=0.0"))))]
    while later := [link for link in onward[-1].links if re.search(r"after=[1-9]", link)]:
        onward.append(Page(client.get(later[0])))
    for walk in (pages, onward):
        assert {number for each in walk for number in re.findall(r"#(\d+)\.1", each.text)} == set(
            map(str, range(1, 251))
        )
    assert "Started" in onward[0].text.partition("Timeline")[2]
    assert client.get(f"{LOOPS}/long?seen={page.version}").status_code == 204
    acme.signal_loop(view.id, "approval", {"approved": True})
    assert client.get(f"{LOOPS}/long?seen={page.version}").status_code == 200


def test_branches_are_shown_as_a_tree(runtime, client, acme):
    first, second, third = (runtime.publish(Skill.from_data(SKILL | {"version": version})) for version in (1, 2, 3))
    for candidate, transition in [(second, Carry()), (first, Resume()), (third, Carry())]:
        acme.activate(candidate, skill_state_transitions={"desk": transition})
    acme.activate(runtime.publish(Skill.from_data(SKILL | {"version": 4})), skill_state_transitions={"desk": Carry()})
    page = Page(client.get("/instances/acme"))
    assert [attributes["aria-level"] for _, attributes in page.elements if "aria-level" in attributes] == list("1223")


def test_an_earlier_definition_is_in_use_again_after_a_rollback(runtime, client, acme):
    first, second = (runtime.publish(Skill.from_data(SKILL | {"version": version})) for version in (1, 2))
    for candidate, transition, times in [(second, Carry(), 0), (first, Resume(), 1)]:
        acme.activate(candidate, skill_state_transitions={"desk": transition})
        assert Page(client.get("/instances/acme")).words.count("in use again") == times


def test_a_damaged_loop_is_shown_and_can_be_stopped(store, client, acme):
    acme.run(program({"id": "ask", "kind": "wait", "signal": "go", "next": "done"}), id="bad")
    sql(store, "UPDATE spectre.journals SET body = ? WHERE loop_id = 'bad'", b"[")
    assert client.get("/").status_code == 200
    page = client.get(f"{LOOPS}/bad")
    assert (page.status_code, "is damaged" in page.text, f"{LOOPS}/bad/stop" in page.text) == (200, True, True)
    assert client.post(f"/v1{LOOPS}/bad/stop", json={}).json()["status"] == "stopped"
    assert "effects happened is unknown" in client.get(f"{LOOPS}/bad").text
    assert all(page for page in crawl(client, "/"))


def test_a_wait_offers_each_signal_its_own_form_and_formulas_stay_out_of_the_timeline(client, acme):
    signals = {"approval": {"payload": VERDICT, "next": "done"}, MARKUP: {"next": "share"}}
    work = program(
        {"id": "total", "kind": "set", "value": "= 2 * 3", "save_as": "total", "next": "ask"},
        {"id": "ask", "kind": "wait", "signals": signals, "description": f"Of the wait {MARKUP}"},
        {"id": "share", "kind": "set", "value": "= state.total / 0", "save_as": "share", "next": "done"},
        description=f"Of the Work {MARKUP}",
    )
    ids = acme.run(work, id="it").waiting.signals
    assert client.get(f"/v1{LOOPS}/it").json()["waiting"]["signals"] == ids
    page = Page(client.get(f"{LOOPS}/it"))
    assert {form["name"]: form["wait_id"] for action, form in page.forms if action.endswith("/signal")} == ids
    assert f"Of the wait {MARKUP}" in page.text and f"Of the Work {MARKUP}" in page.text
    assert "signals." not in page.text and "Computed" not in page.text
    assert not [tag for tag, _ in page.elements if tag == "x-y"]

    submit(client, page.form("signal", name=MARKUP))
    reaches(acme, "it", "failed")
    assert "Formula failed at share" in " ".join(Page(client.get(f"{LOOPS}/it")).text.split())
