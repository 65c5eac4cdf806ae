"""Upper limits on what any loop of a Program can use.

Each limit is the weight of the longest walk through the graph, and all figures are computed together. A walk through
a cycle is cut into stretches at the cycle's repeats: one from an entrance, and then one for each pass of a repeat.
"""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from operator import add
from typing import TypeAlias, assert_never

from spectre.analysis.cycles import ENDLESS, Cycle, most_items
from spectre.contracts.operations import DEFAULT_TIMEOUT_MS, Contract, Terms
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
from spectre.values.cost import EXACT
from spectre.values.meter import charge, charged
from spectre.values.portable import Record

MOST_COUNT, MOST_COST = 2**53, 10**18
"""Higher figures are reported as these, which no budget reaches and any JSON reader holds exactly."""
FIGURES = ("steps", "attempts", "retries", "cost", "duration_ms", "declared_ms")
"""`declared_ms` is the duration if operations with the default timeout took no time."""
_COST_PLACES = 30
_DOUBLINGS = 61
"""After this many failures a back-off has stopped growing."""
_VISIT, _STEP, _FIGURE, _RETRY = 8_000, 800, 130, 700  # units of work

Figures: TypeAlias = tuple[int, ...]
"""FIGURES, and then the visits to each operation. Cost is an integer too, in units of 10 ** -_COST_PLACES."""


class Bounds(Record, frozen=True):
    steps: int
    attempts: int
    cost: Decimal
    duration_ms: int
    calls: dict[str, int]
    """The most visits to each operation."""


class WorstCase:
    """The most that a loop can have used by the time it leaves each node."""

    def __init__(
        self, program: Program, whole: Cycle, contracts: Mapping[str, Contract], children: Mapping[str, "WorstCase"]
    ) -> None:
        """`children` has the same for each Work that it runs, by the name that it has for it."""
        self._program, self._children = program, children
        self.operations: frozenset[str] = program.operations.union(*(child.operations for child in children.values()))
        self._slots = {name: index for index, name in enumerate(sorted(self.operations), len(FIGURES))}
        self._zero = (0,) * (len(FIGURES) + len(self._slots))
        self._step_units = _STEP + len(self._zero) * _FIGURE
        nodes = charged(program.nodes.items(), _VISIT + self._step_units)
        self.own = {name: self._of_visit(node, contracts) for name, node in nodes}
        self._after = self._through(whole, [program.entry])
        self._most = _highest(self._after.values())

    def figure(self, name: str, node: str | None = None) -> int | Decimal:
        amount = (self._most if node is None else self._after[node])[FIGURES.index(name)]
        if name != "cost":
            return min(amount, MOST_COUNT)
        cost = Decimal(min(amount, MOST_COST * 10**_COST_PLACES)).scaleb(-_COST_PLACES, EXACT)
        return Decimal(format(cost.normalize(EXACT), "f"))

    def calls(self, operation: str, node: str | None = None) -> int:
        return min((self._most if node is None else self._after[node])[self._slots[operation]], MOST_COUNT)

    def called_by(self, name: str) -> list[tuple[str, str]]:
        """The operations that a node can call, itself or through children, each after the field that leads to it."""
        node = self._program.nodes[name]
        theirs = [(field, each) for field, work in node.works().items() for each in self._children[work]._slots]
        return [*node.calls().items(), *theirs]

    def bounds(self) -> Bounds:
        steps, attempts, duration = (int(self.figure(name)) for name in ("steps", "attempts", "duration_ms"))
        calls = {name: self.calls(name) for name in self._slots}
        return Bounds(steps, attempts, Decimal(self.figure("cost")), duration, calls)

    def _of_visit(self, node: Node, contracts: Mapping[str, Contract]) -> Figures:
        match node:
            case Step() | Decide() | Infer():
                return self._of_calls(node, 1, contracts)
            case Each():  # its items may run one after another, on a worker with no room for more
                return self._of_calls(node, most_items(node), contracts)
            case StepWork():
                return self._of_children(node.work, 1)
            case EachWork():
                return self._of_children(node.work, most_items(node))
            case Parallel():  # like an each's items, its branches may have to run one after another
                steps = self._program.branch_steps[node.id]
                return tuple(map(sum, zip(*(self._of_visit(step, contracts) for step in steps), strict=True)))
            case Wait() | Set() | When():
                return (1, *self._zero[1:])
            case Repeat() | Switch() | Complete() | Fail():
                return self._zero
            case _:
                assert_never(node)

    def _of_children(self, work: str, count: int) -> Figures:
        child = self._children[work]
        figures = [*child._most[: len(FIGURES)], *self._zero[len(FIGURES) :]]
        for operation, slot in child._slots.items():
            figures[self._slots[operation]] = child._most[slot]
        return _capped(_plus((max(count, 1), *self._zero[1:]), tuple(figures), count))

    def _of_calls(self, node: CallNode, visits: int, contracts: Mapping[str, Contract]) -> Figures:
        terms = contracts[node.operation_ref].terms(node)
        attempts, pauses = visits * terms.max_attempts, visits * _back_off_ms(terms)
        cost, running = attempts * int(terms.cost.scaleb(_COST_PLACES, EXACT)), attempts * terms.timeout_ms
        declared = pauses + (0 if terms.timeout_ms == DEFAULT_TIMEOUT_MS else running)
        figures = [max(visits, 1), attempts, attempts - visits, cost, pauses + running, declared]
        figures += self._zero[len(FIGURES) :]
        figures[self._slots[node.operation_ref]] = visits
        return tuple(figures)

    def _through(self, cycle: Cycle, entrances: list[str]) -> dict[str, Figures]:
        """For each member, the longest walk in the cycle from an entrance to it, both included."""
        bodies = {name: node.body for name in cycle.passes if isinstance(node := self._program.nodes[name], Repeat)}
        starts = {*entrances, *bodies.values()}
        within = {
            part: self._through(part, self._entrances(part, cycle, starts))
            for part in cycle.parts
            if isinstance(part, Cycle)
        }
        first = dict.fromkeys(entrances, self._zero)
        if not bodies:
            return self._forward(cycle, within, first)
        ahead = self._to_a_repeat(cycle, within)
        total = _highest(ahead[name] for name in entrances)
        for name, body in bodies.items():
            total = _plus(total, ahead[body], cycle.passes[name])
        last = dict(first)
        for name, body in bodies.items():
            if cycle.passes[name]:  # the last pass may end at any member, so its stretch is left for `_forward`
                last[body] = _highest([_capped(_plus(total, ahead[body], -1)), last.get(body, self._zero)])
        longest = self._forward(cycle, within, dict.fromkeys(bodies.values(), self._zero) | last)
        if len(bodies) == 1:
            return longest
        # A second bound counts the stretch before each pass, not the one after. With several repeats it can be lower.
        stretch, total = self._forward(cycle, within, dict.fromkeys(starts, self._zero)), self._zero
        for name, passes in cycle.passes.items():
            total = _plus(total, stretch[name], passes)
        return {name: tuple(map(min, longest[name], map(add, total, stretch[name]))) for name in cycle.members}

    def _entrances(self, inner: Cycle, cycle: Cycle, starts: set[str]) -> list[str]:
        inside, before = set(inner.members), self._program.graph.predecessors
        return [
            name
            for name in inner.members
            if name in starts or any(other not in inside and other in cycle.links for other in before[name])
        ]

    def _forward(
        self, cycle: Cycle, within: Mapping[Cycle, dict[str, Figures]], seeds: dict[str, Figures]
    ) -> dict[str, Figures]:
        """For each member, the longest walk to it that begins no pass of the cycle's own repeats.

        `seeds` has the nodes where a walk may start, with what it has used by then.
        """
        arriving, after = dict(seeds), {}
        for part in cycle.parts:
            own = self._own_of(part, cycle, within)
            before = _highest(arriving[name] for name in own if name in arriving)
            for name, figures in own.items():
                used = after[name] = figures if before is self._zero else tuple(map(add, before, figures))
                for target in cycle.links[name]:
                    if target not in own:
                        arriving[target] = tuple(map(max, used, arriving[target])) if target in arriving else used
        return after

    def _own_of(
        self, part: str | Cycle, cycle: Cycle, within: Mapping[Cycle, dict[str, Figures]]
    ) -> dict[str, Figures]:
        """The figures of a part's members, after a charge for carrying them along their edges."""
        own = within[part] if isinstance(part, Cycle) else {part: self.own[part]}
        charge(sum(1 + len(cycle.links[name]) for name in own) * self._step_units)
        return own

    def _to_a_repeat(self, cycle: Cycle, within: Mapping[Cycle, dict[str, Figures]]) -> dict[str, Figures]:
        """For each member, the longest stretch from it to one of the cycle's own repeats."""
        ahead: dict[str, Figures] = {}
        for part in reversed(cycle.parts):
            own = self._own_of(part, cycle, within)
            ways = [own[name] for name in own if name in cycle.passes]
            ways += [_plus(own[name], ahead[target]) for name in own for target in cycle.links[name] if target in ahead]
            ahead |= dict.fromkeys(own, _highest(ways))
        return ahead


def _back_off_ms(terms: Terms) -> int:
    retries = terms.max_attempts - 1
    charge(min(retries, _DOUBLINGS) * _RETRY)
    growing = sum(terms.longest_delay_ms(failures) for failures in range(1, min(retries, _DOUBLINGS) + 1))
    return growing + max(retries - _DOUBLINGS, 0) * terms.longest_delay_ms(_DOUBLINGS)


def _highest(all_figures: Iterable[Figures]) -> Figures:
    first, *others = all_figures
    return tuple(map(max, first, *others)) if others else first


def _plus(figures: Figures, more: Figures, times: int = 1) -> Figures:
    return tuple(one + other * times for one, other in zip(figures, more, strict=True))


def _capped(figures: Figures) -> Figures:
    return tuple(min(figure, ENDLESS) for figure in figures)
