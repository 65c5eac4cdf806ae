"""The console in real browsers."""

import re
import shutil
import time
from bisect import bisect
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright
from starlette.routing import Mount

from spectre import Init, Runtime, Skill
from spectre.server import create_app
from spectre.server.console.layout import WIDTH
from spectre.server.tokens import COOKIE, SESSION_SECONDS, Token
from tests.server import office, serving
from tests.server.desk import TOKEN, asking
from tests.server.office import acme, ask_refund, runtime
from tests.server.serving import DESKTOP, PHONE
from tests.support.building import call, program, reaches
from tests.support.proxy import Proxy

__all__ = ["acme", "runtime"]
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
expect.set_options(timeout=60_000)
LOOPS = "instances/acme/loops"
HASTY_POLLS = "{ const later = setTimeout; setTimeout = (wake, ms) => later(wake, ms >= 1000 ? ms / 4 : ms); }"
SCREENS = {"desktop": DESKTOP, "phone": PHONE}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield serving.chromium(playwright)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def site():
    """One server for all tests. Each mounts its own Runtime, under a prefix."""
    host = FastAPI()
    with serving.serving(host) as port:
        yield host, port


@pytest.fixture(scope="module")
def tabs(browser, site):
    """A new context costs more than most tests do, so those with no options of their own share a page."""
    return cache(lambda name: browser.new_page(base_url=f"http://127.0.0.1:{site[1]}/ops/", **SCREENS[name]))


@pytest.fixture
def visit(browser, site, tabs, runtime, stack):
    """Gives a page that has a session. One with options of its own gets that by a link with the `token`."""
    (host, port), faults = site, []

    def visit(path="", screen="desktop", *, runtime=runtime, through=None, token=TOKEN, **options):
        host.router.routes[:] = [Mount("/ops", create_app(runtime, token=TOKEN, allow=["schedule"]))]
        origin = through(port) if through else f"http://127.0.0.1:{port}"
        if through or options or not token:
            page = browser.new_page(base_url=f"{origin}/ops/", **SCREENS[screen] | options)
            stack.callback(page.context.close)
            path += f"#token={token}" if token else ""
        else:
            page = tabs(screen)
            session = {"name": COOKIE, "value": Token(token).new_session(), "domain": "127.0.0.1", "path": "/ops/"}
            page.context.add_cookies([session])
            stack.callback(page.unroute_all)
            stack.callback(page.goto, "static/icon.svg")  # which polls no more, and keeps the page's process
        for event, listener in {
            "pageerror": lambda error: faults.append(error),
            "console": lambda message: re.search("Content.Security", message.text) and faults.append(message.text),
        }.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)
        page.set_default_timeout(60_000)
        page.goto(f"./{path}", wait_until="commit")
        page.locator("#zone" if token else "#sign-in").wait_for()
        page.wait_for_load_state()
        return page

    yield visit
    assert faults == []


def catch_up(page):
    """What the next poll would do, without the wait for it."""
    page.evaluate("import('/ops/static/live.js').then((live) => live.refresh())")


def keep_news_from(page):
    """As if what happens next fell between two polls."""
    page.route(re.compile(re.escape(f"{page.url}?seen=")), lambda route: route.fulfill(status=204))
    catch_up(page)  # a poll may be under way


def card(page, id):
    return page.locator("article", has=page.get_by_role("link", name=id, exact=True))


def button(part, name):
    return part.get_by_role("button", name=name, exact=True)


def status(page):
    return expect(page.locator("#heading .badge"))


def places(page):
    return page.locator(".decision").evaluate_all("(all) => all.map((card) => [card.offsetTop, card.offsetHeight])")


def sign_in(part, token=TOKEN):
    part.get_by_label("Access token").fill(token)
    button(part, "Sign in").click()


@pytest.mark.parametrize("way", ["directly", "on PostgreSQL behind TLS"])
def test_the_main_flows(way, request, visit, stack, tmp_path):
    options, store = {}, request.getfixturevalue("postgres_store") if "PostgreSQL" in way else tmp_path / "own.db"
    if "TLS" in way:
        if not serving.NGINX:
            pytest.skip("there is no nginx")
        options["through"] = lambda port: f"https://127.0.0.1:{stack.enter_context(serving.behind_tls(port, tmp_path))}"
        options["ignore_https_errors"] = True
    runtime = stack.enter_context(Runtime(office.make_agent(), store))
    acme = office.open_office(runtime)
    page = visit(runtime=runtime, token=None, **options)
    page.add_init_script(HASTY_POLLS)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not the access token")
    sign_in(page)
    expect(page.get_by_text("All clear")).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    assert [cookie["secure"] for cookie in page.context.cookies()] == ["TLS" in way]

    acme.run("pay_suppliers", {"amounts": [72_000, 900, 51_500]}, id="pay/52?")  # the page follows by itself
    expect(card(page, "pay/52?").locator(".calls li")).to_have_text([re.compile("72000"), re.compile("51500")])
    page.get_by_label("Reason").press("Enter")  # decides nothing
    button(page, "Approve all 2").click()
    expect(card(page, "pay/52?")).to_contain_text("Approved by operator")
    assert reaches(acme, "pay/52?", "completed").output == ["paid"] * 3

    page.goto("instances/acme")
    page.get_by_role("link", name="refund_order").click()
    page.get_by_label("Order id").fill("L-7")
    page.get_by_label("Loop id").fill("..")
    button(page, "Start").click()
    button(page, "Approve").click()
    expect(page.locator(".line.current")).to_contain_text("receipt = refund(")
    page.get_by_text("It happened").click()
    page.get_by_role("textbox", name="Value").fill("re_by_hand")
    button(page, "Record the result").click()
    status(page).to_have_text("completed")
    expect(page.locator(".ending .lead")).to_have_text(
        ["Approved by operator", "Recorded as having happened by operator"]
    )
    assert acme.loop("..").output == "re_by_hand"
    page.get_by_role("link", name="Graph").click()
    expect(page.locator(".node.current")).to_contain_text("return receipt")

    button(page, "Sign out").click()
    expect(page.get_by_label("Access token")).to_be_visible()


def test_a_card_that_a_colleague_answers_stays_under_the_finger(visit, acme):
    for number in range(1, 13):
        ask_refund(acme, number)
    page = visit(screen="phone")
    approve = button(card(page, "refund-A-1"), "Approve")
    approve.scroll_into_view_if_needed()
    spot, before = approve.bounding_box(), places(page)

    acme.signal_loop("refund-A-1", "approval", True, by="ana")
    ask_refund(acme, 0, "L")  # blocked loops stand above those that wait
    catch_up(page)
    expect(card(page, "refund-A-1").locator(".ending")).to_contain_text("Approved by ana")
    assert places(page)[:10] == before
    page.touchscreen.tap(spot["x"] + 5, spot["y"] + 5)
    catch_up(page)
    assert len(acme.loops(awaiting_signal=True)) == 11

    expect(page.locator("#withheld")).to_contain_text("1 new, 1 settled")
    button(page, "Refresh").tap()
    expect(page.locator(".decision .name").first).to_have_text("refund-L-0")
    expect(card(page, "refund-A-1")).to_have_count(0)


def test_ten_are_answered_in_a_row_and_one_is_found_among_the_rest(visit, acme):
    for number in range(1, 26):
        ask_refund(acme, number)
    page = visit("?tray=waiting")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".decision .name").first).to_have_text("refund-A-11")
    address = page.url
    for number in range(11, 22):  # the last of them comes in as the others leave
        answered = card(page, f"refund-A-{number}")
        button(answered, "Approve").scroll_into_view_if_needed()
        top = page.evaluate("scrollY")
        button(answered, "Approve").dispatch_event("click")
        expect(answered.locator(".ending")).to_contain_text("Approved by operator")
        assert (page.url, page.evaluate("scrollY")) == (address, top)
    page.get_by_role("link", name="Previous").click()
    expect(page.locator(".decision .name").first).to_have_text("refund-A-1")
    page.get_by_role("searchbox").fill("A-24")
    page.keyboard.press("Enter")
    expect(page.locator(".decision .name")).to_have_text(["refund-A-24"])


def test_a_wrong_value_is_named_by_its_field_and_nothing_typed_is_lost(visit, acme):
    acme.run("goodwill", {"asked": 120}, id="credit")
    page = visit()

    def problem(label):
        return expect(page.locator("div.field", has=page.get_by_label(label)).get_by_role("alert"))

    for label, text in [("Amount", "900"), ("Code", "lower"), ("Note", "a regular")]:
        card(page, "credit").get_by_label(label).fill(text)
    button(page, "Approve").click()
    problem("Amount").to_contain_text("500")
    page.get_by_label("Amount").fill(".5")
    button(page, "Approve").click()
    problem("Code").to_contain_text("[A-Z]")  # only the server knows this one
    problem("Amount").to_have_count(0)
    card(page, "credit").get_by_label("Code").fill("VIP")

    keep_news_from(page)
    acme.update_and_resume_loop("credit", {"asked": 480})
    button(page, "Approve").click()
    button(page, "Show it as it is now").click()
    expect(card(page, "credit")).to_contain_text("480")
    button(page, "Approve").click()
    answer = reaches(acme, "credit", "completed").state["answer"]
    assert answer == {"approved": True, "amount": 0.5, "code": "VIP", "note": "a regular"}


def test_each_type_has_its_control_in_the_hosts_order(visit, acme):
    acme.run("shipment", id="parcel")
    page = visit(f"{LOOPS}/parcel")
    page.get_by_text("It happened").click()
    controls = page.locator("[data-key=result] label.field")
    kinds = controls.evaluate_all(
        "(all) => all.map((label) => [label.firstChild.firstChild.data.trim(), label.control.type])"
    )
    assert kinds == [
        ["Reference", "text"],
        ["Due", "date"],
        ["Carrier", "select-one"],
        ["Weight", "number"],
        ["Parcels", "textarea"],
        ["Remark", "text"],
    ]
    expect(page.get_by_text("In kilograms. More than 0, at most 30")).to_be_visible()
    for label, text in [("Reference", "007"), ("Due", "2027-02-28"), ("Weight", ".5"), ("Parcels", "a b\nc\n")]:
        page.get_by_label(label).fill(text)
    button(page, "Record the result").click()
    assert reaches(acme, "parcel", "completed").state["booking"] == {
        "reference": "007",
        "due": "2027-02-28",
        "carrier": "post",
        "weight": 0.5,
        "parcels": ["a b", "c"],
        "remark": None,
    }


def test_who_loses_a_race_learns_how_it_ended_and_a_double_click_calls_once(visit, acme):
    ask_refund(acme, 1)
    ask_refund(acme, 2, "L")
    page = visit()
    keep_news_from(page)
    acme.signal_loop("refund-A-1", "approval", False, by="ana")
    button(page, "Approve").click()
    ending = card(page, "refund-A-1").locator(".ending")
    expect(ending).to_contain_text(re.compile(r"was not used.\s*Rejected by ana"))
    expect(ending.get_by_role("link")).to_have_attribute("href", f"/ops/{LOOPS}/refund-A-1")

    page.unroute_all()
    page.get_by_text("Try again").click()
    button(page, "Call it again").dblclick()
    ending = card(page, "refund-L-2").first.locator(".ending")
    expect(ending).to_contain_text("Another attempt was ordered by operator")
    expect(ending).not_to_contain_text("not used")
    assert [entry.operation for entry in acme.history(acme.wait_loop("refund-L-2").id) if entry.kind == "intent"].count(
        "refund"
    ) == 2


def test_a_decision_that_opens_again_gets_a_new_card_which_a_hasty_tap_misses(visit, acme):
    acme.run(program({"id": "nap", "kind": "wait", "timeout_ms": 3_600_000, "next": "done"}), id="it")
    acme.pause_loop("it")
    page = visit(f"{LOOPS}/it")
    button(page, "Resume").click()
    expect(page.locator(".ending")).to_contain_text("is now waiting")
    page.evaluate("""new MutationObserver(() => {
        window.wasInert ??= document.querySelectorAll(".decision")[1]?.inert;
    }).observe(document.getElementById("decisions"), { childList: true })""")
    acme.pause_loop("it")
    catch_up(page)
    button(page.locator(".decision").nth(1), "Resume").click()
    status(page).to_have_text("waiting")
    assert page.evaluate("wasInert") is True


def test_an_answer_outlives_the_session(visit, acme, monkeypatch):
    acme.run("goodwill", id="credit")
    page = visit()
    page.get_by_label("Amount").fill("40")
    later = time.time() + SESSION_SECONDS + 1
    monkeypatch.setattr("spectre.server.tokens.time", type("Later", (), {"time": lambda: later}))
    catch_up(page)
    expect(page.locator("#offline")).to_contain_text("Your session has ended")
    button(page, "Approve").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Nothing was sent")
    sign_in(dialog, "wrong")
    expect(dialog).to_contain_text("not the access token")
    sign_in(dialog)
    expect(page.locator("#offline")).to_be_hidden()
    assert acme.loop("credit").status == "waiting"
    button(page, "Approve").click()
    assert reaches(acme, "credit", "completed").state["answer"] == {"approved": True, "amount": 40}


def test_times_have_their_dates_and_the_readers_zone(visit, tmp_path, stack):
    now = [datetime(2021, 3, 4, 14, 59, 30, tzinfo=UTC).timestamp()]
    runtime = stack.enter_context(Runtime(office.make_agent(), tmp_path / "own.db", clock=lambda: now[0]))
    acme = office.open_office(runtime)
    ask_refund(acme, 1)
    now[0] += 60
    ask_refund(acme, 2)
    acme.signal_loop("refund-A-1", "approval", False)
    page = visit(f"{LOOPS}/refund-A-1", runtime=runtime, timezone_id="Asia/Tokyo", locale="en-GB")
    times = page.locator("#entries time")
    expect(times.first).to_have_text("4 Mar 2021, 23:59:30")
    expect(times.last).to_have_text("5 Mar 2021, 00:00:30")
    expect(page.locator("footer")).to_have_text("Times are in Asia/Tokyo.")
    page.goto("loops")
    page.get_by_text("Filters").click()
    page.get_by_label("Started from").fill("2021-03-05")
    button(page, "Search").click()
    expect(page.locator(".loops .name")).to_have_text(["refund-A-2"])


def test_each_case_of_a_switch_stands_by_its_own_node(visit, acme):
    acme.run("triage", {"kind": "delivery"}, id="ticket")
    page = visit(f"{LOOPS}/ticket")
    nodes = {
        node.locator(".id").text_content(): node.locator("rect").bounding_box() for node in page.locator(".node").all()
    }
    labels = {label.locator("title").text_content(): label.bounding_box() for label in page.locator(".edge").all()}
    del labels["default"]
    assert len(labels) == 6
    for case, label in labels.items():
        (beside,) = [
            name
            for name, box in nodes.items()
            if box["y"] <= label["y"] + label["height"] / 2 <= box["y"] + box["height"]
        ]
        assert beside == f"handle_{case}"
        assert 0 <= nodes[beside]["x"] - label["x"] - label["width"] < 60


def test_a_hundred_nodes_can_be_read_fitted_and_found_again(visit, acme):
    acme.run("onboarding", {"tier": "plus"}, id="big")
    page = visit(f"{LOOPS}/big")
    canvas, graph, current = (page.locator(name) for name in (".canvas", ".graph", ".node.current"))
    nodes = page.locator(".node .id").evaluate_all(
        "(all) => all.map((id) => [id.getScreenCTM().e, id.getScreenCTM().f, id.textContent])"
    )
    lefts = sorted({x for x, _, _ in nodes})
    columns = [right for left, right in pairwise(lefts) if right - left > WIDTH]
    stages = [name for *_, name in sorted((bisect(columns, x), y, name) for x, y, name in nodes)]
    assert (len(stages), len(columns)) == (100, 3)
    assert (numbers := [name[1] for name in stages if name[0] == "s"]) == sorted(numbers)

    def is_in_view(part):
        inner, frame = part.bounding_box(), canvas.bounding_box()
        return all(
            frame[at] - 1 <= inner[at] <= frame[at] + frame[size] - inner[size] + 1
            for at, size in [("x", "width"), ("y", "height")]
        )

    assert graph.bounding_box()["width"] == int(graph.get_attribute("width"))
    assert columns[0] - lefts[0] < canvas.bounding_box()["width"]
    assert is_in_view(current) and not is_in_view(graph)
    button(page, "Fit").click()
    assert is_in_view(graph) and current.bounding_box()["height"] > 44 / 3
    fitted = graph.bounding_box()["width"]
    button(page, "Zoom in").click()
    assert graph.bounding_box()["width"] > fitted
    button(page, "Go to current").click()
    assert is_in_view(current) and current.bounding_box()["height"] >= 44


def test_updates_disturb_nothing_that_is_being_read(visit, acme):
    padding = [call(f"pad{number}", "work", input="input.word", next=f"pad{number + 1}") for number in range(15)]
    repeat = {"id": "pad15", "kind": "repeat", "body": "count", "next": "tick", "max_iterations": 150}
    nodes = [{"id": "go", "kind": "wait", "signal": "go", "next": "pad15"}, repeat]
    padding[-1]["next"] = "go"
    nodes += [call("count", "work", input="input.word", save_as="last", next="pad15"), asking("tick", "done")]
    acme.run(
        program(*padding, *nodes), {"word": "w", "rows": {f"key{number}": number for number in range(200)}}, id="busy"
    )
    page = visit(f"{LOOPS}/busy")
    page.locator("#entries [data-key='call-3.1'] summary").first.click()
    state, canvas = page.locator("[data-key=State] pre"), page.locator(".canvas")
    canvas.hover()
    page.mouse.wheel(0, -5000)
    page.wait_for_function("document.querySelector('.canvas').scrollTop === 0")
    state.evaluate(
        "(pre) => { pre.scrollTop = 300; getSelection().selectAllChildren(pre.querySelectorAll('.key')[20]); }"
    )
    scrolled = "[...document.querySelectorAll('.canvas, #entries, #values pre')].map((each) => each.scrollTop)"
    read = f"[getSelection().toString(), {scrolled}]"
    before = page.evaluate(read)

    keep_news_from(page)
    acme.signal_loop("busy", "go")  # more steps than a page of the timeline holds
    assert acme.wait_loop("busy").node == "tick"
    page.unroute_all()
    catch_up(page)
    expect(page.locator(".node.current .id")).to_have_text("tick")
    expect(page.locator("#entries li").last).to_contain_text("at tick")
    assert page.evaluate(read) == before
    assert page.locator("#entries details[open]").evaluate_all("(all) => all.map((each) => each.dataset.key)") == [
        "call-3.1"
    ]
    expect(page.locator("#entries [data-after-gap]")).to_have_count(1)

    page.evaluate("getSelection().removeAllRanges()")
    catch_up(page)
    expect(state).to_contain_text('"last"')
    assert state.evaluate("(pre) => pre.scrollTop") == 300


def test_updates_go_on_beside_a_touched_form_and_say_when_they_cannot(visit, acme, stack):
    ask_refund(acme, 9, "X")
    proxies = []

    def through(port):
        proxies.append(stack.enter_context(Proxy(port)))
        return f"http://127.0.0.1:{proxies[0].port}"

    page = visit(screen="phone", through=through)
    page.get_by_text("Rerun…").tap()
    page.get_by_label("Allow effects to repeat").check()
    ask_refund(acme, 1)
    catch_up(page)
    expect(card(page, "refund-A-1")).to_be_visible()
    expect(page.get_by_label("Allow effects to repeat")).to_be_checked()

    page.mouse.wheel(0, 2000)
    page.evaluate("window.timeout = AbortSignal.timeout.bind(AbortSignal); 0")
    page.evaluate("AbortSignal.timeout = (ms) => timeout(ms / 8); 0")
    proxies[0].silence()
    expect(page.get_by_text("Not updating")).to_be_in_viewport()
    page.evaluate("AbortSignal.timeout = timeout; 0")
    proxies[0].cut()
    expect(page.get_by_text("Not updating")).to_be_hidden()


def test_a_click_selects_a_whole_id_and_every_page_is_readable_on_a_phone(visit, runtime):
    name = "3f2b8c1e-7a54-4d09-b6e1-92c7d04a5f38"
    instance = office.open_office(runtime, name)
    notes = Skill.from_data({"id": "notes", "version": 1, "programs": [office.counting(1).to_data()]})
    instance.install(notes, skill_state_transitions={"notes": Init("notes/1", {})})
    loops = [ask_refund(instance, 1, series).id for series in ("A", "L", "X", "x" * 150)]
    page = visit(f"instances/{name}", "phone", viewport={"width": 360, "height": 740})
    page.locator(".tree .ref").first.click()
    assert page.evaluate("getSelection().toString()").strip() == instance.skill_state("notes").branch_id
    own = [f"instances/{name}{path}" for path in ["", "/works/refund_order", *(f"/loops/{id}" for id in loops)]]
    for path in ["./", "loops", "instances", "check", *own]:
        assert page.goto(path).ok
        assert (path, page.evaluate("document.documentElement.scrollWidth")) == (path, 360)
        for written in page.get_by_text(name).all():
            assert (path, written.bounding_box()["height"] < 60) == (path, True)


def test_a_parent_shows_its_progress_and_its_children_are_answered_there(visit, acme):
    acme.run("refund_batch", {"order_ids": ["B-1", "A-2", "B-3", "L-4"]}, id="recall")
    page = visit(f"{LOOPS}/recall", "phone")
    expect(page.locator("#progress .badge")).to_have_text(["2 completed", "1 blocked", "1 waiting"])
    expect(page.locator(".decision .call")).to_contain_text(["L-4", "A-2"])
    before = places(page)
    button(page, "Approve").click()
    expect(page.locator("#progress")).to_contain_text("3 of 4 items done")
    assert places(page) == before
    page.get_by_role("link", name="3 completed").click()
    expect(page.locator(".loops .name")).to_have_count(3)


def test_a_pasted_script_is_checked_in_place(visit, acme):
    page = visit("check")
    editor = page.get_by_role("textbox")
    editor.fill(office.SCRIPT.replace("order.refunded", "ordr.refunded"))
    button(page, "Check").click()
    page.get_by_role("link", name="line 4").click()
    assert (
        editor.evaluate("(text) => text.value.slice(text.selectionStart, text.selectionEnd)").strip()
        == "if ordr.refunded:"
    )
    editor.fill(office.triage().to_json())
    button(page, "Check").click()
    expect(page.locator("#checked h2")).to_have_text(["It passes the check", "triage"])
    expect(page.locator(".node")).to_have_count(8)
    expect(page.locator(".figures")).to_contain_text(re.compile(r"Steps\s*1"))
    expect(button(page, "Fit")).to_be_visible()
