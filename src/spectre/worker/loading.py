"""Loading loops. A transaction only fetches bytes; the engine runs over them afterwards, in the side lane."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from msgspec.structs import replace

from spectre.errors import Invalid, NotFound
from spectre.skills.definitions import Definition
from spectre.store import catalog, loops
from spectre.store.damage import Corrupt, unreadable_definition
from spectre.store.database import Database, Transaction
from spectre.store.loops import Fetched
from spectre.store.records import Key, LoopRow, StoredLoop
from spectre.store.turns import in_turn_of
from spectre.worker.sidelane import UNLIMITED, Account, Sidelane

Read: TypeAlias = Callable[[Callable[[Transaction], Any]], Awaitable[Any]]
OnDamage: TypeAlias = Callable[[LoopRow, str], Awaitable[None]]
_MOST_KEPT_BYTES, _LEAST_BYTES = 64 * 1024 * 1024, 16 * 1024


def _size(stored: StoredLoop) -> int:
    return stored.row.memory + _LEAST_BYTES


class Loader:
    def __init__(self, database: Database, sidelane: Sidelane, read: Read, on_damage: OnDamage | None = None) -> None:
        self._on_damage = on_damage
        self._parsing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._kept: dict[Key, StoredLoop] = {}
        self._kept_bytes = 0
        self._definitions, self._sidelane, self._read = database.definitions, sidelane, read

    async def definition(self, ref: str) -> Definition:
        """It is parsed once however many ask, and takes its own turns, so no Instance waits in another's queue."""
        if (found := self._definitions.get(ref)) is None:
            async with self._parsing.setdefault(ref, asyncio.Lock()):
                if (found := self._definitions.get(ref)) is None:
                    body = await in_turn_of(ref, self._read(partial(catalog.definition_body, ref=ref)))
                    parse = partial(catalog.parse_definition, ref, body)
                    found = await self._sidelane.run_aside(Account(ref, UNLIMITED), parse)
                    self._definitions.remember(ref, found)
        return found

    async def definition_of(self, row: LoopRow) -> Definition:
        """A loop's Definition was stored before it, so any fault in it is damage."""
        try:
            definition = await self.definition(row.definition_ref)
            if row.skill_id not in definition.skills or row.work not in definition.skills[row.skill_id].programs:
                raise NotFound("it does not have the loop's Work")
        except (Invalid, NotFound) as error:
            raise await self._reported(row, unreadable_definition(row.id, error)) from None
        return definition

    def keep(self, stored: StoredLoop) -> None:
        """Keep a loop that will soon be wanted again, so that it then costs only what was journaled meanwhile."""
        self.take(stored.row.key)
        self._kept[stored.row.key] = stored
        self._kept_bytes += _size(stored)
        while self._kept_bytes > _MOST_KEPT_BYTES:
            self.take(next(iter(self._kept)))

    def take(self, key: Key) -> StoredLoop | None:
        if stored := self._kept.pop(key, None):
            self._kept_bytes -= _size(stored)
        return stored

    async def loop(self, key: Key, known: StoredLoop | None = None) -> StoredLoop:
        """Given the loop as it was `known` at an earlier revision, it reads only what has been journaled since."""
        return await self.rebuild(await self._read(lambda tx: loops.fetch(tx, loops.row_of(tx, key), known)))

    async def rebuild(self, fetched: Fetched) -> StoredLoop:
        """Raises `Corrupt` if the loop is damaged."""
        row = fetched.row
        if fetched.fault:
            raise await self._reported(row, fetched.fault)
        definition = await self.definition_of(row)
        try:
            stored = await self._sidelane.run(Account(row.instance, UNLIMITED), partial(fetched.rebuild, definition))
        except Corrupt as error:
            raise await self._reported(row, error) from None
        return stored or await self.rebuild(await self._read(partial(_without_snapshot, row)))

    async def _reported(self, row: LoopRow, error: Corrupt) -> Corrupt:
        if self._on_damage:
            await self._on_damage(row, error.message)
        return error


def _without_snapshot(row: LoopRow, tx: Transaction) -> Fetched:
    """A mark of damage that the first fetch passed over is passed over again."""
    present = loops.row_of(tx, row.key)
    return loops.fetch(tx, replace(present, damage=None) if present.epoch == row.epoch else present, use_snapshot=False)
