"""Watching for children's reports. It keeps nothing in memory, so any worker finds what another one left."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from spectre.errors import SpectreError
from spectre.store import reports
from spectre.store.records import Key
from spectre.worker.driver import Driver
from spectre.worker.observers import logger
from spectre.worker.resources import Resources
from spectre.worker.tree_signals import hand_down


class Mail:
    def __init__(self, resources: Resources, drivers: Mapping[Key, Driver], wake_claims: Callable[[], None]) -> None:
        self._resources, self._drivers, self._wake_claims = resources, drivers, wake_claims
        self._woken = asyncio.Event()
        self._handing_down: set[Key] = set()

    def wake(self) -> None:
        self._woken.set()

    async def watch_forever(self) -> None:
        while True:
            self._woken.clear()
            await self._look()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._resources.store.database.poll_ms / 1000):
                    await self._woken.wait()
            await asyncio.sleep(0)  # a quick transaction never yields

    async def _look(self) -> None:
        resources, asleep = self._resources, []
        for found in await resources.transact(partial(reports.addressees, agent=resources.agent.name), write=False):
            key = found.instance, found.id
            if not found.has_ended:
                if key not in self._handing_down:
                    self._handing_down.add(key)
                    resources.spawn(self._hand_down(key))
            elif found.worker is None:
                asleep.append(key)
            elif driver := self._drivers.get(key):
                driver.hear()
        if asleep:
            await resources.transact(partial(reports.wake_parents, keys=asleep), write=True)
            self._wake_claims()

    async def _hand_down(self, root: Key) -> None:
        try:
            await self._resources.persist(partial(hand_down, self._resources.controls, root))
        except SpectreError as error:  # it is tried again at the next look
            logger.debug("early signals were not handed down: %s", error.code)
        finally:
            self._handing_down.remove(root)
        self._resources.waiters.answer(root, None)
