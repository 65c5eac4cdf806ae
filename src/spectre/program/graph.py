"""A Program's graph, and the proof that every walk through it ends."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from spectre.errors import Problems, join, quote
from spectre.program.dominators import immediate_dominators
from spectre.program.nodes import Node, Repeat
from spectre.values.caching import cached_property
from spectre.values.meter import charge

Links: TypeAlias = Mapping[str, Sequence[str]]
_CHECK_NODE, _CHECK_EDGE, _FOLLOW_EDGE = 30_000, 4_000, 700  # units of work


class Graph:
    def __init__(self, entry: str, nodes: Mapping[str, Node]) -> None:
        self.entry, self.nodes = entry, nodes
        self.successors = {
            name: [target for target in dict.fromkeys(node.edges().values()) if target in nodes]
            for name, node in nodes.items()
        }

    @cached_property
    def predecessors(self) -> Links:
        return _reversed(self.successors)

    @cached_property
    def order(self) -> list[str]:
        """The reachable nodes in reverse postorder."""
        return postorder(self.successors, [self.entry])[::-1]

    @cached_property
    def dominators(self) -> dict[str, str]:
        """Each reachable node's immediate dominator."""
        return immediate_dominators(self.entry, self.successors, self.predecessors)

    @cached_property
    def _descendants(self) -> dict[str, range]:
        """For each node, the postorder positions of its descendants in the dominator tree.

        A node comes just after its descendants, so the `stop` of its range is its own position.
        """
        children = _reversed({name: [self.dominators[name]] if name != self.entry else [] for name in self.order})
        spans: dict[str, range] = {}
        for position, name in enumerate(postorder(children, [self.entry])):
            spans[name] = range(min((spans[child].start for child in children[name]), default=position), position)
        return spans

    def strictly_dominates(self, outer: str, inner: str) -> bool:
        return self._descendants[inner].stop in self._descendants[outer]

    def reachable_from(self, name: str) -> list[Node]:
        return [self.nodes[found] for found in postorder(self.successors, [name])]


def postorder(links: Links, roots: Iterable[str]) -> list[str]:
    seen: set[str] = set()
    order: list[str] = []
    stack = [("", iter(roots))]
    while stack:
        for target in stack[-1][1]:
            if target not in seen:
                seen.add(target)
                stack.append((target, iter(links[target])))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def components(links: Links) -> list[list[str]]:
    """The strongly connected components, each before those that it leads to."""
    backward = _reversed(links)
    placed: set[str] = set()
    found = []
    for root in reversed(postorder(links, links)):
        if root not in placed:
            placed.add(root)
            members = [root]
            for member in members:
                unplaced = [before for before in dict.fromkeys(backward[member]) if before not in placed]
                placed.update(unplaced)
                members.extend(unplaced)
            found.append(members)
    return found


def _reversed(links: Links) -> Links:
    backward: dict[str, list[str]] = {name: [] for name in links}
    for name, targets in links.items():
        for target in targets:
            backward[target].append(name)
    return backward


def check_graph(graph: Graph, places: Mapping[str, str], unread: set[str], problems: Problems) -> None:
    """Note what could keep a loop from ending. `unread` holds the nodes whose edges could not all be read."""
    nodes, known = graph.nodes, set(places)
    broken = set(unread)
    for name, node in nodes.items():
        edges = node.edges()
        charge(_CHECK_NODE + len(edges) * _CHECK_EDGE)
        for edge, target in edges.items():
            if target not in nodes:
                broken.add(name)
            if target and target not in known:
                hint = problems.nearest(target, known)
                problems.add(join(places[name], edge), "unknown_node", f"no node is called {quote(target)}{hint}")
    _check_cycles(graph, places, problems)
    ends = [name for name, node in nodes.items() if not node.edges() or name in broken]
    for name in sorted(nodes.keys() - set(postorder(graph.predecessors, ends))):
        problems.add(places[name], "no_end", f"no path from {quote(name)} reaches a `complete` or `fail` node")
    if graph.entry not in nodes:
        return
    # A broken edge may have been meant for any node. Until it is mended, no node is reported as unreachable.
    if broken.isdisjoint(graph.order):
        for name in sorted(nodes.keys() - set(graph.order)):
            problems.add(places[name], "unreachable_node", f"no path from the entry reaches {quote(name)}")
    _check_resets(graph, places, problems)


def _check_cycles(graph: Graph, places: Mapping[str, str], problems: Problems) -> None:
    nodes = graph.nodes
    without_bodies = {
        name: [target for target in graph.successors[name] if not isinstance(node, Repeat) or target == node.next]
        for name, node in nodes.items()
    }
    without_steps = {name: [] if node.is_step else graph.successors[name] for name, node in nodes.items()}
    for name, start in _pass_starts(graph).items():
        without_steps[name] = [start, *without_bodies[name]]
    reported: set[str] = set()
    for links, code, advice in [
        (without_bodies, "unbounded_cycle", "must go through the `body` of a `repeat` node"),
        (without_steps, "cycle_without_step", "must pass a step, decide, infer, each, parallel, set or wait node"),
    ]:
        for members in components(links):
            if (len(members) > 1 or members[0] in links[members[0]]) and reported.isdisjoint(members):
                reported.update(members)
                names = ", ".join(map(quote, sorted(members)[:8]))
                problems.add(places[members[0]], code, f"the cycle through {names} {advice}")


def _pass_starts(graph: Graph) -> dict[str, str]:
    """The node at which each repeat's pass begins, for the check that every cycle has a step.

    An inner repeat with no `items` is skipped: its count has just been reset, so it always goes to its body.
    """
    starts: dict[str, str] = {}
    for name in reversed(graph.order) if graph.entry in graph.nodes else ():
        if isinstance(node := graph.nodes[name], Repeat) and (inner := graph.nodes.get(node.body)):
            goes_to_body = (
                isinstance(inner, Repeat) and inner.items is None and graph.strictly_dominates(name, inner.id)
            )
            starts[name] = starts.get(inner.id, inner.id) if goes_to_body else inner.id
    return starts


def _check_resets(graph: Graph, places: Mapping[str, str], problems: Problems) -> None:
    """Note a repeat that could never count a second pass, because an outer repeat resets its count on the way."""
    component = {name: members[0] for members in components(graph.successors) for name in members}
    outer_repeats: dict[str, str | None] = {graph.entry: None}
    for name in graph.order[1:]:
        parent, node = graph.dominators[name], graph.nodes[name]
        outer = outer_repeats[name] = parent if isinstance(graph.nodes[parent], Repeat) else outer_repeats[parent]
        if (
            isinstance(node, Repeat)
            and outer is not None
            and component.get(node.body) == component[name] == component[outer]
            and not _reaches(graph, node.body, name, inside=outer)
        ):
            message = (
                f"the body of {quote(name)} comes back only through {quote(outer)}, which resets its count; "
                "put the outer repeat first"
            )
            problems.add(places[name], "repeat_order", message)


def _reaches(graph: Graph, start: str, goal: str, inside: str) -> bool:
    """Whether a path leads from `start` to `goal` among the nodes that `inside` strictly dominates."""
    queue, seen = deque([start]), {start}
    while queue:
        name = queue.popleft()
        if name == goal:
            return True
        if graph.strictly_dominates(inside, name):
            charge((1 + len(graph.successors[name])) * _FOLLOW_EDGE)
            queue.extend(target for target in graph.successors[name] if target not in seen)
            seen.update(graph.successors[name])
    return False
