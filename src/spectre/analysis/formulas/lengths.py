"""The most items that a formula's value can have, where that is plain from its text. Bounds rest on this."""

from math import prod

from spectre.formulas import tree
from spectre.formulas.tree import NONE, Constant, Part
from spectre.values.meter import charge

_SAME_OR_FEWER = ("list", "tuple", "set", "sorted", "reversed", "enumerate")
_PART = 2_000  # units of work


def whole_number(part: Part) -> int | None:
    """Its value, if it is written out."""
    match part:
        case Constant(int(number)):
            return int(number)
        case tree.Unary("-", Constant(int(number))):
            return -number
    return None


def range_length(call: tree.Call) -> int | None:
    """That of a `range` whose arguments are written out."""
    numbers = [number for argument in call.arguments if (number := whole_number(argument)) is not None]
    if not 0 < len(numbers) == len(call.arguments) <= 3 or numbers[2:] == [0]:
        return None
    found = range(*numbers)
    return (found[-1] - found[0]) // found.step + 1 if found else 0  # len() overflows on the longest


def most_in_result(root: Part) -> int | None:
    """Packing leaves a list as long as it was."""
    return _most(root.value if isinstance(root, tree.Pack) else root)


def _most(part: Part) -> int | None:
    charge(_PART)
    match part:
        case Constant(str(text)):
            return len(text)
        case tree.Items(_, items):
            return _total([_most(item.value) if isinstance(item, tree.Star) else 1 for item in items])
        case tree.Binary("+", left, right):
            return _total([_most(left), _most(right)])
        case tree.Conditional(_, then, otherwise):
            first, second = _most(then), _most(otherwise)
            return None if first is None or second is None else max(first, second)
        case tree.Slice():
            return _least([_most(part.value), _of_bounds(part)])
        case tree.Comprehension(_, clauses):
            counts = [count for clause in clauses if (count := _most(clause.source)) is not None]
            return prod(counts) if len(counts) == len(clauses) else None
        case tree.Call("range"):
            return range_length(part)
        case tree.Call("zip", arguments):
            return _least([_most(argument) for argument in arguments])
        case tree.Call(function, [source, *_]) if function in _SAME_OR_FEWER:
            return _most(source)
    return None


def _of_bounds(part: tree.Slice) -> int | None:
    if part.step != NONE and (whole_number(part.step) or 0) < 1:
        return None
    start, stop = whole_number(part.start), whole_number(part.stop)
    if stop is not None and stop >= 0:
        return max(stop - max(start or 0, 0), 0)
    return -start if start is not None and start < 0 else None


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def _least(counts: list[int | None]) -> int | None:
    return min((count for count in counts if count is not None), default=None)
