"""From Python's syntax tree to ours."""

import ast
from collections import ChainMap
from collections.abc import Callable, Collection
from itertools import count

from spectre.errors import Problems, quote
from spectre.formulas import tree
from spectre.formulas.functions import CLASSES, CONSTANTS, FUNCTIONS, INSTEAD_OF_NAME
from spectre.formulas.rules import TOO_DEEP, faults
from spectre.formulas.scripting import CALLABLE
from spectre.formulas.tree import MAX_NESTING, NONE, Constant, Local, Node, Part

Resolve = Callable[[ast.Name], Node | None]
"""What a free name stands for. None leaves it to the language's own functions and constants."""
Report = Callable[[ast.expr, str, str], None]
"""Takes the place, the code and the message of a problem."""
Expand = Callable[[ast.expr], ast.expr]
"""What stands for a call, or for a `key=`."""

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitOr: "|",
    ast.BitAnd: "&",
    ast.BitXor: "^",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.USub: "-",
    ast.UAdd: "+",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Is: "is",
    ast.IsNot: "is not",
}
_KINDS: dict[type[ast.AST], str] = {
    ast.List: "list",
    ast.Tuple: "tuple",
    ast.Set: "set",
    ast.ListComp: "list",
    ast.SetComp: "set",
    ast.GeneratorExp: "generator",
    ast.DictComp: "dict",
}
_UNSUPPORTED: dict[type[ast.AST], str] = {
    ast.BinOp: "formulas have no <<, >> or @; multiply or divide by a power of 2",
    ast.UnaryOp: "formulas have no ~; write `not`",
    ast.Constant: "formulas have no bytes, complex numbers or `...`; write a string, a number or None",
    ast.Lambda: "a lambda may only be the key= of sorted, min or max, with one parameter; use a comprehension",
    ast.NamedExpr: "a formula cannot assign; repeat the expression, or save it first",
    ast.Await: "a formula has no `await`; take it out",
    **dict.fromkeys([ast.Yield, ast.YieldFrom], "a formula has no `yield`; build a list"),
    ast.Starred: "a star may only stand among items or arguments; put [square brackets] around it",
    ast.Slice: "a slice must stand alone in its brackets; write x[a:b]",
}
_MODULES = ("datetime.", "decimal.", "zoneinfo.", "uuid.")
_BUILTINS = {*FUNCTIONS, *CONSTANTS, "isinstance"}


def convert(
    expression: ast.expr,
    resolve: Resolve,
    report: Report,
    names: Collection[str],
    alias: Callable[[str], str] = str,
    expand: Expand | None = None,
) -> Node:
    """The tree of an expression, whose roots are among `names`. It is only of use if nothing was reported.

    `alias` gives the dotted name that an imported name stands for.
    """
    converter = _Converter(resolve, report, names, alias, expand or (lambda same: same))
    root = converter.node(expression)
    for part, code, message in faults(root, names):
        if code != "too_deep" or not converter.too_deep:
            report(converter.places.get(id(part), (part, expression))[1], code, message)
    return root


def _dotted(expression: ast.expr) -> tuple[ast.Name, str] | None:
    """The first name of `a.b.c`, and all of it."""
    names: list[str] = []
    while isinstance(expression, ast.Attribute):
        names.append(expression.attr)
        expression = expression.value
    return (expression, ".".join([expression.id, *reversed(names)])) if isinstance(expression, ast.Name) else None


class _Converter:
    def __init__(
        self, resolve: Resolve, report: Report, names: Collection[str], alias: Callable[[str], str], expand: Expand
    ) -> None:
        self.places: dict[int, tuple[Part, ast.expr]] = {}  # holding the part keeps its id from being used again
        self.too_deep = False
        self._resolve, self._report, self._names, self._alias = resolve, report, names, alias
        self._expand = expand
        self._resolved: dict[ast.Name, Node | None] = {}
        self._locals: ChainMap[str, None] = ChainMap()
        self._depth = 0
        self._hints = Problems()

    def _refuse(self, place: ast.expr, message: str, code: str = "invalid_formula") -> Node:
        self._report(place, code, message)
        return NONE

    def _within_depth(self, place: ast.expr) -> bool:
        if self._depth >= MAX_NESTING and not self.too_deep:
            self.too_deep = True
            self._refuse(place, TOO_DEEP, "too_deep")
        return self._depth < MAX_NESTING

    def node(self, expression: ast.expr | None) -> Node:
        if expression is None or not self._within_depth(expression):
            return NONE
        self._depth += 1
        node = self._convert(self._expand(expression) if isinstance(expression, ast.Call) else expression)
        self._depth -= 1
        self.places[id(node)] = node, expression
        return node

    def _nodes(self, expressions: list[ast.expr]) -> tuple[Node, ...]:
        return tuple([self.node(expression) for expression in expressions])

    def _items(self, items: list[ast.expr]) -> tuple[Node | tree.Star, ...]:
        return tuple([tree.Star(self.node(i.value)) if isinstance(i, ast.Starred) else self.node(i) for i in items])

    def _convert(self, expression: ast.expr) -> Node:
        node = self.node
        match expression:
            case ast.Constant(None | int() | float() | str() as value):
                return Constant(value)
            case ast.Name() | ast.Attribute() if name := self._builtin(expression):
                if name in CONSTANTS:
                    return tree.Named(name)
                if isinstance(expression, ast.Attribute) and self._builtin(expression.value) in CONSTANTS:
                    return tree.Attribute(node(expression.value), expression.attr)
                return self._unknown(expression, name)
            case ast.Name(name):
                return self._variable(expression) or NONE
            case ast.Attribute(value, name):
                return tree.Attribute(node(value), name)
            case ast.Subscript(value, ast.Slice(start, stop, step)):
                return tree.Slice(node(value), node(start), node(stop), node(step))
            case ast.Subscript(value, index):
                return tree.Index(node(value), node(index))
            case ast.UnaryOp(operator, operand) if type(operator) in OPERATORS:
                return tree.Unary(OPERATORS[type(operator)], node(operand))
            case ast.BinOp(ast.Constant(str()), ast.Mod()):
                return self._refuse(expression, 'formulas do not format with %; write an f-string, as in f"{x:.2f}"')
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return tree.Binary(OPERATORS[type(operator)], node(left), node(right))
            case ast.BoolOp(operator, operands):
                return tree.Logical(OPERATORS[type(operator)], self._nodes(operands))
            case ast.Compare(first, operators, others):
                return tree.Compare(tuple(OPERATORS[type(op)] for op in operators), self._nodes([first, *others]))
            case ast.IfExp(test, then, otherwise):
                return tree.Conditional(node(test), node(then), node(otherwise))
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return tree.Items(_KINDS[type(expression)], self._items(items))
            case ast.Dict(keys, values):
                entries = zip(keys, values, strict=True)
                return tree.Map(tuple([tree.Pair(node(k), node(v)) if k else tree.Spread(node(v)) for k, v in entries]))
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(expression)
            case ast.JoinedStr():
                return self._fstring(expression)
            case ast.Call():
                return self._call(expression)
        return self._refuse(expression, _UNSUPPORTED.get(type(expression), "a formula only computes; take this out"))

    def _variable(self, name: ast.Name) -> Node | None:
        if name.id in self._locals:
            return Local(name.id)
        if name not in self._resolved:
            self._resolved[name] = self._resolve(name)
        return self._resolved[name]

    def _builtin(self, expression: ast.expr) -> str | None:
        """The dotted name, without its module, if it begins with no variable."""
        found = _dotted(expression)
        if found is None or self._variable(found[0]) is not None:
            return None
        name = self._alias(found[0].id) + found[1].removeprefix(found[0].id)
        if name not in _BUILTINS and name.startswith(_MODULES) and (bare := name.partition(".")[2]) in _BUILTINS:
            return bare
        return name

    def _unknown(self, place: ast.expr, name: str) -> Node:
        first = name.partition(".")[0]
        if name in CLASSES:
            advice = "as a type, it can only stand in an annotation, a wait or isinstance"
            return self._refuse(place, f"this is a function; call it, as in {name}(...); {advice}")
        if name in _BUILTINS:
            return self._refuse(place, f"this is a function; call it, as in {name}(...)")
        if instead := INSTEAD_OF_NAME.get(name) or INSTEAD_OF_NAME.get(first):
            return self._refuse(place, f"formulas have no {quote(name)}; {instead}", "unknown_name")
        hint = self._hints.nearest(first, [*self._names, *self._locals]) or self._hints.nearest(name, sorted(_BUILTINS))
        hint = hint or (f"; a formula here can read {', '.join(self._names)}" if self._names else "")
        return self._refuse(place, f"there is no {quote(name)} here{hint}", "unknown_name")

    def _comprehension(self, expression: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Node:
        first_source = self.node(expression.generators[0].iter)  # Python reads this one outside the comprehension
        targets = [self._target(clause.target) for clause in expression.generators]
        outer = self._locals
        self._locals = outer.new_child({name: None for target in targets for name in tree.variables(target)})
        clauses: list[tree.Clause] = []
        for target, clause in zip(targets, expression.generators, strict=True):
            if clause.is_async:
                self._refuse(expression, "a formula does not wait; take out `async`")
            source = self.node(clause.iter) if clauses else first_source
            clauses.append(tree.Clause(target, source, self._nodes(clause.ifs)))
        element: Node | tree.Pair
        if isinstance(expression, ast.DictComp):
            element = tree.Pair(self.node(expression.key), self.node(expression.value))
        else:
            element = self.node(expression.elt)
        self._locals = outer
        return tree.Comprehension(_KINDS[type(expression)], tuple(clauses), element)

    def _target(self, target: ast.expr) -> Local | tree.Targets:
        match target:
            case ast.Name(name):
                return Local(name)
            case ast.Tuple(items) | ast.List(items) if self._within_depth(target):
                self._depth += 1
                inner = [
                    tree.Star(Local(i.value.id))
                    if isinstance(i, ast.Starred) and isinstance(i.value, ast.Name)
                    else self._target(i)
                    for i in items
                ]
                self._depth -= 1
                return tree.Targets(tuple(inner))
        self._refuse(target, "a `for` can only assign to names; write one here")
        return Local("_")

    def _fstring(self, expression: ast.expr | None) -> tree.FString:
        """Versions of Python cut the literal text in different places, so it is joined up again."""
        pieces: list[Constant | tree.Formatted] = []
        for piece in expression.values if isinstance(expression, ast.JoinedStr) else filter(None, [expression]):
            match piece, pieces[-1:]:
                case ast.FormattedValue(value, conversion, spec), _:
                    letter = chr(conversion) if conversion > 0 else ""
                    pieces.append(tree.Formatted(self.node(value), letter, self._fstring(spec)))
                case ast.Constant(str(text)), [Constant(str(before))]:
                    pieces[-1] = Constant(before + text)
                case ast.Constant(str(text)), _ if text:
                    pieces.append(Constant(text))
        return tree.FString(tuple(pieces))

    def _call(self, call: ast.Call) -> Node:
        name = self._builtin(call.func)
        if name == "isinstance":
            return self._isinstance(call)
        if name in CALLABLE:
            return tree.Call(name, self._items(call.args), self._keywords(call))
        if isinstance(call.func, ast.Attribute) and (name is None or self._builtin(call.func.value) in CONSTANTS):
            owner = self.node(call.func.value)
            return tree.MethodCall(owner, call.func.attr, self._items(call.args), self._keywords(call))
        if name is None or name in CONSTANTS:
            self._refuse(
                call.func, "this is a value, and only functions and methods can be called; rename or remove it"
            )
        else:
            self._unknown(call.func, name)
        self._items([argument for argument in call.args if not isinstance(argument, ast.Lambda)])  # for their problems
        return NONE

    def _keywords(self, call: ast.Call) -> tuple[tree.Keyword | tree.Spread, ...]:
        keywords: list[tree.Keyword | tree.Spread] = []
        for keyword in call.keywords:
            if keyword.arg is None:
                keywords.append(tree.Spread(self.node(keyword.value)))
            else:
                is_key = keyword.arg == "key"
                value = self._expand(keyword.value) if is_key else keyword.value
                function = self._key_function(value) if is_key else None
                keywords.append(tree.Keyword(keyword.arg, function or self.node(value)))
        return tuple(keywords)

    def _key_function(self, key: ast.expr) -> tree.Lambda | None:
        """A lambda, or the one that `len` or `prices.get` is short for."""
        match key:
            case ast.Lambda(ast.arguments([], [ast.arg(parameter)], None, [], [], None, []), body):
                outer, self._locals = self._locals, self._locals.new_child({parameter: None})
                function = tree.Lambda(parameter, self.node(body))
                self._locals = outer
            case ast.Name() | ast.Attribute() if (name := self._builtin(key)) in FUNCTIONS:
                function = tree.Lambda("x", tree.Call(str(name), (Local("x"),)))
            case ast.Attribute(owner, "get" | "index" | "count" as method):
                taken = {*self._locals, *self._names}
                parameter = next(name for number in count() if (name := f"x{number or ''}") not in taken)
                function = tree.Lambda(parameter, tree.MethodCall(self.node(owner), method, (Local(parameter),)))
            case _:
                return None
        self.places[id(function)] = function, key
        return function

    def _isinstance(self, call: ast.Call) -> Node:
        if len(call.args) != 2 or call.keywords:
            return self._refuse(call, "isinstance takes a value and a class; write isinstance(x, (int, float))")
        classes, pending = [], [call.args[1]]
        while pending:
            match pending.pop():
                case ast.Tuple(items) if items:
                    pending += reversed(items)
                case ast.BinOp(left, ast.BitOr(), right):
                    pending += [right, left]
                case other if (name := self._builtin(other)) in CLASSES:
                    classes.append(str(name))
                case other:
                    self._refuse(other, f"this is not a class; write one of {', '.join(CLASSES)}, or test `is None`")
        return tree.IsInstance(self.node(call.args[0]), tuple(classes))
