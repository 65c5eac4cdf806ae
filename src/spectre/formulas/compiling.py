"""Turns a tree into closures, once, so that evaluating it does not have to look at the tree.

The fixed cost of the nodes is added up here, and charged once for each pass through the loop that holds them.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, assert_never

from spectre.formulas import closures, operators, tree
from spectre.formulas.closures import CHARGE, FIRST_SLOT, SURROUNDINGS, Bind, Frame, Run, failed, guarded
from spectre.formulas.costs import CHARACTER, ENTRY, STEP, gather
from spectre.formulas.failures import RAISED
from spectre.formulas.functions import CLASSES, CONSTANTS
from spectre.formulas.kinds import OrderedSet, bounded, to_key
from spectre.formulas.methods import method_of
from spectre.formulas.packing import is_plain_key, pack, unpack
from spectre.formulas.scripting import CALLABLE
from spectre.formulas.surroundings import Surroundings
from spectre.formulas.text import CONVERSIONS, formatted
from spectre.formulas.tree import Node, Part
from spectre.values.meter import Meter, charge, pace
from spectre.values.paths import MISSING

_PASS = 80  # of a loop, before its conditions
_NODE_COSTS: dict[type, int] = {  # the other nodes work out their own
    tree.Constant: 40,
    tree.Named: 40,
    tree.Local: 40,
    tree.Root: 300,
    tree.Slice: 1_500,
    tree.Unary: 250,
    tree.Binary: 400,
    tree.Logical: 120,
    tree.Conditional: 60,
    tree.Items: 800,
    tree.Map: 800,
    tree.Comprehension: 2_000,
    tree.FString: 800,
    tree.MethodCall: 1_800,
    tree.IsInstance: 200,
    tree.Pack: 400,
}


class Compiled:
    def __init__(self, root: Node) -> None:
        compiler = _Compiler()
        self._run, self._cost = compiler.node(root), compiler.cost
        self._slots = [MISSING] * (compiler.slots - FIRST_SLOT)
        self.only_reads = tree.static_path(root) is not None

    def run(self, scope: Mapping[str, Any], surroundings: Surroundings, meter: Meter) -> Any:
        meter.charge(10_000 + 10 * len(self._slots) + self._cost)
        return self._run([scope, surroundings, meter.charge, *self._slots])


class _Compiler:
    def __init__(self) -> None:
        self.cost, self.slots = 0, FIRST_SLOT
        self._locals: ChainMap[str, int] = ChainMap()

    def _take_cost(self) -> int:
        cost, self.cost = self.cost, 0
        return cost

    def _declare(self, names: list[str]) -> None:
        own = {name: self.slots + position for position, name in enumerate(dict.fromkeys(names))}
        self._locals, self.slots = self._locals.new_child(own), self.slots + len(own)

    def node(self, node: Node) -> Run:
        pace(10_000)  # only a formula's first evaluation compiles it, so this is not charged
        self.cost += _NODE_COSTS.get(type(node), 0)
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
                return closures.root(node)
            case tree.Attribute() | tree.Index():
                return self._reading(node)
            case tree.Unpack():
                return self._access(node)
            case tree.Pack():
                unpacked = self.node(node.value)
                return guarded(node.value, lambda frame: pack(unpacked(frame)))
            case tree.Slice():
                owner, start, stop, step = map(self.node, (node.value, node.start, node.stop, node.step))
                return guarded(node, lambda f: operators.sliced(owner(f), slice(start(f), stop(f), step(f))))
            case tree.Unary():
                apply, operand = operators.UNARY[node.operator], self.node(node.operand)
                return guarded(node, lambda frame: apply(operand(frame)))
            case tree.Binary():
                return closures.binary(
                    node, operators.BINARY[node.operator], self.node(node.left), self.node(node.right)
                )
            case tree.Logical():
                self.cost += 60 * len(node.operands)
                return closures.logical(node, [self.node(operand) for operand in node.operands])
            case tree.Compare():
                self.cost += sum(400 if "in" in operator else 170 for operator in node.operators)
                return closures.compare(node, [self.node(operand) for operand in node.operands])
            case tree.Conditional():
                test, then, otherwise = map(self.node, (node.test, node.then, node.otherwise))
                return lambda frame: then(frame) if test(frame) else otherwise(frame)
            case tree.Items():
                return guarded(node, self._collection(node))
            case tree.Map():
                return guarded(node, self._map(node))
            case tree.Comprehension():
                return guarded(node, self._comprehension(node))
            case tree.FString():
                return self._fstring(node)
            case tree.Call():
                return self._counting(node)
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

    def _access(self, node: Node) -> Run:
        """A chain of attributes and indexes, one step at a time."""
        if not isinstance(node, tree.Attribute | tree.Index | tree.Unpack):
            return self.node(node)
        if isinstance(node, tree.Unpack):
            self.cost += 400
            packed = self.node(node.value)
            run = guarded(node, lambda frame: unpack(packed(frame)))
            return self._remembered(run) if tree.static_path(node.value) else run
        owner = self._access(node.value)
        if isinstance(node, tree.Index):
            self.cost += 300
            run = closures.binary(node, operators.index, owner, self.node(node.index))
        else:
            self.cost += 180 + len(node.name) // 4
            slot = self._locals[node.value.name] if isinstance(node.value, tree.Local) else None
            run = closures.attribute(node, owner, slot)
        if found := tree.static_path(node):
            self.cost += 250 + len(found[1][-1])
            return closures.static(*found, run)
        return run

    def _remembered(self, run: Run) -> Run:
        """For what does not change while the formula runs."""
        self.slots += 1
        return closures.remembered(self.slots - 1, run)

    def _peek(self, node: Node) -> tuple[Run, bool] | None:
        """Reads a part of a packed variable and leaves the rest packed. Also says whether the path is static."""
        keys: list[Node] = []
        while isinstance(node, tree.Attribute | tree.Index):
            keys.insert(0, tree.Constant(node.name) if isinstance(node, tree.Attribute) else node.index)
            node = node.value
        if not isinstance(node, tree.Unpack) or not (found := tree.static_path(node.value)):
            return None
        # A key is computed again if peeking fails, so it must be quick and make no id.
        sources = [key.value if isinstance(key, tree.Unpack) else key for key in keys]
        if not all(isinstance(key, tree.Constant | tree.Local) or tree.static_path(key) for key in sources):
            return None
        name, path = found
        while (
            keys
            and isinstance(first := keys[0], tree.Constant)
            and is_plain_key(text := first.value)
            and not str(text).isdigit()
        ):
            path, keys = (*path, str(text)), keys[1:]
        self.cost += 600 + sum(100 + len(key) for key in path) + 400 * len(keys)
        is_static = all(isinstance(key, tree.Constant) for key in keys)
        return closures.peeking(name, path, [self.node(key) for key in keys]), is_static

    def _reading(self, node: tree.Attribute | tree.Index) -> Run:
        whole = self._access(node)
        if (found := self._peek(node)) is None:
            return whole
        peek, is_static = found
        run = guarded(node, lambda frame: whole(frame) if (packed := peek(frame)) is MISSING else unpack(packed))
        return self._remembered(run) if is_static else run

    def _counting(self, node: tree.Call) -> Run:
        """A packed list is as long as the list."""
        whole = self._call(node)
        match node:
            case tree.Call("len", [argument], ()) if not isinstance(argument, tree.Star) and (
                found := self._peek(argument)
            ):
                peek = found[0]
                return lambda frame: len(packed) if type(packed := peek(frame)) is list else whole(frame)
        return whole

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
                    result.update(closures.spread(value(frame)))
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
            is_last, is_lazy = position == len(node.clauses) - 1, node.kind == "generator"
            loop = closures.Loop(
                clause, bind, conditions, inner, self._take_cost() + _PASS, inner_cost, is_last, is_lazy
            )
            if position:
                self.cost += _NODE_COSTS[tree.Comprehension]
                inner = loop.over(self.node(clause.source))
        self._locals, self.cost = outer, outer_cost
        items = loop.over(source)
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
            return closures.binary(node.element, lambda name, item: (to_key(name), item), key, value)
        element = self.node(node.element)
        return guarded(node.element, lambda frame: to_key(element(frame))) if node.kind == "set" else element

    def _binder(self, target: Part) -> int | Bind:
        """The slot of a variable, or what unpacks a value into several."""
        if not isinstance(target, tree.Targets):
            return self._locals[tree.variables(target)[0]]
        self.cost += 900 + 200 * len(target.targets)
        star = next((at for at, inner in enumerate(target.targets) if isinstance(inner, tree.Star)), None)
        return closures.unpacking([self._binder(inner) for inner in target.targets], star)

    def _fstring(self, node: tree.FString) -> Run:
        pieces = [self.node(piece) if isinstance(piece, tree.Constant) else self._field(piece) for piece in node.pieces]
        self.cost += 100 * len(pieces)

        def run(frame: Frame) -> str:
            texts = [piece(frame) for piece in pieces]
            charge(sum(map(len, texts)) * CHARACTER)
            return "".join(texts)

        return run

    def _field(self, field: tree.Formatted) -> Run:
        self.cost += 1_000
        convert: Callable[[Any], Any] = CONVERSIONS.get(field.conversion, lambda value: value)
        value, spec = self.node(field.value), self.node(field.spec if field.spec.pieces else tree.Constant(""))
        return closures.binary(field, lambda value, spec: formatted(convert(value), spec), value, spec)

    def _lambda(self, function: tree.Lambda) -> Run:
        outer, outer_cost = self._locals, self._take_cost()
        self._declare([function.parameter])
        slot, body = self._locals[function.parameter], self.node(function.body)
        cost = self.cost + STEP
        self._locals, self.cost = outer, outer_cost + STEP

        def make(frame: Frame) -> Callable[[Any], Any]:
            def call(argument: Any) -> Any:
                frame[CHARGE](cost)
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
                more = (
                    {name: value(frame)} if name else closures.spread(closures.spread(value(frame)))
                )  # passing them copies them
                if not options.keys().isdisjoint(more):
                    raise TypeError("a keyword is given twice")
                options.update(more)
            return options

        return run

    def _call(self, node: tree.Call) -> Run:
        function = CALLABLE[node.function]
        self.cost += function.cost
        call, arguments, keywords = function.run, self._items(node.arguments), self._keywords(node.keywords)
        given = slice(SURROUNDINGS, SURROUNDINGS + 1) if function.takes_surroundings else None

        def run(frame: Frame) -> Any:
            try:
                values = frame[given] + arguments(frame) if given else arguments(frame)
                return bounded(call(*values, **keywords(frame)) if node.keywords else call(*values))
            except RAISED as error:
                raise failed(node, error) from None

        return run

    def _method_call(self, node: tree.MethodCall) -> Run:
        owner, arguments, keywords = self.node(node.value), self._items(node.arguments), self._keywords(node.keywords)

        def run(frame: Frame) -> Any:
            value = owner(frame)
            try:
                call, values = method_of(value, node.method), arguments(frame)
                return bounded(call(value, *values, **keywords(frame)) if node.keywords else call(value, *values))
            except RAISED as error:
                raise failed(node, error) from None

        return run
