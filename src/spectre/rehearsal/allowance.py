"""The worker's allowances, so that a rehearsal is `too_costly` where a real loop would be."""

from collections.abc import Callable
from typing import TypeVar

from spectre.engine.state import Loop
from spectre.values.meter import STEP_ALLOWANCE, Meter, pace, separate_meter
from spectre.values.portable import MAX_VALUE_BYTES, ValueLimit

T = TypeVar("T")


class Allowance:
    def __init__(self, max_value_bytes: int | None) -> None:
        self._value_limit = max_value_bytes or MAX_VALUE_BYTES
        self._spent = 0

    def apart(self, work: Callable[[], T]) -> T:
        """Run work that has a whole allowance to itself: a start, a control, or building one input."""
        return self._run(separate_meter(STEP_ALLOWANCE), work)

    def within_step(self, work: Callable[[], T]) -> T:
        """Run work that shares one allowance with all that the loop has done since its last step."""
        meter = separate_meter(STEP_ALLOWANCE - self._spent)
        result = self._run(meter, work)
        self._spent += meter.spent
        return result

    def renew(self, before: Loop, after: Loop) -> None:
        if after.activity or after.steps != before.steps:
            self._spent = 0

    def _run(self, meter: Meter, work: Callable[[], T]) -> T:
        with meter, ValueLimit(self._value_limit):
            result = work()
        pace(meter.spent)  # many small pieces must also give way to other work
        return result
