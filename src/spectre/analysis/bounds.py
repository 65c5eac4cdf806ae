"""Upper limits on what any loop of a Program can use."""

from decimal import Decimal

from spectre.values.portable import Record


class Bounds(Record, frozen=True):
    steps: int
    attempts: int
    cost: Decimal
    duration_ms: int
    calls: dict[str, int]
    """The most visits to each operation."""
