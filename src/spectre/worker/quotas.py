"""The Instances' quotas, as a worker knows them. Each is read again after a second."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from spectre.contracts.rates import Quota
from spectre.store import instances
from spectre.store.database import Transaction

FRESH_MS = 1_000


class Quotas:
    def __init__(
        self, default: Quota, now: Callable[[], int], read: Callable[[Callable[[Transaction], Any]], Awaitable[Any]]
    ) -> None:
        self.default, self._now, self._read = default, now, read
        self._known: dict[str, Quota] = {}
        self._since = 0

    def forget(self) -> None:
        self._known, self._since = {}, self._now()

    async def of(self, instance: str) -> Quota:
        return (await self.of_all([instance]))[instance]

    async def of_all(self, names: Iterable[str]) -> dict[str, Quota]:
        """It may hold others too."""
        if not 0 <= self._now() - self._since < FRESH_MS:
            self.forget()
        known = self._known
        if missing := [name for name in names if name not in known]:
            known.update(await self._read(partial(self._in_force, missing)))
        return known

    def _in_force(self, names: list[str], tx: Transaction) -> dict[str, Quota]:
        return {name: instances.quota(tx, name, self.default) for name in names}
