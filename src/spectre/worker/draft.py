"""A leased loop as it stands in memory, ahead of the store by the events of its next commit."""

from functools import partial

from spectre.engine.events import Event, Requested
from spectre.engine.state import Loop, Waiting
from spectre.engine.transitions import Transition, judge
from spectre.store.records import Commit, StoredLoop, commit_of
from spectre.store.side_writes import SideWrite
from spectre.values.meter import SLICE
from spectre.worker.admission import UNITS_PER_BYTE, Admission, Seat
from spectre.worker.resources import Resources
from spectre.worker.sidelane import UNLIMITED, Account

BATCH_MS = 45
"""How long free results may wait for a commit. It leaves room, under 50 ms, for the commit itself."""
_UNITS_FOR_A_HELD_BYTE = 50


class Draft:
    def __init__(
        self, resources: Resources, admission: Admission, seat: Seat, stored: StoredLoop, account: Account
    ) -> None:
        self._resources, self._admission, self._seat = resources, admission, seat
        self.program = stored.program
        self.account = account
        """What the loop has spent since its last step."""
        self.is_stale = False
        """Someone else may have changed the loop, so it must be read again."""
        self.begin(stored)

    def begin(self, stored: StoredLoop) -> None:
        """Drop whatever was drafted, and go on from this."""
        self.stored, self.loop = stored, stored.loop
        self.events: list[Event] = []
        self.transitions: list[Transition] = []
        self.side_writes: list[SideWrite] = []
        self.is_urgent = False
        self.commit_by = self.units = 0
        self._admission.weigh(self._seat, stored.row.memory)

    async def apply(self, event: Event, urgent: bool = True) -> None:
        """Apply an event that may save a value or go on to other nodes, which is an author's work."""
        before, account = self.loop, self.account
        spent = account.spent
        event, after = await self._resources.sidelane.run(account, partial(judge, self.program, before, event))
        units = account.spent - spent
        if type(event) is Requested:
            units += sum(call.size for call in event.calls) * _UNITS_FOR_A_HELD_BYTE
        self.units += units
        self._admission.grow(self._seat, units // UNITS_PER_BYTE)
        if after.activity or after.steps != before.steps:
            account.spent = 0
        self._record(event, after, urgent)

    def note(self, event: Event, urgent: bool = True) -> None:
        """Apply an event that only changes a visit's phase."""
        event, after = judge(self.program, self.loop, event)
        self._record(event, after, urgent)

    def _record(self, event: Event, after: Loop, urgent: bool) -> None:
        if not self.events:
            self.commit_by = self._resources.store.now() + BATCH_MS
        if self._resources.observers:
            self.transitions.append((self.loop, event, after))
        self.loop = after
        self.events.append(event)
        if urgent or type(after.activity) is Waiting:
            self.is_urgent = True

    async def to_commit(self, now: int, release: bool, side_writes: list[SideWrite]) -> Commit:
        needs = self._seat.leaving.to_text() if self._seat.leaving else ""
        build = partial(commit_of, self.stored, self.events, self.loop, now, release, side_writes, self.units, needs)
        if self.units <= SLICE:
            return build()
        # Its values are large, so encoding them takes a while.
        account = Account(self.stored.row.instance, UNLIMITED, is_settling=True)
        commit = await self._resources.sidelane.run_aside(account, build)
        self._admission.grow(self._seat, commit.size)
        return commit
