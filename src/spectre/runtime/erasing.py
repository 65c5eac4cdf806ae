"""Erasure: stopping and removing loops, with their descendants and reruns. It needs no worker, and can be repeated."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from spectre.engine.events import Event
from spectre.engine.transitions import judge
from spectre.errors import Conflict, Invalid, NotFound, quote
from spectre.runtime import mending
from spectre.runtime.backend import Backend, key_of, optional_name
from spectre.store import erasure, loops, reports, schedules, trees
from spectre.store.damage import Corrupt
from spectre.store.database import Transaction
from spectre.store.records import LIVE, PRUNED, LoopRow, StoredLoop, labels_of
from spectre.store.schedules import ScheduleRow
from spectre.values.canonical import digest
from spectre.values.labels import SCHEDULE, Labels
from spectre.views.repairs import ErasureReport, NotErased
from spectre.worker.reports import read_report
from spectre.worker.sidelane import UNLIMITED, Account

_AT_A_TIME, _LOOK_SECONDS = 100, 0.05


class Erasure:
    """Of the loop with this id, or of those that have all these labels."""

    def __init__(
        self, backend: Backend, instance: str, id: str | None, labels: Labels, dry_run: bool, by: str | None
    ) -> None:
        if (id is None) == (not labels):
            raise Invalid.at("", "invalid_filter", "an erasure needs either an id or at least one label")
        self._backend, self._instance, self._labels, self._dry_run = backend, instance, labels, dry_run
        self._key, self._by = None if id is None else key_of(instance, id), optional_name(by, "by")
        self._roots: dict[str, LoopRow] = {}
        self._erased: set[str] = set()

    async def carry_out(self, timeout: float) -> ErasureReport:
        """`timeout` is how long, in all, it waits for attempts in flight."""
        removed = await self._remove_schedules()  # first, so that they start no more
        deadline = asyncio.get_running_loop().time() + timeout
        kept: list[NotErased] = []
        while True:  # a rerun may be started until its origin is gone
            new, children = await self._backend.read(self._find, long=True)
            self._roots |= {row.id: row for row in new}
            if not new:
                break
            kept += await (self._foresee(new) if self._dry_run else self._erase(new, deadline))
        kept += [self._child(row) for row in children if row.root not in self._roots]
        kept += await self._backend.read(partial(self._sources, removed), long=True)
        erased = [id for id, row in self._roots.items() if id in self._erased and row.status != PRUNED]
        return ErasureReport(self._dry_run, erased, removed, kept)

    def _find(self, tx: Transaction) -> tuple[list[LoopRow], list[LoopRow]]:
        """The roots that it has not yet seen, and the children that have the labels."""
        if self._key is None:
            found = erasure.labelled(tx, self._instance, self._labels)
        elif (row := loops.find(tx, self._key) or loops.row_of(tx, self._key)).root:
            raise Conflict(f"a child is erased only with its tree; erase its root, {quote(row.root)}", code="is_child")
        else:
            found = [row]
        roots = erasure.with_reruns(tx, [*self._roots.values(), *(row for row in found if not row.root)])
        return [row for id, row in roots.items() if id not in self._roots], [row for row in found if row.root]

    async def _foresee(self, roots: list[LoopRow]) -> list[NotErased]:
        kept = [found for root in roots if (found := await self._doubt(root))]
        self._erased |= {root.id for root in roots} - {each.id for each in kept}
        return kept

    async def _erase(self, roots: list[LoopRow], deadline: float) -> list[NotErased]:
        for root in await self._remove_finished(roots):
            with suppress(Conflict, NotFound):  # it has ended meanwhile
                await mending.stop(self._backend, root.key, None, self._by)
        kept = []
        while roots := await self._remove_finished(roots):
            is_late, unsettled = asyncio.get_running_loop().time() >= deadline, []
            for root in roots:
                if await self._wind_up(root):
                    unsettled.append(root)
                elif found := await self._doubt(root, ["blocked"]):
                    kept.append(found)
                elif is_late:
                    message = "it is stopping, and an attempt has not ended; erase it again once that has"
                    kept.append(NotErased(root.id, "in_flight", message))
                else:
                    unsettled.append(root)
            if roots := unsettled:
                await asyncio.sleep(_LOOK_SECONDS)
        return kept

    async def _remove_finished(self, roots: list[LoopRow]) -> list[LoopRow]:
        """Gives the others."""
        ids = [root.id for root in roots if root.id not in self._erased]
        for first in range(0, len(ids), _AT_A_TIME):
            write = partial(erasure.erase, instance=self._instance, ids=ids[first : first + _AT_A_TIME])
            self._erased |= await self._backend.write(write, long=True)
        return [root for root in roots if root.id not in self._erased]

    async def _unfinished(self, root: LoopRow, statuses: Sequence[str] = LIVE) -> list[LoopRow]:
        """Those of its tree, the deepest first."""

        def read(tx: Transaction) -> list[LoopRow]:
            rows = [loops.find(tx, root.key), *(trees.descendants(tx, root, statuses) if root.lineage else ())]
            return [row for row in rows if row and row.status in statuses]

        return sorted(await self._backend.read(read, long=True), key=lambda row: -len(row.lineage or ""))

    async def _wind_up(self, root: LoopRow) -> bool:
        """Hand parents their children's reports, as a worker would. True if the whole tree has then ended."""
        for row in await self._unfinished(root) if root.lineage else ():
            endings, has_more = partial(reports.endings, instance=row.instance, parent=row.id), True
            with suppress(Corrupt, NotFound):
                while has_more:
                    sent, has_more = await self._backend.read(endings)
                    if sent:
                        change, _ = await self._backend.controls.carry_out(row.key, partial(self._take, sent))
                        has_more &= bool(change.transitions)
        return not await self._unfinished(root)

    def _take(self, sent: list[tuple[str, bytes]], stored: StoredLoop, now: int) -> list[Event]:
        agent, loop, events = self._backend.registered, stored.loop, list[Event]()
        awaited = {child.id for child in loop.children.values()} if loop.stopping else set()
        for sender, body in sent:
            if sender in awaited and (
                report := read_report(stored, loop, agent.contracts if agent else {}, sender, body)
            ):
                events.append(report)
                _, loop = judge(stored.program, loop, report)
        return events

    async def _doubt(self, root: LoopRow, statuses: Sequence[str] = LIVE) -> NotErased | None:
        """A loop whose effect is unknown keeps the record that a person needs to find out."""
        for row in await self._unfinished(root, statuses):
            with suppress(Corrupt, NotFound):
                if any(visit.doubts for visit in (await self._backend.loader.loop(row.key)).loop.visits.values()):
                    message = f"an effect of {quote(row.id)} may or may not have happened; resolve it, and erase again"
                    return NotErased(root.id, "in_doubt", message)
        return None

    @staticmethod
    def _child(row: LoopRow) -> NotErased:
        message = f"its root {quote(row.root)} lacks the labels, and a child is erased only with its tree"
        return NotErased(row.id, "is_child", message)

    def _sources(self, removed: list[str], tx: Transaction) -> list[NotErased]:
        """The origins and schedules that were not asked for, and have the same input."""
        origins, ticked = [], dict[str, set[str]]()
        for root in self._roots.values():
            origin = loops.find(tx, (self._instance, root.rerun_of)) if root.rerun_of else None
            if origin and origin.id not in self._roots and origin.status != PRUNED:
                origins.append(origin.id)
            if (schedule := labels_of(root).get(SCHEDULE)) and schedule not in removed:
                ticked.setdefault(schedule, set()).add(root.input_digest)
        message = "a rerun of it was erased, and it has the same input"
        kept = [NotErased(id, "is_origin", message) for id in dict.fromkeys(origins)]
        for id, digests in ticked.items():
            with suppress(Corrupt):
                row = schedules.find(tx, (self._instance, id))
                if row and (input := row.read_plan().input) and digest(input) in digests:
                    kept.append(NotErased(id, "is_schedule", "this schedule has the input of a loop that was erased"))
        return kept

    async def _remove_schedules(self) -> list[str]:
        def having_labels(rows: list[ScheduleRow]) -> list[str]:
            found = []
            for row in rows:
                with suppress(Corrupt):
                    found += [row.id] if self._labels.items() <= row.read_plan().labels.items() else []
            return found

        found, after = list[str](), ""
        while self._labels and (
            rows := await self._backend.read(
                partial(schedules.page, instance=self._instance, after=after, limit=_AT_A_TIME), long=True
            )
        ):
            found += await self._backend.sidelane.run(Account(self._instance, UNLIMITED), partial(having_labels, rows))
            after = rows[-1].id
        for id in () if self._dry_run else found:
            with suppress(NotFound):
                await self._backend.write(partial(schedules.remove, key=(self._instance, id)))
        return found
