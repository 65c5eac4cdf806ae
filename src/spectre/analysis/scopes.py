"""What each node can see: the shapes of the state and the last result, followed along every edge."""

from collections.abc import Iterator, Mapping
from functools import reduce
from heapq import heappop, heappush
from typing import Any, NamedTuple, TypeAlias, assert_never

from spectre.analysis.cycles import Cycle, in_order
from spectre.analysis.declared import shape_of
from spectre.analysis.shapes import (
    ABSENT,
    ANY,
    ANY_LIST,
    INTEGER,
    MAX_DEPTH,
    MISSING,
    NEVER,
    NO_PARTS,
    NULL,
    STRING,
    Shape,
    Shapes,
    is_index,
    of,
    parts,
    record,
)
from spectre.contracts.operations import Contract
from spectre.formulas.formula import Formula
from spectre.program.expressions import Expression, Fixed, List, Object, Source
from spectre.program.nodes import (
    CallNode,
    Complete,
    Decide,
    Each,
    Fail,
    Infer,
    Node,
    Repeat,
    Set,
    Step,
    Switch,
    Wait,
    When,
)
from spectre.program.program import Program
from spectre.values.paths import MISSING as NO_DEFAULT
from spectre.values.paths import Path
from spectre.values.portable import Value

ERROR = record(code=STRING, message=STRING, node=STRING, details=of("any", "missing"))
_Mutable: TypeAlias = dict[str | None, Any]
"""A tree of the mutable paths by key, with None where one ends."""


class Scope(NamedTuple):
    state: Shape
    last_result: Shape
    item: Shape = ANY


class Scopes:
    """`at` has each node's scope, over all its arrivals."""

    def __init__(self, program: Program, whole: Cycle, contracts: Mapping[str, Contract], shapes: Shapes) -> None:
        self._program, self._contracts, self._shapes = program, contracts, shapes
        # By identity: the Program and the contracts keep their schemas and literals alive.
        self._schemas: dict[int, Shape] = {}
        self._literals: dict[int, Shape] = {}
        self._mutable: _Mutable = {}
        for path in program.mutable_paths:
            branch = self._mutable
            for key in path[:MAX_DEPTH]:
                branch = branch.setdefault(key, {})
            branch[None] = True
        self._input = self.declared(program.input.schema)
        self._own_cycles = dict(_counted_afresh(whole))
        self.at: dict[str, Scope] = {}
        self.entering: dict[str, Scope] = {}
        """For a repeat that is known to start from zero, the arrivals at which it does."""
        self._returning: dict[str, Scope] = {}
        self._arrivals: dict[str, dict[tuple[str, str], Scope]] = {}
        self._settle(list(in_order(whole)))

    def declared(self, schema: Value) -> Shape:
        if id(schema) not in self._schemas:
            self._schemas[id(schema)] = shape_of(schema, self._shapes)
        return self._schemas[id(schema)]

    def _literal(self, value: Value) -> Shape:
        if id(value) not in self._literals:
            self._literals[id(value)] = self._shapes.literal(value)
        return self._literals[id(value)]

    def root(self, source: str, scope: Scope) -> Shape:
        return self._input if source == "input" else INTEGER if source == "index" else getattr(scope, source)

    def value(self, expression: Expression, scope: Scope) -> Shape:
        """What an expression gives, if it gives anything."""
        self._shapes.spend(1)
        match expression:
            case Source():
                return self._read(expression, scope)
            case Fixed(value):
                return self._literal(value)
            case Formula():
                return ANY
            case Object(fields):
                built = Shape(map=parts(((key, self.value(inner, scope)) for key, inner in fields.items()), MISSING))
            case List(items):
                built = self._shapes.sequence([self.value(inner, scope) for inner in items], MISSING)
        return built if built.depth <= MAX_DEPTH else ANY

    def _read(self, source: Source, scope: Scope) -> Shape:
        found = self.root(source.source, scope)
        self._shapes.spend(len(source.path) // 4)
        for key in source.path:
            found = self._shapes.child(found, key)
        if source.default is not NO_DEFAULT and found.kinds & ABSENT:
            # Where no type says that the default is ever needed, it is allowed for but not warned of.
            needed = "missing" in found.kinds or not found.can_exist
            return self._shapes.union(found.present, self._literal(source.default) if needed else ANY)
        return found.present if found.can_exist else ANY  # a refusal here should not cause more further on

    def with_item(self, node: Each | Repeat, scope: Scope) -> Scope:
        item = self._shapes.item(self.value(node.items, scope)) if node.items else ANY
        return scope._replace(item=item if item.can_exist else ANY)

    def has_items(self, node: Each | Repeat, scope: Scope) -> bool:
        """Whether it is certain to have at least one."""
        if node.items is None:
            return True
        items = self.value(node.items, scope)
        return "any" not in items.kinds and items.list is not None and items.list["0"].kinds.isdisjoint(ABSENT)

    def saved(self, node: Node, scope: Scope) -> Shape:
        """What a node puts at its `save_as`."""
        match node:
            case Step() | Infer():
                return self._result(node, scope)
            case Each():
                result = self._result(node, self.with_item(node, scope))
                if node.on_item_error:
                    result = ANY
                return self._shapes.list_of(result, self.has_items(node, scope))
            case Wait():
                return self.declared(node.payload.schema) if node.payload else ANY
            case Set():
                return ANY if node.append or node.key else self.value(node.value, scope)
            case Repeat():
                return record(item=self.with_item(node, self.entering.get(node.id, scope)).item, index=INTEGER)
            case Decide() | When() | Switch() | Complete() | Fail():
                return ANY
            case _:
                assert_never(node)

    def _result(self, node: CallNode, scope: Scope) -> Shape:
        if (contract := self._contracts.get(node.operation_ref)) is None:
            return ANY
        shapes = self._shapes
        if contract.name not in ("core.value", "core.append", "core.add"):
            return self.declared(contract.output_schema)
        given = self.value(node.input, scope)
        if contract.name == "core.value":
            return given if given.depth < MAX_DEPTH else ANY
        if contract.name == "core.append":
            item = shapes.union(shapes.item(shapes.child(given, "0")), shapes.child(given, "1").present)
            return shapes.list_of(item, filled=True) if item.can_exist and item.depth < MAX_DEPTH - 1 else ANY_LIST
        if given.list and not given.kinds and any(term.kinds == STRING.kinds for term in given.list.listed().values()):
            return STRING
        kinds = shapes.item(given).kinds
        return ANY if "any" in kinds else of("integer", *kinds & {"fraction", "string"})

    def _settle(self, order: list[str]) -> None:
        """Always take the earliest node whose scope changed, so that an inner cycle settles before what follows it."""
        program, rank = self._program, {name: index for index, name in enumerate(order)}
        state = self.value(program.initial, Scope(ANY, NULL))
        if program.state.spec != "any" and state.kinds == ANY.kinds:
            state = self.declared(program.state.schema)
        self._arrive(program.entry, "", "", Scope(self._amended(state, self._mutable), NULL))
        queue, queued = [rank[program.entry]], {program.entry}
        while queue:
            queued.remove(name := order[heappop(queue)])
            if not isinstance(node := program.nodes[name], Repeat):
                self.at[name] = reduce(self._either, self._arrivals[name].values())
            for edge, target in node.edges().items():
                scope = self._leave(node, edge, self.at[name])
                if scope and self._arrive(target, name, edge, scope) and target not in queued:
                    queued.add(target)
                    heappush(queue, rank[target])

    def _arrive(self, name: str, source: str, edge: str, scope: Scope) -> bool:
        """True if the scope changed. Every cycle has a repeat, whose scope only widens, so the changes end."""
        self._shapes.spend(3)
        if not isinstance(self._program.nodes[name], Repeat):
            arrivals = self._arrivals.setdefault(name, {})
            before, arrivals[source, edge] = arrivals.get((source, edge)), scope
            return scope != before
        tables = [self.at]
        if name in self._own_cycles:
            tables.append(self._returning if source in self._own_cycles[name] else self.entering)
        grew = False
        for table in tables:
            before = table.get(name)
            table[name] = self._either(before, scope) if before else scope
            grew |= table[name] != before
        return grew

    def _either(self, one: Scope, other: Scope) -> Scope:
        self._shapes.spend(1)
        return Scope(self._shapes.union(one.state, other.state), self._shapes.union(one.last_result, other.last_result))

    def _leave(self, node: Node, edge: str, scope: Scope) -> Scope | None:
        if edge == "on_error":
            return Scope(self._write(scope.state, node.writes().get("save_error_as"), ERROR), ERROR)
        match node:
            case Step() | Infer() | Each():
                return self._with_result(node, scope)
            case Set():
                return Scope(
                    self._write(scope.state, node.save_as, self.saved(node, scope)), self.value(node.value, scope)
                )
            case Wait():
                if edge == "on_timeout" or not node.answers:
                    return scope
                answer = node.answers[node.signal or edge.removeprefix("signals.").removesuffix(".next")]
                payload = self.declared(answer.payload.schema)
                return Scope(self._write(scope.state, answer.save_as, payload), payload)
            case Repeat():
                if edge == "body" and node.save_as is not None:
                    return Scope(self._write(scope.state, node.save_as, self.saved(node, scope)), scope.last_result)
                if edge == "next" and node.id in self.entering and self.has_items(node, self.entering[node.id]):
                    return self._returning.get(node.id)  # it makes at least one pass before it goes on
                return scope
            case Decide() | When() | Switch() | Complete() | Fail():
                return scope
            case _:
                assert_never(node)

    def _with_result(self, node: Step | Infer | Each, scope: Scope) -> Scope:
        result = self.saved(node, scope)
        return Scope(self._write(scope.state, node.save_as, result), result)

    def _write(self, state: Shape, path: Path | None, value: Shape) -> Shape:
        if path is None:
            return state
        if (after := self._shapes.write(state, path, value)) is NEVER:
            return ANY
        if not path or None in self._mutable:
            return self._amended(after, self._mutable)
        return self._amended(after, {path[0]: self._mutable[path[0]]}) if path[0] in self._mutable else after

    def _amended(self, shape: Shape, mutable: _Mutable) -> Shape:
        """With whatever an amendment may put there."""
        if None in mutable:
            return self._shapes.union(shape, ANY)
        if not mutable:
            return shape
        self._shapes.spend(len(mutable))
        found = [shape]
        for before in (shape.map, NO_PARTS if shape.kinds & ABSENT else None):
            if before:
                for key in mutable:
                    before = before.put(str(key), self._amended(before[str(key)], mutable[key]))
                found.append(Shape(map=before))
        if shape.list and any(is_index(str(key)) for key in mutable):
            found.append(ANY_LIST)
        return self._shapes.union(*found)


def _counted_afresh(cycle: Cycle) -> Iterator[tuple[str, set[str]]]:
    """The repeats whose count is zero whenever their cycle is entered, each with that cycle's members."""
    for part in cycle.parts:
        # A cycle's only repeat resets all those inside it. One of several may not, and one that is itself a member of
        # an inner cycle resets that cycle's count from within.
        if isinstance(part, Cycle) and len(part.passes) == 1 and cycle.passes.keys().isdisjoint(part.members):
            yield next(iter(part.passes)), set(part.members)
            yield from _counted_afresh(part)
