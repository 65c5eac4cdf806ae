"""An Instance's Activation, Skill state, lifecycle and ownership. `generations` has the rules; this applies them."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Self

from spectre.engine.events import REVOKED, Held
from spectre.engine.state import STATUSES, UNFINISHED
from spectre.engine.views import moment
from spectre.errors import Conflict, NotFound, StoreUnavailable, quote
from spectre.generations.activation import Transition, activate
from spectre.generations.bindings import Retention, StateBinding, listed, unpurged, with_retention, with_state
from spectre.generations.instances import (
    Activation,
    Claimant,
    InstanceRecord,
    Lifecycle,
    owned,
    purged,
    released,
    require_writable,
    revoked,
)
from spectre.runtime.controlling import apply
from spectre.runtime.host import Change, Handle
from spectre.skills.definitions import Candidate
from spectre.store import catalog, checkpoints, instances, loops
from spectre.store.database import Transaction
from spectre.store.records import Key
from spectre.values.portable import Value, check_integer, check_name

_NAMED_LOOPS = 100
"""The most loops that a refusal names."""
_RENEWALS_PER_LEASE = 4


class Activating(Handle):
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

        def write(tx: Transaction) -> Activation:
            published, record = catalog.candidate(tx, ref), self._take(tx)
            record.expect_generation(expected_generation)
            if not force:
                self._refuse_unfinished_writers(tx)
            bindings = instances.bindings(tx, self.id)
            record, changed = activate(record, bindings, published, transitions, moment(tx.now), provenance)
            instances.save_bindings(tx, self.id, changed)
            instances.save(tx, record)
            instances.save_activation(tx, self.id, activation := record.require_activation())
            return activation

        return await self._host.write(write)

    async def activation(self) -> Activation | None:
        return await self._host.read(lambda tx: instances.read(tx, self.id).activation)

    async def activations(self, *, before: int | None = None, limit: int = 100) -> list[Activation]:
        """The Activations that this Instance has had, newest first, below the generation `before`."""
        page = 2**53 if before is None else check_integer(before, "before"), check_integer(limit, "limit")
        return await self._host.read(lambda tx: instances.activations(tx, self.id, *page))

    async def definitions(self) -> dict[str, Lifecycle]:
        """The lifecycle of each Definition that this Instance has had, by its ref."""
        return await self._host.read(lambda tx: instances.read(tx, self.id).lifecycle)

    async def skill_state(self, skill_id: str, *, branch_id: str | None = None) -> StateBinding:
        """A Skill's selected branch, or the one named."""
        return await self._host.read(lambda tx: self._binding(tx, skill_id, branch_id))

    async def skill_state_branches(
        self, skill_id: str | None = None, *, include_purged: bool = False
    ) -> list[StateBinding]:
        """A Skill's branches, or every Skill's, oldest first."""
        which = {} if skill_id is None else {"skill_id": check_name(skill_id, "skill_id")}
        found = await self._host.read(lambda tx: instances.bindings(tx, self.id, **which))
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

        def write(tx: Transaction) -> StateBinding:
            record, binding = self._take(tx), self._binding(tx, skill_id, None)
            require_writable(record, binding)
            binding.expect(**expected)
            return self._save(tx, record, with_state(binding, state, record.fencing_token, moment(tx.now)))

        return await self._host.write(write)

    async def transition_skill_state_retention(
        self, skill_id: str, branch_id: str, retention: Retention, *, expected_revision: int
    ) -> StateBinding:
        """Move a dormant branch forward through retained, gc_eligible, abandoned and purged."""
        check_integer(expected_revision, "expected_revision", least=0)

        def write(tx: Transaction) -> StateBinding:
            record, binding = self._take(tx), self._binding(tx, skill_id, check_name(branch_id, "branch_id"))
            binding.expect(revision=expected_revision)
            branches = instances.bindings(tx, self.id, skill_id=skill_id)
            holders = self._loops_of(tx, binding.definition_ref)
            moved = with_retention(binding, retention, branches, holders, record.fencing_token, moment(tx.now))
            return self._save(tx, record, moved)

        return await self._host.write(write, long=True)

    async def revoke_definition(self, definition_ref: str) -> None:
        """For good: its loops block before their next intent, it starts none, and its state takes no update."""

        def write(tx: Transaction) -> list[Change]:
            ref = catalog.definition(tx, definition_ref).ref
            instances.save(tx, revoked(self._take(tx), ref))
            unfinished = loops.listing(tx, UNFINISHED, 2**53, instance=self.id, definition_ref=ref)
            changes = (_hold(tx, key) for key in sorted(row.key for row in unfinished))  # the order that all lock in
            return [change for change in changes if change and change.after.row.status != "waiting"]

        for change in await self._host.write(write, long=True):
            self._host.changed(change)

    async def purge_definition(self, definition_ref: str) -> None:
        """Mark a Definition as purged here, once no Activation, branch or loop needs it."""

        def write(tx: Transaction) -> None:
            ref = catalog.definition(tx, definition_ref).ref
            instances.save(tx, purged(self._take(tx), ref, instances.bindings(tx, self.id), self._loops_of(tx, ref)))

        await self._host.write(write, long=True)

    async def checkpoint(self) -> dict[str, Value]:
        """The whole Instance as one JSON document, for `runtime.restore`. It holds inputs, results and prompts."""
        return await self._host.read(lambda tx: checkpoints.checkpoint(tx, self.id), long=True)

    @asynccontextmanager
    async def own(self, *, lease_ms: int | None = None) -> AsyncIterator[Self]:
        """Hold the Instance under a renewed lease. Only the handle given may activate or write Skill state."""
        hold_ms = check_integer(self._host.lease_ms if lease_ms is None else lease_ms, "lease_ms")
        claimant = Claimant(secrets.token_hex(8))

        def hold(tx: Transaction) -> Claimant:
            record = owned(instances.lock(tx, self.id), claimant, tx.now, hold_ms)
            instances.save(tx, record)
            return Claimant(claimant.id, record.fencing_token)

        async def renew() -> None:
            with suppress(Conflict):  # the handle finds out at its next write
                while True:
                    await asyncio.sleep(hold_ms / 1000 / _RENEWALS_PER_LEASE)
                    with suppress(StoreUnavailable):
                        await self._host.write(hold)

        def release(tx: Transaction) -> None:
            instances.save(tx, released(instances.lock(tx, self.id), claimant))

        claimant = await self._host.write(hold)
        renewal = asyncio.create_task(renew())
        try:
            yield type(self)(self._host, self.id, claimant)
        finally:
            renewal.cancel()
            with suppress(StoreUnavailable):  # the lease runs out by itself
                await self._host.write(release)

    def _take(self, tx: Transaction) -> InstanceRecord:
        return owned(instances.lock(tx, self.id), self._claimant, tx.now)

    def _save(self, tx: Transaction, record: InstanceRecord, binding: StateBinding) -> StateBinding:
        instances.save(tx, record)
        instances.save_bindings(tx, self.id, [binding])
        return binding

    def _binding(self, tx: Transaction, skill_id: str, branch_id: str | None) -> StateBinding:
        which = {"status": "active"} if branch_id is None else {"branch_id": check_name(branch_id, "branch_id")}
        if found := instances.bindings(tx, self.id, skill_id=check_name(skill_id, "skill_id"), **which):
            return found[0]
        skill = f"the Skill {quote(skill_id)}"
        if branch_id is None:
            raise NotFound(f"{skill} has no selected state on {quote(self.id)}", code="no_skill_state")
        raise NotFound(f"{skill} has no branch {quote(branch_id)}", code="unknown_branch")

    def _loops_of(self, tx: Transaction, definition_ref: str) -> list[str]:
        rows = loops.listing(tx, STATUSES, _NAMED_LOOPS, instance=self.id, definition_ref=definition_ref)
        return [row.id for row in rows]

    def _refuse_unfinished_writers(self, tx: Transaction) -> None:
        rows = loops.listing(tx, UNFINISHED, _NAMED_LOOPS, instance=self.id, writes_state=True)
        if writers := [row.id for row in rows]:
            advice = "let them finish, stop them, or force"
            message = f"unfinished loops may still write Skill state: {listed(writers)}; {advice}"
            raise Conflict(message, code="writers_unfinished", details={"loops": writers})


def _hold(tx: Transaction, key: Key) -> Change | None:
    """Keep a loop of a revoked Definition from recording another intent."""
    row = loops.find(tx, key, lock=True)
    assert row is not None  # even a pruned loop keeps its row
    if row.status not in UNFINISHED:  # it ended since it was listed
        return None
    stored = loops.load(tx, row)
    if stored.loop.hold and stored.loop.hold.code == REVOKED:
        return None
    return apply(tx, stored, [Held(tx.now, REVOKED, "its Definition was revoked; stop the loop")])
