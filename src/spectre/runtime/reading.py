"""Reading an Instance's loops."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from heapq import merge
from typing import TypeVar

import msgspec

from spectre.engine.events import Event
from spectre.engine.history import HistoryEntry, history
from spectre.engine.state import STATUSES, Status
from spectre.engine.views import LoopSummary, LoopView, microseconds
from spectre.errors import Invalid, quote
from spectre.program.program import Program
from spectre.rehearsal.export import export
from spectre.runtime.host import Handle, Host
from spectre.skills.materialization import Materialization
from spectre.store import catalog, loops
from spectre.store.database import Transaction
from spectre.store.records import Key, LoopRow, StoredLoop, summary_of
from spectre.values.fields import one_of
from spectre.values.portable import Value, check_integer, check_name, copy

T = TypeVar("T")
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.005, 0.2


class Reading(Handle):
    async def loop(self, id: str) -> LoopView:
        """A loop as it stands now."""
        key = self._key(id)
        return await self._host.read(lambda tx: self._view(tx, loops.load(tx, loops.row_of(tx, key))))

    async def loops(
        self,
        *,
        status: Status | Sequence[Status] | None = None,
        work: str | None = None,
        awaiting_signal: bool = False,
        limit: int = 100,
        after: LoopSummary | str | None = None,
        newest_first: bool = False,
    ) -> list[LoopSummary]:
        """A page of loops, in the order they began. `after` is the last of the page before, or its id."""
        return await list_loops(self._host, self.id, status, work, awaiting_signal, limit, after, newest_first)

    async def wait_loop(self, id: str, *, timeout: float | None = None) -> LoopView:
        """Wait until the loop is no longer running. After `timeout` seconds, return it as it is."""
        host, key, clock = self._host, self._key(id), asyncio.get_running_loop().time
        deadline, pause = None if timeout is None else clock() + check_timeout(timeout), _FIRST_LOOK_SECONDS
        while deadline is None or clock() < deadline:
            seconds = None if deadline is None else deadline - clock()
            if not (host.worker and (driver := host.worker.drivers.get(key)) and driver.is_running):
                row = await host.read(lambda tx: loops.row_of(tx, key))
                if row.status != "running" and not self._is_about_to_move(row):
                    if (view := await self.loop(id)).status != "running":
                        return view
                    continue
                seconds = pause if seconds is None else min(pause, seconds)
                pause = min(pause * 2, max(_LAST_LOOK_SECONDS, len(host.waiters) / 500))  # a crowd looks less often
            if (stored := await host.waiters.wait(key, seconds)) and stored.row.status != "blocked":
                return stored.view()
        return await self.loop(id)

    async def history(self, id: str, *, last: int | None = None) -> list[HistoryEntry]:
        """All that happened to a loop, or only the `last` so many entries."""
        key, most = self._key(id), None if last is None else check_integer(last, "last")

        def read(tx: Transaction) -> list[HistoryEntry]:
            told = history(catalog.program_of(tx, loops.row_of(tx, key)), loops.journal(tx, key))
            late = sorted(msgspec.convert(loops.evidence(tx, key), list[HistoryEntry]), key=lambda entry: entry.at)
            kept = deque(merge(told, late, key=lambda entry: entry.at), most)
            return [msgspec.structs.replace(entry, value=copy(entry.value)) if entry.value else entry for entry in kept]

        return await self._host.read(read, long=True)

    async def recordings(self, id: str) -> list[dict[str, Value]]:
        """What crossed a loop's boundary, for `rehearse`: results, signals, amendments and resolutions."""
        return await self._with_journal(id, export)

    async def materialization(self, id: str) -> Materialization:
        """What a loop was started from: its Program, route, prompts and receipts."""
        key = self._key(id)
        return (await self._host.read(lambda tx: loops.load(tx, loops.row_of(tx, key)))).materialization()

    def _is_about_to_move(self, row: LoopRow) -> bool:
        """Whether a wait has passed its deadline, and this Runtime's worker can be relied on to end it."""
        worker = self._host.worker
        is_due = row.owner is not None or (row.due_at is not None and row.due_at <= self._host.store.now())
        return row.status == "waiting" and is_due and worker is not None and worker.claims.covers(row)

    def _key(self, id: str) -> Key:
        return self.id, check_name(id, "id")

    def _view(self, tx: Transaction, stored: StoredLoop) -> LoopView:
        agent = self._host.registered
        ours = agent is not None and agent.name == stored.row.agent
        lacking = sorted(stored.program.operations - agent.contracts.keys()) if agent and ours else []
        return loops.annotated(tx, stored.row, stored.view(), lacking)

    async def _with_journal(self, id: str, use: Callable[[Program, Iterable[Event]], T]) -> T:
        key = self._key(id)
        return await self._host.read(
            lambda tx: use(catalog.program_of(tx, loops.row_of(tx, key)), loops.journal(tx, key)), long=True
        )


def check_timeout(timeout: float | None) -> float:
    if not isinstance(timeout, int | float | None) or timeout != timeout:
        raise Invalid.at("timeout", "wrong_type", "must be a number of seconds")
    return timeout or 0


def statuses_of(status: Status | Sequence[Status] | None) -> list[Status]:
    wanted = STATUSES if status is None else status if isinstance(status, list | tuple) else [status]
    return list(dict.fromkeys(one_of(STATUSES)(each, "status") for each in wanted))


async def list_loops(
    host: Host,
    instance: str | None,
    status: Status | Sequence[Status] | None,
    work: str | None,
    awaiting_signal: bool,
    limit: int,
    after: LoopSummary | str | None,
    newest_first: bool,
) -> list[LoopSummary]:
    statuses = statuses_of("waiting" if awaiting_signal and status is None else status)
    check_integer(limit, "limit")
    work = None if work is None else check_name(work, "work")

    def position(tx: Transaction, after: LoopSummary | str) -> tuple[int, str, str]:
        if isinstance(after, LoopSummary):
            return microseconds(after.created_at), after.instance, after.id
        check_name(after, "after")
        rows = [loops.find(tx, (instance, after))] if instance else loops.listing(tx, STATUSES, 2, id=after)
        if len(rows) != 1 or rows[0] is None:
            raise Invalid.at("after", "unknown_loop", f"no single loop has the id {quote(after)}; pass its summary")
        return rows[0].created_us, *rows[0].key

    def read(tx: Transaction) -> list[LoopSummary]:
        start = None if after is None else position(tx, after)
        rows = loops.listing(tx, statuses, limit, start, newest_first, awaiting_signal, instance=instance, work=work)
        return [loops.annotated(tx, row, summary_of(row)) for row in rows]

    return await host.read(read, long=True)
