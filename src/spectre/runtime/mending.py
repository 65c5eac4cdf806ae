"""Stopping and resuming a loop that may be damaged. Every other control is refused by such a loop."""

from functools import partial

from msgspec.structs import replace

from spectre.engine.state import FINISHED
from spectre.errors import Conflict
from spectre.runtime import controlling, reading
from spectre.runtime.backend import Backend
from spectre.store import commits, damage, loops
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow, StoredLoop, commit_of
from spectre.views.summaries import LoopView
from spectre.worker import trees
from spectre.worker.sidelane import UNLIMITED, Account


async def stop(backend: Backend, key: Key, expected_revision: int | None, by: str | None) -> LoopView:
    while True:
        try:
            return await controlling.stop(backend, key, expected_revision, by)
        except Corrupt as error:
            reason = error.message
        row = await backend.read(partial(loops.row_of, key=key))
        if row.damage and row.status == "stopped":
            return await reading.view(backend, key)
        _require_open(row, expected_revision)
        if await trees.stop_damaged(backend.controls, row, reason):
            backend.notice(row)
            return await reading.view(backend, key)


async def resume(
    backend: Backend, key: Key, expected_revision: int | None, repeat_effects: bool, by: str | None
) -> LoopView:
    while True:
        try:
            return await controlling.resume(backend, key, expected_revision, repeat_effects, by)
        except Corrupt:
            row = await backend.read(partial(loops.row_of, key=key))
            _require_open(row, expected_revision)
            if not row.damage:
                raise
        stored = await _unmark(backend, key)
        if stored and not (stored.loop.paused or stored.loop.hold):
            if stored.loop.children:
                await trees.pass_down(backend.controls, key, trees.resume)
            return await reading.view(backend, key)


def _require_open(row: LoopRow, expected_revision: int | None) -> None:
    if row.status in FINISHED:
        raise Conflict(f"the loop has already ended as {row.status}", code="loop_finished")
    controlling.require_revision(row, expected_revision)


async def _unmark(backend: Backend, key: Key) -> StoredLoop | None:
    """Raises `Corrupt` if the loop is still damaged. None if another control came first."""
    fetched = await backend.read(lambda tx: loops.fetch(tx, replace(loops.row_of(tx, key), damage=None)))
    stored = await backend.loader.rebuild(fetched)
    if stored.row.status != "blocked" or stored.row.worker:
        return None
    build = partial(commit_of, stored, [], stored.loop, backend.store.now(), release=True)
    commit = await backend.sidelane.run(Account(key[0], UNLIMITED), build)

    def write(tx: Transaction) -> bool:
        if has_landed := commits.commit(tx, [commit]) != [None]:
            trees.require_parent_goes_on(tx, stored.row)
            damage.clear(tx, key, is_orphan=any(visit.is_out for visit in stored.loop.visits.values()))
        return has_landed

    if not await backend.write(write):
        return None
    backend.notice(commit.after.row)
    return stored
