"""A Program's cycles, nested by the repeats that limit them."""

from collections.abc import Iterator
from dataclasses import dataclass

from spectre.program.expressions import Fixed, List
from spectre.program.graph import Graph, Links, components
from spectre.program.nodes import Each, Repeat

MAX_NESTING = 64
"""Each level costs a pass over its nodes, so what lies deeper is taken as one cycle, with a looser count."""
ENDLESS = 10**50
"""Figures stop growing here, far above any budget."""


@dataclass(frozen=True, eq=False)
class Cycle:
    """Nodes that can all reach each other."""

    members: list[str]
    passes: dict[str, int]
    """The repeats that limit it, with the most passes that each begins before the cycle is left."""
    links: Links
    """The edges between its members, but for those repeats' `body` edges."""
    parts: "list[str | Cycle]"
    """Its nodes and inner cycles, each before those that `links` leads to."""


def nest(graph: Graph) -> Cycle:
    """The whole graph, as a cycle that is passed once."""
    return _cycle(graph, graph.order, graph.successors, ())


def in_order(cycle: Cycle) -> Iterator[str]:
    for part in cycle.parts:
        yield from in_order(part) if isinstance(part, Cycle) else [part]


def most_items(node: Each | Repeat) -> int:
    limit = node.max_items if isinstance(node, Each) else node.max_iterations
    match node.items:
        case List(items):
            return min(limit, len(items))
        case Fixed(list() as values):
            return min(limit, len(values))
    return limit


def _cycle(graph: Graph, members: list[str], links: Links, around: tuple[dict[str, int], ...]) -> Cycle:
    """`around` has the passes of each cycle that holds this one."""
    inside, passes = set(members), _passes(graph, members, around) if around else {}
    links = {name: [target for target in links[name] if target in inside] for name in members}
    for name in passes:
        node = graph.nodes[name]
        assert isinstance(node, Repeat)
        links[name] = [target for target in links[name] if target == node.next]
    rank = {name: index for index, name in enumerate(members)}
    parts: list[str | Cycle] = []
    for found in components(links):
        if len(found) == 1 and found[0] not in links[found[0]]:
            parts.append(found[0])
        else:
            found.sort(key=rank.__getitem__)
            parts.append(_cycle(graph, found, links, (*around, passes)))
    return Cycle(members, passes, links, parts)


def _passes(graph: Graph, members: list[str], around: tuple[dict[str, int], ...]) -> dict[str, int]:
    """The repeats that nothing in a cycle resets or, at the greatest depth, all of them."""
    passes: dict[str, int] = {}
    # For each member, how many passes the repeats at or above it in the dominator tree can begin.
    resets: dict[str, int] = {}
    inside, taken = set(members), {name for outer in around for name in outer}
    for name in members:
        node, above = graph.nodes[name], resets.get(graph.dominators.get(name, ""), 0)
        resets[name] = above
        if isinstance(node, Repeat) and node.body in inside and name not in taken:
            most = min(most_items(node) * (above + 1), ENDLESS)
            resets[name] += most
            if not above or len(around) >= MAX_NESTING:
                passes[name] = most
    return passes
