"""How a formula's value leaves it, as a portable value."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from spectre.errors import Invalid
from spectre.formulas.costs import gather
from spectre.formulas.failures import Refusal
from spectre.formulas.kinds import MAX_VALUE_DEPTH, TOO_DEEP, Id, ItemsView, Key, KeysView, OrderedSet, ValuesView
from spectre.values.meter import charge, charged
from spectre.values.portable import Value, measure

SUBJECT = "the formula's value"
_SCALARS = frozenset([str, int, float, bool, type(None)])
_LISTS = frozenset([list, tuple, range, OrderedSet, KeysView, ValuesView, ItemsView])


def to_portable(value: Any) -> Value:
    """What is portable already is not copied. Raises `Invalid` for a value that is past a limit."""
    if _why_not_portable(value) is None:
        return value
    converted = _convert(value, MAX_VALUE_DEPTH)
    if reason := _why_not_portable(converted):
        raise Refusal(reason)
    return converted


def to_timeout(value: Any) -> Value:
    """A timedelta as milliseconds, rounded up so that a wait never ends early. Anything else leaves as usual."""
    if type(value) is not timedelta:
        return to_portable(value)
    milliseconds, rest = divmod(value, timedelta(milliseconds=1))
    return milliseconds + 1 if rest else milliseconds


def _why_not_portable(value: Any) -> str | None:
    try:
        measure(value, SUBJECT)
    except Invalid as error:
        if error.code != "not_portable":
            raise
        return error.problems[0].message
    return None


def _convert(value: Any, depth: int) -> Value:
    kind = type(value)
    if kind in _SCALARS:
        return value
    if not depth:
        raise Refusal(TOO_DEEP)
    charge(2_000)
    if kind is dict:
        converted = {key: _convert(item, depth - 1) for key, item in charged(value.items(), 300)}
        if Key in map(type, converted):
            raise Refusal("a map's keys must be strings when it leaves a formula; put str() around the key")
        return converted
    if kind in _LISTS:
        return [_convert(item, depth - 1) for item in charged(gather(value), 150)]
    if kind is datetime or kind is time:
        charge(3_000)
        return _time_text(value)
    if kind is Decimal and not value.is_finite():
        raise Refusal("a Decimal must be finite when it leaves a formula")
    if kind is Decimal or kind is date or kind is Id:
        charge(800)
        return str(value)
    if kind is timedelta:
        raise Refusal("a timedelta can only leave a formula as a timeout; use its total_seconds() or days")
    raise Refusal("a zone cannot leave a formula; put str() around it")


def _time_text(value: datetime | time) -> str:
    """As pydantic writes it, with Z for UTC."""
    text, offset = value.isoformat(), value.utcoffset()
    if offset is None:
        return text
    if offset % timedelta(minutes=1):
        raise Refusal("a time's offset must be whole minutes when it leaves a formula; convert it to UTC")
    return text if offset else text.removesuffix("+00:00") + "Z"
