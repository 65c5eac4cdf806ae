"""Results that reach a later step of their tree, and what their Python types lose on the way."""

from collections import deque
from collections.abc import Mapping
from typing import TypeAlias

from spectre.analysis.declared import shape_of
from spectre.analysis.shapes import Shape, Shapes
from spectre.analysis.trees import WorkName, Works
from spectre.contracts.operations import Contract
from spectre.errors import Problems, join, quote
from spectre.program.expressions import Source, sources_in
from spectre.program.nodes import CallNode, Complete, Each, EachWork, Infer, Node, Parallel, Set, Step, StepWork
from spectre.program.program import Program
from spectre.values.meter import charge
from spectre.values.paths import Path

_GIVERS = (Step, Infer, Each, Parallel)
_SAVERS = (*_GIVERS, Set, StepWork, EachWork)
_CARRIERS = ("core.value", "core.append")
_UNITS_FOR_A_NODE, _UNITS_FOR_A_VISIT, _UNITS_FOR_A_KEY = 1_000, 8_000, 1_500
_Visit: TypeAlias = tuple[str, bool | None]


def check_passing(works: Works, work: WorkName, contracts: Mapping[str, Contract], warnings: Problems) -> None:
    program = works.programs[work]
    places = {
        name: join(program.places[node.id], field)
        for node in reversed(program.nodes.values())
        for field, name in node.calls().items()
        if isinstance(node, _GIVERS) and contracts[name].caveats
    }
    for name, place in places.items():
        readers = _readers(works, work, contracts[name], is_child=True)
        taken = _types_taken(readers, contracts)
        for caveat in dict.fromkeys(contracts[name].caveats):
            if caveat.matters == "always" or (caveat.matters == "reader" and readers) or caveat.type_key in taken:
                subject = f"the field {quote(caveat.field)} in the result" if caveat.field else "the result"
                warnings.add(place, "lossy_type", f"{subject} of {quote(name)} {caveat.message}")


def types_passed_on(
    works: Works, work: WorkName, contracts: Mapping[str, Contract], operation: str, is_child: bool
) -> frozenset[str]:
    """The keys of the types in an operation's result that a later step takes from it."""
    contract = contracts[operation]
    return contract.inexact_output_types & _types_taken(_readers(works, work, contract, is_child), contracts)


def _readers(works: Works, work: WorkName, giver: Contract, is_child: bool) -> dict[str, bool]:
    """The operations that read what `giver` returns in a Work, and whether they read more than single scalars of it."""
    result, readers = shape_of(giver.output_schema, Shapes(10**9)), dict[str, bool]()
    flows = {work: _Flow(works.programs[work], result, readers)}
    flows[work].follow_calls(giver.name)
    returning = [work] if is_child and flows[work].is_returned else []
    for callee in returning:  # the list grows as this goes, like the next
        for caller, node in works.callers.get(callee, ()):
            flow = flows[caller] = flows.get(caller) or _Flow(works.programs[caller], result, readers)
            was_returned = flow.is_returned
            flow.follow_child(node)
            returning += [caller] if flow.is_returned and not was_returned else []
    senders, entered = list(flows.items()), set[WorkName]()
    for caller, sender in senders:
        for callee in works.callees(caller, sender.passing.values()).values():
            if callee not in entered:
                entered.add(callee)
                senders.append((callee, flow := _Flow(works.programs[callee], result, readers)))
                flow.follow_input()
    return readers


def _types_taken(readers: dict[str, bool], contracts: Mapping[str, Contract]) -> set[str]:
    return {
        key for name, whole in readers.items() if whole and name in contracts for key in contracts[name].input_types
    }


class _Flow:
    """Follows the results of one operation through `last_result`, the state, and whatever only saves them."""

    def __init__(self, program: Program, result: Shape, readers: dict[str, bool]) -> None:
        self._program, self._result, self._readers = program, result, readers
        self.passing: dict[str, Node] = {}
        """The nodes that may give it to a child."""
        self.is_returned = self._is_input = False
        self._saved: dict[Path, bool] = {}
        """Places in the state that hold it, and whether it is there as it was returned."""
        self._around: set[Path] = set()
        self._pending: deque[_Visit] = deque()
        """Nodes to visit, each with what `_saved` would say of `last_result`."""
        self._seen: set[_Visit] = set()
        self._read_by: dict[Path, set[_Visit]] = {}
        """The visits that read under each first key of the state. They are made again when a result is saved there."""

    def follow_calls(self, operation: str) -> None:
        charge(_UNITS_FOR_A_NODE * len(self._program.nodes))
        for node in self._program.nodes.values():
            if isinstance(node, _GIVERS) and operation in node.calls().values():
                self._gives(node, as_returned=isinstance(node, Step | Infer))
        self._follow()

    def follow_child(self, node: Node) -> None:
        """A child that the node runs may return it."""
        charge(_UNITS_FOR_A_VISIT)
        self._gives(node, as_returned=False)
        self._follow()

    def follow_input(self) -> None:
        """It may be anywhere in the input, and so anywhere in a first state that is made from that."""
        self._is_input = True
        if any(source.source == "input" for source in sources_in(self._program.initial)):
            self._saved[()] = False
        self._pending.append((self._program.entry, None))
        self._follow()

    def _follow(self) -> None:
        while self._pending:
            if (visit := self._pending.popleft()) not in self._seen:
                self._seen.add(visit)
                self._visit(self._program.nodes[visit[0]], visit[1])

    def _gives(self, node: Node, as_returned: bool) -> None:
        if (path := node.writes().get("save_as")) is not None:
            before = self._saved.get(path)
            self._saved[path] = as_returned and before is not False
            if self._saved[path] != before:
                self._visit_again(path[:1])
            self._around.update(path[:length] for length in range(len(path)))
        if isinstance(node, _SAVERS):
            self._pending.append((node.next, as_returned))

    def _visit_again(self, first_key: Path) -> None:
        """In a cycle, a node can read what a later one saves."""
        for key in [first_key, ()] if first_key else list(self._read_by):
            visits = self._read_by.pop(key, set())
            self._seen -= visits
            self._pending += sorted(visits, key=str)

    def _visit(self, node: Node, last_result: bool | None) -> None:
        charge(_UNITS_FOR_A_VISIT)
        sources = [source for expression in node.reads().values() for source in sources_in(expression)]
        for source in sources:
            if source.source == "state":
                self._read_by.setdefault(source.path[:1], set()).add((node.id, last_result))
        reads = [read for source in sources if (read := self._read(source, last_result)) is not None]
        for name in node.calls().values() if reads else ():
            self._readers[name] = any(reads) or self._readers.get(name, False)
        if any(reads) and node.works():
            self.passing[node.id] = node
        self.is_returned |= any(reads) and isinstance(node, Complete)
        if any(reads) and (not isinstance(node, CallNode) or node.operation_ref in _CARRIERS):
            self._gives(node, as_returned=False)
        for edge, target in node.edges().items():
            replaces_it = edge == "on_error" or (edge == "next" and isinstance(node, _SAVERS))
            self._pending.append((target, None if replaces_it else last_result))

    def _read(self, source: Source, last_result: bool | None) -> bool | None:
        """None if it reads nothing of the result, and otherwise whether it may read more than one scalar out of it."""
        charge(_UNITS_FOR_A_KEY * (1 + len(source.path)))
        if source.source == "last_result" and last_result is not None:
            return not last_result or self._is_whole(source.path)
        if source.source != "state":
            return True if self._is_input and source.source == "input" else None
        if source.path in self._around:
            return True
        for length in range(len(source.path) + 1):
            if (as_returned := self._saved.get(source.path[:length])) is not None:
                return not as_returned or self._is_whole(source.path[length:])
        return None

    def _is_whole(self, path: Path) -> bool:
        shapes: list[Shape] = [self._result]
        for key in path:
            if any("any" in shape.kinds for shape in shapes):
                return True
            shapes = list({parts[key] for shape in shapes for parts in (shape.map, shape.list) if parts})
        return not path or any(shape.map or shape.list or "any" in shape.kinds for shape in shapes)
