"""One loop's attempts, from their intents until their outcomes are on disk, and its driver's sleep between them."""

import asyncio
from operator import attrgetter

from spectre.engine.state import Loop
from spectre.store.side_writes import SideWrite
from spectre.worker.admission import UNITS_PER_BYTE, Admission, Seat
from spectre.worker.alarm import Alarm
from spectre.worker.attempts import Attempt, Base, Ending
from spectre.worker.resources import Resources

_TIMED_OUT = attrgetter("timed_out")


class Flights:
    def __init__(self, resources: Resources, admission: Admission, seat: Seat) -> None:
        self._admission, self._seat = admission, seat
        self.intended: list[Attempt] = []
        """Attempts that start once a commit that holds their intent is known to have landed."""
        self.running: dict[Attempt, None] = {}
        self.endings: list[Ending] = []
        self.applied: list[Ending] = []
        """Endings that are in the draft, and so not yet safe."""
        self.was_woken = False
        self._woken: asyncio.Future[None] | None = None
        self._alarm = Alarm(self._ring)
        self.base = Base(resources, admission, seat, self._alarm, self._receive)
        self.has_quick_one = False
        """An attempt has just been launched that may well end without waiting for anything."""

    @property
    def is_busy(self) -> bool:
        """Whether a crash now would be counted against one of the loop's visits."""
        return not all(map(_TIMED_OUT, self.running)) or bool(self.intended or self.endings or self.applied)

    def has_work(self, loop: Loop) -> bool:
        """Whether the loop has yet to hear of any of them."""
        if self.intended or self.endings:
            return True
        for attempt in self.running:  # noqa: SIM110, as a generator costs more than the rest of this
            if attempt.is_current(loop):
                return True
        return False

    def is_writing(self) -> bool:
        """Whether an attempt may write Skill state, or has a write that is not yet committed."""
        running = [attempt for attempt in self.running if not attempt.timed_out]
        ended = [ending.attempt for ending in self.endings + self.applied]
        return any(attempt.report.access == "write" for attempt in running + self.intended + ended)

    def side_writes(self) -> list[SideWrite]:
        """What must be committed together with the results in the draft."""
        writes = []
        for ending in self.applied:
            if ending.attempt.report.access and ending.outcome.status == "ok":
                writes += ending.attempt.side_writes()
        return writes

    def missing(self, loop: Loop) -> list[int]:
        """The items that the loop has as out, and whose attempts are not among these."""
        own = [*self.running, *self.intended, *(ending.attempt for ending in self.endings)]
        accounted = {attempt.item for attempt in own if attempt.is_awaited(loop)}
        return [item for item, visit in loop.visits.items() if visit.is_out and item not in accounted]

    def launch(self, attempt: Attempt, on_disk: Loop) -> None:
        self.running[attempt] = None
        attempt.report.cancelled = on_disk.is_winding_down
        self.has_quick_one = attempt.callee is not None and attempt.callee.is_async
        attempt.launch()

    def committed(self, loop: Loop) -> None:
        """The endings are safe, and the intended attempts begin."""
        if self.running and loop.is_winding_down:
            for attempt in self.running:
                attempt.report.cancelled = True
        intended, self.intended, self.applied = self.intended, [], []
        for attempt in intended:
            if attempt.is_awaited(loop):
                self.launch(attempt, loop)

    def withdraw(self, item: int) -> Attempt:
        """Forget the ending of an item whose side write was refused."""
        ending = next(each for each in reversed(self.applied) if each.attempt.item == item)
        self.applied.remove(ending)
        return ending.attempt

    def rewind(self) -> None:
        """The draft was dropped, so the engine must be told of its endings again."""
        self.endings[:0], self.applied = self.applied, []

    def follow(self, loop: Loop) -> None:
        """The loop was read again. Let go of what it has no use for."""
        for attempt in list(self.running):
            attempt.report.cancelled |= loop.is_winding_down
            if attempt.is_free and not attempt.is_current(loop):
                self._abandon(attempt).cancel()
        self.intended = [attempt for attempt in self.intended if attempt.is_awaited(loop)]

    def give_up(self) -> None:
        for attempt in list(self.running):
            self._abandon(attempt).cancel()
        self.intended.clear()
        self._alarm.clear()
        self.wake()

    def retire(self) -> None:
        del self._alarm, self.base  # they refer back to this, whose memory would wait for the collector

    async def see_out(self, loop: Loop, epoch: int) -> None:
        """Without the lease, results are only evidence. `epoch` is the one that the loop has now."""
        for attempt in list(self.running):
            attempt.report.cancelled = True
            if not attempt.is_current(loop) and attempt.row.epoch == epoch:
                self._abandon(attempt)
        while True:
            for ending in self.applied + self.endings:
                if ending.late or ending.attempt.row.epoch != epoch:
                    ending.attempt.keep_evidence(ending)
            self.applied, self.endings = [], []
            if not self.running:
                return
            await self.sleep(None)

    def _receive(self, attempt: Attempt, ending: Ending | None, is_over: bool) -> None:
        if ending:
            self.endings.append(ending)
            if attempt.account.spent:
                self._admission.grow(self._seat, attempt.account.spent // UNITS_PER_BYTE)
        if is_over:
            del self.running[attempt]
        self.wake()

    def wake(self) -> None:
        self.was_woken = True
        if woken := self._woken:
            self._woken = None
            if not woken.done():
                woken.set_result(None)

    def sleep(self, ms: int | None) -> asyncio.Future[None]:
        if self.running and not self.is_busy:  # all are past their timeouts, and may never end
            self._admission.free_slot(self._seat)
        if ms is not None:
            self._alarm.set(self._alarm.time() + max(ms, 1) / 1000)
        self._woken = asyncio.Future(loop=self._alarm.events)
        return self._woken

    def _abandon(self, attempt: Attempt) -> Attempt:
        del self.running[attempt]
        attempt.is_abandoned = True
        return attempt

    def _ring(self) -> None:
        for attempt in list(self.running):
            attempt.check_timeout()
        self.wake()
