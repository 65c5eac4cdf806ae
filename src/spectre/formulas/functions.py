"""The functions, constants and classes that a formula can name."""

import decimal
import math
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from spectre.formulas import iterators, json_text, mathematics, times
from spectre.formulas.costs import ENTRY, Survey, digits_cost, gather, metered
from spectre.formulas.failures import Refusal
from spectre.formulas.kinds import MAX_DECIMAL_DIGITS, Id, KeysView, OrderedSet, bounded, to_key
from spectre.formulas.operators import BINARY, add, greater, less, members_of, quotient_and_remainder
from spectre.formulas.surroundings import Surroundings
from spectre.formulas.text import CONVERSIONS, STRING_METHODS, formatted, to_text
from spectre.formulas.time_formats import strptime
from spectre.values.meter import charge

_MAX_NUMBER_TEXT = 400
_ABSENT: Any = object()


class Function(Struct, frozen=True):
    run: Callable[..., Any]
    cost: int = 2_000
    """Of a call. `run` itself charges for whatever depends on its arguments."""
    iterates: Literal["none", "first", "only", "all"] = "none"
    """Which of its positional arguments it does nothing with but loop over."""
    lazy: bool = False
    """It gives an iterator."""
    takes_key: bool = False
    takes_surroundings: bool = False


def _str(object: Any = "", *others: Any, **options: Any) -> str:
    if others or options:
        raise TypeError("str() decodes only bytes")
    return to_text(object)


def _charge_number_text(value: Any) -> None:
    if type(value) is str:
        if len(value) > _MAX_NUMBER_TEXT:
            raise Refusal(f"the text of a number may have at most {_MAX_NUMBER_TEXT} characters")
        charge(len(value) * 200)
    elif type(value) is Decimal:
        charge(6_000)


def _number(convert: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        if arguments:
            _charge_number_text(arguments[0])
        return convert(*arguments, **options)

    return call


def _decimal(value: Any = "0", context: Any = None) -> Decimal:
    if context is not None or type(value) in (list, tuple):
        raise Refusal("Decimal() takes one number or text")
    _charge_number_text(value)
    if type(value) is float:
        charge(digits_cost(value))
    number = Decimal(value)
    if number.is_snan():
        raise Refusal("formulas have no signalling NaN")
    if (
        len(text := str(number)) > MAX_DECIMAL_DIGITS
        and sum(map(str.isdigit, text.partition("E")[0])) > MAX_DECIMAL_DIGITS
    ):
        raise Refusal(f"a Decimal may have at most {MAX_DECIMAL_DIGITS} digits")
    return number


def _round(number: Any, ndigits: Any = None) -> Any:
    if type(ndigits) is int:
        if isinstance(number, int) and ndigits < -_MAX_NUMBER_TEXT:
            return 0  # Python would first raise ten to that power
        charge(min(abs(ndigits), _MAX_NUMBER_TEXT) * 60)
    charge(digits_cost(number) if type(number) is float else 2_000)
    return round(number, ndigits)


def _extreme(beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def call(*arguments: Any, key: Any = None, default: Any = _ABSENT) -> Any:
        if not arguments or (len(arguments) > 1 and default is not _ABSENT):
            raise TypeError("it takes one collection and perhaps a default, or several values")
        best, best_rank = default, _ABSENT
        for item in metered(arguments[0] if len(arguments) == 1 else arguments):
            rank = item if key is None else key(item)
            if best_rank is _ABSENT or beats(rank, best_rank):
                best, best_rank = item, rank
        if best is _ABSENT:
            raise ValueError("there are no items, and no default")
        return best

    return call


def _sum(items: Any, /, start: Any = 0) -> Any:
    if type(start) not in (list, tuple):
        return sum(_addends(metered(items)), start)
    for item in metered(items):
        start = add(start, item)
    return start


def _addends(items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        if type(item) is not int and type(item) is not float:
            charge(1_000)
        yield item


def _next(items: Any, default: Any = _ABSENT, /) -> Any:
    if (item := next(items, default)) is _ABSENT:
        raise Refusal("there is no item; give next() a default, as in next((x for x in items if test), None)")
    return item


def _sorted(items: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    values = gather(items)
    if not isinstance(reverse, int) or abs(reverse) >= 2**31:
        raise Refusal("reverse must be True or False")
    ranks = values if key is None else [key(value) for value in values]
    if len(values) < 2:
        return values
    survey = Survey(ranks)
    # Each rank is in about log n comparisons, and to order two lists Python compares them again at each level.
    charge(survey.comparing() * survey.depth * len(values).bit_length() + len(values) * 300)
    order = sorted(range(len(values)), key=ranks.__getitem__, reverse=bool(reverse))
    return [values[position] for position in order]


def _reversed(value: Any, /) -> Iterator[Any]:
    return metered(reversed(KeysView(value) if type(value) is dict else value))


def _enumerate(iterable: Any, start: Any = 0) -> Iterator[Any]:
    if type(start) is int and start >= 2**63:
        raise Refusal("enumerate() must start below 2 ** 63")
    return enumerate(metered(iterable), start)


def _zip(*iterables: Any, strict: Any = False) -> Iterator[Any]:
    charge(len(iterables) * 1_500)
    return zip(*map(metered, iterables), strict=strict)


def _dict(pairs: Any = (), /, **entries: Any) -> dict[Any, Any]:
    if type(pairs) is dict:
        return members_of(pairs) | entries
    result = {}
    for pair in metered(pairs):
        charge(3 * ENTRY)
        if len(items := gather(pair)) != 2:
            raise ValueError("each item must be a key and a value")
        result[to_key(items[0])] = items[1]
    return result | entries


def _fromkeys(keys: Any, value: Any = None, /) -> dict[Any, Any]:
    return dict.fromkeys(members_of(keys), value)


def _format(value: Any, spec: Any = "", /) -> str:
    if type(spec) is not str:
        raise TypeError("a format must be a string")
    return formatted(value, spec)


def _chr(code: Any, /) -> str:
    if type(code) is int and (0xD800 <= code <= 0xDFFF or abs(code) >= 2**31):
        raise Refusal("no character has this code")
    return chr(code)


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is not None:
        raise Refusal("pow() takes no modulus here; write a ** b % m")
    return BINARY["**"](base, exp)


def _uuid4(surroundings: Surroundings, /) -> Id:
    return Id(surroundings.next_id())


def _on_strings(name: str) -> Function:
    def call(text: Any, /, *arguments: Any) -> Any:
        if type(text) is not str:
            raise TypeError(f"str.{name}() takes a string, not a {type(text).__name__}")
        return STRING_METHODS[name](text, *arguments)

    return Function(call)


FUNCTIONS: dict[str, Function] = {
    "len": Function(len, 900),
    "bool": Function(bool, 900),
    "abs": Function(abs, 1_100),
    "str": Function(_str, 1_100),
    "int": Function(_number(int)),
    "float": Function(_number(float)),
    "round": Function(_round),
    "pow": Function(_pow),
    "repr": Function(lambda value, /: CONVERSIONS["r"](value)),
    "format": Function(_format),
    "ord": Function(ord),
    "chr": Function(_chr),
    "divmod": Function(lambda a, b, /: tuple(map(bounded, quotient_and_remainder(a, b)))),
    "min": Function(_extreme(less), 2_000, "only", takes_key=True),
    "max": Function(_extreme(greater), 2_000, "only", takes_key=True),
    "sum": Function(_sum, 2_000, "first"),
    "any": Function(lambda items, /: any(metered(items)), iterates="first"),
    "all": Function(lambda items, /: all(metered(items)), iterates="first"),
    "next": Function(_next, iterates="first"),
    "sorted": Function(_sorted, 5_000, "first", takes_key=True),
    "reversed": Function(_reversed, lazy=True),
    "range": Function(range),
    "enumerate": Function(_enumerate, iterates="first", lazy=True),
    "zip": Function(_zip, iterates="all", lazy=True),
    "list": Function(lambda items=(), /: gather(items), iterates="first"),
    "tuple": Function(lambda items=(), /: tuple(gather(items)), iterates="first"),
    "dict": Function(_dict, 2_000, "first"),
    "dict.fromkeys": Function(_fromkeys, 2_000, "first"),
    "set": Function(lambda items=(), /: OrderedSet(members_of(items)), 2_000, "first"),
    "math.floor": Function(_number(math.floor)),
    "math.ceil": Function(_number(math.ceil)),
    **{name: Function(run) for name, run in mathematics.OF_NUMBERS.items()},
    **{name: Function(run, 3_000, "first") for name, run in mathematics.OF_COLLECTIONS.items()},
    **{name: Function(run, 4_000, "first", lazy=True) for name, run in iterators.OF_THE_FIRST.items()},
    **{name: Function(run, 4_000, "all", lazy=True) for name, run in iterators.OF_ALL.items()},
    "json.loads": Function(json_text.loads),
    "json.dumps": Function(json_text.dumps),
    "uuid4": Function(_uuid4, 5_000, takes_surroundings=True),
    "Decimal": Function(_decimal, 3_500),
    "datetime": Function(datetime),
    "datetime.now": Function(times.now, 5_000, takes_surroundings=True),
    "datetime.today": Function(lambda around, /: times.now(around), 5_000, takes_surroundings=True),
    "datetime.utcnow": Function(times.utcnow, 6_000, takes_surroundings=True),
    "datetime.fromisoformat": Function(times.from_text(datetime.fromisoformat)),
    "datetime.fromtimestamp": Function(times.fromtimestamp, 5_000),
    "datetime.strptime": Function(strptime),
    "datetime.combine": Function(datetime.combine),
    "date": Function(date),
    "date.today": Function(times.today, 5_000, takes_surroundings=True),
    "date.fromisoformat": Function(times.from_text(date.fromisoformat)),
    "date.fromordinal": Function(date.fromordinal),
    "date.fromisocalendar": Function(date.fromisocalendar),
    "time": Function(time),
    "time.fromisoformat": Function(times.from_text(time.fromisoformat)),
    "timedelta": Function(timedelta, 3_000),
    "timezone": Function(times.fixed_zone, 3_000),
    "ZoneInfo": Function(times.named_zone, 3_000),
    **{
        f"str.{name}": _on_strings(name)
        for name in ("lower", "upper", "casefold", "strip", "title", "split", "isdigit")
    },
}
LAZY = frozenset(name for name, function in FUNCTIONS.items() if function.lazy)
CONSTANTS: dict[str, Any] = {
    "UTC": UTC,
    "timezone.utc": UTC,
    "math.inf": math.inf,
    "math.pi": math.pi,
    "math.e": math.e,
    "date.min": date.min,
    "date.max": date.max,
    "datetime.min": datetime.min,
    "datetime.max": datetime.max,
    "time.min": time.min,
    "time.max": time.max,
    "ROUND_CEILING": decimal.ROUND_CEILING,
    "ROUND_DOWN": decimal.ROUND_DOWN,
    "ROUND_FLOOR": decimal.ROUND_FLOOR,
    "ROUND_HALF_DOWN": decimal.ROUND_HALF_DOWN,
    "ROUND_HALF_EVEN": decimal.ROUND_HALF_EVEN,
    "ROUND_HALF_UP": decimal.ROUND_HALF_UP,
    "ROUND_UP": decimal.ROUND_UP,
    "ROUND_05UP": decimal.ROUND_05UP,
}
CLASSES: dict[str, type] = {
    **{kind.__name__: kind for kind in (str, int, float, bool, list, tuple, dict)},
    **{kind.__name__: kind for kind in (Decimal, datetime, date, time, timedelta)},
    "set": OrderedSet,
}
INSTEAD_OF_NAME = {
    "true": "write True",
    "false": "write False",
    "null": "write None",
    "now": "write datetime.now()",
    "today": "write date.today()",
    "time.time": "write datetime.now().timestamp()",
    "uuid": "write uuid4()",
    "random": "use uuid4() for an id, or an operation for chance",
    "re": "use the methods of strings, such as split, startswith and replace",
    "map": "write a comprehension, as in [f(x) for x in items]",
    "filter": "write a comprehension, as in [x for x in items if test]",
    "type": "write isinstance(x, str)",
    "getattr": "write x.get('key', default)",
    "hasattr": "write 'key' in x",
    "frozenset": "write set(...)",
    "itertools.groupby": "group in a dict, as in {k: [x for x in items if x.kind == k] for k in kinds}",
    "itertools.batched": "write [items[i : i + n] for i in range(0, len(items), n)]",
    "itertools": "write a comprehension",
    "math": "compute it with arithmetic, ** and round",
    "statistics": "compute it with sum, len and sorted",
    "str": "call the method on the string, as in key=lambda x: x.lstrip()",
}
