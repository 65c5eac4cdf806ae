"""Arithmetic, comparisons, indexing and the operations of sets."""

import operator
from collections.abc import Callable, Iterator, Sized
from decimal import Decimal
from typing import Any

from spectre.formulas.costs import (
    CHARACTER,
    COPY,
    ENTRY,
    FLOAT_TO_DECIMAL,
    STEP,
    Survey,
    charge_search,
    digits_cost,
    metered,
)
from spectre.formulas.failures import Refusal
from spectre.formulas.kinds import TOO_LARGE_AN_INTEGER, ItemsView, KeysView, OrderedSet, bounded, to_key
from spectre.values.meter import charge
from spectre.values.portable import MAX_INT, MIN_INT

Operation = Callable[[Any, Any], Any]
_ITEM_COSTS: dict[type, int] = {str: CHARACTER, list: COPY, tuple: COPY}
_NUMBERS = frozenset([int, float, bool])
_SIMPLE = _NUMBERS | {type(None)}
_NESTED = frozenset([list, tuple, dict, OrderedSet, KeysView])
_RICH_ARITHMETIC = 2_500  # of Decimals and times


def _finish(result: Any) -> Any:
    kind = type(result)
    if kind is float or (kind is int and MIN_INT <= result <= MAX_INT):
        return result
    charge(_RICH_ARITHMETIC)  # its time is bounded, so it can be paid for afterwards
    return bounded(result)


def add(left: Any, right: Any) -> Any:
    kind = type(left)
    if kind in _ITEM_COSTS and kind is type(right):
        charge(200 + (len(left) + len(right)) * _ITEM_COSTS[kind])
        return left + right
    return _finish(left + right)


def _multiply(left: Any, right: Any) -> Any:
    if type(left) not in _ITEM_COSTS and type(right) not in _ITEM_COSTS:
        return _finish(left * right)
    sequence, times = (left, right) if type(left) in _ITEM_COSTS else (right, left)
    if isinstance(times, int):
        charge(200 + len(sequence) * max(times, 0) * _ITEM_COSTS[type(sequence)])
    return left * right


def _with_remainder(operation: Operation) -> Operation:
    def divide(left: Any, right: Any) -> Any:
        if type(left) is str and operation is operator.mod:
            raise Refusal("formulas do not format with %; write an f-string")
        if type(left) is float or type(right) is float:
            charge(sum(digits_cost(number) for number in (left, right) if type(number) is float))
        return _finish(operation(left, right))

    return divide


def _power(base: Any, exponent: Any) -> Any:
    charge(1_000)
    if isinstance(base, int) and isinstance(exponent, int):
        if abs(base) > 1 and exponent > 64:
            raise Refusal(TOO_LARGE_AN_INTEGER)
        charge(5_000)
    elif type(base) is Decimal or type(exponent) is Decimal:
        charge(40_000 if type(exponent) is int and abs(exponent) <= 1_000 else 3_000_000)
    result = base**exponent
    if type(result) is complex:
        raise Refusal("the result would be a complex number")
    return bounded(result)


def members_of(value: Any) -> dict[Any, Any]:
    """The keys that a set of a value's items would have. The caller must not change them."""
    members = value if type(value) is dict else value.members if isinstance(value, OrderedSet) else None
    if members is not None:
        charge_entries(members)
        return members
    members = {}
    for item in metered(value):
        charge(ENTRY)
        members[to_key(item)] = None
    return members


def charge_entries(members: dict[Any, Any]) -> None:
    """For looking each key up in another map. Equal keys are compared in full."""
    charge(500 + len(members) * ENTRY)
    charge(sum(map(len, members)))


def union(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    return left | right


def intersection(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    return {key: None for key in left if key in right}


def difference(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    return {key: None for key in left if key not in right}


def symmetric_difference(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    return difference(left, right) | difference(right, left)


def _on_sets(operation: Operation, combine: Operation) -> Operation:
    def apply(left: Any, right: Any) -> Any:
        if type(left) in _NUMBERS and type(right) in _NUMBERS:
            return _finish(operation(left, right))
        kinds = {type(left), type(right)}
        if ItemsView in kinds:
            raise Refusal("items() cannot be combined as a set; use a comprehension")
        if KeysView in kinds or kinds == {OrderedSet}:  # a map's keys combine with anything that has items
            charge(2_000)
            return OrderedSet(combine(members_of(left), members_of(right)))
        if kinds == {dict} and combine is union:
            return members_of(left) | members_of(right)
        return _finish(operation(left, right))

    return apply


def _charge_comparison(left: Any, right: Any, ordering: bool) -> None:
    kind, other = type(left), type(right)
    if kind in _NESTED and other in _NESTED:
        if ordering or len(left) == len(right):
            survey = Survey(left, right)
            # To order two lists Python first tests their items for equality, and does so again at each level.
            charge(survey.comparing() * (survey.depth + 1 if ordering else 1))
    elif kind is str and other is str:
        charge(2 * min(len(left), len(right)))
    else:
        charge(FLOAT_TO_DECIMAL if {kind, other} == {float, Decimal} else 1_500)


def _comparison(operation: Operation) -> Operation:
    ordering = operation not in (operator.eq, operator.ne)

    def compare(left: Any, right: Any) -> Any:
        kind = type(left)
        if kind is str:
            if len(left) > 40:
                _charge_comparison(left, right, ordering)
        elif kind not in _SIMPLE or type(right) not in _SIMPLE:
            _charge_comparison(left, right, ordering)
        return operation(left, right)

    return compare


equal, less, greater = _comparison(operator.eq), _comparison(operator.lt), _comparison(operator.gt)


def charge_scan(items: Any, wanted: Any) -> None:
    """For comparing a value with each of some items."""
    if type(wanted) is str:
        charge(len(items) * (40 + len(wanted) // 2))
    elif wanted is None or isinstance(wanted, int):
        charge(len(items) * 150)
    elif len(items):
        own, theirs = Survey(wanted), Survey(items)
        kinds = own.kinds.keys() | theirs.kinds.keys()
        converted = own.parts * FLOAT_TO_DECIMAL if float in kinds and Decimal in kinds else 0
        charge(len(items) * (own.comparing() + converted) + theirs.comparing())


def _contains(wanted: Any, items: Any) -> bool:
    kind = type(items)
    if kind is dict:
        return to_key(wanted) in items
    if kind is OrderedSet or kind is KeysView:
        # Python looks for a set as if it were frozen, and no set here can hold one.
        return not (type(wanted) is OrderedSet is kind) and to_key(wanted) in items.members
    if kind is ItemsView:
        if type(wanted) is not tuple or len(wanted) != 2 or (key := to_key(wanted[0])) not in items.members:
            return False
        return _contains(wanted[1], [items.members[key]])
    if kind is str:
        charge_search(items, wanted)
    elif kind is range:
        charge(STEP if isinstance(wanted, int) else len(items) * STEP)
    elif isinstance(items, Iterator):
        return any(item is wanted or equal(item, wanted) for item in metered(items))
    elif isinstance(items, Sized):
        charge_scan(items, wanted)
    return wanted in items


def index(value: Any, key: Any) -> Any:
    return value[to_key(key)] if type(value) is dict else value[key]


def sliced(value: Any, bounds: slice) -> Any:
    kind = type(value)
    if kind is dict:
        raise Refusal("a map cannot be sliced; slice list(x.items())")
    if kind in _ITEM_COSTS:
        charge(len(range(*bounds.indices(len(value)))) * _ITEM_COSTS[kind])
    result = value[bounds]
    if kind is range:
        for number in (result.start, result.stop, result.step):
            bounded(number)
    return result


UNARY: dict[str, Callable[[Any], Any]] = {
    "not": operator.not_,
    "-": lambda value: _finish(-value),
    "+": lambda value: _finish(+value),
}
quotient_and_remainder = _with_remainder(divmod)
BINARY: dict[str, Operation] = {
    "+": add,
    "-": _on_sets(operator.sub, difference),
    "*": _multiply,
    "/": lambda left, right: _finish(left / right),
    "//": _with_remainder(operator.floordiv),
    "%": _with_remainder(operator.mod),
    "**": _power,
    "|": _on_sets(operator.or_, union),
    "&": _on_sets(operator.and_, intersection),
    "^": _on_sets(operator.xor, symmetric_difference),
}
COMPARISONS: dict[str, Operation] = {
    "==": equal,
    "!=": _comparison(operator.ne),
    "<": less,
    "<=": _comparison(operator.le),
    ">": greater,
    ">=": _comparison(operator.ge),
    "in": _contains,
    "not in": lambda wanted, items: not _contains(wanted, items),
    "is": operator.is_,
    "is not": operator.is_not,
}
