"""Where a Program's nodes and edges go when it is drawn from top to bottom.

A node's row is its longest distance from the entry. An edge that skips rows runs in a lane beside the first column:
on its right going down, on its left going back. All edges to one node share its lane, so an edge is a few points
however far it goes. Lines cross columns only between rows, so none passes through a node.
"""

from collections import defaultdict
from heapq import heappop, heappush
from math import dist
from typing import NamedTuple

from spectre.program.nodes import Node
from spectre.program.program import Program

WIDTH, HEIGHT = 176, 46
_GAP, _MARGIN, _CORNER, _DOWN_LANE, _BACK_LANE = 42, 20, 8, 44, 24
_ROW, _COLUMN = HEIGHT + _GAP, WIDTH + 20
_ERROR_EDGES = {"on_error", "on_timeout"}
Point = tuple[float, float]


class Box(NamedTuple):
    node: Node
    x: float
    y: float


class Link(NamedTuple):
    source: str
    target: str
    label: str
    is_error_path: bool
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
        for field, target in program.nodes[source].edges().items():
            fields[target].append(field)
        for target, names in fields.items():
            label = "" if names == ["next"] else ", ".join(map(_label, names))
            route = grid.down if grid.row[target] > grid.row[source] else grid.back
            links.append(Link(source, target, label, set(names) <= _ERROR_EDGES, *route(source, target)))
    return Layout(grid.width, max(box.y for box in boxes) + HEIGHT + _MARGIN, boxes, links)


def _label(field: str) -> str:
    if field.startswith("signals."):
        return field.removeprefix("signals.").removesuffix(".next")
    return field.removeprefix("cases.") if field.startswith("cases.") else field.removeprefix("on_")


class _Grid:
    def __init__(self, program: Program) -> None:
        order, successors = program.graph.order, program.graph.successors
        position = {name: index for index, name in enumerate(order)}
        self._ahead = {name: [to for to in successors[name] if position[to] > position[name]] for name in order}
        self.row = dict.fromkeys(order, 0)
        for name in order:
            for target in self._ahead[name]:
                self.row[target] = max(self.row[target], self.row[name] + 1)
        rows = self._longest_way_first(order)
        self._column = self._columns(rows)
        down, back = {}, {}
        for name, row in self.row.items():
            sources = [self.row[source] for source in program.graph.predecessors[name]] or [-1]
            if min(sources) < row - 1:
                down[name] = (min(sources), row)
            if max(sources) >= row:
                back[name] = (row, max(sources))
        self._down, self._back = _lanes(down), _lanes(back)
        self._first = _MARGIN + (max(self._back.values()) + 2) * _BACK_LANE if back else _MARGIN
        self._second = self._first + _COLUMN + (max(self._down.values(), default=-1) + 1) * _DOWN_LANE
        self.width = max(self._second - _MARGIN, *(self.x(name) + WIDTH / 2 for name in order)) + _MARGIN

    def _longest_way_first(self, order: list[str]) -> list[list[str]]:
        """Each row's nodes, beginning with the one farthest from an end. That keeps the main line straight."""
        remaining: dict[str, int] = {}
        for name in reversed(order):
            remaining[name] = 1 + max((remaining[target] for target in self._ahead[name]), default=0)
        rows: list[list[str]] = [[] for _ in range(max(self.row.values()) + 1)]
        for name in sorted(order, key=lambda name: -remaining[name]):
            rows[self.row[name]].append(name)
        return rows

    def _columns(self, rows: list[list[str]]) -> dict[str, int]:
        """A row begins with its main node, and the others follow in the order of the nodes that lead to them."""
        column: dict[str, int] = {}
        under: dict[str, int] = {}
        for main, *others in rows:
            for index, name in enumerate([main, *sorted(others, key=under.__getitem__)]):
                column[name] = index
                under |= dict.fromkeys(self._ahead[name], index)
        return column

    def x(self, name: str) -> float:
        column = self._column[name]
        return (self._second + (column - 1) * _COLUMN if column else self._first) + WIDTH / 2

    def top(self, name: str) -> float:
        return _MARGIN + self.row[name] * _ROW

    def down(self, source: str, target: str) -> tuple[str, Point]:
        x, y = self.x(source), self.top(source) + HEIGHT
        if self.row[target] == self.row[source] + 1:
            via, rest = self.x(target), ""
        else:
            via = self._second - 10 - (self._down[target] + 0.5) * _DOWN_LANE
            rest = f"V{self.top(target) - _GAP:.0f}{_curve_across(via, self.x(target), self.top(target) - _GAP)}"
        return f"M{_coordinates((x, y))}{_curve_across(x, via, y)}{rest}", (
            x + (via - x) * 0.72,
            y + _GAP * (0.4 if x == via else 0.55),
        )

    def back(self, source: str, target: str) -> tuple[str, Point]:
        lane = _MARGIN + (self._back[target] + 0.5) * _BACK_LANE
        leaving, arriving = self._to_lane(source, lane, 1), self._to_lane(target, lane, -1)
        return _rounded(leaving + arriving[::-1]), (lane + 10, leaving[-1][1] - 12)

    def _to_lane(self, name: str, lane: float, side: int) -> list[Point]:
        """The points from a node to a lane on the left. `side` is 1 for the node's lower half and -1 for its upper.

        From the first column the line is straight. From any other it goes around the nodes in between.
        """
        left, middle = self.x(name) - WIDTH / 2, self.top(name) + HEIGHT / 2
        if self._column[name] == 0:
            return [(left, middle + side * 9), (lane, middle + side * 9)]
        edge = middle + side * HEIGHT / 2
        clear = edge + side * 11
        return [(left + 24, edge), (left + 24, clear), (lane, clear)]


def _lanes(spans: dict[str, tuple[int, int]]) -> dict[str, int]:
    """A lane for each span of rows. Lane 0 is the outermost, so a span that encloses another does not cross it."""
    lanes: dict[str, int] = {}
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for name, (first, last) in sorted(spans.items(), key=lambda span: (span[1][0], -span[1][1])):
        while busy and busy[0][0] < first:
            heappush(free, heappop(busy)[1])
        lanes[name] = heappop(free) if free else len(busy)
        heappush(busy, (last, lanes[name]))
    return lanes


def _curve_across(x: float, to: float, y: float) -> str:
    """An SVG curve from `x` to `to` across the gap below `y`. It ends vertically, so the arrowhead points down."""
    return f"C{_coordinates((x, y + 24))} {_coordinates((to, y + 12))} {_coordinates((to, y + _GAP - 7))}v7"


def _rounded(points: list[Point]) -> str:
    """An SVG path through the points, with its corners rounded."""
    parts = [f"M{_coordinates(points[0])}"]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        parts.append(
            f"L{_coordinates(_toward(corner, before))}Q{_coordinates(corner)} {_coordinates(_toward(corner, after))}"
        )
    return "".join([*parts, f"L{_coordinates(points[-1])}"])


def _toward(corner: Point, other: Point) -> Point:
    share = min(0.5, _CORNER / (dist(corner, other) or 1))
    return corner[0] + (other[0] - corner[0]) * share, corner[1] + (other[1] - corner[1]) * share


def _coordinates(point: Point) -> str:
    return f"{point[0]:.0f} {point[1]:.0f}"
