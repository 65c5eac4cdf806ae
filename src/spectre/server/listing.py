"""Pages of loops and of Instances, which hold only what their caller may read."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from spectre.errors import Invalid
from spectre.server.access import Caller
from spectre.server.urls import from_segment, to_segment
from spectre.values.portable import Record
from spectre.views.summaries import LoopSummary

T = TypeVar("T")
_SKIPPING_PAGE = 500


class LoopPage(Record, frozen=True):
    loops: list[LoopSummary]
    next: str | None
    """Pass it as `after` for the next page. It is null on the last."""


class InstancePage(Record, frozen=True):
    instances: list[str]
    next: str | None


async def loop_page(caller: Caller, instance: str | None, limit: int, after: str | None, **filters: Any) -> LoopPage:
    lister = await caller.runtime("read") if instance is None else (await caller.grant(instance, "read")).instance
    return await page_from(caller, partial(lister.loops, **filters), limit, after)


async def page_from(
    caller: Caller, loops: Callable[..., Awaitable[list[LoopSummary]]], limit: int, after: str | None
) -> LoopPage:
    found = await _readable(
        lambda last, size: loops(after=last, limit=size),
        lambda loop: caller.may(loop.instance, "read"),
        await _loop_at(caller, after) if after else None,
        limit + 1,
    )
    return LoopPage(found[:limit], cursor_at(found[limit - 1]) if len(found) > limit else None)


def cursor_at(loop: LoopSummary) -> str:
    return f"{to_segment(loop.instance)}/{to_segment(loop.id)}"


async def instance_page(caller: Caller, limit: int, after: str | None) -> InstancePage:
    runtime = await caller.runtime("read")
    ids = await _readable(
        lambda last, size: runtime.instances(after=last or "", limit=size),
        lambda id: caller.may(id, "read"),
        after,
        limit + 1,
    )
    return InstancePage(ids[:limit], ids[limit - 1] if len(ids) > limit else None)


async def _loop_at(caller: Caller, cursor: str) -> LoopSummary:
    if cursor.count("/") != 1:
        raise Invalid.at("after", "invalid_cursor", "must be the `next` of an earlier page")
    instance, id = map(from_segment, cursor.split("/"))
    return await (await caller.grant(instance, "read")).instance.loop(id)


async def _readable(
    fetch: Callable[[T | None, int], Awaitable[list[T]]],
    is_readable: Callable[[T], Awaitable[bool]],
    last: T | None,
    wanted: int,
) -> list[T]:
    """Fill the page with readable rows, so that neither a short page nor a cursor reveals a hidden one."""
    found: list[T] = []
    size = wanted
    while True:
        page = await fetch(last, size)
        found += [each for each in page if await is_readable(each)]
        if len(found) >= wanted or len(page) < size:
            return found[:wanted]
        last, size = page[-1], _SKIPPING_PAGE
