from threading import Thread

import pytest

from spectre.values.caching import cached_property
from spectre.values.meter import SLICE, Meter, TooCostly, at_most, charge


def test_a_charge_past_the_allowance_is_refused_and_not_counted():
    with Meter(10) as meter:
        charge(10)
        with pytest.raises(TooCostly) as refusal:
            charge(1)
    assert (meter.spent, refusal.value.code) == (10, "too_costly")


def test_charges_outside_the_block_are_not_counted():
    with Meter(10) as meter:
        charge(3)
    charge(10**30)
    assert meter.spent == 3


def test_an_inner_allowance_counts_toward_the_outer_one():
    with Meter(10) as meter:
        with at_most(4), pytest.raises(TooCostly):
            charge(4)
            charge(1)
        charge(5)
        with at_most(100), pytest.raises(TooCostly):
            charge(2)
    assert meter.spent == 9


def test_it_pauses_before_each_slice_of_work():
    pauses = []
    with Meter(pause=lambda: pauses.append(meter.spent)) as meter:
        for _ in range(7):
            charge(SLICE // 2)
    assert pauses == [SLICE, 5 * SLICE // 2]


def test_paced_work_pauses_and_is_not_counted():
    pauses = []
    with Meter(10 * SLICE, pause=lambda: pauses.append(meter.spent)) as meter:
        for _ in range(30):
            meter.pace(SLICE + 1)
    assert pauses == [0] * 30


def test_a_thread_that_pauses_inside_a_cached_property_holds_up_no_other():
    class Costly:
        @cached_property
        def value(self):
            charge(2 * SLICE)
            return object()

    first, second, found = Costly(), Costly(), []

    def pause():
        other = Thread(target=lambda: found.append(second.value), daemon=True)
        other.start()
        other.join(10)
        assert found

    with Meter(pause=pause):
        assert first.value is first.value is not second.value
