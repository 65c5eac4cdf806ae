"""A Program's cycles, nested by the repeats that limit them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from spectre.formulas.formula import Formula
from spectre.program.expressions import Fixed, List
from spectre.program.graph import Graph, Links, components
from spectre.program.nodes import Each, EachWork, Repeat
from spectre.values.meter import charge

MAX_NESTING, MAX_MEMBERSHIPS = 64, 100_000
"""Analysing a cycle reads all its members. Past these limits inner cycles are not split off, and bounds are looser."""
ENDLESS = 10**50
"""Figures stop growing here, far above any budget."""
_MEMBER, _EDGE = 4_000, 600  # units of work


@dataclass(frozen=True, eq=False)
class Cycle:
    """Nodes that can all reach each other."""

    members: list[str]
    passes: dict[str, int]
    """The repeats that limit it, with the most passes that each begins before the cycle is left."""
    links: Links
    """The edges between its members, without the `body` edges of the repeats in `passes`."""
    parts: "list[str | Cycle]"
    """Its nodes and inner cycles, each before those that `links` leads to."""


def nest(graph: Graph) -> Cycle:
    """The whole graph, as a cycle that is passed once."""
    return _Nesting(graph).cycle(graph.order, graph.successors, 0)


def in_order(cycle: Cycle) -> Iterator[str]:
    for part in cycle.parts:
        yield from in_order(part) if isinstance(part, Cycle) else [part]


def most_items(node: Each | EachWork | Repeat) -> int:
    limit = node.max_items if isinstance(node, Each | EachWork) else node.max_iterations
    match node.items:
        case List(items):
            return min(limit, len(items))
        case Fixed(list() as values):
            return min(limit, len(values))
        case Formula(tree):
            from spectre.analysis.formulas.lengths import most_in_result

            return limit if (most := most_in_result(tree)) is None else min(limit, most)
    return limit


class _Nesting:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.memberships = graph, 0
        self.assigned: set[str] = set()
        """The repeats that already limit a cycle."""

    def cycle(self, members: list[str], links: Links, depth: int) -> Cycle:
        self.memberships += len(members)
        charge(sum(_MEMBER + len(links[name]) * _EDGE for name in members))
        rank = {name: index for index, name in enumerate(members)}
        passes = self.passes(rank, depth >= MAX_NESTING or self.memberships > MAX_MEMBERSHIPS) if depth else {}
        self.assigned.update(passes)
        links = {name: [target for target in links[name] if target in rank] for name in members}
        for name in passes:
            links[name] = [target for target in links[name] if target == self.graph.nodes[name].edges()["next"]]
        parts: list[str | Cycle] = []
        for found in components(links):
            cyclic = len(found) > 1 or found[0] in links[found[0]]
            parts.append(self.cycle(sorted(found, key=rank.__getitem__), links, depth + 1) if cyclic else found[0])
        return Cycle(members, passes, links, parts)

    def passes(self, members: Collection[str], include_inner: bool) -> dict[str, int]:
        """The most passes of each repeat in a cycle. Those that another one resets count only with `include_inner`."""
        passes: dict[str, int] = {}
        resets: dict[str, int] = {}  # the passes of the repeats at or above each member in the dominator tree
        for name in members:
            node = self.graph.nodes[name]
            above = resets[name] = resets.get(self.graph.dominators.get(name, ""), 0)
            if isinstance(node, Repeat) and node.body in members and name not in self.assigned:
                most = min(most_items(node) * (above + 1), ENDLESS)
                resets[name] += most
                if include_inner or not above:
                    passes[name] = most
        return passes
