"""Calls of functions and methods: their arguments against their signatures, and their results."""

from collections.abc import Callable
from typing import NamedTuple, cast

from spectre.analysis.formulas.faults import Operand, Point, Words
from spectre.analysis.formulas.lengths import range_length
from spectre.analysis.formulas.marked import require_converted, require_testable
from spectre.analysis.formulas.operators import binary, compare, misfit, result_types, signed
from spectre.analysis.formulas.python_types import (
    SCALAR,
    as_map,
    collection,
    described,
    exact_items,
    is_filled,
    items_of,
    keys_of,
    mapping,
    merged,
    only,
    only_string,
    types_of,
    written_out,
)
from spectre.analysis.formulas.reading import iterable, key_hint, require, require_member
from spectre.analysis.formulas.signatures import FUNCTIONS, METHODS, Signature
from spectre.analysis.shapes import (
    ABSENT,
    ANY,
    INTEGER,
    MAX_LISTED,
    MISSING,
    NEVER,
    NO_PARTS,
    NULL,
    Parts,
    Shape,
    Shapes,
    parts,
)
from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.tree import Part

_WAITS = {
    "$timeout": (frozenset(["int", "float", "timedelta", "None"]), "and timeout= takes seconds or a timedelta"),
    "$instant": (frozenset(["datetime", "None"]), "and until= takes a datetime, as datetime.fromisoformat() gives"),
    "$duration": (
        frozenset(["int", "float", "timedelta", "datetime"]),
        "and sleep() takes seconds, a timedelta or a datetime",
    ),
}


class Arguments(NamedTuple):
    positional: list[Operand]
    keywords: dict[str, Operand]
    are_known: bool
    """False if some are unpacked with `*` or `**`."""
    rank: Callable[[Shape], Operand] | None
    """Follows the lambda of `key=`, given an item."""

    def get(self, position: int, name: str) -> Operand | None:
        return self.positional[position] if position < len(self.positional) else self.keywords.get(name)


def call(point: Point, node: tree.Call, given: Arguments) -> Shape:
    if node.function.startswith("$"):
        return _for_a_script(point, node.function, given)
    signature = FUNCTIONS[node.function]
    if not (given.are_known and _fits(point, node, node.function, signature, given)):
        return signature.result or ANY
    if node.function in ("bool", "any", "all") and given.positional:
        tested = given.positional[0] if node.function == "bool" else _items(point, given.positional[0])
        require_testable(point, tested)
    if node.function == "range" and (length := range_length(node)) is not None:
        return written_out(point.shapes, ["range"], [INTEGER] * min(length, MAX_LISTED + 1))
    return signature.result or _computed(point, node, given)


def _for_a_script(point: Point, name: str, given: Arguments) -> Shape:
    """Of `formulas.scripting`."""
    if name in _WAITS and given.positional:
        require(point, given.positional[0], *_WAITS[name])
    if (
        name == "$operand"
        and len(given.positional) == 4
        and not (given.positional[0].shape.list or given.positional[0].shape.map)
    ):
        return given.positional[2].shape if "any" not in given.positional[0].shape.kinds else ANY
    return ANY


def _fits(point: Point, node: Part, name: str, signature: Signature, given: Arguments) -> bool:
    """Report the arguments of a wrong type. False if they do not even match the parameters."""
    parameters = signature.parameters
    point.shapes.spend(1 + len(parameters) // 4)
    named = {parameter.name: parameter for parameter in parameters if parameter.name}
    by_position = [parameter for parameter in parameters if not (signature.more_arguments and parameter.name)]
    stray = None if signature.more_keywords else next((key for key in given.keywords if key not in named), None)
    lacking = any(each.required and each.name not in given.keywords for each in parameters[len(given.positional) :])
    if stray or lacking or (len(given.positional) > len(parameters) and not signature.more_arguments):

        def message(words: Words) -> str:
            if stray:
                return f"{words.show(node)} fails: {name}() takes no {quote(stray)}{words.nearest(stray, named)}"
            return f"{words.show(node)} fails: {name}() is given too {'few' if lacking else 'many'} arguments"

        point.report("wrong_type", message, True)
        return False
    pairs = [*zip(by_position, given.positional, strict=False)]
    pairs += [(named[key], operand) for key, operand in given.keywords.items() if key in named]
    for parameter, operand in pairs:
        require(point, operand, parameter.types, f"and {name}() takes {parameter.description} there")
    return True


def _items(point: Point, source: Operand) -> Operand:
    """Any one item. Messages name it by a comprehension's element, or else as `items[i]`."""
    part: Part = tree.Index(cast(tree.Node, source.part), tree.Local("i"))
    if isinstance(source.part, tree.Comprehension) and source.part.kind != "dict":
        part = source.part.element
    return Operand(part, items_of(point.shapes, source.shape))


def _computed(point: Point, node: tree.Call, given: Arguments) -> Shape:
    shapes, name = point.shapes, node.function
    first = given.get(0, {"round": "number", "enumerate": "iterable"}.get(name, ""))
    if name == "dict":
        return _dict(shapes, first, given.keywords)
    if name == "zip":
        sources = [iterable(point, operand) for operand in given.positional]
        return _tuples(shapes, [items_of(shapes, source) for source in sources], False)
    if first is None:
        return written_out(shapes, [name], [])
    match name:
        case "abs":
            return signed(shapes, only(first.shape, FUNCTIONS[name].parameters[0].types))
        case "round":
            digits = types_of(found.shape if (found := given.get(1, "ndigits")) else NULL)
            whole = INTEGER if digits & {"None", "any"} and "any" not in digits else NEVER
            same = signed(shapes, only(first.shape, FUNCTIONS[name].parameters[0].types))
            return ANY if "any" in digits else shapes.union(whole, same if digits - {"None"} else NEVER)
        case "divmod":
            left, right = given.positional
            operands = cast(tree.Node, left.part), cast(tree.Node, right.part)
            both = [binary(point, tree.Binary(symbol, *operands), left, right) for symbol in ("//", "%")]
            return written_out(shapes, ["tuple"], both)
        case "min" | "max":
            return _extreme(point, node, given)
        case "dict.fromkeys":
            value = given.positional[1].shape if given.positional[1:] else NULL
            return Shape(map=mapping(shapes, items_of(shapes, first.shape), value))
        case "next":
            return shapes.union(items_of(shapes, first.shape), *(default.shape for default in given.positional[1:]))
        case "sum":
            return _sum(point, first, given.get(1, "start"))
        case "enumerate":
            return _tuples(shapes, [INTEGER, items_of(shapes, first.shape)], is_filled(first.shape))
        case "sorted":
            _require_ordered(point, _items(point, first), given)
        case "list" | "tuple" if (exact := exact_items(shapes, first.shape)) is not None:
            return written_out(shapes, [name], exact)
    kind = {"sorted": "list", "reversed": "iterator"}.get(name, name)
    return collection(shapes, [kind], items_of(shapes, first.shape), is_filled(first.shape))


def _tuples(shapes: Shapes, items: list[Shape], filled: bool, kind: str = "iterator") -> Shape:
    has_items = bool(items) and all(item.can_exist for item in items)
    return collection(shapes, [kind], written_out(shapes, ["tuple"], items) if has_items else NEVER, filled)


def _dict(shapes: Shapes, source: Operand | None, keywords: dict[str, Operand]) -> Shape:
    found = Shape(map=NO_PARTS)
    if source and ("any" in source.shape.kinds or not source.shape.list):
        found = Shape(map=as_map(shapes, source.shape if types_of(source.shape) == {"dict"} else ANY))
    elif source:
        pair = exact_items(shapes, shapes.item(source.shape))
        key, value = pair if pair and len(pair) == 2 else (ANY, ANY)
        found = shapes.union(Shape(map=mapping(shapes, key, value)), Shape(map=source.shape.map))
    named = parts(((key, operand.shape) for key, operand in keywords.items()), MISSING)
    return Shape(map=merged(shapes, as_map(shapes, found), named))


def _require_ordered(point: Point, item: Operand, given: Arguments) -> None:
    """One item alone is never compared, so a wrong type is not certain to fail."""
    if not item.shape.can_exist or (given.rank is None and "key" in given.keywords):
        return
    rank = given.rank(item.shape) if given.rank else item
    if require_converted(point, rank, "ordering", inside=True):
        return
    types = types_of(rank.shape) - {"any"}
    if pair := misfit(point.shapes, "<", types, types):

        def message(words: Words) -> str:
            found = f"{'is' if len(types) == 1 else 'may be'} {described(pair)}"
            hint = "; say what to order by, as in key=lambda x: x.name" if "dict" in pair else ""
            return f"{words.show(rank.part)} {found}, which cannot be put in order{hint}"

        point.report("wrong_type", message, False, *([rank.part] if len(types) > 1 else []))


def _extreme(point: Point, node: tree.Call, given: Arguments) -> Shape:
    shapes, (first, *others) = point.shapes, given.positional
    if not others:
        item = _items(point, Operand(first.part, iterable(point, first)))
        _require_ordered(point, item, given)
        return shapes.union(item.shape, given.keywords["default"].shape if "default" in given.keywords else NEVER)
    found = shapes.union(*(operand.shape for operand in given.positional))
    if "key" in given.keywords:
        _require_ordered(point, Operand(node, found), given)
    else:
        for position, other in enumerate(others):
            compare(point.sometimes() if position else point, node, "<", first, other)
    return found


def _sum(point: Point, source: Operand, start: Operand | None) -> Shape:
    shapes, item = point.shapes, _items(point, source)
    if require_converted(point, item, "arithmetic") or (start and require_converted(point, start, "arithmetic")):
        return ANY
    totals, addends = types_of(start.shape if start else INTEGER), types_of(item.shape)
    sums = result_types(shapes, "+", totals, addends)
    if pair := misfit(shapes, "+", totals, addends - {"any"}):

        def message(words: Words) -> str:
            found = f"{'is' if len(addends) == 1 else 'may be'} {described(pair[1:])}"
            return f"{words.show(item.part)} {found}, which sum() cannot add to {described(pair[:1]) or 'its start'}"

        (point if is_filled(source.shape) else point.sometimes()).report("wrong_type", message, not sums, source.part)
    while not (more := result_types(shapes, "+", sums, addends)) <= sums:
        sums |= more
    found = sums if is_filled(source.shape) else sums | totals
    return shapes.union(*(SCALAR.get(name, ANY) for name in sorted(found)))


def method_call(point: Point, node: tree.MethodCall, owner: Operand, given: Arguments) -> Shape:
    shapes, name, types = point.shapes, node.method, types_of(owner.shape)
    having = [own for own, methods in METHODS.items() if name in methods]
    require_member(point, owner, name, having, "method")
    possible = [own for own in having if own in types or "any" in types]
    if len(possible) == 1 and given.are_known and not _fits(point, node, name, METHODS[possible[0]][name], given):
        return ANY
    if given.are_known and given.positional and possible:
        _check_items(point, name, Operand(owner.part, only(owner.shape, possible)), given.positional[0])
    results = [METHODS[own][name].result or _of_method(point, node, own, owner, given) for own in possible]
    if "any" in types and len(set(results)) > 1:
        return ANY
    return shapes.union(*results)


def _check_items(point: Point, name: str, owner: Operand, argument: Operand) -> None:
    if name == "join":
        within = point if is_filled(argument.shape) else point.sometimes()
        if (item := _items(point, argument)).shape.can_exist:
            require(within, item, ["str"], "and join() takes strings; put str() around each")
    elif name in ("count", "index") and owner.shape.list and not owner.shape.kinds:
        compare(point, owner.part, "in", argument, owner)


def _of_method(point: Point, node: tree.MethodCall, own: str, owner: Operand, given: Arguments) -> Shape:
    shapes, name = point.shapes, node.method
    if name == "copy":
        return only(owner.shape, [own])
    if not given.are_known:
        return ANY
    if own == "set":
        sources = [only(owner.shape, [own])]
        sources += [operand.shape for operand in given.positional if name in ("union", "symmetric_difference")]
        return collection(shapes, ["set"], shapes.union(*(items_of(shapes, source) for source in sources)))
    entries = as_map(shapes, owner.shape)
    match name:
        case "keys":
            return collection(shapes, ["dict_keys"], keys_of(shapes, entries))
        case "values":
            return collection(shapes, ["dict_values"], shapes.entry(entries))
        case "items":
            return _tuples(shapes, [keys_of(shapes, entries), shapes.entry(entries)], False, "dict_items")
    return _get(point, owner.part, entries, given.positional)


def _get(point: Point, owner: Part, entries: Parts, arguments: list[Operand]) -> Shape:
    shapes, key = point.shapes, only_string(arguments[0].shape)
    default = arguments[1].shape if arguments[1:] else NULL
    found = shapes.union(shapes.entry(entries), MISSING) if key is None else entries[key]
    if key is not None and not found.can_exist and entries.trie:

        def message(words: Words) -> str:
            return f"{words.show(owner)} never has {quote(key)}{key_hint(words, key, entries)}"

        point.report("path_missing", message, False)
    if found.kinds.isdisjoint(ABSENT):
        return found
    # The default of an untyped entry may never be needed, so it is allowed for and not warned of.
    return found.present if "any" in found.kinds else shapes.union(found.present, default)
