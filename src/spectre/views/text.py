"""Text, amounts and times as people read them."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal

TIME_UNITS = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1_000, "s")]


def printable(text: str, quoted: Callable[[str], str] = repr) -> str:
    """Control characters are spelled out as `quoted` does, so that none can hide or reorder what someone reads."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else quoted(char)[1:-1] for char in text)


def clipped(text: str, length: int, mark: str = "...") -> str:
    return text if len(text) <= length else text[: length - len(mark)] + mark


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(number: float | Decimal) -> str:
    return f"{Decimal(str(number)).normalize():,f}"


def duration(ms: float | Decimal) -> str:
    for size, unit in TIME_UNITS:
        if ms >= size:
            return f"{amount(round(float(ms) / size, 1 if ms < 10 * size else 0))} {unit}"
    return f"{ms:.0f} ms"


def period(ms: int) -> str:
    """A length of time that someone set, and so is not rounded."""
    parts = []
    for size, unit in [*TIME_UNITS, (1, "ms")]:
        number, ms = divmod(ms, size)
        parts += [f"{number:,} {unit}"] if number else []
    return " ".join(parts)


def when(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
