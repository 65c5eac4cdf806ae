"""Folding a tall drawing into columns, as a newspaper does, so that it can be seen whole.

It is cut where few lines pass. Those go on side by side under their column, up beside it, and down into the next.
"""

from bisect import bisect
from itertools import pairwise
from math import sqrt
from typing import NamedTuple

from spectre.server.console.layout import Box, Layout, Link, Point

_LEAST_HEIGHT, _MOST_COLUMNS, _MOST_NODES, _MOST_LINES = 2_000, 6, 500, 5
_ABOVE_NODE, _SPACING, _ROWS_TRIED = 10, 12, 9


class _Cut(NamedTuple):
    y: int
    lines: tuple[int, ...]
    """Where they pass, from the left."""


def folded(layout: Layout) -> Layout:
    """A very large drawing is left as it is, since it could not be read whole in any shape."""
    if layout.height < _LEAST_HEIGHT or len(layout.boxes) > _MOST_NODES or not (cuts := _cuts(layout)):
        return layout
    heights = [cut.y for cut in cuts]
    tops, gutter = [0, *heights], _SPACING * (1 + max(len(cut.lines) for cut in cuts))
    pitch = layout.width + gutter

    def moved(x: int, y: int) -> Point:
        column = bisect(heights, y)
        return x + column * pitch, y - tops[column] + gutter

    def way_round(column: int, x: int) -> list[Point]:
        y, lines = cuts[column]
        before, after = _SPACING * lines.index(x), _SPACING * (len(lines) - 1 - lines.index(x))
        left, under, over = column * pitch, y - tops[column] + gutter + after, gutter - _SPACING - before
        beside = left + layout.width + after
        return [(left + x, under), (beside, under), (beside, over), (left + pitch + x, over)]

    def rerouted(link: Link) -> Link:
        points = [moved(*link.points[0])]
        for (x, start), end in pairwise(link.points):
            first, last = sorted(bisect(heights, y) for y in (start, end[1]))
            detour = [point for column in range(first, last) for point in way_round(column, x)]
            points += [*(detour if start < end[1] else reversed(detour)), moved(*end)]
        return link._replace(points=points, label_at=moved(*link.label_at))

    return Layout(
        len(cuts) * pitch + layout.width,
        max(bottom - top for top, bottom in pairwise([*tops, layout.height])) + 2 * gutter,
        [Box(box.node, *moved(box.x, box.y)) for box in layout.boxes],
        list(map(rerouted, layout.links)),
    )


def _cuts(layout: Layout) -> list[_Cut]:
    """For a drawing that is about square. There are none if too many lines pass one of the places."""
    columns = min(round(sqrt(layout.height / layout.width)), _MOST_COLUMNS)
    uprights = {(a[0], *sorted((a[1], b[1]))) for link in layout.links for a, b in pairwise(link.points)}
    cuts = set()
    for number in range(1, columns):
        even = layout.height * number // columns
        near = sorted(layout.boxes[1:], key=lambda box: abs(box.y - even))[:_ROWS_TRIED]
        places = [box.y - _ABOVE_NODE for box in sorted(near, key=lambda box: box.x)]  # a branch stays with its node
        tried = [_Cut(y, tuple(sorted({x for x, top, bottom in uprights if top < y <= bottom}))) for y in places]
        cuts.add(min(tried, key=lambda cut: len(cut.lines)))
    return sorted(cuts) if all(len(cut.lines) <= _MOST_LINES for cut in cuts) else []
