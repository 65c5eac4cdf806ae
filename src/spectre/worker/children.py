"""The worker's side of starting a child: its Materialization, its share of the budget, and its first commit."""

from decimal import Decimal

from spectre.agent.agent import Agent
from spectre.analysis.trees import WorkName
from spectre.contracts.authority import Authority, Limits
from spectre.engine.children import fund
from spectre.engine.events import Parentage, Refused, Spawned, Unfunded
from spectre.engine.state import Loop, Share
from spectre.engine.visits import target_of
from spectre.errors import Invalid
from spectre.program.nodes import EachWork, StepWork
from spectre.skills.materialization import Materialization, materialize
from spectre.store.new_children import NewChild
from spectre.store.records import StoredLoop
from spectre.store.store import Store
from spectre.values.cost import EXACT
from spectre.values.meter import TooCostly
from spectre.values.portable import Value
from spectre.worker.births import Parent, child_id, first_commit


class Spawner:
    def __init__(self, agent: Agent, store: Store, stored: StoredLoop, limits: Limits, journal_limit: int) -> None:
        self._agent, self._store, self._row, self._started = agent, store, stored.row, stored.started
        self._definition, self._program = stored.definition, stored.program
        self._limits, self._journal_limit = limits, journal_limit

    def seal(self, work: str, input: Value) -> Materialization:
        """Raises `Invalid` if the Work cannot start from this input."""
        definition, narrowing = self._definition, self._started.seal.get("narrowing")
        skill_id, _, work_id = self._named(work).partition("/")
        skill, authority = definition.skills[skill_id], Authority.from_data(narrowing) if narrowing else None
        return materialize(definition, skill, skill.programs[work_id], input, {"kind": "child"}, None, authority)

    def spawn(
        self, loop: Loop, item: int, sealed: Materialization, now: int, journal_bytes: int
    ) -> tuple[Spawned | Unfunded | Refused, NewChild | None]:
        """`journal_bytes` is the size of the parent's own journal."""
        limits, own = self._limits, sealed.limits
        share = fund(
            loop,
            Share(limits.steps, limits.attempts, limits.retries, limits.cost, self._journal_limit - journal_bytes),
            self._need(loop, item),
            self._rivals(loop, item),
            Share(own.steps, own.attempts, own.retries, own.cost, self._journal_limit),
        )
        if share is None:
            return Unfunded(now), None
        duration_ms = min(own.duration_ms, max(limits.duration_ms - loop.duration_ms, 0))
        parent = Parent(
            self._row,
            Parentage(self._row.id, item, share.journal_bytes, loop.signals),
            Limits(share.steps, share.attempts, share.retries, share.cost, duration_ms),
        )
        nonce = loop.child_nonce(item)
        key, traceparent = (self._row.instance, child_id(self._row, nonce)), self._started.traceparent
        try:
            first = first_commit(
                self._agent,
                self._store,
                key,
                self._definition,
                sealed,
                nonce=nonce,
                traceparent=traceparent,
                parent=parent,
            )
        except Invalid as error:  # from a formula in its `initial`
            return Refused(
                now, error.code, error.message, item, isinstance(error, TooCostly), error.details or None
            ), None
        return Spawned(now, item, key[1], share), NewChild(self._row, first)

    def _named(self, work: str) -> WorkName:
        name = self._definition.tree.find(f"{self._row.skill_id}/{self._row.work}", work)
        assert name is not None  # mounting saw to that
        return name

    def _need(self, loop: Loop, item: int) -> Share:
        """The most that an item can use, by the operations' present contracts."""
        if isinstance(target := target_of(self._program, loop, item), StepWork | EachWork):
            figure = self._definition.tree.worst(self._named(target.work), self._agent.contracts).figure
            return Share(int(figure("steps")), int(figure("attempts")), int(figure("retries")), Decimal(figure("cost")))
        terms = self._agent.contracts[target.operation_ref].terms()
        return Share(0, terms.max_attempts, terms.max_attempts - 1, EXACT.multiply(terms.cost, terms.max_attempts))

    def _rivals(self, loop: Loop, item: int) -> list[tuple[Share, int]]:
        """The needs of the items that are to run beside this one, and have no share yet."""
        assert loop.fan is not None
        node, later = self._program.nodes[loop.node], range(item + 1, len(loop.fan.items))
        if isinstance(node, EachWork):
            return [(self._need(loop, item), min(len(later), node.concurrency - len(loop.children) - 1))]
        return [(self._need(loop, other), 1) for other in (*loop.visits, *later)]
