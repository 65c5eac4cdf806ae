"""One attempt at a visit, or one question to its reconciler: run it, time it, and report how it ended."""

import asyncio
import random
from collections.abc import Callable, Coroutine
from functools import partial
from math import inf
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from spectre.agent.callee import Callee
from spectre.agent.calling import Returned, call
from spectre.agent.context import Context, Report
from spectre.agent.operation import Operation
from spectre.engine.events import TIMEOUT, Outcome
from spectre.engine.state import Loop
from spectre.store import commits, instances
from spectre.store.damage import Corrupt
from spectre.store.records import StoredLoop
from spectre.store.side_writes import SideWrite
from spectre.store.skill_writes import SkillWrite
from spectre.values.moments import moment
from spectre.values.paths import MISSING
from spectre.values.portable import Value
from spectre.views.history import HistoryEntry
from spectre.worker.admission import Admission, Seat
from spectre.worker.alarm import Alarm
from spectre.worker.observers import AttemptInfo, AttemptResult, safely
from spectre.worker.resources import Resources
from spectre.worker.results import builtin_outcome, hosts_outcome, small_outcome
from spectre.worker.sidelane import Account
from spectre.worker.tracing import span_of


class Ending(Struct, frozen=True):
    attempt: "Attempt"
    outcome: Outcome
    late: bool = False
    """It came after the attempt's timeout had been reported."""
    holds: bool = False
    """The attempt could not begin, and the loop is held for the reason that the outcome gives."""


class Base(Struct, frozen=True):
    """What all of one driver's attempts share."""

    resources: Resources
    admission: Admission
    seat: Seat
    alarm: Alarm
    """Its owner calls `check_timeout` when it rings."""
    receive: Callable[["Attempt", Ending | None, bool], None]
    """Gets each ending, and is told when nothing of the attempt runs any more."""


class Attempt:
    """`loop` is the state just after its intent.

    `account` is for making its result a value, and for all the work of a `core.*` operation.
    """

    size = 0
    """The bytes that its argument and its result are taken to hold."""
    on_overrun: Callable[["Attempt", asyncio.Task[None]], Coroutine[Any, Any, None]] | None = None
    """Begun at its timeout, with the task that ends when its call does."""
    is_abandoned = timed_out = _unwanted = _is_awaiting = False
    _deadline = inf

    def __init__(
        self,
        base: Base,
        stored: StoredLoop,
        loop: Loop,
        item: int,
        operation: Operation[..., Any],
        argument: Any,
        account: Account,
    ) -> None:
        self.base, self.row, self.started = base, stored.row, stored.started
        self.loop, self.item, self.operation = loop, item, operation
        self.argument, self.account = argument, account
        self.visit = visit = loop.visits[item]
        self.asking = visit.phase == "asking"
        self.callee = operation.reconcile if self.asking else operation.callee
        terms = visit.terms
        is_paid = terms.cost or operation.is_paid or operation.throttle
        self.is_free = not (
            terms.has_effect or is_paid or terms.writes_skill_state or loop.commit_intent_first or visit.crashes
        )
        """Repeating it costs nothing, so it need not wait for its intent to be on disk."""
        self.timeout_ms = terms.timeout_ms if self.asking else visit.timeout_ms
        self.report = Report(access=operation.contract.skill_state)

    @property
    def id(self) -> str:
        return self.loop.attempt_id(self.item, self.visit.attempt)

    @property
    def permit(self) -> str:
        """What a throttle knows it by."""
        return f"{self.loop.idempotency_key(self.item)}.{self.visit.attempt}"

    def is_current(self, loop: Loop) -> bool:
        """Whether its visit is unsettled and has had no later attempt."""
        visit = loop.visits.get(self.item) if loop.visit == self.loop.visit else None
        return visit is not None and visit.attempt == self.visit.attempt

    def is_awaited(self, loop: Loop) -> bool:
        """Whether the loop has it as out, with no outcome yet."""
        return loop.visit == self.loop.visit and loop.visits.get(self.item) == self.visit

    def side_writes(self) -> list[SideWrite]:
        """What must be committed together with its result."""
        if self.report.new_state is MISSING:
            return []
        return [SkillWrite(self.row, self.item, self._seen_revision, self.report.new_state)]

    def keep_evidence(self, ending: Ending) -> None:
        """Keep an outcome that could not be committed, if it speaks of an effect or a cost."""
        resources = self.base.resources
        if ending.outcome.status in ("ok", "error", "invalid") and not (self.is_free or resources.closed):
            keep = partial(commits.keep_evidence, key=self.row.key, late=self._late_entry(ending.outcome))
            resources.spawn(resources.transact(keep, write=True))

    def _late_entry(self, outcome: Outcome) -> dict[str, Value]:
        return HistoryEntry(
            "late_result" if outcome.status == "ok" else "late_error",
            moment(outcome.at),
            self.loop.node,
            step=self.loop.visit,
            operation=self.operation.name,
            attempt_id=self.id,
            value=outcome.value,
            code=outcome.code or None,
            message=outcome.message or None,
            cost=outcome.cost,
            receipt=outcome.receipt,
        ).to_data()

    def launch(self) -> None:
        base = self.base
        base.admission.began(base.seat, self.size)
        self._task = base.alarm.events.create_task(self._run(), context=base.resources.context.copy())

    def cancel(self) -> None:
        """Ask it to end. A thread can only be told, through `ctx.cancelled`."""
        if not self._unwanted:
            self.base.admission.became_overdue(self.base.seat, self.operation.name)
        self.report.cancelled = self._unwanted = True
        if self._is_awaiting:
            self._task.cancel()

    def _awaits(self) -> None:
        self._is_awaiting = True
        if self._unwanted:
            self._task.cancel()

    def check_timeout(self) -> None:
        if self.timed_out:
            return
        if self.base.alarm.time() < self._deadline:
            self.base.alarm.set(self._deadline)
        else:
            self._time_out()
            self.cancel()

    async def _run(self) -> None:
        base, watchers, ending = self.base, None, None
        try:
            if self.report.access and self.row.branch_id:
                await self._read_skill_state(self.row.branch_id)
            if self._unwanted:
                return
            if base.resources.observers:
                watchers = self._watchers()
            self._began = base.alarm.time()
            if (callee := self.callee) is None:
                ended = Outcome(0, "unknown", code="no_reconciler", message="the operation has no reconciler")
            elif callee.is_builtin:
                self._awaits()
                ended = await builtin_outcome(base.resources.sidelane, self.account, self.operation, self.argument)
            else:
                ended = await self._call(callee)
            ending = Ending(self, self._stamped(ended), self.timed_out)
        except Corrupt as error:  # from reading Skill state: what the operation raises is in its outcome
            obstacle = Outcome(base.resources.store.now(), "unknown", self.item, code=error.code, message=error.message)
            ending = Ending(self, obstacle, holds=True)
        finally:
            self._deliver(ending, True)
            if watchers:
                self._tell(watchers, ending.outcome if ending else self._timeout() if self.timed_out else None)
            base.admission.ended(base.seat, self.operation.name, self.size, self._unwanted)

    def _deliver(self, ending: Ending | None, is_over: bool) -> None:
        if not self.is_abandoned:
            self.base.receive(self, ending, is_over)
        elif ending:
            self.keep_evidence(ending)

    async def _call(self, callee: Callee) -> Outcome:
        resources, alarm = self.base.resources, self.base.alarm
        self._deadline = deadline = self._began + self.timeout_ms / 1000
        alarm.set(deadline)
        context = self._context() if callee.takes_context else None
        ended = await call(self.operation, callee, self.argument, context, resources.threads, self._awaits)
        if not self.timed_out and alarm.time() > deadline:
            self._time_out()  # it kept the event loop, and so the alarm, waiting
        if not isinstance(ended, Returned):
            return ended
        # The operation has ended, so no timeout applies. Only a result that costs nothing to repeat may be dropped.
        self._deadline, self._is_awaiting = inf, self.is_free
        return small_outcome(self.account, self.operation, ended.result) or await hosts_outcome(
            resources.sidelane, self.account, self.operation, ended.result
        )

    async def _read_skill_state(self, branch_id: str) -> None:
        read = partial(
            instances.pinned_branch, instance=self.row.instance, skill_id=self.row.skill_id, branch_id=branch_id
        )
        binding = await self.base.resources.transact(read, write=False)
        self._seen_revision, self.report.seen_state = binding.revision, binding.state

    def _time_out(self) -> None:
        self.timed_out = True
        if self.on_overrun:
            self.base.resources.spawn(self.on_overrun(self, self._task))
        self._deliver(Ending(self, self._timeout()), False)

    def _timeout(self) -> Outcome:
        return self._stamped(Outcome(0, "unknown", code=TIMEOUT, message=f"it gave no result in {self.timeout_ms} ms"))

    def _stamped(self, outcome: Outcome) -> Outcome:
        elapsed_ms = round((self.base.alarm.time() - self._began) * 1000)
        return replace(
            outcome,
            at=self.base.resources.store.now(),
            item=self.item,
            elapsed_ms=max(elapsed_ms, self.timeout_ms) if self.timed_out else elapsed_ms,
            cost=self.report.cost,
            receipt=self.report.receipt,
            jitter=0 if outcome.status == "ok" else random.randint(0, 50),
        )

    def _context(self) -> Context[Any]:
        loop, row = self.loop, self.row
        key = loop.idempotency_key(self.item)
        return Context(
            self.base.resources.deps,
            key,
            row.epoch,
            self.visit.attempt,
            row.id,
            row.instance,
            loop.signals,
            loop.next_wait_id,
            self.report,
        )

    def _watchers(self) -> list[Callable[[AttemptResult | None], None]]:
        trace_id, span_id = span_of(self.started)
        info = AttemptInfo(
            instance=self.row.instance,
            loop_id=self.row.id,
            trace_id=trace_id,
            work=self.row.work,
            node=self.loop.node,
            operation=self.operation.name,
            side_effect=self.visit.terms.side_effect,
            attempt_id=self.id,
            attempt=self.visit.attempt,
            item=self.item if self.loop.fan else None,
            reconciling=self.asking,
            cognitive=self.operation.contract.cognitive,
            traceparent=self.started.traceparent,
            parent_span_id=span_id,
        )
        found = [safely(partial(observer.attempting, info)) for observer in self.base.resources.observers]
        return [watcher for watcher in found if callable(watcher)]

    @staticmethod
    def _tell(watchers: list[Callable[[AttemptResult | None], None]], outcome: Outcome | None) -> None:
        for watcher in reversed(watchers):  # as nested `with` blocks end
            safely(partial(watcher, AttemptResult(outcome) if outcome else None))
