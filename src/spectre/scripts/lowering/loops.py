"""Loops, and their bounds."""

import ast
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from spectre.formulas import tree
from spectre.formulas.functions import LAZY
from spectre.formulas.tree import NONE, Constant, Node
from spectre.scripts.graph import REFUSED, Instruction, Read, call, compare
from spectre.scripts.lowering import expressions, targets
from spectre.scripts.lowering.builder import Builder, ready
from spectre.scripts.names import Callee
from spectre.scripts.source import Written
from spectre.values.meter import charge

DEFAULT_BOUND, MAX_BOUND = 1_000, 10**9
_PART_COST = 2_000
_FOLDED: dict[str, Callable[[int, int], int]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_KEEP_LENGTH = ("list", "tuple", "sorted", "reversed", "enumerate", "$constant")


def integer(build: Builder, value: Node | tree.Star) -> int | None:
    """Its value, if the text says what that is."""
    charge(_PART_COST)
    found = None
    match value:
        case Constant(number) if type(number) is int:
            found = number
        case Read(variable=variable):
            found = build.numbers.get(variable)
        case tree.Unary("-", inner) if (negated := integer(build, inner)) is not None:
            found = -negated
        case tree.Binary(symbol, left, right) if symbol in _FOLDED:
            first, second = integer(build, left), integer(build, right)
            found = None if first is None or second is None else _FOLDED[symbol](first, second)
    return found if found is None or abs(found) < 2**62 else None


def length_of(build: Builder, items: Node | tree.Star) -> tuple[int, int] | None:
    """The fewest and the most items that it can have, if the text says."""
    match items:
        case Constant(str(text)):
            return len(text), len(text)
        case tree.Items(_, parts) | tree.Map(parts) if not any(isinstance(p, tree.Star | tree.Spread) for p in parts):
            return min(len(parts), 1), len(parts)
        case tree.Call("range", given, ()) if 1 <= len(given) <= 3:
            numbers = [number for each in given if (number := integer(build, each)) is not None]
            if len(numbers) == len(given) and numbers[2:] != [0]:
                return len(range(*numbers)), len(range(*numbers))
        case Read(variable=variable) | tree.Unpack(Read(variable=variable)) if variable in build.lengths:
            return 0, build.lengths[variable]
        case tree.Call(function, [inner, *_]) if function in _KEEP_LENGTH:
            return length_of(build, inner)
        case tree.MethodCall(inner, "items" | "keys" | "values"):
            return length_of(build, inner)
        case tree.Call("zip", given) if known := [found[1] for each in given if (found := length_of(build, each))]:
            return 0, min(known)
        case tree.Comprehension(_, [clause]) if found := length_of(build, clause.source):
            return 0, found[1]
        case tree.Slice(inner, start, stop, step):
            return _length_of_slice(build, inner, start, stop, step)
    return None


def _length_of_slice(build: Builder, whole: Node, start: Node, stop: Node, step: Node) -> tuple[int, int] | None:
    first, last = 0 if start == NONE else integer(build, start), integer(build, stop)
    if step == NONE or (integer(build, step) or 0) > 0:
        if last is not None and last >= 0:
            return 0, max(last - max(first or 0, 0), 0)
        if first is not None and first < 0:
            return 0, -first
        match stop:
            case tree.Binary("+", left, right) if _is_same_variable(start, left) and (count := integer(build, right)):
                return (0, count) if count > 0 else None
    return (0, found[1]) if (found := length_of(build, whole)) else None


def _is_same_variable(one: Node, other: Node) -> bool:
    return isinstance(one, Read) and isinstance(other, Read) and one.variable is other.variable


def bound(build: Builder, items: Node, where: Written, advice: str) -> int:
    if (length := length_of(build, items)) is None:
        _note_default(build, where, advice)
        return DEFAULT_BOUND
    if length[1] > MAX_BOUND:
        build.refuse(where, f"a loop may have at most {MAX_BOUND:,} passes; write a smaller number", "invalid_number")
    return min(max(length[1], 1), MAX_BOUND)


def _note_default(build: Builder, where: Written, advice: str) -> None:
    message = f"this loop has no bound of its own, so it fails past {DEFAULT_BOUND:,} passes; {advice}"
    build.source.warn(where, message, "default_bound")


class Items(NamedTuple):
    as_list: Node
    most: int | None
    """If an `at_most` stands around them."""


def items_of(build: Builder, source: ast.expr, is_passed_through: bool = True) -> Items:
    """Unless they are passed through one at a time, it makes no difference when each item is computed."""
    most = None
    if isinstance(source, ast.Call) and build.script.names.callees.get(source.func) == Callee("form", "at_most"):
        most, source = _at_most(build, source)
    rest = expressions.remainder(build, source)
    items = build.arguments(ast.copy_location(ast.Call(ready(NONE, source), [rest], []), source), "list")
    if items.arguments and is_passed_through and most is None and _is_lazy(items.arguments[0]):
        build.refuse(source, "this would be computed while the loop runs; put list(...) around it")
    return Items(items, most)


def checked_items(build: Builder, expression: ast.Call) -> Node:
    """An `at_most` that is not all of a loop's items."""
    items, most = items_of(build, expression)
    kept, too_many, few = build.saved(items), build.label(), build.label()
    build.lengths[kept.variable] = most or 1
    build.decide(compare(call("len", kept), ">", Constant(most)), too_many, few)
    build.resume(too_many)
    fail_past_bound(build, kept, most or 1)
    build.resume(few)
    return kept


def fail_past_bound(build: Builder, items: Read, most: int) -> None:
    _fail(build, f"there are more items than the bound of {most:,}, in `{items.name}`")


def _fail(build: Builder, message: str) -> None:
    build.add("fail", goes_on=False, reads={"message": Constant(message)}, fields={"reason": "too_many_items"})


def _at_most(build: Builder, expression: ast.Call) -> tuple[int, ast.expr]:
    if len(expression.args) != 2 or expression.keywords or isinstance(expression.args[1], ast.Starred):
        refused = build.refuse(expression, "at_most takes a number and the items; write at_most(50, items)")
        return 1, ready(refused, expression)
    return count(build, expression.args[0], MAX_BOUND), expression.args[1]


def count(build: Builder, expression: ast.expr, most: int) -> int:
    if (given := expressions.value(build, expression)) is REFUSED:
        return 1
    number = integer(build, given)
    if number is None or not 1 <= number <= most:
        message = f"this must be known before the script runs; write a whole number from 1 to {most:,}, or a constant"
        build.refuse(expression, message, "invalid_number")
        return 1
    return number


def _is_lazy(items: Node | tree.Star) -> bool:
    """Whether Python would compute each item, or find it at fault, only when its turn comes."""
    match items:
        case tree.Comprehension("generator") | tree.Call(
            "itertools.chain" | "itertools.chain.from_iterable" | "itertools.accumulate"
        ):
            return True
        case tree.Call(function, given, keywords) if function in LAZY:
            return (function == "zip" and bool(keywords)) or any(map(_is_lazy, given))
        case tree.Conditional(_, then, otherwise):
            return _is_lazy(then) or _is_lazy(otherwise)
    return False


@contextmanager
def over(build: Builder, target: ast.expr, source: Items, where: Written, done: Instruction) -> Iterator[Instruction]:
    """The block adds the body of a loop, and gets the label that begins the next pass."""
    items = source.as_list
    most = source.most or bound(build, items, where, "to set one, write at_most(50, items)")
    always_enters = (length_of(build, items) or (0, 0))[0] > 0
    held, item = build.temporary("the loop's items"), build.temporary("the loop's item")
    build.guard(build.add("iterate", reads={"value": items}, writes={"next": held}))
    head = _repeat(build, most, done)
    head.reads["items"], head.writes["body"], head.always_enters = build.read(held), item, always_enters
    item.is_item = True
    targets.assign(build, target, build.read(item))
    assert head.again
    yield head.again
    build.jump(head.again)


def _repeat(build: Builder, most: int, done: Instruction) -> Instruction:
    body, again = build.label(), build.label()
    edges = {"body": body, "next": done}
    head = build.add("repeat", goes_on=False, edges=edges, fields={"max_iterations": most}, again=again)
    again.edges["next"] = head
    build.resume(body)
    return head


@contextmanager
def as_long_as(build: Builder, statement: ast.While, done: Instruction) -> Iterator[Instruction]:
    """As `over`. The test is compiled a second time, for after the last pass that is allowed."""
    _note_default(build, statement, "to set one, write `for _ in range(20):` and leave it with `break`")
    spent, too_many, body = build.label(), build.label(), build.label()
    head = _repeat(build, DEFAULT_BOUND, spent)
    head.always_enters = True
    expressions.test(build, statement.test, body, done)
    build.resume(spent)
    expressions.test(build, statement.test, too_many, done)
    build.resume(too_many)
    _fail(build, f"the loop would go past its bound of {DEFAULT_BOUND:,} passes")
    build.resume(body)
    assert head.again
    yield head.again
    build.jump(head.again)
