"""Turns a tree into closures, once, so that evaluating it does not have to look at the tree.

A closure takes the frame: a list with the scope, the surroundings, the Meter's `charge`, and a slot for each variable.
The fixed cost of the nodes is added up here, and charged once for each pass through the loop that holds them.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, assert_never

from spectre.formulas import operators, tree
from spectre.formulas.costs import CHARACTER, ENTRY, STEP, gather, iterate
from spectre.formulas.failures import RAISED, FormulaFailed, Refusal
from spectre.formulas.functions import CLASSES, CONSTANTS, FUNCTIONS
from spectre.formulas.kinds import OrderedSet, bounded, to_key
from spectre.formulas.methods import attribute_of, method_of
from spectre.formulas.printing import excerpt
from spectre.formulas.surroundings import Surroundings
from spectre.formulas.text import CONVERSIONS, formatted
from spectre.formulas.tree import Node, Part
from spectre.values.meter import Meter, charge
from spectre.values.paths import MISSING, Path, Tree, read

Frame = list[Any]
Run = Callable[[Frame], Any]
Bind = Callable[[Frame, Any], None]
_SCOPE, _SURROUNDINGS, _CHARGE, _FIRST_SLOT = range(4)
_PASS = 180  # of a loop, before its conditions
_NODE_COSTS: dict[type, int] = {
    tree.Constant: 40,
    tree.Named: 40,
    tree.Local: 40,
    tree.Root: 300,
    tree.Attribute: 80,
    tree.Index: 250,
    tree.Slice: 1_500,
    tree.Unary: 250,
    tree.Binary: 400,
    tree.Logical: 60,
    tree.Conditional: 60,
    tree.Compare: 0,
    tree.Items: 800,
    tree.Map: 800,
    tree.Comprehension: 2_000,
    tree.FString: 800,
    tree.Call: 0,
    tree.MethodCall: 1_500,
    tree.IsInstance: 200,
}


class Compiled:
    def __init__(self, root: Node) -> None:
        compiler = _Compiler()
        self._run, self._cost = compiler.node(root), compiler.cost
        self._slots = [None] * (compiler.slots - _FIRST_SLOT)
        self.only_reads = tree.static_path(root) is not None

    def run(self, scope: Mapping[str, Any], surroundings: Surroundings, meter: Meter) -> Any:
        meter.charge(10_000 + self._cost)
        return self._run([scope, surroundings, meter.charge, *self._slots])


def _failed(part: Part, error: Exception) -> FormulaFailed:
    return FormulaFailed.of(excerpt(part), error)


def _guarded(part: Part, body: Run) -> Run:
    """Blames a part for what its own work raises. The commonest nodes do this themselves, to save a call."""

    def run(frame: Frame) -> Any:
        try:
            return body(frame)
        except RAISED as error:
            raise _failed(part, error) from None

    return run


class _Compiler:
    def __init__(self) -> None:
        self.cost, self.slots = 0, _FIRST_SLOT
        self._locals: ChainMap[str, int] = ChainMap()

    def _take_cost(self) -> int:
        cost, self.cost = self.cost, 0
        return cost

    def _declare(self, names: list[str]) -> None:
        own = {name: self.slots + position for position, name in enumerate(dict.fromkeys(names))}
        self._locals, self.slots = self._locals.new_child(own), self.slots + len(own)

    def node(self, node: Node) -> Run:
        self.cost += _NODE_COSTS[type(node)]
        match node:
            case tree.Constant(value):
                return lambda frame: value
            case tree.Named(name):
                constant = CONSTANTS[name]
                return lambda frame: constant
            case tree.Local(name):
                slot = self._locals[name]
                return lambda frame: frame[slot]
            case tree.Root():
                return _root(node)
            case tree.Attribute() | tree.Index():
                run = self._attribute(node) if isinstance(node, tree.Attribute) else self._index(node)
                if (found := tree.static_path(node)) is None:
                    return run
                self.cost += 150 + len(found[1][-1])
                return _static(*found, run)
            case tree.Slice():
                owner, start, stop, step = map(self.node, (node.value, node.start, node.stop, node.step))
                return _guarded(node, lambda f: operators.sliced(owner(f), slice(start(f), stop(f), step(f))))
            case tree.Unary():
                apply, operand = operators.UNARY[node.operator], self.node(node.operand)
                return _guarded(node, lambda frame: apply(operand(frame)))
            case tree.Binary():
                return _binary(node, operators.BINARY[node.operator], self.node(node.left), self.node(node.right))
            case tree.Logical():
                self.cost += 30 * len(node.operands)
                return _logical(node, [self.node(operand) for operand in node.operands])
            case tree.Compare():
                self.cost += sum(400 if "in" in operator else 170 for operator in node.operators)
                return _compare(node, [self.node(operand) for operand in node.operands])
            case tree.Conditional():
                test, then, otherwise = map(self.node, (node.test, node.then, node.otherwise))
                return lambda frame: then(frame) if test(frame) else otherwise(frame)
            case tree.Items():
                return _guarded(node, self._collection(node))
            case tree.Map():
                return _guarded(node, self._map(node))
            case tree.Comprehension():
                return _guarded(node, self._comprehension(node))
            case tree.FString():
                return self._fstring(node)
            case tree.Call():
                return self._call(node)
            case tree.MethodCall():
                return self._method_call(node)
            case tree.IsInstance():
                subject, classes = self.node(node.value), frozenset(CLASSES[name] for name in node.classes)
                # A map's keys() is built on our set, and is no set in Python.
                others = tuple(classes - {OrderedSet})
                self.cost += 40 * len(classes)
                return lambda frame: type(value := subject(frame)) in classes or isinstance(value, others)
            case _:
                assert_never(node)

    def _attribute(self, node: tree.Attribute) -> Run:
        owner, name = self.node(node.value), node.name
        self.cost += len(name) // 4

        def run(frame: Frame) -> Any:
            value = owner(frame)
            try:
                if type(value) is dict:
                    return value[name]
                charge(300)
                return attribute_of(value, name)
            except RAISED as error:
                raise _failed(node, error) from None

        return run

    def _index(self, node: tree.Index) -> Run:
        return _binary(node, operators.index, self.node(node.value), self.node(node.index))

    def _items(self, items: tuple[Node | tree.Star, ...]) -> Callable[[Frame], list[Any]]:
        self.cost += 60 * len(items)
        runs = [self.node(item.value if isinstance(item, tree.Star) else item) for item in items]
        starred = [isinstance(item, tree.Star) for item in items]
        if not any(starred):
            return lambda frame: [run(frame) for run in runs]
        self.cost += 800 * sum(starred)

        def unpacked(frame: Frame) -> list[Any]:
            values = []
            for run, is_starred in zip(runs, starred, strict=True):
                values += gather(run(frame)) if is_starred else [run(frame)]
            return values

        return unpacked

    def _collection(self, node: tree.Items) -> Run:
        items = self._items(node.items)
        if node.kind == "set":
            self.cost += 1_500
            return lambda frame: OrderedSet(operators.members_of(items(frame)))
        return items if node.kind == "list" else lambda frame: tuple(items(frame))

    def _map(self, node: tree.Map) -> Run:
        self.cost += ENTRY * len(node.entries)
        entries = [(self.node(e.key) if isinstance(e, tree.Pair) else None, self.node(e.value)) for e in node.entries]

        def run(frame: Frame) -> dict[Any, Any]:
            result: dict[Any, Any] = {}
            pairs: list[tuple[Any, Any]] = []  # Python computes a run of pairs before it hashes their keys
            for key, value in entries:
                if key is None:
                    result.update([(to_key(name), item) for name, item in pairs])
                    result.update(_spread(value(frame)))
                    pairs = []
                else:
                    pairs.append((key(frame), value(frame)))
            for name, item in pairs:
                result[to_key(name)] = item
            return result

        return run

    def _comprehension(self, node: tree.Comprehension) -> Run:
        source = self.node(node.clauses[0].source)
        outer, outer_cost = self._locals, self._take_cost()
        self._declare([name for clause in node.clauses for name in tree.variables(clause.target)])
        inner = self._element(node)
        for position in reversed(range(len(node.clauses))):
            clause = node.clauses[position]
            inner_cost = self._take_cost()
            bind, conditions = self._binder(clause.target), [self.node(test) for test in clause.conditions]
            loop = _loop(
                clause,
                bind,
                conditions,
                inner,
                self._take_cost() + _PASS,
                inner_cost,
                position == len(node.clauses) - 1,
            )
            if position:
                self.cost += _NODE_COSTS[tree.Comprehension]
                inner = _over(loop, self.node(clause.source))
        self._locals, self.cost = outer, outer_cost
        items = _over(loop, source)
        match node.kind:
            case "list":
                return lambda frame: list(items(frame))
            case "set":
                return lambda frame: OrderedSet(dict.fromkeys(items(frame)))
            case "dict":
                return lambda frame: dict(items(frame))
        return items

    def _element(self, node: tree.Comprehension) -> Run:
        self.cost += 100 + 80 * len(node.clauses) + (ENTRY if node.kind in ("set", "dict") else 0)
        if isinstance(node.element, tree.Pair):
            key, value = self.node(node.element.key), self.node(node.element.value)
            return _binary(node.element, lambda name, item: (to_key(name), item), key, value)
        element = self.node(node.element)
        return _guarded(node.element, lambda frame: to_key(element(frame))) if node.kind == "set" else element

    def _binder(self, target: Part) -> int | Bind:
        """The slot of a variable, or what unpacks a value into several."""
        if not isinstance(target, tree.Targets):
            return self._locals[tree.variables(target)[0]]
        self.cost += 600 + 120 * len(target.targets)
        star = next((at for at, inner in enumerate(target.targets) if isinstance(inner, tree.Star)), None)
        return _unpacking([self._binder(inner) for inner in target.targets], star)

    def _fstring(self, node: tree.FString) -> Run:
        pieces = [self.node(piece) if isinstance(piece, tree.Constant) else self._field(piece) for piece in node.pieces]
        self.cost += 100 * len(pieces)

        def run(frame: Frame) -> str:
            texts = [piece(frame) for piece in pieces]
            charge(sum(map(len, texts)) * CHARACTER)
            return "".join(texts)

        return run

    def _field(self, field: tree.Formatted) -> Run:
        self.cost += 600
        convert: Callable[[Any], Any] = CONVERSIONS.get(field.conversion, lambda value: value)
        value, spec = self.node(field.value), self.node(field.spec if field.spec.pieces else tree.Constant(""))
        return _binary(field, lambda value, spec: formatted(convert(value), spec), value, spec)

    def _lambda(self, function: tree.Lambda) -> Run:
        outer, outer_cost = self._locals, self._take_cost()
        self._declare([function.parameter])
        slot, body = self._locals[function.parameter], self.node(function.body)
        cost = self.cost + STEP
        self._locals, self.cost = outer, outer_cost + STEP

        def make(frame: Frame) -> Callable[[Any], Any]:
            def call(argument: Any) -> Any:
                frame[_CHARGE](cost)
                frame[slot] = argument
                return body(frame)

            return call

        return make

    def _keywords(self, keywords: tuple[tree.Keyword | tree.Spread, ...]) -> Callable[[Frame], dict[str, Any]]:
        runs = []
        for keyword in keywords:
            name, value = keyword.name if isinstance(keyword, tree.Keyword) else None, keyword.value
            self.cost += 2 * ENTRY + len(name or "")
            runs.append((name, self._lambda(value) if isinstance(value, tree.Lambda) else self.node(value)))

        def run(frame: Frame) -> dict[str, Any]:
            options: dict[str, Any] = {}
            for name, value in runs:
                more = {name: value(frame)} if name else _spread(_spread(value(frame)))  # passing them copies them
                if not options.keys().isdisjoint(more):
                    raise TypeError("a keyword is given twice")
                options.update(more)
            return options

        return run

    def _call(self, node: tree.Call) -> Run:
        function = FUNCTIONS[node.function]
        self.cost += function.cost
        call, arguments, keywords = function.run, self._items(node.arguments), self._keywords(node.keywords)
        given = slice(_SURROUNDINGS, _SURROUNDINGS + 1) if function.takes_surroundings else None

        def run(frame: Frame) -> Any:
            try:
                values = frame[given] + arguments(frame) if given else arguments(frame)
                return bounded(call(*values, **keywords(frame)) if node.keywords else call(*values))
            except RAISED as error:
                raise _failed(node, error) from None

        return run

    def _method_call(self, node: tree.MethodCall) -> Run:
        owner, arguments, keywords = self.node(node.value), self._items(node.arguments), self._keywords(node.keywords)

        def run(frame: Frame) -> Any:
            value = owner(frame)
            try:
                call, values = method_of(value, node.method), arguments(frame)
                return bounded(call(value, *values, **keywords(frame)) if node.keywords else call(value, *values))
            except RAISED as error:
                raise _failed(node, error) from None

        return run


def _root(node: tree.Root) -> Run:
    def run(frame: Frame) -> Any:
        value = frame[_SCOPE].get(node.name, MISSING)
        if value is MISSING:
            raise _failed(node, Refusal("it has no value here"))
        return value.value if type(value) is Tree else value

    return run


def _static(name: str, path: Path, step_by_step: Run) -> Run:
    def run(frame: Frame) -> Any:
        root = frame[_SCOPE].get(name, MISSING)
        value = root.read(path) if type(root) is Tree else read(root, path)
        return step_by_step(frame) if value is MISSING else value

    return run


def _binary(part: Part, apply: operators.Operation, left: Run, right: Run) -> Run:
    def run(frame: Frame) -> Any:
        try:
            return apply(left(frame), right(frame))
        except RAISED as error:
            raise _failed(part, error) from None

    return run


def _logical(node: tree.Logical, operands: list[Run]) -> Run:
    *leading, last = operands
    decisive = node.operator == "or"

    def run(frame: Frame) -> Any:
        for operand in leading:
            if bool(value := operand(frame)) is decisive:
                return value
        return last(frame)

    return run


def _compare(node: tree.Compare, operands: list[Run]) -> Run:
    tests = [operators.COMPARISONS[operator] for operator in node.operators]
    if len(tests) == 1:
        return _binary(node, tests[0], *operands)
    first, links = operands[0], list(zip(tests, operands[1:], strict=True))

    def run(frame: Frame) -> bool:
        left = first(frame)
        for test, operand in links:
            if not test(left, right := operand(frame)):
                return False
            left = right
        return True

    return _guarded(node, run)


def _spread(value: Any) -> dict[Any, Any]:
    if type(value) is not dict:
        raise TypeError(f"** takes a map, not a {type(value).__name__}")
    return operators.members_of(value)


def _over(loop: Callable[[Frame, Iterator[Any]], Iterator[Any]], source: Run) -> Callable[[Frame], Iterator[Any]]:
    return lambda frame: loop(frame, iterate(source(frame)))


def _loop(
    clause: tree.Clause, bind: int | Bind, conditions: list[Run], inner: Run, cost: int, inner_cost: int, is_last: bool
) -> Callable[[Frame, Iterator[Any]], Iterator[Any]]:
    """`inner` gives the element in the last clause, and in any other the items of the next."""
    if not conditions:
        cost, inner_cost = cost + inner_cost, 0

    def run(frame: Frame, items: Iterator[Any]) -> Iterator[Any]:
        spend = frame[_CHARGE]
        try:
            for item in items:
                spend(cost)
                if isinstance(bind, int):
                    frame[bind] = item
                else:
                    bind(frame, item)
                for condition in conditions:
                    if not condition(frame):
                        break
                else:
                    if inner_cost:
                        spend(inner_cost)
                    if is_last:
                        yield inner(frame)
                    else:
                        yield from inner(frame)
        except RAISED as error:
            raise _failed(clause, error) from None

    return run


def _unpacking(binds: list[int | Bind], star: int | None) -> Bind:
    count = len(binds)

    def unpack(frame: Frame, value: Any) -> None:
        if star is None:
            values = value if type(value) is tuple else list(islice(iterate(value), count + 1))
        elif len(values := gather(value)) >= count - 1:
            end = len(values) - (count - 1 - star)
            values[star:end] = [gather(values[star:end])]
        if len(values) != count:
            raise ValueError(f"an item has too {'many' if len(values) > count else 'few'} values to unpack")
        for bind, item in zip(binds, values, strict=True):
            if isinstance(bind, int):
                frame[bind] = item
            else:
                bind(frame, item)

    return unpack
