"""The worker's side of starting a child: its Materialization, its share of the budget, and its first commit."""

from collections.abc import Sequence

from spectre.agent.agent import Agent
from spectre.contracts.authority import Authority, Limits
from spectre.engine.events import Parentage, Refused, Spawned, Unfunded
from spectre.engine.funding import Funding
from spectre.engine.state import Loop
from spectre.engine.transitions import check_start
from spectre.errors import Invalid
from spectre.program.program import Program
from spectre.skills.materialization import Materialization, materialize_value
from spectre.skills.skill import Skill
from spectre.store.new_children import NewChild
from spectre.store.records import StoredLoop
from spectre.store.store import Store
from spectre.values.meter import TooCostly
from spectre.values.portable import Value
from spectre.worker.births import Parent, child_id, first_commit
from spectre.worker.observers import Observer
from spectre.worker.tracing import ChildInfo, span_for_child, span_of


class Spawner:
    def __init__(
        self,
        agent: Agent,
        store: Store,
        stored: StoredLoop,
        limits: Limits,
        journal_limit: int,
        observers: Sequence[Observer],
    ) -> None:
        self._agent, self._store, self._row, self._started = agent, store, stored.row, stored.started
        self._definition = stored.definition
        self._limits, self._journal_limit, self._observers = limits, journal_limit, observers

    def check(self, work: str, input: Value) -> None:
        """Raise what `seal` would. Only prompts make that worth sealing for."""
        _, program = self._callee(work)
        if program.prompt_refs or program.works:
            self.seal(work, input)
        else:
            check_start(program, input)

    def seal(self, work: str, input: Value) -> Materialization:
        """Raises `Invalid` if the Work cannot start from this input."""
        narrowing, context = self._started.seal.get("narrowing"), self._started.seal.get("context")
        authority = Authority.from_data(narrowing) if narrowing else None
        return materialize_value(self._definition, *self._callee(work), input, {"kind": "child"}, context, authority)

    def _callee(self, work: str) -> tuple[Skill, Program]:
        skill_id, _, work_id = self._funding.callee(work).partition("/")
        skill = self._definition.skills[skill_id]
        return skill, skill.programs[work_id]

    def spawn(
        self, loop: Loop, item: int, sealed: Materialization, now: int, journal_bytes: int
    ) -> tuple[Spawned | Unfunded | Refused, NewChild | None]:
        """`journal_bytes` is the size of the parent's own journal."""
        room = self._journal_limit - journal_bytes, self._journal_limit
        if (grant := self._funding.grant(loop, item, self._limits, sealed.limits, *room)) is None:
            return Unfunded(now), None
        share, nonce = grant.share, loop.child_nonce(item)
        key, traceparent = (self._row.instance, child_id(self._row, nonce)), self._started.traceparent
        child = ChildInfo(*key, sealed.program.id, self._row.id, loop.node, item, *span_of(self._started))
        span = span_for_child(self._observers, child)
        parent = Parent(self._row, Parentage(self._row.id, item, share.journal_bytes, loop.signals, span), grant.limits)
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
                labels=self._started.labels,
                scheduled_at=self._started.scheduled_at,
            )
        except Invalid as error:  # from its `initial` or its `labels`
            return Refused(
                now, error.code, error.message, item, isinstance(error, TooCostly), error.details or None
            ), None
        return Spawned(now, item, key[1], share), NewChild(self._row, first)

    @property
    def _funding(self) -> Funding:
        return Funding(self._definition.tree, f"{self._row.skill_id}/{self._row.work}", self._agent.contracts)
