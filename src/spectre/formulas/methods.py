"""The methods and attributes that a formula can use, by the exact type of their owner."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from operator import attrgetter
from typing import Any
from zoneinfo import ZoneInfo

from spectre.formulas import operators, times
from spectre.formulas.costs import gather, metered
from spectre.formulas.failures import Refusal, refuse_options
from spectre.formulas.kinds import Id, ItemsView, KeysView, OrderedSet, to_key
from spectre.formulas.operators import charge_scan, members_of
from spectre.formulas.text import STRING_METHODS
from spectre.formulas.time_formats import strftime
from spectre.values.meter import charge

Method = Callable[..., Any]


def _count(items: Any, wanted: Any, /) -> Any:
    charge_scan(items, wanted)
    return items.count(wanted)


def _index(items: Any, wanted: Any, /, *bounds: Any) -> int:
    charge_scan(items, wanted)
    try:
        return tuple(gather(items)).index(wanted, *bounds)  # a list's own method would write the value into its error
    except ValueError:
        raise ValueError("the value is not among the items") from None


def _combining(combine: operators.Operation) -> Method:
    def call(own: OrderedSet, /, *others: Any) -> OrderedSet:
        members = members_of(own)
        for other in others:
            members = combine(members_of(members), members_of(other))
        return OrderedSet(members)

    return call


def _is_disjoint(own: OrderedSet, other: Any, /) -> bool:
    return not any(to_key(item) in own.members for item in metered(other))


def _is_superset(own: OrderedSet, other: Any, /) -> bool:
    return all(to_key(item) in own.members for item in metered(other))


def _quantize(number: Decimal, /, exp: Any, rounding: Any = None, **options: Any) -> Decimal:
    refuse_options(options, "an exponent and a rounding")
    charge(1_500)
    return number.quantize(exp, rounding)


def _to_integral(number: Decimal, /, rounding: Any = None, **options: Any) -> Decimal:
    refuse_options(options, "a rounding")
    return number.to_integral_value(rounding)


def _of_decimals(cost: int, *methods: Method) -> dict[str, Method]:
    def charged(method: Method) -> Method:
        def call(*numbers: Any, **options: Any) -> Any:
            refuse_options(options, "arguments by position")
            charge(cost)
            return method(*numbers)

        return call

    return {method.__name__: charged(method) for method in methods}


def _named(*methods: Method) -> dict[str, Method]:
    return {method.__name__: method for method in methods}


def _of_times(*methods: Method) -> dict[str, Method]:
    """These take a bounded time, whatever they are given."""

    def charged(method: Method) -> Method:
        def call(*arguments: Any, **options: Any) -> Any:
            charge(4_000)
            return method(*arguments, **options)

        return call

    return {method.__name__: charged(method) for method in methods}


_OF_DATES = {**_of_times(date.weekday, date.isoweekday, date.toordinal), "strftime": strftime}
METHODS: dict[type, dict[str, Method]] = {
    str: STRING_METHODS,
    list: {"count": _count, "index": _index, "copy": lambda items, /: gather(items)},
    tuple: {"count": _count, "index": _index},
    dict: {
        "get": lambda own, key, default=None, /: own.get(to_key(key), default),
        "keys": lambda own, /: KeysView(own),
        "values": dict.values,
        "items": lambda own, /: ItemsView(own),
        "copy": lambda own, /: own,  # nothing is ever changed, so a copy could not be told from it
    },
    OrderedSet: {
        "union": _combining(operators.union),
        "intersection": _combining(operators.intersection),
        "difference": _combining(operators.difference),
        "symmetric_difference": lambda own, other, /: _combining(operators.symmetric_difference)(own, other),
        "issubset": lambda own, other, /: not operators.difference(members_of(own), members_of(other)),
        "issuperset": _is_superset,
        "isdisjoint": _is_disjoint,
        "copy": lambda own, /: own,
    },
    KeysView: {"isdisjoint": _is_disjoint},
    float: _named(float.is_integer),
    Decimal: {
        "quantize": _quantize,
        "to_integral_value": _to_integral,
        "to_integral": _to_integral,
        **_of_decimals(1_500, Decimal.scaleb, Decimal.copy_abs, Decimal.copy_negate, Decimal.copy_sign),
        **_of_decimals(1_500, Decimal.adjusted, Decimal.is_infinite, Decimal.compare, Decimal.min, Decimal.max),
        **_of_decimals(100_000, Decimal.sqrt),
        **_named(Decimal.normalize, Decimal.is_zero, Decimal.is_finite, Decimal.is_nan, Decimal.is_signed),
    },
    date: {**_OF_DATES, **_of_times(date.isoformat, date.replace)},
    datetime: {
        **_OF_DATES,
        **_of_times(datetime.isoformat, datetime.replace, datetime.date, datetime.time, datetime.timetz),
        **_of_times(datetime.utcoffset, datetime.dst, datetime.tzname, times.astimezone, times.timestamp),
    },
    time: {**_of_times(time.isoformat, time.replace, time.utcoffset, time.tzname), "strftime": strftime},
    timedelta: _of_times(timedelta.total_seconds),
}
METHOD_NAMES = sorted({name for methods in METHODS.values() for name in methods})
ITERATING_METHODS = {"join", *METHODS[OrderedSet]} - {"copy"}
"""These do nothing with their arguments but loop over them."""
INSTEAD_OF_METHOD = {
    "append": "write items + [item]",
    "extend": "write items + more",
    "insert": "write items[:i] + [item] + items[i:]",
    "sort": "write sorted(items)",
    "reverse": "write items[::-1]",
    "pop": "read items[-1] or x.get(key), and keep the rest with a slice or a comprehension",
    "remove": "write [x for x in items if x != item]",
    "add": "write members | {item}",
    "update": "write a | b",
    "setdefault": "write x.get(key, default)",
    "format": 'write an f-string, as in f"Dear {name}"',
    "encode": "formulas have no bytes",
    "isocalendar": "write int(day.strftime('%V')) for the week, and '%G' for its year",
    "format_map": 'write an f-string, as in f"Dear {row.name}"',
    "translate": "write replace(), or ''.join(c for c in text if test)",
    "expandtabs": "write replace()",
    "popitem": "take the last key with list(x)[-1]",
    "difference_update": "write a - set(b)",
    "intersection_update": "write a & set(b)",
    "symmetric_difference_update": "write a ^ set(b)",
    "as_tuple": "write x == round(x, 2) to test a Decimal's places",
    "most_common": "write sorted(counts.items(), key=lambda pair: -pair[1])",
    **dict.fromkeys(["ln", "log10", "exp"], "write math.log(x), math.log10(x) or math.exp(x)"),
    **dict.fromkeys(["ctime", "timetuple"], "write strftime(), or read the fields"),
}


def _fields(*names: str) -> dict[str, Callable[[Any], Any]]:
    return {name: attrgetter(name) for name in names}


_DAY, _HOUR = _fields("year", "month", "day"), _fields("hour", "minute", "second", "microsecond", "tzinfo", "fold")
ATTRIBUTES: dict[type, dict[str, Callable[[Any], Any]]] = {
    date: _DAY,
    datetime: _DAY | _HOUR,
    time: _HOUR,
    timedelta: _fields("days", "seconds", "microseconds"),
    ZoneInfo: _fields("key"),
    Id: _fields("hex"),
}


@cache
def names_in_python(kind: type) -> frozenset[str]:
    if kind is Id:
        return frozenset(["int", "bytes", "bytes_le", "fields", "node", "time", "urn", "variant", "version"])
    originals: dict[type, type] = {OrderedSet: set, KeysView: type({}.keys()), ItemsView: type({}.items())}
    return frozenset(dir(originals.get(kind, kind)))


def _lacking(owner: Any, name: str) -> Exception:
    kind: type = type(owner)
    if name in names_in_python(kind):
        return Refusal("a method must be called" if name in METHODS.get(kind, ()) else "formulas do not have it here")
    return AttributeError(f"'{kind.__name__}' object has no attribute '{name[:80]}'")


def method_of(owner: Any, name: str) -> Method:
    try:
        return METHODS[type(owner)][name]
    except KeyError:
        raise _lacking(owner, name) from None


def attribute_of(owner: Any, name: str) -> Any:
    """Of anything but a map."""
    try:
        return ATTRIBUTES[type(owner)][name](owner)
    except KeyError:
        raise _lacking(owner, name) from None
