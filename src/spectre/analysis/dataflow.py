"""Each node's reads and writes, against the shapes that reach it. What must fail is refused; what may, warned of."""

from collections.abc import Mapping
from typing import assert_never

from spectre.analysis.cycles import Cycle
from spectre.analysis.fitting import Fitting, Misfit
from spectre.analysis.scopes import ERROR, Scope, Scopes
from spectre.analysis.shapes import ABSENT, ANY, ANY_LIST, BOOLEAN, NEVER, NULL, STRING, Shape, Shapes, TooIntricate, of
from spectre.contracts.operations import Contract
from spectre.errors import Problems, join, quote
from spectre.program.expressions import Expression, List, Object, Source, sources_in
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
from spectre.values.fields import PATH_BYTE
from spectre.values.meter import charge, charged
from spectre.values.paths import MISSING, Path

_ALLOWANCE, _ALLOWANCE_PER_NODE = 50_000, 70
_MOST_HINTS = 100
_EVERYTHING = -1
_NODE, _READ, _NOTE = 15_000, 3_000, 15_000  # units of work


def check_data_flow(
    program: Program, whole: Cycle, contracts: Mapping[str, Contract], problems: Problems, warnings: Problems
) -> None:
    shapes = Shapes(_ALLOWANCE + _ALLOWANCE_PER_NODE * len(program.nodes))
    try:
        _Checker(program, Scopes(program, whole, contracts, shapes), shapes, contracts, problems, warnings).run()
    except TooIntricate:
        message = "the data flow is too intricate to follow to its end; values are still checked as the loop runs"
        warnings.add(join(program.at, "nodes"), "data_flow_unchecked", message)


class _Checker:
    def __init__(
        self,
        program: Program,
        scopes: Scopes,
        shapes: Shapes,
        contracts: Mapping[str, Contract],
        problems: Problems,
        warnings: Problems,
    ) -> None:
        self.program, self.scopes, self.shapes, self.contracts = program, scopes, shapes, contracts
        self.problems, self.warnings = problems, warnings
        self.fitting = Fitting(shapes, problems)
        self.warned: set[tuple[str, str]] = set()
        self.bits: dict[str, int] = {}
        self.tested = 0
        """A bit for each name that a decide or switch looked at, on the way to the branch that is being checked."""

    def run(self) -> None:
        program, graph = self.program, self.program.graph
        start, at = Scope(ANY, NULL), join(program.at, "initial")
        self.expect(program.initial, start, self.scopes.declared(program.state.schema), at, "the initial state")
        tested = {"": 0}
        for name in graph.order:
            self.tested = tested[name] = tested[graph.dominators.get(name, "")] | self.tested_for(name)
            if name in self.scopes.at:
                self.check(program.nodes[name], self.scopes.at[name], program.places[name])

    def check(self, node: Node, scope: Scope, at: str) -> None:
        saves = True  # whether every way through the node saves
        match node:
            case Complete():
                self.expect(
                    node.output,
                    scope,
                    self.scopes.declared(self.program.output.schema),
                    join(at, "output"),
                    "the output",
                )
            case Fail():
                self.expect(node.details, scope, ANY, join(at, "details"), "the details")
                if node.code:
                    self.expect(node.code, scope, STRING, join(at, "code"), "`code`")
                if node.message:
                    self.expect(node.message, scope, of("string", "null"), join(at, "message"), "`message`")
            case Set():
                for field, expression in node.reads().items():
                    self.expect(expression, scope, ANY, join(at, field), f"`{field}`")
            case When():
                self.expect(node.when, scope, BOOLEAN, join(at, "when"), "`when`")
            case Switch():
                wanted = of("string", "null") if node.default else Shape(STRING.kinds, frozenset(node.cases))
                self.expect(node.value, scope, wanted, join(at, "value"), "the switch's value")
            case Wait():
                saves = node.on_timeout is None and not node.signals
                for field, expression in node.reads().items():
                    self.expect(expression, scope, ANY, join(at, field), f"`{field}`")
            case Repeat():
                first = self.scopes.entering.get(node.id, scope)
                self.check_items(node, first, at)
                saves = self.scopes.has_items(node, first)
            case Each():
                self.check_items(node, scope, at)
                self.check_call(node, self.scopes.with_item(node, scope), at, self.scopes.has_items(node, scope))
            case Step() | Decide() | Infer():
                self.check_call(node, scope, at, True)
            case _:
                assert_never(node)
        for field, path in node.writes().items():
            if field == "save_error_as":
                self.check_write(path, ERROR, scope, join(at, field), False)
            else:
                self.check_write(path, self.scopes.saved(node, scope), scope, join(at, field), saves)

    def check_call(self, node: CallNode, scope: Scope, at: str, always: bool) -> None:
        contract = self.contracts.get(node.operation_ref)
        wanted = self.scopes.declared(contract.input_schema) if contract else ANY
        if isinstance(node, Decide) and node.operation_ref == "core.value":
            wanted = BOOLEAN
        self.expect(node.input, scope, wanted, join(at, "input"), f"the input of {quote(node.operation_ref)}", always)

    def check_items(self, node: Each | Repeat, scope: Scope, at: str) -> None:
        if node.items is None:
            return
        self.expect(node.items, scope, ANY_LIST, join(at, "items"), "`items`")
        field, most = (
            ("max_items", node.max_items) if isinstance(node, Each) else ("max_iterations", node.max_iterations)
        )
        items = self.scopes.value(node.items, scope)
        if items.list and "any" not in items.kinds and items.list[str(most)].kinds.isdisjoint(ABSENT):
            self.note(join(at, field), "too_many_items", f"`items` has more than {most:,}", True)

    def check_write(self, path: Path, value: Shape, scope: Scope, at: str, always: bool) -> None:
        target = quote(join("state", *path))
        if (path[1:] or not scope.state.map) and self.shapes.write(scope.state, path, value) is NEVER:
            self.note(at, "unwritable_path", f"{target} cannot be written: it lies in what is not a map", always)
            return
        wanted = self.scopes.declared(self.program.state.schema)
        for key in path:
            wanted = self.shapes.child(wanted, key)
        for misfit in self.fitting.misfits(value, wanted):
            self.note_misfit(misfit, at, f"{target}, by the state's type,", always)

    def expect(
        self, expression: Expression, scope: Scope, wanted: Shape, at: str, subject: str, always: bool = True
    ) -> None:
        """Check an expression's paths, and its value against what is wanted. `always` says that it is always read."""
        self.check_reads(expression, scope, at, always)
        if wanted is ANY:
            return
        for misfit in self.fitting.misfits(self.scopes.value(expression, scope), wanted):
            part, place = expression, at
            for key in misfit.path:
                inner = _inner(part)
                charge(len(inner) * _READ // 20)
                if key in inner:
                    part, place = inner[key], join(place, key)
                else:
                    break
            if misfit.certain or not any(map(self.is_tested, sources_in(part))):
                self.note_misfit(misfit, place, subject, always)

    def check_reads(self, expression: Expression, scope: Scope, at: str, always: bool) -> None:
        charge(_READ + len(at))
        for key, inner in _inner(expression).items():
            self.check_reads(inner, scope, join(at, key), always)
        if not isinstance(expression, Source) or expression.default is not MISSING:
            return
        found, doubt = self.scopes.root(expression.source, scope), None
        for depth, key in enumerate(expression.path):
            charge(_READ)
            parent, found = found, self.shapes.child(found, key)
            if not found.can_exist:
                reason = self.absence(expression, depth, parent, "has no")
                self.note(at, "path_missing", f"nothing is at {quote(str(expression))}: {reason}", always)
                return
            if doubt is None and "missing" in found.kinds:
                doubt = depth, parent
        if doubt and not self.is_tested(expression):
            reason = self.absence(expression, *doubt, "may have no")
            self.note(at, "path_missing", f"there may be nothing at {quote(str(expression))}: {reason}", False)

    def absence(self, source: Source, depth: int, parent: Shape, verb: str) -> str:
        holder, key = quote(join(source.source, *source.path[:depth])), source.path[depth]
        unlisted = parent.map if parent.map and parent.map[key] is parent.map.rest else None
        if not unlisted and (scalar := Shape(parent.kinds - {"any"})).can_exist:
            return f"{holder} {'may be' if parent.map or parent.list else 'is'} {scalar}"
        hint = ""
        if unlisted and len(self.problems) + len(self.warnings) < _MOST_HINTS:
            known = unlisted.listed()
            hint = self.problems.nearest(key, known) or f"; it has {', '.join(map(quote, list(known)[:12])) or 'none'}"
        return f"{holder} {verb} {quote(key)}{hint}"

    def note_misfit(self, misfit: Misfit, at: str, subject: str, always: bool) -> None:
        part = f"{quote(join(*misfit.path))} in {subject}" if misfit.path else subject
        message = f"{part} {'is' if misfit.certain else 'may be'} {misfit.text}"
        self.note(at, misfit.code, message, always and misfit.certain)

    def note(self, at: str, code: str, message: str, certain: bool) -> None:
        charge(_NOTE + len(at) * PATH_BYTE)
        if certain:
            self.problems.add(at, code, message)
        elif (code, message) not in self.warned:
            self.warned.add((code, message))
            self.warnings.add(at, code, message)

    # Shapes do not know what a predicate proves. So inside a branch, whatever chose that branch gets no warnings.

    def tested_for(self, name: str) -> int:
        graph = self.program.graph
        charge(_NODE)
        before = [other for other in graph.predecessors[name] if not graph.strictly_dominates(name, other)]
        if len(before) != 1 or not isinstance(test := self.program.nodes[before[0]], Decide | Switch):
            return 0
        bits = 0
        for source in sources_in(test.input if isinstance(test, Decide) else test.value):
            bits |= self.bit(source)
            if source.source == "last_result":
                for other in charged(graph.predecessors[test.id], _READ // 3):
                    if (path := self.program.nodes[other].writes().get("save_as")) is not None:
                        bits |= self.bit(Source("state", path))
        return bits

    def bit(self, source: Source) -> int:
        charge(_READ + len(self.bits) // 8)
        if source.source in ("input", "state") and not source.path:
            return _EVERYTHING
        name = source.path[0] if source.source in ("input", "state") else f".{source.source}"
        return 1 << self.bits.setdefault(name, len(self.bits))

    def is_tested(self, source: Source) -> bool:
        return bool(self.tested & self.bit(source))


def _inner(expression: Expression) -> Mapping[str, Expression]:
    if isinstance(expression, List):
        return {str(index): inner for index, inner in enumerate(expression.items)}
    return expression.fields if isinstance(expression, Object) else {}
