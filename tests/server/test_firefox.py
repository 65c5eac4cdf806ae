"""The console's main flows in Firefox, behind TLS."""

import shutil

import pytest
from marionette_driver import By, Wait
from marionette_driver.errors import MarionetteException
from marionette_driver.marionette import Marionette

from spectre import Runtime
from spectre.server import create_app
from tests.server import office
from tests.server.desk import TOKEN
from tests.server.serving import NGINX, behind_tls, serving
from tests.support.building import reaches
from tests.support.postgres import free_port

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = pytest.mark.skipif(not (FIREFOX and NGINX), reason="it needs Firefox and nginx")


@pytest.fixture
def firefox(tmp_path):
    driver = Marionette(bin=FIREFOX, port=free_port(), headless=True, gecko_log=str(tmp_path / "firefox.log"))
    driver.start_session({"acceptInsecureCerts": True})
    driver.set_window_rect(width=1360, height=1000)
    yield driver
    driver.cleanup()


def test_the_main_flows(firefox, sqlite_store, tmp_path):
    def shown(text, tag="*"):
        path = f"//{tag}[text()[contains(., '{text}')]][not(ancestor::*[@inert])]"
        return Wait(firefox, 60, ignored_exceptions=MarionetteException).until(
            lambda _: next((each for each in firefox.find_elements(By.XPATH, path) if each.is_displayed()), None)
        )

    def control(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    with (
        Runtime(office.make_agent(), sqlite_store) as runtime,
        serving(create_app(runtime, token=TOKEN)) as inner,
        behind_tls(inner, tmp_path) as port,
    ):
        acme = office.open_office(runtime)
        office.ask_refund(acme, 1)
        firefox.navigate(f"https://127.0.0.1:{port}/")
        control("[name=token]").send_keys(TOKEN)
        shown("Sign in", "button").click()
        shown("refund-A-1")

        acme.signal_loop("refund-A-1", "approval", False, by="ana")
        acme.run("goodwill", id="credit")
        shown("Rejected by ana")
        shown("How much goodwill credit?")
        shown("Approve", "button")
        control("[type=number]").send_keys("900")
        shown("Approve", "button").click()
        shown("500", "p[@role='alert']")
        control("[type=number]").clear()
        control("[type=number]").send_keys(".5")
        shown("Approve", "button").click()
        shown("Approved by operator")
        assert reaches(acme, "credit", "completed").state["answer"] == {"approved": True, "amount": 0.5}

        firefox.navigate(f"https://127.0.0.1:{port}/instances/acme/works/refund_order")
        control("form[data-opens] [required]").send_keys("L-7")
        shown("Start", "button").click()
        shown("Approve", "button").click()
        shown("It happened").click()
        control("[data-key=result] [required]").send_keys("re_by_hand")
        shown("Record the result").click()
        shown("completed", "span")
        assert [loop.status for loop in acme.loops(id_prefix="refund_order")] == ["completed"]
        shown("Graph", "a").click()
        shown("Fit").click()
        assert control(".graph").rect["height"] <= control(".canvas").rect["height"]
