"""Text, amounts and times as people read them."""

import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal

TIME_UNITS = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1_000, "s")]
_JOINABLE = "[\u0600-\u0dff\u2190-\u2bff\ufe0f\U0001f000-\U0001faff]"
_HARMLESS = re.compile(
    "[\u00a0\u2000-\u2009\u202f\u205f\u3000]"  # spaces that can be seen
    f"|(?<={_JOINABLE})[\u200c\u200d](?={_JOINABLE})"  # joiners, in emoji and in the scripts that need them
    "|\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f"  # a region's flag
    "|[\U0001f000-\U0001faff]"  # emoji, also those that are newer than Python
)


def printable(text: str, quoted: Callable[[str], str] = repr) -> str:
    """Control characters are spelled out as `quoted` does, so that none can hide or reorder what someone reads."""
    if text.isprintable():
        return text
    harmless = {index for found in _HARMLESS.finditer(text) for index in range(*found.span())}
    return "".join(
        char if char.isprintable() or index in harmless else quoted(char)[1:-1] for index, char in enumerate(text)
    )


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


def when(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
