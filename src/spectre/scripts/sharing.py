"""Refuses a change in place that another name could see.

A Program's state holds copies, where Python's names share one list or map. The two agree as long as nothing is changed
while another name that will still be read holds it too.
"""

from collections.abc import Iterable, Mapping, Set
from typing import TypeAlias

from spectre.errors import quote
from spectre.formulas import tree
from spectre.formulas.functions import LAZY
from spectre.formulas.printing import excerpt
from spectre.formulas.tree import Node, Part
from spectre.scripts.graph import Instruction, Read, Routine, Variable, steps_of, unwrapped, without_marks
from spectre.scripts.kinds import fact_of
from spectre.scripts.liveness import Liveness, settle
from spectre.scripts.origins import (
    SEVERAL,
    Keys,
    Origin,
    Origins,
    key_of,
    origins_of,
    overlap,
    part_of,
    under,
)
from spectre.scripts.source import Source
from spectre.values.meter import charge

Links: TypeAlias = dict[Variable, frozenset[Origin]]
"""For each variable, what it may share with others. Each link is there from both its ends."""
_LONGEST_PATH = 4
_LINK_COST, _COPY_COST = 1_500, 600
_ITSELF = "\0"
"""The key under which a loop's items are said to hold the collection that they come from."""


def refuse_shared_changes(routine: Routine, instructions: list[Instruction], source: Source) -> None:
    """It also marks each `+=` whose left side may be shared, where only the value will tell if that is a list."""
    changes = {each: changed for each in instructions if (changed := _changed(each))}
    if not changes:
        return
    sharing = _Sharing(routine, instructions)
    for instruction, targets in changes.items():
        if sharing.makes_a_cycle(instruction):
            message = "this may put a list or dict inside itself; add a copy, as in list(items) or dict(entries)"
            source.refuse(instruction.place, message, "shared_change")
        for target, is_certain in targets:
            if (holder := sharing.holder(instruction, target)) is None:
                continue
            if is_certain or fact_of(target).kind in ("list", "dict", "set"):
                source.refuse(instruction.place, _advice(target, holder, sharing.iterators), "shared_change")
            else:
                instruction.is_shared = True


def _changed(instruction: Instruction) -> list[tuple[Node, bool]]:
    """What it changes, and whether that is certain to be in place."""
    value, found = instruction.reads.get("value"), []
    if instruction.kind == "change" and isinstance(value, tree.MethodCall):
        found.append((value.value, True))
        value = unwrapped(value.arguments[-1]) if instruction.augments else None
    if instruction.augments and isinstance(value, tree.Binary) and value.operator in ("+", "-", "*", "|", "&", "^"):
        is_number = value.operator != "*" and fact_of(value.right) == ("scalar", 0)
        if fact_of(value.left).kind not in ("text", "scalar") and not is_number:
            found.append((value.left, False))
    return found


def _advice(target: Node, holder: Variable, iterators: set[Variable]) -> str:
    changed = excerpt(without_marks(target))
    if holder in iterators:
        return f"{changed} is changed while a loop goes through it; loop over a copy, as in `for x in list(items)`"
    if holder is SEVERAL:
        seen = "it may be a constant, a default, held in two places, or passed through each, parallel or first"
    else:
        seen = f"{quote(holder.name)} may hold it too, and is read later"
    return (
        f"{changed} cannot be changed in place, since {seen}; change it by its whole path, as in "
        "totals[key]['n'] += 1, or, to leave the other as it is, write x = {**x, key: value}, x = x + [item] "
        "or x = sorted(x)"
    )


class _Sharing:
    def __init__(self, routine: Routine, instructions: list[Instruction]) -> None:
        self._liveness = Liveness(instructions)
        self.iterators = {each.writes["next"] for each in instructions if each.kind == "iterate"}
        first: Links = {}
        for variable in routine.parameters:
            is_shared = routine.is_child and variable.kind not in ("text", "scalar")
            first = _linked(first, variable, [Origin((), SEVERAL, ())] if is_shared else [])
        self._before: dict[Instruction, Links] = {routine.entry: first}
        self._pending = {routine.entry}
        settle(instructions, self._visit)

    def holder(self, instruction: Instruction, target: Node) -> Variable | None:
        """Another variable that could see the change."""
        links, after = self._before[instruction], instruction.edges["next"]
        replaced = instruction.writes.get("next")
        for _, variable, path in origins_of(target):
            for inside, other, at in sorted(links.get(variable, ()), key=lambda link: link.variable.name):
                # A loop watches the collection itself, and none of its parts.
                reaches = len(inside) == len(path) if _ITSELF in at else len(inside) <= len(path)
                is_watching = other is SEVERAL or (other is not replaced and self._liveness.is_live(other, after))
                if reaches and is_watching and overlap(inside, path):
                    return other
        return None

    def makes_a_cycle(self, instruction: Instruction) -> bool:
        if instruction.kind != "change" or not isinstance(change := instruction.reads["value"], tree.MethodCall):
            return False
        variable, path = _place_of(change)
        added = _followed(self._before[instruction], _added_by(change))
        return any(each.variable is variable and len(each.at) <= len(path) and overlap(each.at, path) for each in added)

    def _visit(self, instruction: Instruction) -> bool:
        if instruction not in self._pending:
            return False
        self._pending.remove(instruction)
        for edge, target in instruction.edges.items():
            links = self._after(instruction, edge, self._before[instruction])
            links = self._among_live(links, target) if instruction.kind != "label" else links
            if (known := self._before.get(target)) is not None:
                links = _merged(known, links)
            if links != known:
                self._before[target] = links
                self._pending.add(target)
        return True

    def _among_live(self, links: Links, at: Instruction) -> Links:
        charge(len(links) * _COPY_COST)
        return _without(links, [variable for variable in links if not self._liveness.is_live(variable, at)])

    def _after(self, instruction: Instruction, edge: str, links: Links) -> Links:
        value, written = instruction.reads.get("value"), instruction.writes.get(edge)
        if instruction.kind == "change" and edge == "next" and isinstance(value, tree.MethodCall):
            return _after_change(links, value)
        for field, expression in instruction.reads.items():
            if field.replace("input", "work") in instruction.fields or "work" in instruction.fields:
                links = _given_away(links, expression)
        if written is None:
            return links
        if edge == "on_error" or instruction.kind not in ("set", "iterate", "repeat"):
            return _without(links, [written])
        if instruction.kind == "repeat":
            # The loop does not come back to an item that it has given.
            items = instruction.reads["items"]
            found = [each for each in _followed(links, part_of(origins_of(items))) if each.variable is not _root(items)]
        else:
            assert value is not None
            found = _followed(links, origins_of(value) + (_iterated(value) if instruction.kind == "iterate" else []))
            if isinstance(value, tree.Call) and value.function == "$taken":
                found = [
                    each for each in found if each.variable is not _root(value.arguments[0]) or value.arguments[2:]
                ]
        return _linked(_without(links, [written]), written, [each for each in found if each.variable is not written])


def _root(path: Part) -> Variable | None:
    root = steps_of(path)[0] if isinstance(path, tree.Attribute | tree.Index | Read) else None
    return root.variable if isinstance(root, Read) else None


def _iterated(items: Part, is_outermost: bool = True) -> Origins:
    """The collections that a loop would still be going through in Python."""
    match items:
        case tree.Call("list", [inner]) if is_outermost:
            return _iterated(inner, False)
        case tree.Call(function, given) if function in LAZY:
            return [origin for each in given for origin in _iterated(each, False)]
        case tree.MethodCall(owner, "items" | "keys" | "values"):
            return _iterated(owner, False)
        case tree.Conditional(_, then, otherwise):
            return _iterated(then, False) + _iterated(otherwise, False)
    return [
        Origin((_ITSELF,), variable, at)
        for inside, variable, at in origins_of(items)
        if not inside and variable is not SEVERAL
    ]


def _followed(links: Links, origins: Origins) -> Origins:
    """With all that their variables share in turn."""
    found: Origins = []
    for origin in origins:
        found.append(origin)
        for link in links.get(origin.variable, ()):
            charge(_LINK_COST)
            if not _leads_through(origin, link):
                continue
            inside = origin.inside + link.inside[len(origin.at) :]
            at = () if link.variable is SEVERAL else link.at + origin.at[len(link.inside) :]
            found.append(Origin(inside, link.variable, at))
            if origin.inside and _ITSELF not in origin.inside and _is_held_too(link, origins):
                found.append(Origin(inside, SEVERAL, ()))
    return list(dict.fromkeys(found))


def _leads_through(origin: Origin, link: Origin) -> bool:
    """Whether a value shares what a link of its variable leads to. A loop watches a collection, and not its parts."""
    if _ITSELF in link.inside or (_ITSELF in link.at and len(origin.at) > len(link.inside)):
        return False
    if _ITSELF in origin.inside and (link.variable is SEVERAL or len(link.inside) > len(origin.at)):
        return False
    return overlap(link.inside, origin.at)


def _is_held_too(link: Origin, origins: Origins) -> bool:
    """A collection may get the same thing from two variables that share it."""
    if link.variable is SEVERAL:
        return False
    charge(len(origins) * _LINK_COST // 10)
    return any(each.inside and each.variable is link.variable and overlap(each.at, link.at) for each in origins)


def _without(links: Links, variables: Iterable[Variable]) -> Links:
    if not (gone := {variable for variable in variables if variable in links}):
        return links
    rest = {variable: own for variable, own in links.items() if variable not in gone}
    for other in {link.variable for variable in gone for link in links[variable]} & rest.keys():
        charge(len(rest[other]) * _COPY_COST)
        rest[other] = frozenset(link for link in rest[other] if link.variable not in gone)
        if not rest[other]:
            del rest[other]
    return rest


def _linked(links: Links, variable: Variable, origins: Origins) -> Links:
    added: dict[Variable, set[Origin]] = {}

    def add(holder: Variable, inside: Keys, other: Variable, at: Keys) -> None:
        if holder is not SEVERAL:
            added.setdefault(holder, set()).add(Origin(inside, other, at))

    for inside, other, at in origins:
        charge(_LINK_COST)
        if other is variable or max(len(inside), len(at)) > _LONGEST_PATH:
            add(variable, inside[:_LONGEST_PATH], SEVERAL, ())
            add(other, at[:_LONGEST_PATH], SEVERAL, ())
        else:
            add(variable, inside, other, at)
            add(other, at, variable, inside)
    return _merged(links, added) if added else links


def _merged(links: Links, more: Mapping[Variable, Set[Origin]]) -> Links:
    """Each instruction keeps its own, so every copy is paid for."""
    charge((len(links) + len(more)) * _COPY_COST)
    merged = dict(links)
    for variable, own in more.items():
        if own is not (known := links.get(variable, frozenset())):
            charge((len(known) + len(own)) * _COPY_COST)
            merged[variable] = known if own <= known else known | own
    return merged


def _given_away(links: Links, expression: Node) -> Links:
    """A child may give back any part of what it was given."""
    parts = [entry.value for entry in expression.entries] if isinstance(expression, tree.Map) else [expression]
    for part in parts:
        for origin in _followed(links, origins_of(part.value if isinstance(part, tree.Pack) else part)):
            if origin.variable is not SEVERAL:
                links = _linked(links, origin.variable, [Origin(origin.at, SEVERAL, ())])
    return links


def _after_change(links: Links, change: tree.MethodCall) -> Links:
    variable, path = _place_of(change)
    placed = [origin._replace(inside=path + origin.inside) for origin in _added_by(change)]
    return _linked(links, variable, _followed(links, placed))


def _place_of(change: tree.MethodCall) -> tuple[Variable, Keys]:
    root, keys = steps_of(change.value)
    assert isinstance(root, Read)
    return root.variable, tuple(map(key_of, keys))


def _added_by(change: tree.MethodCall) -> Origins:
    given = [origins_of(argument) for argument in change.arguments]
    match change.method:
        case "append" | "insert" if given:
            return under(None, given[-1])
        case "__setitem__":
            return under(key_of(change.arguments[0]), given[1])
        case "extend" if given:
            return under(None, part_of(given[0]))
        case "update":
            return origins_of(tree.Call("dict", change.arguments, change.keywords))
    return []
