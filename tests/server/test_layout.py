import re
from itertools import combinations, pairwise
from unittest.mock import patch

from hypothesis import example, given
from hypothesis import strategies as st

from spectre.server.console import folding
from spectre.server.console.layout import HEIGHT, WIDTH, lay_out
from tests.server.office import onboarding
from tests.support.building import call, program


@st.composite
def programs(draw):
    """Switches that lead anywhere ahead, some of which also enter a small cycle."""
    count, nodes = draw(st.integers(1, 12)), []
    names = [*(f"n{index}" for index in range(count)), "done"]
    for index, name in enumerate(names[:-1]):
        targets = draw(st.lists(st.sampled_from(names[index + 1 :]), min_size=1, max_size=3))
        cases = {f"c{number}": target for number, target in enumerate(targets)}
        if draw(st.booleans()):
            cases["cycle"] = f"r{index}"
            nodes.append(
                {"id": f"r{index}", "kind": "repeat", "body": f"b{index}", "next": "done", "max_iterations": 2}
            )
            nodes.append(call(f"b{index}", "work", next=f"r{index}"))
        nodes.append({"id": name, "kind": "switch", "value": "input.x", "cases": cases, "default": names[index + 1]})
    return program(*nodes, {"id": "done", "kind": "complete"}, entry="n0")


def outline(path):
    """The ends and control points of an SVG path. A curve stays within the rectangle of its own."""
    points = []
    for command, text in re.findall(r"([A-Za-z])([^A-Za-z]+)", path):
        numbers = list(map(float, text.split()))
        if command in "Vv":
            points.append((points[-1][0], numbers[0] + points[-1][1] * (command == "v")))
        else:
            points += zip(numbers[::2], numbers[1::2], strict=True)
    return points


@given(programs(), st.booleans())
@example(onboarding(), True)
def test_each_edge_joins_its_nodes_and_nothing_overlaps_a_node(drawn, is_folded):
    with patch.object(folding, "_LEAST_HEIGHT", 0):
        layout = folding.folded(lay_out(drawn)) if is_folded else lay_out(drawn)
    boxes = {box.node.id: box for box in layout.boxes}
    assert boxes.keys() == drawn.nodes.keys()
    assert all(abs(a.x - b.x) > WIDTH or abs(a.y - b.y) > HEIGHT for a, b in combinations(boxes.values(), 2))
    assert all(0 < box.x < layout.width - WIDTH and 0 < box.y < layout.height - HEIGHT for box in boxes.values())
    wanted = [(source, target) for source, targets in drawn.graph.successors.items() for target in targets]
    assert sorted((link.source, link.target) for link in layout.links) == sorted(wanted)
    for link in layout.links:
        assert all(a[0] == b[0] or a[1] == b[1] for a, b in pairwise(link.points))
        points = outline(link.path)
        assert all(0 < x < layout.width and 0 < y < layout.height for x, y in points)
        for (x, y), box in [(points[0], boxes[link.source]), (points[-1], boxes[link.target])]:
            assert box.x <= x <= box.x + WIDTH and box.y <= y <= box.y + HEIGHT
        for start, end in pairwise(points):
            (left, right), (top, bottom) = (sorted(axis) for axis in zip(start, end, strict=True))
            for box in boxes.values():
                assert right <= box.x or left >= box.x + WIDTH or bottom <= box.y or top >= box.y + HEIGHT


def test_the_drawing_of_the_largest_program_grows_with_its_edges_however_far_they_go():
    names = [*(f"n{index}" for index in range(9_999)), "done"]
    nodes = [
        call(name, "work", next=names[index + 1], on_error=names[min(index + 5_000, 9_999)])
        for index, name in enumerate(names[:-1])
    ]
    layout = folding.folded(lay_out(program(*nodes)))
    assert len(layout.boxes) == 10_000
    assert max(len(link.path) for link in layout.links) < 150
