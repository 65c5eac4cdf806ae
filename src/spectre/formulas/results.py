"""How a formula's value leaves it, as a portable value."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from spectre.formulas.costs import Survey, gather
from spectre.formulas.failures import Refusal
from spectre.formulas.kinds import Id, ItemsView, Key, KeysView, OrderedSet, ValuesView
from spectre.values.meter import charge
from spectre.values.portable import Value

_PORTABLE = frozenset([str, int, float, bool, type(None), list, dict])
_LISTS = frozenset([list, tuple, range, OrderedSet, KeysView, ValuesView, ItemsView])
MEASURING = 300
"""To measure one part of a result."""


def to_portable(value: Any) -> Value:
    """What is portable already is not copied. `measure` has yet to check the result."""
    if type(value) in _PORTABLE and type(value) not in (list, dict):
        return value
    survey = Survey(value)
    charge(survey.parts * MEASURING)
    if survey.kinds.keys() <= _PORTABLE:
        return value
    charge(survey.parts * 200)
    return _convert(value)


def _convert(value: Any) -> Value:
    kind = type(value)
    if kind is dict:
        charge(1_000)
        if Key in map(type, value):
            raise Refusal("a map's keys must be strings when it leaves a formula; put str() around the key")
        return {key: _convert(item) for key, item in value.items()}
    if kind in _LISTS:
        charge(1_000 + (len(value) * MEASURING if kind is range else 0))
        return [_convert(item) for item in gather(value)]
    if kind in _PORTABLE:
        return value
    charge(4_000)
    if kind is datetime or kind is time:
        return _time_text(value)
    if kind is Decimal and not value.is_finite():
        raise Refusal("a Decimal must be finite when it leaves a formula")
    if kind is Decimal or kind is date or kind is Id:
        return str(value)
    if kind is timedelta:
        raise Refusal("a timedelta can only leave a formula as a timeout; use its total_seconds() or days")
    raise Refusal("a zone cannot leave a formula; put str() around it")


def _time_text(value: datetime | time) -> str:
    """As pydantic writes it: Z for UTC, and an offset in whole minutes."""
    text, offset = value.isoformat(), value.utcoffset()
    if offset is None:
        return text
    if offset % timedelta(minutes=1):
        raise Refusal("a time's offset must be whole minutes when it leaves a formula; convert it to UTC")
    return text if offset else text.removesuffix("+00:00") + "Z"


def to_timeout(value: Any) -> Value:
    """A timedelta as milliseconds, rounded up so that a wait never ends early. Anything else leaves as usual."""
    if type(value) is not timedelta:
        return to_portable(value)
    milliseconds, rest = divmod(value, timedelta(milliseconds=1))
    return milliseconds + 1 if rest else milliseconds
