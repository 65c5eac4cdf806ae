"""Loading loops. A transaction only fetches bytes; the engine runs over them afterwards, in the side lane."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

from spectre.skills.definitions import Definition
from spectre.store import catalog, loops
from spectre.store.database import Database, Transaction
from spectre.store.loops import Fetched
from spectre.store.records import Key, StoredLoop
from spectre.worker.sidelane import UNLIMITED, Account, Sidelane

Read: TypeAlias = Callable[[Callable[[Transaction], Any]], Awaitable[Any]]


class Loader:
    def __init__(self, database: Database, sidelane: Sidelane, read: Read) -> None:
        self._definitions, self._sidelane, self._read = database.definitions, sidelane, read

    async def definition(self, instance: str, ref: str) -> Definition:
        if (found := self._definitions.get(ref)) is None:
            body = await self._read(partial(catalog.definition_body, ref=ref))
            found = await self._sidelane.run(Account(instance, UNLIMITED), partial(self._parse_once, ref, body))
        return found

    async def loop(self, key: Key, known: StoredLoop | None = None) -> StoredLoop:
        """Given the loop as it was `known` at an earlier revision, it reads only what has been journaled since."""
        return await self.rebuild(await self._read(lambda tx: loops.fetch(tx, loops.row_of(tx, key), known)))

    async def rebuild(self, fetched: Fetched) -> StoredLoop:
        row = fetched.row
        definition = await self.definition(row.instance, row.definition_ref)
        stored = await self._sidelane.run(Account(row.instance, UNLIMITED), partial(fetched.rebuild, definition))
        return stored or await self.rebuild(
            await self._read(lambda tx: loops.fetch(tx, loops.row_of(tx, row.key), use_snapshot=False))
        )

    def _parse_once(self, ref: str, body: bytes) -> Definition:
        """Many loops may have queued for the same Definition."""
        if (found := self._definitions.get(ref)) is None:
            self._definitions.remember(ref, found := catalog.parse_definition(ref, body))
        return found
