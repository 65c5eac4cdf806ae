"""Dominators by the method of Lengauer and Tarjan, which no graph can make quadratic."""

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
    semi, best, dominator = (list(range(len(names))) for _ in range(3))
    ancestors: dict[int, int] = {}
    waiting: list[list[int]] = [[] for _ in names]

    def lowest(node: int) -> int:
        """The node with the least semidominator on the way up the forest, which is shortened in passing."""
        path = [node]
        while ancestors.get(path[-1]) in ancestors:
            path.append(ancestors[path[-1]])
        for below in reversed(path[:-1]):
            above = ancestors[below]
            if semi[best[above]] < semi[best[below]]:
                best[below] = best[above]
            ancestors[below] = ancestors[above]
        return best[node]

    for node in range(len(names) - 1, 0, -1):
        semi[node] = min(semi[lowest(numbers[name])] for name in predecessors[names[node]] if name in numbers)
        waiting[semi[node]].append(node)
        parent = ancestors[node] = parents[node]
        while waiting[parent]:
            below = waiting[parent].pop()
            dominator[below] = low if semi[low := lowest(below)] < semi[below] else parent
    for node in range(1, len(names)):
        if dominator[node] != semi[node]:
            dominator[node] = dominator[dominator[node]]
    return {names[node]: names[dominator[node]] for node in range(1, len(names))}
