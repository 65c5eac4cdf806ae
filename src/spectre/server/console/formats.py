"""Values and times as the console's pages show them."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from markupsafe import Markup, escape

from spectre.values.portable import Value
from spectre.views import text as plain
from spectre.views.excerpts import Cut, Remark, excerpt

_SHOWN_CHARACTERS = 20_000
_JOINABLE = "[\u0600-\u0dff\u2190-\u2bff\ufe0f\U0001f000-\U0001faff]"
_HARMLESS = re.compile(
    "([\n\u00a0\u2000-\u2009\u202f\u205f\u3000]"  # spaces that can be seen
    f"|(?<={_JOINABLE})[\u200c\u200d](?={_JOINABLE})"  # joiners, in emoji and in the scripts that need them
    "|\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f"  # a region's flag
    "|[\U0001f000-\U0001faff])"  # emoji, also those that are newer than Python
)


def visible(text: str) -> str:
    """Spells out what could hide or reorder text, and nothing that a browser shows as it is meant."""
    if text.isprintable():
        return text
    parts = _HARMLESS.split(text)
    return "".join(part if number % 2 else plain.printable(part, json.dumps) for number, part in enumerate(parts))


def clipped(text: str, length: int) -> str:
    return plain.clipped(text, length, "…")


def highlighted(value: Value, room: int = _SHOWN_CHARACTERS) -> Markup:
    """An excerpt, as indented JSON with markup."""
    pieces = _pieces(excerpt(value, room), "\n")
    return Markup("".join(span(kind, text) if kind else text for kind, text in pieces))


def brief(value: Value, length: int = 90) -> str:
    """On one line."""
    text = "".join(piece for _, piece in _pieces(excerpt(value, 3 * length), None))
    return clipped(text, length)


def _pieces(value: Value, margin: str | None) -> Iterator[tuple[str, str]]:
    """Each piece's kind and text. Punctuation has no kind. With no margin, it is all one line."""
    if isinstance(value, Remark):
        yield "remark", f"… {value}"
    elif isinstance(value, Cut):
        yield from (*_pieces(value.text, margin), ("", " "), *_pieces(value.rest, margin))
    elif not (value and isinstance(value, dict | list)):
        yield "string" if isinstance(value, str) else "literal", json.dumps(value, ensure_ascii=False)
    else:
        inner, (opening, closing) = margin and f"{margin}  ", "[]" if isinstance(value, list) else "{}"
        for number, member in enumerate(value):
            yield "", f",{inner or ' '}" if number else opening + (inner or "")
            if isinstance(value, dict) and not isinstance(member, Remark):
                yield from (("key", json.dumps(member, ensure_ascii=False)), ("", ": "))
                member = value[member]
            yield from _pieces(member, inner)
        yield "", (margin or "") + closing


def span(kind: str, text: str) -> str:
    return f'<span class="{kind}">{escape(visible(text))}</span>'


def when(moment: datetime) -> Markup:
    """The one way to show a time. The page's script puts it into the reader's zone."""
    utc = moment.astimezone(UTC)
    return Markup(f'<time datetime="{utc.isoformat(timespec="milliseconds")}">{utc:%Y-%m-%d %H:%M:%S} UTC</time>')
