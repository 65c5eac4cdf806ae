"""What each function and method takes and gives. A signature may allow more than the evaluator does, and never less.

A parameter is its types, after `name:` if it can be a keyword, and before `?` if it can be left out. `*` stands for any
further arguments, and `**` for any further keywords. The result `...` is worked out in `calls`.
"""

from typing import NamedTuple

from spectre.analysis.formulas.python_types import (
    EVERY_TYPE,
    HASHABLE,
    INTEGERS,
    ITERABLES,
    NUMBERS,
    SCALAR,
    ZONES,
    Types,
    collection,
    described,
    written_out,
)
from spectre.analysis.shapes import ANY, INTEGER, STRING, Shape, Shapes
from spectre.values.meter import uncounted


class Parameter(NamedTuple):
    name: str
    types: Types
    description: str
    required: bool


class Signature(NamedTuple):
    parameters: list[Parameter]
    more_arguments: bool
    more_keywords: bool
    result: Shape | None


_GROUPS: dict[str, tuple[Types, str]] = {
    "any": (EVERY_TYPE, "anything"),
    "int": (INTEGERS, "an int"),
    "real": (INTEGERS | {"float"}, "an int or a float"),
    "number": (NUMBERS, "a number"),
    "iterable": (ITERABLES, "a collection"),
    "key": (HASHABLE, "a key"),
    "date": (frozenset(["date", "datetime"]), "a date"),
    "zone": (ZONES | {"None"}, "a zone, such as UTC or ZoneInfo('Europe/Berlin')"),
}
_shapes = Shapes(10**9)
with uncounted():
    _RESULTS = SCALAR | {
        "any": ANY,
        "range": collection(_shapes, ["range"], INTEGER),
        "iterator": collection(_shapes, ["iterator"], ANY),
        "strings": collection(_shapes, ["list"], STRING),
        "three_strings": written_out(_shapes, ["tuple"], [STRING] * 3),
    }


def _parameter(text: str) -> Parameter:
    name, _, names = text.removesuffix("?").rpartition(":")
    groups = [_GROUPS.get(each) or (frozenset([each]), described([each])) for each in names.split("|")]
    types = frozenset().union(*(group for group, _ in groups))
    return Parameter(name, types, " or ".join(words for _, words in groups), not text.endswith("?"))


def _result(text: str) -> Shape:
    with uncounted():
        return _shapes.union(*(_RESULTS[name] for name in text.split("|")))


def _table(rows: dict[str, str]) -> dict[str, Signature]:
    table: dict[str, Signature] = {}
    for names, text in rows.items():
        *taken, _, result = text.split()
        parameters = [_parameter(each) for each in taken if not each.startswith("*")]
        signature = Signature(parameters, "*" in taken, "**" in taken, None if result == "..." else _result(result))
        table |= dict.fromkeys(names.split(), signature)
    return table


_DAY = "year:int? month:int? day:int?"
_CLOCK = "hour:int? minute:int? second:int? microsecond:int? tzinfo:zone? fold:int?"
# Where Python takes True for "leave it as it is".
_NEW_CLOCK = _CLOCK.replace("zone", "zone|bool")
_SPAN = "days:real? seconds:real? microseconds:real? milliseconds:real? minutes:real? hours:real? weeks:real?"

FUNCTIONS = _table(
    {
        "len": "iterable -> int",
        "bool": "any? -> bool",
        "abs": "number|timedelta -> ...",
        "str": "object:any? -> str",
        "int": "number|str? base:int? -> int",
        "float": "number|str? -> float",
        "round": "number:number ndigits:int|None? -> ...",
        "pow": "base:any exp:any mod:any? -> any",
        "repr": "any -> str",
        "format": "any str? -> str",
        "ord": "str -> int",
        "chr": "int -> str",
        "divmod": "any any -> ...",
        "min max": "any * key:any? default:any? -> ...",
        "sum": "iterable start:any? -> ...",
        "any all": "iterable -> bool",
        "next": "iterable any? -> ...",
        "sorted": "iterable key:any? reverse:int? -> ...",
        "reversed": "iterable -> ...",
        "range": "int int? int? -> range",
        "enumerate": "iterable:iterable start:int? -> ...",
        "zip": "* strict:any? -> ...",
        "list tuple set": "iterable? -> ...",
        "dict": "iterable? ** -> ...",
        "dict.fromkeys": "iterable any? -> ...",
        "math.floor math.ceil math.trunc": "number -> int",
        "math.sqrt math.exp math.log2 math.log10 math.fabs math.radians math.degrees": "number -> float",
        "math.sin math.cos math.tan math.asin math.acos": "number -> float",
        "math.log": "number number? -> float",
        "math.pow math.copysign math.atan2": "number number -> float",
        "math.hypot": "number? * -> float",
        "math.gcd": "int? * -> int",
        "math.isclose": "a:number b:number rel_tol:number? abs_tol:number? -> bool",
        "math.isfinite math.isinf math.isnan": "number -> bool",
        "math.prod": "iterable start:any? -> any",
        "math.fsum statistics.fmean": "iterable -> float",
        "statistics.mean statistics.median statistics.stdev statistics.pstdev": "iterable -> any",
        "itertools.chain itertools.product": "iterable? * -> iterator",
        "itertools.chain.from_iterable itertools.pairwise": "iterable -> iterator",
        "itertools.zip_longest": "iterable? * fillvalue:any? -> iterator",
        "itertools.islice": "iterable int|None int|None? int|None? -> iterator",
        "itertools.combinations": "iterable:iterable r:int -> iterator",
        "itertools.accumulate": "iterable:iterable func:None? initial:any? -> iterator",
        "json.loads": "s:str ** -> any",
        "json.dumps": "obj:any ** -> str",
        "uuid4": "-> UUID",
        "Decimal": "value:number|str? context:None? -> Decimal",
        "datetime": f"{_DAY.replace('?', '')} {_CLOCK} -> datetime",
        "datetime.now": "tz:zone? -> datetime",
        "datetime.today datetime.utcnow": "-> datetime",
        "datetime.fromisoformat": "str -> datetime",
        "datetime.fromtimestamp": "timestamp:real tz:zone? -> datetime",
        "datetime.strptime": "str str -> datetime",
        "datetime.combine": "date:date time:time tzinfo:zone? -> datetime",
        "date": f"{_DAY.replace('?', '')} -> date",
        "date.today": "-> date",
        "date.fromisoformat": "str -> date",
        "date.fromordinal": "int -> date",
        "date.fromisocalendar": "year:int week:int day:int -> date",
        "time": f"{_CLOCK} -> time",
        "time.fromisoformat": "str -> time",
        "timedelta": f"{_SPAN} -> timedelta",
        "timezone": "offset:timedelta name:str? -> timezone",
        "ZoneInfo": "key:str -> ZoneInfo",
        "str.lower str.upper str.casefold str.title": "str -> str",
        "str.split": "str str|None? int? -> strings",
        "str.isdigit": "str -> bool",
        "str.strip": "str str|None? -> str",
    }
)
_OF_SEQUENCES = {"count": "any -> int", "index": "any int? int? -> int"}
_OF_DATES = {"weekday isoweekday toordinal": "-> int", "strftime": "format:str -> str"}
_OF_CLOCKS = {"utcoffset": "-> timedelta|None", "tzname": "-> str|None", "strftime": "format:str -> str"}
_METHODS = {
    "str": {
        "lower upper casefold title capitalize swapcase": "-> str",
        "isalnum isalpha isascii isdecimal isdigit isnumeric isspace islower isupper istitle": "-> bool",
        "isidentifier isprintable": "-> bool",
        "removeprefix removesuffix": "str -> str",
        "find rfind index rindex count": "str int|None? int|None? -> int",
        "partition rpartition": "str -> three_strings",
        "strip lstrip rstrip": "str|None? -> str",
        "startswith endswith": "str|tuple int|None? int|None? -> bool",
        "center ljust rjust": "int str? -> str",
        "zfill": "int -> str",
        "split rsplit": "sep:str|None? maxsplit:int? -> strings",
        "splitlines": "keepends:any? -> strings",
        "replace": "str str count:int? -> str",
        "join": "iterable -> str",
    },
    "list": _OF_SEQUENCES | {"copy": "-> ..."},
    "tuple": _OF_SEQUENCES,
    "dict": {"get": "key any? -> ...", "keys values items copy": "-> ..."},
    "set": {
        "union intersection difference": "iterable? * -> ...",
        "symmetric_difference": "iterable -> ...",
        "issubset issuperset isdisjoint": "iterable -> bool",
        "copy": "-> ...",
    },
    "dict_keys": {"isdisjoint": "iterable -> bool"},
    "float": {"is_integer": "-> bool"},
    "int": {"is_integer": "-> bool"},  # JSON Schema counts 1.0 as an integer
    "Decimal": {
        "quantize": "exp:Decimal|int rounding:str|None? -> Decimal",
        "to_integral_value to_integral": "rounding:str|None? -> Decimal",
        "normalize": "context:None? -> Decimal",
        "is_zero is_finite is_nan is_signed is_infinite": "-> bool",
        "scaleb copy_sign compare min max": "Decimal|int None? -> Decimal",
        "copy_abs copy_negate": "-> Decimal",
        "sqrt": "None? -> Decimal",
        "adjusted": "-> int",
    },
    "date": _OF_DATES | {"isoformat": "-> str", "replace": f"{_DAY} -> date"},
    "datetime": {
        **_OF_DATES,
        **_OF_CLOCKS,
        "isoformat": "sep:str? timespec:str? -> str",
        "replace": f"{_DAY} {_NEW_CLOCK} -> datetime",
        "date": "-> date",
        "time timetz": "-> time",
        "dst": "-> timedelta|None",
        "astimezone": "tz:zone? -> datetime",
        "timestamp": "-> float",
    },
    "time": _OF_CLOCKS | {"isoformat": "timespec:str? -> str", "replace": f"{_NEW_CLOCK} -> time"},
    "timedelta": {"total_seconds": "-> float"},
}
METHODS = {owner: _table(rows) for owner, rows in _METHODS.items()}

_DAY_FIELDS = dict.fromkeys(["year", "month", "day"], INTEGER)
_CLOCK_FIELDS = dict.fromkeys(["hour", "minute", "second", "microsecond", "fold"], INTEGER) | {"tzinfo": ANY}
ATTRIBUTES: dict[str, dict[str, Shape]] = {
    "date": _DAY_FIELDS,
    "datetime": _DAY_FIELDS | _CLOCK_FIELDS,
    "time": _CLOCK_FIELDS,
    "timedelta": dict.fromkeys(["days", "seconds", "microseconds"], INTEGER),
    "ZoneInfo": {"key": STRING},
    "UUID": {"hex": STRING},
}
