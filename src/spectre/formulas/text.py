"""Values as text, and the methods of strings."""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from spectre.formulas.costs import CHARACTER, COPY, Survey, charge_search, digits_cost, gather
from spectre.formulas.failures import Refusal
from spectre.formulas.time_formats import strftime
from spectre.values.meter import charge

_PIECE = 300  # to make one of the strings that a text is split into
_MAX_SPEC = 64
_NUMBER = re.compile(r"\d+")


def _writer(write: Callable[[Any], str]) -> Callable[[Any], str]:
    def written(value: Any) -> str:
        kind = type(value)
        if kind is str and write is str:
            return str(value)
        charge(500 if kind is int else digits_cost(value) if kind is float else 2_000 + Survey(value).writing())
        return write(value)

    return written


to_text = _writer(str)
CONVERSIONS = {"s": to_text, "r": _writer(repr), "a": _writer(ascii)}


def formatted(value: Any, spec: str) -> str:
    """What an f-string makes of a field."""
    if not spec:
        return to_text(value)
    kind = type(value)
    if kind is date or kind is datetime or kind is time:
        return strftime(value, spec)
    if kind not in (str, int, bool, float, Decimal):
        raise TypeError(f"a {kind.__name__} takes no format")
    if len(spec) > _MAX_SPEC:
        raise Refusal(f"a format may have at most {_MAX_SPEC} characters")
    if spec.endswith("n") and kind is not str:
        raise Refusal("the format n depends on the locale; write , or _ to group digits")
    size = sum(map(int, _NUMBER.findall(spec)))  # the width and the precision
    own = len(value) * CHARACTER if kind is str else digits_cost(value) if kind is float else 3_000
    charge(4_000 + own + size * 100)
    return format(value, spec)


def _linear(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(text: str, /, *arguments: Any) -> Any:
        # A change of case works in a buffer of twelve bytes a character, and one character may become three.
        charge(len(text) * (3 * CHARACTER if text.isascii() else 80))
        return method(text, *arguments)

    return call


def _searching(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(text: str, part: Any, /, *bounds: Any) -> Any:
        charge_search(text, part)
        return method(text, part, *bounds)

    return call


def _partitioning(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(text: str, separator: Any, /) -> Any:
        charge_search(text, separator)
        charge(len(text) * CHARACTER)
        return method(text, separator)

    return call


def _stripping(method: Callable[..., str]) -> Callable[..., str]:
    def call(text: str, characters: Any = None, /) -> str:
        charge((len(text) + 1) * (CHARACTER + (2 * len(characters) if type(characters) is str else 0)))
        return method(text, characters)

    return call


def _matching(method: Callable[..., bool]) -> Callable[..., bool]:
    def call(text: str, ends: Any, /, *bounds: Any) -> bool:
        if type(ends) is tuple:
            charge(len(ends) * 3 * COPY)
        charge(2 * sum(len(end) for end in (ends if type(ends) is tuple else [ends]) if type(end) is str))
        return method(text, ends, *bounds)

    return call


def _padding(method: Callable[..., str]) -> Callable[..., str]:
    def call(text: str, width: Any, /, *fill: Any) -> str:
        charge(max(len(text), width if type(width) is int else 0) * CHARACTER)
        return method(text, width, *fill)

    return call


def _occurrences(text: str, part: Any, most: Any) -> int:
    """Charges for finding them twice: once here, and once in the method."""
    charge_search(text, part)
    charge_search(text, part)
    count = text.count(part) if type(part) is str else len(text) // 2
    return min(count, most) if isinstance(most, int) and most >= 0 else count


def _splitting(method: Callable[..., list[str]]) -> Callable[..., list[str]]:
    def call(text: str, /, sep: Any = None, maxsplit: Any = -1) -> list[str]:
        charge(len(text) * CHARACTER + (_occurrences(text, sep, maxsplit) + 1) * _PIECE)
        return method(text, sep, maxsplit)

    return call


def _splitlines(text: str, /, keepends: Any = False) -> list[str]:
    charge(1_500 + len(text) * 3 * CHARACTER)
    charge((sum(map(text.count, "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029")) + 1) * _PIECE)
    return text.splitlines(keepends)


def _replace(text: str, old: Any, new: Any, /, count: Any = -1) -> str:
    if type(old) is str and type(new) is str:
        charge(len(text) * CHARACTER + _occurrences(text, old, count) * (COPY + len(new) * CHARACTER))
    return text.replace(old, new, count)


def join(separator: str, items: Any, /) -> str:
    texts = gather(items)
    charge(1_500 + len(texts) * 3 * COPY)
    charge((len(texts) * len(separator) + sum(len(text) for text in texts if type(text) is str)) * CHARACTER)
    return separator.join(texts)


def _named(wrap: Callable[[Any], Callable[..., Any]], *methods: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {method.__name__: wrap(method) for method in methods}


STRING_METHODS: dict[str, Callable[..., Any]] = {
    **_named(_linear, str.lower, str.upper, str.casefold, str.title, str.capitalize, str.swapcase),
    **_named(_linear, str.isalnum, str.isalpha, str.isascii, str.isdecimal, str.isdigit, str.isnumeric, str.isspace),
    **_named(_linear, str.islower, str.isupper, str.istitle, str.isidentifier, str.isprintable),
    **_named(_linear, str.removeprefix, str.removesuffix),
    **_named(_searching, str.find, str.rfind, str.index, str.rindex, str.count),
    **_named(_partitioning, str.partition, str.rpartition),
    **_named(_stripping, str.strip, str.lstrip, str.rstrip),
    **_named(_matching, str.startswith, str.endswith),
    **_named(_padding, str.center, str.ljust, str.rjust, str.zfill),
    **_named(_splitting, str.split, str.rsplit),
    "splitlines": _splitlines,
    "replace": _replace,
    "join": join,
}
