"""What a list's search form asks for, and the pages that it finds."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime, time, timedelta
from functools import partial
from typing import Annotated, Any, NamedTuple

from fastapi import Depends

from spectre.errors import Invalid
from spectre.server.access import Caller, access_of
from spectre.server.console.filling import read_date, read_zone
from spectre.server.listing import cursor_at, loop_page, page_from
from spectre.values.labels import MAX_TEXT_LENGTH, check_labels
from spectre.values.portable import check_name
from spectre.views.summaries import LoopSummary


@dataclass(frozen=True)
class Search:
    """The query string, as it was typed."""

    instance: str = ""
    q: str = ""
    """`name=text` for a label, the beginning of an id, or the text of any label."""
    work: str = ""
    error: str = ""
    since: str = ""
    until: str = ""
    """Both are days in the reader's `zone`, and both count."""
    zone: str = ""
    parent: str = ""

    @property
    def query(self) -> dict[str, str]:
        """For a link that keeps the search."""
        return asdict(self) | ({} if self.since or self.until else {"zone": ""})

    @property
    def narrows(self) -> bool:
        return any((self.q, self.work, self.error, self.since, self.until, self.parent))

    async def filters(self, caller: Caller, **others: Any) -> dict[str, Any]:
        """As `loops` takes them. Of the ways to read `q`, it takes the first that finds a loop."""
        named: dict[str, Any] = {"work": self.work.strip(), "error_code": self.error.strip(), "parent": self.parent}
        named |= {"created_after": self._midnight("since", 0), "created_before": self._midnight("until", 1)}
        filters = {name: value for name, value in (named | others).items() if value}
        if self.parent and not self.instance:
            raise Invalid.at("instance", "missing_field", "name the Instance of the parent")
        readings = await self._readings(caller)
        found = await anext(self._fruitful(caller, readings, filters), None) if readings[1:] else None
        return filters | (found or readings[0])

    async def meanings(self, caller: Caller) -> list[str]:
        """If `q` finds loops in more than one way, the searches that name one label each."""
        readings = await self._readings(caller)
        found = [reading async for reading in self._fruitful(caller, readings, {})] if readings[1:] else []
        return [f"{name}={text}" for each in found if found[1:] for name, text in each.get("labels", {}).items()]

    async def _readings(self, caller: Caller) -> list[dict[str, Any]]:
        if not (text := self.q.strip()):
            return [{}]
        as_label = _as_label(self.q)
        if as_label and len(text) > MAX_TEXT_LENGTH:
            return as_label
        by_id = {"id_prefix": check_name(text, "q")}
        inspector = access_of(caller.request).inspector
        names = await caller.once(("labels", self), partial(inspector.labels_with, self.instance or None, text))
        return [*as_label, by_id, *({"labels": {name: text}} for name in names)]

    async def _fruitful(
        self, caller: Caller, readings: list[dict[str, Any]], filters: dict[str, Any]
    ) -> AsyncIterator[dict[str, Any]]:
        for reading in readings:
            if (await loop_page(caller, self.instance or None, 1, None, **filters, **reading)).loops:
                yield reading

    def _midnight(self, field: str, days_later: int) -> datetime | None:
        if not (text := getattr(self, field)):
            return None
        try:
            return datetime.combine(read_date(text) + timedelta(days_later), time(), read_zone(self.zone))
        except (ValueError, OverflowError) as error:
            raise Invalid.at(field, "invalid_time", str(error)) from None


def _as_label(text: str) -> list[dict[str, Any]]:
    """Spaces around a label's text may be a slip, or part of it."""
    name, _, value = text.partition("=")
    readings = []
    for each in dict.fromkeys((value, value.strip())):
        with suppress(Invalid):
            readings.append({"labels": check_labels({name.strip(): each}, to_set=False)})
    return readings


Searching = Annotated[Search, Depends()]
Lister = Callable[..., Awaitable[list[LoopSummary]]]


class Found(NamedTuple):
    """A page, with the cursors for `before` and `after` that lead to its neighbours."""

    loops: list[LoopSummary]
    previous: str | None
    next: str | None


@dataclass(frozen=True)
class Place:
    """Where in a list a page lies."""

    after: str = ""
    before: str = ""

    async def page(self, caller: Caller, loops: Lister, limit: int, *, newest_first: bool) -> Found:
        if self.before:
            back = await page_from(caller, partial(loops, newest_first=not newest_first), limit, self.before)
            if back.next:
                return Found(back.loops[::-1], back.next, cursor_at(back.loops[0]))
        after = None if self.before else self.after
        page = await page_from(caller, partial(loops, newest_first=newest_first), limit, after)
        return Found(page.loops, (cursor_at(page.loops[0]) if page.loops else after) if after else None, page.next)


Placed = Annotated[Place, Depends()]
