"""Putting a host's text into Python source, where it must stay text."""

import json
from keyword import iskeyword
from unicodedata import is_normalized

from spectre.values.portable import Value
from spectre.views.text import printable

INDENT = "    "


def is_plain_name(name: str) -> bool:
    """Python reads it as written. It folds some letters, and renames what begins with two underscores in a class."""
    return name.isidentifier() and not iskeyword(name) and is_normalized("NFKC", name) and not name.startswith("__")


def literal(value: Value) -> str:
    """A JSON value as Python, on one line."""
    return printable(json.dumps(value, ensure_ascii=False)) if isinstance(value, str) else repr(value)


def indented(lines: list[str]) -> list[str]:
    return [line and INDENT + line for line in lines]


def docstring(text: str, quote: str = '"') -> list[str]:
    """The lines of a string that holds the text. Indent them, or a type checker may take one for a directive."""
    escaped = text.strip().replace("\r\n", "\n").replace("\\", "\\\\")
    if escaped.endswith(quote):
        escaped += " "
    fence = quote * 3
    lines = [printable(line) for line in escaped.replace(fence, f"\\{quote}" * 3).split("\n")]
    return [f"{fence}{lines[0]}{fence}"] if len(lines) == 1 else [fence + lines[0], *lines[1:], fence]
