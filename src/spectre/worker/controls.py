"""Journaling a control. Any process may: the engine decides, and one transaction writes.

A small control is decided with the loop's row locked. One that needs an author's schema or much work is decided
beforehand, and journaled only if the loop has not moved since.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from msgspec.structs import replace

from spectre.engine.events import Event
from spectre.engine.transitions import Transition, judge_all
from spectre.engine.verdicts import without_schemas
from spectre.errors import Invalid, NotFound
from spectre.store import commits, leases, loops
from spectre.store.database import Transaction
from spectre.store.loops import Notes
from spectre.store.records import Commit, Key, LoopRow, StoredLoop, commit_of
from spectre.values.meter import STEP_ALLOWANCE, Meter, Postponed, at_most
from spectre.worker.loading import Loader
from spectre.worker.sidelane import UNLIMITED, Account, Sidelane, postpone

T = TypeVar("T")
Control: TypeAlias = Callable[[StoredLoop, int], list[Event]]
"""From a loop and the time, the events to journal."""
Condition: TypeAlias = Callable[[Transaction], bool]
"""Asked with the loop locked. If it does not hold, nothing is journaled."""
_MISSES_BEFORE_PATIENCE = 3
"""After so many, a control catches up with the loop under its lock, however long that takes."""


class Transact(Protocol):
    def __call__(self, work: Callable[[Transaction], T], *, long: bool = False) -> Awaitable[T]: ...


class Controlled(NamedTuple):
    """What a control did to a loop."""

    before: LoopRow
    transitions: list[Transition]
    after: StoredLoop


class Plan(NamedTuple):
    change: Controlled
    commit: Commit | None

    def fits(self, row: LoopRow) -> bool:
        before = self.change.before
        return (before.revision, before.epoch, before.worker) == (row.revision, row.epoch, row.worker)


class Controls:
    """`changed` is told of each control, once it has been committed."""

    def __init__(
        self,
        loader: Loader,
        sidelane: Sidelane,
        now: Callable[[], int],
        read: Transact,
        write: Transact,
        changed: Callable[[Controlled], None],
    ) -> None:
        self.loader, self._sidelane, self._now = loader, sidelane, now
        self.read, self.write, self.changed = read, write, changed

    async def plan(self, stored: StoredLoop, control: Control) -> Plan:
        return await self._sidelane.run(Account(stored.row.instance), partial(_plan, stored, control, self._now()))

    async def carry_out(
        self,
        key: Key,
        control: Control,
        *,
        condition: Condition | None = None,
        then: Callable[[Transaction], object] | None = None,
    ) -> tuple[Controlled, Notes]:
        """`then` runs in the same transaction, if the control changed anything."""

        def write(
            known: StoredLoop | None, plan: Plan | None, is_patient: bool, tx: Transaction
        ) -> tuple[Controlled, Notes]:
            change = _under_lock(tx, key, control, condition, known, plan, is_patient)
            if then and change.transitions:
                then(tx)
            return change, loops.notes_on(tx, change.after.row)

        known, plan, misses = None, None, 0
        while True:
            is_patient = misses > _MISSES_BEFORE_PATIENCE
            try:
                change, notes = await self.write(partial(write, known, plan, is_patient), long=is_patient)
            except Postponed:
                known, misses = await self.loader.loop(key, known), misses + 1
                plan = await self.plan(known, control)
            else:
                self.changed(change)
                return change, notes

    async def carry_out_easy(
        self, keys: Sequence[Key], control: Control, condition: Condition | None
    ) -> dict[Key, Controlled]:
        """Control, in one transaction, those of these loops that are free, small and sound.

        It waits for no lock, since a worker's batch of commits may hold some of these loops and be waiting for others.
        """

        def write(tx: Transaction) -> dict[Key, Controlled]:
            done = {}
            for row in leases.among(tx, keys, lock=True):
                with suppress(Postponed, Invalid, NotFound):
                    done[row.key] = _under_lock(tx, row.key, control, condition, None, None, False)
            return done

        changes = await self.write(write, long=True)
        for change in changes.values():
            self.changed(change)
        return changes


def _under_lock(
    tx: Transaction,
    key: Key,
    control: Control,
    condition: Condition | None,
    known: StoredLoop | None,
    plan: Plan | None,
    is_patient: bool,
) -> Controlled:
    """Journal the plan if it still fits the loop, or else make one. Raises `Postponed`, having written nothing."""
    row = loops.row_of(tx, key, lock=True)
    if condition and not condition(tx):
        control, plan = (lambda stored, now: []), None
    if not (plan and plan.fits(row)):
        if tx.database.definitions.get(row.definition_ref) is None:
            raise Postponed
        with Meter(UNLIMITED, None if is_patient else postpone), ExitStack() as stack:
            # A busy loop must not outrun a stop for ever, so in the end engine 1 runs its checks here.
            if not (is_patient and row.engine == 1):
                stack.enter_context(without_schemas())
            stored = loops.load(tx, row, known)
            with without_schemas(), at_most(STEP_ALLOWANCE):
                plan = _plan(stored, control, tx.now)
    return journal(tx, plan)


def _plan(stored: StoredLoop, control: Control, now: int) -> Plan:
    """A worker that holds the loop keeps its lease, and finds the new revision."""
    if not (transitions := judge_all(stored.program, stored.loop, control(stored, now))):
        return Plan(Controlled(stored.row, [], stored), None)
    events, loop = [event for _, event, _ in transitions], transitions[-1][2]
    commit = commit_of(stored, events, loop, now, release=stored.row.worker is None or loop.end is not None)
    return Plan(Controlled(stored.row, transitions, commit.after), commit)


def journal(tx: Transaction, plan: Plan) -> Controlled:
    """The loop is locked, and the plan fits it."""
    if plan.commit:
        commits.commit(tx, [plan.commit])
    change = plan.change
    if change.transitions and change.after.row.updated_at != tx.now:
        return change._replace(after=replace(change.after, row=replace(change.after.row, updated_at=tx.now)))
    return change
