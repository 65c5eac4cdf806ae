"""What the console's pages say of scripts, decisions, failures and Instances."""

import re
import subprocess
import sys
import time
from datetime import UTC, datetime
from html import unescape
from unittest.mock import create_autospec

import pytest
from fastapi import HTTPException
from fastapi.testclient import TestClient

from spectre import Agent, Instance, OperationError, Quota, Runtime, Skill
from spectre.runtime import repairing
from spectre.runtime.inspection import Inspector
from spectre.server import create_app
from spectre.server.console.sources import lines_of
from spectre.server.tokens import SESSION_SECONDS
from spectre.server.urls import to_segment
from spectre.views.text import when
from tests.server import office
from tests.server.desk import BEARER, LOOPS, TOKEN, Page, asking, submit
from tests.server.office import acme, ask_refund, runtime
from tests.support.building import call, eventually, program, reaches

__all__ = ["acme", "runtime"]


@pytest.fixture
def client(runtime):
    return client_of(runtime)


def client_of(runtime):
    return TestClient(create_app(runtime, token=TOKEN, allow=["schedule"]), headers=BEARER)


def listed(page):
    return [link["href"].rpartition("/")[2] for link in page.having("name")]


def between(page, first, last):
    return page.words.partition(first)[2].partition(last)[0]


def test_a_card_shows_what_is_decided_whatever_the_state(client, acme):
    order = {"address": {f"line{n}": "x" for n in range(40)}, "zz": {"cents": 7_431}}
    acme.run(program(asking("ask", "done")), order, id="address")
    pay = call("pay", "payout", input={"cents": "input.cents", "note": "state.ask.note"})
    acme.run(program(asking("ask", "pay"), pay, initial={"fixed": {}}), {"cents": 8_112}, id="empty")
    for number in (1, 2, 3):
        ask_refund(acme, number, "L")
    inbox = Page(client.get("/"))
    assert "zz.cents 7431" in between(inbox, "address acme", "more values")
    assert "It may then call payout cents 8112 note not known yet" in inbox.words
    assert all(f"In doubt: refund amount_cents {900 + n} order_id L-{n}" in inbox.words for n in (1, 2, 3))


def test_a_card_shows_the_calls_behind_the_first_and_says_when_there_are_more(client, acme):
    def asks_and_pays(times):
        payouts = "".join(f"\n    payout(amount_cents={n + 1}, supplier='S')" for n in range(times))
        acme.run(Skill.from_script(f"def pay():\n    wait('approval'){payouts}"), id=f"pays-{times}")
        return Page(client.get("/", params={"q": f"pays-{times}"})).words

    three, five = asks_and_pays(3), asks_and_pays(5)
    assert re.findall(r"call payout amount_cents (\d)", three + five) == list("123123")
    assert ("More calls may follow" in three, "More calls may follow, such as payout" in five) == (False, True)


def test_a_card_says_that_its_definition_is_revoked(client, acme):
    ask_refund(acme, 1)
    assert "revoked" not in Page(client.get("/")).words
    acme.revoke_definition(acme.activation().definition_ref)
    assert "Its Definition is revoked" in Page(client.get("/")).words


def test_a_page_reads_once_what_all_its_trays_or_cards_need(client, acme, monkeypatch):
    for number in (1, 2, 3):
        ask_refund(acme, number)
    reads = [(Inspector, "labels_with"), (Instance, "definitions")]
    for owner, name in reads:
        monkeypatch.setattr(owner, name, create_autospec(getattr(owner, name), side_effect=getattr(owner, name)))
    assert len(Page(client.get("/?q=refund")).having("decision")) == 3
    assert [getattr(owner, name).call_count for owner, name in reads] == [1, 1]


def test_a_cleared_control_shows_its_default_and_a_reason_is_as_long_as_it_may_be(client, acme):
    payload = {"type": "object", "properties": {"note": {"type": "string", "default": "as agreed"}}}
    acme.run(program(asking("ask", "done", payload)), id="note")
    acme.run("pay_suppliers", {"amounts": [60_001]}, id="one")
    inbox = Page(client.get("/"))
    controls = [attributes for tag, attributes in inbox.elements if tag == "input"]
    assert [each["placeholder"] for each in controls if each.get("value") == "as agreed"] == ["as agreed"]
    (most,) = [int(each["maxlength"]) for each in controls if each["name"] == "reason"]
    action, hidden = inbox.form("one/approve")
    rejection = action.replace("approve", "reject"), hidden
    assert [submit(client, rejection, {"reason": "x" * size}).status_code for size in (most + 1, most)] == [422, 200]


def test_a_loop_that_waits_to_retry_says_until_when(sqlite_store):
    agent = Agent("busy")

    @agent.operation(side_effect="idempotent")
    def ask(_):
        raise OperationError("busy", "not now", retryable=True, retry_after_ms=500_000)

    with Runtime(agent, sqlite_store) as runtime:
        began = runtime.instance("acme").start(Skill.from_script("def asks(): ask(1)"), id="later").created_at
        client = client_of(runtime)
        eventually(lambda: "waits to be tried again" in client.get(f"{LOOPS}/later").text)
        until = re.search(r'tried again.*?datetime="(.*?)"', client.get(f"{LOOPS}/later").text)[1]
    assert began.timestamp() + 499 < datetime.fromisoformat(until).timestamp() < time.time() + 501


def test_a_loop_that_chose_to_fail_before_any_step_offers_no_rerun(client, acme):
    acme.run(program({"id": "no", "kind": "fail", "reason": "never"}), id="never")
    assert [path for path in ("/", f"{LOOPS}/never") if "never/rerun" in client.get(path).text] == []


def test_a_hosts_approval_shows_the_exact_calls_and_can_be_rejected(client, acme):
    acme.run("pay_suppliers", {"amounts": list(range(50_000, 50_061))}, id="many")
    acme.run("pay_suppliers", {"amounts": [5, 60_001]}, id="one")
    inbox, own = Page(client.get("/")), Page(client.get(f"{LOOPS}/many"))
    assert (
        "the other 10" in inbox.words and "It will call payout amount_cents 60001 supplier Nordic Timber" in inbox.words
    )
    assert all(
        f'payout {{"amount_cents": {cents},' in between(own, "60 calls", "Approve") for cents in range(50_001, 50_061)
    )
    action, hidden = inbox.form("one/approve")
    submit(client, (action.replace("approve", "reject"), hidden), {"reason": "paid last week"})
    assert reaches(acme, "one", "failed").error.code == "approval_denied"
    assert "Rejected by operator" in submit(client, (action, hidden)).text
    top = between(Page(client.get(f"{LOOPS}/one")), "approval_denied", "Source")
    assert all(words in top for words in ("operator", "paid last week", "amount_cents 60001"))


def test_a_script_shows_the_lines_run_and_each_call(client, acme):
    ask_refund(acme, 1, "B")
    page = Page(client.get(f"{LOOPS}/refund-B-1"))
    marks = {number: line["class"].split()[1:] for number, line in enumerate(page.having("line"), 1)}
    assert [number for number, mark in marks.items() if "run" in mark] == [3, 4, 7, 10, 11, 12]
    assert [number for number, mark in marks.items() if "current" in mark] == [12]
    assert 'refund {"amount_cents": 901, "order_id": "B-1"} → "re_B-1"' in between(
        page, "receipt = refund(", "11notify"
    )
    graph = Page(client.get(next(link for link in page.links if "show=graph" in link)))
    assert "not" not in between(graph, "line 8, decide: ", "line 8")  # or its true and false would read as swapped


@pytest.mark.parametrize(
    "source", ['a = """<b>\n"\n""" # \'x\'\nb = \'\\\'\' + "#" + 1.5e3', "'" + "\\'" * 5_000, office.SCRIPT]
)
def test_colouring_keeps_every_character_of_a_source(source):
    shown = [line.indent + unescape(re.sub("</?span.*?>", "", str(line.text))) for line in lines_of(source)]
    assert shown == source.rstrip().split("\n")


def test_a_failure_has_its_step_input_and_cause_at_the_top(client, acme):
    look = call("look", "find_order", input="input.id", on_error="tell")
    tell = call("tell", "notify", next="give_up")
    acme.run(
        program(look, tell, {"id": "give_up", "kind": "fail", "reason": "gave_up"}, {"id": "done", "kind": "complete"}),
        {"id": "X-4"},
        id="it",
    )
    page = Page(client.get(f"{LOOPS}/it"))
    top = between(page, "gave_up at give_up", "Graph")
    assert "Caused by unknown_order at look there is no order X-4 Step 1, called find_order value X-4" in top
    assert "Retries 0" in page.words


def test_failures_are_listed_as_they_came_and_marked_once_rerun(store):
    with Runtime(office.make_agent(), store) as runtime:
        acme, client = office.open_office(runtime), client_of(runtime)
        ask_refund(acme, 1)
        for number in range(10, 22):
            ask_refund(acme, number, "X")
        eventually(lambda: datetime.now(UTC) > acme.loop("refund-X-21").updated_at)
        acme.signal_loop("refund-A-1", "approval", False, by="ana")
        reaches(acme, "refund-A-1", "failed")
        inbox = Page(client.get("/"))
        assert listed(inbox)[:2] == ["refund-A-1", "refund-X-21"]
        first = Page(client.get("/?tray=failed"))
        second = Page(client.get(next(link for link in first.links if "after=" in link)))
        assert listed(second) == [f"refund-X-{number}" for number in (12, 11, 10)]
        assert listed(Page(client.get(next(link for link in second.links if "before=" in link)))) == listed(first)

        rejected = Page(client.get(f"{LOOPS}/refund-A-1"))
        assert "Rejected by ana" in between(rejected, "not_approved", "Source")
        (chosen,) = {option["value"] for _, option in inbox.elements + rejected.elements if "selected" in option}
        rerun = Page(submit(client, inbox.form("refund-A-1/rerun"), {"from_step": chosen}))
        (id,) = acme.loop("refund-A-1").reruns
        assert acme.wait_loop(id).waiting.signal == "approval"  # it asks again
        assert "Rerun of refund-A-1" in rerun.words
        acme.stop_loop(id, by="bo")
        assert "Asked for by bo" in Page(client.get(f"{LOOPS}/{id}")).words
        assert f"Rerun as {id}" in Page(client.get(f"/?seen={inbox.version}")).words


def test_whoever_starts_or_controls_a_loop_is_named(runtime, acme):
    client = TestClient(create_app(runtime, authorize=lambda *_: "ana"))
    form = Page(client.get("/instances/acme/works/refund_order")).form("start")
    filled = {'text:"order_id"': "A-1", "labels": "customer=42\r\n\r\n shop=Leith "}
    assert submit(client, form, filled | {"labels": "42"}).status_code == 422
    assert len({submit(client, form, filled).url for _ in range(2)}) == 1
    (loop,) = acme.loops(labels={"customer": "42", "shop": "Leith"})
    acme.wait_loop(loop.id)
    for verb in ("pause", "resume", "stop"):
        assert client.post(f"{LOOPS}/{loop.id}/{verb}").status_code == 200
    named = [entry.kind for entry in acme.history(loop.id) if entry.by == "ana"]
    assert named == ["started", "paused", "resumed", "stop_requested"]


def test_a_search_finds_by_id_label_error_and_date(store):
    with Runtime(office.make_agent(), store) as runtime:
        acme, client = office.open_office(runtime), client_of(runtime)
        for number, series in [(1, "A"), (12, "A"), (2, "A"), (3, "X")]:
            ask_refund(acme, number, series)
        today = acme.loop("refund-A-1").created_at.date()
        for query, ids in [
            ({"q": "refund-A-1"}, "A-1 A-12"),
            ({"q": " order = A-1"}, "A-1"),
            ({"q": "A-12"}, "A-12"),
            ({"q": "A-12", "instance": "acme"}, "A-12"),
            ({"q": "%"}, ""),
            ({"error": "unknown_order"}, "X-3"),
            ({"q": "refund-X", "since": today}, "X-3"),
            ({"until": "2020-01-01"}, ""),
        ]:
            for path in ("/", "/loops"):
                found = sorted(listed(Page(client.get(path, params=query))))
                assert (query, found) == (query, [f"refund-{id}" for id in ids.split()])
        for query in ({"since": "31/02/2027"}, {"until": "9999-12-31"}, {"since": today, "zone": "Mars"}, {"q": "a\0"}):
            refused = client.get("/", params=query)
            assert (query, refused.status_code, 'role="search"' in refused.text) == (query, 422, True)


def test_a_search_with_two_meanings_offers_both(client, acme):
    for name in ("customer", "order"):
        acme.run("refund_order", {"order_id": "X-1"}, id=f"by-{name}", labels={name: "77"})
    for path in ("/?tray=failed&", "/loops?", "/reruns?"):
        choices = [link for link in Page(client.get(f"{path}q=77")).links if "%3D77" in link and "acme" not in link]
        pages = [Page(client.get(link)) for link in choices]
        assert [re.findall(r"by-[a-z]+", page.words) for page in pages] == [["by-customer"], ["by-order"]]
        assert not any("more than one meaning" in page.words for page in pages)


def test_the_links_of_labels_and_of_a_childs_work_find_their_loop(client, acme):
    acme.run("triage", {"kind": "invoice"}, id="odd", labels={"long": "z" * 200, "spaced": " both ends "})
    acme.run("refund_batch", {"order_ids": ["B-1"]}, id="batch")
    (child,) = acme.loops(parent="batch")
    for id, kind, number in [("odd", "q=", 2), (child.id, "work=", 1)]:
        links = [link for link in Page(client.get(f"{LOOPS}/{to_segment(id)}")).links if kind in link]
        assert [listed(Page(client.get(link))) for link in links] == [[to_segment(id)]] * number
    assert [client.get(f"{path}?parent=batch").status_code for path in ("/", "/loops", "/reruns")] == [422] * 3


def test_all_that_a_search_finds_is_rerun_after_a_preview(runtime, client, acme):
    globex = office.open_office(runtime, "globex")
    for instance, number in [(acme, 1), (acme, 2), (globex, 3)]:
        ask_refund(instance, number, "X")
    acme.run(program(call("look", "work", "no"), {"id": "no", "kind": "fail", "reason": "other"}), id="other")
    (link,) = [link for link in Page(client.get("/loops?status=failed&error=unknown_order")).links if "reruns" in link]
    everything = Page(client.get("/reruns"))
    assert link in everything.links and "refund-X-3 on globex unknown_order" in everything.words
    stale = Page(client.get(link))
    assert "3 loops would be rerun" in stale.words and len(runtime.loops()) == 4

    def confirm(page):
        return submit(client, next(form for form in page.forms if "previewed" in form[1]))

    ask_refund(globex, 4, "X")
    assert (confirm(stale).status_code, len(runtime.loops())) == (409, 5)
    assert "4 loops were rerun" in Page(confirm(Page(client.get(link)))).words
    assert sorted(loop.rerun_of for loop in runtime.loops() if loop.rerun_of) == [f"refund-X-{n}" for n in (1, 2, 3, 4)]

    def authorize(request, instance, action):
        return (action == "read" or instance != "globex") and "clerk"

    assert "globex" not in Page(TestClient(create_app(runtime, authorize=authorize)).get(link)).words


def test_no_more_are_rerun_than_the_preview_said_though_the_quota_has_room_by_then(runtime, client, acme, monkeypatch):
    for number in (1, 2, 3):
        ask_refund(acme, number, "X")
    acme.set_quota(Quota(unfinished=2))
    preview = Page(client.get("/reruns"))
    assert "2 loops would be rerun" in preview.words and "quota_exceeded" in between(preview, "Refused", "To be")
    rerun = repairing.rerun

    async def once_the_others_have_ended(*arguments):
        await runtime._inner.wait_idle()
        return await rerun(*arguments)

    monkeypatch.setattr(repairing, "rerun", once_the_others_have_ended)
    done = Page(submit(client, next(form for form in preview.forms if form[1])))
    assert "2 loops were rerun" in done.words and "quota_exceeded" in between(done, "Refused", "Rerun 2")


def test_a_tenant_whose_host_raises_has_working_pages_and_no_link_that_is_refused(runtime, acme):
    def authorize(request, instance, action):
        if instance != "acme" or action == "control":
            raise HTTPException(403, "not yours")
        return "clerk"

    ask_refund(acme, 1)
    client = TestClient(create_app(runtime, authorize=authorize))
    inbox = Page(client.get("/?instance=acme"))
    assert listed(inbox) == ["refund-A-1"] and "Stop" not in inbox.words
    refused = [client.get(path) for path in ("/", "/instances/globex", f"{LOOPS}/nothing")]
    refused.append(client.post(f"{LOOPS}/refund-A-1/stop"))
    assert [each.status_code for each in refused] == [403, 403, 404, 403]
    links = {link for each in refused for link in Page(each, each.status_code).links} | set(inbox.links)
    assert {link: client.get(link).status_code for link in links - {"#main"}} == dict.fromkeys(links - {"#main"}, 200)
    assert "/?instance=acme" in Page(refused[2], 404).links


def test_a_form_sent_with_no_script_after_the_session_says_so(runtime, acme, monkeypatch):
    client = TestClient(create_app(runtime, token=TOKEN), headers={"origin": "http://testserver"})
    client.post("/sign-in", data={"token": TOKEN})
    later = time.time() + SESSION_SECONDS + 1
    monkeypatch.setattr("spectre.server.tokens.time", type("Later", (), {"time": lambda: later}))
    page = Page(client.post(f"{LOOPS}/it/stop", headers={"referer": "http://testserver/?tray=waiting"}), 401)
    assert "nothing was sent" in page.words
    assert submit(client, page.form("sign-in"), {"token": TOKEN}).url == "http://testserver/?tray=waiting"


CRASH = """
import os, sys
from spectre import Agent, Runtime
from tests.support.building import call, program
agent = Agent("office")
agent.operation("book", side_effect="non_idempotent")(lambda parcel: os._exit(9))
with Runtime(agent, sys.argv[1], clock=lambda: float(sys.argv[2])) as runtime:
    runtime.instance("acme").run(program(call("book", "book")), id="it")
"""


def test_a_takeover_is_dated_when_it_happened(sqlite_store):
    killed = datetime(2021, 3, 4, 8, 33, tzinfo=UTC)
    assert subprocess.run([sys.executable, "-c", CRASH, sqlite_store, str(killed.timestamp())]).returncode == 9
    agent = Agent("office")
    agent.operation("book", side_effect="non_idempotent")(lambda parcel: None)
    with Runtime(agent, sqlite_store, clock=lambda: killed.timestamp() + 180) as runtime:
        reaches(runtime.instance("acme"), "it", "blocked")
        told = between(Page(client_of(runtime).get(f"{LOOPS}/it")), "Timeline", "State")
    dated = {"book called": "08:33", "Taken over": "08:36", "book outcome unknown": "08:36", "Blocked": "08:36"}
    assert {words: told.partition(words)[2].partition("2021-03-04 ")[2][:5] for words in dated} == dated
    assert when(killed).endswith(killed.astimezone().tzname())  # as the command line prints it


def test_an_instance_names_its_definition_works_schedules_and_spending(client, acme):
    acme.set_quota(Quota(unfinished=40, cost="0.03"))
    acme.set_schedule("nightly", "triage", {"kind": "invoice"}, cron="30 2 1 1 *", timezone="Europe/Berlin")
    acme.set_schedule("drifting", "triage", {"kind": "invoice"}, every_ms=25 * 3_600_000 + 30_000)
    ask_refund(acme, 1, "B")
    acme.start("refund_order", {"order_id": "B-2"}, id="queued")
    eventually(lambda: acme.loop("queued").queued)
    assert "Queued for its Instance's quota of cost" in Page(client.get(f"{LOOPS}/queued")).words
    page = Page(client.get("/instances/acme"))
    for words in [
        "refund_order in refunds Refund an order. A person approves large ones. At most 7 steps",
        "refunds version 3",
        "require_approval.payout = input.amount_cents > 50_000",
        "at 30 2 1 1 * in Europe/Berlin",
        "every 1 d 1 h 30 s",
        "Unfinished 1 limit 40 Cost 0.02 limit 0.03",
    ]:
        assert words in page.words
    assert "nightly paused" in Page(submit(client, page.form("nightly/pause"))).words

    acme.pause_schedule("drifting")
    acme.revoke_definition(acme.activation().definition_ref)
    for path in ("/instances", "/instances/acme"):
        badges = [badge["class"] for badge in Page(client.get(path)).having("badge")]
        assert "badge revoked" in badges and "badge active" not in badges


def test_an_instance_counts_its_loops_only_so_far_unless_a_quota_limits_them(client, acme, monkeypatch):
    monkeypatch.setattr("spectre.server.console.instances._COUNTED", 2)
    for number, shown in enumerate(["1", "2", "over 2", "over 2"]):
        ask_refund(acme, number)
        assert between(Page(client.get("/instances/acme")), "Unfinished ", "no limit") == shown
    acme.set_quota(Quota(unfinished=9))
    assert "Unfinished 4 limit 9" in Page(client.get("/instances/acme")).words


def test_a_large_state_keeps_its_keys_and_text_keeps_its_spaces_and_emoji(client, acme):
    state = {"blob": "x" * 1_000_000, "rows": list(range(20_000)), "who": office.CUSTOMERS, "zz_last": "a\u200db"}
    acme.run(program(asking("ask", "done")), state, id="large")
    shown = Page(client.get(f"{LOOPS}/large")).text.partition("State")[2]
    assert all(f'"{key}"' in shown for key in [*state, *office.CUSTOMERS, "a\\u200db"])
    assert "more characters" in shown and "more items" in shown


def test_a_restored_instance_is_shown_without_its_purged_definitions_or_an_agent(acme, tmp_path):
    first = acme.activation().definition_ref
    acme.install(remove="desk")
    acme.purge_definition(first)
    ask_refund(acme, 1)
    with Runtime(None, tmp_path / "other.db") as other:
        other.restore(acme.checkpoint())
        client = client_of(other)
        assert "purged" in Page(client.get("/instances/acme")).words
        assert "allow effects to repeat" in Page(client.get(f"{LOOPS}/refund-A-1")).words
        assert "Check" not in Page(client.get("/instances/acme/works/refund_order")).words


def test_what_a_script_gives_its_children_is_shown_with_no_tags(client, acme):
    source = "def main():\n    return each(_half, [Decimal('9.50')], max_items=1)\n\ndef _half(x):\n    return x / 2\n"
    acme.run(Skill.from_script(source), id="it")
    (child,) = acme.loops(parent="it")
    for id in ("it", child.id):
        words = Page(client.get(f"{LOOPS}/{id}")).words.partition("Timeline")[2]
        assert '"9.50"' in words and '"4.75"' in words and "decimal" not in words


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("id: s\nversion: 1\nscript: |\n  def f():\n    return y", r"line 2 of its script .* return y$"),
        ("id: s\nversion: 1\nodd: 1\nscript: 'def f(): return 1'", r"unknown_field line 3 odd .* odd: 1$"),
        ("id: s\nversion: 1\nroutes: [{id: a, match: b, work: z}]\nscript: 'def f(): no()'", r"def f\(\): no\(\) unk"),
        ("    def f():\n        return y", r"unknown_name line 2 .* return y$"),
        ("async def f(): return 1", r"has no `async`"),
    ],
)
def test_a_pasted_problem_quotes_its_own_line(client, text, told):
    assert re.search(told, between(Page(client.post("/check", data={"text": text})), " problem", " Times are"))
