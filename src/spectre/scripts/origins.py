"""Which parts of an expression's value may be the very lists, maps or sets that variables hold."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from spectre.formulas import tree
from spectre.formulas.tree import Constant, Part
from spectre.scripts.graph import Read, Variable
from spectre.scripts.kinds import fact_of
from spectre.values.meter import charge

Keys: TypeAlias = tuple[str | None, ...]
"""A path. None stands for any key or index."""
SEVERAL = Variable("several places", "")
"""Stands for holders that are not followed: a constant, a child's parent, or another part of the same value."""
_PART_COST = 3_000
_MOST_ORIGINS = 64
_REPEATED = ""
"""Among the variables of comprehensions, it says that an expression is computed more than once."""
_SAME_ITEMS = ("list", "tuple", "set", "sorted", "reversed", "itertools.islice")


class Origin(NamedTuple):
    """What is at `inside` in the value may be what is at `at` in the variable, with all that it holds."""

    inside: Keys
    variable: Variable
    at: Keys


Origins: TypeAlias = list[Origin]


def key_of(part: Part) -> str | None:
    return part.value if isinstance(part, Constant) and isinstance(part.value, str) else None


def overlap(one: Keys, other: Keys) -> bool:
    """Whether one may lead to the other, or through it."""
    return all(a is None or b is None or a == b for a, b in zip(one, other, strict=False))


def under(key: str | None, origins: Iterable[Origin]) -> Origins:
    return [Origin((key, *inside), variable, at) for inside, variable, at in origins]


def part_of(origins: Iterable[Origin], key: str | None = None) -> Origins:
    return [
        Origin(inside[1:], variable, at if inside or variable is SEVERAL else (*at, key))
        for inside, variable, at in origins
        if overlap(inside, (key,))
    ]


def same_items(origins: Origins) -> Origins:
    """Of a new collection that holds what another does."""
    return [origin if origin.inside else under(None, part_of([origin]))[0] for origin in origins]


def several(origins: Iterable[Origin]) -> Origins:
    return [Origin(origin.inside, SEVERAL, ()) for origin in origins]


def together(groups: Iterable[Origins]) -> Origins:
    """Of a value that holds all of these, where two may be the same."""
    found: Origins = []
    for group in groups:
        charge(len(group) * len(found) * 200)
        twice = [
            origin
            for new in group
            for old in found
            if new.variable is old.variable is not SEVERAL and overlap(new.at, old.at)
            for origin in _in_both(new, old)
        ]
        found = list(dict.fromkeys([*found, *group, *twice]))
    return found


def _in_both(one: Origin, other: Origin) -> Origins:
    return several([one._replace(inside=one.inside + other.at[len(one.at) :])]) + several(
        [other._replace(inside=other.inside + one.at[len(other.at) :])]
    )


def origins_of(part: Part, bound: Mapping[str, Origins] = {}) -> Origins:
    """`bound` has the variables of the comprehensions around it."""
    found = list(dict.fromkeys(_origins(part, bound)))
    charge(_PART_COST * (1 + len(found)))
    if len(found) > _MOST_ORIGINS:  # say less of where they are in the value
        return list(dict.fromkeys(origin for each in found for origin in _loosened(each)))
    return found


def _loosened(origin: Origin) -> Origins:
    if not origin.inside:
        return [origin]
    return [Origin((None,), SEVERAL, ()), Origin((None,), origin.variable, origin.at[:1])]


def _origins(part: Part, bound: Mapping[str, Origins]) -> Origins:
    def of(inner: Part) -> Origins:
        return origins_of(inner, bound)

    match part:
        case Read(variable=variable):
            if variable.kind in ("text", "scalar"):
                return []
            return [Origin((), variable, ()), *([Origin((), SEVERAL, ())] if _REPEATED in bound else [])]
        case tree.Local(name):
            return bound.get(name, [])
        case tree.Attribute(owner, name):
            return part_of(of(owner), name)
        case tree.Index(owner, key):
            return part_of(of(owner), key_of(key))
        case tree.Star(owner):
            return part_of(of(owner))
        case tree.Slice(owner) | tree.Spread(owner):
            return same_items(of(owner))
        case tree.Pair(key, value):
            return under(key_of(key), of(value))
        case tree.Keyword(name, value):
            return under(name, of(value))
        case tree.Binary("+" | "|", left, right):
            return together([same_items(of(left)), same_items(of(right))])
        case tree.Binary("*", left, right):
            items = same_items(of(left) + of(right))
            is_new = any(map(_holds_a_collection, [left, right]))
            return items + several(items) + ([Origin((None,), SEVERAL, ())] if is_new else [])
        case tree.Logical(_, operands):
            return [origin for operand in operands for origin in of(operand)]
        case tree.Conditional(_, then, otherwise):
            return of(then) + of(otherwise)
        case tree.Items(_, items):
            return together(under(None, of(item)) for item in items)
        case tree.Map(entries):
            return _map(entries, bound)
        case tree.Comprehension():
            return _comprehension(part, bound)
        case tree.Call():
            return _call(part, bound)
        case tree.MethodCall(owner, "get", [key, *default]):
            return part_of(of(owner), key_of(key)) + [origin for each in default for origin in of(each)]
        case tree.MethodCall(owner, "copy" | "values"):
            return under(None, part_of(of(owner)))
        case tree.MethodCall(owner, "items"):
            return under(None, under(None, part_of(of(owner))))
        case tree.Unpack(inner):  # what a child gives back may be a part of what it was given
            return [Origin((None,), SEVERAL, ())] if isinstance(inner, Read) else [Origin((), SEVERAL, ())]
    return []


def _holds_a_collection(part: Part) -> bool:
    if isinstance(part, tree.Items):
        return not all(isinstance(item, Constant | tree.FString) for item in part.items)
    return not isinstance(part, Constant | Read | tree.Attribute | tree.Index)


def _map(entries: tuple[Part, ...], bound: Mapping[str, Origins]) -> Origins:
    return together(origins_of(entry, bound) for entry in entries)


def _comprehension(part: tree.Comprehension, outer: Mapping[str, Origins]) -> Origins:
    """What the element has from the last clause is another thing in each pass. Anything else is the same each time."""
    *earlier, last = part.clauses
    is_once = not earlier and isinstance(last.source, tree.Items) and len(last.source.items) == 1
    if is_once and not isinstance(tree.children(last.source)[0], tree.Star):
        bound = dict(outer)
    else:
        bound = {name: origins + several(origins) for name, origins in outer.items()} | {_REPEATED: []}
    for clause in earlier:
        items = part_of(origins_of(clause.source, bound))
        _bind(clause.target, [*items, Origin((), SEVERAL, ())], bound)
    source = origins_of(last.source, bound if earlier else outer)
    _bind(last.target, part_of(source), bound)
    found = origins_of(part.element, bound)
    return found if part.kind == "dict" else under(None, found)


def _bind(target: Part, origins: Origins, bound: dict[str, Origins]) -> None:
    match target:
        case tree.Local(name):
            bound[name] = origins
        case tree.Targets(targets):
            for inner in targets:
                _bind(inner, part_of(origins), bound)
        case tree.Star(inner):
            _bind(inner, under(None, origins), bound)


def _call(part: tree.Call, bound: Mapping[str, Origins]) -> Origins:
    given = [origins_of(argument, bound) for argument in part.arguments]
    named = {
        k.name: origins_of(k.value, bound) for k in part.keywords if isinstance(k, tree.Keyword) and k.name != "key"
    }
    items, others = part_of(given[0]) if given else [], [o for each in [*given[1:], *named.values()] for o in each]
    match part.function:
        case "$constant":
            return [Origin((), SEVERAL, ())]
        case "$json":
            return given[0]
        case "list" | "sorted" if given and fact_of(part.arguments[0]).kind == "dict":
            return []  # no key can be changed
        case function if function in _SAME_ITEMS:
            return under(None, items)
        case "enumerate" | "zip":
            return under(None, together(under(None, part_of(each)) for each in given))
        case "min" | "max" | "next" | "$taken":
            is_one = len(given) == 1 and not isinstance(part.arguments[0], tree.Star)
            return items + others + (given[0] if given and not is_one and part.function in ("min", "max") else [])
        case "sum" if others or given[1:] or named:
            return others + together([same_items(items), same_items(others)])
        case "dict.fromkeys" if not all(isinstance(value, Constant) for value in part.arguments[1:]):
            return under(None, [*others, Origin((), SEVERAL, ())])  # every key has the one value
        case "itertools.chain":
            return together(under(None, part_of(each)) for each in given)
        case "itertools.chain.from_iterable":
            return under(None, part_of(items))
        case "itertools.accumulate" | "math.prod":  # each may give what it was given, or the items of that
            held = [*items, *others, Origin((), SEVERAL, ())]
            return held + same_items(held) if part.function == "math.prod" else under(None, held + same_items(held))
        case function if function.startswith("itertools."):  # tuples, several of which may hold one item
            held = [origin for each in [*given, *named.values()] for origin in part_of(each)]
            held += [origin for each in named.values() for origin in each]
            return under(None, under(None, [*held, Origin((), SEVERAL, ())]))
        case "dict":  # of a map, or of pairs
            return together([under(None, items + part_of(items)), _map(part.keywords, bound)])
    return []
