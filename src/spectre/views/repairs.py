"""What a rerun of many loops, or an erasure, came to."""

from typing import Literal

from spectre.values.portable import Record


class RerunOutcome(Record, frozen=True):
    id: str
    outcome: Literal["rerun", "already_rerun", "refused"]
    rerun: str | None = None
    """The id of the new loop, or of the latest that it already had."""
    code: str | None = None
    message: str | None = None


class RerunReport(Record, frozen=True):
    dry_run: bool
    total: int
    """How many loops match. `loops` has fewer while it is under way, or if it reached its limit."""
    loops: list[RerunOutcome] = []


class NotErased(Record, frozen=True):
    """A loop or, with the code `is_schedule`, a schedule that still holds some of what was to be erased."""

    id: str
    code: Literal["in_doubt", "in_flight", "is_child", "is_origin", "is_schedule"]
    message: str


class ErasureReport(Record, frozen=True):
    dry_run: bool
    erased: list[str]
    """The roots. Their descendants went with them."""
    schedules: list[str]
    """Those that were removed for having the labels."""
    kept: list[NotErased]
