"""One loop's way through throttles and its Instance's cost quota.

An intent that needs a permit is committed alone, so that a refusal undoes nothing else.
"""

import asyncio
from decimal import Decimal
from functools import partial
from typing import Any

from spectre.agent.operation import Operation
from spectre.contracts.rates import QUOTA_EXCEEDED, Quota, Throttle
from spectre.engine.events import Intent, Outcome, Refused
from spectre.engine.state import Loop
from spectre.store.lines import Place
from spectre.store.permits import Limits, TakePermit, UseLine, keep_permit
from spectre.store.records import LoopRow
from spectre.worker.attempts import Attempt
from spectre.worker.quotas import Quotas

_RENEW_MS = 1_000
_ASK_AGAIN_MS = 250
"""Another loop may give a permit back, or the quota may change, before the time that a refusal names."""


class Permits:
    def __init__(self, quotas: Quotas, row: LoopRow) -> None:
        self._quotas, self._agent, self._instance = quotas, row.agent, row.instance
        self.asking: TakePermit | None = None
        """What the next commit asks for."""
        self.closed_until: dict[Place, int] = {}
        self.refused_items: set[int] = set()

    async def limits_on(self, operation: Operation[..., Any]) -> Limits:
        limits: Limits = {}
        if throttle := operation.throttle:
            limits[Place.of(self._agent, self._instance, throttle)] = throttle
        if operation.is_paid and (quota := await self._quotas.of(self._instance)).cost is not None:
            limits[Place.of(self._agent, self._instance, quota)] = self._quotas.default
        return limits

    def wait_ms(self, limits: Limits, now: int) -> int:
        """How long until it is worth asking."""
        return max(0, *(self.closed_until.get(place, 0) - now for place in limits))

    async def objection(self, limits: Limits, loop: Loop, intent: Intent) -> Refused | None:
        """No window would ever pay for the call."""
        if any(isinstance(limit, Quota) for limit in limits.values()):
            cost = (intent.terms or loop.visits[intent.item].terms).cost
            most = (await self._quotas.of(self._instance)).cost
            if most is not None and (cost > most or not most):
                message = f"the call costs {cost}, and the Instance's quota is {most} for a whole window"
                return Refused(intent.at, QUOTA_EXCEEDED, message, intent.item)
        return None

    def ask(self, limits: Limits, attempt: Attempt) -> TakePermit:
        cost, lasts_ms, throttle = attempt.visit.terms.cost, attempt.timeout_ms, attempt.operation.throttle
        if throttle and throttle.concurrency and not attempt.operation.callee.is_async:
            lasts_ms += attempt.base.resources.lease_ms  # time enough to say that its thread runs on
            attempt.on_overrun = partial(_keep_permit, Place.of(self._agent, self._instance, throttle), throttle)
        self.asking = TakePermit(attempt.row, limits, attempt.item, attempt.permit, cost, lasts_ms)
        return self.asking

    def refused(self, now: int) -> None:
        assert self.asking and self.asking.refused_at
        self.closed_until[self.asking.refused_at] = min(max(self.asking.opens_at, now + 1), now + _ASK_AGAIN_MS)
        self.refused_items.add(self.asking.item)
        self._refusal = UseLine(self.asking.refused_at, self.asking.limits[self.asking.refused_at], joins=True)

    def line_to_join(self, wanted: list[Limits]) -> UseLine | None:
        """Where to wait without a lease, if all that the loop has to do needs a permit that was refused."""
        if all(self.closed_until.keys() & limits.keys() for limits in wanted):
            return self._refusal if any(self._refusal.place in limits for limits in wanted) else None
        return None

    def granted(self) -> None:
        for place in self.asking.limits if self.asking else ():
            self.closed_until.pop(place, None)
        self.asking = None

    async def settlement(self, attempt: Attempt, outcome: Outcome, surcharge: Decimal) -> list[UseLine]:
        """What is committed with an outcome. A reconciler took no permit, but its answer may tell of a cost."""
        writes, throttle = [], attempt.operation.throttle
        is_kept = attempt.timed_out and attempt.on_overrun
        if throttle and (outcome.retry_after_ms or (throttle.concurrency and not (attempt.asking or is_kept))):
            place = Place.of(self._agent, self._instance, throttle)
            writes.append(UseLine(place, throttle, attempt.permit, outcome.retry_after_ms))
            self.closed_until.pop(place, None)
        if surcharge and (quota := await self._quotas.of(self._instance)).cost is not None:
            place, began = Place.of(self._agent, self._instance, quota), outcome.at - outcome.elapsed_ms
            writes.append(UseLine(place, self._quotas.default, surcharge=surcharge, began=began))
        return writes


async def _keep_permit(place: Place, throttle: Throttle, attempt: Attempt, call: asyncio.Task[None]) -> None:
    """A timeout cannot end a thread, so the provider still has the call. Its permit is renewed as a lease is."""
    resources = attempt.base.resources
    keep = partial(keep_permit, place=place, throttle=throttle, permit=attempt.permit)
    while not call.done():
        if resources.closing:
            return
        await resources.transact(partial(keep, lasts_ms=resources.lease_ms), write=True)
        await asyncio.wait([call], timeout=min(resources.lease_ms / 3, _RENEW_MS) / 1000)
    await resources.transact(partial(keep, lasts_ms=0), write=True)
    attempt.base.admission.wake()
