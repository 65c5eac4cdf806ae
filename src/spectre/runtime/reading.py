"""Reading an Instance's loops."""

import asyncio
from collections import deque
from functools import partial
from heapq import merge

import msgspec
from msgspec.structs import replace

from spectre.engine.state import FINISHED, STATUSES
from spectre.errors import Invalid, NotFound, quote
from spectre.runtime.backend import Backend
from spectre.runtime.journals import Journal
from spectre.skills.materialization import Materialization
from spectre.store import loops, trees
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.loops import Fetched, Notes
from spectre.store.records import JOINING, Key, LoopRow, StoredLoop, damaged_view, summary_of
from spectre.store.search import search
from spectre.values.meter import charged
from spectre.values.moments import microseconds
from spectre.values.portable import Value, check_integer, check_name
from spectre.views.filters import LoopFilter
from spectre.views.history import HistoryEntry, detached, entries, history, late_entries, with_bounded_inputs
from spectre.views.summaries import LoopSummary, LoopView
from spectre.worker.sidelane import UNLIMITED, Account

_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.005, 0.2
_ENTRY = 2_000  # units of work


async def view(backend: Backend, key: Key) -> LoopView:
    return (await view_with_state(backend, key))[0]


async def view_with_state(backend: Backend, key: Key) -> tuple[LoopView, StoredLoop | None]:
    """A damaged loop has no state."""

    def read(tx: Transaction) -> tuple[Fetched, Notes, list[LoopRow]]:
        row = loops.row_of(tx, key)
        return loops.fetch(tx, row), loops.notes_on(tx, row), loops.reruns(tx, key) if row.status in FINISHED else []

    fetched, notes, reruns = await backend.read(read)
    try:
        stored = await backend.loader.rebuild(fetched)
        found = await annotated_view(backend, stored, notes)
    except Corrupt as error:
        stored, found = None, damaged_view(fetched.row, error.message)
    return replace(found, reruns=[each.id for each in reruns]) if reruns else found, stored


async def annotated_view(backend: Backend, stored: StoredLoop, notes: Notes) -> LoopView:
    agent = backend.registered
    if agent and agent.name == stored.row.agent and (lacking := stored.program.operations - agent.contracts.keys()):
        notes = replace(notes, lacking=sorted(lacking))
    found = loops.annotated(await view_of(backend, stored), stored.row, notes)
    if notes.waiter and found.waiting and found.waiting.more_calls:
        waiter = await backend.loader.loop((found.instance, notes.waiter))
        whole = await backend.sidelane.run(Account(found.instance, UNLIMITED), waiter.whole_request)
        return replace(found, waiting=whole)
    return found


async def view_of(backend: Backend, stored: StoredLoop) -> LoopView:
    """A view holds copies of the loop's values, which may be large."""
    return await backend.sidelane.run(Account(stored.row.instance, UNLIMITED), stored.view)


async def wait(backend: Backend, key: Key, timeout: float | None) -> LoopView:
    clock = asyncio.get_running_loop().time
    deadline, pause = None if timeout is None else clock() + check_timeout(timeout), _FIRST_LOOK_SECONDS
    while deadline is None or clock() < deadline:
        seconds = None if deadline is None else deadline - clock()
        if not (backend.worker and (driver := backend.worker.drivers.get(key)) and driver.is_running):
            if await backend.read(partial(_is_at_rest, backend, key)):
                if (found := await view(backend, key)).status != "running":
                    return _with_output(found)
                continue
            seconds = pause if seconds is None else min(pause, seconds)
            pause = min(pause * 2, max(_LAST_LOOK_SECONDS, len(backend.waiters) / 500))  # many waiters poll less often
        if (stored := await backend.waiters.wait(key, seconds)) and stored.row.status != "blocked":
            return await view_of(backend, stored)
    return _with_output(await view(backend, key))


def _with_output(found: LoopView) -> LoopView:
    """Whoever waits for a result must not take the None of a damaged loop for it."""
    if found.status == "completed" and found.error:
        raise Corrupt(found.error.message)
    return found


def _is_at_rest(backend: Backend, key: Key, tx: Transaction) -> bool:
    """A wait that has passed its deadline is not, if this Runtime's worker can be relied on to end it."""
    row = loops.row_of(tx, key)
    status = trees.status_of(tx, row)
    if status != "waiting" or not (backend.worker and backend.worker.claims.covers(row)):
        return status != "running"
    if row.status == JOINING:
        return not trees.has_timer_due(tx, row)
    return row.worker is None and (row.due_at is None or row.due_at > tx.now)


async def read_history(backend: Backend, key: Key, last: int | None, inputs: bool = False) -> list[HistoryEntry]:
    most = None if last is None else check_integer(last, "last")
    row, evidence = await backend.read(lambda tx: (row := loops.row_of(tx, key), loops.evidence(tx, row)))
    journal = await Journal.of(backend, row)
    if most is None:
        told = await journal.through(lambda events: list(with_bounded_inputs(history(journal.program, events, inputs))))
    else:
        told = await journal.last(most, partial(entries, journal.program, inputs=inputs), row.revision)

    def with_late_outcomes() -> list[HistoryEntry]:
        late = sorted(late_entries(journal.program, evidence), key=lambda entry: entry.at)
        kept = deque(merge(charged(told, _ENTRY), late, key=lambda entry: entry.at), most)
        return list(map(detached, kept if most is None else with_bounded_inputs(kept)))

    return await backend.sidelane.run(Account(key[0], UNLIMITED), with_late_outcomes)


async def recordings(backend: Backend, key: Key) -> list[dict[str, Value]]:
    from spectre.rehearsal.export import export

    found = []
    for row in await tree_rows(backend, key):
        journal = await Journal.of(backend, row)
        found += await journal.through(partial(export, journal.program, within=None if row.key == key else row.id))
    return found


async def tree_rows(backend: Backend, key: Key) -> list[LoopRow]:
    """A loop and then its descendants, as they stood at one moment. Raises `Corrupt` for a damaged descendant."""
    rows = [await backend.read(partial(loops.row_of, key=key))]
    if rows[0].lineage:
        rows = await backend.read(lambda tx: [row := loops.row_of(tx, key), *trees.all_descendants(tx, row)], long=True)
    for row in rows[1:]:
        if row.damage:
            raise Corrupt(row.damage)
    return rows


async def checkpoint(backend: Backend, instance: str) -> dict[str, Value]:
    from spectre.store import checkpoints

    rows = await backend.read(partial(checkpoints.Rows, instance=instance), long=True)
    return await backend.sidelane.run_aside(Account(instance, UNLIMITED), rows.to_document)


async def materialization(backend: Backend, key: Key) -> Materialization:
    stored = await backend.loader.loop(key)
    return await backend.sidelane.run(Account(key[0], UNLIMITED), stored.materialization)


def check_timeout(timeout: float | None) -> float:
    if not isinstance(timeout, int | float | None) or timeout != timeout:
        raise Invalid.at("timeout", "wrong_type", "must be a number of seconds")
    return timeout or 0


async def list_loops(
    backend: Backend,
    instance: str | None,
    wanted: LoopFilter,
    limit: int,
    after: LoopSummary | str | None = None,
    newest_first: bool = False,
) -> list[LoopSummary]:
    check_integer(limit, "limit")

    def position(tx: Transaction, after: LoopSummary | str) -> tuple[int, str, str]:
        if isinstance(after, LoopSummary):
            return microseconds(after.created_at), after.instance, after.id
        check_name(after, "after")
        rows = [loops.find(tx, (instance, after))] if instance else loops.listing(tx, STATUSES, 2, id=after)
        if len(rows) != 1 or rows[0] is None:
            raise Invalid.at("after", "unknown_loop", f"no single loop has the id {quote(after)}; pass its summary")
        return rows[0].created_us, *rows[0].key

    def read(tx: Transaction) -> list[LoopSummary | LoopRow]:
        start = None if after is None else position(tx, after)
        return [listed(tx, row) for row in search(tx, instance, wanted, limit, start, newest_first)]

    return await summaries(backend, await backend.read(read, long=True))


async def summaries(backend: Backend, found: list[LoopSummary | LoopRow]) -> list[LoopSummary]:
    return [await _rebuilt_summary(backend, each) if isinstance(each, LoopRow) else each for each in found]


def listed(tx: Transaction, row: LoopRow) -> LoopSummary | LoopRow:
    """The row itself, if what it has for lists cannot be read."""
    if row.damage:
        return _without_values(damaged_view(row, row.damage))
    try:
        summary = summary_of(row)
    except (msgspec.DecodeError, ValueError):
        return row
    return loops.annotated(summary, row, loops.notes_on(tx, row))


async def _rebuilt_summary(backend: Backend, row: LoopRow) -> LoopSummary:
    try:
        return _without_values(await view(backend, row.key))
    except (Invalid, NotFound) as error:  # it is of a newer engine, or has just been pruned
        return _without_values(damaged_view(row, error.message))


def _without_values(view: LoopView) -> LoopSummary:
    return LoopSummary(**{name: getattr(view, name) for name in LoopSummary.__struct_fields__})
