"""Each node's reads and writes, against the shapes that reach it. What must fail is refused; what may, warned of."""

from collections.abc import Mapping
from functools import reduce
from typing import assert_never

from spectre.analysis.cycles import Cycle
from spectre.analysis.entries import target_of
from spectre.analysis.expectations import Expectations, Naming, sources_of
from spectre.analysis.expressions import Scope
from spectre.analysis.scopes import Scopes
from spectre.analysis.shapes import (
    ABSENT,
    ANY,
    ANY_LIST,
    ANY_MAP,
    BOOLEAN,
    NEVER,
    NULL,
    PLAIN,
    STRING,
    Shape,
    Shapes,
    TooIntricate,
    of,
)
from spectre.contracts.operations import Contract
from spectre.errors import Invalid, Problems, join, quote
from spectre.program.expressions import Expression, Fixed, Source
from spectre.program.nodes import (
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
from spectre.program.script_names import is_from_script, naming_at
from spectre.values.labels import check_label
from spectre.values.meter import charge, charged
from spectre.values.paths import Path

_ALLOWANCE, _ALLOWANCE_PER_NODE = 50_000, 70
_NODE, _EDGE = 15_000, 1_000  # units of work


def check_data_flow(
    program: Program,
    whole: Cycle,
    contracts: Mapping[str, Contract],
    callees: Mapping[str, Program],
    problems: Problems,
    warnings: Problems,
    naming: Naming | None = None,
) -> None:
    shapes = Shapes(_ALLOWANCE + _ALLOWANCE_PER_NODE * len(program.nodes))
    try:
        scopes = Scopes(program, whole, contracts, callees, shapes)
        _Checker(program, scopes, shapes, Expectations(scopes, shapes, problems, warnings, naming)).run()
    except TooIntricate:
        message = "the data flow is too intricate to follow to its end; values are still checked as the loop runs"
        warnings.add(join(program.at, "nodes"), "data_flow_unchecked", message)


class _Checker:
    def __init__(self, program: Program, scopes: Scopes, shapes: Shapes, expectations: Expectations) -> None:
        self.program, self.scopes, self.shapes = program, scopes, shapes
        self.expectations, self.expect, self.note = expectations, expectations.expect, expectations.note

    def run(self) -> None:
        program, graph = self.program, self.program.graph
        start, at = Scope(ANY, NULL), join(program.at, "initial")
        self.expect(program.initial, start, self.scopes.declared(program.state.schema), at, "the initial state")
        for name, label in program.labels.items():
            self.check_label(label, start, join(program.at, "labels", name))
        tested = {"": 0}
        for name in graph.order:
            self.expectations.tested = tested[name] = tested[graph.dominators.get(name, "")] | self.tested_for(name)
            if is_from_script(program):
                self.expectations.naming = naming_at(program, name)
            if name in self.scopes.at:
                self.check(program.nodes[name], self.scopes.at[name], program.places[name])

    def check(self, node: Node, scope: Scope, at: str) -> None:
        saves = True  # whether every way through the node saves
        match node:
            case Complete():
                wanted = self.scopes.declared(self.program.output.schema)
                self.expect(node.output, scope, wanted, join(at, "output"), "the output")
            case Fail():
                self.expect(node.details, scope, ANY, join(at, "details"), "the details")
                if node.code:
                    self.expect(node.code, scope, STRING, join(at, "code"), "`code`")
                if node.message:
                    self.expect(node.message, scope, of("string", "null"), join(at, "message"), "`message`")
            case Set():
                self.check_set(node, scope, at)
            case Parallel():
                for name, step in zip(node.branches, self.program.branch_steps[node.id], strict=True):
                    self.check_call(step, scope, join(at, "branches", name), True)
            case When():
                self.expect(node.when, scope, BOOLEAN, join(at, "when"), "`when`")
            case Switch():
                wanted = of("string", "null") if node.default else Shape(STRING.kinds, frozenset(node.cases))
                self.expect(node.value, scope, wanted, join(at, "value"), "the switch's value")
            case Wait():
                saves = node.on_timeout is None and not node.signals
                self.check_deadline(node, scope, at)
            case Repeat():
                first = self.scopes.entering.get(node.id, scope)
                self.check_items(node, first, at)
                saves = self.scopes.has_items(node, first)
            case Each() | EachWork():
                self.check_items(node, scope, at)
                self.check_call(node, self.scopes.with_item(node, scope), at, self.scopes.has_items(node, scope))
            case Step() | Decide() | Infer() | StepWork():
                self.check_call(node, scope, at, True)
            case _:
                assert_never(node)
        for field, path in node.writes().items():
            always, wanted = saves and field != "save_error_as", self.wanted_at(path)
            if isinstance(node, Set) and field == "save_as":
                wanted = self.entry_of(wanted, by_key=True) if node.key else wanted
                wanted = self.entry_of(wanted, by_key=False) if node.append else wanted
            self.check_write(path, self.scopes.saved(node, scope, field), wanted, scope, join(at, field), always)

    def check_label(self, label: Expression, scope: Scope, at: str) -> None:
        self.expect(label, scope, of("string", "integer", "null"), at, "the label")
        if isinstance(label, Fixed) and type(label.value) is str and label.value:
            try:
                check_label(label.value, at)
            except Invalid as fault:
                self.note(at, fault.code, fault.problems[0].message, True)

    def wanted_at(self, path: Path) -> Shape:
        return reduce(self.shapes.child, path, self.scopes.declared(self.program.state.schema))

    def entry_of(self, holder: Shape, *, by_key: bool) -> Shape:
        entry = self.shapes.entry(holder.map) if by_key and holder.map else NEVER
        return self.shapes.union(self.shapes.item(holder), entry)

    def check_set(self, node: Set, scope: Scope, at: str) -> None:
        self.expect(node.value, scope, ANY, join(at, "value"), "`value`")
        if not (node.key or node.append):
            return
        target = target_of(self.shapes, node, scope.state)
        if node.key:
            may_be_list = target.list or "any" in target.kinds
            wanted = of("string", "integer") if may_be_list else STRING
            self.expect(node.key, scope, wanted, join(at, "key"), "`key`")
        holder = Shape(ABSENT, map=ANY_MAP.map if node.key else None, list=ANY_LIST.list)
        for misfit in self.expectations.fitting.misfits(target, holder):
            if misfit.certain or not self.expectations.is_tested(Source("state", node.save_as)):
                self.expectations.note_misfit(misfit, join(at, "save_as"), quote(join("state", *node.save_as)), True)

    def check_deadline(self, node: Wait, scope: Scope, at: str) -> None:
        """With a signal to wait for, a computed deadline may be null."""
        none = ["null"] if node.answers else []
        if timeout := node.reads().get("timeout_ms"):
            wanted = of("integer", "fraction", *none)
            self.expect(timeout, scope, wanted, join(at, "timeout_ms"), "`timeout_ms`", as_timeout=True)
        if node.until:
            self.expect(node.until, scope, of("string", *none), join(at, "until"), "`until`")
            until = self.scopes.value(node.until, scope)
            if "string" in until.kinds and (marks := until.formats - PLAIN - {"date-time"}):
                advice = "write a formula such as datetime.combine(day, time(9), UTC)"
                message = f"`until` may be a {min(marks)}, and it must be a datetime with an offset; {advice}"
                self.note(join(at, "until"), "wrong_type", message, False)

    def check_call(self, node: CallNode | StepWork | EachWork, scope: Scope, at: str, always: bool) -> None:
        callee = node.work if isinstance(node, StepWork | EachWork) else node.operation_ref
        wanted = BOOLEAN if isinstance(node, Decide) and callee == "core.value" else self.scopes.taken_by(node)
        self.expect(node.input, scope, wanted, join(at, "input"), f"the input of {quote(callee)}", always)

    def check_items(self, node: Each | EachWork | Repeat, scope: Scope, at: str) -> None:
        if node.items is None:
            return
        self.expect(node.items, scope, ANY_LIST, join(at, "items"), "`items`")
        field, most = (
            ("max_iterations", node.max_iterations) if isinstance(node, Repeat) else ("max_items", node.max_items)
        )
        items = self.scopes.value(node.items, scope)
        if items.list and "any" not in items.kinds and items.list[str(most)].kinds.isdisjoint(ABSENT):
            self.note(join(at, field), "too_many_items", f"`items` has more than {most:,}", True)

    def check_write(self, path: Path, value: Shape, wanted: Shape, scope: Scope, at: str, always: bool) -> None:
        target = quote(join("state", *path))
        if (path[1:] or not scope.state.map) and self.shapes.write(scope.state, path, value) is NEVER:
            self.note(at, "unwritable_path", f"{target} cannot be written: it lies in what is not a map", always)
            return
        for misfit in self.expectations.fitting.misfits(value, wanted):
            self.expectations.note_misfit(misfit, at, f"{target}, by the state's type,", always)

    # Shapes do not know what a predicate proves. So inside a branch, whatever chose that branch gets no warnings.

    def tested_for(self, name: str) -> int:
        graph = self.program.graph
        charge(_NODE)
        before = [other for other in graph.predecessors[name] if not graph.strictly_dominates(name, other)]
        if len(before) != 1 or not isinstance(test := self.program.nodes[before[0]], Decide | When | Switch):
            return 0
        bits = 0
        (expression,) = test.reads().values()
        for source in sources_of(expression):
            bits |= self.expectations.bit(source)
            if source.source == "last_result":
                for other in charged(graph.predecessors[test.id], _EDGE):
                    if (path := self.program.nodes[other].writes().get("save_as")) is not None:
                        bits |= self.expectations.bit(Source("state", path))
        return bits
