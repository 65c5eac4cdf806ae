"""What a new child may spend. Workers and rehearsals both ask here, so they cannot disagree."""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from spectre.analysis.trees import WorkName, Works
from spectre.contracts.authority import Limits
from spectre.contracts.operations import Contract
from spectre.engine.children import fund
from spectre.engine.state import Loop, Share
from spectre.engine.visits import target_of
from spectre.program.nodes import EachWork, StepWork
from spectre.values.cost import EXACT


class Grant(NamedTuple):
    share: Share
    """What the parent sets aside."""
    limits: Limits
    """The child's."""


def as_share(limits: Limits, journal_bytes: int = 0) -> Share:
    return Share(limits.steps, limits.attempts, limits.retries, limits.cost, journal_bytes)


class Funding(NamedTuple):
    """For the children of one Work."""

    works: Works
    name: WorkName
    contracts: Mapping[str, Contract]

    def callee(self, work: str) -> WorkName:
        name = self.works.find(self.name, work)
        assert name is not None  # mounting saw to that
        return name

    def grant(
        self, loop: Loop, item: int, limits: Limits, own: Limits, bytes_left: int = 0, most_bytes: int = 0
    ) -> Grant | None:
        """None if the child must wait for its siblings. `limits` are the parent's, and `own` the child's budget."""
        need, rivals = self._need(loop, item), self._rivals(loop, item)
        share = fund(loop, as_share(limits, bytes_left), need, rivals, as_share(own, most_bytes))
        return None if share is None else _granted(loop, limits, own, share)

    def _need(self, loop: Loop, item: int) -> Share:
        """The most that an item can use, by the operations' present contracts."""
        if isinstance(target := target_of(self.works.programs[self.name], loop, item), StepWork | EachWork):
            figure = self.works.worst(self.callee(target.work), self.contracts).figure
            return Share(int(figure("steps")), int(figure("attempts")), int(figure("retries")), Decimal(figure("cost")))
        terms = self.contracts[target.operation_ref].terms()
        return Share(0, terms.max_attempts, terms.max_attempts - 1, EXACT.multiply(terms.cost, terms.max_attempts))

    def _rivals(self, loop: Loop, item: int) -> list[tuple[Share, int]]:
        """The needs of the items that are to run beside this one, and have no share yet."""
        assert loop.fan is not None
        node, count = self.works.programs[self.name].nodes[loop.node], len(loop.fan.items)
        if isinstance(node, EachWork):
            return [(self._need(loop, item), min(count - item, node.concurrency - len(loop.children)) - 1)]
        unstarted = [other for other in range(count) if other != item and loop.fan.is_unstarted(other)]
        return [(self._need(loop, other), 1) for other in (*loop.visits, *unstarted)]


def grant_again(loop: Loop, limits: Limits, had: Limits) -> Grant | None:
    """The same for a child whose past limits are on record. It gets those, if the parent has so much left."""
    share = fund(loop, as_share(limits), as_share(had), [], as_share(had))
    return None if share is None else _granted(loop, limits, had, share)


def _granted(loop: Loop, limits: Limits, own: Limits, share: Share) -> Grant:
    duration_ms = min(own.duration_ms, max(limits.duration_ms - loop.duration_ms, 0))
    return Grant(share, Limits(share.steps, share.attempts, share.retries, share.cost, duration_ms))
