"""Values, times and amounts as people read them."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice

from markupsafe import Markup, escape

from spectre.errors import join
from spectre.program.nodes import CallNode, Each, Fail, Node, Repeat, Wait
from spectre.values.portable import Value

_SHOWN_CHARACTERS = 20_000
_TOKEN = re.compile(r'(?P<key>"(?:[^"\\]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\]|\\.)*+"?)|(?P<literal>[-+.\w]+)')
_UNITS = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1_000, "s")]


def visible(text: str) -> str:
    """Control characters are spelled out, so that none can hide or reorder what someone is asked to approve."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in text)


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def highlighted(value: Value, length: int = _SHOWN_CHARACTERS) -> Markup:
    """Indented JSON, of which no more is built than is shown."""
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


def duration(ms: float | Decimal) -> str:
    for size, unit in _UNITS:
        if ms >= size:
            return f"{amount(round(float(ms) / size, 1 if ms < 10 * size else 0))} {unit}"
    return f"{ms:.0f} ms"


def amount(number: float | Decimal) -> str:
    return f"{Decimal(str(number)).normalize():,f}"


def relative(moment: datetime) -> str:
    ms = (moment - datetime.now(UTC)).total_seconds() * 1000
    for size, unit in _UNITS[:-1]:
        if abs(ms) >= size:
            return f"in {ms / size:.0f} {unit}" if ms > 0 else f"{-ms / size:.0f} {unit} ago"
    return "in under a minute" if ms > 1_000 else "just now"


def caption(node: Node) -> str:
    match node:
        case Each():
            return f"each {node.operation_ref}"
        case Repeat():
            return f"repeat, at most {node.max_iterations:,}"
        case Wait():
            return f"wait for {node.signal}" if node.signal else f"wait {duration(node.timeout_ms or 0)}"
        case Fail():
            return f"fail {node.reason}"
    return f"{node.kind} {node.operation_ref}" if isinstance(node, CallNode) else node.kind
