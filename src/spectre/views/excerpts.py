"""The part of a value that a person is shown. Taking it costs no more for a large value than for a small one."""

import json
from collections import deque
from itertools import islice
from typing import NamedTuple

from spectre.errors import join
from spectre.values.portable import Value
from spectre.views.text import clipped, count

_LEAST_TEXT, _MOST_TEXT, _MEMBER_ROOM, _DEEPEST = 60, 2_000, 25, 12
_PARTS_LOOKED_AT, _LONGEST_PATH, _LONGEST_FACT = 500, 80, 300


class Remark(str):
    """It stands in an excerpt for what is not there. No value can imitate one."""

    __slots__ = ()


class Cut(NamedTuple):
    """A text's beginning, and how much of it is left out."""

    text: str
    rest: Remark


def excerpt(value: Value, room: int, depth: int = 0) -> Value:
    """About `room` characters of a value. Members share the room, so a long one cannot push out the keys after it."""
    if type(value) is str and len(value) > (kept := max(min(room, _MOST_TEXT), _LEAST_TEXT)):
        return Cut(value[:kept], Remark(f"{count(len(value) - kept, 'more character')}"))
    if not (value and isinstance(value, dict | list)):
        return value
    noun = "key" if isinstance(value, dict) else "item"
    if depth == _DEEPEST or room < _MEMBER_ROOM:
        return Remark(count(len(value), noun))
    shown = min(len(value), room // (_MEMBER_ROOM if isinstance(value, dict) else 4 * _MEMBER_ROOM) + 1)
    members = list(islice(value.values() if isinstance(value, dict) else value, shown))
    share = room // max(1, sum(map(_needs_room, members)))
    members = [excerpt(member, share, depth + 1) for member in members]
    rest = [Remark(count(len(value) - shown, f"more {noun}"))] if shown < len(value) else []
    if isinstance(value, list):
        return members + rest
    keys = [_key(key, number) for number, key in enumerate(islice(value, shown))]
    return dict(zip(keys, members, strict=True)) | dict.fromkeys(rest)


def _needs_room(value: Value) -> bool:
    return len(value) > _LEAST_TEXT if isinstance(value, str) else isinstance(value, dict | list)


def _key(key: str, number: int) -> str:
    return key if len(key) <= _LONGEST_FACT else f"{key[:_LONGEST_FACT]}… (key {number + 1})"


class Fact(NamedTuple):
    path: str
    text: str
    is_remark: bool = False


class Facts(NamedTuple):
    """A value as a flat list: those to show at once, and the others."""

    first: list[Fact]
    rest: list[Fact]


def facts(value: Value, most: int) -> Facts:
    """If not all fit, numbers go first and then the least nested, since an amount must not hide behind an address."""
    found: list[tuple[tuple[int, ...], Fact]] = []
    pending: deque[tuple[tuple[int, ...], str, Value]] = deque([] if value == {} else [((), "", value)])
    while pending:
        place, path, part = pending.popleft()
        room = _PARTS_LOOKED_AT - len(found) - len(pending)
        if not (part and isinstance(part, dict | list)):
            text = part if isinstance(part, str) and part else json.dumps(part)
            found.append((place, Fact(path, clipped(text, _LONGEST_FACT, "…"), isinstance(part, Remark))))
            continue
        shown = max(0, min(len(part), room if isinstance(part, dict) else room // 10))
        members = islice(part.items() if isinstance(part, dict) else enumerate(part), shown)
        for number, (key, member) in enumerate(members):
            inner = clipped(join(path, str(key)[:_LONGEST_PATH]), _LONGEST_PATH, "…")
            pending.append(((*place, number), inner, member))
        if shown < len(part):
            noun = "key" if isinstance(part, dict) else "item"
            found.append(
                ((*place, shown), Fact(path, count(len(part) - shown, f"more {noun}" if shown else noun), True))
            )
    ranked = sorted(found, key=lambda each: (len(each[0]) - 2 * _is_number(each[1].text), each[0]))
    first, rest = ([fact for _, fact in sorted(some)] for some in (ranked[:most], ranked[most:]))
    return Facts(first, rest)


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).isdecimal()
