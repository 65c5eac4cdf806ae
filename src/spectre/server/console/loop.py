"""A loop's page, and how one of its decisions ended."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from spectre.runtime.inspection import Particulars
from spectre.server.access import AnyCaller, Caller, Reader, access_of
from spectre.server.console import figures
from spectre.server.console.cases import Case, case_of, cases_of
from spectre.server.console.rendering import page, render, version_of
from spectre.server.console.sources import lines_run
from spectre.server.urls import Segment
from spectre.store.damage import Corrupt
from spectre.views.timelines import Position, Timeline, rerun_point

router = APIRouter(prefix="/instances/{instance}/loops/{id}")
At = Annotated[str | None, Query(pattern=r"^[0-9]{1,15}\.[0-9]{1,9}$")]
_CARDS, _CHILDREN = 5, 8


@router.get("")
async def loop(
    caller: AnyCaller,
    grant: Reader,
    id: Segment,
    show: Literal["source", "graph"] = "source",
    before: At = None,
    after: At = None,
    seen: str = "",
) -> Response:
    """`before` and `after` choose a stretch of the timeline."""
    instance, inspector = grant.instance, access_of(caller.request).inspector
    case = await case_of(caller, instance.id, id)
    view, particulars = case.loop, case.particulars
    if particulars is None:
        return await page(caller, "damaged.html", instance.id, case=case, reason=view.error and view.error.message)
    children, below = [], []
    if view.children:
        children = await instance.loops(parent=id, limit=_CHILDREN, newest_first=True)
        below = await cases_of(caller, [(instance.id, each) for each in view.attention[:_CARDS]])
    notes = view.children, view.attention, view.queued, view.reruns, children, [each.version for each in below]
    if (version := version_of(case.version, view.error, notes)) == seen:
        return Response(status_code=204)
    try:
        told = await inspector.timeline(instance.id, id, before=_position(before), after=_position(after))
        latest = await inspector.timeline(instance.id, id) if told.later else told
    except Corrupt as error:
        return await page(caller, "damaged.html", instance.id, case=case, reason=error.message)
    if view.finished:
        case = case._replace(rerun_from=rerun_point(particulars.program, latest, view.node))
    drawn = await inspector.aside(instance.id, partial(_drawn, caller, case, particulars, told, show))
    tree = {"children": children, "below": [each for each in below if each.needs]}
    return await page(
        caller, "loop.html", instance.id, case=case, told=told, latest=latest, version=version, **tree, **drawn
    )


def _position(written: str | None) -> Position | None:
    return Position(*map(int, written.split("."))) if written else None


def _drawn(caller: Caller, case: Case, particulars: Particulars, told: Timeline, show: str) -> dict[str, Any]:
    program, bounds = particulars.program, figures.bounds_of(particulars, access_of(caller.request).runtime.agent)
    lines = lines_run(program, told) if program.source and show == "source" else None
    drawing = None if lines else figures.drawing_of(program)
    return {"lines": lines, "drawing": drawing, "gauges": figures.gauges(case.loop.usage, bounds, particulars.limits)}


@router.get("/ending")
async def ending(
    caller: AnyCaller,
    grant: Reader,
    id: Segment,
    decision: str = "",
    revision: Annotated[int, Query(ge=0, le=2**53)] = 0,
    seen: str = "",
) -> Response:
    """What covers a card that was shown at this revision: 204 while it still holds."""
    case = await case_of(caller, grant.instance.id, id)
    if case.version == seen:
        return Response(status_code=204)
    is_open = bool(case.particulars and decision in case.particulars.decisions)
    found = None
    if decision and case.particulars and not is_open:
        found = await access_of(caller.request).inspector.ending(grant.instance.id, id, decision, revision)
    return render(caller.request, "ending.html", view=case.loop, ending=found, is_open=is_open)
