"""Rerunning all that a search finds: a preview, and then just what the preview showed."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, Literal, TypeAlias

from fastapi import APIRouter, Response

from spectre.errors import Conflict
from spectre.server.access import AnyCaller, Caller, Grant, access_of
from spectre.server.console.actions import FormFields
from spectre.server.console.rendering import page, version_of
from spectre.server.console.searches import Search, Searching
from spectre.server.listing import loop_page
from spectre.views.repairs import RerunOutcome

router = APIRouter(prefix="/reruns")
Ended: TypeAlias = Literal["failed", "stopped"]
Outcomes: TypeAlias = list[tuple[str, RerunOutcome]]
"""Each with its Instance."""
_AT_A_TIME = 500


@router.get("")
async def preview(caller: AnyCaller, search: Searching, status: Ended = "failed") -> Response:
    return await _page(caller, search, status, await _foresee(caller, search, status), is_done=False)


@router.post("")
async def rerun_all(caller: AnyCaller, search: Searching, form: FormFields, status: Ended = "failed") -> Response:
    foreseen = await _foresee(caller, search, status)
    if version_of(chosen := _chosen(foreseen)) != form.get("previewed"):
        raise Conflict(
            "nothing was rerun, since the search now finds other loops; preview it again", code="stale_preview"
        )
    filters, outcomes = await search.filters(caller, status=status), Outcomes()
    for name, number in Counter(instance for instance, _ in chosen).items():
        instance, by = await caller.grant(name, "rerun")
        outcomes += [(name, each) for each in (await instance.rerun_loops(limit=number, by=by, **filters)).loops]
    reached = {(name, each.id) for name, each in outcomes}
    outcomes += [
        (name, each) for name, each in foreseen if each.outcome == "refused" and (name, each.id) not in reached
    ]
    return await _page(caller, search, status, outcomes, is_done=True)


async def _page(caller: Caller, search: Search, status: Ended, outcomes: Outcomes, is_done: bool) -> Response:
    errors = await access_of(caller.request).inspector.error_codes(chosen := _chosen(outcomes))
    shown = {"outcomes": outcomes, "errors": errors, "previewed": version_of(chosen), "is_done": is_done}
    shown["meanings"] = [] if is_done else await search.meanings(caller)
    return await page(caller, "reruns.html", search.instance, search=search, status=status, most=_AT_A_TIME, **shown)


def _chosen(outcomes: Outcomes) -> list[tuple[str, str]]:
    return [(instance, each.id) for instance, each in outcomes if each.outcome == "rerun"]


async def _foresee(caller: Caller, search: Search, status: Ended) -> Outcomes:
    await (caller.grant(search.instance, "rerun") if search.instance else caller.runtime("rerun"))
    filters, outcomes, left = await search.filters(caller, status=status), Outcomes(), _AT_A_TIME
    async for instance, by in _grants(caller, search.instance or None, filters):
        report = await instance.rerun_loops(dry_run=True, limit=left, by=by, **filters)
        outcomes += [(instance.id, each) for each in report.loops]
        if not (left := left - sum(each.outcome == "rerun" for each in report.loops)):
            break
    return outcomes


async def _grants(caller: Caller, only: str | None, filters: dict[str, Any]) -> AsyncIterator[Grant]:
    """For the Instances that have such a loop, and on which the caller may read and rerun."""
    seen, after = set[str](), None
    while True:
        found = await loop_page(caller, only, 1 if only else _AT_A_TIME, after, **filters)
        for instance in dict.fromkeys(loop.instance for loop in found.loops if loop.instance not in seen):
            seen.add(instance)
            if await caller.may(instance, "rerun"):
                yield await caller.grant(instance, "rerun")
        if only or not (after := found.next):
            return
