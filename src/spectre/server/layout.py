"""Where a Program's nodes and edges go when it is drawn from top to bottom.

A node's row is its longest distance from the entry. Edges that skip rows share a trunk with all others to the same
node, and so do edges that lead back, so an edge is a few points however far it goes. Lines bend only between rows,
and a trunk has its column to itself, so no line passes through a node.
"""

from collections import defaultdict
from heapq import heappop, heappush
from itertools import accumulate
from math import dist
from typing import NamedTuple

from spectre.program.nodes import Node, edges
from spectre.program.program import Program

WIDTH, HEIGHT = 176, 46
_ROW, _COLUMN, _TRUNK, _LANE, _MARGIN, _CORNER = HEIGHT + 40, WIDTH + 20, 64, 22, 14, 8
_MISHAPS = {"on_error", "on_timeout"}
Point = tuple[float, float]


class Box(NamedTuple):
    node: Node
    x: float
    y: float


class Link(NamedTuple):
    source: str
    target: str
    label: str
    is_mishap: bool
    path: str
    label_at: Point


class Layout(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    links: list[Link]


def lay_out(program: Program) -> Layout:
    grid = _Grid(program)
    boxes = [Box(program.nodes[name], grid.x(name) - WIDTH / 2, grid.top(name)) for name in program.graph.order]
    links = []
    for source in program.graph.order:
        fields = defaultdict(list)
        for field, target in edges(program.nodes[source]).items():
            fields[target].append(field)
        for target, names in fields.items():
            label = "" if names == ["next"] else ", ".join(map(_label, names))
            route = grid.down if grid.row[target] > grid.row[source] else grid.back
            links.append(Link(source, target, label, set(names) <= _MISHAPS, *route(source, target)))
    return Layout(grid.width, max(box.y for box in boxes) + HEIGHT + 2 * _MARGIN, boxes, links)


def _label(field: str) -> str:
    return field.removeprefix("cases.") if field.startswith("cases.") else field.removeprefix("on_")


class _Slots:
    """Numbered places, of which the lowest free one is found in logarithmic time."""

    def __init__(self) -> None:
        self.count = 0
        self.free: set[int] = set()
        self._heap: list[int] = []

    def take(self, wanted: int | None = None) -> int:
        while wanted is None or wanted not in self.free:
            if not self._heap:
                self.count += 1
                return self.count - 1
            wanted = heappop(self._heap)
        self.free.remove(wanted)
        return wanted

    def release(self, slots: list[int]) -> None:
        for slot in slots:
            self.free.add(slot)
            heappush(self._heap, slot)


class _Grid:
    def __init__(self, program: Program) -> None:
        order, successors = program.graph.order, program.graph.successors
        position = {name: index for index, name in enumerate(order)}
        self._ahead = {name: [to for to in successors[name] if position[to] > position[name]] for name in order}
        self.row = dict.fromkeys(order, 0)
        for name in order:
            for target in self._ahead[name]:
                self.row[target] = max(self.row[target], self.row[name] + 1)
        self._rows = self._longest_way_first(order)
        self._column: dict[str, int] = {}
        self._trunk: dict[str, int] = {}
        self._lane: dict[str, int] = {}
        columns, lanes = self._place_columns(), self._place_lanes(program)
        wide = set(self._column.values())
        widths = [_COLUMN if column in wide else _TRUNK for column in range(columns)]
        lefts = list(accumulate(widths, initial=_MARGIN + (lanes + 1) * _LANE if lanes else _MARGIN))
        self._centres = [left + width / 2 for left, width in zip(lefts, widths, strict=False)]
        self.width = lefts[-1] + _MARGIN

    def _longest_way_first(self, order: list[str]) -> list[list[str]]:
        """The node with the most still ahead of it chooses its column first, which keeps the main line straight."""
        remaining: dict[str, int] = {}
        for name in reversed(order):
            remaining[name] = 1 + max((remaining[target] for target in self._ahead[name]), default=0)
        rows: list[list[str]] = [[] for _ in range(max(self.row.values()) + 1)]
        for name in sorted(order, key=lambda name: -remaining[name]):
            rows[self.row[name]].append(name)
        return rows

    def _place_columns(self) -> int:
        slots = _Slots()
        above: list[str] = []
        for number, row in enumerate(self._rows):
            slots.release([self._column[name] for name in above])
            slots.release([self._trunk[name] for name in row if name in self._trunk])
            below: dict[str, int] = {}  # for each node still to come, the leftmost column that leads to it
            for name in sorted(above, key=self._column.__getitem__):
                for target in self._ahead[name]:
                    below.setdefault(target, self._column[name])
            for name in row:
                if below.get(name) in slots.free:
                    self._column[name] = slots.take(below[name])
            for name in [*below, *row]:
                if self.row[name] == number and name not in self._column:
                    self._column[name] = slots.take()
            for name, column in below.items():
                if self.row[name] > number and name not in self._trunk:
                    self._trunk[name] = slots.take(column)
            above = row
        return slots.count

    def _place_lanes(self, program: Program) -> int:
        """Edges that lead back run up the left margin, those of an outer cycle farthest out."""
        slots = _Slots()
        ending: dict[int, list[int]] = defaultdict(list)
        for number, row in enumerate(self._rows):
            for name in row:
                last = max((self.row[source] for source in program.graph.predecessors[name]), default=-1)
                if last >= number:
                    self._lane[name] = slots.take()
                    ending[last].append(self._lane[name])
            slots.release(ending[number])
        return slots.count

    def x(self, name: str) -> float:
        return self._centres[self._column[name]]

    def top(self, name: str) -> float:
        return _MARGIN * 1.5 + self.row[name] * _ROW

    def down(self, source: str, target: str) -> tuple[str, Point]:
        gap = _ROW - HEIGHT
        start, end = (self.x(source), self.top(source) + HEIGHT), (self.x(target), self.top(target))
        if self.row[target] == self.row[source] + 1:
            x, points = end[0], _step(start, end, 0.4)
        else:
            x = self._centres[self._trunk[target]]
            points = _step(start, (x, start[1] + gap), 0.4) + _step((x, end[1] - gap), end, 0.62)
        aside = 0 if x == start[0] else 34 if x < start[0] else -34
        return _rounded(points), (x + aside, start[1] + gap * (0.4 if aside else 0.58))

    def back(self, source: str, target: str) -> tuple[str, Point]:
        lane = _MARGIN + (self._lane[target] + 0.5) * _LANE
        leaving, arriving = self._to_lane(source, lane, 1), self._to_lane(target, lane, -1)
        return _rounded(leaving + arriving[::-1]), (lane + 10, leaving[-1][1] - 12)

    def _to_lane(self, name: str, lane: float, side: int) -> list[Point]:
        """From a node's lower (1) or upper (-1) half: straight out of the first column, else around its neighbours."""
        left, middle = self.x(name) - WIDTH / 2, self.top(name) + HEIGHT / 2
        if self._column[name] == 0:
            return [(left, middle + side * 9), (lane, middle + side * 9)]
        edge = middle + side * HEIGHT / 2
        clear = edge + (7 if side > 0 else -12)
        return [(left + 24, edge), (left + 24, clear), (lane, clear)]


def _step(start: Point, end: Point, turn: float) -> list[Point]:
    y = start[1] + (end[1] - start[1]) * turn
    return [start, end] if start[0] == end[0] else [start, (start[0], y), (end[0], y), end]


def _rounded(points: list[Point]) -> str:
    """An SVG path through the points, with its corners rounded."""
    parts = [f"M{_at(points[0])}"]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        parts.append(f"L{_at(_toward(corner, before))}Q{_at(corner)} {_at(_toward(corner, after))}")
    return "".join([*parts, f"L{_at(points[-1])}"])


def _toward(corner: Point, other: Point) -> Point:
    share = min(0.5, _CORNER / (dist(corner, other) or 1))
    return corner[0] + (other[0] - corner[0]) * share, corner[1] + (other[1] - corner[1]) * share


def _at(point: Point) -> str:
    return f"{point[0]:.0f} {point[1]:.0f}"
