from pathlib import Path

import pytest

from examples.booking.app import Suppliers, agent, book
from spectre import OperationError, Program, Runtime
from spectre.testing import replaced

TRIP = Program.load(Path(__file__).with_name("trip.yaml"))
ROME = {"city": "Rome"}


def held(suppliers):
    return [booking.what for booking in suppliers.bookings.values()]


def test_a_trip_is_booked_whole():
    suppliers = Suppliers()
    with Runtime(agent, ":memory:", deps=suppliers) as runtime:
        loop = runtime.instance().run(TRIP, ROME)
    assert list(loop.output) == held(suppliers) == ["flight", "room", "car"]


@pytest.mark.parametrize(
    ("sold_out", "undone"), [("flight", []), ("room", ["undo_flight"]), ("car", ["undo_room", "undo_flight"])]
)
def test_a_failure_undoes_the_earlier_bookings_last_first(sold_out, undone):
    suppliers = Suppliers(sold_out={(sold_out, "Rome")})
    with Runtime(agent, ":memory:", deps=suppliers) as runtime:
        loop = runtime.instance().run(TRIP, ROME)
        history = runtime.instance().history(loop.id)
    assert (loop.error.code, loop.error.details["node"], held(suppliers)) == ("not_booked", sold_out, [])
    assert [entry.node for entry in history if (entry.kind, entry.operation) == ("result", "cancel")] == undone


def test_nothing_is_undone_while_a_booking_may_have_been_made():
    def loses_the_cars_reply(request, ctx):
        reference = book(request, ctx)
        if request.what == "car":
            raise ConnectionError
        return reference

    suppliers = Suppliers()
    with Runtime(replaced(agent, {"book": loses_the_cars_reply}), ":memory:", deps=suppliers) as runtime:
        desk = runtime.instance()
        loop = desk.run(TRIP, ROME)
        assert (loop.status, held(suppliers)) == ("blocked", ["flight", "room", "car"])
        (visit,) = loop.error.details["visits"]
        desk.resolve_loop(loop.id, result=visit["idempotency_key"], by="support")
        assert set(desk.wait_loop(loop.id).output.values()) == set(suppliers.bookings)


def test_a_cancellation_that_failed_is_rerun_without_booking_again(tmp_path):
    def closed(reference):
        raise OperationError("supplier_closed")

    suppliers, store = Suppliers(sold_out={("car", "Rome")}), tmp_path / "spectre.db"
    with Runtime(replaced(agent, {"cancel": closed}), store, deps=suppliers) as runtime:
        failed = runtime.instance().run(TRIP, ROME)
    assert (failed.error.node, held(suppliers)) == ("undo_room", ["flight", "room"])
    with Runtime(agent, store, deps=suppliers) as runtime:
        rerun = runtime.instance().wait_loop(runtime.instance().rerun_loop(failed.id).id)
    assert (rerun.error.code, rerun.usage.steps, held(suppliers)) == ("not_booked", 2, [])
