"""Costs, in exact decimal arithmetic whatever the host's decimal context is."""

import re
from decimal import Context, Decimal, InvalidOperation

from spectre.errors import Invalid

EXACT = Context(prec=200)
ZERO = Decimal(0)
DECIMAL_TEXT = re.compile(r"[-+]?(?:[0-9]{1,200}(?:\.[0-9]{0,200})?|\.[0-9]{1,200})(?:[eE][-+]?[0-9]{1,3})?")
"""The strings that the core operations take as numbers."""
_CEILING = Decimal(10**18)
_MOST_PLACES = 30


def to_cost(amount: object, at: str = "cost") -> Decimal:
    try:
        cost = Decimal(str(amount)) if type(amount) in (int, float, str, Decimal) else None
    except (InvalidOperation, ValueError):
        cost = None
    if cost is None or not cost.is_finite() or not 0 <= cost < _CEILING:
        raise Invalid.at(at, "invalid_number", "must be a number from 0 to below 10^18")
    if int(cost.as_tuple().exponent) < -_MOST_PLACES:
        raise Invalid.at(at, "invalid_number", f"may have at most {_MOST_PLACES} decimal places")
    return Decimal(format(cost.copy_abs().normalize(EXACT), "f"))


def cost_to_data(cost: Decimal) -> int | float | str:
    """A number where that loses nothing, and otherwise a decimal string."""
    if cost == int(cost):
        return int(cost)
    return float(cost) if Decimal(repr(float(cost))) == cost else format(cost, "f")
