"""Where a Program's nodes and edges go. It is drawn as code is written: one node to a row, with branches indented.

A node's main edge runs straight down. Any other node that only it leads to hangs from that line, with its label
before it. All other edges leave to the right, and come in by a lane that their target has to itself. So no line
crosses a node, a label stands beside nothing but its own edge, and width grows with nesting and not with cases.

Layered layouts (dagre, ELK, Graphviz, grandalf) make a switch too wide for a phone, and lose the order of a script's
lines. They also add a point for each layer that an edge passes, so an author's long edges can stall them.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from spectre.program.nodes import Node, Repeat
from spectre.program.program import Program
from spectre.values.meter import charged, pace
from spectre.views.text import clipped

WIDTH, HEIGHT, LETTER = 184, 44, 7
_SPINE, _MARGIN, _GAP, _LABELLED_GAP, _THIN_ROW, _LANE, _CORNER, _PORT = 22, 20, 20, 30, 22, 14, 8, 9
_LEAST_STUB, _LONGEST_LABEL, _DEEPEST_BODY = 44, 18, 4
_ERROR_EDGES = {"on_error", "on_timeout"}
_NODE, _ROW_PASSED = 50_000, 40  # units of work
Point = tuple[int, int]


class Box(NamedTuple):
    node: Node
    x: int
    y: int


class Link(NamedTuple):
    source: str
    target: str
    label: str
    is_error_path: bool
    points: list[Point]
    label_at: Point
    """Where its label begins."""

    @property
    def short_label(self) -> str:
        return _short(self.label)

    @property
    def path(self) -> str:
        """For SVG, with its corners rounded."""
        parts = ["M{} {}".format(*self.points[0])]
        for before, corner, after in zip(self.points, self.points[1:], self.points[2:], strict=False):
            parts.append("L{} {}Q{} {} {} {}".format(*_toward(corner, before), *corner, *_toward(corner, after)))
        return "".join([*parts, "L{} {}".format(*self.points[-1])])


class Layout(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    links: list[Link]


def lay_out(program: Program) -> Layout:
    drawing = _Drawing(program)
    pending = [drawing.place(program.entry, _MARGIN)]
    while pending:  # as recursion would, which a long chain is too deep for
        if (inner := next(pending[-1], None)) is None:
            pending.pop()
        else:
            pending.append(drawing.place(*inner))
    return drawing.finish()


class _Outline:
    """Which nodes stand under which: those that every way to them passes."""

    def __init__(self, program: Program) -> None:
        graph = program.graph
        self.branches: dict[str, list[str]] = defaultdict(list)
        self.joins: dict[str, list[str]] = defaultdict(list)
        self.size = dict.fromkeys(graph.order, 1)
        for name in charged(graph.order[:0:-1], _NODE):
            above = graph.dominators[name]
            self.size[above] += self.size[name]
            entrances = [
                each for each in graph.predecessors[name] if each != name and not graph.strictly_dominates(name, each)
            ]
            (self.branches if entrances == [above] else self.joins)[above].append(name)
        for joins in self.joins.values():
            joins.reverse()

    def main_target(self, node: Node, labels: dict[str, list[str]], depth: int) -> str | None:
        """The target that stays in the node's column: the one with most after it, which keeps the nesting shallow."""
        fitting = {*self.branches[node.id], *self.joins[node.id][:1]}
        targets = [target for target in labels if target in fitting]
        if isinstance(node, Repeat) and node.next != node.body and depth < _DEEPEST_BODY:
            return node.next if node.next in fitting else None
        joins = self.joins[node.id][:1]
        return max(
            targets, key=lambda each: (self.size[each], not _is_error(labels[each]), each in joins), default=None
        )


class _Jump(NamedTuple):
    """An edge that takes its target's lane."""

    source: str
    fields: list[str]
    points: list[Point]
    row: int
    label_at: Point


class _Drawing:
    def __init__(self, program: Program) -> None:
        self._program, self._outline = program, _Outline(program)
        self._boxes: dict[str, Box] = {}
        self._row_of: dict[str, int] = {}
        self._right_edges: list[int] = []
        """Of each row."""
        self._links: list[Link] = []
        self._jumps: dict[str, list[_Jump]] = defaultdict(list)
        self._bottom = _MARGIN - _GAP

    def place(self, name: str, x: int, depth: int = 0, gap: int = _GAP) -> Iterator[tuple[str, int, int, int]]:
        """Place a node, and yield the arguments for placing each that stands under it."""
        node, outline = self._program.nodes[name], self._outline
        box = self._boxes[name] = Box(node, x, self._bottom + gap)
        self._row_of[name] = self._add_row(x + WIDTH, gap + HEIGHT)
        fields = defaultdict(list)
        for field, target in node.edges().items():
            fields[target].append(field)
        main, own = outline.main_target(node, fields, depth), set(outline.branches[name])
        branches = [target for target in fields if target in own and target != main]
        jumps = [target for target in fields if target not in own and target != main]
        start = (x + _SPINE, box.y + HEIGHT)
        self._add_jumps(box, {target: fields[target] for target in jumps})
        stub = max([_LEAST_STUB, *(_label_width(fields[target]) + 24 for target in branches)])
        for target in branches:
            yield target, x + _SPINE + stub, depth + 1, _GAP - 6
            end = (self._boxes[target].x, self._boxes[target].y + HEIGHT // 2)
            self._link(name, target, fields[target], [start, (start[0], end[1]), end], (start[0] + 11, end[1] - 9))
        following = [main] if main in own and main else []
        for target in following + outline.joins[name]:
            is_labelled = target == main and _label(fields[target])
            top = self._bottom + (_LABELLED_GAP if is_labelled else _GAP)
            if target == main:
                self._link(name, target, fields[target], [start, (start[0], top)], (start[0] + 9, top - 14))
            yield target, x, depth, top - self._bottom

    def _add_jumps(self, box: Box, fields: dict[str, list[str]]) -> None:
        """The first leaves by the node's side, and each other has a row of its own."""
        name = box.node.id
        for number, (target, names) in enumerate(fields.items()):
            if number == 0:
                row, y = self._row_of[name], box.y + HEIGHT // 2 + _PORT
                points, label_at = [(box.x + WIDTH, y)], (box.x + WIDTH + 6, y + 10)
            else:
                row, y = self._add_row(box.x + WIDTH, _THIN_ROW), self._bottom
                points = [(box.x + _SPINE, box.y + HEIGHT), (box.x + _SPINE, y)]
                label_at = (box.x + _SPINE + 11, y - 9)
            self._right_edges[row] = max(self._right_edges[row], label_at[0] + _label_width(names) - 6)
            self._jumps[target].append(_Jump(name, names, points, row, label_at))

    def _add_row(self, right_edge: int, height: int) -> int:
        self._right_edges.append(right_edge)
        self._bottom += height
        return len(self._right_edges) - 1

    def _link(self, source: str, target: str, fields: list[str], points: list[Point], label_at: Point) -> None:
        self._links.append(Link(source, target, _label(fields), _is_error(fields), points, label_at))

    def finish(self) -> Layout:
        """Short lanes lie nearest to the nodes, so a lane that encloses another does not cross it."""
        rows = {target: [self._row_of[target], *(jump.row for jump in jumps)] for target, jumps in self._jumps.items()}
        for target in sorted(rows, key=lambda target: max(rows[target]) - min(rows[target])):
            first, last = min(rows[target]), max(rows[target]) + 1
            pace((last - first) * _ROW_PASSED)
            lane = max(self._right_edges[first:last]) + _LANE
            lane = max(lane, self._boxes[target].x + WIDTH + 2 * _LANE)  # room for the arrowhead
            self._right_edges[first:last] = [lane] * (last - first)
            box = self._boxes[target]
            y = box.y + HEIGHT // 2 - _PORT
            for jump in self._jumps[target]:
                if self._runs_straight_down(jump, box):
                    points = [(box.x + _SPINE, self._boxes[jump.source].y + HEIGHT), (box.x + _SPINE, box.y)]
                else:
                    points = [*jump.points, (lane, jump.points[-1][1]), (lane, y), (box.x + WIDTH, y)]
                self._link(jump.source, target, jump.fields, points, jump.label_at)
        return Layout(max(self._right_edges) + _MARGIN, self._bottom + _MARGIN, [*self._boxes.values()], self._links)

    def _runs_straight_down(self, jump: _Jump, target: Box) -> bool:
        source = self._boxes[jump.source]
        is_above = self._row_of[jump.source] + 1 == self._row_of[target.node.id] and source.x == target.x
        return is_above and not _label(jump.fields)


def _is_error(fields: list[str]) -> bool:
    return set(fields) <= _ERROR_EDGES


def _label(fields: list[str]) -> str:
    return "" if fields == ["next"] else ", ".join(map(_edge_name, fields))


def _edge_name(field: str) -> str:
    if field.startswith("signals."):
        return field.removeprefix("signals.").removesuffix(".next")
    return field.removeprefix("cases.") if field.startswith("cases.") else field.removeprefix("on_")


def _short(label: str) -> str:
    return clipped(label, _LONGEST_LABEL, "…")


def _label_width(fields: list[str]) -> int:
    return sum(LETTER if letter.isascii() else 2 * LETTER for letter in _short(_label(fields)))


def _toward(corner: Point, other: Point) -> Point:
    """Lines are level or upright."""

    def step(start: int, end: int) -> int:
        return start + max(-_CORNER, min(_CORNER, (end - start) // 2))

    return step(corner[0], other[0]), step(corner[1], other[1])
