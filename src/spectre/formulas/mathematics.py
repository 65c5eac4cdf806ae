"""What formulas have of `math` and `statistics`."""

import math
import statistics
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from spectre.formulas.costs import gather, metered
from spectre.formulas.failures import Refusal
from spectre.formulas.kinds import bounded
from spectre.formulas.operators import BINARY
from spectre.values.meter import charge

_TO_FLOAT = 6_000  # of a Decimal
_FRACTION = 40_000  # to add an exact fraction, whose denominator may have a thousand bits


def _of_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*numbers: Any, **options: Any) -> Any:
        charge((len(numbers) + len(options)) * _TO_FLOAT)
        return function(*numbers, **options)

    return call


def _of_numbers(function: Callable[[list[Any]], Any], cost: int) -> Callable[[Any], Any]:
    """`cost` is for one number."""

    def call(items: Any, /) -> Any:
        numbers = gather(items)
        charge((len(numbers) + 4) * cost)
        if not {int, float, bool, Decimal}.issuperset(map(type, numbers)):
            raise Refusal("it takes only numbers; convert each with float() or Decimal()")
        return function(numbers)

    return call


def _median(numbers: list[Any]) -> Any:
    kinds = set(map(type, numbers))
    if {float, Decimal} <= kinds:
        raise Refusal("it takes floats or Decimals, and not both; convert each with Decimal(str(x))")
    charge(len(numbers) * len(numbers).bit_length() * (400 if Decimal in kinds else 60))
    return statistics.median(numbers)


def _product(items: Any, /, *, start: Any = 1) -> Any:
    for item in metered(items):
        start = bounded(BINARY["*"](start, item))
    return start


_OF_FLOATS: list[Callable[..., Any]] = [math.sqrt, math.exp, math.log, math.log2, math.log10, math.pow, math.fabs]
_OF_FLOATS += [math.trunc, math.copysign, math.isclose, math.isfinite, math.isinf, math.isnan, math.gcd]
_OF_FLOATS += [math.sin, math.cos, math.tan, math.asin, math.acos, math.atan2, math.radians, math.degrees, math.hypot]
OF_NUMBERS: dict[str, Callable[..., Any]] = {f"math.{each.__name__}": _of_floats(each) for each in _OF_FLOATS}
OF_COLLECTIONS: dict[str, Callable[..., Any]] = {
    "math.prod": _product,
    "math.fsum": _of_numbers(math.fsum, _TO_FLOAT),
    "statistics.fmean": _of_numbers(statistics.fmean, _TO_FLOAT),
    "statistics.median": _of_numbers(_median, 1_000),
    "statistics.mean": _of_numbers(statistics.mean, _FRACTION),
    "statistics.stdev": _of_numbers(statistics.stdev, 4 * _FRACTION),
    "statistics.pstdev": _of_numbers(statistics.pstdev, 4 * _FRACTION),
}
