"""Starting the loops of due schedules. Instances take turns, a batch at a time."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from spectre.errors import SpectreError, StoreUnavailable, quote
from spectre.store import instances, schedules
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.retries import patiently
from spectre.store.schedules import Claim, Move
from spectre.values.portable import MIB
from spectre.worker import ticks
from spectre.worker.input_types import InputTypes
from spectre.worker.observers import logger
from spectre.worker.resources import Resources
from spectre.worker.sidelane import Account
from spectre.worker.ticks import Active

T = TypeVar("T")
_TURNS_AT_A_TIME = 16
_TURN_UNITS, _TURN_MEMORY = 200_000_000, 8 * MIB
"""A turn ends early once its loops have taken this much work, or hold this much."""


class Ticker:
    """It makes no query until it is woken: looking for due loops also tells the worker of due schedules."""

    def __init__(self, resources: Resources, wake_claims: Callable[[], None]) -> None:
        self._resources, self._store, self._wake_claims = resources, resources.store, wake_claims
        self._woken = asyncio.Event()
        self._in_turn: set[str] = set()
        self._last_instance = ""
        self._input_types = InputTypes(self._store)
        self._input_types.since = self._store.now()

    def wake(self) -> None:
        self._woken.set()

    async def tick_forever(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            try:
                if len(self._in_turn) < _TURNS_AT_A_TIME and not self._resources.closing:
                    await self._begin_turns()
            except StoreUnavailable as error:
                self._resources.warn_once(error)
                await asyncio.sleep(self._store.database.poll_ms / 1000)
            await asyncio.sleep(0)  # a quick transaction never yields

    async def _begin_turns(self) -> None:
        claimed, has_more = await self._write(partial(self._claim, frozenset(self._in_turn)))
        for instance, claims in claimed.items():
            self._in_turn.add(instance)
            self._last_instance = instance
            self._resources.spawn(self._take_turn(instance, claims))
        if has_more:
            self.wake()

    def _claim(self, in_turn: Collection[str], tx: Transaction) -> tuple[dict[str, list[Claim]], bool]:
        agent, instance = self._resources.agent.name, self._last_instance
        has_more = schedules.enqueue(tx, agent) >= schedules.QUEUED_AT_A_TIME
        claimed: dict[str, list[Claim]] = {}
        seen: set[str] = set()
        while len(in_turn) + len(claimed) < _TURNS_AT_A_TIME and len(seen) < 2 * _TURNS_AT_A_TIME:
            if (found := schedules.next_in_queue(tx, agent, instance)) is None or found in seen:
                break
            seen.add(instance := found)
            if instance not in in_turn and (claims := schedules.claim(tx, agent, instance, self._resources.lease_ms)):
                claimed[instance] = claims
        return claimed, has_more

    async def _take_turn(self, instance: str, claims: list[Claim]) -> None:
        """What it does not settle is claimed again when the claim runs out."""
        try:
            moves = await self._prepare(instance, claims)
            await self._fire(moves)
            if rest := [claim.row for claim in claims[len(moves) :]]:
                await self._write(partial(schedules.give_back, rows=rest))
        except StoreUnavailable as error:
            self._resources.warn_once(error)
        except Exception as error:
            logger.error("the schedules of %s could not tick: %s", quote(instance), type(error).__name__)
            logger.debug("ticking raised", exc_info=error)
        finally:
            self._in_turn.remove(instance)
            self.wake()
            self._wake_claims()

    async def _prepare(self, instance: str, claims: list[Claim]) -> list[Move]:
        active, now = await self._active(instance), self._store.now()
        moves, units, memory = [], 0, 0
        for claim in claims:
            if self._resources.closing or units > _TURN_UNITS or memory > _TURN_MEMORY:
                break
            account = Account(instance)
            move = await self._resources.sidelane.run(account, partial(ticks.prepare, self._store, active, claim, now))
            moves.append(move)
            units += account.spent
            memory += move.first.after.row.memory if move.first else 0
        return moves

    async def _active(self, instance: str) -> Active | SpectreError:
        try:
            record = await self._store.read(partial(instances.read, instance=instance))
            record.require(ref := record.require_activation().definition_ref, "active")
            definition = await self._resources.loader.definition(ref)
            starter = await self._input_types.starter(self._resources.agent, definition)
        except StoreUnavailable:
            raise
        except SpectreError as error:
            return error
        return Active(definition, record.generation, starter)

    async def _fire(self, moves: list[Move]) -> None:
        for move, row in await self._write(partial(schedules.fire, moves=moves)):
            assert move.first is not None
            self._resources.started(replace(move.first.after, row=row))
        for move in moves:
            if isinstance(move.standing, Corrupt):
                logger.warning("the schedule %s of %s is damaged", quote(move.row.id), quote(move.row.instance))

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        """Each of these is safe to repeat. They queue with the host's writes, behind the commits of loops."""
        return await patiently(lambda: self._store.database.run(work, write=True))
