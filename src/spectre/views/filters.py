"""Which loops are wanted: one checked value for lists, and for whatever acts on many loops."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Self, TypedDict, Unpack

from msgspec import Struct

from spectre.engine.state import STATUSES, Status
from spectre.errors import Invalid, nearest
from spectre.values.fields import one_of
from spectre.values.labels import Labels, check_labels
from spectre.values.moments import microseconds
from spectre.values.portable import check_name


class Filters(TypedDict, total=False):
    """The keywords by which a host chooses loops. None leaves one out."""

    status: Status | Sequence[Status] | None
    work: str | None
    awaiting_signal: bool
    parent: str | None
    labels: Mapping[str, str] | None
    id_prefix: str | None
    error_code: str | None
    created_after: datetime | None
    created_before: datetime | None


class LoopFilter(Struct, frozen=True, kw_only=True):
    """A loop must meet all of it. Only roots are chosen, unless it names a `parent` or asks who needs a person."""

    statuses: tuple[Status, ...] = STATUSES
    work: str | None = None
    awaiting_signal: bool = False
    parent: str | None = None
    labels: Labels = {}
    id_prefix: str | None = None
    error_code: str | None = None
    created_from_us: int | None = None
    created_before_us: int | None = None

    @classmethod
    def of(cls, **filters: Unpack[Filters]) -> Self:
        for name in filters.keys() - Filters.__annotations__.keys():
            raise Invalid.at(name, "unknown_field", f"unknown filter{nearest(name, Filters.__annotations__)}")
        status, awaiting_signal = filters.get("status"), bool(filters.get("awaiting_signal"))
        return cls(
            statuses=tuple(statuses_of("waiting" if awaiting_signal and status is None else status)),
            work=_name(filters.get("work"), "work"),
            awaiting_signal=awaiting_signal,
            parent=_name(filters.get("parent"), "parent"),
            labels=check_labels(filters.get("labels"), to_set=False),
            id_prefix=None if (prefix := filters.get("id_prefix")) == "" else _name(prefix, "id_prefix"),
            error_code=_name(filters.get("error_code"), "error_code"),
            created_from_us=_instant(filters.get("created_after"), "created_after"),
            created_before_us=_instant(filters.get("created_before"), "created_before"),
        )


def statuses_of(status: Status | Sequence[Status] | None) -> list[Status]:
    wanted = STATUSES if status is None else status if isinstance(status, list | tuple) else [status]
    return list(dict.fromkeys(one_of(STATUSES)(each, "status") for each in wanted))


def _name(text: str | None, at: str) -> str | None:
    return None if text is None else check_name(text, at)


def _instant(when: datetime | None, at: str) -> int | None:
    """One with no zone is in the machine's."""
    if when is None:
        return None
    if not isinstance(when, datetime):
        raise Invalid.at(at, "wrong_type", "must be a datetime")
    try:
        return microseconds(when if when.utcoffset() is not None else when.astimezone())
    except (OverflowError, OSError, ValueError):
        raise Invalid.at(at, "invalid_time", "is out of the local clock's range; give it a zone") from None
