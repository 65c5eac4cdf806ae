"""Rerunning many loops. Each is its own commit, and a loop that has a rerun gets no other, so it can be repeated."""

import re
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from spectre.errors import Invalid, SpectreError, StoreUnavailable
from spectre.runtime.backend import Backend
from spectre.runtime.rerunning import Rerun, foresee, rerun
from spectre.store import loops
from spectre.store.lists import Position
from spectre.store.records import Key, StoredLoop
from spectre.store.search import search
from spectre.values.canonical import digest
from spectre.values.portable import check_integer
from spectre.views.filters import LoopFilter
from spectre.views.repairs import RerunOutcome, RerunReport

_PAGE, _ORIGIN_ID_LENGTH = 500, 150
_NOT_OF_ONE_LOOP = ("agent_required", "runtime_closed", "worker_ended")
_ENDING = re.compile(r"~rerun-[0-9a-f]{12}\Z")


async def rerun_loops(
    backend: Backend,
    instance: str,
    wanted: LoopFilter,
    asked: Rerun,
    dry_run: bool,
    limit: int | None,
    progress: Callable[[RerunReport], object] | None,
) -> RerunReport:
    if not set(wanted.statuses) <= {"failed", "stopped"}:
        raise Invalid.at("status", "unknown_value", "only failed and stopped loops have a step to be rerun from")
    if wanted.parent or wanted.awaiting_signal:
        raise Invalid.at("", "invalid_filter", "only finished roots are rerun; leave out parent and awaiting_signal")
    left = 2**53 if limit is None else check_integer(limit, "limit")
    ids = await _matching(backend, instance, wanted)  # all of them first, or reruns that fail would join the list
    report, foreseen = RerunReport(dry_run, len(ids)), dict[str, set[str]]()
    for id in ids:
        try:
            outcome = await _rerun_once(backend, (instance, id), asked, foreseen if dry_run else None)
        except SpectreError as error:
            if isinstance(error, StoreUnavailable) or error.code in _NOT_OF_ONE_LOOP:
                raise
            outcome = RerunOutcome(id, "refused", None, error.code, error.message)
        report.loops.append(outcome)
        if progress:
            progress(report)
        if not (left := left - (outcome.outcome == "rerun")):
            break
    return report


async def _matching(backend: Backend, instance: str, wanted: LoopFilter) -> list[str]:
    ids: list[str] = []
    after: Position | None = None
    while rows := await backend.read(
        partial(search, instance=instance, wanted=wanted, limit=_PAGE, after=after), long=True
    ):
        ids += [row.id for row in rows]
        after = rows[-1].created_us, *rows[-1].key
    return ids


async def _rerun_once(backend: Backend, key: Key, asked: Rerun, foreseen: dict[str, set[str]] | None) -> RerunOutcome:
    """With `foreseen` it is a dry run."""
    id = key[1]
    if earlier := await backend.read(partial(loops.reruns, key=key)):
        return RerunOutcome(id, "already_rerun", earlier[-1].id)
    asked = replace(asked, new_id=_rerun_id(id), asks_again=True)
    if foreseen is not None:
        foreseen[id] = await foresee(backend, key, asked, foreseen)
    elif not isinstance(await rerun(backend, key, asked), StoredLoop):
        return RerunOutcome(id, "already_rerun", asked.new_id)
    return RerunOutcome(id, "rerun", asked.new_id)


def _rerun_id(origin: str) -> str:
    """Two processes that rerun one loop at once choose the same id, and it has the prefix that found its origin."""
    return f"{_ENDING.sub('', origin)[:_ORIGIN_ID_LENGTH]}~rerun-{digest(origin)[:12]}"
