"""Which loops a worker takes on: any of its Agent's, or only its own."""

from collections.abc import Callable
from itertools import islice

from spectre.engine.events import ENGINE
from spectre.engine.state import UNFINISHED
from spectre.errors import Invalid, NotFound
from spectre.store import catalog, leases
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow
from spectre.worker.admission import Admission
from spectre.worker.orphans import Orphans
from spectre.worker.resources import Resources

_UNRUNNABLE_KEPT_MS = 30_000
_OWN_AT_A_TIME = 200


class Claims:
    """Claims any due loop of the worker's Agent, in turn among Instances."""

    def __init__(self, resources: Resources, admission: Admission, wake: Callable[[], None]) -> None:
        self.resources, self.admission, self.wake = resources, admission, wake
        self.agent = resources.agent.name
        self._unrunnable: set[str] = set()
        self._unrunnable_since = (0, 0)
        self._last_instance = ""
        self._orphans = Orphans(resources.lease_ms, wake)

    def adopt(self, key: Key) -> None:
        """This Runtime started or controlled the loop."""

    def covers(self, row: LoopRow) -> bool:
        """Whether the worker would take the loop, once it is due."""
        return row.agent == self.agent and row.engine <= ENGINE and row.program not in self.unrunnable()

    def unrunnable(self) -> list[str]:
        """The Programs that need operations which this worker lacks. It looks again now and then."""
        moment = (self.resources.store.now() // _UNRUNNABLE_KEPT_MS, len(self.resources.agent.contracts))
        if moment != self._unrunnable_since:
            self._unrunnable, self._unrunnable_since = set(), moment
        return sorted(self._unrunnable)

    async def next_due(self) -> int | None:
        unrunnable = self.unrunnable()
        return await self.resources.store.database.run(
            lambda tx: leases.next_due(tx, self.agent, unrunnable), write=False, urgent=True
        )

    async def take(self, room: int) -> list[LoopRow]:
        """The rows that were claimed, as they were before."""

        def claim(tx: Transaction) -> list[LoopRow]:
            self._orphans.release(tx, self.agent)
            rows = self._lock_due(tx, room)
            examples = {row.program: row for row in rows}
            missing = {program: self._lacking(tx, row) for program, row in examples.items()}
            self._unrunnable.update(filter(missing.get, missing))
            leases.note_shortages(tx, self.agent, missing)
            rows = [row for row in rows if row.program not in self._unrunnable]
            leases.claim(tx, rows, self.resources.id, self.resources.lease_ms)
            return rows

        claimed = await self.resources.store.database.run(claim, write=True, urgent=True)
        self._orphans.look_again()
        return claimed

    def _lock_due(self, tx: Transaction, room: int) -> list[LoopRow]:
        rows = leases.ready(tx, self.agent, room, self._last_instance, self.unrunnable(), self._is_free)
        self._last_instance = rows[-1].instance if rows else self._last_instance
        return rows

    def _is_free(self, row: LoopRow) -> bool:
        return not self.admission.holds(row.key)

    def _lacking(self, tx: Transaction, row: LoopRow) -> list[str]:
        try:
            return self.resources.lacking(catalog.program_of(tx, row))
        except (Invalid, NotFound):
            return []  # loading the loop reports the damage, and other loops go on


class OwnClaims(Claims):
    """Claims only loops that this Runtime started or controlled, looking at a few hundred at a time."""

    def __init__(self, resources: Resources, admission: Admission, wake: Callable[[], None]) -> None:
        super().__init__(resources, admission, wake)
        self._fresh: dict[Key, None] = {}
        self._resting: dict[Key, None] = {}
        self._due: dict[Key, None] = {}

    def adopt(self, key: Key) -> None:
        self._fresh[key] = None

    def covers(self, row: LoopRow) -> bool:
        return super().covers(row) and any(
            row.key in keys for keys in (self._fresh, self._resting, self.admission.occupants)
        )

    async def next_due(self) -> int | None:
        if self._due:
            return 0
        keys = list(
            {
                **dict.fromkeys(islice(self._fresh, _OWN_AT_A_TIME)),
                **dict.fromkeys(islice(self._resting, _OWN_AT_A_TIME)),
            }
        )
        for key in keys:  # to the back of the queue, before the read, so that a control during it is not missed
            self._fresh.pop(key, None)
            self._resting.pop(key, None)
            self._resting[key] = None
        rows = (
            await self.resources.store.database.run(
                lambda tx: leases.among(tx, keys, lock=False), write=False, urgent=True
            )
            if keys
            else []
        )
        for row in rows:
            if row.status not in UNFINISHED or row.agent != self.agent or row.engine > ENGINE:
                del self._resting[row.key]
        unrunnable, now = self.unrunnable(), self.resources.store.now()
        times = {
            row.key: row.due_at
            for row in rows
            if row.due_at is not None
            and row.key in self._resting
            and row.program not in unrunnable
            and self._is_free(row)
        }
        self._due = {key: None for key, due_at in times.items() if due_at <= now}
        if self._fresh:
            self.wake()
        return min(times.values(), default=None)

    def _lock_due(self, tx: Transaction, room: int) -> list[LoopRow]:
        keys = list(islice(self._due, room))
        for key in keys:
            del self._due[key]
        rows = leases.among(tx, keys, lock=True)
        due = [row for row in rows if row.due_at is not None and row.due_at <= (0 if row.worker else tx.now)]
        return list(filter(self._is_free, due))
