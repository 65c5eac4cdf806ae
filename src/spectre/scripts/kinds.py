"""What sort of value each variable holds, and whether that is always JSON.

A variable that is always JSON is kept as it is, so that a result is saved and passed on by its path. Any other is kept
in tagged form.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from spectre.formulas import tree
from spectre.formulas.iterators import OF_ALL, OF_THE_FIRST
from spectre.formulas.text import STRING_METHODS
from spectre.formulas.tree import Constant, Node, Part
from spectre.scripts.graph import NEVER_JSON, Instruction, Kind, Read, Routine, Variable, steps_of
from spectre.values.meter import charge

_PART_COST = 3_000


class Fact(NamedTuple):
    """As in a `Variable`. The kind is None until something is known."""

    kind: Kind | None
    json_below: int = 0

    @property
    def item(self) -> "Fact":
        below = self.json_below
        return Fact("unknown", below if below == NEVER_JSON else max(below - 1, 0))


_TEXT, _PLAIN_SCALAR, _JSON = Fact("text"), Fact("scalar"), Fact("unknown")
_RICH_SCALAR, _ANYTHING = Fact("scalar", NEVER_JSON), Fact("unknown", NEVER_JSON)
_RESULTS: dict[str, Fact] = {
    **dict.fromkeys(["str", "json.dumps", "str.lower", "str.upper", "str.casefold", "str.strip"], _TEXT),
    **dict.fromkeys(["repr", "format", "chr", "str.title"], _TEXT),
    **dict.fromkeys(["ord", "str.isdigit", "math.trunc", "math.gcd"], _PLAIN_SCALAR),
    "str.split": Fact("list"),
    **dict.fromkeys(["math.prod", *OF_THE_FIRST, *OF_ALL], _ANYTHING),
    **dict.fromkeys(["len", "bool", "int", "any", "all", "math.floor", "math.ceil"], _PLAIN_SCALAR),
    **dict.fromkeys(["json.loads", "$json"], _JSON),
    **dict.fromkeys(["range", "$week"], Fact("scalar", 1)),
}
_METHOD_RESULTS: dict[str, Fact] = {
    **dict.fromkeys([*STRING_METHODS, "isoformat", "strftime"], _TEXT),
    **dict.fromkeys([name for name in STRING_METHODS if name.startswith("is") or name.endswith("with")], _PLAIN_SCALAR),
    **dict.fromkeys(["find", "rfind", "index", "rindex", "count", "total_seconds", "timestamp"], _PLAIN_SCALAR),
    **dict.fromkeys(["weekday", "isoweekday", "toordinal", "issubset", "issuperset", "isdisjoint"], _PLAIN_SCALAR),
    **dict.fromkeys(["split", "rsplit", "splitlines"], Fact("list")),
    **dict.fromkeys(["partition", "rpartition"], Fact("unknown", 1)),
}
_SET_METHODS = ("union", "intersection", "difference", "symmetric_difference")


def either(facts: Iterable[Fact]) -> Fact:
    facts = list(facts)
    kinds = {fact.kind for fact in facts} - {None}
    kind: Kind | None = (
        next(iter(kinds), None) if len(kinds) < 2 else "scalar" if kinds == {"text", "scalar"} else "unknown"
    )
    return Fact(kind, max((fact.json_below for fact in facts), default=0))


def _holding(kind: Kind, items: Iterable[Fact], is_json: bool) -> Fact:
    """A collection. `is_json` says whether it is JSON itself, given that its items are."""
    below = either(items).json_below
    return Fact(kind, 0 if is_json and not below else min(below + 1, NEVER_JSON))


def holds_nothing(value: Node) -> bool:
    return fact_of(value).kind in ("text", "scalar")


def fact_of(part: Part, bound: Mapping[str, Fact] = {}) -> Fact:
    """`bound` has the variables of the comprehensions around it."""
    charge(_PART_COST)
    match part:
        case Read(variable=variable):
            return Fact(variable.kind, variable.json_below)
        case Constant(value):
            return _TEXT if isinstance(value, str) else _PLAIN_SCALAR
        case tree.Root() | tree.Pack():
            return _JSON
        case tree.Local(name):
            return bound.get(name, _ANYTHING)
        case tree.Named():
            return _RICH_SCALAR
        case tree.FString():
            return _TEXT
        case tree.Compare() | tree.IsInstance() | tree.Unary("not"):
            return _PLAIN_SCALAR
        case tree.Attribute(owner) | tree.Index(owner) | tree.Star(owner):
            return fact_of(owner, bound).item
        case tree.Slice(owner) | tree.Keyword(_, owner):
            return fact_of(owner, bound)
        case tree.Unary(_, operand):
            return Fact("scalar", fact_of(operand, bound).json_below)
        case tree.Binary(symbol, left, right):
            return _combined(symbol, fact_of(left, bound), fact_of(right, bound))
        case tree.Logical(_, operands):
            return either(fact_of(operand, bound) for operand in operands)
        case tree.Conditional(_, then, otherwise):
            return either([fact_of(then, bound), fact_of(otherwise, bound)])
        case tree.Items(kind, items):
            return _collection(kind, [fact_of(item, bound) for item in items])
        case tree.Map(entries):
            return either([Fact("dict"), *(_entry(entry, bound) for entry in entries)])
        case tree.Comprehension():
            return _comprehension(part, bound)
        case tree.Call():
            return _call(part, bound)
        case tree.MethodCall():
            return _method_call(part, bound)
    return _ANYTHING


def _collection(kind: str, items: list[Fact]) -> Fact:
    return _holding("list" if kind == "list" else "set" if kind == "set" else "unknown", items, kind == "list")


def _entry(entry: Part, bound: Mapping[str, Fact]) -> Fact:
    """A map that has just this entry."""
    match entry:
        case tree.Pair(key, value):
            own = fact_of(key, bound)
            return _holding("dict", [own, fact_of(value, bound)], own.kind in ("text", None))
        case tree.Spread(value):
            return Fact("dict", fact_of(value, bound).json_below)
    return _holding("dict", [fact_of(entry, bound)], True)


def _combined(symbol: str, left: Fact, right: Fact) -> Fact:
    kinds, below = (left.kind, right.kind), max(left.json_below, right.json_below)
    if symbol in ("/", "//", "%", "**") or (symbol != "*" and left.kind == "scalar") or kinds == ("scalar", "scalar"):
        return Fact("scalar", below)
    if None in kinds:
        return Fact(None, below)
    if left.kind in ("text", "list", "set") or (left.kind == "dict" and right.kind == "dict"):
        return Fact(left.kind, below)
    return Fact("scalar" if symbol in ("+", "-") and right == _PLAIN_SCALAR else "unknown", below)


def _comprehension(part: tree.Comprehension, outer: Mapping[str, Fact]) -> Fact:
    bound = dict(outer)

    def bind(target: Part, fact: Fact) -> None:
        match target:
            case tree.Local(name):
                bound[name] = fact
            case tree.Targets(targets):
                for inner in targets:
                    bind(inner, fact.item)
            case tree.Star(inner):
                bind(inner, _collection("list", [fact]))

    for clause in part.clauses:
        bind(clause.target, fact_of(clause.source, bound).item)
    if part.kind == "dict":
        return _entry(part.element, bound)
    return _collection(part.kind, [fact_of(part.element, bound)])


def _call(part: tree.Call, bound: Mapping[str, Fact]) -> Fact:
    if part.function in _RESULTS:
        return _RESULTS[part.function]
    given = [fact_of(argument, bound) for argument in part.arguments]
    named = [fact_of(k, bound) for k in part.keywords if not (isinstance(k, tree.Keyword) and k.name == "key")]
    if any(isinstance(argument, tree.Star) for argument in part.arguments):
        return _ANYTHING
    items = [fact.item for fact in given]
    match part.function:
        case "$constant":
            return given[0]
        case "$taken":
            return either([items[0], *given[2:]])
        case "abs" | "round":
            return Fact("scalar", either(given + named).json_below)
        case "divmod":
            return _collection("tuple", given)
        case "sum":
            return Fact("unknown" if given[1:] or named else "scalar", either(items[:1] + given[1:] + named).json_below)
        case "min" | "max" | "next":
            return either([*items[:1], *given[1:], *named] if len(given) == 1 or part.function == "next" else given)
        case "list" | "sorted":
            return _collection("list", items)
        case "tuple" | "set" | "reversed":
            return _collection(part.function, items)
        case "enumerate" | "zip":
            return _collection("generator", [_collection("tuple", items)])
        case "dict.fromkeys" | "$counted" if given:
            return _holding("dict", [items[0], *given[1:]], False)
        case "dict":
            return either([Fact("dict"), *map(_as_map, given), *(_entry(keyword, bound) for keyword in part.keywords)])
    return _RICH_SCALAR


def _as_map(given: Fact) -> Fact:
    """What `dict` makes of a map, or of pairs."""
    return Fact("dict", given.json_below if given.kind in ("dict", None) else max(given.json_below, 1))


def _method_call(part: tree.MethodCall, bound: Mapping[str, Fact]) -> Fact:
    if part.method in _METHOD_RESULTS and part.method != "replace":
        return _METHOD_RESULTS[part.method]
    owner, given = fact_of(part.value, bound), [fact_of(argument, bound) for argument in part.arguments]
    match part.method:
        case "replace":  # of a string, or of a time
            return Fact("scalar", owner.json_below)
        case "copy":
            return owner
        case "get":
            return either([owner.item, *given])
        case "keys" | "values":
            return _collection("view", [owner.item])
        case "items":
            return _collection("view", [_collection("tuple", [owner.item])])
        case method if method in _SET_METHODS:
            return _collection("set", [fact.item for fact in [owner, *given]])
    return _RICH_SCALAR


def _after_change(change: tree.MethodCall) -> tuple[Variable, Fact]:
    """The variable that it changes, and what is known of that if it had only what the change adds."""
    root, keys = steps_of(change.value)
    assert isinstance(root, Read)
    given = [fact_of(argument) for argument in change.arguments]
    if any(isinstance(argument, tree.Star) for argument in change.arguments):
        return root.variable, Fact(None, NEVER_JSON)
    match change.method:
        case "append" | "insert" | "add":
            added = _collection("list", given[-1:])
        case "extend":
            added = _collection("list", [fact.item for fact in given])
        case "update":
            added = either([*map(_as_map, given), *(_entry(keyword, {}) for keyword in change.keywords)])
        case "__setitem__":
            owner = fact_of(change.value).kind
            added = _holding("dict", given, given[0].kind in ("text", None) or owner in ("list", None))
        case _:
            added = _JSON
    return root.variable, Fact(None, min(added.json_below + len(keys), NEVER_JSON) if added.json_below else 0)


def _saved(instruction: Instruction) -> Iterable[tuple[Variable, Fact]]:
    value = instruction.reads.get("value")
    if instruction.kind == "change" and isinstance(value, tree.MethodCall):
        yield _after_change(value)
    for edge, variable in instruction.writes.items():
        if edge == "on_error":
            yield variable, Fact("dict")
        elif instruction.kind == "repeat":
            yield variable, fact_of(instruction.reads["items"]).item
        elif instruction.kind != "unbind":
            yield variable, fact_of(value) if value else Fact("list") if instruction.kind == "each" else _JSON


def infer_kinds(routine: Routine, instructions: list[Instruction]) -> None:
    """What is known of a variable only widens, and has few steps to take, so this ends."""

    def widen(variable: Variable, fact: Fact) -> bool:
        before = Fact(variable.kind, variable.json_below)
        variable.kind, variable.json_below = after = either([before, fact])
        return after != before

    for variable, value in routine.parameters.items():
        widen(variable, fact_of(value))
        if variable.kind == "unknown" and variable in routine.declared_kinds:
            variable.kind = routine.declared_kinds[variable]
    readers: dict[Variable, list[Instruction]] = {}
    for instruction in instructions:
        for read in instruction.variables_read():
            readers.setdefault(read.variable, []).append(instruction)
    seen, pending = set[Instruction](), dict.fromkeys(instructions)
    while pending:
        batch, pending = list(pending), {}
        for instruction in batch:
            seen.add(instruction)
            for variable, fact in _saved(instruction):
                if widen(variable, fact):
                    pending |= {reader: None for reader in readers.get(variable, ()) if reader in seen}
