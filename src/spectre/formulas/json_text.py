"""`json.loads` and `json.dumps`."""

import json
import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from spectre.formulas.costs import CHARACTER, Survey
from spectre.formulas.failures import Refusal, refuse_options
from spectre.formulas.kinds import TOO_DEEP, TOO_LARGE_AN_INTEGER, ItemsView, Key, bounded
from spectre.values.meter import charge
from spectre.values.portable import MAX_DEPTH

_ALL_BUT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++', re.DOTALL)
_DEEPER = {"[": 1, "{": 1, "]": -1, "}": -1}


def _integer(digits: str) -> int:
    if len(digits) > 21:
        raise Refusal(TOO_LARGE_AN_INTEGER)
    return int(bounded(int(digits)))


def loads(s: Any, **options: Any) -> Any:
    refuse_options(options, "the text")
    if type(s) is str:
        charge(8_000 + len(s) * 50)
        opened = s.count("[") + s.count("{")
        charge((opened + s.count(",")) * 700)
        if (
            opened > MAX_DEPTH
            and max(accumulate(map(_DEEPER.__getitem__, _ALL_BUT_BRACKETS.sub("", s)), initial=0)) > MAX_DEPTH
        ):
            raise Refusal(TOO_DEEP)
    return json.loads(s, parse_int=_integer)


class _Unwrapped(dict[Any, Any]):
    """Shows the encoder a map's true keys, without hashing them."""

    def items(self) -> Iterable[tuple[Any, Any]]:  # type: ignore[override]
        return list(ItemsView(self))


def _unwrap(value: Any) -> Any:
    if type(value) is dict:
        return _Unwrapped({key: _unwrap(item) for key, item in value.items()})
    return [_unwrap(item) for item in value] if type(value) in (list, tuple) else value


def dumps(
    obj: Any,
    *,
    indent: Any = None,
    sort_keys: Any = False,
    ensure_ascii: Any = True,
    separators: Any = None,
    **options: Any,
) -> str:
    refuse_options(options, "indent, sort_keys, ensure_ascii and separators")
    if type(indent) not in (type(None), int, str):
        raise Refusal("indent must be an integer or a string")
    if separators is not None and not (
        type(separators) in (list, tuple) and len(separators) == 2 and all(type(text) is str for text in separators)
    ):
        raise Refusal("separators must be two strings")
    survey = Survey(obj)
    width = len(indent) if type(indent) is str else max(indent or 0, 0)
    padding = 2 * width * (survey.depth + 1) + sum(map(len, separators or ()))
    each = 2 * padding * CHARACTER
    if indent is not None:  # this takes an encoder that is written in Python
        each += 1_200 + 150 * survey.depth
    if Key in survey.kinds:
        each += 2_000
    ordering = survey.comparing() * survey.parts.bit_length() // 2 if sort_keys else 0
    charge(12_000 + survey.writing() + survey.parts * each + ordering)
    plain = _unwrap(obj) if Key in survey.kinds else obj
    return json.dumps(plain, indent=indent, sort_keys=sort_keys, ensure_ascii=ensure_ascii, separators=separators)
