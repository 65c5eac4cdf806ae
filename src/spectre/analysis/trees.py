"""The Works of a Definition, and which of them run which as children."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from spectre.analysis.bounds import WorstCase
from spectre.analysis.cycles import Cycle, most_items, nest
from spectre.contracts.operations import Contract
from spectre.errors import Problems, join, quote
from spectre.program.graph import components, postorder
from spectre.program.nodes import EachWork, Node, Wait
from spectre.program.program import Program
from spectre.values.caching import cached_property
from spectre.values.meter import charge

MAX_DEPTH, MAX_LIVE_LOOPS = 16, 10_000
_NODE_UNITS = 1_000

WorkName: TypeAlias = str
"""`skill/work`. A Skill's id has no slash."""


class Works:
    def __init__(self, skills: Mapping[str, Mapping[str, Program]]) -> None:
        self.programs = {f"{skill}/{work}": program for skill, own in skills.items() for work, program in own.items()}
        self._worst: dict[WorkName, WorstCase] = {}
        self._contracts: Mapping[str, Contract] = {}
        self._operations: dict[WorkName, frozenset[str]] = {}

    def find(self, caller: WorkName, written: str) -> WorkName | None:
        """A Work of the caller's own Skill by its id, or any by `skill/work`."""
        own = f"{caller.partition('/')[0]}/{written}"
        return own if own in self.programs else written if written in self.programs else None

    def callees(self, caller: WorkName, nodes: Iterable[Node] | None = None) -> dict[str, WorkName]:
        """The Works that a Work, or some of its nodes, can run, by the names that it has for them."""
        written = self.programs[caller].works if nodes is None else [w for node in nodes for w in node.works().values()]
        return {name: found for name in written if (found := self.find(caller, name))}

    def below(self, name: WorkName, node: str | None = None) -> list[WorkName]:
        """The Works that can run as descendants of a loop, from its start or from a node on."""
        program = self.programs[name]
        if not program.works:
            return []
        found = postorder(
            self._links, self.callees(name, program.graph.reachable_from(node) if node else None).values()
        )
        charge(sum(len(self.programs[each].nodes) for each in found) * _NODE_UNITS)
        return found

    def operations(self, name: WorkName) -> frozenset[str]:
        """Those that a loop of a Work and its descendants can call."""
        if name not in self._operations:
            theirs = [self.programs[each].operations for each in self.below(name)]
            self._operations[name] = self.programs[name].operations.union(*theirs)
        return self._operations[name]

    def operations_from(self, name: WorkName, node: str) -> set[str]:
        """Those that they can still call once the loop is at this node."""
        theirs = [self.programs[each].operations for each in self.below(name, node)]
        return self.programs[name].operations_from(node).union(*theirs)

    def waits_below(self, name: WorkName, node: str | None = None) -> dict[str, Wait]:
        """The descendants' waits, each under a name that no other has."""
        return {
            f"{work}\n{wait.id}": wait
            for work in self.below(name, node)
            for wait in self.programs[work].nodes.values()
            if isinstance(wait, Wait)
        }

    def is_sound(self, name: WorkName) -> bool:
        """Whether all that a Work can run exists, has no fault of structure, and nests within the limit."""
        return self._heights.get(name, MAX_DEPTH + 1) <= MAX_DEPTH

    def worst(self, name: WorkName, contracts: Mapping[str, Contract], whole: Cycle | None = None) -> WorstCase:
        """The bounds of a sound Work whose operations, and its descendants', all have contracts."""
        if contracts != self._contracts:
            self._worst, self._contracts = {}, dict(contracts)
        if (found := self._worst.get(name)) is None:
            program = self.programs[name]
            children = {written: self.worst(callee, contracts) for written, callee in self.callees(name).items()}
            found = self._worst[name] = WorstCase(program, whole or nest(program.graph), contracts, children)
        return found

    def check(self, name: WorkName, problems: Problems) -> None:
        """Note a Work's own references that lead nowhere, in a circle, too deep or to too many loops."""
        for node in self.programs[name].nodes.values():
            for field, written in node.works().items():
                at = join(self.programs[name].places[node.id], field)
                if (callee := self.find(name, written)) is None:
                    if written:
                        known = [each.removeprefix(f"{name.partition('/')[0]}/") for each in self.programs]
                        hint = problems.nearest(written, known) or "; a Work of another Skill is named `skill/work`"
                        problems.add(at, "unknown_work", f"the Definition has no Work {quote(written)}{hint}")
                elif self._circles[callee] == self._circles[name]:
                    problems.add(at, "recursive_work", f"{quote(written)} leads back to this Work; use a `repeat`")
                elif self._heights.get(callee) == MAX_DEPTH:
                    problems.add(at, "too_deep", f"children may nest at most {MAX_DEPTH} deep")
            if node.works() and self.is_sound(name) and (live := 1 + self._live_below(name, node)) > MAX_LIVE_LOOPS:
                message = (
                    f"{live:,} loops could be live at once, and the limit is {MAX_LIVE_LOOPS:,}; lower a `concurrency`"
                )
                problems.add(self.programs[name].places[node.id], "too_many_loops", message)

    @cached_property
    def callers(self) -> dict[WorkName, list[tuple[WorkName, Node]]]:
        """The nodes of sound Works that run each Work."""
        found: dict[WorkName, list[tuple[WorkName, Node]]] = {}
        for caller in (name for name in self.programs if self._links[name] and self.is_sound(name)):
            for node in self.programs[caller].nodes.values():
                for callee in self.callees(caller, [node]).values():
                    found.setdefault(callee, []).append((caller, node))
        return found

    @cached_property
    def _links(self) -> dict[WorkName, list[WorkName]]:
        return {name: list(self.callees(name).values()) for name in self.programs}

    @cached_property
    def _components(self) -> list[list[WorkName]]:
        return components(self._links)

    @cached_property
    def _circles(self) -> dict[WorkName, WorkName]:
        return {name: members[0] for members in self._components for name in members}

    @cached_property
    def _heights(self) -> dict[WorkName, int]:
        """How deep each Work's descendants nest, callees first. One that has a fault below it is left out."""
        heights: dict[WorkName, int] = {}
        for name, *others in reversed(self._components):
            program, callees = self.programs[name], self._links[name]
            is_whole = program.digest and len(self.callees(name)) == len(program.works)
            if is_whole and not others and all(callee in heights for callee in callees):
                heights[name] = max((heights[callee] + 1 for callee in callees), default=0)
        return heights

    @cached_property
    def _live(self) -> dict[WorkName, int]:
        """The most loops of each Work's tree that can be unfinished at once."""
        live: dict[WorkName, int] = {}
        for name in self._heights:
            live[name] = 1 + max(self._live_below(name, node, live) for node in self.programs[name].nodes.values())
        return live

    def _live_below(self, name: WorkName, node: Node, live: Mapping[WorkName, int] | None = None) -> int:
        callees, known = self.callees(name, [node]), self._live if live is None else live
        each = min(node.concurrency, most_items(node)) if isinstance(node, EachWork) else 1
        return each * sum(known[callees[written]] for written in node.works().values())
