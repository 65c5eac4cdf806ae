"""Results that a Program passes to a later step, and what their Python types lose on the way."""

from collections import deque
from collections.abc import Mapping
from typing import TypeAlias

from spectre.analysis.declared import shape_of
from spectre.analysis.shapes import Shape, Shapes
from spectre.contracts.operations import Contract
from spectre.errors import Problems, join, quote
from spectre.program.expressions import Source, sources_in
from spectre.program.nodes import CallNode, Each, EachWork, Infer, Node, Parallel, Set, Step, StepWork
from spectre.program.program import Program
from spectre.values.meter import charge
from spectre.values.paths import Path

_GIVERS = (Step, Infer, Each, Parallel)
_SAVERS = (*_GIVERS, Set, StepWork, EachWork)
_CARRIERS = ("core.value", "core.append")
_UNITS_FOR_A_NODE, _UNITS_FOR_A_VISIT, _UNITS_FOR_A_KEY = 1_000, 8_000, 1_500
_Visit: TypeAlias = tuple[str, bool | None]


def check_passing(program: Program, contracts: Mapping[str, Contract], warnings: Problems) -> None:
    places = {
        name: join(program.places[node.id], field)
        for node in reversed(program.nodes.values())
        for field, name in node.calls().items()
        if isinstance(node, _GIVERS) and contracts[name].caveats
    }
    for name, place in places.items():
        readers = _Flow(program, contracts, name).readers
        taken = _types_taken(readers, contracts)
        for caveat in dict.fromkeys(contracts[name].caveats):
            if caveat.matters == "always" or (caveat.matters == "reader" and readers) or caveat.type_key in taken:
                subject = f"the field {quote(caveat.field)} in the result" if caveat.field else "the result"
                warnings.add(place, "lossy_type", f"{subject} of {quote(name)} {caveat.message}")


def types_passed_on(program: Program, contracts: Mapping[str, Contract], operation: str) -> frozenset[str]:
    """The keys of the types in an operation's result that a later step takes from it."""
    return contracts[operation].inexact_output_types & _types_taken(
        _Flow(program, contracts, operation).readers, contracts
    )


def _types_taken(readers: dict[str, bool], contracts: Mapping[str, Contract]) -> set[str]:
    return {
        key for name, whole in readers.items() if whole and name in contracts for key in contracts[name].input_types
    }


class _Flow:
    """Follows the results of one operation through `last_result`, the state, and whatever only saves them."""

    def __init__(self, program: Program, contracts: Mapping[str, Contract], operation: str) -> None:
        self.readers: dict[str, bool] = {}
        """The operations that read such a result, and whether they read more than single scalars out of it."""
        self._result = shape_of(contracts[operation].output_schema, Shapes(10**9))
        self._saved: dict[Path, bool] = {}
        """Places in the state that hold it, and whether it is there as it was returned."""
        self._around: set[Path] = set()
        self._pending: deque[_Visit] = deque()
        """Nodes to visit, each with what `_saved` would say of `last_result`."""
        self._seen: set[_Visit] = set()
        self._read_by: dict[Path, set[_Visit]] = {}
        """The visits that read under each first key of the state. They are made again when a result is saved there."""
        charge(_UNITS_FOR_A_NODE * len(program.nodes))
        for node in program.nodes.values():
            if isinstance(node, _GIVERS) and operation in node.calls().values():
                self._gives(node, as_returned=isinstance(node, Step | Infer))
        while self._pending:
            if (visit := self._pending.popleft()) not in self._seen:
                self._seen.add(visit)
                self._visit(program.nodes[visit[0]], visit[1])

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
            self.readers[name] = any(reads) or self.readers.get(name, False)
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
            return None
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
