"""Before an `each` or a `parallel` starts one item, it looks at the inputs of all."""

from collections.abc import Callable
from typing import Any

from spectre.engine.approvals import Unapproved
from spectre.engine.events import Refused, Requested
from spectre.engine.proposals import argument_for, stops_all
from spectre.engine.state import HeldCall, Loop
from spectre.program.program import Program
from spectre.values.portable import Value, size_of, too_large, value_limit


class InputCheck:
    """What is known of the items' inputs. It holds until the loop moves on, or a person answers."""

    def __init__(self, loop: Loop, *, is_skipped: bool) -> None:
        assert loop.fan is not None
        self.visit, self._requests, self.is_skipped = loop.visit, loop.requests, is_skipped
        self._count = len(loop.fan.items)
        self.checked = self._count if is_skipped else min([loop.fan.started, *loop.visits])
        self.widest = 1
        self.fault: Refused | None = None
        self._held: list[HeldCall] = []
        self._held_bytes = 0

    def is_for(self, loop: Loop) -> bool:
        return (self.visit, self._requests) == (loop.visit, loop.requests)

    @property
    def is_done(self) -> bool:
        return self.checked == self._count or self.fault is not None

    def request(self, now: int) -> Requested | None:
        """One for all the items that need an approval."""
        return Requested(now, tuple(self._held)) if self._held else None

    def check_next(self, program: Program, loop: Loop, now: int, prepare: Callable[[Value], Any]) -> None:
        """It changes nothing until its work is done, so the side lane may begin it again."""
        assert loop.fan is not None
        item, visit = self.checked, loop.visits.get(self.checked)
        if loop.fan.is_unstarted(item) or (visit and visit.phase == "due"):
            argument = argument_for(program, loop, item, now, self.measuring(prepare))
            if isinstance(argument, Unapproved):
                self._hold(argument.call, now)
            elif isinstance(argument, Refused) and not loop.fan.has_begun and stops_all(loop.fan, argument):
                self.fault = argument
        if not self.fault:
            self.checked += 1

    def measuring(self, prepare: Callable[[Value], Any]) -> Callable[[Value], Any]:
        def measure_and_prepare(value: Value) -> Any:
            self.widest = max(self.widest, size_of(value))
            return prepare(value)

        return measure_and_prepare

    def _hold(self, call: HeldCall, now: int) -> None:
        self._held_bytes += call.size
        if self._held_bytes <= value_limit():
            self._held.append(call)
        else:
            error = too_large("the inputs that need an approval, together", value_limit())
            self.fault = Refused(now, error.code, error.message, call.item)
