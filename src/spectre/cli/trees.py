"""A loop's descendants, drawn as a tree of a bounded size."""

from collections import defaultdict, deque
from collections.abc import Iterator

from spectre import Instance, LoopSummary
from spectre.cli.output import Piece, Styled
from spectre.cli.views import coloured, tally
from spectre.engine.state import Status
from spectre.views.advice import remark
from spectre.views.scripts import place
from spectre.views.text import clipped

_MOST_LOOPS, _MOST_SIBLINGS = 40, 10
_BY_INTEREST: tuple[Status, ...] = ("failed", "running", "paused", "waiting", "stopped", "completed")


def tree_rows(instance: Instance, top: LoopSummary) -> Iterator[list[Piece]]:
    shown = _chosen(instance, top)

    def below(parent: LoopSummary, indent: str) -> Iterator[list[Piece]]:
        children, left_out = sorted(shown[parent.id].values(), key=lambda each: each.created_at), dict(parent.children)
        for child in children:
            left_out[child.status] = left_out.get(child.status, 0) - 1
        more = tally(left_out)
        for child in children:
            branch, stem = ("`- ", "   ") if child is children[-1] and not more else ("|- ", "|  ")
            note = "" if child.attention else clipped(remark(child), 70)
            needs = Styled(f"needs a person: {note}", "yellow") if child.id in top.attention else note
            yield [indent + branch + child.work, child.id, coloured(child.status), place(child), needs]
            yield from below(child, indent + stem)
        if more:
            yield [f"{indent}`- ...", Styled(more, "dim")]

    return below(top, "")


def _chosen(instance: Instance, top: LoopSummary) -> dict[str, dict[str, LoopSummary]]:
    """By parent: the way to each loop that needs a person, and then others, a generation at a time."""
    shown: dict[str, dict[str, LoopSummary]] = defaultdict(dict)
    seen = {top.id}
    for id in top.attention[:_MOST_SIBLINGS]:
        while id not in seen:
            seen.add(id)
            loop = instance.loop(id)
            shown[id := loop.parent or top.id][loop.id] = loop
    parents = deque([top])
    while parents:
        parent = parents.popleft()
        for status in filter(parent.children.get, _BY_INTEREST):
            own = shown[parent.id]
            if len(own) < _MOST_SIBLINGS and len(seen) <= _MOST_LOOPS:
                for child in instance.loops(parent=parent.id, status=status, limit=_MOST_SIBLINGS):
                    if len(own) < _MOST_SIBLINGS and len(seen) <= _MOST_LOOPS:
                        own[child.id] = child
                        seen.add(child.id)
        parents += shown[parent.id].values()
    return shown
