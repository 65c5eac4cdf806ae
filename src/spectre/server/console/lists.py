"""The inbox, and the list of loops."""

from functools import partial
from typing import Any, Literal, get_args

from fastapi import APIRouter, Response

from spectre.errors import Invalid
from spectre.server.access import AnyCaller, Caller, access_of
from spectre.server.console.cases import cases_of, with_rerun_point
from spectre.server.console.rendering import page, version_of
from spectre.server.console.searches import Found, Lister, Place, Placed, Search, Searching

router = APIRouter()
Tray = Literal["blocked", "waiting", "failed"]
_ROWS, _CARDS, _RECENT = 50, 10, 5


@router.get("/")
async def inbox(
    caller: AnyCaller, search: Searching, place: Placed, tray: Tray | None = None, seen: str = ""
) -> Response:
    """If the lists are as they were `seen`, no loop is loaded."""
    may_rerun = tray == "failed" and not search.parent and await caller.may(search.instance or None, "rerun")
    shown = partial(page, caller, "inbox.html", search.instance, search=search, tray=tray, may_rerun=may_rerun)
    try:
        if tray:
            listed = {tray: await _tray(caller, search, tray, place, _CARDS)}
        else:
            sizes = {name: _RECENT if name == "failed" else _CARDS for name in get_args(Tray)}
            listed = {name: await _tray(caller, search, name, Place(), size) for name, size in sizes.items()}
    except Invalid as error:
        return await shown(422, trays={}, version="", problem=error)
    failed = [(loop.instance, loop.id) for loop in listed["failed"].loops] if "failed" in listed else []
    if (version := version_of(listed, await access_of(caller.request).inspector.reruns(failed))) == seen:
        return Response(status_code=204)
    trays = {}
    for name, found in listed.items():
        cases = await cases_of(caller, [(loop.instance, loop.id) for loop in found.loops])
        trays[name] = [await with_rerun_point(caller, case) for case in cases if case.loop.status == name], found
    return await shown(trays=trays, version=version, problem=None, meanings=await search.meanings(caller))


async def _tray(caller: Caller, search: Search, name: Tray, place: Place, size: int) -> Found:
    lister = await _lister(caller, search, status=name, awaiting_signal=name == "waiting")
    if name == "failed" and not search.narrows:
        lister = partial(access_of(caller.request).inspector.failures, search.instance or None)
    return await place.page(caller, lister, size, newest_first=name == "failed")


@router.get("/loops")
async def loops(caller: AnyCaller, search: Searching, place: Placed, status: str = "", seen: str = "") -> Response:
    may_rerun = (
        status in ("failed", "stopped") and not search.parent and await caller.may(search.instance or None, "rerun")
    )
    shown = partial(page, caller, "loops.html", search.instance, search=search, status=status, may_rerun=may_rerun)
    try:
        found = await place.page(caller, await _lister(caller, search, status=status), _ROWS, newest_first=True)
    except Invalid as error:
        return await shown(422, found=Found([], None, None), version="", problem=error)
    if (version := version_of(found)) == seen:
        return Response(status_code=204)
    return await shown(found=found, version=version, problem=None, meanings=await search.meanings(caller))


async def _lister(caller: Caller, search: Search, **others: Any) -> Lister:
    owner = (await caller.grant(search.instance, "read")).instance if search.instance else await caller.runtime("read")
    return partial(owner.loops, **await search.filters(caller, **others))
