"""Waits with several signals, computed deadlines, and ids that outlive a timeout."""

from datetime import UTC, datetime, timedelta

import pytest

from spectre import Conflict, Invalid
from tests.support.building import call, program, reaches


def wait(id, **fields):
    return {"id": id, "kind": "wait", **fields}


def fails(id):
    return {"id": id, "kind": "fail", "reason": id}


EITHER = {"approve": {"payload": "boolean", "save_as": "yes", "next": "done"}, "cancel": {"next": "cancelled"}}


def test_the_first_of_several_signals_wins(shop):
    work = program(wait("ask", signals=EITHER), fails("cancelled"), {"id": "done", "kind": "complete"})
    ids = shop.run(work, id="one").waiting.signals
    assert [loop.waiting.signals for loop in shop.loops(awaiting_signal=True)] == [ids]
    with pytest.raises(Invalid):
        shop.signal_loop("one", "approve", "yes")
    with pytest.raises(Conflict):
        shop.signal_loop("one", "approve", True, wait_id=ids["cancel"])
    shop.signal_loop("one", "approve", True, wait_id=ids["approve"])
    with pytest.raises(Conflict):
        shop.signal_loop("one", "cancel")
    assert reaches(shop, "one", "completed").output == {"yes": True}

    early = program(wait("first", signal="go", next="ask"), *work.to_data()["nodes"])
    shop.run(early, id="two")
    for name, payload in [("cancel", None), ("approve", True), ("go", None)]:
        shop.signal_loop("two", name, payload)
    assert reaches(shop, "two", "failed", "completed").error.code == "cancelled"


@pytest.mark.parametrize(
    "deadline",
    [
        {"timeout_ms": "= timedelta(days=input.days)"},
        {"timeout_ms": "= input.days * 86_400_000"},
        {"until": "= datetime.now(ZoneInfo('Asia/Tokyo')) + timedelta(days=input.days)"},
    ],
    ids=["timedelta", "number", "until"],
)
def test_a_deadline_is_computed_once_and_one_in_the_past_is_due_at_once(shop, clock, deadline):
    work = program(wait("nap", next="done", **deadline))
    view = shop.run(work, {"days": 14})
    assert abs(view.waiting.deadline - datetime.now(UTC) - timedelta(days=14)) < timedelta(minutes=5)
    clock.advance(days=13)
    assert shop.wait_loop(view.id).waiting == view.waiting
    clock.advance(days=1, minutes=1)
    assert shop.wait_loop(view.id).status == "completed"
    reaches(shop, shop.start(work, {"days": -1}).id, "completed")


@pytest.mark.parametrize("until", ["2030-01-01T09:00:00", "2030-01-01", "soon", 5, None, "9999-12-31T23:59:59-12:00"])
def test_until_needs_an_instant_with_an_offset(shop, until):
    error = shop.run(program(wait("nap", until="input.at", next="done")), {"at": until}).error
    assert error.code == ("invalid_number" if str(until).startswith("9999") else "wrong_type")


def reminding(continues):
    return program(
        call("mail", "link", "ask"),
        wait("ask", signal="go", timeout_ms=1_000_000, on_timeout="remind", next="done"),
        call("remind", "link", "hold"),
        wait("hold", signal="release", next="again"),
        wait("again", signal="go", continues=continues, next="last"),
        wait("last", signal="go", continues=True, next="done"),
    )


@pytest.fixture
def links(agent):
    links = []
    agent.operation("link", side_effect="none")(lambda _, ctx: links.append(ctx.next_wait_id("go")))
    return links


@pytest.mark.parametrize("when", ["between the waits", "at the second wait"])
def test_a_link_outlives_its_reminder_and_is_used_only_once(shop, clock, links, when):
    first = shop.run(reminding(True), id="it").waiting.wait_id
    clock.advance(days=1)
    assert shop.wait_loop("it").node == "hold" and links == [first, first]
    if when == "between the waits":
        shop.signal_loop("it", "go", wait_id=first)
        with pytest.raises(Conflict):
            shop.signal_loop("it", "go", wait_id=first)
    shop.signal_loop("it", "release")
    if when == "at the second wait":
        assert shop.wait_loop("it").waiting.wait_id == first
        shop.signal_loop("it", "go", wait_id=first)
    assert shop.wait_loop("it").node == "last"
    with pytest.raises(Conflict):  # that wait was answered, so the next one has an id of its own
        shop.signal_loop("it", "go", wait_id=first)


def test_without_continues_a_link_ends_with_its_wait(shop, clock, links):
    first = shop.run(reminding(False), id="it").waiting.wait_id
    clock.advance(days=1)
    shop.wait_loop("it")
    with pytest.raises(Conflict):
        shop.signal_loop("it", "go", wait_id=first)
    shop.signal_loop("it", "release")
    assert shop.wait_loop("it").waiting.wait_id == links[1] != first
