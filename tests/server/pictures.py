"""Screenshots of every page under load, light and dark, on a desktop and a phone.

python -m tests.server.pictures FOLDER [PAGE...]    The store is kept in the folder, and used again.
"""

import logging
import sys
from itertools import product
from pathlib import Path

from playwright.sync_api import sync_playwright

from spectre import Init, Quota, Runtime, Skill
from spectre.server import create_app
from tests.server import office
from tests.server.desk import BEARER, TOKEN
from tests.server.serving import DESKTOP, PHONE, chromium, serving
from tests.store.support import sql

UUID = "3f2b8c1e-7a54-4d09-b6e1-92c7d04a5f38"
LOOPS = "instances/acme/loops"
PAGES = {
    "inbox": "",
    "approvals": "?tray=waiting&after=acme/goodwill-7",
    "search": "?q=A-217&since=2020-01-01",
    "loops": "loops",
    "script": f"{LOOPS}/refund-A-20",
    "script-graph": f"{LOOPS}/refund-A-20?show=graph",
    "completed": f"{LOOPS}/refund-A-1",
    "rejected": f"{LOOPS}/refund-A-2",
    "failed": f"{LOOPS}/refund-X-9",
    "blocked": f"{LOOPS}/shipment-1",
    "calls": f"{LOOPS}/week-52",
    "switch": f"{LOOPS}/ticket-1",
    "hundred": f"{LOOPS}/onboard-globex",
    "tree": f"{LOOPS}/recall",
    "children": "loops?instance=acme&parent=recall",
    "long": f"instances/{UUID}/loops/long",
    "damaged": f"instances/{UUID}/loops/garbled",
    "failures": "?tray=failed",
    "reruns": "reruns?instance=acme",
    "instances": "instances",
    "instance": "instances/acme",
    "uuid": f"instances/{UUID}",
    "work": "instances/acme/works/refund_order",
    "check": "check",
    "refusal": f"{LOOPS}/nothing",
    "sign-in": "",
}
FOR_THE_MANUAL = {"script-desktop-light": "console.png", "approvals-desktop-dark": "inbox.png"}
"""Copy these to docs/images."""


def fill(runtime):
    acme, other = office.open_office(runtime), office.open_office(runtime, UUID)
    notes = Skill.from_data({"id": "notes", "version": 1, "programs": [office.counting(1).to_data()]})
    acme.install(notes, skill_state_transitions={"notes": Init("notes/1", {"refunded_cents": 25_037})})
    acme.set_quota(Quota(unfinished=1_000, cost=50))
    acme.set_schedule("nightly", "triage", {"kind": "invoice"}, cron="30 2 * * *", timezone="Europe/Berlin")
    acme.run("goodwill", {"customer": office.CUSTOMERS[2], "asked": 120}, id="goodwill-7")
    acme.run("pay_suppliers", {"amounts": [72_000, 900, 51_500, 88_000, 64_250, 120_000]}, id="week-52")
    for number in range(1, 303):
        office.ask_refund(acme, number)
    acme.signal_loop("refund-A-1", "approval", True, by="support-lead")
    acme.signal_loop("refund-A-2", "approval", False, by="support-lead")
    office.ask_refund(acme, 9, "X")
    acme.rerun_loop("refund-X-9", new_id="refund-X-9-again")
    office.ask_refund(acme, 31, "L")
    acme.run("shipment", {"order": "A-77", "weight": 2.5}, id="shipment-1")
    acme.run("triage", {"kind": "delivery"}, id="ticket-1")
    acme.run("onboarding", {"tier": "plus"}, id="onboard-globex")
    acme.run("refund_batch", {"order_ids": [f"B-{number}" for number in range(1000)]}, id="recall")
    other.run(office.counting(5_000), {"blob": "x" * 1_000_000, "word": "and after it"}, id="long")
    other.run(office.counting(1), {"word": "lost"}, id="garbled")


def photograph(page, name, file):
    if name == "check":
        page.get_by_role("textbox").fill(office.SCRIPT)
        page.get_by_role("button", name="Check").click()
        page.locator("#checked h2").first.wait_for()
    if name == "blocked":
        page.get_by_text("It happened").click()
    width, height = page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]")
    assert width == page.viewport_size["width"], f"{file.name} is {width} px wide"
    if file.stem in FOR_THE_MANUAL:
        page.screenshot(path=file.with_name(FOR_THE_MANUAL[file.stem]))
    page.screenshot(path=file, full_page=True, clip={"x": 0, "y": 0, "width": width, "height": min(height, 1900)})


def main(folder, *names):
    logging.getLogger("spectre").setLevel(logging.ERROR)  # loops block here on purpose
    (folder := Path(folder)).mkdir(exist_ok=True)
    if not (store := folder / "office.db").exists():
        with Runtime(office.make_agent(), store) as runtime:
            fill(runtime)
        sql(str(store), "UPDATE spectre.journals SET body = ? WHERE loop_id = 'garbled'", b"[")
    with Runtime(office.make_agent(), store) as runtime, sync_playwright() as playwright:
        browser = chromium(playwright)
        with serving(create_app(runtime, token=TOKEN, allow=["schedule"])) as port:
            for (device, screen), scheme in product({"desktop": DESKTOP, "phone": PHONE}.items(), ("light", "dark")):
                page = browser.new_page(**screen, color_scheme=scheme, timezone_id="Europe/Berlin")
                page.on("pageerror", lambda error: print(error, file=sys.stderr))
                for name in names or PAGES:
                    page.set_extra_http_headers({} if name == "sign-in" else BEARER)
                    page.goto(f"http://127.0.0.1:{port}/{PAGES[name]}")
                    photograph(page, name, folder / f"{name}-{device}-{scheme}.png")
                page.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
