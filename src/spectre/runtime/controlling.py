"""Controlling an Instance's loops. Any process may: each control is one transaction, which the engine decides."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from spectre.agent.hints import to_portable
from spectre.engine import controls
from spectre.engine.events import Event, Resolved
from spectre.engine.state import FINISHED, Signal, Status
from spectre.engine.transitions import replay
from spectre.engine.views import LoopView, microseconds
from spectre.engine.visits import call_node
from spectre.errors import Conflict, Invalid, OperationError
from spectre.runtime.host import Change
from spectre.runtime.reading import Reading, statuses_of
from spectre.store import commits, loops
from spectre.store.database import Transaction
from spectre.store.records import StoredLoop, commit_of
from spectre.values.paths import MISSING
from spectre.values.portable import Value, check_name, measure

Decide = Callable[[StoredLoop, int], list[Event]]


class Controlling(Reading):
    async def pause_loop(self, id: str, *, expected_revision: int | None = None) -> LoopView:
        """Record no new intent until the loop is resumed. An operation in flight finishes, and its result is kept."""
        return await self._control(id, expected_revision, lambda stored, now: controls.pause(stored.loop, now))

    async def resume_loop(
        self, id: str, *, expected_revision: int | None = None, repeat_effects: bool = False
    ) -> LoopView:
        """`repeat_effects` is needed for a restored loop that can reach a non-idempotent operation."""
        return await self._control(id, expected_revision, self._resuming(repeat_effects))

    async def stop_loop(self, id: str, *, expected_revision: int | None = None) -> LoopView:
        """Record no new intent, and end the loop as `stopped` once its visits are settled."""
        return await self._control(id, expected_revision, lambda stored, now: controls.stop(stored.loop, now))

    async def update_and_resume_loop(
        self,
        id: str,
        changes: Mapping[str, Value],
        *,
        expected_revision: int | None = None,
        repeat_effects: bool = False,
    ) -> LoopView:
        """Write values at or below the Program's `mutable_paths`, all or none, and resume."""
        resume = self._resuming(repeat_effects)
        return await self._control(
            id,
            expected_revision,
            lambda stored, now: controls.amend(stored.program, stored.loop, now, changes) + resume(stored, now),
        )

    async def resolve_loop(
        self,
        id: str,
        *,
        result: object = MISSING,
        error: str | Mapping[str, str] | OperationError | None = None,
        retry: bool = False,
        attempt_id: str | None = None,
        by: str | None = None,
        expected_revision: int | None = None,
    ) -> LoopView:
        """Settle a blocked visit: it gave this `result`, it did not happen (`error`), or it may run again (`retry`)."""
        if (result is not MISSING) + (error is not None) + bool(retry) != 1:
            raise Invalid.at("", "invalid_resolution", "give exactly one of result, error and retry")
        code, message = _failure(error) if error is not None else ("", "")
        by, attempt_id = _optional_name(by, "by"), _optional_name(attempt_id, "attempt_id")

        def decide(stored: StoredLoop, now: int) -> list[Event]:
            item, value = controls.blocked_item(stored.loop, attempt_id, retry), None
            if result is not MISSING:
                value = self._host.agent.check_output(call_node(stored.program, stored.loop).operation_ref, result)
            resolution = Resolved(
                now, "retry" if retry else "ok" if error is None else "error", item, value, code, message, by
            )
            return controls.resolve(stored.loop, resolution)

        return await self._control(id, expected_revision, decide)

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
        names = _optional_name(by, "by"), _optional_name(signal_id, "signal_id"), _optional_name(wait_id, "wait_id")
        signal = Signal(check_name(name, "name"), to_portable(payload, "payload"), *names)
        return await self._control(
            id, expected_revision, lambda stored, now: controls.signal(stored.program, stored.loop, now, signal)
        )

    async def prune_loops(
        self,
        *,
        before: datetime | None = None,
        status: Status | Sequence[Status] | None = None,
        definition_ref: str | None = None,
        id: str | None = None,
    ) -> int:
        """Remove finished loops, all of them unless narrowed, and say how many. Their ids stay taken."""
        statuses = statuses_of(FINISHED if status is None else status)
        if not set(statuses) <= set(FINISHED):
            raise Invalid.at("status", "unknown_value", f"only finished loops are pruned: {', '.join(FINISHED)}")
        if not isinstance(before, datetime | None):
            raise Invalid.at("before", "wrong_type", "must be a datetime")
        cutoff = None if before is None else microseconds(before.astimezone()) // 1000
        which = {"definition_ref": _optional_name(definition_ref, "definition_ref"), "id": _optional_name(id, "id")}
        return await self._host.write(lambda tx: commits.prune(tx, self.id, statuses, cutoff, **which), long=True)

    def _resuming(self, repeat_effects: bool) -> Decide:
        return lambda stored, now: controls.resume(
            stored.program, stored.loop, now, self._host.registered, repeat_effects
        )

    async def _control(self, id: str, expected_revision: int | None, decide: Decide) -> LoopView:
        key = self._key(id)

        def write(tx: Transaction) -> tuple[Change, LoopView]:
            stored = loops.load(tx, loops.row_of(tx, key, lock=True))
            if expected_revision not in (None, stored.row.revision):
                message = f"the loop is at revision {stored.row.revision}, not {expected_revision}"
                raise Conflict(message, code="stale_revision", details={"revision": stored.row.revision})
            change = apply(tx, stored, decide(stored, tx.now))
            return change, self._view(tx, change.after)

        change, view = await self._host.write(write)
        self._host.changed(change)
        return view


def apply(tx: Transaction, stored: StoredLoop, events: list[Event]) -> Change:
    """Journal a control on a locked loop. A worker that holds it keeps its lease, and finds the new revision."""
    if not events:
        return Change(stored, events, stored)
    loop = replay(stored.program, stored.loop, events)
    commit = commit_of(stored, events, loop, tx.now, release=stored.row.owner is None or loop.end is not None)
    commits.commit(tx, [commit])
    return Change(stored, events, commit.after)


def _optional_name(name: str | None, what: str) -> str | None:
    return None if name is None else check_name(name, what)


def _failure(error: str | Mapping[str, str] | OperationError) -> tuple[str, str]:
    """A string is the code if it is one word, and otherwise the message."""
    if isinstance(error, OperationError):
        code, message = error.code, error.message
    elif isinstance(error, Mapping):
        code, message = error.get("code", ""), error.get("message") or error.get("code", "")
    else:
        code, message = error if str(error).isidentifier() else "resolved_as_failed", error
    if not isinstance(message, str):
        raise Invalid.at("error", "wrong_type", "must be a code, a message, or a map of both")
    measure(message, "error.message")
    return check_name(code, "error.code"), message
