"""Keeping the leases of the loops that a worker drives."""

import asyncio
from collections.abc import Mapping
from functools import partial

from spectre.errors import StoreUnavailable
from spectre.store import leases
from spectre.store.records import Key, LoopRow
from spectre.worker.driver import Driver
from spectre.worker.orphans import renewal_seconds
from spectre.worker.resources import Resources

_TRIES_PER_ROUND = 8
"""A lease that could not be renewed is tried again this often before the next round."""


async def renew_forever(resources: Resources, drivers: Mapping[Key, Driver]) -> None:
    period = renewal_seconds(resources.lease_ms)
    tries_left = _TRIES_PER_ROUND
    while True:
        await asyncio.sleep(period * tries_left / _TRIES_PER_ROUND)
        held = {key: driver.stored.row for key, driver in drivers.items() if driver.holds_lease} | resources.loading
        pending = [row for key, row in held.items() if not resources.health.is_stalled(key)]
        tries_left, was_out = _TRIES_PER_ROUND, False
        while pending and tries_left:
            try:
                pending = await _renew(resources, drivers, pending)
            except StoreUnavailable as error:
                resources.warn_once(error)
                was_out = True
            if pending:
                tries_left -= 1
                await asyncio.sleep(period / _TRIES_PER_ROUND)
        if not was_out:
            resources.health.store_is_up()


async def _renew(resources: Resources, drivers: Mapping[Key, Driver], rows: list[LoopRow]) -> list[LoopRow]:
    """Renew, and return the rows that were locked. It also shows which loops another process has changed."""
    renew = partial(leases.renew, held=rows, lease_ms=resources.lease_ms)
    revisions, locked = await resources.store.database.run(renew, write=True, urgent=True)
    for row in rows:
        is_changed = row.key not in locked and revisions.get(row.key) != row.revision
        if is_changed and (driver := drivers.get(row.key)) and driver.stored.row is row and not driver.is_committing:
            driver.refresh()
    return [row for row in rows if row.key in locked]
