"""Claiming for a Runtime that drives only its own loops."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from spectre.engine.events import ENGINE
from spectre.store import leases, lines
from spectre.store.database import Transaction
from spectre.store.records import LIVE, Key, LoopRow
from spectre.worker.admission import Admission
from spectre.worker.claims import Claim, Claims, Queue
from spectre.worker.needs import needs_of
from spectre.worker.resources import Resources

_AT_A_TIME = 200


class OwnClaims(Claims):
    """Claims only loops that this Runtime started or controlled, looking at a few hundred at a time."""

    def __init__(self, resources: Resources, admission: Admission, wake: Callable[[], None]) -> None:
        super().__init__(resources, admission, wake)
        self._fresh: dict[Key, None] = {}
        self._resting: dict[Key, None] = {}
        self._due: dict[tuple[str, str], dict[Key, None]] = {}
        """By their needs and their Instance."""
        self._queue_of: dict[Key, tuple[str, str]] = {}
        self._tried: list[Key] = []
        self._in_line: set[Key] = set()

    def adopt(self, key: Key) -> None:
        self._fresh[key] = None

    def covers(self, row: LoopRow) -> bool:
        places = (self._fresh, self._resting, self._queue_of, self.admission.seats)
        return super().covers(row) and any(row.key in keys for keys in places)

    async def take(self) -> tuple[list[Claim], bool]:
        self._tried = []
        claims, _ = await super().take()
        for key in self._tried:
            self._dequeue(key)
            self._resting[key] = None
        for claim in claims:  # it is adopted again if it is given back
            del self._resting[claim.row.key]
        return claims, bool(claims) or (bool(self._tried) and bool(self._due))

    async def _find_queues(self) -> tuple[list[Queue], int | None]:
        called = await self._database.run(self._called, write=False, urgent=True) if self._in_line else []
        keys = list(dict.fromkeys([*called, *islice(self._fresh, _AT_A_TIME), *islice(self._resting, _AT_A_TIME)]))
        self._in_line.difference_update(keys)
        for key in keys:  # to the back of the line, before the read, so that a control during it is not missed
            self._fresh.pop(key, None)
            self._resting.pop(key, None)
            self._dequeue(key)
            self._resting[key] = None
        look = partial(self._look_at, keys)
        rows, room = await self._database.run(look, write=False, urgent=True) if keys else ([], {})
        now, timers = self.resources.store.now(), []
        if any(row.worker and row.due_at and row.due_at <= now for row in rows):
            await self._database.run(partial(self._orphans.release, agent=self.agent), write=True, urgent=True)
        for row in sorted(rows, key=lambda row: row.created_us):
            if row.status not in LIVE or row.agent != self.agent or row.engine > ENGINE:
                del self._resting[row.key]
            elif row.due_at is None or self.admission.holds(row.key):
                continue
            elif not self._is_due(row, now):
                timers.append(row.due_at if row.due_at > now else now + self._database.poll_ms)
            elif room.get((row.needs, row.instance)) == 0:
                self._in_line.add(row.key)
            elif self.can_meet(row.needs):
                if (row.needs, row.instance) in room:
                    room[row.needs, row.instance] -= 1
                del self._resting[row.key]
                self._queue_of[row.key] = (row.needs, row.instance)
                self._due.setdefault((row.needs, row.instance), {})[row.key] = None
        self._has_lines = bool(self._in_line)
        if self._fresh:
            self.wake()
        return [Queue(*which, len(due)) for which, due in self._due.items()], min(timers, default=None)

    def _look_at(self, keys: list[Key], tx: Transaction) -> tuple[list[LoopRow], dict[tuple[str, str], int]]:
        """The rows, and how many in each line may go ahead of loops that another Runtime has left there."""
        rows = leases.among(tx, keys, lock=False)
        queues = {(row.needs, row.instance) for row in rows if needs_of(row.needs).line}
        return rows, {queue: lines.unused_room(tx, self.agent, *queue) for queue in queues}

    def _called(self, tx: Transaction) -> list[Key]:
        """Those that have left their line, which would otherwise wait for their turn to be looked at."""
        instances = {instance for instance, _ in self._in_line}
        found = [key for name in instances for key in leases.first_in_queue(tx, self.agent, name, _AT_A_TIME)]
        return [key for key in found if key in self._in_line]

    def _lock_due(self, tx: Transaction, queue: Queue, wanted: int) -> Iterator[LoopRow]:
        keys = list(islice(self._due[queue.needs, queue.instance], wanted))
        self._tried += keys
        return (row for row in leases.among(tx, keys, lock=True) if self._is_due(row, tx.now))

    def _is_due(self, row: LoopRow, now: int) -> bool:
        return row.due_at is not None and row.due_at <= (0 if row.worker else now)

    def _dequeue(self, key: Key) -> None:
        if which := self._queue_of.pop(key, None):
            del self._due[which][key]
            if not self._due[which]:
                del self._due[which]
