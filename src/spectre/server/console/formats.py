"""Values and times as the console's pages show them."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from markupsafe import Markup, escape

from spectre.errors import join
from spectre.values.portable import Value
from spectre.views import text as plain

_SHOWN_CHARACTERS = 20_000
_TOKEN = re.compile(r'(?P<key>"(?:[^"\\]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\]|\\.)*+"?)|(?P<literal>[-+.\w]+)')


def visible(text: str) -> str:
    return "\n".join(plain.printable(line, json.dumps) for line in text.split("\n"))


def clipped(text: str, length: int) -> str:
    return plain.clipped(text, length, "…")


def highlighted(value: Value, length: int = _SHOWN_CHARACTERS) -> Markup:
    """Indented JSON with markup. Encoding stops at `length`, so a large value costs no more than a small one."""
    text = ""
    for chunk in json.JSONEncoder(ensure_ascii=False, indent=2).iterencode(value):
        text += chunk[: length + 1]
        if len(text) > length:
            break
    text, end = visible(clipped(text, length)), 0
    parts = []
    for token in _TOKEN.finditer(text):
        parts.append(f'{escape(text[end : token.start()])}<span class="{token.lastgroup}">{escape(token[0])}</span>')
        end = token.end()
    return Markup("".join(parts)) + text[end:]


def facts(value: Value, most: int) -> list[tuple[str, str]]:
    """A value's first leaves, each with its path."""
    return list(islice(_leaves(value, ""), most))


def _leaves(value: Value, path: str) -> Iterator[tuple[str, str]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, join(path, key))
    elif path or value != {}:
        yield clipped(path, 60), clipped(value if isinstance(value, str) else json.dumps(value), 200)


def relative(moment: datetime) -> str:
    ms = (moment - datetime.now(UTC)).total_seconds() * 1000
    for size, unit in plain.TIME_UNITS[:-1]:
        if abs(ms) >= size:
            return f"in {ms / size:.0f} {unit}" if ms > 0 else f"{-ms / size:.0f} {unit} ago"
    return "in under a minute" if ms > 1_000 else "just now"
