"""The rules that a tree keeps, whether it was parsed, loaded or compiled from a script."""

from collections import ChainMap
from collections.abc import Collection
from itertools import chain, islice
from keyword import iskeyword
from math import isfinite

from spectre.errors import Problems, quote
from spectre.formulas import tree
from spectre.formulas.functions import CLASSES, CONSTANTS
from spectre.formulas.methods import INSTEAD_OF_METHOD, ITERATING_METHODS, METHOD_NAMES
from spectre.formulas.scripting import CALLABLE
from spectre.formulas.tree import MAX_NESTING, MAX_PARTS, Constant, Local, Part, Star, children, variables
from spectre.values.meter import charge
from spectre.values.portable import MAX_INT, MIN_INT

MAX_CLAUSES = 16
"""How many `for` clauses may be open at once. Each is a level of the evaluator's stack."""
TOO_DEEP = f"a formula may nest at most {MAX_NESTING} deep; save a part of it first"
_PART_COST = 9_000  # to check it, and to print or store it later

Fault = tuple[Part, str, str]
"""The part, a code and a message."""


def faults(root: Part, names: Collection[str]) -> list[Fault]:
    level, count = [root], 0
    for _ in range(MAX_NESTING):
        count += len(level)
        charge(len(level) * _PART_COST)
        if count > MAX_PARTS:
            return [(root, "too_large", f"a formula may have at most {MAX_PARTS:,} parts; save some of them first")]
        # Parts may be shared, so a level can be far longer than the text.
        if not (level := list(islice(chain.from_iterable(map(children, level)), MAX_PARTS))):
            checker = _Checker(names)
            checker.check(root, ChainMap())
            return checker.faults
    return [(level[0], "too_deep", TOO_DEEP)]


class _Checker:
    def __init__(self, names: Collection[str]) -> None:
        self.faults: list[Fault] = []
        self._names, self._hints = names, Problems()
        self._open_clauses = 0

    def _refuse(self, part: Part, message: str, code: str = "invalid_formula") -> None:
        self.faults.append((part, code, message))

    def _known(self, part: Part, name: str, known: Collection[str], what: str) -> None:
        if name not in known:
            hint = self._hints.nearest(name, known)
            self._refuse(part, f"there is no {what} {quote(name)} here{hint}", "unknown_name")

    def _identifier(self, part: Part, name: str) -> None:
        if not name.isidentifier() or iskeyword(name):
            self._refuse(part, f"{quote(name)} is not a name")

    def check(self, part: Part, bound: ChainMap[str, bool], iterated: bool = False) -> None:
        """`bound` says whether each variable has a value yet. `iterated` is true where a part is only looped over.

        An iterator may stand nowhere else, so none is ever kept in a value or read twice.
        """
        match part:
            case Constant(int(number)) if not MIN_INT <= number <= MAX_INT:
                self._refuse(part, "an integer must fit 64 bits; write a float or a Decimal")
            case Constant(float(number)) if not isfinite(number):
                self._refuse(part, "this number is too large for a float; write float('inf') for infinity")
            case Constant(str(text)) if not text.isascii() and text.encode(errors="replace").decode() != text:
                self._refuse(part, "a string may have no lone surrogate; write the character, or \\U and eight digits")
            case tree.Root(name):
                self._known(part, name, self._names, "name")
            case tree.Named(name):
                self._known(part, name, CONSTANTS, "constant")
            case Local(name) if not bound.get(name):
                self._refuse(part, f"{quote(name)} is read before a `for` gives it a value; reorder or rename them")
            case tree.Attribute(_, name):
                self._identifier(part, name)
            case tree.Logical(_, operands) if len(operands) < 2:
                self._refuse(part, "`and` and `or` take two operands or more")
            case tree.FString(pieces) if any(type(p) is Constant and type(p.value) is not str for p in pieces):
                self._refuse(part, "an f-string's literal pieces must be text")
            case tree.IsInstance(_, classes):
                for name in dict.fromkeys(classes):
                    self._known(part, name, CLASSES, "class")
            case tree.Lambda():
                self._refuse(part, "a function may only be the key= of sorted, min or max; use a comprehension")
                return
            case tree.Conditional(test, then, otherwise):
                self.check(test, bound)
                self.check(then, bound, iterated)
                self.check(otherwise, bound, iterated)
                return
            case Star(value):
                self.check(value, bound, iterated=True)
                return
            case tree.Compare():
                self._compare(part, bound)
                return
            case tree.Comprehension():
                self._comprehension(part, bound, iterated)
                return
            case tree.Call():
                self._call(part, bound, iterated)
                return
            case tree.MethodCall():
                self._method_call(part, bound)
                return
        for inner in children(part):
            self.check(inner, bound)

    def _compare(self, part: tree.Compare, bound: ChainMap[str, bool]) -> None:
        operators, operands = part.operators, part.operands
        if not 0 < len(operators) == len(operands) - 1 or not set(operators) <= set(tree.COMPARISONS):
            self._refuse(part, "a comparison must have a known operator between each two operands")
            return
        self.check(operands[0], bound)
        for operator, operand in zip(operators, operands[1:], strict=True):
            is_singleton = isinstance(operand, Constant) and (operand.value is None or type(operand.value) is bool)
            if operator in ("is", "is not") and not is_singleton:
                self._refuse(part, "`is` may only test for None, True or False; use == or !=")
            self.check(operand, bound, iterated=operators in (("in",), ("not in",)))

    def _comprehension(self, part: tree.Comprehension, outer: ChainMap[str, bool], iterated: bool) -> None:
        if part.kind == "generator" and not iterated:
            self._refuse(part, "a generator can only be looped over; write it in [square brackets]")
        if not part.clauses or (part.kind == "dict") != isinstance(part.element, tree.Pair):
            self._refuse(part, "a comprehension needs a `for`, and only that of a map has a key")
            return
        if self._open_clauses + len(part.clauses) > MAX_CLAUSES:
            self._refuse(part, f"`for` clauses may nest at most {MAX_CLAUSES} deep", "too_deep")
            return
        self._open_clauses += len(part.clauses)
        own = {name: False for clause in part.clauses for name in variables(clause.target)}
        bound = outer.new_child(own)
        for position, clause in enumerate(part.clauses):
            self.check(clause.source, bound if position else outer, iterated=True)
            self._target(clause.target)
            own.update(dict.fromkeys(variables(clause.target), True))
            for condition in clause.conditions:
                self.check(condition, bound)
        self.check(part.element, bound)
        self._open_clauses -= len(part.clauses)

    def _target(self, target: Part) -> None:
        match target:
            case Local(name) | Star(Local(name)):
                self._identifier(target, name)
            case tree.Targets(targets) if sum(isinstance(inner, Star) for inner in targets) <= 1:
                for inner in targets:
                    self._target(inner)
            case _:
                self._refuse(target, "a `for` assigns to names, and at most one of them may have a star")

    def _call(self, part: tree.Call, bound: ChainMap[str, bool], iterated: bool) -> None:
        self._known(part, part.function, CALLABLE, "function")
        if (function := CALLABLE.get(part.function)) is None:
            return
        if function.lazy and not iterated:
            self._refuse(part, f"what {part.function}() gives can only be looped over; put list(...) around it")
        for position, argument in enumerate(part.arguments):
            loops = {"all": True, "first": position == 0, "only": len(part.arguments) == 1, "none": False}
            self.check(argument, bound, loops[function.iterates])
        self._keywords(part.keywords, bound, function.takes_key)

    def _method_call(self, part: tree.MethodCall, bound: ChainMap[str, bool]) -> None:
        if part.method in INSTEAD_OF_METHOD:
            self._refuse(part, f"a formula cannot call .{part.method}(); {INSTEAD_OF_METHOD[part.method]}")
        elif part.method not in METHOD_NAMES:
            hint = (
                self._hints.nearest(part.method, METHOD_NAMES) or "; compute it with operators and the listed methods"
            )
            self._refuse(part, f"there is no method {quote(part.method)} here{hint}", "unknown_name")
        self.check(part.value, bound)
        for argument in part.arguments:
            self.check(argument, bound, part.method in ITERATING_METHODS or part.method not in METHOD_NAMES)
        self._keywords(part.keywords, bound, takes_key=part.method not in METHOD_NAMES)

    def _keywords(
        self, keywords: tuple[tree.Keyword | tree.Spread, ...], bound: ChainMap[str, bool], takes_key: bool
    ) -> None:
        seen = set()
        for keyword in keywords:
            if isinstance(keyword, tree.Keyword):
                self._identifier(keyword, keyword.name)
                if keyword.name in seen:
                    self._refuse(keyword, f"{quote(keyword.name)} is given twice; take one out")
                seen.add(keyword.name)
            match keyword:
                case tree.Keyword("key", tree.Lambda(parameter, body)) if takes_key:
                    self._identifier(keyword, parameter)
                    self.check(body, bound.new_child({parameter: True}))
                case _:
                    self.check(keyword.value, bound)
