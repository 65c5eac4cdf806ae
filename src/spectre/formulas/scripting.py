"""The functions that only compiled scripts call. No formula's text can name one, since each begins with `$`.

A script's change in place is a `set`. These functions raise what Python would for the change, and give what to save.
"""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from spectre.formulas import times
from spectre.formulas.costs import ENTRY, gather, metered
from spectre.formulas.failures import Refusal
from spectre.formulas.functions import FUNCTIONS, Function
from spectre.formulas.kinds import OrderedSet, to_key
from spectre.formulas.methods import METHODS, names_in_python
from spectre.formulas.operators import members_of
from spectre.formulas.packing import pack_key
from spectre.formulas.surroundings import Surroundings
from spectre.values.meter import charge

THROUGH = "through"
"""In place of a method: an item is replaced because something inside it has changed."""
_IN_A_TUPLE = "nothing inside a tuple can be changed in place; use a list"


def _has(owner: Any, method: Any, /) -> bool:
    kind: type = type(owner)
    if type(method) is not str or method not in names_in_python(kind):
        raise AttributeError(f"'{type(owner).__name__}' object has no attribute '{str(method)[:80]}'")
    return True


def _position(items: Any, index: Any, is_through: Any) -> int:
    if type(items) is tuple and (is_through or _is_changeable(items, index)):
        raise Refusal(_IN_A_TUPLE)
    if type(items) is not list:
        raise TypeError(f"'{type(items).__name__}' object does not support item assignment")
    items[index]  # for the error that Python raises
    return int(index) % len(items)


def _is_changeable(items: tuple[Any, ...], index: Any) -> bool:
    """Python's `pair[1] += more` changes such an item and only then raises, which an `except` could tell."""
    return isinstance(index, int) and -len(items) <= index < len(items) and type(items[index]) in _KINDS


def _key(owner: Any, key: Any, is_tagged: Any, is_through: Any, /) -> str | int:
    """The `key` of the `set` that saves `owner[key]`."""
    if type(owner) is not dict:
        return _position(owner, key, is_through)
    held = to_key(key)
    if type(held) is not str:
        # 1, 1.0 and True are one key, and the map keeps the first that it was given.
        held = next((own for own in members_of(owner) if own == held), held) if held in owner else held
    return pack_key(held) if is_tagged else held  # type: ignore[return-value]  # a map that is JSON gets only strings


def _lacks(members: Any, member: Any, /) -> bool:
    if type(members) is not OrderedSet:
        raise TypeError("only a set has members")
    return to_key(member) not in members.members


def _listed(items: Any, /) -> bool:
    if type(items) in (dict, OrderedSet, str) and items:
        raise Refusal("a loop's item can only be changed in place if it is in a list; for a dict, loop over values()")
    return True


def _put(owner: Any, key: Any, value: Any, /) -> None:
    if type(owner) is dict:
        owner[to_key(key)] = value
    else:
        owner[_position(owner, key, False)] = value


def _delete(owner: Any, key: Any, /) -> None:
    if type(owner) not in (dict, list):
        raise TypeError(f"'{type(owner).__name__}' object doesn't support item deletion")
    del owner[to_key(key) if type(owner) is dict else key]


def _update_set(members: dict[Any, Any], /, *others: Any) -> None:
    for other in others:
        members.update(members_of(other))


def _discard(members: dict[Any, Any], member: Any, /) -> None:
    if type(member) is not OrderedSet:  # Python looks for a set as if it were frozen, and no set here holds one
        members.pop(to_key(member), None)


def _remove_member(members: dict[Any, Any], member: Any, /) -> None:
    if type(member) is OrderedSet:
        raise KeyError
    del members[to_key(member)]


def _pop_member(members: dict[Any, Any], /) -> None:
    raise Refusal("a set's pop() takes any member; remove one that you choose")


Change = Callable[..., Any]
CHANGES: dict[str, dict[str, Change | None]] = {
    "list": {
        "append": list.append,
        "extend": lambda items, more, /: items.extend(gather(more)),
        "insert": list.insert,
        "pop": list.pop,
        "remove": lambda items, item, /: items.pop(METHODS[list]["index"](items, item)),
        "reverse": list.reverse,
        "clear": list.clear,
        "sort": None,
    },
    "dict": {
        "update": lambda entries, /, *more, **named: entries.update(FUNCTIONS["dict"].run(*more, **named)),
        "pop": lambda entries, key, /, *default: entries.pop(to_key(key), *default),
        "clear": dict.clear,
        "setdefault": None,
    },
    "set": {
        "add": lambda members, member, /: members.setdefault(to_key(member)),
        "update": _update_set,
        "discard": _discard,
        "remove": _remove_member,
        "pop": _pop_member,
        "clear": dict.clear,
    },
}
"""Each changes a copy. Those that are None are compiled to something else."""
_KINDS: dict[type, str] = {list: "list", dict: "dict", OrderedSet: "set"}


def _apply(owner: Any, method: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, Any]:
    """The changed copy, and what the method gave."""
    kind = _KINDS.get(type(owner), "")
    copy: Any = gather(owner) if kind == "list" else dict(members_of(owner)) if kind else owner
    change = CHANGES.get(kind, {}).get(method) if type(method) is str else None
    if method in ("__setitem__", "__delitem__", THROUGH):
        if method == THROUGH and type(owner) is tuple:
            raise Refusal(_IN_A_TUPLE)
        change, copy = _delete if method == "__delitem__" else _put, owner if kind == "set" else copy
    if change is None:
        raise AttributeError(f"'{type(owner).__name__}' object has no such method")
    result = change(copy, *arguments, **named)
    return OrderedSet(copy) if kind == "set" else copy, result


def _operand(left: Any, operator: Any, right: Any, is_shared: Any, /) -> Any:
    """The `b` of `a += b`, as `a + b` needs it."""
    if is_shared and type(left) in _KINDS:
        raise Refusal(f"another name may hold this, and would see it change; write a = a {str(operator)[:2]} b")
    if type(left) is list and operator == "+":
        return gather(right)
    return FUNCTIONS["dict"].run(right) if type(left) is dict and operator == "|" else right


def _counted(items: Any, /) -> dict[Any, Any]:
    """What a Counter of them holds."""
    if type(items) is dict:
        if not {int, float, Decimal}.issuperset(map(type, members_of(items).values())):
            raise Refusal("a Counter's values are numbers; use a dict")
        return items
    counts: dict[Any, int] = {}
    for item in metered(() if items is None else items):
        charge(2 * ENTRY)
        key = to_key(item)
        counts[key] = counts.get(key, 0) + 1
    return counts


def _week(day: Any, /) -> tuple[int, ...]:
    _has(day, "isocalendar")
    return tuple(date.isocalendar(day))


def _timeout(duration: Any, /) -> timedelta | None:
    if type(duration) in (int, float):
        return timedelta(seconds=duration)
    if duration is not None and type(duration) is not timedelta:
        raise TypeError(f"a duration is a number of seconds or a timedelta, and this is a {type(duration).__name__}")
    return duration


def _instant(moment: Any, /) -> datetime | None:
    if moment is None:
        return None
    if type(moment) is not datetime:
        raise TypeError(f"a deadline is a datetime, and this is a {type(moment).__name__}")
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)


def _duration(surroundings: Surroundings, given: Any, /) -> timedelta:
    """How long `sleep` takes."""
    if type(given) is datetime and (moment := _instant(given)):
        return moment - times.now(surroundings)
    if (duration := _timeout(given)) is None:
        raise TypeError("a duration is a number of seconds or a timedelta, and this is None")
    return duration


SCRIPT_FUNCTIONS: dict[str, Function] = {
    "$constant": Function(lambda value, /: value),  # a mark of the compiler's, which the rules see before it is dropped
    "$has": Function(_has),
    "$key": Function(_key, 4_000),
    "$lacks": Function(_lacks),
    "$listed": Function(_listed),
    "$changed": Function(lambda owner, method, /, *given, **named: _apply(owner, method, given, named)[0], 4_000),
    "$taken": Function(lambda owner, /, *given: _apply(owner, "pop", given, {})[1], 4_000),
    "$operand": Function(_operand),
    "$counted": Function(_counted, iterates="first"),
    "$week": Function(_week, 3_000),
    "$timeout": Function(_timeout, 3_000),
    "$instant": Function(_instant, 6_000),
    "$duration": Function(_duration, 10_000, takes_surroundings=True),
}
CALLABLE = FUNCTIONS | SCRIPT_FUNCTIONS
"""All that a tree can call."""
