"""The store: opening it, and transactions that outlast a short outage."""

import asyncio
import secrets
from collections.abc import Callable
from typing import TypeVar

from spectre.store import schema
from spectre.store.committer import Committer
from spectre.store.database import Database, Transaction
from spectre.store.retries import patiently
from spectre.store.turns import Gates, whose_turn

T = TypeVar("T")
_WRITES_KEPT_MS = 3_600_000
_TRANSACTIONS_A_ROUND = 50


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.now = database.clock
        self.committer = Committer(database)
        self._swept_at = self._last_us = 0
        self._rounds = Gates(_TRANSACTIONS_A_ROUND)

    def next_creation_us(self) -> int:
        """The time in microseconds, made to rise, so that loops list in the order they were started."""
        self._last_us = max(self._last_us + 1, self.now() * 1000)
        return self._last_us

    async def open(self) -> None:
        await self.database.open()
        try:
            if not await self.read(schema.is_current):
                await patiently(lambda: self.database.run(schema.upgrade, write=True))
        except BaseException:
            await self.database.close()
            raise

    async def close(self) -> None:
        await self.committer.drain()
        await self.database.close()

    async def read(self, work: Callable[[Transaction], T], *, long: bool = False) -> T:
        await self._next_round()
        return await patiently(lambda: self.database.run(work, write=False, long=long))

    async def write(self, work: Callable[[Transaction], T], *, long: bool = False) -> T:
        """Make one of the host's writes exactly once: a token in its transaction shows whether it was committed."""
        await self._next_round()
        token, results = (self.now(), secrets.token_hex(8)), []

        def once(tx: Transaction) -> T:
            if tx.rows("INSERT INTO spectre.write_tokens VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING at", *token):
                results.append(work(tx))
                if tx.now > self._swept_at + _WRITES_KEPT_MS // 60:
                    self._swept_at = tx.now
                    tx.rows("DELETE FROM spectre.write_tokens WHERE at < ?", tx.now - _WRITES_KEPT_MS)
            return results[-1]

        return await patiently(lambda: self.database.run(once, write=True, long=long))

    async def _next_round(self) -> None:
        """A quick transaction never yields, so neither a caller that polls nor a flood of them may keep the loop."""
        async with self._rounds.of(whose_turn.get()):
            await asyncio.sleep(0)
