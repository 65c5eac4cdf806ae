import shutil
import socket
import threading

import pytest
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright

from spectre import Runtime, Skill
from spectre.server import create_app
from tests.server.desk import SKILL, TOKEN, fill, make_agent

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_console(browser):
    """Serves a Runtime under a prefix, and gives a page at its sign-in form."""
    server = uvicorn.Server(uvicorn.Config(FastAPI(), log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        page = browser.new_page(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/ops/")
        page.set_default_timeout(60_000)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))

        def open(runtime, path="./"):
            server.config.app.mount("/ops", create_app(runtime, token=TOKEN))
            page.goto(path)
            return page

        yield open
        page.context.close()
        server.should_exit = True
        thread.join()
    assert faults == []


def sign_in(page, token=TOKEN):
    page.get_by_label("Access token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def status(page):
    return expect(page.locator("h1 .badge"))


def test_an_operator_signs_in_approves_a_refund_and_sees_it_paid(open_console, store):
    with Runtime(make_agent(), store, drive="none") as web:
        acme = web.instance("acme")
        with Runtime(make_agent(), store) as worker:
            worker.instance("acme").run(Skill.from_data(SKILL), work_id="approve", id="refunds/A-20?")
        page = open_console(web)
        sign_in(page, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("not the access token")
        sign_in(page)
        assert page.evaluate("document.cookie") == ""
        page.get_by_label("Note").fill("a regular")
        page.keyboard.press("Enter")  # decides nothing
        page.get_by_role("button", name="Approve").click()
        status(page).to_have_text("running")

        with Runtime(make_agent(), store):  # the page follows by itself
            status(page).to_have_text("completed")
        expect(page.locator(".node.current .id")).to_have_text("done")
        expect(page.locator(".timeline")).to_contain_text("by operator")
        assert acme.loop("refunds/A-20?").state["first"] == {"approved": True, "note": "a regular"}
        assert [entry.operation for entry in acme.history("refunds/A-20?") if entry.kind == "result"] == ["pay"]


def test_an_operator_resolves_an_unknown_outcome_and_sees_the_loop_finish(open_console, runtime, acme):
    acme.run("ship", id="..")
    page = open_console(runtime, "instances/acme/loops/~..")
    sign_in(page)
    expect(page.locator("#situation")).to_contain_text("outcome_unknown")
    page.get_by_text("It happened").click()
    page.get_by_label("Tracking").fill("0042")
    page.get_by_label("Boxes").fill("3")
    page.get_by_role("button", name="Record the result").click()
    status(page).to_have_text("completed")
    assert acme.loop("..").output == {"parcel": {"tracking": "0042", "boxes": 3}}


def test_a_half_filled_form_survives_an_update_and_is_then_refused_as_stale(open_console, runtime, acme):
    acme.run("twice", id="twice")
    page = open_console(runtime, f"instances/acme/loops/twice#token={TOKEN}")
    page.get_by_label("Note").fill("half a thought")
    assert TOKEN not in page.url
    acme.signal_loop("twice", "approval", {"approved": False})
    expect(page.locator(".node.current .id")).to_have_text("second")
    expect(page.get_by_label("Note")).to_have_value("half a thought")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("wait_over")


def test_the_inbox_follows_by_itself_and_every_page_fits_a_phone(open_console, sqlite_store):
    with Runtime(make_agent(), sqlite_store) as runtime:
        page = open_console(runtime)
        sign_in(page)
        expect(page.get_by_text("All clear")).to_be_visible()
        name = "x" * 150
        fill(runtime, name)
        expect(page.get_by_role("button", name="Approve")).to_be_visible()
        page.set_viewport_size({"width": 360, "height": 740})
        loops = [f"instances/{name}/loops/{id}" for id in ("waiting", "blocked", "failed")]
        for path in ["./", "loops", "instances", f"instances/{name}", *loops]:
            assert page.goto(path).ok
            assert (path, page.evaluate("document.documentElement.scrollWidth")) == (path, 360)
