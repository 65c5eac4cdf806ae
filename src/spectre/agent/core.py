"""The pure operations that stand in for operators: `Agent(..., builtins=True)`."""

from collections.abc import Callable
from decimal import Context, Decimal
from functools import reduce

from spectre.errors import OperationError
from spectre.values.canonical import canonical
from spectre.values.cost import DECIMAL_TEXT
from spectre.values.meter import charge, charge_search, charged
from spectre.values.portable import Value, kind_of, size_of

CORE: dict[str, tuple[Callable[[Value], Value], Value, Value]] = {}
"""Each operation's function, input type and output type."""

_EXACT = Context(prec=3_000)  # room for any sum of such decimals
_NUMBER = {"type": ["number", "string"]}
_ITEM, _COMPARISON, _ADDITION = 15, 80, 2_000  # units of work


def _core(name: str, input: Value, output: Value) -> Callable[[Callable[[Value], Value]], Callable[[Value], Value]]:
    def register(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
        CORE[f"core.{name}"] = (function, input, output)
        return function

    return register


def _pair(first: Value, second: Value) -> Value:
    return {"type": "array", "prefixItems": [first, second], "minItems": 2, "maxItems": 2}


def _list_of(kind: Value) -> Value:
    return {"type": "array", "items": kind}


def _decimal(number: Value) -> Decimal:
    if type(number) is str and not DECIMAL_TEXT.fullmatch(number):
        raise OperationError("invalid_input", "expected a number or a decimal string, and got another string")
    return Decimal(str(number))


@_core("value", "any", "any")
def _value(value: Value) -> Value:
    """The value itself, to save it or to branch on it."""
    return value


@_core("present", "any", "boolean")
def _present(value: Value) -> bool:
    """Whether the value is not null."""
    return value is not None


@_core("not", "boolean", "boolean")
def _not(value: Value) -> bool:
    """The opposite of a boolean."""
    return not value


@_core("length", {"type": ["array", "object", "string"]}, "integer")
def _length(value: Value) -> int:
    """The number of items in a list, keys in a map or characters in a string."""
    return len(value)


@_core("equals", _pair({}, {}), "boolean")
def _equals(pair: Value) -> bool:
    """Whether [a, b] are the same value. 1 equals 1.0, and true does not equal 1."""
    return canonical(pair[0]) == canonical(pair[1])


@_core("less", _pair(_NUMBER, _NUMBER), "boolean")
def _less(pair: Value) -> bool:
    """Whether a is less than b, for [a, b] as numbers or decimal strings."""
    return _decimal(pair[0]) < _decimal(pair[1])


@_core("contains", _pair({"type": ["array", "object", "string"]}, {}), "boolean")
def _contains(pair: Value) -> bool:
    """For [whole, part]: whether a list has the item, a map has the key, or a string has the text."""
    whole, part = pair
    if type(whole) is list:
        charge(size_of(whole))
        return canonical(part) in (canonical(item) for item in charged(whole, _COMPARISON) if item == part)
    if type(part) is not str:
        raise OperationError("invalid_input", f"{kind_of(whole)} can contain only a string, not {kind_of(part)}")
    if type(whole) is str:
        charge_search(len(whole), len(part))
    return part in whole


@_core("append", _pair({"type": "array"}, {}), "list")
def _append(pair: Value) -> Value:
    """For [list, item]: the list with the item at its end."""
    charge(len(pair[0]) * _ITEM)
    return [*pair[0], pair[1]]


@_core("add", _list_of(_NUMBER), _NUMBER)
def _add(numbers: Value) -> Value:
    """The exact sum of a list of numbers or decimal strings. It is a decimal string if any of them is."""
    total = reduce(_EXACT.add, map(_decimal, charged(numbers, _ADDITION)), Decimal(0))
    kinds = set(map(type, charged(numbers, 2 * _ITEM)))
    return format(total, "f") if str in kinds else float(total) if float in kinds else int(total)


@_core("all", _list_of({"type": "boolean"}), "boolean")
def _all(booleans: Value) -> bool:
    """Whether every boolean in a list is true."""
    return all(charged(booleans, _ITEM))


@_core("any", _list_of({"type": "boolean"}), "boolean")
def _any(booleans: Value) -> bool:
    """Whether some boolean in a list is true."""
    return any(charged(booleans, _ITEM))


@_core("concat", _list_of({"type": "string"}), "string")
def _concat(strings: Value) -> str:
    """A list of strings, joined."""
    charge(sum(map(len, charged(strings, 4 * _ITEM))))
    return "".join(strings)
