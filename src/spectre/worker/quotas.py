"""The Instances' quotas, as a worker knows them. Each is read again after a second."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from spectre.agent.agent import Agent
from spectre.contracts.rates import Quota, Throttle
from spectre.store import lines, quotas
from spectre.store.database import Transaction
from spectre.store.lines import Place

FRESH_MS = 1_000


class Quotas:
    def __init__(
        self, agent: Agent, now: Callable[[], int], read: Callable[[Callable[[Transaction], Any]], Awaitable[Any]]
    ) -> None:
        self._agent, self._now, self._read = agent, now, read
        self._known: dict[str, Quota] = {}
        self._since = 0

    def forget(self) -> None:
        self._known, self._since = {}, self._now()

    async def of(self, instance: str) -> Quota:
        return (await self.of_all([instance]))[instance]

    async def of_all(self, instances: Iterable[str]) -> dict[str, Quota]:
        """It may hold others too."""
        if not 0 <= self._now() - self._since < FRESH_MS:
            self.forget()
        known = self._known
        if missing := [name for name in instances if name not in known]:
            known.update(await self._read(partial(self._in_force, missing)))
        return known

    def _in_force(self, instances: list[str], tx: Transaction) -> dict[str, Quota]:
        return {name: quotas.in_force(tx, name, self._agent.quota) for name in instances}

    def limit_at(self, tx: Transaction, place: Place) -> Throttle | Quota | None:
        if lines.is_cost(place):
            quota = quotas.in_force(tx, place.instance, self._agent.quota)
            return None if quota.cost is None else quota
        throttles = self._agent.throttles.values()
        return next((each for each in throttles if Place.of(place.agent, place.instance, each) == place), None)
