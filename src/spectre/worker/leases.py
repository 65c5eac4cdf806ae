"""Keeping the leases of the loops that a worker drives."""

import asyncio
from collections.abc import Mapping
from functools import partial

from spectre.store.records import Key
from spectre.worker.driver import Driver
from spectre.worker.resources import Resources


async def renew_forever(resources: Resources, drivers: Mapping[Key, Driver]) -> None:
    while True:
        await asyncio.sleep(min(resources.lease_ms / 4, 1_000) / 1000)
        await resources.persist(partial(_renew, resources, drivers))


async def _renew(resources: Resources, drivers: Mapping[Key, Driver]) -> None:
    """Renewal also shows which loops were changed by a control in another process."""
    held = [(driver, driver.stored.row) for driver in drivers.values() if driver.holds_lease]
    rows = [*(row for _, row in held), *resources.loading.values()]
    if not rows:
        return
    revisions = await resources.store.committer.renew(rows, resources.lease_ms)
    for driver, row in held:
        if revisions.get(row.key) != row.revision and driver.stored.row is row and not driver.is_committing:
            driver.refresh()
