"""The asynchronous Instance. Its methods are the public surface; the modules beside it do the work."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, Self, TypeVar, Unpack

from spectre.contracts.authority import Authority, check_authority
from spectre.contracts.rates import Quota, check_quota
from spectre.engine.state import Status
from spectre.generations.activation import Transition
from spectre.generations.bindings import Retention, StateBinding, unpurged
from spectre.generations.instances import Activation, Claimant, Lifecycle
from spectre.runtime import (
    activating,
    approving,
    controlling,
    installing,
    mending,
    reading,
    repairing,
    rerunning,
    scheduling,
    scripting,
    starting,
    watching,
)
from spectre.runtime.backend import Backend, key_of, optional_name
from spectre.runtime.controlling import WrittenError
from spectre.runtime.erasing import Erasure
from spectre.runtime.installing import Publishable
from spectre.runtime.rerunning import Rerun
from spectre.runtime.starting import Startable
from spectre.schedules.rules import Overlap, Plan
from spectre.schedules.timing import Timing
from spectre.schedules.views import ScheduleView
from spectre.skills.checking import CheckResult
from spectre.skills.definitions import Candidate
from spectre.skills.handoffs import FlowEvent, Handoff
from spectre.skills.materialization import Materialization
from spectre.skills.works import WorkView
from spectre.store import instances, quotas
from spectre.store.records import StoredLoop
from spectre.store.turns import in_turn_of
from spectre.values.labels import check_labels
from spectre.values.paths import MISSING
from spectre.values.portable import Value, check_integer, check_name
from spectre.views.cursors import WatchedEntry
from spectre.views.filters import Filters, LoopFilter
from spectre.views.history import HistoryEntry
from spectre.views.repairs import ErasureReport, RerunReport
from spectre.views.summaries import LoopSummary, LoopView, Spending

T = TypeVar("T")


def _taking_turns(handle: type[T]) -> type[T]:
    """Each method's transactions wait for the Instance's turn at the store."""

    def in_own_turn(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        @wraps(method)
        async def call(self: "AsyncInstance", /, *args: Any, **kwargs: Any) -> Any:
            return await in_turn_of(self.id, method(self, *args, **kwargs))

        return call

    for name, method in vars(handle).items():
        if iscoroutinefunction(method):
            setattr(handle, name, in_own_turn(method))
    return handle


@_taking_turns
class AsyncInstance:
    """One subject's loops, Skill state and events."""

    def __init__(self, backend: Backend, id: str, claimant: Claimant | None = None) -> None:
        self.id = id
        self._backend = backend
        self._caller = activating.Caller(id, claimant or backend.claimant)

    def __repr__(self) -> str:
        return f"<AsyncInstance {self.id!r}>"

    # Starting loops.

    async def start(
        self,
        work: Startable,
        input: Value = MISSING,
        *,
        id: str | None = None,
        authority: Authority | None = None,
        work_id: str | None = None,
        context: Mapping[str, Value] | None = None,
        labels: Mapping[str, str] | None = None,
        by: str | None = None,
    ) -> LoopView:
        """Start `"skill/work"` from the active Definition or, as the trusted shortcut, a Program, Work class or Skill.

        The input is `{}` unless given. An id that was started before, with the same Work and input, gives that loop.
        """
        begun = await starting.start(
            self._backend, self.id, work, input, id, authority, work_id, context, labels=labels, by=by
        )
        return await starting.shown(self._backend, begun)

    async def run(
        self,
        work: Startable,
        input: Value = MISSING,
        *,
        id: str | None = None,
        authority: Authority | None = None,
        work_id: str | None = None,
        context: Mapping[str, Value] | None = None,
        labels: Mapping[str, str] | None = None,
        by: str | None = None,
        timeout: float | None = None,
    ) -> LoopView:
        """`start`, then `wait_loop`."""
        reading.check_timeout(timeout)
        begun = await starting.start(
            self._backend, self.id, work, input, id, authority, work_id, context, labels=labels, by=by
        )
        return await reading.wait(self._backend, begun.row.key if isinstance(begun, StoredLoop) else begun, timeout)

    async def start_script(
        self,
        text: str,
        input: Value = MISSING,
        *,
        id: str | None = None,
        work_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        by: str | None = None,
    ) -> LoopView:
        """Start a script once, under the active Authority or, with no Activation, the Agent's. Nothing is installed.

        An id that was started before gives its loop only for the same script and input.
        """
        return await starting.shown(
            self._backend, await scripting.start(self._backend, self.id, text, input, id, work_id, labels, by)
        )

    async def check_script(self, text: str) -> CheckResult:
        """As `agent.check_script`, under the Authority that `start_script` would have."""
        return await scripting.check(self._backend, self.id, text)

    async def stubs(self) -> str:
        """As `agent.stubs`, under the Authority that `start_script` would have."""
        return await scripting.stubs(self._backend, self.id)

    async def materialize(
        self,
        text: str,
        *,
        meta: Mapping[str, Value] | None = None,
        context: Mapping[str, Value] | None = None,
        scope: str | None = None,
        expected_generation: int | None = None,
    ) -> Materialization:
        """Route a message through the active Definition, render its prompts, and seal the result. Nothing starts."""
        return await starting.route_message(self._backend, self.id, text, meta, context, scope, expected_generation)

    async def start_execution(
        self,
        materialization: Materialization,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        by: str | None = None,
    ) -> LoopView:
        """Verify a Materialization against its stored Definition, and start it."""
        begun = await starting.start_materialized(self._backend, self.id, materialization, id, labels, by)
        return await starting.shown(self._backend, begun)

    async def rerun_loop(
        self,
        id: str,
        *,
        from_step: int | str | None = None,
        new_id: str | None = None,
        repeat_effects: bool = False,
        result: object = MISSING,
        by: str | None = None,
    ) -> LoopView:
        """A new loop from the state before a step of a finished one: a step's number, or a node's last visit.

        With a `result` for that step, it begins after it.
        """
        asked = Rerun(from_step=from_step, new_id=new_id, repeat_effects=repeat_effects, result=result, by=by)
        return await starting.shown(self._backend, await rerunning.rerun(self._backend, key_of(self.id, id), asked))

    async def rerun_loops(
        self,
        *,
        dry_run: bool = False,
        repeat_effects: bool = False,
        limit: int | None = None,
        by: str | None = None,
        progress: Callable[[RerunReport], object] | None = None,
        **filters: Unpack[Filters],
    ) -> RerunReport:
        """Rerun the failed loops that `loops(**filters)` lists, but for those that have a rerun. It can be repeated."""
        wanted = LoopFilter.of(**filters | Filters(status=filters.get("status") or "failed"))
        asked = Rerun(repeat_effects=repeat_effects, by=optional_name(by, "by"))
        return await repairing.rerun_loops(self._backend, self.id, wanted, asked, dry_run, limit, progress)

    async def admit(
        self, handoff: Handoff, *, context: Mapping[str, Value] | None = None, by: str | None = None
    ) -> LoopView | FlowEvent:
        """Act on a handoff, once for each digest: start its Work, or append the event for its Flow."""
        return await starting.admit(self._backend, self.id, handoff, context, by)

    # Reading.

    async def loop(self, id: str) -> LoopView:
        """A loop as it stands now."""
        return await reading.view(self._backend, key_of(self.id, id))

    async def loops(
        self,
        *,
        status: Status | Sequence[Status] | None = None,
        work: str | None = None,
        awaiting_signal: bool = False,
        limit: int = 100,
        after: LoopSummary | str | None = None,
        newest_first: bool = False,
        parent: str | None = None,
        labels: Mapping[str, str] | None = None,
        id_prefix: str | None = None,
        error_code: str | None = None,
        created_after: datetime | None = None,
        created_before: datetime | None = None,
    ) -> list[LoopSummary]:
        """A page of roots, or of a `parent`'s children, oldest first. `after` ends the page before, or is its id."""
        wanted = LoopFilter.of(
            status=status,
            work=work,
            awaiting_signal=awaiting_signal,
            parent=parent,
            labels=labels,
            id_prefix=id_prefix,
            error_code=error_code,
            created_after=created_after,
            created_before=created_before,
        )
        return await reading.list_loops(self._backend, self.id, wanted, limit, after, newest_first)

    async def wait_loop(self, id: str, *, timeout: float | None = None) -> LoopView:
        """Wait until the loop is no longer running. After `timeout` seconds, return it as it is."""
        return await reading.wait(self._backend, key_of(self.id, id), timeout)

    async def history(self, id: str, *, last: int | None = None, inputs: bool = False) -> list[HistoryEntry]:
        """All that happened to a loop, or only the `last` so many entries. `inputs` adds each call's input."""
        return await reading.read_history(self._backend, key_of(self.id, id), last, inputs)

    def watch(self, id: str, *, after: str | None = None, timeout: float | None = None) -> AsyncIterator[WatchedEntry]:
        """The entries of a loop and its descendants as they come, until it ends or `timeout` seconds have passed.

        It begins at the start, or `after` the entry that had this `cursor`.
        """
        return watching.watch(self._backend, key_of(self.id, id), after, timeout)

    async def recordings(self, id: str) -> list[dict[str, Value]]:
        """What reached a loop and its descendants, for `rehearse`: results, signals, amendments and resolutions."""
        return await reading.recordings(self._backend, key_of(self.id, id))

    async def materialization(self, id: str) -> Materialization:
        """What a loop was started from: its Program, route, prompts and receipts."""
        return await reading.materialization(self._backend, key_of(self.id, id))

    async def events(self, *, after: int = 0, limit: int = 1_000) -> list[FlowEvent]:
        """Admitted handoffs to Flows, in order, whose `sequence` is above `after`."""
        page = check_integer(after, "after", least=0), check_integer(limit, "limit")
        return await self._backend.read(lambda tx: instances.events(tx, self.id, *page))

    async def checkpoint(self) -> dict[str, Value]:
        """The whole Instance as one JSON document, for `runtime.restore`. It holds inputs, results and prompts."""
        return await reading.checkpoint(self._backend, self.id)

    # Controlling loops.

    async def pause_loop(self, id: str, *, by: str | None = None, expected_revision: int | None = None) -> LoopView:
        """Record no new intent until the loop is resumed. An operation in flight finishes, and its result is kept."""
        return await controlling.pause(self._backend, key_of(self.id, id), expected_revision, by)

    async def resume_loop(
        self, id: str, *, expected_revision: int | None = None, repeat_effects: bool = False, by: str | None = None
    ) -> LoopView:
        """`repeat_effects` is needed for a restored loop that can reach a non-idempotent operation."""
        return await mending.resume(self._backend, key_of(self.id, id), expected_revision, repeat_effects, by)

    async def stop_loop(self, id: str, *, by: str | None = None, expected_revision: int | None = None) -> LoopView:
        """Record no new intent, and end the loop as `stopped` once its visits are settled."""
        return await mending.stop(self._backend, key_of(self.id, id), expected_revision, by)

    async def update_and_resume_loop(
        self,
        id: str,
        changes: Mapping[str, Value],
        *,
        expected_revision: int | None = None,
        repeat_effects: bool = False,
        by: str | None = None,
    ) -> LoopView:
        """Write values at or below the Program's `mutable_paths`, all or none, and resume."""
        return await controlling.resume(
            self._backend, key_of(self.id, id), expected_revision, repeat_effects, by, changes
        )

    async def resolve_loop(
        self,
        id: str,
        *,
        result: object = MISSING,
        error: WrittenError | None = None,
        retry: bool = False,
        attempt_id: str | None = None,
        by: str | None = None,
        expected_revision: int | None = None,
    ) -> LoopView:
        """Settle a blocked visit: it gave this `result`, it did not happen (`error`), or it may run again (`retry`)."""
        return await controlling.resolve(
            self._backend, key_of(self.id, id), expected_revision, result, error, retry, attempt_id, by
        )

    async def signal_loop(
        self,
        id: str,
        name: str,
        payload: object = None,
        *,
        signal_id: str | None = None,
        wait_id: str | None = None,
        by: str | None = None,
        expected_revision: int | None = None,
    ) -> LoopView:
        """Answer a wait, now or when the loop reaches it. A repeated `signal_id` changes nothing."""
        return await controlling.signal(
            self._backend, key_of(self.id, id), expected_revision, name, payload, signal_id, wait_id, by
        )

    async def approve_loop(
        self, id: str, *, wait_id: str | None = None, by: str | None = None, expected_revision: int | None = None
    ) -> LoopView:
        """Let through the calls in `waiting.calls`, with just those inputs. Pass the `wait_id` that was shown."""
        return await approving.decide(self._backend, key_of(self.id, id), expected_revision, True, wait_id, by)

    async def reject_loop(
        self,
        id: str,
        *,
        wait_id: str | None = None,
        by: str | None = None,
        reason: str | None = None,
        expected_revision: int | None = None,
    ) -> LoopView:
        """Fail the calls in `waiting.calls` with `approval_denied`, which the author can catch."""
        return await approving.decide(self._backend, key_of(self.id, id), expected_revision, False, wait_id, by, reason)

    async def prune_loops(
        self,
        *,
        before: datetime | None = None,
        status: Status | Sequence[Status] | None = None,
        definition_ref: str | None = None,
        id: str | None = None,
    ) -> int:
        """Remove finished loops, all of them unless narrowed, and say how many. Their ids stay taken."""
        return await controlling.prune(self._backend, self.id, before, status, definition_ref, id)

    async def erase_loops(
        self,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        dry_run: bool = False,
        by: str | None = None,
        timeout: float = 10,
    ) -> ErasureReport:
        """Stop and remove a loop, or all with these labels, with their descendants and reruns. Their ids stay taken.

        It waits up to `timeout` seconds for attempts in flight. Whatever it leaves is in the report's `kept`.
        """
        erasure = Erasure(self._backend, self.id, id, check_labels(labels, to_set=False), dry_run, by)
        return await erasure.carry_out(reading.check_timeout(timeout))

    # Schedules.

    async def set_schedule(
        self,
        id: str,
        work: str,
        input: Value = MISSING,
        *,
        cron: str | None = None,
        every_ms: int | None = None,
        timezone: str = "UTC",
        overlap: Overlap = "skip",
        catch_up: bool = True,
        authority: Authority | None = None,
        context: Mapping[str, Value] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> ScheduleView:
        """Start a Work of the active Definition at each tick. Setting it again keeps its record, and any pause."""
        narrowing = given.to_data() if (given := check_authority(authority)) else None
        timing, values = Timing(cron, every_ms, timezone), dict(context) if isinstance(context, Mapping) else context
        input = {} if input is MISSING else input
        plan = Plan(work, input, timing, overlap, catch_up, narrowing, values, check_labels(labels))
        return await scheduling.set_schedule(self._backend, self.id, id, plan)

    async def schedule(self, id: str) -> ScheduleView:
        """A schedule with its next times, and the ticks that started no loop."""
        return await scheduling.view(self._backend, self.id, id)

    async def schedules(self, *, limit: int = 100, after: str = "") -> list[ScheduleView]:
        """A page of schedules, in the order of their ids."""
        return await scheduling.page(self._backend, self.id, after, limit)

    async def pause_schedule(self, id: str) -> ScheduleView:
        """Start no more loops until it is resumed. Those that it has started go on."""
        return await scheduling.set_paused(self._backend, key_of(self.id, id), True)

    async def resume_schedule(self, id: str) -> ScheduleView:
        """Go on with the next tick. Those that fell in the pause are on record as skipped."""
        return await scheduling.set_paused(self._backend, key_of(self.id, id), False)

    async def remove_schedule(self, id: str) -> None:
        """Remove a schedule and its record. Its loops stay."""
        await scheduling.remove(self._backend, key_of(self.id, id))

    # The quota.

    async def set_quota(self, quota: Quota | None) -> None:
        """Give the Instance a quota in place of its Agent's. With None it has the Agent's again."""
        own, backend = check_quota(quota), self._backend
        await backend.write(lambda tx: quotas.set_own(tx, self.id, own, backend.default_quota))
        if backend.worker:
            backend.worker.resources.quotas.forget()
            backend.worker.wake()

    async def spending(self) -> Spending:
        """The quota in force, the loops that count against it, and the cost of the present window."""
        return await self._backend.read(lambda tx: quotas.spending(tx, self.id, self._backend.default_quota), long=True)

    # Activations and Skill state.

    async def activate(
        self,
        candidate: Candidate | str,
        *,
        expected_generation: int | None = None,
        skill_state_transitions: Mapping[str, Transition] | None = None,
        provenance: Value = None,
        force: bool = False,
    ) -> Activation:
        """Make a Candidate's Definition the active one and choose each Skill's state, all in one commit."""
        ref = candidate.ref if isinstance(candidate, Candidate) else candidate
        transitions = {} if skill_state_transitions is None else skill_state_transitions
        return await self._backend.write(
            lambda tx: activating.activate(tx, self._caller, ref, expected_generation, transitions, provenance, force)
        )

    async def install(
        self,
        *skills: Publishable,
        remove: Iterable[str] | str = (),
        authority: Authority | None = None,
        expected_generation: int | None = None,
        skill_state_transitions: Mapping[str, Transition] | None = None,
        provenance: Value = None,
        force: bool = False,
    ) -> Activation:
        """Add, replace or remove Skills in one commit. The others keep their state, and the Authority never widens."""
        transitions = {} if skill_state_transitions is None else skill_state_transitions
        change = installing.Change(skills, remove, authority, expected_generation, transitions, provenance, force)
        return await installing.install(self._backend, self._caller, change)

    async def works(self, name: str | None = None, *, source: bool = True) -> list[WorkView]:
        """The Works that can be started from the active Definition, or only the one named."""
        return await installing.works(self._backend, self.id, name, source)

    async def activation(self) -> Activation | None:
        return await self._backend.read(lambda tx: instances.read(tx, self.id).activation)

    async def activations(self, *, before: int | None = None, limit: int = 100) -> list[Activation]:
        """The Activations that this Instance has had, newest first, below the generation `before`."""
        page = 2**53 if before is None else check_integer(before, "before"), check_integer(limit, "limit")
        return await self._backend.read(lambda tx: instances.activations(tx, self.id, *page))

    async def definitions(self) -> dict[str, Lifecycle]:
        """The lifecycle of each Definition that this Instance has had, by its ref."""
        return await self._backend.read(lambda tx: instances.read(tx, self.id).lifecycle)

    async def skill_state(self, skill_id: str, *, branch_id: str | None = None) -> StateBinding:
        """A Skill's selected branch, or the one named."""
        return await self._backend.read(lambda tx: activating.find_branch(tx, self.id, skill_id, branch_id))

    async def skill_state_branches(
        self, skill_id: str | None = None, *, include_purged: bool = False
    ) -> list[StateBinding]:
        """A Skill's branches, or every Skill's, oldest first."""
        which = {} if skill_id is None else {"skill_id": check_name(skill_id, "skill_id")}
        found = await self._backend.read(lambda tx: instances.bindings(tx, self.id, **which))
        return found if include_purged else unpurged(found)

    async def update_skill_state(
        self, skill_id: str, state: Value, *, expected_generation: int, expected_revision: int, state_schema_ref: str
    ) -> StateBinding:
        """Replace the selected branch's value. `expected_generation` is the branch's `state_generation`."""
        expected = {
            "state_generation": check_integer(expected_generation, "expected_generation", least=0),
            "revision": check_integer(expected_revision, "expected_revision", least=0),
            "state_schema_ref": check_name(state_schema_ref, "state_schema_ref"),
        }
        return await self._backend.write(
            lambda tx: activating.update_state(tx, self._caller, skill_id, state, expected)
        )

    async def transition_skill_state_retention(
        self, skill_id: str, branch_id: str, retention: Retention, *, expected_revision: int
    ) -> StateBinding:
        """Move a dormant branch forward through retained, gc_eligible, abandoned and purged."""
        check_integer(expected_revision, "expected_revision", least=0)
        return await self._backend.write(
            lambda tx: activating.move_retention(tx, self._caller, skill_id, branch_id, retention, expected_revision),
            long=True,
        )

    async def revoke_definition(self, definition_ref: str) -> None:
        """For good: its loops block before their next intent, it starts none, and its state takes no update."""
        await activating.revoke(self._backend, self._caller, definition_ref)

    async def purge_definition(self, definition_ref: str) -> None:
        """Mark a Definition as purged here, once no Activation, branch or loop needs it."""
        await self._backend.write(lambda tx: activating.purge(tx, self._caller, definition_ref), long=True)

    @asynccontextmanager
    async def own(self, *, lease_ms: int | None = None) -> AsyncIterator[Self]:
        """Hold the Instance under a renewed lease. Only the handle given may activate or write Skill state."""
        lease_ms = check_integer(self._backend.lease_ms if lease_ms is None else lease_ms, "lease_ms")
        async with activating.owning(self._backend, self.id, lease_ms) as claimant:
            yield type(self)(self._backend, self.id, claimant)
