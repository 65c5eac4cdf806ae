"""Which loops a worker holds, and whether each may take its next step. Drivers and claims only ask."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from spectre.store.records import Key, LoopRow
from spectre.worker.in_flight import InFlight
from spectre.worker.memory import Holding, Memory
from spectre.worker.needs import Needs, needs_of, tag
from spectre.worker.slots import Slots
from spectre.worker.suspects import Occupant, Suspects

TURN_SECONDS = 0.5
"""How long a loop keeps its Instance's last slot, or its memory, before another Instance may have it."""
UNITS_PER_BYTE = 3
"""Work of so many units makes at most about a byte, which is how values are counted until a commit weighs them."""
_NEGLIGIBLE, _LARGE_RESULT, _BULKY = 8 * 1024, 64 * 1024, 512 * 1024
_RESULTS_REMEMBERED = 1_000


class NoRoom(Exception):
    """Large work was not begun, since its Instance has filled its share of memory."""


@dataclass(eq=False, slots=True)
class Seat(Holding):
    """A loop's place in the worker, from its claim or its first commit until its driver ends."""

    definition_ref: str = ""
    since: float = 0.0
    has_moved: bool = False
    refusals: frozenset[str] = frozenset()
    """Those of the needs with which it was claimed."""
    leaving: Needs | None = None
    """Set once the loop is to be given back, to what it will wait for."""


class Admission:
    def __init__(
        self, occupants: Mapping[Key, Occupant], concurrency: int, memory: int, wake: Callable[[], None]
    ) -> None:
        self._clock, self.wake = asyncio.get_running_loop().time, wake
        self.seats: dict[Key, Seat] = {}
        self.slots = Slots(concurrency)
        self.memory = Memory(memory, concurrency)
        self.in_flight = InFlight()
        self._suspects = Suspects(occupants, self._clock)
        self._draining: dict[Seat, float] = {}
        """Since when each has begun no item of its `each`, in order to give up its slot."""
        self._starving_since: float | None = None
        self._results: dict[tuple[str, str], int] = {}
        """The memory that an operation's results have lately taken, by Instance, if they were large."""

    def holds(self, key: Key) -> bool:
        return key in self.seats

    def bulk(self) -> int:
        """The bytes that loops hold, without those of the ordinary ones."""
        return max(self.memory.room.total, sum(seat.size for seat in self.seats.values() if seat.size > _BULKY))

    def has_room_for(self, row: LoopRow, definition_size: int) -> bool:
        """Whether to take on a loop that is not queued."""
        size = row.memory if self.memory.holds_definition(row.definition_ref) else row.memory + definition_size
        is_free = row.key not in self.seats and self.slots.has_one_for(row.instance)
        return is_free and self.memory.room.fits(row.instance, size)

    def expect(self, queues: Iterable[tuple[Needs, str, int]]) -> None:
        """Take note of how many loops are due, by their needs and their Instance. They come in turn."""
        queues = [(needs, instance, due) for needs, instance, due in queues if not self._is_clogged(needs, instance)]
        large: dict[str, int] = {}
        for needs, instance, _ in queues:
            if needs.memory:
                large[instance] = min(needs.memory, large.get(instance, needs.memory))
        self.memory.expect(large)
        waiting: dict[str, int] = {}
        for needs, instance, due in queues:
            if self.memory.room.fits(instance, needs.memory):
                waiting[instance] = waiting.get(instance, 0) + due
        self.slots.expect(waiting)
        if not self.slots.is_starving:
            self._starving_since = None
        elif self._starving_since is None:
            self._starving_since = self._clock()

    def can_serve(self, needs: Needs, instance: str) -> bool:
        return not self._is_clogged(needs, instance) and self.memory.room.fits(instance, needs.memory)

    def enter(self, row: LoopRow, definition_size: int) -> Seat:
        """Give a loop a slot. The room that it had waited for is kept for it until its first commit."""
        size = max(row.memory, needs_of(row.needs).memory)
        seat = self.seats[row.key] = Seat(row.key, size, definition_ref=row.definition_ref, since=self._clock())
        self.slots.take(row.instance)
        self.memory.share_definition(seat, row.definition_ref, definition_size)
        self.memory.count(seat)
        if seat.size > self.memory.room.small:
            self.memory.room.waiting.pop(row.instance, None)
        return seat

    def leave(self, seat: Seat) -> None:
        if self.seats.get(seat.key) is seat:  # a repeated start may have crossed the claim of its loop
            del self.seats[seat.key]
        self.free_slot(seat)
        self.memory.leave(seat, seat.definition_ref)
        if self.memory.room.waiting:
            self.wake()

    def free_slot(self, seat: Seat) -> None:
        if seat.is_running:
            seat.is_running = False
            self._draining.pop(seat, None)
            self.slots.free(seat.key[0])
            self.memory.count(seat)
            if self.slots.waiting:
                self.wake()

    def waves_through(self, seat: Seat) -> bool:
        """The usual case, in which `may_step` and `may_attempt` would allow a first attempt: nothing is short."""
        slots = self.slots
        if slots.waiting or slots.used > slots.concurrency or self._draining or self.memory.room.total or self._results:
            return False
        if seat.leaving is not None or not seat.is_running or self.in_flight.overdue or self._suspects.chosen:
            return False
        seat.has_moved = True
        return True

    def may_step(self, seat: Seat, is_idle: bool) -> bool:
        """Whether a loop may do what is due. If not, and it has no attempt out, it is now `leaving`."""
        if seat.leaving is not None:
            return False
        if not seat.is_running and not self._regain_slot(seat):
            return self._refuse(seat, is_idle, Needs())
        if not (self.memory.has_space_for(seat, 0) or (is_idle and self.memory.is_exempt(seat))):
            return self._refuse(seat, is_idle, Needs(memory=seat.size))
        if seat.has_moved:  # so every claim gets the loop a step further
            if self.memory.room.waiting and self._has_had_its_turn(seat) and self.memory.is_wanted_from(seat):
                return self._refuse(seat, is_idle, Needs(memory=seat.size))
            if self._owes_slot(seat) and (is_idle or self._may_drain(seat)):
                return self._refuse(seat, is_idle, Needs())
        if self._draining:
            self._draining.pop(seat, None)
        seat.has_moved = True
        return True

    def may_attempt(self, seat: Seat, operation: str, is_suspect: bool, is_idle: bool, planned: int) -> bool:
        """Whether an attempt may get its intent, beside so many that have theirs and have not begun."""
        instance = seat.key[0]
        if self.in_flight.is_clogged(instance, tag(operation)):
            return self._refuse(seat, is_idle, Needs(threads=tag(operation)))
        result = self._results.get((instance, operation), 0)
        if result and not (self.memory.has_space_for(seat, result) or (is_idle and self.memory.is_exempt(seat))):
            return self._refuse(seat, is_idle, Needs(memory=seat.size + result))
        return self._suspects.admits(seat.key, is_suspect) and (is_idle or self.in_flight.has_room(instance, planned))

    def require_room(self, seat: Seat, is_idle: bool) -> None:
        """Before large work, which may make values of any size. Raises `NoRoom`."""
        more = self.memory.room.cap // 8
        if not self.memory.room.held[seat.key[0]] or self.memory.has_space_for(seat, more):
            return
        if not (is_idle and self.memory.is_exempt(seat)):
            self._refuse(seat, is_idle, Needs(memory=seat.size + more))
            raise NoRoom

    def grow(self, seat: Seat, size: int) -> None:
        if size > _NEGLIGIBLE:
            seat.fresh += size
            self.memory.count(seat)

    def weigh(self, seat: Seat, stored: int) -> None:
        """The loop is as the store has it."""
        seat.stored, seat.fresh = stored, 0
        self.memory.count(seat)

    def plan(self, seat: Seat, operation: str, units: int) -> int:
        """Count an attempt whose argument took so much work, and give the bytes that it is taken to hold."""
        size = units // UNITS_PER_BYTE + (self._results.get((seat.key[0], operation), 0) if self._results else 0)
        if size <= _NEGLIGIBLE:
            return 0
        self.grow(seat, size)
        return size

    def note_result(self, seat: Seat, operation: str, units: int) -> None:
        """Remember how large a result was, from the work that taking it in cost."""
        if (size := units // UNITS_PER_BYTE) < _LARGE_RESULT and not self._results:
            return
        size = max(size, self._results.pop((seat.key[0], operation), 0) // 2)
        if size >= _LARGE_RESULT:
            self._results[seat.key[0], operation] = size
        if len(self._results) > _RESULTS_REMEMBERED:
            del self._results[next(iter(self._results))]

    def began(self, seat: Seat, size: int) -> None:
        """An attempt was launched, and takes over so much of what its loop has made."""
        self.in_flight.count(seat.key[0], 1)
        if size:
            seat.in_flight += size
            seat.fresh = max(0, seat.fresh - size)
            self.memory.count(seat)

    def became_overdue(self, seat: Seat, operation: str) -> None:
        self.in_flight.count(seat.key[0], -1)
        self.in_flight.count_overdue(seat.key[0], operation, 1)

    def ended(self, seat: Seat, operation: str, size: int, was_overdue: bool) -> None:
        if was_overdue:
            self.in_flight.count_overdue(seat.key[0], operation, -1)
        else:
            self.in_flight.count(seat.key[0], -1)
        if size:
            seat.in_flight -= size
            self.memory.count(seat)

    def _refuse(self, seat: Seat, is_idle: bool, needs: Needs) -> bool:
        if is_idle:
            seat.leaving = needs
            self.free_slot(seat)
        return False

    def _is_clogged(self, needs: Needs, instance: str) -> bool:
        return self.in_flight.is_clogged(instance, needs.threads)

    def _regain_slot(self, seat: Seat) -> bool:
        if self.slots.has_one_for(seat.key[0]):
            self.slots.take(seat.key[0])
            seat.is_running, seat.since = True, self._clock()
            self.memory.count(seat)
        return seat.is_running

    def _has_had_its_turn(self, seat: Seat) -> bool:
        return self._clock() - seat.since >= TURN_SECONDS

    def _owes_slot(self, seat: Seat) -> bool:
        if self.slots.has_too_many(seat.key[0]):
            return True
        if self._starving_since is None or not (self.slots.is_starving and self._has_had_its_turn(seat)):
            return False
        # The Instance with the most may be in the middle of long calls, so after a while any will do.
        return self.slots.has_most(seat.key[0]) or self._clock() - self._starving_since >= TURN_SECONDS

    def _may_drain(self, seat: Seat) -> bool:
        """Only as many loops wind down as slots are wanted. One that takes long about it is not relied on."""
        if seat not in self._draining:
            now = self._clock()
            wanted = max(self.slots.used - self.slots.concurrency, len(self.slots.waiting))
            if sum(1 for since in self._draining.values() if now - since < TURN_SECONDS) < wanted:
                self._draining[seat] = now
        return seat in self._draining
