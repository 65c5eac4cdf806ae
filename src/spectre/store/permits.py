"""What a commit does at a line: take a permit with an intent, settle with an outcome, or stand in line."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from spectre.contracts.rates import Quota, Throttle
from spectre.engine.lines import Line, Permits, Purse
from spectre.store import lines, loops
from spectre.store.database import Transaction
from spectre.store.lines import Place
from spectre.store.records import LoopRow
from spectre.store.side_writes import Refusal, SideWrite
from spectre.values.cost import ZERO

Limits = dict[Place, Throttle | Quota]


@dataclass
class TakePermit(SideWrite):
    """For one attempt, at all of its lines or at none."""

    row: LoopRow
    limits: Limits
    item: int
    permit: str
    cost: Decimal
    lasts_ms: int
    refused_at: Place | None = None
    opens_at: int = 0

    def prepare(self, tx: Transaction) -> Refusal | None:
        # The loop comes first, so that nobody waits at the line while a control holds the loop.
        held = loops.find(tx, self.row.key, lock=True)
        if not held or (held.epoch, held.revision) != (self.row.epoch, self.row.revision):
            return None
        self._lines = {place: lines.lock(tx, place, self.limits[place]) for place in sorted(self.limits)}
        called = {place: line.arrive(*self.row.key) for place, line in self._lines.items()}
        for place, line in self._lines.items():
            if not self._has_room(tx, place, line, called[place]):
                self.refused_at, self.opens_at = place, line.source.opens_at(tx.now)
                self._save(tx)
                return Refusal("queue", self.item, "", "")
        return None

    def _has_room(self, tx: Transaction, place: Place, line: Line, was_called: bool) -> bool:
        if isinstance(purse := line.source, Purse):
            can_pay = purse.can_pay(self.cost, tx.now)
            purse.is_short |= not can_pay
            return can_pay
        if not was_called:  # it does not pass those who stand in line
            lines.call_up(tx, place, line)
        return line.room(tx.now) > 0

    def apply(self, tx: Transaction) -> None:
        for line in self._lines.values():
            if isinstance(line.source, Purse):
                line.source.charge(self.cost, tx.now, tx.now)
            else:
                line.source.take(self.permit, tx.now, self.lasts_ms)
        self._save(tx)

    def _save(self, tx: Transaction) -> None:
        for place, line in self._lines.items():
            self.has_readied |= lines.save(tx, place, line)


def keep_permit(tx: Transaction, place: Place, throttle: Throttle, permit: str, lasts_ms: int) -> None:
    """Say for how much longer an attempt that is past its timeout has its permit."""
    line = lines.lock(tx, place, throttle)
    assert isinstance(line.source, Permits)
    line.source.busy[permit] = tx.now + lasts_ms
    lines.save(tx, place, line)


@dataclass
class UseLine(SideWrite):
    """A change at one line that cannot be refused. Those of one commit are made in the order of their locks."""

    place: Place
    limit: Throttle | Quota
    permit: str = ""
    """That of an attempt which has ended."""
    hold_ms: int = 0
    surcharge: Decimal = ZERO
    """What the attempt that `began` then cost beyond its declared cost, or below it."""
    began: int = 0
    joins: bool = False
    """The loop is released to stand in line."""

    def apply(self, tx: Transaction) -> None:
        self.apply_all(tx, [self])

    @classmethod
    def apply_all(cls, tx: Transaction, writes: Sequence[Self]) -> None:
        for place in sorted({write.place for write in writes}):
            own = [write for write in writes if write.place == place]
            line = lines.lock(tx, place, own[0].limit)
            for write in own:
                line.has_waiters |= write.joins
                if isinstance(line.source, Permits):
                    line.source.give_back(write.permit, tx.now + write.hold_ms if write.hold_ms else 0)
                else:
                    line.source.charge(write.surcharge, tx.now, write.began)
            own[0].has_readied = lines.save(tx, place, line)
