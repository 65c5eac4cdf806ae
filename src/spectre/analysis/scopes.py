"""What each node can see: the shapes of the state and the last result, followed along every edge."""

from collections.abc import Iterator, Mapping
from functools import reduce
from heapq import heappop, heappush
from typing import Any, TypeAlias, assert_never

from spectre.analysis.cycles import Cycle, in_order
from spectre.analysis.declared import shape_of
from spectre.analysis.entries import after_set
from spectre.analysis.expressions import Expressions, Scope
from spectre.analysis.shapes import (
    ABSENT,
    ANY,
    ANY_LIST,
    BOOLEAN,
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
from spectre.program.expressions import Expression
from spectre.program.nodes import (
    Answer,
    CallNode,
    Complete,
    Decide,
    Each,
    EachWork,
    Fail,
    Infer,
    Node,
    Parallel,
    Repeat,
    Set,
    Step,
    StepWork,
    Switch,
    Wait,
    When,
)
from spectre.program.program import Program
from spectre.values.paths import Path

_FAILURE = {"code": STRING, "message": STRING, "details": of("any", "missing")}
_CALL_ERROR = record(**_FAILURE, node=STRING)
_RAISED = Shape(MISSING.kinds, map=record(error=of("string", "null")).map)
_FORMULA_ERROR = record(**_FAILURE | {"details": _RAISED}, node=STRING)
_COLLECTED_ERROR = record(ok=BOOLEAN, error=record(**_FAILURE))
_Mutable: TypeAlias = dict[str | None, Any]
"""A tree of the mutable paths by key, with None where one ends."""


def error_of(node: Node) -> Shape:
    """What its `on_error` is given."""
    return _FORMULA_ERROR if isinstance(node, Set | When) else _CALL_ERROR


class Scopes(Expressions):
    """`at` has each node's scope, over all its arrivals."""

    def __init__(
        self,
        program: Program,
        whole: Cycle,
        contracts: Mapping[str, Contract],
        callees: Mapping[str, Program],
        shapes: Shapes,
    ) -> None:
        """`callees` has the Works that the Program runs, by the names that it has for them."""
        super().__init__(shapes, shape_of(program.input.schema, shapes))
        self._program, self._contracts, self._callees = program, contracts, callees
        self._mutable: _Mutable = {}
        for path in program.mutable_paths:
            branch = self._mutable
            for key in path[:MAX_DEPTH]:
                branch = branch.setdefault(key, {})
            branch[None] = True
        self._own_cycles = dict(_counted_afresh(whole))
        self.at: dict[str, Scope] = {}
        self.entering: dict[str, Scope] = {}
        """For a repeat that is known to start from zero, the arrivals at which it does."""
        self._returning: dict[str, Scope] = {}
        self._arrivals: dict[str, dict[tuple[str, str], Scope]] = {}
        self._settle(list(in_order(whole)))

    def with_item(self, node: Each | EachWork | Repeat, scope: Scope) -> Scope:
        item = self._shapes.item(self.value(node.items, scope)) if node.items else ANY
        return scope._replace(item=item if item.can_exist else ANY)

    def has_items(self, node: Each | EachWork | Repeat, scope: Scope) -> bool:
        """Whether it is certain to have at least one."""
        if node.items is None:
            return True
        items = self.value(node.items, scope)
        return "any" not in items.kinds and items.list is not None and items.list["0"].kinds.isdisjoint(ABSENT)

    def saved(self, node: Node, scope: Scope, field: str = "save_as") -> Shape:
        """What a node saves by one of its fields. For a `set` that adds an entry, it is that entry."""
        if field == "save_error_as":
            return error_of(node)
        match node:
            case Step() | Infer() | StepWork():
                return self._result(node, scope)
            case Parallel():
                return self._joined(node, scope)
            case Each() | EachWork():
                result = self._result(node, self.with_item(node, scope))
                if node.on_item_error:
                    result = self._shapes.union(record(ok=BOOLEAN, value=result), _COLLECTED_ERROR)
                return self._shapes.list_of(result, self.has_items(node, scope))
            case Wait():
                return self.declared(_answer(node, field).payload.schema) if node.answers else ANY
            case Set():
                return self.value(node.value, scope)
            case Repeat():
                return record(item=self.with_item(node, self.entering.get(node.id, scope)).item, index=INTEGER)
            case Decide() | When() | Switch() | Complete() | Fail():
                return ANY
            case _:
                assert_never(node)

    def taken_by(self, node: CallNode | StepWork | EachWork) -> Shape:
        """The input that its operation or its Work takes."""
        if isinstance(node, StepWork | EachWork):
            callee = self._callees.get(node.work)
            return self.declared(callee.input.schema) if callee else ANY
        contract = self._contracts.get(node.operation_ref)
        return self.declared(contract.input_schema) if contract else ANY

    def _joined(self, node: Parallel, scope: Scope) -> Shape:
        shapes, steps = self._shapes, self._program.branch_steps[node.id]
        shapes.spend(len(steps))
        results = {name: self._result(step, scope) for name, step in zip(node.branches, steps, strict=True)}
        if node.join == "all":
            return Shape(map=parts(results.items(), MISSING))
        return record(name=Shape(STRING.kinds, frozenset(results)), value=shapes.union(*results.values()))

    def _result(self, node: CallNode | StepWork | EachWork, scope: Scope) -> Shape:
        if isinstance(node, StepWork | EachWork):
            callee = self._callees.get(node.work)
            return self.declared(callee.output.schema) if callee else ANY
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
        return ANY if "any" in kinds else of("integer", *kinds & {"fraction", "float", "string"})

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
            error = error_of(node)
            return Scope(self._write(scope.state, node.writes().get("save_error_as"), error), error)
        match node:
            case Step() | Infer() | Each() | StepWork() | EachWork() | Parallel():
                return self._with_result(node, scope)
            case Set():
                value = self.value(node.value, scope)
                key = self.value(node.key, scope) if node.key else None
                saved = after_set(self._shapes, node, scope.state, key, value)
                return Scope(self._write(scope.state, node.save_as, saved if saved.can_exist else ANY), value)
            case When():
                return self._after_test(node.when, scope, edge == "on_true")
            case Wait():
                if edge == "on_timeout" or not node.answers:
                    return scope
                answer = _answer(node, edge)
                payload = self.declared(answer.payload.schema)
                return Scope(self._write(scope.state, answer.save_as, payload), payload)
            case Repeat():
                if edge == "body" and node.save_as is not None:
                    return Scope(self._write(scope.state, node.save_as, self.saved(node, scope)), scope.last_result)
                if edge == "next" and node.id in self.entering and self.has_items(node, self.entering[node.id]):
                    return self._returning.get(node.id)  # it makes at least one pass before it goes on
                return scope
            case Decide() | Switch() | Complete() | Fail():
                return scope
            case _:
                assert_never(node)

    def _after_test(self, test: Expression, scope: Scope, outcome: bool) -> Scope | None:
        """None if no value gives the test this outcome."""
        if not isinstance(test, Formula):
            return scope
        if (roots := self._formulas.assuming(test, self._roots(scope), outcome)) is None:
            return None
        state = scope.state if roots["state"] is scope.state else self._amended(roots["state"], self._mutable)
        return Scope(state, roots["last_result"])

    def _with_result(self, node: Step | Infer | Each | StepWork | EachWork | Parallel, scope: Scope) -> Scope:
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


def _answer(node: Wait, field: str) -> Answer:
    """The answer that a field such as `signals.cancel.next` belongs to."""
    return node.answers[node.signal or field.removeprefix("signals.").rpartition(".")[0]]


def _counted_afresh(cycle: Cycle) -> Iterator[tuple[str, set[str]]]:
    """The repeats whose count is zero whenever their cycle is entered, each with that cycle's members."""
    for part in cycle.parts:
        # A cycle's only repeat resets all those inside it. One of several may not, and one that is itself a member of
        # an inner cycle resets that cycle's count from within.
        if isinstance(part, Cycle) and len(part.passes) == 1 and cycle.passes.keys().isdisjoint(part.members):
            yield next(iter(part.passes)), set(part.members)
            yield from _counted_afresh(part)
