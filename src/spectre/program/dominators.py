"""Dominators by the method of Lengauer and Tarjan, which takes O(m log n) time on any graph."""

from collections.abc import Mapping, Sequence


def immediate_dominators(
    entry: str, successors: Mapping[str, Sequence[str]], predecessors: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    numbers: dict[str, int] = {}  # in depth-first preorder
    parents: list[int] = []
    stack = [(entry, 0)]
    while stack:
        name, parent = stack.pop()
        if name not in numbers:
            numbers[name] = len(parents)
            parents.append(parent)
            stack += [(target, numbers[name]) for target in successors[name]]
    names = list(numbers)
    # `best` has, for each node, the node with the least semidominator between it and its ancestor in the forest.
    semidominator, best, dominator = (list(range(len(names))) for _ in range(3))
    ancestors: dict[int, int] = {}  # the forest of the nodes handled so far
    waiting: list[list[int]] = [[] for _ in names]  # by semidominator, the nodes that have no dominator yet

    def lowest(node: int) -> int:
        """The node with the least semidominator on the path up the forest. The path is compressed as well."""
        path = [node]
        while ancestors.get(path[-1]) in ancestors:
            path.append(ancestors[path[-1]])
        for below in reversed(path[:-1]):
            above = ancestors[below]
            if semidominator[best[above]] < semidominator[best[below]]:
                best[below] = best[above]
            ancestors[below] = ancestors[above]
        return best[node]

    for node in range(len(names) - 1, 0, -1):
        semidominator[node] = min(
            semidominator[lowest(numbers[name])] for name in predecessors[names[node]] if name in numbers
        )
        waiting[semidominator[node]].append(node)
        parent = ancestors[node] = parents[node]
        while waiting[parent]:
            below = waiting[parent].pop()
            low = lowest(below)
            dominator[below] = low if semidominator[low] < semidominator[below] else parent
    for node in range(1, len(names)):
        if dominator[node] != semidominator[node]:
            dominator[node] = dominator[dominator[node]]
    return {names[node]: names[dominator[node]] for node in range(1, len(names))}
